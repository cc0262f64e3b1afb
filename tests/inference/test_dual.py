"""Dual numbers against finite differences, and what they refuse."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cfstats.inference.dual import DERIVATIVES, Dual, clip, plus, slopes_of, times, value_of
from cfstats.inference.estimates import Estimates, Method
from cfstats.inference.influence import influence_of
from cfstats.inference.links import LOG, LOGIT
from cfstats.inference.rubin import Pooled, rubin

MASK = np.array([True, False, True, True, False])
# Each takes numbers in (0, 1) to numbers in (0, 1), so that they nest to any depth.
STEPS = [
    lambda a, b: (a + b) / 2,
    lambda a, b: (1 + a - b) / 2,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b),
    lambda a, b: 1 / (1 + a),
    lambda a, b: a**b,
    lambda a, b: np.power(a, 3) / 2 + 0.5**b / 2,
    lambda a, b: np.exp(-a) * np.sqrt(b),
    lambda a, b: np.log(1 + np.square(a)),
    lambda a, b: np.maximum(a, 0.9 * b),
    lambda a, b: np.minimum(a, 0.9 * b),
    lambda a, b: np.where(MASK, a, b),
    lambda a, b: clip(a, 0.31, 0.62),
    lambda a, b: plus([times(1.0, a, b), b]) / 2,
    lambda a, b: LOGIT.mean(LOGIT.scale(a) + LOG.mean(b)),
]
TREES = st.recursive(
    st.sampled_from(["x", "y", "array", "number"]),
    lambda inner: st.tuples(st.sampled_from(STEPS), inner, inner),
    max_leaves=8,
)


def evaluate(tree, leaves):
    if isinstance(tree, str):
        return leaves[tree]
    step, a, b = tree
    return step(evaluate(a, leaves), evaluate(b, leaves))


def check_slopes(tree, seed):
    x, y, array = np.random.default_rng(seed).uniform(0.2, 0.8, (3, 5))
    plain = {"x": x, "y": y, "array": array, "number": 0.4}
    made = evaluate(tree, plain | {name: Dual(plain[name], {name: 1.0}) for name in "xy"})
    assert_allclose(value_of(made), evaluate(tree, plain), rtol=1e-13)
    for name in "xy":
        up, down = (evaluate(tree, plain | {name: plain[name] + h}) for h in (1e-7, -1e-7))
        assert np.abs(slopes_of(made).get(name, 0) - (up - down) / 2e-7).max() < 1e-6


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(TREES, st.integers(0, 1000))
def test_any_expression_has_the_slopes_of_finite_differences(tree, seed):
    check_slopes(tree, seed)


@pytest.mark.parametrize("ufunc", DERIVATIVES, ids=lambda ufunc: ufunc.__name__)
def test_each_rule_on_either_side(ufunc):
    for leaves in (("x", "y"), ("x", "array"), ("number", "y")):
        check_slopes((lambda *both: ufunc(*both[: ufunc.nin]), *leaves), seed=0)


@pytest.fixture
def x():
    return Dual(np.array([0.0, 1.0, 4.0]), {"x": 1.0})


@pytest.mark.parametrize(
    "lose",
    [
        *(np.mean, np.cumsum, np.sum, np.asarray, np.array, np.ravel, np.nonzero, np.where),
        *(np.sin, np.isnan, np.add.reduce, bool),
        lambda x: np.concatenate([x, x]),
        lambda x: np.array([x, x]),
        lambda x: np.mean([x, x]),
        lambda x: np.where(x, 1, 2),
        lambda x: np.ones(3) @ x,
        lambda x: np.ones(3) < x,
        lambda x: operator.iadd(np.ones(3), x),
        lambda x: x == 0,
        lambda x: x != 0,
    ],
)
def test_what_would_lose_slopes_is_refused(x, lose):
    with pytest.raises(TypeError, match="would lose the derivatives of a Dual"):
        lose(x)


def test_shape_is_that_of_the_value(x):
    assert (np.shape(x), np.ndim(x)) == ((3,), 1)


def test_powers_of_zero(x):
    assert_array_equal((x**0).slopes["x"], [0, 0, 0])
    assert_array_equal((x**1).slopes["x"], [1, 1, 1])
    assert_array_equal((x**0.5).slopes["x"], np.sqrt(x).slopes["x"])
    assert_array_equal((0.0 ** (x + 1)).slopes["x"], [0, 0, 0])


def test_where_keeps_out_the_side_not_taken(x):
    with np.errstate(divide="ignore"):
        made = np.where(x.value > 0, np.log(x), 0.0)
    assert_array_equal(made.slopes["x"], [0, 1, 0.25])


def test_a_column_is_not_an_estimate(x):
    with pytest.raises(TypeError, match="not an estimate"):
        influence_of(x, 3)


def estimates(seed):
    rng = np.random.default_rng(seed)
    return Estimates(rng.uniform(1, 2, 3), rng.normal(size=(3, 40)) / 50, Method("HC0"))


def test_apply_is_the_delta_method():
    own = estimates(0)
    a, b, c = own.values
    made = own.apply(lambda v: [v[0] / v[1], np.log(v[2]) * v[0], 7.0])
    gradients = np.array([[1 / b, -a / b**2, 0], [np.log(c), 0, a / c], [0, 0, 0]])
    assert_allclose(made.values, [a / b, np.log(c) * a, 7])
    assert_allclose(made.covariance, gradients @ own.covariance @ gradients.T)


def test_apply_keeps_the_kind_of_estimates():
    pooled = rubin([estimates(seed) for seed in range(4)], np.zeros(3, dtype=bool), 30)
    made = pooled.apply(lambda v: [v[0] * v[1]])
    assert isinstance(made, Pooled)
    assert_allclose(made.dof, pooled.linear(np.array([[*pooled.values[1::-1], 0]])).dof)


def test_apply_refuses_error_from_elsewhere():
    with pytest.raises(TypeError, match="more than its own arguments"):
        estimates(0).apply(lambda v: [v[0] * Dual(np.ones(1), {"other": 1.0})])
