"""A score interval for a binary treatment's effect when an arm has few events.

The sandwich takes each arm's variance from its own events, so an arm with none seems to be known
exactly. The estimate is nearly a difference of the arms' means m_a, with weights |v| and effective
sizes n_a. So a value t is tested by

    (theta - t)^2 / (c [var(mu_1) / n_1 + var(mu_0) / n_0])

where the mu_a are the likeliest means whose difference is m_1 - m_0 + t - theta, as in Miettinen
and Nurminen's interval. c is the sandwich over that sum at t = theta, and at least 1. It allows
for clusters and for counts that are overdispersed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy import special

from ...inference.estimates import Estimates
from ...inference.intervals import critical_value, two_sided
from ...inference.links import IDENTITY, LOGIT, Link
from ...sample.effective import kish_size
from ...sample.prepared import Prepared

FEW = 20  # events in an arm, at its effective size
NOTE = (
    f"An arm has fewer than {FEW} events at its effective size, so the interval and the P value "
    "are from a score test, which takes the arms' variances under each value tested."
)


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """The test of each value of the effect."""

    theta: float
    means: np.ndarray
    sizes: np.ndarray
    link: Link
    dof: float
    inflation: float = 1.0

    def variance(self, value: float) -> float:
        """Of the estimate, if the effect were `value`."""
        top, events = self.link.bounds[1], self.means * self.sizes
        gap = np.clip(self.means[1] - self.means[0] + value - self.theta, -top, top)
        above = np.maximum([-gap, gap], 0)  # each arm's mean, less the lower of the two

        def deviance(lower: float) -> float:
            mu = lower + above
            rest = -self.sizes * mu
            if self.link is LOGIT:
                rest = special.xlog1py(self.sizes - events, -np.minimum(mu, 1))
            return -float(np.sum(special.xlogy(events, mu) + rest))

        most = min(self.means.max(), top - abs(gap))
        lower = scipy.optimize.fminbound(deviance, 0, most, xtol=1e-12) if most > 0 else 0.0
        return self.inflation * float(np.sum(self.link.slope(lower + above) / self.sizes))

    def statistic(self, value: float) -> float:
        return abs(self.theta - value) / np.sqrt(max(self.variance(value), 1e-100))

    def pvalue(self, null: float) -> float:
        return float(two_sided(self.statistic(null), self.dof))

    def interval(self, alpha: float) -> tuple[float, float]:
        critical = float(critical_value(alpha, self.dof))

        def excess(distance: float, side: int) -> float:
            return self.statistic(self.theta + side * distance) - critical

        limits = []
        for side in (-1, 1):
            reach = 1 / self.sizes.sum()
            while excess(reach, side) < 0:
                reach *= 2
            limits.append(self.theta + side * scipy.optimize.brentq(excess, 0, reach, (side,)))
        return limits[0], limits[1]


def score_test(prepared: Prepared, residual: np.ndarray, estimates: Estimates) -> ScoreTest | None:
    """The test, given the treatment's `residual`, or None where Wald's serves."""
    sample, outcome = prepared.sample, prepared.outcomes[0]
    if outcome.link is IDENTITY or sample.dose is not None or np.isnan(estimates.errors[0]):
        return None
    weights = [np.abs(residual) * sample.weights * (sample.arm == arm) for arm in (0, 1)]
    means = np.array([np.average(outcome.values, weights=w) for w in weights])
    sizes = np.array([kish_size(w) for w in weights])
    if (sizes * np.minimum(means, outcome.link.bounds[1] - means)).min() >= FEW:
        return None
    dof = estimates.method.dof if estimates.given_dof is None else estimates.given_dof[0]
    test = ScoreTest(float(estimates.values[0]), means, sizes, outcome.link, dof)
    plain = float(np.sum(outcome.link.slope(means) / sizes))
    return replace(test, inflation=max(estimates.errors[0] ** 2 / plain, 1) if plain else 1)
