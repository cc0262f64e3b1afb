"""What a calibration plot shows beside its curve, and what every curve does when pooled."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.integrate import trapezoid
from scipy.special import expit, logit

import cfstats as cf

RISK = {"strategy": 1, "estimator": "dr"}
BENEFIT = RISK | {"versus": 0}
KINDS = [
    ("roc_curve", RISK),
    ("calibration_curve", RISK),
    ("decision_curve", RISK),
    ("calibration_curve", BENEFIT),
    ("toc_curve", BENEFIT),
]
VALUES = ["estimate", "se", "lower", "upper"]


def scored(data, asked, y="y", **options):
    """The prediction reads x, which is what the tests impute."""
    study = cf.Study(data, f"{y} ~ x + z", "a ~ x + z", **options)
    if "versus" in asked:
        return cf.Performance(lambda d: -0.1 * expit(d.x), study, **asked).fit()
    return cf.Performance(lambda d: expit(0.8 * d.x), study, metric="auc", **asked).fit()


def imputed(data, column, m=3):
    draws = (data[column].sample(frac=1, random_state=k).to_numpy() for k in range(m))
    return [data.assign(**{column: data[column].where(data.index >= 60, new)}) for new in draws]


@pytest.mark.parametrize("y", ["y", "score"])
def test_grouped_points_are_the_means_of_tenths(messy, y):
    fit = cf.Performance("risk", cf.Study(messy, f"{y} ~ 1", "a ~ 1"), strategy=1, estimator="ipw")
    frame = fit.fit("HC0").calibration_curve().grouped_frame()
    tenths = messy.assign(tenth=pd.qcut(messy.risk, 10)).query("a == 1").groupby("tenth")
    np.testing.assert_allclose(frame["estimate"], tenths[y].mean())
    np.testing.assert_allclose(frame["prediction"], tenths["risk"].mean())
    np.testing.assert_allclose(frame["share"], tenths.size() / messy.a.sum())
    np.testing.assert_allclose(frame["se"], tenths[y].sem(ddof=0), rtol=1e-6)


def test_groups_follow_weights_ties_and_rates(messy):
    study = cf.Study(messy, "y ~ x", "a ~ x", weights="w")
    fit = cf.Performance({"fine": "risk", "two": 0.2 + 0.4 * (messy.x > 1)}, study, **RISK).fit()
    frame = fit.calibration_curve(groups=4).grouped_frame().set_index("model")
    np.testing.assert_allclose(frame.loc["fine", "share"], 0.25, atol=messy.w.max() / messy.w.sum())
    np.testing.assert_allclose(frame.loc["two", "prediction"], [0.2, 0.6])
    with pytest.raises(cf.CfstatsError, match="no grouped points"):
        fit.calibration_curve(groups=0).grouped_frame()
    rates = cf.Study(messy, "count ~ 1", "a ~ 1", offset="log(years)", family="poisson")
    fit = cf.Performance(
        messy.years * np.exp(messy.x / 3), rates, strategy=1, estimator="unadjusted"
    )
    halves = messy.query("a == 1").groupby(messy.x > messy.x.median())[["count", "years"]].sum()
    frame = fit.fit().calibration_curve(groups=2).grouped_frame()
    np.testing.assert_allclose(frame["estimate"], halves["count"] / halves["years"])


def test_gaps_are_those_of_a_spline_fitted_by_statsmodels(messy):
    study, d = cf.Study(messy, "y ~ 1", "a ~ 1"), messy.assign(g=logit(messy.risk)).query("a == 1")
    curves = cf.Performance("risk", study, strategy=1, estimator="ipw").fit().calibration_curve()
    low, *inner, high = np.quantile(logit(messy.risk), [0.05, 0.35, 0.65, 0.95]).tolist()
    spline = f"cr(g, knots={inner}, lower_bound={low}, upper_bound={high})"
    gap = abs(smf.logit(f"y ~ 0 + {spline}", d).fit(disp=0).predict() - d.risk)
    expected = [gap.mean(), np.quantile(gap, 0.9, method="inverted_cdf")]
    np.testing.assert_allclose(curves.gaps()[["mean_gap", "gap_90"]].iloc[0], expected, rtol=1e-6)
    ax = curves.plot()
    assert ax.texts[0].get_text() == "Mean gap {:#.2g}\n90th percentile {:#.2g}".format(*expected)
    heights, edges, _ = ax.patches[0].get_data()
    counts = np.histogram(d.risk, edges)[0]
    np.testing.assert_allclose(heights / heights.max(), counts / counts.max())
    points, frame = next(own for own in ax.lines if own.get_marker() == "o"), curves.grouped_frame()
    np.testing.assert_allclose(points.get_xydata(), frame[["prediction", "estimate"]])


@pytest.mark.parametrize(("kind", "asked"), KINDS)
def test_a_curve_states_its_horizon_and_can_hide_its_band(messy, kind, asked):
    curves = getattr(scored(messy, asked, "Surv(time, event)", horizon=2.5), kind)()
    assert set(curves.summary_frame()["horizon"]) == {2.5} and "by time 2.5" in repr(curves)
    ax = curves.plot()
    assert "horizon 2.5" in " ".join(ax.get_title().split()) and len(ax.collections) == 1
    assert not curves.plot(band=None).collections and not curves.plot(band=False).collections
    with pytest.raises(cf.CfstatsError, match="pointwise"):
        curves.plot(band="simultaneous")


@pytest.mark.parametrize(("kind", "asked"), KINDS[1:])
def test_pooled_points_follow_rubins_rules(messy, kind, asked):
    fits = [scored(data, asked) for data in imputed(messy, "z")]
    pooled, each = getattr(cf.pool(fits), kind)(), [getattr(fit, kind)() for fit in fits]
    for method in ["summary_frame"] + ["grouped_frame"] * (kind == "calibration_curve"):
        frames, found = [getattr(own, method)() for own in each], getattr(pooled, method)()
        values, errors = (np.array([f[c] for f in frames]) for c in ("estimate", "se"))
        variance = np.mean(errors**2, axis=0) + 4 / 3 * values.var(axis=0, ddof=1)
        np.testing.assert_allclose(found["estimate"], values.mean(axis=0), atol=1e-12)
        np.testing.assert_allclose(found["se"], np.sqrt(variance), atol=1e-12)
    assert "Pooled over 3" in repr(pooled) and pooled.plot().lines


def test_a_pooled_decision_curve_is_the_pooled_net_benefit(messy):
    studies = [cf.Study(data, "y ~ x + z", "a ~ x + z") for data in imputed(messy, "risk")]
    asked = {"metric": "net_benefit", "threshold": [0.3, 0.5]} | RISK
    pooled = cf.pool([cf.Performance("risk", study, **asked).fit() for study in studies], dof=40)
    frame = pooled.decision_curve([0.3, 0.5]).summary_frame().query("model == 'risk'")
    np.testing.assert_allclose(frame[VALUES], pooled.summary_frame()[VALUES], rtol=1e-3)


def test_curves_are_pooled_when_the_prediction_is_imputed(messy):
    fits = [scored(data, RISK | {"estimator": "ipw"}) for data in imputed(messy, "x")]
    pooled = cf.pool(fits)
    roc = pooled.roc_curve().summary_frame()
    area = trapezoid(roc["estimate"], roc["false_positive_rate"])
    assert area == pytest.approx(pooled.params.item(), abs=1e-3)
    assert roc[VALUES].notna().all(axis=None) and roc["estimate"].iloc[[0, -1]].tolist() == [0, 1]
    curves, each = pooled.calibration_curve(), [fit.calibration_curve() for fit in fits]
    frame, frames = curves.summary_frame(), [own.summary_frame() for own in each]
    heights = [np.interp(frame["prediction"], f["prediction"], f["estimate"]) for f in frames]
    np.testing.assert_allclose(frame["estimate"], np.mean(heights, axis=0))
    assert curves.gaps()["gap_90"].item() == pytest.approx(
        np.mean([c.gaps()["gap_90"] for c in each])
    )
    assert curves.grouped_frame()["quantile"].tolist() == list(range(1, 11))


def test_pooled_results_compare_models_and_policies(messy):
    models = {"x": lambda d: -0.1 * np.tanh(d.x), "z": lambda d: -0.1 * np.tanh(d.z)}
    studies = [cf.Study(data, "y ~ x + z", "a ~ x + z") for data in imputed(messy, "x")]
    fits = [cf.Performance(models, study, **BENEFIT).fit() for study in studies]
    pooled = cf.pool(fits)
    for method in ("compare", "compare_policies"):
        expected = cf.pool([getattr(fit, method)() for fit in fits]).summary_frame()
        found = getattr(pooled, method)().summary_frame()
        np.testing.assert_allclose(found[VALUES[:2]], expected[VALUES[:2]], rtol=1e-6)
    areas = pooled.summary_frame().query("metric == 'autoc'").set_index("model")["estimate"]
    assert pooled.best(metric="autoc") == areas.idxmax()
    other = cf.Performance(models, studies[0], lower_is_better=False, **BENEFIT).fit()
    with pytest.raises(cf.CfstatsError, match="cannot be pooled"):
        cf.pool([other, fits[1]])
