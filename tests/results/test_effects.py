import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfstats as cf
from cfstats.results.effects import e_value


def crude(counts, measure):
    """From the counts of exposed cases and non-cases, then unexposed cases and non-cases."""
    data = pd.DataFrame(
        {"a": np.repeat([1, 1, 0, 0], counts), "y": np.repeat([1, 0, 1, 0], counts)}
    )
    study = cf.Study(data, "y ~ 1", "a ~ 1")
    return cf.TreatmentEffect(study, measure=measure, estimator="unadjusted").fit("HC0")


@pytest.mark.parametrize(
    ("ratio", "published"), [(3.9, 7.26), (1.8, 3.0), (0.80, 1.81), (0.91, 1.43)]
)
def test_values_of_vanderweele_and_ding(ratio, published):
    """VanderWeele and Ding (2017): ratio + sqrt(ratio (ratio - 1)), after inverting one below 1."""
    assert e_value(ratio) == pytest.approx(published, abs=0.005)


@settings(derandomize=True, max_examples=50)
@given(st.floats(0.01, 100))
def test_a_confounder_that_strong_explains_the_ratio(ratio):
    e = e_value(ratio)
    assert e * e / (2 * e - 1) == pytest.approx(max(ratio, 1 / ratio))


def test_smoking_and_lung_cancer():
    """Hammond and Horn's counts, for which Ding and VanderWeele (2016) give 20.95 and 15.52.

    The first example in the README of R's EValue prints 20.94777 and 15.52336 for that study.
    """
    found = crude([397, 78557, 51, 108778], ["ratio", "difference", "odds_ratio"]).e_value()
    assert found["e_value"].tolist() == pytest.approx([20.95] * 3, abs=0.02)
    assert found["e_value_limit"][0] == pytest.approx(15.52, abs=0.02)


@pytest.mark.parametrize("counts", [[120, 180, 60, 240], [60, 240, 120, 180]])
def test_the_limit_of_a_risk_difference_by_search(counts):
    bias = np.linspace(1, 3, 200001)
    lower = 0.4 - 0.2 * bias - 1.959964 * np.sqrt((0.24 + 0.16 * bias**2) / 300)
    found = crude(counts, "difference").e_value().iloc[0]
    assert found["e_value"] == pytest.approx(2 + np.sqrt(2))
    assert found["e_value_limit"] == pytest.approx(e_value(bias[np.argmax(lower < 0)]), abs=1e-4)


@pytest.mark.parametrize("counts", [[120, 180, 60, 240], [270, 30, 210, 90], [60, 240, 120, 180]])
def test_an_odds_ratio_has_the_e_value_of_its_two_risks(counts):
    found = crude(counts, ["ratio", "odds_ratio"]).e_value()
    assert found["risk_ratio"].tolist() == pytest.approx([counts[0] / counts[2]] * 2)
    assert found["e_value_limit"][1] == pytest.approx(found["e_value_limit"][0])


def test_no_events_in_an_arm_leave_a_finite_limit():
    found = crude([30, 270, 0, 300], ["ratio", "difference", "odds_ratio"]).e_value()
    assert np.isinf(found["e_value"]).all()
    assert found["e_value_limit"].tolist() == pytest.approx([e_value(found["lower"][0])] * 3)


def test_the_usual_approximations_can_be_asked_for():
    results = crude([120, 180, 60, 240], ["mean", "odds_ratio"])
    assert results.e_value(rare=False)["risk_ratio"].item() == pytest.approx(np.sqrt(8 / 3))
    assert results.e_value(rare=True)["risk_ratio"].item() == pytest.approx(8 / 3)


def test_an_interval_that_includes_the_null_needs_no_confounding():
    found = crude([62, 238, 60, 240], ["difference", "ratio", "odds_ratio"]).e_value()
    assert (found["e_value_limit"] == 1).all() and (found["e_value"] > 1).all()


def test_standardized_difference(cohort, make_study):
    results = cf.TreatmentEffect(make_study(y="score"), analysis="observational").fit()
    d = results.params.to_numpy() / cohort.query("s == 0")["score"].std()
    assert np.allclose(results.e_value()["e_value"], e_value(np.exp(0.91 * d)))


def test_a_mean_has_no_e_value():
    with pytest.raises(cf.CfstatsError, match="no E-value"):
        crude([120, 180, 60, 240], "mean").e_value()
