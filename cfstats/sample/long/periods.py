"""The periods that follow each time zero, up to the last horizon."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...errors import check_product
from .derived import Derived
from .starts import Starts


@dataclass(frozen=True, eq=False)
class Layers:
    """Rows in order of the periods since time zero, and within a period in order of their starts.

    `edges` has where each period begins, and `previous` each row's position a period earlier.
    """

    start: np.ndarray
    edges: np.ndarray
    previous: np.ndarray

    def span(self, period: int) -> slice:
        return slice(*self.edges[period : period + 2].tolist())

    @cached_property
    def period(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @cached_property
    def steps(self) -> list[tuple[slice, np.ndarray]]:
        """For each period but the first, its rows and the one before each."""
        spans = map(self.span, range(1, len(self.edges) - 1))
        return [(rows, self.previous[rows]) for rows in spans]

    def so_far(self, values: np.ndarray) -> np.ndarray:
        """The product of each row's value and those of its earlier periods."""
        out = values.copy()
        for rows, before in self.steps:
            out[rows] *= out[before]
        return out

    def within(self, rows: np.ndarray) -> Layers:
        """Those at some sorted positions, which must hold the previous row of each."""
        place = np.zeros(len(self.start), dtype=np.intp)
        place[rows] = np.arange(len(rows))
        edges = np.searchsorted(rows, self.edges)
        return Layers(self.start[rows], edges, place[self.previous[rows]])


class PeriodRows:
    """Some rows of the histories, each with a start that it belongs to."""

    def __init__(self, derived: Derived, starts: Starts, rows: np.ndarray, start: np.ndarray):
        self.derived, self.rows, self.start = derived, rows, start
        self.histories = histories = derived.histories
        self.arms, self.arm, self.source = histories.arms, histories.arm[rows], starts.source[start]
        self.zero = starts.rows[start]

    def frame(self, columns: Iterable[Hashable], arm: int | None = None) -> pd.DataFrame:
        """Some columns, of which none may have a gap, perhaps with the current treatment set."""
        columns = list(columns)
        frame = self.derived.frame(columns, self.rows, self.zero, arm)
        if arm is None:
            self.histories.check_complete(frame, columns, self.rows)
        return frame

    def whom(self, rows: np.ndarray) -> str:
        return self.histories.whom(self.rows[rows])


class Periods(PeriodRows):
    """A row for each start and period. Without sequential trials, each is a row of the data.

    Attributes
    ----------
    layers : Layers
    y, free : ndarray
        As in `Histories`.
    asked, seen : ndarray
        Whether the row should have an outcome, and whether it has any that it should.
    once : PeriodRows
        Each row of the data just once, from the person's first time zero on. The models for the
        weights are fitted on those. `place` has each of these rows' position there.
    """

    def __init__(self, derived: Derived, starts: Starts) -> None:
        settings, histories = starts.settings, derived.histories
        assert settings.horizon is not None
        self.horizon = int(settings.horizon[-1])
        check_product(followed_periods=int(starts.length.sum()))
        layers, previous, edges = [np.arange(starts.count)], [np.arange(starts.count)], [0]
        for period in range(1, self.horizon):
            stay = np.flatnonzero(starts.length[layers[-1]] > period)
            previous.append(edges[-1] + stay)
            edges.append(edges[-1] + len(layers[-1]))
            layers.append(layers[-1][stay])
        start = np.concatenate(layers)
        self.layers = Layers(start, np.array([*edges, len(start)]), np.concatenate(previous))
        super().__init__(derived, starts, starts.rows[start] + self.layers.period, start)
        self.y, self.free = histories.y[self.rows], histories.free[self.rows]
        self.asked = np.isin(self.layers.period + 1, settings.horizon) | settings.outcome.is_event
        self.seen = histories.seen[self.rows] | ~self.asked
        self.once: PeriodRows = self
        self.place = np.arange(len(start))
        if settings.layout.sequential:
            first = np.flatnonzero(np.diff(starts.person, prepend=-1))
            sizes = np.maximum.reduceat(starts.rows + starts.length, first) - starts.rows[first]
            owner = np.repeat(first, sizes)
            rows = starts.rows[owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)
            self.once = PeriodRows(derived, starts, rows, owner)
            place = np.zeros(histories.count, dtype=np.intp)
            place[rows] = np.arange(len(rows))
            self.place = place[self.rows]

    def anywhere(self, mask: np.ndarray) -> np.ndarray:
        """The rows of `once` that are in a mask of these, for any start."""
        found = np.zeros(len(self.once.rows), dtype=bool)
        found[self.place[mask]] = True
        return found
