import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics as sk

import cfstats as cf
from cfstats.models.performance.metrics import METRICS

UNTIMED = [name for name, metric in METRICS.items() if not metric.timed]
CONTINUOUS = [name for name, metric in METRICS.items() if not metric.binary]


def estimates(prediction, study, **options):
    frame = cf.Performance(prediction, study, **options).fit().summary_frame()
    return dict(zip(frame["metric"], frame["estimate"], strict=True))


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    s = rng.binomial(1, expit(0.4 * x))
    a = rng.binomial(1, np.where(s, 0.5, expit(0.3 + 0.4 * x - 0.3 * z)))
    event, lost = rng.exponential(np.exp(0.5 - 0.6 * x - 0.3 * z)), rng.exponential(4, n)
    d = pd.DataFrame({"x": x, "z": z, "s": s, "a": a, "risk": expit(-0.4 + 0.8 * x)})
    return d.assign(
        y=rng.binomial(1, expit(-0.3 + x + 0.5 * z - 0.3 * a)),
        score=5 + a + x + z + rng.normal(size=n),
        guess=5.5 + 0.8 * x,
        time=np.minimum(event, lost),
        event=1 * (event < lost),
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_binary_metrics_equal_the_peers_with_ties(cohort, weights):
    d = cohort.assign(g=cohort.risk.round(1).clip(0.1, 0.9), w=1 + cohort.age % 3)
    study = cf.Study(d, "y ~ age", "a ~ 1", weights=weights)
    found = estimates("g", study, metric=UNTIMED, strategy=1, estimator="ipw", threshold=0.3)
    d = d[d.a == 1]
    y, g, flag, w = d.y, d.g, d.g >= 0.3, d.w if weights else np.ones(len(d))
    by = {"sample_weight": w}
    (_, fp), (_, tp) = sk.confusion_matrix(y, flag, **by)
    glm = {"family": sm.families.Binomial(), "var_weights": w}
    expected = {
        "brier": sk.brier_score_loss(y, g, **by),
        "mse": sk.mean_squared_error(y, g, **by),
        "rmse": sk.root_mean_squared_error(y, g, **by),
        "mae": sk.mean_absolute_error(y, g, **by),
        "log_loss": sk.log_loss(y, g, **by),
        "scaled_brier": sk.r2_score(y, g, **by),
        "r2": sk.r2_score(y, g, **by),
        "auc": sk.roc_auc_score(y, g, **by),
        "sensitivity": sk.recall_score(y, flag, **by),
        "specificity": sk.recall_score(y, flag, pos_label=0, **by),
        "ppv": sk.precision_score(y, flag, **by),
        "npv": sk.precision_score(y, flag, pos_label=0, **by),
        "net_benefit": (tp - fp * 3 / 7) / w.sum(),
        "oe_ratio": (w @ y) / (w @ g),
        "calibration_intercept": sm.GLM(y, y * 0 + 1, offset=logit(g), **glm).fit().params.iloc[0],
        "calibration_slope": sm.GLM(y, sm.add_constant(logit(g)), **glm).fit().params.iloc[1],
    }
    assert found == pytest.approx(expected, rel=1e-7)


def test_continuous_and_count_metrics_equal_the_peers(cohort):
    d = cohort.assign(n=(cohort.score / 10).round())
    asked = {"metric": CONTINUOUS, "strategy": 1, "estimator": "ipw"}
    found = estimates("guess", cf.Study(d, "score ~ age", "a ~ 1"), **asked)
    counts = estimates(d.guess / 9, cf.Study(d, "n ~ age", "a ~ 1", family="poisson"), **asked)
    y, g, n = (d[c][d.a == 1] for c in ("score", "guess", "n"))
    expected = {
        "mse": sk.mean_squared_error(y, g),
        "rmse": sk.root_mean_squared_error(y, g),
        "mae": sk.mean_absolute_error(y, g),
        "r2": sk.r2_score(y, g),
        "oe_ratio": y.mean() / g.mean(),
        "calibration_intercept": (y - g).mean(),
        "calibration_slope": np.polyfit(g, y, 1)[0],
    }
    assert found == pytest.approx(expected, rel=1e-8)
    poisson = sm.GLM(n, sm.add_constant(np.log(g / 9)), sm.families.Poisson()).fit()
    assert counts["calibration_slope"] == pytest.approx(poisson.params.iloc[1], rel=1e-7)
    assert counts["calibration_intercept"] == pytest.approx(np.log(n.sum() / (g / 9).sum()))


def test_doubly_robust_auc_is_the_sum_over_pairs(cohort):
    d = cohort
    study = cf.Study(d, "y ~ age + bmi", "a ~ age", augment=False)

    def predict(frame):
        return (frame.risk * (1 - 0.3 * frame.a)).round(1)

    strategy = cf.Strategy("age / 100")
    found = estimates(predict, study, metric="auc", strategy=strategy, estimator="dr")["auc"]
    e = sm.Logit(d.a, sm.add_constant(d.age)).fit(disp=0).predict()
    x, cases, others, g = sm.add_constant(d[["age", "bmi"]]), [], [], []
    for arm, chance, share in ((0, 1 - e, 1 - d.age / 100), (1, e, d.age / 100)):
        mu = sm.Logit(d.y[d.a == arm], x[d.a == arm]).fit(disp=0).predict(x)
        value = mu + (d.a == arm) / chance * (d.y - mu)
        cases += list(share * value)
        others += list(share * (1 - value))
        g += list(predict(d.assign(a=arm)))
    wins = (np.sign(np.subtract.outer(g, g)) + 1) / 2
    assert found == pytest.approx(cases @ wins @ others / sum(cases) / sum(others), rel=1e-8)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(1, 12))
