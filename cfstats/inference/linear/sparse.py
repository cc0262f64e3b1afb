"""Products of two parts of a design, of which either may be sparse.

A sparse part is a `scipy.sparse.csc_array` of terms by rows, so each row's entries are together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csc_array

    from .pairs import Entries

Part: TypeAlias = "np.ndarray | csc_array"
HELD_NUMBERS = 2**22  # the most numbers in a batch of columns
FEWEST_LEVELS = 24  # of a category that is held sparse
LEAST_WORK = 2e7  # rows times levels squared, below which dense products are as quick
LEAST_PAIRED_WORK = 2e8  # the same for terms that share rows, which repays importing numba
LARGEST_SHARE = 1 / 8  # of the rows, in which a sparse term is not zero


def repays(terms: int, rows: int, exclusive: bool) -> bool:
    """Whether so many terms that are mostly zero are better held sparse."""
    least = LEAST_WORK if exclusive else LEAST_PAIRED_WORK
    return terms >= FEWEST_LEVELS and rows * terms**2 >= least


def is_dense(part: Part) -> bool:
    return isinstance(part, np.ndarray)


def is_exclusive(part: Part) -> bool:
    """Whether the part is sparse with at most one term in a row, as the levels of a category."""
    return not isinstance(part, np.ndarray) and np.diff(part.indptr).max(initial=0) <= 1


def from_entries(
    values: np.ndarray, terms: np.ndarray, rows: np.ndarray, shape: tuple[int, int]
) -> csc_array:
    """A sparse part. Values in the same place are summed."""
    from scipy.sparse import csc_array

    places = terms.astype(np.int32, copy=False), rows.astype(np.int32, copy=False)
    return csc_array((values.astype(float, copy=False), places), shape=shape)


def from_columns(columns: Sequence[np.ndarray]) -> csc_array:
    """A sparse part with these terms."""
    rows = [np.flatnonzero(column != 0) for column in columns]
    values = np.concatenate([column.take(own) for column, own in zip(columns, rows, strict=True)])
    terms = np.arange(len(rows)).repeat([len(own) for own in rows])
    return from_entries(values, terms, np.concatenate(rows), (len(rows), len(columns[0])))


def indicators(codes: np.ndarray) -> Part:
    """A term for each code from 0, sparse if there are many."""
    shape = int(codes.max()) + 1, len(codes)
    if not repays(*shape, exclusive=True):
        return np.eye(shape[0])[:, codes]
    return from_entries(np.ones(len(codes)), codes, np.arange(len(codes)), shape)


def stacked(parts: Sequence[Part]) -> Part:
    """The terms of one part after those of another. They are sparse if any is."""
    if all(map(is_dense, parts)):
        return np.vstack(parts)
    from scipy.sparse import csc_array, vstack

    whole = vstack([csc_array(part) for part in parts], "csc")
    whole.eliminate_zeros()
    return whole


def rows_of(part: csc_array) -> np.ndarray:
    """The row of each entry."""
    return np.arange(part.shape[1]).repeat(np.diff(part.indptr))


def with_values(part: csc_array, values: np.ndarray) -> csc_array:
    return type(part)((values, part.indices, part.indptr), shape=part.shape)


def scaled(part: Part, column: np.ndarray) -> Part:
    """Each row times its number."""
    if isinstance(part, np.ndarray):
        return part * column
    return with_values(part, part.data * column.repeat(np.diff(part.indptr)))


def interacted(part: Part, columns: Sequence[np.ndarray]) -> Part:
    """What spans the part and its products with each column.

    Indicators of groups split it instead, which keeps a category to one term in a row.
    """
    if not len(columns):
        return part
    rest = 1 - np.sum(columns, axis=0)
    split = all(np.all((own == 0) | (own == 1)) for own in (rest, *columns))
    return stacked([scaled(part, rest) if split else part, *(scaled(part, c) for c in columns)])


def batches(count: int, rows: int) -> Iterator[slice]:
    """Cut `count` columns of so many rows into batches of bounded size."""
    step = max(HELD_NUMBERS // max(rows, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def squares(part: csc_array, weights: np.ndarray) -> np.ndarray:
    """Each term's sum of squares, for each row of `weights`."""
    return weights @ with_values(part, np.square(part.data)).T


