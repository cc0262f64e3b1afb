import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def simulate(seed, n=1000, linear=0.0, curved=0.0, shared_curve=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    s = rng.binomial(1, expit(x))
    a = rng.binomial(1, np.where(s, 0.5, expit(x)))
    y = x + a + shared_curve * x**2 + s * (linear * x + curved * (x**2 - 1)) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "s": s, "a": a, "y": y})


def study_of(data, **options):
    return cf.Study(data, "y ~ x", "a ~ x", "s ~ x", **options)


def test_is_the_wald_test_of_weighted_coefficients():
    d = simulate(0, 40_000, linear=0.08)
    rows = d.query("a == 1")
    trial = smf.logit("s ~ x", d).fit(disp=0).predict(rows)
    cohort = (1 - trial) * smf.logit("a ~ x", d.query("s == 0")).fit(disp=0).predict(rows)
    p = trial / 2 / (trial / 2 + cohort)
    fit = smf.wls("y ~ x * s", rows, weights=(rows["s"] - p).abs()).fit(cov_type="HC0")
    theirs = fit.wald_test("s = 0, x:s = 0", scalar=True).statistic
    ours = study_of(d, trial_treatment=0.5).test_agreement(strategy=1)
    assert ours.df == 2 and ours.statistic == pytest.approx(theirs, rel=0.02)


def test_covariate_shift_is_not_disagreement():
    p = [study_of(simulate(seed, shared_curve=0.5)).test_agreement().pvalue for seed in range(100)]
    assert np.mean(np.array(p) < 0.05) <= 0.12 and 0.4 < np.mean(p) < 0.6


def test_power():
    assert study_of(simulate(0, linear=0.6)).test_agreement().pvalue < 0.001
    curved = study_of(simulate(0, 3000, curved=0.3))
    assert curved.test_agreement(method="sieve").pvalue < min(1e-4, curved.test_agreement().pvalue)


def test_extra_confounders_are_adjusted_for():
    d, rng = simulate(0, 4000), np.random.default_rng(1)
    u = rng.normal(size=len(d))
    d["a"] = np.where(d["s"], d["a"], rng.binomial(1, expit(u)))
    d = d.assign(y=d["x"] + u + rng.normal(size=len(d)), u=np.where(d["s"], np.nan, u))
    assert study_of(d).test_agreement().pvalue < 1e-6
    assert study_of(d, extra_confounders="u").test_agreement().pvalue > 0.01


@pytest.mark.parametrize("method", ["wald", "sieve"])
def test_order_and_units_change_nothing(make_study, cohort, method):
    data = cohort.assign(w=1 + cohort["smoker"])
    expected = make_study(data, weights="w").test_agreement("risk", method=method)
    other = data.assign(w=1000 * data["w"], age=1e9 * data["age"]).sample(frac=1, random_state=0)
    found = make_study(other, weights="w").test_agreement(
        "risk", lambda y, g: (y - g) ** 2, method=method
    )
    assert found.statistic == pytest.approx(expected.statistic, rel=1e-6)
    assert "brier" in repr(pickle.loads(pickle.dumps(expected)))


def test_other_designs(make_study, cohort):
    rng = np.random.default_rng(0)
    data = cohort.assign(time=rng.exponential(2, len(cohort)), site=cohort.index % 60)
    data["g"] = np.where((data["s"] == 1) & (data["age"] > 65), "z", "b")
    timed = make_study(data, outcome="Surv(time, y) ~ age", horizon=[1, 2], cluster="site")
    assert timed.test_agreement().df == 8
    assert make_study(data, outcome="y ~ a * age").test_agreement().df == 4
    assert make_study(data, outcome="y ~ g", trial="s ~ g").test_agreement().df == 2
    rule = make_study(data).test_agreement(strategy=cf.Strategy("age > 60")).summary_frame()
    assert rule["trial_rows"].iloc[1] == len(data.query("s == 1 and a == 1 and age > 60"))
    assert len(make_study(cohort.query("s >= a")).test_agreement().summary_frame()) == 1


def test_refusals(make_study, cohort):
    few = make_study(cohort.assign(site=cohort.index % 8), cluster="site")
    for call, message in [
        (cf.Study(cohort, "y ~ age", "a ~ age").test_agreement, "one source"),
        (make_study(cohort.query("s == a")).test_agreement, "both sources"),
        (make_study(trim=(0.1, 0.9)).test_agreement, "trim="),
        (few.test_agreement, "8 clusters"),
        (lambda: make_study().test_agreement("risk", "auc"), "auc"),
        (lambda: make_study().test_agreement(metric="brier"), "prediction="),
        (lambda: make_study().test_agreement(method="seive"), "'sieve'"),
    ]:
        with pytest.raises(cf.CfstatsError, match=message):
            call()
