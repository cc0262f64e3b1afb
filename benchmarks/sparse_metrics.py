"""Coverage of the metrics when events are few, on simulated data.

A refusal counts as a miss, but for the AUC, the slope and sensitivity when the arm has no event.
"""

import argparse
import warnings

import pandas as pd
from numpy.random import default_rng
from validation.world import TERMS, World

import cfstats as cf
from cfstats.parallel import run_tasks

NEED_EVENTS = ["auc", "calibration_slope", "calibration_intercept", "sensitivity"]
OTHERS = ["ppv", "npv", "net_benefit", "oe_ratio"]
DESIGNS = {
    "rare": ("4% risk, joint, n = 250", World(baseline=-3.2), 250, "joint"),
    "confounded": (
        "7% risk, strong confounding, cohort alone, n = 400",
        World(baseline=-2.6, confounding=1.6),
        400,
        "observational",
    ),
}


def replicate(world, n, analysis, seed):
    data = world(default_rng([seed, n]), n)
    study = cf.Study(data, *(f"{left} ~ {TERMS}" for left in "yas"))
    used = (data["a"] == 1) & ((data["s"] == 0) | (analysis == "joint"))
    metrics = NEED_EVENTS * bool(data["y"][used].any()) + OTHERS
    asked = {"strategy": 1, "analysis": analysis, "threshold": world.threshold}

    def fit(metrics, estimators):
        try:
            with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
                model = cf.Performance("g", study, metric=metrics, estimator=estimators, **asked)
                return model.fit().summary_frame()
        except cf.CfstatsError:
            if len(metrics) == 1:
                return pd.DataFrame({"metric": metrics, "estimator": estimators})
            return pd.concat(fit([m], [e]) for m in metrics for e in estimators)

    return fit(metrics, ["om", "ipw", "dr"])


def run(world, n, analysis, replicates, workers):
    found = run_tasks(
        lambda seed: replicate(world, n, analysis, seed),
        range(replicates),
        label="Simulating",
        n_jobs=workers,
        progress=False,
        prefer="processes",
    )
    frame = pd.concat(found, ignore_index=True)
    truth = frame["metric"].map(world.truths())
    frame["covered"] = 100 * truth.between(frame["lower"], frame["upper"])
    frame["refused"] = 100 * frame["estimate"].isna()
    return frame.pivot_table(["covered", "refused"], "metric", "estimator", sort=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for name in options.designs:
        title, *design = DESIGNS[name]
        cells = run(*design, options.replicates, options.workers)
        print(title, cells.round(1).to_string(), sep="\n", flush=True)
