"""Hands a statistic of a study's nuisance models to the runner, with the study's sampling."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import CfstatsError
from ..inference.dual import Quantity
from ..inference.run import Found, Options, observe, run
from ..inference.stack import Stack
from ..sample.completeness import Completeness
from ..sample.imputed import check_imputed_with
from ..sample.long.prepared import LongPrepared
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, Sample
from .propensity import Nuisances

REPEATS_ROWS = (
    "a resample repeats rows across folds. Leave cov_type out, for errors from the influence "
    "function."
)
StudyStatistic = Callable[[Nuisances], Iterable[tuple[int, Quantity]]]


def estimate(
    prepared: Prepared,
    statistic: StudyStatistic,
    count: int,
    options: Options,
    nested: bool = False,
) -> Found:
    """The `count` estimates of `statistic`. A `nested` trial is resampled with its cohort."""
    settings, sample = prepared.settings, prepared.sample
    sampling = replace(sample.sampling, seed=settings.seed, reweighting=sample.completeness)
    if isinstance(prepared, LongPrepared):
        sampling = replace(sampling, breadth=np.sqrt(prepared.sample.length.mean()))
    if options.cov_type == "bootstrap":
        if settings.learners:
            raise CfstatsError(f'cov_type="bootstrap" is not valid with learners: {REPEATS_ROWS}')
        strata = resampling_strata(sample.completeness or sample, nested)
        sampling = replace(sampling, strata=strata, token=(sample.token, nested))
    of_stack = partial(_of_stack, prepared, statistic, options)

    def of_published_means(repeat: int, values: np.ndarray) -> np.ndarray:
        assert prepared.calibration is not None and settings.target_n is not None
        stack, means = (
            Nuisances.plain(prepared, repeat=repeat).stack,
            prepared.calibration.design.size,
        )
        moved = [observe(partial(of_stack, moved=j), count, stack)[0] for j in range(means)]
        changes = np.transpose(moved - values)
        return prepared.calibration.sampling_error(sample.weights, changes, settings.target_n)

    beyond = of_published_means if settings.target_n else None
    return run(
        of_stack,
        count,
        sampling,
        options,
        repeats=repeats(prepared),
        shared=prepared.cache,
        beyond=beyond,
    )


def repeats(prepared: Prepared) -> int:
    """How often the nuisance models are fitted, which is once unless they are cross-fitted."""
    return prepared.settings.repeats if prepared.settings.learners else 1


def _of_stack(
    prepared: Prepared,
    statistic: StudyStatistic,
    options: Options,
    stack: Stack,
    moved: int | None = None,
) -> Iterable[tuple[int, Quantity]]:
    nuisances = Nuisances(prepared, stack, options, moved=moved)
    yield from statistic(nuisances)
    if stack.exact and prepared.history:
        read = [c for terms in nuisances.conditions.terms for c in terms.formula.columns]
        columns = (c for c in (*prepared.settings.covariates, *read) if c in prepared.data.columns)
        check_imputed_with(prepared.history, list(columns), stack.ledger)
    nuisances.forget()


def resampling_strata(sample: Sample | Completeness, nested: bool) -> np.ndarray:
    """Each unit's source, or one stratum if the trial is `nested` or a cluster spans both."""
    in_source = sample.units.total(1.0 * (sample.source == np.array([[COHORT], [TRIAL]]))) > 0
    return in_source[TRIAL] & (not nested and not in_source.all(axis=0).any())
