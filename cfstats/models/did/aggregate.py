"""Averages of the group-by-period effects.

Each row is sum(share * ATT) / sum(share) over some cells, where a share is the size of the
cell's cohort. The shares are estimated too, and the delta method carries their error.

    kind       a row for each         overall
    simple                            the average of every treated cell
    group      cohort                 the cohorts' rows, weighted by share
    dynamic    time since treatment   the plain mean of the rows from time 0
    calendar   period                 the plain mean of the rows
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...inference.estimates import Estimates
from .panel import Panel

KINDS = ("simple", "group", "dynamic", "calendar")
Average = tuple[float, np.ndarray]  # a value, and its gradient in the effects and the shares


def aggregate(
    kind: str, estimates: Estimates, cells: Sequence[tuple[int, int]], panel: Panel
) -> tuple[list[Any], Estimates]:
    """Each row's key, and the estimates: the overall effect, and then those rows.

    `estimates` holds the effect in each of `cells`, and then the share of each cohort.
    """
    values, basis = estimates.values, np.eye(len(estimates.values))

    def by_share(parts: Sequence[tuple[Average, int]]) -> Average:
        shares = [len(cells) + cohort for _, cohort in parts]
        effects, gradients = (np.array(x) for x in zip(*(part for part, _ in parts), strict=True))
        whole = values[shares].sum()
        mean = values[shares] @ effects / whole
        return mean, (values[shares] @ gradients + (effects - mean) @ basis[shares]) / whole

    parts = defaultdict(list)
    elapsed = panel.timeline.elapsed([(panel.cohorts[g], t) for g, t in cells])
    for i, (cohort, period) in enumerate(cells):
        if kind == "dynamic" or period >= panel.cohorts[cohort].start:
            key = {"simple": 0, "group": cohort, "dynamic": elapsed[i], "calendar": period}[kind]
            parts[key].append(((values[i], basis[i]), cohort))
    rows: dict[Any, Average] = {key: by_share(parts[key]) for key in sorted(parts)}
    if kind == "simple":
        overall = rows.pop(0)
    elif kind == "group":
        overall = by_share([(row, cohort) for cohort, row in rows.items()])
    else:
        effects, gradients = zip(*(row for key, row in rows.items() if key >= 0), strict=True)
        overall = float(np.mean(effects)), np.mean(gradients, axis=0)
    effects, gradients = zip(overall, *rows.values(), strict=True)
    averages = replace(estimates.linear(np.array(gradients)), values=np.array(effects))
    keys = list(rows)
    if kind == "group":
        keys = [panel.cohorts[cohort].label for cohort in keys]
    elif kind == "calendar":
        keys = [panel.timeline.labels[period] for period in keys]
    return keys, averages
