"""The test that trends were parallel before treatment.

Wald's test needs many units for each placebo effect, and otherwise rejects far too often. So
adoption dates are permuted. Each cohort is compared, over its periods before treatment, with the
blocks that are treated later or never:

    F = |the difference in mean changes|^2 / (its variance, from the spread within each side)

The changes are whitened by the covariance of both sides together. The statistic sums each cohort's
F on the scale of chi-squared, and is ranked among those of cohorts drawn from the same blocks. No
treated period enters, and as F is studentized, the two sides may differ in spread.

A lone block has no spread within its side, and a wider spread would pass for a trend. So its F is
for a linear trend, against its own departures from that line.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...errors import CfstatsError
from ...inference.estimates import Estimates
from ...inference.intervals import joint_test
from ...inference.permutation import rank_pvalue
from ...results.hypotheses import JointTest
from .blocks import Blocks, centred, mean_squares
from .borrowed import Borrowed

MANY = 50  # blocks in every cohort for each period of placebo effects, from which Wald's test holds
PERMUTATIONS = 999
LEAST_CHANGES = 3  # that a lone block needs to show both a line and its spread about it
MOST_PERMUTED = 500  # blocks on one side; more change nothing in the statistic's distribution
NULL = "every cohort's effect is zero in every period before its treatment"
CAVEAT = "A large p-value does not show that trends are parallel."
WALD = "Wald test of trends before treatment"


def hotelling_test(placebos: Estimates) -> JointTest:
    """Wald's statistic against F, with degrees of freedom that match its covariance's own error."""
    statistic, rank, _ = joint_test(placebos.values, placebos.covariance, np.inf)
    if isinstance(placebos, Borrowed):
        dof = room = float(placebos.dof.max())
    else:
        directions = np.linalg.svd(placebos.deviations, full_matrices=False)[2][:rank]
        leverage = np.square(directions).sum(axis=0)
        dof = min(rank * (rank + 2) / max(leverage @ leverage, 1e-9), placebos.method.dof)
        room = dof - rank + 1
    if not rank or room < 1:
        raise CfstatsError(
            f"test_pretrends() has too few clusters for {len(placebos.values)} placebo effects. "
            "Keep fewer periods before treatment, or read the event study's band."
        )
    return JointTest((statistic * room / (dof * rank), rank, room), WALD, NULL, [CAVEAT])


def permutation_test(blocks: Blocks, seed: np.random.SeedSequence) -> JointTest:
    """The test in the module's description."""
    panel, generator = blocks.panel, np.random.default_rng(seed)
    statistics, df = np.zeros(PERMUTATIONS + 1), 0
    notes = [f"The p-value is from {PERMUTATIONS} permutations of {panel.noun}s' adoption dates."]
    for cohort, start in enumerate(panel.starts[:-1]):
        if start < 2 or (blocks.cohort > cohort).sum() == 0:
            continue
        if (pool := _Pool.of(blocks, cohort, int(start))) is not None:
            statistics += pool.statistics(generator)
            df += pool.size if pool.line is None else 1
            if pool.own.sum() == 1:
                how = "tested for a linear trend"
                if pool.line is None:
                    how = "taken to vary as much as the others"
                notes.append(f"Cohort {panel.cohorts[cohort].label}, one {panel.noun}, is {how}.")
    if not df:
        raise CfstatsError(
            f"test_pretrends() needs three or more {panel.noun}s whose outcomes change in "
            "different ways before treatment."
        )
    title = "Permutation test of trends before treatment"
    found = statistics[0], df, np.inf
    return JointTest(found, title, NULL, [*notes, CAVEAT], rank_pvalue(statistics))


