"""The chance of each class: logistic for two, multinomial for more."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..inference.dual import Quantity, clip, column_of, plus, value_of
from ..inference.linear.information import LARGE, Information
from ..inference.linear.matrix import Gram, Matrix, Rows, check_joint, pick
from ..inference.linear.newton import Curvature, Solution, newton
from ..inference.links import LOGIT
from ..inference.regression import DRIFT, Block, Fit, regress
from ..inference.stack import Stack
from ..inference.stages import Equation, stage_of


@dataclass(frozen=True)
class Chances:
    """Each class's probability on every row.

    For the data as observed, `never` marks the rows whose probability of a class is zero in the
    limit, and `unsupported` those that are unlike every fitted row. `coefficients` are those of a
    regression, in its design's basis.
    """

    of: Mapping[int, Quantity]
    never: dict[int, np.ndarray] | None = None
    unsupported: np.ndarray | None = None
    coefficients: np.ndarray | None = None


class _Pair(Mapping[int, Quantity]):
    """The probabilities of two classes, of which only the second's is held."""

    def __init__(self, *classes: int, chance: Quantity) -> None:
        self.classes, self.chance = classes, chance

    def __getitem__(self, key: int) -> Quantity:
        if key not in self.classes:
            raise KeyError(key)
        return self.chance if key == self.classes[1] else 1 - self.chance

    def __iter__(self) -> Iterator[int]:
        return iter(self.classes)

    def __len__(self) -> int:
        return 2


@dataclass(frozen=True)
class ClassModel:
    """A fitted model of some classes, with a block of coefficients for each but the first."""

    fit: Fit
    classes: list[int]
    blocks: list[slice]

    def chances(self, design: Matrix, on: Stack | None = None) -> Mapping[int, Quantity]:
        """Each class's probability on a design, which may be `on` other rows."""
        etas = [self.fit.linear(design, block, on) for block in self.blocks]
        if len(etas) == 1:
            return _Pair(*self.classes, chance=LOGIT.mean(etas[0]))
        return dict(zip(self.classes, _softmax(etas), strict=True))

    @property
    def runs_off(self) -> bool:
        """Whether the data as observed may separate the classes."""
        return bool(np.abs(self.fit.solution.last_step).max() > 1e-5)

    def never(self, design: Matrix, of: Mapping[int, Quantity]) -> dict[int, np.ndarray] | None:
        """For each class, the rows whose chance `of` it is zero in the limit."""
        if not self.runs_off:
            return None
        drift = design.predict(self.fit.solution.last_step.reshape(len(self.blocks), -1))
        drift = np.vstack([np.zeros(drift.shape[1]), drift])
        falling = drift < drift.max(axis=0) - DRIFT
        return {c: falling[j] & (column_of(of[c]) < 1e-3) for j, c in enumerate(self.classes)}


def fit_classes(
    stack: Stack,
    design: Matrix,
    codes: np.ndarray,
    classes: list[int],
    rows: Rows,
    *,
    key: Hashable,
    name: str,
) -> ClassModel:
    """Model `codes`, which on `rows` take the values `classes`."""
    failure = f"The {name} model did not converge. Remove or coarsen terms with few rows."
    size, others = design.size, classes[1:]
    blocks = [slice(j * size, (j + 1) * size) for j in range(len(others))]
    if len(others) == 1:
        block = Block(design, 1.0 * (codes == others[0]), rows=rows)
        fit = regress(stack, LOGIT, block, key=key, failure=failure, shared=True)
    else:
        fit = _multinomial(stack, design, codes, others, rows, blocks, key, failure)
    return ClassModel(fit, classes, blocks)


def fit_chances(
    stack: Stack,
    design: Matrix,
    codes: np.ndarray,
    classes: list[int],
    rows: Rows,
    *,
    key: Hashable,
    name: str,
) -> Chances:
    """`fit_classes`, and the chances on every row."""
    model = fit_classes(stack, design, codes, classes, rows, key=key, name=name)
    of = model.chances(design)
    if not stack.exact:
        return Chances(of)
    unlike, beta = model.fit.unsupported(design), model.fit.solution.coefficients[0]
    return Chances(of, model.never(design, of), None if unlike is None else unlike[0], beta)


def bounded(of: Mapping[int, Quantity], low: float, high: float) -> dict[int, Quantity]:
    """Chances within bounds. Of two classes, the bounds are on the second's."""
    within = {c: clip(p, low, high) for c, p in of.items()}
    if len(within) == 2:
        first, second = within
        within[first] = 1 - within[second]
    return within


def _softmax(etas: list[Quantity]) -> list[Quantity]:
    """The probabilities of the reference class and of each other one."""
    top = np.maximum(np.max([value_of(eta) for eta in etas], axis=0), 0)
    odds = [np.exp(-top), *(np.exp(eta - top) for eta in etas)]
    whole = plus(odds)
    return [each / whole for each in odds]


def _multinomial(
    stack: Stack,
    design: Matrix,
    codes: np.ndarray,
    others: list[int],
    rows: Rows,
    blocks: list[slice],
    key: Hashable,
    failure: str,
) -> Fit:
    x, weights = design.on(rows), pick(stack.weights, rows)
    chosen = [1.0 * (codes == c) for c in others]
    moments, size = Gram(x, len(weights)), x.size * len(others)
    check_joint(size)

    def information(w: np.ndarray, p: list[np.ndarray]) -> Information:
        out = np.empty((len(w), size, size))
        for j, k in itertools.combinations_with_replacement(range(len(others)), 2):
            part = moments(w * p[j] * (1 - p[j])) if j == k else -moments(w * p[j] * p[k])
            out[:, blocks[j], blocks[k]] = out[:, blocks[k], blocks[j]] = part
        return Information(out)

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, Curvature]:
        w, etas = weights[which], [x.predict(beta[:, block]) for block in blocks]
        p = [value_of(q) for q in _softmax([*etas])[1:]]
        score = np.hstack([x.cross(w * (y[rows] - q)) for y, q in zip(chosen, p, strict=True)])
        return score, partial(information, w, p) if size >= LARGE else information(w, p)

    def solver(start: np.ndarray | None) -> Solution:
        start = np.zeros((1, size)) if start is None else start
        return newton(equations, start, exact=stack.precise)

    solution = stack.solve(key, solver, shared=True)
    stack.refuse(~solution.converged, failure)
    fit = Fit(stack, solution, [Block(design, 0.0, rows=rows)])
    if stack.sandwich is not None:
        p = [column_of(q) for q in _softmax([fit.linear(design, block) for block in blocks])[1:]]
        stage = []
        for j, block in enumerate(blocks):
            curvature = {k: (p[j] * ((j == k) - p[k]))[rows] for k in range(len(others))}
            stage.append(Equation(design, x, rows, chosen[j] - p[j], curvature, block))
        bread = information(weights, [pick(own, rows) for own in p]).inverse()
        fit.influence = stage_of(stack.sandwich, stage, bread)
    return fit
