import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression

import cfstats as cf


def draw(rng, n=400):
    x, z = rng.normal(size=(2, n))
    a, dose = rng.binomial(1, expit(x + z)), x + z + rng.normal(size=n)
    y = a + 0.5 * dose + x + rng.normal(size=n)
    extra = {"fold": np.arange(n) % 4, "site": np.arange(n) % 40, "w": rng.uniform(0.5, 3, n)}
    return pd.DataFrame({"x": x, "z": z, "a": a, "dose": dose, "y": y, "b": 1 * (y > 1)} | extra)


DATA = draw(np.random.default_rng(0))


def model(data=DATA, outcome="y ~ x + z", treatment="a ~ x + z", **options):
    return cf.DoubleML(cf.Study(data, outcome, treatment, **options))


class Chances(RandomForestClassifier):
    def predict(self, x):
        return self.predict_proba(x)[:, 1]


@pytest.mark.parametrize(("y", "a"), [("y", "a"), ("y", "dose"), ("b", "a")])
def test_equals_the_doubleml_package(y, a):
    import doubleml

    def forest(name):
        kind = RandomForestClassifier if name in ("a", "b") else RandomForestRegressor
        return kind(n_estimators=8, min_samples_leaf=10, random_state=1)

    learners = {"outcome": forest(y), "treatment": forest(a)}
    ours = model(DATA, f"{y} ~ x + z", f"{a} ~ x + z", learners=learners, folds="fold").fit("HC0")
    data = doubleml.DoubleMLData(DATA, y, a, ["x", "z"])
    # Before version 0.11 the package takes a classifier's labels for the outcome, not its chances.
    outcome = Chances(**forest(y).get_params()) if y == "b" else forest(y)
    peer = doubleml.DoubleMLPLR(data, outcome, forest(a), draw_sample_splitting=False)
    held = [DATA["fold"] == k for k in range(4)]
    peer.set_sample_splitting([(np.flatnonzero(~h), np.flatnonzero(h)) for h in held])
    peer.fit()
    assert_allclose(ours.params, peer.coef, rtol=1e-10)
    assert_allclose(ours.bse, peer.se, rtol=1e-10)
    assert_allclose(ours.conf_int(), peer.confint(), rtol=1e-10)


def residual(name, family):
    x, out = sm.add_constant(DATA[["x", "z"]]), DATA[name].astype(float)
    for k in range(4):
        held = DATA["fold"] == k
        fit = sm.GLM(DATA[name][~held], x[~held], family, var_weights=DATA["w"][~held]).fit()
        out[held] -= fit.predict(x[held])
    return out


@pytest.mark.parametrize("a", ["a", "dose"])
def test_regressions_weights_and_clusters_equal_statsmodels(a):
    family = sm.families.Binomial() if a == "a" else sm.families.Gaussian()
    last = sm.WLS(residual("y", sm.families.Gaussian()), residual(a, family), weights=DATA["w"])
    options = {"treatment": f"{a} ~ x + z", "folds": "fold", "weights": "w"}
    for ours, theirs in [
        (model(**options).fit("HC0"), last.fit(cov_type="HC0")),
        (
            model(**options, learners={"outcome": LinearRegression()}).fit("HC3"),
            last.fit(cov_type="HC3"),
        ),
        (
            model(**options, cluster="site").fit("HC0"),
            last.fit(cov_type="cluster", cov_kwds={"groups": DATA["site"]}),
        ),
    ]:
        assert_allclose(ours.params, theirs.params, rtol=1e-7)
        assert_allclose(ours.bse, theirs.bse, rtol=1e-7)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-9, 9), st.integers(-9, 9), st.floats(-3, 3))
def test_a_dose_effect_follows_units_and_shifts(dose_power, y_power, shift):
    plain = model(treatment="dose ~ x + z").fit()
    y = (DATA["y"] + shift * DATA["dose"]) * 10.0**y_power
    moved = model(DATA.assign(y=y, dose=DATA["dose"] * 10.0**dose_power), treatment="dose ~ x + z")
    results, scale = moved.fit(), 10.0 ** (dose_power - y_power)
    assert_allclose(results.params * scale, plain.params + shift, atol=1e-8)
    assert_allclose(results.bse * scale, plain.bse, rtol=1e-7)


