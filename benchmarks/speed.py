"""The core jobs beside their peers: python benchmarks/speed.py [table] [effect] [imports]

Our times run from the DataFrame to the estimates and their errors. Each job checks that the
answers agree.
"""

import compileall
import subprocess
import sys

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from delicatessen import MEstimator
from delicatessen.estimating_equations import ee_aipw
from timing import best_time, peer_time, report, two_sources

import cfstats as cf


def brier_table(x, s, a, y, g):
    """The 18 Brier scores from statsmodels fits, in the order of cfstats."""

    def chance(response, rows):
        return sm.Logit(response[rows], x[rows]).fit(disp=0).predict(x)

    everyone, target = np.ones(len(x), dtype=bool), s == 0
    p, e0, e1 = chance(s, everyone), chance(a, target), chance(a, ~target)
    loss, scores = (y - g) ** 2, []
    for arm in (0, 1):
        q0, q1 = (1 - p) * (e0 if arm else 1 - e0), p * (e1 if arm else 1 - e1)
        for rows, q in ((target, q0), (~target, q1), (everyone, q0 + q1)):
            used = rows & (a == arm)
            mu, w = chance(y, used), used * (1 - p) / q
            h = mu * (1 - g) ** 2 + (1 - mu) * g**2
            om = h[target].mean()
            scores += [om, w @ loss / w.sum(), om + w @ (loss - h) / target.sum()]
    return scores


def table():
    for terms, target in ((6, 18), (20, 12)):
        data, right = two_sources(1686, terms)
        arrays = [sm.add_constant(data.filter(like="x")).to_numpy()]
        arrays += [data[column].to_numpy() for column in ("s", "a", "y", "risk")]
        sources = [np.flatnonzero(data["s"] == s) for s in (0, 1)]

        def loop(arrays=arrays, sources=sources):
            rng, scores = np.random.default_rng(0), []
            for _ in range(500):
                rows = np.concatenate([rng.choice(rows, len(rows)) for rows in sources])
                scores.append(brier_table(*(array[rows] for array in arrays)))
            return brier_table(*arrays), np.std(scores, axis=0, ddof=1)

        def ours(data=data, right=right):
            study = cf.Study(data, f"y ~ {right}", f"a ~ {right}", f"s ~ {right}")
            fit = cf.Performance("risk", study).fit("bootstrap", n_boot=500, seed=0)
            return fit.params, fit.bse

        (theirs, expected), (time, found) = peer_time(loop, 2), best_time(ours, 9)
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)
        np.testing.assert_allclose(found[1], expected[1], rtol=0.2)  # other resamples
        report(f"18 Brier scores, 500 bootstrap refits, {terms} terms", time, theirs, target)


def effect():
    for n, target, repeats in ((2000, 8, 20), (200_000, 60, 1)):
        data, right = two_sources(n, 10)

        def stacked(data=data):
            x, a, y = sm.add_constant(data.filter(like="x")).to_numpy(), data["a"], data["y"]
            under = [np.hstack([x * arm, x * (1 - arm)]) for arm in (a.to_numpy()[:, None], 1, 0)]
            start = [0, 0.5, 0.5, *np.zeros(3 * x.shape[1])]
            fit = MEstimator(lambda theta: ee_aipw(theta, y, a, x, *under), init=start)
            fit.estimate()
            return fit.theta[0], np.sqrt(fit.variance[0, 0])

        def three_fits(data=data, right=right):
            smf.logit(f"a ~ {right}", data).fit(disp=0)
            for arm in (0, 1):
                smf.logit(f"y ~ {right}", data[data["a"] == arm]).fit(disp=0)

        def ours(cov_type="corrected", data=data, right=right):
            study = cf.Study(data, f"y ~ {right}", f"a ~ {right}")
            fit = cf.TreatmentEffect(study, estimator="dr").fit(cov_type)
            return fit.params.iloc[0], fit.bse.iloc[0]

        (theirs, expected), (time, _) = peer_time(stacked, repeats), best_time(ours, 20)
        np.testing.assert_allclose(ours("HC0"), expected, rtol=1e-4)
        report(f"doubly robust effect, n = {n:,}, beside delicatessen", time, theirs, target)
        if n > 2000:
            report("  beside three smf.logit fits", time, peer_time(three_fits)[0], 1.5)


def imports():
    compileall.compile_dir(cf.__path__[0], quiet=1)  # as pip does when it installs

    def run(statement):
        return best_time(lambda: subprocess.run([sys.executable, "-c", statement], check=True))[0]

    ours, base = run("import cfstats"), run("import pandas, formulaic, scipy.linalg")
    print(f"import cfstats: {ours / base:.2f} times its dependencies' (limit 1.5)")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["table", "effect", "imports"]:
        {"table": table, "effect": effect, "imports": imports}[name]()
