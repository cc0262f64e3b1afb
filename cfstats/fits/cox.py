"""A stratified Cox model as a stage of the stack. A row's cumulative hazard is

    exp(x' beta) times the sum of the baseline's jumps

With S, D and W as in partial_likelihood.py, a jump is W mean(1 / (S - f D)). In product-limit form
it is -log(1 - D / S) W / D, which without terms gives the Kaplan-Meier curve.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from weakref import WeakValueDictionary

import numpy as np

from ..inference.dual import Dual, Numbers, Quantity, Source, plus, times
from ..inference.influence import Sandwich, Staged
from ..inference.linear.information import LARGE, Information
from ..inference.linear.matrix import Matrix, Rows, pick
from ..inference.linear.newton import Curvature, Solution, newton
from ..inference.stack import Stack
from ..inference.sums import THINNED
from .partial_likelihood import CoxRows, Likelihood, relative_risk, root_of
from .risk_sets import RiskSets, Snapshots, from_the_end, running, tally

RUN_OFF = 1e-7  # a sparse term with this share of the most information has no finite coefficient
STILL = 1e-3  # a step this short leaves the information as it was, for the next step's purpose


def maximize(
    stack: Stack,
    strata: Sequence[CoxRows],
    key: Hashable,
    *,
    penalty: np.ndarray | None = None,
    shared: bool = False,
) -> Solution:
    """The coefficients that maximize the partial likelihood, less half of beta' `penalty` beta."""
    return stack.solve(key, partial(_maximize, strata, penalty, stack.exact), shared)


def _thinned(strata: Sequence[CoxRows]) -> tuple[np.ndarray, np.ndarray] | None:
    """The solution and information on some of very many rows, if finite and determined."""
    x, fewest = strata[0].x, min(own.sets.event.sum() for own in strata)
    if fewest < 20 * THINNED * x.size or isinstance(strata[0].sets, Snapshots):
        return None
    some = [own.thinned(THINNED) for own in strata]
    if not all(own.sets.size for own in some):
        return None
    with np.errstate(all="ignore"):
        found = _maximize(some, None, True, None)
    if not (np.abs(found.last_step).max() < 1e-5 and found.converged & ~found.singular):
        return None
    return found.coefficients, information_of(Likelihood(own, found.coefficients) for own in some)


def _as_poisson(strata: Sequence[CoxRows]) -> np.ndarray | None:
    """Nearly the solution for a sparse design, by steps that take the baseline's shape as known.

    Their information is that of a Poisson model, which is sparse where Cox's is not.
    """
    x = Matrix.joined([own.x for own in strata])
    x = Matrix(np.ones((1, x.count)), *x.parts)

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, Curvature]:
        parts = [Likelihood(own, beta[:, 1:]) for own in strata]
        score = np.c_[0.0, plus(part.score() for part in parts)]
        return score, partial(Information.of, x, np.hstack([part.expected for part in parts]))

    found = newton(equations, np.zeros((1, x.size)), exact=True, leaps=True)
    return found.coefficients[:, 1:] if found.converged[0] else None


def _maximize(
    strata: Sequence[CoxRows], penalty: np.ndarray | None, exact: bool, start: np.ndarray | None
) -> Solution:
    size, rough = strata[0].x.size, list[np.ndarray]()  # an information for the first step alone
    if start is None and exact and penalty is None:
        if strata[0].x.is_sparse:
            start = _as_poisson(strata)
        elif found := _thinned(strata):
            start, *rough = found
    latest: list[np.ndarray] = []  # the coefficients at which the information was found, and it

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, Curvature]:
        own = [Likelihood(stratum, beta, which) for stratum in strata]
        score = plus(part.score() for part in own) - (0 if penalty is None else beta @ penalty)
        if rough:
            return score, rough.pop()
        if size >= LARGE:
            return score, lambda: Information(information_of(own, penalty))
        if not (exact and latest and np.abs(beta - latest[0]).max() < STILL):
            latest[:] = beta.copy(), information_of(own, penalty)
        return score, latest[1]

    start = np.zeros((1, size)) if start is None else start
    return newton(equations, start, exact=exact, leaps=exact and size >= LARGE)


def information_of(parts: Iterable[Likelihood], penalty: np.ndarray | None = None) -> np.ndarray:
    return plus([*(part.information() for part in parts), *([] if penalty is None else [penalty])])


def spread_of(design: Matrix, first: int) -> np.ndarray:
    """The covariance of the terms from `first`, which makes a ridge the same in any basis."""
    if not design.is_sparse:
        return np.eye(design.size - first)
    moments = design.gram(np.ones((1, design.count)))[0]
    moments /= moments[0, 0]
    return moments[first:, first:] - moments[first:, :first] @ moments[:first, first:]


