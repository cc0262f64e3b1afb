"""Summaries of how the effect varies, from the doubly robust scores and the predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...errors import CfstatsError
from ...fits.terms import Terms
from ...inference.dual import Quantity
from ...inference.linear.matrix import Matrix
from ...inference.links import IDENTITY
from ...inference.regression import Block, regress
from ...nuisance.propensity import Nuisances
from ...plotting import BELOW, GUIDE, axes, finish, point_style
from ...present.labels import Wording
from ...results import Results
from ...sample.targets import Target
from ...tables.names import LabelMap
from .scores import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import CausalForest


def projection(
    scores: Scores, nuisances: Nuisances, target: Target, terms: Terms
) -> list[Quantity]:
    """The beta that solves sum of x (c - T x' beta) = 0."""
    mass, values, _ = scores.by_arm(nuisances, target)
    failure = f"{terms.formula.right!r} has terms that do not vary in {target.words}. Remove them."
    block = Block(terms.matrix, values[1] - values[0], mass)
    fit = regress(nuisances.stack, IDENTITY, block, key="projection", failure=failure)
    fit.require(terms.matrix, True, lambda rows: failure)
    if terms.collinear:
        nuisances.stack.ledger.warn(terms.collinear)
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
    scores: Scores, target: Target, folds: np.ndarray, effects: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group from 1, or 0 in fold 0, and each group's mean prediction.

    Within each fold the groups hold equal shares of the target, but tied rows stay together.
    """
    sample, e = scores.prepared.sample, scores.propensity
    mass = sample.weights * sample.among(target.sources, target.arms)
    mass = mass * e * (1 - e) if target.is_overlap else mass
    group = np.zeros(sample.count, dtype=int)
    for fold in np.unique(folds[(folds > 0) & (mass > 0)]):
        rows = folds == fold
        position = np.unique(effects[rows], return_inverse=True)[1]
        tied = np.bincount(position, mass[rows]) / mass[rows].sum()
        share_below = (np.cumsum(tied) - tied / 2)[position]
        group[rows] = 1 + np.minimum(share_below * count, count - 1).astype(int)
    seen = scores.prepared.outcomes[0].seen & (group > 0)
    cells = np.unique(2 * group[seen] + sample.arm[seen], return_counts=True)[1]
    if len(cells) < 2 * count or cells.min() < 2 or np.isnan(effects).any():
        raise CfstatsError(
            f"With groups={count}, some group has fewer than two outcomes in an arm: the rows, or "
            "their distinct predictions, are too few. Use fewer, or best_linear_projection()."
        )
    return group, np.bincount(group, mass * effects)[1:] / np.bincount(group, mass)[1:]


class CalibrationResults(Results):
    """The calibration test, whose p-values are one-sided.

    With no heterogeneity, leaving a row out moves its prediction away from its own outcome, so a
    differential far below zero is no evidence of anything.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> forest = cf.CausalForest(study, n_trees=100).fit()
    >>> len(forest.test_calibration().pvalues)
    2
    """


class QuantileResults(Results):
    """Average effects by quantile of predicted effect.

    Attributes
    ----------
    predicted : Series
        Each group's mean prediction.
    groups : Series
        Each row's group from 1, or 0 if it served only to grow the first forest.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> forest = cf.CausalForest(study, n_trees=100).fit()
    >>> sorted(forest.effect_by_quantile(2).groups.unique().tolist())
    [0, 1, 2]
    """

    model: CausalForest
    _groups: pd.Series
    predicted: pd.Series

    @property
    def groups(self) -> pd.Series:
        self._require_rows()
        return self._groups

    def _outlive_rows(self) -> dict[str, object]:
        del self._groups
        return {}

    def plot_calibration(
        self, ax: Axes | None = None, *, alpha: float = 0.05, labels: LabelMap | None = None
    ) -> Axes:
        """Each group's estimated effect and interval, beside what the forest predicted."""
        frame = self.summary_frame(alpha)
        at, estimate = np.arange(1, len(frame) + 1), frame["estimate"].to_numpy()
        reach = np.abs(frame[["lower", "upper"]].to_numpy().T - estimate)
        ax, label = axes(ax), f"Doubly robust, {100 * (1 - alpha):g}% CI"
        ax.errorbar(at, estimate, reach, linestyle="", linewidth=1, label=label, **point_style(0))
        ax.plot(at + 0.15, self.predicted, linestyle="", label="Mean prediction", **point_style(1))
        ax.axhline(0, **GUIDE)
        ax.set_xticks(at)
        xlabel = "Quantile of predicted effect (1 = lowest)"
        return finish(ax, xlabel, effect_label(self, labels), handletextpad=0.1, **BELOW)


def effect_label(results: Results, labels: LabelMap | None) -> str:
    """The label of a plot's axis of effects."""
    setting = results.report.setting
    what = "risk of" if setting.vocabulary.shares else "mean"
    return Wording(results.report, labels).tell(f"Difference in {what} {setting.outcome_words}")
