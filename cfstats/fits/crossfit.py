"""Learners' predictions out of sample. The user's own estimator is never fitted or changed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..errors import CfstatsError, check_option, listing, require
from ..inference.links import IDENTITY, LOGIT, Link
from ..limits import DENSE_CELLS
from ..parallel import run_tasks
from .learners import LEARNERS, Features, NamedLearner, Training

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ROLES = ("outcome", "treatment", "trial")
Learner: TypeAlias = "BaseEstimator | NamedLearner"


def check_learners(learners: object) -> dict[str, Learner]:
    """Private copies of the learners, by the model that each one fits."""
    if learners is None:
        return {}
    by_role = learners if isinstance(learners, Mapping) else dict.fromkeys(ROLES, learners)
    return {
        check_option("a key of learners", role, ROLES): check_learner(learner, "learners")
        for role, learner in by_role.items()
    }


def check_learner(learner: object, argument: str) -> Learner:
    """A named learner, or an unfitted copy of a scikit-learn classifier or regressor."""
    if isinstance(learner, str):
        learner = LEARNERS[check_option(argument, learner, tuple(LEARNERS))]
    if isinstance(learner, NamedLearner):
        if learner.name == "ensemble":
            require("lightgbm", "ml")
        return learner
    methods = ("fit", "get_params", "__sklearn_tags__")
    if isinstance(learner, type) or not all(hasattr(learner, method) for method in methods):
        shown = learner.__name__ if isinstance(learner, type) else type(learner).__name__
        raise CfstatsError(
            f'{argument}= takes "forest", "lasso", "ensemble" or a scikit-learn estimator such as '
            f"RandomForestRegressor(), with its brackets, not {shown}. A class of your own must "
            "inherit from sklearn.base.BaseEstimator."
        )
    copy = require("sklearn.base", "ml").clone(learner)
    from .learner_parts import check_trainable

    check_trainable(copy, argument)
    return copy


def is_classifier(learner: Learner) -> bool:
    named = isinstance(learner, NamedLearner)
    return not named and bool(require("sklearn.base", "ml").is_classifier(learner))


def stays_sparse(learner: Learner, x: Features) -> bool:
    """Whether the learner gets sparse rows of `x`. One of scikit-learn's does only if it must."""
    if isinstance(x, np.ndarray) or isinstance(learner, NamedLearner):
        return not isinstance(x, np.ndarray)
    if x.shape[0] * x.shape[1] <= DENSE_CELLS:
        return False
    from sklearn.utils import get_tags

    if not get_tags(learner).input_tags.sparse:
        raise CfstatsError(
            f"{type(learner).__name__} takes no sparse data, and {x.shape[0]:,} rows by "
            f"{x.shape[1]:,} columns are over the limit of {DENSE_CELLS:,} cells for dense data. "
            'Use "lasso", "ensemble", or a learner that takes sparse data.'
        )
    return True


def rows_for(learner: Learner, x: Features, rows: np.ndarray) -> Features:
    """A mask of rows, in the form that the learner gets."""
    if isinstance(x, np.ndarray):
        return x[rows]
    own = x[np.flatnonzero(rows)]
    return own if stays_sparse(learner, x) else own.toarray()


def check_spread(learner: NamedLearner, name: str, trained: np.ndarray, folds: np.ndarray) -> None:
    """Refuse rows that cannot be divided into some to fit and some to predict."""
    if not trained.any() or not np.ptp(folds[trained]):
        raise CfstatsError(
            f"The {learner.name} for the {name} predicts each row from other folds or clusters, "
            "and all the rows that could train it are in one. Use folds and clusters that spread "
            "the arms."
        )


