"""Missed visits in a panel. Each is filled in from the unit's other visits, by the regression

    Y = cohort's period effect + x' b(period) + unit's level + unit's gain * [treated by now]

So who misses a visit may depend on a unit's level and on its gain, and no unit is lost. The fill
is linear in the outcomes that were seen, which gives each unit's part in an effect exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from ...inference.linear.matrix import blocks, gram, split_space

# Gains are shrunk by this much, which fixes their mean at zero and changes nothing else.
RIDGE = 1e-4
Pairs = Sequence[tuple[int, int]]  # each effect's period and base period


class Gaps:
    """Arrays are (periods, units), but for `terms`: the cohorts' indicators and the covariates."""

    def __init__(
        self, seen: np.ndarray, treated: np.ndarray, terms: np.ndarray, weights: np.ndarray
    ) -> None:
        self.seen, self.treated, self.terms, self.weights = seen, treated, terms, weights
        self._visits = seen.sum(axis=0)
        self._share = (seen & treated).sum(axis=0) / self._visits
        self._step = seen * (treated - self._share)  # treatment, centred within the unit
        self._room = np.square(self._step).sum(axis=0) + RIDGE
        information = linalg.block_diag(*gram(terms, seen * weights))
        for absorbed, length in ((seen, self._visits), (self._step, self._room)):
            scaled = absorbed * np.sqrt(weights / length)
            for part in blocks(len(weights), len(information)):
                both = (scaled[:, None, part] * terms[:, part]).reshape(len(information), -1)
                information -= both @ both.T
        self._inverse = split_space(information)[0]

    def _gain(self, values: np.ndarray) -> np.ndarray:
        return (self._step * values).sum(axis=0) / self._room

    def _level(self, values: np.ndarray) -> np.ndarray:
        return (self.seen * values).sum(axis=0) / self._visits

    def _within(self, values: np.ndarray) -> np.ndarray:
        """What each unit's level and gain leave of its visits, times its weight."""
        left = self.seen * (values - self._level(values)) - self._step * self._gain(values)
        return left * self.weights

    def _solve(self, side: np.ndarray) -> np.ndarray:
        """The fitted values of the regression whose equations have this right side."""
        coefficients = self._inverse @ (side @ self.terms.T).ravel()
        return coefficients.reshape(len(side), -1) @ self.terms

    def fill(self, outcome: np.ndarray) -> np.ndarray:
        """`outcome`, with the prediction in place of each visit that was not seen."""
        fitted = self._solve(self._within(outcome))
        self._residual = left = outcome - fitted
        own = self._level(left) + self._gain(left) * (self.treated - self._share)
        return np.where(self.seen, outcome, fitted + own)

    def _routes(
        self, loadings: np.ndarray, pairs: Pairs
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each visit's weight in each effect: within its own unit, and through the regression."""
        for loading, (period, base) in zip(loadings, pairs, strict=True):
            direct = np.zeros(self.seen.shape)
            direct[period], direct[base] = loading, -loading
            missed = direct * ~self.seen
            total, treated = missed.sum(axis=0), (missed * self.treated).sum(axis=0)
            moved = self.seen * (total / self._visits)
            moved += self._step * ((treated - self._share * total) / self._room)
            yield direct - missed + moved, self._within(self._solve(missed - moved))

    def carried(self, loadings: np.ndarray, pairs: Pairs) -> np.ndarray:
        """Each unit's influence through the regression, on effects with these `loadings`."""
        routes = self._routes(loadings, pairs)
        return np.array([(shared * self._residual).sum(axis=0) for _, shared in routes])

    def visits(self, loadings: np.ndarray, pairs: Pairs) -> Iterator[np.ndarray]:
        """Each effect as weights on the visits that were seen."""
        return (own + shared for own, shared in self._routes(loadings, pairs))
