"""The metrics. Each is one function of a `Score`, and inherits errors, tables and plots."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...estimators.expectations import absolute_error, deviance, squared_error
from ...inference.dual import Quantity, column_of, value_of
from ...inference.intervals import COUNT, DIFFERENCE, POSITIVE, PROPORTION, REAL, Scale, touching
from ...inference.inversions import FEW
from ...inference.links import IDENTITY, LOG, LOGIT
from ...inference.penalty import at_least
from .concordance import share_in_order
from .regression import calibration_intercept, calibration_slope
from .score import Score


def mse(score: Score) -> Quantity:
    """E[(Y - g)^2], which for a 0/1 outcome is the Brier score."""
    return score.mean_loss(squared_error)


def rmse(score: Score) -> Quantity:
    return np.sqrt(score.positive(mse(score), "mean squared error"))


def mae(score: Score) -> Quantity:
    return score.mean_loss(absolute_error)


def log_loss(score: Score) -> Quantity:
    return score.mean_loss(deviance)


def r2(score: Score) -> Quantity:
    """1 - E[(Y - g)^2] / Var(Y), which for a 0/1 outcome is the scaled Brier score."""
    return 1 - mse(score) / score.positive(score.outcome_variance(), "variance of the outcome")


def auc(score: Score) -> Quantity:
    """P(g of a case > g of a non-case), with ties as one half.

    This is the mean over cases of the share of non-cases below them, and equally the mean over
    non-cases of the share of cases above them. Each mean gives one half of its influence.
    """
    cases, others = score.cases, score.non_cases
    over_cases = score.outranking(cases, others, "cases")
    stack, key = score.columns.stack, ("auc", score.cell, score.prediction.name)
    if stack.sandwich is None:
        return _not_too_sure(score, over_cases, key)
    over_others = 1 - score.outranking(others, cases, "non-cases")
    area = _not_too_sure(score, over_cases + (over_others - value_of(over_others)), key)
    return stack.sized(area, lambda: min(score.size_with(1), score.size_with(0)))


def concordance(score: Score) -> Quantity:
    """P(g is higher for the one who has the event first), up to the horizon. A tie is half."""
    share, key = score.over_pairs(share_in_order), ("c", score.cell, score.prediction.name)
    stack = score.columns.stack
    # Few non-cases do no harm, since cases are each other's rivals too.
    if stack.keep(("few", key), lambda: score.events < FEW and score.size_with(1) < FEW):
        share = _not_too_sure(score, share, key)
    return stack.sized(share, lambda: score.size_with(1))


def _not_too_sure(score: Score, area: Quantity, key: Hashable) -> Quantity:
    """A few cases say little of their own spread, so their AUC has at least a model's variance.

    That is Hanley and McNeil's, made symmetric as by Newcombe, less the share that ties remove.
    """

    def variance() -> np.ndarray:
        a = np.clip(column_of(area), 1e-6, 1 - 1e-6)
        sizes = np.maximum([score.size_with(1), score.size_with(0)], 1)
        tied = score.weight_by_rank(score.masses)
        untied = max(1 - np.sum((tied / tied.sum()) ** 3), 1e-12)
        shared = (sizes.mean() - 1) * ((1 - a) / (2 - a) + a / (1 + a))
        return np.atleast_2d(untied * a * (1 - a) * (1 + shared) / sizes.prod())

    return at_least(score.columns.stack, [area], variance, key)[0] if score.events < FEW else area


def sensitivity(score: Score) -> Quantity:
    return score.flagged_among(1)


def specificity(score: Score) -> Quantity:
    return 1 - score.flagged_among(0)


def ppv(score: Score) -> Quantity:
    return score.risk_if(True, "rows at or above the threshold")


def npv(score: Score) -> Quantity:
    return 1 - score.risk_if(False, "rows below the threshold")


def net_benefit(score: Score) -> Quantity:
    """True positives less false positives weighted by the threshold's odds, for each person."""
    odds = score.threshold / (1 - score.threshold)
    rows = score.classified
    cases, others = (rows.with_outcome(outcome, score.threshold) for outcome in (1, 0))
    benefit = score.columns.stack.quotient(cases - odds * others, rows.mass)

    def size() -> float:
        """The rows of which one more flagged would move the estimate as much."""
        if score.cell.estimator == "om" and score.events >= FEW:
            return rows.size * (1 + odds)  # it would bring its risk, not a whole event
        return score.size_seen() * score.heaviness_with(None) / score.heaviness(above=True)

    return score.columns.stack.sized(benefit, size)


def oe_ratio(score: Score) -> Quantity:
    """E[Y] / E[g]."""
    expected = score.mean_among(score.masses, score.rates, "rows")
    expected = score.positive(expected, "mean prediction")
    observed = score.ratio(score.cases, score.masses, "rows")
    if score.link is IDENTITY:
        observed = score.positive(observed, "mean outcome")
    return score.columns.stack.sized(
        observed / expected, lambda: score.columns.size(score.cell) * column_of(expected)[0]
    )


