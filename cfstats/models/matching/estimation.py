"""The two mean outcomes of a matching as estimates, and their contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import CfstatsError
from ...inference.dual import Dual
from ...inference.estimates import Estimates, Method
from ...inference.influence import Units
from ...inference.options import Options
from ...study.positivity import effective_size
from ...study.sample import Sample
from ..effect import MEASURES
from .matches import Matches


def arm_means(matches: Matches, sample: Sample, options: Options) -> Estimates:
    """The mean outcome of each arm, with matched sets or the study's clusters as the units."""
    cluster, y = sample.units.cluster, matches.outcomes
    if cluster is not None:
        cluster = np.unique(cluster[matches.focal], return_inverse=True)[1]
    units, means = Units(y.shape[1], cluster), y.mean(axis=1)
    if units.count < 2:
        raise CfstatsError("All matched sets lie in one cluster, so there is no error to estimate.")
    ones = np.ones(y.shape[1])
    if (sandwich := options.sandwich(units, ones)) is None:
        if matches.reuse is not None:
            raise CfstatsError(
                'cov_type="bootstrap" is not valid for matching with replacement (Abadie and '
                "Imbens 2008). Leave cov_type out, for Abadie-Imbens errors."
            )
        deviations, method, _ = options.resample(
            partial(_resampled, y),
            units,
            matches,
            cause="a mean overflowed",
            default_seed=sample.settings.seed,
        )
        return Estimates.from_influence(means, deviations, units, method)
    influence = np.array([sandwich.scalar(each - each.mean(), ones).delta for each in y])
    if matches.reuse is not None and cluster is None:  # a cluster holds all uses of its rows
        rows = np.flatnonzero(matches.reuse)
        added = np.sqrt(matches.reuse[rows]) * (sample.arm[rows] == np.array([[0], [1]]))
        influence = np.hstack([influence, added / len(ones)])
    weights, method = matches.weights, Method(options.cov_type, matches)
    sizes = np.array([effective_size(weights * (sample.arm == arm)) for arm in (0, 1)])
    return replace(Estimates.from_influence(means, influence, units, method), sizes=sizes)


def _resampled(y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts @ y.T / counts.sum(axis=1, keepdims=True)


def measures_of(means: Estimates, rows: Sequence[tuple[str, int]]) -> Estimates:
    """For each (measure, arm), that arm's mean or its contrast with arm 0, by the delta method."""
    duals = [Dual(mean, {arm: 1.0}) for arm, mean in enumerate(means.values)]
    found = []
    for name, arm in rows:
        measure = MEASURES[name]
        low, high = measure.within or (-np.inf, np.inf)
        if not low < means.values.min() <= means.values.max() < high:
            raise CfstatsError(
                f"The matched means are {means.values[1]:g} and {means.values[0]:g}, so they have "
                f'no {measure.words}. Use measure="difference".'
            )
        found.append(measure.contrast(duals[1], duals[0]) if measure.contrast else duals[arm])
    slopes = np.array([[each.slopes.get(arm, 0.0) for arm in (0, 1)] for each in found])
    values, sizes = np.array([each.value for each in found]), means.take([a for _, a in rows]).sizes
    return replace(means.linear(slopes), values=values, sizes=sizes)
