"""The fluctuation of tmle: one constant on the logit of a model's mean, scaled to [0, 1]."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ..inference.dual import Quantity, clip
from ..inference.linear.matrix import Matrix, Rows
from ..inference.links import LOGIT
from ..inference.regression import Block, regress
from ..inference.stack import Stack


class Fluctuation:
    """Moves h until w (f - h) sums to zero over `rows`. `seen` are values that span f's range."""

    def __init__(
        self,
        stack: Stack,
        w: Quantity,
        f: Quantity,
        h: Quantity,
        rows: Rows,
        seen: np.ndarray,
        key: Hashable,
    ) -> None:
        self.low, self.width = seen.min(), max(np.ptp(seen), 1e-300)
        block = Block(_ones(stack), w * ((f - self.low) / self.width), w, self._logit(h), rows)
        failure = 'The fluctuation of tmle did not converge. Use estimator="dr".'
        self.fit = regress(stack, LOGIT, block, key=("tmle", key), failure=failure)

    def _logit(self, h: Quantity) -> Quantity:
        return LOGIT.scale(clip((h - self.low) / self.width, 1e-6, 1 - 1e-6))

    def __call__(self, h: Quantity, on: Stack) -> Quantity:
        """The moved h, which is `on` any rows."""
        moved = LOGIT.mean(self._logit(h) + self.fit.linear(_ones(on), on=on))
        return self.low + self.width * moved


def _ones(stack: Stack) -> Matrix:
    return Matrix(np.ones((1, stack.weights.shape[1])))
