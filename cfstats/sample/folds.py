"""Random divisions of the rows that keep clusters whole and spread the sources and arms."""

from __future__ import annotations

import numpy as np

from .. import marks
from ..data.coding import as_labels
from ..errors import CfstatsError
from .sample import Sample


def unit_strata(sample: Sample, labels: np.ndarray) -> np.ndarray:
    """A stratum for each unit. Clusters share one when their rows have the same set of labels."""
    if sample.units.cluster is None:
        return labels
    present = np.zeros((sample.units.count, int(labels.max()) + 1), dtype=bool)
    present[sample.units.cluster, labels] = True
    return np.unique(present, axis=0, return_inverse=True)[1].ravel()


def shuffled_ranks(sample: Sample, labels: np.ndarray, seed: np.random.SeedSequence) -> np.ndarray:
    """Each row's unit's place in a list of units that is sorted by stratum, and random within."""
    strata = unit_strata(sample, labels)
    order = np.random.default_rng(seed).permutation(len(strata))
    ranks = np.empty_like(order)
    ranks[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(order))
    return sample.units.spread(ranks)


def assign_folds(
    sample: Sample, folds: object, seed: np.random.SeedSequence, strata: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold, from 0: `folds` is a count, or a column of labels.

    A count spreads each of `strata` over the folds, and by default each source and arm.
    """
    if isinstance(folds, int):
        if folds > sample.units.count:
            raise CfstatsError(
                f"folds={folds} is more than the {sample.units.count} independent units. Use fewer."
            )
        return shuffled_ranks(sample, sample.cell if strata is None else strata, seed) % folds
    codes, levels = as_labels(sample.frame[folds], f"the folds {folds!r}")
    if len(levels) < 2:
        raise CfstatsError(f"folds={folds!r} has one label, and cross-fitting needs at least two.")
    cluster = sample.units.cluster
    if cluster is not None and len(np.unique(cluster * len(levels) + codes)) > sample.units.count:
        raise CfstatsError(
            f"folds={folds!r} splits a cluster of {sample.settings.cluster!r} between folds. Give "
            "each cluster one fold, or give folds= a count."
        )
    return codes


def drawn_whole(sample: Sample, folds: np.ndarray) -> tuple[np.ndarray, str]:
    """The groups of rows that a tree never parts, and the word for them. Given folds are kept."""
    if not isinstance(sample.settings.folds, int):
        return folds, f"folds in {marks.variable(sample.settings.folds)}"
    if sample.units.cluster is None:
        return np.arange(sample.count), marks.PEOPLE
    return sample.units.cluster, "clusters"


def choose_fraction(sample: Sample, fraction: float, seed: np.random.SeedSequence) -> np.ndarray:
    """A mask of about `fraction` of the units in each source and arm."""
    ranks = shuffled_ranks(sample, sample.cell, seed)
    return np.floor((ranks + 1) * fraction + 0.5) > np.floor(ranks * fraction + 0.5)
