"""A result as a table: the estimates, and below them what they are and what they rest on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import CfstatsError, check_count, check_switches
from ..tables import Row, Spanner, Table, numbers
from ..tables.layout import column_widths
from ..tables.names import LabelMap
from ..tables.table import reworded
from ..tables.text import GAP
from .coefficients import Line
from .labels import QUANTITIES, Wording, distinct, grouped, nesting, path, sections
from .notes import AT_BOUND, Notes, abbreviations, check_notes, footnotes, subtitle
from .report import LabelPath, Labels, Reported

WIDEST = 100  # characters, beyond which estimators are listed down the page
# A difference has the decimals of the quantities that it is a difference of.
SAME_UNITS = {"difference": "mean", "rmst_difference": "rmst", "rate_difference": "rate"}
CURVE = "A spline or polynomial has one row, with the Wald test that it has no effect."
CROSSED = (
    "For a variable in an interaction, its own row is for the reference level, or zero, of the "
    "others."
)


class Entry(NamedTuple):
    """An estimate, a reference level or a joint test, as text."""

    labels: Labels
    estimate: str
    pvalue: str = ""
    df: int = 0  # of a joint test


def are_log_ratios(results: Reported) -> bool:
    """Whether these are coefficients that can be shown as ratios."""
    report, terms = results.report, distinct(results.labels, "term")
    return bool(report.ratios) and not report.between and "Intercept" in terms and len(terms) > 1


def wording_for(
    results: Reported, labels: LabelMap | None, percent: bool, exponentiate: bool, notes: Notes
) -> Wording:
    """The words of a table with these options, which are checked."""
    check_notes(notes)
    check_switches(percent=percent, exponentiate=exponentiate)
    if exponentiate and not are_log_ratios(results):
        raise CfstatsError(
            "exponentiate=True is for the coefficients of a model with an intercept, other terms "
            "and the logit or log link, which are log ratios. These estimates are not, so leave it "
            'out. For an effect as a ratio, fit link="log", or measure="ratio".'
        )
    return Wording(results.report, labels, percent, exponentiate)


def summarize(
    results: Reported,
    alpha: float,
    digits: int | None,
    labels: LabelMap | None,
    title: str | None,
    percent: bool = False,
    exponentiate: bool = False,
    notes: Notes = True,
) -> Table:
    """The summary: estimators side by side where they fit, and else one estimate to a line."""
    wording = wording_for(results, labels, percent, exponentiate, notes)
    (varying, shared), notes = (
        nesting(results.labels),
        notes if isinstance(notes, str) else bool(notes),
    )
    places = shown_decimals(results, wording, decimals([results], digits)[0], digits)
    found = entries(results, wording, alpha, places, "term" in varying)
    rows_labels, estimators = [e.labels for e in found], distinct(results.labels, "estimator")
    estimates = [f"Joint test, {e.df} df" if e.df else e.estimate for e in found]
    tests = [entry.pvalue for entry in found]
    heading = with_level(wording.heading(results.labels), alpha, results)
    shown = slice(0 if varying else 1, 3 if any(tests) else 2)
    below = footnotes(results, wording, notes, keys(results, wording, found))
    parts = surroundings(
        subtitle(results, wording, shared), map(" ".join, below), any(results.at_bound), notes
    )
    parts["title"] = wording.tell(results.report.title) if title is None else title

    def across(stub: str, members: list[int], indent: int) -> Iterator[Row]:
        at = {rows_labels[i]["estimator"]: i for i in members}
        cells = [estimates[at[e]] if e in at else numbers.DASH for e in estimators]
        yield Row([stub, *cells], indent)
        if any(tested := [tests[at[e]] if e in at else "" for e in estimators]):
            yield Row(["P value", *tested], indent + 1)

    def down(stub: str, members: list[int], indent: int) -> Iterator[Row]:
        return (Row([stub, estimates[i], tests[i]][shown], indent) for i in members)

    if "estimator" in varying and len(varying) > 1 and _can_cross(rows_labels, varying):
        header, rows = _body(rows_labels, wording, [c for c in varying if c != "estimator"], across)
        columns = [header, *(wording.value("estimator", e) for e in estimators)]
        table = Table(columns, rows, spanners=[Spanner(heading, 1, len(columns))], **parts)
        if fits_page(table):
            return spelt_out(table, notes)
    header, rows = _body(rows_labels, wording, varying, down)
    table = Table([header, heading, "P value"][shown], rows, stubs=int(bool(varying)), **parts)
    return spelt_out(table, notes)


def surroundings(
    above: list[str], below: Iterable[str], held: bool, notes: Notes
) -> dict[str, Any]:
    """A table's preamble and its notes, each once. A mark in a cell always has its key."""
    key = [AT_BOUND] if held else []
    first = " ".join(above if notes else [*above, *key])
    last = list(dict.fromkeys([*key, *below])) if notes else []
    return {"preamble": [first] if first else [], "notes": last}


def spelt_out(table: Table, notes: Notes) -> Table:
    """For a journal, the table with a last note of its abbreviations."""
    if notes != "journal":
        return table
    texts = [*table.preamble, *table.columns, *(spanner.text for spanner in table.spanners)]
    texts += [cell for row in table.rows for cell in row.cells]
    return reworded(table, notes=[*table.notes, *abbreviations(texts)])


