"""One Word or HTML file with what a paper needs of some results."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..errors import CfstatsError, check_fraction, strict
from ..models.performance.curves.family import Curves
from ..present.labels import Wording, distinct
from ..present.methods import software
from ..present.references import cited
from ..results import Results
from ..sentences import sentence
from ..tables import Table
from ..tables.document import WRITERS, Heading, Picture, Piece
from ..tables.files import write_whole
from ..tables.names import LabelMap, Names
from ..tables.table import Summarized
from .exhibits import Exhibit, Exhibitor, Likeness, drawn, picture, retitled
from .flow import flow_diagram

SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
Item = tuple[str | None, object]  # after its title
LONG_NOTE = 200  # characters, from which a table does not repeat what the methods say


class Owned(NamedTuple):
    """A table or figure, the results that it is for, and its name, such as "Table 2"."""

    owner: object
    exhibit: Exhibit
    name: str = ""


@strict
def report(
    results: object,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    labels: LabelMap | None = None,
    percent: bool = True,
    alpha: float = 0.05,
) -> None:
    """Write the methods, a flow diagram, Table 1, balance, overlap, results and references.

    Parameters
    ----------
    results : Results, list or dict
        In the order in which they are to appear. The keys of a dict are their titles. Beside
        results it may hold curves, any `Table` or thing with a ``summary()``, and matplotlib Axes.
    path : str or Path
        It ends in ``.docx`` or ``.html``. If writing fails, an earlier file stays as it was.
    title : str, optional
        By default that of the first results.
    labels : dict, optional
        As in `Study`, over the study's own.
    percent : bool, default True
        Whether risks are percentages. Log ratios are always shown as ratios.
    alpha : float, default 0.05

    Examples
    --------
    >>> import tempfile, cfstats as cf
    >>> words = {"died": "Death", "age": "Age, years", "surgery": {0: "Medical", 1: "Surgery"}}
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age", labels=words)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cf.report(cf.TreatmentEffect(study, estimator="dr").fit(), f"{folder}/analysis.docx")
    """
    path, items = Path(path).expanduser(), _items(results)
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise CfstatsError(f"End a report's name with .docx or .html, unlike {path.name!r}.")
    Names(labels)  # refuses bad labels before anything is drawn
    fitted = [each for _, each in items if isinstance(each, Results)]
    if not fitted:
        raise CfstatsError("A report needs at least one model's results, as from model.fit().")
    exhibitor = Exhibitor(labels, percent, check_fraction("alpha", alpha))
    shown = [Owned(item[1], each) for item in items for each in _exhibits(exhibitor, *item)]
    people, supplement = _people(exhibitor, fitted)
    main, extra = _numbered([*people, *shown], ""), _numbered(supplement, "S")
    names = {id(each.owner): each.name for each in reversed(main[len(people) :])}
    methods = [*_methods(fitted, names, exhibitor), software()]
    said = " ".join(methods)
    if title is None:
        title = Wording(fitted[0].report, labels).tell(fitted[0].report.title)
    pieces: list[Piece] = [Heading(str(title), 0), Heading("Methods"), *methods, Heading("Results")]
    pieces += _titled(main[: len(people)], names, said) + _titled(main[len(people) :], {}, said)
    if works := cited(said):
        pieces += [Heading("References"), *works]
    if extra:
        pieces += [Heading("Supplement"), *_titled(extra, names, said)]
    write_whole(path, write(pieces))


def _items(given: object) -> list[Item]:
    if isinstance(given, Mapping):
        return [(str(title), each) for title, each in given.items()]
    return [(None, each) for each in (given if isinstance(given, list | tuple) else [given])]


def _exhibits(exhibitor: Exhibitor, title: str | None, item: object) -> Iterable[Exhibit]:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    if isinstance(item, Results):
        return exhibitor.of_results(item, title)
    if isinstance(item, Curves):
        return [exhibitor.of_curves(item, title)]
    if isinstance(item, Table | Summarized):
        return [retitled(item if isinstance(item, Table) else item.summary(), title)]
    if isinstance(item, Axes | Figure):
        return [picture(item.figure.figure, title or "")]
    cure = " Call its .fit() first." if hasattr(item, "fit") else ""
    raise CfstatsError(
        f"A report takes results, curves, tables and Axes, and not a {type(item).__name__}.{cure}"
    )


def _people(exhibitor: Exhibitor, fitted: Sequence[Results]) -> tuple[list[Owned], list[Owned]]:
    """Who was analysed and how alike they were: for the results, and for the supplement.

    Whatever would be the same for several results is shown once.
    """
    flows, tables, figures, supplement = (list[Owned]() for _ in range(4))
    seen = set[object]()

    def is_new(key: object) -> bool:
        new = key not in seen
        seen.add(key)
        return new

    for results in fitted:
        account = results.accounting(labels=exhibitor.labels)
        counts = tuple(
            (box.arm, box.supplied, box.analysed) for box in (account.total, *account.groups)
        )
        if is_new((counts, account.notes[:1])):
            title = f"Flow of {account.nouns[1]} through the analysis"
            legend = " ".join(note for note in account.notes if len(note) < LONG_NOTE)
            flows.append(Owned(results, drawn(partial(flow_diagram, account), title, legend)))
            supplement.append(Owned(results, account))
    each = [(results, likeness) for results in fitted for likeness in Likeness.of(results)]
    for results, likeness in sorted(each, key=lambda pair: not pair[1].weighted):
        table, changed = likeness.table_one(exhibitor.labels)
        if table is not None and is_new(table.rows):
            tables.append(Owned(results, table))
            for figure, table in likeness.diagnostics(exhibitor.labels) if changed else ():
                figures.append(Owned(results, figure))
                supplement.append(Owned(results, table))
    return [*flows, *tables, *figures], supplement


def _methods(
    fitted: Sequence[Results], names: Mapping[int, str], exhibitor: Exhibitor
) -> Iterator[str]:
    """A paragraph for each. It says only what differs from an earlier one of the same methods."""
    earlier: dict[object, tuple[str, str]] = {}
    usual = f"we report {100 * (1 - exhibitor.alpha):g}% confidence intervals."
    for results in fitted:
        text = results.methods(exhibitor.alpha, labels=exhibitor.labels, references=False)
        lead, *rest = SENTENCE_END.split(text.removesuffix(software()).strip())
        scope, name, kind = results.origin.scope, names[id(results)], None
        if scope is not None and scope.estimators:
            used = tuple(each.words for each in scope.estimators), tuple(scope.targets.items())
            how = results.cov_type, bool(results.report.method or results.report.design)
            kind = id(scope.prepared.settings), used, how, results.report.title
        if kind in earlier:
            other, said = earlier[kind]
            rest = [each for each in rest if each.casefold() not in said]
            rest.append(f"Other methods were those of {other}.")
        elif kind is not None and not distinct(results.labels, "group"):
            earlier[kind] = name, f"{text.casefold()} {usual}"
        yield " ".join([f"{lead.removesuffix('.')} ({name}).", *rest])


def _numbered(exhibits: Iterable[Owned], series: str) -> list[Owned]:
    counts, found = Counter[str](), []
    for each in exhibits:
        counts[kind := "Figure" if isinstance(each.exhibit, Picture) else "Table"] += 1
        found.append(each._replace(name=f"{kind} {series}{counts[kind]}"))
    return found


def _titled(exhibits: Sequence[Owned], names: Mapping[int, str], methods: str) -> list[Piece]:
    """Each under its number. Of those with one title, each says which of `names` it is for."""
    counts, found = Counter(each.exhibit.title for each in exhibits), list[Piece]()
    for owner, exhibit, name in exhibits:
        title = f"{name}. {exhibit.title or ''}".strip()
        if counts[exhibit.title] > 1 and id(owner) in names:
            title += f", for the analysis in {names[id(owner)]}"
        if isinstance(exhibit, Picture):
            found.append(replace(exhibit, title=sentence(title)))
        else:
            notes = [n for n in exhibit.notes if len(n) < LONG_NOTE or n not in methods]
            found.append(retitled(exhibit, title, notes))
    return found
