"""The tables and figures that a report shows for some results, before they are numbered."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..errors import CfstatsError, warn
from ..models.matching.results import MatchingResults
from ..models.performance.curves.family import Curves
from ..present.labels import Wording, distinct
from ..present.summary import are_log_ratios
from ..results import Results, pool
from ..results.curves import RiskCurve
from ..results.pooling import Imputations
from ..sentences import capital
from ..study import LongStudy, Study, study_of
from ..study.characteristics import if_unchanged
from ..tables import Table
from ..tables.document import Picture
from ..tables.names import LabelMap
from ..tables.table import reworded

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Exhibit = Table | Picture
DPI = 300
UNUSED = "The estimates did not use these weights, which show only how far the groups are alike."
FIRST = "It is of the first imputed data set."
LEGENDS = {
    Study: {
        "balance": "Dashed lines mark a standardized difference of 0.1. A variable with several "
        "levels or terms shows the largest of their differences.",
        "overlap": "Shaded bars are the groups as observed, and outlines the groups after {how}.",
    },
    LongStudy: {
        "balance": "In each period, those who kept to a strategy are compared with all who had "
        "followed it until then.",
        "overlap": "",
    },
}


def picture(figure: Figure, title: str, legend: str = "") -> Picture:
    figure.savefig(file := io.BytesIO(), format="png", dpi=DPI, facecolor="white")
    width, height = figure.get_size_inches()
    return Picture(file.getvalue(), width, height, title, legend.strip())


def drawn(plot: Callable[[], Axes], title: str, legend: str = "") -> Picture:
    """A plot that is never shown, and is not left open."""
    import matplotlib.pyplot as plt

    with plt.ioff():
        figure = plot().figure.figure
        try:
            return picture(figure, title, legend)
        finally:
            plt.close(figure)


def retitled(table: Table, title: str | None, notes: Iterable[str] | None = None) -> Table:
    """The table with any new title, and any new notes that are not empty."""
    notes = [*filter(None, table.notes if notes is None else notes)]
    return reworded(table, title=title or table.title, notes=notes)


@dataclass(frozen=True)
class Exhibitor:
    """The options of one report."""

    labels: LabelMap | None
    percent: bool
    alpha: float

    def of_results(self, results: Results, title: str | None) -> Iterator[Exhibit]:
        """A table, and a figure where that shows more. A curve has only its figure."""
        shared: dict[str, Any] = {"alpha": self.alpha, "labels": self.labels}
        shared["percent"] = self.percent
        ratios = are_log_ratios(results)
        table = results.summary(**shared, title=title, notes="journal", exponentiate=ratios)
        is_curve = isinstance(results, RiskCurve)
        if title is None and (is_curve or distinct(results.labels, "group")):
            table = retitled(table, f"{table.title}, {'over time' if is_curve else 'by subgroup'}")
        if not is_curve:
            yield table
        kinds = ("group", "horizon", "analysis", "model", "event_time")
        if is_curve or any(len(distinct(results.labels, kind)) > 1 for kind in kinds):
            legend = " ".join(table.notes if is_curve else table.notes[:1])
            yield drawn(lambda: results.plot(**shared), str(table.title), legend)

    def of_curves(self, curves: Curves, title: str | None) -> Picture:
        wording = Wording(curves.report, self.labels)
        outcome = wording.prose.tell(curves.report.setting.outcome_words, within=True)
        title = title or f"{capital(curves.kind)} curve for {outcome}"
        legend = f"Bands are pointwise {100 * (1 - self.alpha):g}% confidence intervals."
        return drawn(lambda: curves.plot(alpha=self.alpha, labels=self.labels), title, legend)


@dataclass(frozen=True)
class Likeness:
    """The groups behind one analysis of some results, and how they were made alike."""

    parts: tuple[Results, ...]  # one for each imputed data set
    analysis: str | None
    target: str | None
    named: bool  # whether the report has other analyses
    weighted: bool

    @classmethod
    def of(cls, results: Results) -> Iterator[Likeness]:
        origin = results.origin
        if (scope := origin.scope) is None:
            return
        parts = tuple(origin.parts) if isinstance(origin, Imputations) else (results,)
        weighted = not scope.estimators or any("weights" in e.uses for e in scope.estimators)
        made = cls(parts, None, None, len(scope.targets) > 1, weighted and not scope.is_factual)
        if isinstance(parts[0], MatchingResults) or not scope.targets:
            yield made
            return
        for analysis, target in scope.targets.items():
            name = None if target.is_published or analysis == "trial" else target.name
            yield replace(made, analysis=analysis, target=name)

    def _each(self, method: str, **options: object) -> list[Any]:
        def one(part: Results) -> object:
            if isinstance(part, MatchingResults):
                return getattr(part, method)(**options)
            assert part.origin.scope is not None
            study = study_of(part.origin.scope.prepared)
            return getattr(study, method)(analysis=self.analysis, target=self.target, **options)

        return [one(part) for part in self.parts[: 1 if method == "overlap" else None]]

    def _made(self, method: str, **options: object) -> Any:
        each = self._each(method, **options)
        return pool(each) if len(each) > 1 else each[0]

    def _titled(self, title: object) -> str:
        return f"{title}, in the {self.analysis} analysis" if self.named else str(title)

    def table_one(self, labels: LabelMap | None) -> tuple[Table | None, bool]:
        """Table 1, if the study has groups to compare, and whether any weights changed them."""
        try:
            table = self._made("table_one", labels=labels)
        except CfstatsError as error:
            warn(f"The report has no Table 1, balance or overlap for one analysis. {error}")
            return None, False
        scope = self.parts[0].origin.scope
        if (half := if_unchanged(table)) is not None:
            return retitled(half, self._titled(half.title)), bool(
                scope and scope.prepared.settings.is_long
            )
        return retitled(
            table, self._titled(table.title), [*table.notes, UNUSED * (not self.weighted)]
        ), True

    def diagnostics(self, labels: LabelMap | None) -> Iterator[tuple[Picture, Table]]:
        """Balance and overlap, each as a figure and a table."""
        scope, is_matched = self.parts[0].origin.scope, isinstance(self.parts[0], MatchingResults)
        assert scope is not None
        how = "matching" if is_matched else "weighting"
        for method, legend in LEGENDS[type(study_of(scope.prepared))].items():
            try:
                found = self._made(method)
            except CfstatsError as error:
                warn(f"The report has no {method} for one analysis. {error}")
                continue
            table = found.summary(labels=labels, notes="journal")
            first = FIRST * (method == "overlap" and len(self.parts) > 1)
            title, notes = self._titled(table.title), (first, UNUSED * (not self.weighted))
            legend = " ".join(filter(None, [legend.format(how=how), *notes]))
            figure = drawn(lambda found=found: found.plot(labels=labels), title, legend)  # type: ignore[misc]
            yield figure, retitled(table, title, [*table.notes, *notes])
