"""Scoring predictions that come from a different model in each fold.

A fold with many events leaves few to train on, so its model predicts low. Comparing rows of
different folds therefore understates how well any one model tells rows apart. The AUC, the ROC
curve and calibration on the prediction compare rows only within a fold.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...errors import CfstatsError, plural
from ...estimators.arm import ArmPiece
from ...estimators.expectations import LossFunction
from ...inference.dual import Quantity, plus, value_of
from ...inference.linear.information import Information
from ...inference.linear.matrix import EVERY_ROW, Matrix, Rows
from ...inference.links import Link
from ...nuisance.augment import Gain, OutcomeDesign
from ...predictions.values import Prediction
from ...sample.folds import assign_folds, unit_strata
from ...sample.prepared import Prepared
from .score import Score, Within, codes_of, ranks

BINS = 4  # strata of an outcome that is not 0/1
MOST_BY_FOLD = 0.1  # the share of a new term that may be only the difference between folds
FEWEST_ROWS = 5  # in the average fold, for comparisons within it


def outcome_strata(prepared: Prepared) -> np.ndarray:
    """A label for each combination of source, arm and outcome, and for outcomes not seen."""
    last = prepared.outcomes[-1]
    if last.binary:
        kind = np.sum([outcome.values for outcome in prepared.outcomes], axis=0).astype(int)
    else:
        edges = np.quantile(last.values[last.seen], np.arange(1, BINS) / BINS)
        kind = np.searchsorted(edges, last.values)
    kind = np.where(last.seen, kind + 1, 0)
    return codes_of(prepared.sample.cell.astype(int), kind)


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold, and the strata that the folds were dealt from, if they were drawn."""

    prepared: Prepared
    fold: np.ndarray
    strata: np.ndarray | None

    @classmethod
    def drawn(cls, prepared: Prepared, count: int, seed: np.random.SeedSequence) -> Folds:
        strata = outcome_strata(prepared)
        return cls(prepared, assign_folds(prepared.sample, count, seed, strata), strata)

    def redrawn(self, count: int, seed: np.random.SeedSequence, column: np.ndarray) -> Folds:
        """Other folds, at random.

        Folds that the user fixed give one result in any order of the rows. So before those are
        redrawn, the units are sorted by `column`, and then by their other values.
        """
        prepared, units = self.prepared, self.prepared.sample.units
        if self.strata is not None or units.count < count:
            return Folds.drawn(prepared, count, seed)
        sample, terms = prepared.sample, prepared.terms(prepared.settings.outcome).matrix
        own = [sample.weights, prepared.outcomes[-1].values, sample.cell, self.fold, column]
        mixed = np.sin(np.arange(terms.size))[None]  # which tells a sparse design's rows apart
        keys = np.vstack([terms.predict(mixed) if terms.is_sparse else terms.take(EVERY_ROW), *own])
        place = np.argsort(np.lexsort(units.total(np.nan_to_num(keys)).round(9)))
        dealt = np.random.default_rng(seed).permutation(units.count) % count
        return Folds(prepared, units.spread(dealt[place]), None)

    def on(self, prepared: Prepared) -> Folds:
        """The folds of the rows that remain in a smaller study."""
        if prepared is self.prepared and self.strata is not None:
            return self
        kept = prepared.sample.kept[self.prepared.sample.kept]
        strata = None if self.strata is None else ranks(self.strata[kept])[2]
        return Folds(prepared, ranks(self.fold[kept])[2], strata)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.fold)

    @cached_property
    def rows(self) -> list[np.ndarray]:
        """The positions of each fold's rows."""
        order = np.argsort(self.fold.astype(np.min_scalar_type(len(self.sizes))), kind="stable")
        return np.split(order, np.cumsum(self.sizes)[:-1])

    def require_rows(self, what: str) -> None:
        """Refuse folds that are too small to compare rows within."""
        if self.sizes.mean() < FEWEST_ROWS:
            raise CfstatsError(
                f"The {what} compares rows within a fold, and {len(self.sizes):,} folds of "
                f"{plural(len(self.fold), 'row')} leave too few. Use folds="
                f"{max(min(len(self.fold) // FEWEST_ROWS, 10), 2)}, or a loss such as the "
                "default metric."
            )

    def adds_to(self, design: Matrix, column: np.ndarray) -> bool:
        """Whether a column holds more than a design's terms with coefficients that vary by fold."""

        def left(rows: Rows) -> np.ndarray:
            x, y = design.on(rows), column[rows]
            inverse = Information.of(x, np.ones((1, len(y)))).inverse()
            residuals = y - x.predict(inverse.solve(x.cross(y[None])))[0]
            return np.array([residuals @ residuals, len(y) - inverse.rank])

        apart, room = plus(map(left, self.rows))
        together, whole = left(EVERY_ROW)
        return bool(apart * whole >= (1 - MOST_BY_FOLD) * together * room)

    @cached_property
    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Groupings of the rows, each with a weight. A pair weighs the sum over those it shares.

        The pairs within folds stand for all pairs of independent units. So a unit is not paired
        with itself, unless it is a whole fold. Dealing a stratum's units round the folds makes
        pairs of them scarce, and those weigh more by as much.
        """
        sample = self.prepared.sample
        unit = sample.units.spread(np.arange(sample.units.count))
        fold = np.empty(sample.units.count, dtype=int)
        fold[unit] = self.fold
        if self.strata is None:
            extra, groups = np.zeros(len(unit)), [(self.fold, 1 / self.sizes[self.fold])]
        else:
            stratum = unit_strata(sample, self.strata)
            both = codes_of(stratum, fold)
            count, mates = np.bincount(stratum), np.bincount(stratum, np.bincount(both)[both] - 1)
            scarcity = count * (count - 1) / np.maximum(mates * len(self.sizes), 1)
            extra = np.where(mates > 0, scarcity - 1, 0)[stratum[unit]]
            groups = [(self.fold, np.ones(len(unit))), (both[unit], extra)]
        alone = (np.bincount(fold) == 1).any()
        return [*groups, (np.arange(len(unit)) if alone else unit, -groups[0][1] - extra)]


@dataclass(frozen=True, eq=False)
class OutOfFold(Prediction):
    """g, from the model that was fitted without each row's fold."""

    folds: Folds = field(kw_only=True)

    def regressor(self, link: Link, offset: np.ndarray | None) -> list[np.ndarray]:
        """The values on the link's scale, with each fold moved to the mean of all."""
        linear = np.array(self.per_exposure(link, offset))
        means = np.bincount(self.folds.fold, linear.mean(axis=0)) / self.folds.sizes
        moved = linear - means[self.folds.fold] + linear.mean()
        return list(moved.round(12))  # so that a constant model stays constant

    def gains(self, link: Link) -> list[Gain]:
        """What the outcome model needs, lest it share the errors of the model that it scores.

        The folds' models differ by little, but that little tells how each fold's outcomes differ
        from those that trained its model. Folds that were not drawn may differ in level too.
        """
        offset = self.folds.prepared.offset
        columns = [self.per_exposure(link, offset)]
        columns += [self.regressor(link, offset)] if self.folds.strata is None else []
        return [replace(self.gain(link, offset), values=values, whole=True) for values in columns]

    @cached_property
    def percentiles(self) -> Prediction:
        """Each value's mid-rank within its fold, as a share."""
        fold = np.tile(self.folds.fold, len(self.values))
        below, total = Within(fold, ranks(np.concatenate(self.values))[2])(np.ones((1, len(fold))))
        return Prediction(self.name, np.split(below[0] / total[0], len(self.values)))


