"""A regression as a stage of the stack. It solves

    sum of w x (c - m mean(x' beta + offset)) = 0

With m = 1 and c = y this is a generalized linear model. With the mass and value of an
estimator it is a tailored model, a marginal structural model or a calibration line.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import CfstatsError
from .dual import Dual, Quantity, column_of, plus, times, value_of
from .influence import Equation, Influence, Predictor, Scalar
from .links import IDENTITY, LOG, LOGIT, Link
from .matrix import EVERY_ROW, Gram, Matrix, Rows, gram, pick, split_space
from .newton import Solution, newton
from .stack import Stack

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
    def _undetermined(self) -> dict[int, np.ndarray]:
        """For each replicate that has any, the directions that its rows say nothing about."""
        which = np.flatnonzero(self.solution.singular)
        if not len(which):
            return {}
        moments = []
        for design, rows, mass in self._support:
            present = pick(self.stack.weights * (np.abs(mass) > 1e-7), rows)[which] > 0
            moments.append(Gram(design.take(rows), len(which))(1.0 * present))
        spaces = {int(b): split_space(m)[1] for b, m in zip(which, plus(moments), strict=True)}
        return {b: null for b, null in spaces.items() if null.size}

    def unsupported(self, design: Matrix) -> np.ndarray | None:
        """(replicates, rows): rows unlike any fitted row, whose prediction is arbitrary."""
        if not self._undetermined:
            return None
        out = np.zeros((len(self.stack.weights), design.parts[0].shape[1]), dtype=bool)
        for replicate, null in self._undetermined.items():
            out[replicate] = np.abs(design.predict(null.T)).max(axis=0) > 1e-3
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
    xs = [block.design.take(block.used) for block in blocks]
    solution = stack.solve(key, lambda start: _solve(stack, link, blocks, xs, start, guess), shared)
    if stack.exact and not solution.converged[0]:
        raise NoSolution(failure)
    stack.failed |= ~solution.converged
    fit = Fit(stack, solution, blocks)
    if stack.sandwich is not None:
        equations, information = [], np.zeros((len(xs[0]),) * 2)
        for position, (block, x) in enumerate(zip(blocks, xs, strict=True)):
            eta = block.design.predict(solution.coefficients)
            mean = link.mean(eta if block.offset is None else eta + block.offset)
            residual = block.value - times(block.mass, mean)
            slope = times(column_of(block.mass), link.slope(column_of(mean)))
            if link is not IDENTITY and (limit := fit.limit(block.design)) is not None:
                residual, slope = residual * (limit == 0), slope * (limit == 0)
            curvature = pick(slope, block.used)
            information += gram(x, pick(stack.weights, block.used) * curvature)[0]
            equations.append(
                Equation(block.design, x, block.used, residual, {position: curvature}, EVERY_ROW)
            )
        fit.influence = stack.sandwich.vector(equations, split_space(information)[0])
    return fit


def _solve(
    stack: Stack,
    link: Link,
    blocks: Sequence[Block],
    xs: Sequence[np.ndarray],
    start: np.ndarray | None,
    guess: bool,
) -> Solution:
    masses, values, offsets = [], [], []
    for block in blocks:
        weights = pick(stack.weights, block.used)
        own = block.mass.value if isinstance(block.mass, Dual) else block.mass
        masses.append(times(weights, pick(own, block.used)))
        values.append(weights * pick(value_of(block.value), block.used))
        offset = pick(value_of(0.0 if block.offset is None else block.offset), block.used)
        offsets.append(offset + np.zeros((1, weights.shape[1])))
    x, mass, value, offset = (_join(parts) for parts in (xs, masses, values, offsets))
    has_offset = any(block.offset is not None for block in blocks)
    target, moments = value @ x.T, Gram(x, len(mass))

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, np.ndarray]:
        eta = beta @ x
        if has_offset:
            eta = eta + (offset[which] if len(offset) > 1 else offset)
        mean, m = link.inverse(eta), mass[which]
        fitted = m * mean
        score = target[which] - fitted @ x.T
        if link is IDENTITY or link is LOG:
            return score, moments(m if link is IDENTITY else fitted)
        mean -= 1
        fitted *= mean  # in place, this is minus m times the variance
        return score, -moments(fitted)

    if start is None:
        start = np.zeros((1, len(x)))
        if link is LOG and value.sum() > 0:  # counts can be of any size, so start at their mean
            level = np.log(value.sum() / np.sum(mass * link.inverse(offset)))
            start += level * split_space(x @ x.T)[0] @ x.sum(axis=1)
        elif guess and link is LOGIT:
            start += _guess(x, mass[0], value[0])
    return newton(equations, start, exact=stack.precise, linear=link is IDENTITY)


def _guess(x: np.ndarray, mass: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Least squares of the log odds, or where they are not finite of those of the mean."""
    step = max(x.shape[1] // (100 * len(x)), 1)
    x, shares = x[:, ::step], value[::step] / np.maximum(mass[::step], 1e-300)
    if not np.all((shares > 0) & (shares < 1)):
        shares = np.full(len(shares), np.clip(value.sum() / mass.sum(), 1e-4, 1 - 1e-4))
    return split_space(x @ x.T)[0] @ (x @ LOGIT.scale(shares))


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    height = max(len(part) for part in parts)
    return np.hstack([np.broadcast_to(part, (height, part.shape[1])) for part in parts])
