"""The named learners beside DoubleML with scikit-learn's, on simulated data.

    python benchmarks/learners.py [forest] [lasso] [ensemble] [codes | limits]

Times are processor time on one thread, from the frame to the estimate and its error. "Error" is the
root mean square distance of the held-out predictions from the true means, for the outcome and then
the treatment. `codes` fits 200,000 rows by 5,000 sparse codes, and has no peer. `limits` gives
the bias of dr where a learner cannot remove the confounding.
"""

import argparse
import itertools
import resource
import time
import warnings

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import least_time, report

import cfstats as cf
from cfstats.fits.learners import LEARNERS, Training
from cfstats.inference.links import IDENTITY, LOGIT

EFFECT = 0.5


def curved(n=5000, terms=20):
    """A 0/1 treatment. The second frame has the true means."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((terms, n))
    chance = expit(0.8 * np.sin(x[0]) + 0.5 * np.abs(x[1]) - 0.4 * x[2] - 0.4)
    mean = x[0] + np.cos(2 * x[1]) + 0.5 * x[2] * x[3] + 0.5 * x[4] ** 2
    return _frames(rng, x, rng.binomial(1, chance), chance, mean)


def linear(n=20_000, terms=200):
    """A dose, so that both packages fit two linear lassos."""
    rng = np.random.default_rng(2)
    x = 0.9 * rng.standard_normal((terms, n)) + 0.4 * rng.standard_normal(n)
    sizes = 1 / np.arange(1, 21)
    dose, mean = 0.5 * sizes @ x[:20], (sizes * np.resize([1, 1, -1], 20)) @ x[5:25]
    return _frames(rng, x, dose + rng.standard_normal(n), dose, mean)


def _frames(rng, x, a, expected, mean):
    y = EFFECT * a + mean + rng.standard_normal(len(a))
    truth = pd.DataFrame({"outcome": EFFECT * expected + mean, "treatment": expected})
    return pd.DataFrame(x.T).add_prefix("x").assign(y=y, a=a), truth


def study_of(data, learner):
    terms = " + ".join(data.columns[:-2])
    return cf.Study(data, f"y ~ {terms}", f"a ~ {terms}", learners=learner)


def ours(data, learner):
    study = study_of(data, learner)
    fit = cf.DoubleML(study).fit()
    learned = {key[1][0]: v for key, v in study.prepared.cache.items() if key[0] == "learned"}
    return fit.params.item(), fit.bse.item(), [learned[r][0, -1] for r in ("outcome", "treatment")]


def peer(data, outcome, treatment):
    import doubleml

    np.random.seed(0)  # of its folds
    model = doubleml.DoubleMLPLR(doubleml.DoubleMLData(data, "y", "a"), outcome, treatment).fit()
    held = [model.predictions[name].ravel() for name in ("ml_l", "ml_m")]
    return model.coef.item(), model.se.item(), held


def peers(name):
    """The outcome's learner and the treatment's."""
    from sklearn import ensemble, linear_model

    trees = {"min_samples_leaf": 5, "max_features": 1 / 3, "random_state": 0}
    forests = ensemble.RandomForestRegressor(**trees), ensemble.RandomForestClassifier(**trees)
    if name == "forest":
        return forests
    if name == "lasso":
        return linear_model.LassoCV(), linear_model.LassoCV()
    lassos = linear_model.LassoCV(), linear_model.LogisticRegression()
    boosters = ensemble.HistGradientBoostingRegressor(), ensemble.HistGradientBoostingClassifier()
    stacks = ensemble.StackingRegressor, ensemble.StackingClassifier
    lasts = linear_model.LinearRegression(positive=True), linear_model.LogisticRegression()
    return [
        stack(list(zip(("forest", "linear", "boosting"), members, strict=True)), last, cv=2)
        for stack, last, *members in zip(stacks, lasts, forests, lassos, boosters, strict=True)
    ]


def compare(name, simulate, target):
    data, truth = simulate()
    ours(data.iloc[:500], name)  # loads what was compiled
    learners = peers(name)
    own, found = least_time(lambda: ours(data, name), 3, time.process_time)
    repeats = 2 if name == "lasso" else 1
    theirs, expected = least_time(lambda: peer(data, *learners), repeats, time.process_time)
    report(f"{name}, {len(data):,} by {data.shape[1] - 2}", own, theirs, target)
    for who, (estimate, se, held) in (("cfstats", found), ("DoubleML", expected)):
        errors = np.sqrt(np.mean(np.square(np.array(held) - truth.to_numpy().T), axis=1))
        print(f"  {who}: {estimate:.3f} (SE {se:.3f}), errors {errors[0]:.3f} and {errors[1]:.3f}")


def codes(names, n=200_000, count=5000):
    """Twenty codes a row, whose frequencies fall away until a code has one patient or none."""
    rng = np.random.default_rng(3)
    share = 1 / (np.arange(count) + 30.0) ** 2.5 * np.exp(-np.arange(count) / 2000)
    places = np.arange(n).repeat(20), rng.choice(count, 20 * n, p=share / share.sum())
    x = sparse.csr_array((np.ones(20 * n), places), shape=(n, count)).sign()
    eta = x @ (rng.normal(0, 0.4, count) * (rng.random(count) < 0.1))
    eta -= eta.mean()
    responses = {IDENTITY: eta + rng.standard_normal(n), LOGIT: rng.binomial(1, expit(eta))}
    print(f"{np.sum(x.sum(axis=0) == 1)} codes have one patient")
    for name in names:
        for link, y in responses.items():
            rows = np.arange(n)
            training = Training(x, 1.0 * y, np.ones(n), link, rows % 5, rows, 0)
            start = time.process_time()
            error = np.std(LEARNERS[name].held_out(training)[0] - link.inverse(eta))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{name}, {link.name} link: {time.process_time() - start:.1f} s, a peak of "
                f"{peak:.2f} GB so far, and an error of {error:.3f} where the truth's SD is "
                f"{np.std(link.inverse(eta)):.3f}",
                flush=True,
            )


def weak_codes(rng, n):
    """Of 1,000 codes, 31 confound, with prevalences from 30% down to 1%."""
    has = rng.random((n, 1000), np.float32) < np.minimum(0.3, 3.2 / np.arange(8, 1008) ** 0.95)
    count = has[:, 3:400:13].sum(axis=1)
    return has.T.astype(np.int8), expit(0.7 * count - 1), 0.8 * count


def bowl(rng, n):
    """One of five covariates confounds through its square."""
    x = rng.uniform(-2, 2, (5, n))
    return x, expit(0.4 * x[0] ** 2 - 0.5), 0.4 * x[0] ** 2


def limits(names, replicates=20):
    """The bias, in standard errors, has a Monte Carlo error of about 0.22."""
    for simulate, n, name in itertools.product((weak_codes, bowl), (1000, 5000), names):
        found = []
        for rng in np.random.default_rng(n).spawn(replicates):
            x, chance, mean = simulate(rng, n)
            data = _frames(rng, x, rng.binomial(1, chance), chance, mean)[0]
            fit = cf.TreatmentEffect(study_of(data, name), measure="difference").fit()
            crude = data.groupby("a")["y"].mean().diff()[1]
            found.append((np.array([fit.params.item(), crude]) - EFFECT) / fit.bse.item())
        bias, crude = np.mean(found, axis=0)
        print(
            f"{simulate.__name__}, n = {n:,}, {name}: a bias of {bias:.1f}, from {crude:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    rows = {"forest": (curved, 20), "lasso": (linear, 20), "ensemble": (curved, 25)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parts = parser.parse_args().parts
    if unknown := set(parts) - {*rows, "codes", "limits"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    names = [name for name in parts if name in rows] or list(rows)
    warnings.simplefilter("ignore")
    with threadpool_limits(1), joblib.parallel_config(n_jobs=1):
        if "codes" in parts:
            codes(names)
        elif "limits" in parts:
            limits(names)
        else:
            for name in names:
                compare(name, *rows[name])
