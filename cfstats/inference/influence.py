"""The stacked sandwich, by forward substitution.

With psi_i the stacked estimating equations of unit i, A_i = -d psi_i / d theta and A their sum,
the unit's influence is

    delta_i = inverse(A - lambda A_i) psi_i          covariance = sum of delta_i delta_i'

Each stage of the stack depends only on earlier ones, so the stages are solved in order: a
stage's right side is its own psi_i plus what the earlier stages `carry` into it. A unit is a row,
or a whole cluster, whose leverage is then that of all its rows together.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from .dual import Dual, Numbers, Quantity, Source, plus, slopes_of, times, value_of
from .linear.matrix import EVERY_ROW, Matrix, Rows, pick
from .linear.sparse import Part, from_entries, rows_of

LEVERAGE = {"HC0": 0.0, "corrected": 0.5, "HC3": 1.0}
LEAST_ROOM = 1e-8  # 1 - lambda h for a row that alone determines a coefficient
Side = tuple[np.ndarray, Matrix, Numbers]


class Units:
    """The independent units: rows, or clusters of rows with codes from 0."""

    def __init__(self, rows: int, cluster: np.ndarray | None = None, count: int = 0) -> None:
        self.rows, self.cluster = rows, cluster
        self.count = count or (rows if cluster is None else int(cluster.max()) + 1)

    def on(self, rows: np.ndarray) -> Units:
        """The same units, for other rows that each belong to one of these."""
        return Units(len(rows), rows if self.cluster is None else self.cluster[rows], self.count)

    @cached_property
    def are_distinct(self) -> bool:
        """Whether these are rows in the order of their units, with at most one in each."""
        return self.cluster is not None and bool(np.all(self.cluster[1:] > self.cluster[:-1]))

    @cached_property
    def _firsts(self) -> np.ndarray | None:
        """Where each unit's rows begin, if every unit has several in one run, and in order."""
        assert self.cluster is not None
        if self.rows < 4 * self.count or np.any(self.cluster[1:] < self.cluster[:-1]):
            return None
        firsts = np.flatnonzero(np.diff(self.cluster, prepend=-1))
        return firsts if len(firsts) == self.count else None

    @cached_property
    def sizes(self) -> np.ndarray:
        """The count of each unit's rows."""
        return self.total(np.ones((1, self.rows)))[0]

    def total(self, values: np.ndarray, rows: Rows = EVERY_ROW) -> np.ndarray:
        """Sum columns that are given on `rows` within each unit: (columns, units)."""
        if self.cluster is None:
            return scatter(values, rows, self.rows)
        if isinstance(rows, slice) and (firsts := self._firsts) is not None:
            return np.add.reduceat(values, firsts, axis=1, dtype=float)
        return add_up(values, self.cluster[rows], self.count)

    def of(self, rows: Rows) -> np.ndarray:
        """The unit of each of `rows`."""
        return (np.arange(self.rows) if self.cluster is None else self.cluster)[rows]

    def spread(self, values: np.ndarray, rows: Rows = EVERY_ROW) -> np.ndarray:
        """Give each of `rows` the value of its unit."""
        return pick(values, rows) if self.cluster is None else pick(values, self.cluster[rows])


def scatter(values: np.ndarray, rows: Rows, count: int) -> np.ndarray:
    """Columns that are given on `rows`, with zeros on the other rows."""
    if isinstance(rows, slice):
        return values
    out = np.zeros((len(values), count))
    for line, own in zip(out, values, strict=True):  # which is quicker than all at once
        line[rows] = own
    return out


def padded(part: Part, rows: Rows, count: int) -> Part:
    """`scatter` for a part of a design."""
    if isinstance(part, np.ndarray):
        return scatter(part, rows, count)
    if isinstance(rows, slice):
        return part
    return from_entries(part.data, part.indices, rows[rows_of(part)], (part.shape[0], count))


def add_up(values: np.ndarray, rows: Rows, count: int) -> np.ndarray:
    """`scatter` where a row may be given several values, which are summed, or is in a slice."""
    if isinstance(rows, slice):
        out = np.zeros((len(values), count))
        out[:, rows] = values
        return out
    if len(values) == 1:
        return np.bincount(rows, values[0], count)[None]
    if np.all(rows[1:] > rows[:-1]):
        return scatter(values, rows, count)
    out = np.empty((len(values), count))
    for line, own in zip(out, values, strict=True):
        line[:] = np.bincount(rows, own, count)
    return out


class Route(NamedTuple):
    """The slopes of a column on other rows, their units, and the way `back` to them."""

    slopes: Mapping[Source, Numbers]
    units: Units
    back: Callable[[np.ndarray], np.ndarray]


