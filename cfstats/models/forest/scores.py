"""Doubly robust scores.

Each row has a mass T in the target, and by `dr` in each arm the value

    c = T (mu_1 - mu_0) + w_1 (Y - mu_1) - w_0 (Y - mu_0)

An average effect is sum(c) / sum(T), and a best linear projection regresses c / T on some terms.
With censoring, Y is completed as it is in `dr`.
For the overlap population, whose mass is itself estimated, T = (A - e)^2 and c = (A - e)(Y - m).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...errors import CfstatsError, listing, plural
from ...estimators.equations import Given, dr
from ...estimators.few_clusters import for_both_arms
from ...estimators.grid import answerable
from ...estimators.measures import MEASURES
from ...estimators.positivity import check_positivity, check_weights
from ...estimators.weight import Weight, target_mass
from ...fits.categorical import Chances
from ...inference.contrasts import compare, difference
from ...inference.dual import Quantity, column_of, plus
from ...inference.run import Found, Options
from ...nuisance.augment import OutcomeDesign
from ...nuisance.censoring import check_followed
from ...nuisance.hazards import Hazards
from ...nuisance.passes import estimate
from ...nuisance.propensity import Conditions, Nuisances
from ...sample.effective import effective_size
from ...sample.prepared import Prepared
from ...sample.targets import Target
from .features import Features


@dataclass(frozen=True, eq=False)
class Scores:
    """Out-of-sample fits of e(X), m(X) and each mu_a(X), and the estimates that they give."""

    prepared: Prepared
    analysis: str
    covariates: Features
    outcome: np.ndarray  # completed for any censoring
    propensity: np.ndarray
    mean: np.ndarray
    arm_means: Sequence[np.ndarray]

    def by_arm(
        self, nuisances: Nuisances, target: Target
    ) -> tuple[Quantity, list[Quantity], list[Quantity]]:
        """T, and each arm's part of c and weight w."""
        outcome = self.prepared.outcomes[0].at_start
        if target.is_overlap:
            a, y, seen = self.residuals(nuisances)
            mass, arm = seen * a * a, self.prepared.sample.arm
            own = [seen * np.abs(a) * (arm == level) for level in (0, 1)]
            return mass, [mass * self.mean + w * y for w in own], own
        mass = target_mass(nuisances, target, self.analysis)
        weights = [Weight(nuisances, self.analysis, target, arm, outcome) for arm in (0, 1)]
        needed = column_of(mass) > 0
        for weight in weights:
            self._check_levels(weight, needed)
            check_positivity(weight, needed, True, partial(answerable, self.prepared, Conditions()))
            check_weights(weight)
        own = [weight.value for weight in weights]
        pairs, f = zip(self.arm_means, own, strict=True), completed(nuisances, self.analysis)
        return mass, [dr(Given(mass, w, f, mu)).value for mu, w in pairs], own

    def averages(
        self, target: Target, groups: Sequence[np.ndarray | float], options: Options
    ) -> Found:
        """The average effect within each indicator, as a contrast of the two arms' means."""
        prepared, outcome = self.prepared, self.prepared.outcomes[0]

        def statistic(nuisances: Nuisances) -> list[Quantity]:
            stack, (mass, values, weights) = nuisances.stack, self.by_arm(nuisances, target)
            return [
                stack.sized(
                    stack.ratio(value * rows, mass * rows),
                    partial(
                        effective_size, prepared, outcome, column_of(weight) * rows * outcome.seen
                    ),
                )
                for rows in groups
                for value, weight in zip(values, weights, strict=True)
            ]

        count = 2 * len(groups)
        means, notes = self.estimate(statistic, count, options)
        scales = [MEASURES["mean"].scale(outcome)] * count
        effects = compare(means, scales, [(difference, [i + 1, i]) for i in range(0, count, 2)])
        effects, said = for_both_arms(prepared, effects, self.analysis)
        return effects, notes | said

    def residuals(self, nuisances: Nuisances) -> tuple[np.ndarray, np.ndarray, Quantity]:
        """A - e, Y - m, and the weight for the outcome's being seen."""
        a, y = self.prepared.sample.arm, self.outcome
        return a - self.propensity, y - self.mean, seen_weight(nuisances, self.analysis)

    def estimate(
        self, statistic: Callable[[Nuisances], Sequence[Quantity]], count: int, options: Options
    ) -> Found:
        """The `count` estimates of `statistic` with their errors, and notes for the summary."""
        of = {0: 1 - self.propensity, 1: self.propensity}
        own = Chances(of, {arm: p < 1e-12 for arm, p in of.items()})
        supplied = None if "treatment" in self.prepared.settings.learners else own

        def numbered(nuisances: Nuisances) -> Iterable[tuple[int, Quantity]]:
            return enumerate(statistic(replace(nuisances, supplied=supplied)))

        return estimate(self.prepared, numbered, count, options)

    def _check_levels(self, weight: Weight, needed: np.ndarray) -> None:
        """A forest smooths over a category that one arm lacks, so its propensity cannot tell."""
        for name, codes, levels in self.covariates.groupings():
            lacking = needed & ~np.isin(codes, codes[weight.rows])
            if not lacking.any():
                continue
            problem = (
                f"No outcome under {self.prepared.sample.arms.said(weight.arm)} stands for the "
                f"{plural(int(lacking.sum()), 'row')} with {name} = "
                f"{listing(levels[code] for code in np.unique(codes[lacking]))}."
            )
            if self.prepared.settings.trim is None:
                raise CfstatsError(
                    f"{problem} Leave those rows out, merge or drop the term, or ask about a "
                    'population without them: target="treated", "untreated" or "overlap".'
                )
            weight.nuisances.stack.ledger.warn(f"{problem} The estimate extrapolates to them.")


def seen_weight(nuisances: Nuisances, analysis: str) -> Quantity:
    """observed / P(observed), which is 1 where no outcome is missing."""
    outcome = nuisances.prepared.outcomes[0].at_start
    everyone = Target("all", "everyone", (int(nuisances.prepared.sample.source[0]),))
    return sum(Weight(nuisances, analysis, everyone, arm, outcome).seen for arm in (0, 1))


def completed(nuisances: Nuisances, analysis: str) -> Quantity:
    """Y, or for a time to event what stands for it on every row, censored or not."""
    prepared, outcome = nuisances.prepared, nuisances.prepared.outcomes[0]
    if outcome.follow_up is None:
        return outcome.values
    design = OutcomeDesign(prepared, prepared.settings.outcome, analysis == "observational")
    hazards = Hazards(nuisances, analysis, outcome.follow_up, design)
    for arm in (0, 1):
        check_followed(
            nuisances, prepared.sample.arm == arm, outcome, prepared.sample.arms.label(arm)
        )
    return plus(hazards.completed(arm, outcome) for arm in (0, 1))
