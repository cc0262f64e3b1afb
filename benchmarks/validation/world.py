"""A simulated trial and cohort, and its true values, found without cfstats."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import norm

TERMS = "x1 + x2 + x3 + x4"
POPULATION = 2_000_000


@dataclass(frozen=True)
class World:
    """Four covariates. The source, the cohort's treatment and the outcome depend on them."""

    baseline: float = -0.6  # the log odds of the outcome
    confounding: float = 1.0  # multiplies the cohort's log odds of treatment
    continuous: bool = False

    @property
    def threshold(self):
        return round(float(expit(self.baseline - 0.5)), 3)

    def covariates(self, rng, n):
        x1, x2, x4 = rng.standard_normal((3, n))
        x3 = rng.integers(2, size=n)
        s = rng.random(n) < expit(0.4 * x1 - 0.3 * x3)
        e = np.where(s, 0.5, expit(self.confounding * (0.5 * x1 - 0.4 * x2 + 0.3 * x3 - 0.15)))
        eta = self.baseline + 0.7 * x1 + 0.5 * x2 - 0.4 * x3 + 0.6 * x4
        g = self.baseline - 0.5 + 0.6 * x2 + 0.6 * x4
        mean = (lambda v: v + 5) if self.continuous else expit
        columns = {"x1": x1, "x2": x2, "x3": x3, "x4": x4, "s": 1 * s, "e": e, "eta": eta}
        return pd.DataFrame(columns | {"g": mean(g), "mu0": mean(eta), "mu1": mean(eta - 0.5)})

    def outcome(self, rng, mu):
        return mu + rng.standard_normal(len(mu)) if self.continuous else rng.binomial(1, mu)

    def __call__(self, rng, n):
        d = self.covariates(rng, n)
        d["a"] = rng.binomial(1, d["e"])
        d["y"] = self.outcome(rng, np.where(d["a"], d["mu1"], d["mu0"]))
        return d

    def regression(self, values, x, offset=None):
        family = sm.families.Gaussian() if self.continuous else sm.families.Binomial()
        return np.asarray(sm.GLM(values, x, family, offset=offset).fit().params)

    @functools.cache  # noqa: B019
    def truths(self):
        """Effects, and the metrics and tailored model under treatment, in the cohort."""
        everyone = self.covariates(np.random.default_rng(0), POPULATION)
        d, trial = everyone.query("s == 0"), everyone.query("s == 1")
        mu, g, ones = d["mu1"].to_numpy(), d["g"].to_numpy(), np.ones(len(d))
        one, zero, link = mu.mean(), d["mu0"].mean(), (lambda v: v) if self.continuous else logit
        mse = np.mean((mu - g) ** 2 + (1 if self.continuous else mu * (1 - mu)))
        found = contrasts(one, zero) | {"mse": mse, "brier": mse, "rmse": np.sqrt(mse)}
        found["r2"] = 1 - mse / (mu.var() + 1 if self.continuous else one * (1 - one))
        found["oe_ratio"] = one / g.mean()
        found["calibration_intercept"] = self.regression(mu, ones, link(g))[0]
        found["calibration_slope"] = self.regression(mu, np.c_[ones, link(g)])[1]
        found["Intercept"], found["x2"] = self.regression(mu, np.c_[ones, d["x2"]])
        found["a"] = link(one) - link(zero)
        found["trial"] = np.mean(trial["mu1"] - trial["mu0"])
        if self.continuous:
            gap = mu - g
            return found | {"mae": np.mean(2 * norm.pdf(gap) + gap * (2 * norm.cdf(gap) - 1))}
        flag, order, odds = (
            g >= self.threshold,
            np.argsort(g),
            self.threshold / (1 - self.threshold),
        )
        below = np.cumsum(1 - mu[order]) / np.sum(1 - mu)
        return found | {
            "scaled_brier": found["r2"],
            "mae": np.mean(mu * (1 - g) + (1 - mu) * g),
            "log_loss": -np.mean(mu * np.log(g) + (1 - mu) * np.log(1 - g)),
            "auc": np.average(below, weights=mu[order]),
            "sensitivity": np.average(flag, weights=mu),
            "specificity": np.average(~flag, weights=1 - mu),
            "ppv": mu[flag].mean(),
            "npv": 1 - mu[~flag].mean(),
            "net_benefit": np.mean(flag * (mu - odds * (1 - mu))),
        }


def contrasts(one, zero):
    odds = one / (1 - one) / (zero / (1 - zero))
    return {"mean": one, "difference": one - zero, "ratio": one / zero, "odds_ratio": odds}
