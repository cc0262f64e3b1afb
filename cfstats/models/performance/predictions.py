"""Every kind of prediction, as numbers on a study's rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ...design import as_binary, as_numbers, check_column
from ...design.rows import complete_rows
from ...errors import CfstatsError, listing
from ...inference.links import IDENTITY, Link
from ...results import Results
from ...results.regression import RegressionResults
from ...study.functions import as_column, call, columns_read
from ...study.memo import Memo
from ...study.outcome_design import ByArm, Gain
from ...study.prepared import Prepared
from ..base import Model
from ..projection import Projection
from .leakage import check_unseen


@dataclass(frozen=True, eq=False)
class Prediction(ByArm):
    """g on each analysed row: one array, or one for each arm if it uses the treatment."""

    memo: Memo = field(default_factory=Memo, repr=False)  # what every metric and resample shares

    def outside(self, low: float, high: float, closed: bool = True) -> int:
        """The count of rows with a value outside these bounds."""
        g = np.array(self.values)
        return int(
            np.any((g < low) | (g > high) if closed else (g <= low) | (g >= high), axis=0).sum()
        )

    def on_link(self, link: Link) -> Sequence[np.ndarray]:
        """The values on the link's scale, or as they are if they do not fit there."""
        if link is IDENTITY or self.outside(*link.bounds):
            return self.values
        # An exact 0 or 1 has no logit. It goes a little beyond the most extreme other value.
        low, high = link.bounds
        g = np.array(self.values)
        inner = g[(g > low) & (g < high)]
        margin = min(np.minimum(inner - low, high - inner).min(initial=1) / 2, 0.01)
        margin = max(margin, 1e-12)
        return list(link.scale(np.clip(g, low + margin, high - margin)))

    def gain(self, link: Link) -> Gain:
        """The prediction as a term of the outcome model."""
        name = "the prediction" + f" {self.name!r}" * (self.name != "prediction")
        return Gain(name, self.on_link(link))


@dataclass(frozen=True)
class Evaluated:
    """A prediction that is already numbers on the analysed rows, for each horizon."""

    values: dict[float | None, list[np.ndarray]]


