"""Contrasts of means: errors by the delta method, and limits recovered from the means' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .dual import Quantity, differentiate
from .estimates import Estimates, Inversion, satterthwaite
from .intervals import REAL, Scale
from .inversions import Limits, OnScale, Recovered, Skewed

Contrast = Callable[[Quantity, Quantity], Quantity]
# A contrast and the positions of its two means, or None and the position of a mean to keep.
Wanted = tuple[Contrast | None, Sequence[int]]
NO_EVENT = 1e-6  # of an event: a fit that runs off towards none comes nearer than this


def difference(first: Quantity, second: Quantity) -> Quantity:
    return first - second


def ratio(first: Quantity, second: Quantity) -> Quantity:
    return first / second


def odds_ratio(first: Quantity, second: Quantity) -> Quantity:
    return first * (1 - second) / (second * (1 - first))


def compare(means: Estimates, scales: Sequence[Scale], wanted: Sequence[Wanted]) -> Estimates:
    """The `wanted` means and contrasts. `means` needs its `sizes`, and is changed in place.

    A contrast is of the means as they are reported, within their bounds. Where a mean of events
    is zero, a ratio is 0 or infinite, and still has one limit and a test.
    """
    assert means.sizes is not None
    held = _held(means, means.sizes, scales)
    count, errors = len(wanted), means.errors
    values, sizes = np.empty((2, count))
    deviations = np.empty((count, means.deviations.shape[1]))
    inversions: list[Inversion | None] = []
    for row, (contrast, places) in enumerate(wanted):
        sizes[row] = 1 / max(np.sum(1 / means.sizes[list(places)]), 1e-300)
        own = [means.deviations[i] for i in places]
        if contrast is None:
            (i,) = places
            values[row], deviations[row] = means.values[i], own[0]
            inversions.append(_of_mean(means, i, held[i], scales[i], means.sizes[i]))
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            values[row], (a, b) = _linearized(contrast, held[list(places)])
            np.multiply(a, own[0], out=deviations[row])
            deviations[row] += b * own[1]
        if not np.isfinite(values[row]):
            deviations[row] = np.nan
        if not scales[places[0]].counts_events or np.isnan(errors[list(places)]).any():
            if (errors[list(places)] == 0).any():  # a constant outcome hides its arm's error
                deviations[row] = np.nan
            inversions.append(None)
            continue
        dof = satterthwaite(own[0] - own[1], means.method)
        first, second = (
            OnScale(held[i], dof, scales[i], errors[i], means.sizes[i]) for i in places
        )
        inversions.append(Recovered(values[row], dof, contrast, first, second, _correlation(*own)))
    return Estimates(values, deviations, means.method, sizes, inversions)


def _linearized(contrast: Contrast, means: np.ndarray) -> tuple[float, np.ndarray]:
    (value,), (slopes,) = differentiate(lambda pair: [contrast(*pair)], means)
    return value, slopes


def _held(means: Estimates, sizes: np.ndarray, scales: Sequence[Scale]) -> np.ndarray:
    """The means within their bounds. One that is at a bound but for rounding is put there."""
    held = means.values.copy()
    for i, scale in enumerate(scales):
        row, value = means.deviations[i], means.values[i]
        held[i] = np.clip(value, *scale.bounds)
        if scale.counts_events and abs(scale.events(value, sizes[i])) < NO_EVENT:
            means.values[i] = held[i] = min(scale.bounds, key=lambda bound: abs(bound - value))
            row *= 0
        elif np.sqrt(row @ row) < 1e-12 * abs(value):
            row *= 0
    return held


def _of_mean(means: Estimates, i: int, value: float, scale: Scale, size: float) -> Limits | None:
    se, dof = means.errors[i], satterthwaite(means.deviations[i], means.method)
    if scale.counts_events and not np.isnan(se):
        return OnScale(value, dof, scale, se, size)
    if scale == REAL and se > 0 and means.method.cov_type == "corrected":
        unit = means.deviations[i] / se
        return Skewed(value, dof, se, float(np.square(unit) @ unit))
    return None


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    spread = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / spread) if spread > 0 else 0.0


def has_few(estimates: Estimates) -> np.ndarray:
    """Which estimates rest on so few events that their errors cannot stand for their limits."""
    found = estimates.inversions or [None] * len(estimates.values)
    return np.array([isinstance(own, Limits) and own.few for own in found])


def with_own_dof(estimates: Estimates) -> Estimates:
    """The estimates, with limits that follow a change to their degrees of freedom or errors."""
    if estimates.inversions is None:
        return estimates
    each = zip(estimates.inversions, estimates.dof, estimates.errors, strict=True)
    inversions = [
        replace(own, dof=dof) if isinstance(own, Limits) and not np.isnan(se) else None
        for own, dof, se in each
    ]
    return replace(estimates, inversions=inversions)


def weighted_sums(
    own: np.ndarray, first: Estimates, its: np.ndarray, second: Estimates
) -> Estimates:
    """`first.blend(own, second, its)`, with recovered limits where either rests on few events."""
    with np.errstate(invalid="ignore"):  # of infinite ratios
        made = first.blend(own, second, its)
    if first.inversions is None or second.inversions is None:
        return made
    inversions: list[Inversion | None] = [None] * len(made.values)
    for i in np.flatnonzero(has_few(first) | has_few(second)).tolist():
        left, right = first.inversions[i], second.inversions[i]
        if isinstance(left, Limits) and isinstance(right, Limits):
            total = partial(_weighted, own[i], its[i])
            correlation = _correlation(first.deviations[i], second.deviations[i])
            inversions[i] = Recovered(made.values[i], made.dof[i], total, left, right, correlation)
    return replace(made, inversions=inversions)


def _weighted(own: float, its: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return own * first + its * second
