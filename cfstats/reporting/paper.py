"""One Word or HTML file with what a paper needs of some results."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import CfstatsError, check_fraction, strict
from ..models.performance.curves.family import Curves
from ..present.methods import software
from ..present.references import cited
from ..present.sentences import sentence
from ..results import Results
from ..tables import Table
from ..tables.document import WRITERS, Heading, Picture, Piece
from ..tables.names import LabelMap, Names
from ..tables.table import Summarized, write_whole
from .exhibits import Exhibit, Exhibitor, Likeness, drawn, picture, retitled
from .flow import flow_diagram

SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
Item = tuple[str | None, object]  # after its title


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
    Names(labels)
    fitted = [each for _, each in items if isinstance(each, Results)]
    if not fitted:
        raise CfstatsError("A report needs at least one model's results, as from model.fit().")
    exhibitor = Exhibitor(labels, percent, check_fraction("alpha", alpha))
    shown = [exhibit for item in items for exhibit in _exhibits(exhibitor, *item)]
    people, supplement = _people(exhibitor, fitted)
    methods = [*_methods(fitted, exhibitor), software()]
    title = fitted[0].summary(labels=labels).title if title is None else title
    pieces: list[Piece] = [Heading(str(title), 0), Heading("Methods"), *methods]
    pieces += [Heading("Results"), *_numbered([*people, *shown], "")]
    if works := cited(" ".join(methods)):
        pieces += [Heading("References"), *works]
    if supplement:
        pieces += [Heading("Supplement"), *_numbered(supplement, "S")]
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


def _people(exhibitor: Exhibitor, fitted: Sequence[Results]) -> tuple[list[Exhibit], list[Exhibit]]:
    """Who was analysed and how alike they were: for the results, and for the supplement.

    Whatever would be the same for several results is shown once.
    """
    flows, tables, figures, supplement = (list[Exhibit]() for _ in range(4))
    seen = set[object]()

    def is_new(key: object) -> bool:
        new = key not in seen
        seen.add(key)
        return new

    for results in fitted:
        account = results.accounting(labels=exhibitor.labels)
        boxes = account.total, *account.groups
        if is_new(tuple((each.arm, each.supplied, each.analysed) for each in boxes)):
            title = f"Flow of {account.nouns[1]} through the analysis"
            flows.append(drawn(partial(flow_diagram, account), title))
            supplement.append(account)
    comparisons = [each for results in fitted for each in Likeness.of(results)]
    for comparison in sorted(comparisons, key=lambda each: not each.weighted):
        table = comparison.table_one(exhibitor.labels)
        if table is not None and is_new(table.rows):
            tables.append(table)
            for figure, table in comparison.diagnostics(exhibitor.labels):
                figures.append(figure)
                supplement.append(table)
    return [*flows, *tables, *figures], supplement


def _methods(fitted: Sequence[Results], exhibitor: Exhibitor) -> Iterator[str]:
    """A paragraph for each. Those of the first results' study say only what differs."""

    def sentences(results: Results) -> list[str]:
        text = results.methods(exhibitor.alpha, labels=exhibitor.labels, references=False)
        return SENTENCE_END.split(text.removesuffix(software()).strip())

    def settings(results: Results) -> object:
        return results.origin.scope and results.origin.scope.prepared.settings

    yield (first := " ".join(sentences(fitted[0])))
    said = first.casefold() + f" we report {100 * (1 - exhibitor.alpha):g}% confidence intervals."
    for results in fitted[1:]:
        lead, *rest = sentences(results)
        if (own := settings(results)) is None or own is not settings(fitted[0]):
            yield " ".join([lead, *rest])
        elif (new := [text for text in rest if text.casefold() not in said]) or lead not in first:
            yield " ".join([lead, *new, "Other methods were those of the first analysis."])


def _numbered(exhibits: Iterable[Exhibit], series: str) -> Iterator[Exhibit]:
    counts = Counter[str]()
    for each in exhibits:
        counts[kind := "Figure" if isinstance(each, Picture) else "Table"] += 1
        title = f"{kind} {series}{counts[kind]}. {each.title or ''}".strip()
        if isinstance(each, Picture):
            yield replace(each, title=sentence(title))
        else:
            yield retitled(each, title)