def test_auc_depends_only_on_order(seed, levels):
    d = simulate(120, seed)
    g = np.ceil(d.risk * levels)
    study = cf.Study(d, "y ~ x", "a ~ x")
    options = {"metric": "auc", "strategy": 1, "estimator": "ipw"}
    auc = estimates(g, study, **options)["auc"]
    assert estimates(np.exp(g), study, **options)["auc"] == pytest.approx(auc)
    assert estimates(-g, study, **options)["auc"] == pytest.approx(1 - auc)


@pytest.mark.parametrize("outcome", ["y", "score", "Surv(time, event)"])
def test_sandwich_errors_are_near_the_bootstraps(outcome):
    horizon = 1 if "Surv" in outcome else None
    study = cf.Study(simulate(3000, 1), f"{outcome} ~ x + z", "a ~ x + z", "s ~ x", horizon=horizon)
    asked = {
        "prediction": "risk",
        "metric": list(METRICS) if horizon else UNTIMED,
        "threshold": 0.4,
    }
    if outcome == "score":
        asked = {"prediction": "guess", "metric": CONTINUOUS}
    model = cf.Performance(study=study, strategy=1, analysis="transport", **asked)
    ratio = model.fit().bse / model.fit("bootstrap", n_boot=400, seed=1, n_jobs=1).bse
    assert ratio.between(0.85, 1.15).all(), ratio.sort_values()


def test_transported_absolute_error_finds_the_truth():
    d = simulate(30_000, 2)
    target = d[d.s == 0]
    gap = 6 + target.x + target.z - target.guess  # the error is normal about this, with an SD of 1
    truth = np.mean(2 * norm.pdf(gap) + gap * (2 * norm.cdf(gap) - 1))
    study = cf.Study(d, "score ~ x + z", "a ~ x + z", "s ~ x")
    fit = cf.Performance("guess", study, metric="mae", strategy=1, analysis="transport").fit()
    assert (np.abs(fit.params - truth) < 3 * fit.bse).all()
    assert (fit.bse < 0.015 * truth).all()
