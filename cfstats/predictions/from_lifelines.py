"""lifelines: one minus the model's survival function at the horizon."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from . import from_function
from .request import Adapted, Request, in_blocks, step_at

EXAMPLE = "1 - model.predict_survival_function(d, times=[{time}]).loc[{time}, d.index]"
CURVE_EXAMPLE = "1 - model.predict({time})"


def adapt(model: Any, request: Request) -> Adapted:
    """The risk by the horizon, from a regression or from a curve with no covariates."""
    if not hasattr(model, "event_observed"):
        raise request.unfitted()
    is_regression = hasattr(model, "predict_survival_function")
    if not is_regression and not hasattr(model, "survival_function_"):
        raise request.refusal(
            f"is of type {type(model).__name__}, which gives no survival function"
        )
    time = request.risk_time(
        EXAMPLE if is_regression else CURVE_EXAMPLE,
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

    function = in_blocks(risk)
    return Adapted(function, from_function.needed(function, request))
