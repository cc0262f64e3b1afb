from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfstats.data.coding import as_binary, as_labels, as_numbers
from cfstats.errors import CfstatsError


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, 0, None]),
        pd.Series([True, False, None]),
        pd.Series([True, False, None], dtype="boolean"),
        pd.Series([1, 0, None], dtype="int8[pyarrow]"),
        pd.Series([" YES", "no ", ""]),
        pd.Series(["Y", "n", None], dtype=pd.ArrowDtype(pa.string())),
        pd.Series(["1", "0", None]),
        pd.Series(["True", 0, np.nan]),
        pd.Series(pd.Categorical(["yes", "no", None], ["yes", "maybe", "no"])),
    ],
)
def test_binary(values):
    np.testing.assert_array_equal(as_binary(values), [1, 0, np.nan])


def test_what_is_and_is_not_binary():
    assert as_binary(pd.Series(["no", "No"])).tolist() == [0, 0]
    assert np.isnan(as_binary(pd.Series([None, None]))).all()
    for other in ([1, 2], [0, 0.5], ["yes", "maybe"], pd.to_datetime([0, 1])):
        assert as_binary(pd.Series(other)) is None


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1.5, None], dtype="float32"),
        pd.Series([1.5, None], dtype="Float64"),
        pd.Series([1.5, None], dtype="category"),
        pd.Series([Decimal("1.5"), None]),
        pd.Series([1.5, " "]),
    ],
)
def test_numbers(values):
    np.testing.assert_array_equal(as_numbers(values, "weights"), [1.5, np.nan], strict=True)


def test_numbers_are_a_copy():
    values = pd.Series([1.0, 2.0])
    as_numbers(values, "weights")[:] = 0
    assert values.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["1,5", "1,5", 2], "text in 2 rows"),
        ([1, np.inf, -np.inf], "infinite in 2 rows"),
        (pd.to_datetime(["2020-01-01"]), "dates"),
        (pd.to_timedelta([1], "D"), "durations"),
    ],
)
def test_numbers_refused(values, words):
    with pytest.raises(CfstatsError, match=f"weights.*'w'.*{words}"):
        as_numbers(pd.Series(values, name="w"), "weights")


def test_labels():
    codes, levels = as_labels(pd.Series([2.0, np.nan, 1.5, 10.0]), "by")
    assert (codes.tolist(), repr(levels)) == ([1, -1, 0, 2], "[1.5, 2, 10]")
    genotypes = pd.Series(pd.Categorical(["AA", "aa"], ["aa", "Aa", "AA"]))
    assert as_labels(genotypes, "by")[1] == ["aa", "AA"]
    assert as_labels(pd.Series(["b", 1]), "by")[1] == [1, "b"]
    days = pd.to_datetime(["2020-01-02", "2020-01-01"], utc=True)
    assert as_labels(pd.Series(days), "by")[1] == sorted(days)
    coded = pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
    codes, levels = as_labels(pd.Series(["b", None, "a"], dtype=coded), "by")
    assert (codes.tolist(), levels) == ([1, -1, 0], ["a", "b"])


@pytest.mark.parametrize("values", [["Male", "male ", "Female"], [1, "1", 2]])
def test_labels_that_are_nearly_the_same(values):
    with pytest.raises(CfstatsError, match=f"{values[0]!r}, {values[1]!r}"):
        as_labels(pd.Series(values), "by")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.none() | st.integers(-5, 5), min_size=1)
    | st.lists(st.none() | st.text("abc", min_size=1, max_size=2), min_size=1),
    st.sampled_from([None, object, "category"]),
)
def test_codes_and_levels_give_back_the_values(values, dtype):
    codes, levels = as_labels(pd.Series(values, dtype=dtype), "by")
    assert codes.dtype == np.intp
    assert levels == sorted(set(values) - {None})
    assert [None if code < 0 else levels[code] for code in codes] == values
