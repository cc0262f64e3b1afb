"""Stored values are from R's survival, on the simulated `messy` rows, whose times are tied."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import cfstats as cf

ESTIMATORS = ["om", "ipw", "dr", "tmle", "unadjusted"]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_without_covariates_risks_are_aalen_johansen(messy, stored, estimator):
    study = cf.Study(messy, "Surv(time, cause) ~ 1", "a ~ 1", horizon=[1, 3], cause=1)
    fit = cf.TreatmentEffect(study, measure="mean", estimator=estimator).fit("HC0")
    assert fit.summary_frame()["horizon"].tolist() == [1, 3, 1, 3]
    in_r = stored("survival", "risk of cause 1")
    assert_allclose(fit.params, in_r["estimate"])
    assert_allclose(fit.bse, in_r["se"])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_without_covariates_restricted_means_are_kaplan_meier(messy, stored, estimator):
    study = cf.Study(messy, "Surv(time, event) ~ 1", "a ~ 1", horizon=3)
    fit = cf.TreatmentEffect(study, measure="rmst", estimator=estimator).fit("HC0")
    in_r = stored("survival", "restricted mean")
    assert_allclose(fit.params, in_r["estimate"])
    assert_allclose(fit.bse, in_r["se"])
    competing = study.replace(outcome="Surv(time, cause) ~ 1", cause=1)
    free = cf.TreatmentEffect(competing, measure="rmst", estimator=estimator).fit().params
    assert_allclose(3 - free, stored("survival", "time lost to cause 1")["estimate"])


@pytest.mark.parametrize("observed", [None, "~ a + x + z"])
def test_weights_are_those_of_a_cox_model_in_the_arm_or_stratified_by_arm(
    messy, observed, monkeypatch
):
    d = messy.assign(time=messy.time + np.random.default_rng(0).uniform(0, 0.01, len(messy)))
    censored = (d.event == 0) & (d.time < 3)
    own = d.assign(status=1.0 * censored).query("a >= 0" if observed else "a == 1")
    cox = sm.PHReg(own.time, own[["x", "z"]], status=own.status, strata=own.a).fit(tol=1e-12)
    e = np.exp(d[["x", "z"]] @ cox.params)
    staying, free = np.ones(len(d)), 1.0
    for i in d.query("a == 1 and time < 3").sort_values("time").index:
        at_risk = (d.a == 1) & (d.time >= d.time[i])
        if censored[i]:
            staying *= np.where(at_risk, (1 - e[i] / e[at_risk].sum()) ** (e / e[i]), 1)
        else:
            free *= 1 - (1 / staying[i]) / (1 / staying[at_risk]).sum()
    study = cf.Study(d, "Surv(time, event) ~ x + z", "a ~ 1", horizon=3, observed=observed)
    monkeypatch.setattr("cfstats.sample.follow_up.BINS", len(d))  # so G moves at every time
    fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="ipw").fit()
    assert_allclose(fit.params, 1 - free, rtol=1e-7)
    w, y = study.weights(observed=True) * d.a, (d.event == 1) & (d.time <= 3)
    assert_allclose(fit.params, np.average(y, weights=w))


def test_the_other_source_does_not_move_a_sources_censoring_model(messy):
    both = cf.Study(messy, "Surv(time, event) ~ x + z", "a ~ x", "s ~ x", horizon=3)
    alone = both.replace(data=messy[messy.s == 0], trial=None)
    fits = [cf.TreatmentEffect(s, analysis="observational").fit() for s in (both, alone)]
    assert_allclose(*(fit.params for fit in fits), rtol=1e-8)


def test_terms_that_are_constant_in_each_arm_give_kaplan_meier(messy):
    study = cf.Study(messy, "Surv(time, event) ~ x", "a ~ x", horizon=3, observed="~ a")
    fits = [cf.TreatmentEffect(s).fit() for s in (study, study.replace(observed="~ 1"))]
    assert_allclose(*(fit.bse for fit in fits))


def test_too_few_censored_rows_for_the_terms_is_said(messy):
    d = messy.assign(
        event=(messy.index != 3).astype(int), time=messy.time.mask(messy.index == 3, 1)
    )
    study = cf.Study(d, "Surv(time, event) ~ x + z", "a ~ x", horizon=3)
    with pytest.warns(cf.CfstatsWarning, match="reverse Kaplan-Meier"):
        fit = cf.TreatmentEffect(study).fit()
    assert_allclose(fit.params, cf.TreatmentEffect(study.replace(observed="~ 1")).fit().params)


def test_a_horizon_beyond_one_arms_follow_up_is_refused_for_that_arm(messy):
    short = (messy.a == 1) & (messy.time > 2)
    d = messy.assign(time=messy.time.mask(short, 2), event=messy.event.mask(short, 0))
    study = cf.Study(d, "Surv(time, event) ~ x", "a ~ x", horizon=3)
    with pytest.raises(cf.CfstatsError, match="beyond the follow-up of everyone with a = 1"):
        cf.TreatmentEffect(study).fit()
    assert cf.TreatmentEffect(study, measure="mean", strategy=0).fit().bse.gt(0).all()
