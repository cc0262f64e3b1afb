"""The basis of a design with sparse parts: its dense columns orthonormal, and the others scaled."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .basis import COLLINEAR, Basis, strongest
from .information import Information, Inverse
from .matrix import Matrix
from .sparse import batches, squares, with_values

if TYPE_CHECKING:
    from scipy.sparse import csc_array

ILL_CONDITIONED = 1e8  # in the inverse of the moments, past which squaring a design loses too much


class SparseBasis:
    """Keeps the columns that `Basis` would keep, and spans what they span.

    `places` gives the positions in the design of the dense columns, and then of each sparse part's.
    Unless it is `ranked`, no column is compared with a sparse one, as a learner has no need.

    Attributes
    ----------
    matrix : Matrix
    kept : ndarray
        In the order of the design, which is not that of `matrix`.
    is_sound : bool
        Whether the columns are far enough from collinear to be fitted without orthogonalising.
    """

    def __init__(
        self,
        x: np.ndarray,
        parts: Sequence[csc_array],
        places: Sequence[Sequence[int]],
        has_intercept: bool,
        ranked: bool,
    ) -> None:
        self.places, self.count = [np.asarray(own, dtype=np.intp) for own in places], x.shape[1]
        self.size, ones = sum(map(len, places)), np.ones((1, self.count))
        self.lengths = [np.sqrt(squares(part, ones)[0] / self.count) for part in parts]
        self.inverse: Inverse | None = None
        self.has_intercept = has_intercept
        self.is_sound, dropped = True, np.zeros(self.size, dtype=bool)
        while True:
            self.dense = Basis(x * ~dropped[self.places[0], None], has_intercept)
            own = zip(self.lengths, self.places[1:], strict=True)
            self.own = [np.flatnonzero((length > 0) & ~dropped[at]) for length, at in own]
            self.matrix = Matrix(self.dense.matrix, *map(self.scale, range(len(parts)), parts))
            kept = zip(self.places, [self.dense.kept, *self.own], strict=True)
            self.order = np.concatenate([at[own] for at, own in kept])
            if not ranked:
                break
            self.inverse = Information.of(self.matrix, ones / self.count).inverse()
            if not len(null := self.inverse.null):
                self.is_sound = np.abs(self.inverse.corner).max(initial=0) < ILL_CONDITIONED
                break
            left = (self.matrix.predict(null[some]) for some in batches(len(null), self.count))
            if any(np.square(own).mean(axis=1).max() > COLLINEAR**2 for own in left):
                self.is_sound = False
                break
            dropped[dependent(null, self.order)] = True
        self.kept = np.sort(self.order)

    def scale(self, number: int, part: csc_array) -> csc_array:
        """Any rows of one sparse part's columns, in this basis."""
        own, length = self.own[number], self.lengths[number]
        part = part if len(own) == part.shape[0] else part[own]
        return with_values(part, part.data / length[own].take(part.indices))

    @cached_property
    def rotation(self) -> np.ndarray:
        """The matrix that turns a change in the design's columns into one in this basis."""
        first, lengths = len(self.dense.kept), zip(self.lengths, self.own, strict=True)
        out = np.zeros((len(self.order), self.size))
        out[:first, self.places[0]] = self.dense.rotation
        scales = np.concatenate([1 / length[own] for length, own in lengths])
        out[np.arange(first, len(out)), self.order[first:]] = scales
        return out

    def solve(self, moments: np.ndarray) -> np.ndarray:
        """Least squares coefficients, from a column's mean products with the terms."""
        if self.inverse is None:
            return moments * (np.arange(len(self.order)) < len(self.dense.kept))
        return self.inverse.solve(moments)

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Other rows of the same design, given dense, in this basis."""
        first, dense = len(self.dense.kept), self.dense.apply(x[self.places[0]])
        scales = self.rotation[np.arange(first, len(self.order)), self.order[first:]]
        return np.vstack([dense, x[self.order[first:]] * scales[:, None]])

    @property
    def original(self) -> np.ndarray:
        """The matrix that turns coefficients in this basis into those of the kept columns."""
        back = self.rotation.T.copy()
        back[0, : len(self.dense.kept)] -= self.dense.rotation @ self.dense.centre
        return back[self.kept]

    def blame(self, values: np.ndarray) -> list[int]:
        """The original columns that best predict `values`, strongest first."""
        fit = self.matrix.cross(values[None] - values.mean()) / self.count
        fit, first = (fit if self.inverse is None else self.solve(fit))[0], len(self.dense.kept)
        strength, means = np.zeros(self.size), self.matrix.cross(np.ones((1, self.count)))[0]
        strength[self.order] = np.abs(fit) * np.sqrt(np.maximum(1 - (means / self.count) ** 2, 0))
        strength[self.places[0]] = np.abs(fit[:first] @ self.dense.rotation) * self.dense.spread
        strength[: self.has_intercept] = 0  # which only offsets the means of the sparse columns
        return strongest(strength)


def dependent(null: np.ndarray, positions: np.ndarray) -> list[int]:
    """The positions of the columns that are combinations of earlier ones, from the null space."""
    order = np.argsort(-positions)
    null, found = np.linalg.qr(null.T[order])[0].T.copy(), []
    for place in np.flatnonzero(np.abs(null).max(axis=0) > 1e-6):
        sizes = np.abs(null[:, place])
        if len(null) and sizes[pivot := sizes.argmax()] > 1e-6:
            line, null = null[pivot], np.delete(null, pivot, axis=0)
            null -= np.outer(null[:, place] / line[place], line)
            found.append(int(positions[order[place]]))
    return found