@dataclass
class FoldScore(Score):
    """An out-of-fold prediction in one cell.

    With a `remainder`, the modelled risk gains the least-squares fit of its residuals on that
    design. A term that holds only the folds' differences depends on each row's own outcome, and
    within the logit it would distort the other coefficients.
    """

    prediction: OutOfFold
    remainder: OutcomeDesign | None = None

    @cached_property
    def pieces(self) -> list[ArmPiece]:
        pieces = Score(self.columns, self.cell, self.prediction).pieces
        if self.remainder is None:
            return pieces
        models, design = self.columns.models(self.cell), self.remainder

        def left(arm: int) -> Quantity:
            key = ("remainder", design, self.cell.analysis, self.cell.outcome)
            return models.regression(
                arm, design, lambda a: self.cell.outcome.values - models.mean(a), key
            )

        return [replace(p, value=p.value + p.mass * left(p.arm)) for p in pieces]

    def mean_loss(self, loss: LossFunction) -> Quantity:
        if self.remainder is None or self.loss_model is not None:
            return super().mean_loss(loss)
        return self.per_person(
            plus(
                case * loss(np.ones(len(g)), g) + other * loss(np.zeros(len(g)), g)
                for case, other, g in zip(self.cases, self.non_cases, self.predicted, strict=True)
            )
        )

    @property
    def linear(self) -> list[np.ndarray]:
        self.prediction.folds.require_rows("calibration curve")
        return super().linear

    @property
    def ranked(self) -> Score:
        self.prediction.folds.require_rows("ROC curve")
        percentiles, cuts = self.prediction.percentiles, self.thresholds
        return Score(self.columns, self.cell, percentiles, self.threshold, thresholds=cuts)

    @property
    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.prediction.folds.pairs

    def outranking(
        self, weights: Sequence[Quantity], rivals: Sequence[Quantity], whom: str
    ) -> Quantity:
        below, total = (
            [w * part for w, part in zip(weights, np.hsplit(side, len(weights)), strict=True)]
            for side in self.rivals(self.joined(rivals))
        )
        share = self.ratio(below, total, f"{whom} with a rival in the same fold")
        return self._steadied(share, lambda: Score.outranking(self, weights, rivals, whom))

    def over_pairs(self, share: Callable[[Score], Quantity]) -> Quantity:
        everyone = Score(self.columns, self.cell, self.prediction)
        return self._steadied(share(self), lambda: share(everyone))

    def _steadied(self, share: Quantity, over_all: Callable[[], Quantity]) -> Quantity:
        if self.columns.stack.sandwich is None or self.prediction.folds.strata is None:
            return share
        # The noise from having few rivals enters the influence of both units of a pair, so their
        # squares count it twice. The influence over all pairs lacks it.
        noise = share - over_all()
        return share - (1 - np.sqrt(0.5)) * (noise - value_of(noise))
