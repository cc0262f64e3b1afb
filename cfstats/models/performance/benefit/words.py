"""What the results for a model of benefit say about themselves."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ....errors import series
from ....estimators.scope import Scope
from ....ledger import Ledger
from ....present.report import PERCENT, POINTS, Report
from ....sentences import capital
from .metrics import REFERENCES

SHARES: dict[Hashable, str] = dict.fromkeys(("policy_value", *REFERENCES), PERCENT)
SHARES |= dict.fromkeys(("calibration_intercept", "autoc"), POINTS)
DEFINITIONS = {
    "calibration_intercept": "The calibration intercept was the mean benefit less the mean "
    "predicted benefit.",
    "calibration_slope": "The calibration slope was that of the benefit on the predicted benefit, "
    "by least squares.",
    "autoc": "The AUTOC was the area under the targeting operator characteristic (Yadlowsky et al. "
    "2025), which is positive if those who are predicted to gain most do gain more than others.",
    "policy_value": "The policy value was the mean outcome had people followed the first strategy "
    "where it was predicted better by more than the threshold, and otherwise the second.",
}


def describe_benefit(
    scope: Scope, metrics: Mapping[str, str], which: str, lower_is_better: bool, notes: Ledger
) -> Report:
    """The report, given the words for each metric and for the predictions."""
    outcome, ledger = scope.prepared.outcomes[0], Ledger()
    what, better = "risk" if outcome.binary else "mean", "lower" if lower_is_better else "higher"
    ledger.step(
        f"A benefit was the {what} under the first strategy minus that under the second, and a "
        f"{better} {what} was taken as better."
    )
    for name in (name for name in metrics if name in DEFINITIONS):
        ledger.step(DEFINITIONS[name])
    named = [words for name, words in metrics.items() if name not in REFERENCES]
    return Report(
        f"Performance in predicting the effect of {scope.treatment} on {scope.outcome}",
        f"The {series(named or metrics.values())} of {which} of the difference in the {what} of "
        f"{scope.outcome} between two strategies for {scope.treatment}",
        scope.prepared.sample.count,
        ledger | notes,
        words={"metric": {name: capital(words) for name, words in metrics.items()}},
        question=f"{better} is better",
        shares=SHARES if outcome.binary else {},
    )
