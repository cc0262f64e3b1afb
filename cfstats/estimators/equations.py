"""The estimators. Each gives every row a mass m and a value c, and a mean is sum(c) / sum(m).

In one arm `a`, with f a function of the outcome, each row has

    T   its mass in the target
    w   its inverse probability weight, which is zero unless it gave that arm an outcome (weight.py)
    h   the modelled mean of f in that arm, given its covariates (expectations.py)

Under a sustained strategy, w, f and h are those of the first period, and `later` is the sum of the
weighted residuals of the others (sustained/course.py). Otherwise it is zero.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ..inference.dual import Quantity, plus


def om(a: Arm) -> Piece:
    """Standardization."""
    return Piece(mass=a.T, value=a.T * a.h)


def ipw(a: Arm) -> Piece:
    """Inverse probability weighting."""
    return Piece(mass=a.w, value=a.w * a.f)


def dr(a: Arm) -> Piece:
    """Doubly robust: the model's mean, plus its weighted residuals."""
    return Piece(mass=a.T, value=plus([a.T * a.h + a.w * (a.f - a.h), a.later]))


def tmle(a: Arm) -> Piece:
    """As `dr`, once h is moved until the weighted residuals sum to zero."""
    return dr(a.targeted)


def unadjusted(a: Arm) -> Piece:
    """The arm's own rows, weighted only for censoring."""
    return Piece(mass=a.own, value=a.own * a.f)


class Piece(NamedTuple):
    """One arm's m and c."""

    mass: Quantity
    value: Quantity


class Arm(Protocol):
    """The columns of one arm. Each is made, and its models are fitted, only if it is read."""

    @property
    def T(self) -> Quantity: ...
    @property
    def w(self) -> Quantity: ...
    @property
    def f(self) -> Quantity: ...
    @property
    def h(self) -> Quantity: ...
    @property
    def own(self) -> Quantity: ...
    @property
    def later(self) -> Quantity: ...
    @property
    def targeted(self) -> Arm: ...


@dataclass(frozen=True)
class Given:
    """An arm whose columns are at hand."""

    T: Quantity
    w: Quantity
    f: Quantity
    h: Quantity
    own: Quantity = 0.0
    later: Quantity = 0.0

    @property
    def targeted(self) -> Given:
        return self


@dataclass(frozen=True)
class Estimator:
    """An equation, the models that it `uses`, and its words for tables and paragraphs."""

    equation: Callable[[Arm], Piece]
    words: str
    subject: str
    method: str
    uses: tuple[Literal["weights", "outcome"], ...] = ()
    valid_with_learners: bool = True
    with_few_events: Callable[[Arm], Piece] | None = None  # which keeps a risk above zero


ESTIMATORS = {
    "om": Estimator(
        om,
        "Outcome model",
        "the outcome-model estimator",
        "standardization of an outcome model (Robins 1986)",
        uses=("outcome",),
        valid_with_learners=False,
    ),
    "ipw": Estimator(
        ipw,
        "Weighting (IPW)",
        "weighting",
        "inverse probability weighting with {normalized} weights (Robins et al. 2000)",
        uses=("weights",),
        valid_with_learners=False,
    ),
    "dr": Estimator(
        dr,
        "Doubly robust",
        "the doubly robust estimator",
        "doubly robust augmented inverse probability weighting (Bang and Robins 2005)",
        uses=("weights", "outcome"),
        with_few_events=tmle,
    ),
    "tmle": Estimator(
        tmle,
        "Targeted (TMLE)",
        "TMLE",
        "targeted maximum likelihood (van der Laan and Rubin 2006)",
        uses=("weights", "outcome"),
    ),
    "unadjusted": Estimator(
        unadjusted, "Unadjusted", "unadjusted estimates", "an unadjusted analysis of each arm"
    ),
}
ESTIMATOR_ALIASES = {"gcomp": "om", "iptw": "ipw", "aipw": "dr"}
