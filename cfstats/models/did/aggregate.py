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
from collections.abc import Hashable, Sequence

from ...inference.dual import Quantity, plus
from ...inference.estimates import Estimates
from .panel import Panel

KINDS = ("simple", "group", "dynamic", "calendar")


def aggregate(
    kind: str, estimates: Estimates, cells: Sequence[tuple[int, int]], panel: Panel
) -> tuple[Sequence[Hashable], Estimates]:
    """Each row's key, and the estimates: the overall effect, and then those rows.

    `estimates` holds the effect in each of `cells`, and then the share of each cohort.
    """
    members = defaultdict(list)
    elapsed = panel.timeline.elapsed([(panel.cohorts[g], t) for g, t in cells])
    for i, (cohort, period) in enumerate(cells):
        if kind == "dynamic" or period >= panel.cohorts[cohort].start:
            key = {"simple": 0, "group": cohort, "dynamic": elapsed[i], "calendar": period}[kind]
            members[key].append((i, cohort))
    keys = sorted(members)

    def averages(values: Sequence[Quantity]) -> list[Quantity]:
        shares = values[len(cells) :]

        def by_share(parts: Sequence[tuple[Quantity, int]]) -> Quantity:
            return plus(shares[g] * x for x, g in parts) / plus(shares[g] for _, g in parts)

        rows = [by_share([(values[i], g) for i, g in members[key]]) for key in keys]
        if kind == "simple":
            return rows
        if kind == "group":
            return [by_share([(row, int(key)) for key, row in zip(keys, rows, strict=True)]), *rows]
        after = [row for key, row in zip(keys, rows, strict=True) if key >= 0]
        return [plus(after) / len(after), *rows]

    made = estimates.apply(averages)
    if kind == "group":
        return [panel.cohorts[int(cohort)].label for cohort in keys], made
    if kind == "calendar":
        return [panel.timeline.labels[int(period)] for period in keys], made
    return keys if kind == "dynamic" else [], made
