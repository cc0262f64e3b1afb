"""Applies the estimators of equations.py to the cells of a study.

A strategy multiplies each arm's mass and value by its probability of that arm, and a subgroup by
its indicator. A rate is sum(c) for the events over sum(c) for the person-time.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import CfstatsError, series
from ..inference.dual import Quantity, clip, column_of, plus, times, value_of
from ..inference.inversions import FEW
from ..inference.links import IDENTITY, LOGIT
from ..inference.matrix import Matrix
from ..inference.regression import Block, regress
from ..memo import Memo
from ..nuisance.augment import OutcomeDesign
from ..nuisance.observation import uncensored
from ..nuisance.outcome import OutcomeModels
from ..nuisance.propensity import Nuisances
from ..sample.effective import effective_size, rarer_events
from ..sample.outcome import Outcome
from ..sample.targets import analysis_name
from .cells import Cell
from .equations import ESTIMATORS, Given
from .expectations import MEAN, Exposure, Function
from .positivity import Answerable, check_positivity, check_weights, positivity_cure
from .weight import Weight, target_mass


@dataclass(frozen=True)
class ArmPiece:
    """One arm's share of a cell: m, c, and what c would be for f = 1."""

    arm: int
    mass: Quantity
    value: Quantity
    unit: Quantity


class Columns:
    """Makes the columns of one pass. It keeps the fits of one analysis at a time."""

    def __init__(
        self,
        nuisances: Nuisances,
        design: Callable[[str], OutcomeDesign],
        answerable: Answerable | None,
        normalize: bool = True,
    ) -> None:
        self.nuisances, self.stack = nuisances, nuisances.stack
        self._design, self.answerable, self.normalize = design, answerable, normalize
        self._at: tuple[Outcome, str] | None = None
        self._memo = Memo()

    def memo(self, cell: Cell) -> Memo:
        """A store that lasts while cells of the same analysis and outcome follow each other."""
        if self._at != (cell.outcome, cell.analysis):
            self._at, self._memo = (cell.outcome, cell.analysis), Memo(self.stack.ledger)
        return self._memo

    def forget(self, propensities: bool) -> None:
        """Free the columns that are kept. Coefficients stay, so nothing is solved again."""
        self._at, self._memo = None, Memo()
        if propensities:
            self.nuisances.memo.clear()

    def mean(self, cell: Cell, function: Function = MEAN) -> Quantity:
        """The mean of f in the target under the cell's strategy."""

        def make() -> Quantity:
            pieces = self.pieces(cell, function)
            mean = self.stack.ratio(plus(p.value for p in pieces), plus(p.mass for p in pieces))
            return self.stack.sized(mean, lambda: self.size(cell))

        return self.memo(cell)(("mean", cell, function), make)

    def size(self, cell: Cell) -> float:
        """The effective number of rows, or person-time, that give the cell its outcomes."""

        def make() -> float:
            if cell.outcome.link is IDENTITY and not cell.outcome.restricted:
                return np.inf
            return effective_size(self.nuisances.prepared, cell.outcome, self.counted(cell))

        return self.memo(cell)(("size", cell), make)

    def counted(self, cell: Cell) -> np.ndarray:
        """How much each row's outcome counts in the cell, apart from its sampling weight."""
        shares = {arm: p * cell.group.indicator for arm, p in cell.policy.chances.items()}
        return plus(self._counted(cell, arm) * share for arm, share in shares.items())

    def events(self, cell: Cell) -> float:
        """The rows of the cell with an event, or without one if those are fewer."""
        if cell.outcome.link is IDENTITY and not cell.outcome.restricted:
            return np.inf
        rows = [self.weight(cell, a).rows & (p > 0) for a, p in cell.policy.chances.items()]
        return rarer_events(cell.outcome, np.any(rows, axis=0) & (cell.group.indicator > 0))

    def _counted(self, cell: Cell, arm: int) -> np.ndarray:
        """How much each of the arm's rows counts. With few events, om reaches as far as ipw."""
        weight = self.weight(cell, arm)
        if "weights" in cell.uses:
            return column_of(weight.value)
        if cell.uses and self.events(cell) < FEW:
            with contextlib.suppress(CfstatsError):  # om does not need the weight's models
                return column_of(self.stack.ledger.apart(lambda: weight.value)[0])
        return 1.0 * weight.rows

    def exposures(self, cell: Cell) -> list[Quantity]:
        """For each of `pieces`, the person-time that its events occur in: c for f = t."""
        prepared = self.nuisances.prepared
        assert prepared.offset is not None
        offset = prepared.offset
        function = prepared.remember("exposure", lambda: Exposure(np.exp(offset)))
        return [piece.value for piece in self.pieces(replace(cell, tilt=None), function)]

    def mean_exposure(self, cell: Cell) -> Quantity:
        """The target's own mean exposure, whatever its treatment."""
        offset = self.nuisances.prepared.offset
        assert offset is not None
        mass = times(target_mass(self.nuisances, cell.target, cell.analysis), cell.group.indicator)
        return self.stack.ratio(mass * np.exp(offset), mass)

    def pieces(self, cell: Cell, function: Function = MEAN) -> list[ArmPiece]:
        """The columns of each arm that the strategy gives."""
        shares = {arm: times(p, cell.group.indicator) for arm, p in cell.policy.chances.items()}
        arms = (ArmColumns(self, cell, function, a, s) for a, s in shares.items() if np.any(s))
        return [arm.piece() for arm in arms]

    def weight(self, cell: Cell, arm: int) -> Weight:
        return self.memo(cell)(
            ("weight", cell.target, arm),
            lambda: Weight(self.nuisances, cell.analysis, cell.target, arm, cell.outcome),
        )

    def models(self, cell: Cell) -> OutcomeModels:
        def make() -> OutcomeModels:
            design = self._design(cell.analysis)
            if design.added:
                self.stack.ledger.note(f"The outcome model gained {series(design.added)}.")
            return OutcomeModels(self.nuisances, cell.analysis, cell.outcome, design)

        return self.memo(cell)("models", make)


