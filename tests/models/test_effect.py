import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import cfstats as cf


def z_scores(fit, truth):
    return dict(zip(fit.summary_frame().estimator, (fit.params - truth) / fit.bse, strict=True))


@pytest.fixture(scope="module")
def curved():
    """Simulated: the source, the treatment and the outcome all depend on the square of x."""
    rng = np.random.default_rng(11)
    d = pd.DataFrame({"x": rng.uniform(-2, 2, 60_000), "u": rng.normal(size=60_000)})
    d["s"] = rng.binomial(1, expit(0.6 * d.x**2 - 1))
    d["a"] = rng.binomial(1, np.where(d.s, 0.5, expit(0.8 * d.x**2 - 1)))
    d["mu"] = expit(0.8 * d.x**2 + d.u - 1.5)
    d["y"] = rng.binomial(1, np.where(d.a, d.mu, 0.3))
    return d


@pytest.mark.parametrize("analysis", ["observational", "transport", "joint"])
@pytest.mark.parametrize("wrong", ["om", "ipw"])
def test_dr_is_unbiased_when_either_kind_of_model_is_wrong(curved, analysis, wrong):
    right = "I(x**2) + u"
    outcome, weights = ("x + u", right) if wrong == "om" else (right, "x + u")
    study = cf.Study(curved, f"y ~ {outcome}", f"a ~ {weights}", f"s ~ {weights}")
    target = curved[curved.s == 0]
    brier = (target.mu * 0.8**2 + (1 - target.mu) * 0.2**2).mean()
    options = {"strategy": 1, "analysis": analysis}
    for fit, truth in [
        (cf.TreatmentEffect(study, measure="mean", **options).fit(), target.mu.mean()),
        (cf.Performance(np.full(len(curved), 0.2), study, **options).fit(), brier),
    ]:
        z = z_scores(fit, truth)
        assert abs(z.pop(wrong)) > 8
        assert max(map(abs, z.values())) < 3


def test_om_is_unbiased_for_a_prediction_that_uses_a_variable_outside_the_formula(curved):
    study, target = cf.Study(curved, "y ~ I(x**2)", "a ~ I(x**2)", "s ~ I(x**2)"), curved.s == 0
    truth = (curved.mu * (1 - curved.mu))[target].mean()
    fit = cf.Performance("mu", study, strategy=1, estimator="om").fit()
    assert (np.abs(fit.params - truth) < 3 * fit.bse).all()
    assert "gained the prediction 'mu'" in " ".join(fit.report.ledger.texts)
    typed = cf.Performance("mu", study.replace(augment=False), strategy=1, estimator="om").fit()
    assert (typed.params - truth > 20 * typed.bse).all()


@pytest.mark.parametrize(
    ("cluster", "units", "case"), [(None, 600, "means"), ("site", 0, "means by site")]
)
def test_weighted_means_equal_those_of_r_survey(messy, stored, cluster, units, case):
    means, errors = stored("survey", case)[["estimate", "se"]].to_numpy().T
    study = cf.Study(messy, "score ~ 1", "a ~ 1", weights="w", cluster=cluster)
    fit = cf.TreatmentEffect(study, measure="mean").fit("HC0")
    assert_allclose(fit.params, np.repeat(means, 3))
    assert_allclose(fit.bse * np.sqrt(units / (units - 1) if units else 1), np.repeat(errors, 3))


