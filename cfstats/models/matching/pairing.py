"""Matching without replacement.

Each function takes the focal rows in the order in which they choose, and the sorted pool. It gives
(focal rows, ratio) places in the pool, with -1 where there was no partner.
"""

from __future__ import annotations

import numpy as np

from ...errors import CfstatsError
from .space import TIED, Space

MOST_DISTANCES = 5_000_000_000  # pairs that greedy Mahalanobis matching will look through
MOST_CELLS = 20_000_000  # of the cost matrix of one stratum, in optimal matching
NUDGE = 1e-13  # above the rounding error of a probability
GRID = 1e7  # optimal matching works in whole numbers, so that rounding breaks no tie


def nearest_on_line(space: Space, focal: np.ndarray, pool: np.ndarray, ratio: int) -> np.ndarray:
    """Greedy matching on the propensity. Everyone has one partner before anyone has two.

    The nearest free row is the first free one to the left or to the right. Used rows are skipped
    by following pointers, which are shortened on the way.
    """
    start = np.searchsorted(space.position[pool], space.position[focal])
    low, high = space.windows(focal, pool)
    # A draw between the two sides is settled by a nudge that alternates.
    doubled = 2 * space.points[focal, 0] + NUDGE * (1 - 2 * (np.arange(len(focal)) % 2))
    columns = [column.tolist() for column in (start, low, high, doubled)]
    # Places count from 1 here, so that 0 and len(pool) + 1 stop each search.
    score = [0.0, *space.points[pool, 0].tolist(), 0.0]
    leftward = list(range(len(score)))
    rightward, chosen = leftward.copy(), []
    for _ in range(ratio):
        for left, first, last, own in zip(*columns, strict=True):
            right = left + 1
            while (step := leftward[left]) != left:
                leftward[left] = left = leftward[step]
            while (step := rightward[right]) != right:
                rightward[right] = right = rightward[step]
            if left > first and (right > last or own < score[left] + score[right]):
                right = left
            elif right > last:
                chosen.append(0)
                continue
            leftward[right], rightward[right] = right - 1, right + 1
            chosen.append(right)
    return np.array(chosen).reshape(ratio, -1).T - 1


def nearest_in_space(space: Space, focal: np.ndarray, pool: np.ndarray, ratio: int) -> np.ndarray:
    """Greedy matching on the Mahalanobis distance, among each row's allowed partners."""
    low, high = space.windows(focal, pool)
    if (pairs := ratio * int(np.sum(high - low))) > MOST_DISTANCES:
        raise CfstatsError(
            f'distance="mahalanobis" would compare {pairs:,} pairs, and the limit is '
            f"{MOST_DISTANCES:,}. Add exact= or caliper=, or match on the propensity."
        )
    x = np.ascontiguousarray(space.points[pool].T)
    half_length = np.einsum("pn,pn->n", x, x) / 2  # infinite once a row is used
    chosen = np.full((len(focal), ratio), -1)
    for turn in range(ratio):
        for i in np.flatnonzero(high > low):
            part = slice(low[i], high[i])
            farness = half_length[part] - space.points[focal[i]] @ x[:, part]
            if (least := farness.min()) < np.inf:
                tied = np.flatnonzero(farness <= least + TIED)
                chosen[i, turn] = place = low[i] + tied[-(i % 2)]
                half_length[place] = np.inf
    return chosen


def optimal(space: Space, focal: np.ndarray, pool: np.ndarray, ratio: int) -> np.ndarray:
    """As many first partners as can be, then second ones and so on, at the least total distance."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    low, high = space.windows(focal, pool)
    able = np.flatnonzero(high > low)
    able = able[np.argsort(space.position[focal[able]])]
    # Runs of rows that compete for no partner with the next run are solved apart.
    ends = np.flatnonzero(low[able][1:] >= high[able][:-1]) + 1
    blocks = np.split(able, ends) if len(able) else []
    cells = max((ratio * len(b) * int(high[b[-1]] - low[b[0]]) for b in blocks), default=0)
    if cells > MOST_CELLS:
        raise CfstatsError(
            f'method="optimal" would weigh {cells:,} pairs at once, and the limit is '
            f'{MOST_CELLS:,}. Split the rows with exact=, or use method="nearest".'
        )
    chosen = np.full((len(focal), ratio), -1)
    points = np.round(space.points * GRID) if space.on_propensity else space.points * GRID
    for block in blocks:
        places = np.arange(low[block[0]], high[block[-1]])
        cost = np.round(cdist(points[focal[block]], points[pool[places]]))
        allowed = (places >= low[block, None]) & (places < high[block, None])
        if ratio * len(block) <= len(places) and allowed.all():
            cost = np.tile(cost, (ratio, 1))
        else:
            prize = (cost.max() + 1) * min(ratio * len(block), len(places))
            cost = np.vstack([(cost - prize * (ratio - turn)) * allowed for turn in range(ratio)])
        copies, columns = linear_sum_assignment(cost)
        turns, rows = np.divmod(copies, len(block))
        kept = allowed[rows, columns]
        chosen[block[rows[kept]], turns[kept]] = places[columns[kept]]
    return chosen
