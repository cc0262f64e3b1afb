"""Error rates of benchmarks, combinations, bands and pooling, on simulated data.

python benchmarks/comparisons.py [--replicates 4000] [--jobs 1] [part ...]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import cfstats as cf
from cfstats.parallel import run_tasks

RATIOS = (0.1, 0.25, 1, 4)  # of the trial's size to the cohort's
IMPUTATIONS = 10
WEIGHTS = ("inverse_variance", "equal", "sample_size")


def risk(x, z, a):
    return expit(-0.5 + 0.7 * x + 0.5 * z + a * (-0.6 + 0.3 * x))


def mean_score(x, z, a):
    return 1 + x + z + a * (1 + 0.5 * x)


def true_risk(a):
    """In the cohort, where x is standard normal and z is 1 with probability 0.4."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    return np.average(0.6 * risk(nodes, 0, a) + 0.4 * risk(nodes, 1, a), weights=weights)


def draw(rng, cohort, trial):
    """Every assumption holds, and both covariates differ between the sources."""
    s = np.repeat([0, 1], [cohort, trial])
    x, z = rng.normal(0.5 * s), rng.binomial(1, 0.4 + 0.2 * s)
    a = rng.binomial(1, np.where(s == 1, 0.5, expit(0.6 * x - 0.5 * z)))
    y, score = rng.binomial(1, risk(x, z, a)), rng.normal(mean_score(x, z, a))
    return pd.DataFrame({"s": s, "x": x, "z": z, "a": a, "y": y, "score": score})


def study_of(data, outcome="y"):
    return cf.Study(data, f"{outcome} ~ x + z", "a ~ x + z", "s ~ x + z")


def covers(frame, truth):
    return ((frame["lower"] <= truth) & (truth <= frame["upper"])).to_numpy()


def benchmarks(rng):
    """Percent of true nulls rejected, and percent of combined intervals that cover."""
    data = draw(rng, 1000, 600)
    study = study_of(data)
    effect = cf.TreatmentEffect(study, measure=["difference", "ratio"]).fit()
    scores = cf.Performance(risk(data.x, 0.4, 1), study, metric=["brier", "auc"], strategy=1).fit()
    out = {}
    for results in (effect, scores):
        for name, pvalue in results.benchmark().pvalues.items():
            out[f"benchmark rejects: {name.split(':')[0]}, {name.split(':')[-1]}"] = pvalue < 0.05
    one, none = true_risk(1), true_risk(0)
    for weights in WEIGHTS:
        frame = effect.combine(weights).summary_frame().query("estimator == 'dr'")
        for name, hit in zip(
            frame["measure"], covers(frame, [one - none, one / none]), strict=True
        ):
            out[f"combination covers: {name}, {weights}"] = hit
    return {name: 100.0 * hit for name, hit in out.items()}


def bands(rng):
    """Percent of bands that hold the whole true curve, on the default hypercube."""
    data, out = draw(rng, 1000, 600), {}
    cases = {
        "risk on x and z": (study_of(data), "x + z", lambda g: risk(g.x, g.z, 1)),
        "mean on x alone": (study_of(data, "score"), "x", lambda g: mean_score(g.x, 0.4, 1)),
    }
    for name, (study, terms, truth) in cases.items():
        for analysis, estimator in (("observational", "om"), ("transport", "dr")):
            model = cf.TailoredModel(
                f"~ {terms}", study, strategy=1, analysis=analysis, estimator=estimator
            )
            band = model.fit().confidence_band(seed=int(rng.integers(2**31)))
            out[f"{name}: {analysis}, {estimator}"] = 100.0 * covers(band, truth(band)).all()
    return out


def efficiency(rng):
    """1,000 times the mean squared error of the dr risk under treatment, of 2,000 rows."""
    out = {}
    for ratio in RATIOS:
        trial = round(2000 * ratio / (1 + ratio))
        study = study_of(draw(rng, 2000 - trial, trial))
        fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="dr").fit()
        for labels, value in zip(fit.labels, fit.params, strict=True):
            out[f"ratio {ratio}: {labels['analysis']}"] = 1000 * (value - true_risk(1)) ** 2
    return out


def pooling(rng):
    """Bias and percent coverage of an effect of 1, when x is missing at random given y and a."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    z, a = rng.normal(size=600), rng.binomial(1, 0.5, 600)
    x = rng.normal(0.6 * a + 0.4 * z)
    data = pd.DataFrame({"x": x, "z": z, "a": a, "y": rng.normal(a + x + 0.5 * z)})
    data.loc[rng.random(600) < expit(-2 + a * data["y"]), "x"] = np.nan

    def effect(frame, missing=None):
        study = cf.Study(frame, "y ~ x + z", "a ~ x + z", missing=missing)
        return cf.TreatmentEffect(study, estimator="dr").fit()

    def imputed():
        seed = int(rng.integers(2**31))
        imputer = IterativeImputer(
            sample_posterior=True, max_iter=1, skip_complete=True, random_state=seed
        )
        return pd.DataFrame(imputer.fit_transform(data), columns=data.columns)

    fits = {
        "complete cases": effect(data, "drop"),
        "weighted": effect(data),
        "pooled": cf.pool([effect(imputed()) for _ in range(IMPUTATIONS)]),
    }
    out = {"percent missing": 100 * data["x"].isna().mean()}
    for name, fit in fits.items():
        out[f"{name}: bias"] = fit.params.item() - 1
        out[f"{name}: coverage"] = 100.0 * covers(fit.summary_frame(), 1).item()
    return out


PARTS = {part.__name__: part for part in (benchmarks, bands, efficiency, pooling)}


def replicate(task):
    name, number = task
    with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
        return PARTS[name](np.random.default_rng([list(PARTS).index(name), number]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--replicates", type=int, default=4000)
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    for name in given.parts:
        tasks, start = [(name, i) for i in range(given.replicates)], time.process_time()
        found = pd.DataFrame(
            run_tasks(replicate, tasks, label=name, n_jobs=given.jobs, prefer="processes")
        )
        print(f"\n{PARTS[name].__doc__}")
        print(
            f"{given.replicates:,} replicates, {time.process_time() - start:.0f} s in this process"
        )
        print(pd.DataFrame({"mean": found.mean(), "Monte Carlo se": found.sem()}).round(3))


if __name__ == "__main__":
    main()
