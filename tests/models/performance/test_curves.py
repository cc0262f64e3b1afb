import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

import cfstats as cf
from cfstats.models.performance.curves import tracing

ONE = {"strategy": 1, "analysis": "joint", "estimator": "dr"}
VALUES = ["estimate", "se", "lower", "upper"]
KINDS = ["roc_curve", "calibration_curve", "decision_curve"]


def areas(fit):
    frame = fit.roc_curve().summary_frame()
    curves = frame.groupby(list(frame.columns[:-6]), sort=False)
    return [trapezoid(c["estimate"], c["false_positive_rate"]) for _, c in curves]


def test_the_area_under_each_roc_curve_is_its_auc(make_study):
    models = {"tied": lambda d: d.risk.round(1), "by arm": lambda d: d.risk - 0.1 * d.a}
    asked = {"strategy": [0, cf.Strategy("age / 100")], "analysis": "joint", "by": "smoker"}
    fit = cf.Performance(models, make_study(), metric="auc", **asked).fit()
    np.testing.assert_allclose(areas(fit), fit.params, rtol=1e-10)


@pytest.mark.parametrize(("repeats", "tolerance"), [(3, 1e-10), (2, 1e-3)])
def test_roc_curve_over_repeats(make_study, repeats, tolerance):
    learner = LogisticRegression(solver="newton-cholesky")
    study = make_study(learners={"outcome": learner}, repeats=repeats, folds=2)
    fit = cf.Performance("risk", study, metric="auc", **ONE | {"estimator": ["om", "dr"]}).fit()
    np.testing.assert_allclose(areas(fit), fit.params, atol=tolerance)
    for kind in KINDS[::2]:
        frame = getattr(fit, kind)().summary_frame()
        assert frame["se"][frame["estimator"] == "dr"].notna().all()
        assert frame["se"][(frame["estimator"] == "om") & (frame["estimate"] != 0)].isna().all()


def test_roc_points_equal_scikit_learns(cohort):
    study, d = cf.Study(cohort, "y ~ age", "a ~ 1"), cohort[cohort.a == 1]
    frame = (
        cf.Performance("risk", study, strategy=1, estimator="ipw").fit().roc_curve().summary_frame()
    )
    expected = roc_curve(d.y, d.risk, drop_intermediate=False)
    np.testing.assert_allclose(frame[["false_positive_rate", "estimate", "threshold"]].T, expected)


