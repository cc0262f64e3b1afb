"""Care as given, in a study of one treatment."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.special import expit, logit
from sklearn import metrics as sk
from statsmodels.duration.survfunc import SurvfuncRight

import cfstats as cf

TERMS = "age + bmi + smoker + C(stage)"
EVERY = ["om", "ipw", "dr", "tmle", "unadjusted"]
MEAN = {"strategy": "natural", "measure": "mean"}


@pytest.fixture
def rows(cohort):
    return cohort.query("s == 0")


def fitted(formula, data, on):
    return smf.logit(formula, data).fit(disp=0, tol=1e-12).predict(on)


@pytest.mark.parametrize("weighted", [False, True])
def test_complete_data_give_the_plain_metrics(make_study, rows, weighted):
    rows = rows.assign(w=np.random.default_rng(0).uniform(0.5, 3, len(rows)) if weighted else 1.0)
    y, g, w = rows["y"], rows["risk"], {"sample_weight": rows["w"]}
    expected = {
        "brier": sk.brier_score_loss(y, g, **w),
        "log_loss": sk.log_loss(y, g, **w),
        "scaled_brier": sk.r2_score(y, g, **w),
        "auc": sk.roc_auc_score(y, g, **w),
        "sensitivity": sk.recall_score(y, g >= 0.4, **w),
        "ppv": sk.precision_score(y, g >= 0.4, **w),
        "oe_ratio": rows["w"] @ y / (rows["w"] @ g),
    }
    study = make_study(rows, trial=None, weights="w")
    asked = {"strategy": "natural", "estimator": EVERY[1:], "threshold": 0.4}
    results = cf.Performance("risk", study, metric=list(expected), **asked).fit()
    frame = results.summary_frame()
    assert_allclose(frame["estimate"], frame["metric"].map(expected), rtol=1e-8)
    assert "probability of treatment" not in results.methods()
    roc = results.roc_curve(estimator="dr").summary_frame()
    assert_allclose(trapezoid(roc["estimate"], roc["false_positive_rate"]), expected["auc"])


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_a_tailored_model_is_the_plain_regression(make_study, rows, estimator):
    study, asked = make_study(rows, trial=None), {"strategy": "natural", "estimator": estimator}
    found = cf.TailoredModel("~ age + bmi", study, **asked).fit("HC0")
    plain = smf.logit("y ~ age + bmi", rows).fit(disp=0, cov_type="HC0")
    assert_allclose([found.params, found.bse], [plain.params, plain.bse], rtol=1e-5)


def test_a_prediction_that_uses_the_treatment_gets_each_persons_own(make_study, rows):
    def model(d):
        return expit(logit(d["risk"]) - d["a"])

    asked = {"strategy": "natural", "estimator": "dr", "metric": ["auc", "calibration_slope"]}
    found = cf.Performance(model, make_study(rows, trial=None), **asked).fit().params
    slope = smf.logit("y ~ x", rows.assign(x=logit(model(rows)))).fit(disp=0).params["x"]
    assert_allclose(found, [sk.roc_auc_score(rows["y"], model(rows)), slope], rtol=1e-6)


def test_each_target_and_subgroup_has_its_own_peoples_mean(make_study, cohort, rows):
    e = fitted(f"a ~ {TERMS}", rows, rows)
    expected = {
        ("observational", "treated"): rows.query("a == 1")["y"].mean(),
        ("observational", "untreated"): rows.query("a == 0")["y"].mean(),
        ("observational", "overlap"): np.average(rows["y"], weights=e * (1 - e)),
        ("joint", "all"): cohort["y"].mean(),
        ("trial", None): cohort.query("s == 1")["y"].mean(),
    }
    for (analysis, target), mean in expected.items():
        asked = {"analysis": analysis, "target": target, "estimator": ["ipw", "dr"]}
        assert_allclose(cf.TreatmentEffect(make_study(), **MEAN, **asked).fit().params, mean)


def test_it_needs_no_positivity(make_study, cohort):
    data = cohort.query("not (s == 0 and stage == 'I' and a == 1)")
    study, asked = make_study(data), {"analysis": "observational", "by": "stage"}
    with pytest.raises(cf.CfstatsError, match="a = 1"):
        cf.TreatmentEffect(study, **asked).fit()
    found = cf.TreatmentEffect(study, **MEAN, **asked).fit().params
    assert_allclose(found, np.tile(data.query("s == 0").groupby("stage")["y"].mean(), 3))


def test_missing_outcomes_are_weighted_for(make_study, rows):
    chance = expit(1 + 0.04 * (rows["age"] - 60) - 0.6 * rows["a"])
    rows = rows.assign(seen=np.random.default_rng(1).binomial(1, chance))
    study = make_study(
        rows.assign(y=rows["y"].where(rows["seen"] == 1)), trial=None, observed="~ a + age"
    )
    w = {"sample_weight": rows["seen"] / fitted("seen ~ a + age", rows, rows)}
    asked = {"strategy": "natural", "estimator": "ipw", "metric": ["brier", "auc"]}
    results = cf.Performance("risk", study, **asked).fit()
    expected = [f(rows["y"], rows["risk"], **w) for f in (sk.brier_score_loss, sk.roc_auc_score)]
    assert_allclose(results.params, expected, rtol=1e-6)
    assert "missing or censored" in results.methods()


def test_censoring_gives_each_arms_kaplan_meier_curve_and_its_weights():
    rng, n, horizon = np.random.default_rng(2), 600, 1.0
    x = rng.normal(size=n)
    a = rng.binomial(1, expit(x))
    event, loss = rng.exponential(np.exp(a - x)), rng.exponential(3 - 1.5 * a)
    d = pd.DataFrame({"x": x, "a": a, "t": np.minimum(event, loss), "e": 1 * (event < loss)})
    d["g"], y, risk, w = expit(x), (event < loss) & (event <= horizon), 0.0, np.zeros(n)

    def survival(arm, status, at):
        curve = SurvfuncRight(arm["t"], status)
        return np.r_[1, curve.surv_prob][np.searchsorted(curve.surv_times, at)]

    for _, arm in d.groupby("a"):
        risk += len(arm) / n * (1 - survival(arm, arm["e"], horizon))
        w[arm.index] = 1 / survival(arm, 1 - arm["e"], np.minimum(arm["t"], horizon))
    w *= y | (d["t"] > horizon)
    study = cf.Study(d, "Surv(t, e) ~ x", "a ~ x", horizon=horizon, observed="~ 1")
    assert_allclose(cf.TreatmentEffect(study, **MEAN, estimator="ipw").fit().params, risk)
    asked = {"strategy": "natural", "estimator": "ipw", "metric": ["brier", "auc"]}
    expected = [f(y, d["g"], sample_weight=w) for f in (sk.brier_score_loss, sk.roc_auc_score)]
    assert_allclose(cf.Performance("g", study, **asked).fit().params, expected)


def test_transport_carries_outcomes_to_the_targets_own_treatments(make_study, cohort, rows):
    trial, inside = cohort.query("s == 1"), cohort["s"] == 0
    by_arm = [fitted(f"y ~ {TERMS}", trial[trial["a"] == a], cohort) for a in (0, 1)]
    h, p = np.choose(cohort["a"], by_arm), fitted(f"s ~ {TERMS}", cohort, cohort)
    own = [np.abs(1 - cohort["a"] - fitted(f"a ~ {TERMS}", d, cohort)) for d in (rows, trial)]
    t, q = (1 - p) * own[0], p * own[1]
    study = make_study(cohort.assign(y=cohort["y"].mask(inside)))
    w, om = cohort["s"] * t / q, h[inside].mean()
    expected = [om, w @ cohort["y"] / w.sum(), om + w @ (cohort["y"] - h) / len(rows)]
    assert_allclose(cf.TreatmentEffect(study, **MEAN).fit().params, expected, rtol=1e-6)

    def mean(**asked):
        return cf.TreatmentEffect(make_study(), **MEAN, estimator="ipw", **asked).fit()

    joint = np.average(cohort["y"], weights=t / (t + q))
    assert_allclose(mean(analysis="joint").params, joint, rtol=1e-6)
    both = mean(analysis="transport", target="all")
    assert_allclose(both.params, np.average(cohort["y"], weights=cohort["s"] * (t + q) / q))


def test_a_tilt_moves_only_outcomes_that_are_not_seen(make_study, cohort):
    study = make_study(y="score")
    asked = {"target": "all", "analysis": "transport"}
    results = cf.TreatmentEffect(study, **MEAN, **asked).fit()
    moved = results.sensitivity([1.0]).params.to_numpy() - results.params.to_numpy()
    assert_allclose(moved, np.mean(cohort["s"] == 0), atol=0.02)
    own = cf.TreatmentEffect(study, **MEAN, analysis="observational").fit()
    with pytest.raises(cf.CfstatsError, match="own outcomes are seen"):
        own.sensitivity()


def test_its_covariance_with_a_counterfactual_is_that_of_their_rows(make_study, rows):
    study = cf.Study(rows, "y ~ 1", "a ~ 1")
    loss, a = np.square(rows["y"] - rows["risk"]), rows["a"]
    influence = np.array([loss - loss.mean(), a * (loss - loss[a == 1].mean()) / a.mean()])
    expected = influence @ influence.T / len(rows) ** 2
    results = cf.Performance("risk", study, strategy=["natural", 1], estimator="ipw").fit("HC0")
    assert_allclose(results.cov_params(), expected, rtol=1e-6)
    gap = results.compare()
    assert_allclose(gap.params, loss[a == 1].mean() - loss.mean())
    assert_allclose(gap.bse**2, [1, -1] @ expected @ [1, -1], rtol=1e-6)

    models, asked = {"risk": "risk", "half": lambda d: d["risk"] / 2}, {"estimator": "dr"}
    both = cf.Performance(models, study, strategy=[1, "natural"], **asked).fit()
    assert both.compare().summary_frame()["strategy"].tolist() == [1, "natural"]
    between = both.compare("natural", between="strategy")
    assert_allclose(between.params, -np.diff(both.params.to_numpy())[::2])


def test_an_effect_against_it_is_the_effect_in_the_untreated_times_their_share(make_study, rows):
    study = make_study(rows, trial=None)
    found = cf.TreatmentEffect(study, strategy=1, versus="natural", estimator=["om", "dr"]).fit()
    untreated = cf.TreatmentEffect(study, target="untreated", estimator=["om", "dr"]).fit()
    assert_allclose(found.params, untreated.params * np.mean(rows["a"] == 0), rtol=1e-6)


@pytest.mark.parametrize("outcome", ["y", "score"])
def test_it_is_the_natural_course_of_one_period(rows, outcome):
    rng = np.random.default_rng(3)
    rows = rows.assign(id=range(len(rows)), period=0, w=rng.uniform(0.5, 2, len(rows)))
    rows[outcome] = rows[outcome].mask(rng.random(len(rows)) < 0.15)
    formulas = f"{outcome} ~ age + bmi", "a ~ age + smoker"
    given = {"weights": "w", "observed": "~ a + age"}
    long = cf.LongStudy(rows, *formulas, unit="id", time="period", horizon=1, **given)
    for model in (
        lambda s: cf.TreatmentEffect(s, strategy=1, versus="natural", estimator=EVERY[:3]),
        lambda s: cf.Performance("risk", s, strategy="natural", metric=["mse", "oe_ratio"]),
    ):
        first, second = (model(s).fit("HC0") for s in (long, cf.Study(rows, *formulas, **given)))
        assert_allclose([first.params, first.bse], [second.params, second.bse], rtol=1e-6)


def test_an_arm_in_one_cluster_leaves_it_a_standard_error(make_study, rows):
    site = np.where(rows["a"] == 1, 0, 1 + np.arange(len(rows)) % 30)
    rows = rows.assign(site=site).drop(rows.query("a == 1").index[20:])
    study = make_study(rows, trial=None, cluster="site")
    found = cf.TreatmentEffect(study, **MEAN, estimator="ipw").fit("HC0")
    plain = smf.ols("y ~ 1", rows).fit(cov_type="cluster", cov_kwds={"groups": rows["site"]})
    assert_allclose(found.bse, plain.bse, rtol=0.02)


def test_cross_validation_scores_the_plain_regression_of_the_other_folds(make_study, rows):
    rows = rows.assign(fold=np.arange(len(rows)) % 4)
    asked = {"strategy": "natural", "estimator": "ipw", "folds": "fold"}
    found = cf.cross_validate("~ age", make_study(rows, trial=None), **asked)
    g = pd.concat(fitted("y ~ age", rows[rows["fold"] != k], d) for k, d in rows.groupby("fold"))
    assert_allclose(found.params, np.mean(np.square(rows["y"] - g)), rtol=1e-6)


def test_it_is_refused_where_it_is_not_identified(make_study, cohort):
    unseen = cohort.assign(**{c: cohort[c].where(cohort["s"] == 1) for c in "ay"})
    published = make_study(cohort.query("s == 1"), trial=None, target_means={"age": 60})
    for study in (make_study(unseen), published):
        with pytest.raises(cf.CfstatsError, match='"natural" needs the treatment that each'):
            cf.Performance("risk", study, strategy=[0, "natural"])
        found = cf.TreatmentEffect(study, **MEAN, analysis="trial").fit().params
        assert_allclose(found, cohort.query("s == 1")["y"].mean())
    extra = make_study(extra_confounders="guess")
    with pytest.raises(cf.CfstatsError, match=r"extra_confounders=.*\"natural\""):
        cf.TreatmentEffect(extra, **MEAN, analysis="transport")
    frame = cf.TreatmentEffect(extra, **MEAN).fit().summary_frame()
    assert set(frame["analysis"]) == {"observational"}


def test_a_level_called_natural_stays_a_level(rows):
    rows = rows.assign(birth=np.where(rows["a"] == 1, "caesarean", "natural"))
    named = cf.Study(rows, "y ~ age", "birth ~ age", treated="caesarean")
    found = cf.TreatmentEffect(named, **MEAN).fit()
    coded = cf.TreatmentEffect(cf.Study(rows, "y ~ age", "a ~ age"), strategy=0, measure="mean")
    assert_allclose(found.params, coded.fit().params)
    assert "care as given" not in found.methods()


def test_its_words_claim_no_intervention_and_no_exchangeability(make_study, rows):
    study = make_study(rows, trial=None)
    scored = cf.Performance("risk", study, strategy="natural", estimator=EVERY).fit()
    for results in (
        scored,
        cf.TreatmentEffect(study, **MEAN).fit(),
        cf.TailoredModel("~ age", study, strategy="natural").fit(),
    ):
        words = " ".join(f"{results.summary()} {results.methods()}".lower().split())
        assert "under care as given" in words
        for claim in ("confound", "exchangeab", "positivity", "counterfactual", "had everyone"):
            assert claim not in words
    assert "ounterfactual" not in scored.calibration_curve().plot().get_ylabel()
    mixed = cf.TreatmentEffect(study, strategy=1, versus="natural").fit().methods()
    assert "no unmeasured confounding" in mixed
    moved = cf.TreatmentEffect(make_study(), **MEAN, analysis="transport").fit().methods()
    assert "same outcomes in both sources" in moved


def test_a_saved_model_is_updated_under_care_as_given(make_study, cohort, rows, tmp_path):
    model = cf.TailoredModel("~ age", make_study(rows, trial=None), strategy="natural").fit()
    model.save(tmp_path / "model.json")
    new = cohort.query("s == 1")
    updated = cf.load(tmp_path / "model.json").update(make_study(new, trial=None))
    assert_allclose(updated.predict(new).mean(), new["y"].mean())
    assert "under care as given" in updated.equation()


def test_a_benefit_over_it_cannot_depend_on_the_treatment_received(make_study, rows):
    study, asked = make_study(rows, trial=None), {"strategy": 1, "versus": "natural"}
    with pytest.raises(cf.CfstatsError, match='against "natural"'):
        cf.Performance(lambda d: d["risk"] / (1 + d["a"]), study, **asked)
    scored = cf.Performance(lambda d: -d["risk"] / 9, study, metric="treat_none", **asked).fit()
    assert_allclose(scored.params, rows["y"].mean())


@pytest.mark.parametrize("seed", range(6))
def test_any_arms_and_weights_give_the_plain_rate_in_each_subgroup(messy, seed):
    rng = np.random.default_rng(seed)
    data = messy.assign(w=rng.uniform(0.2, 3, len(messy)))
    data["arm"] = np.digitize(data["x"] + rng.logistic(size=len(data)), [-0.7, 0.7][: 1 + seed % 2])
    given = {"family": "poisson", "offset": "log(years)", "weights": "w"}
    study = cf.Study(data, "count ~ z", "arm ~ z", **given)
    asked = {"strategy": "natural", "measure": "rate", "by": "g", "estimator": ["ipw", "dr"]}
    totals = data[["count", "years"]].mul(data["w"], axis=0).groupby(data["g"]).sum()
    found = cf.TreatmentEffect(study, **asked).fit().params
    assert_allclose(found, np.tile(totals["count"] / totals["years"], 2))
