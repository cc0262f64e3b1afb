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
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...inference.dual import Quantity
from ...inference.links import IDENTITY
from ...inference.regression import Block, regress
from ...inference.stack import Stack
from .comparisons import Comparison, Plan
from .overlap import CohortOverlap
from .panel import Panel


class Weighing:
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
        odds = control if self.design is None else self.overlap.odds(self.design, self.estimator)
        adjust = self.estimator != "ipw"
        if self.panel.wide:
            return treated - self._stand_in(control, odds, adjust, "control")
        total: Quantity = 0.0
        for sign, period in ((1, self.comparison.periods[0]), (-1, self.comparison.bases[0])):
            now = self.panel.period[self.comparison.records] == period
            when = f" in {self.panel.timeline.labels[period]}"
            own = self._stand_in(treated * now, 1.0, self.estimator == "dr", f"row of it{when}")
            others = self._stand_in(control * now, odds, adjust, f"control{when}")
            total = total + sign * (own - others)
        return total

    def _stand_in(
        self, members: np.ndarray, odds: Quantity | None, adjust: bool, who: str
    ) -> Quantity:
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


@dataclass(frozen=True)
class GroupTime:
    """The statistic: the effect in each cell of a plan, and then each cohort's share."""

    panel: Panel
    plan: Plan
    estimator: str

    def __call__(self, stack: Stack) -> Iterator[tuple[int, Quantity]]:
        panel = self.panel
        for comparison in self.plan.comparisons:
            effects = stack.on_rows(comparison.records, partial(self._effects, comparison))
            yield from zip(comparison.positions, effects, strict=True)
        counted = 1.0 * (panel.period < self.plan.end)
        for cohort in range(len(panel.cohorts)):
            share = stack.ratio(counted * (panel.cohort == cohort), counted)
            yield len(self.plan.cells) + cohort, share

    def _effects(self, comparison: Comparison, stack: Stack) -> list[Quantity]:
        """ATT in each of the comparison's periods."""
        contrast = Weighing(stack, self.panel, comparison, self.estimator)
        return stack.means(contrast.weights(), comparison.outcomes(self.panel), contrast.treated)

    def loadings(self) -> np.ndarray:
        """(cells, records): each effect as weights on the changes, or on cross-sections' rows."""
        loadings = np.zeros((len(self.plan.cells), len(self.panel.cohort)))
        for comparison in self.plan.comparisons:
            stack = Stack(self.panel.weights[None, comparison.records])
            contrast = Weighing(stack, self.panel, comparison, self.estimator)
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
