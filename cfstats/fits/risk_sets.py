"""Who is at risk at each event time, and Cox's partial likelihood on those sets.

With e = exp(x' beta), S sums w e over the rows at risk at a time, D over the d rows that are tied
there, and W sums w over those that fail. The time adds to the log likelihood

    sum of w x' beta over those that fail  -  W mean over l < d of log(S - f D)

where f is l / d for Efron's ties and 0 for Breslow's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..inference.matrix import gram


class BothWays:
    """A design in both layouts, since each product is quick in only one."""

    def __init__(self, by_term: np.ndarray) -> None:
        self.by_term, self.by_row = by_term, np.ascontiguousarray(by_term.T)


class RiskSets:
    """Rows in order of their `reach`: the count of `times` up to the last at which each is at risk.

    `start` counts the times before each one's entry. `event` marks the rows that fail at their last
    time, and `tied` those and any that fail there of another cause.
    """

    def __init__(
        self,
        rows: np.ndarray,
        time: np.ndarray,
        event: np.ndarray,
        entry: np.ndarray | None = None,
        others: np.ndarray | None = None,
        *,
        last: bool = False,
    ) -> None:
        """The columns cover every row. If this event comes `last`, others leave first at a tie."""
        time, event = time[rows], event[rows]
        before, in_time = np.empty(len(time), dtype=np.intp), np.argsort(time)
        ordered = time[in_time]
        self.times = np.unique(ordered[event[in_time]])
        before[in_time] = np.searchsorted(self.times, ordered)  # which is quick in order
        at_one = np.append(self.times, np.nan)[before] == time
        reach = before + (event if last else at_one)
        start = 0 if entry is None else np.searchsorted(self.times, entry[rows], side="right")
        order = np.flatnonzero(reach > start)
        order = order[
            np.argsort(reach[order].astype(np.min_scalar_type(len(self.times))), kind="stable")
        ]
        self.rows, self.reach, self.event = rows[order], reach[order], 1.0 * event[order]
        self.tied = self.event if others is None else 1.0 * (event | others[rows] & at_one)[order]
        self.start = None if isinstance(start, int) else start[order]
        self._first = np.searchsorted(self.reach, np.arange(1, len(self.times) + 1))
        self.ties = self.leaving(self.tied).astype(np.intp)

    def leaving(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows that are at risk for the last time."""
        return np.add.reduceat(values, self._first, axis=-1)

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows at risk."""
        return self._followed(self.leaving(values), values)

    def _followed(self, leaving: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        if self.start is not None and values is not None:
            leaving -= tally(self.start, values, len(self.times) + 1)[..., 1:]
        return from_the_end(leaving)

    def products(self, mass: np.ndarray, x: BothWays) -> np.ndarray:
        """`leaving` for `mass` times each term, as one sparse product for each replicate."""
        from scipy.sparse import csr_array

        shape = len(self._first), mass.shape[1]
        pattern = np.arange(shape[1]), np.append(self._first, shape[1])
        return np.array([(csr_array((own, *pattern), shape) @ x.by_row).T for own in mass])

    def moments(self, mass: np.ndarray, x: BothWays) -> np.ndarray:
        """`at_risk` for `mass` times each term."""
        late = None if self.start is None else mass[:, None] * x.by_term
        return self._followed(self.products(mass, x), late)

    def last(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the value at its last time at risk."""
        return by_time.take(self.reach - 1, axis=-1, mode="clip")

    def accumulate(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the sum over the times at which it is at risk."""
        total = running(by_time)
        reached = total.take(self.reach, axis=-1, mode="clip")
        return reached if self.start is None else reached - total.take(self.start, axis=-1)

    @property
    def heavily_tied(self) -> bool:
        """Whether ties would bias Breslow's cumulative hazard by a tenth of its standard error."""
        at_risk, count = self.at_risk(np.ones(len(self.rows))), self.leaving(self.event)
        bias = np.sum(count * (self.ties - 1) / at_risk**2) / 2
        return bool(bias > 0.1 * np.sqrt(np.sum(count / at_risk**2)))


class Snapshots(RiskSets):
    """Rows that stand for a group at one time only: at each time, its failures and its others."""

    def __init__(self, groups: int, ties: np.ndarray) -> None:
        self.reach = np.repeat(np.arange(1, len(ties) + 1), 2 * groups)
        self.start = None
        self.event = self.tied = np.resize([1.0, 0.0], len(self.reach))
        self._first, self.ties = np.arange(0, len(self.reach), 2 * groups), ties

    def _followed(self, leaving: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        return leaving

    def accumulate(self, by_time: np.ndarray) -> np.ndarray:
        return self.last(by_time)


class Likelihood:
    """One stratum's part of the partial likelihood, for each replicate."""

    def __init__(
        self, sets: RiskSets, x: BothWays, weights: np.ndarray, beta: np.ndarray, efron: bool
    ) -> None:
        self.sets, self.terms, self.x, self.weights = sets, x, x.by_term, weights
        self.efron = efron = efron and sets.ties.max(initial=0) > 1
        self.risk = relative_risk(beta @ self.x)
        self.mass = weights * self.risk
        self.count, whole = sets.leaving(weights * sets.event), sets.at_risk(self.mass)
        self.whole = np.where(whole > 0, whole, 1)
        # The means over l of f^k / (S - f D), and of f^k / (S - f D)^2.
        self.first, self.second = [1 / self.whole], [self.whole**-2]
        if efron:
            time, starts = np.repeat(np.arange(len(sets.ties)), sets.ties), running(sets.ties)[:-1]
            f = (np.arange(len(time)) - starts[time]) / sets.ties[time]
            inverse = 1 / (self.whole[:, time] - f * self.tied[:, time])
            self.first, self.second = (
                [np.add.reduceat(f**k * part, starts, axis=1) / sets.ties for k in range(powers)]
                for part, powers in ((inverse, 2), (inverse**2, 3))
            )
        self.expected = self.mass * self._exposed(*(self.count * part for part in self.first))

    @cached_property
    def tied(self) -> np.ndarray:
        """D."""
        return self.sets.leaving(self.mass * self.sets.tied)

    @cached_property
    def moments(self) -> np.ndarray:
        """The slope of S in beta: (replicates, terms, times)."""
        return self.sets.moments(self.mass, self.terms)

    @cached_property
    def tied_moments(self) -> np.ndarray:
        """The slope of D in beta."""
        return self.sets.products(self.mass * self.sets.tied, self.terms)

    def _exposed(self, whole: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """Each row's sum of `whole` while it is at risk, less `own` at a time when it is tied."""
        total = self.sets.accumulate(whole)
        return total if own is None else total - self.sets.tied * self.sets.last(own)

    def _means(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        means = self.moments * factors[0][:, None]
        return means - self.tied_moments * factors[1][:, None] if self.efron else means

    def score(self) -> np.ndarray:
        return (self.weights * self.sets.event - self.expected) @ self.x.T

    def information(self) -> np.ndarray:
        second = [self.count * part for part in self.second]
        outer = self._means(second) @ self.moments.swapaxes(1, 2)
        if self.efron:
            outer -= self._means(second[1:]) @ self.tied_moments.swapaxes(1, 2)
        return gram(self.x, self.expected) - outer

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """For the data as observed, the score's slope in each row's weight: (terms, rows).

        It is what the row's failure adds less what its exposure takes, which is given too.
        """
        second = [self.count * part for part in self.second]
        drift = self._exposed(
            self._means(second)[0], self._means(second[1:])[0] if self.efron else None
        )
        exposure = self.x * self._exposed(*(self.count * part for part in self.first))
        exposure -= drift
        exposure *= self.risk
        failure = self.x - self.sets.last(self._means(self.first)[0])
        failure *= self.sets.event
        failure -= exposure
        return failure, exposure

    def leverage(self, exposure: np.ndarray, bread: np.ndarray) -> np.ndarray:
        """Each row's share of the information, taken at its mean distance from those at risk."""
        reach = np.einsum("pn,pn->n", exposure, bread @ exposure)
        return (self.weights**2 * reach / np.maximum(self.expected, 1e-300))[0]


def relative_risk(linear: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(linear, -100, 100))


def running(values: np.ndarray) -> np.ndarray:
    """The running sum along the last axis, after a zero."""
    total = np.zeros((*values.shape[:-1], values.shape[-1] + 1), dtype=values.dtype)
    np.cumsum(values, axis=-1, out=total[..., 1:])
    return total


def from_the_end(values: np.ndarray) -> np.ndarray:
    """The sum of each value and all that follow it along the last axis."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def tally(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The sum of `values` at each `index`, along the last axis."""
    sums = [np.bincount(index, row, size) for row in values.reshape(-1, len(index))]
    return np.array(sums).reshape(*values.shape[:-1], size)
