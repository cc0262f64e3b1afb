import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cfstats.data.frames import check_column, freeze, missing_rows
from cfstats.design import Formula, build_design
from cfstats.errors import CfstatsError


def test_later_changes_do_not_reach_the_frozen_frame():
    data = pd.DataFrame({"x": [1.0, 2.0], "g": pd.Categorical(["a", "b"])}, index=["p", "p"])
    before, frozen = data.copy(), freeze(data)
    data.iloc[0, 0] = 9
    data.iloc[0, 1] = "b"
    data["z"] = 1
    data.index = [3, 4]
    pd.testing.assert_frame_equal(frozen, before)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"x": [1]}, "not dict"),
        (pl.DataFrame({"x": [1]}).lazy(), "collect"),
        (pd.DataFrame({"x": []}), "no rows"),
        (pd.DataFrame(index=[1]), "no columns"),
        (pd.DataFrame({("a", "b"): [1]}), "levels"),
    ],
)
def test_freeze_refuses(data, words):
    with pytest.raises(CfstatsError, match=words):
        freeze(data)


def test_polars_needs_no_pyarrow():
    script = """
import datetime, sys
sys.modules["pyarrow"] = None
import polars as pl
from cfstats.data.coding import as_labels
from cfstats.data.frames import freeze, missing_rows
frame = freeze(pl.DataFrame({
    "i": [2**60 + 1, None, 2**60], "b": [True, None, False], "s": ["u", None, "v"],
    "e": pl.Series(["lo", None, "hi"], dtype=pl.Enum(["lo", "hi"])), "f": [1.5, None, 2.5],
    "c": pl.Series(["u", None, "v"], dtype=pl.Categorical),
    "d": [datetime.date(2020, 1, 1), None, datetime.date(2020, 1, 2)],
}))
assert [list(m) for m in missing_rows(frame, frame).values()] == [[False, True, False]] * 7
assert as_labels(frame["e"], "e")[1] == ["lo", "hi"]
assert as_labels(frame["i"], "i")[1] == [2**60, 2**60 + 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_repeated_name_matters_only_when_it_is_read():
    frame = freeze(pd.DataFrame([[1, 2, 3]], columns=["x", "z", "z"]))
    assert build_design(Formula("x", frame.columns), frame)[1].tolist() == [[1], [1]]
    with pytest.raises(CfstatsError, match="2 columns are named 'z'"):
        build_design(Formula("z", frame.columns), frame)
    with pytest.raises(CfstatsError, match="2 columns are named 'z'"):
        check_column(frame, "z", "weights")


@pytest.mark.parametrize(
    ("name", "words"),
    [("wieght", "Did you mean 'weight'"), ("site", "'Site '.*Spaces and case"), ([1], "name of")],
)
def test_check_column(name, words):
    frame = pd.DataFrame({"weight": [1], "Site ": [2]})
    assert check_column(frame, "weight", "weights") == "weight"
    with pytest.raises(CfstatsError, match=f"weights.*{words}"):
        check_column(frame, name, "weights")


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan, 2.0],
        ["a", " ", "b"],
        pd.Series(["a", "", 1], dtype=object),
        pd.Series([True, pd.NA, False], dtype=object),
        pd.Categorical(["a", "", "b"]),
        pd.array([1, None, 2], dtype="Int8"),
        pd.array([True, None, False], dtype="bool[pyarrow]"),
        pd.array([1.0, None, 2.0], dtype="float[pyarrow]"),
        pd.array(["a", None, "b"], dtype="string"),
        pd.to_datetime(["2020-01-01", None, "2020-01-02"]),
    ],
)
def test_missing_rows(values):
    frame = pd.DataFrame({"x": values, "whole": [1, 2, 3], "unread": np.nan})
    found = missing_rows(frame, ["x", "whole"])
    assert {name: mask.tolist() for name, mask in found.items()} == {"x": [False, True, False]}
