"""What the kinds of curve share: each point is one more row of the fitted model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ....errors import CfstatsError, check_keywords
from ....estimators.cells import Estimand
from ....estimators.measures import MEASURES
from ....inference.dual import Quantity
from ....inference.estimates import Estimates
from ....inference.intervals import REAL, Scale
from ....nuisance.passes import repeats
from ....predictions.values import Prediction
from ....present.report import Report
from ....results.derived import without
from ....results.selection import having
from ..benefit.asking import check_risk_difference
from ..benefit.metrics import REFERENCES
from ..metrics import Metric, Question
from ..score import Score
from ..training import Trained, inflation
from .family import LABELS

if TYPE_CHECKING:
    from ..results import PerformanceResults

T = TypeVar("T")
Rows = Sequence[Sequence[Estimand[Question]]]
HELD_NUMBERS = 2**25  # the most influence values held at once: 270 MB
THRESHOLDS = 1000  # in one pass, where no influence values are held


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


def _labels(row: Estimand[Question]) -> dict[str, Hashable]:
    """Those of a row's curve, which has its horizon even if there is only one."""
    horizon = row.cells[0].outcome.horizon
    timed = {} if horizon is None else {"horizon": horizon}
    return without(row.labels, ("metric", "threshold")) | timed


class Tracer:
    """One row of some results for each model and cell, and the means to ask more of each."""

    def __init__(
        self, results: PerformanceResults, wanted: Mapping[str, object], where: str, *options: str
    ) -> None:
        check_keywords(where, wanted, (*options, *LABELS))
        self.model, self.report = results.model, results.report
        self.notes = self.model.ledger | self.model.notes
        scored = (r for r in self.model.rows if r.labels["metric"] not in REFERENCES)
        distinct = {(r.what.model, r.cells): r for r in scored}.values()
        rows = [replace(r, labels=_labels(r)) for r in distinct]
        self.rows = [rows[i] for i in having([r.labels for r in rows], wanted)]
        self.refusal: CfstatsError | None = None  # of the first fit that was left out
        self.outcome, self.where = self.rows[0].cells[0].outcome, where

    @property
    def scale(self) -> Scale:
        """That of what is predicted."""
        return MEASURES["difference" if self.model.contrast else "mean"].scale(self.outcome)

    def prediction(self, row: Estimand[Question]) -> Prediction:
        return self.model.predictions[row.what.model, row.cells[0].outcome.horizon]

    def require(self, *, binary: bool, in_range: bool) -> None:
        """Refuse an outcome that is not 0/1, or predictions beyond the outcome's range."""
        if self.model.contrast:
            return self._require_of_benefit(binary)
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

    def _require_of_benefit(self, binary: bool) -> None:
        if binary:
            raise CfstatsError(
                f"{self.where}() needs each row's outcome, and nobody's benefit is seen. With "
                'versus=, use toc_curve(), or metric="policy_value" with a list of thresholds.'
            )
        for row in self.rows if self.outcome.binary else ():
            check_risk_difference(self.prediction(row))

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
        *,
        ranks: bool = False,
    ) -> Estimand[Question]:
        """The row for another function of the same prediction and cell."""
        question = replace(
            row.what, metric=Metric(self.where, compute, ranks=ranks), threshold=threshold
        )
        return replace(row, scale=REAL, what=question)

    def fit(self, groups: Rows) -> list[Estimated]:
        """Estimate groups of rows with the fit's own errors, so many at a time as memory allows."""
        prepared, options, out = self.model.prepared, self.model.options, []
        width = prepared.sample.units.count * prepared.settings.repeats
        width = options.n_boot if options.cov_type == "bootstrap" else width
        step = max(HELD_NUMBERS // (width * max(map(len, groups))), 1)
        if max(map(len, groups)) == 1 and self._needs_no_influence:
            options = replace(options, apart=True)
            step = max(step, THRESHOLDS) if groups[0][0].what.threshold is not None else step
        for chunk in (groups[first : first + step] for first in range(0, len(groups), step)):
            rows = [row for group in chunk for row in group]
            (estimates, ledger), start = self.model.with_rows(rows).estimates(options), 0
            self.notes |= ledger
            for group in chunk:
                out.append(Estimated.of(estimates, slice(start, start := start + len(group))))
            del estimates
        return out

    @property
    def _needs_no_influence(self) -> bool:
        """Whether the errors of one pass are final, and are not joined with any others."""
        model, prepared = self.model, self.model.prepared
        if model.options.cov_type == "bootstrap" or model.variables or len(model.repeats()) > 1:
            return False
        more = prepared.sample.clustered, prepared.sample.completeness, prepared.settings.target_n
        return repeats(prepared) == 1 and not any(more)

    def points(self, rows: Rows) -> Iterator[np.ndarray]:
        """The estimates, variances, degrees of freedom and effective sizes of each list of rows."""
        fits = iter(self.fit([[row] for curve in rows for row in curve]))
        for curve in rows:
            own = [next(fits) for _ in curve]
            values, variances = np.hstack([f.at(np.ones((1, 1))) for f in own])
            yield np.array([values, variances, [f.dof for f in own], [f.size for f in own]])

    def where_possible(
        self, fit: Callable[[Rows], Sequence[T]], groups: Rows, what: str
    ) -> list[T | None]:
        """Each group's fit, or None and a warning of `what` was left out."""
        if all(groups):
            with contextlib.suppress(CfstatsError):
                return list(fit(groups))
        fits: list[T | None] = []
        for group in groups:
            try:
                fits += fit([group]) if group else [None]
            except CfstatsError as error:
                fits.append(None)
                self.notes.warn(f"{what} left out. {error}")
                self.refusal = self.refusal or error
        return fits

    @property
    def said(self) -> Report:
        """The report, with the notes of everything that was traced."""
        return replace(self.report, ledger=self.notes)
