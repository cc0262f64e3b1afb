"""One predicted benefit and its two strategies: what the metrics of benefit are written in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ....estimators.cells import Cell
from ....estimators.columns import Columns
from ....inference.dual import Floats, Numbers, Quantity, plus, value_of
from ....inference.inversions import FEW
from ....inference.linear.matrix import Matrix, split_space
from ....inference.links import IDENTITY
from ....inference.penalty import at_least, model_covariance
from ....inference.regression import Block, regress
from ....sample.effective import heaviest_half, kish_size, rarer_events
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

    def is_sparse(self, chosen: Numbers = 1.0) -> bool:
        """Whether the chosen rows have so few events that their residuals say little."""
        outcome = self.cell.outcome
        return (
            outcome.link is not IDENTITY and rarer_events(outcome, self.weights * chosen > 0) < FEW
        )

    def variance_among(self, chosen: Numbers = 1.0) -> float:
        """A binomial's or a Poisson's variance for the chosen rows, with an event added."""
        w, outcome = self.weights * chosen, self.cell.outcome
        size = kish_size(w)
        events = size * (w @ outcome.values) / max(w.sum(), 1e-300)
        return float(outcome.link.slope((events + 1) / max(size + 2 * outcome.binary, 1)))

    def variance_of(self, loads: Floats, chosen: Floats) -> float:
        """That which a model implies for the mean of `loads` times the outcome.

        The chosen rows have one risk, and the others another.
        """
        parts = np.square(self.weights * loads / max(self.weights.sum(), 1e-300))
        return sum(self.variance_among(rows) * (parts @ rows) for rows in (chosen, 1 - chosen))


def _farthest(terms: np.ndarray) -> Floats:
    """The fewest rows that hold half of a regression's leverage, and so most decide its slopes."""
    leverage = Matrix(terms).quadratic(split_space(terms @ terms.T)[0])
    return 1.0 * heaviest_half(leverage)


class BenefitScore:
    """Each estimate is made under each strategy, with its own mass, and the two are subtracted.

    Against one mass, a weighted estimate would depend on the outcome's origin.
    """

    def __init__(self, score: Score) -> None:
        assert score.versus is not None
        self.score, self.stack, (self.predicted,) = (
            score,
            score.columns.stack,
            score.prediction.values,
        )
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

    def effect(self, what: Hashable, chosen: Numbers = 1.0) -> Quantity:
        """The mean benefit among the chosen rows."""
        first, second = (self.ratio(side.value * chosen, side.mass * chosen) for side in self.sides)
        least = partial(self.least_variance, chosen)
        return self._not_too_sure([first - second], least, what, [chosen] * 2)[0]

    def least_variance(self, chosen: Numbers) -> float:
        """Of the mean benefit among the chosen rows: a model's, if they have few events."""
        if not any(side.is_sparse(chosen) for side in self.sides):
            return 0.0
        sizes = (max(kish_size(side.weights * chosen), 1) for side in self.sides)
        return sum(s.variance_among(chosen) / n for s, n in zip(self.sides, sizes, strict=True))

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

        far = self.stack.keep(self._key(("far", what)), lambda: _farthest(terms))

        def least() -> np.ndarray:
            each = (np.where(far, *map(s.variance_among, (far, 1 - far))) for s in self.sides)
            parts = ((design, s.weights, 1.0, v) for s, v in zip(self.sides, each, strict=True))
            return plus(model_covariance([part]) for part in parts)

        differences = [a - b for a, b in zip(*fits, strict=True)]
        return self._not_too_sure(differences, least, what, [far] * 2)

    def targeting(self, slopes: Callable[[Queue], Slopes], what: Hashable) -> Quantity:
        """A summary of each strategy's TOC, as a difference that is positive if ranking helps."""
        prediction, parts, loads = self.score.prediction, [], []
        order = prediction.memo(("priority", self.sign), lambda: ranks(-self.sign * self.predicted))
        for side in self.sides:
            own = (self.stack.weights * value_of(x) for x in (side.mass, side.value))
            a, b = slopes(Queue(*order, *own))
            parts.append(self.ratio(side.value * a + side.mass * b, side.mass))
            loads.append(a[0])

        # The rows that decide it are those on the smaller side of zero.
        chosen = [1.0 * (a > 0 if np.mean(a > 0) < 0.5 else a < 0) for a in loads]

        def least() -> float:
            return sum(map(Side.variance_of, self.sides, loads, chosen))

        return self._not_too_sure([self.sign * (parts[0] - parts[1])], least, what, chosen)[0]

    def _not_too_sure(
        self,
        estimates: Sequence[Quantity],
        least: Callable[[], Numbers],
        what: Hashable,
        chosen: Sequence[Numbers] = (1.0, 1.0),
    ) -> list[Quantity]:
        """With few events in either side's chosen rows, they have at least a model's covariance."""
        key, tiny = self._key(what), 1e-30 * np.eye(len(estimates))
        if not self.stack.keep(("few", key), lambda: any(map(Side.is_sparse, self.sides, chosen))):
            return list(estimates)
        return at_least(self.stack, estimates, lambda: least() + tiny, key)
