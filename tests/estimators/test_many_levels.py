"""A category with many small levels gives a right interval, or none."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.stats.oneway import anova_oneway

import cfstats as cf

RIGHT = "x + C(g)"


def clinics(levels, size, risk=-1.0, exposure=0.0, seed=0):
    """Simulated clinics that have both arms. The treatment does nothing."""
    rng, n = np.random.default_rng(seed), levels * size
    g, x = np.arange(n) // size, rng.standard_normal(n)
    linear = 0.8 * x + rng.normal(0, 0.5, levels)[g]
    a, y = rng.binomial(1, expit([exposure + linear, risk + linear]))
    event, lost = rng.exponential(np.exp(-risk - linear)), rng.exponential(3, n)
    d = pd.DataFrame({"g": g, "x": x, "a": a, "y": y, "t": np.minimum(event, lost)})
    return d.assign(e=event < lost)[d.groupby("g").a.transform("nunique") == 2]


def fit(d, outcome="y", **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        study = cf.Study(d, f"{outcome} ~ {RIGHT}", f"a ~ {RIGHT}", **options)
        found = cf.TreatmentEffect(study).fit()
    return found, " ".join(str(w.message) for w in said)


@pytest.mark.parametrize(
    ("data", "outcome", "options"),
    [((1500, 50, -4.5, -1.2), "y", {}), ((300, 30, -1, -1), "Surv(t, e)", {"horizon": 1})],
)
def test_a_penalty_does_not_invent_an_effect(data, outcome, options):
    found, _ = fit(clinics(*data), outcome, **options)
    om, ipw, dr = found.params
    assert "penalty" not in found.methods()
    assert max(abs(om - ipw), abs(dr - ipw)) < 1.5 * found.bse.min()


def test_tiny_levels_leave_an_interval_to_weighting_alone():
    found, said = fit(clinics(1000, 6))
    assert found.bse.isna().tolist() == [True, False, True] and 'estimator="ipw"' in said
    assert fit(clinics(1000, 6).assign(y=lambda d: d.t), "y")[0].bse.notna().all()  # linear


def test_with_too_few_events_only_the_outcome_model_estimate_loses_its_interval():
    found, said = fit(clinics(30, 60, risk=-5))
    assert found.bse.isna().tolist() == [True, False, False] and "too few events" in said


def test_matching_with_a_partner_alone_in_its_clinic_has_a_sane_error():
    study = cf.Study(clinics(200, 10), f"y ~ {RIGHT}", f"a ~ {RIGHT}")
    adjusted, plain = (cf.Matching(study, adjust=a).fit().bse.iloc[0] for a in (True, False))
    assert adjusted == pytest.approx(plain, rel=0.25)


def test_many_small_subgroups_are_compared_as_welch_does():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": np.arange(4000) // 40, "a": np.arange(4000) % 2})
    d["y"] = rng.standard_normal(4000) * (1 + d.g % 3)
    study = cf.Study(d, "y ~ 1", "a ~ 1")
    fit = cf.TreatmentEffect(study, by="g", estimator="unadjusted").fit()
    test, counts = fit.test_interaction().iloc[0], fit.estimates.dof + 1
    samples = []  # which have the same means, variances of the means and degrees of freedom
    for value, error, count in zip(fit.params, fit.bse, counts.round().astype(int), strict=True):
        z = np.arange(count) - (count - 1) / 2
        samples.append(value + error * np.sqrt(count) * z / z.std(ddof=1))
    expected = anova_oneway(samples, use_var="unequal")
    assert test.statistic == pytest.approx(expected.statistic, rel=0.002)
    assert test.df_denom == pytest.approx(expected.df_denom, rel=0.02)


def test_messages_about_thousands_of_codes_are_short():
    d = clinics(4, 100).join(pd.DataFrame(np.nan, range(400), [f"c{j}" for j in range(300)]))
    right = " + ".join(d.filter(like="c"))
    for formula, cause in [(f"{right} + c300", "not a column"), (right, "fill it with 0")]:
        with pytest.raises(cf.CfstatsError, match=cause) as caught:
            cf.Study(d, f"y ~ {formula}", "a ~ x")
        assert len(str(caught.value)) < 500
