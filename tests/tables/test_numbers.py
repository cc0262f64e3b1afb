import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfstats.tables.numbers import decimals, interval, is_figures, number, pvalue

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("estimates", "errors", "expected"),
    [
        ([0.21], [0.011], 3),
        ([1.4], [0.2], 2),
        ([1794], [669], 0),
        ([1, 2, 3, 4], [0.011, 0.012, 500, NAN], 3),
        ([0.2123, 0.25], [NAN, 0], 3),
        ([0, NAN], [INF, 0], 2),
        ([], [], 2),
    ],
)
def test_decimals(estimates, errors, expected):
    assert decimals(estimates, errors) == expected


def test_number():
    values = [1234567.891, -0.004, -0.006, INF, -INF, NAN, -2e15, np.int64(3)]
    shown = ["1,234,567.89", "0.00", "-0.01", "∞", "-∞", "\N{EN DASH}", "-2.00e+15", "3.00"]
    assert [number(v, 2) for v in values] == shown


def test_interval():
    assert interval(1794.3, 482.5001, 3106.2, 0) == "1,794 (483 to 3,106)"
    assert interval(0.212, NAN, NAN, 2) == "0.21"
    assert interval(2.0, 0.5, INF, 1) == "2.0 (0.5 to ∞)"
    assert interval(2e-9, 1e-9, 3e-9, 2) == "2.00e-09 (1.00e-09 to 3.00e-09)"
    assert interval(0, 0, 0, 2) == "0.00 (0.00 to 0.00)"


def test_pvalue():
    shown = ["<0.001", "0.001", "0.046", "0.50", ">0.99", "\N{EN DASH}"]
    assert [pvalue(p) for p in (0, 0.001, 0.046, 0.5, 1, NAN)] == shown


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e3, 1e3), st.integers(-15, 15))
def test_an_estimate_is_shown_to_a_small_part_of_its_error(z, power):
    error = 3 * 10.0**power
    digits = decimals([z * error], [error])
    shown = float(number(z * error, digits).replace(",", ""))
    assert shown == pytest.approx(z * error, abs=0.1 * error, rel=0.005)
    assert is_figures(interval(z * error, (z - 2) * error, (z + 2) * error, digits))
