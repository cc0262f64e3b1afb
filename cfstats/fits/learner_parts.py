"""The parts within a scikit-learn estimator. Import this module only when a learner is given."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC, LinearSVR, NuSVC
from sklearn.utils import get_tags

from ..errors import CfstatsError

_SHARED_GENERATOR = threading.RLock()


class WeightedPipeline(Pipeline):
    """A pipeline that takes `sample_weight` for its last step, as any other estimator takes it.

    Searches, stacks and calibrators can then pass the weights on with no routing.
    """

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        weights = {f"{self.steps[-1][0]}__sample_weight": sample_weight}
        return super().fit(X, y, **({} if sample_weight is None else weights))


def children(part: object) -> list[object]:
    """What an estimator was given, or what a list of steps or a grid of parameters holds."""
    if isinstance(part, FrozenEstimator):  # it is shared with the user, and must not change
        return []
    if hasattr(part, "get_params") and not isinstance(part, type):
        return list(part.get_params(deep=False).values())
    if isinstance(part, Mapping):
        return list(part.values())
    return list(part) if isinstance(part, list | tuple) else []


def parts(part: object) -> Iterator[Any]:
    """The estimator and everything within it."""
    yield part
    for child in children(part):
        yield from parts(child)


def predictors(part: object) -> Iterator[BaseEstimator]:
    """The estimator and those within it that need the weights, as no transformer does."""
    if isinstance(part, BaseEstimator):
        if not hasattr(type(part), "predict"):
            return
        yield part
    if isinstance(part, BaggingClassifier | BaggingRegressor):  # it can resample by the weights
        return
    for child in part.steps[-1:] if isinstance(part, Pipeline) else children(part):
        yield from predictors(child)


def check_trainable(learner: BaseEstimator, argument: str) -> None:
    """Refuse a learner that each fold would not fit afresh, or that predicts no mean."""
    for part in parts(learner):
        if isinstance(part, FrozenEstimator) and any(map(_is_supervised, parts(part.estimator))):
            raise CfstatsError(
                f"{argument}= holds a FrozenEstimator, which is never refitted, so it would "
                "predict the rows that trained it. Pass the estimator without freezing it."
            )
    last = learner
    while isinstance(last, Pipeline):
        last = last.steps[-1][1]
    predicts = hasattr(type(last), "predict")
    if not predicts or get_tags(last).estimator_type not in ("classifier", "regressor", None):
        raise CfstatsError(
            f"{argument}= takes a classifier or a regressor, and {type(last).__name__} is neither. "
            "Choose one, or end the pipeline with one."
        )


def _is_supervised(part: object) -> bool:
    """Whether it learnt from an outcome, as a scaler does not."""
    learns = hasattr(part, "predict") or hasattr(part, "get_support")
    return learns or (isinstance(part, BaseEstimator) and get_tags(part).target_tags.required)


def seed_parts(learner: BaseEstimator, seed: int) -> None:
    """Give `seed` to each estimator, splitter and scoring function that has none of its own."""
    for part in parts(learner):
        if not hasattr(part, "get_params") or isinstance(part, type):
            if hasattr(part, "get_n_splits") and getattr(part, "random_state", 0) is None:
                part.random_state = seed
            continue
        for name, value in part.get_params(deep=False).items():
            if name == "random_state" and value is None:
                part.set_params(random_state=seed)
            elif inspect.isfunction(value) or isinstance(value, functools.partial):
                own = inspect.signature(value).parameters.get("random_state")
                if own is not None and own.default is None:  # as mutual_info_regression has
                    part.set_params(**{name: functools.partial(value, random_state=seed)})


def own_stream(learner: BaseEstimator) -> contextlib.AbstractContextManager[object]:
    """Makes fits take turns if they draw from the one generator that liblinear or libsvm has."""
    shares = any(
        isinstance(part, LinearSVC | LinearSVR)
        or (isinstance(part, str) and part == "liblinear")
        or (isinstance(part, SVC | NuSVC) and getattr(part, "probability", None) is True)
        for part in parts(learner)
    )
    return _SHARED_GENERATOR if shares else contextlib.nullcontext()


def accept_weights(learner: BaseEstimator) -> None:
    """Make `fit(sample_weight=)` reach every model within the learner, or refuse."""
    for part in predictors(learner):
        if type(part) is Pipeline:
            part.__class__ = WeightedPipeline
        takes = inspect.signature(part.fit).parameters
        passes_on = any(p.kind is p.VAR_KEYWORD for p in takes.values())
        if "sample_weight" not in takes and (isinstance(part, Pipeline) or not passes_on):
            raise CfstatsError(
                f"{type(part).__name__} takes no sample_weight, which this fit needs for its "
                "sampling, censoring or inverse probability weights. Choose a learner that does."
            )
