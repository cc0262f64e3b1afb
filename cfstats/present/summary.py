"""A result as a table: what was estimated above it, and what that rests on below."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import check_count, series
from ..inference.inversions import Recovered
from ..tables import Row, Spanner, Table, numbers
from ..tables.layout import column_widths
from ..tables.names import LabelMap
from ..tables.text import GAP
from .fits import learners
from .labels import QUANTITIES, Wording, distinct, grouped, nesting, path, sections
from .methods import errors
from .report import LabelPath, Reported
from .sentences import sentence

WIDEST = 100  # characters, beyond which estimators are listed down the page
# A difference has the decimals of the quantities that it is a difference of.
SAME_UNITS = {"difference": "mean", "rmst_difference": "rmst", "rate_difference": "rate"}
AT_BOUND = "* Held at the bound of its range."


def summarize(
    results: Reported, alpha: float, digits: int | None, labels: LabelMap | None, title: str | None
) -> Table:
    """The summary: estimators side by side where they fit, and else one estimate to a line."""
    wording, (varying, shared) = Wording(results.report, labels), nesting(results.labels)
    estimates = figures(results, alpha, decimals([results], digits)[0])
    tests, estimators = pvalues(results, alpha), distinct(results.labels, "estimator")
    heading = with_level(wording.quantity(results.labels) or "Estimate", alpha, results)
    parts: dict[str, Any] = {
        "title": results.report.title if title is None else title,
        "preamble": [" ".join(line) for line in preamble(results, wording, shared)],
        "notes": footnotes(results),
    }
    shown = slice(0 if varying else 1, 3 if any(tests) else 2)

    def across(stub: str, members: list[int], indent: int) -> Iterator[Row]:
        at = {results.labels[i]["estimator"]: i for i in members}
        cells = [estimates[at[e]] if e in at else numbers.DASH for e in estimators]
        yield Row([stub, *cells], indent)
        if any(tested := [tests[at[e]] if e in at else "" for e in estimators]):
            yield Row(["P value", *tested], indent + 1)

    def down(stub: str, members: list[int], indent: int) -> Iterator[Row]:
        return (Row([stub, estimates[i], tests[i]][shown], indent) for i in members)

    if "estimator" in varying and len(varying) > 1 and _can_cross(results, varying):
        header, rows = _body(results, wording, [c for c in varying if c != "estimator"], across)
        columns = [header, *(wording.value("estimator", e) for e in estimators)]
        table = Table(columns, rows, spanners=[Spanner(heading, 1, len(columns))], **parts)
        if fits_page(table):
            return table
    header, rows = _body(results, wording, varying, down)
    return Table([header, heading, "P value"][shown], rows, stubs=int(bool(varying)), **parts)


def fits_page(table: Table) -> bool:
    return sum(column_widths(table, GAP)) + GAP * (len(table.columns) - 1) <= WIDEST


def with_level(name: str, alpha: float, *results: Reported) -> str:
    """A quantity's name, with the level of its intervals if it has any."""
    has_limits = any(each.conf_int(alpha).notna().any(axis=None) for each in results)
    return f"{name} ({100 * (1 - alpha):g}% CI)" if has_limits else name


def decimals(results: Sequence[Reported], digits: int | None) -> list[list[int]]:
    """The decimals of each estimate of each result, which are the same within a quantity."""
    if digits is not None:
        return [[check_count("digits", digits, least=0)] * len(r.labels) for r in results]
    rows = [row for each in results for row in each.labels]
    values = np.concatenate([each.params.to_numpy() for each in results])
    margins = np.concatenate([_margins(each) for each in results])
    margins = np.where(margins > 1e-10 * np.abs(values), margins, np.nan)  # else rounding error
    kinds = [tuple((c, SAME_UNITS.get(str(v), v)) for c, v in path(r, QUANTITIES)) for r in rows]
    places = np.empty(len(rows), dtype=int)
    for members in grouped(range(len(rows)), kinds.__getitem__).values():
        places[members] = typical = numbers.decimals(values[members], margins[members])
        # Each coefficient has units of its own. All get one more decimal if any needs it, and one
        # that would still have no digit of its error gets more.
        terms = [i for i in members if "term" in rows[i] and np.isfinite(margins[i])]
        own = np.array([numbers.decimals(values[[i]], margins[[i]]) for i in terms], dtype=int)
        places[terms] = np.maximum(typical + (own > typical).any(), own - 1)
    ends = np.cumsum([len(each.labels) for each in results])
    return [part.tolist() for part in np.split(places, ends[:-1])]


