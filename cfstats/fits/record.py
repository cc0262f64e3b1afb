"""What a fit leaves behind: words for the ledger, and if it is to be shown, its coefficients."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..design import Formula
from ..inference.dual import Quantity, slopes_of
from ..inference.influence import Predictor
from ..inference.links import LOGIT, Link
from ..ledger import FitRecord
from .categorical import Chances
from .learners import NamedLearner
from .learners.words import REGRESSIONS, method_of
from .terms import Terms


def record_of(
    role: str, link: Link, response: str, formula: Formula, learner: object = None
) -> FitRecord:
    """The record of a regression, or of the learner that took its place."""
    terms = formula.said() if formula.columns else "an intercept alone"
    if learner is None:
        return FitRecord(role, f"{REGRESSIONS[link.name]} regression", response, terms)
    if isinstance(learner, NamedLearner):
        return FitRecord(role, method_of(learner, link), response, terms, learner=learner.name)
    steps = [step for _, step in getattr(learner, "steps", [(None, learner)])]
    name = " then ".join(type(step).__name__ for step in steps)
    return FitRecord(role, f"{name} fit", response, terms, learner=name)


class Times(NamedTuple):
    """What a Cox model has besides its terms, on every row of the study."""

    name: str
    exit: np.ndarray
    entry: np.ndarray | None
    strata: np.ndarray
    efron: bool
    no_risk: str  # why it alone gives no risk of the event, if it does not


class Projecting(Protocol):
    """Gives each unit's influence on combinations of a fit's coefficients."""

    def project(self, gradients: np.ndarray, block: slice) -> np.ndarray: ...


@dataclass
class Solved:
    """A fit in the engine's own basis, with what it takes to show it in the user's terms."""

    name: str
    y: np.ndarray  # on every row of the study
    rows: np.ndarray
    terms: Terms
    x: np.ndarray  # the engine's design on `rows`
    coefficients: np.ndarray
    influence: Projecting
    link: Link = LOGIT
    gained: dict[str, np.ndarray] = field(default_factory=dict)  # columns beyond the formula's
    mass: np.ndarray | None = None
    offset: np.ndarray | None = None
    classes: Sequence[Hashable] | None = None  # of a multinomial model
    times: Times | None = None  # of a Cox model
    penalty: str = ""  # in words

    @classmethod
    def of(
        cls, chances: Chances, name: str, y: np.ndarray, rows: np.ndarray, terms: Terms
    ) -> Solved:
        """From a model of the classes `y`."""
        predictor = predictor_of(next(iter(chances.of.values())))
        x, y = predictor.design.take(np.flatnonzero(rows)), np.searchsorted(list(chances.of), y)
        assert chances.coefficients is not None
        return cls(name, y, rows, terms, x, chances.coefficients, predictor.influence)


def predictor_of(fitted: Quantity) -> Predictor:
    """The first regression in a column."""
    return next(source for source in slopes_of(fitted) if isinstance(source, Predictor))
