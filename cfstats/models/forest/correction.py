"""A correction for the trees' smoothing, which pulls their effects t(x) towards the average.

Take terms z(x) that are orthonormal under the weight w (A - e)^2: a constant, the modifiers in
order of importance, and what is left of t(x). The trees' own coefficients on them are beta, and

    b = mean of w z (A - e) (Y - m)

estimates the true effect's, with no smoothing and with errors in e and m entering only as products.
But b is noisy. So it replaces beta only by a share k that is near 1 where b stands clear of its
error, and 0 elsewhere. What is not replaced is stretched by one slope s, as far as b supports that:

    effect(x) = sum of z_j(x) (k_j b_j + s (1 - k_j) beta_j)

The variance is the trees' plus all of z' Var(b) z, since a term that was left out may yet matter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...inference.intervals import critical_value
from ...inference.inversions import FEW
from ...inference.linear.basis import Basis

if TYPE_CHECKING:
    from .model import CausalForest

MOST_TERMS = 50
ROWS_PER_TERM = 10  # in the smaller arm
EDGE = 5  # a term is flat beyond this many rows of either arm from its end
FALSE_TERMS = 0.125  # how many terms with no effect are expected to pass for having one
SLOPE_SPREAD = 0.5  # of the normal prior for s, whose mean is 1


class Correction:
    """Corrects the effects and variances of a model's trees, which were grown with `weights`."""

    def __init__(self, model: CausalForest, weights: np.ndarray) -> None:
        sample, outcome = model.prepared.sample, model.scores.outcome
        self.x, self.units = x, units = model.modifiers.x, sample.units
        arm, effects, importance = sample.arm, model.effects, model.forest.importance()
        a, y = arm - model.scores.propensity, outcome - model.scores.mean
        # In an arm with few events, Y has a variance that the residuals may not show.
        risk = np.average(outcome, weights=weights)
        unseen = np.where(np.less(model.events, FEW), risk * (1 - risk), 0)[arm]
        self._choose(importance, [(arm == level) & (weights > 0) for level in (0, 1)])
        weights = weights / np.mean(weights * a * a)
        raw = self._raw(x, effects)
        self.centre = np.r_[0, raw[1:].mean(axis=1)][:, None]
        self.basis = Basis((raw - self.centre) * (np.sqrt(weights) * a), has_intercept=False)
        self.linear = (self.basis.kept > 0) & (self.basis.kept < len(raw) - 1)
        z = self._terms(x, effects)
        self.own = z @ (weights * a * a * effects) / len(y)
        self.deviations = units.total(z * (weights * a * (y - a * effects))) / len(y)
        self.found = self.own + self.deviations.sum(axis=1)
        self.covariance = self.deviations @ self.deviations.T
        self.covariance += (z * (unseen * (weights * a / len(y)) ** 2)) @ z.T

    def _choose(self, importance: np.ndarray, arms: list[np.ndarray]) -> None:
        """The modifiers that get a term, and the range in which both arms have rows."""
        most = min(MOST_TERMS, *(int(rows.sum()) // ROWS_PER_TERM for rows in arms))
        self.low, self.high = np.zeros((2, self.x.shape[1]))
        if most:
            ends = [np.sort(self.x[rows], axis=0)[[EDGE - 1, -EDGE]] for rows in arms]
            self.low, self.high = np.max(ends, axis=0)[0], np.min(ends, axis=0)[1]
        order = np.argsort(-importance, kind="stable")
        self.chosen = order[self.low[order] < self.high[order]][:most]

    def _raw(self, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
        within = np.clip(x[:, self.chosen], self.low[self.chosen], self.high[self.chosen])
        return np.vstack([np.ones(len(x)), within.T, effects])

    def _terms(self, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return self.basis.rotation @ (self._raw(x, effects) - self.centre)

    def _change(self, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column of coefficients b, the change to the trees' own, and the slope s."""
        own, errors = self.own[:, None], np.sqrt(np.diag(self.covariance))[:, None]
        bar = critical_value(FALSE_TERMS / max(self.linear.sum(), 1), np.inf) * errors
        clear = self.linear[:, None] & (np.abs(found) > bar)
        share = 1 - np.divide(bar, found, out=np.ones_like(found), where=clear) ** 4
        share[0] = 1
        rest = (1 - share) * own
        signal = (SLOPE_SPREAD * np.sum(rest**2, axis=0)) ** 2
        noise = np.sum(rest * (self.covariance @ rest), axis=0)
        pull = SLOPE_SPREAD**2 * np.sum(rest**2, axis=0) * np.sum(rest * (found - rest), axis=0)
        slope = np.maximum(1 + np.divide(pull, signal + noise, out=0 * pull, where=signal > 0), 0)
        return share * found + slope * rest - own, slope

    def apply(
        self, x: np.ndarray | None, effects: np.ndarray, variances: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Effects and variances at `x`, or else at each row, with its unit left out of b."""
        found = self.found[:, None]
        if x is None:
            x, found = self.x, found - self.units.spread(self.deviations)
        z, (change, slope) = self._terms(x, effects), self._change(found)
        added = np.sum(z * (self.covariance @ z), axis=0)
        return effects + np.sum(z * change, axis=0), variances * np.maximum(slope, 1) ** 2 + added
