"""The calibration curve: a tailored model of the outcome on the prediction g,

    link(E[Y^a | g]) = spline(link(g))' beta

with a restricted cubic spline. A prediction with few values gets a mean for each. For a benefit,
Y^a is the difference between two strategies, and the link is the identity.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .... import marks
from ....design.splines import rcs
from ....errors import check_count, check_product
from ....estimators.cells import Estimand
from ....inference.dual import Quantity
from ....inference.intervals import Scale
from ....inference.linear.basis import Basis
from ....inference.links import IDENTITY
from ....nuisance.augment import Gain
from ....predictions.values import Prediction
from ..benefit.contrast import BenefitScore
from ..metrics import Question
from ..regression import CalibrationFit
from ..score import Score
from .calibrated import Calibrated, CalibrationCurves
from .grouped import Partition, grouped_points, levels, population, quantiles
from .tracing import Tracer

POINTS = 100


class Spline:
    """An orthonormal basis for a curve through the values `x`, and the points to report it at."""

    def __init__(self, x: np.ndarray, knots: int) -> None:
        self.points = np.unique(x.round(10))
        self.is_discrete = len(self.points) <= knots
        if not self.is_discrete:
            outer = 0.1 if knots == 3 else 0.05
            shares = np.linspace(outer, 1 - outer, knots)
            self.knots = np.unique(np.quantile(x, shares))
            if len(self.knots) < knots:  # many rows share one value
                self.knots = np.quantile(self.points, shares)
            low, high = np.quantile(x, [0.01, 0.99])
            self.points = np.unique(np.linspace(low, high, POINTS))
        self.basis = Basis(self._raw(x), True)
        self.basis.matrix = np.empty(0)  # only the rotation is needed, and there are many curves
        self.size = len(self.basis.kept)

    def _raw(self, x: np.ndarray) -> np.ndarray:
        if self.is_discrete:
            nearest = np.searchsorted((self.points[1:] + self.points[:-1]) / 2, x)
            return np.vstack([np.ones(len(x)), nearest == np.arange(1, len(self.points))[:, None]])
        return np.vstack([np.ones(len(x)), rcs(x, self.knots, _state={}).T])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.basis.apply(self._raw(x))


def _coefficient(spline: Spline, position: int, score: Score) -> Quantity:
    """One coefficient of a spline in the prediction, on the link's scale."""

    def fit() -> list[Quantity]:
        if score.versus:
            benefit = BenefitScore(score)
            return benefit.regression(spline(benefit.predicted), "calibration curve")
        model = CalibrationFit(score, [spline(x) for x in score.linear])
        return model.coefficients(spline, "calibration curve")

    return score.columns.memo(score.cell)((spline, score.prediction), fit)[position]


@dataclass(frozen=True)
class OnLink(Scale):
    """Wald's limits on the link's scale, however near to a bound: there the fit is a model's."""

    def interval(self, value: Any, se: Any, critical: Any, size: Any = np.inf) -> tuple[Any, Any]:
        centre, spread = self._on_link(value, se)
        margin = critical * spread
        return self.link.inverse(centre - margin), self.link.inverse(centre + margin)


def _bend_outcome_model(tracer: Tracer, knots: int) -> None:
    """Let the outcome model gain each spline, or om could find only the shapes that it assumes."""
    tracer.model = model = copy.copy(tracer.model)
    grid = model.grid
    inside = grid.prepared.sample.among(grid.target.sources, grid.target.arms)

    def bend(prediction: Prediction) -> list[Gain]:
        values = prediction.regressor(model.link, grid.prepared.offset)
        met = levels(prediction, values, lambda v: np.concatenate([x[inside] for x in v]), knots)
        spline = Spline(met, knots)
        first = 1 if spline.is_discrete else 2  # the model has seen to the straight line
        columns = zip(*(spline(x)[first:] for x in values), strict=True)
        said = f"a spline of {marks.variable(prediction.name)}"
        return [
            Gain(f"a spline of {prediction.name}", column, bool(model.contrast), said=said)
            for column in columns
        ]

    model.bend = bend
    model.hold(model.predictions)


