"""Errors of an estimate that rests on an arm in few clusters.

One cluster gives no standard error. With a few, degrees of freedom that are read from the data are
too many just when the error is too small. So they are taken from the design: the clusters' means
are drawn as normal, the sandwich's t statistic is found for each draw, and the degrees of freedom
are those of the t distribution with the same 95% point.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy import special

from .. import marks
from ..errors import plural
from ..inference.contrasts import with_own_dof
from ..inference.estimates import Estimates
from ..inference.influence import LEVERAGE
from ..inference.run import Found
from ..ledger import Ledger, Note
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from ..sample.targets import ANALYSES, Target, in_analysis
from .cells import Cell
from .natural import borrows

FEW_CLUSTERS = 5
DRAWS = 20_000
# The variance of the few clusters, as a multiple of the others'. The data cannot tell it, and at
# this value the intervals hold from equal spreads to twice the standard deviation.
SPREAD = 2.0


def rows_behind(prepared: Prepared, cell: Cell, arm: int) -> np.ndarray:
    """The rows whose outcomes stand for one arm of a cell."""
    among = prepared.sample.among(ANALYSES[cell.analysis], (arm,)) & cell.outcome.recorded
    return among & (cell.group.indicator * cell.policy.chances[arm] > 0)


def with_few_clusters(
    prepared: Prepared, estimates: Estimates, cells: Sequence[Sequence[Cell]]
) -> Found:
    """The estimates, given each one's cells, and what the summary should say about them."""
    if not prepared.sample.clustered:
        return estimates, Ledger()
    leverage = LEVERAGE.get(estimates.method.cov_type, LEVERAGE["corrected"])
    ledger = Ledger()
    found: dict[tuple[object, ...], float] = {}
    dof = np.full(len(cells), np.inf)
    for position, own in enumerate(cells):
        key = tuple((cell.analysis, cell.group, cell.policy) for cell in own)
        if key not in found:
            found[key] = _dof(prepared, own, leverage, ledger)
        dof[position] = found[key]
    if np.isinf(dof).all():
        return estimates, ledger
    deviations = np.where(dof[:, None] == 0, np.nan, estimates.deviations)
    dof = np.where((dof > 0) & np.isfinite(dof), dof, estimates.dof)
    return with_own_dof(replace(estimates, deviations=deviations, given_dof=dof)), ledger


def for_both_arms(prepared: Prepared, estimates: Estimates, analysis: str) -> Found:
    """`with_few_clusters`, for estimates that each compare all the rows of two arms."""
    everyone = Target("all", "everyone", ANALYSES[analysis])
    cells = [
        Cell(prepared.outcomes[0], analysis, everyone, "dr", Policy(a, {a: 1.0})) for a in (1, 0)
    ]
    return with_few_clusters(prepared, estimates, [cells] * len(estimates.values))


def _parts(prepared: Prepared, cell: Cell) -> Iterator[tuple[str, np.ndarray]]:
    """Each set of rows whose mean the estimate needs, after its words."""
    rows = {arm: rows_behind(prepared, cell, arm) for arm in cell.chances}
    if cell.policy.as_given and not borrows(prepared, cell.analysis, cell.target):
        inside = prepared.sample.among(cell.target.sources)
        yield "care as given", np.any(list(rows.values()), axis=0) & inside
    else:
        yield from ((prepared.sample.arms.said(arm), own) for arm, own in rows.items())


def _dof(prepared: Prepared, cells: Sequence[Cell], leverage: float, ledger: Ledger) -> float:
    """Zero for no valid error, and infinity where every arm has enough clusters."""
    sample, shares, sizes, fewest = prepared.sample, [], [], FEW_CLUSTERS
    for cell in cells:
        for whom, rows in _parts(prepared, cell):
            w = sample.weights * rows
            mass, squares = sample.units.total(np.array([w, w**2]))
            if not (count := int(np.count_nonzero(mass))):
                continue
            shares.append(mass / mass.sum())
            sizes.append(mass**2 / np.maximum(squares, 1e-300))
            if count < FEW_CLUSTERS:
                where = in_analysis(sample, cell.analysis)
                so = "no standard error" if count == 1 else "few degrees of freedom"
                cluster = marks.variable(sample.settings.cluster, repr(sample.settings.cluster))
                text = (
                    f"The {marks.PEOPLE} with {whom}{cell.group.words}{where} lie in only "
                    f"{plural(count, 'cluster')} of {cluster}, so an estimate "
                    f"that rests on them has {so}."
                )
                ledger.add(Note(text, warning=count == 1))
                fewest = min(fewest, count)
    if fewest == FEW_CLUSTERS:
        return np.inf
    return 0.0 if fewest == 1 else _matched(np.array(shares), np.array(sizes), leverage)


def _matched(shares: np.ndarray, sizes: np.ndarray, leverage: float) -> float:
    """The degrees of freedom, from each arm's share and rows in each cluster: (arms, clusters)."""
    generator, present = np.random.default_rng(0), shares > 0
    few = present.sum(axis=1) < FEW_CLUSTERS
    drawn = present[few].any(axis=0)
    # Half of a typical cluster's variance is taken to come from the sampling of its rows.
    variances = present * (1 + np.median(sizes[present]) / np.where(present, sizes, 1))
    variances[few] *= SPREAD
    error, influence, others = np.zeros(DRAWS), np.zeros((drawn.sum(), DRAWS)), np.zeros(DRAWS)
    for share, variance in zip(shares, variances, strict=True):
        means = np.sqrt(variance[drawn, None]) * generator.standard_normal(influence.shape)
        parts = (share**2 * variance)[~drawn]
        mean = share[drawn] @ means + np.sqrt(parts.sum()) * generator.standard_normal(DRAWS)
        error += mean
        influence += (share / (1 - leverage * share))[drawn, None] * (means - mean)
        if parts.any():
            count = max(parts.sum() ** 2 / (parts @ parts) - 1, 1)
            others += parts.sum() * generator.chisquare(count, DRAWS) / count
    clusters = shares.shape[1]
    squared = (np.square(influence).sum(axis=0) + others) * clusters / (clusters - 1)
    critical = np.quantile(np.abs(error) / np.sqrt(squared), 0.95)
    if critical <= special.stdtrit(clusters - 1, 0.975):
        return clusters - 1.0
    return float(
        scipy.optimize.brentq(lambda dof: special.stdtr(dof, critical) - 0.975, 0.05, clusters)
    )
