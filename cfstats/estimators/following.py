"""An arm's rows over time, weighted for censoring by the study's models."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..fits.cox import Cox
from ..fits.followed import Attrition, Followed
from ..inference.dual import Quantity, clip, plus
from ..inference.linear.matrix import Matrix
from ..nuisance.censoring import censoring_used, loss_hazard, risk_of_loss
from ..nuisance.propensity import Nuisances
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome


def follow(
    nuisances: Nuisances,
    follow_up: FollowUp,
    sources: tuple[int, ...],
    arm: int,
    rows: np.ndarray,
    weight: Quantity,
    stabilized: tuple[int, ...] = (),
) -> Followed:
    """The counts of `rows`, with `weight` at the start, over G of each of the `sources`.

    They are also multiplied by the plain curve of G in the `stabilized` arms, or if they enter late
    in their own.
    """
    sample, stack, losses = nuisances.prepared.sample, nuisances.stack, []
    arms = stabilized or (arm,)
    # One curve for all its rows would cancel.
    if len(sources) * len(arms) > 1 or any(
        censoring_used(nuisances, s, follow_up).has_terms for s in sources
    ):
        for source in sources:
            if (hazard := loss_hazard(nuisances, source, arm, follow_up)) is not None:
                losses.append(Attrition(hazard, rows & sample.among((source,))))
    if sources and (len(arms) > 1 or (losses and (stabilized or follow_up.entry is not None))):
        key, ones = (
            ("reverse curve", sources, arms, follow_up.span),
            Matrix(np.ones((1, sample.count))),
        )
        make = partial(risk_of_loss, follow_up, sample.among(sources, arms))
        if len((sets := nuisances.prepared.remember(key, make)).times):
            curve = Cox(stack, ones, 1, {0: sets}, key=key).hazard(ones)
            losses.append(Attrition(curve, rows, -1.0))
    entering: Quantity = 1.0
    if losses and (entry := follow_up.entry) is not None:
        passed = (e.sign * e.hazard.at(e.hazard.baseline.index(entry) * e.rows) for e in losses)
        entering = np.exp(clip(-plus(passed), -200, 200))
    return Followed(stack, follow_up.steps, rows, weight, losses, entering)


def staying(followed: Followed, outcome: Outcome, rows: np.ndarray) -> Quantity:
    """The factor that turns each row's weight at the start into its part of the curve's.

    Those sum to the same, and are zero where the outcome is not seen.
    """
    stack, at = followed.stack, int(np.searchsorted(followed.steps.times, outcome.horizon or 0))
    stack.refuse(
        (followed.at_risk[:, at] == 0) & (followed.free[:, at] > 1e-9),
        f"At horizon={outcome.horizon:g}, no row with any weight is followed. Choose another.",
    )
    return followed.shares(at, rows & outcome.seen) * followed.total
