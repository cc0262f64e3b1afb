"""Products with a design matrix, which is always held terms by rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from .dual import Numbers

Column = TypeVar("Column", np.ndarray, Numbers)
Rows: TypeAlias = np.ndarray | slice  # positions, or EVERY_ROW
EVERY_ROW = slice(None)
CACHED_NUMBERS = 2**16  # a block of this many numbers stays in the processor's cache
WIDE = 16  # terms from which halving a product repays its square roots
PAIRED_NUMBERS = 2**20  # the most pairwise products of terms held at once


class Matrix:
    """A design in parts, so that gaining a term never copies the terms that it has."""

    def __init__(self, *parts: np.ndarray) -> None:
        self.parts = parts
        self.size = sum(len(part) for part in parts)

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor of each set of coefficients: (sets, terms) -> (sets, rows)."""
        first, *rest = self.parts
        start = len(first)
        eta = coefficients[:, :start] @ first
        for part in rest:
            weights = coefficients[:, start : start + len(part)]
            eta += weights * part if len(part) == 1 else weights @ part
            start += len(part)
        return eta

    def cross(self, columns: np.ndarray) -> np.ndarray:
        """Each column's product with each term: (columns, rows) -> (columns, terms)."""
        return np.hstack([columns @ part.T for part in self.parts])

    def take(self, rows: Rows) -> np.ndarray:
        """Some rows, as one array."""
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
        out = np.zeros((len(weights), self.size, self.size))
        for place, x in self._pieces(rows):
            for total, w in zip(out, weights[:, place], strict=True):
                if self.size >= WIDE and w.min() >= 0:  # numpy computes half of a square
                    scaled = x * np.sqrt(w)
                    total += scaled @ scaled.T
                else:
                    total += (x * w) @ x.T
        return out

    def quadratic(
        self, middle: np.ndarray, rows: Rows = EVERY_ROW, other: Matrix | None = None
    ) -> np.ndarray:
        """x' M y on each of `rows`, where y is the row of `other`, by default x itself."""
        out = [np.empty(0)]
        for place, x in self._pieces(rows):
            y = x if other is None else other.take(_within(rows, place))
            out.append(np.einsum("pn,pn->n", x, middle @ y))
        return np.concatenate(out)

    def _pieces(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """The design on `rows` a block at a time, each with its place among them."""
        count = self.parts[0].shape[1] if isinstance(rows, slice) else len(rows)
        return ((place, self.take(_within(rows, place))) for place in blocks(count, self.size))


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

    def __init__(self, x: np.ndarray, replicates: int) -> None:
        self.x, size = x, len(x)
        self.pairs: np.ndarray | None = None
        if replicates >= max(size // 2, 4) and size * x.size <= 2 * PAIRED_NUMBERS:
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
            return gram(self.x, weights)
        return (weights @ self.pairs.T).take(self.place, axis=1)


def split_space(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse in the directions that the data determine, and the other directions.

    Designs are orthonormal over the whole study, so an eigenvalue this small is a true zero and
    not a matter of units.
    """
    values, vectors = np.linalg.eigh(information)
    known = np.abs(values) > 1e-11 * np.abs(values).max(initial=0)
    return (vectors[:, known] / values[known]) @ vectors[:, known].T, vectors[:, ~known]
