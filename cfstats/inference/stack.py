"""One pass of an estimator's code: over the data as observed, or over a batch of resamples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ..errors import CfstatsError
from ..ledger import Ledger
from .dual import Dual, Quantity, column_of, slopes_of, value_of
from .influence import LEAST_ROOM, Sandwich, Scalar, Units, influence_of
from .linear.matrix import pick
from .linear.newton import Solution
from .totals import Family, Lines, Postponed, Quotient, as_column, lines_of

T = TypeVar("T")
SETTLED = 1e-4  # the last step of a fit that has a finite solution is shorter


def is_settled(found: Solution) -> np.ndarray:
    """Whether each replicate has one finite solution."""
    return found.converged & ~found.singular & (np.abs(found.last_step).max(axis=1) < SETTLED)


@dataclass
class Stack:
    """The row weights of a pass, and everything that its stages report.

    Attributes
    ----------
    weights : ndarray
        (replicates, rows). The data as observed are a batch of one.
    sandwich : Sandwich or None
        When given, every estimate carries its influence values.
    starts : dict or None
        When given, the weights are resamples, and these are the full data's `solutions`.
    shared : dict
        Solutions that outlive this pass, so that each nuisance model is fitted once.
    ledger : Ledger
        What was fitted, and what the summary should say.
    repeat : int
        Which repeat of cross-fitting this is.
    holds_out : bool
        Whether the weights leave out folds that will score the fits.
    stands_in : bool
        Whether each resample stands in for a study of its rows. It is then solved in full, and
        fails if a fit is undetermined or runs off, since that study would do something about it.
    """

    weights: np.ndarray
    sandwich: Sandwich | None = None
    starts: dict[Hashable, Any] | None = None
    shared: dict[Hashable, Any] = field(default_factory=dict)
    solutions: dict[Hashable, Any] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    repeat: int = 0
    holds_out: bool = False
    stands_in: bool = False

    def __post_init__(self) -> None:
        self.failed = np.zeros(len(self.weights), dtype=bool)
        self.ledger.is_read = self.exact

    @property
    def exact(self) -> bool:
        """Whether this is the data as observed, which is checked and solved in full."""
        return self.starts is None

    @property
    def precise(self) -> bool:
        """Whether fits are solved to full precision."""
        return self.exact or self.stands_in

    def refuse(self, where: np.ndarray | np.bool_ | bool, message: str | Callable[[], str]) -> None:
        """Refuse the data as observed, or count these replicates as failed."""
        if self.exact and np.any(where):
            raise CfstatsError(message() if callable(message) else message)
        self.failed |= np.ravel(where)

    def solve(
        self, key: Hashable, solver: Callable[[np.ndarray | None], Solution], shared: bool
    ) -> Solution:
        """Run `solver` from the full-data solution, or reuse a shared one."""
        if self.starts is not None:
            known = self.starts.get(key)
            found = solver(None if known is None else known.coefficients)
            if self.stands_in:
                self.failed |= ~is_settled(found)
            return found
        solution = self.shared.get(key) if shared else None
        self.solutions[key] = solution = solution or solver(None)
        if shared:
            self.shared[key] = solution
        return solution

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that the data as observed decide, and that every resample inherits."""
        if self.starts is not None and (key in self.starts or not self.stands_in):
            return self.starts[key]
        self.solutions[key] = made = make()
        return made

    def total(self, column: Quantity) -> np.ndarray:
        """The weighted sum of a column's numbers in each replicate: (replicates, 1)."""
        values = np.asarray(value_of(column), dtype=float)
        if values.ndim == 0 or values.shape[-1] == 1:
            return values * self.weights.sum(axis=1, keepdims=True)
        if values.ndim == 1:
            return self.weights @ values[:, None]
        return (self.weights[:, None, :] @ values[:, :, None])[:, 0]

    def ratio(self, value: Quantity, mass: Quantity, empty: str | None = None) -> Quantity:
        """sum(value) / sum(mass), as a stage of the stack: it solves sum(c - theta m) = 0.

        `empty` is the refusal when the masses do not sum to a positive number.
        """
        return self.ratios(value, mass, empty)[0]

    def ratios(self, value: Quantity, mass: Quantity, empty: str | None = None) -> list[Quantity]:
        """`ratio`. With a sandwich there are no replicates, so `value` may hold many columns."""
        theta = self.total(value) / self._positive(self.total(mass), empty)
        if self.sandwich is None:
            return [theta]
        stages = self.sandwich.scalars(
            value - theta * mass, np.broadcast_to(column_of(mass), self.weights.shape[1])
        )
        return [Dual(own[None], {stage: 1.0}) for own, stage in zip(theta, stages, strict=True)]

    def _positive(self, whole: np.ndarray, empty: str | None) -> np.ndarray:
        nothing = ~(whole > 1e-9)
        self.refuse(nothing, empty or "An estimate has no rows to average over.")
        return np.where(nothing, 1, whole)

    def totals(self, column: Quantity, terms: Lines | None = None, count: int = 1) -> Family:
        """The totals of a column times each of `count` terms, or by itself, for `quotient`."""
        ones = np.broadcast_to(1.0, (1, self.weights.shape[1]))
        terms = terms or (lambda _, place: ones[:, place].copy())
        return Family(self.weights, self.sandwich, column, terms, count)

    def quotient(self, value: Quantity, mass: Quantity, empty: str | None = None) -> Quantity:
        """`ratio`, of two combinations of `totals`. Its size is unknown until it is `sized`."""
        whole = self._positive(value_of(mass), empty)
        theta = value_of(value) / whole
        if self.sandwich is None:
            return theta

        def alone() -> Quantity:
            return self.ratio(as_column(value), as_column(mass), empty)

        residual, share = lines_of((value - theta * mass) / whole), lines_of(mass / whole)
        if not all(line.family.is_quick for line in residual | share):
            return alone()
        made = Quotient(residual, share, alone, self.sandwich.units.count)
        return Dual(theta, {Postponed(self.sandwich, made): 1.0})

    def combined(self, matrix: np.ndarray, estimates: Sequence[Quantity]) -> list[Quantity]:
        """Each row of `matrix` times the estimates."""
        values = np.tensordot(matrix, np.broadcast_arrays(*map(value_of, estimates)), 1)
        if (sandwich := self.sandwich) is None:
            return list(values)
        deltas = matrix @ [influence_of(each, sandwich.units.count) for each in estimates]
        return [Dual(v, {Scalar(sandwich, d): 1.0}) for v, d in zip(values, deltas, strict=True)]

    def sized(self, estimate: Quantity, size: Callable[[], float]) -> Quantity:
        """The estimate, resting on this effective number of rows, or of person-time for a rate."""
        if self.sandwich is None:
            return estimate
        slopes, rows = slopes_of(estimate), size()
        later = {s.resized(rows): own for s, own in slopes.items() if isinstance(s, Postponed)}
        if later and len(later) == len(slopes):
            return Dual(value_of(estimate), dict(later.items()))
        delta = influence_of(estimate, self.sandwich.units.count)
        return Dual(value_of(estimate), {Scalar(self.sandwich, delta, rows): 1.0})

    def means(
        self, column: Quantity, terms: np.ndarray, mass: np.ndarray | float = 1.0
    ) -> list[Quantity]:
        """`ratio` for `column` times each of many terms, in one pass over the earlier stages."""
        whole = self.total(mass)
        self.refuse(whole <= 0, "An estimate has no rows to average over.")
        thetas = ((self.weights * value_of(column)) @ terms.T / whole).T[:, :, None]
        if (sandwich := self.sandwich) is None:
            return list(thetas)
        own, deltas = sandwich.units.total(self.weights * mass), sandwich.drive(column, terms)
        deltas -= thetas[:, 0] * own
        deltas /= np.maximum(whole - sandwich.leverage * own, LEAST_ROOM * whole)
        return [Dual(t, {Scalar(sandwich, d): 1.0}) for t, d in zip(thetas, deltas, strict=True)]

    def on(self, rows: np.ndarray) -> Stack:
        """This pass on other rows, such as periods, which each belong to one of these `rows`."""
        sandwich = self.sandwich
        if sandwich is not None:
            weights = sandwich.weights
            weights = weights if isinstance(weights, float) else weights[rows]
            sandwich = Sandwich(sandwich.units.on(rows), weights, sandwich.leverage)
        other = copy.copy(self)  # which shares the failures
        other.weights, other.sandwich = self.weights.take(rows, axis=1), sandwich
        return other

    def on_rows(
        self, rows: np.ndarray, statistic: Callable[[Stack], Iterable[Quantity]]
    ) -> Iterator[Quantity]:
        """The estimates of a statistic of some rows, whose columns need be no longer than those."""
        sandwich, part, present = self.sandwich, None, rows
        if sandwich is not None:
            if (cluster := sandwich.units.cluster) is not None:
                present, cluster = np.unique(cluster[rows], return_inverse=True)
            weights = pick(sandwich.weights, rows)
            part = Sandwich(Units(len(rows), cluster), weights, sandwich.leverage)
        narrow = replace(self, weights=pick(self.weights, rows), sandwich=part)
        for estimate in statistic(narrow):
            if sandwich is not None:
                delta = np.zeros(sandwich.units.count)
                delta[present] = influence_of(estimate, len(present))
                estimate = Dual(value_of(estimate), {Scalar(sandwich, delta): 1.0})
            yield estimate
        self.failed |= narrow.failed
