"""Intervals of a matching that rests on few rows: a small arm, or partners that are much reused.

A small arm bounds the degrees of freedom. Where a few partners decide the error, so do their few
variances, and their mean is far from normal if the outcome is skewed. Their own outcomes cannot
show that, so the skewness is taken from all the matched rows of their arm.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...inference.contrasts import has_few
from ...inference.estimates import Estimates
from ...inference.inversions import Limits, Skewed
from ...sample.effective import kish_size
from ...sample.prepared import Prepared
from .adjustment import Adjustment
from .matches import Matches

SMALL_ARM = 100  # rows, beyond which t is as good as normal
FEW_BEHIND = 20  # the effective count of rows behind the variance


def with_few_rows(
    estimates: Estimates,
    measures: Sequence[str],
    prepared: Prepared,
    matches: Matches,
    adjustments: Mapping[int, Adjustment],
) -> Estimates:
    """The estimates of these `measures`. The limits of a risk with few events need no change."""
    sample, focal = prepared.sample, matches.partners > 0
    weights = focal + sum(made.pull for made in adjustments.values())
    arms = [(sample.arm == arm) & (weights != 0) for arm in (0, 1)]
    least = min(len(matches.focal), *(int(rows.sum()) for rows in arms))
    dof = np.full(len(measures), max(least - 1, 1) if least < SMALL_ARM else np.inf, dtype=float)
    inversions = list(estimates.inversions or [None] * len(measures))
    plain = sample.units.cluster is None and estimates.method.cov_type == "corrected"
    if plain and matches.uses.max() > 1 and kish_size(weights**2) < FEW_BEHIND:
        for i in np.flatnonzero(estimates.errors > 0).tolist():
            if inversions[i] is not None and not isinstance(inversions[i], Skewed):
                continue
            se = estimates.errors[i]
            dof[i] = min(dof[i], 2 / np.sum((estimates.deviations[i] / se) ** 4))
            if measures[i] == "difference":
                skewness = _skewness(prepared.outcomes[0].values, arms, weights, adjustments)
                inversions[i] = Skewed(estimates.values[i], estimates.dof[i], se, skewness)
    dof[has_few(estimates) & prepared.outcomes[0].binary] = np.inf
    if np.isinf(dof).all():
        return estimates
    inversions = [
        replace(own, dof=min(own.dof, most)) if isinstance(own, Limits) else own
        for own, most in zip(inversions, dof, strict=True)
    ]
    return replace(estimates, inversions=inversions, given_dof=np.minimum(estimates.dof, dof))


def _skewness(
    y: np.ndarray,
    arms: Sequence[np.ndarray],
    weights: np.ndarray,
    adjustments: Mapping[int, Adjustment],
) -> float:
    """Of the difference. Beyond 1, Hall's transformation would narrow the interval again."""
    third = 0.0
    for arm, rows in enumerate(arms):
        made = adjustments.get(arm) or adjustments[1 - arm]
        left = (y - made.fitted - made.shared)[rows]
        left -= left.mean()
        if (spread := left.std()) > 0:
            third += (2 * arm - 1) * np.mean((left / spread) ** 3) * np.sum(weights[rows] ** 3)
    return float(np.clip(third / (weights @ weights) ** 1.5, -1, 1))
