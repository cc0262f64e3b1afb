"""Estimates that are found together, a block of rows at a time, equal those from whole columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cfstats as cf
from cfstats.estimators import columns
from cfstats.inference import totals

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
DATA = cf.datasets.coronary().assign(
    risk=lambda d: d.age / 200, w=lambda d: 1 + d.index % 3, lost=lambda d: d.died[d.index % 7 > 0]
)
X = "age + ejection_fraction + C(smoking)"
SHARES = ["sensitivity", "specificity", "ppv", "npv", "net_benefit"]
JOINT = {"analysis": "joint", "strategy": 1}
JOBS = {
    "thresholds": lambda s: cf.Performance(
        "risk", s, metric=SHARES, threshold=[0.3, 0.22, 0.25], **JOINT
    ).fit(),
    "ROC": lambda s: cf.Performance("risk", s, **JOINT).fit("HC3").roc_curve(),
    "tilted effect": lambda s: (
        cf.TreatmentEffect(s, analysis="joint").fit().sensitivity([-1, 0, 2])
    ),
    "tilted loss": lambda s: cf.Performance("risk", s, **JOINT).fit().sensitivity([-1, 2]),
    "agreement": lambda s: s.test_agreement(),
}


def study(y="lost"):
    return cf.Study(DATA, f"{y} ~ {X}", f"surgery ~ {X}", f"randomized ~ {X}", weights="w")


def numbers(job):
    return JOBS[job](study()).summary_frame().select_dtypes("number")


@pytest.mark.parametrize("job", JOBS)
def test_blocks_give_what_whole_columns_do(job, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_NUMBERS", 1)  # two blocks, of unequal size
    drivers, driver = [], totals.Family.driver
    monkeypatch.setattr(totals.Family, "driver", lambda self: drivers.append(1) or driver(self))
    together, count = numbers(job), len(drivers)
    for module in (totals, columns):
        monkeypatch.setattr(module, "goes_by_blocks", lambda *_: False)
    assert_allclose(together, numbers(job), rtol=1e-8, atol=1e-12)
    assert len(drivers) == count > 0


def test_a_curve_has_the_errors_and_limits_of_its_metric(monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_NUMBERS", 1)
    cuts, asked = [0.22, 0.25, 0.3], {"metric": "net_benefit", "estimator": "dr", **JOINT}
    results = cf.Performance("risk", study(), threshold=cuts, **asked).fit()
    curve, figures = results.decision_curve(cuts), ["estimate", "se", "lower", "upper"]
    assert_allclose(curve.summary_frame()[figures][:3], results.summary_frame()[figures], rtol=1e-9)
    assert_allclose(curve.curves[0].dof, results.estimates.dof, rtol=1e-9)


@pytest.mark.parametrize("job", JOBS)
def test_sparse_designs_give_the_same(job, both_ways):
    assert_allclose(*both_ways(lambda: numbers(job)), rtol=1e-8, atol=1e-10)


def test_a_threshold_beyond_every_row_has_no_error():
    asked = {"metric": SHARES[:2], "threshold": [0.01, 0.25, 0.99], "estimator": "om", **JOINT}
    results = cf.Performance("risk", study("died"), **asked).fit()
    assert results.params.to_numpy()[[0, 2, 3, 5]].tolist() == [1, 0, 0, 1]
    assert np.flatnonzero(results.bse).tolist() == [1, 4]
