"""The uncertainty of a panel's effects, with filled gaps, small groups or one treated cluster."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ... import marks
from ...errors import CfstatsError
from ...inference.dual import Dual, Quantity, values_of
from ...inference.estimates import Estimates
from ...inference.influence import Scalar
from ...inference.permutation import rank_pvalue
from ...inference.run import Found, Options, run
from ...inference.stack import Stack
from ...ledger import Note
from ...parallel import run_tasks
from .blocks import FEW, Blocks
from .borrowed import Noise
from .comparisons import Plan
from .effects import GroupTime
from .panel import Panel
from .series import Series, less_covariates
from .twfe import FixedEffects

Effects = GroupTime | FixedEffects

SOURCES = {
    "within": "times a multiple that was estimated from the differences within cohorts",
    "before": "times a multiple that was estimated from the periods before treatment",
    "assumed": "which the data cannot check: if they vary more, the intervals are too narrow",
}
MOST_PLACEBOS = 999


def estimate(blocks: Blocks, statistic: Effects, options: Options) -> Found:
    """The estimates with their errors, and what the summary should say about them."""
    panel = blocks.panel
    small = blocks.small(together=isinstance(statistic, FixedEffects))
    few = f"Too few {panel.noun}s to show their own variance: {', '.join(small)}."
    if small and options.cov_type not in ("corrected", "HC0"):
        raise CfstatsError(
            f"{few} cov_type={options.cov_type!r} needs {FEW} in each group. Leave cov_type out, "
            "for errors that borrow from the other groups."
        )
    loadings = statistic.loadings() if small or panel.gaps is not None else np.empty(0)
    cells = count = 1
    carried = np.empty((0, 0))
    if isinstance(statistic, GroupTime):
        cells = len(statistic.plan.cells)
        count = cells + len(panel.cohorts)
        if panel.gaps is not None:
            carried = panel.gaps.carried(loadings, statistic.plan.pairs)
    filled = partial(_with_gaps, statistic, carried, panel.weights)
    estimates, ledger = run(filled, count, panel.records.sampling, options)
    estimates, effects = replace(estimates, sizes=None), estimates.deviations[:cells]
    effects[np.einsum("ku,ku->k", effects, effects) <= panel.rounding**2] = 0
    if small and options.cov_type == "HC0":
        ledger.warn(
            few
            + marks.advice(
                ' The errors of cov_type="HC0" are then too small, so they get no intervals or '
                "tests. Leave cov_type out for those."
            )
        )
        estimates = replace(estimates, given_dof=np.full(count, np.nan))
    elif small:
        members = np.any([*small.values()], axis=0)
        estimates, words, doubtful = _borrow(blocks, statistic, loadings, estimates, members)
        ledger.add(Note(f"{few} {words}", warning=doubtful))
    return estimates, ledger


def _with_gaps(
    statistic: Effects, carried: np.ndarray, weights: np.ndarray, stack: Stack
) -> Iterator[tuple[int, Quantity]]:
    """The statistic, with what each record has `carried` into it through the fill of the gaps."""
    for position, estimate in statistic(stack):
        if position < len(carried) and (sandwich := stack.sandwich) is not None:
            delta = sandwich.units.total(carried[[position]])[0]
            estimate = estimate + Dual(np.zeros((1, 1)), {Scalar(sandwich, delta): 1.0})
        elif position < len(carried):  # one step towards the resample's own fill
            estimate = estimate + (stack.weights / weights - 1) @ carried[[position]].T
        yield position, estimate


def _borrow(
    blocks: Blocks,
    statistic: Effects,
    loadings: np.ndarray,
    estimates: Estimates,
    small: np.ndarray,
) -> tuple[Estimates, str, bool]:
    """The estimates with the model of `borrowed.py`, its words, and whether they are a warning."""
    panel, never = blocks.panel, blocks.cohort == len(blocks.panel.cohorts)
    options = (never & ~small, ~small)
    donors = next((mask for mask in options if mask.sum() >= FEW), np.ones_like(small))
    if isinstance(statistic, FixedEffects):
        adjusted, visits = statistic.adjusted(), iter(loadings)
    else:
        adjusted, visits = less_covariates(blocks, donors), statistic.visits(loadings)
    series = Series(blocks, donors, adjusted)
    if not (series.dof and series.changes.max() * series.variance.max() > panel.rounding**2):
        nothing = np.full_like(estimates.deviations, np.nan)
        words = f"No two {panel.noun}s differ by chance alone, so there are no standard errors."
        return replace(estimates, deviations=nothing), words, True
    modelled = np.isin(blocks.cluster, blocks.cluster[small])
    sandwich = np.delete(estimates.deviations, blocks.cluster[small], axis=1)
    model = np.zeros((len(sandwich), modelled.sum() * series.root.shape[1]))
    for row, weights in zip(model, visits, strict=False):  # the cohorts' shares follow the effects
        totals = blocks.total(weights)[:, modelled] * np.sqrt(series.variance[modelled])
        row[:] = (totals.T @ series.root).ravel()
    noise = Noise(series, modelled, (small & ~never, small & never), sandwich.shape[1])
    sources = dict.fromkeys(spread.source for spread in noise.spreads)
    whose = "all" if donors.all() else "the never treated" if never[donors].all() else "the other"
    words = (
        f"Their covariance over time was taken to be that of {whose} {panel.noun}s, "
        f"{'; or '.join(SOURCES[source] for source in sources)}."
    )
    raw = np.hstack([sandwich, model])
    return noise.estimates(estimates.values, raw, estimates.method), words, "assumed" in sources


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