@dataclass(frozen=True)
class Searched(Scale):
    """A scale that stays open when no event was seen, and whose test has no closed form."""

    def critical(self, value: Any, se: Any, size: Any = np.inf) -> Any:
        return touching(lambda c: self.interval(value, se, c, size), self.null or 0.0)


@dataclass(frozen=True)
class ObservedToExpected(Searched):
    """The limits of the observed count, over the expected one. Its size is the events expected."""

    def interval(self, value: Any, se: Any, critical: Any, size: Any = np.inf) -> tuple[Any, Any]:
        return COUNT.interval(value, se, critical, size)


@dataclass(frozen=True)
class NetBenefit(Searched):
    """Wald's limits, which also reach as far as true or false positives that went unseen.

    With none among `size` rows, Wilson's limit for their share is z^2 / (size + z^2). Each side
    adds that in quadrature, so it matters only where few rows are flagged.
    """

    odds: Any = 1.0  # of the threshold: the cost of a false positive

    def interval(self, value: Any, se: Any, critical: Any, size: Any = np.inf) -> tuple[Any, Any]:
        unseen, margin = critical**2 / (size + critical**2), critical * se
        lower = np.maximum(value - np.hypot(margin, self.odds * unseen), -self.odds)
        return np.minimum(lower, value), np.minimum(value + np.hypot(margin, unseen), 1.0)


def benefit_at(threshold: Any) -> NetBenefit:
    return NetBenefit(bounds=(-np.inf, 1.0), null=0.0, odds=threshold / (1 - threshold))


@dataclass(frozen=True)
class Metric:
    """A metric, and what it needs."""

    words: str
    compute: Callable[[Score], Quantity]
    scale: Scale = REAL
    binary: bool = False  # only for a 0/1 outcome
    threshold: bool = False
    ranks: bool = False  # uses only the order of predictions, which need not then be risks
    on_link: bool = False  # takes the logit or log of predictions
    is_loss: bool = False  # can use loss_model=
    modelled: bool = False  # with few events, has at least the variance that a model implies
    ideal: float = np.inf  # the best value
    timed: bool = False  # only for a Surv() outcome

    def scale_at(self, threshold: float | None) -> Scale:
        return benefit_at(threshold) if self.compute is net_benefit else self.scale

    def shortfall(self, value: float) -> float:
        """How bad a value is, for ranking: a number that is lowest for the best."""
        if np.isinf(self.ideal):
            return -np.sign(self.ideal) * value
        return abs(self.scale.link.scale(value) - self.scale.link.scale(self.ideal))


@dataclass(frozen=True)
class Question:
    """What a row asks: a metric of a named prediction, perhaps at a threshold."""

    model: str
    metric: Metric
    threshold: float | None = None


LOSS: dict[str, Any] = {"is_loss": True, "ideal": -np.inf}
LINE: dict[str, Any] = {"on_link": True, "modelled": True}
PAIRS: dict[str, Any] = {"scale": Scale(LOGIT, LOGIT.bounds, 0.5), "binary": True}
PAIRS |= {"ranks": True, "modelled": True}
OE_RATIO = ObservedToExpected(LOG, LOG.bounds, null=1.0)
AT_MOST_ONE = Scale(bounds=(-np.inf, 1.0), null=0.0)
METRICS = {
    "brier": Metric("Brier score", mse, PROPORTION, binary=True, **LOSS),
    "mse": Metric("mean squared error", mse, POSITIVE, **LOSS),
    "rmse": Metric("root mean squared error", rmse, POSITIVE, **LOSS),
    "mae": Metric("mean absolute error", mae, POSITIVE, **LOSS),
    "log_loss": Metric("log loss", log_loss, POSITIVE, binary=True, on_link=True, **LOSS),
    "scaled_brier": Metric("scaled Brier score", r2, AT_MOST_ONE, binary=True, is_loss=True),
    "r2": Metric("R-squared", r2, AT_MOST_ONE, is_loss=True),
    "auc": Metric("AUC", auc, **PAIRS),
    "concordance": Metric("concordance", concordance, timed=True, **PAIRS),
    "sensitivity": Metric("sensitivity", sensitivity, PROPORTION, True, threshold=True, ranks=True),
    "specificity": Metric("specificity", specificity, PROPORTION, True, threshold=True, ranks=True),
    "ppv": Metric("positive predictive value", ppv, PROPORTION, True, threshold=True, ranks=True),
    "npv": Metric("negative predictive value", npv, PROPORTION, True, threshold=True, ranks=True),
    "net_benefit": Metric("net benefit", net_benefit, AT_MOST_ONE, binary=True, threshold=True),
    "oe_ratio": Metric("observed to expected ratio", oe_ratio, OE_RATIO, ideal=1.0),
    "calibration_intercept": Metric(
        "calibration intercept", calibration_intercept, DIFFERENCE, ideal=0.0, **LINE
    ),
    "calibration_slope": Metric(
        "calibration slope", calibration_slope, Scale(null=1.0), ideal=1.0, **LINE
    ),
}
