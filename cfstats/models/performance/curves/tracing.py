"""What the three kinds of curve share: each point is one more row of the fitted model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ....errors import CfstatsError, check_keywords
from ....estimators.cells import Estimand
from ....inference.dual import Quantity
from ....inference.estimates import Estimates
from ....inference.intervals import REAL
from ....predictions.values import Prediction
from ....results.derived import without
from ....results.selection import having
from .family import LABELS, Curve, Curves
from ..metrics import Metric, Question
from ..score import Score
from ..training import Trained, inflation

if TYPE_CHECKING:
    from ..results import PerformanceResults

HELD_NUMBERS = 2**25  # the most influence values held at once: 270 MB


@dataclass(frozen=True)
class Estimated:
    """A few estimates that belong together, without their influence values."""

    values: np.ndarray
    covariance: np.ndarray  # for fixed predictions
    dof: float
    size: float
    changes: np.ndarray | None  # what training adds, in a cross-validation

    @classmethod
    def of(cls, estimates: Estimates, own: slice) -> Estimated:
        spread, changes = estimates.deviations[own], None
        if isinstance(estimates, Trained):
            spread, changes = spread / estimates.stretch[own, None], estimates.changes[own]
        assert estimates.sizes is not None
        dof, size = float(estimates.dof[own].min()), float(estimates.sizes[own].min())
        return cls(estimates.values[own], spread @ spread.T, dof, size, changes)

    def at(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The combinations that are the columns of `gradients`, and their variances."""
        variance = np.einsum("pn,pn->n", gradients, self.covariance @ gradients)
        if self.changes is not None:
            variance *= inflation(variance, np.tensordot(gradients.T, self.changes, 1))
        return self.values @ gradients, variance


class Tracer:
    """One row of some results for each model and cell, and the means to ask more of each."""

    def __init__(
        self, results: PerformanceResults, wanted: Mapping[str, object], where: str, *options: str
    ) -> None:
        check_keywords(where, wanted, (*options, *LABELS))
        self.model, self.report = results.model, results.report
        self.notes = self.model.ledger | self.model.notes
        distinct = {(r.what.model, r.cells): r for r in self.model.rows}.values()
        rows = [replace(r, labels=without(r.labels, ("metric", "threshold"))) for r in distinct]
        self.rows = [rows[i] for i in having([r.labels for r in rows], wanted)]
        self.outcome, self.where = self.rows[0].cells[0].outcome, where

    def prediction(self, row: Estimand[Question]) -> Prediction:
        return self.model.predictions[row.what.model, row.cells[0].outcome.horizon]

    def require(self, *, binary: bool, in_range: bool) -> None:
        """Refuse an outcome that is not 0/1, or predictions beyond the outcome's range."""
        if binary and not self.outcome.binary:
            raise CfstatsError(
                f"{self.where}() needs a 0/1 outcome, and {self.outcome.name!r} is not one. Use "
                "calibration_curve()."
            )
        low, high = self.outcome.scale.bounds
        for prediction in dict.fromkeys(map(self.prediction, self.rows)) if in_range else ():
            if count := prediction.outside(low, high):
                raise CfstatsError(
                    f"The prediction {prediction.name!r} is outside [{low:g}, {high:g}] in "
                    f"{count:,} rows, and {self.where}() needs it on the outcome's own scale. "
                    "Turn a score or log odds into a predicted risk or mean."
                )

    def met(self, row: Estimand[Question], values: Sequence[np.ndarray]) -> np.ndarray:
        """The values that occur in the target under the row's strategy, given them by arm."""
        cell, sample = row.cells[0], self.model.prepared.sample
        inside = sample.among(cell.target.sources, cell.target.arms) & (cell.group.indicator > 0)
        if len(values) == 1:
            return values[0][inside]
        chances = cell.policy.chances.items()
        return np.concatenate([values[arm][inside & (p > 0)] for arm, p in chances])

    def ask(
        self,
        row: Estimand[Question],
        compute: Callable[[Score], Quantity],
        threshold: float | None = None,
    ) -> Estimand[Question]:
        """The row for another function of the same prediction and cell."""
        question = replace(row.what, metric=Metric(self.where, compute), threshold=threshold)
        return replace(row, scale=REAL, what=question)

    def fit(self, groups: Sequence[Sequence[Estimand[Question]]]) -> list[Estimated]:
        """Estimate groups of rows with the fit's own errors, so many at a time as memory allows."""
        prepared, options, out = self.model.prepared, self.model.options, []
        width = prepared.sample.units.count * prepared.settings.repeats
        width = options.n_boot if options.cov_type == "bootstrap" else width
        step = max(HELD_NUMBERS // (width * max(map(len, groups))), 1)
        for chunk in (groups[first : first + step] for first in range(0, len(groups), step)):
            rows = [row for group in chunk for row in group]
            (estimates, ledger), start = self.model.with_rows(rows).estimates(options), 0
            self.notes |= ledger
            for group in chunk:
                out.append(Estimated.of(estimates, slice(start, start := start + len(group))))
            del estimates
        return out

    def points(self, rows: Sequence[Sequence[Estimand[Question]]]) -> Iterator[np.ndarray]:
        """The estimates, variances, degrees of freedom and effective sizes of each list of rows."""
        fits = iter(self.fit([[row] for curve in rows for row in curve]))
        for curve in rows:
            own = [next(fits) for _ in curve]
            values, variances = np.hstack([f.at(np.ones((1, 1))) for f in own])
            yield np.array([values, variances, [f.dof for f in own], [f.size for f in own]])

    def finish(self, kind: str, axes: tuple[str, str], curves: Sequence[Curve]) -> Curves:
        self.notes.announce(self.report.ledger)
        return Curves(kind, axes, curves, replace(self.report, ledger=self.notes))