class Moved:
    """A column that was made from those of other rows, as a source of error."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        inner = (source for route in routes for source in route.slopes)
        self.depth: int = 1 + max((s.depth for s in inner if isinstance(s, Moved)), default=0)

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        return _carry_back({self: slopes}, {})


class Chained:
    """A stage that may pass its gradients on to earlier ones, which have a lower `order`."""

    _made = itertools.count()

    def __init__(self) -> None:
        self.order = next(self._made)

    def project(
        self, gradients: np.ndarray, block: slice, later: Pending | None = None
    ) -> np.ndarray:
        """As for an `Influence`, but for what it leaves to be projected `later`."""
        raise NotImplementedError


Pending: TypeAlias = dict[Chained, np.ndarray]


def _carry_back(
    waiting: dict[Moved, np.ndarray], fits: dict[Source, np.ndarray], later: Pending | None = None
) -> np.ndarray:
    """`carry` from the latest column or stage to the earliest, so that each is passed once."""
    total: Numbers = 0.0
    while waiting:
        latest = max(waiting, key=attrgetter("depth"))
        outer = waiting.pop(latest)
        for route in latest.routes:
            back = route.back(outer)
            for source, slope in route.slopes.items():
                slopes = times(back, slope)
                if isinstance(source, Scalar):
                    total = total + source.carry(slopes, route.units)
                elif isinstance(source, Moved):
                    waiting[source] = waiting[source] + slopes if source in waiting else slopes
                else:
                    fits[source] = fits[source] + slopes if source in fits else slopes
    predictors = {s: slopes for s, slopes in fits.items() if isinstance(s, Predictor)}
    carried = [source.carry(slopes) for source, slopes in fits.items() if source not in predictors]
    pending = {} if later is None else later
    total = np.asarray(plus([total, *carried, _carry_together(predictors, pending)]))
    while later is None and pending:
        stage = max(pending, key=attrgetter("order"))
        total = total + stage.project(pending.pop(stage), EVERY_ROW, pending)
    return np.asarray(total)


def _carry_together(predictors: Mapping[Predictor, np.ndarray], pending: Pending) -> Numbers:
    """The sum of their `carry`, with one product for each fit, and one total for some rows."""
    gradients: dict[tuple[Influence, int | None], tuple[Predictor, np.ndarray]] = {}
    owns: dict[Units, np.ndarray] = {}
    for source, slopes in predictors.items():
        key, gradient = (source.influence, source.block.start), source.design.cross(slopes)
        gradients[key] = source, gradients[key][1] + gradient if key in gradients else gradient
        if source.influence.sandwich.leverage:
            rows, move = source.own
            own = scatter(pick(slopes, rows) * move, rows, source.units.rows)
            owns[source.units] = (
                np.add(own, owns[source.units], out=own) if source.units in owns else own
            )
    total: Numbers = 0.0
    for source, gradient in gradients.values():
        if isinstance(stage := source.influence, Chained) and source.block == EVERY_ROW:
            pending[stage] = pending.get(stage, 0) + gradient
        else:
            total += stage.project(gradient, source.block)
    for units, own in owns.items():
        total -= units.total(own)
    return total


class Staged:
    """A source that shares stages with others, whose gradients are summed and carried once."""

    def gradients(self, slopes: np.ndarray) -> Mapping[Source, np.ndarray]:
        raise NotImplementedError

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        return plus(stage.carry(own) for stage, own in self.gradients(slopes).items())


@dataclass(frozen=True, eq=False)
class Sandwich:
    """What every stage shares: the units, the sampling weights and lambda."""

    units: Units
    weights: Numbers  # a column, or 1.0 for none
    leverage: float

    def drive(
        self, residual: Quantity, x: Numbers, rows: Rows = EVERY_ROW, later: Pending | None = None
    ) -> np.ndarray:
        """The right side for the equations sum of w x r = 0, with `x` given on `rows`."""
        count = self.units.rows if isinstance(rows, slice) else len(rows)
        weighted = times(x, pick(self.weights, rows))
        side = self.units.total(np.atleast_2d(weighted * pick(value_of(residual), rows)), rows)
        gradients: dict[Source, np.ndarray] = {}
        moved: dict[Moved, np.ndarray] = {}
        fits: dict[Source, np.ndarray] = {}
        for source, slope in slopes_of(residual).items():
            slopes = np.atleast_2d(times(weighted, pick(slope, rows)))
            if slopes.shape != (len(side), count):
                slopes = slopes * np.ones((len(side), count))
            slopes = scatter(slopes, rows, self.units.rows)
            if isinstance(source, Staged):
                for stage, own in source.gradients(slopes).items():
                    gradients[stage] = gradients.get(stage, 0) + own
            elif isinstance(source, Moved):
                moved[source] = slopes
            elif isinstance(source, Scalar):
                side += source.carry(slopes, self.units)
            elif self.units.are_distinct:  # the rows of one period, whose slopes take little room
                fits[source] = slopes
            else:
                side += source.carry(slopes)
        if moved or fits:
            side += _carry_back(moved, fits, later)
        for stage, gradient in gradients.items():
            side += stage.carry(gradient)
        return side

    def scalars(self, residual: Quantity, curvature: np.ndarray) -> list[Scalar]:
        """A stage for each line of `residual`, whose derivative is -`curvature` in each row."""
        pull = np.atleast_2d(times(self.weights, curvature))
        own = self.units.total(pull)[0] if pull.strides[1] else pull[0, 0] * self.units.sizes
        whole = own.sum()
        room = np.maximum(1 - (self.leverage / whole) * own, LEAST_ROOM) if self.leverage else 1.0
        deltas, size = self.drive(residual, 1.0), whole**2 / (own @ own)
        deltas /= whole * room
        return [Scalar(self, delta, size) for delta in deltas]


@dataclass(frozen=True, eq=False)
class Scalar:
    """One estimated number, with each unit's influence on it. A mean has an effective `size`."""

    sandwich: Sandwich
    delta: np.ndarray
    size: float = np.inf

    def carry(self, slopes: np.ndarray, units: Units | None = None) -> np.ndarray:
        own = self.sandwich.leverage * (units or self.sandwich.units).total(slopes)
        return (slopes.sum(axis=1, keepdims=True) - own) * self.delta