def evaluate(
    given: Any,
    name: str,
    prepared: Prepared,
    horizon: float | None,
    rows: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The prediction on the study's analysed rows, with NaN where it has none.

    A model or function is given only the rows in the mask `rows`.
    """
    sample, role = prepared.sample, f"the prediction {name!r}"
    if isinstance(given, Evaluated):
        return given.values[horizon]
    if isinstance(given, str):
        prepared.settings.check_covariates([check_column(sample.frame, given, "prediction")], role)
        return [_numbers(sample.frame[given], role)]
    _check_kind(given, role)
    if not callable(given) and not hasattr(given, "predict"):
        return [_numbers(as_column(given, sample.data, role), role)[sample.kept]]
    own = sample.frame if rows is None else sample.frame.iloc[np.flatnonzero(rows)]
    function, columns = _as_function(given, prepared, own, horizon, role)
    by_arm = not prepared.settings.treatment_columns.isdisjoint(columns)
    prepared.settings.check_covariates(columns, role, treatment=True)
    needed = [c for c in columns if c not in prepared.settings.treatment_columns]
    lacking = ~complete_rows(sample.frame, needed)
    if rows is not None:
        lacking |= ~rows
    out, complete = [], np.flatnonzero(~lacking)
    for frame in map(sample.under, range(len(sample.arms))) if by_arm else [sample.frame]:
        values = np.full(sample.count, np.nan)
        if len(complete):
            known = frame.iloc[complete] if lacking.any() else frame
            values[complete] = _numbers(as_column(call(function, known, role), known, role), role)
        out.append(values)
    return out


def _model_of(given: Any) -> Any:
    """The model behind some results, even if they are pooled over imputations."""
    return (
        given.projection if isinstance(given, RegressionResults) else getattr(given, "model", None)
    )


def other_horizon(given: Any, name: str, horizons: Sequence[float | None]) -> dict[str, bool]:
    """A warning if a model of the risk by one time is scored against the event by another."""
    if not isinstance(model := _model_of(given), Projection):
        return {}
    first, *rest = (outcome.horizon for outcome in model.grid.prepared.outcomes)
    if rest or first is None or not (others := [h for h in horizons if h not in (None, first)]):
        return {}
    return {
        f"The prediction {name!r} is a risk by time {first:g}, but is scored at the horizon "
        f"{listing(others)}. Fit it with the same horizons, unless only its ranking matters.": True
    }


def _check_kind(given: Any, role: str) -> None:
    """Refuse a model that is not fitted, or that does not predict the outcome."""
    if given is None:
        raise CfstatsError(f"The {role[4:]} is None. Give a column, values, a model or a function.")
    if isinstance(given, Model):
        raise CfstatsError(f"Fit {role} before scoring it: call .fit() on it.")
    if isinstance(model := _model_of(given), Projection):
        is_effect = model.grid.versus is not None
    else:
        is_effect = isinstance(given, Results)
    if is_effect:
        raise CfstatsError(
            f"The {role[4:]} does not predict the outcome: it estimates an effect or a summary. "
            "Score a TailoredModel of one strategy."
        )


def _numbers(values: pd.Series, role: str) -> np.ndarray:
    coded = None if pd.api.types.is_float_dtype(values) else as_binary(values)
    return as_numbers(values, role) if coded is None else coded


def _as_function(
    given: Any, prepared: Prepared, frame: pd.DataFrame, horizon: float | None, role: str
) -> tuple[Callable[[pd.DataFrame], Any], list[str]]:
    """A function of the frame, and the columns that it reads."""
    model = _model_of(given)
    if not hasattr(given, "predict"):
        function = given
    elif isinstance(model, Projection):
        check_unseen(model.grid.prepared, prepared, frame, role)
        return _ours(given, horizon)
    elif hasattr(given, "get_params"):
        return _scikit_learn(given, frame, role)
    elif hasattr(model, "exog_names"):
        function = _statsmodels(given, prepared, role)
    elif hasattr(given, "exog_names"):
        raise CfstatsError(f"Fit {role} before scoring it: call .fit() on it.")
    else:
        function = given.predict
    columns, outcomes = columns_read(function, frame, role), prepared.settings.outcome_columns
    if outcomes.intersection(columns) and _ignores(function, frame, outcomes, role):
        columns = [c for c in columns if c not in outcomes]
    return function, columns


def _ignores(function: Any, frame: pd.DataFrame, columns: set[str], role: str) -> bool:
    """Whether a function names these columns without using them, as d.drop(columns="y") does."""
    blank = frame.assign(**dict.fromkeys(columns, np.nan))
    try:
        before, after = (as_column(call(function, f, role), f, role) for f in (frame, blank))
    except CfstatsError:
        return False
    return before.equals(after)


def _ours(results: Any, horizon: float | None) -> tuple[Any, list[str]]:
    model = _model_of(results)
    trained = model.grid.prepared
    columns = [
        *model.formula.columns,
        *(trained.settings.offset.columns if model.has_offset else ()),
    ]
    if len(trained.outcomes) > 1:
        return functools.partial(results.predict, horizon=horizon), columns
    return results.predict, columns


def _scikit_learn(learner: Any, frame: pd.DataFrame, role: str) -> tuple[Any, list[str]]:
    if not hasattr(learner, "feature_names_in_"):
        raise CfstatsError(
            f"The {role[4:]} does not know its columns: it is not fitted, or was fitted on an "
            "array. Fit it on a data frame, or pass a function such as "
            "lambda d: model.predict_proba(d[columns].to_numpy())[:, 1]."
        )
    columns = [check_column(frame, c, role) for c in learner.feature_names_in_]
    if not hasattr(learner, "classes_"):
        return lambda d: learner.predict(d[columns]), columns
    coded = as_binary(pd.Series(learner.classes_))
    if coded is None or len(coded) != 2 or not hasattr(learner, "predict_proba"):
        raise CfstatsError(
            f"The {role[4:]} must give the probability of a 0/1 outcome, but it has the "
            f"classes {listing(learner.classes_)} or no predict_proba. Pass a function that gives "
            "the event's probability."
        )
    return lambda d: learner.predict_proba(d[columns])[:, int(coded.argmax())], columns


def _statsmodels(results: Any, prepared: Prepared, role: str) -> Any:
    model, frame, settings = results.model, prepared.sample.frame, prepared.settings
    if not isinstance(model.endog_names, str):
        raise CfstatsError(
            f"The {role[4:]} was fitted to a boolean or text outcome, for which statsmodels "
            f"predicts {model.endog_names[0]}. Refit it with the outcome as the numbers 0 and 1."
        )
    left, typed = (
        name.replace(" ", "") for name in (model.endog_names, settings.outcome.left or "")
    )
    if left != typed and f"({typed}" in left and not prepared.outcomes[0].binary:
        raise CfstatsError(
            f"The {role[4:]} predicts {model.endog_names}, but the study's outcome is {typed}. "
            "Pass a function that predicts on the outcome's scale, or change the study's outcome."
        )
    exposed = any(np.any(getattr(model, name, None)) for name in ("offset", "exposure"))
    if exposed and settings.offset is None:
        raise CfstatsError(
            f"The {role[4:]} has an offset or an exposure, which statsmodels leaves out of new "
            "predictions. Give the study that offset=, or pass a function that includes it."
        )

    def predict(x: pd.DataFrame, d: pd.DataFrame) -> Any:
        if not exposed or settings.offset is None:
            return results.predict(x)
        return results.predict(x, offset=as_numbers(settings.offset.evaluate(d), "the offset"))

    if getattr(model, "formula", None) is not None:
        return lambda d: predict(d, d)
    constant = {name: 1.0 for name in model.exog_names if name == "const"}
    names = [
        name if name in constant else check_column(frame, name, role) for name in model.exog_names
    ]
    return lambda d: predict(d.assign(**constant)[names], d)
