import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf

JOINT = {"strategy": 1, "analysis": "joint"}


def decades(age):
    return age // 10


def test_it_scores_the_predictions_made_out_of_fold(cohort, make_study):
    d = cohort.assign(fold=cohort.index % 3)
    study, pooled = make_study(d), pd.Series(np.nan, d.index)
    for fold in range(3):
        model = cf.TailoredModel("~ decades(age)", make_study(d[d.fold != fold]), **JOINT).fit()
        pooled[d.fold == fold] = model.predict(d[d.fold == fold])
    expected = cf.Performance(pooled, study, estimator="ipw", **JOINT).fit()
    for procedure in (
        "y ~ decades(age)",
        cf.TailoredModel("~ decades(age)", study, **JOINT),
        lambda train: cf.TailoredModel("~ decades(age)", train, **JOINT).fit(),
    ):
        found = cf.cross_validate(procedure, study, folds="fold", estimator="ipw", **JOINT)
        np.testing.assert_allclose(found.params, expected.params)
        assert (found.bse >= expected.bse).all() and (found.bse <= np.sqrt(2) * expected.bse).all()
    assert "include the variance from training" in " ".join(found.summary().notes)
    assert "3-fold cross-validation" in found.methods()
    assert pickle.loads(pickle.dumps(found)).params.equals(found.params)


def test_predictions_follow_each_arm_and_horizon(cohort, make_study):
    d = cohort.assign(event=1, fold=cohort.index % 5)
    study = make_study(d, y="Surv(score, event)", horizon=[48, 52])
    asked = {"analysis": "joint", "estimator": "ipw", "folds": "fold"}
    whole = cf.cross_validate("~ age", study, **asked).params
    parts = [cf.cross_validate("~ age", study, strategy=arm, **asked).params for arm in (0, 1)]
    np.testing.assert_allclose(whole, np.ravel(parts))
    # The outcome model is fitted up to the last horizon, so only that one is as it is alone.
    last = cf.cross_validate("~ age", study.replace(horizon=52), **asked).params
    np.testing.assert_allclose(whole[1::2], last)


def test_it_sees_through_overfitting(make_study):
    study = make_study(y="score")
    tree = {"estimator": "ipw", "learner": DecisionTreeRegressor()} | JOINT
    candidates = {
        "tree": cf.TailoredModel("~ age + bmi", study, **tree),
        "ols": lambda train: smf.ols("score ~ a + age + bmi + smoker", train.data).fit(),
        "published": "guess",
    }
    fit = cf.cross_validate(candidates, study, seed=1, **JOINT)
    assert fit.best() == "ols"
    assert "The best by mse is 'ols'" in " ".join(fit.summary().notes)
    assert (fit.compare().conf_int()[1][:3] < 0).all()
    assert len(fit.calibration_curve(estimator="dr").curves) == 3


def test_folds_keep_clusters_whole_and_spread_arms_and_outcomes(cohort, make_study):
    d, seen = cohort.assign(site=cohort.index // 10), []

    def record(train):
        seen.append(train.data)
        return "risk"

    cf.cross_validate(record, make_study(d), folds=4, seed=1)
    for columns in (["s", "a"], ["s", "a", "y"]):
        sizes = pd.concat([train.groupby(columns).size() for train in seen[:4]], axis=1)
        assert (sizes.max(axis=1) - sizes.min(axis=1) <= 1).all()
    assert (pd.concat(seen[:4]).index.value_counts() == 3).all()
    seen.clear()
    cf.cross_validate(record, make_study(d, cluster="site"), seed=1)
    assert all((train.site.value_counts() == 10).all() for train in seen)


def test_the_summary_gives_a_seed_that_repeats_the_result(make_study):
    first = cf.cross_validate("~ age", make_study(), **JOINT)
    assert "seed 0" in " ".join(first.summary().notes)
    again, other = (cf.cross_validate("~ age", make_study(), seed=s, **JOINT) for s in (0, 1))
    assert again.params.equals(first.params) and not other.params.equals(first.params)


def test_refusals(cohort, make_study):
    study = make_study(cohort.assign(fold=(cohort.index % 2).where(cohort.index > 0)))
    fitted = cf.TailoredModel("~ age", study, **JOINT).fit()
    for words, procedure, options in [
        ("trained", lambda train: fitted, JOINT),
        ("before .fit", fitted, JOINT),
        ("write a function that fits it", DecisionTreeRegressor(), JOINT),
        ("fold 1 held out.*is None", lambda train: None, JOINT),
        ("480 values", lambda train: train.data.risk, JOINT),
        ("name one with analysis=", "~ age", {"strategy": 1}),
        ("at least 2", "~ age", JOINT | {"folds": 1}),
        ("missing in 1 row", "~ age", JOINT | {"folds": "fold"}),
        ("fixes them", "~ age", JOINT | {"folds": "smoker", "repeats": 2}),
        ("limit", "~ age", JOINT | {"repeats": 10**6}),
        ("within a fold.*Use folds=10", "~ age", JOINT | {"folds": 600, "metric": "auc"}),
        ("Did you mean 'folds'", "~ age", {"fold": 3}),
        ("Did you mean 'auc'", lambda train: 1 / 0, {"metric": "AUC"}),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            cf.cross_validate(procedure, study, **options)
