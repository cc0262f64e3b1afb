"""Estimates that condition on something which a nuisance formula does not name."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


@pytest.fixture
def d():
    """Simulated, with an effect of 1."""
    rng, n = np.random.default_rng(3), 20_000
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "u": rng.random(n)})
    d["g"], d["a"] = rng.choice(list("abc"), n), rng.binomial(1, expit(0.5 * d.x))
    d["years"] = np.exp(0.5 * d.z)
    d["count"] = rng.poisson(d.years * np.exp(0.3 * d.x))
    event, lost = rng.exponential(2, n), rng.exponential(np.where(d.g == "a", 1.5, 20))
    d["time"], d["event"] = np.minimum(event, lost), event < lost
    return d.assign(y=d.a + d.x + d.z + rng.normal(size=n))


def near(fit, truth):
    return (np.abs(fit.params - truth) < 3 * fit.bse).all()


@pytest.mark.parametrize("level", ["a", "c"])
def test_one_outcome_model_does_not_invent_an_effect_for_an_untreated_level(d, level):
    d.loc[d.g == level, "a"] = 0
    additive, crossed = (cf.Study(d, f"y ~ {terms} + x", "a ~ x") for terms in ("a", "a * g"))
    for fit in (
        cf.TreatmentEffect(additive, by="g", estimator="om").fit,
        cf.TailoredModel("~ g", additive, strategy=1, versus=0).fit,
        cf.TreatmentEffect(crossed, estimator="om").fit,
    ):
        with pytest.raises(cf.CfstatsError, match=f"g = '{level}'"):
            fit()
    with pytest.raises(cf.CfstatsError, match="no row in one arm"):
        cf.MarginalStructuralModel("~ a * g", additive)
    line, treated = smf.ols("y ~ a * g + x", d).fit(), d[d.a == 1]
    on_treated = cf.TreatmentEffect(crossed, estimator="om", target="treated").fit()
    assert_allclose(on_treated.params, (treated.y - line.predict(treated.assign(a=0))).mean())
    assert_allclose(crossed.models["outcome"].fittedvalues, line.fittedvalues)


def test_a_tiny_reference_subgroup_has_its_own_estimate(d):
    d.loc[[*d.index[d.a == 0][:2], *d.index[d.a == 1][:2]], "g"] = "A tiny"
    fit = cf.TreatmentEffect(cf.Study(d, "y ~ 1", "a ~ 1"), by="g", estimator="om").fit()
    means = d.groupby(["g", "a"]).y.mean().unstack()
    assert_allclose(fit.params, means[1] - means[0])


def test_censoring_may_differ_between_subgroups(d):
    study, options = cf.Study(d, "Surv(time, event) ~ x", "a ~ x", horizon=2), {"measure": "mean"}
    assert near(cf.TreatmentEffect(study, by="g", strategy=1, **options).fit(), 1 - np.exp(-1))
    assert near(
        cf.TailoredModel("~ g", study, strategy=1, link="log").fit(), [np.log(1 - np.exp(-1)), 0, 0]
    )
    options["estimator"] = "unadjusted"
    crude = cf.TreatmentEffect(study, by="g", **options).fit().summary_frame()
    alone = cf.TreatmentEffect(study.replace(data=d[d.g == "a"]), **options).fit()
    assert_allclose(crude[crude.group == "a"].estimate, alone.params)


def test_every_estimator_uses_what_predicts_a_missing_outcome(d):
    lost = d.assign(y=d.y.mask(d.u < expit((2 * d.a - 1) * d.z - 1)))
    assert near(cf.TreatmentEffect(cf.Study(lost, "y ~ x", "a ~ x", observed="~ a * z")).fit(), 1)


def test_a_missing_count_may_depend_on_its_exposure(d):
    lost = d.assign(count=d["count"].mask(d.u < expit(d.z - 1)))
    study = cf.Study(lost, "count ~ x", "a ~ x", family="poisson", offset="log(years)")
    assert near(cf.TreatmentEffect(study, measure="rate").fit(), np.exp(0.3**2 / 2))
    expected = smf.logit(
        "seen ~ x + np.log(years) + a + (x + np.log(years)):a",
        d.assign(seen=1 * lost["count"].notna()),
    )
    assert_allclose(study.models["observed"].params, expected.fit(disp=0).params)


def test_a_statsmodels_prediction_keeps_its_exposure_and_scale(d):
    study = cf.Study(d, "count ~ x", "a ~ x", family="poisson", offset="log(years)")
    model = smf.poisson("count ~ x", d, exposure=d.years).fit(disp=0)
    assert_allclose(*(cf.Performance(p, study).fit().params for p in (model, model.predict())))
    alone = cf.Performance(model, study.replace(offset=None), estimator="ipw").fit()
    assert_allclose(alone.params, cf.Performance(model, study, estimator="ipw").fit().params)
    with pytest.raises(cf.CfstatsError, match="another scale"):
        cf.Performance(smf.ols("np.log(years) ~ x", d).fit(), cf.Study(d, "years ~ x", "a ~ x"))


def test_predictions_that_differ_by_arm_do_not_share_a_fit(d):
    study = cf.Study(d, "y ~ x", "a ~ x")
    cf.Performance(lambda f: f.a * f.z, study).fit()
    found, fresh = (
        cf.Performance(lambda f: (1 - f.a) * f.z, s).fit() for s in (study, study.replace())
    )
    assert_allclose(found.params, fresh.params)


def test_double_ml_adjusts_for_what_sets_external_controls_apart(d):
    d["s"] = d["a"]
    assert near(cf.DoubleML(cf.Study(d, "y ~ z", "a ~ 1", "s ~ x")).fit(), 1)


def test_a_number_is_a_probability_whatever_the_labels(d):
    study = cf.Study(d.assign(a=d.a + 1), "y ~ x", "a ~ x", treated=2)
    fits = [cf.TreatmentEffect(study, strategy=s).fit() for s in (cf.Strategy(1.0), 2)]
    assert_allclose(*(fit.params for fit in fits))
    with pytest.raises(cf.CfstatsError, match="could be levels"):
        cf.TreatmentEffect(study, strategy=cf.Strategy("1 + 0 * x"))


def test_a_tilt_moves_each_arms_unseen_outcomes_one_way(d):
    rule = cf.TreatmentEffect(
        cf.Study(d, "y ~ x + z", "a ~ x"), strategy=cf.Strategy("z > 1"), estimator="om"
    ).fit()
    assert_allclose(rule.sensitivity(1).params.item() - rule.params.item(), np.mean(d.z > 1))
    borrowing = cf.Study(d.assign(s=(d.a == 1) | (d.u < 0.5)), "y ~ x", "a ~ x", "s ~ x")
    options = {"measure": "mean", "strategy": 1, "analysis": "joint", "target": "trial"}
    randomized = cf.TreatmentEffect(borrowing, **options).fit()
    assert_allclose(randomized.sensitivity(1).params, randomized.params)


def test_questions_that_weights_cannot_answer_are_refused(d):
    with pytest.raises(cf.CfstatsError, match="target="):
        cf.TreatmentEffect(cf.Study(d.assign(s=d.u < 0.5), "y ~ x", "a ~ x", "s ~ x"), by="s")
    separated = cf.Study(d.assign(a=d.a * (d.g != "c")), "y ~ x", "a ~ g", trim=(0.05, 0.95))
    with pytest.raises(cf.CfstatsError, match="no chance"):
        cf.TreatmentEffect(separated, estimator="ipw").fit()
