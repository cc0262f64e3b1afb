"""Errors when a group has too few units to show its own spread.

Every effect is a weighted sum of the blocks' means. In the sandwich, the columns of a small
group's clusters give way to those of a model in which block b's means have covariance

    s v(b) S

with v and S as in `series.py`. The multiple s is one for all small treated groups and another for
small controls. It is estimated from the differences within each such cohort, or failing those from
the periods before treatment, or else it is 1. Degrees of freedom follow from those of s and of S.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from ...inference.estimates import Estimates, Method
from ...inference.intervals import two_sided
from .blocks import FEW, centred
from .series import Series

LEAST_RANK = 3  # residuals that leave two once an estimate's own error is taken from them
DRAWS = 2_000
LEAST_DONORS, MOST_DONORS = 20, 1_000  # series from which a band's errors are drawn


class Spread:
    """The multiple s of some blocks, from residuals whose mean is zero whatever the effects are.

    The blocks' errors are independent standard `columns` of the deviations, and the residuals are
    linear in those. Each estimate uses the part of the residuals that is uncorrelated with it.
    """

    def __init__(self, series: Series, members: np.ndarray, columns: np.ndarray) -> None:
        self.columns, self.source = columns, "within"
        residual, errors, self.rank = _residuals(series, members, series.means, None)
        if not self.rank:
            trend, before = _trend(series, members)
            residual, errors, self.rank = _residuals(series, members, series.means - trend, before)
            self.source = "before"
        self.squares = float(residual @ residual)
        whole = np.square(errors).sum()
        if not self.squares > 1e-12 * whole or (self.source == "before" and self.rank < LEAST_RANK):
            self.rank, self.source = 0, "assumed"
            return
        values, vectors = np.linalg.eigh(errors.T @ errors)
        kept = values > 1e-10 * values.max()
        self.values, self.errors = values[kept], (vectors[:, kept] * np.sqrt(values[kept])).T
        self.residual = self.errors @ (residual @ errors) / self.values

    def _own(self, raw: np.ndarray) -> np.ndarray:
        """The direction of each estimate's covariance with the residuals, or zero for none."""
        mine = raw[:, self.columns]
        own = mine @ self.errors.T
        length = np.linalg.norm(own, axis=1, keepdims=True)
        most = np.linalg.norm(mine, axis=1, keepdims=True) * self.values.max() ** 0.5
        counts = (length > 0.1 * most) & (min(self.rank, len(self.values)) >= LEAST_RANK)
        return own / np.where(counts, length, np.inf)

    def of(self, raw: np.ndarray, draws: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For each estimate, s and its degrees of freedom; or s in each of `draws` of errors."""
        if not self.rank:
            return np.ones((len(raw), 1)), np.full(len(raw), np.inf)
        own, values = self._own(raw), self.values
        residual, squares = self.residual[:, None], self.squares
        if draws is not None:
            residual = self.errors @ draws
            squares = np.square(residual).sum(axis=0)
        lost = own**2 @ values
        expected = values.sum() - lost
        dof = expected**2 / (values @ values - 2 * own**2 @ values**2 + lost**2)
        return np.maximum(squares - np.square(own @ residual), 0) / expected[:, None], dof


def _trend(series: Series, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The path of the other untreated blocks, and where it can be compared with each block's."""
    blocks = series.blocks
    untreated = np.arange(blocks.periods)[:, None] < blocks.panel.starts[blocks.cohort]
    others = untreated & blocks.seen & ~members
    both = others[1:] & others[:-1]
    steps = (both * np.diff(series.means, axis=0)).sum(axis=1) / np.maximum(both.sum(axis=1), 1)
    known = np.cumprod([True, *(both.sum(axis=1) >= FEW)]) > 0
    return np.cumsum([0, *steps])[:, None], untreated & known[:, None]


def _residuals(
    series: Series, members: np.ndarray, means: np.ndarray, before: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Residuals, their slopes in the blocks' standard errors, and their count less the means'.

    Each block has a level. Each cohort has a mean in each period, unless `before` marks where it
    has none. The values are first filtered, so that a persistent series loses no information.
    """
    blocks, order = series.blocks, np.flatnonzero(members)
    periods, rank, persistence = *series.root.shape, series.persistence
    residuals, errors, room = [], [], 0
    for cohort in np.unique(blocks.cohort[order]):
        own = np.flatnonzero(blocks.cohort[order] == cohort)
        parts = []
        for position, block in enumerate(order[own]):
            at = np.flatnonzero(blocks.seen[:, block] & (before is None or before[:, block]))
            noise = np.zeros((len(at), len(order), rank))
            noise[:, own[position]] = series.root[at]
            levels = np.zeros((len(at), len(own)))
            levels[:, position] = blocks.repeated
            scaled = np.column_stack([means[at, block], np.eye(periods)[at] * (before is None)])
            scaled /= np.sqrt(series.variance[block])
            rows = np.hstack([noise.reshape(len(at), len(order) * rank), scaled, levels])
            kept = persistence ** np.diff(at)[:, None]
            rows[1:] = (rows[1:] - kept * rows[:-1]) / np.sqrt(1 - kept**2)
            parts.append(rows)
        values, design = np.hsplit(np.vstack(parts), [len(order) * rank + 1])
        if len(values):
            span = linalg.orth(design / np.maximum(np.abs(design).max(axis=0), 1e-300))
            values = values - span @ (span.T @ values)
            room += len(values) - span.shape[1]
        residuals.append(values[:, -1])
        errors.append(values[:, :-1])
    return np.concatenate(residuals), np.vstack(errors), room


class Noise:
    """The model, which turns deviations with s = 1 into estimates with errors.

    The first `kept` columns are the sandwich's. Each of the `modelled` blocks then has as many as
    S has rank. `classes` are masks of the blocks that share an s.
    """

    def __init__(
        self, series: Series, modelled: np.ndarray, classes: Iterable[np.ndarray], kept: int
    ) -> None:
        self.kept, self.dof, self.rank = kept, series.dof, series.root.shape[1]
        self.count = int(modelled.sum())
        columns = kept + np.arange(self.count * self.rank).reshape(self.count, self.rank)
        self.spreads = [
            Spread(series, members, columns[members[modelled]].ravel())
            for members in classes
            if members.any()
        ]
        blocks = series.blocks
        self._shape = 1 - 1 / self.rank if blocks.repeated else 0.0  # what s leaves of S's error
        large = series.donors & (blocks.counts[blocks.cohort] >= FEW) & blocks.repeated
        shown = centred(series.residuals[:, large], (blocks.mass > 0)[:, large])
        self.donors = np.linalg.pinv(series.root) @ shown
        if self.donors.any():
            self.donors /= np.sqrt(np.square(self.donors).mean())

    def estimates(self, values: np.ndarray, raw: np.ndarray, method: Method) -> Borrowed:
        deviations = raw.copy()
        for spread in self.spreads:
            deviations[:, spread.columns] *= np.sqrt(spread.of(raw)[0])
        dof = self._cautious(raw)[1]
        return Borrowed(values, deviations, method, given_dof=dof, raw=raw, noise=self)

    def _cautious(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The deviations with a cautious s, and Satterthwaite's degrees of freedom from them.

        An s that is small by chance would hide its own doubt, so one that is below 1 is raised
        towards it as far as its error allows.
        """
        model, found = raw.copy(), [spread.of(raw) for spread in self.spreads]
        for spread, (multiple, dof) in zip(self.spreads, found, strict=True):
            plausible = np.minimum(multiple * np.exp(16 / dof[:, None]), 1)
            model[:, spread.columns] *= np.sqrt(np.maximum(multiple, plausible))
        shares = np.square(model)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        sandwich = shares[:, : self.kept]
        shape = self._shape if all(spread.rank for spread in self.spreads) else 1
        doubt = shape * (1 - sandwich.sum(axis=1) ** 2) / self.dof
        doubt += np.square(sandwich).sum(axis=1) / 2
        for spread, (_, dof) in zip(self.spreads, found, strict=True):
            doubt += shares[:, spread.columns].sum(axis=1) ** 2 / dof
        return model, 1 / np.maximum(doubt, 1e-9)

    def pointwise(self, raw: np.ndarray, alpha: float, seed: np.random.SeedSequence) -> float:
        """The level of intervals that cover all of these estimates with probability 1 - alpha.

        The modelled blocks' errors are drawn from the other blocks' series, since the mean of a
        few units keeps their heavy tails. The others are resampled. Where series are too few, the
        errors are drawn as normal.
        """
        generator, raw = np.random.default_rng(seed), raw[raw.any(axis=1)]
        model, dof = self._cautious(raw)
        error, ratio = _resampled(raw[:, : self.kept], generator)
        if ratio is None:
            ratio = generator.chisquare(self.dof, error.shape) / self.dof
        errors, squares = self._draws(generator), np.square(model)
        variance = ratio * squares.sum(axis=1, keepdims=True)
        for spread in self.spreads:
            multiple = spread.of(raw, errors[spread.columns - self.kept])[0]
            multiple = multiple / (ratio.mean(axis=0) if spread.rank else 1)  # s undoes S's size
            variance += (multiple - 1) * ratio * squares[:, spread.columns].sum(1, keepdims=True)
        sizes = np.abs(error + model[:, self.kept :] @ errors)
        sizes /= np.sqrt(np.maximum(variance, 1e-300))
        # Only a row's largest draws can be among the most extreme of all.
        tail, least = int(alpha * DRAWS), np.ones(DRAWS)
        top = np.argpartition(-sizes, tail, axis=1)[:, : tail + 1]
        np.minimum.at(least, top, two_sided(np.take_along_axis(sizes, top, 1), dof[:, None]))
        return float(np.clip(np.sort(least)[tail], 1e-12, alpha))

    def _draws(self, generator: np.random.Generator) -> np.ndarray:
        """(columns of the model, draws), with no donor used twice in a draw if there are enough."""
        count = min(self.donors.shape[1], MOST_DONORS)
        if count < LEAST_DONORS or not self.donors.any():
            return generator.standard_normal((self.count * self.rank, DRAWS))
        some = generator.choice(self.donors.shape[1], count, replace=False)
        drawn = generator.permuted(np.tile(some, (DRAWS, 1)), axis=1)
        drawn = drawn[:, np.arange(self.count) % count].T
        return self.donors[:, drawn].transpose(1, 0, 2).reshape(-1, DRAWS)


def _resampled(
    sandwich: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Draws of the sandwich's part of the error, and of its estimated variance over the true.

    With too few units to resample, or so many that the variance is known, the second is None.
    """
    count, variance = sandwich.shape[1], np.square(sandwich).sum(axis=1, keepdims=True)
    if not LEAST_DONORS <= count <= MOST_DONORS:
        values, vectors = np.linalg.eigh(sandwich @ sandwich.T)
        root = vectors * np.sqrt(np.maximum(values, 0))
        return root @ generator.standard_normal((len(root), DRAWS)), None
    drawn = generator.integers(count, size=(count, DRAWS)) * DRAWS + np.arange(DRAWS)
    counts = np.bincount(drawn.ravel(), minlength=count * DRAWS).reshape(count, DRAWS) - 1.0
    error = sandwich @ counts
    change = (np.square(sandwich) @ counts - (error**2 - variance) / count) / (variance + 1e-300)
    return error, np.maximum(1 + change, 1e-6)


@dataclass(frozen=True, eq=False)
class Borrowed(Estimates):
    """Estimates whose every combination gets its own s and degrees of freedom."""

    raw: np.ndarray = field(kw_only=True)
    noise: Noise = field(kw_only=True)

    def take(self, positions: Sequence[int] | np.ndarray) -> Borrowed:
        index = np.asarray(positions, dtype=np.intp)
        return self.noise.estimates(self.values[index], self.raw[index], self.method)

    def linear(self, matrix: np.ndarray) -> Borrowed:
        return self.noise.estimates(matrix @ self.values, matrix @ self.raw, self.method)