def undamped(sandwich: Sandwich, leverage: np.ndarray, size: int) -> Numbers:
    """1 / (1 - lambda h) for each unit. A cluster's leverage is spread over the coefficients."""
    own = sandwich.units.total(leverage[None])[0] / (1 if sandwich.units.cluster is None else size)
    return 1 / np.maximum(1 - sandwich.leverage * own, 0.1)


class Cox:
    """The fitted model. Its terms are the columns of `design` from `first`, after the constant.

    Ties are Breslow's unless they are heavy, when that would bias the risks, and are then Efron's.
    """

    def __init__(
        self,
        stack: Stack,
        design: Matrix,
        first: int,
        strata: Mapping[int, RiskSets],
        *,
        key: Hashable,
        ridge: float = 0.0,
        product_limit: bool = False,
    ) -> None:
        self.stack, self.strata, self.ridge = stack, strata, ridge
        self.terms = slice(first if strata else design.size, design.size)
        self.size = size = self.terms.stop - self.terms.start
        self.efron = stack.keep(("ties", key), lambda: any(s.heavily_tied for s in strata.values()))
        self.product_limit = product_limit or not size
        x = design.after(self.terms.start) if size else Matrix(np.empty((0, design.count)))
        own = {
            k: CoxRows(sets, x.on(sets.rows), pick(stack.weights, sets.rows), self.efron)
            for k, sets in strata.items()
        }
        self.penalty = ridge * spread_of(design, first) if ridge and size else None
        self._asked, self._scores = 0, list[np.ndarray]()
        count = len(stack.weights)
        none = np.zeros((count, 0))
        solution = Solution(none, none, np.ones(count, dtype=bool), np.zeros(count, dtype=bool))
        if size:
            solution = maximize(
                stack, [*own.values()], (key, ridge), penalty=self.penalty, shared=True
            )
        self._parts = cache(
            lambda: {k: Likelihood(each, solution.coefficients) for k, each in own.items()}
        )
        beta, step = np.zeros((2, count, design.size))
        beta[:, self.terms], step[:, self.terms] = solution.coefficients, solution.last_step
        # A penalty hides the directions that the rows do not determine.
        self.solution = Solution(beta, step, solution.converged, solution.singular | (ridge > 0))
        self._baselines = WeakValueDictionary[int, Baseline]()  # as each refers back to this

    def baseline(self, stratum: int) -> Baseline:
        found = self._baselines.get(stratum) or Baseline(self, self._parts().get(stratum))
        return self._baselines.setdefault(stratum, found)

    def hazard(self, design: Matrix, stratum: int = 0) -> Hazard:
        """The hazard of each row of `design`, were it in this stratum."""
        return Hazard(
            self.baseline(stratum),
            design,
            relative_risk(design.predict(self.solution.coefficients)),
        )

    @cached_property
    def _errors(self) -> tuple[np.ndarray, Numbers]:
        """The inverse information, and each unit's factor for its leverage."""
        sandwich, parts = self.stack.sandwich, self._parts().values()
        assert sandwich is not None
        information = information_of(parts, self.penalty)
        if (x := next(iter(parts)).x).is_sparse:  # a level with no event would cost eigenvectors
            diagonal, first = information[0].diagonal(), len(x.parts[0])
            gone = first + np.flatnonzero(diagonal[first:] < RUN_OFF * diagonal.max())
            information[:, gone], information[:, :, gone] = 0, 0
        bread = Information(information).inverse().corner
        if not sandwich.leverage:
            return bread, 1.0
        leverage, root = np.zeros(sandwich.units.rows), root_of(bread)
        for part in parts:
            leverage[part.sets.rows] = part.leverage(root)
        return bread, undamped(sandwich, leverage, self.size)

    def _projected(self, steps: np.ndarray) -> list[np.ndarray]:
        """Each stratum's scores times `steps`. Dense ones are formed once that would be quicker."""
        parts = list(self._parts().values())
        self._asked += len(steps)
        if parts[0].x.is_sparse or 2 * self._asked < self.size:
            return [part.residuals(steps) * part.weights for part in parts]
        if not self._scores:
            self._scores = [part.residuals(np.eye(self.size)) * part.weights for part in parts]
        return [steps @ own for own in self._scores]

    def project(self, gradients: np.ndarray) -> np.ndarray:
        """Each unit's influence on some combinations of the terms' coefficients."""
        assert self.stack.sandwich is not None
        units, (bread, factor) = self.stack.sandwich.units, self._errors
        steps = gradients @ bread
        each = zip(self._projected(steps), self.strata.values(), strict=True)
        influence = plus(units.total(own, sets.rows) for own, sets in each)
        if self.penalty is not None:  # which each row shares by its weight
            pull = steps @ (self.penalty @ self.solution.coefficients[:, self.terms].T)
            influence -= pull * units.total(self.stack.weights / self.stack.weights.sum())
        return times(influence, factor)


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The influence on the coefficients of some models, one after another."""

    models: Sequence[Cox]

    def project(self, gradients: np.ndarray, block: slice) -> np.ndarray:
        each = np.hsplit(gradients, np.cumsum([cox.size for cox in self.models[:-1]], dtype=int))
        return plus(cox.project(own) for cox, own in zip(self.models, each, strict=True))


class Baseline:
    """A stratum's baseline hazard, which is zero if it has no `part` in the likelihood."""

    def __init__(self, cox: Cox, part: Likelihood | None) -> None:
        self.cox, self.part = cox, part
        self.times = np.empty(0) if part is None else part.sets.times
        jumps = np.empty((len(cox.stack.weights), 0))
        if part is not None:
            jumps = part.count * self._per_event(part)
        self.cumulative = running(jumps)

    def _per_event(self, part: Likelihood) -> np.ndarray:
        """Each jump over W. This also keeps the jump's slopes in W, D and S."""
        if self.cox.product_limit:
            tied = np.where(part.tied > 0, part.tied, 1)
            staying = np.maximum(part.whole - part.tied, 1e-13 * tied)
            each, moves = np.log1p(tied / staying) / tied, staying > 1e-12 * tied
            in_tied = part.count * (moves / staying - np.where(moves, each, 0)) / tied
            self.slopes = each * moves, in_tied, -part.count * moves / (staying * part.whole)
            return each
        in_tied = part.count * part.second[1] if part.efron else None
        self.slopes = part.first[0], in_tied, -part.count * part.second[0]
        return part.first[0]

    def index(self, times: np.ndarray | float, before: bool = False) -> np.ndarray:
        """Where `cumulative` has its value at these times, or just `before` them."""
        return np.asarray(np.searchsorted(self.times, times, side="left" if before else "right"))

    def carry(self, gradient: np.ndarray) -> np.ndarray:
        """Each unit's influence, from slopes in the coefficients and then in `cumulative`."""
        cox, part, (in_count, in_tied, in_risk) = self.cox, self.part, self.slopes
        assert part is not None
        sets, stake = part.sets, from_the_end(gradient[:, cox.size + 1 :])
        own = sets.accumulate(stake * in_risk)
        if in_tied is not None:
            own += sets.tied * sets.last(stake * in_tied)
        own *= part.mass  # which is also the slope in each row's x' beta
        in_terms = gradient[:, : cox.size] + part.x.cross(own)
        own += part.failures * sets.last(stake * in_count)
        assert cox.stack.sandwich is not None
        influence = cox.stack.sandwich.units.total(own, sets.rows)
        if cox.size:
            influence += cox.project(in_terms)
        return influence


