import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf

import cfstats as cf

ONE = {"strategy": 1, "analysis": "observational"}


def test_loss_model_is_the_direct_regression(cohort, make_study):
    study = make_study(y="score")
    fit = cf.Performance("guess", study, estimator="om", loss_model="~ age + bmi", **ONE).fit()
    d = cohort[cohort.s == 0].assign(loss=lambda d: (d.score - d.guess) ** 2)
    direct = smf.ols("loss ~ age + bmi", d[d.a == 1]).fit().predict(d).mean()
    assert fit.params.iloc[0] == pytest.approx(direct)
    with pytest.raises(cf.CfstatsError, match="none of the metrics"):
        cf.Performance("risk", make_study(), metric="auc", loss_model="~ age")


@pytest.mark.parametrize(("y", "g"), [("y", "risk"), ("score", "guess")])
def test_the_users_loss_equals_the_named_one(make_study, y, g):
    study = make_study(y=y)
    named = cf.Performance(g, study, metric=["mae", "mse"]).fit()
    own = cf.Performance(
        g, study, metric=[lambda y, g: abs(y - g), lambda y, g: (y - g) ** 2]
    ).fit()
    np.testing.assert_allclose(own.params, named.params, rtol=1e-4)
    np.testing.assert_allclose(own.bse, named.bse, rtol=1e-2)
    assert pickle.loads(pickle.dumps(own)).params.equals(own.params)


def test_a_loss_named_like_a_metric_is_kept_apart(make_study):
    def mse(y, g):
        return 2 * (y - g) ** 2

    fit = cf.Performance("risk", make_study(), metric=[mse, "mse"], estimator="dr", **ONE).fit()
    assert fit.params.iloc[0] == pytest.approx(2 * fit.params.iloc[1])


@pytest.mark.parametrize(
    ("prediction", "options", "words"),
    [
        ("risk", {"metric": "briar"}, "Did you mean 'brier'"),
        ("risk", {"metric": "ppv"}, "needs threshold="),
        ("risk", {"metric": "ppv", "threshold": 0.999}, "no rows at or above"),
        ("risk", {"metric": "net_benefit", "threshold": 20}, "between 0 and 1"),
        ("risk", {"metric": lambda y, g: np.mean(y - g)}, "each row's loss"),
        ("age", {}, r"outside \[0, 1\] in 600 rows"),
        ("smoker", {"metric": "log_loss"}, "infinite"),
        (0.3, {"metric": "calibration_slope"}, "constant"),
        ({}, {}, "empty"),
        ({1: "risk", "1": "risk"}, {}, "read the same"),
    ],
)
def test_refusals(make_study, prediction, options, words):
    with pytest.raises(cf.CfstatsError, match=words):
        cf.Performance(prediction, make_study(), **options).fit()


def test_an_unused_threshold_is_announced(make_study):
    with pytest.warns(cf.CfstatsWarning, match="threshold=0.2 was not used"):
        fit = cf.Performance("risk", make_study(), threshold=0.2).fit()
    assert "was not used" in " ".join(fit.summary().notes)


def test_compare_uses_the_covariance(cohort, make_study):
    study = make_study(augment=False)
    models = {"old": "risk", "new": cohort.risk * 0.9, "flat": 0.3}
    fit = cf.Performance(models, study, **ONE).fit()
    found = fit.compare().summary_frame()
    assert found["model"].unique().tolist() == ["new - old", "flat - old"]

    def gain(y, g):
        return (y - 0.9 * g) ** 2 - (y - g) ** 2

    direct = cf.Performance("risk", study, metric=gain, **ONE).fit()
    np.testing.assert_allclose(found["se"][:3], direct.bse)
    np.testing.assert_allclose(found["estimate"][:3], direct.estimates.values)
    assert fit.compare("flat").summary_frame()["model"].iloc[0] == "old - flat"
    assert "new - old" in fit.compare().summary().as_text()
    with pytest.raises(cf.CfstatsError, match="Did you mean 'flat'"):
        fit.compare("flatt")
    with pytest.raises(cf.CfstatsError, match="two or more"):
        cf.Performance("risk", study).fit().compare()


def test_a_loss_may_be_negative(make_study):
    fit = cf.Performance("risk", make_study(), metric=lambda y, g: -abs(y - g), **ONE).fit()
    assert (fit.params < 0).all()


def test_ranking_knows_each_metrics_direction(cohort, make_study):
    models = {"reversed": (1 - cohort.risk) / 10, "given": "risk"}
    metrics = ["brier", "auc", "r2", "oe_ratio", "calibration_slope", "calibration_intercept"]
    fit = cf.Performance(models, make_study(), metric=metrics, **ONE).fit()
    assert fit.ranking()["model"].tolist() == ["given", "reversed"] * 18
    assert fit.best() == "given"
    models = {"flat": cohort.y.mean(), "low": cohort.risk / 10}
    split = cf.Performance(models, make_study(), metric=["brier", "auc"], **ONE).fit()
    assert (split.best(metric="brier"), split.best(metric="auc")) == ("flat", "low")
    with pytest.raises(cf.CfstatsError, match=r"best\(metric='brier'\)"):
        split.best()


def test_the_study_keeps_no_array_for_each_prediction(cohort, make_study):
    study = make_study()

    def kept(power):
        fit = cf.Performance(cohort.risk**power, study, metric="auc", estimator="dr", **ONE).fit()
        fit.roc_curve()
        return [
            key for key in study.prepared.cache if key[0] != "outcome"
        ]  # those are coefficients

    assert kept(1) == kept(2)
