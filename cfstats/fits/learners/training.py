"""What a learner of our own is given, and what each of its members gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from ...inference.links import LOG, LOGIT, Link

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Features: TypeAlias = "np.ndarray | csr_array"  # rows by terms
LEAST_CHANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Training:
    """One response. Every row is predicted, and those with weight are also trained on."""

    x: Features
    y: np.ndarray  # zero where there is no weight
    weights: np.ndarray  # with a mean of one where they are not zero
    link: Link
    folds: np.ndarray
    units: np.ndarray  # codes from zero, of rows that must not predict each other
    seed: int
    variants: Sequence[Features] = ()  # the same rows with other values, to be predicted too
    undersmooths: bool = False  # whether to take more noise for less bias, as an outcome model does
    n_jobs: int | None = None
    progress: bool | None = None
    shared: dict[str, Any] = field(default_factory=dict)  # by responses with this x, folds, weights

    @classmethod
    def on(
        cls, rows: np.ndarray, x: Features, y: np.ndarray, weights: np.ndarray, **others: Any
    ) -> Self:
        """With a mask of the `rows` that may be trained on."""
        rows = rows & (weights > 0)
        return cls(
            x, np.where(rows, y, 0.0), np.where(rows, weights / weights[rows].mean(), 0.0), **others
        )

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.weights)

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ self.y / len(self.rows))

    @cached_property
    def variance(self) -> float:
        return float(self.weights @ np.square(self.y - self.mean) / len(self.rows))

    @property
    def is_constant(self) -> bool:
        return not np.ptp(self.y[self.rows])

    @property
    def bounds(self) -> tuple[float, float]:
        """Of a prediction. A log link could otherwise extrapolate without limit."""
        if self.link is LOGIT:
            return LEAST_CHANCE, 1 - LEAST_CHANCE
        return (LEAST_CHANCE * self.mean, self.y.max()) if self.link is LOG else self.link.bounds

    @property
    def versions(self) -> list[Features]:
        return [self.x, *self.variants]

    @property
    def count(self) -> int:
        """Of the folds."""
        return int(self.folds.max()) + 1


class Member(NamedTuple):
    """A fitted model with one or more columns of predictions, on the scale of the link."""

    predict: Callable[[Features], np.ndarray]  # for new rows: (columns, rows)
    held: np.ndarray  # for its own rows, out of sample: (versions, columns, rows)


def nonzero_counts(x: Features) -> np.ndarray:
    """How many rows each term is not zero in."""
    if isinstance(x, np.ndarray):
        return np.count_nonzero(x, axis=0)
    return np.bincount(x.indices[x.data != 0], minlength=x.shape[1])


def dense_terms(x: Features, terms: np.ndarray) -> np.ndarray:
    """A copy of some terms, by rows."""
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x.T[terms], dtype=float)
    return np.ascontiguousarray(x[:, terms].T.toarray(), dtype=float)
