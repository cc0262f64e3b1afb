"""Timing that every benchmark shares."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

RELEASE = "207fed1"


def timed(job, clock=time.perf_counter):
    """The seconds that one run of a job takes, and its answer."""
    start = clock()
    answer = job()
    return clock() - start, answer


def least_time(job, repeats, clock=time.perf_counter):
    """The least time of several runs, and the last answer."""
    least = np.inf
    for _ in range(repeats):
        seconds, answer = timed(job, clock)
        least = min(least, seconds)
    return least, answer


def best_time(job, repeats=5):
    """The least wall-clock time of a job after one warm-up, and its answer."""
    answer = job()
    return min(timed(job)[0] for _ in range(repeats)), answer


def peer_time(job, repeats=5, measure=best_time):
    """A time and answer by `measure`, with whichever of one and two BLAS threads is quicker."""
    runs = []
    for threads in (1, 2):
        with threadpool_limits(threads, user_api="blas"):
            runs.append(measure(job, repeats))
    return min(runs, key=lambda run: run[0])


def peak_memory():
    """This process's, in GB, on Linux. `ru_maxrss` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024e-9


def in_process(*arguments, package=None):
    """The numbers that a new process prints, with cfstats from the folder `package` if given."""
    environment = os.environ | ({} if package is None else {"PYTHONPATH": str(package)})
    command = [sys.executable, *map(str, arguments)]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return np.array(printed.split(), dtype=float)


def in_release(*arguments):
    """`in_process` with the first release, from this checkout's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive, root = Path(folder, "release.tar"), Path(__file__).parents[1]
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "cfstats"], cwd=root, check=True)
        subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
        return in_process(*arguments, package=folder)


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


def claims(rows, levels=0, codes=0, seed=0):
    """Simulated patients with ten numbers, any clinic, and 20 of any codes; and a right side."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((10, rows))
    columns = {f"x{j}": own for j, own in enumerate(x)}
    linear = rng.standard_normal((2, 10)) / np.sqrt(10) @ x
    if levels:
        clinic = rng.permutation(rows) % levels
        columns["clinic"] = pd.Categorical.from_codes(clinic, [f"c{j}" for j in range(levels)])
        linear += rng.normal(0, 0.2, (2, levels))[:, clinic]
    for j in range(codes):
        has = rng.choice(rows, rng.binomial(rows, 20 / codes), replace=False)
        columns[f"d{j}"] = np.bincount(has, minlength=rows).astype(np.int8)
        linear[:, has] += rng.normal(0, 0.1, (2, 1))
    right, a = " + ".join(columns), rng.binomial(1, expit(0.4 * linear[0]))
    y = rng.binomial(1, expit(0.6 * linear[1] + 0.3 * a - 0.3))
    return pd.DataFrame(columns | {"a": a, "y": y}, copy=False), right
