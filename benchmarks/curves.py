"""Pointwise coverage of ROC, calibration and decision curves, on simulated data.

A refusal, or a curve that is left out, counts as a miss.
"""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from running import design_parser, replicated
from scipy.special import expit, logit

import cfstats as cf

NODES, DENSITY = np.polynomial.hermite_e.hermegauss(20)
RATES = (0.02, 0.2, 0.5, 0.8, 0.95)  # of false positives
PLACES = {"1st percentile": 0, "middle": 50, "99th percentile": 99}
FLAGGED = (0.98, 0.5, 0.02)  # the shares of the target at or above each threshold


@dataclass(frozen=True)
class Design:
    title: str
    n: int
    analysis: str
    baseline: float  # the log odds of the outcome under treatment
    confounding: float = 1.0

    def risk(self, x, z):
        return expit(self.baseline + x + 0.5 * z)

    def simulate(self, n, seed):
        rng = np.random.default_rng(seed)
        x, z = rng.normal(size=(2, n))
        s = rng.binomial(1, expit(0.4 * x)) * (self.analysis == "transport")
        a = rng.binomial(1, np.where(s, 0.5, expit(self.confounding * (0.4 * x - 0.3 * z))))
        y = rng.binomial(1, self.risk(x + 0.3 * (1 - a), z))
        g = expit(self.baseline + 0.2 + 0.8 * x)
        return pd.DataFrame({"x": x, "z": z, "s": s, "a": a, "y": y, "g": g})

    def calibration(self, prediction):
        x = (logit(prediction) - self.baseline - 0.2) / 0.8
        return np.average(self.risk(x, NODES), weights=DENSITY)

    @functools.cached_property
    def truths(self):
        """The ROC curve, and some thresholds with their net benefit."""
        target = self.simulate(2_000_000, 0).query("s == 0").sort_values("g", ascending=False)
        risk = self.risk(target.x, target.z).to_numpy()
        roc = [(np.cumsum(w) / w.sum())[::100] for w in (1 - risk, risk)]
        cuts = target.g.quantile(1 - np.array(FLAGGED)).round(3).to_numpy()
        return roc, cuts, [np.mean((target.g >= t) * (risk - t) / (1 - t)) for t in cuts]


DESIGNS = {
    "transport": Design("Transport, 35% risk, n = 2,000", 2000, "transport", -0.6),
    "cohort": Design("Confounded cohort, 15% risk, n = 600", 600, "observational", -2.1, 1.8),
}


def covered(design, seed):
    """Whether each place of each curve holds its true value."""
    trial = "s ~ x" if design.analysis == "transport" else None
    study = cf.Study(design.simulate(design.n, seed), "y ~ x + z", "a ~ x + z", trial)
    roc, cuts, benefits = design.truths
    fit = cf.Performance("g", study, strategy=1, analysis=design.analysis).fit()
    for curve in fit.roc_curve().curves:
        x = curve.points["false_positive_rate"]
        for rate in RATES:
            at = np.argmax(x >= rate)
            yield f"ROC, at {rate:.0%} false positives", curve, at, np.interp(x[at], *roc)
    for curve in fit.calibration_curve().curves:
        for place, at in PLACES.items():
            truth = design.calibration(curve.points["prediction"][at])
            yield f"calibration, at the {place}", curve, at, truth
    for curve in fit.decision_curve(cuts).curves:
        for at, share in enumerate(FLAGGED if curve.labels["model"] == "g" else ()):
            yield f"decision, with {share:.0%} flagged", curve, at, benefits[at]


def replicate(design, seed):
    limits = functools.cache(lambda curve: curve.limits(0.05))
    try:
        with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
            return [
                (place, c.labels["estimator"], limits(c)[0][at] <= truth <= limits(c)[1][at])
                for place, c, at, truth in covered(design, seed)
            ]
    except cf.CfstatsError:
        return []


def run(design, replicates, workers):
    """The percent covered, by place and estimator."""
    assert design.truths  # found once, before the workers start
    found = replicated(functools.partial(replicate, design), range(1, replicates + 1), workers)
    frame = pd.DataFrame([row for rows in found for row in rows], columns=["place", "by", "held"])
    return frame.pivot_table("held", "place", "by", "sum", sort=False) * 100 / replicates


if __name__ == "__main__":
    parser = design_parser(__doc__, DESIGNS)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for name in options.designs:
        cells = run(DESIGNS[name], options.replicates, options.workers)
        print(DESIGNS[name].title, cells.round(1), sep="\n", flush=True)
