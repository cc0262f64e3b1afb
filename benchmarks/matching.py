"""Matching against R's MatchIt, and the coverage of its intervals, on simulated data.

    python benchmarks/matching.py speed agreement coverage --replicates 1000

Rscript is taken from the RSCRIPT variable, or else from the PATH.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import least_time

import cfstats as cf
from cfstats.parallel import run_tasks

TERMS = "x0 + x1 + x2 + x3 + x4"
SCRIPT = """
suppressMessages(library(MatchIt)); d <- read.csv("{path}"); f <- a ~ {terms}
for (run in list({runs})) {{
  best <- Inf
  for (i in 1:{times}) best <- min(best, sum(system.time({{
    w <- suppressWarnings(run())$weights
    effect <- weighted.mean(d$y, w * d$a) - weighted.mean(d$y, w * (1 - d$a))
  }})[1:2]))
  cat(sprintf("%.12f", effect), best, "\\n")
}}
"""
PEERS = [
    ({}, ""),
    ({"ratio": 2}, "ratio = 2"),
    ({"order": "smallest"}, "m.order = 'smallest'"),
    ({"replace": True, "ratio": 3}, "replace = TRUE, ratio = 3"),
    ({"exact": "g"}, "exact = ~g"),
    ({"replace": True, "target": "untreated"}, "replace = TRUE, estimand = 'ATC'"),
    ({"distance": "mahalanobis"}, "mahvars = f[-2], m.order = 'largest'"),
    (
        {"caliper": 0.2, "distance": "mahalanobis"},
        "mahvars = f[-2], m.order = 'largest', link = 'linear.logit', caliper = 0.2",
    ),
]
DESIGNS = [
    {"caliper": 0.2},
    {"method": "optimal"},
    {"replace": True},
    {"replace": True, "ratio": 3, "target": "all"},
    {"replace": True, "distance": "mahalanobis"},
]


def simulate(seed, rows):
    """About a quarter are treated, and the effect is 1 for everyone."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    a = rng.binomial(1, expit(-1.2 + x @ [0.4, -0.3, 0.2, 0.2, 0]))
    y = a + x @ [0.5, -0.2, 0.2, 0, 0.3] + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(g=rng.integers(3, size=rows), a=a, y=y)


def ours(data, **options):
    with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
        return cf.Matching(cf.Study(data, "y ~ 1", f"a ~ {TERMS}"), **options).fit()


def theirs(data, arguments, times):
    """MatchIt's estimate and least CPU time for each set of arguments."""
    runs = ", ".join(f"function() matchit(f, d{', ' * bool(a)}{a})" for a in arguments)
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "data.csv"), Path(folder, "peer.R")
        data.to_csv(path, index=False)
        script.write_text(SCRIPT.format(path=path.as_posix(), terms=TERMS, runs=runs, times=times))
        command = [os.environ.get("RSCRIPT", "Rscript"), str(script)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array(output.split(), dtype=float).reshape(-1, 2)


def timed(data, times, **options):
    seconds, results = least_time(partial(ours, data, **options), times, time.process_time)
    return results.params.iloc[0], seconds


def speed(_):
    data = simulate(0, 100_000)
    (estimate, seconds), (peer, peer_seconds) = timed(data, 5), theirs(data, [""], 3)[0]
    print(
        f"1:1, 100,000 rows: {seconds:.3f} s of CPU against MatchIt's {peer_seconds:.3f} s, ",
        end="",
    )
    print(f"{peer_seconds / seconds:.1f}x; estimates {estimate:.8f} and {peer:.8f}")
    for rows, options in [
        (100_000, {"replace": True}),
        (100_000, {"replace": True, "distance": "mahalanobis"}),
        (100_000, {"distance": "mahalanobis"}),
        (10_000, {"method": "optimal"}),
    ]:
        print(f"{rows:,} rows, {options}: {timed(simulate(0, rows), 1, **options)[1]:.2f} s")


def agreement(_):
    data = simulate(1, 2000)
    for (options, _), (peer, _) in zip(PEERS, theirs(data, [a for _, a in PEERS], 1), strict=True):
        print(f"{ours(data, **options).params.iloc[0]:.8f}  MatchIt {peer:.8f}  {options}")


def replicate(seed):
    data = simulate(seed, 1000)
    fits = [ours(data, **options) for options in DESIGNS]
    return [(fit.params.iloc[0], fit.bse.iloc[0], *fit.conf_int().iloc[0]) for fit in fits]


def coverage(options):
    seeds = range(options.replicates)
    found = run_tasks(replicate, seeds, label="", n_jobs=1, progress=False, prefer="processes")
    for design, (estimate, se, low, high) in zip(
        DESIGNS, np.transpose(found, (1, 2, 0)), strict=True
    ):
        print(
            f"bias {estimate.mean() - 1:6.3f}  SD {estimate.std():.3f}  mean SE {se.mean():.3f}  "
            f"coverage {np.mean((low < 1) & (high > 1)):.1%}  {design}"
        )


if __name__ == "__main__":
    parts = {"speed": speed, "agreement": agreement, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--replicates", type=int, default=1000)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given)
