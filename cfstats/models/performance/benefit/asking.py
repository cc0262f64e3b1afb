"""The arguments of `Performance` with versus=, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ....data.decimals import as_typed
from ....errors import CfstatsError, as_list, check_number, check_option, listing, plural
from ....estimators.grid import Grid
from ....inference.dual import plus
from ....memo import Memo
from ....predictions.values import Prediction
from ....sample.prepared import Prepared
from ....sample.strategy import Policy
from ..metrics import METRICS, Metric
from .metrics import REFERENCES, benefit_metrics


def find_benefit_metrics(
    metric: object, prepared: Prepared, lower_is_better: bool
) -> dict[str, Metric]:
    """Those that were named, or all. The policy value brings its references."""
    if prepared.offset is not None:
        raise CfstatsError(
            "With offset=, a predicted benefit could be of a rate or of a count, so it cannot be "
            "scored. Make the rate itself the outcome, and leave offset= out."
        )
    known = benefit_metrics(prepared.outcomes[0], lower_is_better)
    names: list[str] = []
    for each in known if metric is None else as_list(metric):
        if callable(each) or (isinstance(each, str) and each in METRICS and each not in known):
            raise CfstatsError(
                f"metric={each!r} needs each row's outcome, and nobody's benefit is seen. With "
                f"versus=, choose from {listing(list(known)[:-2])}."
            )
        names.append(check_option("metric", each, known))
        names += REFERENCES if each == "policy_value" else ()
    return {name: known[name] for name in names}


def find_margins(threshold: object, metrics: Mapping[str, Metric]) -> list[float]:
    """How much better the strategy must be predicted to be, for a rule to give it."""
    if threshold is None:
        return [0.0] if "policy_value" in metrics else []
    margins = [check_number("threshold", cut) for cut in as_list(threshold, "threshold=")]
    if (least := min(margins)) < 0:
        raise CfstatsError(
            f"threshold={least:g} is negative. It is by how much the strategy must be predicted "
            f"better, whichever way that is, so give threshold={-least:g}."
        )
    return list(dict.fromkeys(as_typed(margin) for margin in margins))


def two_strategies(grid: Grid) -> list[Policy]:
    """The strategy, which by default is the other of two arms, and its reference."""
    assert grid.versus is not None
    named = [p for p in grid.policies if not (grid.every_arm and p is grid.versus)]
    if len(named) != 1 or named[0] is grid.versus:
        raise CfstatsError(
            "A benefit is the difference between two strategies. Name one in strategy=, and "
            "another in versus=."
        )
    return [named[0], grid.versus]


def as_difference(prediction: Prediction, policies: list[Policy]) -> Prediction:
    """A prediction for each arm, as its mean under the strategy less that under the reference."""
    if len(prediction.values) == 1:
        return prediction
    if any(policy.as_given for policy in policies):
        raise CfstatsError(
            f'The prediction {prediction.name!r} uses the treatment, so against "natural" its '
            "benefit would depend on the treatment that each person had. Score a TailoredModel "
            'with versus="natural", or compare two levels.'
        )
    first, second = (
        plus(prediction.under(arm) * chance for arm, chance in policy.chances.items())
        for policy in policies
    )
    # A model with no interaction gives everyone one benefit, but for rounding.
    digits = 12 - int(np.ceil(np.log10(max(np.abs(first).max(), np.abs(second).max(), 1e-200))))
    difference = first - second
    if np.ptp(difference) < 10.0**-digits:
        difference = np.full(len(difference), difference.mean())
    return replace(prediction, values=[difference.round(digits)], memo=Memo())


def check_risk_difference(prediction: Prediction) -> None:
    if count := prediction.outside(-1, 1):
        raise CfstatsError(
            f"The prediction {prediction.name!r} is outside [-1, 1] in {plural(count, 'row')}, so "
            "it is not a difference in risk. Divide percentage points by 100. A score that only "
            'ranks can have metric="autoc".'
        )
