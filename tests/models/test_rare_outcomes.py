"""DoubleML and the test of agreement with few events, or none. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def table(*counts):
    """From the counts of cases and non-cases in group 1, and then in group 0."""
    return pd.DataFrame(
        {"a": np.repeat([1, 1, 0, 0], counts), "y": np.repeat([1, 0, 1, 0], counts)}
    )


def score_limits(x1, n1, x0, n0):
    """The score interval for a difference of two proportions, by search."""
    gap, p0 = np.linspace(-0.3, 0.3, 1201)[:, None], np.linspace(1e-9, 0.3, 3001)
    p1 = p0 + gap
    with np.errstate(invalid="ignore", divide="ignore"):
        fit = (
            x1 * np.log(p1)
            + (n1 - x1) * np.log1p(-p1)
            + x0 * np.log(p0)
            + (n0 - x0) * np.log1p(-p0)
        )
    p0 = p0[np.argmax(np.nan_to_num(fit, nan=-np.inf), axis=1)]
    p1 = p0 + gap[:, 0]
    inside = (x1 / n1 - x0 / n0 - gap[:, 0]) ** 2 < 3.8415 * (
        p1 * (1 - p1) / n1 + p0 * (1 - p0) / n0
    )
    return gap[inside, 0][[0, -1]]


@pytest.mark.parametrize("counts", [(0, 60, 44, 1896), (5, 95, 0, 100)])
def test_double_ml_has_the_score_interval(counts):
    results = cf.DoubleML(cf.Study(table(*counts), "y ~ 1", "a ~ 1")).fit()
    x1, rest1, x0, rest0 = counts
    lower, upper = results.conf_int().iloc[0]
    assert [lower, upper] == pytest.approx(score_limits(x1, x1 + rest1, x0, x0 + rest0), abs=0.003)
    edge = results.conf_int(results.pvalues.item()).iloc[0]
    assert edge.abs().min() < 1e-6
    assert "score test" in results.methods() and "Wald" not in results.methods()


def test_agreement_has_the_mid_p_of_the_events_sources():
    """Three events, all in a trial that has a fifth of the rows, have a chance of 0.2 ** 3."""
    data = table(3, 197, 0, 800).rename(columns={"a": "s"})
    both = pd.concat([data.assign(a=1), data.assign(a=0, y=0)])
    frame = cf.Study(both, "y ~ 1", "a ~ 1", "s ~ 1").test_agreement().summary_frame()
    assert frame["pvalue"].tolist() == pytest.approx([1, 0.008 / 2, 0.008 / 2], abs=0.002)
    assert frame["df"].tolist() == [0, 1, 1]


def test_agreement_keeps_its_size_with_a_small_trial():
    rejected = 0
    for rng in np.random.default_rng(0).spawn(60):
        d = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["x", "z"])
        d["s"], d["a"] = rng.binomial(1, expit(d.x / 2 - 2.7)), rng.binomial(1, 0.5, len(d))
        d["y"] = rng.binomial(1, expit(d.x / 2 - 4))
        rejected += cf.Study(d, "y ~ x + z", "a ~ 1", "s ~ x").test_agreement().pvalue < 0.05
    assert rejected <= 8  # which a test of size 5% exceeds three times in a thousand
