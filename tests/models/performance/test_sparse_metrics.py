"""Metrics and curves where few events, or none, stand behind them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm
from statsmodels.stats.proportion import proportion_confint

import cfstats as cf

Z = norm.ppf(0.975)
pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def ladder(events):
    """Forty rows in each arm in order of risk, with events in these treated ones."""
    d = pd.DataFrame({"g": np.tile(np.linspace(0.01, 0.4, 40), 2), "a": np.repeat([1, 0], 40)})
    return cf.Study(d.assign(y=1 * d.index.isin([*events, 50, 70])), "y ~ 1", "a ~ 1")


def simulate(n, seed, baseline):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    d = pd.DataFrame({"x": x, "a": rng.binomial(1, expit(0.5 * x)), "g": expit(baseline + x)})
    return d.assign(y=rng.binomial(1, d.g))


@pytest.mark.parametrize("cov_type", ["corrected", "bootstrap"])
def test_a_perfect_classifier_has_wilsons_limits(cov_type):
    asked = {"metric": ["auc", "sensitivity", "specificity", "ppv", "npv"], "threshold": 0.305}
    model = cf.Performance("g", ladder(range(30, 40)), strategy=1, estimator="ipw", **asked)
    frame = model.fit(cov_type, n_boot=50).summary_frame()
    rows = np.array([10, 10, 30, 10, 30])
    np.testing.assert_allclose(frame[["estimate", "upper"]], 1)
    np.testing.assert_allclose(frame.lower, proportion_confint(rows, rows, method="wilson")[0])


def test_no_events_leave_an_upper_limit():
    fit = cf.Performance("g", ladder([]), metric="oe_ratio", strategy=1).fit()
    np.testing.assert_allclose(fit.conf_int(), [[0, Z**2 / (40 * 0.205)]] * 3, atol=1e-6, rtol=0.06)
    assert (fit.pvalues < 0.05).all()
    with pytest.raises(cf.CfstatsError, match='Use metric="oe_ratio"'):
        cf.Performance("g", ladder([]), metric="calibration_slope", strategy=1).fit()


def test_a_separated_calibration_slope_is_firths():
    fit = cf.Performance(
        "g", ladder([38, 39]), metric="calibration_slope", strategy=1, estimator="ipw"
    ).fit()
    x, y = np.c_[np.ones(40), logit(np.linspace(0.01, 0.4, 40))], np.arange(40) >= 38
    beta = np.zeros(2)
    for _ in range(2000):
        p = expit(x @ beta)
        bread = np.linalg.inv((x.T * p * (1 - p)) @ x)
        leverage = p * (1 - p) * np.sum(x @ bread * x, axis=1)
        beta += 0.2 * bread @ x.T @ (y - p + leverage * (0.5 - p))
    assert fit.params.iloc[0] == pytest.approx(beta[1], rel=1e-4)
    assert "Firth" in fit.methods()


def test_four_events_are_enough_for_an_honest_slope():
    covered = []
    for seed in range(100):
        if (d := simulate(200, seed, -4.2)).query("a == 1").y.any():
            study = cf.Study(d, "y ~ x", "a ~ x")
            model = cf.Performance("g", study, metric="calibration_slope", strategy=1)
            covered.append(model.fit().pvalues > 0.05)
    assert (np.mean(covered, axis=0) >= 0.93).all()


def test_the_low_end_of_a_calibration_curve_is_covered():
    covered = []
    for seed in range(100):
        study = cf.Study(simulate(800, seed, -1.5), "y ~ x", "a ~ x")
        fit = cf.Performance("g", study, strategy=1, estimator="ipw").fit()
        (curve,) = fit.calibration_curve().curves
        lower, upper = curve.limits(0.05)
        covered.append(lower[0] <= curve.points["prediction"][0] <= upper[0])
    assert np.mean(covered) >= 0.9


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.floats(-3.5, 0))
def test_no_band_is_empty_and_each_test_follows_its_interval(seed, baseline):
    d = simulate(150, seed, baseline)
    d.loc[d.g[d.a == 1].idxmax(), "y"] = 1
    metrics = ["auc", "oe_ratio", "calibration_intercept", "calibration_slope", "net_benefit"]
    study = cf.Study(d, "y ~ x", "a ~ x")
    fit = cf.Performance("g", study, metric=metrics, threshold=[0.1, 0.99], strategy=1).fit()
    frame, nulls = fit.summary_frame(), np.array([scale.null for scale in fit.scales])
    assert ((frame.pvalue < 0.05) == ((frame.lower > nulls) | (frame.upper < nulls))).all()
    curves = [fit.roc_curve(), fit.calibration_curve(), fit.decision_curve([0.01, 0.5, 0.99])]
    frame = pd.concat([frame, *(curve.summary_frame() for curve in curves)])
    assert (frame.upper - frame.lower > 1e-6)[frame.model != "treat none"].all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_thresholds_are_read_as_they_were_typed(dtype):
    d = simulate(400, 1, -1).assign(g=lambda d: d.g.round(1).astype(dtype))
    typed, made = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7], np.arange(0.1, 0.75, 0.1).astype(dtype)
    asked = {"metric": "sensitivity", "strategy": 1, "estimator": "ipw"}
    fit = cf.Performance("g", cf.Study(d, "y ~ x", "a ~ 1"), threshold=made, **asked).fit()
    tenths = (10 * d.g[(d.a == 1) & (d.y == 1)]).round()
    np.testing.assert_allclose(fit.params, [np.mean(tenths >= k) for k in range(1, 8)])
    assert fit.summary_frame().threshold.tolist() == typed
    first, second = (fit.decision_curve(cuts).summary_frame() for cuts in (made, typed))
    pd.testing.assert_frame_equal(first, second)


def test_a_true_rate_is_calibrated_when_follow_up_ends_at_the_event():
    rng, n = np.random.default_rng(0), 20_000
    x = rng.normal(size=n)
    a = rng.binomial(1, expit(0.5 * x))
    time = rng.exponential(1 / (rate := 0.1 * np.exp(0.5 * x)) * (1 + a))
    d = pd.DataFrame({"x": x, "a": a, "y": 1 * (time < 5), "years": np.minimum(time, 5)})
    study = cf.Study(d, "y ~ x", "a ~ x", family="poisson", offset="log(years)")
    metrics = ["oe_ratio", "calibration_intercept", "calibration_slope"]
    fit = cf.Performance(rate * d.years, study, metric=metrics, strategy=0).fit()
    assert (np.abs(fit.params - np.repeat([1, 0, 1], 3)) < 3 * fit.bse).all()
    assert (fit.bse < 0.05).all()
    curve = fit.calibration_curve().summary_frame()
    assert (np.abs(curve.estimate - curve.prediction) < 3 * curve.se).all()
    assert (curve.se < 0.15 * curve.prediction).all()
