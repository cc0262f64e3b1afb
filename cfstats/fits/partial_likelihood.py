"""Cox's partial likelihood in one stratum.

With e = exp(x' beta), S sums w e over the rows at risk at a time, D over the d rows that are tied
there, and W sums w over those that fail. The time adds to the log likelihood

    sum of w x' beta over those that fail  -  W mean over l < d of log(S - f D)

where f is l / d for Efron's ties and 0 for Breslow's. Whatever has a value for each term and each
time or row is found for some directions at a time, so a sparse design never becomes dense.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..inference.linear.matrix import EVERY_ROW, Matrix, Rows, blocks, pick
from ..inference.linear.sparse import batches
from ..parallel import factoring
from .risk_sets import ByTime, RiskSets, running


class Slopes(NamedTuple):
    """At each time, in some directions of beta: (replicates, times, directions)."""

    mean: Callable[[], np.ndarray]  # of the terms among those at risk
    drift: np.ndarray  # minus the slope of the cumulative baseline
    tied: np.ndarray | None  # the part of that which Efron's ties spare a row that is tied there


class CoxRows:
    """Risk sets, with the design and each replicate's weights on their rows."""

    def __init__(self, sets: RiskSets, x: Matrix, weights: np.ndarray, efron: bool) -> None:
        self.sets, self.x, self.weights, self.failures = sets, x, weights, weights * sets.event
        self.efron, self.count = efron and sets.ties.max(initial=0) > 1, sets.leaving(self.failures)

    def thinned(self, step: int) -> CoxRows:
        """One in so many of the rows, which each stand for that many."""
        sets = self.sets.thinned(step)
        return CoxRows(sets, self.x.on(sets.rows), step * pick(self.weights, sets.rows), self.efron)


