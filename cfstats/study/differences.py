"""Standardized differences, before and after weighting or matching:

    (mean in one group - mean in another) / s

s is fixed for each term, so that only a change in the means changes a difference. It is the
unweighted standard deviation in the target if that is an arm, and else the root of the arms' mean
variance. A 0/1 term has the variance p (1 - p). A subgroup has its own s.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..data.describe import moments, standardized_difference
from ..present.labels import Versus, Worded
from ..sample.targets import ANALYSES
from .covariates import Marked
from .weights import Weighting

Moments = dict[int | None, tuple[np.ndarray, np.ndarray]]  # of each arm, and of the target
TARGET = Worded("target")


class Differences:
    """The comparisons that some weights call for.

    Attributes
    ----------
    comparisons : list of Versus
        Each pair of arms, and then each arm and the target.
    main : list of int
        The positions of those that a plot or Table 1 sums up. The target takes part only if the
        arms are weighted to a population outside their own source.
    target_is_arm : bool
    spread : str
        s, in words.
    """

    def __init__(self, weighting: Weighting) -> None:
        self.weighting, members, target = weighting, weighting.members, weighting.target
        sample, inside = weighting.prepared.sample, weighting.mass > 0
        base, levels = sample.weights, sample.arms.levels
        same = any(np.array_equal(weighting.mass, base * rows) for rows in members.values())
        self.target_is_arm, self._of_target = same, bool(same or target.arms)
        pairs: list[tuple[int, int | None]] = [
            (b, a) for a, b in itertools.combinations(members, 2)
        ]
        between = len(pairs)
        # An arm that is the target, and keeps its weights, would only repeat the arms' differences.
        if not same or not np.allclose(weighting.weights[inside], base[inside]) or not pairs:
            pairs += [(arm, None) for arm in members]
        self._pairs = pairs
        self.comparisons = [
            Versus((levels[a], TARGET if b is None else levels[b])) for a, b in pairs
        ]
        self.is_across = (
            target.is_published
            or weighting.analysis == "transport"
            or not {*target.sources} <= {*ANALYSES[weighting.analysis]}
        )
        self.main = list(range(len(pairs) if self.is_across or not between else between))
        where = f"in {target.words}" if self._of_target else "pooled over the arms"
        self.spread = f"the standard deviation {where}, before {weighting.how}"

    def of(
        self,
        columns: Sequence[np.ndarray | Marked],
        published: Sequence[float],
        within: np.ndarray | bool = True,
    ) -> np.ndarray:
        """The differences before and after, and the variance ratios: (3, comparisons, columns).

        Each column is described where it is not NaN, `within` a mask of rows. `published` has the
        target's mean of each, or NaN, and is used if the target has no rows.
        """
        weighting = self.weighting
        base = weighting.prepared.sample.weights
        marked = {j: own.rows for j, own in enumerate(columns) if isinstance(own, Marked)}
        plain = [j for j in range(len(columns)) if j not in marked]
        x = np.reshape([columns[j] for j in plain], (len(plain), len(base))).T
        gaps, binary = np.isnan(x), np.ones(len(columns), dtype=bool)
        binary[plain] = ((x == 0) | (x == 1) | gaps).all(axis=0)
        gapped = np.flatnonzero(gaps.any(axis=0))

        def describe(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows, (mean, variance) = rows & within, np.full((2, len(columns)), np.nan)
            mean[plain], variance[plain] = moments(x[rows], weights[rows])
            for j in gapped:
                known = rows & ~gaps[:, j]
                mean[plain[j]], variance[plain[j]] = moments(x[known, j], weights[known])
            if marked and (total := (own := weights * rows).sum()) > 0:
                mean[list(marked)] = [own[each].sum() / total for each in marked.values()]
            return mean, np.where(binary, mean * (1 - mean), variance)

        members = weighting.members.items()
        before: Moments = {arm: describe(rows, base) for arm, rows in members}
        after: Moments = {arm: describe(rows, weighting.weights) for arm, rows in members}
        whole = describe(weighting.mass > 0, weighting.mass)
        pooled = pd.DataFrame([variance for _, variance in before.values()]).mean().to_numpy()
        variance = whole[1] if self._of_target else pooled
        for fallback in (pooled, whole[1]):
            variance = np.where(variance > 0, variance, np.nan_to_num(fallback))
        if weighting.target.is_published:
            whole = np.asarray(published, dtype=float), whole[1] * np.nan
        before[None] = after[None] = whole
        found = np.empty((3, len(self._pairs), len(columns)))
        for k, (first, second) in enumerate(self._pairs):
            for when, means in enumerate((before, after)):
                gap = means[first][0] - means[second][0]
                found[when, k] = standardized_difference(gap, variance, variance)
            with np.errstate(divide="ignore", invalid="ignore"):
                found[2, k] = np.where(binary, np.nan, after[first][1] / after[second][1])
        return found


def largest(values: np.ndarray, axis: int) -> np.ndarray:
    """The value that is greatest in size, with its sign. Of two that tie, the last."""
    values = np.flip(values, axis)
    sizes = np.nan_to_num(np.abs(values), nan=-1.0, posinf=1e100).round(12)
    return np.take_along_axis(values, sizes.argmax(axis, keepdims=True), axis).squeeze(axis)
