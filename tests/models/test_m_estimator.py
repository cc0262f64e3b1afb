import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from delicatessen import MEstimator as Peer
from delicatessen.estimating_equations import ee_aipw, ee_gformula, ee_ipw, ee_regression
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.models.m_estimator import model as m_estimator

SANDWICHES = ["HC0", "corrected", "HC3"]
RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(size=(200, 2))])
Y = X @ [1, 2, 0] + RNG.normal(size=200) * (1 + X[:, 1] ** 2)
B = 1.0 * (RNG.random(200) < expit(X @ [0, 1, -1]))
W, SITE = RNG.uniform(0.5, 3, 200), np.arange(200) % 20


def linear(beta):
    return X.T * (Y - X @ beta)


def logistic(x, y=B):
    return lambda beta: x.T * (y - expit(x @ beta))


def peer(psi, size):
    model = Peer(lambda theta: psi(theta), init=[0.0] * size)
    model.estimate(deriv_method="exact", tolerance=1e-13)
    return model


@pytest.fixture
def parts(cohort):
    data = cohort.query("s == 0").assign(age=lambda d: (d["age"] - 60) / 10)
    return data, np.column_stack([np.ones(len(data)), data[["age", "smoker"]]])


def test_hc0_equals_delicatessen():
    def psi(theta):
        return ee_regression(theta, X=X, y=B, model="logistic")

    ours, theirs = cf.MEstimator(psi, [0, 0, 0]).fit("HC0"), peer(psi, 3)
    assert_allclose(ours.params, theirs.theta, rtol=1e-7)
    assert_allclose(ours.cov_params(), theirs.variance, rtol=1e-7)


@pytest.mark.parametrize("estimator", ["dr", "ipw", "om"])
def test_treatment_effect_equals_delicatessen(parts, estimator):
    data, w = parts
    y, a = data["y"].to_numpy(), data["a"].to_numpy()
    x, x1, x0 = (np.column_stack([w, w * np.reshape(v, (-1, 1))]) for v in (a, 1, 0))
    psi, size = {
        "dr": (lambda t: ee_aipw(t, y=y, A=a, W=w, X=x, X1=x1, X0=x0), 12),
        "ipw": (lambda t: ee_ipw(t, y=y, A=a, W=w), 6),
        "om": (lambda t: ee_gformula(t, y=y, X=x, X1=x1, X0=x0), 9),
    }[estimator]
    theirs = peer(psi, size)
    study = cf.Study(data, "y ~ age + smoker", "a ~ age + smoker")
    ours = cf.TreatmentEffect(study, estimator=estimator, normalize=False).fit("HC0")
    for results in ours, cf.MEstimator(psi, np.zeros(size)).fit("HC0"):
        assert_allclose(results.params.iloc[0], theirs.theta[0], rtol=1e-6)
        assert_allclose(results.bse.iloc[0], np.sqrt(theirs.variance[0, 0]), rtol=1e-6)


