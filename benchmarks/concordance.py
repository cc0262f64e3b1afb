"""Bias and coverage of the concordance, on simulated data with confounding and informative loss.

Everything depends on x and |z|. A wrong model has x + z. A refusal counts as a miss.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from numpy.random import default_rng
from scipy.special import expit

import cfstats as cf

HORIZON, RIGHT, WRONG = 2.0, "x * abs(z)", "x + z"
LOSS = (0.24, 0.79)  # hazards that censor 30% and 65% of the rows before the horizon
MODELS = {  # the outcome's terms, the weights' terms, and the estimators
    "all right": (RIGHT, RIGHT, ["om", "ipw", "dr", "tmle"]),
    "outcome wrong": (WRONG, RIGHT, ["om", "dr"]),
    "weights wrong": (RIGHT, WRONG, ["ipw", "dr"]),
}


def people(rng, n):
    """Covariates, the prediction, and the time of the event without treatment."""
    x, z = rng.uniform(-1.7, 1.7, (2, n))
    u = 2 * np.abs(z) - 1.7
    return x, z, u, x + 0.3 * z, rng.exponential(4 * np.exp(-0.7 * x - 0.6 * u))


def truth(pairs=4_000_000):
    (*_, g, time), (*_, rival, later) = (people(default_rng(seed), pairs) for seed in (1, 2))
    comparable = np.minimum(time, later) <= HORIZON
    return np.mean(((g > rival) == (time < later))[comparable])


def simulate(rng, n, loss):
    x, z, u, g, time = people(rng, n)
    a = rng.binomial(1, expit(0.3 * u + 0.4 * x * u - 0.5))
    time, lost = time * np.exp(0.4 * a), rng.exponential(np.exp(-0.1 * u - 0.15 * x * u) / loss)
    columns = {"x": x, "z": z, "g": g, "a": a}
    return pd.DataFrame(columns | {"time": np.minimum(time, lost), "event": 1 * (time < lost)})


def replicate(seed, n, loss):
    data = simulate(default_rng([seed, n]), n, loss)
    censored = np.mean((data["event"] == 0) & (data["time"] < HORIZON))
    for name, (outcome, weights, estimators) in MODELS.items():
        formulas = f"Surv(time, event) ~ {outcome}", f"a ~ {weights}"
        study = cf.Study(data, *formulas, observed=f"~ {weights}", horizon=HORIZON)
        model = cf.Performance("g", study, metric="concordance", strategy=0, estimator=estimators)
        try:
            frame = model.fit().summary_frame()
        except cf.CfstatsError:
            frame = pd.DataFrame({"estimator": estimators})
        yield frame.assign(loss=loss, models=name, censored=censored)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--rows", type=int, default=1500)
    asked, true = parser.parse_args(), truth()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    seeds = range(asked.replicates)
    found = pd.concat(f for loss in LOSS for s in seeds for f in replicate(s, asked.rows, loss))
    found["error"] = found["estimate"] - true
    found["covered"] = 100.0 * ((found["lower"] <= true) & (true <= found["upper"]))
    table = found.groupby(["loss", "models", "estimator"], sort=False).agg(
        censored=("censored", "mean"),
        fitted=("error", "count"),
        bias=("error", "mean"),
        sd=("error", "std"),
        se=("se", "mean"),
        covered=("covered", "mean"),
    )
    print(f"The true concordance is {true:.4f}.\n{table.round(4).to_string()}")


if __name__ == "__main__":
    main()
