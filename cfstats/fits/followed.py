"""One strategy's rows as weighted counts over time: N_j fail at time j, of R_j who are at risk.

A row's weight at time u is its own weight over G(u-), its chance of still being uncensored. G is
held at one value within each bin of time. The Aalen-Johansen curve gives a row that leaves at
time j, or that is still there at the horizon j, the share

    its weight times S_(j-1) / R_j        S_j = product of (1 - N / R) up to j

The marginal hazard ratio is a Cox model on the counts of several strategies.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..inference.dual import Dual, Numbers, Quantity, clip, plus, times, value_of
from ..inference.influence import Scalar, scatter
from ..inference.linear.matrix import Matrix, pick, split_space
from ..inference.regression import DRIFT
from ..inference.stack import Stack
from .cox import Hazard, maximize, undamped
from .partial_likelihood import CoxRows, Likelihood, root_of
from .risk_sets import Snapshots, from_the_end, running, tally


@dataclass(frozen=True, eq=False)
class Steps:
    """The times at which anything is counted, and each row's place among them."""

    times: np.ndarray
    reach: np.ndarray  # the count of times up to its exit
    start: np.ndarray | None  # and up to its entry
    ended: np.ndarray  # whether it leaves with any event at its last time
    event: np.ndarray  # or with the event
    bin: np.ndarray  # of each time
    typical: np.ndarray  # each bin's time, just before which G is taken


class Attrition(NamedTuple):
    """On `rows`, the log of the weight gains `sign` times this cumulative hazard."""

    hazard: Hazard
    rows: np.ndarray
    sign: float = 1.0


