"""The factors' values on some rows, and the columns that are made of them, dense or sparse."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..inference.linear import sparse
from ..inference.linear.matrix import EVERY_ROW, Rows
from .factors import Factor

if TYPE_CHECKING:
    from scipy.sparse import csc_array

# A column is a product of parts. Each names a factor and picks from its values: all of them (None),
# one column of a basis or one level of a category (an int), or a number for each level (an array).
Pick = int | np.ndarray | None
Part = tuple[int, Pick]
Column = list[Part]


class Nonzero(NamedTuple):
    rows: np.ndarray
    values: np.ndarray


class Values:
    """Of very many factors, those that are mostly zero are held by their other rows alone."""

    def __init__(self, factors: Sequence[Factor], each: Iterable[np.ndarray], count: int) -> None:
        self.factors, self.count = factors, count
        self.held: list[np.ndarray | Nonzero] = []
        many = sparse.repays(len(factors), count, exclusive=False)
        for values in each:
            nonzero = values != 0 if many and values.ndim == 1 else None
            if nonzero is None or np.count_nonzero(nonzero) > sparse.LARGEST_SHARE * count:
                self.held.append(values)
            else:
                (rows,) = nonzero.nonzero()
                self.held.append(Nonzero(rows.astype(np.int32), values[rows]))

    def of(self, factor: int, rows: Rows = EVERY_ROW) -> np.ndarray:
        if not isinstance(held := self.held[factor], Nonzero):
            return held[..., rows]
        if rows is held.rows:
            return held.values
        values = np.zeros(self.count, dtype=held.values.dtype)
        values[held.rows] = held.values
        return values[rows]

    def fill(self, out: np.ndarray, column: Column, rows: Rows = EVERY_ROW) -> np.ndarray:
        """Write a column's numbers on `rows`."""
        out[:] = self._pick(*column[0], rows) if column else 1.0
        for part in column[1:]:
            out *= self._pick(*part, rows)
        return out

    def _pick(self, factor: int, pick: Pick, rows: Rows) -> np.ndarray:
        values = self.of(factor, rows)
        if not isinstance(pick, int):
            return values if pick is None else pick.take(values)
        return values[pick] if self.factors[factor].levels is None else values == pick

    def _marks_level(self, part: Part) -> bool:
        return isinstance(part[1], int) and self.factors[part[0]].levels is not None

    def _support(self, column: Column) -> np.ndarray | None:
        """A few rows, outside which the column is zero."""
        for factor, pick in column:
            keeps_zeros = pick is None or (isinstance(pick, int) and pick > 0)
            if keeps_zeros and isinstance(held := self.held[factor], Nonzero):
                return held.rows
        return None

    def _groups(self, columns: Sequence[Column]) -> list[list[int]]:
        """Positions of columns that differ only in the levels they mark, and so share no row."""
        groups: dict[object, list[int]] = {}
        labelled = [factor.levels is not None for factor in self.factors]
        for position, column in enumerate(columns):
            key = [
                f if labelled[f] and type(pick) is int else (f, _name(pick)) for f, pick in column
            ]
            groups.setdefault(tuple(key), []).append(position)
        return list(groups.values())

    def sparse_sets(self, columns: Sequence[Column]) -> list[list[int]]:
        """Positions of the columns to hold sparse: the largest category, and then any others."""
        if not sparse.repays(len(columns), self.count, exclusive=True):
            return []
        groups, found = sorted(self._groups(columns), key=len), []
        if sparse.repays(len(groups[-1]), self.count, exclusive=True):
            found.append(groups.pop())
        others = sorted(
            position
            for group in groups
            for position in group
            if len(group) * sparse.LARGEST_SHARE >= 1
            or self._support(columns[position]) is not None
        )
        return found + [others] * sparse.repays(len(others), self.count, exclusive=False)

    def sparse(self, columns: Sequence[Column]) -> csc_array:
        """(columns, rows)."""
        entries = []
        for group in self._groups(columns):
            first, rows = columns[group[0]], self._support(columns[group[0]])
            if len(group) == 1 and rows is not None:
                terms = np.full(len(rows), group[0], dtype=np.int32)
                entries.append((self.fill(np.empty(len(rows)), first, rows), terms, rows))
                continue
            marking = [k for k, part in enumerate(first) if self._marks_level(part)]
            shape = [len(self.factors[first[k][0]].levels or ()) for k in marking]
            column_of = np.full(math.prod(shape), -1, dtype=np.int32)
            cells, own = np.zeros(len(group), dtype=np.intp), np.zeros(self.count, dtype=np.intp)
            for k, levels in zip(marking, shape, strict=True):
                cells = cells * levels + np.array([columns[j][k][1] for j in group])
                own = own * levels + self.of(first[k][0])
            column_of[cells] = group
            terms = column_of.take(own)
            values = self.fill(np.empty(self.count), [p for p in first if not self._marks_level(p)])
            rows = np.flatnonzero((terms >= 0) & (values != 0))
            entries.append((values.take(rows), terms.take(rows), rows))
        values, terms, rows = map(np.concatenate, zip(*entries, strict=True))
        return sparse.from_entries(values, terms, rows, (len(columns), self.count))

    def are_finite(self, column: Column) -> bool:
        """Whether every factor of the column is, also in rows where another makes it zero."""
        held = (self.held[factor] for factor, _ in column)
        numbers = (own.values if isinstance(own, Nonzero) else own for own in held)
        return all(own.dtype.kind != "f" or math.isfinite(own.sum()) for own in numbers)


def _name(pick: Pick) -> object:
    return pick.tobytes() if isinstance(pick, np.ndarray) else pick
