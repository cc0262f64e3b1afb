"""Cox's partial likelihood in one stratum.

With e = exp(x' beta), S sums w e over the rows at risk at a time, D over the d rows that are tied
there, and W sums w over those that fail. The time adds to the log likelihood

    sum of w x' beta over those that fail  -  W mean over l < d of log(S - f D)

where f is l / d for Efron's ties and 0 for Breslow's. Whatever has a value for each term and each
time or row is found for some directions at a time, so a sparse design never becomes dense.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ..inference.matrix import EVERY_ROW, Matrix, blocks
from ..inference.sparse import batches
from .risk_sets import ByRow, ByTime, RiskSets, running


class Likelihood:
    """One stratum's part of the partial likelihood, for each replicate."""

    def __init__(
        self, sets: RiskSets, x: ByRow, weights: np.ndarray, beta: np.ndarray, efron: bool
    ) -> None:
        self.sets, self.terms, self.x, self.weights = sets, x, x.matrix, weights
        self.efron = efron = efron and sets.ties.max(initial=0) > 1
        self.risk = relative_risk(self.x.predict(beta))
        self.mass, self.failures = weights * self.risk, weights * sets.event
        self.count, whole = sets.leaving(self.failures), sets.at_risk(self.mass)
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
        # Each row's baseline hazard while it is at risk, and the events that it is expected to have.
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
        found = [self.sets.changes(self.mass, self.terms)]
        if self.efron:
            found.append(self.sets.changes(self.mass * self.sets.tied, self.terms, entries=False))
        return found

    def _slopes(self, directions: np.ndarray | None) -> list[np.ndarray]:
        """Of S, and with Efron's ties of D: (replicates, times, directions)."""
        changes, *tied = (own.predict(directions) for own in self._sums)
        return [self.sets.since(changes, axis=1), *tied]

    def _means(self, slopes: list[np.ndarray], factors: list[np.ndarray]) -> np.ndarray:
        means = slopes[0] * factors[0][..., None]
        return means - slopes[1] * factors[1][..., None] if self.efron else means

    def _drift(self, slopes: list[np.ndarray]) -> list[np.ndarray]:
        """How fast the baseline falls up to each time, and how much less for a row tied there."""
        second = [self.count * part for part in self.second]
        total = self.sets.until(self._means(slopes, second), axis=1)
        return [total, self._means(slopes, second[1:])] if self.efron else [total]

    def _batches(self, count: int) -> Iterator[slice]:
        if self.x.is_sparse:
            return batches(count, max(len(self.mass) * self.sets.size, self.x.size))
        return iter([slice(0, count)])

    def score(self) -> np.ndarray:
        return self.x.cross(self.failures - self.expected)

    def information(self) -> np.ndarray:
        out, size = self.x.gram(self.expected), self.x.size
        for some in self._batches(size):
            own = np.eye(len(range(size)[some]), size, some.start) if self.x.is_sparse else None
            total, *tied = self._drift(self._slopes(own))
            out[..., some] -= self._sums[0].cross(total)
            if tied:
                out[..., some] += self._sums[1].cross(tied[0])
        return out

    @cached_property
    def _blocks(self) -> list[tuple[slice, Matrix]]:
        width = 32 if self.x.is_sparse else self.x.size
        return [(rows, self.x.on(rows)) for rows in blocks(self.x.count, width)]

    def _exposures(
        self, directions: np.ndarray, slopes: list[np.ndarray]
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows, their terms, and the distance of those from the mean, summed over the hazard."""
        sets, (total, *tied) = self.sets, self._drift(slopes)
        for rows, x in self._blocks if len(directions) > 1 else [(EVERY_ROW, self.x)]:
            own, drift = x.predict(directions), sets.over(total[0], rows, axis=0)
            if tied:
                drift -= sets.tied[rows, None] * tied[0][0].take(sets.reach[rows] - 1, axis=0)
            exposure = own * self.exposed[0, rows]
            exposure -= drift.T
            yield rows, own, exposure

    def residuals(self, directions: np.ndarray) -> np.ndarray:
        """For the data as observed, the score's slope in each row's weight: (directions, rows).

        It is what the row's failure adds less what its exposure takes.
        """
        sets, out = self.sets, np.empty((len(directions), self.x.count))
        for some in self._batches(len(directions)):
            slopes = self._slopes(directions[some])
            means = self._means(slopes, self.first)[0]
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
            for rows, _, exposure in self._exposures(root[some], self._slopes(root[some])):
                reach[rows] += np.einsum("pn,pn->n", exposure, exposure)
        return (np.square(self.mass) * reach / np.maximum(self.expected, 1e-300))[0]


def relative_risk(linear: np.ndarray) -> np.ndarray:
    """Overwrites `linear`."""
    return np.exp(linear.clip(-100, 100, out=linear), out=linear)


def root_of(inverse: np.ndarray) -> np.ndarray:
    """R with R' R equal to a matrix that may be singular."""
    upper, order, rank, _ = lapack.dpstrf(inverse, tol=0.0)
    return np.triu(upper[:rank]).take(np.argsort(order), axis=1)
