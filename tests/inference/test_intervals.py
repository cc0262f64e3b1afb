import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import cfstats as cf
from cfstats.inference.intervals import POSITIVE, PROPORTION, simultaneous_value


def crude(y, cov_type="corrected"):
    data = pd.DataFrame({"y": np.r_[y, 0, 1], "a": np.r_[np.ones(len(y)), 0, 0]})
    study = cf.Study(data, "y ~ 1", "a ~ 1")
    return cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="unadjusted").fit(
        cov_type
    )


def test_no_events_gives_wilsons_interval():
    assert_allclose(
        crude(np.zeros(40)).conf_int().iloc[0],
        proportion_confint(0, 40, method="wilson"),
        atol=1e-12,
    )


def test_a_normal_mean_gets_about_its_rows_as_degrees_of_freedom():
    y = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    assert crude(y).estimates.dof[0] == pytest.approx(2000, rel=0.02)
    assert crude(y**3).estimates.dof[0] < 200
    plain = crude(y, "HC0")
    assert_allclose(plain.conf_int()[1], plain.params + stats.norm.ppf(0.975) * plain.bse)


@settings(derandomize=True, database=None)
@given(st.floats(0, 1), st.floats(0, 2), st.sampled_from([PROPORTION, POSITIVE]))
def test_an_interval_holds_its_estimate_and_stays_in_bounds(value, se, scale):
    lower, upper = scale.interval(np.array([value]), np.array([se]), 1.96)
    assert scale.bounds[0] <= lower[0] <= value <= upper[0] <= scale.bounds[1]


def test_the_simultaneous_value_of_independent_estimates_is_sidaks():
    found = simultaneous_value(
        np.eye(5), np.diag([1, 4, 9, 1e9, 1e-9]), 0.05, np.inf, np.random.SeedSequence(0)
    )
    assert found == pytest.approx(stats.norm.ppf((1 + 0.95**0.2) / 2), abs=0.03)
