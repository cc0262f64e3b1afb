"""What randomization tests share. With T_0 the observed statistic and T_j those of placebos,

    p = (the count of j with T_j >= T_0, which includes 0) / (the count of j)

Under no effect and exchangeable units, T_0 is equally likely to have any rank.
"""

from __future__ import annotations

import numpy as np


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
