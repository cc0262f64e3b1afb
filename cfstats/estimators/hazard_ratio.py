"""The marginal hazard ratio: a Cox model on the strategies alone, with stabilized weights.

It is a ratio of two means like any other. The reference's is O / E: its events, over those that
the pooled hazard of all the strategies would give it. Each other strategy's is that times
exp(beta). So with few events, or none, the ratio has the limits of a ratio of rates.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..errors import CfstatsError
from ..fits.followed import Followed, marginal_cox
from ..inference.dual import Dual, Quantity, column_of, plus, value_of
from ..inference.influence import Scalar
from ..inference.stack import Stack
from ..nuisance.censoring import FOR_A_HAZARD
from ..sample.strategy import Policy
from .cells import Cell
from .columns import Columns
from .survival import SurvivalArm


def hazards_of(columns: Columns, cell: Cell, policies: Sequence[Policy]) -> RelativeHazards:
    """The fit that has this cell among `policies`, of which the first is the reference."""
    cell = replace(cell, policy=policies[0])

    def make() -> RelativeHazards:
        groups = {p: _followed(columns, replace(cell, policy=p)) for p in policies}
        return RelativeHazards(columns.stack, cell, groups)

    return columns.memo(cell)(("hazards", cell), make)


class RelativeHazards:
    """The strategies of one analysis, estimator and subgroup."""

    def __init__(self, stack: Stack, cell: Cell, groups: Mapping[Policy, list[Followed]]) -> None:
        self.stack, self.cell, self.groups = stack, cell, groups
        self.key = ("hazard ratio", cell.analysis, cell.estimator, cell.group.label)
        self.pooled, self.eventful = self.stack.keep(self.key, self._observed)

    def _observed(self) -> tuple[np.ndarray, list[Policy]]:
        """The jumps of the pooled hazard, and the strategies that have an event."""
        parts, cell = [part for group in self.groups.values() for part in group], self.cell
        events, at_risk = plus(p.events[0] for p in parts), plus(p.at_risk[0] for p in parts)
        if not events.any():
            raise CfstatsError(
                f"No row{cell.group.words} has the event by time {cell.outcome.horizon:g}, so "
                "there is no hazard ratio. Merge small subgroups, or choose a later horizon."
            )
        shared = sum(plus(p.at_risk[0] for p in group) > 0 for group in self.groups.values()) > 1
        pooled = shared * events / np.where(at_risk > 0, at_risk, 1)
        return pooled, [p for p, g in self.groups.items() if any(f.events[0] @ pooled for f in g)]

    def _cox(self, trend: bool) -> dict[Policy, tuple[Quantity, np.ndarray]]:
        """Each coefficient, and whether it is infinite. A strategy with no event has no part."""
        if len(self.eventful) < 2 or self.eventful[0] is not self.cell.policy:
            return {}
        found, infinite = marginal_cox(
            [self.groups[p] for p in self.eventful], (self.key, trend), trend
        )
        count = len(self.eventful) - 1
        pairs = zip(found[-count:], infinite.T[-count:, :, None], strict=True)
        return dict(zip(self.eventful[1:], pairs, strict=True))

    @cached_property
    def _logs(self) -> dict[Policy, tuple[Quantity, np.ndarray]]:
        return self._cox(trend=False)

    @cached_property
    def _trends(self) -> dict[Policy, tuple[Quantity, np.ndarray]]:
        return self._cox(trend=True)

    def _observed_over_expected(self, policy: Policy) -> Quantity:
        group, counted = self.groups[policy], 1.0 * (self.pooled > 0)
        expected = plus(part.at_risk for part in group) @ self.pooled[:, None]
        self.stack.refuse(
            expected <= 0,
            f"Nobody under {policy.label!r}{self.cell.group.words} is at risk at any event under "
            "another strategy, so there is no hazard ratio. Check the times of entry and exit.",
        )
        expected = np.where(expected > 0, expected, 1)
        rate = plus(part.events for part in group) @ counted[:, None] / expected
        if (sandwich := self.stack.sandwich) is None:
            return rate
        delta = plus(
            part.carry(0.0, counted / expected, -rate * self.pooled / expected) for part in group
        )
        return Dual(rate, {Scalar(sandwich, delta[0]): 1.0})

    @cached_property
    def _reference(self) -> Quantity:
        return self._observed_over_expected(self.cell.policy)

    def rate(self, policy: Policy) -> Quantity:
        """The strategy's hazard, as a multiple of the pooled one."""
        if policy not in self._logs:
            own = (
                self._reference
                if policy is self.cell.policy
                else self._observed_over_expected(policy)
            )
        elif not (found := self._logs[policy])[1].any():
            own = self._reference * np.exp(found[0])
        elif self.stack.exact:
            raise CfstatsError(
                f"The hazard ratio of {policy.label!r}{self.cell.group.words} is zero or infinite, "
                "since one arm's events all come after everyone in the other has left. Compare "
                'risks, with measure="difference".'
            )
        else:  # some resamples lost an arm's events
            fitted = self._reference * np.exp(np.where(found[1], 0, value_of(found[0])))
            own = np.where(
                found[1], value_of(self._observed_over_expected(policy)), value_of(fitted)
            )
        return self.stack.sized(own, partial(self._size, policy))

    def _size(self, policy: Policy) -> float:
        """The effective number of expected events."""
        parts = [(f.exposure(self.pooled), column_of(f.start)) for f in self.groups[policy]]
        squares = sum(own @ (start * self.stack.weights[0]) for own, start in parts)
        return float(sum(own.sum() for own, _ in parts) ** 2 / squares)

    def trend(self, policy: Policy) -> Quantity:
        """The change in the log hazard ratio from the first event to the last."""
        slope, infinite = self._trends.get(policy, (0.0, np.True_))
        self.stack.refuse(
            infinite,
            f"The events of {policy.label!r}{self.cell.group.words} and its reference are too few, "
            "or do not overlap in time, so proportional hazards cannot be tested.",
        )
        return slope


def _followed(columns: Columns, cell: Cell) -> list[Followed]:
    arms = [arm for arm in columns.arms(cell) if isinstance(arm, SurvivalArm)]
    for arm in arms:
        arm.check()
        arm.check_staying(FOR_A_HAZARD)
    return [arm.followed(stabilized=tuple(each.arm for each in arms)) for arm in arms]
