"""Ridge and lasso for the regression of an estimator's value c on its mass m. They minimize

    sum of (m b(eta) - c eta) / sum of m  +  strength * P(beta)        eta = x' beta + offset

b is the link's cumulant function, whose derivative is the mean. P is half of the sum of squares of
the slopes, or the sum of their sizes, when each term has a variance of one under m. The first part
estimates the loss that the model would have under the strategy, less a constant. So the same sum
over held-out rows chooses the strength.

Every fold is solved at once.
"""

from __future__ import annotations

import numpy as np

from ..links import IDENTITY, Link
from ..regression import NoSolution
from .losses import RowLoss, total_loss
from .solver import PenalizedFits

STEPS_PER_DECADE = 5
PATIENCE = 2 * STEPS_PER_DECADE  # strengths that are tried beyond the best so far
LOOSE, TIGHT = 1e-6, 1e-18  # the gain at which a fit stops, as a share of the outcome's variance


class Shrinkage:
    """One regression. `x` is terms by rows, with 1 first. `mass` and `value` are weighted."""

    def __init__(
        self,
        penalty: str,
        link: Link,
        x: np.ndarray,
        mass: np.ndarray,
        value: np.ndarray,
        offset: np.ndarray,
        failure: str,
    ) -> None:
        self.is_lasso, self.link, self.failure = penalty == "lasso", link, failure
        self.rows = rows = np.flatnonzero((mass != 0) | (value != 0))
        x, self.offset, mean = x[:, rows], offset[rows], value.sum() / mass.sum()
        if not link.bounds[0] < mean < link.bounds[1]:
            raise NoSolution(failure)
        self.mass, self.value = mass[rows] / mass.sum(), value[rows] / mass.sum()
        share = np.abs(self.mass) / np.abs(self.mass).sum()
        self.centre = np.r_[0, x[1:] @ share]
        x -= self.centre[:, None]
        self.spread = np.sqrt(np.square(x) @ share)
        self.constant = self.spread <= 1e-12 * np.abs(self.centre)
        self.x = x / np.where(self.constant, np.inf, self.spread)[:, None]
        self.start = np.zeros((1, len(x)))
        self.start[0, 0] = link.scale(mean) - share @ self.offset
        self.curvature = float(link.slope(mean))
        self.size = self.curvature  # of the loss
        self.origin = np.zeros(len(rows))
        if link is IDENTITY:  # centred, so that the loss does not depend on the outcome's origin
            self.origin = self.offset + self.start[0, 0]
            self.value, self.offset = (
                self.value - self.mass * self.origin,
                self.offset - self.origin,
            )
            self.size = float(self.value @ self.value * len(rows)) or 1.0

    def coefficients(self, strength: float) -> np.ndarray:
        """Those of the terms as they were given."""
        beta = self._solve(self._fits(self.mass[None], self.value[None]), strength, TIGHT)
        if beta is None:
            raise NoSolution(self.failure)
        found = beta[0] / self.spread
        found[0] -= found @ self.centre
        return found

    def strengths(self) -> np.ndarray:
        """From one that leaves next to nothing of the slopes, to one that hardly moves them."""
        if not self.is_lasso:
            return self.curvature * np.logspace(2, -6, 8 * STEPS_PER_DECADE + 1)
        null = self._fits(self.mass[None], self.value[None])
        null.lasso(1e6 * np.sqrt(self.size), TIGHT * self.size)
        score = null.position.score[0]
        return (1 + 1e-6) * np.abs(score[1:]).max() * np.logspace(0, -4, 4 * STEPS_PER_DECADE + 1)

    def losses(
        self, strengths: np.ndarray, folds: np.ndarray, inside: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """The held-out loss at each strength, which is infinite where the path did not reach.

        Each fold's model is fitted to its mass and value `inside`, (2, folds, rows), which are zero
        in that fold. It is scored on those that are `held`, (2, rows).
        """
        (mass, value), totals = inside[..., self.rows], inside[0].sum(axis=1)[:, None]
        scoring = held[0, self.rows], held[1, self.rows] - held[0, self.rows] * self.origin
        if totals.min() <= 0:
            raise NoSolution(self.failure)
        fits = self._fits(mass / totals, (value - mass * self.origin) / totals)
        losses, own = np.full(len(strengths), np.inf), folds[self.rows]
        for step, strength in enumerate(strengths):
            if (beta := self._solve(fits, strength, LOOSE)) is None:
                break
            eta = np.take_along_axis(beta @ self.x, own[None], axis=0)[0] + self.offset
            losses[step] = total_loss(self.link, *scoring, eta)
            if step - losses.argmin() >= PATIENCE:
                break
        if np.isinf(losses[0]):
            raise NoSolution(self.failure)
        return losses

    def _fits(self, mass: np.ndarray, value: np.ndarray) -> PenalizedFits:
        loss = RowLoss(self.link, self.x, mass, value, self.offset)
        return PenalizedFits(
            loss, np.repeat(self.start, len(mass), axis=0), self.curvature, exact=True
        )

    def _solve(self, fits: PenalizedFits, strength: float, enough: float) -> np.ndarray | None:
        return (fits.lasso if self.is_lasso else fits.ridge)(strength, enough * self.size)
