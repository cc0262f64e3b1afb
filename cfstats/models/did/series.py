"""How a block's mean outcome wanders over time, learnt from the blocks that can show it.

The covariance of block b's means over the periods is v(b) S. The variance v depends on its size.
S comes from the variance of the change between each two periods, among blocks that differ only by
chance: those of one cohort, or those that are still untreated.
"""

from __future__ import annotations

import numpy as np

from ...inference.linear.matrix import EVERY_ROW
from .blocks import FEW, Blocks, centred, mean_squares

LEAST_DOF = 3  # below which a pair of periods takes the variance of others that are as far apart


class Series:
    """Arrays are (periods, blocks). `adjusted` is the outcome less the covariates' part.

    Attributes
    ----------
    means, variance : ndarray
        Each block's means, and its v.
    root : ndarray
        (periods, rank), with S = root root'.
    dof : float
        Of S. It is zero if no two blocks can be compared.
    """

    def __init__(self, blocks: Blocks, donors: np.ndarray, adjusted: np.ndarray) -> None:
        self.blocks, self.donors, seen = blocks, donors, blocks.seen
        self.means = blocks.means(adjusted)
        own = centred(self.means, seen) if blocks.panel.names.unit is not None else self.means
        self.residuals, count = np.zeros(own.shape), np.zeros(len(donors))
        for group in np.unique(blocks.cohort[donors]):
            members = donors & (blocks.cohort == group)
            self.residuals[:, members] = centred(own[:, members].T, seen[:, members].T).T
            count[members] = blocks.counts[group]
        self.residuals *= np.sqrt(count / np.maximum(count - 1, 1))
        squares = np.square(self.residuals).sum(axis=0)
        if blocks.repeated:
            squares = mean_squares(self.residuals, seen)
        squares = np.where(count > 1, squares, np.nan)
        self.variance = blocks.variances(adjusted, squares)
        self.variance = self.variance * self._by_weight(squares / self.variance)
        self.residuals /= np.sqrt(self.variance)
        self.changes, self.dof = self._changes()
        self.root = self._root()

    def _by_weight(self, squares: np.ndarray) -> np.ndarray | float:
        """A power of the mean weight: weights that are populations mark the steadier series."""
        blocks, known = self.blocks, squares > 0
        logs = np.log(np.bincount(blocks.of, blocks.panel.weights) / np.bincount(blocks.of))
        if known.sum() < FEW or np.ptp(logs[known]) < 0.1:
            return 1.0
        power = np.polyfit(logs[known], np.log(squares[known]), 1)[0]
        return np.exp(np.clip(power, -1, 0) * logs)

    def _level(self) -> tuple[float, float]:
        """The variance of a block's mean in one period, and its degrees of freedom."""
        seen = self.blocks.seen[:, self.residuals.any(axis=0)]
        return np.square(self.residuals).sum() / max(seen.sum(), 1), float(seen.sum())

    def _changes(self) -> tuple[np.ndarray, float]:
        """The variance of the change between each two periods, and its degrees of freedom."""
        blocks, periods = self.blocks, self.blocks.periods
        if not blocks.repeated:
            level, count = self._level()
            return 2 * level * (1 - np.eye(periods)), count / 2
        means, seen = self.means[:, self.donors], blocks.seen[:, self.donors]
        cohort, precision = blocks.cohort[self.donors], 1 / self.variance[self.donors]
        starts, never = blocks.panel.starts[cohort], len(blocks.panel.cohorts)
        squares, dof = np.zeros((2, periods, periods))
        for late in range(1, periods):
            group = np.where(starts > late, never, cohort)
            member = 1.0 * (group[:, None] == np.unique(group))
            both, change = seen[:late] & seen[late], means[late] - means[:late]
            w = both * precision
            mean = (w * change) @ member / np.maximum(w @ member, 1e-300)
            squares[late, :late] = (w * np.square(change - mean @ member.T)).sum(axis=1)
            dof[late, :late] = np.maximum(both @ member - 1, 0).sum(axis=1)
        if not dof.any():
            return squares, 0.0
        typical = float(np.median(dof[dof > 0]))
        lag = np.abs(np.subtract.outer(*[np.arange(periods)] * 2))
        sums, counts = (np.bincount(lag.ravel(), each.ravel()) for each in (squares, dof))
        known = np.flatnonzero(counts >= min(LEAST_DOF, counts.max()))
        alike = np.interp(lag, known, sums[known] / counts[known])
        own = np.tril(np.where(dof < LEAST_DOF, alike, squares / np.maximum(dof, 1)), -1)
        return own + own.T, typical

    def _root(self) -> np.ndarray:
        periods = self.blocks.periods
        centring = np.eye(periods) - 1 / periods
        covariance = -centring @ self.changes @ centring / 2
        if self.blocks.panel.names.unit is None:  # a block that misses a period brings its level
            covariance += max(self._level()[0] - np.trace(covariance) / periods, 0)
        values, vectors = np.linalg.eigh(covariance)
        kept = values > 1e-10 * max(values.max(), 0)
        return vectors[:, kept] * np.sqrt(values[kept])

    @property
    def persistence(self) -> float:
        """The correlation between neighbouring periods, were the series autoregressive."""
        near, far = np.diagonal(self.changes, 1), np.diagonal(self.changes, 2)
        if not (len(far) and near.any()):
            return 0.0
        return float(np.clip(far.mean() / near.mean() - 1, 0, 0.95))


def less_covariates(blocks: Blocks, donors: np.ndarray) -> np.ndarray:
    """The outcome less its regression, in each period, on the covariates among the `donors`.

    In a panel each unit's outcomes are centred first, and its covariates are its earliest.
    """
    panel = blocks.panel
    outcome = panel.outcome - panel.outcome.mean(axis=0)
    if panel.terms is None:
        return outcome
    x, fitting = panel.terms.matrix.take(EVERY_ROW)[1:, : len(panel.cohort)], donors[blocks.of]
    for period in [0] if panel.wide else range(blocks.periods):
        now = panel.period == period
        rows = np.flatnonzero(fitting & now)
        design = np.vstack([x[:, rows], panel.cohort[rows] == np.unique(panel.cohort)[:, None]])
        slopes, _, rank, _ = np.linalg.lstsq(design.T, outcome[..., rows].T, rcond=None)
        outcome[..., now] -= slopes[: len(x)].T @ x[:, now]
        room = len(rows) - rank
        outcome[..., rows] *= np.sqrt((room + len(x)) / room) if room > 0 else 1
    return outcome
