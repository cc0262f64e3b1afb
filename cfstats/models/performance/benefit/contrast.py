"""One predicted benefit and its two strategies: what the metrics of benefit are written in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....estimators.cells import Cell
from ....estimators.columns import Columns
from ....inference.dual import Numbers, Quantity, column_of, plus, value_of, values_of
from ....inference.inversions import FEW
from ....inference.links import IDENTITY
from ....inference.matrix import Matrix
from ....inference.penalty import at_least, model_covariance
from ....inference.regression import Block, regress
from ....sample.effective import rarer_events
from ..score import Score, ranks
from .ranking import Queue, Slopes


@dataclass(frozen=True, eq=False)
class Side:
    """A strategy's m and c, summed over the arms that it gives."""

    columns: Columns
    cell: Cell
    mass: Quantity
    value: Quantity

    @classmethod
    def of(cls, columns: Columns, cell: Cell) -> Side:
        pieces = columns.pieces(cell)
        return cls(columns, cell, plus(p.mass for p in pieces), plus(p.value for p in pieces))

    @cached_property
    def counted(self) -> np.ndarray:
        return self.columns.counted(self.cell)

    @cached_property
    def weights(self) -> np.ndarray:
        """How much each row's outcome counts."""
        return self.counted * self.columns.nuisances.prepared.sample.weights

    def variance_among(self, chosen: Numbers) -> float:
        """A binomial's or a Poisson's variance for the chosen rows, with an event added."""
        w, outcome = self.weights * chosen, self.cell.outcome
        size = w.sum() ** 2 / (w @ w)
        mean = (size * np.average(outcome.values, weights=w) + 1) / (size + 2 * outcome.binary)
        return float(outcome.link.slope(mean))


class BenefitScore:
    """Each estimate is made under each strategy, with its own mass, and the two are subtracted.

    Against one mass, a weighted estimate would depend on the outcome's origin.
    """

    def __init__(self, score: Score) -> None:
        assert score.versus is not None
        self.score, self.stack, (self.predicted,) = score, score.columns.stack, score.prediction.values
        self.cells = score.cell, score.versus
        self.sign = -1.0 if score.lower_is_better else 1.0  # of a benefit that helps
        memo = score.columns.memo(score.cell)
        if memo.get("sides", (None,))[0] != self.cells:  # those of the latest cells are kept
            memo["sides"] = self.cells, [Side.of(score.columns, cell) for cell in self.cells]
        self.sides: list[Side] = memo["sides"][1]

    def _key(self, what: Hashable) -> Hashable:
        return what, self.cells, self.score.prediction.name

    def ratio(self, value: Quantity, mass: Quantity) -> Quantity:
        return self.score.ratio([value], [mass], "rows under one of its strategies")

    @property
    def mass(self) -> Quantity:
        """The target's, as both strategies estimate it."""
        return plus(side.mass for side in self.sides) / 2

    def mean_predicted(self) -> Quantity:
        return plus(self.ratio(s.mass * self.predicted, s.mass) for s in self.sides) / 2

    def effect(self, what: Hashable, chosen: np.ndarray | None = None) -> Quantity:
        """The mean benefit, among the chosen rows if any are."""
        rows = 1.0 if chosen is None else chosen
        first, second = (self.ratio(side.value * rows, side.mass * rows) for side in self.sides)

        def least() -> np.ndarray:
            own = [(side.weights * rows, side.variance_among(rows)) for side in self.sides]
            return np.eye(1) * sum(v * (w @ w) / w.sum() ** 2 for w, v in own)

        return self._not_too_sure([first - second], least, what, rows)[0]

    def regression(self, terms: np.ndarray, what: str) -> list[Quantity]:
        """The coefficients of the benefit's least-squares fit on some terms."""
        design, fits = Matrix(terms), []
        failure = (
            f"{self.score.where} has no {what}: under one strategy, the prediction varies too "
            "little among the rows with an outcome. Merge small subgroups, or use more rows."
        )
        for side in self.sides:
            block, key = Block(design, side.value, side.mass), self._key((what, side.cell))
            fit = regress(self.stack, IDENTITY, block, key=key, failure=failure)
            self.stack.refuse(fit.solution.singular, failure)
            fits.append(fit.combinations(np.eye(len(terms))))

        def least() -> np.ndarray:
            parts = ((design, s.weights, 1.0, s.variance_among(1.0)) for s in self.sides)
            return plus(model_covariance([part]) for part in parts)

        return self._not_too_sure([a - b for a, b in zip(*fits, strict=True)], least, what)

    def targeting(self, slopes: Callable[[Queue], Slopes], what: Hashable) -> Quantity:
        """A summary of each strategy's TOC, as a difference that is positive if ranking helps."""
        prediction, parts, loads = self.score.prediction, [], []
        order = prediction.memo(("priority", self.sign), lambda: ranks(-self.sign * self.predicted))
        for side in self.sides:
            own = (self.stack.weights * value_of(x) for x in (side.mass, side.value))
            a, b = slopes(Queue(*order, *own))
            parts.append(self.ratio(side.value * a + side.mass * b, side.mass))
            loads.append(a[0])

        def least() -> np.ndarray:
            return np.eye(1) * sum(
                side.variance_among(1.0) * np.sum(np.square(side.weights * a / side.weights.sum()))
                for side, a in zip(self.sides, loads, strict=True)
            )

        return self._not_too_sure([self.sign * (parts[0] - parts[1])], least, what)[0]

    def _not_too_sure(
        self,
        estimates: Sequence[Quantity],
        least: Callable[[], np.ndarray],
        what: Hashable,
        rows: Numbers = 1.0,
    ) -> list[Quantity]:
        """With few events under a strategy, they have at least the variance that a model implies."""
        key, outcome = self._key(what), self.score.cell.outcome

        def are_few() -> bool:
            if outcome.link is IDENTITY:
                return False
            among = [(side.weights * rows) > 0 for side in self.sides]
            return min(rarer_events(outcome, own) for own in among) < FEW

        if not self.stack.keep(("few", key), are_few):
            return list(estimates)
        return at_least(self.stack, estimates, lambda: least() + 1e-30 * np.eye(len(estimates)), key)
