"""The chance of each class: logistic for two, multinomial for more."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..inference.dual import Quantity, column_of, plus, value_of
from ..inference.influence import Equation
from ..inference.links import LOGIT
from ..inference.matrix import EVERY_ROW, Gram, Matrix, Rows, pick, split_space
from ..inference.newton import Solution, newton
from ..inference.regression import DRIFT, Block, Fit, regress
from ..inference.stack import Stack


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
    """Model `codes`, which on `rows` take the values `classes`."""
    failure = f"The {name} model did not converge. Remove or coarsen terms with few rows."
    size, others = design.size, classes[1:]
    blocks = [slice(j * size, (j + 1) * size) for j in range(len(others))]
    if len(others) == 1:
        block = Block(design, 1.0 * (codes == others[0]), rows=rows)
        fit = regress(stack, LOGIT, block, key=key, failure=failure, shared=True)
        of: Mapping[int, Quantity] = _Pair(*classes, chance=LOGIT.mean(fit.linear(design)))
    else:
        fit = _multinomial(stack, design, codes, others, rows, blocks, key, failure)
        chances = _softmax([fit.linear(design, block) for block in blocks])
        of = dict(zip(classes, chances, strict=True))
    if not stack.exact:
        return Chances(of)
    never, step = None, fit.solution.last_step.reshape(len(others), size)
    if np.abs(step).max() > 1e-5:
        drift = np.vstack([np.zeros(len(codes)), design.predict(step)])
        falling = drift < drift.max(axis=0) - DRIFT
        never = {c: falling[j] & (column_of(of[c]) < 1e-3) for j, c in enumerate(classes)}
    unlike, beta = fit.unsupported(design), fit.solution.coefficients[0]
    return Chances(of, never, None if unlike is None else unlike[0], beta)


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
    x, weights = design.take(rows), pick(stack.weights, rows)
    chosen = [1.0 * (codes == c) for c in others]
    moments, size = Gram(x, len(weights)), len(x) * len(others)

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, np.ndarray]:
        w, p = weights[which], [value_of(q) for q in _softmax([beta[:, b] @ x for b in blocks])[1:]]
        score = np.hstack([(w * (y[rows] - q)) @ x.T for y, q in zip(chosen, p, strict=True)])
        information = np.empty((len(w), size, size))
        for j, k in itertools.combinations_with_replacement(range(len(others)), 2):
            part = moments(w * p[j] * (1 - p[j])) if j == k else -moments(w * p[j] * p[k])
            information[:, blocks[j], blocks[k]] = information[:, blocks[k], blocks[j]] = part
        return score, information

    def solver(start: np.ndarray | None) -> Solution:
        return newton(equations, np.zeros((1, size)) if start is None else start, exact=stack.exact)

    solution = stack.solve(key, solver, shared=True)
    stack.refuse(~solution.converged, failure)
    fit = Fit(stack, solution, [Block(design, 0.0, rows=rows)])
    if stack.sandwich is not None:
        p = [column_of(q) for q in _softmax([fit.linear(design, block) for block in blocks])[1:]]
        stage = []
        for j, block in enumerate(blocks):
            curvature = {k: (p[j] * ((j == k) - p[k]))[rows] for k in range(len(others))}
            stage.append(Equation(design, x, rows, chosen[j] - p[j], curvature, block))
        information = equations(solution.coefficients, EVERY_ROW)[1][0]
        fit.influence = stack.sandwich.vector(stage, split_space(information)[0])
    return fit
