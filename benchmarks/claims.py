"""Large categories and many codes: python benchmarks/claims.py [peers] [growth]

The job is a doubly robust effect on a 0/1 outcome, from the frame to its error. Each of our times
and peaks of memory comes from a process of its own, after one small job has loaded what it needs.
"""

import sys
import warnings

import numpy as np
from scipy import sparse
from timing import claims, in_process, in_release, least_time, peak_memory, peer_time, report

import cfstats as cf

GROWTH = {  # what grows tenfold, and the usual job
    "rows": {"rows": 100_000, "levels": 500},
    "rows, with codes": {"rows": 50_000, "codes": 1000},
    "levels": {"rows": 500_000, "levels": 1000},
    "codes": {"rows": 200_000, "codes": 200},
    "groups": {"rows": 200_000, "groups": 10},
}


def effect(data, right):
    study = cf.Study(data, f"y ~ {right}", f"a ~ {right}")
    if "group" in data:
        return cf.TreatmentEffect(study, by="group").fit()
    return cf.TreatmentEffect(study, estimator="dr").fit()


def job(rows, levels=0, codes=0, groups=0, repeats=3):
    """Prints the seconds, the peak in GB, the estimate and its error."""
    effect(*claims(5000, 0, 300 * bool(codes)))
    data, right = claims(rows, levels, codes)
    if groups:
        data["group"] = np.random.default_rng(1).integers(groups, size=rows)
    seconds, fit = least_time(lambda: effect(data, right), repeats)
    print(seconds, peak_memory(), fit.params.iloc[0], fit.bse.iloc[0])


def apart(run=in_process, **shape):
    return run(__file__, "job", *(f"{name}={value}" for name, value in shape.items()))


def by_glum(data):
    """The time of glum's three fits by its quickest solver, and the estimate that they give."""
    from glum import GeneralizedLinearRegressor

    x, a, y = data.drop(columns=["a", "y"]), data["a"].to_numpy(), data["y"].to_numpy()
    if "clinic" not in x:
        x = sparse.hstack([sparse.csr_matrix(x.select_dtypes(t)) for t in (float, "int8")], "csr")
    sets = [(x, a), (x[a == 0], y[a == 0]), (x[a == 1], y[a == 1])]
    options = {"family": "binomial", "alpha": 0, "drop_first": True, "solver": "lbfgs"}
    seconds, fits = peer_time(lambda: [GeneralizedLinearRegressor(**options).fit(*s) for s in sets])
    e, m0, m1 = (fit.predict(x) for fit in fits)
    return seconds, np.mean(m1 - m0 + a * (y - m1) / e - (1 - a) * (y - m0) / (1 - e))


def peers():
    shape = {"rows": 50_000, "levels": 500}
    ours, theirs = apart(**shape, repeats=7), apart(in_release, **shape, repeats=1)
    np.testing.assert_allclose(ours[2:], theirs[2:], rtol=1e-7)
    report("500 levels, 50,000 rows, beside the release", ours[0], theirs[0], 60)
    for name, count, target, most in (("levels", 5000, 1, 0.6), ("codes", 1000, 0.5, 1)):
        shape = {"rows": 200_000, name: count}
        ours, (seconds, estimate) = apart(**shape, repeats=7), by_glum(claims(**shape)[0])
        np.testing.assert_allclose(ours[2], estimate, rtol=1e-4)
        report(f"{count:,} {name}, 200,000 rows, beside glum", ours[0], seconds, target)
        print(f"  peak of the process: {ours[1]:.2f} GB (limit {most} GB)")


def growth():
    print("| Ten times the | From | Time | Memory |\n|---|---|--:|--:|")
    for name, usual in GROWTH.items():
        grown = name.partition(",")[0]
        small, large = apart(**usual), apart(**usual | {grown: 10 * usual[grown]}, repeats=2)
        start = ", ".join(f"{value:,} {key}" for key, value in usual.items())
        both = zip(large, small, ("s", "GB"), strict=False)
        time, memory = (f"{new / old:.1f}x, to {new:.2f} {unit}" for new, old, unit in both)
        print(f"| {grown} | {start} | {time} | {memory} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["job"]:
        job(**{name: int(value) for name, value in (own.split("=") for own in sys.argv[2:])})
    else:
        for name in sys.argv[1:] or ["peers", "growth"]:
            {"peers": peers, "growth": growth}[name]()
