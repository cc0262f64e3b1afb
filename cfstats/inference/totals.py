"""Many ratios of totals at once, such as one at each threshold or tilt.

A `Family` holds the totals of one column times each of many terms. Any combination of them over
another is a stage of the stack, with the influence that `Stack.ratio` gives it. Here the gradients
of all the totals come from one pass over the rows, and their influence from a second. Each pass
takes a block of rows at a time, so no term is ever held whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from .dual import Dual, Numbers, Quantity, column_of, plus, slopes_of, times, value_of
from .estimates import powers_of
from .influence import LEAST_ROOM, Predictor, Sandwich, Scalar, influence_of, scatter
from .linear.matrix import EVERY_ROW, Matrix, Rows, blocks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# (which terms, which rows) -> their values there, which may have slopes
Lines = Callable[[slice, slice], Quantity]
BLOCK_NUMBERS = 2**18


def within(column: Quantity, place: slice) -> Quantity:
    """A column on a block of its rows."""

    def cut(numbers: Numbers) -> Numbers:
        return numbers if np.shape(numbers)[-1:] in ((), (1,)) else value_of(numbers)[..., place]

    if not isinstance(column, Dual):
        return cut(column)
    return Dual(value_of(cut(column.value)), {s: cut(own) for s, own in column.slopes.items()})


def goes_by_blocks(sandwich: Sandwich, columns: Iterable[Quantity]) -> bool:
    """Whether each row is a unit, whose influence through these columns needs no other row."""
    sources = (source for column in columns for source in slopes_of(column))
    return sandwich.units.cluster is None and all(
        isinstance(s, Predictor) and s.units is sandwich.units and s.influence.by_row
        for s in sources
    )


def _side_by_side(designs: Sequence[tuple[Matrix, Numbers]], place: slice) -> Matrix:
    """Some designs on a block of rows, each times a column, as one."""
    each = [(design, value_of(within(column, place))) for design, column in designs]
    if any(design.is_sparse for design, _ in each):
        parts = ((design.on(place), column) for design, column in each)
        return Matrix(*(p for x, c in parts for p in x.times(c * np.ones(x.count)).parts))
    dense = [(part[:, place], column) for design, column in each for part in design.parts]
    out, start = np.empty((sum(len(x) for x, _ in dense), dense[0][0].shape[1])), 0
    for x, column in dense:
        np.multiply(x, column, out=out[start : (start := start + len(x))])
    return Matrix(out)


class Family:
    """The weighted totals of `column` times each of `count` terms: (terms, replicates, 1)."""

    def __init__(
        self,
        weights: np.ndarray,
        sandwich: Sandwich | None,
        column: Quantity,
        terms: Lines,
        count: int,
    ) -> None:
        self.sandwich, self.column, self.terms, self.count = sandwich, column, terms, count
        self.weighted = weights * value_of(column)
        self.is_quick = sandwich is not None and goes_by_blocks(
            sandwich, [column, terms(slice(1), slice(1))]
        )
        self.slopes = {
            cast(Predictor, source): column_of(times(slope, sandwich.weights))
            for source, slope in slopes_of(column).items()
            if sandwich is not None and self.is_quick
        }
        designs = [(source.design, slope) for source, slope in self.slopes.items()]
        totals, outer = np.zeros((count, len(self.weighted))), np.zeros(1)
        self.inner: dict[Predictor, np.ndarray] = {}  # the gradients through the terms
        for place in blocks(weights.shape[1], max(count, 16), BLOCK_NUMBERS):
            made = terms(EVERY_ROW, place)
            totals += value_of(made) @ self.weighted[:, place].T
            if designs:
                outer = outer + _side_by_side(designs, place).cross(value_of(made))
            for each, slope in slopes_of(made).items() if self.is_quick else ():
                source, slope = cast(Predictor, each), np.broadcast_to(slope, value_of(made).shape)
                gradient = _side_by_side([(source.design, self.weighted[0])], place).cross(slope)
                self.inner[source] = self.inner.get(source, 0) + gradient
        ends = np.cumsum([source.design.size for source in self.slopes], dtype=int)
        self.outer = list(zip(self.slopes, np.hsplit(outer, ends), strict=False))
        self.totals = totals[:, :, None]

    def __getitem__(self, number: int) -> Quantity:
        total = self.totals[number]
        return total if self.sandwich is None else Dual(total, {OneTotal(self, number): 1.0})

    def driver(self) -> Callable[[slice], tuple[np.ndarray, np.ndarray]]:
        """From a block of rows to their `Sandwich.drive` of each total, and the terms there."""
        assert self.sandwich is not None
        own, moves, count = self.weighted[0].copy(), {}, self.sandwich.units.rows
        for source in {**self.slopes, **self.inner} if self.sandwich.leverage else ():
            rows, move = source.own
            move = scatter(move[None], rows, count)[0]
            if source in self.slopes:
                own -= self.slopes[source] * move
            if source in self.inner:
                moves[source] = move * self.weighted[0]
        gradients = [*self.outer, *self.inner.items()]
        sides = [side for s, g in gradients for side in s.influence.sides_of(g, s.block)]
        designs = [(design, column) for _, design, column in sides]
        steps = np.hstack([np.empty((self.count, 0)), *(step for step, _, _ in sides)])

        def drive(place: slice) -> tuple[np.ndarray, np.ndarray]:
            made = self.terms(EVERY_ROW, place)
            out = value_of(made) * own[place]
            for source, move in moves.items():
                out -= slopes_of(made)[source] * move[place]
            if sides:
                out += _side_by_side(designs, place).predict(steps)
            return out, value_of(made)

        return drive


@dataclass(frozen=True)
class OneTotal:
    """One of a family's totals, in which a `Dual` has a slope until it is divided by another."""

    family: Family
    number: int

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        raise TypeError("This is a total and not an estimate. Divide it with stack.quotient.")