class Likelihood:
    """One stratum's part of the partial likelihood, for some replicates."""

    def __init__(self, stratum: CoxRows, beta: np.ndarray, which: Rows = EVERY_ROW) -> None:
        self.x, self.weights = stratum.x, stratum.weights[which]
        self.sets, self.efron = sets, efron = stratum.sets, stratum.efron
        self.failures, self.count = stratum.failures[which], stratum.count[which]
        self.risk = relative_risk(self.x.predict(beta))
        self.mass = self.weights * self.risk
        whole = sets.at_risk(self.mass)
        self.whole = np.where(whole > 0, whole, 1)
        # The means over l of f^k / (S - f D), and of f^k / (S - f D)^2.
        self.first = [inverse := 1 / self.whole]
        self.second = [np.square(inverse)]
        if efron:
            time, starts = np.repeat(np.arange(len(sets.ties)), sets.ties), running(sets.ties)[:-1]
            f = (np.arange(len(time)) - starts[time]) / sets.ties[time]
            inverse = 1 / (self.whole[:, time] - f * self.tied[:, time])
            self.first, self.second = (
                [np.add.reduceat(f**k * part, starts, axis=1) / sets.ties for k in range(powers)]
                for part, powers in ((inverse, 2), (inverse**2, 3))
            )
        # Each row's baseline hazard while it is at risk, and its expected events.
        self.exposed = sets.accumulate(self.count * self.first[0])
        if efron:
            self.exposed -= sets.tied * sets.last(self.count * self.first[1])
        self.expected = self.mass * self.exposed

    @cached_property
    def tied(self) -> np.ndarray:
        """D."""
        return self.sets.leaving(self.mass * self.sets.tied)

    @cached_property
    def _sums(self) -> list[ByTime]:
        """The changes in the slope of S, and with Efron's ties the slope of D."""
        found = [self.sets.changes(self.mass, self.x)]
        if self.efron:
            found.append(self.sets.changes(self.mass * self.sets.tied, self.x, entries=False))
        return found

    def _slopes(self, directions: np.ndarray | slice) -> Slopes:
        """In some directions, or in a slice of the terms."""
        changes, *tied = (own.predict(directions) for own in self._sums)
        slopes, first = [self.sets.since(changes, axis=1), *tied], self.first

        def mean(factors: list[np.ndarray]) -> np.ndarray:
            means = slopes[0] * factors[0][..., None]
            return means - slopes[1] * factors[1][..., None] if tied else means

        second = [self.count * part for part in self.second]
        drift = self.sets.until(mean(second), axis=1)
        return Slopes(lambda: mean(first), drift, mean(second[1:]) if tied else None)

    @cached_property
    def _in_terms(self) -> Slopes:
        return self._slopes(slice(0, self.x.size))

    def _along(self, directions: np.ndarray) -> Slopes:
        if self.x.is_sparse:
            return self._slopes(directions)
        mean, drift, tied = self._in_terms
        own = None if tied is None else tied @ directions.T
        return Slopes(lambda: mean() @ directions.T, drift @ directions.T, own)

    def _batches(self, count: int) -> Iterator[slice]:
        if self.x.is_sparse:
            return batches(count, max(len(self.mass) * self.sets.size, self.x.size))
        return iter([slice(0, count)])

    def score(self) -> np.ndarray:
        return self.x.cross(self.failures - self.expected)

    def information(self) -> np.ndarray:
        out = self.x.gram(self.expected)
        for some in self._batches(self.x.size):
            _, drift, tied = self._slopes(some) if self.x.is_sparse else self._in_terms
            out[..., some] -= self._sums[0].cross(drift)
            if tied is not None:
                out[..., some] += self._sums[1].cross(tied)
        return out

    @cached_property
    def _blocks(self) -> list[tuple[slice, Matrix]]:
        width = 32 if self.x.is_sparse else self.x.size
        return [(rows, self.x.on(rows)) for rows in blocks(self.x.count, width)]

    def _exposures(
        self, directions: np.ndarray | None, slopes: Slopes
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows, their terms, and those less their mean, summed over the hazard."""
        sets, (_, total, tied) = self.sets, slopes
        for rows, x in self._blocks if total.shape[2] > 1 else [(EVERY_ROW, self.x)]:
            own = x.take(EVERY_ROW) if directions is None else x.predict(directions)
            drift = sets.over(total[0], rows, axis=0)
            if tied is not None:
                drift -= sets.tied[rows, None] * tied[0].take(sets.reach[rows] - 1, axis=0)
            exposure = own * self.exposed[0, rows]
            exposure -= drift.T
            yield rows, own, exposure

    def residuals(self, directions: np.ndarray) -> np.ndarray:
        """For the data as observed, the score's slope in each row's weight: (directions, rows).

        It is what the row's failure adds less what its exposure takes.
        """
        sets, out = self.sets, np.empty((len(directions), self.x.count))
        for some in self._batches(len(directions)):
            slopes = self._along(directions[some])
            means = slopes.mean()[0]
            for rows, own, exposure in self._exposures(directions[some], slopes):
                own -= means.take(sets.reach[rows] - 1, axis=0).T
                own *= sets.event[rows]
                exposure *= self.risk[0, rows]
                np.subtract(own, exposure, out=out[some, rows])
        return out

    def leverage(self, root: np.ndarray) -> np.ndarray:
        """Each row's share of the information, taken at its mean distance from those at risk."""
        reach = np.zeros(self.x.count)
        for some in self._batches(len(root)) if len(root) else ():
            own = root[some] if self.x.is_sparse else None
            slopes = self._in_terms if own is None else self._slopes(own)
            for rows, _, exposure in self._exposures(own, slopes):
                exposure = root @ exposure if own is None else exposure
                reach[rows] += np.einsum("pn,pn->n", exposure, exposure)
        # A row that separation leaves with no hazard has a share of nothing.
        expected = np.where(self.exposed * self.risk > 1e-7, self.expected, np.inf)
        return (np.square(self.mass) * reach / np.maximum(expected, 1e-300))[0]


def relative_risk(linear: np.ndarray) -> np.ndarray:
    """Overwrites `linear`."""
    return np.exp(linear.clip(-100, 100, out=linear), out=linear)


def root_of(inverse: np.ndarray) -> np.ndarray:
    """R with R' R equal to a matrix that may be singular."""
    with factoring(len(inverse)):
        upper, order, rank, _ = lapack.dpstrf(inverse, tol=0.0)
    return np.triu(upper[:rank]).take(np.argsort(order), axis=1)
