"""Pointwise coverage of transported ROC and calibration curves, on simulated data."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import cfstats as cf
from cfstats.parallel import run_tasks

NODES, DENSITY = np.polynomial.hermite_e.hermegauss(20)


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    s = rng.binomial(1, expit(0.4 * x))
    a = rng.binomial(1, np.where(s, 0.5, expit(0.4 * x - 0.3 * z)))
    y = rng.binomial(1, expit(-0.3 + x + 0.5 * z - 0.3 * a))
    return pd.DataFrame({"x": x, "z": z, "s": s, "a": a, "y": y, "g": expit(-0.4 + 0.8 * x)})


def risk_if_treated(x, z):
    return expit(-0.6 + x + 0.5 * z)


def true_roc():
    target = simulate(1_000_000, 0).query("s == 0").sort_values("g", ascending=False)
    risk = risk_if_treated(target.x, target.z).to_numpy()
    return [(np.cumsum(w) / w.sum())[::100] for w in (1 - risk, risk)]


def replicate(seed, roc):
    study = cf.Study(simulate(2000, seed), "y ~ x + z", "a ~ x + z", "s ~ x")
    with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
        fit = cf.Performance("g", study, strategy=1, analysis="transport").fit()
        rocs, calibrations = (
            fit.roc_curve().summary_frame(),
            fit.calibration_curve().summary_frame(),
        )
    for estimator, curve in rocs.groupby("estimator"):
        for rate in (0.05, 0.2, 0.5, 0.8):
            point = curve[curve.false_positive_rate >= rate].iloc[0]
            truth = np.interp(point.false_positive_rate, *roc)
            yield "ROC", rate, estimator, point.lower <= truth <= point.upper
    for estimator, curve in calibrations.groupby("estimator"):
        for place in (5, 30, 50, 90):
            point = curve.iloc[place]
            x = (logit(point.prediction) + 0.4) / 0.8
            truth = np.average(risk_if_treated(x, NODES), weights=DENSITY)
            yield "calibration", place / 100, estimator, point.lower <= truth <= point.upper


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--workers", type=int)
    options, roc = parser.parse_args(), true_roc()
    found = run_tasks(
        lambda seed: list(replicate(seed, roc)),
        range(1, options.replicates + 1),
        label="Simulating",
        n_jobs=options.workers,
        prefer="processes",
    )
    columns = ["curve", "place", "estimator", "covered"]
    frame = pd.DataFrame([row for rows in found for row in rows], columns=columns)
    print(frame.groupby(columns[:3])["covered"].mean().unstack().round(3))
