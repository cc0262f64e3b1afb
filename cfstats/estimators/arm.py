"""The columns that the equations read in one arm, with the checks and any tilt around them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CfstatsError
from ..inference.dual import Quantity, column_of, times, value_of
from ..inference.inversions import FEW
from ..inference.totals import within
from ..sample.targets import analysis_name
from .cells import Cell
from .equations import ESTIMATORS, Arm, Given
from .expectations import MEAN, Function, tilt
from .positivity import check_positivity, check_weights, positivity_cure
from .targeting import Fluctuation
from .weight import Weight, target_mass

if TYPE_CHECKING:
    from .columns import Columns


@dataclass(frozen=True)
class ArmPiece:
    """One arm's share of a cell: m, c, and what c would be for f = 1."""

    arm: int
    mass: Quantity
    value: Quantity
    unit: Quantity


class ArmColumns:
    """The `Arm` of the equations, for one cell and one function of the outcome."""

    def __init__(
        self, columns: Columns, cell: Cell, function: Function, arm: int, share: np.ndarray | float
    ) -> None:
        self.columns, self.cell, self.function = columns, cell, function
        self.arm, self.share = arm, share
        self.memo = columns.memo(cell)
        self.nuisances, self.stack = columns.nuisances, columns.stack

    @cached_property
    def weight(self) -> Weight:
        return self.columns.weight(self.cell, self.arm)

    @cached_property
    def T(self) -> Quantity:
        return times(target_mass(self.nuisances, self.cell.target, self.cell.analysis), self.share)

    @cached_property
    def w(self) -> Quantity:
        return times(self.weight.value, self.share)

    @property
    def f(self) -> Quantity:
        return self.observed

    @property
    def y(self) -> Quantity:
        """The outcome behind f."""
        return self.cell.outcome.values

    @property
    def observed(self) -> np.ndarray:
        key = ("f", self.function, self.arm)
        return self.memo(key, lambda: self.function.observed(self.cell.outcome, self.arm))

    @property
    def modelled(self) -> Quantity:
        make = partial(self.function.expected, self.columns.models(self.cell), self.arm)
        return self.memo(("h", self.function, self.arm), make)

    @cached_property
    def h(self) -> Quantity:
        models, h = self.columns.models(self.cell), self.modelled
        models.require(
            self.arm, self._needed, lambda: positivity_cure(self.weight, self.columns.answerable)
        )
        return h

    @cached_property
    def own(self) -> Quantity:
        return times(1.0 * self.weight.rows, self.share)

    @property
    def counted(self) -> np.ndarray:
        """How much each row's outcome counts. With few events, om reaches as far as ipw."""
        if "weights" in self.cell.uses:
            return self._weighs()
        if self.cell.uses and self.columns.events(self.cell) < FEW:
            with contextlib.suppress(CfstatsError):  # om does not need the weight's models
                return self.stack.ledger.apart(self._weighs)[0]
        return 1.0 * (self.weight.rows & self.cell.outcome.seen)

    def _weighs(self) -> np.ndarray:
        return column_of(self.weight.value)

    @property
    def is_sparse(self) -> bool:
        """Whether the outcome model rests on few events."""
        return self.columns.models(self.cell).is_penalized(self.arm)

    @property
    def for_unseen(self) -> Quantity:
        return times(self.weight.for_unseen, self.share)

    @property
    def targeted(self) -> Arm:
        """With h after a logistic fluctuation weighted by w."""
        seen, rows = self.observed[self.cell.outcome.seen], np.flatnonzero(self.weight.rows)
        key = (self.cell, self.function, self.arm)
        move = Fluctuation(self.stack, self.w, self.f, self.h, rows, seen, key)
        return Given(self.T, self.w, self.f, move(self.h, self.stack))

    @property
    def later(self) -> Quantity:
        return 0.0

    @property
    def as_case(self) -> Quantity:
        """The weight with which a row that is seen to have the event stands for the cases."""
        if self.cell.uses == ("outcome",):
            return self.share * self.weight.rows
        return self.w if self.cell.uses else self.own

    def piece(self) -> ArmPiece:
        """The estimator's equation, between the checks of the models that it uses."""
        cell, estimator = self.cell, ESTIMATORS[self.cell.estimator]
        equation, by_model = estimator.equation, cell.uses == ("outcome",)
        if not by_model:
            self.check()
        if "outcome" in cell.uses or (cell.tilt and cell.uses):
            self._predict()
        few = self.function is MEAN and estimator.with_few_events
        if few and self.is_sparse:
            equation = few
            self.stack.ledger.step(
                f"Where events are few, {estimator.subject} shifts the outcome model until the "
                "weighted residuals sum to zero, which keeps the estimate in range."
            )
        mass, value = equation(self)
        if by_model:
            self.check()
        if cell.tilt and cell.tilt[self.arm]:
            value = value + equation(self._tilted(cell.tilt[self.arm])).value
        unnormalized = cell.uses == ("weights",) and not self.columns.normalize
        return ArmPiece(self.arm, self.T if unnormalized else mass, value, mass)

    def _predict(self) -> None:
        """A model that cannot predict is refused before any weight is made."""
        _, cell = self.h, self.cell
        note = self.columns.overfitted(cell, self.arm) if self.stack.exact else None
        if note is not None and note.denies(cell.analysis, cell.uses):
            self.stack.ledger.add(note)

    def _tilted(self, delta: float) -> Given:
        """The rows whose outcomes are not seen, with the change that a tilt makes to f and h."""
        models, (mass, w) = self.columns.models(self.cell), self._standing()
        before, after = (self.function.tilted(models, self.arm, d, self.y) for d in (0.0, delta))
        return Given(mass, w, after[0] - before[0], after[1] - before[1])

    def _standing(self) -> tuple[Quantity, Quantity]:
        """The mass of those rows, and the weight that stands for them."""
        w = self.for_unseen if "weights" in self.cell.uses else 0.0
        return times(self.T, self.weight.unseen), w

    def unseen(self) -> list[Quantity]:
        """What `changes` needs, where f is linear in the outcome."""
        self._predict()
        slope = self.function.of(1.0, self.arm) - self.function.of(0.0, self.arm)
        weights = [times(own, slope) for own in self._standing()]
        return [*weights, self.columns.models(self.cell).mean(self.arm), self.y]

    def changes(
        self, unseen: list[Quantity], deltas: np.ndarray, lines: slice, place: slice
    ) -> Quantity:
        """What each of a column of deltas adds to c, on a block of rows."""
        mass, w, mu, y = (within(column, place) for column in unseen)
        f, h = tilt(self.cell.outcome, mu, y, deltas[lines])
        return ESTIMATORS[self.cell.estimator].equation(Given(mass, w, f - y, h - mu)).value

    def _needed(self) -> np.ndarray:
        return np.max(np.atleast_2d(value_of(self.T)), axis=0) > 1e-7

    def check(self) -> None:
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
            weight.memo(
                ("positivity", cell.policy, cell.group, weighted),
                lambda: check_positivity(weight, self._needed(), weighted, self.columns.answerable),
            )
        if cell.policy.as_given and weight.is_target and np.all(weight.rows == weight.members):
            return  # every row stands for itself, however small its arm
        if weighted or (cell.uses and cell.target.is_published):
            weight.memo("checked", lambda: check_weights(weight))
