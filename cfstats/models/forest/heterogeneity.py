"""Summaries of how the effect varies, from the doubly robust scores and the predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...errors import CfstatsError, strict
from ...inference.dual import Quantity
from ...inference.links import IDENTITY
from ...inference.matrix import Matrix
from ...inference.regression import Block, regress
from ...nuisance.terms import Terms
from ...results import Results
from ...study.nuisances import Nuisances
from ...study.targets import Target
from . import plots
from .scores import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def projection(
    scores: Scores, nuisances: Nuisances, target: Target, terms: Terms
) -> list[Quantity]:
    """The beta that solves sum of x (c - T x' beta) = 0."""
    mass, value = scores.columns(nuisances, target)
    failure = f"{terms.formula.right!r} has terms that do not vary in {target.words}. Remove them."
    block = Block(terms.matrix, value, mass)
    fit = regress(nuisances.stack, IDENTITY, block, key="projection", failure=failure)
    fit.require(terms.matrix, True, lambda rows: failure)
    if terms.collinear:
        nuisances.stack.warn(terms.collinear)
    return fit.combinations(terms.basis.original)


def calibration(scores: Scores, nuisances: Nuisances, effects: np.ndarray) -> list[Quantity]:
    """The coefficients of Y - m on (A - e) mean(tau) and on (A - e) (tau - mean(tau))."""
    a, y, seen = scores.residuals(nuisances)
    mean = np.average(effects, weights=scores.prepared.sample.weights)
    x = np.stack([a * mean, a * (effects - mean)])
    size = np.sqrt(np.mean(x**2, axis=1))
    failure = "The forest predicts one effect for every row, so there is nothing to calibrate."
    nuisances.stack.refuse(size.min() <= 1e-10 * size.max(), failure)
    block = Block(Matrix(x / size[:, None]), seen * y, seen)
    fit = regress(nuisances.stack, IDENTITY, block, key="calibration", failure=failure)
    return fit.combinations(np.diag(1 / size))


def quantiles(
    scores: Scores, target: Target, effects: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, with equal shares of the target in each, and each group's mean effect."""
    sample, e = scores.prepared.sample, scores.propensity
    mass = sample.weights * sample.among(target.sources, target.arms)
    mass = mass * e * (1 - e) if target.is_overlap else mass
    position = np.unique(effects, return_inverse=True)[1]
    tied = np.bincount(position, mass) / mass.sum()
    share_below = (np.cumsum(tied) - tied / 2)[position]
    group = np.minimum(share_below * count, count - 1).astype(int)
    seen = scores.prepared.outcomes[0].seen
    cells = np.unique(2 * group[seen] + sample.arm[seen], return_counts=True)[1]
    if len(cells) < 2 * count or cells.min() < 2:
        raise CfstatsError(
            f"With groups={count}, some group has fewer than two outcomes in an arm. Use fewer."
        )
    return group, np.bincount(group, mass * effects) / np.bincount(group, mass)


class CalibrationResults(Results):
    """The calibration test, whose p-values are one-sided.

    With no heterogeneity, leaving a row out moves its prediction away from its own outcome, so a
    differential far below zero is no evidence of anything.
    """

    @property
    def pvalues(self) -> pd.Series:
        half = super().pvalues / 2
        return half.where(self.params > 0, 1 - half)


class QuantileResults(Results):
    """Average effects by quantile of predicted effect. `predicted` has each group's mean."""

    predicted: pd.Series

    @strict
    def plot(self, ax: Axes | None = None, *, alpha: float = 0.05) -> Axes:
        """Each group's estimated effect and interval, beside what the forest predicted."""
        return plots.by_quantile(self, alpha, ax)
