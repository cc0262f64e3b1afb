"""Runs an estimator's code on a study, for the sandwich or for the bootstrap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import CfstatsError, check_product
from ..inference.bootstrap import Replicates
from ..inference.dual import Quantity, value_of
from ..inference.estimates import Estimates, Method
from ..inference.influence import LEVERAGE, Sandwich, Units, influence_of, size_of
from ..inference.options import Options
from ..inference.stack import Stack
from ..sample.completeness import Completeness
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, Sample
from .propensity import Nuisances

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
    check_product(estimates=count)
    if resampled:
        check_product(n_boot=options.n_boot, estimates=count)
    else:
        check_product(estimates=count, rows=sample.count)
    method, repeats = Method(options.cov_type, sample.token), []
    weights, model = sample.weights if sample.weighted else None, sample.completeness
    notes: dict[str, bool] = {}
    # The bootstrap needs a sandwich too, for the effective sizes.
    sandwich = Sandwich(
        units, 1.0 if weights is None else weights, LEVERAGE.get(options.cov_type, 0.0)
    )
    for repeat in range(settings.repeats if settings.learners else 1):
        run = partial(_observed, prepared, statistic, count, options, repeat)
        found = run(sandwich, errors=not resampled)
        notes, deviations = notes or found.stack.notes, found.influence
        if resampled:
            everyone = model or sample
            deviations, method, failures = options.resample(
                Replicates(
                    partial(_values, prepared, statistic, count),
                    weights if model is None else model.resampled,
                    found.stack.solutions,
                ),
                everyone.units,
                (sample.token, nested),
                cause="a resample lost rows that a model needs",
                stratum=resampling_strata(everyone, nested),
                default_seed=settings.seed,
            )
            notes = notes | failures
        elif model is not None:
            rows = Sandwich(Units(sample.count), sample.weights, 0.0)
            by_row = deviations if units.cluster is None else run(rows).influence
            deviations = model.carry(deviations, by_row, sandwich.leverage)
        made = Estimates.from_influence(found.values, deviations, units, method)
        if prepared.calibration is not None and settings.target_n is not None:
            means = range(prepared.calibration.design.size)
            changes = [run(None, errors=False, moved=j).values - found.values for j in means]
            more = prepared.calibration.sampling_error(
                sample.weights, np.transpose(changes), settings.target_n
            )
            made = replace(made, deviations=np.hstack([made.deviations, more]))
        repeats.append(replace(made, sizes=found.sizes))
    return Estimates.over_repeats(repeats), prepared.notes | notes


class Observed(NamedTuple):
    """What one pass over the data as observed finds."""

    values: np.ndarray
    influence: np.ndarray
    sizes: np.ndarray
    stack: Stack


def _observed(
    prepared: Prepared,
    statistic: Statistic,
    count: int,
    options: Options,
    repeat: int,
    sandwich: Sandwich | None,
    errors: bool = True,
    moved: int | None = None,
) -> Observed:
    stack = Stack(prepared.sample.weights[None], sandwich, shared=prepared.cache)
    values, sizes = np.empty((2, count))
    influence = np.empty((count, sandwich.units.count if sandwich and errors else 0))
    nuisances = Nuisances(prepared, stack, repeat, options.n_jobs, options.progress, moved=moved)
    for position, quantity in statistic(nuisances):
        values[position], sizes[position] = np.ravel(value_of(quantity))[0], size_of(quantity)
        if errors:
            influence[position] = influence_of(quantity, influence.shape[1])
    if not np.isfinite(values).all():
        raise CfstatsError(
            "An estimate overflowed. Look for extreme values in the outcome, the prediction "
            "and the weights; study.overlap() shows the last."
        )
    return Observed(values, influence, sizes, stack)


def resampling_strata(sample: Sample | Completeness, nested: bool) -> np.ndarray:
    """Each unit's source, or one stratum if the trial is `nested` or a cluster spans both."""
    in_source = sample.units.total(1.0 * (sample.source == np.array([[COHORT], [TRIAL]]))) > 0
    return in_source[TRIAL] & (not nested and not in_source.all(axis=0).any())


def _values(prepared: Prepared, statistic: Statistic, count: int, stack: Stack) -> np.ndarray:
    values = np.empty((len(stack.weights), count))
    for position, quantity in statistic(Nuisances(prepared, stack)):
        values[:, position] = np.ravel(quantity)
    return values
