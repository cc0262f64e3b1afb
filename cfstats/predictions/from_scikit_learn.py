"""scikit-learn and its kin: a classifier's probability of the event, or a regressor's value."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..data.coding import as_binary
from ..data.frames import check_column
from ..errors import listing
from .request import Adapted, Function, Request, comes_from

# XGBoost calls these models regressors, though they predict a hazard ratio, a time or log odds.
OTHER_SCALES = ("survival:", "rank:", "binary:logitraw")


def adapt(model: Any, request: Request) -> Adapted:
    """The prediction of a classifier or a regressor, by itself or within a pipeline or a search."""
    from sklearn.base import is_classifier, is_regressor

    last = last_step(model)
    if str(getattr(last, "objective", "")).startswith(OTHER_SCALES):
        raise request.refusal(f"has the objective {last.objective!r}, so it predicts no mean")
    if is_regressor(last):
        return request.as_mean(on_columns(model, model.predict, request))
    if not is_classifier(last):
        raise request.unknown(last)
    if not hasattr(model, "classes_"):
        raise request.unfitted()
    coded = as_binary(pd.Series(list(model.classes_)))
    if coded is None or len(coded) != 2 or not hasattr(model, "predict_proba"):
        raise request.refusal(
            "must give the probability of a 0/1 outcome, but it has the classes "
            f"{listing(model.classes_)} or no predict_proba",
            "model.predict_proba(d[columns])[:, 1]",
        )
    return on_columns(model, lambda x: model.predict_proba(x)[:, int(coded.argmax())], request)


def inner_model(model: Any) -> Any:
    """What predicts within a pipeline, a fitted search or a frozen model, or else None."""
    held = vars(model)
    if _is_frozen(model):
        return held["estimator"]
    if type(model).__module__ == "sksurv.metrics":  # a wrapper that only changes the score
        return held.get("estimator_")
    return held["steps"][-1][1] if "steps" in held else held.get("best_estimator_")


def last_step(model: Any) -> Any:
    """The model that makes the prediction in the end."""
    inner = inner_model(model)
    return last_step(inner) if hasattr(inner, "fit") else model


def on_columns(model: Any, predict: Function, request: Request) -> Adapted:
    """The prediction from the model's columns, of which it may drop some and impute others."""
    names = _columns(model, request)
    x = request.frame[[name for name in names if name in request.frame]]
    if (head := request.probe_rows(predict, x)) is None:  # scoring it will say why it fails
        names = [check_column(request.frame, name, request.role) for name in names]
        return Adapted(lambda d: predict(d[names]), names)
    read = list(x)
    if _transforms(model):
        needed = [name for name in read if not request.works(predict, head.drop(columns=name))]
        read = needed if request.works(predict, head[needed]) else read
    optional = request.borne(predict, x[read], read)
    return Adapted(lambda d: predict(d[read]), read, optional)


def _transforms(model: Any) -> bool:
    """Whether it holds a pipeline of several steps, which alone can leave a column unread."""
    from ..fits.learner_parts import parts

    return any(
        len(getattr(part, "steps", ())) > 1 or (_is_frozen(part) and _transforms(part.estimator))
        for part in parts(model)
    )


def _is_frozen(model: Any) -> bool:
    return type(model).__name__ == "FrozenEstimator"


def _columns(model: Any, request: Request) -> list[str]:
    """The names of the columns on which the model was fitted, as the study spells them."""
    first = model
    while first is not None and not hasattr(first, "feature_names_in_"):
        steps = (step for _, step in getattr(first, "steps", ()) if hasattr(step, "fit"))
        first = next(steps, None) if hasattr(first, "steps") else inner_model(first)
    if first is None:
        raise request.refusal(
            "does not know its columns: it is not fitted, or was fitted on an array and not on a "
            "data frame",
            "model.predict_proba(d[columns].to_numpy())[:, 1]",
        )
    spellings: dict[str, list[str]] = {}
    for column in request.frame.columns:  # LightGBM stores "blood pressure" as "blood_pressure"
        spellings.setdefault(str(column).replace(" ", "_"), []).append(column)
    names, renames = [], comes_from(last_step(model), "lightgbm")
    for name in map(str, first.feature_names_in_):
        found = spellings.get(name, [name]) if renames or name not in request.frame else [name]
        if len(found) > 1:
            raise request.refusal(f"reads {name!r}, which could be any of {listing(found)}")
        names.append(found[0])
    return names
