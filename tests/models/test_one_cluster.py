"""The randomization test when one whole cluster is treated."""

import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def fit(data, outcome="score ~ x", measure="difference", **settings):
    study = cf.Study(data, outcome, "a ~ 1", **({"cluster": "site"} | settings))
    return cf.TreatmentEffect(study, measure=measure, estimator="ipw").fit()


def test_equals_brute_force_and_the_interval_inverts_it(messy):
    d = messy.groupby("site").head(messy.site.value_counts().min())
    d = d.assign(a=d.site == 4, score=d.score + 0.3 * (d.site == 4))

    def brute(shift):
        r = smf.ols("I(score - shift * a) ~ x + g", d).fit().resid
        sizes = [abs(r[d.site == site].mean() - r[d.site != site].mean()) for site in range(30)]
        return np.mean(np.array(sizes) >= sizes[4])

    with pytest.warns(cf.CfstatsWarning, match="only 1 cluster of 'site'.*no standard error"):
        found = pickle.loads(pickle.dumps(fit(d, "score ~ x + g")))
    assert found.pvalues.item() == found.permutation_pvalue == brute(0)
    assert found.bse.isna().all()
    lower, upper = found.conf_int(0.1).iloc[0]
    assert max(brute(lower - 1e-5), brute(upper + 1e-5)) < 0.1
    assert min(brute(lower + 1e-5), brute(upper - 1e-5)) >= 0.1
    assert found.conf_int(0.01).isna().all(axis=None)  # 30 clusters cannot give P < 0.01
    assert "permutation" in found.summary().as_text()


def test_means_and_ratios_of_one_cluster_have_no_interval(messy):
    d = messy.assign(a=messy.site == 4)
    found = fit(d, "count ~ x", ["mean", "ratio"]).summary_frame()
    assert found.lower.notna().tolist() == [True, False, False]
    assert found.pvalue.iloc[2] == fit(d, "count ~ x").pvalues.item()


def test_an_arm_in_three_clusters_has_students_interval_for_their_means(messy):
    d = messy.groupby("site").head(messy.site.value_counts().min())
    study = cf.Study(d.assign(a=d.site < 3), "score ~ 1", "a ~ 1", cluster="site")
    found = cf.TreatmentEffect(study, measure="mean", estimator="unadjusted").fit()
    means = d[d.site < 3].groupby("site").score.mean()
    lower, upper = found.conf_int().iloc[1]
    # The 95% point comes from 20,000 draws, which give it to 1.7%.
    assert (upper - lower) / 2 == pytest.approx(stats.t.ppf(0.975, 2) * means.sem(), rel=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"outcome": "score ~ a * x", "weights": "w"},
        {"outcome": "lost ~ x", "observed": "~ 1"},
        {"outcome": "Surv(time, cause) ~ x", "horizon": 2, "cause": 1, "observed": "~ 1"},
        {"outcome": "count ~ x", "family": "poisson", "offset": "log(years)"},
    ],
)
def test_the_p_value_is_exactly_uniform_over_the_choice_of_cluster(messy, settings):
    d = messy.assign(site=messy.site // 4)
    found = [fit(d.assign(a=d.site == site), **settings).permutation_pvalue for site in range(8)]
    assert sorted(found) == [k / 8 for k in range(1, 9)]


def test_a_large_effect_has_the_least_p_value(messy):
    d = messy.assign(a=messy.site == 4)
    assert fit(d.assign(score=d.score - 5 * d.a)).permutation_pvalue == 1 / 30
    early = d.assign(time=d.time / (1 + 99 * d.a), event=d.event | d.a)
    found = fit(early, "Surv(time, event) ~ x", horizon=2, observed="~ 1")
    assert found.permutation_pvalue == 1 / 30


def test_other_designs_have_none(messy):
    whole = messy.assign(a=messy.site == 4)
    for found in (
        fit(messy.assign(a=messy.site < 2)),
        fit(messy.assign(a=whole.a & (messy.z > 0))),
        fit(whole, cluster=None),
        fit(whole, measure="mean"),
    ):
        assert found.permutation_pvalue is None
