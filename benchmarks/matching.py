"""Matching against R's MatchIt, and the coverage of its intervals, on simulated data.

    python benchmarks/matching.py speed agreement coverage --replicates 2000
    python benchmarks/matching.py censored --replicates 1000

Rscript is taken from the RSCRIPT variable, or else from the PATH.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from matching_censored import CENSORED
from matching_designs import DESIGNS
from running import run_r
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import least_time

import cfstats as cf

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
PLAIN = {"replace": False, "adjust": False}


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
    output = run_r(SCRIPT.format(path="data.csv", terms=TERMS, runs=runs, times=times), data=data)
    return np.array(output.split(), dtype=float).reshape(-1, 2)


def timed(data, times, **options):
    with threadpool_limits(1):
        seconds, results = least_time(partial(ours, data, **options), times, time.process_time)
    return results.params.iloc[0], seconds


def speed(_):
    data = simulate(0, 100_000)
    peers = theirs(data, ["", "replace = TRUE"], 3)
    for options, (peer, peer_seconds) in zip([PLAIN, {}, {}], peers[[0, 0, 1]], strict=True):
        estimate, seconds = timed(data, 5, **options)
        print(
            f"1:1, 100,000 rows, {options}: {seconds:.3f} s of CPU against MatchIt's "
            f"{peer_seconds:.3f} s, {peer_seconds / seconds:.1f}x; estimates {estimate:.8f} and "
            f"{peer:.8f}"
        )
    print("The last of those is against MatchIt with replacement.")
    for rows, options in [
        (100_000, {"distance": "mahalanobis"}),
        (100_000, {"replace": False, "distance": "mahalanobis"}),
        (10_000, {"method": "optimal"}),
    ]:
        print(f"{rows:,} rows, {options}: {timed(simulate(0, rows), 1, **options)[1]:.2f} s")


def agreement(_):
    data = simulate(1, 2000)
    for (options, _), (peer, _) in zip(PEERS, theirs(data, [a for _, a in PEERS], 1), strict=True):
        print(f"{ours(data, **PLAIN | options).params.iloc[0]:.8f}  MatchIt {peer:.8f}  {options}")


def coverage(options):
    """The table of docs/matching.md. A refusal counts as a miss."""
    print("| Design | Bias | SD | Mean SE | 95% coverage |\n|---|--:|--:|--:|--:|")
    for name, design in DESIGNS.items():
        if options.only in name:
            print_row(name, *design.measure(options.replicates))


def censored(options):
    """The same for censored outcomes."""
    print("| Design | Measure | Bias | SD | Mean SE | 95% coverage |\n|---|---|--:|--:|--:|--:|")
    for name, design in CENSORED.items():
        if options.only in name:
            difference, ratio = design.measure(options.replicates)
            print_row(f"{name} | risk difference", *difference)
            print_row("| log hazard ratio", *ratio)


def print_row(name, bias, spread, error, covered):
    print(f"| {name} | {bias:.3f} | {spread:.3f} | {error:.3f} | {covered:.1%} |", flush=True)


if __name__ == "__main__":
    parts = {"speed": speed, "agreement": agreement, "coverage": coverage, "censored": censored}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--only", default="", help="part of the name of a design")
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given)
