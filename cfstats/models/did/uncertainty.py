"""The errors of a panel's effects, which allow for filled gaps and for small groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import CfstatsError
from ...inference.dual import Dual, Quantity
from ...inference.estimates import Estimates
from ...inference.influence import Scalar
from ...inference.run import Found, Options, run
from ...inference.stack import Stack
from ...ledger import Note
from .blocks import FEW, Blocks
from .borrowed import Noise
from .effects import GroupTime
from .series import Series, less_covariates
from .twfe import FixedEffects

Effects = GroupTime | FixedEffects

SOURCES = {
    "within": "times a multiple that was estimated from the differences within cohorts",
    "before": "times a multiple that was estimated from the periods before treatment",
    "assumed": "which the data cannot check: if they vary more, the intervals are too narrow",
}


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
            f'{few} The errors of cov_type="HC0" are then too small, so they get no intervals or '
            "tests. Leave cov_type out for those."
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
