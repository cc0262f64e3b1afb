"""A family of labelled curves with pointwise intervals: its frame and its plot."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .... import plotting
from ....errors import as_list, check_fraction, check_keywords, check_option, plural, series, strict
from ....inference.intervals import Scale, critical_value
from ....present.labels import Wording, distinct, label_text, path
from ....present.levels import as_columns
from ....present.plots import begin
from ....present.report import Labels, Report
from ....results.selection import having
from ....tables.names import LabelMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABELS = ("model", "strategy", "analysis", "estimator", "variable", "group", "horizon")
TREAT_ALL, TREAT_NONE = "treat all", "treat none"
MOST_DRAWN = 3  # curves in one plot, unless they are different models or were asked for
MOST_POINTS = 2000  # of a curve in a plot, which cannot show more


@dataclass(frozen=True, eq=False)
class Curve:
    """One curve. `points` holds the columns that place each point, with the x value last."""

    labels: Labels
    points: Mapping[str, np.ndarray]
    estimate: np.ndarray
    se: np.ndarray
    dof: np.ndarray | float
    scale: Scale
    size: np.ndarray | float = np.inf  # the effective rows behind each point
    least: np.ndarray | float = 0.0  # the standard error that the limits take, if `se` is less

    @property
    def x(self) -> np.ndarray:
        return [*self.points.values()][-1]

    def thinned(self) -> Curve:
        """No more points than a plot can show."""
        if len(self.x) <= MOST_POINTS:
            return self
        at = np.linspace(0, len(self.x) - 1, MOST_POINTS).astype(int)
        own = {name: v[at] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, points={name: v[at] for name, v in self.points.items()}, **own)

    def frame(self, alpha: float) -> pd.DataFrame:
        lower, upper = self.limits(alpha)
        values = {"estimate": self.estimate, "se": self.se, "lower": lower, "upper": upper}
        return pd.DataFrame({**as_columns(self.labels), **self.points, **values})

    def limits(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        critical = critical_value(check_fraction("alpha", alpha), self.dof)
        inside = np.clip(self.estimate, *self.scale.bounds)
        se = np.maximum(self.se, self.least)
        lower, upper = self.scale.interval(inside, se, critical, self.size)
        return np.minimum(lower, self.estimate), np.maximum(upper, self.estimate)


class Curves:
    """ROC, calibration, decision or TOC curves: one for each model and cell of some results.

    Attributes
    ----------
    notes : dict
        What a reader should know, each with whether it is a warning.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> results = cf.Performance(lambda d: d.age / 200, study, strategy=1).fit()
    >>> results.decision_curve().summary_frame()["model"].unique().tolist()
    ['prediction', 'treat all', 'treat none']
    """

    def __init__(
        self, kind: str, axes: tuple[str, str], curves: Sequence[Curve], report: Report
    ) -> None:
        self.kind, self.axes, self.curves = kind, axes, list(curves)
        self.report, self.notes = report, {str(note): note.warning for note in report.ledger}

    @strict
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each point: its curve's labels, its x value, estimate, se, lower and upper."""
        return pd.concat([curve.frame(alpha) for curve in self.curves], ignore_index=True)

    def remove_data(self) -> None:
        """Drop an ROC curve's thresholds, which are the rows' own predictions.

        Curves hold no rows. The steps of an ROC curve stay, so the order of the outcomes does too.
        """
        if self.kind == "ROC":
            self.curves = [replace(c, points={"false_positive_rate": c.x}) for c in self.curves]

    def plot(
        self,
        ax: Axes | None = None,
        *,
        band: str | bool | None = "pointwise",
        alpha: float = 0.05,
        labels: LabelMap | None = None,
        label: str | None = None,
        **selection: Any,
    ) -> Axes:
        """Draw a few of the curves with their intervals. The title and legend say which.

        Parameters
        ----------
        ax : Axes, optional
        band : {"pointwise", None}
            With None or False, the curves have no bands.
        alpha : float, default 0.05
        labels, label
            As in `Results.plot`.
        **selection
            Which curves to draw, as in ``analysis="transport", estimator=["om", "dr"]``. While
            there are too many, the labels that you leave out are narrowed in turn: to the ``dr``
            estimator, the last horizon, the last strategy, the first analysis and the first group.
            A calibration or decision plot keeps one curve for each model. A decision curve keeps
            the strategy of no treatment, which is the reference arm.
        """
        check_keywords("plot", selection, ("ax", "band", "alpha", "labels", "label", *LABELS))
        if not isinstance(band, bool | None):
            check_option("band", band, ("pointwise",))
        curves, wording = self._chosen(selection), Wording(self.report, labels)
        references = (TREAT_ALL, TREAT_NONE) if self.kind == "decision" else ()
        models = [c for c in curves if c.labels.get("model") not in references]
        varied = [k for k in curves[0].labels if len({c.labels[k] for c in curves}) > 1]
        ax = plotting.axes(ax, height=3.4)
        shared = path(curves[0].labels, [k for k in LABELS if k not in varied])
        layer, title = begin(ax, wording, [dict(shared)], label, self.kind)
        for number, curve in enumerate(models, layer.first):
            shown = curve.thinned()
            limits = shown.limits(alpha) if band else None
            line = plotting.curve(ax, number, shown.x, shown.estimate, limits)
            layer.add(line, wording.phrase(path(curve.labels, varied)))
        if self.kind == "decision":
            self._draw_references(layer, curves, varied, wording, alpha if band else None)
        else:
            self._decorate(layer, curves, alpha)
        layer.close(title, "center")
        if self.kind == "calibration":  # whose legend has the gaps, and is long
            return plotting.finish(ax, *self.axes, **plotting.BELOW)
        return plotting.finish(
            ax, *self.axes, loc="lower right" if self.kind == "ROC" else "upper right"
        )

    def _decorate(self, layer: plotting.Layer, curves: Sequence[Curve], alpha: float) -> None:
        """Draw what a ranking by chance would give."""
        layer.ax.plot([0, 1], [0, 1 if self.kind == "ROC" else 0], **plotting.GUIDE)

    def _chosen(self, wanted: dict[str, object]) -> list[Curve]:
        if self.kind == "decision" and "model" in wanted:
            wanted = wanted | {"model": [*as_list(wanted["model"]), TREAT_ALL, TREAT_NONE]}
        curves = [self.curves[i] for i in having([c.labels for c in self.curves], wanted)]
        # A treat-all line, or grouped points, come with each curve, so one cell fills the plot.
        most = 1 if self.kind in ("decision", "calibration") else MOST_DRAWN
        for label in ("estimator", "horizon", "strategy", "analysis", "variable", "group"):
            if label not in wanted and len(curves) > most:
                held = as_list([c.labels.get(label) for c in curves])
                kept = self._default(label, held)
                curves = [c for c in curves if c.labels.get(label) == kept]
        return curves

    def _default(self, label: str, held: Sequence[Hashable]) -> Hashable:
        """The value of a label that a plot keeps, when it must keep one."""
        if label == "strategy" and self.kind == "decision":
            untreated = self.report.setting.vocabulary.arms[0]
            return untreated if untreated in held else held[0]
        if label in ("horizon", "strategy"):
            return held[-1]
        return "dr" if label == "estimator" and "dr" in held else held[0]

    def _draw_references(
        self,
        layer: plotting.Layer,
        curves: Sequence[Curve],
        varied: Sequence[str],
        wording: Wording,
        alpha: float | None,
    ) -> None:
        ax, everyone = layer.ax, [c for c in curves if c.labels["model"] == TREAT_ALL]
        for number, curve in enumerate(everyone, len(layer.earlier)):
            style = plotting.line_style(number) | plotting.GUIDE
            (line,) = ax.plot(curve.points["threshold"], curve.estimate, **style)
            layer.add(line, wording.phrase(path(curve.labels, varied)))
        nobody = plotting.literal(wording.value("model", TREAT_NONE))
        ax.axhline(0, color="black", linewidth=0.8, zorder=0, label=nobody)
        highest = (np.fmax(c.estimate, c.limits(alpha)[1] if alpha else 0).max() for c in curves)
        top = max(*highest, 1e-3, ax.dataLim.y1 if layer.earlier else 0)
        ax.set_ylim(-0.2 * top, 1.05 * top)

    def __repr__(self) -> str:
        times = [label_text(time) for time in distinct([c.labels for c in self.curves], "horizon")]
        when = f" by time {series(times)}" if times else ""
        count = plural(len(self.curves), f"{self.kind} curve")
        head = f"{count}{when}. Use plot() or summary_frame()."
        return "\n".join([head, *self.notes])
