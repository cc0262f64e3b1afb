"""Runs an estimator's code on a study, for the sandwich or for the bootstrap."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import CfstatsError, check_count, check_option
from ..inference.bootstrap import bootstrap
from ..inference.dual import Quantity, value_of
from ..inference.estimates import Estimates, Method
from ..inference.influence import LEVERAGE, Sandwich, influence_of, size_of
from ..inference.stack import Stack
from ..parallel import seed_sequence
from .nuisances import Nuisances
from .prepared import Prepared
from .sample import COHORT, TRIAL, Sample

COV_TYPES = ("corrected", "HC0", "HC3", "bootstrap")

# Yields each estimate with its position, in whatever order is cheapest.
Statistic = Callable[[Nuisances], Iterable[tuple[int, Quantity]]]


@dataclass(frozen=True)
class Options:
    """The arguments of `fit`."""

    cov_type: str = "corrected"
    n_boot: int = 500
    seed: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_option("cov_type", self.cov_type, COV_TYPES)
        check_count("n_boot", self.n_boot, least=2)
        if self.seed is not None:
            check_count("seed", self.seed, least=0)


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
    weights = 1.0 if settings.weights is None else sample.weights
    sandwich = None if resampled else Sandwich(units, weights, LEVERAGE[options.cov_type])
    method, repeats = Method(options.cov_type, sample.token), []
    notes: dict[str, bool] = {}
    for repeat in range(settings.repeats if settings.learners else 1):
        stack = Stack(sample.weights[None], sandwich, shared=prepared.cache)
        values, influence = np.empty(count), np.empty((count, 0 if resampled else units.count))
        sizes = np.empty(count)
        nuisances = Nuisances(prepared, stack, repeat, options.n_jobs, options.progress)
        for position, quantity in statistic(nuisances):
            values[position] = np.ravel(value_of(quantity))[0]
            influence[position] = influence_of(quantity, influence.shape[1])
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
    seed = seed_sequence(settings.seed if options.seed is None else options.seed)
    deviations, failed = bootstrap(
        _Replicates(prepared, statistic, count, stack.solutions),
        units,
        resampling_strata(sample, nested),
        replicates=options.n_boot,
        seed=seed,
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
    if failed:
        notes[
            f"{failed:,} of {options.n_boot:,} bootstrap replicates failed and were left out, "
            "because a resample lost rows that a model needs."
        ] = True
    clusters = repeats[0].method.clusters
    if clusters:
        deviations *= np.sqrt(clusters / (clusters - 1))
    entropy: Any = seed.entropy
    method = Method("bootstrap", (sample.token, nested), clusters, options.n_boot, entropy)
    return Estimates(values, deviations, method), prepared.notes | notes


def resampling_strata(sample: Sample, nested: bool) -> np.ndarray:
    """Each unit's source, or one stratum if the trial is `nested` or a cluster spans both."""
    in_source = sample.units.total(1.0 * (sample.source == np.array([[COHORT], [TRIAL]]))) > 0
    return in_source[TRIAL] & (not nested and not in_source.all(axis=0).any())


@dataclass(frozen=True)
class _Replicates:
    """The same statistic, with resampling counts as row weights."""

    prepared: Prepared
    statistic: Statistic
    count: int
    starts: dict[Hashable, Any]

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        if self.prepared.settings.weights is not None:
            counts *= self.prepared.sample.weights
        stack, values = Stack(counts, starts=self.starts), np.empty((len(counts), self.count))
        for position, quantity in self.statistic(Nuisances(self.prepared, stack)):
            values[:, position] = np.ravel(quantity)
        values[stack.failed] = np.nan
        return values
