"""Writes cohort_values.csv by brute force, from the equations in docs/methods.md.

Each estimate is stacked with all its models and solved by Newton's method. Every row's derivative
is taken numerically, by a complex step. Nothing here comes from cfstats.
"""

from itertools import product

import numpy as np
import pandas as pd
from common import HERE, save

LEVERAGE = {"HC0": 0, "corrected": 0.5, "HC3": 1}
PREDICTION = {"y": "risk", "score": "guess"}
TAILORED = ["Intercept", "age", "smoker"]

d = pd.read_csv(HERE / "cohort.csv", comment="#").assign(Intercept=1.0)
S, A = d["s"].to_numpy(), d["a"].to_numpy()
X = np.column_stack([d[[*TAILORED, "bmi"]], pd.get_dummies(d["stage"], drop_first=True)])
X = X.astype(float)


def expit(x):
    return 1 / (1 + np.exp(-x))


def stack(outcome, quantity, arm, analysis, estimator):
    """The stages in order, each as its name, its design and its residual given the predictors."""
    y, g = d[outcome].to_numpy(), d[PREDICTION[outcome]].to_numpy()
    binary = outcome == "y"
    mean = expit if binary else np.positive
    used = {"observational": 1 - S, "transport": S, "joint": 1}[analysis] * (arm == A)
    target = 1 - S
    loss = (y - g) ** 2

    def weight(eta):
        p = expit(eta["p"])
        e0, e1 = (expit(eta[e] if arm else -eta[e]) for e in ("e0", "e1"))
        cohort, trial = (1 - p) * e0, p * e1
        q = {"observational": cohort, "transport": trial, "joint": cohort + trial}[analysis]
        return used * (1 - p) / q

    def modelled(eta):
        mu = mean(eta["mu"])
        if quantity != "squared_error":
            return mu
        return mu * (1 - g) ** 2 + (1 - mu) * g**2 if binary else (mu - g) ** 2 + eta["rest"]

    def last(eta):
        f, h, w = loss if quantity == "squared_error" else y, modelled(eta), weight(eta)
        fitted = mean(eta["last"]) if quantity == "tailored" else eta["last"]
        if estimator == "ipw":
            return w * (f - fitted)
        return target * (h - fitted) + (estimator == "dr") * w * (f - h)

    return [
        ("p", X, lambda eta: S - expit(eta["p"])),
        ("e0", X, lambda eta: (1 - S) * (A - expit(eta["e0"]))),
        ("e1", X, lambda eta: S * (A - expit(eta["e1"]))),
        ("mu", X, lambda eta: used * (y - mean(eta["mu"]))),
        ("rest", X, lambda eta: used * (loss - (mean(eta["mu"]) - g) ** 2 - eta["rest"])),
        ("last", X[:, : len(TAILORED) if quantity == "tailored" else 1], last),
    ]


def equations(stages, theta):
    """Each row's value of every equation."""
    parts = np.split(theta, np.cumsum([x.shape[1] for _, x, _ in stages])[:-1])
    eta = {name: x @ part for (name, x, _), part in zip(stages, parts, strict=True)}
    return np.hstack([x * residual(eta)[:, None] for _, x, residual in stages])


def slopes(stages, theta):
    """Minus the derivative, by row, equation and parameter."""
    steps = theta + 1e-30j * np.eye(len(theta))
    return np.stack([equations(stages, step).imag for step in steps], axis=-1) / -1e-30


def solve(stages):
    """Newton's method on the whole stack, each stage joining once those before it are solved."""
    theta = np.empty(0)
    for count, (_, x, _) in enumerate(stages, 1):
        theta, some = np.r_[theta, np.zeros(x.shape[1])], stages[:count]
        for _ in range(50):
            step = np.linalg.solve(slopes(some, theta).sum(0), equations(some, theta).sum(0))
            theta = theta + step
            if np.abs(step).max() < 1e-9:
                break
        else:
            raise RuntimeError("Newton's method did not converge.")
    return theta


def values(outcome, quantity, arm, analysis, estimator):
    stages = stack(outcome, quantity, arm, analysis, estimator)
    theta = solve(stages)
    psi, each = equations(stages, theta), slopes(stages, theta)
    terms = TAILORED if quantity == "tailored" else [None]
    columns = {"outcome": outcome, "quantity": quantity, "term": terms, "strategy": arm}
    columns |= {"analysis": analysis, "estimator": estimator, "estimate": theta[-len(terms) :]}
    for name, share in LEVERAGE.items():
        influence = np.linalg.solve(each.sum(0) - share * each, psi[..., None])[..., 0]
        columns[f"se_{name}"] = np.linalg.norm(influence, axis=0)[-len(terms) :]
    return pd.DataFrame(columns)


QUANTITIES = [("mean", 0), ("squared_error", 0), ("mean", 1), ("squared_error", 1), ("tailored", 1)]
CASES = product(
    PREDICTION, ["observational", "transport", "joint"], ["om", "ipw", "dr"], QUANTITIES
)
found = [values(y, *quantity, analysis, estimator) for y, analysis, estimator, quantity in CASES]
save(pd.concat(found), "cohort_values", ["numpy", "pandas"], "%.10g")
