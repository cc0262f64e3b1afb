"""Weighted descriptive statistics, and standardized differences between two groups.

Values have no NaN, weights are not negative, and a row of weight zero counts as absent. Scaling
the weights changes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def moments(x: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a vector, or of each column of a matrix.

    mean = sum(w x) / sum(w) and variance = n / (n - 1) sum(w (x - mean)^2) / sum(w), where n
    counts the positive weights, as `svymean` and `svyvar` in R's survey. Too few rows give NaN.

    Examples
    --------
    >>> [float(v) for v in moments(np.array([0.0, 4.0]), np.array([3.0, 1.0]))]
    [1.0, 6.0]
    """
    weights = np.ones(len(x)) if weights is None else weights
    n = np.count_nonzero(weights)
    if n == 0:
        return np.full(x.shape[1:], np.nan)[()], np.full(x.shape[1:], np.nan)[()]
    share = weights / weights.sum()
    origin = x[np.argmax(weights)].astype(float)  # so that a constant has a variance of exactly 0
    centred = x - origin
    shift = share @ centred
    centred -= shift
    return origin + shift, share @ centred**2 * (n / (n - 1) if n > 1 else np.nan)


def quantiles(
    x: np.ndarray, probabilities: Sequence[float], weights: np.ndarray | None = None
) -> np.ndarray:
    """Quantiles, by the usual rule of each setting.

    Without weights they are interpolated, as in numpy and R. With weights each is the smallest
    value at which the weighted distribution function reaches the probability, as `svyquantile`.

    Examples
    --------
    >>> quantiles(np.array([1.0, 2.0, 3.0]), [0.25, 0.5], np.array([1.0, 1.0, 4.0]))
    array([2., 3.])
    """
    if weights is not None:
        x, weights = x[weights > 0], weights[weights > 0]
    if not len(x):
        return np.full(len(probabilities), np.nan)
    if weights is None:
        return np.quantile(x, probabilities)
    order = np.argsort(x)
    reached = np.cumsum(weights[order])
    slack = 1 - len(x) * np.finfo(float).eps  # rounding in the sum must not break an exact tie
    return x[order[np.searchsorted(reached, np.multiply(probabilities, reached[-1] * slack))]]


def standardized_difference(
    difference: ArrayLike, variance: ArrayLike, other: ArrayLike
) -> np.ndarray:
    """difference / sqrt((variance + other) / 2), elementwise.

    It is 0 for one constant and infinite for two. The variance of a 0/1 variable is p (1 - p).

    Examples
    --------
    >>> standardized_difference([1.0, 0.0, -1.0], [3.0, 0.0, 0.0], [5.0, 0.0, 0.0])
    array([ 0.5,  0. , -inf])
    """
    spread = np.sqrt(np.add(variance, other) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(difference, 0) & (spread == 0), 0.0, difference / spread)[()]


def categorical_difference(p: np.ndarray, q: np.ndarray) -> float:
    """The standardized difference between two sets of proportions, each of which sums to 1.

    This is the Mahalanobis distance under the mean of the two multinomial covariances. With
    m = (p + q) / 2 its square is sum((p - q)^2 / m) / sum(p q / m), which needs no inverse and
    is infinite exactly when the groups share no level.

    Examples
    --------
    >>> categorical_difference(np.array([0.5, 0.5, 0.0]), np.array([0.0, 0.0, 1.0]))
    inf
    """
    seen = p + q != 0
    p, q = p[seen], q[seen]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt(np.sum((p - q) ** 2 / (p + q)) / np.sum(p * q / (p + q))))
