"""The outcome's course under a strategy, found backwards from the horizon.

In period k, lambda_k is the chance of the event, s_k that of neither it nor a competing one, and
m_k the regression of Q_(k+1) on the period's terms, which is zero in the last period.

    q_k = lambda_k + s_k m_k              Q_k = sum over arms a of pi_k(a) q_k(a)

With Y_k the event and S_k neither event, each period leaves two weighted residuals:

    W_k (Y_k + S_k m_k - q_k)             (the weight on arriving in k + 1) (Q_(k+1) - m_k)

One regression of Y + S Q would be biased: those lost after a period leave it, and events stay in.
For an outcome at the end, lambda is 0 and s is 1, and the last q is the regression of the outcome.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import marks
from ...inference.dual import Numbers, Quantity, column_of, plus, times
from ...inference.linear.matrix import pick
from ...inference.links import IDENTITY
from ...inference.through import Placed, assemble, gather
from ...nuisance.long.outcomes import PeriodModels, Predict, Site, Stage
from ...sample.outcome import Outcome
from ..expectations import Loss, about, squared_error
from ..targeting import Fluctuation
from .weights import PathWeights

ByArms = Mapping[int, Quantity]  # a column on each site of a stage


class Residual(NamedTuple):
    """The w, f and h of one residual, on a stage's rows."""

    stage: Stage
    w: Quantity
    f: Quantity
    h: Quantity


@dataclass(frozen=True)
class Weighed:
    """The weights of a strategy, within a subgroup."""

    weights: PathWeights
    group: Numbers

    def on(self, stage: Stage, arriving: bool = False) -> Quantity:
        weights = self.weights

        def make() -> Quantity:
            return weights.at(weights.arriving if arriving else weights.value, stage.rows)

        group = pick(self.group, weights.periods.start[stage.rows])
        return times(weights.memo((stage, arriving), make), group)


class Course:
    """q and m in every period up to a horizon. They are `targeted` if weights are given."""

    def __init__(
        self,
        models: PeriodModels,
        stages: list[Stage],
        outcome: Outcome,
        key: tuple[Hashable, ...],
        targeted: Weighed | None = None,
    ) -> None:
        self.models, self.stages, self.outcome, self.key = models, stages, outcome, key
        self.periods, self.is_event = models.periods, outcome.follow_up is not None
        self.m: dict[int, ByArms] = {}
        self.q: dict[int, ByArms] = {}
        self.Q: dict[int, Quantity] = {}
        self.fits: dict[tuple[int, int | None], tuple[Site, Quantity, Predict]] = {}
        for stage in reversed(stages):
            self._step(stage, targeted)

    def _step(self, stage: Stage, targeted: Weighed | None) -> None:
        k, is_last = stage.period, stage is self.stages[-1]
        m = self.m[k] = dict.fromkeys(stage.sites, 0.0) if is_last else self._predict(stage)
        if targeted and not is_last:
            m = self.m[k] = self._target(stage, m, self._onward(stage, targeted))
        if self.is_event:
            hazards = {a: self.models.hazards(site) for a, site in stage.sites.items()}
            self.q[k] = {a: e if is_last else e + s * m[a] for a, (e, s) in hazards.items()}
        else:
            self.q[k] = self._predict(stage) if is_last else m
        if targeted and (self.is_event or is_last):
            self.q[k] = self._target(stage, self.q[k], self._own(stage, targeted))
        self.Q[k] = stage.combine(self.q[k], stage.shares)

    def _predict(self, stage: Stage) -> ByArms:
        arms = {a: self.models.fitted_with(a) for a in stage.sites}
        for arm in dict.fromkeys(arms.values()):
            if stage is self.stages[-1]:
                site = self.models.last(stage.period, arm)
                response = self.values(site.rows)
            else:
                site, rows = self.models.onward(stage.period, arm)
                later = self.stages[stage.period + 1]
                response = self.Q[later.period]
                if len(rows) < len(later.rows):
                    response = gather(later.stack, response, np.searchsorted(later.rows, rows))
            self.fits[stage.period, arm] = site, response, self.regress(stage, site, response)
        return {a: self.fits[stage.period, arms[a]][2](site) for a, site in stage.sites.items()}

    def values(self, rows: np.ndarray) -> Quantity:
        """The outcome in some rows."""
        return self.periods.y[rows]

    @cached_property
    def span(self) -> np.ndarray:
        return self.outcome.values[self.outcome.seen]

    def regress(self, stage: Stage, site: Site, response: Quantity) -> Predict:
        link, events = self.outcome.link, np.inf
        if stage is self.stages[-1]:
            self.models.record(
                "outcome", link, f"{marks.variable(self.outcome.name)} at the horizon"
            )
            if link is not IDENTITY:
                happened = int(np.count_nonzero(column_of(response)))
                events = min(happened, len(site.rows) - happened if self.outcome.binary else np.inf)
        else:
            self.models.record("later", link, "")
        return self.models.regression(
            site, response, link, (*self.key, stage.period), events=events
        )

    def _as_treated(self, stage: Stage, columns: ByArms) -> Quantity:
        """The column of each row's own arm, wherever the strategy gives that arm."""
        if len(columns) == 1:  # the other rows have no weight
            return stage.combine(columns, dict.fromkeys(columns, 1.0))
        arm = self.periods.arm
        return stage.combine(columns, {a: 1.0 * (arm[s.rows] == a) for a, s in stage.sites.items()})

    def _own(self, stage: Stage, weighed: Weighed) -> Residual:
        k, f = stage.period, self.values(stage.rows)
        if stage is not self.stages[-1]:
            m = self._as_treated(stage, self.m[k])
            f = f + (1.0 * self.periods.free[stage.rows]) * m if self.is_event else m
        return Residual(stage, weighed.on(stage), f, self._as_treated(stage, self.q[k]))

    def _onward(self, stage: Stage, weighed: Weighed) -> Residual:
        later = self.stages[stage.period + 1]
        before = self.periods.layers.previous[later.rows]
        # A row whose last one is not among the stage's has not followed, and has no weight.
        place = np.minimum(np.searchsorted(stage.rows, before), len(stage.rows) - 1)
        m = gather(stage.stack, self._as_treated(stage, self.m[stage.period]), place)
        return Residual(later, weighed.on(later, arriving=True), self.Q[later.period], m)

    def _target(self, stage: Stage, columns: ByArms, residual: Residual) -> ByArms:
        on, w, f, h = residual
        key = (*self.key, stage.period, on.period)
        rows = on.stack.keep(("weighted", key), lambda: np.flatnonzero(column_of(w)))
        move = Fluctuation(on.stack, w, f, h, rows, self.span, key)
        return {a: move(columns[a], site.stack) for a, site in stage.sites.items()}

    def _to_starts(self, *columns: tuple[Stage | Site, Quantity]) -> Quantity:
        parts = [Placed(on.stack, column, self.periods.start[on.rows]) for on, column in columns]
        return assemble(self.models.prepared.sample.count, parts)

    def first(self, arm: int) -> Quantity:
        """q_0 under an arm, for each start that the strategy gives it."""
        site = self.stages[0].sites.get(arm)
        return 0.0 if site is None else self._to_starts((site, self.q[0][arm]))

    def residuals(self, weighed: Weighed) -> tuple[Quantity, Quantity, Quantity]:
        """For each start, the first period's w and f, and the sum of its other residuals."""
        first, *rest = self.stages
        terms = [self._onward(stage, weighed) for stage in self.stages[:-1]]
        terms += [self._own(stage, weighed) for stage in (rest if self.is_event else rest[-1:])]
        later = self._to_starts(*((on, w * (f - h)) for on, w, f, h in terms)) if terms else 0.0
        _, w, f, _ = self._own(first, weighed)
        return self._to_starts((first, w)), self._to_starts((first, f)), later


