"""A loss that the user wrote."""

from __future__ import annotations

import numpy as np

from ..errors import CfstatsError
from ..parallel import Portable


class CheckedLoss(Portable):
    """The user's loss, which must give a finite number for each row."""

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "loss").replace("<lambda>", "loss")

    def __call__(self, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        name = self.name
        try:
            with np.errstate(all="ignore"):
                losses = np.asarray(self.function(y.copy(), g.copy()), dtype=float)
        except (TypeError, ValueError) as error:
            raise CfstatsError(
                f"The loss {name!r} must take two arrays, (y, prediction): {error}"
            ) from error
        if losses.shape != y.shape:
            raise CfstatsError(
                f"The loss {name!r} must give each row's loss, not their mean or sum."
            )
        if not np.isfinite(losses).all():
            raise CfstatsError(
                f"The loss {name!r} is not finite for some outcomes that the outcome model allows. "
                'Define it for all of them, or use loss_model= or estimator="ipw".'
            )
        return losses
