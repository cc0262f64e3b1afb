"""With a time to event or long data too, a sparse design gives the numbers of a dense one."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.inference.stages import Backward

CODES = " + ".join(f"d{j}" for j in range(10))
RIGHT = f"x + clinic + {CODES}"


def patients(n, levels, seed=0):
    """Simulated patients in clinics, with diagnosis codes."""
    rng = np.random.default_rng(seed)
    clinic, codes = rng.integers(levels, size=n), rng.random((10, n)) < 0.08
    d = pd.DataFrame({f"d{j}": own.astype("int8") for j, own in enumerate(codes)})
    d["x"], d["clinic"] = rng.standard_normal(n), [f"c{j:04}" for j in clinic]
    risk = 0.5 * d.x + rng.normal(0, 0.3, levels)[clinic] + rng.normal(0, 0.3, 10) @ codes
    d["a"], d["w"] = rng.binomial(1, expit(0.5 * risk)), rng.uniform(0.5, 2, n)
    event, lost = rng.exponential(np.exp([0.3 * d.a - risk, 0.5 - 0.3 * risk]))
    d["time"], d["event"] = np.minimum(event, lost), 1 * (event <= lost)
    d["cause"], d["month"] = d.event * rng.integers(1, 3, n), np.ceil(d.time * 4)
    d["entry"], d["site"] = d.time * rng.random(n) * (rng.random(n) < 0.5), rng.integers(40, size=n)
    d["spared"] = d.event * (clinic != 3)
    d["stays"] = d.event.where(clinic != 3, 1)
    return d


def periods(n, levels, count=3):
    own = patients(n, levels)[["clinic", *CODES.split(" + ")]]
    d = cf.datasets.sustained(n, count, 1)
    return d.join(own.set_axis(d.id.unique()), on="id")


DATA, LONG = patients(1200, 10), periods(2000, 10)


def effect(response="time, event", right=RIGHT, measure="difference", estimator=None, **options):
    options = {"horizon": [0.4, 1]} | options
    study = cf.Study(DATA, f"Surv({response}) ~ {right}", f"a ~ {RIGHT}", **options)
    return cf.TreatmentEffect(study, measure=measure, estimator=estimator)


def long_study(data=LONG, outcome="Event(event == 1)", right=f"marker + clinic + {CODES}", **more):
    formulas = f"{outcome} ~ {right}", f"treated ~ lag(treated) + {right.split('treated + ')[-1]}"
    return cf.LongStudy(data, *formulas, unit="id", time="period", **{"horizon": 3} | more)


def structural(formula, **options):
    return cf.MarginalStructuralModel(formula, long_study(right="marker + clinic", **options))


MODELS = {
    "one cause": effect,
    "competing events, weighted": lambda: effect("time, cause", cause=1, weights="w"),
    "restricted means": lambda: effect(measure="rmst", horizon=1),
    "ties": lambda: effect("month, cause", cause=1, horizon=4),
    "delayed entry": lambda: effect("entry, time, event"),
    "one model, in clusters": lambda: effect(right=f"a * clinic + x + {CODES}", cluster="site"),
    "a level with no event": lambda: effect("time, spared"),
    "a level with no loss": lambda: effect("time, stays"),
    "and in clusters": lambda: effect("time, stays", cluster="site"),
    "few events": lambda: effect(horizon=0.04),
    "hazard ratio": lambda: effect(measure="hazard_ratio", horizon=1),
    "sustained": lambda: cf.TreatmentEffect(long_study()),
    "sustained, in one model": lambda: cf.TreatmentEffect(
        long_study(outcome="Event(event)", right="treated + marker + clinic", cause=1),
        estimator="tmle",
    ),
    "structural": lambda: structural("~ treated * followup() + clinic"),
}


def numbers(name, *arguments, **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit = MODELS[name]().fit(*arguments, **options)
        fit = fit.risks() if name == "structural" else fit
    return np.array([fit.params, fit.bse]), [str(w.message) for w in said]


@pytest.mark.parametrize("name", MODELS)
def test_estimates_errors_and_warnings_are_those_of_the_dense_design(both_ways, name):
    dense, sparse = both_ways(lambda: numbers(name))
    assert np.isfinite(dense[0]).all()
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)
    assert sparse[1] == dense[1]


@pytest.mark.parametrize("name", ["ties", "delayed entry", "a level with no event", "structural"])
def test_so_is_the_bootstrap(both_ways, name):
    dense, sparse = both_ways(lambda: numbers(name, "bootstrap", n_boot=4, seed=1))
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)


def test_a_few_directions_at_a_time(both_ways, monkeypatch):
    monkeypatch.setattr("cfstats.inference.linear.sparse.HELD_NUMBERS", 100)
    dense, sparse = both_ways(lambda: numbers("ties"))
    assert_allclose(sparse[0], dense[0], rtol=0, atol=1e-8)


def test_memory_is_a_small_share_of_the_dense_design(monkeypatch):
    monkeypatch.setattr("cfstats.inference.linear.sparse.HELD_NUMBERS", 2**18)
    monkeypatch.setattr("cfstats.inference.run.reuse_memory", lambda: None)
    monkeypatch.setattr("cfstats.fits.incidence.MOST_KEPT", (0, 0))
    d = patients(n := 30_000, levels := 500)
    tracemalloc.start()
    study = cf.Study(d, "Surv(time, event) ~ a + x + clinic", "a ~ x", horizon=1)
    cf.TreatmentEffect(study, estimator="dr").fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * levels * 8 / 2


def test_chained_fits_are_each_passed_through_once(both_ways, monkeypatch):
    """Under a strategy that gives both arms, each period's two fits rest on the next one's two."""
    calls, project = [], Backward.project
    monkeypatch.setattr(Backward, "project", lambda *a: calls.append(1) or project(*a))
    data, horizon = periods(1500, 5, 8), 8

    def job():
        calls.clear()
        study = long_study(data, right="marker + clinic", horizon=horizon)
        fit = cf.TreatmentEffect(study, measure="mean", strategy="natural", estimator="om")
        return fit.fit("HC0").bse

    assert_allclose(*both_ways(job), atol=1e-8)
    assert 0 < len(calls) <= 4 * horizon
