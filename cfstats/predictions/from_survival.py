"""scikit-survival: one minus the model's survival function at the horizon.

Its `predict` is never used, since that is a risk score for some models and a time for others.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from .from_scikit_learn import inner_model, last_step, on_columns
from .request import Adapted, Request, in_blocks, step_at

EXAMPLE = "[1 - curve({time}) for curve in model.predict_survival_function(d[columns])]"


def adapt(model: Any, request: Request) -> Adapted:
    """The risk by the horizon, from a model that may be within a pipeline or a search."""
    last = last_step(model)
    if not hasattr(last, "predict_survival_function"):
        raise request.refusal(
            f"is of type {type(last).__name__}, which gives a score or a time, but no risk by a "
            "horizon. It can be scored only by how it ranks, where higher must mean riskier",
            "model.predict(d[columns]), or its negative for a time",
        )
    time = request.risk_time(EXAMPLE)
    check_span = functools.cache(lambda *span: request.risk_time(EXAMPLE, span))

    def risk(x: pd.DataFrame) -> np.ndarray:
        curves = _curves(model, x)
        times = curves[0].x
        check_span(times[0], times[-1])
        steps = step_at(times, time)
        return np.array([1 - curve(times[steps - 1]) if steps else 0.0 for curve in curves])

    return on_columns(model, in_blocks(risk), request)


def _curves(model: Any, x: pd.DataFrame | np.ndarray) -> np.ndarray:
    if (inner := inner_model(model)) is None:
        return model.predict_survival_function(x)
    return _curves(inner, model[:-1].transform(x) if getattr(model, "steps", ())[1:] else x)
