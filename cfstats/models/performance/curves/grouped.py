"""The mean outcome, or the mean benefit, in groups of the prediction. The cuts count as fixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....estimators.cells import Estimand
from ....estimators.columns import Columns
from ....inference.dual import Floats, Quantity, column_of, plus
from ....predictions.values import Prediction
from ..benefit.contrast import BenefitScore
from ..folds import OutOfFold
from ..metrics import Question
from ..score import Score
from .family import Curve
from .tracing import Tracer

BINS = 50  # of the distribution


def on_the_axis(tracer: Tracer, prediction: Prediction) -> Sequence[np.ndarray]:
    """A prediction by arm, as a calibration plot places it."""
    link, offset = tracer.model.link, tracer.model.prepared.offset
    if isinstance(prediction, OutOfFold) or offset is not None:
        return [link.inverse(x) for x in prediction.regressor(link, offset)]
    return prediction.values


def levels(
    prediction: Prediction,
    values: Sequence[np.ndarray],
    met: Callable[[Sequence[np.ndarray]], np.ndarray],
    most: int,
) -> np.ndarray:
    """Those of `values` that are `met`.

    If each fold's model gives at `most` a few, those of the folds that correspond count as one.
    """
    x = met(values)
    if isinstance(prediction, OutOfFold):
        fold = met([prediction.folds.fold] * len(values))
        if (count := max(len(np.unique(x[fold == k])) for k in np.unique(fold))) <= most:
            distinct = np.unique(x)
            cuts = np.sort(distinct[np.argsort(-np.diff(distinct))[: count - 1]])
            level = np.searchsorted(cuts, x)
            x = (np.bincount(level, x) / np.bincount(level))[level]
    return x


def quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    """The least value that has each share of the weight at or below it."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return values[order][np.searchsorted(reached, (shares - 1e-12) * reached[-1])]


@dataclass(frozen=True)
class Partition:
    """The upper limit of each group but the last, and the edges of the distribution's bins."""

    cuts: Floats
    edges: Floats

    @classmethod
    def of(cls, tracers: Sequence[Tracer], position: int, groups: int) -> Partition:
        """That of one row's prediction in the target, over every imputation."""
        values, weights = [], []
        for tracer in tracers:
            row, own = tracer.rows[position], tracer.model.prepared.sample.weights
            by_arm = on_the_axis(tracer, prediction := tracer.prediction(row))
            values.append(levels(prediction, by_arm, partial(tracer.met, row), groups))
            weights.append(tracer.met(row, [own] * len(by_arm)))
        x, shares = np.concatenate(values), np.arange(1, groups) / max(groups, 1)
        low, high, *found = quantiles(x, np.concatenate(weights), np.r_[0.002, 0.998, shares])
        distinct, cuts = np.unique(x), np.unique(found)
        if len(distinct) <= groups:
            cuts = (distinct[1:] + distinct[:-1]) / 2
        room = 0.0 if high > low else 0.1 * (abs(low) or 1)
        return cls(cuts[cuts < x.max()], np.linspace(low - room, high + room, BINS + 1))


def _members(tracer: Tracer, cuts: Floats, group: int, score: Score) -> list[np.ndarray]:
    """Whether each row is in a group: for each piece, or for a benefit once."""
    low, high = np.r_[-np.inf, cuts, np.inf][group : group + 2]
    inside = [1.0 * ((low < x) & (x <= high)) for x in on_the_axis(tracer, score.prediction)]
    return inside if score.versus else score.by_piece(inside)


def _observed(tracer: Tracer, cuts: Floats, group: int, score: Score) -> Quantity:
    chosen, whom = _members(tracer, cuts, group, score), f"rows in group {group + 1}"
    if score.versus:
        return BenefitScore(score).effect(whom, chosen[0])
    if score.cell.outcome.binary:
        return score.risk_among(chosen, whom)
    values, masses = (
        [x * c for x, c in zip(own, chosen, strict=True)] for own in (score.cases, score.masses)
    )
    return score.columns.stack.sized(
        score.ratio(values, masses, whom), lambda: score.size_among(chosen)
    )


def population(tracer: Tracer, score: Score) -> tuple[Floats, Floats, Floats]:
    """The target's predictions on the axis and on the link's scale, and the weight of each."""
    weights = score.columns.stack.weights[0]
    if score.versus:
        benefit = BenefitScore(score)
        return benefit.predicted, benefit.predicted, weights * column_of(benefit.mass)
    placed = score.by_piece(on_the_axis(tracer, score.prediction))
    masses = [weights * column_of(piece.mass) for piece in score.pieces]
    return np.concatenate(placed), np.concatenate(score.linear), np.concatenate(masses)


def _described(tracer: Tracer, score: Score, cuts: Floats) -> list[tuple[int, float, float, float]]:
    """Each group that has outcomes: its number, share, mean prediction and least standard error."""
    placed, _, mass = population(tracer, score)
    benefit, found = BenefitScore(score) if score.versus else None, []
    # A rate is over person-time, so its mean prediction is too.
    behind = mass if benefit else score.joined(score.masses)[0]
    for group in range(len(cuts) + 1):
        chosen = _members(tracer, cuts, group, score)
        if not (share := mass @ (inside := np.concatenate(chosen)) / mass.sum()):
            continue
        if benefit:
            seen = all(side.counted @ chosen[0] for side in benefit.sides)
        else:
            seen = bool(plus(w @ c for w, c in zip(score.counted, chosen, strict=True)))
        if seen:
            least = np.sqrt(benefit.least_variance(chosen[0])) if benefit else 0.0
            mean = float(np.average(placed, weights=behind * inside))
            found.append((group, share, mean, least))
        else:
            tracer.notes.warn(
                f"{score.where} leaves out a group of predictions that has no outcome under "
                f"{'one' if benefit else 'the'} strategy. Use fewer groups=."
            )
    return found


def grouped_points(
    tracer: Tracer,
    columns: Columns,
    rows: Sequence[Estimand[Question]],
    cuts: Sequence[Floats],
) -> list[Curve | None]:
    """For each row, a point for each group."""
    described, asked = [], []
    for row, its in zip(rows, cuts, strict=True):
        described.append(own := _described(tracer, tracer.model.score(columns, row), its))
        observed = partial(_observed, tracer, its)
        asked.append([tracer.ask(row, partial(observed, group)) for group, *_ in own])
    curves: list[Curve | None] = []
    fits = tracer.where_possible(
        lambda some: list(tracer.points(some)), asked, "Some grouped points were"
    )
    for row, own, fit in zip(rows, described, fits, strict=True):
        if fit is None or not own:
            curves.append(None)
            continue
        (group, share, mean, least), (values, variance, dof, size) = np.transpose(own), fit
        points = {"quantile": group.astype(int) + 1, "share": share, "prediction": mean}
        curves.append(
            Curve(row.labels, points, values, np.sqrt(variance), dof, tracer.scale, size, least)
        )
    return curves
