"""Several results side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import CfstatsError, check_fraction, series, strict
from ..present.labels import QUANTITIES, Worded, Wording, grouped, nesting, path, sections
from ..present.notes import Notes, footnotes, subtitle
from ..present.report import Labels
from ..present.summary import (
    Entry,
    decimals,
    entries,
    fits_page,
    keys,
    shown_decimals,
    spelt_out,
    surroundings,
    under_variables,
    with_level,
    wording_for,
)
from ..results import Results
from ..sentences import p_equals
from ..tables import Row, Table, numbers
from ..tables.layout import spanning


@strict
def summary_col(
    results: Sequence[Results] | Mapping[Any, Results],
    names: Sequence[Any] | None = None,
    *,
    alpha: float = 0.05,
    digits: int | None = None,
    labels: Mapping[Any, Any] | None = None,
    title: str | None = None,
    percent: bool = False,
    exponentiate: bool = False,
    notes: Notes = True,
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
    alpha, digits, labels, title, percent, exponentiate, notes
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
    ['Intercept', 'age', 'People analysed']
    """
    fits, names = _checked(results, names)
    alpha, every = check_fraction("alpha", alpha), [row for fit in fits for row in fit.labels]
    wordings = [wording_for(fit, labels, percent, exponentiate, notes) for fit in fits]
    notes = notes if isinstance(notes, str) else bool(notes)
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
            names = [_outcome_name(f, w) for w, f in zip(wordings, fits, strict=True)]
            told = down
            if not all(f.report.setting.outcome for f in fits) or len(set(names)) < len(names):
                names = [f"({j + 1})" for j in range(len(fits))]
    found = [
        entries(fit, w, alpha, shown_decimals(fit, w, places, digits), "term" in down)
        for fit, w, places in zip(fits, wordings, _decimals(fits, digits), strict=True)
    ]
    cells = [(j, _cell(entry)) for j, own in enumerate(found) for entry in own]
    layout, rows = sections(_in_own_words(found, wordings, down), down), []
    lines = [line for section in layout.values() for line in section]
    stubs = [wording.stubs(lines) for wording in wordings]
    for section, members in layout.items():
        owner = cells[next(iter(members.values()))[0]][0]
        rows += [Row([wordings[owner].phrase(section)], heading=True)] if section else []
        made = {}
        for line, positions in members.items():
            filled = dict(cells[i] for i in positions)
            if len(filled) < len(positions):
                raise CfstatsError(
                    "One of the results has two estimates with the same labels, so its rows "
                    "cannot be aligned with the others. Give its estimates distinct names."
                )
            stub = stubs[min(filled)][1][line] if down else "Estimate"
            shown = [filled.get(j, numbers.DASH) for j in range(len(fits))]
            made[line] = [Row([stub, *shown], int(bool(section)))]
        rows += under_variables(made)
    nouns = {wording.prose.nouns[1] for wording in wordings}
    analysed = f"{nouns.pop().capitalize() if len(nouns) == 1 else 'Number'} analysed"
    rows.append(Row([analysed, *(f"{fit.nobs:,}" for fit in fits)]))
    headings = [with_level(w.heading(every), alpha, *fits) for w in wordings]
    titles = {w.tell(fit.report.title) for fit, w in zip(fits, wordings, strict=True)}
    above, below = _notes(fits, names, wordings, told, found, notes)
    parts = surroundings(above, below, any(fit.at_bound.any() for fit in fits), notes)
    parts["title"] = (titles.pop() if len(titles) == 1 else None) if title is None else title
    spanners = spanning(headings)
    table = Table([stubs[0][0], *names], rows, spanners=spanners, **parts)
    if down or fits_page(table):
        return spelt_out(table, notes)
    turned = [Row(row) for row in zip(names, *(row.cells[1:] for row in rows), strict=True)]
    if len(spanners) == 1:
        return spelt_out(Table(["Analysis", headings[0], analysed], turned, **parts), notes)
    rows = []
    for spanner in spanners:
        rows.append(Row([spanner.text], heading=True))
        rows += [Row(row.cells, 1) for row in turned[spanner.start - 1 : spanner.stop - 1]]
    return spelt_out(Table(["Analysis", "Estimate", analysed], rows, **parts), notes)


def _cell(entry: Entry) -> str:
    return f"{p_equals(entry.pvalue)} ({entry.df} df)" if entry.df else entry.estimate


def _outcome_name(fit: Results, wording: Wording) -> str:
    setting = fit.report.setting
    return wording.names.name(setting.outcome) or wording.tell(setting.outcome_words)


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


def _in_own_words(
    found: list[list[Entry]], wordings: list[Wording], down: list[str]
) -> list[Labels]:
    """Every estimate's labels. A code that the results word differently becomes those words."""
    rows = [(w, e.labels) for own, w in zip(found, wordings, strict=True) for e in own]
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
    fits: list[Results],
    names: Sequence[str],
    wordings: list[Wording],
    told: list[str],
    found: list[list[Entry]],
    notes: Notes,
) -> tuple[list[str], list[str]]:
    """What stands above the table, and below it."""
    above, below = [], []
    for fit, wording, own in zip(fits, wordings, found, strict=True):
        shared = tuple(pair for pair in nesting(fit.labels)[1] if pair[0] not in told)
        above.append(subtitle(fit, wording, shared))
        parts = footnotes(fit, wording, notes, keys(fit, wording, own), alone=False)
        below.append([text for part in parts for text in part])
    return _once(names, above), _once(names, below)


def _once(names: Sequence[str], statements: list[list[str]]) -> list[str]:
    """Each distinct statement once, with the columns that it is about unless it is about all."""
    about: dict[str, list[str]] = {}
    for name, own in zip(names, statements, strict=True):
        for text in dict.fromkeys(own):
            about.setdefault(text, []).append(name)
    together = grouped(about, lambda text: tuple(about[text]))
    common = together.pop(tuple(names), [])
    return common + [f"{series(own)}: {' '.join(texts)}" for own, texts in together.items()]
