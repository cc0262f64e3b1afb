"""Penalties and updates of a tailored model, on simulated data with a known truth.

slopes    the calibration slope and the error of the risks under no treatment, in 20,000 new people
coverage  of the intervals of update(), for its coefficients and for a prediction
times     of a fit with its tuning, beside R's cv.glmnet
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy.random import default_rng
from scipy.special import expit, logit
from survival import in_r
from timing import best_time

import cfstats as cf


@dataclass(frozen=True)
class Design:
    """Correlated normal predictors, of which the first three confound."""

    words: str
    n: int
    slopes: tuple[float, ...]
    intercept: float
    confounding: float = 0.4
    correlation: float = 0.2
    censored: bool = False

    @property
    def terms(self):
        return " + ".join(f"x{j}" for j in range(len(self.slopes)))

    def draw(self, rng, n, shift=0.0, scale=1.0):
        """`risk` is that under no treatment, by time 1 if there is censoring."""
        own, shared = rng.normal(size=(n, len(self.slopes))), rng.normal(size=(n, 1))
        x = np.sqrt(1 - self.correlation) * own + np.sqrt(self.correlation) * shared
        linear = self.intercept + shift + scale * x @ self.slopes
        a = rng.binomial(1, expit(self.confounding * x[:, :3].sum(axis=1) - 0.3))
        data = pd.DataFrame(x).add_prefix("x").assign(a=a)
        if not self.censored:
            return data.assign(y=rng.binomial(1, expit(linear - 0.5 * a)), risk=expit(linear))
        event, lost = rng.exponential(np.exp([0.5 * a - linear, 1 - 0.3 * x[:, 0]]))
        risk = -np.expm1(-np.exp(linear))
        return data.assign(time=np.minimum(event, lost), y=1 * (event < lost), risk=risk)

    def study(self, data):
        left, more = ("Surv(time, y)", {"horizon": 1}) if self.censored else ("y", {})
        return cf.Study(data, f"{left} ~ {self.terms}", "a ~ x0 + x1 + x2", **more)


FEW_STRONG = (0.5, 0.4, -0.3, 0.3, 0.2, 0.1) + (0.0,) * 6
DESIGNS = [
    Design("30% risk, 12 terms, n = 400", 400, FEW_STRONG, -1.0),
    Design("5% risk, 12 terms, n = 1,200", 1200, FEW_STRONG, -3.3),
    Design(
        "censored, strong confounding, 16 correlated terms, n = 600",
        600,
        (0.15, -0.1, 0.1, 0.05) * 4,
        -1.2,
        confounding=0.6,
        correlation=0.5,
        censored=True,
    ),
    Design("45% risk, 20 weak terms, n = 800", 800, (0.2, -0.15, 0.1, -0.05) * 5, -0.2, 0.7, 0.0),
]


def line(linear, risk, slope=True):
    """The intercept, and the slope if it is wanted, of the true risks on a linear predictor."""
    x, offset = (sm.add_constant(linear), None) if slope else (np.ones(len(risk)), linear)
    return np.asarray(sm.GLM(risk, x, sm.families.Binomial(), offset=offset).fit().params)


def slopes(replicates):
    print("| Design | Estimator | Penalty | Median slope | Median distance from 1 | RMSE of risk |")
    for number, design in enumerate(DESIGNS):
        test, rows = design.draw(default_rng([number, 0]), 20_000), []
        x, risk = sm.add_constant(test.filter(regex="^x").to_numpy()), test.risk.to_numpy()
        for seed in range(replicates):
            study = design.study(design.draw(default_rng([number, 1, seed]), design.n))
            for estimator in ("om", "dr"):
                for penalty in (None, "ridge", "lasso", "firth"):
                    asked = {"strategy": 0, "estimator": estimator, "penalty": penalty}
                    try:
                        beta = cf.TailoredModel(design.terms, study, **asked).fit().params
                    except cf.CfstatsError:
                        rows.append((estimator, str(penalty), np.nan, np.nan))
                        continue
                    linear = x @ beta.to_numpy()
                    slope = line(linear[:4000], risk[:4000])[1] if np.ptp(linear) else np.inf
                    rows.append(
                        (estimator, str(penalty), slope, np.mean((expit(linear) - risk) ** 2))
                    )
        found = pd.DataFrame(rows, columns=["estimator", "penalty", "slope", "error"])
        for (estimator, penalty), own in found.groupby(["estimator", "penalty"], sort=False):
            refused = f" {own.slope.isna().sum()} refused" * bool(own.slope.isna().any())
            print(
                f"| {design.words} | {estimator} | {penalty} | {own.slope.median():.2f} | "
                f"{(own.slope - 1).abs().median():.2f} | {own.error.mean() ** 0.5:.3f} |{refused}"
            )


def coverage(replicates):
    """One ridge model is updated in many samples of a population with other risks."""
    print("| Design | Estimator | Intercept alone | Intercept | Slope | Prediction |")
    for number, design in enumerate(DESIGNS):
        old = design.study(design.draw(default_rng([number, 2]), design.n))
        model = cf.TailoredModel(design.terms, old, strategy=0, penalty="ridge").fit()
        everyone = design.draw(default_rng([number, 3]), 500_000, shift=0.4, scale=0.8)
        linear, risk = logit(model.predict(everyone)).to_numpy(), everyone.risk.to_numpy()
        patient, (a, b) = everyone.iloc[[np.argsort(linear)[400_000]]], line(linear, risk)
        predicted = expit(a + b * logit(model.predict(patient).item()))
        truth = np.r_[line(linear, risk, slope=False), a, b, predicted]
        covered = {estimator: np.zeros(4) for estimator in ("om", "ipw", "dr")}
        for seed in range(replicates):
            data = design.draw(default_rng([number, 4, seed]), design.n, shift=0.4, scale=0.8)
            study = design.study(data)
            for estimator, count in covered.items():
                try:
                    fits = [
                        model.update(study, m, estimator=estimator) for m in ("intercept", "slope")
                    ]
                except cf.CfstatsError:  # which counts as a miss
                    continue
                parts = [*fits, fits[1].get_prediction(patient)]
                limits = pd.concat(part.summary_frame() for part in parts)
                count += ((limits.lower <= truth) & (truth <= limits.upper)).to_numpy()
        for estimator, count in covered.items():
            shares = " | ".join(f"{100 * each / replicates:.1f}" for each in count)
            print(f"| {design.words} | {estimator} | {shares} |")


def times(_):
    """Both fit the propensity, weight the untreated, and tune by ten folds of their own."""
    for n, terms in ((1000, 12), (2000, 60), (50_000, 12)):
        design = Design("", n, FEW_STRONG + (0.0,) * (terms - 12), -1.0)
        data = design.draw(default_rng(n), n)
        x = sm.add_constant(data.filter(regex="^x").to_numpy())
        for alpha, penalty in enumerate(("ridge", "lasso")):

            def job(design=design, data=data, penalty=penalty):
                asked = {"strategy": 0, "estimator": "ipw", "penalty": penalty}
                return cf.TailoredModel(design.terms, design.study(data), **asked).fit()

            peer = f"""set.seed(1); u <- d$a == 0; x <- as.matrix(d[seq({terms})])
            w <- 1 / (1 - fitted(glm(a ~ x0 + x1 + x2, binomial, d)))
            fit <- cv.glmnet(x[u, ], d$y[u], w[u], family = "binomial", alpha = {alpha})
            as.vector(coef(fit, s = "lambda.min"))"""
            theirs, beta = in_r(data, peer, library="library(glmnet)", repeats=3)
            ours, fit = best_time(job, 3)
            errors = [np.mean((expit(x @ b) - data.risk) ** 2) ** 0.5 for b in (fit.params, beta)]
            print(
                f"{penalty}, n = {n:,}, {terms} terms: {1000 * ours:,.0f} ms against "
                f"{1000 * theirs:,.0f} ms, {theirs / ours:.1f}x. The RMSE of the risks is "
                "{:.4f} against {:.4f}.".format(*errors)
            )


if __name__ == "__main__":
    parts = {"slopes": (slopes, 200), "coverage": (coverage, 1000), "times": (times, 0)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--replicates", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cf.CfstatsWarning)
    run, default = parts[arguments.part]
    run(arguments.replicates or default)
