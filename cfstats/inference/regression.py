"""A regression as a stage of the stack. It solves

    sum of w x (c - m mean(x' beta + offset)) = 0

With m = 1 and c = y this is a generalized linear model. With the mass and value of an
estimator it is a tailored model, a marginal structural model or a calibration line.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ..errors import CfstatsError
from .dual import Dual, Quantity, column_of, times, value_of
from .influence import Influence, Predictor, Scalar
from .linear.information import Information, Inverse
from .linear.matrix import EVERY_ROW, Matrix, Rows, pick
from .linear.newton import Solution
from .links import IDENTITY, Link
from .stack import Stack
from .stages import Equation, stage_of
from .sums import Sums, informer

DRIFT = 0.05  # a linear predictor that still moves this far at convergence has no finite limit


class NoSolution(CfstatsError):
    """A regression's equations have no solution on the data as observed."""


@dataclass(frozen=True)
class Block:
    """Rows that enter a regression. Each column is given on every row of the study."""

    design: Matrix
    value: Quantity
    mass: Quantity = 1.0
    offset: Quantity | None = None
    rows: Rows | None = None  # every row by default

    @property
    def used(self) -> Rows:
        return EVERY_ROW if self.rows is None else self.rows


class Fit:
    """Fitted coefficients, which predict with their sampling error."""

    influence: Influence | None = None

    def __init__(self, stack: Stack, solution: Solution, blocks: Sequence[Block]) -> None:
        self.stack, self.solution = stack, solution
        self._support = [(b.design, b.used, value_of(b.mass)) for b in blocks]

    def linear(self, design: Matrix, block: slice = EVERY_ROW, on: Stack | None = None) -> Quantity:
        """The linear predictor on `design`, without any offset. It may be `on` other rows."""
        eta = design.predict(self.solution.coefficients[:, block])
        if self.influence is None or (sandwich := (on or self.stack).sandwich) is None:
            return eta
        return Dual(eta, {Predictor(self.influence, design, block, sandwich.units): 1.0})

    def combinations(self, matrix: np.ndarray) -> list[Quantity]:
        """Each row of `matrix` times the coefficients, as an estimate."""
        values = (matrix @ self.solution.coefficients.T)[:, :, None]
        if self.influence is None:
            return list(values)
        sandwich, deltas = self.influence.sandwich, self.influence.project(matrix, EVERY_ROW)
        return [Dual(v, {Scalar(sandwich, d): 1.0}) for v, d in zip(values, deltas, strict=True)]

    def limit(self, design: Matrix) -> np.ndarray | None:
        """Under separation, -1 or 1 for rows whose linear predictor runs off, and else 0."""
        step = self.solution.last_step
        if np.abs(step).max(initial=0) < 1e-5:
            return None
        drift = design.predict(step)[0]
        running = np.abs(drift) > DRIFT
        return np.sign(drift) * running if running.any() else None

    @cached_property
    def _undetermined(self) -> dict[int, Inverse]:
        """The inverse moments of each replicate whose rows leave some direction open."""
        which = np.flatnonzero(self.solution.singular)
        if not len(which):
            return {}
        x = Matrix.joined([design.on(rows) for design, rows, _ in self._support])
        present = _join(
            [
                1.0 * (pick(self.stack.weights * (np.abs(mass) > 1e-7), rows)[which] > 0)
                for _, rows, mass in self._support
            ]
        )
        moments = informer(x, len(which))(present)
        inverses = ((int(b), moments.inverse(place)) for place, b in enumerate(which))
        return {b: own for b, own in inverses if own.rank < own.size}

    def unsupported(self, design: Matrix) -> np.ndarray | None:
        """(replicates, rows): rows unlike any fitted row, whose prediction is arbitrary."""
        if not self._undetermined:
            return None
        out = np.zeros((len(self.stack.weights), design.count), dtype=bool)
        for replicate, inverse in self._undetermined.items():
            out[replicate] = inverse.leaves_open(design)
        return out

    def require(
        self,
        design: Matrix,
        needed: np.ndarray | bool,
        message: Callable[[np.ndarray], str],
        on: Stack | None = None,
    ) -> None:
        """Refuse to predict for `needed` rows that the fit does not support."""
        if (unsupported := self.unsupported(design)) is not None:
            unsupported &= needed & ((on or self.stack).weights > 0)
            self.stack.refuse(unsupported.any(axis=1), lambda: message(unsupported[0]))


def regress(
    stack: Stack,
    link: Link,
    *blocks: Block,
    key: Hashable,
    failure: str,
    shared: bool = False,
    guess: bool = False,
) -> Fit:
    """Fit one vector of coefficients to all of `blocks`.

    `key` names the fit within a pass, or within the study if it is `shared`. `failure` is the
    refusal when the equations have no solution. Designs should be close to orthonormal. To `guess`
    is to start near the answer, which saves steps where a chance is small.
    """
    xs = cache(lambda: [block.design.on(block.used) for block in blocks])
    whole = cache(lambda: Matrix.joined(xs()))  # which a known solution needs only for its errors
    solution = stack.solve(key, lambda at: _solve(stack, link, blocks, whole(), guess, at), shared)
    if stack.exact and not solution.converged[0]:
        raise NoSolution(failure)
    stack.failed |= ~solution.converged
    fit = Fit(stack, solution, blocks)
    if stack.sandwich is not None:
        equations, pulls = [], []
        for position, (block, x) in enumerate(zip(blocks, xs(), strict=True)):
            eta = block.design.predict(solution.coefficients)
            mean = link.mean(eta if block.offset is None else eta + block.offset)
            residual = block.value - times(block.mass, mean)
            slope = times(column_of(block.mass), link.slope(column_of(mean)))
            if link is not IDENTITY and (limit := fit.limit(block.design)) is not None:
                residual, slope = residual * (limit == 0), slope * (limit == 0)
            curvature = pick(slope, block.used)
            pulls.append(pick(stack.weights, block.used) * curvature)
            equations.append(
                Equation(block.design, x, block.used, residual, {position: curvature}, EVERY_ROW)
            )
        bread = solution.bread or Information.of(whole(), _join(pulls)).inverse()
        fit.influence = stage_of(stack.sandwich, equations, bread)
    return fit


def _solve(
    stack: Stack,
    link: Link,
    blocks: Sequence[Block],
    x: Matrix,
    guess: bool,
    start: np.ndarray | None,
) -> Solution:
    masses, values, offsets = [], [], []
    for block in blocks:
        weights = pick(stack.weights, block.used)
        own = block.mass.value if isinstance(block.mass, Dual) else block.mass
        masses.append(times(weights, pick(own, block.used)))
        values.append(weights * pick(value_of(block.value), block.used))
        offset = pick(value_of(0.0 if block.offset is None else block.offset), block.used)
        offsets.append(
            np.broadcast_to(offset, np.broadcast_shapes(offset.shape, weights[:1].shape))
        )
    has_offset = any(block.offset is not None for block in blocks)
    sums = Sums(link, x, _join(masses), _join(values), _join(offsets) if has_offset else None)
    if start is None:
        return sums.afresh(guess, stack.precise, blocks[0].design.moments)
    return sums.solve(start, stack.precise)


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    height = max(len(part) for part in parts)
    return np.hstack([np.broadcast_to(part, (height, part.shape[1])) for part in parts])
