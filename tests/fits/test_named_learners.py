"""The named learners on arrays: against peers and known truths, and what each row may not see."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from cfstats.fits.learners import LEARNERS, Training
from cfstats.fits.learners.forest import fit_forest
from cfstats.fits.learners.lasso import fit_lasso
from cfstats.fits.learners.stacking import _regress
from cfstats.inference.links import IDENTITY, LOG, LOGIT
from cfstats.inference.shrinkage.losses import RowLoss, total_loss
from cfstats.inference.shrinkage.solver import PenalizedFits

FAMILIES = {IDENTITY: sm.families.Gaussian, LOGIT: sm.families.Binomial, LOG: sm.families.Poisson}
every_link = pytest.mark.parametrize("link", FAMILIES, ids=lambda link: link.name)


def training(x, y, link=IDENTITY, weights=None, units=None, **options):
    n = len(y)
    units, weights = (
        np.arange(n) if units is None else units,
        np.ones(n) if weights is None else weights,
    )
    how = {"link": link, "folds": units % 5, "units": units, "seed": 0, "n_jobs": 1} | options
    return Training.on(np.ones(n, dtype=bool), x, y, weights, **how)


def drawn(rng, link, eta):
    if link is IDENTITY:
        return eta + rng.normal(size=len(eta))
    return 1.0 * (rng.binomial(1, expit(eta)) if link is LOGIT else rng.poisson(np.exp(eta)))


def codes(rng, n=1500, count=300):
    """An age, then codes of which the rarest have one patient or none. Four of them matter."""
    has = rng.random((n, count)) < 0.4 / (1 + np.arange(count) / 5) ** 1.6
    x = np.c_[rng.normal(60, 10, n), has]
    return x, 0.04 * (x[:, 0] - 60) + x[:, [1, 3, 6, 10]] @ [0.8, -0.8, 0.8, 0.8] - 0.5


def distance(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_the_solver_equals_scikit_learn_and_relaxes_to_least_squares(form):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 40)) * (rng.random((200, 40)) < 0.4)
    x[:, 1] = x[:, 0] + 0.02 * x[:, 1]  # on which coordinate descent alone would crawl
    y, w = x[:, :4].sum(axis=1) + rng.normal(size=200), rng.uniform(0.5, 2, 200)
    mass, whole = (w / w.sum())[None], sm.add_constant(x)
    fits = PenalizedFits(RowLoss(IDENTITY, form(whole.T), mass, mass * y), np.zeros((1, 41)), 1.0)
    for strength in (0.2, 0.05, 0.02):
        beta = fits.lasso(strength, 1e-18)
        peer = Lasso(strength, tol=1e-13, max_iter=10**6).fit(x, y, w)
        np.testing.assert_allclose(beta[0], np.r_[peer.intercept_, peer.coef_], atol=1e-6)
    kept, relaxed = beta[0] != 0, fits.relaxed(beta, 1e-12, 1e-18)[0]
    assert 4 < kept.sum() < 40 and not relaxed[~kept].any()
    np.testing.assert_allclose(relaxed[kept], sm.WLS(y, whole[:, kept], w).fit().params, atol=1e-6)


@every_link
def test_with_few_terms_an_undersmoothed_lasso_is_each_folds_regression(link):
    rng = np.random.default_rng(1)
    z, w = rng.normal(size=(600, 3)), rng.uniform(0.3, 3, 600)
    y = drawn(rng, link, z @ [0.6, -0.4, 0.3])
    t, expected = training(z * [1e-4, 1, 1e6] + [0, 1e5, 0], y, link, w), np.empty(600)
    for held in (t.folds == fold for fold in range(5)):
        fit = sm.GLM(y[~held], sm.add_constant(z[~held]), FAMILIES[link](), var_weights=w[~held])
        expected[held] = fit.fit().predict(sm.add_constant(z[held]))
    found = LEARNERS["lasso"].held_out(replace(t, undersmooths=True))[0]
    assert distance(found, expected) < 0.01 * expected.std()


@every_link
@pytest.mark.parametrize("name", LEARNERS)
def test_sparse_codes_are_learned_as_dense_ones_are(name, link):
    rng = np.random.default_rng(2)
    x, eta = codes(rng, 800, 120)
    y, truth = drawn(rng, link, eta), link.inverse(eta)
    assert (x.sum(axis=0) == 1).any()
    found = LEARNERS[name].held_out(training(sparse.csr_array(x), y, link))[0]
    assert distance(found, truth) < 0.6 * truth.std()
    if link is IDENTITY:
        np.testing.assert_allclose(LEARNERS[name].held_out(training(x, y))[0], found, atol=1e-4)


def test_a_sparse_design_never_becomes_dense(monkeypatch):
    rng, sizes = np.random.default_rng(3), []
    for kind in (sparse.csr_array, sparse.csc_array):
        original = kind.toarray

        def noted(self, *args, original=original, **options):
            sizes.append(self.shape[0] * self.shape[1])
            return original(self, *args, **options)

        monkeypatch.setattr(kind, "toarray", noted)
    x, eta = codes(rng, 400)
    LEARNERS["ensemble"].held_out(training(sparse.csr_array(x), drawn(rng, LOGIT, eta), LOGIT))
    assert 0 < max(sizes) < x.size / 20  # the age, or the few terms that a lasso keeps


def test_errors_are_no_larger_than_scikit_learns():
    rng = np.random.default_rng(4)
    ours = theirs = 0.0
    for x in rng.normal(size=(6, 600, 30)):
        line = x[:, :5] @ [1, -0.8, 0.5, 0.3, 0.2]
        t = training(x, line + rng.normal(size=600))
        theirs += distance(cross_val_predict(LassoCV(), x, t.y, cv=PredefinedSplit(t.folds)), line)
        ours += distance(LEARNERS["lasso"].held_out(t)[0], line)
    assert ours < 1.02 * theirs
    x, curve = x[:, :6], np.sin(2 * x[:, 0]) + np.abs(x[:, 1])
    y, peer = (
        curve + rng.normal(size=600),
        RandomForestRegressor(min_samples_leaf=5, random_state=0),
    )
    theirs = distance(peer.set_params(oob_score=True).fit(x, y).oob_prediction_, curve)
    for name in ("forest", "ensemble"):
        assert distance(LEARNERS[name].held_out(training(x, y))[0], curve) < theirs


def test_a_clusters_outcomes_do_not_move_its_forest_predictions():
    rng = np.random.default_rng(5)
    x, eta = codes(rng, 300, 80)
    units, y = rng.integers(30, size=300), drawn(rng, IDENTITY, eta)
    before, after = (
        fit_forest(training(x, own, units=units)).held[0] for own in (y, y + 8 * (units == 7))
    )
    np.testing.assert_allclose(before[:, units == 7], after[:, units == 7], atol=0.03)
    assert np.abs(before - after)[:, units != 7].max() > 0.3


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("undersmooths", [False, True])
def test_a_cluster_that_its_terms_name_does_not_predict_itself(name, undersmooths):
    rng = np.random.default_rng(6)
    units = np.arange(1000) // 10
    x = np.c_[rng.normal(size=(100, 2))[units], units[:, None] == np.arange(40)]
    y = rng.normal(size=100)[units] + 0.1 * rng.normal(size=1000)
    t = training(x, y, units=units, undersmooths=undersmooths)
    assert 0.9 < distance(LEARNERS[name].held_out(t)[0], y) / y.std() < 1.1
    alone = training(x, y, undersmooths=undersmooths)
    assert distance(LEARNERS[name].held_out(alone)[0], y) < 0.85 * y.std()


@pytest.mark.parametrize("name", LEARNERS)
def test_weights_choose_the_mean_and_rows_without_any_are_unseen(name):
    rng = np.random.default_rng(7)
    x, heavy = rng.normal(size=(900, 2)), rng.random(900) < 0.5
    y, w = x[:, 0] * np.where(heavy, 1, -1), np.where(heavy, 9.0, 1.0) * (np.arange(900) > 100)
    found = LEARNERS[name].held_out(training(x, y, weights=w, undersmooths=True))[0]
    assert np.polyfit(x[:, 0], found, 1)[0] == pytest.approx(0.8, abs=0.1)
    t = training(x, np.where(w > 0, y, np.nan), weights=w, undersmooths=True, n_jobs=2)
    np.testing.assert_array_equal(LEARNERS[name].held_out(t)[0], found)


@pytest.mark.parametrize("name", LEARNERS)
def test_constant_terms_and_responses_give_the_mean(name):
    y = np.random.default_rng(8).normal(size=60)
    np.testing.assert_allclose(LEARNERS[name].held_out(training(np.ones((60, 2)), y)), y.mean())
    np.testing.assert_allclose(LEARNERS[name].held_out(training(y[:, None], np.full(60, 3.0))), 3)


def test_a_lasso_predicts_variants_by_the_same_folds():
    rng = np.random.default_rng(9)
    x = rng.normal(size=(200, 3))
    member = fit_lasso(training(x, 2 * x[:, 0] + 0.1 * x[:, 2] ** 2, variants=[x + np.eye(3)[0]]))
    np.testing.assert_allclose(member.held[1] - member.held[0], 2, atol=0.05)


@every_link
def test_stacking_equals_a_bounded_optimizer(link):
    rng = np.random.default_rng(10)
    x, w = rng.normal(size=(4, 500)), rng.uniform(0.5, 2, 500)
    y, whole = drawn(rng, link, [0.7, 0.3, -0.4, 0.2] @ x), np.vstack([np.ones(500), x])
    bounds = [(None, None), *[(0, None)] * 4]
    best = minimize(
        lambda b: total_loss(link, w, w * y, b @ whole) / 500, np.zeros(5), bounds=bounds
    )
    intercept, slopes = _regress(link, x, y, w)
    np.testing.assert_allclose(np.r_[intercept, slopes], best.x, atol=1e-3)
    assert slopes[2] == 0


@pytest.mark.parametrize("link", [LOGIT, LOG], ids=lambda link: link.name)
def test_correcting_a_forest_keeps_the_mean_of_a_rare_event(link):
    rng = np.random.default_rng(11)
    x = rng.normal(size=(1000, 3))
    y = drawn(rng, link, 0.5 * x[:, 0] - 3.7)
    found = LEARNERS["forest"].held_out(training(x, y, link, undersmooths=True))[0]
    assert found.min() > 0 and found.mean() == pytest.approx(y.mean())


def test_a_forest_carries_a_trend_beyond_a_small_arm_but_not_to_a_wild_value():
    rng, slopes = np.random.default_rng(12), []
    for x in rng.normal(size=(5, 400, 15)):
        arm, y = rng.random(400) < expit(x[:, 0] - 2), x[:, 0] + rng.normal(size=400)
        x[-1, 0], arm[-1] = 9999, False
        found = LEARNERS["forest"].held_out(training(x, y, weights=1.0 * arm, undersmooths=True))[0]
        slopes.append(np.polyfit(x[:-1, 0], found[:-1], 1)[0])
        assert abs(found[-1]) < 20
    assert np.mean(slopes) == pytest.approx(1, abs=0.2)
