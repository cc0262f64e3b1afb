"""Averages of the group-by-period effects.

Each row is sum(share * ATT) / sum(share) over some cells, where a share is the size of the
cell's cohort. The shares are estimated too: a row's slope in one is the sum over that cohort's
cells of (ATT - row) / sum(share). It is written out, as `Estimates.apply` is slow for many cells.

    kind       a row for each         overall
    simple                            the average of every treated cell
    group      cohort                 the cohorts' rows, weighted by share
    dynamic    time since treatment   the plain mean of the rows from time 0
    calendar   period                 the plain mean of the rows
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ...inference.estimates import Estimates
from ...inference.intervals import Pair
from .panel import Panel


def aggregate(
    kind: str, estimates: Estimates, cells: Sequence[tuple[int, int]], panel: Panel
) -> tuple[Sequence[Hashable], Estimates]:
    """Each row's key, and the estimates: the overall effect, and then those rows.

    `estimates` holds the effect in each of `cells`, and then the share of each cohort.
    """
    (cohort, period), shares = np.transpose(cells), estimates.values[len(cells) :]
    key = {"group": cohort, "calendar": period}.get(kind, 0 * period).tolist()
    if kind == "dynamic":
        key = panel.timeline.elapsed([(panel.cohorts[g], t) for g, t in cells])
    used = (period >= panel.starts[cohort]) | (kind == "dynamic")
    keys = sorted(set(compress(key, used)))

    def by_share(members: np.ndarray, parts: np.ndarray, of: np.ndarray) -> Pair:
        """Each average of its `members`, and its slopes in the `parts` and then in the shares."""
        total = (members @ shares[of])[:, None]
        weights = members * shares[of] / total
        rows = weights @ parts
        moves = members * (parts - rows[:, None]) / total @ np.eye(len(shares))[of]
        return rows, np.hstack([weights, moves])

    rows, slopes = by_share(np.equal.outer(keys, key) & used, estimates.values[: len(key)], cohort)
    if kind == "group":
        value, chain = by_share(np.ones((1, len(keys))), rows, np.array(keys))
        slope = chain @ np.vstack([slopes, np.eye(len(shares), slopes.shape[1], len(cells))])
        rows, slopes = np.r_[value, rows], np.vstack([slope, slopes])
    elif kind != "simple":
        after = np.array(keys) >= 0
        rows, slopes = np.r_[rows[after].mean(), rows], np.vstack([slopes[after].mean(0), slopes])
    made = replace(estimates.linear(slopes), values=rows)
    if kind == "group":
        return [panel.cohorts[cohort].label for cohort in keys], made
    if kind == "calendar":
        return [panel.timeline.labels[period] for period in keys], made
    return keys if kind == "dynamic" else [], made
