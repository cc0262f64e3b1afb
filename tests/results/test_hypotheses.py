import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import cfstats as cf


def test_tests_of_coefficients_equal_statsmodels(cohort):
    study = cf.Study(cohort, "score ~ age + bmi", "a ~ age")
    ours = cf.TailoredModel("~ age + bmi", study, strategy=1, estimator="unadjusted").fit("HC0")
    theirs = smf.ols("score ~ age + bmi", cohort.query("a == 1")).fit(cov_type="HC0")
    assert np.allclose(ours.t_test("age = bmi").tvalue, theirs.t_test("age = bmi").tvalue)
    both = "age = 0, bmi = 0.1"
    assert np.allclose(
        ours.wald_test(both).statistic, theirs.wald_test(both, scalar=True).statistic
    )


@pytest.mark.parametrize(
    ("measure", "family"),
    [("difference", smf.ols), ("ratio", smf.poisson), ("odds_ratio", smf.logit)],
)
def test_interaction_equals_that_of_a_saturated_regression(cohort, measure, family):
    study = cf.Study(cohort, "y ~ 1", "a ~ 1")
    ours = cf.TreatmentEffect(study, measure=measure, by="stage", estimator="unadjusted").fit("HC0")
    fit = family("y ~ a * C(stage)", cohort).fit(cov_type="HC0", disp=0)
    theirs = fit.wald_test(np.eye(len(fit.params))[fit.params.index.str.contains(":")], scalar=True)
    found = ours.test_interaction().iloc[0]
    assert found["statistic"] == pytest.approx(theirs.statistic, rel=1e-5)
    assert found["pvalue"] == pytest.approx(theirs.pvalue, rel=1e-5)
    assert f"P = {theirs.pvalue:.2f}" in " ".join(ours.summary().as_text().split())


def test_interaction_with_clusters_is_a_t_test(cohort, make_study):
    study = make_study(cohort.assign(site=cohort.index % 20), cluster="site")
    results = cf.TreatmentEffect(study, by="smoker", analysis="joint", estimator="dr").fit()
    found = results.test_interaction().iloc[0]
    t = results.t_test([[1, -1]]).tvalue.item()
    assert found["pvalue"] == pytest.approx(2 * stats.t.sf(abs(t), found["df_denom"]))
    assert found["df_denom"] <= 19


def test_interaction_needs_subgroups(make_study):
    with pytest.raises(cf.CfstatsError, match="by="):
        cf.TreatmentEffect(make_study()).fit().test_interaction()
