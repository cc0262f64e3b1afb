"""The ROC curve: sensitivity against the false positive rate, at every distinct threshold.

The error is that of the curve's height at a fixed false positive rate. To first order it is the
error of

    sensitivity - slope * false positive rate

at the point's threshold, where the slope is the curve's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...inference.dual import Quantity, column_of, plus, value_of
from ...inference.intervals import PROPORTION
from ...inference.stack import Stack
from ...study.nuisances import Nuisances
from ...study.positivity import effective_size
from .curves import Curve, Curves
from .metrics import auc, sensitivity, specificity
from .score import Score
from .tracing import Tracer

KNOTS = 25  # the most thresholds at which an error is computed


@dataclass(frozen=True)
class Height:
    slope: float

    def __call__(self, score: Score) -> Quantity:
        return sensitivity(score) + self.slope * specificity(score)


@dataclass(frozen=True)
class Path:
    """The points, from (0, 0) at an infinite threshold to (1, 1)."""

    threshold: np.ndarray
    x: np.ndarray
    y: np.ndarray
    non_cases: float  # their effective count

    @property
    def area(self) -> float:
        return float(np.diff(self.x) @ (self.y[1:] + self.y[:-1]) / 2)

    @property
    def progress(self) -> np.ndarray:
        """How far along each point is, from 0 to 1. A dr curve can step back; this does not."""
        return np.maximum.accumulate(np.clip((self.x + self.y) / 2, 0, 1))

    def knots(self) -> np.ndarray:
        """Where to compute errors: more densely at the ends, where they change fastest."""
        if len(self.x) <= KNOTS:
            return np.arange(len(self.x))
        spaced = (1 - np.cos(np.linspace(0, np.pi, KNOTS)[1:-1])) / 2
        return np.unique(np.r_[0, np.searchsorted(self.progress, spaced), len(self.x) - 1])

    def slopes(self, at: np.ndarray) -> np.ndarray:
        """The secant over the range in which each point's false positive rate is uncertain."""
        x = np.maximum.accumulate(np.clip(self.x, 0, 1))
        reach = 2 * np.sqrt((x[at] * (1 - x[at]) + 1 / self.non_cases) / self.non_cases)
        low, high = np.maximum(x[at] - reach, 0), np.minimum(x[at] + reach, 1)
        rise = np.interp(high, x, self.y) - np.interp(low, x, self.y)
        return np.maximum(rise, 0) / (high - low)


def path(score: Score) -> Path:
    for weight, whom in ((score.cases, "cases"), (score.non_cases, "non-cases")):
        score.mean_among(weight, score.predicted, whom)  # refuses a cell that has none
    cases, others = (score.weight_by_rank(w)[0, ::-1] for w in (score.cases, score.non_cases))
    order, starts, _ = score.ranks
    thresholds = np.concatenate(score.predicted)[order[starts]][::-1]
    counted = (cases != 0) | (others != 0)
    x, y = (np.r_[0, np.cumsum(w[counted])] for w in (others, cases))
    weights = column_of(score.columns.stack.weights * value_of(plus(score.non_cases)))
    size = max(effective_size(weights), 1)
    return Path(np.r_[np.inf, thresholds[counted]], x / x[-1], y / y[-1], size)


def _paths(tracer: Tracer) -> Iterator[Path]:
    """Each row's points. Over repeats of cross-fitting they are those of the median AUC."""
    model, options = tracer.model, tracer.model.options
    prepared = model.grid.prepared
    stack = Stack(prepared.sample.weights[None], shared=prepared.cache)
    passes = [
        model.grid.columns(Nuisances(prepared, stack, repeat, options.n_jobs, options.progress))
        for repeat in range(prepared.settings.repeats if prepared.settings.learners else 1)
    ]
    for row in tracer.rows:
        scores = (model.score(columns, tracer.ask(row, auc)) for columns in passes)
        paths = sorted(map(path, scores), key=lambda p: p.area)
        low, high = paths[(len(paths) - 1) // 2], paths[len(paths) // 2]
        if low is not high and np.array_equal(low.threshold, high.threshold):
            low = Path(low.threshold, (low.x + high.x) / 2, (low.y + high.y) / 2, low.non_cases)
        yield low


def roc_curves(tracer: Tracer) -> Curves:
    tracer.require(binary=True, in_range=False)
    paths = list(_paths(tracer))
    knots = [p.knots() for p in paths]
    rows = [
        [tracer.ask(row, Height(s), t) for s, t in zip(p.slopes(at), p.threshold[at], strict=True)]
        for row, p, at in zip(tracer.rows, paths, knots, strict=True)
    ]
    curves = []
    for row, p, at, (_, variance, dof) in zip(
        tracer.rows, paths, knots, tracer.points(rows), strict=True
    ):
        spread = np.interp(p.progress, p.progress[at], variance)
        spread[at] = variance
        with np.errstate(divide="ignore"):
            dof = 1 / np.interp(p.progress, p.progress[at], 1 / dof)
        points = {"threshold": p.threshold, "false_positive_rate": p.x}
        curves.append(Curve(row.labels, points, p.y, np.sqrt(spread), dof, PROPORTION))
        if max(np.abs(p.x - 0.5).max(), np.abs(p.y - 0.5).max()) > 0.5 + 1e-8:
            tracer.notes[
                "A doubly robust curve can step back, or leave the unit square. Its points are "
                "given as estimated, so that the area under them is the AUC."
            ] = False
    return tracer.finish("ROC", ("False positive rate", "Sensitivity"), curves)
