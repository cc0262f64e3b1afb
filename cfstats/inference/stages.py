"""The influence on a vector of coefficients, as influence.py defines it.

A unit's own part of A moves its linear predictors by m = x' delta, so with c the curvature

    delta = B (sum over its rows of w x (r + lambda c m) + what earlier stages carry)

`Backward` solves that for m, a number for each row, and finds the influence on a combination g from
the one column x' B g. It serves a first stage on independent rows, and every sparse design. Any
other stage needs as much work for m as for delta itself, and holds that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .dual import Dual, Quantity, Source, column_of, plus, slopes_of, times
from .influence import (
    LEAST_ROOM,
    Chained,
    Dense,
    Influence,
    Pending,
    Predictor,
    Sandwich,
    Side,
    Units,
    dot,
    scatter,
)
from .linear.information import Inverse
from .linear.matrix import EVERY_ROW, Matrix, Rows, pick
from .linear.sparse import HELD_NUMBERS, Shared, batches

MANY_NUMBERS = 2**18
LINKED_NUMBERS = 2**25  # in a matrix of one stage's coefficients by another's
MOST_TERMS = 200  # of the series in lambda


@dataclass(frozen=True)
class Equation:
    """The equations sum of w x r = 0 over `rows`, for one block of a stage's coefficients."""

    design: Matrix
    x: Matrix  # the design on `rows`
    rows: Rows
    residual: Quantity  # r on every row, with its slopes in earlier stages
    curvature: dict[int, np.ndarray]  # on `rows`, -dr / d(linear predictor of each equation)
    block: slice


def stage_of(sandwich: Sandwich, equations: Sequence[Equation], bread: Inverse) -> Influence:
    """The stage of several parameters, given the inverse of their information."""
    first = sandwich.units.cluster is None and not any(slopes_of(e.residual) for e in equations)
    if first or equations[0].x.is_sparse:
        return Backward(sandwich, equations, bread)
    return Dense(sandwich, _forward(sandwich, equations, bread.corner))


class _Series:
    """Terms that shrink by lambda times the largest leverage, so the last two foretell the next."""

    def __init__(self, first: Sequence[np.ndarray]) -> None:
        self.whole = self.size = self._largest(first)

    def ends_at(self, term: Sequence[np.ndarray]) -> bool:
        previous, self.size = self.size, self._largest(term)
        return self.size**2 <= 1e-10 * self.whole * previous

    @staticmethod
    def _largest(term: Sequence[np.ndarray]) -> float:
        return max(max(own.max(initial=0), -own.min(initial=0)) for own in term)


