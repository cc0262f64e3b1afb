"""Every estimate is made from one pair of columns, a mass m and a value c.

    estimator    m      c
    om           T      T h_a
    ipw          w_a    w_a f
    dr           T      T h_a + w_a (f - h_a)
    tmle         T      as dr, once h_a is fluctuated so that the second term sums to zero

T is the row's mass in the target, w_a its weight, f a function of its outcome and h_a the modelled
mean of f. A strategy multiplies each arm's pair by its probability of that arm, and a subgroup by
its indicator. A mean is then sum(c) / sum(m), and a rate is sum(c) for the events over sum(c) for
the person-time. Where events are few, dr is fluctuated too, which keeps a risk above zero.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import CfstatsError, series
from ..inference.dual import Quantity, clip, column_of, plus, times, value_of
from ..inference.inversions import FEW
from ..inference.links import IDENTITY, LOGIT
from ..inference.matrix import Matrix
from ..inference.regression import Block, regress
from ..ledger import Step
from ..memo import Memo
from ..nuisance.augment import OutcomeDesign
from ..nuisance.observation import uncensored
from ..nuisance.outcome import OutcomeModels
from ..nuisance.propensity import Nuisances
from ..sample.effective import effective_size, rarer_events
from ..sample.outcome import Outcome
from ..sample.strategy import Policy
from ..sample.targets import Target, analysis_name
from .expectations import MEAN, Exposure, Function
from .positivity import check_positivity, check_weights
from .weight import Weight, target_mass

ESTIMATORS = ("om", "ipw", "dr", "tmle", "unadjusted")
ESTIMATOR_ALIASES = {"gcomp": "om", "iptw": "ipw", "aipw": "dr"}


@dataclass(frozen=True, eq=False)
class Group:
    """A subgroup: a level of the `by` column, and its indicator."""

    label: Any
    words: str
    indicator: Any


EVERYONE = Group(None, "", 1.0)


@dataclass(frozen=True)
class Cell:
    """One way of estimating outcomes under one strategy.

    `tilt` gives, for each arm, the delta by which unseen outcomes differ from their model.
    """

    outcome: Outcome
    analysis: str
    target: Target
    estimator: str
    policy: Policy
    group: Group = EVERYONE
    tilt: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Piece:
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
        normalize: bool = True,
    ) -> None:
        self.nuisances, self.stack = nuisances, nuisances.stack
        self._design, self._normalize = design, normalize
        self._at: tuple[Outcome, str] | None = None
        self._memo = Memo()

    def memo(self, cell: Cell) -> Memo:
        """A store that lasts while cells of the same analysis and outcome follow each other."""
        if self._at != (cell.outcome, cell.analysis):
            self._at, self._memo = (cell.outcome, cell.analysis), Memo()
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
        if cell.estimator == "om" and self.events(cell) < FEW:
            with contextlib.suppress(CfstatsError):  # om does not need the weight's models
                return column_of(weight.value)
        if cell.estimator in ("om", "unadjusted"):
            return 1.0 * weight.rows
        return column_of(weight.value)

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

    def pieces(self, cell: Cell, function: Function = MEAN) -> list[Piece]:
        """The columns of each arm that the strategy gives."""
        shares = {arm: times(p, cell.group.indicator) for arm, p in cell.policy.chances.items()}
        return [
            self._piece(cell, function, a, share) for a, share in shares.items() if np.any(share)
        ]

    def weight(self, cell: Cell, arm: int) -> Weight:
        return self.memo(cell)(
            ("weight", cell.target, arm),
            lambda: Weight(self.nuisances, cell.analysis, cell.target, arm, cell.outcome),
        )

    def models(self, cell: Cell) -> OutcomeModels:
        def make() -> OutcomeModels:
            design = self._design(cell.analysis)
            if design.added:
                self.stack.note(f"The outcome model gained {series(design.added)}.")
            return OutcomeModels(self.nuisances, cell.analysis, cell.outcome, design)

        return self.memo(cell)("models", make)

    def _piece(self, cell: Cell, function: Function, arm: int, share: Any) -> Piece:
        memo, weight, estimator = self.memo(cell), self.weight(cell, arm), cell.estimator
        f = memo(("f", function, arm), lambda: function.observed(cell.outcome, arm))
        if estimator == "unadjusted":
            self._check_rows(cell, weight, share)
            followed = uncensored(self.nuisances, weight.sources, (arm,), cell.outcome, False)
            mass = times(1.0 * weight.rows, share, followed)
            return Piece(arm, mass, mass * f, mass)
        target = times(target_mass(self.nuisances, cell.target, cell.analysis), share)

        def needed() -> np.ndarray:
            return np.max(np.atleast_2d(value_of(target)), axis=0) > 1e-7

        h = w = None
        if self.stack.exact and estimator != "om":
            self._check_rows(cell, weight, share)
            self._check_overlap(cell, weight, needed)
        if estimator != "ipw" or cell.tilt:
            models = self.models(cell)
            h = memo(("h", function, arm), lambda: function.expected(models, arm))
            models.require(arm, needed)
        if estimator != "om":
            w = times(weight.value, share)
        elif self.stack.exact:
            self._check_overlap(cell, weight, needed)
        if few := estimator == "dr" and function is MEAN and models.is_penalized(arm):
            self.stack.note(
                Step(
                    "Where the outcome model is penalized, the doubly robust estimator shifts it "
                    "until the weighted residuals sum to zero, which keeps the estimate in range."
                )
            )
        if estimator == "tmle" or few:
            h = self._fluctuated(cell, function, weight, w, f, h)
        value = _value(estimator, target, w, f, h)
        if cell.tilt and cell.tilt[arm]:
            unseen = times(target, weight.unseen)
            w_unseen = None if w is None else times(weight.for_unseen, share)
            plain = function.tilted(models, arm, 0.0)
            tilted = function.tilted(models, arm, cell.tilt[arm])
            change = [after - before for after, before in zip(tilted, plain, strict=True)]
            value = value + _value(estimator, unseen, w_unseen, *change)
        if estimator == "ipw":
            return Piece(arm, w if self._normalize else target, value, w)
        return Piece(arm, target, value, target)

    def _check_rows(self, cell: Cell, weight: Weight, share: Any) -> None:
        if self.stack.exact and not np.any(weight.rows & (share > 0)):
            arm = self.nuisances.prepared.sample.arms.label(weight.arm)
            among = cell.group.words or f" among those whom {cell.policy.label!r} would give it"
            raise CfstatsError(
                f"{analysis_name(self.nuisances.prepared.sample, cell.analysis).capitalize()} has "
                f"no outcome under {arm}{among}. Merge small "
                "subgroups, or choose another strategy."
            )

    def _check_overlap(self, cell: Cell, weight: Weight, needed: Callable[[], np.ndarray]) -> None:
        memo, weighted = self.memo(cell), cell.estimator != "om"
        if weighted or not self.nuisances.prepared.settings.learners:
            key = ("positivity", weight, cell.policy, cell.group, weighted)
            memo(key, lambda: check_positivity(weight, needed(), refuse=weighted))
        if weighted or cell.target.is_published:
            memo(("weights", weight), lambda: check_weights(weight))

    def _fluctuated(
        self, cell: Cell, function: Function, weight: Weight, w: Quantity, f: Any, h: Quantity
    ) -> Quantity:
        """h after a logistic fluctuation weighted by w, with f scaled to [0, 1]."""
        seen = column_of(f)[cell.outcome.seen]
        low, width = seen.min(), max(np.ptp(seen), 1e-300)
        offset = LOGIT.scale(clip((h - low) / width, 1e-6, 1 - 1e-6))
        ones = Matrix(np.ones((1, len(weight.rows))))
        fit = regress(
            self.stack,
            LOGIT,
            Block(ones, w * ((f - low) / width), w, offset, np.flatnonzero(weight.rows)),
            key=("tmle", cell, function, weight.arm),
            failure='The fluctuation of tmle did not converge. Use estimator="dr".',
        )
        return low + width * LOGIT.mean(offset + fit.linear(ones))


def _value(estimator: str, target: Quantity, w: Quantity, f: Quantity, h: Quantity) -> Quantity:
    if estimator == "om":
        return target * h
    if estimator == "ipw":
        return w * f
    return target * h + w * (f - h)
