"""With one period, a long study is a study."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf

ALL = ["om", "ipw", "dr", "tmle", "unadjusted"]
RULE = cf.Strategy("marker > 0")
FITS = {
    "effects": lambda s: cf.TreatmentEffect(s, strategy=[1, RULE, cf.Strategy(0.3)], estimator=ALL),
    "subgroups": lambda s: cf.TreatmentEffect(s, measure="mean", by="male", estimator=ALL),
    "losses": lambda s: cf.Performance(
        lambda d: expit(d["marker"] - d["treated"]), s, metric=["mse", "r2"], estimator=ALL
    ),
    "calibration": lambda s: cf.Performance(
        lambda d: expit(d["marker"]), s, metric=["calibration_slope", "mae"], strategy=RULE
    ),
    "tailored": lambda s: cf.TailoredModel("~ male", s, strategy=0, analysis="observational"),
    "structural": lambda s: cf.MarginalStructuralModel(
        "~ treated * male", s, analysis="observational"
    ),
}


def assert_same(long, study, fit, cov_type="corrected"):
    found, expected = (fit(each).fit(cov_type).summary_frame() for each in (long, study))
    numbers = ["estimate", "se", "lower", "upper"]
    assert found.drop(columns=[*numbers, "pvalue"]).equals(
        expected.drop(columns=[*numbers, "pvalue"])
    )
    assert_allclose(found[numbers], expected[numbers], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("outcome", ["high", "score"])
def test_results_equal_those_of_a_study(rich, outcome, fit):
    given = {"trial": "s ~ age", "weights": "w", "observed": "~ treated + marker"}
    formulas = f"{outcome} ~ marker + age", "treated ~ marker + age"
    long = cf.LongStudy(rich, *formulas, unit="id", time="period", horizon=1, **given)
    assert_same(long, cf.Study(rich.query("period == 0"), *formulas, **given), FITS[fit])


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize("people", [1400, 200])
@pytest.mark.parametrize("terms", ["marker + age", "treated + marker"])
def test_an_event_in_one_period_is_a_yes_or_no_also_when_it_is_rare(rich, terms, people):
    rows = rich.query("period == 0 and id < @people").assign(y=lambda d: 1.0 * (d["event"] == 1))
    long = cf.LongStudy(
        rows, f"Event(y) ~ {terms}", "treated ~ marker", unit="id", time="period", horizon=1
    )
    assert np.isfinite(FITS["effects"](long).fit().bse).all()
    assert_same(long, cf.Study(rows, f"y ~ {terms}", "treated ~ marker"), FITS["effects"])
