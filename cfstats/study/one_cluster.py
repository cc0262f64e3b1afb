"""The statistic of the randomization test, when one whole cluster is the treated arm:

    T_j = (the mean residual in cluster j) - (the mean residual in the others)

The residuals are those of one least-squares fit on the outcome formula's terms. It never sees who
was treated, so the test keeps its size whether or not the fit is right.
"""

from __future__ import annotations

import numpy as np

from ..inference.basis import Basis
from ..inference.permutation import one_treated
from .outcome import Outcome
from .prepared import Prepared


def permutation_test(prepared: Prepared) -> tuple[float, str] | None:
    """The p-value for no effect on anyone and its warning, or None for any other design."""
    sample, outcome, formula = prepared.sample, prepared.outcomes[-1], prepared.settings.outcome
    if sample.units.cluster is None or len(sample.arms) != 2:
        return None
    rows = outcome.recorded
    cluster, treated = sample.units.cluster[rows], sample.arm[rows] == 1
    own = cluster[treated.argmax()]
    if treated.all() or not np.array_equal(treated, cluster == own):
        return None
    y, w = outcome.values[rows], sample.weights[rows]
    what = "outcome"
    if outcome.horizon is not None:
        y, what = y - _hazard(outcome, w), f"log-rank score up to time {outcome.horizon:g}"
    if prepared.offset is not None:
        exposure = np.exp(prepared.offset[rows])
        y, w, what = y / exposure, w * exposure, "rate"
    untreated = sample.under(0) if prepared.mentions_treatment(formula) else None
    x = np.vstack([np.ones(len(y)), prepared.terms(formula).raw(untreated)[:, rows]])
    x, root = Basis(x, has_intercept=True).matrix, np.sqrt(w)
    residual = y - np.linalg.lstsq((x * root).T, y * root, rcond=None)[0] @ x
    total, mass = np.bincount(cluster, w * residual), np.bincount(cluster, w)
    order = [own, *np.setdiff1d(np.flatnonzero(mass), own)]
    # The residuals sum to zero, so the other clusters' total is minus this one's.
    statistics = total[order] * (1 / mass[order] + 1 / (w.sum() - mass[order]))
    adjusted = ", adjusted for the outcome formula's terms," * (len(x) > 1)
    how = f", and comparing its mean {what}{adjusted} with that of the rest"
    return one_treated(statistics, "cluster", "no effect in any row", how)


def _hazard(outcome: Outcome, w: np.ndarray) -> np.ndarray:
    """The Nelson-Aalen cumulative hazard of all arms together, at each recorded row's time."""
    assert outcome.time is not None
    step = np.unique(outcome.time[outcome.recorded], return_inverse=True)[1]
    at_risk = np.cumsum(np.bincount(step, w)[::-1])[::-1]
    return np.cumsum(np.bincount(step, w * outcome.values[outcome.recorded]) / at_risk)[step]
