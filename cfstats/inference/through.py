"""Columns that cross rows: y = M x, for a fixed sparse M that stays within units.

A sum with slopes s in y has slopes s M in x, and each unit keeps its own rows, so the errors are
those of the whole stack. A cumulative product is `exp(through(cumulative(...), log(x)))`, with
any indicators multiplied in afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..errors import CfstatsError
from .dual import Dual, Numbers, Quantity, Source, plus, times, value_of
from .influence import Units


class RowMap:
    """A square matrix that makes each row from rows of its own unit, in the analysis's `units`."""

    def __init__(self, matrix: sparse.sparray, units: Units) -> None:
        self.matrix, self.units = sparse.csr_array(matrix, dtype=float), units
        if self.matrix.shape != (units.rows, units.rows):
            raise CfstatsError(
                f"A map of {units.rows:,} rows must be square, with a row and a column for each, "
                f"and this one has shape {self.matrix.shape}. Copy or drop rows before mapping."
            )
        to, of = self.matrix.nonzero()
        unit = np.arange(units.rows) if units.cluster is None else units.cluster
        if len(crossing := np.flatnonzero(unit[to] != unit[of])):
            raise CfstatsError(
                f"A map must stay within units, and this one makes row {to[crossing[0]]} from row "
                f"{of[crossing[0]]} of another unit. Put all of a person's rows in one unit."
            )


@dataclass(frozen=True, eq=False)
class Through:
    """A mapped column as a source of error, given the slopes of the column before the map."""

    inner: Mapping[Source, Numbers]
    map: RowMap

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        back = slopes @ self.map.matrix
        carried = plus(source.carry(times(back, slope)) for source, slope in self.inner.items())
        if carried.shape[1] != self.map.units.count:
            raise CfstatsError(
                f"A map was made for {self.map.units.count:,} units, and the errors are for "
                f"{carried.shape[1]:,}. Give both the same units."
            )
        return carried


def through(map: RowMap, column: Quantity) -> Quantity:
    """The map applied to a column, or to each replicate of it. A constant stands for a column."""
    value = value_of(column)
    value = np.broadcast_to(value, (*value.shape[:-1], map.units.rows))
    value = np.ascontiguousarray((map.matrix @ value.T).T)
    return Dual(value, {Through(column.slopes, map): 1.0}) if isinstance(column, Dual) else value


def cumulative(person: np.ndarray, period: np.ndarray, units: Units) -> RowMap:
    """The sum over a person's rows up to and including this period. Rows may be in any order."""
    order, earlier = _histories(person, period)
    to = np.repeat(np.arange(len(order)), earlier + 1)
    back = np.arange(len(to)) - np.searchsorted(to, to)
    return _copies(order[to], order[to - back], len(order), units)


def lag(person: np.ndarray, period: np.ndarray, units: Units) -> RowMap:
    """The value on the person's previous row, however long ago, and zero on their first."""
    order, earlier = _histories(person, period)
    to = np.flatnonzero(earlier)
    return _copies(order[to], order[to - 1], len(order), units)


def _histories(person: np.ndarray, period: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows by person and then period, and the count of the person's rows before each."""
    order = np.lexsort((period, person))
    person, period = person[order], period[order]
    if len(tied := np.flatnonzero((person[1:] == person[:-1]) & ~(period[1:] > period[:-1]))):
        raise CfstatsError(
            f"Person {person[tied[0]]} has a repeated or missing period ({period[tied[0] + 1]}), "
            "so their rows have no order. Keep one row for each person and period."
        )
    return order, np.arange(len(order)) - np.searchsorted(person, person)


def _copies(to: np.ndarray, of: np.ndarray, rows: int, units: Units) -> RowMap:
    return RowMap(sparse.coo_array((np.ones(len(to)), (to, of)), shape=(rows, rows)), units)
