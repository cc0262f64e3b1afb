"""Products with a design matrix, which is always held terms by rows.

A dense design is orthonormal. Sparse parts are only scaled, each term to a mean square of one, so
whatever needs the identity for X X' must find that product.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from ...errors import CfstatsError
from ...limits import DENSE_CELLS, JOINT_TERMS
from ..dual import Numbers
from .sparse import Part, is_dense, products, rows_of, scaled

if TYPE_CHECKING:
    from .information import Inverse

Column = TypeVar("Column", np.ndarray, Numbers)
Rows: TypeAlias = np.ndarray | slice  # positions, or EVERY_ROW
EVERY_ROW = slice(None)
CACHED_NUMBERS = 2**16  # a block of this many numbers stays in the processor's cache
WIDE = 16  # terms from which halving a product repays its square roots
ZERO = 1e-11  # an eigenvalue, as a share of the largest
PAIRED_NUMBERS = 2**20  # the most pairwise products of terms held at once


class Matrix:
    """A design in parts, so that gaining a term never copies the terms that it has."""

    moments: Inverse | None = None  # of the mean of x x', where a sparse basis has found it

    def __init__(self, *parts: Part) -> None:
        self.parts, self.count = parts, parts[0].shape[1]
        self.size = sum(part.shape[0] for part in parts)
        self.is_sparse = not all(map(is_dense, parts))

    @classmethod
    def joined(cls, designs: Sequence[Matrix]) -> Matrix:
        """The rows of one design after those of another with the same parts."""
        if len(designs) == 1:
            return designs[0]
        if not designs[0].is_sparse:
            return cls(np.hstack([design.take(EVERY_ROW) for design in designs]))
        from scipy.sparse import hstack

        alike = zip(*(design.parts for design in designs), strict=True)
        return cls(*(np.hstack(own) if is_dense(own[0]) else hstack(own, "csc") for own in alike))

    @cached_property
    def spans(self) -> list[slice]:
        """Where each part lies among the terms."""
        ends = itertools.accumulate((part.shape[0] for part in self.parts), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def on(self, rows: Rows) -> Matrix:
        """The design of some rows."""
        if not self.is_sparse:
            return Matrix(self.take(rows))
        if isinstance(rows, slice):
            return self if rows == EVERY_ROW else Matrix(*(part[:, rows] for part in self.parts))
        return Matrix(*(pick(p, rows) if is_dense(p) else p[:, rows] for p in self.parts))

    def after(self, first: int) -> Matrix:
        """Without its `first` terms, which are dense, such as the intercept."""
        return Matrix(self.parts[0][first:], *self.parts[1:])

    def times(self, column: np.ndarray) -> Matrix:
        """Each row times its number."""
        return Matrix(*(scaled(part, column) for part in self.parts))

    def __add__(self, other: Matrix) -> Matrix:
        if not self.is_sparse:
            return Matrix(self.take(EVERY_ROW) + other.take(EVERY_ROW))
        return Matrix(*(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor of each set of coefficients: (sets, terms) -> (sets, rows)."""
        first, *rest = self.parts
        start = first.shape[0]
        eta = coefficients[:, :start] @ first
        for part in rest:
            weights = coefficients[:, start : start + part.shape[0]]
            eta += weights * part if part.shape[0] == 1 and is_dense(part) else weights @ part
            start += part.shape[0]
        return eta

    def cross(self, columns: np.ndarray) -> np.ndarray:
        """Each column's product with each term: (columns, rows) -> (columns, terms)."""
        if len(self.parts) == 1:
            return columns @ self.parts[0].T
        return np.hstack([columns @ part.T for part in self.parts])

    def dot(self, coefficients: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Each row's linear predictor by its `own` column of coefficients, (terms, columns)."""
        out = np.zeros(self.count)
        for span, part in zip(self.spans, self.parts, strict=True):
            if isinstance(part, np.ndarray):
                out += np.einsum("pn,pn->n", part, coefficients[span].take(own, axis=1))
            else:
                rows = rows_of(part)
                each = part.data * coefficients[span][part.indices, own[rows]]
                out += np.bincount(rows, each, self.count)
        return out

    def take(self, rows: Rows) -> np.ndarray:
        """Some rows, as one dense array."""
        if self.is_sparse:
            return np.vstack([dense(part) for part in self.on(rows).parts])
        if isinstance(rows, slice):
            taken = [part[:, rows] for part in self.parts]
            return taken[0] if len(taken) == 1 else np.vstack(taken)
        out, start = np.empty((self.size, len(rows))), 0
        for part in self.parts:
            part.take(rows, axis=1, out=out[start : start + len(part)], mode="clip")
            start += len(part)
        return out

    def gram(self, weights: np.ndarray, rows: Rows = EVERY_ROW) -> np.ndarray:
        """X diag(w) X' over `rows`, for each row w of `weights`, which are given on `rows`."""
        check_joint(self.size)
        if self.is_sparse:
            own = self.on(rows)
            each = [own.products(own, w) for w in weights]
            return each[0][None] if len(each) == 1 else np.stack(each)
        out = np.zeros((len(weights), self.size, self.size))
        for place, x in self._pieces(rows):
            for total, w in zip(out, weights[:, place], strict=True):
                if self.size >= WIDE and w.min() >= 0:  # numpy computes half of a square
                    rooted = x * np.sqrt(w)
                    total += rooted @ rooted.T
                else:
                    total += (x * w) @ x.T
        return out

    def products(self, other: Matrix, weights: np.ndarray) -> np.ndarray:
        """X diag(w) Y' for one set of weights, part by part."""
        out = np.empty((self.size, other.size))
        each = (zip(own.spans, own.parts, strict=True) for own in (self, other))
        for (i, a), (j, b) in itertools.product(*each):
            if self is other and j.start < i.start:
                out[i, j] = out[j, i].T
            elif is_dense(a) and is_dense(b):
                out[i, j] = gram(a, weights[None])[0] if a is b else a * weights @ b.T
            else:
                out[i, j] = products(a, b, weights)
        return out

    def quadratic(
        self, middle: np.ndarray, rows: Rows = EVERY_ROW, other: Matrix | None = None
    ) -> np.ndarray:
        """x' M y on each of `rows`, where y is the row of `other`, by default x itself.

        This is for dense designs. `Inverse(M).forms` takes any.
        """
        out = [np.empty(0)]
        for place, x in self._pieces(rows):
            y = x if other is None else other.take(_within(rows, place))
            out.append(np.einsum("pn,pn->n", x, middle @ y))
        return np.concatenate(out)

    def _pieces(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """The design on `rows` a block at a time, each with its place among them."""
        count = self.count if isinstance(rows, slice) else len(rows)
        places = blocks(count, 2 * self.size)  # each block has a product of its own size beside it
        return ((place, self.take(_within(rows, place))) for place in places)


def dense(part: Part) -> np.ndarray:
    """The part as an array, unless that would be past the limit."""
    if isinstance(part, np.ndarray):
        return part
    if part.shape[0] * part.shape[1] > DENSE_CELLS:
        raise CfstatsError(
            f"This step needs every cell of {part.shape[1]:,} rows by {part.shape[0]:,} columns, "
            f"and the limit is {DENSE_CELLS:,} cells. Use fewer terms or levels, or a sample of "
            "the rows."
        )
    return part.toarray(order="C")


def check_joint(terms: int) -> None:
    """Refuse a regression whose information matrix would be too large to solve."""
    if terms > JOINT_TERMS:
        raise CfstatsError(
            f"A regression would solve for {terms:,} coefficients together, and the limit is "
            f'{JOINT_TERMS:,}. For thousands of rare codes, use learners="lasso", and give a '
            "short formula in observed= if outcomes are missing or censored."
        )


def _within(rows: Rows, place: slice) -> Rows:
    return place if isinstance(rows, slice) else rows[place]


def pick(column: Column, rows: Rows) -> Column:
    """Some rows of a column, which may be a constant."""
    if (
        isinstance(rows, slice)
        or isinstance(column, (float, int))
        or column.shape[-1:] in ((), (1,))
    ):
        return column
    return column.take(rows, axis=-1, mode="clip")


def blocks(count: int, width: int, numbers: int = CACHED_NUMBERS) -> Iterator[slice]:
    """Cut `count` rows of `width` numbers each into blocks of bounded size."""
    step = max(numbers // max(width, 1), 1024)
    return (slice(start, start + step) for start in range(0, count, step))


def gram(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X diag(w) X' for each row w of `weights`: (replicates, terms, terms)."""
    return Matrix(x).gram(weights)


class Gram:
    """`gram` for one design and many weights.

    With many replicates, one product of their weights with the pairwise products of the terms
    gives every matrix at once.
    """

    def __init__(self, design: np.ndarray | Matrix, replicates: int) -> None:
        self.design = design = design if isinstance(design, Matrix) else Matrix(design)
        self.pairs: np.ndarray | None = None
        size = design.size
        if replicates >= max(size // 2, 4) and size**2 * design.count <= 2 * PAIRED_NUMBERS:
            x = design.take(EVERY_ROW)
            self.pairs = np.empty((size * (size + 1) // 2, x.shape[1]))
            self.place = np.empty((size, size), dtype=np.intp)
            start = 0
            for term in range(size):
                stop = start + term + 1
                np.multiply(x[: term + 1], x[term], out=self.pairs[start:stop])
                self.place[term, : term + 1] = self.place[: term + 1, term] = range(start, stop)
                start = stop

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        if self.pairs is None:
            return self.design.gram(weights)
        return (weights @ self.pairs.T).take(self.place, axis=1)


def split_space(information: np.ndarray, largest: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The inverse in the directions that the data determine, and the other directions.

    Designs are orthonormal over the whole study, so an eigenvalue this small is a true zero and
    not a matter of units. `largest` is the scale of a greater matrix that this is left from.
    """
    values, vectors = np.linalg.eigh(information)
    known = np.abs(values) > ZERO * np.abs(values).max(initial=largest)
    return (vectors[:, known] / values[known]) @ vectors[:, known].T, vectors[:, ~known]
