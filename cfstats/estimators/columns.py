"""Applies the estimators of equations.py to the cells of a study.

A strategy multiplies each arm's mass and value by its probability of that arm, and a subgroup by
its indicator. A rate is sum(c) for the events over sum(c) for the person-time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..inference.dual import Numbers, Quantity, plus, times
from ..inference.links import IDENTITY
from ..inference.totals import goes_by_blocks
from ..ledger import Note
from ..memo import Memo
from ..nuisance.augment import OutcomeDesign, in_words
from ..nuisance.outcome import OutcomeModels
from ..nuisance.propensity import Nuisances
from ..sample.effective import effective_size, rarer_events
from ..sample.outcome import Outcome
from .arm import ArmColumns, ArmPiece
from .cells import Cell
from .expectations import MEAN, Exposure, Function, Loss
from .positivity import Answerable
from .survival import SurvivalArm, along_curve
from .weight import Weight, target_mass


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
        self.curves: Mapping[Hashable, Sequence[Outcome]] = {}  # the horizons that will be wanted
        self.tilts: Mapping[Cell, Sequence[Cell]] = {}  # and the tilts of each cell

    def memo(self, cell: Cell) -> Memo:
        """A store that lasts while cells of the same analysis and outcome follow each other."""
        if self._at != (cell.outcome, cell.analysis):
            self._at, self._memo = (cell.outcome, cell.analysis), Memo(self.stack.ledger)
        return self._memo

    def forget(self, propensities: bool) -> None:
        """Free the columns that are kept. Coefficients stay, so nothing is solved again."""
        self._at, self._memo = None, Memo()
        if propensities:
            self.nuisances.forget()

    def mean(self, cell: Cell, function: Function = MEAN) -> Quantity:
        """The mean of f in the target under the cell's strategy."""
        return self.memo(cell)(("mean", cell, function), partial(self.mean_once, cell, function))

    def mean_once(self, cell: Cell, function: Function = MEAN) -> Quantity:
        """`mean`, which is not kept."""
        arms = self.arms(cell, function)
        outcomes = self.curves.get(cell.curve, ()) if self.curves else ()
        several = len(outcomes) > 1 and cell.outcome in outcomes
        routine = [a for a in arms if several and isinstance(a, SurvivalArm) and a.is_routine]
        if routine and routine == arms:
            make = partial(along_curve, routine, outcomes)
            mean = self.nuisances.lasting(cell.analysis)(cell.curve, make)[cell.outcome]
        elif cell in (tilted := self._tilted(cell, function) if cell.tilt else {}):
            mean = tilted[cell]
        else:
            pieces = [arm.piece() for arm in arms]
            mean = self.stack.ratio(plus(p.value for p in pieces), plus(p.mass for p in pieces))
        return self.stack.sized(mean, lambda: self.size(cell))

    def _tilted(self, cell: Cell, function: Function) -> dict[Cell, Quantity]:
        """The mean at each tilt that is wanted, if the sandwich can find them together."""
        plain, stack = replace(cell, tilt=None), self.stack

        def make() -> dict[Cell, Quantity]:
            if stack.sandwich is None or not (cells := self.tilts.get(plain)):
                return {}
            direct = isinstance(function, Loss) and function.model is not None
            by_risk = cell.outcome.binary and self.nuisances.prepared.offset is None and not direct
            if not (function is MEAN or by_risk):  # f must be linear in the outcome
                return {}
            arms = self.arms(plain, function)
            pieces = [arm.piece() for arm in arms]
            columns = [plus(p.value for p in pieces), plus(p.mass for p in pieces)]
            unseen = [arm.unseen() for arm in arms]
            if not goes_by_blocks(stack.sandwich, itertools.chain(columns, *unseen)):
                return {}
            value, mass = (stack.totals(column)[0] for column in columns)
            deltas, changes = np.array([each.tilt for each in cells]), []
            for arm, own in zip(arms, unseen, strict=True):
                terms = partial(arm.changes, own, deltas[:, [arm.arm]])
                changes.append(stack.totals(1.0, terms, len(cells)))
            return {
                each: stack.quotient(plus([value, *(own[k] for own in changes)]), mass)
                for k, each in enumerate(cells)
            }

        return self.memo(cell)(("tilted", plain, function), make)

    def size(self, cell: Cell) -> float:
        """The effective number of rows, or person-time, that give the cell its outcomes."""

        def make() -> float:
            if cell.outcome.link is IDENTITY and not cell.outcome.restricted:
                return np.inf
            return effective_size(self.nuisances.prepared, cell.outcome, self.counted(cell))

        return self.memo(cell)(("size", replace(cell, tilt=None)), make)

    def counted(self, cell: Cell) -> np.ndarray:
        """How much each row's outcome counts in the cell, apart from its sampling weight."""
        shares = {arm: p * cell.group.indicator for arm, p in cell.chances.items()}
        return plus(
            self.arm(cell, MEAN, arm, share).counted * share for arm, share in shares.items()
        )

    def events(self, cell: Cell) -> float:
        """The rows of the cell with an event, or without one if those are fewer."""
        if cell.outcome.link is IDENTITY and not cell.outcome.restricted:
            return np.inf
        rows = [self.weight(cell, a).rows & (p > 0) for a, p in cell.chances.items()]
        return rarer_events(cell.outcome, np.any(rows, axis=0) & (cell.group.indicator > 0))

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
        return [arm.piece() for arm in self.arms(cell, function)]

    def arms(self, cell: Cell, function: Function = MEAN) -> list[ArmColumns]:
        """The columns of each arm that the strategy gives."""
        shares = {arm: times(p, cell.group.indicator) for arm, p in cell.chances.items()}
        return [self.arm(cell, function, a, s) for a, s in shares.items() if np.any(s)]

    def arm(self, cell: Cell, function: Function, arm: int, share: Numbers) -> ArmColumns:
        kind = ArmColumns if cell.outcome.follow_up is None else SurvivalArm
        return kind(self, cell, function, arm, share)

    def weight(self, cell: Cell, arm: int) -> Weight:
        return Weight.of(self.nuisances, self.memo(cell), cell, arm, cell.outcome)

    def overfitted(self, cell: Cell, arm: int) -> Note | None:
        """A warning if the arm's outcome model is too biased for some intervals."""
        return self.memo(cell)(("overfitted", arm), lambda: self.models(cell).overfitted(arm))

    def models(self, cell: Cell) -> OutcomeModels:
        def make() -> OutcomeModels:
            design = self._design(cell.analysis)
            if design.added:
                self.stack.ledger.gained("outcome model", in_words(design.added))
            return OutcomeModels(self.nuisances, cell.analysis, cell.outcome, design)

        return self.memo(cell)("models", make)
