"""The mass and the value of each person under a sustained strategy.

A piece is for one treatment at time zero, on which a prediction may depend.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...design import Formula
from ...errors import CfstatsError
from ...inference.dual import Numbers, Quantity, column_of, plus, times, values_of
from ...inference.links import IDENTITY
from ...inference.penalty import at_least
from ...nuisance.augment import in_words
from ...nuisance.long.designs import PeriodDesign
from ...nuisance.long.outcomes import PeriodModels
from ...nuisance.propensity import Nuisances
from ...sample.effective import rarer_events
from ...sample.long.regime import Regime
from ...sample.targets import ANALYSES
from ..arm import ArmColumns
from ..cells import Cell
from ..columns import Columns
from ..equations import Arm, Given
from ..expectations import MEAN, Function, Loss
from .course import Course, LossCourse, Weighed
from .support import Support
from .weights import PathWeights


class SustainedColumns(Columns):
    """The columns of a long study. Its models last for all the horizons of one analysis."""

    def __init__(
        self, nuisances: Nuisances, design: Callable[[], PeriodDesign], normalize: bool
    ) -> None:
        super().__init__(nuisances, lambda analysis: design(), None, normalize)
        self.design = design
        self.stabilized: Formula | None = None  # by a structural model's formula

    def arm(self, cell: Cell, function: Function, arm: int, share: Numbers) -> ArmColumns:
        return SustainedArm(self, cell, function, arm, share)

    def mean_once(self, cell: Cell, function: Function = MEAN) -> Quantity:
        """A restricted mean is the sum of one minus the risk, over the horizons up to its own."""
        outcome, lasting = cell.outcome, self.nuisances.lasting(cell.analysis)
        if not outcome.restricted:
            key = (*cell.curve[1:], cell.target, outcome.horizon, function)
            return lasting(key, lambda: self._not_too_sure(cell, function))
        each = outcome.at(range(1, int(outcome.horizon or 0) + 1))
        time = plus(1 - self.mean(replace(cell, outcome=then)) for then in each)
        return self.stack.sized(time, lambda: self.size(cell))

    def _not_too_sure(self, cell: Cell, function: Function) -> Quantity:
        """A weighted risk has at least a model's variance, unless the errors are plain HC0."""
        mean, sandwich = Columns.mean_once(self, cell, function), self.stack.sandwich
        is_risk = function is MEAN and cell.outcome.follow_up and cell.outcome.horizon != 1
        if not (is_risk and "weights" in cell.uses and sandwich and sandwich.leverage):
            return mean
        if not (least := Support(self.paths(cell), cell).least_variance()):
            return mean
        variance = np.clip(1 - values_of([mean]), 0, 1)[None] ** 2 * least + 1e-30
        (mean,) = at_least(self.stack, [mean], lambda: variance, ("risk", cell))
        return self.stack.sized(mean, lambda: self.size(cell))

    def paths(self, cell: Cell, adjusted: bool | None = None) -> PathWeights:
        regime, adjusted = cell.policy, bool(cell.uses) if adjusted is None else adjusted
        assert isinstance(regime, Regime)
        return self.nuisances.lasting(cell.analysis)(
            ("paths", cell.target, regime, adjusted),
            lambda: PathWeights(
                self.nuisances, cell.analysis, cell.target, regime, adjusted, self.stabilized
            ),
        )

    def final(self, cell: Cell) -> Quantity:
        """Each person's weight when their follow-up under the strategy ends."""
        group, horizon = cell.group, int(cell.outcome.horizon or 0)
        rescaled = cell.uses == () or (cell.uses == ("weights",) and self.normalize)
        return self.memo(cell)(
            ("final", cell.target, cell.policy, group, bool(cell.uses), rescaled),
            lambda: self.paths(cell).final(horizon, group.indicator, group, rescaled),
        )

    def counted(self, cell: Cell) -> np.ndarray:
        """The outcome model learns from everyone, so om counts all who start the strategy."""
        return super().counted(cell) if cell.uses == ("outcome",) else column_of(self.final(cell))

    def events(self, cell: Cell) -> float:
        outcome, follow_up = cell.outcome, cell.outcome.follow_up
        if cell.uses == ("outcome",) or (outcome.link is IDENTITY and not outcome.restricted):
            return super().events(cell)
        paths = self.paths(cell, adjusted=False)
        layers, rows = paths.layers, np.zeros(len(outcome.seen), dtype=bool)
        ends = layers.period == (outcome.horizon or 0) - 1
        if follow_up is not None:
            ends |= ~paths.periods.free[paths.rows] & (layers.period < (outcome.horizon or 0))
        rows[layers.start[ends & paths.counts]] = True
        return rarer_events(outcome, rows & (cell.group.indicator > 0))

    def period_models(self, cell: Cell) -> PeriodModels:
        def make() -> PeriodModels:
            if (design := self.design()).added:
                self.stack.ledger.gained("outcome model", in_words(design.added))
            return PeriodModels(self.nuisances, cell.analysis, design)

        return self.nuisances.lasting(cell.analysis)("models", make)

    def weighed(self, cell: Cell) -> Weighed:
        return Weighed(self.paths(cell), cell.group.indicator)

    def course(self, cell: Cell, function: Function, targeted: bool) -> Course:
        """That of the outcome, unless `function` is a loss that is not linear in it."""
        regime, outcome = cell.policy, cell.outcome
        assert isinstance(regime, Regime)
        loss = function if isinstance(function, Loss) and not outcome.binary else None
        key = ("course", regime, cell.target, outcome.horizon, loss, targeted and cell.group)

        def make() -> Course:
            weighed = self.weighed(cell) if targeted else None
            if loss is not None:
                return LossCourse(self.course(cell, MEAN, False), loss, key, weighed)
            models = self.period_models(cell)
            sources = tuple(sorted({*ANALYSES[cell.analysis], *cell.target.sources}))
            stages = models.stages(regime, sources, int(outcome.horizon or 0))
            return Course(models, stages, outcome, key, weighed)

        return self.memo(cell)(key, make)