def fit_learner(
    learner: BaseEstimator, x: Features, y: np.ndarray, weights: np.ndarray | None, seed: int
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
    """Predicts each fold from a model fitted on the other folds, or a forest's rows out of bag.

    Features are rows by terms. `classes` lists the values of a categorical `y`, and the
    prediction is then each class's probability.
    """

    learner: Learner
    name: str
    folds: np.ndarray
    features: Features
    y: np.ndarray
    rows: np.ndarray  # a mask of the rows that may be trained on
    weights: np.ndarray
    seed: int
    units: np.ndarray  # that a tree draws whole
    link: Link = IDENTITY  # of a named learner, where `y` is not categorical
    classes: Sequence[int] | None = None
    variants: Sequence[Features] = ()  # features to predict on, if not those trained on

    def __post_init__(self) -> None:
        if is_classifier(self.learner) and self.classes is None:
            raise CfstatsError(
                f"The {self.name} is not categorical, but its learner, "
                f"{type(self.learner).__name__}, is a classifier. Give each model its own, as in "
                'learners={"outcome": a_regressor, "treatment": a_classifier}.'
            )
        if not self.features.shape[1]:
            other = "treatment" if self.name == "outcome" else "outcome"
            raise CfstatsError(
                f"The learner for the {self.name} needs at least one covariate. To fit that model "
                f'without a learner, name only the others, as in learners={{"{other}": ...}}.'
            )
        stays_sparse(self.learner, self.features)

    def gather(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The folds' predictions as one array: (variants, classes or 1, rows)."""
        out = np.empty((*parts[0].shape[:2], len(self.folds)))
        for fold, part in enumerate(parts):
            out[:, :, self.folds == fold] = part
        return self._finite(out)

    def has_rows_of(self, other: CrossFit) -> bool:
        """Whether it differs in nothing that it is trained on but the response."""
        alike = zip(
            (self.rows, self.weights, self.folds),
            (other.rows, other.weights, other.folds),
            strict=True,
        )
        return self.features is other.features and all(np.array_equal(*pair) for pair in alike)

    def _finite(self, predictions: np.ndarray) -> np.ndarray:
        if not np.isfinite(predictions).all():
            raise CfstatsError(f"The learner for the {self.name} predicted missing values.")
        return predictions

    def by_name(
        self, shared: dict[str, Any], n_jobs: int | None, progress: bool | None
    ) -> np.ndarray:
        """As `gather`, from a named learner. It fits each of several classes against the rest."""
        learner = self.learner
        assert isinstance(learner, NamedLearner)
        check_spread(learner, self.name, self.rows & (self.weights > 0), self.folds)
        for fold in range(self.folds.max() + 1):
            self._outside(fold)

        def means(y: np.ndarray, link: Link) -> np.ndarray:
            training = Training.on(
                *(self.rows, self.features, y, self.weights),
                link=link,
                folds=self.folds,
                units=self.units,
                seed=self.seed,
                variants=self.variants,
                undersmooths=self.name == "outcome",
                n_jobs=n_jobs,
                progress=progress,
                shared=shared,
            )
            return self._finite(learner.held_out(training)[bool(self.variants) :])

        if self.classes is None:
            return means(self.y, self.link)[:, None]
        if len(self.classes) == 2:
            second = means(self.y == self.classes[1], LOGIT)
            return np.stack([1 - second, second], axis=1)
        each = np.stack([means(self.y == c, LOGIT) for c in self.classes], axis=1)
        return each / each.sum(axis=1, keepdims=True)

    def _outside(self, fold: int) -> np.ndarray:
        """A mask of the rows that train the model for a fold."""
        train = self.rows & (self.folds != fold)
        y = self.y[train]
        if not train.any() or (self.classes is not None and len(np.unique(y)) < len(self.classes)):
            raise CfstatsError(
                f"Outside fold {fold + 1}, the {self.name} takes only the values "
                f"[{listing(np.unique(y))}], so its learner cannot be fitted. Use more folds, or "
                "folds that spread the arms and the events."
            )
        return train

    def predict_fold(self, fold: int) -> np.ndarray:
        train, held = self._outside(fold), self.folds == fold
        y, weights = self.y[train], self.weights[train]
        held_out = [rows_for(self.learner, x, held) for x in self.variants or [self.features]]

        def fitted(response: np.ndarray) -> BaseEstimator:
            x = rows_for(self.learner, self.features, train)
            return fit_learner(self.learner, x, response, weights, self.seed)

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
    """Each model's predictions."""
    named = [isinstance(model.learner, NamedLearner) for model in models]
    others = [model for model, is_named in zip(models, named, strict=True) if not is_named]
    by_folds = iter(_by_folds(others, n_jobs, progress) if others else ())
    shared: dict[str, Any] = {}
    return [
        model.by_name(shared if model.has_rows_of(models[0]) else {}, n_jobs, progress)
        if is_named
        else next(by_folds)
        for model, is_named in zip(models, named, strict=True)
    ]


def _by_folds(
    models: Sequence[CrossFit], n_jobs: int | None, progress: bool | None
) -> list[np.ndarray]:
    """The models' folds share one queue, which keeps every worker busy."""
    count = models[0].folds.max() + 1
    tasks = [functools.partial(m.predict_fold, fold) for m in models for fold in range(count)]
    label = "Cross-fitting the " + " and ".join(model.name for model in models)
    parts = run_tasks(operator.call, tasks, label=label, n_jobs=n_jobs, progress=progress)
    return [m.gather(parts[j * count : (j + 1) * count]) for j, m in enumerate(models)]