class LossCourse(Course):
    """The course of a loss, for an outcome that is not 0 or 1.

    As in `Loss`, each q is the loss implied by the course of the `mean`, plus a least-squares fit
    of what that leaves.
    """

    def __init__(
        self, mean: Course, loss: Loss, key: tuple[Hashable, ...], targeted: Weighed | None
    ) -> None:
        self.mean, self.loss = mean, loss
        self.variances: dict[int, list[Quantity]] = {}  # of the outcome about each period's fits
        self.g = loss.prediction.as_treated(mean.models.prepared.sample)
        super().__init__(mean.models, mean.stages, mean.outcome, key, targeted)

    def values(self, rows: np.ndarray) -> Quantity:
        y = np.where(self.periods.seen[rows], self.periods.y[rows], self.mean.span[0])
        return self.loss.loss(y, self.g[self.periods.start[rows]])

    @cached_property
    def span(self) -> np.ndarray:
        return self.loss.loss(self.mean.span, self.g[self.outcome.seen])

    def regress(self, stage: Stage, site: Site, response: Quantity) -> Predict:
        k, loss = stage.period, self.loss
        _, y, mean = self.mean.fits[k, site.arm]
        spread: Quantity = 0.0
        if loss.loss is not squared_error:
            later = self.variances.get(k + 1, [0.0])
            variance = site.stack.ratio(np.square(y - mean(site)), 1.0) + plus(later) / len(later)
            self.variances.setdefault(k, []).append(variance := site.stack.sized(variance, float))
            spread = np.sqrt(variance)

        def centre(at: Site) -> Quantity:
            g = self.g if k or at.arm is None else loss.prediction.under(at.arm)
            g = g[self.periods.start[at.rows]]
            if loss.loss is squared_error:
                return np.square(mean(at) - g)
            return about(loss.loss, mean(at), spread, g)

        self.models.record("remainder", IDENTITY, "the loss")
        left = self.models.regression(site, response - centre(site), IDENTITY, (*self.key, k))
        return lambda at: centre(at) + left(at)
