"""One prediction in one cell of the grid: what the metrics are written in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...inference.dual import Quantity, plus, value_of
from ...inference.matrix import Matrix
from ...inference.regression import Block, regress
from ...study.columns import Cell, Columns, Piece
from ...study.expectations import Loss, squared_error
from ...study.outcome_design import OutcomeDesign
from .predictions import Prediction


@dataclass
class Score:
    """A list here has one column for each arm that the strategy gives, in the order of `pieces`."""

    columns: Columns
    cell: Cell
    prediction: Prediction
    threshold: Any = None
    loss_model: OutcomeDesign | None = None

    @cached_property
    def pieces(self) -> list[Piece]:
        """The columns for f = Y. Those of the latest cell are kept, for its other metrics."""
        memo = self.columns.memo(self.cell)
        if memo.get("latest", (None,))[0] != self.cell:
            memo["latest"] = self.cell, self.columns.pieces(self.cell)
        return memo["latest"][1]

    @property
    def cases(self) -> list[Quantity]:
        """c(Y): each row's weight as a case."""
        return [piece.value for piece in self.pieces]

    @property
    def non_cases(self) -> list[Quantity]:
        """c(1 - Y): each row's weight as a non-case."""
        return [piece.unit - piece.value for piece in self.pieces]

    @property
    def predicted(self) -> list[np.ndarray]:
        return [self.prediction.under(piece.arm) for piece in self.pieces]

    @property
    def flagged(self) -> list[np.ndarray]:
        return [1.0 * (g >= self.threshold) for g in self.predicted]

    @property
    def ranks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arms = tuple(piece.arm for piece in self.pieces)
        return self.prediction.memo(
            arms if len(self.prediction.values) > 1 else len(arms),
            lambda: ranks(np.concatenate(self.predicted)),
        )

    @property
    def where(self) -> str:
        cell = self.cell
        at = "" if self.threshold is None else f" at the threshold {self.threshold:g}"
        return (
            f"For {self.prediction.name!r}{at} under {cell.policy.label!r}{cell.group.words}, the "
            f"{cell.estimator} estimate in the {cell.analysis} analysis"
        )

    def mean_loss(self, loss: Callable[[Any, Any], Any]) -> Quantity:
        return self.columns.mean(self.cell, Loss(loss, self.prediction, self.loss_model))

    def outcome_variance(self) -> Quantity:
        mean, outcome = self.columns.mean(self.cell), self.cell.outcome
        if outcome.binary:
            return mean * (1 - mean)
        centre = outcome.values[outcome.seen].mean()
        constant = self.columns.nuisances.prepared.remember(
            ("constant", outcome), lambda: Prediction("", [np.full(len(outcome.seen), centre)])
        )
        return self.columns.mean(self.cell, Loss(squared_error, constant)) - np.square(
            mean - centre
        )

    def per_person(self, value: Quantity) -> Quantity:
        return self.columns.stack.ratio(value, plus(piece.mass for piece in self.pieces))

    def _ratio(self, values: Any, masses: Any, whom: str) -> Quantity:
        empty = f'{self.where} has no {whom}. Choose another threshold, or estimator="ipw".'
        if self.threshold is None:
            empty = f'{self.where} has no {whom}. Merge small subgroups, or use estimator="om".'
        return self.columns.stack.ratio(plus(values), plus(masses), empty)

    def mean_among(self, weights: Sequence[Quantity], values: Sequence[Any], whom: str) -> Quantity:
        """The mean of `values` with these weights."""
        return self._ratio((w * v for w, v in zip(weights, values, strict=True)), weights, whom)

    def risk_among(self, chosen: Sequence[np.ndarray], whom: str) -> Quantity:
        """The mean outcome among the chosen rows."""
        pairs = list(zip(self.pieces, chosen, strict=True))
        return self._ratio((p.value * c for p, c in pairs), (p.unit * c for p, c in pairs), whom)

    def positive(self, quantity: Quantity, what: str) -> Quantity:
        self.columns.stack.refuse(
            ~(value_of(quantity) > 0),
            f'{self.where} of the {what} is not positive. Use estimator="ipw", or more rows.',
        )
        return quantity

    def weight_by_rank(self, weights: Sequence[Quantity]) -> np.ndarray:
        """The total of `weights` at each distinct prediction, from the lowest."""
        order, starts, _ = self.ranks
        mass = np.hstack([self.columns.stack.weights * value_of(w) for w in weights])
        tied = mass.take(order, axis=1)
        return np.add.reduceat(tied, starts, axis=1) if len(starts) < len(order) else tied

    def share_below(self, weights: Sequence[Quantity]) -> list[np.ndarray]:
        """For each row, the share of `weights` with a lower prediction, and half of that tied."""
        tied = self.weight_by_rank(weights)
        below = np.cumsum(tied, axis=1)
        whole = np.where(below[:, -1:] > 0, below[:, -1:], 1)
        return np.hsplit(((below - tied / 2) / whole).take(self.ranks[2], axis=1), len(weights))

    def calibration(self, slope: bool) -> Quantity:
        """The slope on the prediction's link, or the intercept with that link as an offset."""
        link = self.cell.outcome.link
        linear = [link.scale(g) for g in self.predicted]
        centre, spread = np.mean(linear), np.std(linear)
        blocks = []
        for piece, x in zip(self.pieces, linear, strict=True):
            terms = [np.ones(len(x)), *([(x - centre) / (spread or 1)] if slope else [])]
            blocks.append(
                Block(Matrix(np.array(terms)), piece.value, piece.mass, None if slope else x)
            )
        failure = (
            f"{self.where} has no finite calibration {'slope' if slope else 'intercept'}: the "
            "prediction is constant, or the outcome never varies or is separated by it. Use more "
            'rows, or estimator="om".'
        )
        stack, key = self.columns.stack, ("calibration", self.cell, self.prediction, slope)
        fit = regress(stack, link, *blocks, key=key, failure=failure)
        stack.refuse(fit.solution.singular, failure)
        if stack.exact and link.name != "identity":
            stack.refuse(fit.limit(blocks[0].design) is not None, failure)
        return fit.combinations(np.array([[0, 1 / spread]] if slope else [[1.0]]))[0]


def ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorting order, where each distinct value starts in it, and each row's distinct rank."""
    order = np.argsort(values)
    new = np.r_[True, np.diff(values[order]) > 0]
    rank = np.empty_like(order)
    rank[order] = np.cumsum(new) - 1
    return order, np.flatnonzero(new), rank
