"""Tells a model of benefit, which predicts a difference between strategies, from one of risk."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pandas as pd

from .. import marks
from ..errors import CfstatsError
from ..ledger import Note
from ..present.labels import Versus
from ..present.report import Labels
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from ..sentences import capital
from . import from_scikit_learn
from .own import Ours
from .request import comes_from

AS_A_DIFFERENCE = (
    "Give the predicted difference, strategy minus versus: a TailoredModel with versus=, a "
    "CausalForest, a model that uses the treatment, or the difference of two models' predictions."
)


@dataclass(frozen=True)
class Grown:
    """The study that a forest was grown on, and the columns that it reads."""

    prepared: Prepared
    columns: Sequence[Hashable]

    @property
    def horizons(self) -> Sequence[float | None]:
        return [outcome.horizon for outcome in self.prepared.outcomes]


@runtime_checkable
class PredictsEffects(Protocol):
    """Results that predict, with no formula, the effect of the second arm against the first."""

    def as_benefit(self) -> Grown: ...

    def predict(self, data: pd.DataFrame) -> pd.Series: ...


@runtime_checkable
class Labelled(Protocol):
    """Results whose labels name the strategies."""

    labels: Sequence[Labels]


def predicts_benefit(given: object, role: str) -> bool:
    """Whether it is one of our models of a difference between strategies."""
    if isinstance(given, PredictsEffects):
        return True
    return isinstance(given, Ours) and given.as_prediction(role).is_effect


def predicts_outcome(given: object, role: str, prepared: Prepared) -> bool:
    """Whether it is a model that is known to be of the outcome. A regression may be of anything."""
    if isinstance(given, Ours):
        return not predicts_benefit(given, role)
    if comes_from(given, "statsmodels"):
        response = getattr(getattr(given, "model", None), "endog_names", None)
        return str(response).replace(" ", "") == str(prepared.settings.outcome.left).replace(
            " ", ""
        )
    if comes_from(given, "sklearn"):
        last = from_scikit_learn.last_step(given)
        return hasattr(last, "predict_proba") or comes_from(last, "sksurv")
    return comes_from(given, "lifelines")


def not_an_outcome(role: str) -> CfstatsError:
    return CfstatsError(
        f"{capital(role)} does not predict the outcome, but a difference between two strategies. "
        "To score it as a model of benefit, name them in Performance, as in strategy=1, versus=0."
    )


def not_a_benefit(role: str) -> CfstatsError:
    return CfstatsError(
        f"{capital(role)} predicts the outcome and does not use the treatment, so it predicts no "
        f"benefit. {AS_A_DIFFERENCE} To score it as it is, leave versus= out."
    )


def other_contrast(given: object, name: str, policies: Sequence[Policy]) -> Iterator[Note]:
    """Refuse a model of the opposite difference, and warn of one between other strategies."""
    if not predicts_benefit(given, name):
        return
    if isinstance(given, PredictsEffects):
        fitted = Versus(given.as_benefit().prepared.sample.arms.levels[::-1])
    elif isinstance(given, Labelled) and isinstance(own := given.labels[0].get("strategy"), Versus):
        fitted = own
    else:
        return
    asked = Versus(policy.label for policy in policies)
    if fitted.parts == asked.parts[::-1]:
        raise CfstatsError(
            f"The prediction {name!r} is of {fitted}, so it has the wrong sign for {asked}. Swap "
            "strategy= and versus=."
        )
    if fitted.parts != asked.parts:
        yield Note(
            f"The prediction {marks.variable(name, repr(name))} is of {fitted}, but is scored as "
            f"the benefit of {asked}." + marks.advice(" Check that these are the same strategies."),
            warning=True,
        )
