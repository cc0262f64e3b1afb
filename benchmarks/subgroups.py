"""Several subgroup variables on simulated data: tests of interaction under the null, and the time.

python benchmarks/subgroups.py --replicates 1000
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import cfstats as cf

BY = ["sex", "age >= 62", "stage"]
X = "age + ill + C(stage) + I(age >= 62)"


def people(rng, rows, measure):
    """The effect is the same in every subgroup on the measure's scale, and the risk is not."""
    d = pd.DataFrame({"age": rng.normal(60, 8, rows), "stage": rng.integers(3, size=rows)})
    d["sex"], d["ill"] = rng.binomial(1, expit((d.age - 60) / 8)), rng.integers(2, size=rows)
    d["a"] = rng.binomial(1, expit((d.age - 60) / 16 + 0.6 * d.ill - 0.3))
    risk = 0.15 + 0.1 * (d.age >= 62) + 0.05 * (d.sex + d.stage) + 0.1 * d.ill
    d["y"] = rng.binomial(1, risk * 0.6**d.a if measure == "ratio" else risk - 0.08 * d.a)
    if measure == "hazard_ratio":  # which is not collapsible, so the null is that of no effect
        event, lost = rng.exponential(1 / risk), rng.exponential(6, rows)
        d["t"], d["y"] = np.minimum(event, lost), 1 * (event < lost)
    return d.assign(sex=d.sex.mask(rng.random(rows) < 0.15))


def fit(data, measure, by):
    timed = measure == "hazard_ratio"
    left, options = ("Surv(t, y)", {"horizon": 3}) if timed else ("y", {})
    study = cf.Study(data, f"{left} ~ {X}", f"a ~ {X}", **options)
    asked = {"measure": measure, "estimator": "ipw" if timed else "dr"}
    return [cf.TreatmentEffect(study, by=each, **asked).fit() for each in by]


def under_the_null(measure, replicates):
    rng, pvalues, values, covariances = np.random.default_rng(1), [], [], []
    for _ in range(replicates):
        (effect,) = fit(people(rng, 2000, measure), measure, [BY])
        pvalues.append(effect.test_interaction()["pvalue"])
        values.append(effect.params)
        covariances.append(effect.cov_params())
    mean = np.mean(covariances, axis=0)
    gap = mean / np.sqrt(np.outer(*[np.diag(mean)] * 2)) - np.corrcoef(np.transpose(values))
    for name, own in zip(BY, np.transpose(pvalues), strict=True):
        uniform = stats.kstest(own, "uniform").pvalue
        print(f"{measure}, {name}: {np.mean(own < 0.05):.1%} below 0.05, KS P = {uniform:.2f}")
    print(f"{measure}: correlations are within {np.abs(gap).max():.3f} of the simulation's")


def seconds(data, by):
    start = time.process_time()
    fit(data, "difference", by)
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    for measure in ("difference", "ratio", "hazard_ratio") if replicates else ():
        under_the_null(measure, replicates)
    gappy = people(np.random.default_rng(1), 200_000, "difference")
    for name, data in (("complete", gappy.fillna(0)), ("with gaps", gappy)):
        one, each = np.min([[seconds(data, by) for by in ([BY], BY)] for _ in range(3)], axis=0)
        print(f"200,000 rows, {name}: {one:.2f} s in one call, {each:.2f} s in three")
