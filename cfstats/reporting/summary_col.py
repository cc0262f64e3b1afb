"""Several results side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ..errors import CfstatsError, check_fraction, plural, series, strict
from ..present.labels import QUANTITIES, Worded, Wording, grouped, nesting, path, sections
from ..present.report import Labels
from ..present.summary import (
    AT_BOUND,
    decimals,
    figures,
    fits_page,
    footnotes,
    preamble,
    with_level,
)
from ..results import Results
from ..tables import Row, Spanner, Table, numbers


@strict
def summary_col(
    results: Sequence[Results] | Mapping[Any, Results],
    names: Sequence[Any] | None = None,
    *,
    alpha: float = 0.05,
    digits: int | None = None,
    labels: Mapping[Any, Any] | None = None,
    title: str | None = None,
) -> Table:
    """Several analyses in one table, with a column for each and rows aligned by their labels.

    Each outcome has its own decimals, and estimates share a row only if they have the same name.
    When each result is one estimate of the same quantity, and they are too many for the page, each
    has a row instead.

    Parameters
    ----------
    results : list or dict of Results
        The keys of a dict name the columns.
    names : list of str, optional
        By default the labels that tell the results apart, such as the analysis, or else the
        outcomes, or else numbers.
    alpha, digits, labels, title
        As in `Results.summary`.

    Returns
    -------
    Table
        Its notes give each column's estimand, assumptions, errors and warnings.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> fits = [cf.TailoredModel("~ age", study, strategy=arm).fit() for arm in (0, 1)]
    >>> cf.summary_col(fits, names=["Medical", "Surgery"]).to_frame()["Term"].tolist()
    ['Intercept', 'age', 'Rows analysed']
    """
    fits, names = _checked(results, names)
    alpha, every = check_fraction("alpha", alpha), [row for fit in fits for row in fit.labels]
    wordings = [Wording(fit.report, labels) for fit in fits]
    inside = {column for fit in fits for column in nesting(fit.labels)[0]}
    varying = nesting(every)[0]
    # A label that is fixed within each result describes its column, unless it says what the
    # numbers are: a ratio must not share a line with a difference.
    down = [c for c in varying if c in inside or c in (*QUANTITIES, "term")]
    across = [c for c in varying if c not in down]
    told = down + across if names is None else down  # by the stubs and by the columns' names
    if names is None:
        names = [w.phrase(path(f.labels[0], across)) for w, f in zip(wordings, fits, strict=True)]
        if not all(names) or len(set(names)) < len(names):
            names = [w.names.variable(_outcome(f)) for w, f in zip(wordings, fits, strict=True)]
            told = down
            if not all(f.report.setting.outcome for f in fits) or len(set(names)) < len(names):
                names = [f"({j + 1})" for j in range(len(fits))]
    cells = [
        (j, text)
        for j, (fit, places) in enumerate(zip(fits, _decimals(fits, digits), strict=True))
        for text in figures(fit, alpha, places)
    ]
    layout, rows = sections(_in_own_words(fits, wordings, down), down), []
    lines = [line for section in layout.values() for line in section]
    stubs = [wording.stubs(lines) for wording in wordings]
    for section, members in layout.items():
        owner = cells[next(iter(members.values()))[0]][0]
        rows += [Row([wordings[owner].phrase(section)], heading=True)] if section else []
        for line, positions in members.items():
            found = dict(cells[i] for i in positions)
            if len(found) < len(positions):
                raise CfstatsError(
                    "One of the results has two estimates with the same labels, so its rows "
                    "cannot be aligned with the others. Give its estimates distinct names."
                )
            stub = stubs[min(found)][1][line] if down else "Estimate"
            shown = [found.get(j, numbers.DASH) for j in range(len(fits))]
            rows.append(Row([stub, *shown], int(bool(section))))
    nouns = {fit.report.setting.nouns[1] for fit in fits}
    analysed = f"{nouns.pop().capitalize() if len(nouns) == 1 else 'Number'} analysed"
    rows.append(Row([analysed, *(f"{fit.nobs:,}" for fit in fits)]))
    headings = [with_level(w.quantity(every) or "Estimate", alpha, *fits) for w in wordings]
    titles = {fit.report.title for fit in fits}
    parts: dict[str, Any] = {
        "title": (titles.pop() if len(titles) == 1 else None) if title is None else title,
        "notes": _notes(fits, names, wordings, told),
    }
    spanners, start = [], 1
    for heading, run in groupby(headings):
        spanners.append(Spanner(heading, start, start := start + len(list(run))))
    table = Table([stubs[0][0], *names], rows, spanners=spanners, **parts)
    if down or fits_page(table):
        return table
    turned = [Row(row) for row in zip(names, *(row.cells[1:] for row in rows), strict=True)]
    if len(spanners) == 1:
        return Table(["Analysis", headings[0], analysed], turned, **parts)
    rows = []
    for spanner in spanners:
        rows.append(Row([spanner.text], heading=True))
        rows += [Row(row.cells, 1) for row in turned[spanner.start - 1 : spanner.stop - 1]]
    return Table(["Analysis", "Estimate", analysed], rows, **parts)


def _outcome(fit: Results) -> str:
    """The name of the outcome, or the title of a result that has no study."""
    return fit.report.setting.outcome or fit.report.title


def _decimals(fits: list[Results], digits: int | None) -> list[list[int]]:
    """Results on one outcome share their decimals, but none has fewer than it would alone."""
    found = []
    for fit in fits:
        alike = [other for other in fits if _outcome(other) == _outcome(fit)]
        shared, alone = decimals(alike, digits)[alike.index(fit)], decimals([fit], digits)[0]
        found.append([max(pair) for pair in zip(shared, alone, strict=True)])
    return found


def _in_own_words(fits: list[Results], wordings: list[Wording], down: list[str]) -> list[Labels]:
    """Every estimate's labels. A code that the results word differently becomes those words."""
    rows = [(w, row) for fit, w in zip(fits, wordings, strict=True) for row in fit.labels]
    meanings: dict[tuple[str, Any], set[str]] = {}
    for wording, row in rows:
        for pair in path(row, down):
            meanings.setdefault(pair, set()).add(wording.value(*pair))
    return [
        {c: Worded(w.value(c, v)) if len(meanings[c, v]) > 1 else v for c, v in path(row, down)}
        for w, row in rows
    ]


