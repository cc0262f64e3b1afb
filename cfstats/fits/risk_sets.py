"""Who is at risk at each event time, and sums over those rows."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..inference.linear.matrix import CACHED_NUMBERS, Matrix, dense
from ..inference.linear.sparse import Part, is_dense

LONG = 2**15  # rows from which a term at a time is quicker than transposing the design
RUN = 16  # times whose running sums are found apart


class Ranks(NamedTuple):
    """Times as positions among their distinct values, so that they are sorted only once."""

    levels: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, times: np.ndarray) -> Ranks:
        if times.max() <= len(times) and np.array_equal(whole := times.astype(np.intp), times):
            return cls(np.arange(whole.max() + 1.0), whole)  # such as days, which need no sorting
        return cls(*np.unique(times, return_inverse=True))

    def among(self, times: np.ndarray, before: bool = False) -> np.ndarray:
        """For each level, the count of some sorted `times` up to it, or `before` it."""
        places = np.searchsorted(self.levels, times, side="right" if before else "left")
        return np.bincount(places, minlength=len(self.levels) + 1)[:-1].cumsum()


class RiskSets:
    """The `rows` that are ever at risk. Their `reach` is the count of `times` up to the last such.

    `start` counts the times before each one's entry. `event` marks the rows that fail at their last
    time, and `tied` those and any that fail there of another cause.
    """

    def __init__(
        self,
        rows: np.ndarray,
        time: Ranks,
        event: np.ndarray,
        entry: np.ndarray | None = None,
        others: np.ndarray | None = None,
        *,
        last: bool = False,
    ) -> None:
        """The columns cover every row. If this event comes `last`, others leave first at a tie."""
        codes, event, counted = time.codes[rows], event[rows], np.zeros(len(time.levels), bool)
        counted[codes.compress(event)] = True
        self.times, at_one = time.levels.compress(counted), counted[codes]
        reach = counted.cumsum(dtype=np.int32)[codes] - (last and at_one & ~event)
        start = None if entry is None else np.searchsorted(self.times, entry[rows], side="right")
        kept = reach > (0 if start is None else start)
        self.rows, self.reach = rows[kept], reach[kept].astype(np.intp)
        self.tied = self.event = 1.0 * event[kept]
        if others is not None and np.any((more := others[rows] & at_one) > event):
            self.tied = 1.0 * (event | more)[kept]
        self.start = None if start is None else start[kept]
        self.size = len(self.times)
        self.ties = self.leaving(self.tied).astype(np.intp)

    @cached_property
    def _last(self) -> np.ndarray:
        return self.reach - 1

    def leaving(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows that are at risk for the last time."""
        return tally(self._last, values, self.size)

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows at risk."""
        changes = self.leaving(values)
        if self.start is not None:
            changes -= tally(self.start, values, self.size + 1)[..., 1:]
        return self.since(changes)

    def since(self, changes: np.ndarray, axis: int = -1) -> np.ndarray:
        """Sums over those at risk, from those who leave less those who enter next, in place."""
        _add_along(changes[..., ::-1] if axis == -1 else changes[:, ::-1], axis)
        return changes

    def until(self, by_time: np.ndarray, axis: int = -1) -> np.ndarray:
        """The transpose of `since`. Times are the last axis, or else the second of three."""
        _add_along(by_time, axis)
        return by_time

    def last(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the value at its last time at risk."""
        return by_time.take(self._last, axis=-1, mode="clip")

    def over(self, totals: np.ndarray, rows: slice = slice(None), axis: int = -1) -> np.ndarray:
        """For some rows, the sum over the times at which each is at risk, from its `until`."""
        reached = totals.take(self._last[rows], axis, mode="clip")
        if self.start is not None:
            start = self.start[rows]
            before = totals.take(start - 1, axis, mode="clip")
            reached -= before * ((start > 0)[:, None] if axis == 0 else start > 0)
        return reached

    def accumulate(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the sum over the times at which it is at risk."""
        return self.over(self.until(by_time.copy()))

    def changes(self, mass: np.ndarray, x: Matrix, entries: bool = True) -> ByTime:
        """What `since` takes, for `mass` times each term. Without `entries`, it is `leaving`."""
        from scipy.sparse import csc_array

        places, values = self._last[:, None], mass.T
        if entries and self.start is not None:
            places = np.stack([places, np.maximum(self.start[:, None] - 1, 0)], axis=1)
            values = np.stack([values, values * -1.0 * (self.start[:, None] > 0)], axis=1)
        if len(mass) > 1:
            places = places + self.size * np.arange(len(mass))
        starts = np.arange(0, places.size + 1, places[0].size)
        summing = csc_array(
            (values.ravel(), places.ravel(), starts), (len(mass) * self.size, len(places))
        )

        def summed(part: Part) -> Part:
            if is_dense(part) and len(mass) == 1 and x.count > LONG:
                return np.array([summing @ term for term in part]).T
            return summing @ part.T

        return ByTime([summed(part) for part in x.parts], len(mass))

    def thinned(self, step: int) -> RiskSets:
        """Those of one in so many of the rows, which are counted among these."""
        time = Ranks(np.arange(self.size + 1.0), self.reach)
        return RiskSets(np.arange(0, len(self.rows), step), time, self.event > 0, self.start)

    @property
    def heavily_tied(self) -> bool:
        """Whether ties would bias Breslow's cumulative hazard by a tenth of its standard error."""
        if self.ties.max(initial=0) < 2:
            return False
        at_risk, count = self.at_risk(np.ones(len(self.rows))), self.leaving(self.event)
        bias = np.sum(count * (self.ties - 1) / at_risk**2) / 2
        return bool(bias > 0.1 * np.sqrt(np.sum(count / at_risk**2)))


class Snapshots(RiskSets):
    """Rows that stand for a group at one time only: at each time, its failures and its others."""

    def __init__(self, groups: int, ties: np.ndarray) -> None:
        self.reach = np.repeat(np.arange(1, len(ties) + 1), 2 * groups)
        self.start, self.size, self.ties = None, len(ties), ties
        self.event = self.tied = np.resize([1.0, 0.0], len(self.reach))

    def since(self, changes: np.ndarray, axis: int = -1) -> np.ndarray:
        return changes

    until = since  # type: ignore[assignment]


class ByTime:
    """Sums of each term at each time, for each replicate. Those of sparse terms stay sparse."""

    def __init__(self, parts: list[Part], replicates: int) -> None:
        self.parts, self.starts = parts, running(np.array([part.shape[1] for part in parts]))
        self.shape = replicates, parts[0].shape[0] // replicates, -1

    def predict(self, directions: np.ndarray | slice) -> np.ndarray:
        """(replicates, times, directions). A slice stands for those terms themselves."""
        if isinstance(some := directions, slice):
            out = np.empty((self.parts[0].shape[0], len(range(self.starts[-1])[some])))
            for part, shift in zip(self.parts, self.starts - some.start, strict=False):
                own = part[:, max(-shift, 0) : max(out.shape[1] - shift, 0)]
                out[:, max(shift, 0) :][:, : own.shape[1]] = dense(own)
            return out.reshape(self.shape)
        each = np.hsplit(some, self.starts[1:])
        first, *rest = (part @ own.T for part, own in zip(self.parts, each, strict=False))
        for more in rest:
            first += more
        return first.reshape(self.shape)

    def cross(self, columns: np.ndarray) -> np.ndarray:
        """(replicates, times, columns) -> (replicates, terms, columns)."""
        count, size, _ = self.shape

        def of(part: Part) -> np.ndarray:
            if isinstance(part, np.ndarray):
                return part.reshape(count, size, part.shape[1]).swapaxes(1, 2) @ columns
            each = [part] if count == 1 else (part[j * size : (j + 1) * size] for j in range(count))
            return np.array([own.T @ column for own, column in zip(each, columns, strict=True)])

        return np.concatenate([of(part) for part in self.parts], axis=1)


def _add_along(values: np.ndarray, axis: int) -> None:
    """A running sum in place. numpy's own adds one number at a time, where this adds many."""
    if axis == -1 or values.size < CACHED_NUMBERS or values.shape[1] < 4 * RUN:
        values.cumsum(axis, out=values)
        return
    for step in range(1, RUN):  # within each run
        values[:, step::RUN] += values[:, step - 1 : -1 : RUN]
    _add_along(ends := values[:, RUN - 1 :: RUN], axis)
    for step in range(RUN - 1):
        later = values[:, RUN + step :: RUN]
        later += ends[:, : later.shape[1]]


def running(values: np.ndarray) -> np.ndarray:
    """The running sum along the last axis, after a zero."""
    total = np.zeros((*values.shape[:-1], values.shape[-1] + 1), dtype=values.dtype)
    np.cumsum(values, axis=-1, out=total[..., 1:])
    return total


def from_the_end(values: np.ndarray) -> np.ndarray:
    """The sum of each value and all that follow it along the last axis."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def tally(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The sum of `values` at each `index`, along the last axis."""
    if values.size == len(index):
        return np.bincount(index, values.ravel(), size).reshape(*values.shape[:-1], size)
    sums = [np.bincount(index, row, size) for row in values.reshape(-1, len(index))]
    return np.array(sums).reshape(*values.shape[:-1], size)
