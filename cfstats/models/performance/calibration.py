"""The calibration curve: a tailored model of the outcome on the prediction g,

    link(E[Y^a | g]) = spline(link(g))' beta

with a restricted cubic spline. A prediction with few values gets a mean for each.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...design.splines import rcs
from ...errors import CfstatsError, check_count
from ...inference.basis import Basis
from ...inference.dual import Quantity
from ...inference.links import IDENTITY
from ...inference.matrix import Matrix
from ...inference.regression import Block, regress
from ...study.outcome_design import Gain
from ..base import Row
from .curves import Curve, Curves
from .score import Score
from .tracing import Fitted, Tracer

POINTS = 100


class Spline:
    """An orthonormal basis for a curve through the values `x`, and the points to report it at."""

    def __init__(self, x: np.ndarray, knots: int) -> None:
        self.points = np.unique(x)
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
            return np.vstack([np.ones(len(x)), x == self.points[1:, None]])
        return np.vstack([np.ones(len(x)), rcs(x, self.knots, _state={}).T])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.basis.apply(self._raw(x))


@dataclass(frozen=True)
class Coefficient:
    """One coefficient of a spline in `linear`, the prediction on the link's scale by arm."""

    spline: Spline
    linear: Sequence[np.ndarray]
    position: int

    def __call__(self, score: Score) -> Quantity:
        return score.columns.memo(score.cell)(self.spline, lambda: self._fit(score))[self.position]

    def _fit(self, score: Score) -> list[Quantity]:
        stack, link, blocks = score.columns.stack, score.cell.outcome.link, []
        for piece in score.pieces:
            x = self.linear[piece.arm if len(self.linear) > 1 else 0]
            blocks.append(Block(Matrix(self.spline(x)), piece.value, piece.mass))
        failure = (
            f"{score.where} has no calibration curve: over some range of the prediction it has no "
            'rows, or its mean is at or beyond a bound. Use knots=3, or estimator="om".'
        )
        fit = regress(stack, link, *blocks, key=self.spline, failure=failure)
        stack.refuse(fit.solution.singular, failure)
        if stack.exact and link is not IDENTITY:
            stack.refuse(fit.limit(Matrix(self.spline(self.spline.points))) is not None, failure)
        return fit.combinations(np.eye(self.spline.size))


def _bend_outcome_model(tracer: Tracer, linear: dict[Any, Any], knots: int) -> None:
    """Let the outcome model gain each spline, or om could find only the shapes that it assumes."""
    tracer.model = model = copy.copy(tracer.model)
    grid, gains = model.grid, []
    inside = grid.prepared.sample.among(grid.target.sources, grid.target.arms)
    for prediction in model.predictions.values():
        values = linear[prediction]
        spline = Spline(np.concatenate([x[inside] for x in values]), knots)
        for columns in zip(*(spline(x)[1:] for x in values), strict=True):
            gains.append(Gain(f"a spline of {prediction.name}", columns))
    model.grid = grid.gaining(gains)


def _fit_what_can_be(tracer: Tracer, groups: list[list[Row]]) -> list[Fitted | None]:
    """Each group's fit. One that fails is warned of and left out, unless all fail."""
    try:
        return list(tracer.fit(groups))
    except CfstatsError:
        fits: list[Fitted | None] = []
        for group in groups:
            try:
                fits += tracer.fit([group])
            except CfstatsError as error:
                fits.append(None)
                tracer.notes[f"A curve was left out. {error}"] = True
        if not any(fits):
            raise
        return fits


def calibration_curves(tracer: Tracer, knots: int) -> Curves:
    tracer.require(binary=False, in_range=True)
    link, knots = tracer.outcome.link, check_count("knots", knots, least=3)
    linear = {p: p.on_link(link) for p in tracer.model.predictions.values()}
    _bend_outcome_model(tracer, linear, knots)
    splines, groups, curves = [], [], []
    for row in tracer.rows:
        x = linear[tracer.prediction(row)]
        splines.append(spline := Spline(tracer.met(row, x), knots))
        groups.append([tracer.ask(row, Coefficient(spline, x, j)) for j in range(spline.size)])
    fits = _fit_what_can_be(tracer, groups)
    for row, spline, fit in zip(tracer.rows, splines, fits, strict=True):
        if fit is not None:
            design, at = spline(spline.points), link.inverse(spline.points)
            if spline.is_discrete:  # as given, since an exact 0 or 1 has moved on the link's scale
                at = np.quantile(
                    np.unique(tracer.met(row, tracer.prediction(row).values)),
                    np.linspace(0, 1, len(at)),
                )
            mean = link.inverse(fit.values @ design)
            se = np.sqrt(np.einsum("pn,pn->n", design, fit.covariance @ design)) * link.slope(mean)
            scale = tracer.outcome.scale
            curves.append(Curve(row.labels, {"prediction": at}, mean, se, fit.dof, scale))
    what = "risk" if tracer.outcome.binary else "mean"
    return tracer.finish("calibration", (f"Predicted {what}", f"Counterfactual {what}"), curves)
