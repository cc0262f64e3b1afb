"""The causal forest beside R's grf, on simulated data: accuracy, coverage, speed and memory.

    python benchmarks/forest.py                    # every part
    python benchmarks/forest.py speed              # or pointwise, accuracy, inference or memory
    python benchmarks/forest.py accuracy --keep DIR    # reuse grf's answers between runs

Rscript, with grf, comes from the RSCRIPT variable or the PATH. Only accuracy and speed need it.
Both sides grow 2,000 trees and their own nuisance forests, with default settings.
"""

import argparse
import hashlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import cfstats as cf

THREADS = 2


# Each design gives the covariates, the propensity, the main effect and the treatment effect.
def smooth(rng, n, p):
    """A trial whose effect rises steeply in two covariates."""
    x = rng.uniform(size=(n, p))
    return x, 0.5, 0.0, (1 + expit(20 * (x[:, :2] - 1 / 3))).prod(axis=1)


def confounded(rng, n, p):
    """Confounding, and an effect that varies with a confounder."""
    x = rng.normal(size=(n, p))
    main = np.maximum(x[:, 1] + x[:, 2], 0) + x[:, 3:6].mean(axis=1)
    effect = expit(2 * x[:, 2]) + 0.5 * np.maximum(x[:, 0], 0)
    return x, 0.1 + 0.8 * expit(x[:, 0] + x[:, 1]), main, effect


def constant(rng, n, p):
    """Confounding, and one effect for everybody."""
    x = rng.uniform(size=(n, p))
    return x, (1 + 20 * x[:, 0] * (1 - x[:, 0]) ** 3) / 4, 2 * x[:, 0] - 1, np.full(n, 0.5)


def discrete(rng, n, p):
    """Binary covariates, but for two scores and one measurement."""
    x = 1.0 * (rng.uniform(size=(n, p)) < np.linspace(0.5, 0.1, p))
    x[:, 1], x[:, 2], x[:, -1] = (
        rng.integers(5, size=n),
        rng.integers(3, size=n),
        rng.normal(size=n),
    )
    main = x[:, 0] + 0.5 * x[:, 2] + 0.5 * x[:, -1]
    effect = x[:, 0] * (x[:, 1] >= 2) + 0.5 * x[:, 3]
    return x, expit(0.8 * x[:, 0] - 0.3 * x[:, 1] + 0.2), main, effect


def rare(rng, n, p):
    """One row in five is treated, and the effect is linear in four covariates."""
    x = rng.normal(size=(n, p))
    main = x[:, 0] + np.sin(2 * x[:, 1])
    return x, 0.05 + 0.3 * expit(x[:, 0]), main, 0.3 * x[:, :4].sum(axis=1)


def survey(rng, n, p):
    """As `confounded`, with sampling weights and clusters of 20 that differ in their effect."""
    return confounded(rng, n, p)


def curved(rng, n, p):
    """A trial whose effect is a parabola in one covariate and a wave in another."""
    x = rng.normal(size=(n, p))
    return x, 0.5, x[:, 0], 0.4 * x[:, 0] ** 2 + 0.6 * np.sin(2 * x[:, 1])


def stepped(rng, n, p):
    """Confounding, and an effect with a step in each of three covariates."""
    x = rng.normal(size=(n, p))
    return x, 0.2 + 0.6 * expit(x[:, 0]), x[:, 1], 0.6 * (x[:, :3] > [0, 0.5, -0.5]).sum(axis=1)


def product(rng, n, p):
    """A trial whose effect is mostly the product of two covariates."""
    x = rng.normal(size=(n, p))
    return x, 0.5, x[:, 1], 0.4 * x[:, 0] * x[:, 1] + 0.3 * x[:, 0]


def diffuse(rng, n, p):
    """A trial whose effect varies a little with every covariate."""
    x = rng.normal(size=(n, p))
    return x, 0.5, x[:, 1], 0.08 * x.sum(axis=1)


def skewed(rng, n, p):
    """Correlated lognormal covariates, with an effect logarithmic in one and capped in one."""
    z = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, p))
    effect = 0.4 * z[:, 0] + 0.3 * np.minimum(np.exp(z[:, 1]), 2)
    return np.exp(z), 0.2 + 0.6 * expit(z[:, 2]), 0.5 * z[:, 2], effect


