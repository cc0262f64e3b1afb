"""DoubleML against the DoubleML package: the same data, learners and folds, from frame to results.

    python benchmarks/double_ml.py [--rows 2000] [--rounds 3]

Ratios are the package's time over ours. Its workers are processes that are already running, and
ours are threads but for the last column. "Cores" is our CPU time over our elapsed time.
"""

import argparse
import time
import warnings

import doubleml
import joblib
import numpy as np
from sklearn import ensemble, linear_model

import cfstats as cf

FOLDS = 5
FOREST = {"n_estimators": 50, "max_features": 0.3, "min_samples_leaf": 5, "random_state": 1}
LEARNERS = {
    "random forest": (
        ensemble.RandomForestRegressor(**FOREST),
        ensemble.RandomForestClassifier(**FOREST),
    ),
    "histogram boosting": (
        ensemble.HistGradientBoostingRegressor(max_iter=30, random_state=1),
        ensemble.HistGradientBoostingClassifier(max_iter=30, random_state=1),
    ),
    "lasso, logistic": (linear_model.LassoCV(), linear_model.LogisticRegression()),
}


def ours(data, x, outcome, treatment):
    terms, learners = " + ".join(x), {"outcome": outcome, "treatment": treatment}
    study = cf.Study(data, f"y ~ {terms}", f"a ~ {terms}", learners=learners, folds="fold")
    results = cf.DoubleML(study).fit("HC0", progress=False)
    return results.params.item(), results.bse.item()


def on_processes(*arguments):
    with joblib.parallel_config("loky"):
        return ours(*arguments)


def peer(data, x, outcome, treatment, n_jobs):
    frame = doubleml.DoubleMLData(data, "y", "a", x)
    model = doubleml.DoubleMLPLR(frame, outcome, treatment, draw_sample_splitting=False)
    held = [data["fold"] == fold for fold in range(FOLDS)]
    model.set_sample_splitting([(np.flatnonzero(~h), np.flatnonzero(h)) for h in held])
    model.fit(n_jobs_cv=n_jobs)
    return model.coef.item(), model.se.item()


def timed(function, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    answer = function(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu, answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="doubleml")
    data = cf.simulation.ExternalControls(options.rows, effect=0.3)(1)
    data["fold"] = np.arange(len(data)) % FOLDS
    x = [name for name in data if name.startswith("x")]
    print("| Learners | Ours, s | Cores | Against one worker | Against two | On processes |")
    for name, learners in LEARNERS.items():
        jobs = [(each, data, x, *learners) for each in (ours, on_processes)]
        jobs += [(peer, data, x, *learners, n) for n in (1, -1)]
        rounds = [[timed(*job) for job in jobs] for _ in range(options.rounds)]
        own, pooled, serial, parallel = (min(runs) for runs in zip(*rounds, strict=True))
        np.testing.assert_allclose(own[2], serial[2], rtol=1e-6)
        print(
            f"| {name} | {own[0]:.2f} | {own[1] / own[0]:.1f} | {serial[0] / own[0]:.2f}x | "
            f"{parallel[0] / own[0]:.2f}x | {min(serial[0], parallel[0]) / pooled[0]:.2f}x |"
        )


if __name__ == "__main__":
    main()
