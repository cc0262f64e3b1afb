"""An information matrix X diag(w) X', and its inverse.

A category's levels share no row, so their block is a diagonal D. With C its border and E the corner
of the other terms, the levels are eliminated through U = C / D and the Schur complement E - C' U.
With S the inverse of that, the whole inverse is

    [ 1 / D + U S U'    -U S ]
    [ -S U'              S   ]

Without such a category, D and C are empty.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack, lu_factor, lu_solve

from ...parallel import factoring
from .matrix import EVERY_ROW, ZERO, Matrix, Rows, split_space
from .sparse import Shared, diagonal_forms, factored_forms, forms, is_exclusive, products, squares

NONE = slice(-1, -1)  # which is not the place of any part, even an empty one
LARGE = 48  # terms from which a factorization is worth keeping
PROBES = 3


@dataclass(eq=False)
class Information:
    """For each replicate. `apart` is where the category's levels lie among the terms."""

    corner: np.ndarray  # (replicates, others, others)
    border: np.ndarray | None = None  # (replicates, levels, others)
    diagonal: np.ndarray | None = None  # (replicates, levels)
    apart: slice | None = None

    @classmethod
    def of(cls, x: Matrix, weights: np.ndarray) -> Information:
        """For each row of `weights`."""
        found = [j for j, part in enumerate(x.parts) if is_exclusive(part)]
        if not found or len(x.parts) == 1:
            return cls(x.gram(weights))
        widest = max(found, key=lambda j: x.parts[j].shape[0])
        levels, others = x.parts[widest], Matrix(*x.parts[:widest], *x.parts[widest + 1 :])
        corner = others.gram(weights)
        border = np.empty((len(weights), levels.shape[0], others.size))
        for own, w in zip(border, weights, strict=True):
            for span, part in zip(others.spans, others.parts, strict=True):
                own[:, span] = products(levels, part, w)
        return cls(corner, border, squares(levels, weights), x.spans[widest])

    @property
    def scale(self) -> np.ndarray:
        """The mean of each replicate's diagonal."""
        trace, size = np.einsum("bii->b", self.corner), self.corner.shape[1]
        if self.diagonal is not None:
            trace, size = trace + self.diagonal.sum(axis=1), size + self.diagonal.shape[1]
        return np.abs(trace) / max(size, 1)

    def reset(self, which: np.ndarray) -> None:
        """Make these replicates' matrices the identity."""
        self.corner[which] = np.eye(self.corner.shape[1])
        if self.border is not None and self.diagonal is not None:
            self.border[which], self.diagonal[which] = 0, 1

    def solver(self, ridge: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Solves for sides of (replicates, terms, columns), with a ridge for each replicate."""
        corner = self.corner.copy()
        np.einsum("bii->bi", corner)[:] += ridge[:, None]
        if self.border is None or self.diagonal is None or (apart := self.apart) is None:
            return _solver(corner)
        diagonal = (self.diagonal + ridge[:, None])[:, :, None]
        ratio = self.border / diagonal
        solve = _solver(corner - self.border.swapaxes(1, 2) @ ratio)

        def eliminated(sides: np.ndarray) -> np.ndarray:
            own = sides[:, apart]
            others = solve(np.delete(sides, apart, axis=1) - ratio.swapaxes(1, 2) @ own)
            return _among(others, own / diagonal - ratio @ others, apart)

        return eliminated

    def inverse(self, replicate: int = 0) -> Inverse:
        """One replicate's inverse, in the directions that its rows determine."""
        corner = self.corner[replicate]
        if self.border is None or self.diagonal is None or self.apart is None:
            return Inverse(*_split(corner))
        border, diagonal = self.border[replicate], self.diagonal[replicate]
        largest = max(np.abs(diagonal).max(), np.abs(corner).max(initial=0))
        known = np.abs(diagonal) > ZERO * largest
        reciprocal = known / np.where(known, diagonal, 1)
        ratio = border * reciprocal[:, None]
        return Inverse(*_split(corner - border.T @ ratio, largest), ratio, reciprocal, self.apart)


class Inverse:
    """A generalized inverse: S, the null space of what S inverts, and any U and 1 / D."""

    def __init__(
        self,
        corner: np.ndarray,
        null: np.ndarray | None = None,
        ratio: np.ndarray | None = None,
        reciprocal: np.ndarray | None = None,
        apart: slice = NONE,
    ) -> None:
        self.corner, self.apart = corner, apart
        self._null = corner[:, :0] if null is None else null
        self.ratio = corner[:0] if ratio is None else ratio
        self.reciprocal = np.empty(0) if reciprocal is None else reciprocal
        self.size = len(corner) + len(self.reciprocal)

    @property
    def rank(self) -> int:
        return self.size - self._null.shape[1] - int(np.sum(self.reciprocal == 0))

    @property
    def null(self) -> np.ndarray:
        """(directions, terms): those that the rows say nothing about, but for empty levels."""
        return _among(self._null.T, -self._null.T @ self.ratio.T, self.apart)

    def leaves_open(self, design: Matrix) -> np.ndarray:
        """The rows of a design that reach into any undetermined direction.

        A few random mixtures of those directions stand for them all.
        """
        if self.rank == self.size:
            return np.zeros(design.count, dtype=bool)
        mixtures = np.random.default_rng(0).standard_normal((PROBES, self.size))
        probes = mixtures[:, : self._null.shape[1]] @ self.null
        probes[:, self.apart] += mixtures[:, self.apart] * (self.reciprocal == 0)
        return np.abs(design.predict(probes)).max(axis=0) > 1e-3

    def solve(self, sides: np.ndarray, /) -> np.ndarray:
        """Each row of `sides` times the inverse."""
        if self.apart == NONE:
            return sides @ self.corner
        own = sides[:, self.apart]
        others = (np.delete(sides, self.apart, axis=1) - own @ self.ratio) @ self.corner
        return _among(others, own * self.reciprocal - others @ self.ratio.T, self.apart)

    def block(self, first: slice, second: slice, alike: bool) -> Inverse:
        """The part between the coefficients of two classes of a multinomial model."""
        if len(range(self.size)[first]) == self.size:
            return self
        return Inverse.between(self.corner[first, second], alike)

    @classmethod
    def between(cls, middle: np.ndarray, alike: bool) -> Inverse:
        """Any matrix, for its `forms`. For designs that are `alike`, it must be made symmetric."""
        return cls((middle + middle.T) / 2 if alike else middle)

    @cached_property
    def _border(self) -> np.ndarray:
        return -self.ratio @ self.corner

    def forms(
        self, x: Matrix, y: Matrix, shared: Shared | None = None, rows: Rows = EVERY_ROW
    ) -> np.ndarray:
        """x' B y on `rows`, where y is the same row, or else what `shared` gives the row of x."""
        if shared is None and not (x.is_sparse or y.is_sparse):
            return x.quadratic(self.corner, rows, None if x is y else y)
        same = x is y and shared is None  # and then the lower triangle gives the whole
        x, y = [x.on(rows)] * 2 if same else (x.on(rows), y.on(rows))
        out, levels = np.zeros(x.count), len(self.reciprocal)

        def within(span: slice) -> slice:
            shift = levels * (span.start >= self.apart.stop)
            return slice(span.start - shift, span.stop - shift)

        pairs = (zip(own.spans, own.parts, strict=True) for own in (x, y))
        for (i, a), (j, b) in itertools.product(*pairs):
            if i == j == self.apart and same and is_exclusive(a):
                whole = self.reciprocal - np.einsum("lr,lr->l", self._border, self.ratio)
                out += diagonal_forms(a, whole, a, None)
            elif i == j == self.apart:
                out += diagonal_forms(a, self.reciprocal, b, shared)
                out -= factored_forms(a, self._border, b, self.ratio, shared)
            else:
                if self.apart in (i, j):
                    middle = self._border[:, within(j if i == self.apart else i)]
                    middle = middle if i == self.apart else middle.T
                else:
                    middle = self.corner[within(i), within(j)]
                if not same or i == j:
                    out += forms(a, middle, b, shared, same and i == j)
                elif i.start > j.start:
                    out += 2 * forms(a, middle, b)
        return out


def _among(others: np.ndarray, own: np.ndarray, apart: slice) -> np.ndarray:
    """The levels' values in their place among the others', along the second axis."""
    return np.concatenate([others[:, : apart.start], own, others[:, apart.start :]], axis=1)


def _solver(matrices: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if len(matrices) > 1 or matrices.shape[1] < LARGE:
        return partial(np.linalg.solve, matrices)
    with factoring(matrices.shape[1]):
        factors = lu_factor(matrices[0].T, overwrite_a=True, check_finite=False)

    def solve(sides: np.ndarray) -> np.ndarray:
        with factoring(matrices.shape[1]):
            return lu_solve(factors, sides[0], trans=1, check_finite=False)[None]

    return solve


def _split(matrix: np.ndarray, largest: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """`split_space`. A large matrix needs no eigenvectors if its only gaps are empty terms."""
    if len(matrix) >= LARGE:
        largest = max(largest, np.abs(np.diag(matrix)).max())
        empty = np.flatnonzero(~matrix.any(axis=1))
        filled = matrix.copy()
        filled[empty, empty] = largest
        with factoring(len(matrix)):
            root, failed = lapack.dpotrf(filled.T, overwrite_a=True)
            is_sound = not failed and lapack.dpocon(root, largest)[0] > 100 * ZERO
            half = lapack.dpotri(root, overwrite_c=True)[0] if is_sound else None
        if half is not None:
            half[empty, empty] = 0
            null = np.zeros((len(matrix), len(empty)))
            null[empty, np.arange(len(empty))] = 1
            whole = half.T + half  # the other triangle was cleared by dpotrf
            np.fill_diagonal(whole, half.diagonal())
            return np.ascontiguousarray(whole), null
    return split_space(matrix, largest)
