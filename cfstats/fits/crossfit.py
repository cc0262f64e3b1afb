"""Cross-fitted scikit-learn models. The user's own estimator is never fitted or changed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CfstatsError, check_option, listing, require
from ..parallel import run_tasks

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ROLES = ("outcome", "treatment", "trial")


def check_learners(learners: object) -> dict[str, BaseEstimator]:
    """Private copies of the learners, by the model that each one fits."""
    if learners is None:
        return {}
    by_role = learners if isinstance(learners, Mapping) else dict.fromkeys(ROLES, learners)
    return {
        check_option("a key of learners", role, ROLES): check_learner(learner, "learners")
        for role, learner in by_role.items()
    }


def check_learner(learner: object, argument: str) -> BaseEstimator:
    """An unfitted copy of a scikit-learn classifier or regressor."""
    methods = ("fit", "get_params", "__sklearn_tags__")
    if isinstance(learner, type) or not all(hasattr(learner, method) for method in methods):
        shown = learner.__name__ if isinstance(learner, type) else type(learner).__name__
        raise CfstatsError(
            f"{argument}= takes a scikit-learn estimator such as RandomForestRegressor(), with "
            f"its brackets, not {repr(learner) if isinstance(learner, str) else shown}. A class of "
            "your own must inherit from sklearn.base.BaseEstimator."
        )
    copy = require("sklearn.base", "ml").clone(learner)
    from .learner_parts import check_trainable

    check_trainable(copy, argument)
    return copy


def is_classifier(learner: BaseEstimator) -> bool:
    return bool(require("sklearn.base", "ml").is_classifier(learner))


def fit_learner(
    learner: BaseEstimator, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int
) -> BaseEstimator:
    """A fitted copy of `learner`, with `seed` wherever it has no random_state of its own."""
    import sklearn

    from .learner_parts import accept_weights, own_stream, seed_parts

    model, options = sklearn.clone(learner), {}
    seed_parts(model, seed)
    if weights is not None and np.ptp(weights) > 1e-12 * weights.max():
        accept_weights(model)
        options["sample_weight"] = weights / weights.mean()
    try:
        # The user's own choice of routing holds in one thread only, and would not reach workers.
        with sklearn.config_context(enable_metadata_routing=False), own_stream(model):
            return model.fit(x, y, **options)
    except MemoryError:
        raise
    except Exception as error:
        # A search reports its failed fits as whole tracebacks, which end with the cause.
        cause = str(error).strip().rpartition("\n")[2] if "Traceback" in str(error) else error
        raise CfstatsError(f"{type(model).__name__} could not be fitted: {cause}") from error


@dataclass(frozen=True)
class CrossFit:
    """Predicts each fold from a model fitted on the other folds.

    Features are rows by terms. `classes` lists the values of a categorical `y`, and the
    prediction is then each class's probability.
    """

    learner: BaseEstimator
    name: str
    folds: np.ndarray
    features: np.ndarray
    y: np.ndarray
    rows: np.ndarray  # a mask of the rows that may be trained on
    weights: np.ndarray | None
    seed: int
    classes: Sequence[int] | None = None
    variants: Sequence[np.ndarray] = ()  # features to predict on, if not those trained on

    def __post_init__(self) -> None:
        if is_classifier(self.learner) and self.classes is None:
            raise CfstatsError(
                f"The {self.name} is not categorical, but its learner, "
                f"{type(self.learner).__name__}, is a classifier. Give each model its own, as in "
                'learners={"outcome": a_regressor, "treatment": a_classifier}.'
            )
        if not self.features.shape[1]:
            raise CfstatsError(f"The learner for the {self.name} needs at least one covariate.")

    def gather(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The folds' predictions as one array: (variants, classes or 1, rows)."""
        out = np.empty((*parts[0].shape[:2], len(self.folds)))
        for fold, part in enumerate(parts):
            out[:, :, self.folds == fold] = part
        if not np.isfinite(out).all():
            raise CfstatsError(f"The learner for the {self.name} predicted missing values.")
        return out

    def predict_fold(self, fold: int) -> np.ndarray:
        held = self.folds == fold
        train = self.rows & ~held
        y, weights = self.y[train], None if self.weights is None else self.weights[train]
        if not train.any() or (self.classes is not None and len(np.unique(y)) < len(self.classes)):
            raise CfstatsError(
                f"Outside fold {fold + 1}, the {self.name} takes only the values "
                f"[{listing(np.unique(y))}], so its learner cannot be fitted. Use more folds, or "
                "folds that spread the arms and the events."
            )
        held_out = [x[held] for x in self.variants or [self.features]]

        def fitted(response: np.ndarray) -> BaseEstimator:
            return fit_learner(self.learner, self.features[train], response, weights, self.seed)

        if self.classes is None:
            model = fitted(y)
            return np.array([np.ravel(model.predict(x))[None] for x in held_out])
        if not is_classifier(self.learner):
            models = [fitted(1.0 * (y == c)) for c in self.classes[1:]]
            rest = np.clip([[np.ravel(m.predict(x)) for m in models] for x in held_out], 0, 1)
            rest /= np.maximum(rest.sum(axis=1, keepdims=True), 1)
            return np.concatenate([1 - rest.sum(axis=1, keepdims=True), rest], axis=1)
        model = fitted(y.astype(int))
        if not hasattr(model, "predict_proba"):  # which a stack knows only once it is fitted
            raise CfstatsError(
                f"The learner for the {self.name}, {type(self.learner).__name__}, gives no "
                "probabilities. Wrap it in CalibratedClassifierCV, or choose another."
            )
        return np.array([model.predict_proba(x).T for x in held_out])


def cross_fit_all(
    models: Sequence[CrossFit], n_jobs: int | None, progress: bool | None
) -> list[np.ndarray]:
    """Each model's predictions. Their folds share one queue, which keeps every worker busy."""
    count = models[0].folds.max() + 1
    tasks = [functools.partial(m.predict_fold, fold) for m in models for fold in range(count)]
    label = "Cross-fitting the " + " and ".join(model.name for model in models)
    parts = run_tasks(operator.call, tasks, label=label, n_jobs=n_jobs, progress=progress)
    return [m.gather(parts[j * count : (j + 1) * count]) for j, m in enumerate(models)]
