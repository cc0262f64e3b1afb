"""Stored answers: a brute-force stack, R's survival, delicatessen and statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cfstats as cf

COV_TYPES = ["HC0", "corrected", "HC3"]
KEYS = ["strategy", "analysis", "estimator"]
NHEFS = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2) + "
    "smokeyrs + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)


def check(results, expected, keys, cov_type):
    both = results.summary_frame().merge(expected, on=keys, suffixes=("", "_expected"))
    assert len(both) == len(results.params)
    assert_allclose(both["estimate"], both["estimate_expected"], rtol=0, atol=1e-6)
    assert_allclose(both["se"], both[f"se_{cov_type}"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize(("y", "prediction"), [("y", "risk"), ("score", "guess")])
def test_the_brute_force_stack(make_study, stored, y, prediction, cov_type):
    study, brute_force = make_study(y=y), stored("cohort_values")
    expected = dict(list(brute_force[brute_force.outcome == y].groupby("quantity")))
    check(cf.TreatmentEffect(study, measure="mean").fit(cov_type), expected["mean"], KEYS, cov_type)
    check(
        cf.Performance(prediction, study).fit(cov_type), expected["squared_error"], KEYS, cov_type
    )
    for analysis, estimator in expected["tailored"].groupby(["analysis", "estimator"]).groups:
        model = cf.TailoredModel(
            "~ age + smoker", study, strategy=1, analysis=analysis, estimator=estimator
        )
        check(model.fit(cov_type), expected["tailored"], ["term", *KEYS], cov_type)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr", "tmle", "unadjusted"])
def test_without_covariates_risks_are_kaplan_meier(stored, estimator):
    study = cf.Study(
        cf.datasets.breast_cancer(), "Surv(time, event) ~ 1", "hormon ~ 1", "trial ~ 1", horizon=3
    )
    analyses = ["transport", "observational"]
    fit = cf.TreatmentEffect(study, measure="mean", analysis=analyses, estimator=estimator).fit(
        "HC0"
    )
    in_r = stored("survival", "breast cancer").set_index("group")
    in_r = in_r.loc[[f"trial={s}, hormon={a}" for a in (0, 1) for s in (1, 0)]]
    assert_allclose(fit.params, in_r["estimate"], atol=1e-8)
    assert_allclose(fit.bse, in_r["se"], atol=1e-8)


@pytest.mark.parametrize("complete", [True, False])
def test_nhefs(stored, complete):
    peer = stored("causaldata", "nhefs, complete rows" if complete else "nhefs, all rows")
    estimate, se = peer["estimate"].item(), peer["se"].item()
    data = cf.datasets.nhefs()
    data = data.dropna(subset="wt82_71") if complete else data
    study = cf.Study(data, f"wt82_71 ~ {NHEFS}", f"qsmk ~ {NHEFS}")
    fit = cf.TreatmentEffect(study, estimator="ipw").fit("HC0")
    assert_allclose([fit.params.iloc[0], fit.bse.iloc[0]], [estimate, se], atol=1e-6)
    line = cf.MarginalStructuralModel("wt82_71 ~ qsmk", study).fit("HC0")
    assert_allclose([line.params["qsmk"], line.bse["qsmk"]], [estimate, se], atol=1e-6)
    assert fit.nobs == (1566 if complete else 1629)


def test_nsw_experiment(stored):
    study = cf.Study(cf.datasets.nsw().query("trial == 1"), "re78 ~ 1", "treat ~ 1")
    fit = cf.TreatmentEffect(study, estimator="unadjusted").fit("HC0")
    peer = stored("causaldata", "nsw")
    assert_allclose(np.r_[fit.params, fit.bse], np.r_[peer["estimate"], peer["se"]], atol=1e-4)
