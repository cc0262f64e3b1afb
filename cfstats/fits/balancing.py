"""Weights that bring rows to given means. Each gets the mass T = exp(gamma' (x - target)), with

    sum of T (x - target) = 0

This is entropy balancing, or matching-adjusted indirect comparison. The means of n people have
the error of a sample of n from the weighted trial. `tilt` also balances arms (nuisance/entropy.py).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from ..errors import CfstatsError, listing
from ..inference.dual import Quantity, column_of, value_of
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import EVERY_ROW, Matrix
from ..inference.links import LOG
from ..inference.regression import Block, NoSolution, regress
from ..inference.stack import Stack

STEP = 1e-6  # standard deviations


def tilt(
    stack: Stack, block: Block, key: Hashable, failure: Callable[[], str], shared: bool = True
) -> Quantity:
    """exp(gamma' x), by which a block's mass gets the totals of x that its value has."""
    try:
        fit = regress(stack, LOG, block, key=key, failure="", shared=shared)
    except NoSolution:
        raise CfstatsError(failure()) from None
    factor = LOG.mean(fit.linear(block.design))
    made = value_of(block.mass) * value_of(factor)
    whole = stack.total(made)
    gaps = block.design.cross(stack.weights * (made - value_of(block.value)))
    left = np.abs(gaps).max(axis=1, keepdims=True)
    stack.refuse(~(left < (1e-5 if stack.exact else 0.02) * whole) | (whole < 1e-3), failure)
    return factor


def out_of_reach(names: Sequence[str], x: np.ndarray, means: np.ndarray) -> str:
    """Words on the terms whose `means` no weights on the rows of `x` can give."""
    from scipy.optimize import nnls

    low, high = x.min(axis=1), x.max(axis=1)
    slack = 1e-9 * np.maximum(np.abs(low), np.abs(high))
    for j in np.flatnonzero((means < low - slack) | (means > high + slack)).tolist():
        held = f"is always {low[j]:g}"
        held = held if low[j] == high[j] else f"runs from {low[j]:g} to {high[j]:g}"
        return f"the mean of {names[j]!r} must be {means[j]:.4g}, and in those rows it {held}"
    # The nearest means that weights can give fall short in the terms that are at fault.
    gaps = (x - means[:, None]) / np.where(high > low, x.std(axis=1), np.inf)[:, None]
    nearest = nnls(np.vstack([gaps, np.ones(x.shape[1])]), np.r_[0 * means, 1])[0]
    short = np.abs(gaps @ nearest)
    worst = [names[j] for j in np.argsort(-short) if short[j] >= short.max() / 3]
    return f"no weights reach all the means together, least of all of {listing(worst, most=4)}"


class Balancing:
    """The gaps between a trial's rows and the target's means."""

    def __init__(self, means: Mapping[str, float], values: np.ndarray) -> None:
        self.names = list(means)
        for (term, mean), column in zip(means.items(), values, strict=True):
            if not column.min() <= mean <= column.max():
                raise CfstatsError(
                    f"target_means[{term!r}] is {mean:g}, outside the trial's range of "
                    f"{column.min():g} to {column.max():g}, so no weights can reach it. Check "
                    "its units, and give a percentage as a proportion."
                )
        gaps = values - np.array(list(means.values()), dtype=float)[:, None]
        self.gaps = gaps / np.maximum(np.sqrt(np.mean(gaps**2, axis=1, keepdims=True)), 1e-300)
        self.design = Matrix(Basis(self.gaps.copy(), has_intercept=False).matrix)

    def mass(self, stack: Stack, moved: int | None = None) -> Quantity:
        """Each row's mass in the target, or in one with a mean `moved` by a small step."""
        design = self.design
        if moved is not None:
            design = Matrix(design.take(EVERY_ROW) - STEP * np.eye(design.size)[:, [moved]])
        failure = (
            f"No weights bring the trial to the target's means of {listing(self.names)} together: "
            "the target lies outside the trial. Calibrate on fewer terms."
        )
        return tilt(stack, Block(design, 0.0), ("calibration", moved), lambda: failure)

    def sampling_error(self, weights: np.ndarray, changes: np.ndarray, people: int) -> np.ndarray:
        """More deviations for some estimates, given the change in them as each mean is moved."""
        mass = weights * column_of(self.mass(Stack(weights[None])))
        return self.design.predict(changes / STEP) * np.sqrt(mass / mass.sum() / people)
