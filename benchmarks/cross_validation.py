"""Bias and coverage of cross_validate on simulated data: python benchmarks/cross_validation.py

The true value in a replicate is the mean performance, in a large new sample of the target, of the
models that were fitted without each fold. It is found without cfstats.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from running import design_parser, replicated
from scipy.special import expit, ndtr
from scipy.stats import norm, qmc

import cfstats as cf

METRICS = ["brier", "auc", "calibration_slope"]
BLOCK = 1024


def logistic(x, y, weights=1.0, ridge=0.0):
    """The coefficients of a logistic regression whose first column is the intercept."""
    beta, penalty = np.zeros(x.shape[1]), ridge * (np.arange(x.shape[1]) > 0)
    for _ in range(30):
        p = expit(x @ beta)
        information = (x.T * (weights * p * (1 - p))) @ x + np.diag(penalty)
        beta += (step := np.linalg.solve(information, x.T @ (weights * (y - p)) - penalty * beta))
        if np.abs(step).max() < 1e-4:
            break
    return beta


def performance(fits, x, risk, weights):
    """The mean Brier score and AUC of some models, and their common calibration slope.

    Each model has a block of the population, in which every row's risk is known.
    """
    x, risk, weights = (column[: len(fits)] for column in (x, risk, weights))
    linear = np.einsum("knp,kp->kn", x[..., : len(fits[0])], fits)
    order = np.argsort(linear, axis=1)
    cases, others = (np.take_along_axis(weights * r, order, 1) for r in (risk, 1 - risk))
    below = (np.cumsum(others, axis=1) - others / 2) / others.sum(axis=1, keepdims=True)
    centred = (linear - linear.mean(axis=1, keepdims=True)).ravel()
    return np.array(
        [
            np.average((risk - expit(linear)) ** 2 + risk * (1 - risk), weights=weights),
            np.average(below, weights=cases),
            logistic(np.c_[np.ones(len(centred)), centred], risk.ravel(), weights.ravel())[1],
        ]
    )


@dataclass
class Design:
    """Eight standard normal covariates, of which the first three predict the outcome."""

    title: str
    n: int
    folds: int = 5
    repeats: int = 1
    strength: float = 1.0
    baseline: float = -0.7
    features: tuple = ()
    settings: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)

    def risk(self, x, arm):
        signal = 0.6 * x[:, 0] + 0.5 * x[:, 1] - 0.3 * x[:, 2]
        return expit(self.baseline + self.strength * signal + 0.3 * (arm != 0))

    def in_trial(self, x):
        return expit(0.4 * x[:, 0]) * ("trial" in self.settings)

    def simulate(self, rng):
        n = self.n * (2 if "weights" in self.settings else 1)
        x, site = rng.standard_normal((n, 8)), rng.integers(60, size=n)
        chance = rng.random(n)
        if "cluster" in self.settings:  # sites differ in their patients and in their outcomes
            x = np.sqrt(0.8) * x + np.sqrt(0.2) * rng.standard_normal((60, 8))[site]
            noise = np.sqrt(0.85) * rng.standard_normal(n)
            chance = ndtr(noise + np.sqrt(0.15) * rng.standard_normal(60)[site])
        s = rng.random(n) < self.in_trial(x)
        a = rng.binomial(1, np.where(s, 0.5, expit(0.4 * x[:, 0] - 0.3 * x[:, 1] - 0.3)))
        if "arms" in self.features:
            a *= rng.integers(1, 3, n)
        y = 1 * (chance < self.risk(x, a))
        time = np.where(y, rng.uniform(0, 2, n), 3)
        lost = rng.exponential(8 * np.exp(-0.4 * x[:, 0]))
        data = pd.DataFrame(x, columns=COLUMNS).assign(s=1 * s, a=a, y=y, site=site)
        data = data.assign(time=np.minimum(time, lost), event=y * (time < lost))
        if "weights" in self.settings:
            sampled = 0.25 + 0.5 * expit(x[:, 1] + y - 0.4)
            data = data.assign(w=1 / sampled)[rng.random(n) < sampled]
        return data.reset_index(drop=True)

    def study(self, data):
        formulas = {"outcome": "y ~ x0 + x1 + x2", "treatment": "a ~ x0 + x1"}
        return cf.Study(data, **formulas | self.settings)


COLUMNS = [f"x{j}" for j in range(8)]
MODELS = {"small": 2, "large": 8}  # the count of covariates that each uses
CENSORED = {"outcome": "Surv(time, event) ~ x0 + x1 + x2", "horizon": 2, "observed": "~ x0"}
DESIGNS = {
    "plain": Design("One cohort, n = 400", 400),
    "weak": Design("Weak predictors, n = 400", 400, strength=0.3),
    "many": Design("20 folds, n = 500", 500, folds=20),
    "repeats": Design("2 folds, 3 repeats, n = 400", 400, folds=2, repeats=3),
    "transport": Design(
        "Transport, weights, 10 folds, n = 800",
        800,
        folds=10,
        settings={"trial": "s ~ x0", "weights": "w"},
        asked={"analysis": "transport"},
    ),
    "clusters": Design(
        "60 clusters, censoring, three arms, n = 900",
        900,
        features=("arms",),
        settings=CENSORED | {"cluster": "site"},
    ),
}


class Procedure:
    """A ridge logistic regression among the untreated, which keeps the fits that are scored."""

    def __init__(self, data, size, count):
        self.x, self.y = np.c_[np.ones(len(data)), data[COLUMNS[:size]]], data["y"].to_numpy()
        self.untreated, self.count, self.fits = data["a"].to_numpy() == 0, count, []

    def __call__(self, train):
        rows = train.data.index.to_numpy()
        used = rows[self.untreated[rows]]
        beta = logistic(self.x[used], self.y[used], ridge=2.0)
        if len(self.fits) < self.count:  # later fits serve the variance
            self.fits.append(beta)
        return expit(self.x @ beta)


def population(design):
    x = norm.ppf(qmc.Sobol(8, seed=0).random(32 * BLOCK))
    columns = np.c_[np.ones(len(x)), x], design.risk(x, 0), 1 - design.in_trial(x)
    return [column.reshape(32, BLOCK, *column.shape[1:]) for column in columns]


def replicate(design, target, seed, estimators=("om", "dr")):
    data = design.simulate(np.random.default_rng([seed, design.n, design.folds]))
    procedures = {
        name: Procedure(data, size, design.folds * design.repeats) for name, size in MODELS.items()
    }
    asked = {"folds": design.folds, "repeats": design.repeats, **design.asked}
    asked |= {"strategy": 0, "estimator": list(estimators)}
    try:
        with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
            fit = cf.cross_validate(
                procedures, design.study(data), metric=METRICS, seed=seed, progress=False, **asked
            )
    except cf.CfstatsError:
        return None
    truth = {name: performance(p.fits, *target) for name, p in procedures.items()}
    truth["large - small"] = truth["large"] - truth["small"]
    frame = pd.concat([fit.summary_frame(), fit.compare().summary_frame()])
    rows = zip(frame["model"], frame["metric"], strict=True)
    return frame.assign(truth=[truth[model][METRICS.index(metric)] for model, metric in rows])


def run(design, replicates, estimators, workers):
    target = population(design)
    found = replicated(
        lambda seed: replicate(design, target, seed, estimators), range(replicates), workers
    )
    return summarize(found)


def summarize(found):
    """A row for each model, metric and estimator. A refusal counts as a miss."""
    frame = pd.concat(found).eval("error = estimate - truth")
    frame["covered"] = frame["truth"].between(frame["lower"], frame["upper"]) / len(found)
    return frame.groupby(["metric", "model", "estimator"], sort=False).agg(
        bias=("error", "mean"),
        median=("error", "median"),
        spread=("error", "std"),
        se=("se", "mean"),
        coverage=("covered", "sum"),
        answered=("error", "size"),
    )


def row(design, cells, replicates):
    is_difference = cells.index.get_level_values("model") == "large - small"
    parts = [*(cells[~is_difference].loc[metric] for metric in METRICS), cells[is_difference]]
    coverage = [f"{100 * p.coverage.min():.1f} to {100 * p.coverage.max():.1f}" for p in parts]
    # The slope of a model that is nearly constant has very long tails.
    bias = [f"{max(errors, key=abs):.3f}" for errors in (parts[1]["bias"], parts[2]["median"])]
    return f"| {design.title} | {replicates:,} | {' | '.join(coverage + bias)} |"


if __name__ == "__main__":
    parser = design_parser(__doc__, DESIGNS)
    parser.add_argument("--estimators", nargs="+", default=["om", "dr"])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--cells", action="store_true", help="also print every cell")
    options = parser.parse_args()
    print(
        "| Design | N | Brier | AUC | Slope | Differences | Bias of AUC | Median error of slope |"
    )
    print("|---|--:|---|---|---|---|--:|--:|")
    for name in options.designs:
        cells = run(DESIGNS[name], options.replicates, options.estimators, options.workers)
        if options.cells:
            print(cells.round(4).to_string())
        print(row(DESIGNS[name], cells, options.replicates), flush=True)
