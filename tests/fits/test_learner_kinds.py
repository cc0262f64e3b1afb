"""Learners that hold other estimators, through every model that takes a learner."""

import functools

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import cfstats as cf
from cfstats.fits.crossfit import fit_learner
from cfstats.parallel import run_tasks

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def study_of(d, outcome=None, **options):
    learners = options.pop("learners", None if outcome is None else {"outcome": outcome})
    return cf.Study(d, "score ~ x + z", "a ~ x + z", learners=learners, folds=2, **options)


def second_step(d, learner, **options):
    return cf.TailoredModel("~ x + z", study_of(d, **options), strategy=1, learner=learner)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


USES = {
    "effect": lambda d, m, **k: cf.TreatmentEffect(study_of(d, m, **k)).fit(n_jobs=1).params,
    "double_ml": lambda d, m, **k: cf.DoubleML(study_of(d, m, **k)).fit(n_jobs=1).params,
    "forest": lambda d, m, **k: (
        cf.CausalForest(study_of(d, m, **k), n_trees=50, n_jobs=1).fit().params
    ),
    "second step": lambda d, m, **k: second_step(d, m, **k).fit().predict(),
}


@pytest.mark.parametrize("use", USES)
def test_a_learner_that_is_never_refitted_or_predicts_no_mean_is_refused(messy, use):
    x = messy[["x", "z"]].to_numpy()
    frozen = FrozenEstimator(Ridge().fit(x, messy.score))
    chosen = FrozenEstimator(SelectKBest(k=1).fit(x, messy.y))
    grid = GridSearchCV(scaled(Ridge()), {"ridge": [frozen]})
    stack = StackingRegressor([("a", frozen)])
    for learner in (frozen, scaled(frozen), stack, grid, make_pipeline(chosen, Ridge())):
        with pytest.raises(cf.CfstatsError, match="FrozenEstimator"):
            USES[use](messy, learner)
    for learner in (KMeans(), scaled(KMeans()), StandardScaler()):
        with pytest.raises(cf.CfstatsError, match="is neither"):
            USES[use](messy, learner)


def test_a_frozen_scaler_is_allowed(messy):
    scaler = FrozenEstimator(StandardScaler(with_std=False).fit(messy[["x", "z"]].to_numpy()))
    found, expected = (USES["effect"](messy, m) for m in (make_pipeline(scaler, Ridge()), Ridge()))
    assert_allclose(found, expected)


RANDOM = [
    LassoCV(cv=KFold(2, shuffle=True)),
    scaled(LassoCV(cv=ShuffleSplit(2))),
    GridSearchCV(scaled(Ridge()), {"ridge": [ExtraTreeRegressor(max_depth=3)]}, cv=2),
    RandomizedSearchCV(Ridge(), {"alpha": np.arange(1, 99)}, n_iter=1, cv=KFold(2, shuffle=True)),
    make_pipeline(SelectKBest(mutual_info_regression, k=1), Ridge()),
    StackingRegressor([("tree", ExtraTreeRegressor(max_depth=2))], cv=KFold(2, shuffle=True)),
    LGBMRegressor(n_estimators=5, subsample=0.5, subsample_freq=1, verbose=-1, n_jobs=1),
]


@pytest.mark.parametrize(
    ("use", "learner"), [("effect", m) for m in RANDOM] + [(u, RANDOM[0]) for u in [*USES][1:]]
)
def test_the_seed_reaches_all_randomness_within_a_learner(messy, use, learner):
    before, shown = np.random.get_state(), repr(learner)
    assert_array_equal(USES[use](messy, learner), USES[use](messy, learner))
    np.testing.assert_equal(np.random.get_state(), before)
    assert repr(learner) == shown


def test_liblinear_gives_one_answer_on_threads():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3000, 30)), rng.integers(2, size=3000)
    learner = LinearSVC(penalty="l1")

    def fits(n_jobs):
        fit = functools.partial(fit_learner, learner, x, y, None)
        return [model.coef_ for model in run_tasks(fit, range(8), label="", n_jobs=n_jobs)]

    assert_array_equal(fits(1), fits(2))


def test_a_default_stack_gives_probabilities_and_a_margin_does_not(messy):
    stack = StackingClassifier([("logistic", LogisticRegression())])
    effect = cf.TreatmentEffect(study_of(messy, learners={"treatment": stack})).fit(n_jobs=1)
    assert_allclose(
        effect.params, cf.TreatmentEffect(study_of(messy), estimator="dr").fit().params, atol=0.05
    )
    with pytest.raises(cf.CfstatsError, match="gives no probabilities"):
        cf.TreatmentEffect(study_of(messy, learners={"treatment": LinearSVC()})).fit(n_jobs=1)


