import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cfstats as cf
from cfstats.simulation import five_estimators, negative_control, trial_replication

ARMS = {"A": ["drug", "placebo"], "B": ["drug", "other", "placebo"], "C": ["other", "placebo"]}
SHIFT, EFFECT = {"A": 0, "B": 1, "C": -1}, {"placebo": 0, "other": 0.1, "drug": 0.6}
COLUMNS = {"trial": "trial", "arm": "arm"}
TWO = {name: five_estimators()[name] for name in ("unadjusted", "g-computation")}


@pytest.fixture
def trials():
    rng = np.random.default_rng(0)
    data = pd.DataFrame([(t, a) for t in ARMS for a in ARMS[t]] * 200, columns=["trial", "arm"])
    data["x"] = rng.normal(data["trial"].map(SHIFT))
    return data.assign(y=rng.normal(data["x"] + data["arm"].map(EFFECT)))


def test_negative_controls(trials):
    check = pickle.loads(pickle.dumps(negative_control(trials, "y ~ x", estimators=TWO, **COLUMNS)))
    means = trials.groupby(["arm", "trial"])["y"].mean()
    pairs = {"drug": ["AB"], "other": ["BC"], "placebo": ["AB", "AC", "BC"]}
    gaps = np.array([means[a, s] - means[a, t] for a in pairs for s, t in pairs[a]])
    crude, adjusted = check.summary_frame().to_dict("records")
    assert_allclose([crude["mse"], crude["mae"]], [np.mean(gaps**2), np.mean(np.abs(gaps))])
    assert (crude["experiments"], crude["coverage"]) == (5, 0)
    assert adjusted["mse"] < crude["mse"] / 10 and adjusted["coverage"] >= 0.6
    assert "0% (0/5)" in check.summary().as_text()


def test_replication_by_hand(trials):
    check = trial_replication(trials, "y ~ x", control="placebo", estimators=TWO, **COLUMNS)
    y, expected = dict(list(trials.groupby(["trial", "arm"])["y"])), []
    for (trial, arm), own in y.items():
        for other in ARMS if arm != "placebo" else ():
            if other != trial:
                tests = [stats.ttest_ind(own, y[t, "placebo"]) for t in (trial, other)]
                limits = tests[0].confidence_interval()
                gap = y[trial, "placebo"].mean() - y[other, "placebo"].mean()
                verdicts = {np.sign(t.statistic) * (t.pvalue < 0.05) for t in tests}
                within = abs(gap) < (limits.high - limits.low) / 2
                expected.append([gap**2, abs(gap), within, len(verdicts) == 1])
    crude, adjusted = check.summary_frame().to_dict("records")
    names = ["pseudo_mse", "pseudo_mae", "estimate_agreement", "regulatory_agreement"]
    assert crude["experiments"] == len(expected) == 8
    assert_allclose([crude[name] for name in names], np.mean(expected, axis=0))
    assert adjusted["estimate_agreement"] > 0.5


def test_refused_experiments_are_counted(trials):
    def picky(study):
        if study.prepared.sample.frame["trial"].eq("C").any():
            raise cf.CfstatsError("Not trial C.")
        return TWO["unadjusted"](study)

    check = negative_control(trials, "y ~ x", estimators={"picky": picky}, **COLUMNS)
    assert check.summary_frame().loc[0, ["experiments", "refused"]].tolist() == [2, 3]
    assert "Not trial C." in check.summary().as_text()


def test_refusals(trials):
    for data, formula, options, message in [
        (trials.query("trial == 'A'"), "y ~ x", {}, "No experiment"),
        (trials, "y ~ x + trial", {}, "baseline covariates"),
        (trials, "y ~ x", {"control": "placbo"}, "Did you mean 'placebo'"),
        (trials.assign(arm=trials["arm"].shift()), "y ~ x", {}, "missing in 1 row"),
    ]:
        with pytest.raises(cf.CfstatsError, match=message):
            trial_replication(data, formula, **COLUMNS, **options)