class Followed:
    """`ended`, `events` and `at_risk` by time, for the `rows` whose `weight` is not zero."""

    def __init__(
        self,
        stack: Stack,
        steps: Steps,
        rows: np.ndarray,
        weight: Quantity,
        losses: Sequence[Attrition] = (),
        entering: Quantity = 1.0,
    ) -> None:
        """`entering` is a factor that takes back the losses before each row's entry."""
        self.stack, self.steps, self.losses = stack, steps, losses
        self.start, self.entering, self.weight = weight, entering, times(weight, entering)
        entered = 0 if steps.start is None else steps.start
        self.rows = rows = np.flatnonzero(rows & (steps.reach > entered))
        size, self.exit = len(steps.times), steps.reach[rows] - 1
        self.bin = steps.bin if losses else np.zeros(size, dtype=np.intp)
        self._edges = np.searchsorted(self.bin, np.arange(self.bin[-1] + 2))
        self.mass = pick(stack.weights * value_of(self.weight), rows)
        # Each row's last time, less the last time before its entry, with its factor in that bin.
        self._ends: list[tuple[np.ndarray, Numbers]] = [(self.exit, 1.0)]
        if steps.start is not None:
            self._ends.append(
                (np.maximum(steps.start[rows] - 1, 0), -1.0 * (steps.start[rows] > 0))
            )
        self.through = np.zeros((1, 1, 0))  # the factors in the bins that a row outlasts
        if losses:
            self._weigh()
        leaving = plus(tally(at, times(self.mass, factor), size) for at, factor in self._ends)
        later = np.pad(from_the_end(leaving), [(0, 0), (0, 1)])
        self.at_risk = later[:, :-1] - later[:, self._edges[1:]][:, self.bin]
        if losses:
            self.at_risk += (self.through @ self.mass[..., None])[:, self.bin, 0]
        own = times(self.mass, self._ends[0][1])
        self.ended, self.events = (
            tally(self.exit, own * e[rows], size) for e in (steps.ended, steps.event)
        )
        self.at_risk = np.where(self.at_risk > 1e-12 * self.at_risk.max(), self.at_risk, 0)

    def _weigh(self) -> None:
        self._index = [
            each.hazard.baseline.index(self.steps.typical, before=True) for each in self.losses
        ]
        self._risks = [pick(e.sign * e.rows * e.hazard.risk, self.rows) for e in self.losses]
        parts = zip(self.losses, self._index, self._risks, strict=True)
        factors = plus(
            e.hazard.baseline.cumulative[:, i, None] * risk[:, None] for e, i, risk in parts
        )
        np.exp(np.clip(factors, -200, 200, out=factors), out=factors)
        bins, each = np.arange(factors.shape[1])[:, None], np.arange(len(self.rows))
        outlasts = bins < self.bin[self.exit]
        if len(self._ends) > 1:
            outlasts &= bins >= self.bin[self._ends[1][0]]
        self._ends = [(at, sign * factors[:, self.bin[at], each]) for at, sign in self._ends]
        factors *= outlasts
        self.through = factors

    def _parts(
        self, in_ended: Numbers, in_events: Numbers, in_risk: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """From slopes in the counts, those in each bin's `through` and in each row's `_ends`."""
        total = running(in_risk)
        within = total[:, 1:] - total[:, self._edges[self.bin]]
        ends = [within.take(at, axis=1) for at, _ in self._ends]
        for slope, happened in ((in_ended, self.steps.ended), (in_events, self.steps.event)):
            if isinstance(slope, np.ndarray):
                ends[0] += happened[self.rows] * slope.take(self.exit, axis=1)
        ends = [times(end, factor) for end, (_, factor) in zip(ends, self._ends, strict=True)]
        return np.diff(total[:, self._edges]), ends

    def _by_row(self, bins: np.ndarray, ends: Sequence[np.ndarray]) -> np.ndarray:
        return plus([*ends, bins @ self.through[0]]) if self.losses else plus(ends)

    def exposure(self, by_time: np.ndarray) -> np.ndarray:
        """For the data as observed, each row's weighted sum of `by_time` while it is at risk."""
        own = self.mass * self._by_row(*self._parts(0.0, 0.0, by_time[None]))
        return scatter(own, self.rows, len(self.steps.reach))[0]

    def carry(self, in_ended: Numbers, in_events: Numbers, in_risk: np.ndarray) -> np.ndarray:
        """Each unit's influence on some estimates with these slopes in the counts."""
        sandwich, (bins, ends) = self.stack.sandwich, self._parts(in_ended, in_events, in_risk)
        assert sandwich is not None
        influence = sandwich.drive(self.weight, self._by_row(bins, ends), self.rows)
        for j, hazard in enumerate(each.hazard for each in self.losses):
            if not hazard.has_error:
                continue
            mass, level = self.mass * self._risks[j], hazard.baseline.cumulative[0, self._index[j]]
            own = [(self.bin[at], end) for (at, _), end in zip(self._ends, ends, strict=True)]
            stake = bins * (self.through[0] @ mass[0]) + plus(
                tally(k, end * mass, len(level)) for k, end in own
            )
            linear = mass * self._by_row(bins * level, [end * level[k] for k, end in own])
            linear = scatter(linear, self.rows, sandwich.units.rows)
            influence += hazard.baseline.carry(hazard.gradient(linear, self._index[j], stake))
        return influence

    @cached_property
    def total(self) -> Quantity:
        """The sum of the weights at the start."""
        total, sandwich = self.stack.total(self.start), self.stack.sandwich
        if sandwich is None:
            return total
        return Dual(total, {Scalar(sandwich, sandwich.drive(self.start, 1.0)[0]): 1.0})

    @cached_property
    def free(self) -> np.ndarray:
        """S just before each time."""
        staying = np.maximum(1 - self.ended / np.where(self.at_risk > 0, self.at_risk, 1), 0)
        return np.cumprod(np.pad(staying[:, :-1], [(0, 0), (1, 0)], constant_values=1), axis=1)

    def shares(self, horizon: int, seen: np.ndarray) -> Quantity:
        """Each `seen` row's share of the curve at one of the times, over its first weight."""
        at = np.clip(self.steps.reach - 1, 0, horizon)
        value = (self.free / np.where(self.at_risk > 0, self.at_risk, np.inf)).take(
            at, axis=1
        ) * seen
        share = value if self.stack.sandwich is None else Dual(value, {_Share(self, at): value})
        if not self.losses:
            return share
        parts = zip(self.losses, self._index, strict=True)
        logs = (e.sign * e.hazard.at(index[self.bin[at]] * (e.rows & seen)) for e, index in parts)
        return times(share, self.entering, np.exp(clip(plus(logs), -200, 200)))


@dataclass(frozen=True, eq=False)
class _Share:
    """log(S / R) at each row's own time, as a source of error."""

    followed: Followed
    at: np.ndarray

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        ended, at_risk = self.followed.ended, self.followed.at_risk
        stake, staying = tally(self.at, slopes, at_risk.shape[1]), at_risk - ended
        later = (from_the_end(stake) - stake) / np.where(staying > 1e-12 * at_risk, staying, np.inf)
        return self.followed.carry(
            -later, 0.0, (later * ended - stake) / np.where(at_risk > 0, at_risk, np.inf)
        )


def marginal_cox(
    groups: Sequence[Sequence[Followed]], key: Hashable, trend: bool = False
) -> tuple[list[Quantity], np.ndarray]:
    """The log hazard ratios against the first group, with Efron's ties, and which are infinite.

    A group is the sum of its parts. With a `trend`, they are followed by their slopes in the share
    of the events that have passed.
    """
    stack, steps = groups[0][0].stack, groups[0][0].steps
    exits = np.concatenate([f.exit[steps.event[f.rows]] for group in groups for f in group])
    ties = np.bincount(exits, minlength=len(steps.times))
    used = np.flatnonzero(ties)
    sets = Snapshots(len(groups), ties[used])
    counts = np.array(
        [plus(np.array([f.events, np.maximum(f.at_risk - f.events, 0)]) for f in g) for g in groups]
    )[..., used]
    weights = counts.transpose(2, 3, 0, 1).reshape(len(stack.weights), -1)
    x = np.tile(np.repeat(np.eye(len(groups))[1:], 2, axis=1), len(used))
    if trend:
        x = np.vstack([x, x * sets.last((np.cumsum(sets.ties) - sets.ties / 2) / ties.sum() - 0.5)])
    stratum = CoxRows(sets, Matrix(x), weights, efron=True)
    solution = maximize(stack, [stratum], key)
    beta = solution.coefficients
    infinite = np.abs(solution.last_step) > (DRIFT if stack.exact else 0.9)
    stack.refuse(~solution.converged, "The Cox model for the hazard ratio did not converge.")
    if (sandwich := stack.sandwich) is None:
        return list(beta.T[:, :, None]), infinite
    part = Likelihood(stratum, beta)
    bread = split_space(part.information()[0])[0]

    def by_time(values: np.ndarray) -> np.ndarray:
        """(groups, failures or others, values, times)."""
        out = np.zeros((len(groups), 2, len(values), len(ties)))
        out[..., used] = values.reshape(len(values), len(used), len(groups), 2).transpose(
            2, 3, 0, 1
        )
        return out

    slopes = zip(groups, by_time(part.residuals(bread)), strict=True)
    deltas = plus(f.carry(0.0, failed - other, other) for g, (failed, other) in slopes for f in g)
    if sandwich.leverage:
        each = by_time(part.leverage(root_of(bread))[None] / np.maximum(weights, 1e-300))
        leverage = plus(
            f.exposure(own[1, 0]) for g, own in zip(groups, each, strict=True) for f in g
        )
        deltas *= undamped(sandwich, leverage, len(x))
    estimates = [
        Dual(b[:, None], {Scalar(sandwich, d): 1.0}) for b, d in zip(beta.T, deltas, strict=True)
    ]
    return [*estimates], infinite