class SustainedArm(ArmColumns):
    """Those who start the strategy with one arm."""

    columns: SustainedColumns
    moved = False  # whether its course is targeted

    @cached_property
    def _inside(self) -> np.ndarray:
        return 1.0 * (self.nuisances.prepared.sample.arm == self.arm)

    def _mine(self, column: Quantity) -> Quantity:
        return column if len(self.cell.policy.chances) == 1 else column * self._inside

    @cached_property
    def _course(self) -> Course:
        if isinstance(self.function, Loss) and self.function.model is not None:
            raise CfstatsError("A LongStudy takes no loss_model=. Leave it out.")
        return self.columns.course(self.cell, self.function, self.moved)

    def _of(self, y: Quantity) -> Quantity:
        return y if isinstance(self._course, LossCourse) else self.function.of(y, self.arm)

    @cached_property
    def _residuals(self) -> tuple[Quantity, Quantity, Quantity]:
        course, cell = self._course, self.cell
        return self.memo((course, cell.group), lambda: course.residuals(self.columns.weighed(cell)))

    @cached_property
    def w(self) -> Quantity:
        if "outcome" in self.cell.uses:
            return self._mine(self._residuals[0])
        return self.own

    @cached_property
    def own(self) -> Quantity:
        return self._mine(self.columns.final(self.cell))

    @property
    def as_case(self) -> Quantity:
        return super().as_case if self.cell.uses == ("outcome",) else self.own

    @property
    def f(self) -> Quantity:
        return self._of(self._residuals[1]) if "outcome" in self.cell.uses else self.observed

    @cached_property
    def h(self) -> Quantity:
        return self._of(self._course.first(self.arm))

    def _predict(self) -> None:
        self.check()  # a strategy that nobody can follow is refused before any model of it
        self.columns.period_models(self.cell)
        if self.cell.estimator != "tmle":
            _ = self.h

    @property
    def later(self) -> Quantity:
        if isinstance(later := self._residuals[2], float):
            return later
        return times(self._mine(later), self._of(1.0) - self._of(0.0))

    @property
    def targeted(self) -> Arm:
        if self.cell.outcome.horizon == 1:  # there is no later period to pass anything back from
            return super().targeted
        arm = SustainedArm(self.columns, self.cell, self.function, self.arm, self.share)
        arm.moved = True
        return Given(arm.T, arm.w, arm.f, arm.h, later=arm.later)

    def _weighs(self) -> np.ndarray:
        return column_of(self.own)

    @property
    def is_sparse(self) -> bool:
        models = self.columns.period_models(self.cell)
        return models.fitted_with(self.arm) in models.penalized

    def _check_overlap(self) -> None:
        cell = self.cell
        self.memo(("checked", cell), Support(self.columns.paths(cell), cell).check)
