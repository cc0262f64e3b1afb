"""Estimates with their joint sampling error."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from .dual import Quantity, differentiate


@dataclass(frozen=True)
class Method:
    """How errors were found. Estimates with equal methods have a covariance."""

    cov_type: str
    rows: Hashable = None  # identifies the rows that were analysed
    clusters: int | None = None
    n_boot: int | None = None
    seed: int | None = None
    repeats: int = 1

    @property
    def dof(self) -> float:
        return np.inf if self.clusters is None else self.clusters - 1


class Inversion(Protocol):
    """A test of each possible value of one estimate, and the values that it does not reject."""

    def interval(self, alpha: float) -> tuple[float, float]:
        """The limits, or NaN where there are none."""

    def pvalue(self, null: float) -> float:
        """Two-sided, and below alpha exactly when `null` is outside that interval."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """Values, and deviations whose cross-product is their covariance.

    The deviations have a row for each estimate. A column is one unit's influence, or one
    bootstrap replicate. Contrasts, benchmarks and combinations are all linear in them. An
    estimate with no valid error has a row of NaN. `sizes`, where known, are the effective numbers
    of rows that the estimates average over. An estimate's entry in `inversions`, if it has one,
    gives its interval and its test in place of Wald's, and `given_dof` replaces the degrees of
    freedom that the deviations imply. With NaN there, an estimate and whatever is made from it
    have an error, but no interval or test.
    """

    values: np.ndarray
    deviations: np.ndarray
    method: Method
    sizes: np.ndarray | None = None
    inversions: Sequence[Inversion | None] | None = None
    given_dof: np.ndarray | None = None

    @classmethod
    def over_repeats(cls, repeats: Sequence[Estimates]) -> Estimates:
        """The median over repeated cross-fitting, with the spread between repeats in its error."""
        if len(repeats) == 1:
            return repeats[0]
        median = np.median([r.values for r in repeats], axis=0)
        parts = [part for r in repeats for part in (r.deviations, (r.values - median)[:, None])]
        method = replace(repeats[0].method, repeats=len(repeats))
        return cls(median, np.hstack(parts) / np.sqrt(len(repeats)), method, repeats[0].sizes)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.deviations @ self.deviations.T

    @cached_property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.einsum("ku,ku->k", self.deviations, self.deviations))

    @cached_property
    def dof(self) -> np.ndarray:
        """The degrees of freedom of each estimate's t interval."""
        if self.given_dof is not None:
            return self.given_dof
        return np.array([satterthwaite(row, self.method) for row in self.deviations])

    def take(self, positions: Sequence[int] | np.ndarray) -> Estimates:
        """Some of the estimates."""
        index = np.asarray(positions, dtype=np.intp)
        sizes = None if self.sizes is None else self.sizes[index]
        own = None if self.inversions is None else [self.inversions[i] for i in index]
        dof = None if self.given_dof is None else self.given_dof[index]
        return Estimates(self.values[index], self.deviations[index], self.method, sizes, own, dof)

    def blend(
        self, own: float | np.ndarray, other: Estimates, its: float | np.ndarray
    ) -> Estimates:
        """`own` times each of these estimates plus `its` times the matching one of `other`."""
        deviations = np.reshape(own, (-1, 1)) * self.deviations
        deviations += np.reshape(its, (-1, 1)) * other.deviations
        values, sizes = own * self.values + its * other.values, None
        same = np.abs(deviations).max(axis=1) < 1e-9 * np.abs(own) * self.errors
        values[same & (np.abs(values) < 1e-9 * self.errors)] = deviations[same] = 0  # rounding
        if self.sizes is not None and other.sizes is not None:
            with np.errstate(divide="ignore"):
                sizes = 1 / (np.square(own) / self.sizes + np.square(its) / other.sizes)
        given = self.given_dof is not None or other.given_dof is not None
        dof = np.minimum(self.dof, other.dof) if given else None
        return Estimates(values, deviations, self.method, sizes, given_dof=dof)

    def linear(self, matrix: np.ndarray) -> Estimates:
        """Linear combinations of the estimates, one for each row of `matrix`."""
        used = np.flatnonzero(np.any(matrix != 0, axis=0))
        matrix = matrix[:, used]
        values, deviations, dof = matrix @ self.values[used], matrix @ self.deviations[used], None
        if self.given_dof is not None:
            dof = np.where(matrix != 0, self.given_dof[used], np.inf).min(axis=1, initial=np.inf)
        return Estimates(values, deviations, self.method, given_dof=dof)

    def apply(self, function: Callable[[Sequence[Quantity]], Iterable[Quantity]]) -> Estimates:
        """The delta method: the numbers that `function` makes of the estimates, by arithmetic."""
        values, gradients = differentiate(function, self.values)
        return replace(self.linear(gradients), values=values)


def satterthwaite(influence: np.ndarray, method: Method) -> float:
    """Twice the squared variance over the variance of the variance, from the influence values.

    It is near the count of rows for a normal mean, and small when a few rows decide the error.
    The part of the variance's error that is correlated with the estimate is left out, since the
    logit and log scales deal with it: a plain proportion gets infinite degrees of freedom.
    With clusters nothing is left out, since an estimate may rest on the few in one arm.
    Only the default errors use it, and others take the degrees of freedom of their `method`.
    """
    if method.cov_type != "corrected":
        return method.dof
    if 0 < (variance := influence @ influence) < 1e-100 or 1e100 < variance < np.inf:
        influence = influence / np.sqrt(variance)  # or its fourth powers would be out of range
    return dof_of(powers_of(influence[None])[0], len(influence), method)


def powers_of(influence: np.ndarray) -> np.ndarray:
    """The sums of each row's squares, cubes and fourth powers, which its error and dof need."""
    squares = np.square(influence)
    pairs = (influence, influence), (squares, influence), (squares, squares)
    return np.hstack([(a[:, None] @ b[:, :, None])[:, 0] for a, b in pairs])


def dof_of(powers: np.ndarray, units: int, method: Method) -> float:
    """`satterthwaite`, from `powers_of`."""
    variance, cubes, fourths = powers
    if method.cov_type != "corrected" or not variance**2 > 0:
        return method.dof
    shared = 1 / units + (cubes / variance**1.5) ** 2 if method.clusters is None else 0
    excess = fourths / variance**2 - shared
    return min(2 / excess if excess > 1e-9 else np.inf, method.dof)
