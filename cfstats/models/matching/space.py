"""Where rows lie, which of them may be matched, and the order that breaks ties."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...data.coding import as_binary, as_labels, factorize
from ...inference.linear.basis import Basis

TIED = 1e-10  # distances closer than this differ only by rounding


@dataclass(frozen=True, eq=False)
class Space:
    """Every array has one entry for each analysed row of the study.

    Attributes
    ----------
    points : ndarray
        (rows, coordinates), in which the matching distance is Euclidean.
    logit, stratum : ndarray
        The logit of the propensity, and the code of the exact stratum.
    caliper : float
        The largest difference in `logit` within a pair.
    rank : ndarray
        A place in the order of the logits, with ties in pseudo-random order.
    """

    points: np.ndarray
    logit: np.ndarray
    stratum: np.ndarray
    caliper: float
    rank: np.ndarray
    on_propensity: bool

    @cached_property
    def position(self) -> np.ndarray:
        """A whole number that sorts rows by stratum, and then by rank."""
        return self.stratum * len(self.rank) + self.rank

    def sort(self, rows: np.ndarray) -> np.ndarray:
        """The positions of a mask's rows, by stratum and then by propensity."""
        order = self._by_rank[rows[self._by_rank]]
        if not self.stratum.any():
            return order
        return order[np.argsort(self.stratum[order], kind="stable")]

    @cached_property
    def _by_rank(self) -> np.ndarray:
        order = np.empty_like(self.rank)
        order[self.rank] = np.arange(len(order))
        return order

    def windows(self, focal: np.ndarray, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each focal row, where its allowed partners start and stop in the sorted `pool`."""
        if np.isinf(self.caliper) and not self.stratum.any():
            return np.zeros_like(focal), np.full_like(focal, len(pool))
        ordered, own = self.logit[self._by_rank], self.logit[focal]
        first, positions = self.stratum[focal] * len(ordered), self.position[pool]
        low = np.searchsorted(ordered, own - self.caliper, "left")
        high = np.searchsorted(ordered, own + self.caliper, "right")
        return np.searchsorted(positions, first + low), np.searchsorted(positions, first + high)


def ranked(
    logit: np.ndarray, shuffle: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The logits with rounding error removed from ties, and each row's rank."""
    order = np.argsort(logit)
    ordered, rank = logit[order], np.empty_like(order)
    new = np.r_[True, np.diff(ordered) > TIED]
    if not new.all():
        run = np.cumsum(new) - 1
        logit = np.empty_like(logit)
        logit[order] = ordered[new][run]
        tied = np.flatnonzero(~(new & np.r_[new[1:], True]))
        order[tied] = order[tied][np.argsort(run[tied] * len(tied) + shuffle(order[tied]))]
    rank[order] = np.arange(len(order))
    return logit, rank


def lottery(
    covariates: pd.DataFrame, arm: np.ndarray, y: np.ndarray, seed: int, rows: np.ndarray
) -> np.ndarray:
    """A pseudo-random place for each of `rows`, which their order in the data does not change.

    The covariates and the arm decide the places. Only among rows that are alike in all of those
    is the outcome read, and there it seeds a shuffle, so that no value of it is favoured.
    """
    pattern = joint_codes([arm[rows], *(codes_of(v.iloc[rows]) for _, v in covariates.items())])
    order = np.argsort(pattern)
    if pattern.max() + 1 < len(rows):
        outcome, index = pd.factorize(y[rows], sort=True)[0], covariates.index[rows]
        order = np.lexsort([pd.util.hash_pandas_object(index).to_numpy(), outcome, pattern])
        salt = zlib.crc32(outcome[order].astype("<i8").tobytes())
        order = order[np.random.default_rng([seed, salt]).permutation(len(rows))]
        order = order[np.argsort(pattern[order], kind="stable")]
    place = np.empty_like(order)
    place[order] = np.random.default_rng(seed).permutation(len(rows))
    return place


def codes_of(values: pd.Series) -> np.ndarray:
    """Codes in an order that depends on neither the dtype nor the units. Missing is 0."""
    if pd.api.types.is_numeric_dtype(values):
        return factorize(values)[0] + 1
    if (coded := as_binary(values)) is not None:
        return pd.factorize(coded, sort=True)[0] + 1
    codes, levels = as_labels(values, f"the column {values.name!r}")
    keys = [(1, str(level)) if isinstance(level, str) else (0, level) for level in levels]
    return np.r_[np.argsort(sorted(range(len(keys)), key=keys.__getitem__)) + 1, 0][codes]


def joint_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One code from 0 for each combination of codes, in their lexical order."""
    joint = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        joint = pd.factorize(joint * (int(column.max()) + 1) + column, sort=True)[0]
    return joint


def whitened(x: np.ndarray, arms: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, coordinates) in which distances are Mahalanobis, by the covariance within arms."""
    within = np.hstack([x[:, rows] - x[:, rows].mean(axis=1, keepdims=True) for rows in arms])
    within[np.abs(within) < 1e-9] = 0
    basis = Basis(within, has_intercept=False)
    return np.ascontiguousarray((basis.rotation @ x).T)