def _checked(results: Any, names: Any) -> tuple[list[Results], list[str] | None]:
    if isinstance(results, Mapping):
        results, names = list(results.values()), list(results) if names is None else names
    fits = list(results) if isinstance(results, list | tuple) else [results]
    if not fits:
        raise CfstatsError("summary_col needs at least one result, and the list is empty.")
    for fit in fits:
        if not isinstance(fit, Results):
            raise CfstatsError(
                f"summary_col takes a list of cfstats results, not {type(fit).__name__}. Call "
                "fit() on each model first."
            )
    if names is None:
        return fits, None
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(set(names)) != len(names) or len(names) != len(fits):
        raise CfstatsError(
            f"names={names!r} must have a different name for each of the {len(fits)} results."
        )
    return fits, names


def _notes(
    fits: list[Results], names: Sequence[str], wordings: list[Wording], told: list[str]
) -> list[str]:
    """Each distinct statement once, with the columns that it is about unless it is about all."""
    about: dict[str, list[str]] = {}
    for fit, name, wording in zip(fits, names, wordings, strict=True):
        shared = tuple(pair for pair in nesting(fit.labels)[1] if pair[0] not in told)
        above = [text for line in preamble(fit, wording, shared) for text in line]
        in_table = AT_BOUND, f"Analysed: {plural(fit.nobs, *fit.report.setting.nouns)}."
        for text in dict.fromkeys([*above, *footnotes(fit, with_pvalues=False)]):
            if text not in in_table:
                about.setdefault(text, []).append(name)
    together = grouped(about, lambda text: tuple(about[text]))
    common = together.pop(tuple(names), [])
    own = [f"{series(columns)}: {' '.join(texts)}" for columns, texts in together.items()]
    return ([AT_BOUND] if any(fit.at_bound.any() for fit in fits) else []) + common + own
