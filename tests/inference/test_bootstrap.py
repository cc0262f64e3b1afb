import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import cfstats as cf
from cfstats.inference.influence import Units
from cfstats.inference.run import Options, Sampling, resample
from cfstats.inference.stack import Stack
from cfstats.ledger import Ledger
from cfstats.nuisance.propensity import Nuisances


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    d["s"] = rng.binomial(1, expit(0.4 * d.x - 0.3))
    d["a"] = rng.binomial(1, expit(0.5 * (d.x - d.z) * (1 - d.s)))
    event = rng.exponential(4 * np.exp(0.4 * d.a - 0.6 * d.x))
    censored = rng.exponential(6 * np.exp(-0.4 * d.z))
    d["y"], d["time"], d["event"] = event < 2, np.minimum(event, censored), event < censored
    return d.assign(risk=expit(0.7 * d.x - 0.5))


@pytest.mark.parametrize("outcome", [{"outcome": "y ~ x + z"}, {"horizon": 2}])
def test_bootstrap_and_sandwich_agree(outcome):
    settings = {"outcome": "Surv(time, event) ~ x + z"} | outcome
    study = cf.Study(simulate(3000, 1), treatment="a ~ x + z", trial="s ~ x + z", **settings)
    tailored = cf.TailoredModel("~ x", study, strategy=1, analysis="transport", estimator="dr")
    for model in cf.Performance("risk", study), tailored:
        assert_allclose(model.fit("bootstrap", seed=1).bse, model.fit().bse, rtol=0.15)


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"outcome": "lost ~ x + g", "treatment": "arm ~ x + z", "observed": "~ x"},
        {"outcome": "Surv(time, event) ~ x + z", "treatment": "a ~ x", "horizon": 3},
        {"outcome": "score ~ a + x", "treatment": "a ~ x"},
    ],
)
def test_a_replicate_equals_a_fresh_fit_to_its_rows(messy, settings, monkeypatch):
    def model(data):
        study = cf.Study(data, trial="s ~ x", **settings)
        return cf.TreatmentEffect(study, measure="mean", estimator=["om", "ipw", "dr"])

    # Efron's rule counts a row that is drawn twice as one in its tie, so these times have none.
    messy = messy.assign(time=messy.time + np.random.default_rng(0).uniform(0, 0.01, len(messy)))
    monkeypatch.setattr("cfstats.sample.follow_up.BINS", len(messy))  # and both have one grid
    whole, n = model(messy), len(messy)
    prepared = whole.grid.prepared
    first = Stack(np.ones((1, n)))
    list(whole._statistic(Nuisances(prepared, first)))
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), size=8)
    batch = dict(whole._statistic(Nuisances(prepared, Stack(1.0 * counts, starts=first.solutions))))
    for replicate in 0, 7:
        fresh = model(messy.iloc[np.repeat(np.arange(n), counts[replicate])]).fit()
        values = [batch[j][replicate, 0] for j in range(len(batch))]
        assert np.abs((values - fresh.params) / fresh.bse).max() < 0.005


def test_bootstrap_and_sandwich_agree_on_a_hazard_ratio_and_its_trend():
    study = cf.Study(simulate(3000, 1), "Surv(time, event) ~ x + z", "a ~ x + z", horizon=2)
    model = cf.TreatmentEffect(study, measure=["hazard_ratio", "difference", "rmst"])
    drawn, plain = model.fit("bootstrap", seed=1), model.fit()
    assert_allclose(drawn.bse, plain.bse, rtol=0.15)
    tests = [fit.test_proportional_hazards().statistic for fit in (drawn, plain)]
    assert_allclose(*np.sqrt(tests), rtol=0.15)


def test_one_seed_gives_one_result_on_any_workers(make_study):
    model, state = cf.Performance("risk", make_study()), np.random.get_state()[1].copy()
    one = model.fit("bootstrap", n_boot=600, seed=3, n_jobs=1).bse
    assert_array_equal(one, model.fit("bootstrap", n_boot=600, seed=3, n_jobs=2).bse)
    with joblib.parallel_config("loky", n_jobs=2):
        assert_array_equal(one, model.fit("bootstrap", n_boot=600, seed=3).bse)
    assert not np.allclose(one, model.fit("bootstrap", n_boot=600, seed=4).bse)
    assert_array_equal(state, np.random.get_state()[1])


def test_resamples_keep_clusters_whole_and_strata_at_their_size():
    cluster, stratum, seen = np.repeat(np.arange(10), 3), np.arange(10) < 4, []

    def statistic(counts):
        seen.append(counts)
        return counts[:, :1]

    sampling = Sampling(Units(30, cluster), None, strata=stratum)
    resample(statistic, sampling, Options("bootstrap", n_boot=40, n_jobs=1), Ledger(), "")
    counts = np.vstack(seen).reshape(40, 10, 3)
    assert (counts == counts[:, :, :1]).all()
    assert (counts[:, :4, 0].sum(axis=1) == 4).all()
    assert (counts[:, 4:, 0].sum(axis=1) == 6).all()


def test_replicates_that_lose_a_needed_level_are_counted():
    d = simulate(400, 2).assign(g="common")
    d.loc[d.index[d.a == 1][:2].union(d.index[d.a == 0][:30]), "g"] = "rare"
    model = cf.TreatmentEffect(cf.Study(d, "x ~ g", "a ~ 1"), estimator="om")
    with pytest.warns(cf.CfstatsWarning, match=r"\d+ of 1,000 bootstrap replicates failed") as seen:
        fit = model.fit("bootstrap", n_boot=1000, seed=0)
    failed = int(str(seen[0].message).split()[0])
    assert failed == pytest.approx(1000 * np.exp(-2), abs=35)  # neither treated rare row is drawn
    assert str(seen[0].message) in fit.report.ledger.texts
