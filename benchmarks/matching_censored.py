"""Simulated designs for the coverage of matching with a censored outcome.

Times rise with a linear score plus noise. Among the treated they are exponential, with rate 1 if
untreated and `RATIO` if treated, so the true risks and hazard ratio are known.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from matching_designs import TERMS, Design
from scipy.optimize import brentq

import cfstats as cf

RATIO, HORIZON, ROWS = 0.7, 0.6, 1000
TRUTH = np.array([np.exp(-HORIZON) - np.exp(-RATIO * HORIZON), np.log(RATIO)])


@cache
def scores_of_the_treated():
    data = Design().draw(np.random.default_rng(0), 2_000_000)[0]
    return np.sort(data.y[data.a == 1].to_numpy())


@dataclass(frozen=True)
class Censored:
    """A `share` is censored before the horizon, with a log hazard of `slope` times x0."""

    share: float
    slope: float = 0.0
    options: dict = field(default_factory=dict)

    def times(self, rng, rows):
        """A frame, each row's time to the event, and its time to censoring at a rate of 1."""
        data, scores = Design().draw(rng, rows)[0], scores_of_the_treated()
        free = (np.searchsorted(scores, data.y) + 0.5) / (len(scores) + 1)
        lost = rng.exponential(size=rows) * np.exp(-self.slope * data.x0)
        return data, -np.log(free) / RATIO**data.a, lost

    @cached_property
    def rate(self):
        _, time, lost = self.times(np.random.default_rng(0), 200_000)
        end = np.minimum(time, HORIZON)
        return brentq(lambda rate: np.mean(lost / rate < end) - self.share, 0.01, 100)

    def fit(self, seed):
        data, time, lost = self.times(np.random.default_rng([1, seed]), ROWS)
        data = data.assign(time=np.minimum(time, lost / self.rate), event=time < lost / self.rate)
        study = cf.Study(data, f"Surv(time, event) ~ {TERMS}", f"a ~ {TERMS}", horizon=HORIZON)
        return cf.Matching(study, measure=["difference", "hazard_ratio"], **self.options).fit()

    def measure(self, replicates):
        """Bias, SD, mean SE and coverage, of the risk difference and of the log hazard ratio."""
        found = []
        for seed in range(replicates):
            with warnings.catch_warnings(action="ignore"), suppress(cf.CfstatsError):
                fit = self.fit(seed)
                own = np.column_stack([fit.params, fit.bse, fit.conf_int()])
                own[1] = np.log(own[1, 0]), own[1, 1] / own[1, 0], *np.log(own[1, 2:])
                found.append(own)
        estimate, error, low, high = np.transpose(found, (2, 0, 1))
        covered = np.sum((low <= TRUTH) & (high >= TRUTH), axis=0) / replicates
        return zip(estimate.mean(0) - TRUTH, estimate.std(0), error.mean(0), covered, strict=True)


CENSORED = {
    "30% censored": Censored(0.3),
    "65% censored": Censored(0.65),
    "30% censored by a confounder": Censored(0.3, 0.5),
    "65% censored by a confounder": Censored(0.65, 0.3),
    "no replacement, 30% censored by a confounder": Censored(0.3, 0.5, {"replace": False}),
    "no replacement, 65% censored": Censored(0.65, options={"replace": False}),
    "no correction, 30% censored by a confounder": Censored(0.3, 0.5, {"adjust": False}),
}