@dataclass(frozen=True, eq=False)
class _Pool:
    """One cohort's blocks and the later ones, with their changes before its treatment.

    `kept` is the share of the cohort's contrast that adjusting for covariates leaves. `line` is
    the direction of a linear trend, if that is what is tested.
    """

    size: int  # the count of changes
    own: np.ndarray
    columns: np.ndarray  # what `_score` sums over each side
    kept: float
    line: np.ndarray | None

    @classmethod
    def of(cls, blocks: Blocks, cohort: int, start: int) -> _Pool | None:
        residuals, kept = _residuals(blocks, cohort, start)
        seen = blocks.seen[:start]
        members = (blocks.cohort >= cohort) & (seen.sum(axis=0) > 1)
        own = blocks.cohort[members] == cohort
        if len(own) < 3 or own.all() or not own.any():
            return None
        means = centred(blocks.means(residuals)[:start], blocks.mass[:start] > 0)
        squares = np.where(members, mean_squares(means, seen), np.nan)
        # The residuals are zero from `start` on, so they are scaled to stand for every period.
        share = (start - 1) / (blocks.periods - 1) if blocks.panel.wide else start / blocks.periods
        variance = blocks.variances(residuals / np.sqrt(share), squares)[members]
        changes = np.diff(means[:, members], axis=0).T
        if np.abs(changes).max() <= blocks.panel.rounding:
            return None
        # A block far from the rest counts for less, or it would shrink its own direction.
        lengths = np.square(changes).sum(axis=1) / variance
        counted = 1 / variance / np.maximum(lengths, 4 * np.median(lengths[lengths > 0]))
        values, vectors = np.linalg.eigh(changes.T @ (changes * counted[:, None]))
        varies = values > 1e-10 * values.max()
        ridge = values.mean() * (len(values) / len(own)) ** 2  # for many periods and few blocks
        whitening, line = vectors[:, varies] / np.sqrt(values[varies] + ridge), None
        if own.sum() == 1 and varies.sum() >= LEAST_CHANGES:
            line = np.diff(blocks.panel.timeline.places[:start]) @ whitening
            line /= np.linalg.norm(line)
        mass = blocks.mass[:start, members].sum(axis=0)
        changes = changes @ whitening
        standard = changes / np.sqrt(variance)[:, None]
        scalars = [np.ones(len(own)), mass, mass**2 * variance, np.square(standard).sum(axis=1)]
        columns = np.column_stack([*scalars, changes * mass[:, None], standard])
        return cls(changes.shape[1], own, columns, kept, line)

    def statistics(self, generator: np.random.Generator) -> np.ndarray:
        """The observed statistic, and then that of each permutation."""
        observed = self._score(self.own[None], self.columns, self.kept)
        sides = [np.flatnonzero(side) for side in (self.own, ~self.own)]
        some = np.concatenate([generator.permutation(side)[:MOST_PERMUTED] for side in sides])
        drawn = generator.permuted(np.tile(self.own[some], (PERMUTATIONS, 1)), axis=1)
        return np.concatenate([observed, self._score(drawn, self.columns[some], 1.0)])

    def _score(self, own: np.ndarray, columns: np.ndarray, kept: float) -> np.ndarray:
        size, first = self.size, (1.0 * own) @ columns
        sums = np.array([first, columns.sum(axis=0) - first])
        count, mass, noise, squares = np.moveaxis(sums[..., :4], -1, 0)
        means, standard = sums[..., 4 : 4 + size] / mass[..., None], sums[..., 4 + size :]
        gap = np.square(means[0] - means[1]).sum(axis=1)
        if self.line is not None:
            along = np.square((means[0] - means[1]) @ self.line)
            return (size - 3 / 2) * np.log1p(along / np.maximum(gap - along, 1e-12 * gap.max()))
        room = (count - 1) * size
        spread = (squares - np.square(standard).sum(axis=-1) / count) / np.maximum(room, 1)
        alike = spread <= 1e-9 * squares.sum(axis=0) / count.sum(axis=0)  # or a lone block
        parts = np.maximum(np.where(alike, spread[::-1], spread), 1e-12) * noise / mass**2
        variance, room = parts.sum(axis=0), np.where(alike, room[::-1], room)
        dof = variance**2 / (parts**2 / np.maximum(room, 1)).sum(axis=0)
        return (dof + size / 2 - 1) * np.log1p(gap / (variance * kept * dof))


def _residuals(blocks: Blocks, cohort: int, start: int) -> tuple[np.ndarray, float]:
    """What periods and covariates leave of a pool's outcomes before `start`, blind to cohorts."""
    panel = blocks.panel
    pool, residuals, kept = panel.cohort >= cohort, np.zeros(panel.outcome.shape), []
    if panel.wide:
        outcome = panel.outcome[:start, pool]
        if panel.gaps is not None:
            seen = panel.gaps.seen[:start, pool]
            for _ in range(20):  # the cohorts' own fill would make their members look alike
                outcome = centred(centred(outcome, seen).T, seen.T).T
        changes = np.diff(outcome, axis=0)
    for period in range(start - panel.wide):
        rows = np.flatnonzero(pool if panel.wide else pool & (panel.period == period))
        if not len(rows):
            continue
        design, root = panel.design(rows, period), np.sqrt(panel.weights[rows])
        x = np.ones((1, len(rows))) if design is None else design.take(slice(None))
        both = np.array(
            [changes[period] if panel.wide else panel.outcome[rows], panel.cohort[rows] == cohort]
        )
        slopes, _, rank, _ = np.linalg.lstsq((x * root).T, (both * root).T, rcond=None)
        left, contrast = both - slopes.T @ x
        if panel.wide:
            residuals[period + 1, rows] = residuals[period, rows] + left
        else:
            residuals[rows] = left
        whole = root**2 @ np.square(both[1] - np.average(both[1], weights=root**2))
        if whole > 0 and len(rows) > rank:
            kept.append(root**2 @ contrast**2 / whole * (len(rows) - 1) / (len(rows) - rank))
    if panel.wide:
        residuals[:start] -= residuals[:start].mean(axis=0)
    return residuals, max(float(np.mean(kept or [1])), 0.1)
