"""Newton's method for a batch of concave problems, one for each replicate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .information import Information, Inverse
from .matrix import EVERY_ROW, Rows

# (coefficients, which replicates) -> (score, information). Coefficients have one row for each
# of those replicates, or a single row that they all share. A costly information may be given as
# a function, which is called only when the last one no longer serves.
Curvature = np.ndarray | Information | Callable[[], Information]
Equations = Callable[[np.ndarray, Rows], tuple[np.ndarray, Curvature]]

MOST_STEPS = 150
RIDGE = 1e-12  # leaves a coefficient that the data do not determine where it started
EXACT = 1e-12  # the decrement at which a fit stops, as a share of its information
RESAMPLED = 1e-2  # a last step of a tenth of a standard error leaves under a thousandth
QUICK = 0.02  # an old information serves while it leaves this share of the last decrement
OLD = 1e-6  # its steps close in linearly, so they must be this much smaller to stop
STEADY = 0.02  # steps that differ by this share are running off, and the decrement falls by e


@dataclass(frozen=True)
class Solution:
    """Coefficients for each replicate, and what the solver saw on the way."""

    coefficients: np.ndarray
    last_step: np.ndarray  # under separation, the direction in which the fit runs off
    converged: np.ndarray
    singular: np.ndarray  # whether some combination of coefficients may be undetermined
    bread: Inverse | None = None  # the inverse information there, if the solver found it


def newton(
    equations: Equations,
    start: np.ndarray,
    *,
    exact: bool,
    linear: bool = False,
    leaps: bool = False,
) -> Solution:
    """Solve score = 0 from `start`, to full precision or to what a resample needs.

    Under separation the likelihood has no maximum. The steps then stay long while the gain from
    them vanishes, and the fit stops with its fitted values at their limit. With `leaps`, a
    batch of one takes most of those steps as one.
    """
    score, information = equations(start, EVERY_ROW)
    count, size = score.shape
    beta = np.broadcast_to(start, score.shape).copy()
    steps, gain = np.zeros_like(beta), np.zeros(count)
    converged, singular = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
    active, solve, before = np.arange(count), None, 0.0
    # The solve also takes a vector in no special direction, which a singular matrix blows up.
    probe = np.sin(1.0 + np.arange(size) ** 2)
    for iteration in range(MOST_STEPS):
        is_old = False
        if solve is not None and callable(information) and count == 1:
            step = solve(score[:, :, None])[..., 0]
            is_old = abs(step[0] @ score[0]) < QUICK * before
        if not is_old:
            own = information() if callable(information) else information
            own = own if isinstance(own, Information) else Information(own)
            scale = own.scale
            broken = ~np.isfinite(scale + score.sum(axis=1))
            if broken.any():
                score[broken], scale[broken] = 0, 1
                own.reset(broken)
            scale += 1e-200
            sides = np.empty((len(active), size, 2))
            sides[..., 0], sides[..., 1] = score, probe * scale[:, None]
            solved = (solve := own.solver(RIDGE * scale))(sides)
            step = solved[..., 0]
        decrement = np.abs(np.einsum("bi,bi->b", step, score))
        if iteration == 0:
            singular = np.abs(solved[..., 1]).max(axis=1, initial=0) > 1e6
            enough = EXACT * scale if exact else np.minimum(RESAMPLED, RESAMPLED * scale / 10)
        done = decrement <= enough[active] * (OLD if is_old and exact else 1)
        is_slow = leaps and not is_old and max(enough[0], 0.3 * before) < decrement[0] < before / 2
        if is_slow and np.linalg.norm(step - steps) < STEADY * np.linalg.norm(step):
            step *= max(np.log(decrement[0] / enough[0]) - 1, 1)
        before = decrement[0]
        if linear:
            done[:] = iteration == int(exact)  # a second step removes the trace of the ridge
        else:
            reach = np.maximum(5, np.linalg.norm(beta[active], axis=1))
            step /= np.maximum(np.linalg.norm(step, axis=1) / reach, 1)[:, None]
            # Where the last step went far past the summit, go half of the way back.
            overshot = np.einsum("bi,bi->b", score, steps[active]) < -0.5 * gain[active]
            overshot &= gain[active] > enough[active]
            gain[active] = (
                np.einsum("bi,bi->b", step, score) * ~overshot + gain[active] / 2 * overshot
            )
            step[overshot] = steps[active[overshot]] / 2
            beta[active[overshot]] -= 2 * step[overshot]
            done &= ~overshot
        beta[active] += step
        steps[active] = step
        converged[active] = done & ~broken
        active = active[~done & ~broken]
        if not len(active):
            break
        score, information = equations(beta[active], EVERY_ROW if len(active) == count else active)
    return Solution(beta, steps, converged, singular)