@pytest.mark.parametrize("target", ["observational", "all", "trial", "treated", "untreated"])
@pytest.mark.parametrize("analysis", ["observational", "transport", "joint"])
def test_every_analysis_and_target_by_hand(messy, analysis, target):
    d = messy
    p = smf.logit("s ~ x", d).fit(disp=0).predict(d)
    e0, e1 = (smf.logit("a ~ x + z", d[d.s == s]).fit(disp=0).predict(d) for s in (0, 1))
    rows, q = {
        "observational": (1 - d.s, (1 - p) * e0),
        "transport": (d.s, p * e1),
        "joint": (1 + 0 * d.s, p * e1 + (1 - p) * e0),
    }[analysis]
    mass, t = {
        "observational": (1 - d.s, 1 - p),
        "all": (1 + 0 * d.s, 1),
        "trial": (d.s, p),
        "treated": ((1 - d.s) * d.a, (1 - p) * e0),
        "untreated": ((1 - d.s) * (1 - d.a), (1 - p) * (1 - e0)),
    }[target]
    w, used = rows * d.a * t / q, d[rows * d.a == 1]
    mu = smf.logit("y ~ x + g", used).fit(disp=0).predict(d)
    step = sm.GLM(
        used.y,
        np.ones(len(used)),
        sm.families.Binomial(),
        logit(mu[used.index]),
        var_weights=w[used.index],
    )
    targeted = expit(logit(mu) + step.fit(tol=1e-12).params.iloc[0])
    expected = [
        np.average(mu, weights=mass),
        np.average(d.y, weights=w),
        (mass * mu + w * (d.y - mu)).sum() / mass.sum(),
        np.average(targeted, weights=mass),
        used.y.mean(),
    ]
    fit = cf.TreatmentEffect(
        cf.Study(d, "y ~ x + g", "a ~ x + z", "s ~ x"),
        measure="mean",
        strategy=1,
        analysis=analysis,
        target=target,
        estimator=["om", "ipw", "dr", "tmle", "unadjusted"],
    ).fit()
    assert_allclose(fit.params, expected, rtol=1e-7)


def test_overlap_weights_and_rules_by_hand(messy):
    d, study = messy, cf.Study(messy, "score ~ x + z", "a ~ x + z")
    e = smf.logit("a ~ x + z", d).fit(disp=0).predict(d)
    overlap = np.average(d.score, weights=d.a * (1 - e)) - np.average(
        d.score, weights=(1 - d.a) * e
    )
    assert_allclose(
        cf.TreatmentEffect(study, target="overlap", estimator="ipw").fit().params, overlap
    )
    mu0, mu1 = (smf.ols("score ~ x + z", d[d.a == a]).fit().predict(d) for a in (0, 1))
    for rule, chance in [("z > 0", d.z > 0), (lambda f: f.z > 0, d.z > 0), (0.3, 0.3)]:
        fit = cf.TreatmentEffect(study, measure="mean", strategy=cf.Strategy(rule)).fit()
        w = chance * d.a / e + (1 - chance) * (1 - d.a) / (1 - e)
        by_hand = [np.mean(chance * mu1 + (1 - chance) * mu0), np.average(d.score, weights=w)]
        assert_allclose(fit.params.iloc[:2], by_hand)


def test_subgroups_with_one_outcome_model_gain_the_interaction(messy):
    fit = cf.TreatmentEffect(
        cf.Study(messy, "score ~ a + x", "a ~ x"), by="g", estimator="om"
    ).fit()
    line = smf.ols("score ~ g + g:a + x", messy).fit(cov_type="HC0")
    assert fit.summary_frame().group.tolist() == ["a", "b", "c"]
    assert_allclose(fit.params, line.params.filter(like=":a"))


def test_counts_with_an_offset(messy):
    study = cf.Study(messy, "count ~ a + x", "a ~ x", family="poisson", offset="log(years)")
    glm = smf.poisson("count ~ a + x", messy, exposure=messy.years).fit(disp=0, cov_type="HC0")
    ratio = cf.TreatmentEffect(study, measure="ratio", estimator="om").fit("HC0")
    time = smf.glm("years ~ a + x", messy, family=sm.families.Poisson()).fit()
    years = [time.predict(messy.assign(a=arm)) for arm in (0, 1)]
    rates = [np.average(glm.predict(messy.assign(a=arm)), weights=years[arm]) for arm in (0, 1)]
    assert_allclose(ratio.params, [rates[1] / rates[0]], rtol=1e-6)
    assert_allclose(ratio.params, np.exp(glm.params["a"]), rtol=1e-6)
    assert_allclose(ratio.bse / ratio.params, glm.bse["a"], rtol=1e-6)
    crude = cf.TreatmentEffect(study, measure="rate", estimator="unadjusted").fit()
    totals = messy.groupby("a")[["count", "years"]].sum()
    assert_allclose(crude.params, totals["count"] / totals["years"])


def test_an_external_control_arm_is_the_effect_on_the_treated(messy):
    d = messy.assign(s=messy.a)
    external = cf.TreatmentEffect(cf.Study(d, "y ~ x", "a ~ x", "s ~ x"), target="treated").fit()
    cohort = cf.TreatmentEffect(cf.Study(d, "y ~ x", "a ~ x"), target="treated").fit()
    assert set(external.summary_frame().analysis) == {"joint"}
    assert_allclose(external.params, cohort.params)
    assert_allclose(external.bse, cohort.bse)


