"""The rows of some results, moved to other times."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..data.records import Records
from ..estimators.cells import Cell, Estimand
from ..estimators.few_clusters import rows_behind
from ..estimators.scope import Scope
from ..inference.run import Found
from ..present.labels import Versus
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from .base import Results
from .origin import Change, Refit


def one_side(side: int, row: Estimand[str]) -> Estimand[str]:
    """The mean under one strategy of a row."""
    return replace(row, cells=(row.cells[side],), what="mean")


@dataclass(eq=False)
class AtTimes:
    """Moves rows to some times. Rows with one follow-up share their outcomes, and so their fits."""

    times: Sequence[float]
    _outcomes: dict[int, list[Outcome]] = field(default_factory=dict)

    def __call__(self, step: int, side: int | None, row: Estimand[str]) -> Estimand[str]:
        """The risk on one `side` of the row, or with None the difference."""
        outcome = row.cells[0].outcome
        assert outcome.follow_up is not None
        if (key := id(outcome.follow_up.recorded)) not in self._outcomes:
            self._outcomes[key] = outcome.at(self.times)
        cells = tuple(replace(cell, outcome=self._outcomes[key][step]) for cell in row.cells)
        moved = replace(row, cells=cells, what="difference")
        return moved if side is None else one_side(side, moved)


@dataclass(frozen=True, eq=False)
class Traced:
    """An `Origin`: each row is one side of a row of other results, or with None both."""

    source: Results
    rows: Sequence[tuple[int, int | None]]
    times: Sequence[float]

    @property
    def records(self) -> Records:
        return self.source.origin.records

    @property
    def scope(self) -> Scope | None:
        scope = self.source.origin.scope
        return scope and replace(scope, horizons=tuple(self.times))

    def cells(self, position: int) -> Sequence[Cell]:
        return _cells(self.source, *self.rows[position])

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        moved = [
            Refit(self.rows[i][0], partial(_then, self.rows[i][1], change), scale)
            for i, change, scale in requests
        ]
        return self.source.origin.refit(moved, bounded)


def _cells(results: Results, position: int, side: int | None) -> Sequence[Cell]:
    cells = results.origin.cells(position)
    return cells if side is None else cells[side :: len(strategies_of(results, position))]


def _then(side: int | None, change: Change, row: Estimand[str]) -> Estimand[str]:
    return change(row if side is None else one_side(side, row))


def strategies_of(results: Results, position: int) -> Sequence[Hashable]:
    label = results.labels[position]["strategy"]
    return label.parts if isinstance(label, Versus) else [label]


def prepared_of(results: Results, position: int | None = None) -> Prepared:
    """The study's rows, or those of them that have the subgroup variable of an estimate."""
    scope, cells = results.origin.scope, () if position is None else results.origin.cells(position)
    assert scope is not None
    return (cells[0].group.prepared if cells else None) or scope.prepared


def follow_up_of(results: Results, position: int | None = None, side: int = 0) -> FollowUp:
    """The study's follow-up, or that under the strategy on one side of an estimate."""
    follow_up = prepared_of(results, position).outcomes[0].follow_up
    assert follow_up is not None
    if position is None:
        return follow_up
    return _cells(results, position, side)[0].policy.censoring(follow_up)


def followed_rows(results: Results, position: int, side: int | None = None) -> list[np.ndarray]:
    """The rows behind an estimate, or one `side` of it, in each of its arms and sources."""
    scope = results.origin.scope
    assert scope is not None
    cells, prepared = _cells(results, position, side), prepared_of(results, position)
    sample = prepared.sample
    arms = (rows_behind(prepared, c, a) & scope.kept for c in cells for a in c.chances)
    return [own for rows in arms for s in (0, 1) if (own := rows & (sample.source == s)).any()]
