"""scikit-learn and its kin: a classifier's probability of the event, or a regressor's value."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ....design import as_binary, check_column
from ....errors import listing
from ....study.functions import PROBE_ROWS
from .request import Function, Predictor, Request, comes_from

# XGBoost calls these models regressors, though they predict a hazard ratio, a time or log odds.
OTHER_SCALES = ("survival:", "rank:", "binary:logitraw")
MOST_PATTERNS = 20  # of missing values, on which a model is tried


def adapt(model: Any, request: Request) -> Predictor:
    """The prediction of a classifier or a regressor, by itself or within a pipeline or a search."""
    from sklearn.base import is_classifier, is_regressor

    names, last = feature_columns(model, request), last_step(model)
    if str(getattr(last, "objective", "")).startswith(OTHER_SCALES):
        raise request.refusal(f"has the objective {last.objective!r}, so it predicts no mean")
    if is_regressor(last):
        return request.as_mean(on_columns(model.predict, names, request))
    if not is_classifier(last):
        raise request.unknown(last)
    coded = as_binary(pd.Series(list(model.classes_)))
    if coded is None or len(coded) != 2 or not hasattr(model, "predict_proba"):
        raise request.refusal(
            "must give the probability of a 0/1 outcome, but it has the classes "
            f"{listing(model.classes_)} or no predict_proba",
            "model.predict_proba(d[columns])[:, 1]",
        )
    return on_columns(lambda x: model.predict_proba(x)[:, int(coded.argmax())], names, request)


def inner_model(model: Any) -> Any:
    """What predicts within a pipeline, a fitted search or a frozen model, or else None."""
    held = vars(model)
    if type(model).__name__ == "FrozenEstimator":
        return held["estimator"]
    return held["steps"][-1][1] if "steps" in held else held.get("best_estimator_")


def last_step(model: Any) -> Any:
    """The model that makes the prediction in the end."""
    inner = inner_model(model)
    return last_step(inner) if hasattr(inner, "fit") else model


def feature_columns(model: Any, request: Request) -> list[str]:
    """The names of the columns on which the model was fitted, as the study spells them."""
    if not hasattr(model, "feature_names_in_"):
        raise request.refusal(
            "does not know its columns: it is not fitted, or was fitted on an array and not on a "
            "data frame",
            "model.predict_proba(d[columns].to_numpy())[:, 1]",
        )
    spellings: dict[str, list[str]] = {}
    for column in request.frame.columns:  # LightGBM stores "blood pressure" as "blood_pressure"
        spellings.setdefault(str(column).replace(" ", "_"), []).append(column)
    names, renames = [], comes_from(last_step(model), "lightgbm")
    for name in map(str, model.feature_names_in_):
        found = spellings.get(name, [name]) if renames or name not in request.frame else [name]
        if len(found) > 1:
            raise request.refusal(f"reads {name!r}, which could be any of {listing(found)}")
        names.append(found[0])
    return names


def on_columns(predict: Function, names: list[str], request: Request) -> Predictor:
    """The prediction from these columns, of which a model may drop some and impute others."""
    present = [name for name in names if name in request.frame]

    def works(x: pd.DataFrame) -> bool:
        with warnings.catch_warnings(action="ignore"):
            return request.works(predict, x)

    x = request.frame[present]
    gaps = x.isna()
    tried = gaps.drop_duplicates().to_numpy()
    for pattern in tried[np.argsort(tried.sum(axis=1), kind="stable")][:MOST_PATTERNS]:
        if works(head := x[(gaps == pattern).all(axis=1).to_numpy()].iloc[:PROBE_ROWS]):
            break
    else:  # it fails on every row, and scoring it will say why
        return Predictor(
            lambda d: predict(d[names]),
            [check_column(request.frame, name, request.role) for name in names],
        )
    read = [name for name in present if not works(head.drop(columns=name))]
    if not works(head[read]):  # it reads whichever columns it is given
        read = present
    optional = [
        name
        for name in read
        if gaps[name].any() and works(head[read].assign(**{name: _gaps_like(x[name], len(head))}))
    ]
    return Predictor(lambda d: predict(d[read]), read, optional)


def _gaps_like(column: pd.Series, count: int) -> Any:
    """The column's own kind of missing value, `count` times."""
    return column[column.isna().to_numpy()].array.take(np.zeros(count, dtype=int))
