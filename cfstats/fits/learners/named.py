"""The learners that are named by a string, and what each is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...inference.links import IDENTITY
from .boosting import fit_boosting
from .forest import corrected, fit_forest
from .lasso import fit_lasso
from .stacking import StackedModel, stack_members
from .training import Member, Training


@dataclass(frozen=True)
class NamedLearner:
    """Some members, whose predictions are stacked."""

    name: str
    members: tuple[Callable[[Training], Member], ...]

    def __repr__(self) -> str:
        return repr(self.name)

    @property
    def has_trees(self) -> bool:
        return fit_forest in self.members

    def fit(self, training: Training) -> StackedModel:
        """A model for new rows."""
        return self._stacked(training)[0]

    def held_out(self, training: Training) -> np.ndarray:
        """Each row's mean, out of sample: (versions, rows)."""
        if training.is_constant or not training.undersmooths:
            return self._stacked(training)[1]
        if self.has_trees:
            return corrected(training, self._stacked(training)[1])
        eta = fit_lasso(training).held[:, 0]  # which stacking would shrink again
        return np.clip(training.link.inverse(eta), *training.bounds)

    def _stacked(self, training: Training) -> tuple[StackedModel, np.ndarray]:
        """Trees are chosen for odd covariates, so a wild value carries their trend only so far."""
        model, means = stack_members(training, self.members)
        if not self.has_trees or training.link is not IDENTITY:
            return model, means
        y = training.y[training.rows]
        bounds = y.min() - np.ptp(y), y.max() + np.ptp(y)
        return replace(model, bounds=bounds), np.clip(means, *bounds)


LEARNERS = {
    # Trees cannot learn a trend from a small arm, so a forest has the lasso beside it.
    "forest": NamedLearner("forest", (fit_forest, fit_lasso)),
    "lasso": NamedLearner("lasso", (fit_lasso,)),
    "ensemble": NamedLearner("ensemble", (fit_forest, fit_lasso, fit_boosting)),
}
