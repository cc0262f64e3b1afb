"""Simulated designs for the coverage of matching. Each has standard normal covariates."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit

import cfstats as cf

TERMS = "x0 + x1 + x2"


@dataclass(frozen=True)
class Design:
    """The logit of the propensity is `level` plus a score with standard deviation `spread`.

    `shape` adds to the outcome's linear predictor what a linear formula lacks, and `effect` adds
    to it under treatment. With `risk`, the outcome is 0/1 and that is its intercept.
    """

    rows: int = 2000
    level: float = -1.0
    spread: float = 1.0
    shape: str = "0"
    effect: str = "0"
    risk: float | None = None
    noise: str = "1"
    outcome: str = TERMS
    sites: int = 0
    clustered: bool = False
    external: bool = False
    options: dict = field(default_factory=dict)

    def draw(self, rng, rows):
        """A frame, and each row's propensity and mean outcome under each arm."""
        x = rng.normal(size=(3, rows))
        site = np.arange(rows) % max(self.sites, 1)
        shared = rng.normal(size=(2, max(self.sites, 1)))[:, site] * (self.sites > 0)
        names = {"x0": x[0], "x1": x[1], "x2": x[2], "u": shared[0], "v": shared[1], "np": np}
        shape, effect, noise = (eval(t, names) for t in (self.shape, self.effect, self.noise))
        chance = expit(self.level + self.spread * (np.array([2, 2, -1]) / 3 @ x))
        a = 1 * (rng.random(rows) < chance)
        base = np.array([0.7, 0.3, 0.4]) @ x + shape
        means = np.array([base, base + effect])
        if self.risk is None:
            y = np.choose(a, means) + noise * rng.normal(size=rows)
        else:
            means = expit(self.risk + means)
            y = 1 * (rng.random(rows) < np.choose(a, means))
        data = pd.DataFrame(x.T).add_prefix("x").assign(site=site, a=a, s=a, y=y)
        return data, chance, means

    def truth(self):
        """The effect in the target, from two million rows."""
        many = replace(self, sites=500_000 * (self.sites > 0))
        _, chance, means = many.draw(np.random.default_rng(0), 2_000_000)
        mass = {"treated": chance, "untreated": 1 - chance, "all": None}
        low, high = np.average(means, 1, mass[self.options.get("target", "treated")])
        return {
            "difference": high - low,
            "ratio": high / low,
            "odds_ratio": high / (1 - high) * (1 - low) / low,
        }[self.options.get("measure", "difference")]

    def fit(self, seed):
        data = self.draw(np.random.default_rng([1, seed]), self.rows)[0]
        formulas = ("a ~ 1", f"s ~ {TERMS}") if self.external else (f"a ~ {TERMS}",)
        cluster = "site" if self.clustered else None
        study = cf.Study(data, f"y ~ {self.outcome}", *formulas, cluster=cluster)
        return cf.Matching(study, **self.options).fit()

    def measure(self, replicates):
        """Bias, SD and mean SE, which are of the log for a ratio, and coverage."""
        found, truth = [], self.truth()
        for seed in range(replicates):
            with warnings.catch_warnings(action="ignore"), suppress(cf.CfstatsError):
                fit = self.fit(seed)
                found.append([fit.params.iloc[0], fit.bse.iloc[0], *fit.conf_int().iloc[0]])
        estimate, error, low, high = np.transpose(found)
        covered = np.sum((low <= truth) & (truth <= high)) / replicates
        if "measure" in self.options:
            kept = (estimate > 0) & np.isfinite(estimate)
            estimate, error = np.log(estimate[kept]), error[kept] / estimate[kept]
            truth = np.log(truth)
        return estimate.mean() - truth, estimate.std(), error.mean(), covered


def design(level=-1.0, **given):
    """A design, from its own fields and the options of `Matching`."""
    own = {k: given.pop(k) for k in list(given) if k in Design.__dataclass_fields__}
    return Design(level=level, **own, options=given)


CURVED = "0.5 * x0**2 + 0.5 * x0 * x1"
DESIGNS = {
    "30% treated": design(),
    "44% treated": design(-0.3),
    "caliper 0.2": design(caliper=0.2),
    "good balance": design(-2, spread=0.3),
    "outcome curved, formula linear": design(shape=CURVED),
    "outcome formula lacks two confounders": design(outcome="x1"),
    "no replacement, 30% treated": design(replace=False),
    "no replacement, 44% treated": design(-0.3, replace=False),
    "no replacement, caliper 0.2": design(replace=False, caliper=0.2),
    "65% treated": design(0.75),
    "3% treated": design(-4),
    "effect varies": design(effect="1 + x0", noise="np.exp(0.3 * x1)"),
    "80 rows": design(rows=80),
    "30 rows": design(-0.5, rows=30),
    "1:3, everyone": design(effect="1 + x0", ratio=3, target="all", rows=1000),
    "the untreated": design(effect="1 + x0", target="untreated", rows=1000),
    "optimal": design(method="optimal", rows=400),
    "Mahalanobis": design(distance="mahalanobis", rows=1000),
    "exact on 10 sites that differ": design(sites=10, shape="2 * u", exact="site", rows=1000),
    "30 clusters": design(sites=30, clustered=True, shape="u", effect="0.5 * v", rows=1000),
    "12 clusters, exact": design(
        sites=12, clustered=True, shape="u", effect="0.5 * v", exact="site", rows=600
    ),
    "external controls": design(-2.5, external=True, effect="x0", rows=1000),
    "30% risk": design(risk=-1, effect="0.5", rows=1000),
    "30% risk, ratio": design(risk=-1, effect="0.5", measure="ratio", rows=1000),
    "30% risk, odds ratio, no replacement": design(
        risk=-1, effect="0.5", measure="odds_ratio", replace=False, rows=1000
    ),
    "2% risk": design(risk=-4.3),
    "2% risk, ratio": design(risk=-4.3, measure="ratio"),
    "2% risk, 3% treated": design(-4, risk=-4.3),
    "2% risk, 3% treated, ratio": design(-4, risk=-4.3, measure="ratio"),
    "2% risk, no replacement": design(risk=-4.3, replace=False),
    "5% risk, half treated, 400 rows": design(0, risk=-3.3, rows=400),
    "30% risk, 80 rows": design(risk=-1, rows=80),
    "half treated, outcome stepped, formula linear": design(0, shape="1.0 * (x0 > 0.5) * (x2 > 0)"),
    "75% treated, 500 rows": design(1.3, rows=500, effect="1 - 0.5 * x1"),
    "strong confounding": design(spread=1.5, rows=1000),
    "1.5% treated, 1:4, Mahalanobis": design(-4.7, ratio=4, distance="mahalanobis", effect="x2"),
    "15% risk, everyone, ratio": design(risk=-2, effect="-0.5", target="all", measure="ratio"),
    "15% risk, 25 clusters": design(risk=-2, sites=25, clustered=True, shape="0.5 * u", rows=1000),
}