@dataclass(frozen=True, eq=False)
class Hazard:
    """Each row's hazard: its `risk` times the baseline."""

    baseline: Baseline
    design: Matrix
    risk: np.ndarray

    @property
    def has_error(self) -> bool:
        return self.baseline.cox.stack.sandwich is not None and self.baseline.part is not None

    def at(self, index: np.ndarray) -> Quantity:
        """The cumulative hazard at a place in the baseline for each row, or at (columns, 1)."""
        level = self.baseline.cumulative
        value = self.risk * level[:, index].reshape(-1, index.shape[-1])
        return Dual(value, {_Cumulative(self, index, value): 1.0}) if self.has_error else value

    def gradient(
        self, in_linear: np.ndarray, index: np.ndarray, in_baseline: np.ndarray
    ) -> np.ndarray:
        """For `Baseline.carry`, from slopes in each x' beta and in the baseline at `index`."""
        cox, size = self.baseline.cox, self.baseline.cumulative.shape[1]
        in_terms = self.design.cross(in_linear)[:, cox.terms] if cox.size else in_linear[:, :0]
        return np.concatenate([in_terms, tally(index, in_baseline, size)], axis=1)


@dataclass(frozen=True, eq=False)
class _Cumulative(Staged):
    hazard: Hazard
    index: np.ndarray
    value: np.ndarray

    def gradients(self, slopes: np.ndarray) -> dict[Source, np.ndarray]:
        risk, index = self.hazard.risk, self.index
        stake = slopes * risk if index.ndim == 1 else slopes @ risk.T
        if len(index) > 1 and index.ndim > 1:  # each sum has a place of its own
            stake = np.diag(stake[:, 0])
        gradient = self.hazard.gradient(slopes * self.value, index.ravel(), stake)
        return {self.hazard.baseline: gradient}
