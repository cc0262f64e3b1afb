"""Size and power of the two agreement tests, on simulated data.

    python benchmarks/agreement.py --replicates 4000

The trial's covariates differ from the cohort's, and the cohort's treatment is confounded by them.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from running import replicated
from scipy.special import expit

import cfstats as cf

TERMS = "x + z + g"
NULLS = [(*c, "none") for c in itertools.product(["binary", "continuous"], ["right", "wrong"])]
ALTERNATIVES = list(
    itertools.product(["binary", "continuous"], ["right"], ["linear", "non-linear"])
)
SPREAD = ("continuous", "right", "spread only")  # a true null for Y, but not for a loss


def simulate(rng, rows, outcome, model, difference):
    x, z = rng.normal(size=(2, rows))
    g = rng.binomial(1, 0.4, rows)
    s = rng.binomial(1, expit(-0.3 + 0.8 * x - 0.5 * z + 0.4 * g))
    a = rng.binomial(1, np.where(s, 0.5, expit(0.6 * x + 0.4 * z - 0.3 * g)))
    eta = -0.5 + 0.5 * x + 0.4 * z + 0.3 * g - 0.4 * a
    if model == "wrong":
        eta += 0.4 * (x**2 - 1) + 0.4 * x * z
    gap = {"linear": 0.25 * x, "non-linear": 0.25 * (x**2 - 1)}.get(difference, 0)
    spread = 1 + s * (difference == "spread only")
    if outcome == "binary":
        y, prediction = rng.binomial(1, expit(eta + 2.5 * s * gap)), expit(-0.6 + 0.6 * x)
    else:
        y, prediction = eta + s * gap + rng.normal(0, spread), -0.6 + 0.6 * x
    return pd.DataFrame({"x": x, "z": z, "g": g, "s": s, "a": a, "y": y, "p": prediction})


def replicate(task):
    seed, rows, case = task
    data = simulate(np.random.default_rng(seed), rows, *case)
    with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
        study = cf.Study(data, f"y ~ {TERMS}", f"a ~ {TERMS}", f"s ~ {TERMS}")
        return [
            study.test_agreement(prediction, method=method).pvalue
            for prediction in ([None, "p"] if case in NULLS else [None])
            for method in ("wald", "sieve")
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=4000)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    print("Rejections at the 5% level (%): outcome, outcome model, true difference")
    print(f"{'':34}{'Y wald':>11}{'Y sieve':>11}{'loss wald':>11}{'loss sieve':>11}")
    for number, case in enumerate([*NULLS, SPREAD, *ALTERNATIVES]):
        count = max(options.replicates // 10, 1) if case in ALTERNATIVES else options.replicates
        tasks = [((number, i), options.rows, case) for i in range(count)]
        p = replicated(replicate, tasks, options.jobs)
        rates = "".join(f"{100 * rate:11.1f}" for rate in np.mean(np.array(p) < 0.05, axis=0))
        print(f"{', '.join(case):34}{rates}   ({count:,} replicates)", flush=True)


if __name__ == "__main__":
    main()
