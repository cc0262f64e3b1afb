"""What `remove_data()` keeps of some estimates, and of a model that predicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.removed import Removed, changed, refuse_removed
from ..inference.estimates import Estimates
from ..inference.rubin import Pooled
from ..predictions.own import Specification

NOTED = "removed"  # the rows of estimates whose degrees of freedom were noted, and not given


def bare(model: Specification) -> Specification:
    """What a regression needs to predict for new rows."""
    prepared = Removed(settings=Removed(seed=model.prepared.settings.seed))
    return changed(model, terms=Removed(design=model.terms.design), prepared=prepared, earlier=())


@dataclass(frozen=True, eq=False)
class Settled(Estimates):
    """Estimates of which each combination would need a variance of its own, from the rows."""

    def take(self, positions: Sequence[int] | np.ndarray) -> Settled:
        return Settled(**vars(super().take(positions)))

    def linear(self, matrix: np.ndarray) -> Estimates:
        if np.count_nonzero(matrix, axis=1).max(initial=0) > 1:
            refuse_removed()
        return super().linear(matrix)


def compact(estimates: Estimates) -> Estimates:
    """The same covariance, degrees of freedom and limits, from no more columns than estimates."""
    if isinstance(estimates, Pooled):  # which are so already
        return estimates
    deviations = estimates.deviations
    known = np.isfinite(deviations).all(axis=1)
    root = np.linalg.qr(np.where(known, deviations.T, 0), mode="r")
    kind = Estimates if type(estimates) is Estimates else Settled
    return kind(
        estimates.values,
        np.where(known, root, np.nan).T,
        replace(estimates.method, rows=NOTED if estimates.given_dof is None else None),
        estimates.sizes,
        estimates.inversions,
        estimates.dof,
    )
