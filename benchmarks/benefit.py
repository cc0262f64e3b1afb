"""Models of benefit, on simulated data: coverage of a known truth, and speed beside R's grf.

    python benchmarks/benefit.py ordinary    # a trial and a cohort, with a common outcome
    python benchmarks/benefit.py censored    # the same, with a censored time to the event
    python benchmarks/benefit.py unkind      # rare events, rare exposure, censoring and ties
    python benchmarks/benefit.py speed       # needs Rscript with grf, on the PATH or in RSCRIPT

A refusal, or a missing interval or point, counts as a miss. A grouped point is compared with the
truth between that sample's cuts.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from numpy.random import default_rng
from running import run_r
from scipy.special import expit
from timing import best_time

import cfstats as cf

SHARES, GROUPS, HORIZON = [0.1, 0.5], 5, 2.0
GRF = """
library(grf)
d <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time(rate <- rank_average_treatment_effect.fit(d$score, d$priority))
cat(seconds[["elapsed"]], sprintf("%.15g", c(rate$estimate, rate$std.err)))
"""


# A design gives people with their true risks r0 and r1, a predicted benefit g and a predicted risk.
def ordinary(rng, n):
    x, z = rng.normal(size=(2, n))
    r0, r1 = expit(-0.8 + 0.7 * x + 0.4 * z), expit(-1.1 + 0.2 * x + 0.6 * z)
    s = rng.binomial(1, expit(0.3 * x - 0.2))
    a = rng.binomial(1, np.where(s, 0.5, expit(0.5 * x - 0.4 * z)))
    y = rng.binomial(1, np.where(a, r1, r0))
    g = 0.25 * np.tanh(-0.1 - 0.45 * x + 0.05 * z)
    columns = {"x": x, "z": z, "s": s, "a": a, "y": y, "r0": r0, "r1": r1, "g": g}
    return pd.DataFrame(columns | {"risk": expit(-0.7 + 0.8 * x)})


def censored(rng, n):
    """The same people and risks, with a time to the event and loss to follow-up."""
    data = ordinary(rng, n).drop(columns="y")
    hazard = -np.log1p(-np.where(data["a"], data["r1"], data["r0"])) / HORIZON
    time, lost = rng.exponential(1 / hazard), rng.exponential(4 * np.exp(-0.3 * data["x"]))
    return data.assign(time=np.minimum(time, lost), event=time < lost)


def unkind(rng, n):
    x, z = rng.normal(size=n), rng.binomial(1, 0.3, n)
    h0, h1 = 0.03 * np.exp(0.6 * x + 0.5 * z), 0.022 * np.exp(0.2 * x + 0.7 * z)
    a = rng.binomial(1, expit(-2.2 + 0.5 * x + 0.4 * z))
    time = rng.exponential(1 / np.where(a, h1, h0))
    lost = rng.exponential(4 * np.exp(-0.3 * x - 0.3 * a))
    columns = {"x": x, "z": z, "s": 0, "a": a, "time": np.minimum(time, lost), "event": time < lost}
    columns |= {"r0": -np.expm1(-HORIZON * h0), "r1": -np.expm1(-HORIZON * h1)}
    g = (0.035 - 0.05 * np.exp(0.5 * x)).clip(-0.3).round(2)
    return pd.DataFrame(columns | {"g": g, "risk": expit(-2.7 + 0.6 * x)})


DESIGNS = {"ordinary": (ordinary, 1500), "censored": (censored, 1500), "unkind": (unkind, 3000)}


def study_of(data):
    if "y" in data:
        return cf.Study(data, "y ~ x + z", "a ~ x + z", "s ~ x + z")
    formulas = "Surv(time, event) ~ x + z", "a ~ x + z", "s ~ x + z" if data["s"].any() else None
    return cf.Study(data, *formulas, observed="~ x + z", horizon=HORIZON)


class Truth:
    """Each quantity, from the true risks of many people in the target."""

    def __init__(self, design):
        people = design(default_rng(0), 4_000_000).query("s == 0")
        g, r0, r1 = (people[name].to_numpy() for name in ("g", "r0", "r1"))
        gain = pd.Series(r0 - r1).groupby(g).transform("mean").to_numpy()[np.argsort(g)]
        toc = np.cumsum(gain) / np.arange(1, len(g) + 1) - gain.mean()
        self.values = {
            "calibration_intercept": np.mean(r1 - r0 - g),
            "calibration_slope": np.polyfit(g, r1 - r0, 1)[0],
            "autoc": toc.mean(),
            "policy_value": np.where(g < 0, r1, r0).mean(),
            "treat_all": r1.mean(),
            "treat_none": r0.mean(),
        } | {f"toc {share}": toc[int(share * len(g))] for share in SHARES}
        for name in ("treat_all", "treat_none"):
            self.values[f"policy_value - {name}"] = self.values["policy_value"] - self.values[name]
        self.running = {}
        for name, values in (("g", r1 - r0), ("risk", r0)):
            order = np.argsort(people[name].to_numpy())
            self.running[name] = people[name].to_numpy()[order], np.r_[0, np.cumsum(values[order])]

    def grouped(self, name, sample):
        """The mean in each quantile group of a sample's predictions."""
        cuts = np.unique(np.quantile(sample, np.arange(1, GROUPS) / GROUPS, method="inverted_cdf"))
        ordered, total = self.running[name]
        ends = np.searchsorted(ordered, np.r_[-np.inf, cuts[cuts < sample.max()], np.inf], "right")
        return np.diff(total[ends]) / np.diff(ends)


