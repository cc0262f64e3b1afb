"""Coverage under care as given, on simulated data. A refusal counts as a miss."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from running import design_parser
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import cfstats as cf

METRICS = ["brier", "auc", "calibration_slope"]
DESIGNS = {
    "missing": "hidden confounding, sampling weights, missing outcomes, n = 800",
    "censored": "censoring by arm and covariate, n = 800",
    "sources": "transport and joint, n = 1,600",
}
POPULATION, HORIZON = 2_000_000, 1.0


def people(design, rng, n):
    """Covariates, treatment, a prediction, and each person's risk under each arm."""
    x, z, hidden = rng.standard_normal((3, n))
    hidden *= design == "missing"
    s = (design == "sources") & (rng.random(n) < expit(0.5 * x))
    a = rng.binomial(1, np.where(s, 0.5, expit(-0.5 + 0.8 * x - 0.4 * z + hidden)))
    eta = np.array([-0.7 + (0.8 - 0.3 * arm) * x + 0.5 * z - 0.8 * arm + hidden for arm in (0, 1)])
    risks = 1 - np.exp(-HORIZON * np.exp(eta)) if design == "censored" else expit(eta)
    columns = {"x": x, "z": z, "s": 1 * s, "a": a, "g": expit(-0.7 + 0.7 * x + 0.3 * z)}
    return pd.DataFrame(columns | {"r0": risks[0], "r1": risks[1], "r": np.choose(a, risks)})


def truths(design):
    d = people(design, np.random.default_rng(0), POPULATION).query("s == 0")
    r, g = d["r"].to_numpy(), d["g"].to_numpy()
    brier, untreated = (np.mean(p * (1 - g) ** 2 + (1 - p) * g**2) for p in (r, d["r0"]))
    ranked = np.repeat([1, 0], len(d)), np.r_[g, g]
    return {
        "brier": brier,
        "auc": roc_auc_score(*ranked, sample_weight=np.r_[r, 1 - r]),
        "calibration_slope": sm.GLM(r, sm.add_constant(logit(g)), sm.families.Binomial())
        .fit()
        .params[1],
        "brier, 0 minus natural": untreated - brier,
        "risk, 1 minus natural": d["r1"].mean() - r.mean(),
    }


def study_of(design, rng):
    d = people(design, rng, 800 if design == "censored" else 1600)
    if design == "censored":
        event = rng.exponential(-HORIZON / np.log1p(-np.minimum(d["r"], 1 - 1e-12)))
        loss = rng.exponential(np.exp(1 - 0.5 * d["x"] - 0.6 * d["a"]))
        d = d.assign(time=np.minimum(event, loss), event=1 * (event < loss))
        return cf.Study(d, "Surv(time, event) ~ x + z", "a ~ x + z", horizon=HORIZON)
    d["y"] = rng.binomial(1, d["r"])
    if design == "sources":
        return cf.Study(d, "y ~ x + z", "a ~ x + z", "s ~ x + z")
    d["y"] = d["y"].where(rng.random(len(d)) < expit(1.5 - 0.6 * d["x"] - 0.7 * d["a"]))
    d["w"] = np.where(d["z"] > 0, 1 / 0.7, 1 / 0.3)
    return cf.Study(d[rng.random(len(d)) < 1 / d["w"]], "y ~ x + z", "a ~ x + z", weights="w")


def replicate(design, seed):
    study = study_of(design, np.random.default_rng([1, seed]))
    asked = {"analysis": ["transport", "joint"]} if design == "sources" else {}
    scores = cf.Performance("g", study, metric=METRICS, strategy="natural", **asked).fit()
    frames = [scores.summary_frame()]
    if design != "missing":  # where no counterfactual is identified
        gap = cf.Performance("g", study, strategy=["natural", 0], **asked).fit().compare()
        effect = cf.TreatmentEffect(study, strategy=1, versus="natural", **asked).fit()
        frames.append(gap.summary_frame().assign(metric="brier, 0 minus natural"))
        frames.append(effect.summary_frame().assign(metric="risk, 1 minus natural"))
    return pd.concat(frames)


def run(design, replicates):
    frames = []
    for seed in range(replicates):
        try:
            with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
                frames.append(replicate(design, seed))
        except cf.CfstatsError as refusal:
            print(f"Refused in replicate {seed}: {refusal}")
    frame = pd.concat(frames, ignore_index=True)
    truth = frame["metric"].map(truths(design))
    frame["covered"] = 100 * truth.between(frame["lower"], frame["upper"])
    frame["covered"] *= len(frames) / replicates
    frame["bias"] = frame["estimate"] - truth
    return frame.pivot_table(["covered", "bias"], ["analysis", "metric"], "estimator", sort=False)


if __name__ == "__main__":
    options = design_parser(__doc__, DESIGNS, 1000).parse_args()
    for name in options.designs:
        print(
            DESIGNS[name], run(name, options.replicates).round(4).to_string(), sep="\n", flush=True
        )
