"""Runs a statistic for the sandwich, the bootstrap or a permutation test."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...errors import CfstatsError, plural
from ...inference.bootstrap import Replicates
from ...inference.estimates import Estimates, Method
from ...inference.options import Options
from ...inference.permutation import one_treated
from ...inference.stack import Stack
from ...parallel import run_tasks
from .comparisons import Plan
from .effects import GroupTime
from .panel import Panel
from .twfe import FixedEffects

# Gives (replicates, estimates), and with a sandwich the influence values, (estimates, units).
Statistic = Callable[[Stack], tuple[np.ndarray, np.ndarray]]

FEW = 10  # independent units in a group, below which its intervals are much too narrow
MOST_PLACEBOS = 999


def estimate(
    panel: Panel, statistic: Statistic, options: Options
) -> tuple[Estimates, dict[str, bool]]:
    """The estimates with their errors, and what the summary should say about them."""
    units = panel.units
    stack = Stack(panel.weights[None], options.sandwich(units, panel.weights))
    (values,), deviations = statistic(stack)
    if not np.isfinite(values).all():
        raise CfstatsError("An estimate overflowed. Look for extreme outcomes and weights.")
    method = Method(options.cov_type, panel.token)
    if options.cov_type == "bootstrap":
        deviations, method, failures = options.resample(
            Replicates(partial(_values, statistic), panel.weights, stack.solutions),
            units,
            panel.token,
            cause="a resample lost a cohort or the controls that it needs",
        )
        stack.notes.update(failures)
    if panel.names.cluster is None:
        return Estimates(values, deviations, method), stack.notes
    return Estimates.from_influence(values, deviations, units, method), stack.notes


def _values(statistic: Statistic, stack: Stack) -> np.ndarray:
    return statistic(stack)[0]


def small_groups(panel: Panel, plan: Plan | None) -> str | None:
    """A warning that names each group with too few independent units for a standard error."""
    treated = panel.cohort < len(panel.cohorts)
    groups = {}
    if plan is None:
        groups["the treated"] = treated
        if len(panel.cohorts) == 1:
            groups["the controls"] = ~treated
    else:
        for cohort in sorted({cohort for cohort, _ in plan.cells}):
            groups[f"cohort {panel.cohorts[cohort].label}"] = panel.cohort == cohort
        groups["the last controls"] = panel.starts[panel.cohort] > max(t for _, t in plan.cells)
    cluster = panel.cluster
    sizes = {name: np.count_nonzero(np.bincount(cluster[mask])) for name, mask in groups.items()}
    few = [f"{name} ({plural(int(n), panel.noun)})" for name, n in sizes.items() if n < FEW]
    if not few:
        return None
    return (
        f"Too few {panel.noun}s to estimate the variance of {', '.join(few)}. Standard errors, "
        "bands and tests that rest on them cannot be trusted, and are usually too narrow."
    )


def permutation_test(panel: Panel, twfe: bool, options: Options) -> tuple[float, str] | None:
    """With one treated cluster, the p-value from treating each cluster in turn, and its words."""
    cluster, noun = panel.cluster, panel.noun
    treated = cluster[panel.cohort < len(panel.cohorts)]
    if (treated != treated[0]).any():
        return None
    others = np.delete(np.arange(panel.units.count), treated[0])
    if len(others) > MOST_PLACEBOS:
        generator = np.random.default_rng(options.seed or 0)
        others = generator.choice(others, MOST_PLACEBOS, replace=False)
    effects = run_tasks(
        _Placebo(panel, twfe),
        [treated[0], *others],
        label="Permutations",
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
    how = ", by the outcome model" if panel.terms is not None and not twfe else ""
    if len(np.unique(panel.cohort[cluster == treated[0]])) > 1:
        how += f", taking the whole {noun} as treated from its first treated period"
    return one_treated(effects, noun, "the average effect", how)


@dataclass(frozen=True)
class _Placebo:
    """The average effect if one cluster, and no other, were the first treated cohort."""

    panel: Panel
    twfe: bool

    def __call__(self, cluster: int) -> float:
        panel = copy.copy(self.panel)
        panel.cohorts = [next(cohort for cohort in panel.cohorts if cohort.start)]
        panel.cohort = (panel.cluster != cluster).astype(np.intp)
        stack = Stack(panel.weights[None], starts={})
        try:
            if self.twfe:
                effect = FixedEffects(panel)(stack)[0][0, 0]
            else:
                plan = Plan(panel, "never")
                after = [i for i, (_, t) in enumerate(plan.cells) if t >= panel.cohorts[0].start]
                effect = GroupTime(panel, plan, "om")(stack)[0][0, after].mean()
        except CfstatsError:
            return np.nan
        return np.nan if stack.failed[0] else float(effect)
