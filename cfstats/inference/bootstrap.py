"""The bootstrap: resamples are rows of a matrix of counts, worked through in batches."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from ..errors import CfstatsError
from ..parallel import run_tasks
from .influence import Units
from .stack import Stack

BATCH_NUMBERS = 150_000  # counts in a batch: enough to hide Python, few enough to stay in cache
MOST_FAILED = 0.5
OfCounts = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Replicates:
    """A statistic of a `Stack`, with resampling counts as row weights.

    `weights` are the sampling weights, if any, or else a function from the counts to the row
    weights. `starts` are the full data's solutions.
    """

    statistic: Callable[[Stack], np.ndarray]
    weights: np.ndarray | OfCounts | None
    starts: dict[Hashable, Any]

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        if callable(self.weights):
            counts = self.weights(counts)
        elif self.weights is not None:
            counts *= self.weights
        stack = Stack(counts, starts=self.starts)
        values = self.statistic(stack)
        values[stack.failed] = np.nan
        return values


def bootstrap(
    statistic: OfCounts,
    units: Units,
    stratum: np.ndarray,
    *,
    replicates: int,
    seed: SeedSequence,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[np.ndarray, int]:
    """Deviations whose cross-product is the bootstrap covariance, and the count of failures.

    `statistic` maps counts, (replicates, rows), to estimates, (replicates, estimates), with NaN in
    a replicate that failed. `stratum` labels each unit. The batches and their seeds depend only on
    the size of the data, so one seed gives one result on any number of workers. A failed replicate
    keeps its column, as zeros, so that results with the same seed stay aligned.
    """
    batches = -(-replicates // max(BATCH_NUMBERS // units.rows, 1))
    sizes = [len(part) for part in np.array_split(np.arange(replicates), batches)]
    strata = [np.flatnonzero(stratum == label) for label in np.unique(stratum)]
    tasks = list(zip(sizes, seed.spawn(batches), strict=True))
    resampler = partial(_resample, statistic, units, strata)
    # Freeing one large block makes glibc keep freed memory for reuse (see M_MMAP_THRESHOLD in
    # mallopt(3)). Otherwise every batch faults its pages in again, which is a third of the time.
    np.empty(30 * 2**20, dtype=np.uint8)
    values = np.vstack(
        run_tasks(resampler, tasks, label="Bootstrap", n_jobs=n_jobs, progress=progress)
    )
    good = np.isfinite(values).all(axis=1)
    failed = replicates - int(good.sum())
    if failed > MOST_FAILED * replicates or good.sum() < 2:
        raise CfstatsError(
            f"{failed:,} of {replicates:,} bootstrap replicates failed: resamples often lose a "
            "small category, arm or subgroup that the estimate needs. Merge the rare levels, or "
            'use cov_type="corrected".'
        )
    deviations = np.where(good[:, None], values - values[good].mean(axis=0), 0)
    return np.ascontiguousarray(deviations.T) / np.sqrt(good.sum() - 1), failed


def _resample(
    statistic: OfCounts, units: Units, strata: list[np.ndarray], task: tuple[int, SeedSequence]
) -> np.ndarray:
    """The statistic in one batch, which draws whole units with replacement, within strata."""
    size, generator, count = task[0], np.random.default_rng(task[1]), units.count
    drawn = np.hstack([s[generator.integers(len(s), size=(size, len(s)))] for s in strata])
    drawn += count * np.arange(size)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=size * count).reshape(size, count)
    with np.errstate(all="ignore"):  # a replicate that breaks down is counted, not announced
        return statistic(units.spread(counts.astype(float)))