def test_a_trial_that_borrows_controls_is_more_precise(messy):
    study = cf.Study(messy.query("s == 1 or a == 0"), "score ~ x + z", "a ~ x", "s ~ x")
    options = {"measure": "mean", "estimator": "dr", "target": "trial"}
    borrowed, alone = (
        cf.TreatmentEffect(study, analysis=a, **options).fit() for a in ("joint", "trial")
    )
    assert borrowed.bse.iloc[0] < alone.bse.iloc[0]
    assert_allclose(borrowed.params.iloc[1], alone.params.iloc[1])


def test_a_target_of_covariates_only_gives_the_transport_analysis(messy):
    hidden = messy.assign(y=messy.y.where(messy.s == 1), a=messy.a.where(messy.s == 1))
    study = cf.Study(hidden, "y ~ a * x", "a ~ x", "s ~ x")
    full = cf.TreatmentEffect(study.replace(data=messy), analysis="transport").fit()
    pd.testing.assert_frame_equal(
        cf.TreatmentEffect(study).fit().summary_frame(), full.summary_frame()
    )
    with pytest.raises(cf.CfstatsError, match="needs the treatment and the outcome"):
        cf.TreatmentEffect(study, analysis="joint")


def test_extra_confounders_serve_the_observational_analysis_alone(messy):
    study = cf.Study(messy, "y ~ x", "a ~ x", "s ~ x", extra_confounders="income")
    fit = cf.TreatmentEffect(study).fit()
    cohort = cf.Study(messy[messy.s == 0], "y ~ x + income", "a ~ x + income")
    transported = cf.TreatmentEffect(study.replace(extra_confounders=None), analysis="transport")
    assert_allclose(fit.bse, np.r_[cf.TreatmentEffect(cohort).fit().bse, transported.fit().bse])
    with pytest.raises(cf.CfstatsError, match="combine"):
        cf.TreatmentEffect(study, analysis="joint")


def test_published_means_give_the_outcome_model_at_those_means(messy):
    means = {"x": 0.4, "C(g)[T.b]": 0.5}
    study = cf.Study(messy, "score ~ x + I(g == 'b')", "a ~ 1", target_means=means)
    fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="om").fit()
    line = smf.ols("score ~ x + I(1.0 * (g == 'b'))", messy[messy.a == 1]).fit()
    assert_allclose(fit.params, line.params @ [1, 0.4, 0.5])
    for impossible in {"x": 40}, {"x": 1, "I(x**2)": 0.5}:
        with pytest.raises(cf.CfstatsError, match="weights"):
            cf.TreatmentEffect(study.replace(target_means=impossible)).fit()


@pytest.mark.parametrize("stabilize", [True, False])
def test_a_marginal_structural_model_is_the_weighted_regression(messy, stabilize):
    d = messy.assign(code=pd.factorize(messy.arm, sort=True)[0])
    e = smf.mnlogit("code ~ x + z", d).fit(disp=0).predict(d).to_numpy()[np.arange(len(d)), d.code]
    w = (d.groupby("arm").x.transform("size") if stabilize else 1) / e
    glm = smf.glm("y ~ arm + z", d, family=sm.families.Binomial(), var_weights=w).fit(tol=1e-12)
    study = cf.Study(d, "y ~ x + z", "arm ~ x + z")
    fit = cf.MarginalStructuralModel("y ~ arm + z", study, stabilize=stabilize).fit()
    pd.testing.assert_series_equal(fit.params, glm.params, rtol=1e-6)
    assert_allclose(fit.predict(d), glm.predict(d), rtol=1e-6)


def test_the_tailored_model_is_two_step_least_squares(messy):
    study = cf.Study(messy, "score ~ x + z", "a ~ x", "s ~ x")
    mu0, mu1 = (smf.ols("score ~ x + z", messy.query(f"s == 1 and a == {a}")).fit() for a in (0, 1))
    target = messy[messy.s == 0]
    for versus, values in [
        (None, mu1.predict(target)),
        (0, mu1.predict(target) - mu0.predict(target)),
    ]:
        second = smf.ols("v ~ z", target.assign(v=values)).fit()
        fit = cf.TailoredModel("~ z", study, strategy=1, versus=versus, analysis="transport").fit()
        pd.testing.assert_series_equal(fit.params, second.params)
