"""One prediction in one cell of the grid: what the metrics are written in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...data.decimals import as_typed
from ...estimators.arm import ArmPiece
from ...estimators.cells import Cell
from ...estimators.columns import Columns
from ...estimators.expectations import Loss, LossFunction, squared_error
from ...inference.dual import Quantity, column_of, plus, value_of
from ...inference.inversions import FEW
from ...inference.links import Link
from ...inference.penalty import at_least
from ...nuisance.augment import OutcomeDesign
from ...predictions.values import Prediction
from ...sample.effective import effective_size
from ...sample.prepared import Prepared
from ...sample.targets import analysis_name
from .thresholds import Classified

TOO_FEW = 'Merge small subgroups, or use a metric that needs none, such as "brier"'


@dataclass
class Score:
    """A list here has one column for each arm that the strategy gives, in the order of `pieces`."""

    columns: Columns
    cell: Cell
    prediction: Prediction
    threshold: Any = None
    loss_model: OutcomeDesign | None = None
    versus: Cell | None = None  # if the prediction is of a benefit
    lower_is_better: bool = True
    thresholds: Collection[float] = ()  # all that will be asked about, which are found together

    @property
    def prepared(self) -> Prepared:
        return self.columns.nuisances.prepared

    @property
    def link(self) -> Link:
        return self.cell.outcome.link

    @cached_property
    def pieces(self) -> list[ArmPiece]:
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
        return self.by_piece(self.prediction.values)

    @property
    def rates(self) -> list[np.ndarray]:
        """The prediction for each of `masses`: with an offset, in a unit of exposure."""
        offset = self.prepared.offset
        return self.predicted if offset is None else [g / np.exp(offset) for g in self.predicted]

    @property
    def masses(self) -> list[Quantity]:
        """What the cases occur in: the rows, or for a count with an offset their person-time."""
        if self.prepared.offset is None:
            return [piece.mass for piece in self.pieces]
        return self.columns.exposures(self.cell)

    @property
    def events(self) -> float:
        """The rows with an event, or without one if those are fewer."""
        return self.columns.memo(self.cell)(
            ("events", self.cell), lambda: self.columns.events(self.cell)
        )

    @cached_property
    def counted(self) -> list[np.ndarray]:
        """How much each row's outcome counts, apart from its sampling weight."""
        memo, arm = self.columns.memo(self.cell), self.prepared.sample.arm
        if memo.get("counted", (None,))[0] != self.cell:
            w = self.columns.counted(self.cell)
            memo["counted"] = self.cell, [w * (arm == piece.arm) for piece in self.pieces]
        return memo["counted"][1]

    def size_among(self, chosen: Sequence[np.ndarray | float]) -> float:
        """The effective number of the chosen rows that have an outcome."""
        w = plus(own * c for own, c in zip(self.counted, chosen, strict=True))
        return effective_size(self.prepared, self.cell.outcome, w) if w.any() else 1e-9

    def size_with(self, outcome: int) -> float:
        """The effective number of cases, or with 0 of non-cases."""
        return self._of_rows(self.size_among, outcome)

    def heaviness_with(self, outcome: int | None) -> float:
        """The weight of a typical case or non-case, or with None of any row with an outcome."""
        return self._of_rows(self._heaviness, outcome)

    def size_seen(self) -> float:
        """The effective number of rows that have an outcome."""
        return self._of_rows(self.size_among, None)

    def _of_rows(self, measure: Callable[[list[Any]], float], outcome: int | None) -> float:
        def make() -> float:
            chosen = 1.0 if outcome is None else self.cell.outcome.values == outcome
            return measure([chosen] * len(self.pieces))

        return self.columns.memo(self.cell)((measure.__name__, self.cell, outcome), make)

    def _heaviness(self, chosen: Sequence[np.ndarray | float]) -> float:
        w = plus(own * c for own, c in zip(self.counted, chosen, strict=True))
        w = (w if w.any() else plus(self.counted)) * self.prepared.sample.weights
        return float(w @ w / w.sum()) if w.any() else 1.0

    def heaviness(self, above: bool) -> float:
        """The weight of a typical row with an outcome on one side of the threshold."""
        weights = (own * self.prepared.sample.weights for own in self.counted)
        return self.classified.heaviness(weights, self.threshold, above)

    def by_piece(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One column, or one for each arm, as one for each piece."""
        return [values[piece.arm if len(values) > 1 else 0] for piece in self.pieces]

    @property
    def linear(self) -> list[np.ndarray]:
        """The prediction on the link's scale, as the outcome is regressed on it."""
        return self.by_piece(self.prediction.regressor(self.link, self.prepared.offset))

    def line(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        """The terms of a calibration line, 1 and the standardized values, and the values' SD."""
        centre, spread = np.mean(values), float(np.std(values))
        self.columns.stack.refuse(
            spread <= 1e-10 * abs(centre),
            f"{self.where} has no calibration slope, since the prediction is constant. Leave that "
            "metric or that model out.",
        )
        return np.stack([values * 0 + 1, (values - centre) / spread], axis=-2), spread

    @property
    def ranked(self) -> Score:
        """The score of a prediction whose order over all rows is that of this one."""
        return self

    @property
    def _typed(self) -> list[np.ndarray]:
        """The predictions as the decimals that were meant, as a threshold is."""
        values = self.prediction.values
        return self.by_piece(self.prediction.memo("typed", lambda: [as_typed(g) for g in values]))

    @property
    def classified(self) -> Classified:
        """The rows by threshold. Those of the latest prediction and cell are kept."""
        memo, key = self.columns.memo(self.cell), (self.cell, self.prediction, type(self))
        kept = memo.get("classified", (None,))
        if kept[0] != key or self.threshold not in kept[1].lines:
            cuts = self.thresholds if self.threshold in self.thresholds else [self.threshold]
            memo["classified"] = key, Classified(self.columns.stack, self.pieces, self._typed, cuts)
        return memo["classified"][1]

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
        analysis = analysis_name(self.prepared.sample, cell.analysis)
        at = "" if self.threshold is None else f" at the threshold {self.threshold:g}"
        under = f"{cell.policy.label!r}" + (
            f" vs {self.versus.policy.label!r}" if self.versus else ""
        )
        return (
            f"For {self.prediction.name!r}{at} under {under}{cell.group.words}, the "
            f"{cell.estimator} estimate in {analysis}"
        )

    def mean_loss(self, loss: LossFunction) -> Quantity:
        return self.columns.mean(self.cell, Loss(loss, self.prediction, self.loss_model))

    def outcome_variance(self) -> Quantity:
        mean, outcome = self.columns.mean(self.cell), self.cell.outcome
        if outcome.binary:
            return mean * (1 - mean)
        centre = outcome.values[outcome.seen].mean()
        constant = self.prepared.remember(
            ("constant", outcome), lambda: Prediction("", [np.full(len(outcome.seen), centre)])
        )
        square = self.columns.mean(self.cell, Loss(squared_error, constant))
        return square - np.square(mean - centre)

    def per_person(self, value: Quantity) -> Quantity:
        return self.columns.stack.ratio(value, plus(piece.mass for piece in self.pieces))

    def ratio(
        self, values: Iterable[Quantity], masses: Iterable[Quantity], whom: str, cure: str = TOO_FEW
    ) -> Quantity:
        return self.columns.stack.ratio(plus(values), plus(masses), self._lacks(whom, cure))

    def _lacks(self, whom: str, cure: str = TOO_FEW) -> str:
        return f"{self.where} has no {whom}. {cure}."

    def mean_among(
        self, weights: Sequence[Quantity], values: Sequence[np.ndarray | float], whom: str
    ) -> Quantity:
        """The mean of `values` with these weights."""
        return self.ratio((w * v for w, v in zip(weights, values, strict=True)), weights, whom)

    def risk_among(self, chosen: Sequence[np.ndarray], whom: str) -> Quantity:
        """The mean outcome among the chosen rows."""
        values = (p.value * c for p, c in zip(self.pieces, chosen, strict=True))
        units = (p.unit * c for p, c in zip(self.pieces, chosen, strict=True))
        return self._share(self.ratio(values, units, whom), lambda: self.size_among(chosen), whom)

    def risk_if(self, above: bool, whom: str) -> Quantity:
        """The mean outcome among the rows on one side of the threshold."""
        cases, rows = (self.classified.total(p, self.threshold, above) for p in ("value", "unit"))
        risk = self.columns.stack.quotient(
            cases, rows, self._lacks(whom, "Choose another threshold")
        )

        def size() -> float:
            return self.size_among([(g >= self.threshold) == above for g in self._typed])

        return self._share(risk, size, whom)

    def flagged_among(self, outcome: int) -> Quantity:
        """The share of cases at or above the threshold, or with 0 of non-cases."""
        whom = "cases" if outcome else "non-cases"
        flagged, every = (self.classified.with_outcome(outcome, t) for t in (self.threshold, None))
        share = self.columns.stack.quotient(flagged, every, self._lacks(whom))

        def size() -> float:
            """What matters is the weight that a row would have on the threshold's rarer side."""
            rarer = self.heaviness(above=column_of(share)[0] < 0.5)
            return self.size_with(outcome) * self.heaviness_with(outcome) / rarer

        return self._share(share, size, whom)

    def _share(self, share: Quantity, size: Callable[[], float], whom: str) -> Quantity:
        """A proportion of `size` rows, which with few events has at least a binomial's variance."""
        stack, size, p = self.columns.stack, cache(size), np.clip(column_of(share)[0], 0, 1)

        def has_few() -> bool:
            return (self.events if self.cell.estimator == "om" else size() * min(p, 1 - p)) < FEW

        def least() -> np.ndarray:
            return np.eye(1) * (p * (1 - p) / max(size(), 1) + 1e-30)

        key = (whom, self.cell, self.prediction.name, self.threshold)
        if stack.keep(("few", key), lambda: stack.sandwich is not None and has_few()):
            (share,) = at_least(stack, [share], least, key)
        return stack.sized(share, size)

    def positive(self, quantity: Quantity, what: str) -> Quantity:
        cure = (
            "Check that the prediction and the outcome vary, and are on one scale."
            if self.cell.estimator in ("ipw", "unadjusted")
            else 'Use estimator="ipw", or more rows.'
        )
        self.columns.stack.refuse(
            ~(value_of(quantity) > 0), f"{self.where} of the {what} is not positive. {cure}"
        )
        return quantity

    def joined(self, weights: Sequence[Quantity]) -> np.ndarray:
        """The pieces' numbers side by side, times the rows' own weights."""
        return np.hstack([self.columns.stack.weights * value_of(w) for w in weights])

    @property
    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Groupings of the rows, each with a weight. A pair weighs the sum over those it shares."""
        count = self.prepared.sample.count
        return [(np.zeros(count, dtype=np.intp), np.ones(count))]

    def rivals(self, mass: np.ndarray) -> np.ndarray:
        """For each row, the `joined` mass of its `pairs` below it, with half a tie, and in all."""
        count = len(self.pieces)
        groupings = self.prediction.memo(
            ("groupings", type(self), *(piece.arm for piece in self.pieces)),
            lambda: [
                (Within(np.tile(group, count), self.ranks[2]), np.tile(weight, count))
                for group, weight in self.pairs
            ],
        )
        return plus(weight * within(mass) for within, weight in groupings)

    def over_pairs(self, share: Callable[[Score], Quantity]) -> Quantity:
        """A share of the `pairs`, whose influence has each pair in both its rows."""
        return share(self)

    def weight_by_rank(self, weights: Sequence[Quantity]) -> np.ndarray:
        """The total of `weights` at each distinct prediction, from the lowest."""
        order, starts, _ = self.ranks
        tied = self.joined(weights).take(order, axis=1)
        return np.add.reduceat(tied, starts, axis=1) if len(starts) < len(order) else tied

    def outranking(
        self, weights: Sequence[Quantity], rivals: Sequence[Quantity], whom: str
    ) -> Quantity:
        """The share of pairs in which the row of `weights` is above its rival. A tie is half."""
        tied = self.weight_by_rank(rivals)
        below = np.cumsum(tied, axis=1)
        whole = np.where(below[:, -1:] > 0, below[:, -1:], 1)
        shares = ((below - tied / 2) / whole).take(self.ranks[2], axis=1)
        return self.mean_among(weights, np.hsplit(shares, len(rivals)), whom)


def ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorting order, where each distinct value starts in it, and each row's distinct rank."""
    order = np.argsort(values)
    new = np.r_[True, np.diff(values[order]) > 0]
    rank = np.empty_like(order)
    rank[order] = np.cumsum(new) - 1
    return order, np.flatnonzero(new), rank


def codes_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code from 0 for each pair of codes that occurs, in their order."""
    return ranks(first * (int(second.max()) + 1) + second)[2]


class Within:
    """The order of rows within groups, given each row's group and its rank among all."""

    def __init__(self, group: np.ndarray, rank: np.ndarray) -> None:
        self.order, starts, place = ranks(group * (int(rank.max()) + 1) + rank)
        ties = np.append(starts, len(rank))
        groups = np.append(0, np.cumsum(np.bincount(group)))
        self.edges = np.array([groups[group], ties[place], ties[place + 1], groups[group + 1]])

    def __call__(self, mass: np.ndarray) -> np.ndarray:
        """For each row, its group's mass at lower ranks with half of that tied, and in all."""
        running = np.zeros((len(mass), len(self.order) + 1))
        np.cumsum(mass.take(self.order, axis=1), axis=1, out=running[:, 1:])
        start, before, after, end = running.take(self.edges, axis=1).swapaxes(0, 1)
        return np.array([(before + after) / 2 - start, end - start])
