"""The orthonormal basis, and products with a design, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cfstats.inference.linear.basis import Basis
from cfstats.inference.linear.matrix import EVERY_ROW, Matrix


@pytest.fixture
def x():
    return np.vstack([np.ones(500), np.random.default_rng(0).normal(size=(3, 500))])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("apart", [1, 1e-5])
def test_the_basis_is_orthonormal_and_gives_back_the_coefficients(x, intercept, apart):
    x[3] = x[2] + apart * x[3]
    units = np.array([1, 1e-8, 1e7, 1])
    x = (x * units[:, None])[not intercept :]
    truth = (np.array([2, -1, 3, 0.5]) / units)[not intercept :]
    basis = Basis(x.copy(), intercept)
    assert_allclose(basis.matrix @ basis.matrix.T / 500, np.eye(len(x)), atol=1e-9)
    assert_allclose(basis.original @ basis.matrix @ (truth @ x) / 500, truth, rtol=1e-4)
    assert_allclose(basis.apply(x[:, :7].copy()), basis.matrix[:, :7], atol=1e-9)


def test_a_large_mean_hides_no_term(x):
    far = x + np.array([0, 1e9, 0, 0])[:, None]
    assert_allclose(Basis(far, True).matrix, Basis(x, True).matrix, atol=1e-6)


def test_constants_and_combinations_of_earlier_columns_are_dropped(x):
    wide = np.vstack([x[:3], 0.1 * x[0], x[1] - 2 * x[2] + 5, 0 * x[0], x[3]])
    basis = Basis(wide, True)
    assert basis.kept.tolist() == [0, 1, 2, 6]
    assert_allclose(basis.matrix, Basis(x, True).matrix, atol=1e-12)


def test_blame_names_the_strongest_columns_in_any_units(x):
    values = x[1] + 1.5 * x[3] + 0.1 * x[2]
    assert Basis(x * np.array([1, 1e-6, 1e-9, 1e6])[:, None], True).blame(values) == [3, 1]


@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize("rows", [EVERY_ROW, np.arange(29_999, 0, -1), np.arange(0)])
def test_products_with_a_design_in_parts(size, rows):
    rng = np.random.default_rng(0)
    (x, y), middle = rng.normal(size=(2, size, 30_000)), rng.normal(size=(size, size))
    design, other, x, y = Matrix(x[:-1], x[-1:]), Matrix(y), x[:, rows], y[:, rows]
    weights = rng.uniform([[0], [-1]], 1, (2, x.shape[1]))
    assert_allclose(design.gram(weights, rows), [(x * w) @ x.T for w in weights], atol=1e-8)
    assert_allclose(design.quadratic(middle, rows), (x * (middle @ x)).sum(0), atol=1e-10)
    assert_allclose(design.quadratic(middle, rows, other), (x * (middle @ y)).sum(0), atol=1e-10)
