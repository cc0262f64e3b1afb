"""Several results side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import CfstatsError, check_fraction, plural, series, strict
from ..results import Results
from ..results.summary import (
    AT_BOUND,
    decimals,
    figures,
    fits_page,
    footnotes,
    preamble,
    with_level,
)
from ..results.wording import QUANTITIES, Wording, nesting, path, sections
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

    When each result is one estimate of the same quantity, and they are too many for the page, each
    has a row instead.

    Parameters
    ----------
    results : list or dict of Results
        The keys of a dict name the columns.
    names : list of str, optional
        By default the labels that tell the results apart, such as the analysis, or else numbers.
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
    told = down + across * (names is None)  # by the stubs and by the columns' names
    if names is None:
        names = [w.phrase(path(f.labels[0], across)) for w, f in zip(wordings, fits, strict=True)]
        if not all(names) or len(set(names)) < len(names):
            names, told = [f"({j + 1})" for j in range(len(fits))], down
    cells = [
        (j, text)
        for j, (fit, places) in enumerate(zip(fits, decimals(fits, digits), strict=True))
        for text in figures(fit, alpha, places)
    ]
    layout, rows = sections(every, down), []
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
    rows.append(Row(["Rows analysed", *(f"{fit.nobs:,}" for fit in fits)]))
    quantities = {wording.quantity(every) for wording in wordings}
    heading = (quantities.pop() if len(quantities) == 1 else None) or "Estimate"
    titles = {fit.report.title for fit in fits}
    heading = with_level(heading, alpha, *fits)
    parts: dict[str, Any] = {
        "title": (titles.pop() if len(titles) == 1 else None) if title is None else title,
        "notes": _notes(fits, names, wordings, told),
    }
    spanners = [Spanner(heading, 1, len(fits) + 1)]
    table = Table([stubs[0][0], *names], rows, spanners=spanners, **parts)
    if down or fits_page(table):
        return table
    turned = zip(names, *(row.cells[1:] for row in rows), strict=True)
    return Table(["Analysis", heading, "Rows analysed"], [Row(row) for row in turned], **parts)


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
        in_table = AT_BOUND, f"Analysed: {plural(fit.nobs, 'row')}."
        for text in dict.fromkeys([*above, *footnotes(fit, with_pvalues=False)]):
            if text not in in_table:
                about.setdefault(text, []).append(name)
    together: dict[tuple[str, ...], list[str]] = {tuple(names): []}
    for text, columns in about.items():
        together.setdefault(tuple(columns), []).append(text)
    common = together.pop(tuple(names))
    own = [f"{series(columns)}: {' '.join(texts)}" for columns, texts in together.items()]
    return [AT_BOUND] * any(fit.at_bound.any() for fit in fits) + common + own
