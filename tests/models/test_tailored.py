import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf

JOINT = {"strategy": 1, "analysis": "joint"}


def test_the_outcome_model_estimator_is_two_step_least_squares(cohort, make_study):
    fit = cf.TailoredModel("~ age", make_study(y="score"), strategy=1, analysis="transport").fit()
    first = smf.ols(
        "score ~ age + bmi + smoker + C(stage)", cohort.query("s == 1 and a == 1")
    ).fit()
    target = cohort[cohort.s == 0].assign(mu=first.predict)
    pd.testing.assert_series_equal(fit.params, smf.ols("mu ~ age", target).fit().params)


@pytest.mark.parametrize("versus", [None, 0])
@pytest.mark.parametrize(
    ("analysis", "estimator"),
    [("transport", "om"), ("joint", "ipw"), ("observational", "dr"), ("joint", "unadjusted")],
)
def test_a_linear_learner_equals_the_linear_model(cohort, make_study, analysis, estimator, versus):
    study = make_study(cohort.assign(w=1 + cohort.age % 3), y="score", weights="w")
    asked = {"strategy": cf.Strategy("age / 100"), "versus": versus}
    asked |= {"analysis": analysis, "estimator": estimator}
    linear = cf.TailoredModel("~ age + C(stage)", study, **asked).fit()
    learned = cf.TailoredModel("~ age + C(stage)", study, learner=LinearRegression(), **asked).fit()
    np.testing.assert_allclose(learned.predict(cohort), linear.predict(cohort), atol=1e-8)


@pytest.mark.parametrize("versus", [None, 0])
@pytest.mark.parametrize(("outcome", "trial"), [("x + z", "1"), ("x", "x + z")])
def test_a_transported_learner_is_doubly_robust(outcome, trial, versus):
    rng, n = np.random.default_rng(0), 40_000
    d = pd.DataFrame({"x": rng.integers(3, size=n), "z": rng.normal(size=n)})
    d["s"], d["a"] = rng.binomial(1, expit(0.7 * d.z - 0.2 * d.x)), rng.binomial(1, 0.5, n)
    d["y"] = d.x + d.z + d.a * (1 + d.z) + rng.normal(size=n)
    mean_z = d[d.s == 0].groupby("x").z.mean()
    truth = 1 + mean_z if versus == 0 else np.arange(3) + 1 + 2 * mean_z
    study = cf.Study(d, f"y ~ {outcome}", "a ~ 1", f"s ~ {trial}")

    def error(estimator):
        asked = {"versus": versus, "analysis": "transport", "estimator": estimator}
        tree = DecisionTreeRegressor()
        fit = cf.TailoredModel("~ x", study, strategy=1, learner=tree, **asked).fit()
        return np.abs(fit.predict(pd.DataFrame({"x": range(3)})) - truth).max()

    assert error("dr") < 0.15
    assert error("om" if outcome == "x" else "ipw") > 0.5


def test_a_forest_predicts_risks_and_is_scored_on_new_rows(cohort, make_study):
    train, test = make_study().split(seed=1)
    forest, state = RandomForestRegressor(5), np.random.get_state()[1].copy()
    model = cf.TailoredModel("~ age + bmi", train, estimator="dr", learner=forest, **JOINT)
    fit = model.fit()
    assert (fit.predict(cohort).min(), fit.predict(cohort).max()) == (0, 1)
    assert fit.predict().equals(model.fit().predict())
    assert not fit.predict().equals(model.fit(seed=1).predict())
    assert np.array_equal(state, np.random.get_state()[1])
    assert forest.random_state is None and not hasattr(forest, "estimators_")
    assert pickle.loads(pickle.dumps(fit)).predict().equals(fit.predict())
    assert fit.predict(cohort.assign(age=cohort.age.mask(cohort.index == 3))).isna().sum() == 1
    text = " ".join(fit.summary().as_text().split())
    assert "RandomForestRegressor(n_estimators=5)" in text and "residual" in text
    plt.close(fit.plot().figure)
    assert fit.accounting().to_frame()["Total"].iloc[0] == str(train.nobs)
    by_model, by_value = (cf.Performance(g, test).fit() for g in (fit, fit.predict(test.data)))
    assert by_model.params.equals(by_value.params)
    with pytest.raises(cf.CfstatsError, match="cross_validate"):
        cf.Performance(fit, train)
    for name in ("params", "conf_int", "get_prediction", "confidence_band"):
        with pytest.raises(cf.CfstatsError, match="no coefficients or intervals"):
            getattr(fit, name)


def test_a_learner_honours_offsets_and_horizons(cohort, make_study):
    d = cohort.assign(n=(cohort.score / 10).round(), years=cohort.bmi / 10, event=1)
    counts = make_study(d, y="n", family="poisson", offset="log(years)")
    timed = make_study(d, y="Surv(score, event)", horizon=[48, 52])
    for study, when in ((counts, {}), (timed, {"horizon": 48}), (timed, {"horizon": 52})):
        linear, tree = (
            cf.TailoredModel("~ C(stage)", study, estimator="om", learner=learner, **JOINT).fit()
            for learner in (None, DecisionTreeRegressor())
        )
        np.testing.assert_allclose(tree.predict(d, **when), linear.predict(d, **when), rtol=1e-6)
    with pytest.raises(cf.CfstatsError, match="Name one with horizon="):
        tree.predict(d)


def test_a_category_that_the_target_lacks_is_not_taken_for_another(cohort, make_study):
    d = cohort.assign(g=np.where((cohort.s == 1) & (cohort.age > 65), "z", cohort.stage))
    asked = {"estimator": "unadjusted", "learner": DecisionTreeRegressor()} | JOINT
    fit = cf.TailoredModel("~ g", make_study(d), **asked).fit()
    expected = d.query("a == 1 and g != 'z'").groupby("g").y.mean().reset_index()
    np.testing.assert_allclose(fit.predict(expected), expected.y)


def test_what_a_learner_refuses(make_study):
    def fit(formula="~ age", cov_type="corrected", **options):
        options = JOINT | {"learner": LinearRegression()} | options
        return cf.TailoredModel(formula, make_study(), **options).fit(cov_type)

    for words, options in [
        ("must be a regressor", {"learner": LogisticRegression()}),
        ("with its brackets", {"learner": LinearRegression}),
        ("no link", {"link": "logit"}),
        ("tmle", {"estimator": "tmle"}),
        ("at least one predictor", {"formula": "~ 1"}),
        ("no standard errors", {"cov_type": "bootstrap"}),
        ("no sample_weight", {"learner": KNeighborsRegressor(), "estimator": "ipw"}),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            fit(**options)
    assert fit(learner=KNeighborsRegressor(), strategy=cf.Strategy("age / 97")).predict().std() > 0