@pytest.mark.parametrize("design", [{}, {"weights": "w"}, {"weights": "w", "cluster": "site"}])
@pytest.mark.parametrize("cov_type", SANDWICHES)
def test_stacking_by_hand_gives_our_models(parts, cov_type, design):
    data, x = parts
    data = data.assign(w=1 + np.arange(len(data)) % 3, site=np.arange(len(data)) % 25)
    y, score, a = (data[name].to_numpy() for name in ("y", "score", "a"))
    arrays = {argument: data[column] for argument, column in design.items()}

    def aipw(t):
        e, m1, m0 = (expit(x @ t[name]) for name in ("e", "m1", "m0"))
        return [
            x.T * (a - e),
            x.T * a * (y - m1),
            x.T * (1 - a) * (y - m0),
            m1 + a / e * (y - m1) - t["risk1"],
            m0 + (1 - a) / (1 - e) * (y - m0) - t["risk0"],
            t["risk1"] / t["risk0"] - t["ratio"],
        ]

    start = dict.fromkeys(["e", "m1", "m0"], np.zeros(3)) | {"risk1": 0.5, "risk0": 0.5, "ratio": 1}
    stacked = cf.MEstimator(aipw, start, **arrays).fit(cov_type)
    study = cf.Study(data, "y ~ age + smoker", "a ~ age + smoker", **design)
    ours = cf.TreatmentEffect(study, estimator="dr", measure="ratio").fit(cov_type)
    assert_allclose(stacked.params["ratio"], ours.params, rtol=1e-7)
    assert_allclose(stacked.bse["ratio"], ours.bse, rtol=1e-6)

    def two_step(t):
        mean, z = x @ t["mu"], x[:, :2]
        return [x.T * a * (score - mean), z.T * (mean - z @ t["beta"])]

    stacked = cf.MEstimator(two_step, {"mu": [0, 0, 0], "beta": [0, 0]}, **arrays).fit(cov_type)
    study = study.replace(outcome="score ~ age + smoker")
    ours = cf.TailoredModel("~ age", study, strategy=1).fit(cov_type)
    assert_allclose(stacked.params.iloc[3:], ours.params, rtol=1e-7)
    assert_allclose(stacked.cov_params().iloc[3:, 3:], ours.cov_params(), rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["HC0", "HC3"])
def test_least_squares_equals_statsmodels(cov_type, monkeypatch):
    monkeypatch.setattr(m_estimator, "HELD_NUMBERS", 9 * 64)  # several blocks of rows
    ours = cf.MEstimator(linear, [0, 0, 0], weights=1000 * W).fit(cov_type)
    theirs = sm.WLS(Y, X, weights=W).fit(cov_type=cov_type)
    assert_allclose(ours.params, theirs.params)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-7)


def test_clustered_hc3_leaves_out_each_cluster():
    ours = cf.MEstimator(linear, [0, 0, 0], cluster=SITE).fit("HC3")
    without = [np.linalg.lstsq(X[g != SITE], Y[g != SITE], rcond=None)[0] for g in range(20)]
    moves = np.array(without) - ours.params.to_numpy()
    assert_allclose(ours.cov_params(), moves.T @ moves * 20 / 19, rtol=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), st.sampled_from(SANDWICHES))
def test_units_do_not_matter(powers, cov_type):
    scale = 10.0 ** np.array(powers)
    plain = cf.MEstimator(logistic(X), [0, 0, 0]).fit(cov_type)
    scaled = cf.MEstimator(logistic(X * scale), [0, 0, 0]).fit(cov_type)
    assert_allclose(scaled.params * scale, plain.params, rtol=1e-7)
    assert_allclose(scaled.bse * scale, plain.bse, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_moments_in_any_unit(size):
    y = size * (Y + 5)

    def psi(t):
        return [y - t[0], (y - t[0]) ** 2 - t[1], math.log(t[1]) - t[2]]

    results = cf.MEstimator(psi, [0, size**2, 0]).fit("HC0")
    error = np.std((y - y.mean()) ** 2) / np.sqrt(200)
    assert_allclose(results.params, [y.mean(), y.var(), np.log(y.var())])
    assert_allclose(results.bse, [y.std() / np.sqrt(200), error, error / y.var()], rtol=1e-6)


def test_a_calendar_year_needs_no_centring():
    plain = cf.MEstimator(logistic(X), [0, 0, 0]).fit()
    shifted = cf.MEstimator(logistic(X + np.array([0, 2000, 0])), [0, 0, 0]).fit()
    assert_allclose(shifted.bse.iloc[1:], plain.bse.iloc[1:], rtol=1e-5)


def test_a_distant_start_converges():
    counts = np.random.default_rng(1).poisson(np.exp(X @ [8, 0.5, 0]))
    ours = cf.MEstimator(lambda b: X.T * (counts - np.exp(X @ b)), [0, 0, 0]).fit("HC0")
    theirs = sm.GLM(counts, X, sm.families.Poisson()).fit(cov_type="HC0")
    assert_allclose(ours.params, theirs.params, rtol=1e-6)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-5)


