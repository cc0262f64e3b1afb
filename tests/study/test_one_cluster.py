"""The randomization test when one whole cluster is treated."""

import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def fit(data, outcome="score ~ x", measure="difference", **settings):
    study = cf.Study(data, outcome, "a ~ 1", **({"cluster": "site"} | settings))
    return cf.TreatmentEffect(study, measure=measure, estimator="ipw").fit()


def test_equals_brute_force(messy):
    d = messy.assign(a=messy.site == 4, score=messy.score + 0.3 * (messy.site == 4))
    r = smf.wls("score ~ x + g", d, weights=d.w).fit().resid
    sizes = [
        abs(np.average(r, weights=d.w * own) - np.average(r, weights=d.w * ~own))
        for own in (d.site == site for site in range(30))
    ]
    expected = np.mean(np.array(sizes) >= sizes[4])
    with pytest.warns(
        cf.CfstatsWarning, match=f"cannot be trusted.*is {expected:.3f}.*30 clusters"
    ):
        found = fit(d, "score ~ x + g", weights="w")
    assert pickle.loads(pickle.dumps(found)).permutation_pvalue == expected
    assert "permutation" in found.summary().as_text()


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
