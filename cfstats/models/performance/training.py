"""The variance that training adds to a cross-validated estimate.

Each fold trains the models that the others score, so the folds' scores are correlated. With D_jk
the change in the estimate when fold j is predicted without fold k too, less its mean, they add

    sum over j != k of D_jk D_kj

to the variance V that holds for fixed predictions. Its expectation is at most V, and the sum is
kept within [0, V].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ...inference.estimates import Estimates


def inflation(variance: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The factor on each variance, given D_jk and D_kj as (estimates, 2, pairs of folds).

    Where the changes are not known, it is the most that it can be.
    """
    added = 2 * np.sum(changes[:, 0] * changes[:, 1], axis=1)
    share = np.divide(added, variance, out=np.zeros(len(added)), where=variance > 0)
    return 1 + np.clip(np.nan_to_num(share, nan=1), 0, 1)


@dataclass(frozen=True, eq=False)
class Trained(Estimates):
    """Estimates whose errors allow for training. A combination of them gets a term of its own."""

    changes: np.ndarray = field(kw_only=True)
    stretch: np.ndarray = field(kw_only=True)  # of each standard error

    @classmethod
    def of(cls, fixed: Estimates, changes: np.ndarray) -> Trained:
        """From estimates whose errors take the predictions as fixed."""
        stretch = np.sqrt(inflation(fixed.errors**2, changes))
        made = replace(fixed, deviations=fixed.deviations * stretch[:, None])
        return cls(**_fields(made), changes=changes, stretch=stretch)

    @property
    def fixed(self) -> Estimates:
        return Estimates(**_fields(self) | {"deviations": self.deviations / self.stretch[:, None]})

    def take(self, positions: Sequence[int] | np.ndarray) -> Trained:
        index = np.asarray(positions, dtype=np.intp)
        taken = _fields(super().take(index))
        return Trained(**taken, changes=self.changes[index], stretch=self.stretch[index])

    def blend(
        self, own: float | np.ndarray, other: Estimates, its: float | np.ndarray
    ) -> Estimates:
        if not isinstance(other, Trained) or other.changes.shape != self.changes.shape:
            return super().blend(own, other, its)
        changes = np.reshape(own, (-1, 1, 1)) * self.changes
        changes += np.reshape(its, (-1, 1, 1)) * other.changes
        return Trained.of(self.fixed.blend(own, other.fixed, its), changes)

    def linear(self, matrix: np.ndarray) -> Trained:
        used = np.flatnonzero(np.any(matrix != 0, axis=0))
        changes = np.tensordot(matrix[:, used], self.changes[used], 1)
        return Trained.of(self.fixed.linear(matrix), changes)


def _fields(estimates: Estimates) -> dict[str, Any]:
    return {each.name: getattr(estimates, each.name) for each in fields(Estimates)}