def test_bootstrap_is_seeded_and_near_the_sandwich():
    model = cf.MEstimator(logistic(X), [0, 0, 0], weights=W)
    one, two = (model.fit("bootstrap", n_boot=300, seed=1, n_jobs=jobs) for jobs in (1, 2))
    assert one.bse.equals(two.bse)
    assert_allclose(one.bse, model.fit().bse, rtol=0.15)


def test_bootstrap_resamples_clusters_and_counts_failures():
    y = SITE + Y / 100
    model = cf.MEstimator(lambda t: y - t, 0, cluster=SITE)
    assert_allclose(model.fit("bootstrap", seed=1).bse, model.fit("HC0").bse, rtol=0.1)
    x = np.column_stack([X, np.arange(200) < 2])
    with pytest.warns(cf.CfstatsWarning, match="replicates failed"):
        cf.MEstimator(lambda b: x.T * (Y - x @ b), np.zeros(4)).fit("bootstrap", n_boot=40, seed=1)


def test_names_layouts_and_pickling():
    expected = cf.MEstimator(linear, [0, 0, 0], names=["a", "b", "c"]).fit()
    start = pd.Series(0.0, ["a", "b", "c"])
    for psi in (
        lambda t: linear(t).T,
        lambda t: pd.DataFrame(linear(t[["a", "b", "c"]]).T),
        lambda t: list(linear(np.array([t["a"], t[1], *t[2:]]))),
    ):
        results = pickle.loads(pickle.dumps(cf.MEstimator(psi, start).fit()))
        pd.testing.assert_frame_equal(results.summary_frame(), expected.summary_frame())
    assert "M-estimation" in expected.summary().as_text()
    assert_allclose(expected.t_test("b = 0").pvalue, expected.pvalues["b"])


def test_rows_with_no_weight_are_left_out_and_counted():
    y = np.where(SITE == 0, np.nan, Y)
    with pytest.warns(cf.CfstatsWarning, match="Left out 10 of 200 rows"):
        results = cf.MEstimator(lambda t: y - t, 0, weights=SITE > 0).fit()
    assert results.nobs == 190
    assert_allclose(results.params, np.nanmean(y))


@pytest.mark.parametrize(
    ("psi", "start", "options", "message"),
    [
        (linear, [0, 0, 0], {"names": ["a", "a", "b"]}, "distinct names"),
        (linear, [0, 0, np.nan], {}, "finite number"),
        (linear, [0, 0, 0], {"weights": -W}, "positive"),
        (linear, [0, 0, 0], {"cluster": SITE[1:]}, "each of psi's 200 rows"),
        (linear, [0, 0, 0], {"clusters": SITE}, "Did you mean 'cluster'"),
        (lambda t: linear(t)[:2], [0, 0, 0], {}, r"shape \(2, 200\)"),
        (lambda t: linear(t).sum(axis=1), [0, 0, 0], {}, "not the sum"),
        (lambda t: [Y - t[0], Y[1:] - t[1]], [0, 0], {}, "equally long"),
        (lambda t: Y - t["man"], {"mean": 0}, {}, "Did you mean 'mean'"),
        (lambda t: Y / t - 1, {"mean": 0}, {}, "infinite in 200 rows.*'mean'"),
        (lambda t: 0.5 - (t >= Y), {"median": 0}, {}, "no slope in 'median'"),
        (lambda t: [Y - t[0], Y - t[0]], {"a": 0, "b": 0}, {}, "no slope in 'b'"),
        (logistic(X[:, [0, 1, 1]]), {"a": 0, "b": 0, "c": 0}, {}, "singular.* 'b', 'c'"),
        (lambda t: Y**2 + t**2, {"a": 1}, {}, "did not converge in 'a'"),
        (logistic(X, 1.0 * (X[:, 1] > 0)), [0, 0, 0], {}, "separat"),
        (logistic(np.column_stack([X, B * (SITE == 1)])), [0] * 4, {}, r"theta\[3\].*separat"),
    ],
)
def test_refusals(psi, start, options, message):
    with pytest.raises(cf.CfstatsError, match=message):
        cf.MEstimator(psi, start, **options).fit()
