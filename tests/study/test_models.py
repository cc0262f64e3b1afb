import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import cfstats as cf

TERMS = "age + bmi + smoker + C(stage)"
pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def same(ours, theirs):
    pd.testing.assert_series_equal(ours.params, theirs.params, rtol=1e-6)
    pd.testing.assert_series_equal(ours.bse, theirs.bse, rtol=1e-5)


def test_listing_fits_nothing(make_study):
    study = make_study()
    before = set(study.prepared.cache)
    assert list(study.models)[:4] == [
        "trial", "treatment", "trial_treatment", "outcome:observational:0",
    ]  # fmt: skip
    assert len(study.models) == 9 and "trial" in study.models and repr(study.models)
    assert set(study.prepared.cache) == before
    assert "trial_treatment" not in make_study(trial_treatment=0.5).models
    with pytest.raises(TypeError):
        study.models["trial"] = None
    with pytest.raises(cf.CfstatsError, match="Did you mean 'treatment'"):
        study.models["treatmnt"]
    assert study.models.get("nothing") is None


def test_equal_statsmodels(make_study, cohort):
    models = make_study(y="score").models
    same(models["trial"], smf.logit(f"s ~ {TERMS}", cohort).fit(disp=0))
    same(models["treatment"], smf.logit(f"a ~ {TERMS}", cohort.query("s == 0")).fit(disp=0))
    same(models["outcome:joint:1"], smf.ols(f"score ~ {TERMS}", cohort.query("a == 1")).fit())
    pooled = make_study(outcome="y ~ a * age").models["outcome:transport"]
    theirs = smf.logit("y ~ a * age", cohort.query("s == 1")).fit(disp=0)
    same(pooled, theirs)
    assert pooled.llf == pytest.approx(theirs.llf)
    assert "a:age" in str(pickle.loads(pickle.dumps(pooled)).summary())


def test_are_the_fits_that_estimates_use(make_study, cohort):
    data = cohort.assign(w=1 + cohort["smoker"], age=cohort["age"] * 1e9)
    study, target = make_study(data, weights="w"), data.query("s == 0")
    om = cf.TreatmentEffect(study, measure="mean", strategy=1, analysis="transport", estimator="om")
    predicted = study.models["outcome:transport:1"].predict(target)
    assert om.fit().params.iloc[0] == pytest.approx(np.average(predicted, weights=target["w"]))
    e = study.models["treatment"].fittedvalues
    expected = np.where(target["a"], 1 / e, 1 / (1 - e)) * target["w"] / data["w"].mean()
    np.testing.assert_allclose(study.weights()[target.index], expected)


@pytest.mark.filterwarnings("ignore:cov_type not fully")
def test_errors_respect_weights_and_clusters(make_study, cohort):
    data = cohort.assign(w=1 + 9 * cohort["smoker"], site=np.arange(len(cohort)) % 20)
    glm = smf.glm(f"s ~ {TERMS}", data, family=sm.families.Binomial(), var_weights=data["w"])
    same(make_study(data, weights="w").models["trial"], glm.fit(cov_type="HC0"))
    theirs = glm.fit(cov_type="cluster", cov_kwds={"groups": data["site"], "use_correction": False})
    ours = make_study(data, weights="w", cluster="site").models["trial"]
    np.testing.assert_allclose(ours.bse, theirs.bse * np.sqrt(20 / 19), rtol=1e-5)
    assert "cluster" in str(ours.summary())


def test_several_arms(cohort):
    data = cohort.assign(arm=np.array(["x", "y", "z"])[cohort["a"] + cohort["s"]], w=2.0)
    study = cf.Study(data, "y ~ age", "arm ~ age + smoker")
    theirs = smf.mnlogit("I(a + s) ~ age + smoker", data).fit(disp=0)
    ours = study.models["treatment"]
    np.testing.assert_allclose(ours.params, theirs.params, rtol=1e-6)
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=1e-6)
    assert ours.llr == pytest.approx(theirs.llr, rel=1e-5) and "arm=z" in str(ours.summary())
    robust = theirs.model.fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(study.replace(weights="w").models["treatment"].bse, robust.bse, 1e-6)


def test_observed_censoring_and_offset(cohort):
    rng = np.random.default_rng(0)
    data = cohort.assign(
        time=rng.exponential(2, len(cohort)), seen=1 * (cohort["bmi"] * 7 % 1 < 0.8)
    )
    missing = cf.Study(data.assign(y=data["y"].where(data["seen"] == 1)), "y ~ 1", "a ~ age")
    theirs = smf.logit("seen ~ age * a", data).fit(disp=0)
    np.testing.assert_allclose(missing.models["observed"].params, theirs.params, rtol=1e-6)
    shared = missing.replace(observed="~ age + a").models["observed"]
    np.testing.assert_allclose(shared.params, smf.logit("seen ~ age + a", data).fit(disp=0).params)
    study = cf.Study(data, "Surv(time, y) ~ age + C(stage)", "a ~ age", horizon=2)
    censored = 1 * ((data["y"] == 0) & (data["time"] < 2))
    cox = smf.phreg("time ~ age + C(stage)", data, status=censored, strata=data["a"]).fit()
    ours = study.replace(observed="~ a + age + C(stage)").models["censoring"]
    np.testing.assert_allclose([ours.params, ours.bse], [cox.params, cox.bse], rtol=1e-5)
    ours = study.models["censoring"]
    for arm, rows in data.groupby("a"):
        cox = smf.phreg("time ~ age + C(stage)", rows, status=censored[rows.index]).fit()
        np.testing.assert_allclose(ours.params[:3] + arm * ours.params[3:], cox.params, rtol=1e-5)
    assert "age" in str(ours.summary())
    om = cf.TreatmentEffect(study, measure="mean", strategy=0, estimator="om").fit()
    cox, rows = study.models["outcome:0"], data.query("a == 0")
    ratios = cox.predict(exog=data, pred_type="hr").predicted_values
    own, failed = ratios[data["a"] == 0], rows.query("y == 1 and time <= 2")["time"]
    baseline = sum(1 / own[rows["time"] >= time].sum() for time in failed)
    assert om.params.iloc[0] == pytest.approx(np.mean(1 - np.exp(-baseline * ratios)))
    with pytest.raises(cf.CfstatsError, match="exog=data"):
        cox.predict(data)
    counts = cf.Study(data, "y ~ age", "a ~ age", family="poisson", offset="log(time)")
    rows = data.query("a == 1")
    poisson = smf.poisson("y ~ age", rows, exposure=rows["time"]).fit(disp=0)
    same(counts.models["outcome:1"], poisson)
    assert list(counts.models["treatment"].params.index) == ["Intercept", "age"]


def test_a_level_that_an_arm_lacks_is_dropped(cohort):
    data = cohort.assign(g=np.where((cohort["a"] == 0) & (cohort["age"] > 60), "z", "b"))
    ours = cf.Study(data, "score ~ g + bmi", "a ~ bmi").models["outcome:1"]
    same(ours, smf.ols("score ~ bmi", data.query("a == 1")).fit())
