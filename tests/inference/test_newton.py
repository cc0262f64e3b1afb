"""Newton's method against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from cfstats.inference.linear.newton import newton
from cfstats.inference.regression import DRIFT


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = np.vstack([np.ones(300), rng.normal(size=(2, 300))])
    return x, 1.0 * (rng.random(300) < expit(x[1] - x[2])), 1.0 * rng.poisson(1.0, (4, 300))


def glm(x, y, weights, mean=expit, slope=lambda p: p * (1 - p)):
    def equations(beta, which):
        w, p = weights[which], mean(beta @ x)
        return (w * (y - p)) @ x.T, np.einsum("bn,in,jn->bij", w * slope(p), x, x)

    return equations


def peers(x, y, weights):
    return [sm.GLM(y, x.T, sm.families.Binomial(), freq_weights=w).fit(tol=1e-13) for w in weights]


@pytest.mark.parametrize("start", [0.0, 4.0])
def test_each_replicate_reaches_its_own_maximum(data, start):
    found = newton(glm(*data), np.full((1, 3), start), exact=True)
    assert found.converged.all() and not found.singular.any()
    assert_allclose(found.coefficients, [fit.params for fit in peers(*data)], atol=1e-9)


def test_a_resample_stops_within_a_thousandth_of_an_error(data):
    x, y, _ = data
    start = peers(x, y, np.ones((1, 300)))[0].params[None]
    found = newton(glm(*data), start, exact=False).coefficients
    for beta, fit in zip(found, peers(*data), strict=True):
        assert np.abs((beta - fit.params) / fit.bse).max() < 1e-3


def test_a_linear_problem_is_solved_at_any_scale(data):
    x, y, weights = data
    equations = glm(x, 1e9 * y, weights, lambda eta: eta, np.ones_like)
    found = newton(equations, np.zeros((1, 3)), exact=True, linear=True).coefficients
    assert_allclose(found, [sm.WLS(1e9 * y, x.T, w).fit().params for w in weights], rtol=1e-12)


def test_an_undetermined_coefficient_is_marked_and_stays_where_it_started(data):
    x, y, weights = data
    x[2] = np.arange(300) < 30
    weights[1, :30] = 0
    found = newton(glm(x, y, weights), np.array([[0, 0, 0.7]]), exact=True)
    assert found.singular.tolist() == [False, True, False, False]
    assert found.coefficients[1, 2] == pytest.approx(0.7)


def test_separation_stops_at_the_limit_and_shows_its_direction(data):
    x, y, weights = data
    x[2] = np.arange(300) < 30
    y[:30] = 0
    found = newton(glm(x, y, weights), np.zeros((1, 3)), exact=True)
    assert found.converged.all()
    assert_allclose(found.last_step[:, :2], 0, atol=1e-9)
    assert (found.last_step[:, 2] < -DRIFT).all()
    rest = peers(x[:2, 30:], y[30:], weights[:, 30:])
    assert_allclose(found.coefficients[:, :2], [fit.params for fit in rest], atol=1e-8)


def test_a_broken_replicate_fails_alone(data):
    x, y, weights = data
    weights[0, 0] = np.nan
    found = newton(glm(x, y, weights), np.zeros((1, 3)), exact=True)
    assert found.converged.tolist() == [False, True, True, True]
    assert_allclose(found.coefficients[1:], [f.params for f in peers(x, y, weights[1:])], atol=1e-9)


def test_equations_with_no_root_do_not_converge():
    def rising(beta, which):
        return np.ones((1, 1)), np.ones((1, 1, 1))

    assert not newton(rising, np.zeros((1, 1)), exact=True).converged[0]
