"""Timing that every benchmark shares."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits


def best_time(job, repeats=5):
    """The least wall-clock time of a job after one warm-up, and its answer."""
    answer, times = job(), []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def peer_time(job, repeats=5):
    """The same, with whichever of one and two BLAS threads suits the job better."""
    runs = []
    for threads in (1, 2):
        with threadpool_limits(threads, user_api="blas"):
            runs.append(best_time(job, repeats))
    return min(runs, key=lambda run: run[0])


def report(job, ours, peer, target):
    verdict = "met" if peer / ours >= target else "NOT MET"
    print(
        f"{job}: {1000 * ours:,.1f} ms against {1000 * peer:,.1f} ms, "
        f"{peer / ours:.1f}x (target {target:g}x, {verdict})",
        flush=True,
    )


def two_sources(n, terms, seed=0):
    """A simulated trial and cohort, and the right side that names their covariates."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((terms, n))
    source, arm, outcome, error = rng.standard_normal((4, terms)) / np.sqrt(terms) @ x
    data = pd.DataFrame(x.T, columns=[f"x{j}" for j in range(terms)], copy=False)
    right = " + ".join(data.columns)
    data["s"] = rng.binomial(1, expit(0.4 * source - 0.3))
    data["a"] = rng.binomial(1, expit(0.5 * arm * (1 - data["s"])))
    data["y"] = rng.binomial(1, expit(0.8 * outcome - 0.3 * data["a"] - 1))
    data["risk"] = expit(0.8 * outcome + 0.2 * error - 1)
    return data, right