def entries(
    results: Reported, wording: Wording, alpha: float, places: list[int], by_term: bool
) -> list[Entry]:
    """What the table shows. Coefficients gain reference rows, and those of a curve become one."""
    cells = zip(figures(results, alpha, places, wording), pvalues(results, alpha), strict=True)
    each = [Entry(row, *own) for row, own in zip(results.labels, cells, strict=True)]
    known, ratios = results.report.coefficients, wording.exponentiate and results.report.ratios
    if not by_term or not all(row.get("term") in known for row in results.labels):
        return each
    found, others = [], [c for c in nesting(results.labels)[0] if c != "term"]
    for model in grouped(range(len(each)), lambda i: path(results.labels[i], others)).values():
        at, labels = {str(results.labels[i]["term"]): i for i in model}, results.labels[model[0]]
        tested = bool((results.estimates.errors[model] > 0).all())
        for line, names in wording.layout.lines(list(at), tested):
            if ratios and names == ["Intercept"]:  # which is no ratio
                continue
            row = {**labels, "term": line}
            if len(names) > 1:
                df, pvalue = results._joint_test([at[name] for name in names])
                found.append(Entry(row, "", numbers.pvalue(pvalue, alpha), df))
            elif names:
                found.append(each[at[names[0]]]._replace(labels=row))
            else:
                found.append(Entry(row, "1 (reference)" if ratios else "Reference"))
    return found


def keys(results: Reported, wording: Wording, found: Sequence[Entry]) -> list[str]:
    """How to read a table of coefficients."""
    report = results.report
    said = [CURVE] * any(entry.df for entry in found)
    ratios = report.ratios if wording.exponentiate else None
    if any(len(own.parts) > 1 for own in report.coefficients.values()):
        said += [CROSSED, *["The interaction's row is a ratio of ratios."] * bool(ratios)]
    return said + ([ratios.note] if ratios and ratios.note else [])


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


def shown_decimals(
    results: Reported, wording: Wording, places: list[int], digits: int | None
) -> list[int]:
    """The decimals of percentages and of exponentiated coefficients, given those of `params`."""
    if digits is not None:
        return places
    if wording.exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = np.exp(results.params.to_numpy())
            pairs = zip(ratios, ratios * _margins(results), strict=True)
        own = (max(numbers.decimals([x], [se]), numbers.decimals([x], [])) for x, se in pairs)
        return [max(2, count - 1) for count in own]
    rows = zip(results.labels, places, strict=True)
    return [max(count - 2, 1) if wording.unit(row) else count for row, count in rows]


def _margins(results: Reported) -> np.ndarray:
    """The standard errors, or where there is none but there are limits, what those imply."""
    se = results.estimates.errors
    if (se > 0).all():
        return se
    limits = results.conf_int().to_numpy()
    implied = np.where(np.isinf(limits[:, 1]), limits[:, 0], limits[:, 1] - limits[:, 0]) / 3.92
    return np.where(se > 0, se, implied)


def figures(
    results: Reported, alpha: float, places: list[int], wording: Wording | None = None
) -> list[str]:
    """Each estimate with its interval, and a mark if it is held at a bound."""
    values = np.column_stack([results.params, results.conf_int(alpha)])
    nulls = [scale.null for scale in results.scales]
    if wording and wording.exponentiate:
        with np.errstate(over="ignore"):
            values, nulls = np.exp(values), [1.0] * len(nulls)
    elif wording:
        values[[bool(wording.unit(row)) for row in results.labels]] *= 100
    parts = zip(values, places, nulls, results.at_bound, strict=True)
    return [
        numbers.interval(x, lo, hi, d, null) + ("*" if held else "")
        for (x, lo, hi), d, null, held in parts
    ]


def pvalues(results: Reported, alpha: float = 0.05) -> list[str]:
    """Each p-value, or nothing where there is no natural null value or no error."""
    pairs = zip(results.pvalues, results.scales, strict=True)
    return [
        "" if scale.null is None or np.isnan(p) else numbers.pvalue(p, alpha) for p, scale in pairs
    ]


def _can_cross(rows: Sequence[Labels], varying: list[str]) -> bool:
    paths = {path(row, varying) for row in rows}
    return len(paths) == len(rows) and all("estimator" in dict(p) for p in paths)


def _body(
    labels: Sequence[Labels],
    wording: Wording,
    columns: list[str],
    rows_of: Callable[[str, list[int], int], Iterator[Row]],
) -> tuple[str, list[Row]]:
    """The header of the stubs, and each section's heading with the `rows_of` its lines."""
    layout, rows = sections(labels, columns), []
    header, stubs = wording.stubs(line for lines in layout.values() for line in lines)
    for section, lines in layout.items():
        rows += [Row([wording.phrase(section)], heading=True)] if section else []
        rows += under_variables(
            {
                line: list(rows_of(stubs[line], own, int(bool(section))))
                for line, own in lines.items()
            }
        )
    return header, rows


def under_variables(lines: dict[LabelPath, list[Row]]) -> Iterator[Row]:
    """The rows of some lines, with those of a variable's levels together under its name."""

    def term(line: LabelPath) -> Line:
        value = line[0][1] if len(line) == 1 else None
        return value if isinstance(value, Line) else Line("", "", line)

    for own in grouped(lines, lambda line: term(line).heading or line).values():
        if not (heading := term(own[0]).heading):
            yield from lines[own[0]]
            continue
        first = lines[own[0]][0]
        yield Row([heading, *[""] * (len(first.cells) - 1)], first.indent)
        for line in own:
            row, *rest = lines[line]
            yield Row([term(line).stub, *row.cells[1:]], row.indent + 1)
            yield from (Row(more.cells, more.indent + 1) for more in rest)
