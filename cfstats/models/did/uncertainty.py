"""Runs a statistic for the sandwich or the bootstrap, and mends the errors of small groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...errors import CfstatsError
from ...inference.bootstrap import Replicates
from ...inference.estimates import Estimates, Method
from ...inference.options import Options
from ...inference.stack import Stack
from .blocks import FEW, Blocks
from .borrowed import Noise
from .effects import GroupTime
from .panel import Panel
from .series import Series, less_covariates
from .twfe import FixedEffects

# Gives (replicates, estimates), and with a sandwich the influence values, (estimates, units).
Statistic = GroupTime | FixedEffects

SOURCES = {
    "within": "times a multiple that was estimated from the differences within cohorts",
    "before": "times a multiple that was estimated from the periods before treatment",
    "assumed": "which the data cannot check: if they vary more, the intervals are too narrow",
}


def estimate(
    blocks: Blocks, statistic: Statistic, options: Options
) -> tuple[Estimates, dict[str, bool]]:
    """The estimates with their errors, and what the summary should say about them."""
    panel, units = blocks.panel, blocks.panel.units
    small = blocks.small(together=isinstance(statistic, FixedEffects))
    few = f"Too few {panel.noun}s to show their own variance: {', '.join(small)}."
    if small and options.cov_type not in ("corrected", "HC0"):
        raise CfstatsError(
            f"{few} cov_type={options.cov_type!r} needs {FEW} in each group. Leave cov_type out, "
            "for errors that borrow from the other groups."
        )
    stack = Stack(panel.weights[None], options.sandwich(units, panel.weights))
    (values,), deviations = statistic(stack)
    if not np.isfinite(values).all():
        raise CfstatsError("An estimate overflowed. Look for extreme outcomes and weights.")
    method, carried = Method(options.cov_type, panel.token), None
    loadings = statistic.loadings() if small or panel.gaps is not None else np.empty(0)
    if panel.gaps is not None and isinstance(statistic, GroupTime):
        carried = panel.gaps.carried(loadings, statistic.plan.pairs)
    if options.cov_type == "bootstrap":
        deviations, method, failures = options.resample(
            Replicates(partial(_values, statistic, panel, carried), panel.weights, stack.solutions),
            units,
            panel.token,
            cause="a resample lost a cohort or the controls that it needs",
        )
        stack.notes.update(failures)
    elif carried is not None:
        deviations[: len(carried)] += units.total(carried)
    effects = deviations[: len(statistic.plan.cells) if isinstance(statistic, GroupTime) else 1]
    effects[np.einsum("ku,ku->k", effects, effects) <= panel.rounding**2] = 0
    estimates = Estimates(values, deviations, method)
    if panel.names.cluster is not None:
        estimates = Estimates.from_influence(values, deviations, units, method)
    if not small:
        return estimates, stack.notes
    if options.cov_type == "HC0":
        note = (
            f'{few} The errors of cov_type="HC0" are then too small, so they get no intervals or '
            "tests. Leave cov_type out for those."
        )
        return Untested(values, deviations, estimates.method), stack.notes | {note: True}
    estimates, words, doubtful = _borrow(blocks, statistic, loadings, estimates, [*small.values()])
    return estimates, stack.notes | {f"{few} {words}": doubtful}


def _values(
    statistic: Statistic, panel: Panel, carried: np.ndarray | None, stack: Stack
) -> np.ndarray:
    values = statistic(stack)[0]
    if carried is not None:  # one step towards the resample's own fill of the gaps
        values[:, : len(carried)] += (stack.weights / panel.weights - 1) @ carried.T
    return values


def _borrow(
    blocks: Blocks,
    statistic: Statistic,
    loadings: np.ndarray,
    estimates: Estimates,
    groups: list[np.ndarray],
) -> tuple[Estimates, str, bool]:
    """The estimates with the model of `borrowed.py`, its words, and whether they are a warning."""
    panel, small = blocks.panel, np.any(groups, axis=0)
    never = blocks.cohort == len(panel.cohorts)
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


@dataclass(frozen=True, eq=False)
class Untested(Estimates):
    """Estimates whose errors are shown, but give no interval or test."""

    @property
    def dof(self) -> np.ndarray:
        return np.full(len(self.values), np.nan)

    def take(self, positions: Sequence[int] | np.ndarray) -> Estimates:
        return self.linear(np.eye(len(self.values))[list(positions)])

    def linear(self, matrix: np.ndarray) -> Estimates:
        return Untested(matrix @ self.values, matrix @ self.deviations, self.method)