def replicate(data, truth):
    study, target = study_of(data), data.query("s == 0")
    fit = cf.Performance("g", study, strategy=1, versus=0).fit()
    toc = fit.toc_curve(SHARES).summary_frame()
    toc["metric"] = [f"toc {share}" for share in toc["share"]]
    for frame in (fit.summary_frame(), fit.compare_policies().summary_frame(), toc):
        yield frame.assign(truth=frame["metric"].map(truth.values))
    for name, results in (("g", fit), ("risk", cf.Performance("risk", study, strategy=0).fit())):
        frame = results.calibration_curve(groups=GROUPS).grouped_frame()
        frame["truth"] = truth.grouped(name, target[name].to_numpy())[frame["quantile"] - 1]
        ends = frame[frame["quantile"].isin([1, 3])]
        what = "benefit" if name == "g" else "risk"
        yield ends.assign(metric=[f"{what}, group {k}" for k in ends["quantile"]])


def coverage(design, rows, replicates):
    truth, frames, refused, counts = Truth(design), [], 0, []
    for seed in range(replicates):
        data = design(default_rng([seed, rows]), rows)
        happened = data["y"] if "y" in data else data["event"] & (data["time"] <= HORIZON)
        counts.append([data["a"].sum(), *happened.groupby(data["a"]).sum()])
        try:
            frames += replicate(data, truth)
        except cf.CfstatsError:
            refused += 1
    found = pd.concat(frames).eval("error = estimate - truth")
    found["covered"] = found.eval("lower <= truth <= upper") * 100 / replicates
    table = found.groupby(["metric", "analysis", "estimator"], sort=False).agg(
        truth=("truth", "mean"),
        bias=("error", "mean"),
        sd=("error", "std"),
        se=("se", "mean"),
        covered=("covered", "sum"),
    )
    print("Treated, and events untreated and treated:", np.mean(counts, axis=0).round())
    print(f"{refused} of {replicates} refused.\n{table.round(4).to_string()}")
    print(table["covered"].groupby("metric", sort=False).agg(["min", "max"]).round(1).to_string())


def speed():
    """We go from the frame, and fit the models. grf is given the scores, and times itself."""
    for rows in (2_000, 20_000, 200_000):
        data = ordinary(default_rng(1), rows)

        def job(data=data):
            study = cf.Study(data, "y ~ x + z", "a ~ x + z")
            asked = {"strategy": 1, "versus": 0, "metric": "autoc", "estimator": "dr"}
            return cf.Performance("g", study.replace(augment=False), **asked).fit()

        ours, fit = best_time(job, 3)
        ranked = pd.DataFrame({"score": -scores(data), "priority": -data["g"]})
        theirs, estimate, se = map(float, run_r(GRF, "scores.csv", scores=ranked).split())
        apart = abs(fit.params.iloc[0] - estimate)
        print(
            f"n = {rows:,}: {1000 * ours:,.0f} ms against {1000 * theirs:,.0f} ms, "
            f"{theirs / ours:.0f}x. The estimates differ by {apart:.0e}, "
            f"and the errors are {fit.bse.iloc[0]:.5f} and {se:.5f}."
        )


def scores(data):
    """The doubly robust scores, from statsmodels' fits."""
    import statsmodels.formula.api as smf

    a, y = data["a"], data["y"]
    e = smf.logit("a ~ x + z", data).fit(disp=0).predict()
    m0, m1 = (smf.logit("y ~ x + z", data[a == k]).fit(disp=0).predict(data) for k in (0, 1))
    return m1 - m0 + a * (y - m1) / e - (1 - a) * (y - m0) / (1 - e)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*DESIGNS, "speed"])
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--rows", type=int)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    if asked.part == "speed":
        return speed()
    design, rows = DESIGNS[asked.part]
    return coverage(design, asked.rows or rows, asked.replicates)


if __name__ == "__main__":
    main()
