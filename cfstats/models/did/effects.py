"""Callaway and Sant'Anna's effect for one cohort in one period.

With T marking the cohort, C its controls, and dY the change in outcome since the base period,

    ATT = sum of (T - C a) dY / sum of T

The weight a makes the controls stand for the cohort. With p(X) the propensity to be in it:

    ipw    a = k p / (1 - p)              k solves  sum of (T - C a) = 0
    om     a = x' b                       b solves  sum of x (T - C a) = 0
    dr     a = k p / (1 - p) + x' b       k as in ipw, and then b as in om

Weighting by x' b is the same as regressing dY on x among the controls and averaging the
predictions over the cohort, so `dr` is Sant'Anna and Zhao's estimator. In this form no fit
involves the outcome, and one set of fits serves every period that has the same controls.

Repeated cross-sections have no dY. There each period's rows are weighted to stand for the
cohort's rows of both periods, and the base period enters with a minus sign.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ...inference.dual import Quantity, value_of
from ...inference.influence import LEAST_ROOM, Sandwich, Units, influence_of
from ...inference.links import IDENTITY
from ...inference.matrix import pick
from ...inference.regression import Block, regress
from ...inference.stack import Stack
from .comparisons import Comparison, Plan
from .overlap import CohortOverlap
from .panel import Panel


class Contrast:
    """The weights of one comparison, within a stack that holds only its records."""

    def __init__(self, stack: Stack, panel: Panel, comparison: Comparison, estimator: str) -> None:
        self.stack, self.panel, self.comparison = stack, panel, comparison
        self.design = panel.design(comparison.records, comparison.bases[0])
        self.estimator = estimator if self.design is not None else "ipw"  # all three are one
        self.treated = 1.0 * (panel.cohort[comparison.records] == comparison.cohort)
        self.overlap = CohortOverlap(stack, panel, comparison, self.treated > 0)

    def weights(self) -> Quantity:
        """The signed weight of each record's outcome: T - C a in a panel."""
        treated, control = self.treated, 1 - self.treated
        odds = None if self.design is None else self.overlap.odds(self.design, self.estimator)
        if self.design is None:
            odds = control
        adjust = self.estimator != "ipw"
        if self.panel.wide:
            return treated - self._stand_in(control, odds, adjust, "control")
        total: Quantity = 0.0
        for sign, period in ((1, self.comparison.periods[0]), (-1, self.comparison.bases[0])):
            now = self.panel.period[self.comparison.records] == period
            when = f" in {self.panel.timeline.labels[period]}"
            own = self._stand_in(treated * now, 1.0, self.estimator == "dr", f"row of it{when}")
            total = total + sign * (
                own - self._stand_in(control * now, odds, adjust, f"control{when}")
            )
        return total

    def _stand_in(self, members: np.ndarray, odds: Quantity, adjust: bool, who: str) -> Quantity:
        """The weight a: k times `odds` unless they are None, plus x' b if asked to `adjust`."""
        stack, treated = self.stack, self.treated
        weight: Quantity = 0.0
        if odds is not None:
            odds = members * odds
            weight = stack.ratio(treated, odds, self.overlap.nobody(who)) * odds
        if adjust and self.design is not None:
            block, key = Block(self.design, treated - weight, members), (self.comparison.key, who)
            fit = regress(stack, IDENTITY, block, key=key, failure=self.overlap.nobody(who))
            fit.require(
                self.design, treated > 0, lambda rows: self.overlap.unlike(rows, members > 0, who)
            )
            weight = weight + members * fit.linear(self.design)
        return weight

    def effects(self, weights: Quantity) -> tuple[np.ndarray, np.ndarray | None]:
        """ATT in each period, (replicates, periods), and each unit's influence on them."""
        stack, outcomes = self.stack, self.comparison.outcomes(self.panel)
        size = stack.total(self.treated)
        stack.refuse(size <= 0, "A cohort has no units.")
        values = (stack.weights * value_of(weights)) @ outcomes.T / size
        if (sandwich := stack.sandwich) is None:
            return values, None
        # This is `stack.ratio(weights * outcome, treated)`, for every period at once.
        own = sandwich.units.total(np.atleast_2d(sandwich.weights * self.treated))
        influence = sandwich.drive(weights, outcomes)
        influence -= values.T * own
        influence /= np.maximum(size - sandwich.leverage * own, LEAST_ROOM * size)
        return values, influence


@dataclass(frozen=True)
class GroupTime:
    """The statistic: the effect in each cell of a plan, and then each cohort's share."""

    panel: Panel
    plan: Plan
    estimator: str

    def __call__(self, stack: Stack) -> tuple[np.ndarray, np.ndarray]:
        panel, cells = self.panel, len(self.plan.cells)
        count, units = cells + len(panel.cohorts), panel.units.count if stack.sandwich else 0
        values, influence = np.empty((len(stack.weights), count)), np.zeros((count, units))
        for comparison in self.plan.comparisons:
            with _narrowed(stack, comparison.records) as (narrow, present):
                contrast = Contrast(narrow, panel, comparison, self.estimator)
                effects, deltas = contrast.effects(contrast.weights())
            values[:, comparison.positions] = effects
            if deltas is not None:
                for position, delta in zip(comparison.positions, deltas, strict=True):
                    influence[position][present] = delta
        counted = 1.0 * (panel.period < self.plan.end)
        for cohort in range(len(panel.cohorts)):
            share = stack.ratio(counted * (panel.cohort == cohort), counted)
            values[:, cells + cohort] = np.ravel(value_of(share))
            influence[cells + cohort] = influence_of(share, units)
        return values, influence

    def loadings(self) -> np.ndarray:
        """(cells, records): each effect as weights on the changes, or on cross-sections' rows."""
        loadings = np.zeros((len(self.plan.cells), len(self.panel.cohort)))
        for comparison in self.plan.comparisons:
            stack = Stack(self.panel.weights[None, comparison.records])
            contrast = Contrast(stack, self.panel, comparison, self.estimator)
            weights = stack.weights * contrast.weights() / stack.total(contrast.treated)
            loadings[np.array(comparison.positions)[:, None], comparison.records] = weights
        return loadings

    def visits(self, loadings: np.ndarray) -> Iterator[np.ndarray]:
        """Each effect as weights on the outcomes that were seen, in the shape of the panel's."""
        panel, pairs = self.panel, self.plan.pairs
        if panel.gaps is not None:
            return panel.gaps.visits(loadings, pairs)
        if not panel.wide:
            return iter(loadings)
        periods = np.eye(len(panel.outcome))
        changes = (periods[period] - periods[base] for period, base in pairs)
        return map(np.outer, changes, loadings)


@contextmanager
def _narrowed(stack: Stack, records: np.ndarray) -> Iterator[tuple[Stack, np.ndarray]]:
    """A stack of some records that reports to the whole, and the units that they belong to."""
    sandwich, present = stack.sandwich, records
    if sandwich is not None:
        cluster = sandwich.units.cluster
        if cluster is not None:
            present, cluster = np.unique(cluster[records], return_inverse=True)
        units = Units(len(records), cluster)
        sandwich = Sandwich(units, sandwich.weights[records], sandwich.leverage)
    weights = pick(stack.weights, records)
    narrow = Stack(weights, sandwich, stack.starts, solutions=stack.solutions, notes=stack.notes)
    yield narrow, present
    stack.failed |= narrow.failed
