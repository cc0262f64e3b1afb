"""DoubleML's coverage and the size of the agreement test, on simulated data with few events.

python benchmarks/rare_outcomes.py --replicates 1000
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from running import replicated
from scipy.special import expit, logit

import cfstats as cf


def people(rng, rows, risk):
    d = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    return d.assign(risk=expit(logit(risk) + 0.5 * d.x + 0.3 * d.z))


def covers(rng, rows, exposed, risk, effect):
    d = people(rng, rows, risk)
    d["a"] = rng.binomial(1, expit(logit(exposed) + 0.5 * d.x))
    d["y"] = rng.binomial(1, np.minimum(d.risk + effect * d.a, 1))
    lower, upper = cf.DoubleML(cf.Study(d, "y ~ x + z", "a ~ x + z")).fit().conf_int().iloc[0]
    return lower <= effect <= upper


def rejects(rng, rows, in_trial, risk, harsh=False, ratio=1):
    """If `harsh`, rows are clustered and weighted, and the trial loses a third of its outcomes."""
    d = people(rng, rows, risk).assign(site=np.arange(rows) // 5, w=rng.uniform(0.5, 2, rows))
    d["s"] = rng.binomial(1, expit(logit(in_trial) + 0.5 * d.x))
    d["a"] = rng.binomial(1, np.where(d.s, 0.5, expit(0.5 * d.x)))
    frailty = rng.uniform(0.2, 1.8, rows)[d.site] if harsh else 1
    d["y"] = rng.binomial(1, np.minimum(d.risk * frailty * ratio**d.s, 1))
    options = {"weights": "w", "cluster": "site"} if harsh else {}
    d["y"] = d.y.mask(harsh & (rng.random(rows) < d.s / 3))
    study = cf.Study(d, "y ~ x + z", "a ~ x + z", "s ~ x + z", **options)
    return study.test_agreement().pvalue < 0.05


CASES = {
    "DoubleML covers: 2,000 rows, 3% exposed, 2% risk, no effect": (covers, 2000, 0.03, 0.02, 0),
    "DoubleML covers: 2,000 rows, 3% exposed, 2% risk, +3 points": (covers, 2000, 0.03, 0.02, 0.03),
    "DoubleML covers: 300 rows, 30% exposed, 5% risk, +5 points": (covers, 300, 0.3, 0.05, 0.05),
    "agreement rejects: 2,000 rows, 6% in the trial, 2% risk": (rejects, 2000, 0.06, 0.02),
    "agreement rejects: 1,000 rows, 20% in the trial, 4% risk, harsh": (
        rejects,
        1000,
        0.2,
        0.04,
        True,
    ),
    "agreement rejects: 2,000 rows, 6% in the trial, thrice the risk": (
        rejects,
        2000,
        0.06,
        0.02,
        False,
        3,
    ),
}


def replicate(task):
    seed, (run, *arguments) = task
    with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
        try:
            return float(run(np.random.default_rng(seed), *arguments))
        except cf.CfstatsError:
            return np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for name, case in CASES.items():
        tasks = [(seed, case) for seed in np.random.SeedSequence(1).spawn(options.replicates)]
        found = np.array(replicated(replicate, tasks, options.jobs))
        print(f"{name}: {np.nanmean(found):.1%}, with {np.isnan(found).sum()} refused", flush=True)


if __name__ == "__main__":
    main()
