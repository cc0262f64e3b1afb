"""Default analyses of simulated data that are unkind to them, each against a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
RATES = {"family": "poisson", "offset": "log(years)"}


def people(n, confounding=0.0, exposed=0.0, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "s": np.arange(n) % 2})
    d["w"], d["site"] = rng.uniform(0.5, 2, n), rng.integers(200, size=n)
    return rng, d.assign(a=rng.binomial(1, expit(exposed + confounding * d.x)))


def near(fit, truth):
    return (np.abs(fit.params - truth) < 3 * fit.bse).all()


def follow_up(n=20_000):
    """Follow-up ends at the event or at 5 years. Also returns each arm's events over its time."""
    rng, d = people(n, confounding=0.6)
    rates = [0.1 * 0.5**a * np.exp(0.4 * d.x) for a in (0, 1)]
    risks = [1 - np.exp(-5 * rate) for rate in rates]
    time = rng.exponential(1 / np.where(d.a, rates[1], rates[0]))
    truths = [risk.sum() / (risk / rate).sum() for risk, rate in zip(risks, rates, strict=True)]
    return d.assign(years=np.minimum(time, 5), y=1 * (time < 5)), truths


@pytest.mark.parametrize(
    ("outcome", "treatment", "estimator", "more"),
    [
        ("x", "x", ["om", "ipw", "dr", "tmle"], {}),
        ("z", "x", "dr", {}),
        ("x", "z", "dr", {}),
        ("x", "x", "dr", {"trial": "s ~ x", "weights": "w", "cluster": "site"}),
    ],
)
def test_rates_when_follow_up_ends_at_the_event(outcome, treatment, estimator, more):
    d, truths = follow_up()
    study = cf.Study(d, f"y ~ {outcome}", f"a ~ {treatment}", **RATES, **more)
    for measure, truth in ("rate", truths[1]), ("ratio", truths[1] / truths[0]):
        fit = cf.TreatmentEffect(study, measure=measure, strategy=1, estimator=estimator).fit()
        assert near(fit, truth)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_regressions_of_rates_when_follow_up_ends_at_the_event(estimator):
    d, truths = follow_up()
    study = cf.Study(d, "y ~ x", "a ~ x", **RATES)
    structural = cf.MarginalStructuralModel("~ a", study, estimator=estimator).fit()
    assert near(structural, np.log([truths[0], truths[1] / truths[0]]))
    tailored = cf.TailoredModel("~ x", study, strategy=1, estimator=estimator).fit()
    assert near(tailored, [np.log(0.05), 0.4])


def test_the_weighted_rate_is_events_over_person_time():
    d, _ = follow_up(2000)
    study = cf.Study(d, "y ~ x", "a ~ x", **RATES)
    totals = d[["y", "years"]].mul(study.weights(), axis=0).groupby(d.a).sum()
    rates = cf.TreatmentEffect(study, measure="rate", estimator="ipw").fit().params
    assert_allclose(rates, totals.y / totals.years)


def test_a_rare_exposure_with_a_rare_outcome_is_covered():
    covered = []
    for seed in range(60):
        rng, d = people(2000, confounding=0.5, exposed=-3.6, seed=seed)
        study = cf.Study(d.assign(y=rng.binomial(1, expit(0.5 * d.x - 4))), "y ~ x + z", "a ~ x")
        limits = cf.TreatmentEffect(study, measure="ratio", estimator="dr").fit().conf_int()
        covered.append(limits.iloc[0, 0] <= 1 <= limits.iloc[0, 1])
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("more", [{}, {"trial": "s ~ x", "weights": "w", "cluster": "site"}])
def test_the_sick_leave_one_arm_only(more):
    rng, d = people(20_000)
    event, lost = rng.exponential(5 * np.exp(-d.x)), rng.exponential(5 * np.exp(-d.x * d.a))
    d = d.assign(time=np.minimum(event, lost), event=event < lost)
    study = cf.Study(d, "Surv(time, event) ~ x", "a ~ 1", horizon=2, **more)
    assert near(cf.TreatmentEffect(study).fit(), 0)
    assert not near(cf.TreatmentEffect(study.replace(observed="~ a + x"), estimator="ipw").fit(), 0)


def test_outcomes_missing_by_a_covariate_in_a_three_arm_trial():
    rng, d = people(9000)
    d["a"] = rng.integers(3, size=len(d))
    y = (d.x + rng.normal(size=len(d))).mask(rng.random(len(d)) < expit((d.a - 1) * d.x - 1))
    assert near(cf.TreatmentEffect(cf.Study(d.assign(y=y), "y ~ x", "a ~ 1")).fit(), 0)


def test_an_arm_with_few_gaps_shares_its_coefficients_and_says_so():
    rng, d = people(600)
    y = (d.x + rng.normal(size=600)).mask(rng.random(600) < np.where(d.a, 0.3, 0.01))
    fit = cf.TreatmentEffect(cf.Study(d.assign(y=y), "y ~ x + z", "a ~ 1")).fit()
    assert "share their coefficients" in fit.methods()


def test_a_default_forest_gives_a_propensity_as_good_as_a_logistic_model():
    rng, d = people(1000, confounding=0.6)
    study = cf.Study(d.assign(y=d.a + d.x + rng.normal(size=1000)), "y ~ x + z", "a ~ x + z")
    learned = study.replace(learners={"treatment": RandomForestClassifier(20)})
    plain, fit = (cf.TreatmentEffect(s, estimator="dr").fit() for s in (study, learned))
    assert near(fit, 1)
    assert fit.bse.item() < 1.1 * plain.bse.item()


def test_a_skewed_mean_has_halls_limits():
    rng, d = people(300)
    d["y"] = rng.lognormal(0, 1.5, 300)
    study = cf.Study(d, "y ~ 1", "a ~ 1")
    fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="dr").fit()
    y = d.y[d.a == 1]
    s, t = stats.skew(y) / np.sqrt(len(y)), (y.mean() - fit.conf_int().iloc[0]) / fit.bse.item()
    critical = stats.t.ppf(0.975, fit.estimates.dof[0])
    assert_allclose(t + s * t**2 / 3 + s**2 * t**3 / 27 + s / 6, [critical, -critical], rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ a + x + z"])
def test_the_outcome_models_rate_when_the_frail_leave_early(formula):
    rng, d = people(40_000, confounding=0.6)
    rate = 0.02 * np.exp(d.x + d.z)
    time, risk = rng.exponential(2.0**d.a / rate), 1 - np.exp(-10 * rate)
    study = cf.Study(d.assign(years=np.minimum(time, 10), y=time < 10), formula, "a ~ x", **RATES)
    fit = cf.TreatmentEffect(study, measure="rate", strategy=0, estimator="om").fit()
    assert near(fit, risk.sum() / (risk / rate).sum())


def test_a_regression_that_rests_on_one_row_has_no_intervals():
    rng, d = people(300)
    d = d.assign(y=rng.normal(size=300), w=np.where(d.index == 0, 1e4, 1))
    with pytest.warns(cf.CfstatsWarning, match="no intervals"):
        fit = cf.MarginalStructuralModel("~ a", cf.Study(d, "y ~ x", "a ~ 1", weights="w")).fit()
    assert fit.conf_int().isna().all(axis=None)