def products(a: Part, b: Part, weights: np.ndarray) -> np.ndarray:
    """a diag(weights) b', where one of them is sparse."""
    if is_dense(a):
        return products(b, a, weights).T
    if is_dense(b):
        out = np.empty((a.shape[0], len(b)))
        singly = a.size <= a.shape[1]  # then turning b over would cost more than it saves
        for some in range(len(b)) if singly else batches(len(b), len(weights)):
            out[:, some] = a @ (b[some] * weights).T
        return out
    if a is b and is_exclusive(a):
        return np.diag(squares(a, weights))
    from .pairs import fill_products

    out = np.zeros((a.shape[0], b.shape[0]))
    fill_products(_entries(a), _entries(b), np.array(weights, dtype=float), a is b, out)
    return out


@dataclass(frozen=True, eq=False)
class Shared:
    """Gives each row of x the weighted sum of the rows of y in its own unit."""

    of_x: np.ndarray
    of_y: np.ndarray
    count: int
    weights: np.ndarray

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        totals = [np.bincount(self.of_y, own * self.weights, self.count) for own in columns]
        return np.take(totals, self.of_x, axis=1)

    def totals(self, y: csc_array) -> csc_array:
        """(terms, units)."""
        rows = rows_of(y)
        values, shape = y.data * self.weights[rows], (y.shape[0], self.count)
        return from_entries(values, y.indices, self.of_y[rows], shape)

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.of_x, kind="stable")


def forms(
    x: Part, middle: np.ndarray, y: Part, shared: Shared | None = None, symmetric: bool = False
) -> np.ndarray:
    """x' M y on each row of x, where y is the same row, or what `shared` gives it."""
    if is_dense(x) or is_dense(y):
        if is_dense(y):
            return factored_forms(x, middle, y, None, shared)
        return factored_forms(x, None, y, middle.T, shared)
    from .pairs import fill_forms

    out, half = np.empty(x.shape[1]), symmetric and shared is None
    order = partners = np.arange(len(out))
    if shared is not None:
        y, order, partners = shared.totals(y), shared.order, shared.of_x.astype(np.intp)
    fill_forms(_entries(x), _entries(y), np.ascontiguousarray(middle), order, partners, half, out)
    return out


def factored_forms(
    x: Part, left: np.ndarray | None, y: Part, right: np.ndarray | None, shared: Shared | None
) -> np.ndarray:
    """`forms` with M = left right', where None is the identity."""
    out, rank = np.zeros(x.shape[1]), x.shape[0] if left is None else left.shape[1]
    for some in batches(rank, max(x.shape[1], y.shape[1])):
        ours = x[some] if left is None else left[:, some].T @ x
        theirs = y[some] if right is None else right[:, some].T @ y
        out += np.einsum("pn,pn->n", ours, theirs if shared is None else shared(theirs))
    return out


def diagonal_forms(
    x: csc_array, diagonal: np.ndarray, y: csc_array, shared: Shared | None
) -> np.ndarray:
    """`forms` with a diagonal M."""
    if shared is None:
        return diagonal @ (with_values(x, np.square(x.data)) if x is y else x * y)
    if not x.nnz:
        return np.zeros(x.shape[1])
    theirs = np.ravel(shared.totals(y)[x.indices.astype(np.intp), shared.of_x[rows_of(x)]])
    return diagonal @ with_values(x, x.data * theirs)


def _entries(part: csc_array) -> Entries:
    """Unsigned, which spares numba its check for negative indices."""
    part.sort_indices()
    starts, terms = (own.astype(np.int32, copy=False) for own in (part.indptr, part.indices))
    return starts.view(np.uint32), terms.view(np.uint32), part.data
