"""Weights that bring rows to given means. Each gets the mass T = exp(gamma' (x - target)), with

    sum of T (x - target) = 0

This is entropy balancing, or matching-adjusted indirect comparison. The means of n people have
the error of a sample of n from the weighted trial.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..errors import CfstatsError, listing
from ..inference.basis import Basis
from ..inference.dual import Quantity, column_of, value_of
from ..inference.links import LOG
from ..inference.matrix import EVERY_ROW, Matrix
from ..inference.regression import Block, regress
from ..inference.stack import Stack

STEP = 1e-6  # standard deviations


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
        block, key = Block(design, 0.0), ("calibration", moved)
        fit = regress(stack, LOG, block, key=key, failure=failure, shared=True)
        mass = LOG.mean(fit.linear(design))
        whole = stack.total(mass)
        left = np.abs((stack.weights * value_of(mass)) @ self.gaps.T).max(axis=1, keepdims=True)
        stack.refuse(~(left < (1e-5 if stack.exact else 0.02) * whole) | (whole < 1e-3), failure)
        return mass

    def sampling_error(self, weights: np.ndarray, changes: np.ndarray, people: int) -> np.ndarray:
        """More deviations for some estimates, given the change in them as each mean is moved."""
        mass = weights * column_of(self.mass(Stack(weights[None])))
        return self.design.predict(changes / STEP) * np.sqrt(mass / mass.sum() / people)
