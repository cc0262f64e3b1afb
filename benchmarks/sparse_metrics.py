"""Coverage of the metrics when events are few, on simulated data.

A refusal counts as a miss, but for the AUC, the slope and sensitivity when the arm has no event.
"""

import warnings

import pandas as pd
from numpy.random import default_rng
from running import design_parser, replicated
from validation.world import TERMS, World

import cfstats as cf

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
    found = replicated(lambda seed: replicate(world, n, analysis, seed), range(replicates), workers)
    frame = pd.concat(found, ignore_index=True)
    truth = frame["metric"].map(world.truths())
    frame["covered"] = 100 * truth.between(frame["lower"], frame["upper"])
    frame["refused"] = 100 * frame["estimate"].isna()
    return frame.pivot_table(["covered", "refused"], "metric", "estimator", sort=False)


if __name__ == "__main__":
    parser = design_parser(__doc__, DESIGNS)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for name in options.designs:
        title, *design = DESIGNS[name]
        cells = run(*design, options.replicates, options.workers)
        print(title, cells.round(1).to_string(), sep="\n", flush=True)
