"""The metrics of a predicted benefit g, which stands for E[Y^strategy - Y^versus | X]."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....data.decimals import as_typed
from ....inference.dual import Quantity
from ....inference.intervals import DIFFERENCE, Scale
from ....sample.effective import effective_size
from ....sample.outcome import Outcome
from ..metrics import Metric
from ..score import Score
from .contrast import BenefitScore
from .ranking import Queue

REFERENCES = ("treat_all", "treat_none")  # reported beside the policy value


def intercept(score: Score) -> Quantity:
    """The mean benefit less the mean of g: the intercept, with the slope held at 1."""
    benefit = BenefitScore(score)
    return benefit.effect("intercept") - benefit.mean_predicted()


def slope(score: Score) -> Quantity:
    """The least-squares slope of the benefit on g."""
    benefit = BenefitScore(score)
    line, spread = score.line(benefit.predicted)
    return benefit.regression(line, "calibration slope")[1] / spread


def autoc(score: Score) -> Quantity:
    """The mean over q of the benefit in the share q that g puts first, less that in everyone."""
    return BenefitScore(score).targeting(Queue.area, "autoc")


def policy_value(score: Score) -> Quantity:
    """The mean outcome with the strategy where g favours it by over the threshold, else versus."""
    benefit = BenefitScore(score)
    typed = score.prediction.memo("typed", lambda: [as_typed(benefit.predicted)])[0]
    return _under_rule(benefit, 1.0 * (benefit.sign * typed > score.threshold))


def treat_all(score: Score) -> Quantity:
    return _under_rule(BenefitScore(score), 1.0)


def treat_none(score: Score) -> Quantity:
    return _under_rule(BenefitScore(score), 0.0)


def _under_rule(benefit: BenefitScore, treated: np.ndarray | float) -> Quantity:
    (first, second), score, rest = benefit.sides, benefit.score, 1 - treated
    mean = benefit.ratio(
        first.value * treated + second.value * rest, first.mass * treated + second.mass * rest
    )

    def size() -> float:
        if not score.cell.outcome.scale.counts_events:
            return np.inf
        counted = first.counted * treated + second.counted * rest
        return (
            effective_size(score.prepared, score.cell.outcome, counted) if counted.any() else 1e-9
        )

    return benefit.stack.sized(mean, size)


def benefit_metrics(outcome: Outcome, lower_is_better: bool) -> dict[str, Metric]:
    """Each by its name. A rule's value is on the outcome's own scale."""
    best = -np.inf if lower_is_better else np.inf
    value = Metric("policy value", policy_value, outcome.scale, threshold=True, ideal=best)
    plain = replace(value, threshold=False, ranks=True)
    return {
        "calibration_intercept": Metric(
            "calibration intercept", intercept, DIFFERENCE, modelled=True, ideal=0.0
        ),
        "calibration_slope": Metric(
            "calibration slope", slope, Scale(null=1.0), modelled=True, ideal=1.0
        ),
        "autoc": Metric("AUTOC", autoc, DIFFERENCE, ranks=True, modelled=True),
        "policy_value": value,
        "treat_all": replace(plain, words="value of treating all", compute=treat_all),
        "treat_none": replace(plain, words="value of treating none", compute=treat_none),
    }
