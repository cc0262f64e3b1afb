"""The one runner: a statistic and its rows, to estimates with sandwich or bootstrap errors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.random import SeedSequence

from ..errors import CfstatsError, check_count, check_option, check_product
from ..ledger import Ledger, Note
from ..memo import Memo
from ..parallel import check_jobs, run_tasks, seed_sequence
from .dual import Quantity, value_of
from .estimates import Estimates, Method, dof_of
from .influence import LEVERAGE, Sandwich, Units, size_of
from .stack import Stack
from .totals import Waiting

COV_TYPES = ("corrected", "HC0", "HC3", "bootstrap")
# Yields each estimate with its position, in whatever order is cheapest.
Statistic = Callable[[Stack], Iterable[tuple[int, Quantity]]]
Found = tuple[Estimates, Ledger]
BATCH_NUMBERS = 150_000  # counts in a batch: enough to hide Python, few enough to stay in cache
MOST_FAILED = 0.5
OfCounts = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Among:
    """A fit's units among those of several fits, which are resampled together."""

    units: np.ndarray
    strata: np.ndarray  # of them all
    rows: int


@dataclass(frozen=True)
class Options:
    """The arguments of `fit`."""

    cov_type: str = "corrected"
    n_boot: int = 500
    seed: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None
    among: Among | None = field(default=None, repr=False)
    # No covariance is wanted, so each estimate's one deviation is its error.
    apart: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        check_option("cov_type", self.cov_type, COV_TYPES)
        check_count("n_boot", self.n_boot, least=2)
        check_jobs(self.n_jobs)
        if self.seed is not None:
            check_count("seed", self.seed, least=0)


class Reweighting(Protocol):
    """A model behind the rows' weights, which was fitted on these rows and on more."""

    units: Units

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        """The rows' weights in each resample of its own units."""

    def carry(self, influence: np.ndarray, by_row: np.ndarray, leverage: float) -> np.ndarray:
        """The influence of its own units, from that with the weights taken as known."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the rows were drawn."""

    units: Units
    token: Hashable  # equal for estimates that have a covariance
    weights: np.ndarray | None = None
    clustered: bool = False  # the units are clusters, and not rows or people
    strata: np.ndarray | None = None  # of the units, for the bootstrap
    seed: int | None = None  # for a bootstrap that is given none
    reweighting: Reweighting | None = None
    breadth: float = 1.0  # how much more room than its row a start takes, with its periods

    def estimates(self, values: np.ndarray, deviations: np.ndarray, method: Method) -> Estimates:
        """From deviations, which are scaled in place by G / (G - 1) for G clusters."""
        if self.clustered:
            deviations *= np.sqrt(self.units.count / (self.units.count - 1))
            method = replace(method, clusters=self.units.count)
        return Estimates(values, deviations, method)


def run(
    statistic: Statistic,
    count: int,
    sampling: Sampling,
    options: Options,
    *,
    repeats: int = 1,
    shared: Memo | None = None,
    beyond: Callable[[int, np.ndarray], np.ndarray] | None = None,
) -> Found:
    """The `count` estimates of `statistic`, and the ledger of what it did.

    `shared` keeps solutions between runs. `beyond` takes a repeat and its values, and gives more
    deviations, for any error that does not come from the rows.
    """
    reuse_memory()
    resampled, units, model = options.cov_type == "bootstrap", sampling.units, sampling.reweighting
    check_product(estimates=count)
    if resampled:
        check_product(n_boot=options.n_boot, estimates=count)
    elif not options.apart:
        check_product(estimates=count, rows=units.rows)
    weights = 1.0 if sampling.weights is None else sampling.weights
    # The bootstrap needs a sandwich too, for the effective sizes.
    sandwich = Sandwich(units, weights, LEVERAGE.get(options.cov_type, 0.0))
    first = Stack(np.broadcast_to(weights, (1, units.rows)).copy(), sandwich)
    first.shared = {} if shared is None else shared
    found: list[Found] = []
    for repeat in range(repeats):
        stack = replace(first, solutions={}, ledger=Ledger(), repeat=repeat)
        values, sizes, deviations = observe(statistic, count, stack, not resampled, options.apart)
        method = Method(options.cov_type, sampling.token)
        if options.apart:
            assert repeats == 1 and not (resampled or sampling.clustered or model or beyond)
            dof = np.array([dof_of(powers, units.count, method) for powers in deviations])
            errors = np.sqrt(deviations[:, :1])
            return Estimates(values, errors, method, sizes, given_dof=dof), stack.ledger
        if resampled:
            replicates = partial(_replicates, statistic, count, sampling, stack.solutions)
            cause = "a resample lost rows that a model needs"
            deviations, method = resample(replicates, sampling, options, stack.ledger, cause)
        elif model is not None:
            by_row = deviations
            if units.cluster is not None:
                alone = replace(stack, sandwich=Sandwich(Units(units.rows), weights, 0.0))
                by_row = observe(statistic, count, alone)[2]
            deviations = model.carry(deviations, by_row, sandwich.leverage)
        made = replace(sampling.estimates(values, deviations, method), sizes=sizes)
        if beyond is not None:
            made = replace(made, deviations=np.hstack([made.deviations, beyond(repeat, values)]))
        found.append((made, stack.ledger))
    return Estimates.over_repeats([made for made, _ in found]), found[0][1]


