"""The learners that can be named, what each is made of, and the words for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...inference.links import Link
from .boosting import fit_boosting
from .forest import PAIRS, fit_forest
from .lasso import fit_lasso
from .stacking import StackedModel, stack_members
from .training import Member, Training


@dataclass(frozen=True)
class NamedLearner:
    name: str
    members: tuple[Callable[[Training], Member], ...]

    def fit(self, training: Training) -> tuple[StackedModel, np.ndarray]:
        """The model, and its out-of-sample means: (versions, rows)."""
        return stack_members(training, self.members)


LEARNERS = {
    "forest": NamedLearner("forest", (fit_forest,)),
    "lasso": NamedLearner("lasso", (fit_lasso,)),
    "ensemble": NamedLearner("ensemble", (fit_forest, fit_lasso, fit_boosting)),
}