class ArmColumns:
    """The `Arm` of the equations, for one cell and one function of the outcome."""

    def __init__(
        self, columns: Columns, cell: Cell, function: Function, arm: int, share: np.ndarray | float
    ) -> None:
        self.columns, self.cell, self.function, self.arm, self.share = (
            columns,
            cell,
            function,
            arm,
            share,
        )
        self.memo, self.weight = columns.memo(cell), columns.weight(cell, arm)
        self.nuisances, self.stack = columns.nuisances, columns.stack

    @cached_property
    def T(self) -> Quantity:
        return times(target_mass(self.nuisances, self.cell.target, self.cell.analysis), self.share)

    @cached_property
    def w(self) -> Quantity:
        return times(self.weight.value, self.share)

    @property
    def f(self) -> np.ndarray:
        key = ("f", self.function, self.arm)
        return self.memo(key, lambda: self.function.observed(self.cell.outcome, self.arm))

    @cached_property
    def h(self) -> Quantity:
        models = self.columns.models(self.cell)
        h = self.memo(
            ("h", self.function, self.arm), lambda: self.function.expected(models, self.arm)
        )
        models.require(
            self.arm, self._needed, lambda: positivity_cure(self.weight, self.columns.answerable)
        )
        return h

    @cached_property
    def own(self) -> Quantity:
        weight, outcome = self.weight, self.cell.outcome
        followed = uncensored(self.nuisances, weight.sources, (self.arm,), outcome, False)
        return times(1.0 * weight.rows, self.share, followed)

    @property
    def targeted(self) -> Given:
        """With h after a logistic fluctuation weighted by w, on which f is scaled to [0, 1]."""
        seen, rows = self.f[self.cell.outcome.seen], self.weight.rows
        low, width = seen.min(), max(np.ptp(seen), 1e-300)
        offset = LOGIT.scale(clip((self.h - low) / width, 1e-6, 1 - 1e-6))
        ones = Matrix(np.ones((1, len(rows))))
        fit = regress(
            self.stack,
            LOGIT,
            Block(ones, self.w * ((self.f - low) / width), self.w, offset, np.flatnonzero(rows)),
            key=("tmle", self.cell, self.function, self.arm),
            failure='The fluctuation of tmle did not converge. Use estimator="dr".',
        )
        return Given(self.T, self.w, self.f, low + width * LOGIT.mean(offset + fit.linear(ones)))

    def piece(self) -> ArmPiece:
        """The estimator's equation, between the checks of the models that it uses."""
        cell, estimator = self.cell, ESTIMATORS[self.cell.estimator]
        equation, by_model = estimator.equation, cell.uses == ("outcome",)
        if not by_model:
            self._check()
        if "outcome" in cell.uses or (cell.tilt and cell.uses):
            _ = self.h  # a model that cannot predict is refused before any weight is made
        few = self.function is MEAN and estimator.with_few_events
        if few and self.columns.models(cell).is_penalized(self.arm):
            equation = few
            self.stack.ledger.step(
                f"Where the outcome model is penalized, {estimator.subject} shifts it until the "
                "weighted residuals sum to zero, which keeps the estimate in range."
            )
        mass, value = equation(self)
        if by_model:
            self._check()
        if cell.tilt and cell.tilt[self.arm]:
            value = value + equation(self._tilted(cell.tilt[self.arm])).value
        unnormalized = cell.uses == ("weights",) and not self.columns.normalize
        return ArmPiece(self.arm, self.T if unnormalized else mass, value, mass)

    def _tilted(self, delta: float) -> Given:
        """The rows whose outcomes are not seen, with the change that a tilt makes to f and h."""
        models, weight = self.columns.models(self.cell), self.weight
        before, after = (self.function.tilted(models, self.arm, d) for d in (0.0, delta))
        w = times(weight.for_unseen, self.share) if "weights" in self.cell.uses else 0.0
        return Given(times(self.T, weight.unseen), w, after[0] - before[0], after[1] - before[1])

    def _needed(self) -> np.ndarray:
        return np.max(np.atleast_2d(value_of(self.T)), axis=0) > 1e-7

    def _check(self) -> None:
        """Check the data as observed. What only a check fits is no part of the estimate."""
        if self.stack.exact:
            self.stack.ledger.apart(self._check_overlap)

    def _check_overlap(self) -> None:
        cell, weight, prepared = self.cell, self.weight, self.nuisances.prepared
        if cell.uses != ("outcome",) and not np.any(weight.rows & (self.share > 0)):
            among = cell.group.words or f" among those whom {cell.policy.label!r} would give it"
            raise CfstatsError(
                f"{analysis_name(prepared.sample, cell.analysis).capitalize()} has no outcome "
                f"under {prepared.sample.arms.label(self.arm)}{among}. Merge small subgroups, or "
                "choose another strategy."
            )
        if (weighted := "weights" in cell.uses) or (cell.uses and not prepared.settings.learners):
            self.memo(
                ("positivity", weight, cell.policy, cell.group, weighted),
                lambda: check_positivity(weight, self._needed(), weighted, self.columns.answerable),
            )
        if weighted or (cell.uses and cell.target.is_published):
            self.memo(("weights", weight), lambda: check_weights(weight))
