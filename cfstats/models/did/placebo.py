"""The permutation p-value of the average effect, when one cluster alone is treated."""

from __future__ import annotations

import copy
from functools import partial

import numpy as np

from ...errors import CfstatsError
from ...inference.dual import values_of
from ...inference.permutation import rank_pvalue
from ...inference.run import Options
from ...inference.stack import Stack
from ...parallel import run_tasks
from .comparisons import Plan
from .effects import GroupTime
from .panel import Panel
from .twfe import FixedEffects

MOST_PLACEBOS = 999


def placebo_pvalue(panel: Panel, twfe: bool, options: Options) -> float | None:
    """The p-value from treating each cluster in turn, or None if several are treated."""
    cluster = panel.cluster
    treated = cluster[panel.cohort < len(panel.cohorts)]
    if (treated != treated[0]).any():
        return None
    others = np.delete(np.arange(panel.units.count), treated[0])
    if len(others) > MOST_PLACEBOS:
        generator = np.random.default_rng(options.seed or 0)
        others = generator.choice(others, MOST_PLACEBOS, replace=False)
    effects = run_tasks(
        partial(_placebo, panel, twfe),
        [treated[0], *others],
        label="Permutations",
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
    return rank_pvalue(np.abs(effects))


def _placebo(panel: Panel, twfe: bool, cluster: int) -> float:
    """The average effect if one cluster, and no other, were the first treated cohort."""
    panel = copy.copy(panel)
    panel.cohorts = [next(cohort for cohort in panel.cohorts if cohort.start)]
    panel.cohort = (panel.cluster != cluster).astype(np.intp)
    stack = Stack(panel.weights[None], starts={})
    try:
        if twfe:
            effects, after = dict(FixedEffects(panel)(stack)), [0]
        else:
            plan = Plan(panel, "never")
            after = [i for i, (_, t) in enumerate(plan.cells) if t >= panel.cohorts[0].start]
            effects = dict(GroupTime(panel, plan, "om")(stack))
    except CfstatsError:
        return np.nan
    return np.nan if stack.failed[0] else float(values_of(effects[i] for i in after).mean())
