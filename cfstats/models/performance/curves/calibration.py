"""The calibration curve: a tailored model of the outcome on the prediction g,

    link(E[Y^a | g]) = spline(link(g))' beta

with a restricted cubic spline. A prediction with few values gets a mean for each.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....design.splines import rcs
from ....errors import CfstatsError, check_count
from ....estimators.cells import Estimand
from ....inference.basis import Basis
from ....inference.dual import Quantity
from ....inference.intervals import Scale
from ....inference.links import IDENTITY
from ....nuisance.augment import Gain
from ....predictions.values import Prediction
from .family import Curve, Curves
from ..folds import OutOfFold
from ..metrics import Question
from ..regression import CalibrationFit
from ..score import Score
from .tracing import Estimated, Tracer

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


def _spline(
    prediction: Prediction,
    values: Sequence[np.ndarray],
    met: Callable[[Sequence[np.ndarray]], np.ndarray],
    knots: int,
) -> Spline:
    """The spline through those of `values` that are `met`.

    If each fold's model gives only a few values, those of the folds that correspond count as one.
    """
    x = met(values)
    if isinstance(prediction, OutOfFold):
        fold = met([prediction.folds.fold] * len(values))
        if (count := max(len(np.unique(x[fold == k])) for k in np.unique(fold))) <= knots:
            distinct = np.unique(x)
            cuts = np.sort(distinct[np.argsort(-np.diff(distinct))[: count - 1]])
            level = np.searchsorted(cuts, x)
            x = (np.bincount(level, x) / np.bincount(level))[level]
    return Spline(x, knots)


def _bend_outcome_model(tracer: Tracer, knots: int) -> None:
    """Let the outcome model gain each spline, or om could find only the shapes that it assumes."""
    tracer.model = model = copy.copy(tracer.model)
    grid = model.grid
    inside = grid.prepared.sample.among(grid.target.sources, grid.target.arms)

    def bend(prediction: Prediction) -> list[Gain]:
        values = prediction.regressor(model.link, grid.prepared.offset)
        spline = _spline(
            prediction, values, lambda v: np.concatenate([x[inside] for x in v]), knots
        )
        first = 1 if spline.is_discrete else 2  # the model has seen to the straight line
        columns = zip(*(spline(x)[first:] for x in values), strict=True)
        return [Gain(f"a spline of {prediction.name}", column) for column in columns]

    model.bend = bend
    model.hold(model.predictions)


def _fit_what_can_be(
    tracer: Tracer, groups: list[list[Estimand[Question]]]
) -> list[Estimated | None]:
    """Each group's fit. One that fails is warned of and left out, unless all fail."""
    try:
        return list(tracer.fit(groups))
    except CfstatsError:
        fits: list[Estimated | None] = []
        for group in groups:
            try:
                fits += tracer.fit([group])
            except CfstatsError as error:
                fits.append(None)
                tracer.notes.warn(f"A curve was left out. {error}")
        if not any(fits):
            raise
        return fits


def _unseen(score: Score, spline: Spline, beta: np.ndarray) -> np.ndarray:
    """At each point, the variance that the sandwich lacks because few events fell near it.

    That is what p (1 - p) in place of each (y - p)^2 would add, on the link's scale.
    """
    model, at = CalibrationFit(score, [spline(x) for x in score.linear]), spline(spline.points)
    lacking = model.covariance(beta) - model.covariance(beta, observed=True)
    return np.maximum(np.einsum("pn,pn->n", at, lacking @ at), 0)


def _places(tracer: Tracer, row: Estimand[Question], spline: Spline) -> np.ndarray:
    """The predictions at which a curve is given."""
    at, prediction = tracer.outcome.link.inverse(spline.points), tracer.prediction(row)
    if not spline.is_discrete or tracer.model.grid.prepared.offset is not None:
        return at
    given = np.unique(tracer.met(row, prediction.values))
    return given if len(given) == len(at) else at  # an exact 0 or 1 has moved on the link's scale


def calibration_curves(tracer: Tracer, knots: int) -> Curves:
    tracer.require(binary=False, in_range=True)
    link, knots = tracer.outcome.link, check_count("knots", knots, least=3)
    _bend_outcome_model(tracer, knots)
    model, offset = tracer.model, tracer.model.grid.prepared.offset
    splines, groups, curves = [], [], []
    for row in tracer.rows:
        x = (prediction := tracer.prediction(row)).regressor(link, offset)
        splines.append(spline := _spline(prediction, x, partial(tracer.met, row), knots))
        terms = range(spline.size)
        groups.append([tracer.ask(row, partial(_coefficient, spline, j)) for j in terms])
    fits, columns = _fit_what_can_be(tracer, groups), next(model.passes())
    for row, spline, fit in zip(tracer.rows, splines, fits, strict=True):
        if fit is None:
            continue
        linear, variance = fit.at(spline(spline.points))
        mean, scale, more = link.inverse(linear), tracer.outcome.scale, np.zeros(1)
        if link is not IDENTITY:
            scale = OnLink(link, link.bounds)
            more = _unseen(model.score(columns, row), spline, fit.values)
        se, least = np.sqrt([variance, variance + more]) * link.slope(mean)
        points = {"prediction": _places(tracer, row, spline)}
        curves.append(Curve(row.labels, points, mean, se, fit.dof, scale, least=least))
    what = "risk" if tracer.outcome.binary else "mean" if offset is None else "rate"
    return tracer.finish("calibration", (f"Predicted {what}", f"Counterfactual {what}"), curves)