def test_varying_effects_give_the_variance_weighted_average():
    rng = np.random.default_rng(1)
    g = rng.binomial(1, 0.5, 40_000)
    a = rng.binomial(1, np.where(g, 0.5, 0.1))
    data = pd.DataFrame({"g": g, "a": a, "y": 2 * a * g + g + rng.normal(size=len(g))})
    results = model(data, "y ~ g", "a ~ g").fit()
    assert abs(results.params["a"] - 2 * 0.25 / (0.25 + 0.09)) < 3 * results.bse["a"] < 0.05
    assert "variance-weighted" in results.summary().as_text()


def test_both_models_get_every_covariate_and_neither_the_treatment():
    expected = model().fit().params
    for outcome, treatment in [("y ~ x", "a ~ z"), ("y ~ a * x + C(a):z", "a ~ x + z")]:
        assert_allclose(model(DATA, outcome, treatment).fit().params, expected)
    assert "gained" in model(DATA, "y ~ x", "a ~ z").fit().summary().as_text()
    assert abs(model(DATA, "y ~ x", "a ~ z", augment=False).fit().params - expected).item() > 0.01


def test_labels_and_external_controls():
    expected = model(folds="fold").fit()
    external = model(DATA.assign(s=DATA["a"]), trial="s ~ x + z", folds="fold").fit()
    assert_allclose(external.params, expected.params)
    assert "external controls" in external.summary().as_text()
    named = DATA.assign(a=np.where(DATA["a"], "drug", "usual"))
    assert_allclose(model(named, treated="usual", folds="fold").fit().params, -expected.params)


def test_repeats_seeds_and_workers():
    options = {"learners": RandomForestRegressor(3, min_samples_leaf=20), "folds": 2}
    one, two = (model(**options, repeats=3, seed=1).fit(n_jobs=jobs) for jobs in (1, 2))
    assert one.summary_frame().equals(two.summary_frame())
    assert pickle.loads(pickle.dumps(one)).params.equals(one.params)
    assert not model(repeats=3).fit().params.equals(model().fit().params)
    assert model().fit(seed=2).params.equals(model(seed=2).fit().params)
    assert not model().fit(seed=2).params.equals(model().fit().params)


def test_warnings():
    with pytest.warns(cf.CfstatsWarning, match="1 row with .*'rare'"):
        model(DATA.assign(g=["rare"] + ["usual"] * 399), "y ~ x + z + g").fit()
    with pytest.warns(cf.CfstatsWarning, match="little overlap"):
        model(DATA.assign(dose=DATA["dose"] + 20 * DATA["x"]), treatment="dose ~ x + z").fit()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": DATA["y"].where(DATA["fold"] > 0)}, {}, "missing outcomes, of which there are 100"),
        ({"a": DATA["fold"]}, {}, "4 arms"),
        ({"a": 1}, {}, "one arm"),
        ({"s": DATA["site"] < 20}, {"trial": "s ~ x"}, "two sources"),
        ({}, {"trim": (0.1, 0.9)}, "trim="),
        ({}, {"extra_confounders": "w"}, "extra_confounders="),
        ({}, {"target_means": {"x": 0}}, "target_means="),
        ({}, {"outcome": "b ~ x", "family": "poisson", "offset": "log(w)"}, "offset="),
        ({}, {"outcome": "Surv(w, b) ~ x", "horizon": 2}, "censored"),
        ({}, {"outcome": "y ~ I(a * w)"}, "'w' only inside"),
        ({"dose": 2 * DATA["x"]}, {"treatment": "dose ~ x"}, "predict 'dose' exactly"),
    ],
)
def test_refusals(changes, options, message):
    with pytest.raises(cf.CfstatsError, match=message):
        model(DATA.assign(**changes), **options).fit()


def test_the_bootstrap_is_refused():
    with pytest.raises(cf.CfstatsError, match="bootstrap"):
        model().fit("bootstrap")
