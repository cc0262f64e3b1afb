import _thread
import threading
import time

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import cfstats as cf
from cfstats.parallel import factoring, run_tasks

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def test_a_dask_cluster_gives_the_numbers_of_one_core(make_study):
    from distributed import Client, LocalCluster

    def jobs(**workers):
        learner = ExtraTreesClassifier(n_estimators=10, min_samples_leaf=15)
        resampled = cf.Performance("risk", make_study()).fit(
            "bootstrap", n_boot=900, seed=1, **workers
        )
        learned = cf.TreatmentEffect(make_study(learners=learner), analysis="transport").fit(
            **workers
        )
        simulated = cf.simulation.monte_carlo(
            lambda rng: rng.normal(size=9), lambda y: y.mean(), 0, replicates=40, seed=1, **workers
        )
        return resampled.bse, learned.params, simulated.replicates["estimate"]

    expected = jobs(n_jobs=1)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            found = jobs()
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed) == 2
    assert min(executed.values()) > 0
    for one, other in zip(expected, found, strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_stops_the_bootstrap_and_leaves_the_study_usable(make_study, n_jobs):
    calls = []

    def loss(y, prediction):
        calls.append(1)
        if len(calls) == 30:
            _thread.interrupt_main()
        return (y - prediction) ** 2

    study = make_study()
    model = cf.Performance("risk", study, metric=loss, strategy=1, analysis="joint")
    with pytest.raises(KeyboardInterrupt):
        model.fit("bootstrap", n_boot=300_000, seed=0, n_jobs=n_jobs)
    assert len(calls) < 300  # of about 3,000
    assert_array_equal(*(cf.Performance("risk", s).fit().bse for s in (study, make_study())))


@pytest.mark.parametrize(
    "draw",
    [
        lambda s, **seed: s.split(**seed)[0].data["age"],
        lambda s, **seed: cf.TreatmentEffect(s).fit("bootstrap", n_boot=20, n_jobs=1, **seed).bse,
        lambda s, **seed: cf.cross_validate("~ age", s, strategy=1, folds=2, **seed).params,
    ],
    ids=["split", "bootstrap", "cross_validate"],
)
def test_no_seed_means_seed_0(cohort, draw):
    study = cf.Study(cohort, "y ~ age", "a ~ age")
    assert draw(study).equals(draw(study, seed=0))
    assert not draw(study).equals(draw(study, seed=1))


def test_progress_is_shown_only_when_asked_for_or_slow(capsys):
    assert run_tasks(abs, [-1, -2], label="Quick") == [1, 2]
    assert capsys.readouterr().err == ""
    run_tasks(abs, [-1, -2], label="Quick", progress=True)
    assert "Quick" in capsys.readouterr().err


MODELS = {
    "effect": cf.TreatmentEffect,
    "performance": lambda s: cf.Performance("risk", s),
    "tailored": lambda s: cf.TailoredModel("~ age", s, strategy=1),
    "second step": lambda s: cf.TailoredModel("~ age", s, strategy=1, learner=Ridge()),
    "structural": lambda s: cf.MarginalStructuralModel("~ a", s),
    "matching": cf.Matching,
    "double_ml": cf.DoubleML,
    "forest": cf.CausalForest,
    "equations": lambda s: cf.MEstimator(lambda theta: [s.data["age"] - theta[0]], [0]),
    "did": lambda s: cf.DiD(
        "y ~ 1",
        s.data.assign(t=1 + np.arange(s.nobs) % 2, g=2 * s.data["a"]),
        time="t",
        first_treated="g",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_fit_refuses_a_bad_count_of_workers(cohort, name):
    model = MODELS[name](cf.Study(cohort, "y ~ age", "a ~ age"))
    for n_jobs in (0, 1.5, "all"):
        with pytest.raises(cf.CfstatsError, match="must be a count of workers"):
            model.fit(n_jobs=n_jobs)


def test_the_multiprocessing_backend_gives_the_numbers_of_one_core(cohort):
    def jobs():
        study = cf.Study(cohort, "y ~ age", "a ~ age")
        loss = cf.Performance("risk", study, metric=lambda y, g: abs(y - g), estimator="ipw")
        simulated = cf.simulation.monte_carlo(lambda rng: rng.random(), float, replicates=9, seed=1)
        return [
            loss.fit("bootstrap", n_boot=600).bse,
            cf.TreatmentEffect(study.replace(learners=Ridge(), folds=2)).fit().params,
            cf.CausalForest(study, n_trees=120).fit().predict(),
            simulated.replicates["estimate"],
        ]

    with joblib.parallel_config(n_jobs=1):
        expected = jobs()
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        for one, other in zip(expected, jobs(), strict=True):
            assert_array_equal(one, other)


def test_when_a_task_raises_no_other_starts_or_runs_on():
    started, finished, both = [], [], threading.Barrier(2)

    def task(number):
        started.append(number)
        if number < 2:
            both.wait(10)
        if number == 1:
            raise ZeroDivisionError
        time.sleep(0.3)
        finished.append(number)

    with pytest.raises(ZeroDivisionError):
        run_tasks(task, range(20), label="Folds", n_jobs=2)
    assert (sorted(started), finished) == ([0, 1], [0])


def test_no_more_threads_start_than_the_machine_can_use():
    before = threading.active_count()
    counts = run_tasks(lambda _: threading.active_count(), range(5), label="", n_jobs=5000)
    assert max(counts) - before < joblib.cpu_count() + 20


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_moderate_factorization_has_one_thread_and_gives_the_users_count_back():
    with threadpool_limits(2, user_api="blas"):
        with factoring(5000):
            assert blas_threads() == {2}
        first, second = factoring(200), factoring(200)  # as two threads may overlap
        first.__enter__(), second.__enter__()
        assert blas_threads() == {1}
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert blas_threads() == {2}
