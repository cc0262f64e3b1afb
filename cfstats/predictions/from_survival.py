"""Survival models: one minus the survival function at the horizon, in the model's unit of time."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError
from ..sample.prepared import Prepared
from ..sentences import capital
from .from_scikit_learn import inner_model, last_step, on_columns
from .request import Adapted, Function, Request

ROUNDING = 2e-7  # times as close as this, relatively, are one time, even in single precision
BLOCK = 500  # rows for which a library makes whole survival curves at once
SAME_UNIT = 1.5  # times within this factor of each other are taken to have one unit
PROPORTIONAL = 1.1  # the most by which the quartiles of a ratio differ, if times were rounded
COMPARED = 5000  # rows
TIED = 5  # of those with one time, since a time that most rows share matches any constant
LIFELINES_EXAMPLE = "1 - model.predict_survival_function(d, times=[{time}]).loc[{time}, d.index]"
CURVE_EXAMPLE = "1 - model.predict({time})"
SKSURV_EXAMPLE = "[1 - curve({time}) for curve in model.predict_survival_function(d[columns])]"


def from_lifelines(model: Any, request: Request) -> Adapted:
    """The risk by the horizon, from a regression or from a curve with no covariates."""
    if not hasattr(model, "event_observed"):
        raise request.unfitted()
    is_regression = hasattr(model, "predict_survival_function")
    if not is_regression and not hasattr(model, "survival_function_"):
        raise request.refusal(
            f"is of type {type(model).__name__}, which gives no survival function"
        )
    time = risk_time(
        request,
        LIFELINES_EXAMPLE if is_regression else CURVE_EXAMPLE,
        model.durations,
        getattr(model, "duration_col", None),
        parametric=hasattr(model, "_cumulative_hazard"),
    )
    if not is_regression:
        return Adapted(lambda d: 1 - model.survival_function_at_times(time).iloc[0], [])

    def risk(d: pd.DataFrame) -> np.ndarray:
        # Curves come back sorted by stratum, and some models find their labels by reset_index().
        d = d.drop(columns="index", errors="ignore").reset_index(drop=True)
        curves = model.predict_survival_function(d, times=[time]).reindex(columns=d.index)
        steps = step_at(curves.index, time)  # Aalen's model ignores times=, and gives all of them
        return 1 - curves.iloc[steps - 1].to_numpy() if steps else np.zeros(len(d))

    function = _in_blocks(risk)
    return Adapted(function, request.needed(function))


def from_sksurv(model: Any, request: Request) -> Adapted:
    """The risk by the horizon, from a model that may be within a pipeline or a search.

    Its `predict` is never used, since that is a risk score for some models and a time for others.
    """
    last = last_step(model)
    if not hasattr(last, "predict_survival_function"):
        raise request.refusal(
            f"is of type {type(last).__name__}, which gives a score or a time, but no risk by a "
            "horizon. It can be scored only by how it ranks, where higher must mean riskier",
            "model.predict(d[columns]), or its negative for a time",
        )
    time = risk_time(request, SKSURV_EXAMPLE)
    check_span = functools.cache(lambda *span: risk_time(request, SKSURV_EXAMPLE, span))

    def risk(x: pd.DataFrame) -> np.ndarray:
        curves = _curves(model, x)
        times = curves[0].x
        check_span(times[0], times[-1])
        steps = step_at(times, time)
        return np.array([1 - curve(times[steps - 1]) if steps else 0.0 for curve in curves])

    return on_columns(model, _in_blocks(risk), request)


def _curves(model: Any, x: pd.DataFrame | np.ndarray) -> np.ndarray:
    if (inner := inner_model(model)) is None:
        return model.predict_survival_function(x)
    return _curves(inner, model[:-1].transform(x) if getattr(model, "steps", ())[1:] else x)


def risk_time(
    request: Request,
    example: str,
    times: Sequence[float] | np.ndarray = (),
    duration: Hashable = None,
    *,
    parametric: bool = False,
) -> float:
    """The time by which a survival model must give the risk.

    `times` are those that the model saw, and `duration` names their column. In `example`,
    "{time}" stands for the horizon in the model's unit.
    """
    if (horizon := request.horizon) is None:
        raise request.refusal(
            "is a survival model, but the study has no Surv(time, event) outcome with a "
            "horizon= by which to give a risk",
            example.format(time=5),
        )
    if not len(times):
        return horizon
    first, last = float(np.min(times)), float(np.max(times))
    if other := _other_unit(request.prepared, duration, last):
        raise request.refusal(
            f"was fitted to times up to {last:g}, so it seems to count time as {other[0]!r}, "
            f"which is {other[1]:.4g} times the study's time. It needs the horizon in its own "
            "unit",
            example.format(time=f"{horizon * other[1]:.7g}"),
        )
    # A parametric model states a risk beyond its data. The others would only repeat an end.
    early = (request.prepared.outcomes[-1].horizon or 0) * (1 + ROUNDING) < first
    if not parametric and (early or horizon > last * (1 + ROUNDING)):
        span = f"from {first:g}" if early else f"up to {last:g}"
        raise CfstatsError(
            f"{capital(request.role)} was fitted to times {span}, so it has no risk by the horizon "
            f"{horizon:g}. Give the study its times in the model's unit, and a horizon= "
            "within the model's follow-up."
        )
    return horizon


def _other_unit(
    prepared: Prepared, duration: Hashable, last: float
) -> tuple[Hashable, float] | None:
    """The column that has the study's times in the model's unit, and its ratio to them.

    That is the model's own column, `duration`, if the data hold it. Most models record no name,
    so it is otherwise a multiple of the study's times whose greatest is nearer to the model's
    `last` time than the study's is. None means that nothing shows the units to differ.
    """
    follow_up = prepared.outcomes[0].follow_up
    assert follow_up is not None
    frame, time = prepared.sample.frame, pd.Series(follow_up.time)
    first = time[time > 0].iloc[:COMPARED]
    spread = first.groupby(first).head(TIED)
    named = duration not in prepared.settings.outcome_columns
    longest, found = time.max(), None
    nearest = abs(np.log(longest / last))
    for name, column in frame.items():
        if column.dtype.kind not in "fiu":
            continue
        ratios = column.iloc[spread.index].to_numpy(float, na_value=np.nan) / spread.to_numpy()
        if not len(ratios := ratios[np.isfinite(ratios)]):
            continue
        low, ratio, high = np.quantile(ratios, [0.25, 0.5, 0.75])
        differs = not 1 / SAME_UNIT < ratio < SAME_UNIT
        if named and name == duration:
            return (name, ratio) if differs else None
        multiple = differs and 0 < high < PROPORTIONAL * low
        if multiple and (distance := abs(np.log(ratio * longest / last))) < nearest:
            nearest, found = distance, (name, ratio)
    return found


def step_at(times: np.ndarray, time: float) -> int:
    """How many of the sorted times are at or before `time`, up to rounding."""
    return int(np.searchsorted(np.asarray(times, float), time * (1 + ROUNDING), side="right"))


def _in_blocks(function: Function) -> Function:
    """The function, taken a block of rows at a time so that their curves fit in memory."""
    return lambda d: np.concatenate(
        [function(d.iloc[start : start + BLOCK]) for start in range(0, len(d), BLOCK)]
    )
