"""Bias and coverage of risks, hazard ratios and bands, on simulated cohorts.

    python benchmarks/survival_coverage.py --replicates 1000 --bands 600 --only crossing

The truth comes from a million people's times under both arms. A refusal counts as a miss.
"""

import argparse
import contextlib
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special

import cfstats as cf

HORIZON, RIGHT, WRONG = 4, "x + I(x**2) + z", "x + z"
REJECTED = "proportional hazards rejected, where tested"
GRID = np.linspace(0, HORIZON, 801)


@dataclass(frozen=True)
class Design:
    """Weibull hazards. The event, the treatment and the loss all depend on x, x^2 and z."""

    loss: float  # the scale of the time to loss
    rows: int = 1000
    shapes: tuple = (1.0, 1.0)
    scale: float = 9.0
    treated: float = -0.5
    period: float = 0.0  # to which times are rounded up
    competing: bool = False
    outcome: str = RIGHT
    weights: str = RIGHT

    def world(self, rng, n):
        x, z = rng.uniform(-1.6, 1.6, n), rng.binomial(1, 0.4, n)
        a = rng.binomial(1, special.expit(self.treated + 0.4 * x + 0.5 * x * x - 0.4 * z))
        e, power = np.exp(0.3 * x + 0.5 * x * x + 0.4 * z - 0.6), 1 / np.array(self.shapes)[:, None]
        times = self.scale * (rng.exponential(size=n) / e / [[1], [0.7]]) ** power
        other = (
            14 * rng.exponential(size=n) / np.exp(0.4 * z - 0.2 * x) if self.competing else np.inf
        )
        lost = self.loss * rng.exponential(size=n) / np.exp(0.2 * x + 0.3 * x * x + 0.2 * a - 0.4)
        cause, times = np.where(times < other, 1, 2), np.minimum(times, other)
        if self.period:
            times, lost = (np.ceil(each / self.period) * self.period for each in (times, lost))
        own, why = np.where(a, *times[::-1]), np.where(a, *cause[::-1])
        seen = {"t": np.minimum(own, lost), "d": why * (own <= lost)}
        return pd.DataFrame({"x": x, "z": z, "a": a} | seen), times, cause

    def study(self, seed):
        data = self.world(np.random.default_rng([1, seed]), self.rows)[0]
        settings = {"observed": f"~ {self.weights}", "horizon": HORIZON, "cause": 1}
        return cf.Study(data, f"Surv(t, d) ~ {self.outcome}", f"a ~ {self.weights}", **settings)

    def truth(self):
        """The share censored, each arm's risk on `GRID`, and each measure."""
        data, times, cause = self.world(np.random.default_rng(0), 1_000_000)

        def share(times):
            return np.searchsorted(np.sort(times), GRID + 1e-9) / times.size

        risks = np.array(
            [share(np.where(c == 1, t, np.inf)) for t, c in zip(times, cause, strict=True)]
        )
        staying = []  # each arm's reverse Kaplan-Meier curve, by which the weights are stabilized
        for _, arm in data.groupby("a"):
            lost = np.diff(share(arm.t.where(arm.d == 0, np.inf)))
            staying.append(np.cumprod(np.r_[1, 1 - lost / (1 - share(arm.t)[1:] + lost)])[:-1])
        events = np.diff(risks) * staying
        at_risk = np.array([1 - share(t)[:-1] for t in times]) * staying
        at_risk = at_risk[:, None] - events[:, None] * (np.arange(50)[:, None] + 0.5) / 50  # Efron

        def score(ratio):
            expected = np.mean(ratio * at_risk[1] / (at_risk[0] + ratio * at_risk[1]), axis=0)
            return events[1].sum() - events.sum(axis=0) @ expected

        free = np.minimum(np.where(cause == 1, times, np.inf), HORIZON).mean(axis=1)
        values = {"difference": np.diff(risks[:, -1])[0], "rmst_difference": np.diff(free)[0]}
        censored = np.mean((data.d == 0) & (data.t < HORIZON))
        return censored, risks, values | {"hazard_ratio": optimize.brentq(score, 0.01, 100)}


DESIGNS = {
    "light censoring": Design(loss=10),
    "heavy censoring": Design(loss=2.6),
    "crossing hazards": Design(loss=10, shapes=(0.7, 1.8), scale=5),
    "heavy ties (8 times)": Design(loss=9, period=0.5, scale=6),
    "competing events": Design(loss=8, competing=True),
    "rare event and treatment": Design(loss=10, scale=60, treated=-2.5),
    "outcome model wrong": Design(loss=6, rows=2000, outcome=WRONG),
    "weight models wrong": Design(loss=6, rows=2000, weights=WRONG),
}


def replicate(design, seed, risks, values, with_bands):
    found = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cf.CfstatsWarning)
        try:
            estimators = ["om", "ipw", "dr", "tmle"]
            model = cf.TreatmentEffect(
                study := design.study(seed), measure=list(values), estimator=estimators
            )
            for row in (fit := model.fit()).summary_frame().itertuples():
                truth, scale = (
                    values[row.measure],
                    np.log if row.measure == "hazard_ratio" else float,
                )
                with np.errstate(divide="ignore"):
                    error = scale(row.estimate) - scale(truth)
                found[row.measure, row.estimator] = row.lower <= truth <= row.upper, error
            with contextlib.suppress(cf.CfstatsError):  # of too few events
                found[REJECTED, "ipw"] = fit.test_proportional_hazards().pvalue < 0.05, np.nan
            if with_bands:
                ipw, dr = (cf.TreatmentEffect(study, estimator=e).fit() for e in ("ipw", "dr"))
                truths = {0: risks[0], 1: risks[1], "1 vs 0": risks[1] - risks[0]}
                curves = ipw.risk_curve(), dr.risk_curve(), dr.risk_curve(measure="difference")
                bands = [curve.confidence_band() for curve in curves]
                for (estimator, arm), own in pd.concat(bands).groupby(["estimator", "strategy"]):
                    truth = np.interp(own["horizon"], GRID, truths[arm])
                    holds = np.all((own["lower"] <= truth) & (truth <= own["upper"]))
                    found[f"band of {arm}", estimator] = holds, np.nan
        except cf.CfstatsError:
            pass
    return found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--bands", type=int, default=600)
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    for name, design in DESIGNS.items():
        if given.only not in name:
            continue
        censored, risks, values = design.truth()
        jobs = (
            delayed(replicate)(design, i, risks, values, i < given.bands)
            for i in range(given.replicates)
        )
        runs, lines = Parallel(-1)(jobs), {}
        print(f"{name}, {censored:.0%} censored: coverage (bias in standard deviations)")
        for key in dict.fromkeys(key for run in runs for key in run):
            holds, errors = np.transpose([run[key] for run in runs if key in run])
            tried = min(given.bands, given.replicates) if "band" in key[0] else given.replicates
            tried = len(holds) if key[0] == REJECTED else tried
            name = f"{len(holds)} tests" if key[0] == REJECTED else key[1]
            errors = errors[np.isfinite(errors)]
            bias = f" ({errors.mean() / errors.std():.2f})" if len(errors) else ""
            lines.setdefault(key[0], []).append(f"{name} {100 * holds.sum() / tried:.1f}{bias}")
        print(
            *(f"  {measure}: {', '.join(own)}" for measure, own in lines.items()),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
