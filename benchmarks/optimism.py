"""bootstrap_validate on simulated data: python benchmarks/optimism.py JOB [--replicates N]

The job `rms` compares the answers and times with R's rms::validate. Each other job is a design in
which the truth is the performance without treatment of the model that was fitted to all rows, in
20,000 new people whose risks are known. It is found without cfstats.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from cross_validation import METRICS, performance
from scipy.special import expit, logit
from survival import in_r
from timing import least_time

import cfstats as cf

NAMES = [f"x{j}" for j in range(10)]
RIGHT = " + ".join(NAMES)
SLOPES = 0.9 * np.linspace(1, 0, 10) / np.linalg.norm(np.linspace(1, 0, 10))


def cohort(rng, n=400):
    """Ten normal predictors. A quarter are treated, and about 90 of the others have the event."""
    data = pd.DataFrame(rng.standard_normal((n, 10)), columns=NAMES)
    linear = data.to_numpy() @ SLOPES - 1
    data["a"] = rng.binomial(1, expit(0.6 * data["x0"] - 0.4 * data["x5"] - 1.2))
    data["y"] = rng.binomial(1, expit(linear - 0.6 * data["a"]))
    return data, expit(linear), {"outcome": f"y ~ {RIGHT}"}


def useless(rng, n=400):
    """No predictor says anything of the outcome."""
    data, risk, arguments = cohort(rng, n)
    return data.assign(y=rng.binomial(1, 0.3, n)), 0.3 + 0 * risk, arguments


def unkind(rng, n=1000):
    """Skewed, correlated predictors, a risk that no model here has, censoring and rare events."""
    z = 0.6 * rng.standard_normal((n, 1)) + 0.8 * rng.standard_normal((n, 10))
    x = np.c_[np.exp(0.5 * z[:, :3]), z[:, 3:6] > 0.8, z[:, 6:]]
    data = pd.DataFrame(x, columns=NAMES)
    hazard = 0.06 * np.exp(0.6 * z[:, 0] + 0.6 * x[:, 3] - 0.4 * z[:, 6] + 0.2 * z[:, 6] * z[:, 7])
    data["a"] = rng.binomial(1, expit(0.6 * x[:, 0] + 0.6 * x[:, 3] - 1.6))
    event = rng.exponential(size=n) / (hazard * np.exp(-0.5 * data["a"]))
    lost = rng.exponential(size=n) / (0.3 * np.exp(0.3 * x[:, 0] + 0.3 * x[:, 6]))
    data = data.assign(time=np.minimum(event, lost), event=1 * (event <= lost))
    return data, -np.expm1(-hazard), {"outcome": f"Surv(time, event) ~ {RIGHT}", "horizon": 1}


def regression(right):
    return lambda train: cf.TailoredModel(f"~ {right}", train, strategy=0)


def forest(train):
    from sklearn.ensemble import RandomForestRegressor

    learner = RandomForestRegressor(10, min_samples_leaf=15, max_features=3, random_state=0)
    return cf.TailoredModel(f"~ {RIGHT}", train, strategy=0, estimator="ipw", learner=learner)


REGRESSIONS = {"ten terms": regression(RIGHT), "two terms": regression("x0 + x3")}
DESIGNS = {
    "cohort": (cohort, REGRESSIONS, METRICS),
    "unkind": (unkind, REGRESSIONS, METRICS),
    "useless": (useless, REGRESSIONS, METRICS),
    "forest": (cohort, {"forest": forest}, METRICS[:2]),
}


def replicate(design, seed, population, risk, n_boot):
    draw, procedures, metrics = DESIGNS[design]
    data, _, arguments = draw(np.random.default_rng([1, seed]))
    study, truth = cf.Study(data, treatment=f"a ~ {RIGHT}", **arguments), {}
    for name, procedure in procedures.items():
        linear = logit(procedure(study).fit().predict(population).clip(1e-6, 1 - 1e-6).to_numpy())
        found = performance(np.ones((1, 1)), linear[None, :, None], risk[None], 1 + 0 * risk[None])
        truth |= {(name, metric): value for metric, value in zip(METRICS, found, strict=True)}
    results = cf.bootstrap_validate(
        procedures, study, metric=metrics, strategy=0, estimator="dr", n_boot=n_boot, progress=False
    )
    frame = results.summary_frame()
    if len(procedures) == 2:
        first, second = procedures
        truth |= {(f"{second} - {first}", m): truth[second, m] - truth[first, m] for m in metrics}
        frame = pd.concat([frame, results.compare().summary_frame()])
    true = [truth[key] for key in zip(frame["model"], frame["metric"], strict=True)]
    return frame.assign(truth=true, failed=results.n_failed / n_boot)


def simulate(design, replicates, n_boot):
    population, risk, _ = DESIGNS[design][0](np.random.default_rng(0), 20_000)
    frames = []
    for seed in range(replicates):
        try:
            frames.append(replicate(design, seed, population, np.asarray(risk), n_boot))
        except cf.CfstatsError as refusal:
            print(f"Replicate {seed} was refused: {refusal}")
    frame = pd.concat(frames, ignore_index=True)
    given = frame["lower"].notna()
    frame = frame.assign(
        bias=frame["estimate"] - frame["truth"],
        given=given,
        covered=frame["truth"].between(frame["lower"], frame["upper"]).astype(float).where(given),
    )
    groups = frame.groupby(["model", "metric", "sample"], sort=False)
    table = groups[["truth", "bias", "se", "given", "covered"]].mean()
    table.insert(2, "sd", groups["bias"].std())
    print(f"{design}: {len(frames)} data sets, {frame['failed'].mean():.1%} of resamples failed")
    print(table.round(4).to_string())


def beside_rms(n_boot):
    """With no confounding, the plain performance among the untreated is what rms validates."""
    job = f"""set.seed(1); d <- subset(d, a == 0)
    v <- validate(lrm(y ~ {RIGHT}, d, x = TRUE, y = TRUE), B = {n_boot})
    v["Dxy", ] <- v["Dxy", ] / 2 + 0.5
    t(v[c("B", "Dxy", "Slope"), c("index.orig", "index.corrected")])"""
    for n in (500, 5_000):
        data = cohort(np.random.default_rng(n), n)[0]
        data["a"] = 1 * (data.index < 20)  # a study needs two arms

        def ours(data=data):
            study = cf.Study(data, "y ~ 1", "a ~ 1")
            asked = {"strategy": 0, "estimator": "unadjusted"}
            model = cf.TailoredModel(f"~ {RIGHT}", study, **asked)
            return cf.bootstrap_validate(
                model, study, metric=METRICS, n_boot=n_boot, progress=False, **asked
            )

        theirs, expected = in_r(data, job, library="library(rms)", repeats=2)
        seconds, found = least_time(ours, 2, time.perf_counter)
        print(f"n = {n:,}: {seconds:.2f} s against {theirs:.2f} s, {theirs / seconds:.2f}x")
        print(found.params.to_frame("cfstats").assign(rms=expected).round(4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["rms", *DESIGNS])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--n-boot", type=int, help="by default 200 beside rms, and else 40")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    if arguments.job == "rms":
        beside_rms(arguments.n_boot or 200)
    else:
        simulate(arguments.job, arguments.replicates, arguments.n_boot or 40)
