"""The ROC curve: sensitivity against the false positive rate, at every distinct threshold.

The error is that of the curve's height at a fixed false positive rate. To first order it is the
error of

    sensitivity - slope * false positive rate

at the point's threshold, where the slope is the curve's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ....data.decimals import as_typed
from ....estimators.cells import Estimand
from ....inference.dual import Quantity, column_of, plus, value_of
from ....inference.influence import size_of
from ....inference.intervals import PROPORTION
from ....inference.inversions import FEW
from ....sample.effective import kish_size
from ..folds import OutOfFold
from ..metrics import Question, auc, sensitivity, specificity
from ..score import Score
from .family import Curve, Curves
from .tracing import Tracer

KNOTS = 25  # the most thresholds at which an error is computed


def _height(slope: float, score: Score) -> Quantity:
    score = score.ranked
    found = sensitivity(score)
    return score.columns.stack.sized(found + slope * specificity(score), lambda: size_of(found))


@dataclass(frozen=True)
class Staircase:
    """The points, from (0, 0) at an infinite threshold to (1, 1)."""

    threshold: np.ndarray
    x: np.ndarray
    y: np.ndarray
    non_cases: float  # their effective count

    @property
    def area(self) -> float:
        return float(np.diff(self.x) @ (self.y[1:] + self.y[:-1]) / 2)

    @cached_property
    def progress(self) -> np.ndarray:
        """How far along each point is, from 0 to 1. A dr curve can step back; this does not."""
        return np.maximum.accumulate(np.clip((self.x + self.y) / 2, 0, 1))

    @classmethod
    def mean(cls, paths: Sequence[Staircase]) -> Staircase:
        """The mean of several paths at each threshold."""
        if len(paths) == 1:
            return paths[0]
        cuts = np.unique(np.concatenate([p.threshold for p in paths]))[::-1]
        at = [np.searchsorted(-p.threshold, -cuts, side="right") - 1 for p in paths]
        x, y = np.mean([(p.x[i], p.y[i]) for p, i in zip(paths, at, strict=True)], axis=0)
        return cls(cuts, x, y, paths[0].non_cases)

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


def path(score: Score) -> Staircase:
    non_cases = score.non_cases
    for weight, whom in ((score.cases, "cases"), (non_cases, "non-cases")):
        score.ratio(weight, weight, whom)  # refuses a cell that has none
    cases, others = (score.weight_by_rank(w)[0, ::-1] for w in (score.cases, non_cases))
    order, starts, _ = score.ranks
    thresholds = np.concatenate(score.predicted)[order[starts]][::-1]
    counted = (cases != 0) | (others != 0)
    x, y = (np.r_[0, np.cumsum(w[counted])] for w in (others, cases))
    weights = column_of(score.columns.stack.weights * value_of(plus(non_cases)))
    size = max(kish_size(weights), 1)
    return Staircase(np.r_[np.inf, thresholds[counted]], x / x[-1], y / y[-1], size)


def _paths(tracer: Tracer) -> Iterator[Staircase]:
    """Each row's points: of the median AUC over cross-fittings, averaged over draws of folds."""
    repeats = [(model, list(model.passes())) for model in tracer.model.repeats()]
    for row in tracer.rows:
        medians = []
        for model, passes in repeats:
            scores = (model.score(columns, tracer.ask(row, auc)).ranked for columns in passes)
            paths = sorted(map(path, scores), key=lambda p: p.area)
            medians.append(Staircase.mean(paths[(len(paths) - 1) // 2 : len(paths) // 2 + 1]))
        yield Staircase.mean(medians)


def _as_predicted(tracer: Tracer, row: Estimand[Question], thresholds: np.ndarray) -> np.ndarray:
    """Thresholds on the prediction's scale. In a cross-validation they were percentiles."""
    if not isinstance(prediction := tracer.prediction(row), OutOfFold):
        return thresholds
    return np.r_[np.inf, np.quantile(prediction.values, thresholds[1:])]


def roc_curves(tracer: Tracer) -> Curves:
    tracer.require(binary=True, in_range=False)
    paths = list(_paths(tracer))
    knots = [p.knots() for p in paths]
    rows = []
    for row, p, at in zip(tracer.rows, paths, knots, strict=True):
        places = zip(p.slopes(at), as_typed(p.threshold[at]), strict=True)
        rows.append([tracer.ask(row, partial(_height, slope), cut) for slope, cut in places])
    curves, errors = [], tracer.points(rows)
    for row, p, at, (_, variance, dof, size) in zip(tracer.rows, paths, knots, errors, strict=True):
        spread = np.interp(p.progress, p.progress[at], variance)
        spread[at] = variance
        with np.errstate(divide="ignore"):
            dof, size = (1 / np.interp(p.progress, p.progress[at], 1 / v) for v in (dof, size))
        # Between knots, the error must still answer to the few cases beyond each point.
        y = np.clip(p.y, 0, 1)
        few = (size * np.minimum(y, 1 - y) < FEW) & (row.cells[0].estimator != "om")
        least = few * np.sqrt(y * (1 - y) / np.maximum(size, 1))
        points = {"threshold": _as_predicted(tracer, row, p.threshold), "false_positive_rate": p.x}
        curves.append(Curve(row.labels, points, p.y, np.sqrt(spread), dof, PROPORTION, size, least))
        if max(np.abs(p.x - 0.5).max(), np.abs(p.y - 0.5).max()) > 0.5 + 1e-8:
            tracer.notes.note(
                "A doubly robust curve can step back, or leave the unit square. Its points are "
                "given as estimated, so that the area under them is the AUC."
            )
    return Curves("ROC", ("False positive rate", "Sensitivity"), curves, tracer.said)
