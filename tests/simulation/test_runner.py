import pickle
import warnings

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import cfstats as cf
from cfstats.simulation import monte_carlo


def normal(rng):
    return rng.normal()


def z_row(z):
    pvalue = 2 * stats.norm.sf(abs(z))
    return {"estimate": z, "se": 1.0, "lower": z - 1.96, "upper": z + 1.96, "pvalue": pvalue}


def test_measures_and_their_errors_match_normal_theory():
    count = 4000
    run = monte_carlo(lambda rng: rng.normal(2), z_row, 1, replicates=count, seed=1, n_jobs=1)
    row, folded = run.summary_frame().iloc[0], stats.foldnorm(1)
    cover, power = folded.cdf(1.96), stats.foldnorm(2).sf(1.96)
    for name, (value, spread) in {
        "bias": (1, 1),
        "empirical_se": (1, 0.5**0.5),
        "mae": (folded.mean(), folded.std()),
        "mse": (2, 6**0.5),
        "coverage": (cover, (cover * (1 - cover)) ** 0.5),
        "rejection": (power, (power * (1 - power)) ** 0.5),
    }.items():
        assert_allclose(row[f"{name}_mcse"], spread / count**0.5, rtol=0.1)
        assert abs(row[name] - value) < 3.5 * spread / count**0.5
    assert_allclose([row["mean_se"], row["width"], row["replicates"]], [1, 3.92, count])


def noisy_run(**options):
    def analyse(z):
        if z > 1:
            raise cf.CfstatsError(f"{z:.2f} is too large.")
        if z < 0:
            warnings.warn("Negative.", stacklevel=1)
        return z

    methods = {"fussy": analyse, "plain": float}
    return monte_carlo(lambda rng: rng.normal(), methods, 0, replicates=60, seed=3, **options)


def test_refusals_and_warnings_are_counted_and_shown():
    run = noisy_run(n_jobs=1)
    z = run.replicates.query("method == 'plain'")["estimate"]
    counts = run.summary_frame()[["replicates", "refused", "warned"]].to_numpy().tolist()
    assert counts == [[sum(z <= 1), sum(z > 1), sum(z < 0)], [60, 0, 0]]
    text = " ".join(run.summary().as_text().split())
    assert f"{sum(z > 1)} refusals" in text and "is too large" in text and "Negative." in text


def test_workers_and_dask_give_the_same_numbers():
    from distributed import Client

    runs = [noisy_run(n_jobs=1), noisy_run(n_jobs=2)]
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = Client(processes=False, n_workers=1, threads_per_worker=2, **local)
    with client, joblib.parallel_config(backend="dask"):
        runs.append(noisy_run())
    for run in runs[1:]:
        pd.testing.assert_frame_equal(run.replicates, runs[0].replicates, check_exact=True)
        pd.testing.assert_frame_equal(run.problems, runs[0].problems)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(2, 120), st.integers(0, 2**40))
def test_a_longer_run_extends_a_shorter_one(count, seed):
    short, long = (
        monte_carlo(normal, float, replicates=n, seed=seed, n_jobs=1) for n in (count, 130)
    )
    assert short.replicates.equals(long.replicates[:count])
    assert long.replicates["estimate"].is_unique
    stream = np.random.SeedSequence(seed, spawn_key=(0, count))
    assert long.replicates["estimate"][count] == normal(np.random.default_rng(stream))


def test_a_fresh_seed_is_recorded():
    run = monte_carlo(normal, float, replicates=5, n_jobs=1)
    again = monte_carlo(normal, float, replicates=5, seed=run.seed, n_jobs=1)
    assert run.replicates.equals(again.replicates)
    assert monte_carlo(normal, float, replicates=5, n_jobs=1).seed != run.seed


def two_rows(z):
    return pd.DataFrame({"level": [0.1, 0.2], "estimate": [z, z], "extra": z, "term": ["a", "b"]})


