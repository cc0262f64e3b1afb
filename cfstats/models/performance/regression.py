"""The regression of the outcome on a prediction, for a calibration line or curve."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import repeat

import numpy as np

from ...inference.dual import Quantity, values_of
from ...inference.inversions import FEW
from ...inference.linear.matrix import Matrix
from ...inference.links import IDENTITY
from ...inference.penalty import (
    are_few,
    at_least,
    finite_fit,
    model_covariance,
    penalized_coefficients,
)
from ...inference.regression import Block, Fit, regress
from .score import Score


class CalibrationFit:
    """Solves sum of x (c - m mean(x' beta + offset)) = 0, given x and any offset for each arm.

    The first term is 1.
    """

    def __init__(
        self, score: Score, designs: Sequence[np.ndarray], offsets: Sequence[np.ndarray] = ()
    ) -> None:
        self.score, self.link, self.size = score, score.cell.outcome.link, len(designs[0])
        parts = zip(designs, score.cases, score.masses, offsets or repeat(None), strict=False)
        self.blocks = [Block(Matrix(x), value, mass, offset) for x, value, mass, offset in parts]

    @property
    def is_sparse(self) -> bool:
        return self.score.events < FEW or are_few(self.score.events, self.size)

    def coefficients(self, key: Hashable, what: str) -> list[Quantity]:
        """By maximum likelihood, or with Firth's penalty if events are few or are separated."""
        score, stack = self.score, self.score.columns.stack
        self.failure = (
            f"{score.where} has no {what}: the prediction does not vary among the rows with an "
            "outcome, or the mean outcome is at a bound. Use more rows, or another metric."
        )
        if score.cell.estimator == "dr":
            self.failure += ' Large weights can put dr out of range; "ipw" stays within it.'
        # The om estimator has had the penalty already, in its outcome model.
        plain = not self.is_sparse or self.size == 1 or score.cell.estimator == "om"
        fit = finite_fit(stack, self.link, self.blocks, lambda: self._maximum(key), key)
        if fit and plain:
            return fit.combinations(np.eye(self.size))
        stack.refuse(
            self.link is IDENTITY or not score.events,
            f"{score.where} has no {what}, since the outcome never varies there. Use "
            'metric="oe_ratio", or merge small subgroups.',
        )
        stack.ledger.step(
            f"The {what} has Firth's penalty (Firth 1993), since its events are few or are "
            "separated by the prediction."
        )
        return penalized_coefficients(
            stack,
            self.link,
            self.blocks,
            lambda: score.columns.size(score.cell),
            shift=self.size > 1,
            key=key,
            failure=self.failure,
        )

    def line(self, what: str) -> list[Quantity]:
        """The coefficients, which with few events have at least the model's own variance."""
        stack, key = self.score.columns.stack, (what, self.score.cell, self.score.prediction.name)
        beta = self.coefficients(key, what)
        if not self.is_sparse:
            return beta
        return at_least(stack, beta, lambda: self.covariance(values_of(beta)), key)

    def _maximum(self, key: Hashable) -> Fit:
        stack = self.score.columns.stack
        fit = regress(stack, self.link, *self.blocks, key=key, failure=self.failure)
        stack.refuse(fit.solution.singular, self.failure)
        return fit

    def covariance(self, beta: np.ndarray, observed: bool = False) -> np.ndarray:
        """That of a weighted fit, if outcomes varied as a binomial or a Poisson does.

        If `observed`, it has the squared residuals in place of that variance.
        """
        prepared, outcome, parts = self.score.prepared, self.score.cell.outcome, []
        time = 1.0 if prepared.offset is None else np.exp(prepared.offset)
        for block, w in zip(self.blocks, self.score.counted, strict=True):
            linear = block.design.predict(beta[None])[0]
            mean = self.link.inverse(linear if block.offset is None else linear + block.offset)
            slope = self.link.slope(mean) * time
            variance = np.square(outcome.values - mean * time) if observed else slope
            parts.append((block.design, w * prepared.sample.weights, slope, variance))
        return model_covariance(parts)


def calibration_intercept(score: Score) -> Quantity:
    """Calibration in the large: the intercept, with the prediction's link as an offset."""
    linear = [score.link.scale(g) for g in score.rates]
    model = CalibrationFit(score, [np.ones((1, len(x))) for x in linear], linear)
    return model.line("calibration intercept")[0]


def calibration_slope(score: Score) -> Quantity:
    """The slope of a tailored model on the prediction's link."""
    lines, spread = score.line(np.array(score.linear))
    return CalibrationFit(score, list(lines)).line("calibration slope")[1] / spread