def lines_of(total: Quantity) -> dict[OneTotal, float]:
    """The totals that this is a combination of, with their coefficients."""
    each = ((line, float(np.ravel(slope)[0])) for line, slope in slopes_of(total).items())
    return {cast(OneTotal, line): slope for line, slope in each if slope}


def as_column(total: Quantity) -> Quantity:
    """The whole column that has this total."""
    parts = (
        times(own.family.column, own.family.terms(slice(own.number, own.number + 1), EVERY_ROW), by)
        for own, by in lines_of(total).items()
    )
    return plus([0.0, *parts])


@dataclass(eq=False)
class Quotient:
    """The combinations that are its residual and its mass, each over the whole mass."""

    residual: dict[OneTotal, float]
    mass: dict[OneTotal, float]
    alone: Callable[[], Quantity]  # the same estimate, from whole columns
    units: int

    @cached_property
    def delta(self) -> np.ndarray:
        return influence_of(self.alone(), self.units) if self.residual else np.zeros(self.units)


class Postponed(Scalar):
    """A quotient, whose influence is found with that of the others unless it is needed sooner."""

    quotient: Quotient

    def __init__(self, sandwich: Sandwich, quotient: Quotient, size: float = np.inf) -> None:
        vars(self).update(sandwich=sandwich, quotient=quotient, size=size)

    @property
    def delta(self) -> np.ndarray:
        return self.quotient.delta

    def resized(self, size: float) -> Postponed:
        return Postponed(self.sandwich, self.quotient, size)


class Waiting:
    """Finds the `influence` of estimates, together for those that are of the same families.

    Of estimates that are wanted `apart`, it keeps only the `powers_of` that.
    """

    def __init__(self, count: int, sandwich: Sandwich, apart: bool) -> None:
        self.units, self.leverage, self.apart = sandwich.units.count, sandwich.leverage, apart
        self.influence = np.zeros((count, 3)) if apart else np.empty((count, self.units))
        self.estimates: dict[int, list[tuple[Quotient, float]]] = {}
        self.starts: dict[Family, int] = {}  # of each family's lines, among those of them all

    def add(self, position: int, estimate: Quantity) -> None:
        later = [
            (source.quotient, float(np.ravel(slope)[0]))
            for source, slope in slopes_of(estimate).items()
            if isinstance(source, Postponed) and "delta" not in vars(source.quotient)
        ]
        if not later or len(later) < len(slopes_of(estimate)):
            own = influence_of(estimate, self.units)[None]
            return self._put(slice(position, position + 1), EVERY_ROW, own)
        families = {line.family: 0 for own, _ in later for line in own.residual | own.mass}
        if self.starts.keys().isdisjoint(families):
            self.finish()
        self.estimates[position] = later
        for family in families:
            self.starts.setdefault(family, sum(each.count for each in self.starts))

    def finish(self) -> None:
        if not self.estimates:
            return
        positions, each = np.array(list(self.estimates)), list(self.estimates.values())
        masses = {tuple(own.mass.items()): own.mass for listed in each for own, _ in listed}
        number = {key: i for i, key in enumerate(masses)}
        layers = []  # each estimate's first quotient, then its second, and so on
        for depth in range(max(map(len, each))):
            layer = [listed[depth] if depth < len(listed) else (listed[0][0], 0) for listed in each]
            rows = [{line: by * c for line, c in own.residual.items()} for own, by in layer]
            rooms = np.array([number[tuple(own.mass.items())] for own, _ in layer])
            layers.append((self._matrix(rows), rooms if np.ptp(rooms) else rooms[:1]))
        shares = self._matrix(list(masses.values())) * self.leverage
        used = np.unique(shares.indices)
        shares = shares[:, used]
        of_mass = [used[(used >= at) & (used < at + f.count)] - at for f, at in self.starts.items()]
        drivers, width = [f.driver() for f in self.starts], max(f.count for f in self.starts)
        in_a_run = bool(np.all(np.diff(positions) == 1))
        at = slice(positions[0], positions[-1] + 1) if in_a_run else positions
        for place in blocks(self.units, max(width, 16), BLOCK_NUMBERS):
            drives, terms = zip(*(drive(place) for drive in drivers), strict=True)
            stacked, parts = np.vstack(drives), zip(self.starts, terms, of_mass, strict=True)
            deltas = [residuals @ stacked for residuals, _ in layers]
            if self.leverage:
                own = shares @ np.vstack([t[i] * f.weighted[:, place] for f, t, i in parts])
                stretch = 1 / np.maximum(1 - own, LEAST_ROOM)
                for (_, rooms), part in zip(layers, deltas, strict=True):
                    part *= stretch[rooms]
            self._put(at, place, plus(deltas))
        self.estimates, self.starts = {}, {}

    def _put(self, at: Rows, place: slice, deltas: np.ndarray) -> None:
        if self.apart:
            self.influence[at] += powers_of(deltas)
        else:
            self.influence[at, place] = deltas

    def _matrix(self, rows: Sequence[Mapping[OneTotal, float]]) -> csr_array:
        from scipy.sparse import csr_array

        places = [self.starts[line.family] + line.number for row in rows for line in row]
        parts = [c for row in rows for c in row.values()], places, np.cumsum([0, *map(len, rows)])
        return csr_array(parts, (len(rows), sum(f.count for f in self.starts)), dtype=float)
