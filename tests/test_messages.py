"""Values in messages and tables read as a user would type them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfstats as cf
from cfstats.errors import listing, plain, warn
from cfstats.tables import Row, Table


@settings(derandomize=True, max_examples=60)
@given(
    st.lists(st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | st.text("a'\" )\\é"))
)
def test_a_numpy_scalar_reads_as_pythons_own(values):
    assert plain(repr([np.array(value)[()] for value in values])) == repr(values)


def test_dates_and_short_floats_are_listed_plainly():
    values = [np.float32(5.7), np.datetime64("2020-03-01"), pd.Timestamp(2020, 3, 1), (np.int8(1),)]
    assert listing(values) == "5.7, '2020-03-01', '2020-03-01 00:00:00', (1,)"


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("folds=1 ", lambda s: s.replace(folds=np.int64(1))),
        (r"horizon=\[-1.0\]", lambda s: s.replace(horizon=[np.float64(-1)])),
        ("estimator='drr'", lambda s: cf.TreatmentEffect(s, estimator=np.str_("drr"))),
        (r"\b7\b", lambda s: cf.TreatmentEffect(s, strategy=np.int64(7))),
    ],
)
def test_no_refusal_shows_a_repr(make_study, words, call):
    with pytest.raises(cf.CfstatsError, match=words) as refusal:
        call(make_study())
    assert "np." not in str(refusal.value)


def test_no_warning_or_table_shows_a_repr():
    text = f"levels {[np.int64(2), np.True_]}"
    with pytest.warns(cf.CfstatsWarning, match=r"^levels \[2, True\]$"):
        warn(text)
    assert "np." not in Table([text], [Row([text])], title=text, notes=[text]).as_text()