def test_roc_errors_equal_the_binormal_formula():
    rng, n = np.random.default_rng(0), 40_000
    y = np.arange(n) % 2
    d = pd.DataFrame({"y": y, "a": np.arange(n) // 2 % 2, "g": y + rng.normal(size=n)})
    fit = cf.Performance(
        "g", cf.Study(d, "y ~ 1", "a ~ 1"), metric="auc", strategy=1, estimator="ipw"
    )
    frame = fit.fit().roc_curve().summary_frame().query("0.1 < false_positive_rate < 0.7")
    x, height, slope = frame.false_positive_rate, frame.estimate, np.exp(frame.threshold - 0.5)
    exact = np.sqrt((height * (1 - height) + slope**2 * x * (1 - x)) / (n / 4))
    np.testing.assert_allclose(frame["se"], exact, rtol=0.15)


@pytest.mark.parametrize("cov_type", ["corrected", "HC0", "bootstrap"])
def test_decision_curve_is_net_benefit_with_the_fits_errors(make_study, cov_type):
    study, cuts = make_study(), [0.2, 0.5]
    fit = cf.Performance("risk", study, metric="net_benefit", threshold=cuts, **ONE)
    fit = fit.fit(cov_type, n_boot=30)
    frame = fit.decision_curve(cuts).summary_frame().set_index("model")
    np.testing.assert_allclose(frame.loc["risk", VALUES], fit.summary_frame()[VALUES])
    assert not frame.loc["treat none", VALUES].to_numpy().any()


def test_treat_all_is_the_net_benefit_of_flagging_everyone(make_study):
    study, cuts = make_study(augment=False), [0.2, 0.5]
    everyone = cf.Performance(1.0, study, metric="net_benefit", threshold=cuts, **ONE).fit()
    frame = cf.Performance("risk", study, **ONE).fit().decision_curve(cuts).summary_frame()
    np.testing.assert_allclose(
        frame[frame.model == "treat all"][VALUES], everyone.summary_frame()[VALUES]
    )


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
@pytest.mark.parametrize(
    ("y", "g", "scale", "family"),
    [
        ("y", "risk", logit, None),
        ("score", "guess", np.positive, None),
        ("n", "m", np.log, "poisson"),
    ],
)
def test_calibration_curve_is_a_tailored_spline(cohort, make_study, estimator, y, g, scale, family):
    d = cohort.assign(n=(cohort.score / 10).round(), m=cohort.guess / 10)
    d["x"] = scale(d[g])
    # The outcome formula is far from explaining the prediction, so both gain the whole spline.
    study = make_study(d, outcome=f"{y} ~ bmi", family=family)
    asked = ONE | {"estimator": estimator}
    frame = cf.Performance(g, study, **asked).fit().calibration_curve().summary_frame()
    knots = np.quantile(d.x[d.s == 0], [0.05, 0.35, 0.65, 0.95]).tolist()
    model = cf.TailoredModel(f"~ rcs(x, {knots})", study, **asked).fit()
    expected = model.get_prediction(pd.DataFrame({"x": scale(frame.prediction)})).summary_frame()
    np.testing.assert_allclose(frame[VALUES[:2]], expected[VALUES[:2]], rtol=1e-5)


def test_calibration_curve_finds_a_bend_that_the_outcome_formula_lacks():
    rng, n = np.random.default_rng(0), 20_000
    x = rng.uniform(-2, 2, n)
    d = pd.DataFrame({"x": x, "a": rng.binomial(1, expit(x / 2)), "g": expit(x)})
    d["y"] = rng.binomial(1, expit(x + 0.4 * x**2 - 1))
    fit = cf.Performance("g", cf.Study(d, "y ~ x", "a ~ x"), strategy=1).fit()
    frame = fit.calibration_curve().summary_frame()
    at = logit(frame.prediction)
    assert (np.abs(frame.estimate - expit(at + 0.4 * at**2 - 1)) < 0.04).all()


def test_a_prediction_with_few_values_gets_a_mean_for_each(cohort):
    d = cohort.assign(g=cohort.stage.map({"I": 0.0, "II": 0.4, "III": 1.0}))
    fit = cf.Performance("g", cf.Study(d, "y ~ age", "a ~ 1"), strategy=1, estimator="ipw").fit()
    frame, expected = fit.calibration_curve().summary_frame(), d[d.a == 1].groupby("g").y.mean()
    np.testing.assert_allclose(frame[["prediction", "estimate"]], expected.reset_index())


def test_a_calibration_curve_that_cannot_be_fitted_is_named(cohort):
    d = cohort.assign(g=0.2 + 0.2 * cohort.smoker, y=cohort.y * cohort.a)
    fit = cf.Performance("g", cf.Study(d, "y ~ age", "a ~ 1"), estimator="ipw").fit()
    with pytest.warns(cf.CfstatsWarning, match=r"left out\. For 'g' under 0"):
        assert fit.calibration_curve().summary_frame()["strategy"].unique().tolist() == [1]
    with pytest.raises(cf.CfstatsError, match="no calibration curve"):
        fit.calibration_curve(strategy=0)


@pytest.mark.parametrize("kind", KINDS)
def test_curves_at_each_horizon_whatever_the_chunks(cohort, make_study, kind, monkeypatch):
    d = cohort.assign(time=cohort.score, site=cohort.index % 40, event=1 * (cohort.index % 4 > 0))
    study = make_study(d, y="Surv(time, event)", horizon=[48, 52], cluster="site", observed="~ 1")
    fit = cf.Performance("risk", study, metric=["brier", "auc"], **ONE).fit()
    curves = getattr(fit, kind)()
    frame = curves.summary_frame()
    assert frame["horizon"].unique().tolist() == [48, 52]
    assert frame.columns[-4:].tolist() == VALUES
    assert frame.estimate.between(frame.lower, frame.upper).all()
    monkeypatch.setattr(tracing, "HELD_NUMBERS", 300)
    pd.testing.assert_frame_equal(getattr(fit, kind)().summary_frame(), frame)
    assert pickle.loads(pickle.dumps(curves)).summary_frame().equals(frame)


def test_plots_say_what_they_show(make_study):
    fit = cf.Performance("risk", make_study()).fit()

    def shown(ax):
        words = ax.get_title(), ax.get_legend_handles_labels()[1]
        plt.close(ax.figure)
        return words

    roc = fit.roc_curve()
    assert len(roc.curves) == 18
    assert shown(roc.plot()) == ("a = 1, doubly robust", ["Observational", "Transport", "Joint"])
    ax = roc.plot(analysis="joint", estimator=["om", "aipw"], labels={1: "Drug", "dr": "AIPW"})
    assert shown(ax) == ("Drug, joint analysis", ["Outcome model", "AIPW"])
    decision = fit.decision_curve([0.1, 0.3])
    title, legend = shown(decision.plot(model="risk"))
    assert title.startswith("a = 0") and legend == ["risk", "treat all", "treat none"]
    with pytest.raises(cf.CfstatsError, match=r"no analysis='trial'\. Choose from"):
        roc.plot(analysis="trial")
    with pytest.raises(cf.CfstatsError, match="Did you mean 'analysis'"):
        fit.roc_curve(analyses="joint")


def test_curves_refuse_what_has_no_meaning(make_study):
    continuous = cf.Performance("guess", make_study(y="score"), **ONE).fit()
    ranked = cf.Performance("age", make_study(), metric="auc", **ONE).fit()
    for call, words in [
        (continuous.roc_curve, "0/1 outcome"),
        (continuous.decision_curve, "0/1 outcome"),
        (ranked.calibration_curve, "outside"),
        (ranked.decision_curve, "outside"),
        (lambda: continuous.calibration_curve(knots=2), "at least 3"),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            call()
