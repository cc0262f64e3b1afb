"""Ridge and lasso for the regression of an estimator's value c on its mass m. They minimize

    sum of (m b(eta) - c eta) / sum of m  +  strength * P(beta)        eta = x' beta + offset

b is the link's cumulant function, whose derivative is the mean. P is half of the sum of squares of
the slopes, or the sum of their sizes, when each term has a variance of one under m. The first part
estimates the loss that the model would have under the strategy, less a constant. So the same sum
over held-out rows chooses the strength.

Every fold is solved at once, and each strength starts from the solution at the last.
"""

from __future__ import annotations

import numpy as np

from .links import IDENTITY, LOGIT, Link
from .matrix import Gram
from .regression import NoSolution

STEPS_PER_DECADE = 5
PATIENCE = 2 * STEPS_PER_DECADE  # strengths that are tried beyond the best so far
MOST_STEPS = 60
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
        self.slopes = 1.0 * (np.arange(len(x)) > 0)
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
        self.whole = self.mass[None], self.value[None], Gram(self.x, 1)

    def coefficients(self, strength: float) -> np.ndarray:
        """Those of the terms as they were given."""
        beta, converged = self._solve(*self.whole, self.start, strength, TIGHT)
        if not converged:
            raise NoSolution(self.failure)
        found = beta[0] / self.spread
        found[0] -= found @ self.centre
        return found

    def strengths(self) -> np.ndarray:
        """From one that leaves next to nothing of the slopes, to one that hardly moves them."""
        if not self.is_lasso:
            return self.curvature * np.logspace(2, -6, 8 * STEPS_PER_DECADE + 1)
        null = self._solve(*self.whole, self.start, 1e6 * np.sqrt(self.size), TIGHT)[0]
        score = self.x @ (
            self.value - self.mass * self.link.inverse(null[0] @ self.x + self.offset)
        )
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
        training = mass / totals, (value - mass * self.origin) / totals, Gram(self.x, len(mass))
        beta, losses = np.repeat(self.start, len(mass), axis=0), np.full(len(strengths), np.inf)
        for step, strength in enumerate(strengths):
            beta, converged = self._solve(*training, beta, strength, LOOSE)
            if not converged:
                break
            eta = np.einsum("np,pn->n", beta[folds[self.rows]], self.x) + self.offset
            losses[step] = self._loss(*scoring, eta)
            if step - losses.argmin() >= PATIENCE:
                break
        if np.isinf(losses[0]):
            raise NoSolution(self.failure)
        return losses

    def _loss(self, mass: np.ndarray, value: np.ndarray, eta: np.ndarray) -> np.ndarray:
        if self.link is LOGIT:
            cumulant = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        else:
            cumulant = eta * eta / 2 if self.link is IDENTITY else self.link.inverse(eta)
        return np.sum(mass * cumulant - value * eta, axis=-1)

    def _solve(
        self,
        mass: np.ndarray,
        value: np.ndarray,
        moments: Gram,
        beta: np.ndarray,
        strength: float,
        enough: float,
    ) -> tuple[np.ndarray, bool]:
        """Newton's method for each row of `mass`. A step that raises the loss is halved."""

        def objective(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            eta = beta @ self.x + self.offset
            sizes = np.abs(beta) if self.is_lasso else beta * beta / 2
            return eta, self._loss(mass, value, eta) + strength * (sizes @ self.slopes)

        eta, loss = objective(beta)
        diagonal = np.diag(1e-10 * self.curvature + (not self.is_lasso) * strength * self.slopes)
        for _ in range(MOST_STEPS):
            mean = self.link.inverse(eta)
            score = (value - mass * mean) @ self.x.T
            information = moments(mass * self.link.slope(mean)) + diagonal
            if self.is_lasso:
                step = _lasso(information, score, beta, strength) - beta
            else:
                score -= strength * self.slopes * beta
                step = np.linalg.solve(information, score[..., None])[..., 0]
            gain = np.abs(np.einsum("kp,kpq,kq->k", step, information, step))
            if gain.max() <= enough * self.size:
                return beta + step, True
            for _ in range(MOST_STEPS):
                eta, moved = objective(beta + step)
                if not (worse := ~(moved <= loss + 1e-12 * (np.abs(loss) + self.size))).any():
                    break
                step[worse] /= 2
            beta, loss = beta + step, moved
            if worse.any() or (self.link is not IDENTITY and np.abs(beta).max() > 1e4):
                break
        return beta, False


def _lasso(
    information: np.ndarray, score: np.ndarray, start: np.ndarray, strength: float
) -> np.ndarray:
    """The exact minimum of each quadratic plus the lasso's penalty, by an active set.

    With the signs of the coefficients known, it solves a linear system. It moves towards that
    solution until a coefficient reaches zero and leaves. On arrival, the term with the steepest
    slope enters, if that is steeper than the penalty.
    """
    count, size = start.shape
    each, slopes = np.arange(count), np.arange(size) > 0
    target = score + np.einsum("kpq,kq->kp", information, start)
    beta, signs = start.copy(), np.sign(start) * slopes
    for _ in range(20 * size):
        free = (signs != 0) | ~slopes
        system = np.where(free[:, :, None] & free[:, None, :], information, np.eye(size))
        goal = np.linalg.solve(system, ((target - strength * signs) * free)[..., None])[..., 0]
        crosses = goal * signs < 0
        reach = np.divide(beta, beta - goal, out=np.ones_like(beta), where=crosses)
        first, blocked = reach.argmin(axis=1), crosses.any(axis=1)
        beta += reach.min(axis=1, keepdims=True) * (goal - beta)
        beta[each[blocked], first[blocked]] = signs[each[blocked], first[blocked]] = 0
        left = (target - np.einsum("kpq,kq->kp", information, beta)) * ~free
        steepest = np.abs(left).argmax(axis=1)
        enters = ~blocked & (np.abs(left[each, steepest]) > strength * (1 + 1e-9))
        if not (blocked.any() or enters.any()):
            break
        signs[each[enters], steepest[enters]] = np.sign(left[each, steepest])[enters]
    return beta