def _margins(results: Reported) -> np.ndarray:
    """The standard errors, or where there is none but there are limits, what those imply."""
    se = results.estimates.errors
    if (se > 0).all():
        return se
    limits = results.conf_int().to_numpy()
    implied = np.where(np.isinf(limits[:, 1]), limits[:, 0], limits[:, 1] - limits[:, 0]) / 3.92
    return np.where(se > 0, se, implied)


def figures(results: Reported, alpha: float, places: list[int]) -> list[str]:
    """Each estimate with its interval, and a mark if it is held at a bound."""
    limits = results.conf_int(alpha).to_numpy()
    parts = zip(results.params, limits, places, results.scales, results.at_bound, strict=True)
    return [
        numbers.interval(x, lo, hi, d, scale.null) + ("*" if held else "")
        for x, (lo, hi), d, scale, held in parts
    ]


def pvalues(results: Reported, alpha: float = 0.05) -> list[str]:
    """Each p-value, or nothing where there is no natural null value or no error."""
    pairs = zip(results.pvalues, results.scales, strict=True)
    return [
        "" if scale.null is None or np.isnan(p) else numbers.pvalue(p, alpha) for p, scale in pairs
    ]


def _can_cross(results: Reported, varying: list[str]) -> bool:
    paths = {path(row, varying) for row in results.labels}
    return len(paths) == len(results.labels) and all("estimator" in dict(p) for p in paths)


def _body(
    results: Reported,
    wording: Wording,
    columns: list[str],
    rows_of: Callable[[str, list[int], int], Iterator[Row]],
) -> tuple[str, list[Row]]:
    """The header of the stubs, and each section's heading with the `rows_of` its lines."""
    layout, rows = sections(results.labels, columns), []
    header, stubs = wording.stubs(line for lines in layout.values() for line in lines)
    for section, lines in layout.items():
        rows += [Row([wording.phrase(section)], heading=True)] if section else []
        for line, members in lines.items():
            rows += rows_of(stubs[line], members, int(bool(section)))
    return header, rows


def preamble(results: Reported, wording: Wording, shared: LabelPath) -> list[list[str]]:
    """Lines of sentences: what was estimated, the labels of every row, and whom it describes."""
    report = results.report
    whom, when = report.setting.population, report.setting.horizons
    facts = [f"The estimates describe {whom}."] if whom else []
    facts.append(f"Analysed: {report.rows}.")
    facts += [f"Horizon: {when}."] if when else []
    told = (*QUANTITIES, "horizon") if when else QUANTITIES
    telling = wording.telling(pair for pair in shared if pair[0] not in told)
    labels = [sentence(f"{wording.header(c)}: {wording.value(c, v)}") for c, v in telling]
    arms = [
        [sentence(f"{wording.phrase((('strategy', arm),))}{source}: {counts}")]
        for arm, source, counts in report.setting.followed
    ]
    return [line for line in ([sentence(report.estimand)], labels, facts, *arms) if line]


def footnotes(results: Reported, with_pvalues: bool = True) -> list[str]:
    """The assumptions, the errors, and then every note and warning."""
    notes = [AT_BOUND] if results.at_bound.any() else []
    if rests_on := results.report.rests_on:
        notes.append("Assumptions: " + " ".join(rests_on))
    inference = [f"Standard errors: {sentence(errors(results.report, results.estimates.method))}"]
    if np.isnan(results.estimates.errors).all():
        inference = ["No standard errors are available."]
    if any(isinstance(own, Recovered) for own in results.estimates.inversions or ()):
        inference.append("A contrast's limits and P value come from the limits of its two parts.")
    tested = zip(results.scales, pvalues(results), strict=True)
    if nulls := [f"{scale.null:g}" for scale, text in tested if text and with_pvalues]:
        which = " (the null value of each quantity)" if len(set(nulls)) > 1 else ""
        sides = "one-sided, for above" if results.report.one_sided else "two-sided, against"
        inference.append(f"P values are {sides} {series(nulls, 'or')}{which}.")
    if learned := learners(results.report):
        inference.append(f"Learners: {learned}, {results.report.setting.cross_fitting}.")
    notes.append(" ".join(inference))
    notes += [str(note) for note in results.report.ledger if not note.warning]
    return notes + [f"Warning: {note}" for note in results.report.ledger if note.warning]
