"""Runs an estimator's code on a study, for the sandwich or for the bootstrap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import CfstatsError
from ..inference.bootstrap import Replicates
from ..inference.dual import Quantity, value_of
from ..inference.estimates import Estimates, Method
from ..inference.influence import LEVERAGE, Sandwich, influence_of, size_of
from ..inference.options import Options
from ..inference.stack import Stack
from .nuisances import Nuisances
from .prepared import Prepared
from .sample import COHORT, TRIAL, Sample

# Yields each estimate with its position, in whatever order is cheapest.
Statistic = Callable[[Nuisances], Iterable[tuple[int, Quantity]]]


def estimate(
    prepared: Prepared, statistic: Statistic, count: int, options: Options, nested: bool = False
) -> tuple[Estimates, dict[str, bool]]:
    """The `count` estimates of `statistic`, and what the summary should say about them."""
    settings, sample = prepared.settings, prepared.sample
    resampled, units = options.cov_type == "bootstrap", sample.units
    if resampled and settings.learners:
        raise CfstatsError(
            'cov_type="bootstrap" is not valid with learners: a resample repeats rows across '
            "folds. Leave cov_type out, for errors from the influence function."
        )
    weights = None if settings.weights is None else sample.weights
    # The bootstrap needs a sandwich too, for the effective sizes.
    leverage = LEVERAGE.get(options.cov_type, 0.0)
    sandwich = Sandwich(units, 1.0 if weights is None else weights, leverage)
    method, repeats = Method(options.cov_type, sample.token), []
    notes: dict[str, bool] = {}
    for repeat in range(settings.repeats if settings.learners else 1):
        stack = Stack(sample.weights[None], sandwich, shared=prepared.cache)
        values, influence = np.empty(count), np.empty((count, 0 if resampled else units.count))
        sizes = np.empty(count)
        nuisances = Nuisances(prepared, stack, repeat, options.n_jobs, options.progress)
        for position, quantity in statistic(nuisances):
            values[position] = np.ravel(value_of(quantity))[0]
            if not resampled:
                influence[position] = influence_of(quantity, units.count)
            sizes[position] = size_of(quantity)
        if not np.isfinite(values).all():
            raise CfstatsError(
                "An estimate overflowed. Look for extreme values in the outcome, the prediction "
                "and the weights; study.overlap() shows the last."
            )
        notes = notes or stack.notes
        repeats.append(
            replace(Estimates.from_influence(values, influence, units, method), sizes=sizes)
        )
    if not resampled:
        return Estimates.over_repeats(repeats), prepared.notes | notes
    deviations, method, failures = options.resample(
        Replicates(partial(_values, prepared, statistic, count), weights, stack.solutions),
        units,
        (sample.token, nested),
        cause="a resample lost rows that a model needs",
        stratum=resampling_strata(sample, nested),
        default_seed=settings.seed,
    )
    estimates = replace(Estimates.from_influence(values, deviations, units, method), sizes=sizes)
    return estimates, prepared.notes | notes | failures


def resampling_strata(sample: Sample, nested: bool) -> np.ndarray:
    """Each unit's source, or one stratum if the trial is `nested` or a cluster spans both."""
    in_source = sample.units.total(1.0 * (sample.source == np.array([[COHORT], [TRIAL]]))) > 0
    return in_source[TRIAL] & (not nested and not in_source.all(axis=0).any())


def _values(prepared: Prepared, statistic: Statistic, count: int, stack: Stack) -> np.ndarray:
    values = np.empty((len(stack.weights), count))
    for position, quantity in statistic(Nuisances(prepared, stack)):
        values[:, position] = np.ravel(quantity)
    return values
