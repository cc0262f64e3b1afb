"""The weight of a sustained strategy in each period k, on the rows of those who follow it:

    W_k = t pi_k [seen in k] / sum over sources s of P(s | X) g_k(s)

pi_k is the strategy's chance of the treatments so far. g_k(s) is the product of source s's chances
of those treatments, of being seen in each period and of staying on after it. A row that is left
alone adds nothing for its treatment. t is as in weight.py. This is cloning, censoring and
weighting, with no clone ever made.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...design import Formula
from ...errors import plural
from ...inference.dual import Numbers, Quantity, clip, column_of, plus, times
from ...inference.matrix import pick
from ...inference.stack import Stack
from ...inference.through import Part, assemble, gather, running
from ...memo import Memo
from ...nuisance.long.chances import PeriodChances
from ...nuisance.long.stabilizing import Numerators
from ...nuisance.propensity import BOTH, Nuisances
from ...sample.long.prepared import LongPrepared
from ...sample.long.regime import Regime
from ...sample.targets import ANALYSES, Target


class Logs(NamedTuple):
    """The log chance of a row's whole history, and the parts of that which are the row's own."""

    whole: Quantity
    own: list[Part]


class PathWeights:
    """The weights of one regime. If they are not `adjusted`, they only mark its followers."""

    def __init__(
        self, nuisances: Nuisances, analysis: str, target: Target, regime: Regime, adjusted: bool
    ) -> None:
        assert isinstance(nuisances.prepared, LongPrepared)
        self.nuisances, self.prepared, self.periods = nuisances, nuisances.prepared, regime.periods
        self.analysis, self.target, self.regime, self.adjusted = analysis, target, regime, adjusted
        self.sources = tuple(s for s in ANALYSES[analysis] if self.prepared.recorded[s].any())
        self.followers = followers = regime.followers(self.sources)
        self.rows, self.layers = followers.rows, followers.layers
        self.counts = (followers.kept > 0) & self.periods.seen[self.rows]
        self.stack = nuisances.stack.on(self.layers.start)
        self.chances = {s: PeriodChances(nuisances, (s,)) for s in self.sources}
        self.memo = Memo(nuisances.stack.ledger)

    @cached_property
    def treated(self) -> np.ndarray:
        """The positions of the rows in which the strategy's treatment is required, and is had."""
        return np.flatnonzero((self.followers.kept > 0) & ~self.regime.alone[self.rows])

    def logs(self, chances: PeriodChances, treated: np.ndarray, *more: Part) -> Logs:
        """By some models, with a chance of treatment in the rows `treated`, and any `more`."""
        periods, stack, count = self.periods, self.stack, len(self.rows)
        place = periods.place[self.rows]
        own, lasting, passing = list(more), list[Part](), list[Part]()
        if len(treated):
            own += chances.treatment().logs(stack, place[treated], treated)
        if (stays := chances.loss("stays")) is not None:
            later = np.arange(self.layers.edges[1], count)
            lasting += stays.logs(stack, place[self.layers.previous[later]], later)
        if (seen := chances.loss("seen")) is not None:
            asked = np.flatnonzero(self.counts & periods.asked[self.rows])
            # Someone whose outcome is missing at one horizon can still have one at the next.
            kind = own if self.prepared.settings.outcome.is_event else passing
            kind += seen.logs(stack, place[asked], asked)
        whole = running(stack, assemble(count, own + lasting), self.layers.steps)
        return Logs(whole + assemble(count, passing) if passing else whole, own + passing)

    def _logs(self, source: int) -> Logs:
        return self.memo(("logs", source), lambda: self.logs(self.chances[source], self.treated))

    def _share(self, source: int) -> Quantity:
        def make() -> Quantity:
            nuisances = self.nuisances
            return gather(nuisances.stack, nuisances.trial().of[source], self.layers.start)

        alone = len({*self.sources, *self.target.sources}) == 1
        return 1.0 if alone else self.memo(("share", source), make)

    def _over(self, chance: np.ndarray, logs: dict[int, Quantity]) -> Quantity:
        belonging = 1.0 if self.target.sources == BOTH else self._share(self.target.sources[0])
        behind = plus(times(self._share(s), np.exp(log)) for s, log in logs.items())
        return times(chance, belonging) / (behind + (1e-150 + (chance == 0)))

    def capped(self, weight: Quantity) -> Quantity:
        cap = self.prepared.settings.layout.max_weight
        return weight if cap is None else clip(weight, 0, cap)

    @property
    def uncapped(self) -> Quantity:
        def make() -> Quantity:
            chance = self.followers.kept * self.counts
            if not self.adjusted:
                return chance
            return self._over(chance, {s: self._logs(s).whole for s in self.sources})

        return self.memo("uncapped", make)

    @property
    def value(self) -> Quantity:
        """W_k."""
        return self.memo("value", lambda: self.within_cap(self.uncapped))

    def stabilized(self, formula: Formula) -> Quantity:
        """W_k times the same chances, given only what a structural model knows."""
        models = Numerators(self.nuisances, self.sources, formula)
        first, later = np.split(self.treated, [np.searchsorted(self.treated, self.layers.edges[1])])
        place = self.periods.place[self.rows[first]]
        logs = self.logs(models, later, *models.first().logs(self.stack, place, first))
        return self.within_cap(self.uncapped * np.exp(logs.whole))

    def within_cap(self, weight: Quantity) -> Quantity:
        """`capped`, with a note of the rows that it touches."""
        cap, label = self.prepared.settings.layout.max_weight, self.regime.label
        if cap is not None and self.adjusted and self.stack.exact:
            self.stack.ledger.step(
                f"Under the strategy {label}, max_weight={cap:g} capped the weight in "
                f"{np.sum(column_of(weight) > cap):,} of "
                f"{plural(int(self.counts.sum()), 'period')}."
            )
        return self.capped(weight)

    @property
    def arriving(self) -> Quantity:
        """The weight of those who have followed so far, before the period's treatment."""

        def make() -> Quantity:
            each = {s: self._logs(s) for s in self.sources}
            logs = {s: own.whole - assemble(len(self.rows), own.own) for s, own in each.items()}
            return self.capped(self._over(self.followers.arrived, logs))

        return self.memo("arriving", make)

    def at(self, column: Quantity, rows: np.ndarray) -> Quantity:
        """One of these columns on some sorted rows of `Periods`, with zero for any other row."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        found = self.rows[place] == rows
        taken = gather(self.stack, column, place)
        return taken if found.all() else taken * (1.0 * found)

    def layer(self, period: int) -> tuple[Stack, Quantity]:
        """The stack of one period's rows, and their weights."""

        def make() -> tuple[Stack, Quantity]:
            rows = self.layers.span(period)
            stack = self.nuisances.stack.on(self.layers.start[rows])
            return stack, gather(self.stack, self.value, rows)

        return self.memo(("layer", period), make)

    def _rescaling(self, period: int, group: Numbers, key: object) -> Quantity:
        """What makes a period's weights sum to those that were event-free a period earlier."""
        factors = self.memo(("factors", key), lambda: list[Quantity]([1.0]))
        while (now := len(factors)) <= period:
            (stack, before), (later, weight) = self.layer(now - 1), self.layer(now)
            span = self.layers.span(now - 1)
            to = self.layers.previous[self.layers.span(now)] - span.start
            share = pick(group, self.layers.start[span])
            left = assemble(span.stop - span.start, [Part(later, weight, to)])
            free = before * (share * self.periods.free[self.rows[span]])
            factors.append(stack.sized(factors[-1] * stack.ratio(free, times(left, share)), float))
        return factors[period]

    def final(self, horizon: int, group: Numbers, key: object, rescaled: bool) -> Quantity:
        """Each start's weight in the row that ends its follow-up: an event, or the horizon.

        The `rescaled` ones give the weighted Aalen-Johansen curve of the `group` that `key` names.
        """
        is_event, parts = self.prepared.settings.outcome.is_event, []
        for period in range(horizon) if is_event else [horizon - 1]:
            span = self.layers.span(period)
            if span.stop > span.start:
                stack, weight = self.layer(period)
                if period < horizon - 1:
                    weight = weight * (1.0 * ~self.periods.free[self.rows[span]])
                factor = self._rescaling(period, group, key) if rescaled and is_event else 1.0
                parts.append(Part(stack, times(weight, factor), self.layers.start[span]))
        return times(assemble(self.prepared.sample.count, parts), group)
