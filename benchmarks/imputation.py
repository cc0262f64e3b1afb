"""Coverage of pooled analyses after cf.impute, on simulated data, and its time beside R's mice.

python benchmarks/imputation.py [--replicates 400] [--m 5] [design ...]
python benchmarks/imputation.py time
"""

import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from running import design_parser, r_seconds
from scipy.special import expit
from timing import least_time

import cfstats as cf

LEVELS = np.array(["north", "east", "west"])
HORIZON = 2


@dataclass
class Design:
    """`kind` is the outcome's. `gaps` are the columns that lose values."""

    kind: str
    gaps: tuple
    n: int = 600
    skewed: bool = False
    sources: bool = False
    clusters: int = 0
    sampled: bool = False
    curve: float = 0.0
    share: float = 0.5  # about this many are treated


DESIGNS = {
    "number": Design("number", ("x",)),
    "category": Design("binary", ("g",)),
    "censored": Design("censored", ("x", "g")),
    "competing": Design("competing", ("x", "b"), 800, skewed=True),
    "sources": Design("binary", ("x", "g"), 1200, sources=True),
    "clusters": Design("number", ("x",), 800, clusters=40),
    "sampled": Design("number", ("x", "y"), 800, sampled=True),
    "small": Design("number", ("x", "g", "b"), 200, share=0.3),
    "curved": Design("number", ("x",), curve=0.4),
}


def people(design, n, rng):
    """Complete rows, and each one's true effect."""
    site = rng.integers(design.clusters if n < 10**5 and design.clusters else n, size=n)
    shared = rng.normal(size=(2, n))[:, site] * bool(design.clusters)
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(size=n) + 0.7 * shared[0]
    g = np.argmax(rng.gumbel(size=(3, n)) + np.outer([0, 0.6, -0.4], z), axis=0)
    b = rng.random(n) < expit(0.5 * x - 0.3)
    s = (rng.random(n) < expit(-0.4 - 0.5 * x + 0.4 * (g == 2))) & design.sources
    odds = 0.6 * x + 0.3 * z + np.array([0, 0.7, -0.6])[g] + 0.3 * b
    a = rng.random(n) < np.where(s, 0.5, expit(odds + np.log(design.share / (1 - design.share))))
    base = 0.6 * x + 0.3 * z + np.array([0, 0.8, -0.7])[g] + 0.4 * b + design.curve * x**2
    etas = np.array([base, base - 0.5 + 0.3 * x]) + 0.5 * shared[1]
    own = np.where(a, etas[1], etas[0])
    data = pd.DataFrame({"x": np.exp(x) if design.skewed else x, "z": z, "g": LEVELS[g]})
    data = data.assign(b=pd.array(b, "boolean"), a=1 * a, s=1 * s, site=site)
    if design.kind == "number":
        means, data["y"] = etas, own + rng.normal(size=n)
    elif design.kind == "binary":
        means, data["y"] = expit(etas - 0.5), 1 * (rng.random(n) < expit(own - 0.5))
    else:
        rates, other = 0.2 * np.exp(etas), 0.1 * np.exp(-0.5 * x) * (design.kind == "competing")
        means = rates / (rates + other) * (1 - np.exp(-(rates + other) * HORIZON**1.3))
        each = [0.15 * np.exp(0.3 * x + 0.3 * z), 0.2 * np.exp(own), other + 1e-12]
        times = (rng.exponential(size=(3, n)) / each) ** (1 / 1.3)
        data["time"] = np.minimum(times.min(axis=0), 4)
        data["y"] = times.argmin(axis=0) * (data["time"] < 4)
    return data, (means[1] - means[0])[~s]


def observed(design, rng):
    """One sample. Gaps depend on the outcome, the treatment and a complete covariate."""
    data = people(design, design.n * (1 + design.sampled), rng)[0]
    if design.sampled:
        chance = 0.2 + 0.6 * expit(2 * data["x"])
        data = data.assign(w=1 / chance)[rng.random(len(data)) < chance]
    y = data["y"] if design.kind == "number" else 2.0 * (data["y"] == 1) - 1
    lost = rng.random(len(data)) < expit(-2 + 0.6 * data["z"]) * ("y" in design.gaps)
    signal = 0.7 * (y * ~lost) * (data["a"] - 0.2) + 0.4 * data["z"] + 0.3 * data["a"]
    for name in design.gaps:
        gaps = rng.random(len(data)) < expit(signal - 0.6 - 0.4 * len(design.gaps))
        data[name] = data[name].mask(lost if name == "y" else gaps)
    return data


def study_of(design, data, **options):
    x = f"{'log(x)' if design.skewed else 'x'} + z + g + b"
    left = "y" if "time" not in data else "Surv(time, y)"
    options |= {"horizon": HORIZON} if "time" in data else {}
    options |= {"cause": 1} if design.kind == "competing" else {}
    options |= {"trial": f"s ~ {x}"} if design.sources else {}
    options |= {"cluster": "site"} if design.clusters else {}
    options |= {"weights": "w"} if design.sampled else {}
    return cf.Study(data, f"{left} ~ {x}{' + I(x**2)' * bool(design.curve)}", f"a ~ {x}", **options)


def coverage(name, replicates, m):
    design, found, naive, shares = DESIGNS[name], [], [], []
    number = list(DESIGNS).index(name)
    truth = people(design, 2_000_000, np.random.default_rng(number))[1].mean()

    def fit(study):
        return cf.TreatmentEffect(study, estimator=["ipw", "dr"]).fit()

    start = time.process_time()
    for replicate in range(replicates):
        data = observed(design, np.random.default_rng([number, replicate]))
        shares.append(data[list(design.gaps)].isna().any(axis=1).mean())
        studies = cf.impute(study_of(design, data, missing="impute"), m, seed=replicate)
        for into, results in (
            (found, cf.pool([fit(study) for study in studies])),
            (naive, fit(study_of(design, data, missing="drop"))),
        ):
            into.append(np.c_[results.params, results.bse, results.conf_int()])
    found, naive = np.array(found), np.array(naive)
    covers, dropped = (
        np.mean((f[..., 2] < truth) & (truth < f[..., 3]), 0) for f in (found, naive)
    )
    spread = found[..., 0].std(axis=0)
    print(
        f"{name}: incomplete {np.mean(shares):.0%}; coverage (ipw, dr) {np.round(100 * covers, 1)}"
        f"; bias in SDs {np.round((found[..., 0].mean(axis=0) - truth) / spread, 2)}; SE over SD "
        f"{np.round(np.sqrt(np.mean(found[..., 1] ** 2, axis=0)) / spread, 2)}; complete cases "
        f"{np.round(100 * dropped, 1)}; {time.process_time() - start:.0f} s",
        flush=True,
    )


def times():
    """Five data sets, five cycles apart, with gaps in a number, a category and a boolean."""
    for n in (1_000, 20_000):
        design = Design("binary", ("x", "g", "b"), n)
        data = observed(design, np.random.default_rng(0))[["x", "z", "g", "b", "a", "y"]]
        study = study_of(design, data, missing="impute")
        ours = least_time(lambda s=study: cf.impute(s, 5), 3, time.process_time)[0]
        peer = r_seconds(data, "loadNamespace('mice') -> m", "mice::mice(d, printFlag=FALSE)")
        print(f"n = {n:,}: {ours:.2f} s, against {peer:.2f} s for mice", flush=True)


if __name__ == "__main__":
    parser = design_parser(__doc__, DESIGNS, 400)
    parser.add_argument("--m", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    for name in arguments.designs:
        times() if name == "time" else coverage(name, arguments.replicates, arguments.m)
