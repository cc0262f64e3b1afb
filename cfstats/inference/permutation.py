"""The randomization test for a study in which one unit alone is treated:

    p = (the count of units j with |T_j| >= |T_treated|) / (the count of units)

T_j is the statistic had unit j been the treated one. Under no effect and exchangeable units, the
treated one's statistic is equally likely to have any rank.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import plural


def one_treated(statistics: Any, noun: str, tested: str, how: str) -> tuple[float, str]:
    """The p-value and its warning, from each unit's statistic with the treated one's first.

    A placebo that could not be estimated is NaN, and counts as extreme, which is conservative.
    """
    sizes = np.abs(statistics)
    pvalue = float(np.mean(~(sizes < sizes[0] * (1 - 1e-9))))
    return pvalue, (
        f"Only one {noun} is treated, so the standard errors, intervals and p-values cannot be "
        f"trusted. The permutation p-value for {tested} is {pvalue:.3f}, from giving "
        f"the treatment to each of {plural(len(sizes), noun)} in turn{how}."
    )


def rank_pvalue(sizes: np.ndarray) -> float:
    """The share of `sizes` that reach the first. One that is NaN counts, which is conservative."""
    return float(np.mean(~(sizes < sizes[0] * (1 - 1e-9))))


def variance_by_size(squares: np.ndarray, sampling: np.ndarray) -> np.ndarray:
    """The variance of each cluster's mean: a part common to all, plus its own `sampling` part.

    A small cluster's mean varies more than a large one's, so only means that are divided by the
    root of this are exchangeable (Ferman and Pinto 2019). `squares` estimate the variances, or are
    NaN, and the common part is their excess over `sampling`, weighted by precision.
    """
    known = np.isfinite(squares)
    if not (whole := squares[known].sum() / max(known.sum(), 1)) > 0:
        return np.ones(len(squares))
    excess, variance = (squares - sampling)[known], sampling + whole
    for _ in range(5):
        precision = variance[known] ** -2
        variance = sampling + max(precision @ excess / precision.sum(), 1e-6 * whole)
    return variance
