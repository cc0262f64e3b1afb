"""Products with a design matrix, which is always held terms by rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

Rows: TypeAlias = np.ndarray | slice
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


def pick(column: Any, rows: Rows) -> Any:
    """Some rows of a column, which may be a constant."""
    if isinstance(rows, slice) or np.ndim(column) == 0 or column.shape[-1] == 1:
        return column
    return column.take(rows, axis=-1, mode="clip")


def blocks(count: int, width: int, numbers: int = CACHED_NUMBERS) -> Iterator[slice]:
    """Cut `count` rows of `width` numbers each into blocks of bounded size."""
    step = max(numbers // max(width, 1), 1024)
    return (slice(start, start + step) for start in range(0, count, step))


def gram(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X diag(w) X' for each row w of `weights`: (replicates, terms, terms)."""
    size, count = x.shape
    out = np.zeros((len(weights), size, size))
    for part in blocks(count, size):
        block = x[:, part]
        for total, w in zip(out, weights[:, part], strict=True):
            if size >= WIDE and w.min() >= 0:  # numpy computes half of a product with itself
                scaled = block * np.sqrt(w)
                total += scaled @ scaled.T
            else:
                total += (block * w) @ block.T
    return out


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