@pytest.mark.parametrize(
    "truth",
    [
        {"a": 1, "b": 2},
        {("a", 0.1): 1, ("b", 0.2): 2},
        pd.Series({"a": 1, "b": 2}),
        lambda r: 10 * r["level"],
    ],
)
def test_truth_by_label(truth):
    run = monte_carlo(normal, two_rows, truth, replicates=5, n_jobs=1)
    assert run.labels == ["level", "term"] and "extra" in run.replicates
    assert run.summary_frame()["truth"].tolist() == [1, 2]


def test_a_truth_for_each_replicate_and_tests_without_estimates():
    methods = {
        "moving": lambda z: {"estimate": z + 1, "truth": z},
        "test": lambda z: {"pvalue": 0.07},
    }
    frame = monte_carlo(normal, methods, replicates=9, alpha=0.1, n_jobs=1).summary_frame()
    assert_allclose(frame.loc[0, ["bias", "empirical_se"]].astype(float), [1, 0], atol=1e-12)
    assert frame.loc[1, "rejection"] == 1 and frame["coverage"].isna().all()


def test_results_scenarios_and_a_method_that_always_fails():
    def generate(rng, n):
        return pd.DataFrame({"y": rng.normal(size=n), "a": np.arange(n) % 2})

    def effect(data):
        return cf.TreatmentEffect(cf.Study(data, "y ~ 1", "a ~ 1"), estimator=["om", "ipw"]).fit()

    methods = {"effect": effect, "broken": lambda data: cf.Study(data, "z ~ 1", "a ~ 1")}
    scenarios = [{"n": 40}, {"n": 400}]
    run = monte_carlo(generate, methods, 0, scenarios=scenarios, replicates=4, alpha=0.2, n_jobs=1)
    frame = pickle.loads(pickle.dumps(run)).summary_frame()
    assert frame["n"].tolist() == [40, 40, 400, 400, 40, 400]
    assert frame["refused"].tolist() == [0, 0, 0, 0, 4, 4]
    assert_allclose(frame["width"], 2 * stats.norm.ppf(0.9) * frame["mean_se"], rtol=0.05)
    ax = run.plot(measure="width")
    assert_allclose(ax.containers[0][0].get_xdata().astype(float), frame["width"][:4])
    plt.close(ax.figure)


def test_other_errors_stop_the_run_and_name_the_replicate():
    with pytest.raises(ZeroDivisionError) as caught:
        monte_carlo(normal, lambda z: 1 / 0, seed=5)
    assert "replicate 0" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("analyse", "options", "message"),
    [
        (two_rows, {"truth": {"a": 1}}, "no key"),
        (two_rows, {"truth": {"a": 1, 0.1: 2}}, "the keys"),
        (float, {"truth": "one"}, "must be a number"),
        (float, {"replicate": 5}, "Did you mean 'replicates'"),
        (float, {"scenarios": {"n": [1, 2]}}, "distinct dicts"),
        (1.0, {}, "function"),
        (str, {}, "returned str"),
        (lambda z: {"mean": z}, {}, "no 'estimate'"),
        (lambda z: {"estimate": [z, z]}, {}, "several rows"),
        (lambda z: pd.DataFrame({"estimate": [z, z]}), {}, "same labels"),
        ({"m": lambda z: {"method": "x", "estimate": z}}, {}, "Rename"),
        (lambda z: cf.Study(z, "y ~ 1", "a ~ 1"), {"replicates": 3}, "No replicate"),
    ],
)
def test_refusals(analyse, options, message):
    with pytest.raises(cf.CfstatsError, match=message):
        monte_carlo(normal, analyse, n_jobs=1, **options)


def test_an_infinite_limit_gives_an_infinite_width_and_no_warning():
    def analyse(z):
        return z_row(z) | ({"upper": np.inf} if z > 1 else {})

    with warnings.catch_warnings(action="error"):
        run = monte_carlo(normal, analyse, 0, replicates=40, seed=1, n_jobs=1)
        row = run.summary_frame().iloc[0]
    assert row["width"] == np.inf
    assert np.isnan(row["width_mcse"])
    assert np.isfinite(row["coverage_mcse"])