def _pulls(
    sandwich: Sandwich, equations: Sequence[Equation], moves: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """w c m for each equation, on its rows."""
    for e in equations:
        pull = plus(v * moves[other] for other, v in e.curvature.items())
        yield np.asarray(times(pull, pick(sandwich.weights, e.rows)))


def _forward(sandwich: Sandwich, equations: Sequence[Equation], bread: np.ndarray) -> np.ndarray:
    """delta, as the sum over k of (lambda B A_i)^k B side."""
    units, xs = sandwich.units, [e.x.take(EVERY_ROW) for e in equations]
    side = np.zeros((len(bread), units.count))
    for e, x in zip(equations, xs, strict=True):
        side[e.block] += sandwich.drive(e.residual, x, e.rows)
    term = delta = bread @ side
    if not sandwich.leverage:
        return delta
    if len(equations) == 1 and (units.cluster is None or units.are_distinct):
        return _with_own_row(sandwich, equations[0], xs[0], bread, delta)
    within = [WithinUnits(units, x, e.rows) for e, x in zip(equations, xs, strict=True)]
    series = _Series([delta])
    for _ in range(MOST_TERMS):
        moves = [own.predict(term[e.block]) for e, own in zip(equations, within, strict=True)]
        side[:] = 0
        for e, own, pull in zip(equations, within, _pulls(sandwich, equations, moves), strict=True):
            side[e.block] += own.cross(pull)
        term = (sandwich.leverage * bread) @ side
        delta += term
        if series.ends_at([term]):
            break
    return delta


def _with_own_row(
    sandwich: Sandwich, e: Equation, x: np.ndarray, bread: np.ndarray, delta: np.ndarray
) -> np.ndarray:
    """The sum of that series, by Sherman and Morrison, where no unit has two rows."""
    units = e.rows if sandwich.units.cluster is None else sandwich.units.cluster[e.rows]
    reach, own = bread @ x, pick(delta, units)
    pull = sandwich.leverage * e.curvature[0] * pick(sandwich.weights, e.rows)
    reach *= pull * dot(x, own) / np.maximum(1 - pull * dot(x, reach), LEAST_ROOM)
    reach += own
    for line, new in zip(delta, reach, strict=True):
        line[units] = new
    return delta


class WithinUnits:
    """Products of a design on some rows with coefficients that are each unit's own."""

    def __init__(self, units: Units, x: np.ndarray, rows: Rows) -> None:
        self.units, self.x, self.rows, self.sparse = units, x, rows, None
        if units.cluster is not None and MANY_NUMBERS < x.size < 2**31:  # one pass in place of two
            from scipy.sparse import csr_array

            size, count = x.shape
            places = (size * units.cluster[rows]).astype(np.int32).repeat(size).reshape(count, size)
            places += np.arange(size, dtype=np.int32)
            parts = x.T.ravel(), places.ravel(), np.arange(0, x.size + 1, size, dtype=np.int32)
            self.sparse = csr_array(parts, shape=(count, size * units.count))

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        """(terms, units) -> (rows,)."""
        if self.sparse is None:
            return dot(self.x, self.units.spread(coefficients, self.rows))
        return self.sparse @ coefficients.T.ravel()

    def cross(self, column: np.ndarray) -> np.ndarray:
        """(rows,) -> (terms, units)."""
        if self.sparse is None:
            return self.units.total(self.x * column, self.rows)
        return (self.sparse.T @ column).reshape(self.units.count, -1).T


class Backward(Chained):
    """Influence that is never formed. It holds each equation's w (r + lambda c m), on every row."""

    def __init__(self, sandwich: Sandwich, equations: Sequence[Equation], bread: Inverse) -> None:
        super().__init__()
        self.sandwich, self.bread = sandwich, bread
        self.sides = [(e.design, e.rows, e.block) for e in equations]
        self.earlier = [slopes_of(e.residual) for e in equations]
        self.by_row = not any(self.earlier)
        self.reach: dict[tuple[Matrix, int, int], np.ndarray] = {}
        own = [
            times(pick(column_of(e.residual), e.rows), pick(sandwich.weights, e.rows))
            for e in equations
        ]
        if sandwich.leverage:
            own = self._adjusted(equations, own)
        self.residuals = [
            scatter(r[None], e.rows, sandwich.units.rows)[0]
            for e, r in zip(equations, own, strict=True)
        ]

    def _adjusted(self, equations: Sequence[Equation], own: list[np.ndarray]) -> list[np.ndarray]:
        sandwich, units, first = self.sandwich, self.sandwich.units, equations[0]
        carried = [pick(self._carried_move(e.design, e.block, units), e.rows) for e in equations]
        if any(self.earlier):
            pulls = _pulls(sandwich, equations, carried)
            own = [r + sandwich.leverage * pull for r, pull in zip(own, pulls, strict=True)]
        if len(equations) == 1 and units.cluster is None:
            reach = self.reach[first.design, 0, 0] = self.bread.forms(first.x, first.x)
            (hat,) = _pulls(sandwich, equations, [reach])
            return [own[0] / np.maximum(1 - sandwich.leverage * hat, LEAST_ROOM)]
        term, series, xs = own, None, [e.x for e in equations]
        for _ in range(MOST_TERMS):
            moves = [self._move(e.design, e.block, units, term, xs, e) for e in equations]
            term = [sandwich.leverage * pull for pull in _pulls(sandwich, equations, moves)]
            own = [r + more for r, more in zip(own, term, strict=True)]
            if series is None:
                series = _Series(moves)
            elif series.ends_at(moves):
                break
        return own

    def _move(
        self,
        design: Matrix,
        block: slice,
        units: Units,
        residuals: Sequence[np.ndarray],
        xs: Sequence[Matrix] = (),
        only: Equation | None = None,
    ) -> np.ndarray:
        """x' B times its unit's sum of x r, on every row or on those of `only` one equation."""
        rows, x = (EVERY_ROW, design) if only is None else (only.rows, only.x)
        if units.cluster is None and self.sandwich.units.cluster is None:
            out = np.zeros(units.rows)
            for j, ((_, used, _), r) in enumerate(zip(self.sides, residuals, strict=True)):
                out[used] += self._reach(design, block, j) * r
            return pick(out, rows)
        out = np.zeros(x.count)
        for j, ((other, used, its), r) in enumerate(zip(self.sides, residuals, strict=True)):
            shared = Shared(units.of(rows), self.sandwich.units.of(used), units.count, r)
            y = xs[j] if xs else other.on(used)
            out += self.bread.block(block, its, alike=False).forms(x, y, shared)
        return out

    def _reach(self, design: Matrix, block: slice, side: int) -> np.ndarray:
        """x' B y on the rows of one equation, whose design is y."""
        if (found := self.reach.get(key := (design, block.start or 0, side))) is None:
            other, used, its = self.sides[side]
            bread = self.bread.block(block, its, alike=design is other)
            found = bread.forms(design, other, rows=used)
            if any(design is own for own, _, _ in self.sides):
                self.reach[key] = found
        return found

    def _carried(self, steps: np.ndarray, later: Pending | None = None) -> np.ndarray:
        """What earlier stages add to the equations, times each row of `steps`."""
        return plus(
            self.sandwich.drive(
                Dual(np.zeros(1), slopes), pick(design.predict(steps[:, block]), rows), rows, later
            )
            for (design, rows, block), slopes in zip(self.sides, self.earlier, strict=True)
            if slopes
        )

    def _batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some coefficients at a time, with their rows of B."""
        size, units = self.bread.size, self.sandwich.units
        for some in batches(size, max(units.rows, units.count, size)):
            count = len(range(size)[some])
            yield some, self.bread.solve(np.eye(count, size, some.start))

    @cached_property
    def _held(self) -> Dense | None:
        """What earlier stages add to delta, if that takes little room."""
        if not any(self.earlier) or self.bread.size * self.sandwich.units.count > 2 * HELD_NUMBERS:
            return None
        return Dense(self.sandwich, np.vstack([self._carried(b) for _, b in self._batches()]))

    def _is_linked(self, source: Source) -> bool:
        """Whether it is a first stage on the same rows, and not too large to pair with this one."""
        if not (isinstance(source, Predictor) and isinstance(first := source.influence, Backward)):
            return False
        is_small = first.bread.size * self.bread.size <= LINKED_NUMBERS
        is_here = source.units is first.sandwich.units is self.sandwich.units
        return is_small and is_here and not any(first.earlier)

    @cached_property
    def _links(self) -> tuple[dict[Backward, np.ndarray], list[np.ndarray]] | None:
        """If only first stages come before: B G B for each, and what leverage takes from each r."""
        sources = [source for slopes in self.earlier for source in slopes]
        if not (sources and all(map(self._is_linked, sources))):
            return None
        count, gradients, taken = self.sandwich.units.rows, dict[Backward, np.ndarray](), []
        for (design, rows, block), slopes in zip(self.sides, self.earlier, strict=True):
            own = np.zeros(count)
            for source, slope in slopes.items():
                assert isinstance(source, Predictor) and isinstance(source.influence, Backward)
                first, pull = source.influence, np.ravel(slope) * self.sandwich.weights + 0 * own
                whole = gradients.setdefault(first, np.zeros((self.bread.size, first.bread.size)))
                other = source.design.on(rows)
                whole[block, source.block] += design.on(rows).products(other, pull[rows])
                moved, move = source.own
                own[moved] += pull[moved] * move
            taken.append(-own[rows])
        return {k: self.bread.solve(k.bread.solve(g).T).T for k, g in gradients.items()}, taken

    def _linked_move(
        self,
        design: Matrix,
        block: slice,
        units: Units,
        middles: dict[Backward, np.ndarray],
        taken: list[np.ndarray],
    ) -> np.ndarray:
        out = self._move(design, block, units, taken)
        for first, middle in middles.items():
            for (other, used, its), r in zip(first.sides, first.residuals, strict=True):
                alike = units.cluster is None and design is other
                between = Inverse.between(middle[block, its], alike)
                if units.cluster is None:
                    out[used] += between.forms(design, other, rows=used) * r[used]
                else:
                    of_y = self.sandwich.units.of(used)
                    shared = Shared(units.of(EVERY_ROW), of_y, units.count, r[used])
                    out += between.forms(design, other.on(used), shared)
        return out

    def _carried_move(self, design: Matrix, block: slice, units: Units) -> np.ndarray:
        if not any(self.earlier):
            return np.zeros(1)
        if self._links is not None:
            return self._linked_move(design, block, units, *self._links)
        if self._held is not None:
            return self._held.move(design, block, units)[1]
        out, size = np.zeros(units.rows), self.bread.size
        for some, steps in self._batches():
            terms = design.predict(np.eye(len(steps), size, some.start)[:, block])
            out += dot(terms, units.spread(self._carried(steps)))
        return out

    def _in_full(self, gradients: np.ndarray, block: slice) -> np.ndarray:
        if gradients.shape[1] < self.bread.size:
            given, gradients = gradients, np.zeros((len(gradients), self.bread.size))
            gradients[:, block] = given
        return gradients

    def sides_of(self, gradients: np.ndarray, block: slice) -> list[Side]:
        steps = self.bread.solve(self._in_full(gradients, block))
        each = zip(self.sides, self.residuals, strict=True)
        return [(steps[:, its], design, residual) for (design, _, its), residual in each]

    def project(
        self, gradients: np.ndarray, block: slice, later: Pending | None = None
    ) -> np.ndarray:
        gradients = self._in_full(gradients, block)
        steps, parts = self.bread.solve(gradients), []
        for (design, _, its), residual in zip(self.sides, self.residuals, strict=True):
            parts.append(own := design.predict(steps[:, its]))
            own *= residual
        out = self.sandwich.units.total(plus(parts))
        if self.sandwich.leverage and self._links is None and self._held is not None:
            out += self._held.project(gradients, EVERY_ROW)
        elif any(self.earlier):
            out += self._carried(steps, later)
        return out

    def move(self, design: Matrix, block: slice, units: Units) -> tuple[Rows, np.ndarray]:
        own = [pick(r, rows) for r, (_, rows, _) in zip(self.residuals, self.sides, strict=True)]
        if len(own) == 1 and units.cluster is None and not any(self.earlier):
            return self.sides[0][1], self._reach(design, block, 0) * own[0]
        return EVERY_ROW, self._move(design, block, units, own) + self._carried_move(
            design, block, units
        )