def reuse_memory() -> None:
    """Freeing one large block makes glibc keep freed memory (see M_MMAP_THRESHOLD in mallopt(3)).

    Otherwise each batch of columns faults its pages in again, which is a third of the time.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


def observe(
    statistic: Statistic, count: int, stack: Stack, errors: bool = True, apart: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, effective sizes and influence from one pass over the data as observed."""
    values, sizes = np.empty((2, count))
    waiting = Waiting(count, stack.sandwich, apart) if stack.sandwich and errors else None
    for position, quantity in statistic(stack):
        values[position], sizes[position] = np.ravel(value_of(quantity))[0], size_of(quantity)
        if waiting:
            waiting.add(position, quantity)
    if waiting:
        waiting.finish()
    if not np.isfinite(values).all():
        raise CfstatsError(
            "An estimate overflowed. Look for extreme values in the outcome, any prediction and "
            "the weights."
        )
    return values, sizes, waiting.influence if waiting else np.empty((count, 0))


def resample(
    statistic: OfCounts, sampling: Sampling, options: Options, ledger: Ledger, cause: str
) -> tuple[np.ndarray, Method]:
    """Deviations whose cross-product is the bootstrap covariance.

    `statistic` maps counts, (replicates, rows), to estimates, (replicates, estimates), with NaN in
    a replicate that failed, and a warning gives their `cause`. The batches and their seeds depend
    only on the size of the data, so one seed gives one result on any number of workers. A failed
    replicate keeps its column, as zeros, so that results with the same seed stay aligned.
    """
    seed = int((sampling.seed or 0) if options.seed is None else options.seed)
    units, n_boot = (sampling.reweighting or sampling).units, options.n_boot
    stratum = np.zeros(units.count) if sampling.strata is None else sampling.strata
    among = options.among or Among(np.arange(units.count), stratum, units.rows)
    strata = [np.flatnonzero(among.strata == label) for label in np.unique(among.strata)]
    batches = -(-n_boot // max(int(BATCH_NUMBERS / sampling.breadth) // among.rows, 1))
    sizes = [len(part) for part in np.array_split(np.arange(n_boot), batches)]
    tasks = list(zip(sizes, seed_sequence(seed).spawn(batches), strict=True))
    reuse_memory()
    batch, n_jobs = partial(_batch, statistic, units, strata, options.among), options.n_jobs
    parts = run_tasks(batch, tasks, label="Bootstrap", n_jobs=n_jobs, progress=options.progress)
    values = np.vstack(parts)
    good = np.isfinite(values).all(axis=1)
    failed = n_boot - int(good.sum())
    text = f"{failed:,} of {n_boot:,} bootstrap replicates failed"
    if failed > MOST_FAILED * n_boot or good.sum() < 2:
        raise CfstatsError(
            f"{text}: resamples often lose a small category, arm or subgroup that the estimate "
            'needs. Merge the rare levels, or use cov_type="corrected".'
        )
    if failed:
        ledger.add(Note(f"{text} and were left out, because {cause}.", "resampling", warning=True))
    deviations = np.where(good[:, None], values - values[good].mean(axis=0), 0)
    deviations = np.ascontiguousarray(deviations.T) / np.sqrt(good.sum() - 1)
    return deviations, Method("bootstrap", sampling.token, n_boot=n_boot, seed=seed)


def _replicates(
    statistic: Statistic,
    count: int,
    sampling: Sampling,
    starts: dict[Hashable, Any],
    counts: np.ndarray,
) -> np.ndarray:
    """The estimates with these counts as row weights, from the full data's solutions."""
    if sampling.reweighting is not None:
        counts = sampling.reweighting.resampled(counts)
    elif sampling.weights is not None:
        counts *= sampling.weights
    return replicate(statistic, count, Stack(counts, starts=starts))


def replicate(statistic: Statistic, count: int, stack: Stack) -> np.ndarray:
    """The estimates from one pass over a batch of resamples, with NaN where one failed."""
    values = np.empty((len(stack.weights), count))
    for position, quantity in statistic(stack):
        values[:, position] = np.ravel(value_of(quantity))
    values[stack.failed] = np.nan
    return values


def _batch(
    statistic: OfCounts,
    units: Units,
    strata: list[np.ndarray],
    among: Among | None,
    task: tuple[int, SeedSequence],
) -> np.ndarray:
    """The statistic in one batch, which draws whole units with replacement, within strata."""
    size, generator, count = task[0], np.random.default_rng(task[1]), sum(map(len, strata))
    drawn = np.hstack([s[generator.integers(len(s), size=(size, len(s)))] for s in strata])
    drawn += count * np.arange(size)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=size * count).reshape(size, count)
    counts = counts if among is None else counts.take(among.units, axis=1)
    with np.errstate(all="ignore"):  # a replicate that breaks down is counted, not announced
        return statistic(units.spread(counts.astype(float)))
