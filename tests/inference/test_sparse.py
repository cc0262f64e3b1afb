"""A sparse design gives the numbers of a dense one, and is never made dense."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csc_array
from scipy.special import expit

import cfstats as cf
from cfstats.design import Formula
from cfstats.fits.terms import Terms
from cfstats.inference import stages
from cfstats.inference.linear.information import Information
from cfstats.inference.linear.matrix import EVERY_ROW, Matrix
from cfstats.inference.linear.sparse import Shared, indicators
from cfstats.inference.linear.sparse_basis import SparseBasis

CODES = " + ".join(f"d{j}" for j in range(12))
RIGHT = f"x + clinic + {CODES}"


def claims(n=2400, levels=12, seed=0):
    """Simulated patients in clinics of unequal size, with diagnosis codes."""
    rng = np.random.default_rng(seed)
    clinic = rng.choice(levels, n, p=(share := np.linspace(1, 3, levels)) / share.sum())
    codes = rng.random((12, n)) < 0.08
    d = pd.DataFrame({f"d{j}": own if j % 2 else own.astype("int8") for j, own in enumerate(codes)})
    d["x"], d["clinic"] = rng.standard_normal(n), [f"c{j:04}" for j in clinic]
    risk = 0.5 * d.x + rng.normal(0, 0.3, levels)[clinic] + rng.normal(0, 0.3, 12) @ codes
    d["s"], d["a"] = rng.binomial(1, expit(0.3 * risk)), rng.binomial(1, expit(0.5 * risk))
    d["y"], d["z"] = rng.binomial(1, expit(risk - 0.4 * d.a)), risk + d.a + rng.standard_normal(n)
    d["years"], d["arm"] = rng.uniform(0.5, 2, n), rng.integers(3, size=n)
    d["count"], d["rare"] = rng.poisson(d.years * np.exp(0.4 * risk)), rng.binomial(1, 0.05, n)
    d["lost"] = d.y.mask(rng.random(n) < expit(0.5 * d.x - 1))
    d["w"], d["region"], d["risk"] = rng.uniform(0.5, 2, n), clinic // 3, expit(0.8 * risk)
    d["site"], d["family"] = rng.integers(30, size=n), rng.integers(n // 2, size=n)
    d["band"], d["other"] = rng.integers(9, size=n), rng.standard_normal(n)
    d["time"] = rng.exponential(np.exp(-0.5 * risk))
    d["sure"] = d.y.mask((clinic == 0) | (clinic == 5) | codes[3], 0)
    d["gappy"], d["exposed"] = d.other.mask(rng.random(n) < 0.2), d.a * rng.integers(2, size=n)
    d["unseen"] = d.z.mask(d.lost.isna())
    return d


DATA = claims()


def study(y="y", right=RIGHT, a="a", treatment=None, **options):
    return cf.Study(DATA, f"{y} ~ {right}", f"{a} ~ {treatment or right}", **options)


def effect(*arguments, by=None, **options):
    return cf.TreatmentEffect(study(*arguments, **options), by=by)


MODELS = {
    "binary": effect,
    "continuous, weighted": lambda: effect("z", weights="w"),
    "a category alone": lambda: effect("y", "x + clinic"),
    "codes alone": lambda: effect("y", f"x + {CODES}"),
    "two categories": lambda: effect("y", "x + clinic + C(band)"),
    "no intercept": lambda: effect("z", "0 + clinic"),
    "slopes by level": lambda: effect("z", "clinic * x"),
    "collinear": lambda: effect("y", f"region + {RIGHT} + I(region**2) + I(2 * d0) + C(region)"),
    "one outcome model": lambda: effect("y", f"a * (clinic + d0) + {CODES}", treatment=RIGHT),
    "counts": lambda: effect("count", offset="log(years)", family="poisson"),
    "few events": lambda: effect("rare"),
    "separation": lambda: effect("sure"),
    "three arms": lambda: effect(a="arm"),
    "three arms in clusters": lambda: effect(a="arm", cluster="site"),
    "large clusters": lambda: effect(cluster="site"),
    "small clusters": lambda: effect(cluster="family"),
    "clustered by the category": lambda: effect(cluster="clinic"),
    "missing outcomes": lambda: effect("lost"),
    "weighted for them": lambda: effect("lost", observed=f"{RIGHT} + other"),
    "and in clusters": lambda: effect("lost", observed=f"{RIGHT} + other", cluster="family"),
    "gaps in a covariate": lambda: effect("y", f"{RIGHT} + gappy"),
    "entropy": lambda: effect(weighting="entropy"),
    "matching": lambda: cf.Matching(study(a="exposed")),
    "matching within strata": lambda: cf.Matching(study("z", a="exposed"), exact="s"),
    "a third stage": lambda: cf.Performance(
        "risk", study("unseen", observed=f"{RIGHT} + other", cluster="site")
    ),
    "subgroups": lambda: effect(by="band"),
    "subgroups that the terms explain": lambda: effect(by="region"),
    "subgroups in one model": lambda: effect("y", "a + x", treatment="x", by="band"),
    "subgroups with few events": lambda: effect("rare", by="band"),
    "two sources": lambda: cf.Performance(
        "risk", study(trial=f"s ~ {RIGHT}", extra_confounders="other"), metric=["brier", "auc"]
    ),
    "squared error": lambda: cf.Performance("risk", study("z")),
    "tailored": lambda: cf.TailoredModel("~ x + clinic", study(), strategy=1),
    "structural": lambda: cf.MarginalStructuralModel("~ a + clinic", study("z")),
    "double ML": lambda: cf.DoubleML(study("z")),
}


def numbers(name, *arguments, **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit = MODELS[name]().fit(*arguments, **options)
    return np.array([fit.params, fit.bse]), [str(w.message) for w in said]


@pytest.mark.parametrize("name", MODELS)
def test_estimates_errors_and_warnings_are_those_of_the_dense_design(both_ways, name):
    dense, sparse = both_ways(lambda: numbers(name))
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)
    assert sparse[1] == dense[1]


@pytest.mark.parametrize("cov_type", ["HC0", "HC3", "bootstrap"])
@pytest.mark.parametrize("name", ["binary", "three arms", "and in clusters"])
def test_so_are_the_other_errors(both_ways, name, cov_type):
    options = {"n_boot": 6, "seed": 1} if cov_type == "bootstrap" else {}
    dense, sparse = both_ways(lambda: numbers(name, cov_type, **options))
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", ["weighted for them", "and in clusters", "a third stage"])
def test_a_second_stage_that_is_too_large_to_hold(both_ways, monkeypatch, name):
    monkeypatch.setattr(stages, "HELD_NUMBERS", 0)
    monkeypatch.setattr(stages, "LINKED_NUMBERS", 0)
    monkeypatch.setattr("cfstats.inference.linear.sparse.HELD_NUMBERS", 5 * len(DATA))
    dense, sparse = both_ways(lambda: numbers(name))
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)


@pytest.mark.parametrize("level", ["c0000", "c0007"])
def test_a_level_with_no_treated_row_is_refused_in_the_same_words(both_ways, level):
    data = DATA.assign(a=DATA.a.mask(DATA.clinic == level, 0))

    def refusal():
        with pytest.raises(cf.CfstatsError, match=level) as caught:
            cf.TreatmentEffect(cf.Study(data, f"y ~ {RIGHT}", f"a ~ {RIGHT}")).fit()
        return str(caught.value)

    assert len(set(both_ways(refusal))) == 1


@pytest.mark.parametrize("by", [None, "s"])
def test_balance_is_that_of_the_dense_columns(both_ways, by):
    found = both_ways(lambda: study("y", f"{RIGHT} + d0:x + d2:d4").balance(by=by).summary_frame())
    pd.testing.assert_frame_equal(*found, rtol=0, atol=1e-8)


def test_columns_that_are_nearly_collinear_are_fitted_dense(both_ways):
    data = DATA.assign(stamp=1e9 + 3000 * DATA.x)
    for terms in both_ways(lambda: Terms(Formula("clinic + clinic:I(stamp / 1e3)", data), data)):
        assert not terms.matrix.is_sparse


def test_an_infinite_value_is_refused_though_its_level_is_the_reference(both_ways):
    data = DATA.assign(x=DATA.x.abs().mask(DATA.clinic == "c0000", 0))

    def refused():
        with pytest.raises(cf.CfstatsError, match="infinite or undefined"):
            Terms(Formula("d0:log(x) + " + CODES, data), data)

    both_ways(refused)


def test_a_large_category_agrees_with_statsmodels():
    d = claims(6000, 80)
    fitted = cf.Study(d, "y ~ x + clinic", "a ~ x + clinic")
    assert Terms(Formula("x + clinic", d), d).matrix.is_sparse
    risks = [smf.logit("y ~ x + clinic", d[d.a == a]).fit(disp=0).predict(d) for a in (0, 1)]
    found = cf.TreatmentEffect(fitted, estimator="om").fit().params.iloc[0]
    assert found == pytest.approx((risks[1] - risks[0]).mean(), abs=1e-8)


@pytest.mark.parametrize("rarest", [0.02, 0.0005])
def test_many_codes_agree_with_plain_newton_whether_or_not_some_separate(both_ways, rarest):
    rng, n = np.random.default_rng(2), 4000
    codes = rng.random((n, 60)) < np.geomspace(rarest, 0.1, 60)
    codes[:, 31] |= codes[:, 30]
    d = pd.DataFrame(1 * codes).add_prefix("d").assign(a=rng.integers(2, size=n))
    d["y"] = rng.binomial(1, expit(codes @ rng.normal(0, 0.4, 60)))
    right = " + ".join(["a", *d.filter(like="d")])
    with warnings.catch_warnings(action="ignore"):
        found = both_ways(
            lambda: cf.TreatmentEffect(cf.Study(d, f"y ~ {right}", "a ~ 1"), estimator="om").fit()
        )
    x, beta = np.c_[np.ones(n), codes, d.a], np.zeros(62)
    for _ in range(40):
        p = expit(x @ beta)
        beta += np.linalg.solve(x.T * (p * (1 - p)) @ x + 1e-10 * np.eye(62), x.T @ (d.y - p))
    untreated = x[:, :-1] @ beta[:-1]
    expected = np.mean(expit(untreated + beta[-1]) - expit(untreated))
    assert_allclose([fit.params.iloc[0] for fit in found], expected, rtol=0, atol=1e-8)
    assert_allclose(found[0].bse, found[1].bse, rtol=0, atol=1e-8)


def test_the_refusal_for_rare_codes_points_to_the_lasso():
    d = DATA.assign(**{f"r{j}": DATA.index == j for j in range(30)})
    right = " + ".join(d.filter(regex=r"^r\d"))
    with pytest.raises(cf.CfstatsError, match='learners="lasso"'):
        cf.TreatmentEffect(cf.Study(d, f"y ~ {right}", f"a ~ {right}")).fit()


@pytest.mark.parametrize("misleading", [False, True])
def test_a_fit_that_starts_from_every_twentieth_row_ends_where_statsmodels_does(misleading):
    d = claims(50_000)
    d["x"] = d.x.mask(misleading & (d.index % 20 == 0), d.a - 0.5)  # which separates those rows
    found = cf.Study(d, "y ~ x", "a ~ x + other").models["treatment"].params
    assert_allclose(found, smf.logit("a ~ x + other", d).fit(disp=0).params, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "fitting"),
    [({}, {}), ({"cluster": "family"}, {}), ({}, {"cov_type": "bootstrap", "n_boot": 3})],
)
def test_memory_is_a_small_share_of_the_dense_design(options, fitting):
    d = claims(n := 60_000, levels := 600)
    tracemalloc.start()
    study = cf.Study(d, "z ~ x + clinic", "a ~ x + clinic", **options)
    cf.TreatmentEffect(study, estimator="dr").fit(**fitting)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * levels * 8 / 4


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_products_and_forms_are_those_of_numpy(seed, has_levels, has_codes):
    rng, n = np.random.default_rng(seed), 90
    codes = csc_array(rng.standard_normal((7, n)) * (rng.random((7, n)) < 0.3))
    levels = csc_array(indicators(rng.permutation(n) % 9))[1:]
    x = Matrix(rng.standard_normal((2, n)), *[levels][:has_levels], *[codes][:has_codes])
    whole, w, units = x.take(EVERY_ROW), rng.random((1, n)), rng.integers(12, size=n)
    assert_allclose(x.gram(w)[0], whole * w @ whole.T, atol=1e-12)
    inverse, expected = Information.of(x, w).inverse(), np.linalg.inv(whole * w @ whole.T)
    assert_allclose(inverse.solve(np.eye(x.size)), expected, atol=1e-9)
    hat = whole.T @ expected @ whole
    assert_allclose(inverse.forms(x, x), np.diag(hat), atol=1e-9)
    within = inverse.forms(x, x, Shared(units, units, 12, w[0]))
    assert_allclose(within, (hat * (units == units[:, None])) @ w[0], atol=1e-9)


def test_the_intercept_is_never_blamed():
    rng = np.random.default_rng(0)
    codes = 1.0 * (rng.random((40, 2000)) < 0.1)
    basis = SparseBasis(np.ones((1, 2000)), [csc_array(codes)], [[0], range(1, 41)], True, True)
    assert basis.blame(codes.sum(axis=0) + 2 * codes[6]) == [7]