@pytest.mark.parametrize("wrong", ["count", "a"])
def test_a_second_step_for_a_rate_is_doubly_robust_when_treatment_changes_follow_up(wrong):
    rng, n = np.random.default_rng(0), 60_000
    d = pd.DataFrame({"g": rng.integers(2, size=n), "x": rng.integers(2, size=n)})
    d["a"] = rng.binomial(1, 0.2 + 0.6 * d.x)
    d["years"] = rng.uniform(0.5, 1.5, n) * (1 + 3 * d.x * d.a)
    d["count"] = rng.poisson(d.years * (1 + d.g) * (1 + 2 * d.x))
    formulas = [f"{y} ~ g" + " + x" * (y != wrong) for y in ("count", "a")]
    study = cf.Study(d, *formulas, family="poisson", offset="log(years)", augment=False)
    tree = DecisionTreeRegressor()
    model = cf.TailoredModel("~ g", study, strategy=1, estimator="dr", learner=tree).fit()
    rates = model.predict(pd.DataFrame({"g": [0, 1], "years": 1.0}))
    assert_allclose(rates, np.array([1, 2]) * (1 * 1 + 4 * 3) / (1 + 4), rtol=0.02)


class Weighed:
    """A model that cannot be fitted without weights."""

    def fit(self, X, y, sample_weight=None):
        assert sample_weight is not None and np.ptp(sample_weight) > 0
        return super().fit(X, y, sample_weight=sample_weight)


class WeighedRidge(Weighed, Ridge):
    pass


class WeighedLogistic(Weighed, LogisticRegression):
    pass


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_every_model_within_a_learner(messy, routing):
    inner = scaled(WeighedRidge())
    # Before 1.8, bagging passes the weights on, and does not resample by them.
    resamples = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8)
    for learner in (
        GridSearchCV(inner, {"weighedridge__alpha": [1, 2]}, cv=2, error_score="raise"),
        GridSearchCV(scaled(Ridge()), {"ridge": [inner]}, cv=2, error_score="raise"),
        scaled(GridSearchCV(WeighedRidge(), {"alpha": [1]}, cv=2, error_score="raise")),
        StackingRegressor([("a", inner)], final_estimator=inner, cv=2),
        VotingRegressor([("a", inner)]),
        TransformedTargetRegressor(inner),
        BaggingRegressor(KNeighborsRegressor() if resamples else WeighedRidge(), 2),
        AdaBoostRegressor(scaled(Ridge()), n_estimators=2),
        CalibratedClassifierCV(scaled(WeighedLogistic()), cv=2),
    ):
        with sklearn.config_context(enable_metadata_routing=routing):
            x = messy[["x", "z"]].to_numpy()
            model = fit_learner(learner, x, messy.y.to_numpy(), messy.w.to_numpy(), 0)
            assert np.corrcoef(model.predict(x), messy.y)[0, 1] > 0.1


@pytest.mark.parametrize("use", USES)
def test_a_search_round_a_pipeline_is_weighted_as_its_model_alone_is(messy, use):
    pipeline = make_pipeline(StandardScaler(with_std=False), Ridge())
    search = GridSearchCV(pipeline, {"ridge__alpha": [30]}, cv=2)
    expected = USES[use](messy, Ridge(alpha=30), weights="w")
    assert_allclose(USES[use](messy, search, weights="w"), expected)


def test_routing_and_workers_do_not_change_a_censored_estimate(messy):
    search = GridSearchCV(scaled(LogisticRegression()), {"logisticregression__C": [0.01, 1]}, cv=2)

    def effect(n_jobs):
        options = {"horizon": 2, "learners": search, "folds": 2}
        study = cf.Study(messy, "Surv(time, event) ~ x", "a ~ x", **options)
        return cf.TreatmentEffect(study).fit(n_jobs=n_jobs).params

    expected = effect(1)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(effect(1), expected)
        assert_array_equal(effect(2), expected)


def test_a_learner_that_cannot_be_fitted_is_refused_in_a_few_words(messy):
    for words, learner in [
        ("KNeighborsRegressor takes no", GridSearchCV(scaled(KNeighborsRegressor()), {})),
        ("KNeighborsClassifier takes no", CalibratedClassifierCV(KNeighborsClassifier())),
        ("'alpha' parameter", GridSearchCV(scaled(Ridge()), {"ridge__alpha": [-1]})),
    ]:
        with pytest.raises(cf.CfstatsError, match=words) as refusal:
            fit_learner(learner, messy[["x"]].to_numpy(), messy.y.to_numpy(), messy.w.to_numpy(), 0)
        assert len(str(refusal.value)) < 250
