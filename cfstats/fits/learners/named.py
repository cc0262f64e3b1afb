"""The learners that are named by a string, and what each is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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

    @property
    def has_folds(self) -> bool:
        return self.members != (fit_forest,)

    def fit(self, training: Training) -> StackedModel:
        """A model for new rows."""
        return stack_members(training, self.members)[0]

    def held_out(self, training: Training) -> np.ndarray:
        """Each row's mean, out of sample: (versions, rows)."""
        if training.is_constant or not training.undersmooths:
            return stack_members(training, self.members)[1]
        if self.has_trees:
            return corrected(training, stack_members(training, self.members)[1])
        eta = fit_lasso(training).held[:, 0]  # which stacking would shrink again
        return np.clip(training.link.inverse(eta), *training.bounds)


LEARNERS = {
    "forest": NamedLearner("forest", (fit_forest,)),
    "lasso": NamedLearner("lasso", (fit_lasso,)),
    "ensemble": NamedLearner("ensemble", (fit_forest, fit_lasso, fit_boosting)),
}
