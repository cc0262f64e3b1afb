"""Matching with replacement. Rows at one point form a group, so that ties cost nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...errors import CfstatsError
from .space import TIED, Space, joint_codes

MOST_WORK = 20_000_000_000  # pairs times terms, beyond the few terms in which a tree is quick
FEW_TERMS = 8
# (rows, k) -> the distances to each row's k nearest in a pool, in order, and their places in it
Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
HELD = 2_000_000  # candidates at once
LEAST_FREE = 10  # degrees of freedom for a variance within strata


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of one arm, in groups that lie at the same point. All are in sorted order."""

    rows: np.ndarray
    of: np.ndarray  # the group of each of `rows`
    first: np.ndarray  # a row of each group
    size: np.ndarray

    @classmethod
    def among(cls, space: Space, mask: np.ndarray) -> Groups:
        rows = space.sort(mask)
        new = np.r_[True, (np.diff(space.logit[rows]) != 0) | (np.diff(space.stratum[rows]) != 0)]
        of, first = np.cumsum(new) - 1, rows[new]
        if not space.on_propensity:
            columns = space.points[rows].T.round(9)
            of = joint_codes([of, *(pd.factorize(column, sort=True)[0] for column in columns)])
            first = rows[np.unique(of, return_index=True)[1]]
        return cls(rows, of, first, np.bincount(of))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum in each group of a column of the study."""
        return np.bincount(self.of, values[self.rows])


@dataclass(frozen=True, eq=False)
class Links:
    """Each focal group with each pool group that it is matched to."""

    focal: Groups
    pool: Groups
    source: np.ndarray
    partner: np.ndarray

    def gather(self, by_pool: np.ndarray) -> np.ndarray:
        """For each focal group, the sum over its partner groups."""
        return np.bincount(self.source, by_pool[self.partner], len(self.focal.size))

    def scatter(self, by_focal: np.ndarray) -> np.ndarray:
        """For each pool group, the sum over the focal groups that use it."""
        return np.bincount(self.partner, by_focal[self.source], len(self.pool.size))


def neighbours(
    space: Space, focal: Groups, pool: Groups, count: int, wanted: np.ndarray | None = None
) -> Links:
    """The `count` nearest allowed rows for each `wanted` group, and any that tie with the last."""
    terms = space.points.shape[1]
    if terms > FEW_TERMS and (work := len(focal.size) * len(pool.size) * terms) > MOST_WORK:
        raise CfstatsError(
            f'distance="mahalanobis" with replacement would take {work:,} pairs times terms, and '
            f'the limit is {MOST_WORK:,}. Use at most {FEW_TERMS} terms, or distance="propensity".'
        )
    low, high = space.windows(focal.first, pool.first)
    reached = np.r_[0, np.cumsum(pool.size)]
    need = np.minimum(count, reached[high] - reached[low])
    nearest = (_on_line if space.on_propensity else _in_space)(space, pool.first)
    pending = np.flatnonzero(need * (1 if wanted is None else wanted))
    found, k = [np.empty((2, 0), dtype=np.intp)], count + 1
    while len(pending):
        k, unsettled = min(k, len(pool.size)), []
        for part in np.array_split(pending, len(pending) * k // HELD + 1):
            distance, place = nearest(focal.first[part], k)
            allowed = (place >= low[part, None]) & (place < high[part, None])
            enough = np.cumsum(pool.size[place] * allowed, axis=1) >= need[part, None]
            radius = np.where(enough, distance, np.inf).min(axis=1, keepdims=True) + TIED
            settled = (distance[:, -1] > radius[:, 0]) | (k == len(pool.size))
            row, column = np.nonzero(allowed & (distance <= radius) & settled[:, None])
            found.append(np.array([part[row], place[row, column]]))
            unsettled.append(part[~settled])
        pending, k = np.concatenate(unsettled), 4 * k
    return Links(focal, pool, *np.hstack(found))


def _in_space(space: Space, pool: np.ndarray) -> Search:
    from scipy.spatial import KDTree

    # Strata lie so far apart on an axis of their own that all of a row's own come first.
    apart = 2 * np.linalg.norm(np.ptp(space.points, axis=0)) + 1
    points = np.c_[space.points, space.stratum * apart]
    tree = KDTree(points[pool])
    return lambda rows, k: tree.query(points[rows], np.arange(1, k + 1))


def _on_line(space: Space, pool: np.ndarray) -> Search:
    """The pool is sorted, so a row's k nearest are among the k on each side of its place."""
    positions, score, stratum = space.position[pool], space.points[pool, 0], space.stratum[pool]

    def nearest(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        width = min(2 * k, len(pool))
        first = np.clip(np.searchsorted(positions, space.position[rows]) - k, 0, len(pool) - width)
        place = first[:, None] + np.arange(width)
        distance = np.abs(score[place] - space.points[rows])
        if space.stratum.any():
            distance += 2 * (stratum[place] != space.stratum[rows, None])
        order = np.argsort(distance, axis=1)[:, :k]
        return np.take_along_axis(distance, order, axis=1), first[:, None] + order

    return nearest


def variances(
    space: Space, groups: Groups, y: np.ndarray, wanted: np.ndarray, count: int
) -> np.ndarray:
    """Var(Y | X) in each `wanted` group: the variance among the nearest `count` in its arm."""
    anywhere = replace(space, caliper=np.inf)
    y = y - y[groups.rows].mean()
    links = neighbours(anywhere, groups, groups, count, wanted)
    size, total, squares = map(links.gather, (groups.size, groups.total(y), groups.total(y**2)))
    spread = (squares - total**2 / np.maximum(size, 1)) / np.maximum(size - 1, 1)
    alone = _pooled(y[groups.rows], space.stratum[groups.rows])
    return np.where(size > 1, np.maximum(spread, 0), alone)


def _pooled(y: np.ndarray, stratum: np.ndarray) -> float:
    """The variance within strata, for a row that is alone in its own. Failing that, the whole."""
    counts = np.bincount(stratum)
    if (free := len(y) - np.count_nonzero(counts)) < LEAST_FREE:
        return float(y.var(ddof=1))
    left = y - (np.bincount(stratum, y) / np.maximum(counts, 1))[stratum]
    return float(left @ left / free)