def subgroup(rng, n, p):
    """A trial in which one row in seven, at a corner of two covariates, has any effect."""
    x = rng.normal(size=(n, p))
    return x, 0.5, x[:, 2], 1.0 * (x[:, 0] > 0.3) * (x[:, 1] > 0.3)


def binary(rng, n, p):
    """A 0/1 outcome with a risk near 30%, and one odds ratio for everybody."""
    x = rng.normal(size=(n, p))
    low, high = (expit(-1 + x[:, 0] + 0.5 * x[:, 1] + shift) for shift in (-0.5, 0.5))
    return x, 0.2 + 0.6 * expit(x[:, 0]), (low + high) / 2, high - low


DESIGNS = [smooth, confounded, constant, discrete, rare, survey]
DESIGNS += [curved, stepped, product, diffuse, skewed, subgroup, binary]


def simulate(design, n, p, seed):
    """A frame, and each row's true conditional effect."""
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    x, propensity, main, effect = design(rng, n, p)
    data = pd.DataFrame(x).add_prefix("x")
    data["a"] = 1 * (rng.uniform(size=n) < propensity)
    data["y"] = main + (data["a"] - 0.5) * effect + rng.normal(size=n)
    if design is binary:
        data["y"] = 1 * (rng.uniform(size=n) < main + (data["a"] - 0.5) * effect)
    if design is survey:
        data["site"], data["weight"] = np.arange(n) // 20, rng.uniform(0.5, 3, n)
        level, slope = rng.normal(scale=0.5, size=(2, n // 20 + 1))[:, data["site"]]
        data["y"] += level + slope * data["a"]
    return data, effect


def fit(data, n_trees=2000):
    """Results, and the seconds from the frame to the average and the out-of-bag effects."""
    start = time.perf_counter()
    terms = " + ".join(data.filter(like="x"))
    options = {"weights": "weight", "cluster": "site"} if "site" in data else {}
    study = cf.Study(data, f"y ~ {terms}", f"a ~ {terms}", **options)
    results = cf.CausalForest(study, n_trees=n_trees, seed=1, n_jobs=THREADS).fit(progress=False)
    results.predict()
    return results, time.perf_counter() - start


def fit_grf(data, folder):
    """grf's answers, which stay in `folder` under a digest of the data."""
    text = data.to_csv(index=False)
    answer = Path(folder) / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.csv"
    if not answer.exists():
        rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
        if not rscript:
            sys.exit("This part needs R with grf. Put Rscript on the PATH, or its path in RSCRIPT.")
        source = answer.with_suffix(".input")
        source.write_text(text)
        script = Path(__file__).with_suffix(".R")
        subprocess.run([rscript, script, str(THREADS), source, answer], check=True)
        source.unlink()
    return pd.read_csv(answer)


def pointwise(repeats, n=2000):
    """Each person's effect, for the study's rows and for new ones, beside the trees' own."""
    print(f"Effects for one person: {n:,} rows, 10 covariates, {repeats} data sets for each design")
    rows = []
    for design in DESIGNS:
        for seed in range(repeats):
            (data, effect), (new, truth) = (simulate(design, n, 10, s) for s in (seed, 1000 + seed))
            results = fit(data)[0]
            own, fresh = (results.get_prediction(d).summary_frame() for d in (None, new[:500]))
            rows.append(
                {
                    "design": design.__name__,
                    "trees' rmse": np.sqrt(np.mean((results.effects - effect) ** 2)),
                    "rmse": np.sqrt(np.mean((own["estimate"] - effect) ** 2)),
                    "se": own["se"].mean(),
                    "cover": 100 * np.mean((own["lower"] <= effect) & (effect <= own["upper"])),
                    "new rmse": np.sqrt(np.mean((fresh["estimate"] - truth[:500]) ** 2)),
                    "new cover": 100
                    * pd.Series(truth[:500]).between(fresh["lower"], fresh["upper"]).mean(),
                }
            )
    print(pd.DataFrame(rows).groupby("design", sort=False).mean().round(3).to_string())
    print("Targets on the first six: cover at least 90; rmse at most the trees'\n")


def accuracy(folder, repeats):
    print(f"Out-of-bag effects: 2,000 rows, 10 covariates, {repeats} data sets for each design")
    rows = []
    for design in DESIGNS[:6]:
        for seed in range(repeats):
            data, effect = simulate(design, 2000, 10, seed)
            results, theirs = fit(data)[0], fit_grf(data, folder)
            row = {"design": design.__name__}
            for name, frame in ("ours", results.get_prediction().summary_frame()), ("grf", theirs):
                error = frame["estimate"] - effect
                row[f"rmse {name}"] = np.sqrt(np.mean(error**2))
                row[f"cover {name}"] = 100 * np.mean(error.abs() <= 1.959964 * frame["se"])
                row[f"se {name}"] = frame["se"].mean()
            gap = results.params.iloc[0] - theirs["average"][0]
            row["average gap / se"] = abs(gap) / theirs["average_se"][0]
            row["average se ratio"] = results.bse.iloc[0] / theirs["average_se"][0]
            rows.append(row)
    table = pd.DataFrame(rows).groupby("design", sort=False).mean()
    table["rmse ratio"] = table["rmse ours"] / table["rmse grf"]
    table["cover gap"] = table["cover ours"] - table["cover grf"]
    print(table.sort_index(axis=1, ascending=False).round(3).to_string())
    print("Targets: rmse ratio at most 1.03; cover gap at least -2\n")


def inference(repeats=200):
    """Coverage of the summaries, which needs many data sets and so takes smaller forests."""
    print(f"Percent of {repeats} data sets: 1,000 rows, 6 covariates, 400 trees")
    rows = []
    for design in (constant, discrete):
        for seed in range(repeats):
            data, effect = simulate(design, 1000, 6, seed)
            results = fit(data, n_trees=400)[0]
            groups = results.effect_by_quantile(3)
            truths = pd.Series(effect).groupby(groups.groups).mean().drop(0)
            slope = np.polyfit(data["x0"], effect, 1)[0]
            pvalue = results.test_calibration().pvalues["differential"]
            rows.append(
                {
                    "design": design.__name__,
                    "average covered": covered(results, effect.mean())[0],
                    "slope covered": covered(results.best_linear_projection("x0"), slope)[1],
                    "tertile covered": covered(groups, truths.to_numpy()).mean(),
                    "heterogeneity found": pvalue < 0.05,
                }
            )
    print((100 * pd.DataFrame(rows).groupby("design").mean()).round(1).to_string(), end="\n\n")


def covered(results, truth):
    lower, upper = results.conf_int().to_numpy().T
    return (lower <= truth) & (truth <= upper)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timings(data, cache, count):
    os.environ["NUMBA_CACHE_DIR"] = cache
    assert "numba" not in sys.modules  # so that the first fit pays for importing it too
    return [fit(data)[1] for _ in range(count)]


def speed():
    print(f"Seconds: 5,000 rows, 20 covariates, {THREADS} threads")
    rows = {}
    for design in (smooth, confounded):
        data = simulate(design, 5000, 20, seed=0)[0]
        with tempfile.TemporaryDirectory() as empty:
            theirs = fit_grf(data, empty)["seconds"][0]
            cold, *warm = in_new_process(timings, data, empty, 4)
            (cached,) = in_new_process(timings, data, empty, 1)
        ours = {"warm": np.median(warm), "cached": cached, "cold": cold}
        ratios = {f"{name} ratio": theirs / seconds for name, seconds in ours.items()}
        rows[design.__name__] = {"grf": theirs} | ours | ratios
    print(pd.DataFrame(rows).T.round(2).to_string())
    print("cold: first fit, compiling; cached: first fit of a later process; warm: later fits")
    print("Targets: warm ratio at least 10; cold ratio at least 3\n")


def peak():
    import resource

    results, seconds = fit(simulate(confounded, 100_000, 20, seed=0)[0])
    results.get_prediction()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, seconds


def memory():
    gigabytes, seconds = in_new_process(peak)
    print(f"100,000 rows, 20 covariates: fitted in {seconds:.0f} s")
    print(f"Peak memory, with pointwise errors: {gigabytes:.2f} GB. Target: under 4\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "part", nargs="?", choices=["pointwise", "accuracy", "inference", "speed", "memory"]
    )
    parser.add_argument("--repeats", type=int, default=6, help="data sets for each design")
    parser.add_argument("--keep", type=Path, help="a folder for grf's answers on accuracy")
    options = parser.parse_args()
    if options.part in (None, "pointwise"):
        pointwise(options.repeats)
    if options.part in (None, "accuracy"):
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            accuracy(folder, options.repeats)
    if options.part in (None, "inference"):
        inference()
    if options.part in (None, "speed"):
        speed()
    if options.part in (None, "memory"):
        memory()


if __name__ == "__main__":
    main()