class Influence(Protocol):
    """Each unit's influence on a vector of coefficients."""

    sandwich: Sandwich
    by_row: bool  # whether it has `sides_of`

    def project(self, gradients: np.ndarray, block: slice) -> np.ndarray:
        """The influence on combinations of the coefficients: (combinations, units)."""

    def sides_of(self, gradients: np.ndarray, block: slice) -> list[Side]:
        """`project` as a sum, over these, of coefficients times a design times a column."""

    def move(self, design: Matrix, block: slice, units: Units) -> tuple[Rows, np.ndarray]:
        """Where and how far each row's own unit moves that row's linear predictor."""


@dataclass(eq=False)
class Dense:
    """Influence held whole: (coefficients, units)."""

    sandwich: Sandwich
    delta: np.ndarray
    by_row = True

    def project(self, gradients: np.ndarray, block: slice) -> np.ndarray:
        return gradients @ self.delta[block]

    def sides_of(self, gradients: np.ndarray, block: slice) -> list[Side]:
        return [(gradients, Matrix(self.delta[block]), 1.0)]

    def move(self, design: Matrix, block: slice, units: Units) -> tuple[Rows, np.ndarray]:
        if design.is_sparse:
            return EVERY_ROW, design.dot(self.delta[block], units.of(EVERY_ROW))
        return EVERY_ROW, dot(design.take(EVERY_ROW), units.spread(self.delta[block]))


@dataclass(eq=False)
class Predictor:
    """A fitted model's linear predictor on a design, as a source of error."""

    influence: Influence
    design: Matrix
    block: slice
    units: Units  # of the design's rows

    @cached_property
    def own(self) -> tuple[Rows, np.ndarray]:
        """Where and how far each row's own unit moves it, times lambda."""
        rows, move = self.influence.move(self.design, self.block, self.units)
        return rows, self.influence.sandwich.leverage * move

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        sandwich = self.influence.sandwich
        out = self.influence.project(self.design.cross(slopes), self.block)
        if sandwich.leverage:
            rows, move = self.own
            own = pick(slopes, rows) * move
            if self.units.cluster is None:
                out[:, rows] -= own
            else:
                out -= self.units.total(own, rows)
        return out


def collapsed(column: Quantity) -> Quantity:
    """The column with one source for each fit, so that a long product of them stays cheap."""
    designs: dict[tuple[Influence, Units], Matrix] = {}
    for source, slope in slopes_of(column).items():
        assert isinstance(source, Predictor) and source.block == EVERY_ROW
        key, own = (source.influence, source.units), source.design
        if not (isinstance(slope, float) and slope == 1):
            own = own.times(np.broadcast_to(np.ravel(slope), own.count))
        designs[key] = designs[key] + own if key in designs else own
    merged = (Predictor(fit, x, EVERY_ROW, units) for (fit, units), x in designs.items())
    return Dual(value_of(column), dict.fromkeys(merged, 1.0)) if designs else column


def influence_of(estimate: Quantity, units: int) -> np.ndarray:
    """Each unit's influence on a function of estimated numbers, by the delta method."""
    total = np.zeros(units)
    for scalar, slope in _scalars(estimate):
        total += times(scalar.delta, slope if isinstance(slope, float) else np.ravel(slope))
    return total


def size_of(estimate: Quantity) -> float:
    """The effective number of units behind the smallest mean in an estimate."""
    return min((scalar.size for scalar, _ in _scalars(estimate)), default=np.inf)


def _scalars(estimate: Quantity) -> Iterator[tuple[Scalar, Numbers]]:
    for source, slope in slopes_of(estimate).items():
        if not isinstance(source, Scalar):
            raise TypeError("This is a column and not an estimate. Average it with stack.ratio.")
        yield source, slope


def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.einsum("pn,pn->n", x, y)