def _unseen(score: Score, spline: Spline, beta: np.ndarray) -> np.ndarray:
    """At each point, the variance that the sandwich lacks because few events fell near it.

    That is what p (1 - p) in place of each (y - p)^2 would add, on the link's scale.
    """
    model, at = CalibrationFit(score, [spline(x) for x in score.linear]), spline(spline.points)
    lacking = model.covariance(beta) - model.covariance(beta, observed=True)
    return np.maximum(np.einsum("pn,pn->n", at, lacking @ at), 0)


def _places(tracer: Tracer, row: Estimand[Question], spline: Spline) -> np.ndarray:
    """The predictions at which a curve is given."""
    at, prediction = tracer.model.link.inverse(spline.points), tracer.prediction(row)
    if not spline.is_discrete or tracer.model.grid.prepared.offset is not None:
        return at
    given = np.unique(tracer.met(row, prediction.values))
    return given if len(given) == len(at) else at  # an exact 0 or 1 has moved on the link's scale


def calibration_curves(
    tracers: Sequence[Tracer], knots: int | None, groups: int | None
) -> list[CalibrationCurves]:
    """Those of each data set, with the same groups. A benefit is noisy, so it gets fewer."""
    for tracer in tracers:
        tracer.require(binary=False, in_range=True)
    usual, rows = (3, 5) if tracers[0].model.contrast else (4, 10), len(tracers[0].rows)
    knots = check_count("knots", usual[0] if knots is None else knots, least=3)
    groups = check_count("groups", usual[1] if groups is None else groups, least=0)
    check_product(estimates=rows * groups)
    partitions = [Partition.of(tracers, position, groups) for position in range(rows)]
    return [_calibration_curves(tracer, knots, partitions, groups > 0) for tracer in tracers]


def _calibration_curves(
    tracer: Tracer, knots: int, partitions: Sequence[Partition], in_groups: bool
) -> CalibrationCurves:
    _bend_outcome_model(tracer, knots)
    model, link, offset = tracer.model, tracer.model.link, tracer.model.grid.prepared.offset
    splines, asked, curves = [], [], []
    for row in tracer.rows:
        x = (prediction := tracer.prediction(row)).regressor(link, offset)
        met = levels(prediction, x, partial(tracer.met, row), knots)
        splines.append(spline := Spline(met, knots))
        asked.append(
            [tracer.ask(row, partial(_coefficient, spline, j)) for j in range(spline.size)]
        )
    fits = tracer.where_possible(tracer.fit, asked, "A curve was")
    if tracer.refusal and not any(fits):
        raise tracer.refusal
    kept, columns = {i: fit for i, fit in enumerate(fits) if fit}, next(model.passes())
    rows, cuts = [tracer.rows[i] for i in kept], [partitions[i].cuts for i in kept]
    groups = grouped_points(tracer, columns, rows, cuts) if in_groups else [None] * len(kept)
    for (i, fit), row, grouped in zip(kept.items(), rows, groups, strict=True):
        spline, score, edges = splines[i], model.score(columns, row), partitions[i].edges
        linear, variance = fit.at(spline(spline.points))
        mean, scale, more = link.inverse(linear), tracer.scale, np.zeros(1)
        if link is not IDENTITY:
            scale, more = OnLink(link, link.bounds), _unseen(score, spline, fit.values)
        se, least = np.sqrt([variance, variance + more]) * link.slope(mean)
        placed, on_link, mass = population(tracer, score)
        gap = np.abs(link.inverse(fit.values @ spline(on_link)) - placed)
        curves.append(
            Calibrated(
                row.labels,
                {"prediction": _places(tracer, row, spline)},
                mean,
                se,
                fit.dof,
                scale,
                least=least,
                grouped=grouped,
                edges=edges,
                shares=np.histogram(placed, edges, weights=mass / mass.sum())[0],
                gaps=np.r_[np.average(gap, weights=mass), quantiles(gap, mass, np.array([0.9]))],
            )
        )
    what = "risk" if tracer.outcome.binary else "mean" if offset is None else "rate"
    given = {row.cells[0].policy.as_given for row in tracer.rows}
    kind = "Estimated" if len(given) > 1 else "Observed" if True in given else "Counterfactual"
    axes = f"Predicted {what}", f"{kind} {what}"
    if model.contrast:
        axes = f"Predicted difference in {what}", f"Estimated difference in {what}"
    return CalibrationCurves("calibration", axes, curves, tracer.said)
