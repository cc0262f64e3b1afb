"""Joins members' columns by a regression of the response on their out-of-sample predictions.

It has an intercept, and slopes that cannot be negative (Breiman 1996). They need not sum to one, so
it also undoes a member's shrinkage towards the mean. With a logit or log link, non-negative least
squares is repeated on the working response.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...inference.links import IDENTITY, Link
from ...inference.shrinkage.losses import total_loss
from .training import Features, Member, Training

MOST_STEPS = 25


@dataclass(frozen=True, eq=False)
class StackedModel:
    """A fitted learner. For new rows, a member averages all its trees or its folds' models."""

    members: Sequence[Callable[[Features], np.ndarray]]
    link: Link
    intercept: float
    slopes: np.ndarray
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, x: Features) -> np.ndarray:
        """The mean response of each row."""
        columns = [np.empty((0, x.shape[0])), *(member(x) for member in self.members)]
        return self.mean(np.vstack(columns))

    def mean(self, columns: np.ndarray) -> np.ndarray:
        return np.clip(self.link.inverse(self.intercept + self.slopes @ columns), *self.bounds)


def stack_members(
    training: Training, fitters: Sequence[Callable[[Training], Member]]
) -> tuple[StackedModel, np.ndarray]:
    """The model, and its out-of-sample means: (versions, rows)."""
    t, y = training, training.y[training.rows]
    if t.is_constant:
        return StackedModel((), IDENTITY, y[0], np.zeros(0)), np.full(
            (len(t.versions), len(t.y)), y[0]
        )
    members = [fit(t) for fit in fitters]
    held = np.concatenate([member.held for member in members], axis=1)
    intercept, slopes = _regress(t.link, held[0][:, t.rows], y, t.weights[t.rows])
    model = StackedModel(
        [member.predict for member in members], t.link, intercept, slopes, t.bounds
    )
    return model, model.mean(held)


def _regress(link: Link, x: np.ndarray, y: np.ndarray, w: np.ndarray) -> tuple[float, np.ndarray]:
    from scipy.optimize import nnls

    centre = x @ w / w.sum()
    x = np.vstack([np.ones(len(y)), x - centre[:, None]])
    beta = np.r_[link.scale(w @ y / w.sum()), np.zeros(len(centre))]
    loss = total_loss(link, w, w * y, beta @ x)
    for _ in range(1 if link is IDENTITY else MOST_STEPS):
        mean = link.inverse(eta := beta @ x)
        slope = np.maximum(link.slope(mean), 1e-10 * link.slope(w @ y / w.sum()))
        both, weights = np.vstack([x[1:], eta + (y - mean) / slope]), w * slope
        means = both @ weights / weights.sum()
        root = np.linalg.qr(((both - means[:, None]) * np.sqrt(weights)).T, mode="r")
        root /= np.abs(root).max()
        slopes = nnls(root[:, :-1] * _varies(root[:, :-1]), root[:, -1], maxiter=1000)[0]
        step = np.r_[means[-1] - slopes @ means[:-1], slopes] - beta
        for _ in range(0 if link is IDENTITY else MOST_STEPS):
            if (moved := total_loss(link, w, w * y, (beta + step) @ x)) <= loss:
                loss = moved
                break
            step /= 2
        beta += step
        if np.abs(step @ x).max() < 1e-3:
            break
    return float(beta[0] - beta[1:] @ centre), beta[1:]


def _varies(root: np.ndarray) -> np.ndarray:
    """Whether each column is more than a constant and its rounding."""
    return np.abs(root).max(axis=0) > 1e-9
