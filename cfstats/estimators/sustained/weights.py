"""The weight of a sustained strategy in each period k, on the rows of those who follow it:

    W_k = t pi_k [seen in k] / sum over sources s of P(s | X) g_k(s)

pi_k is the strategy's chance of the treatments so far. g_k(s) is the product of source s's chances
of those treatments, of being seen in each period and of staying on after it. A row that is left
alone adds nothing for its treatment. t is as in weight.py. This is cloning, censoring and
weighting, with no clone ever made. In W_0 the chance of being seen is that of the row's own source
for every s, as in weight.py.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ... import marks
from ...design import Formula
from ...errors import plural
from ...fits.capping import capped
from ...inference.dual import Numbers, Quantity, plus, times
from ...inference.linear.matrix import pick
from ...inference.stack import Stack
from ...inference.through import Placed, assemble, gather, running
from ...memo import Memo
from ...nuisance.long.chances import PeriodChances, PooledChances
from ...nuisance.long.stabilizing import Numerators
from ...nuisance.propensity import BOTH, Nuisances
from ...sample.long.prepared import LongPrepared
from ...sample.long.regime import Regime
from ...sample.targets import ANALYSES, Target


class Logs(NamedTuple):
    """The log chance of a row's whole history, and the parts of that which are the row's own."""

    whole: Quantity
    own: list[Placed]
    seen: list[Placed]


class PathWeights:
    """The weights of one regime. If they are not `adjusted`, they only mark its followers.

    To be `stabilized` by a formula is to be multiplied by the same chances given only its columns.
    """

    def __init__(
        self,
        nuisances: Nuisances,
        analysis: str,
        target: Target,
        regime: Regime,
        adjusted: bool,
        stabilized: Formula | None = None,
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
        self.numerators = (
            None if stabilized is None else Numerators(nuisances, self.sources, stabilized)
        )
        self.memo = Memo(nuisances.stack.ledger)

    def _log_ratio(
        self,
        model: PooledChances | None,
        over: PooledChances | None,
        to: np.ndarray,
        of: np.ndarray,
    ) -> list[Placed]:
        """The log of one model's chance `over` another's, in the rows `of`, sent `to` some rows."""
        if not len(to) or (model and over and model.equals(over)):
            return []
        once, place = self.periods.once, self.periods.place[self.rows[of]]
        stack, sent, repeated = self.stack, to, None
        if once is not self.periods:  # a row is in many trials, and is predicted just once
            needed = np.bincount(place) > 0
            place, repeated = np.flatnonzero(needed), np.cumsum(needed)[place] - 1
            stack, sent = self.nuisances.stack.on(once.start[place]), np.arange(len(place))
        parts = list(model.logs(stack, place, sent)) if model else []
        parts += (
            [p._replace(column=-p.column) for p in over.logs(stack, place, sent)] if over else []
        )
        if repeated is None or not parts:
            return parts
        return [Placed(self.stack.on(to), gather(stack, assemble(len(place), parts), repeated), to)]

    def _logs(self, source: int) -> Logs:
        return self.memo(("logs", source), lambda: self._make_logs(self.chances[source]))

    def _make_logs(self, chances: PeriodChances) -> Logs:
        count, second, top = len(self.rows), self.layers.edges[1], self.numerators
        treated = np.flatnonzero((self.followers.kept > 0) & ~self.regime.alone[self.rows])
        own = list[Placed]()
        if top is not None:
            first, treated = np.split(treated, [np.searchsorted(treated, second)])
            own += self._log_ratio(chances.treatment(), top.first(), first, first)
        if len(treated):
            own += self._log_ratio(
                chances.treatment(), top.treatment() if top else None, treated, treated
            )
        later, asked = (
            np.arange(second, count),
            np.flatnonzero(self.counts & self.periods.asked[self.rows]),
        )
        stays, seen = (
            self._log_ratio(chances.loss(kind), top.loss(kind) if top else None, to, of)
            for kind, to, of in (
                ("stays", later, self.layers.previous[later]),
                ("seen", asked, asked),
            )
        )
        # Someone whose outcome is missing at one horizon can still have one at the next.
        lasts = self.prepared.settings.outcome.is_event
        whole = running(self.stack, assemble(count, own + stays + seen * lasts), self.layers.steps)
        return Logs(whole if lasts else whole + assemble(count, seen), own, seen)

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

    def _capped(self, weight: Quantity) -> Quantity:
        if self.prepared.settings.max_weight is None:
            return weight
        return capped(weight, self.memo("cap", self._cap))

    def _cap(self) -> Quantity:
        cap, weight = self.prepared.settings.max_weight, self._uncapped
        assert cap is not None
        level = cap.level(self.stack, weight, self.counts)
        if self.stack.exact:
            count, at = cap.told(weight, level, self.counts)
            name = marks.strategy(self.regime.label, str(self.regime.label))
            self.stack.ledger.step(
                f"Under the strategy {name}, we capped the weight in {count:,} of "
                f"{plural(int(self.counts.sum()), 'period')}, at {at}."
            )
        return level

    @property
    def value(self) -> Quantity:
        """W_k."""
        return self.memo("value", self._value)

    def _value(self) -> Quantity:
        if not self.adjusted:
            return self.followers.kept * self.counts
        return self._capped(self._uncapped)

    @property
    def _uncapped(self) -> Quantity:
        return self.memo("uncapped", self._make_uncapped)

    def _make_uncapped(self) -> Quantity:
        logs = {s: self._logs(s).whole for s in self.sources}
        if len(logs) > 1:
            first, source = 1.0 * (self.layers.period == 0), self.periods.source[self.rows]
            seen = {s: first * assemble(len(first), self._logs(s).seen) for s in logs}
            own = plus(seen[s] * (1.0 * (source == s)) for s in logs)
            logs = {s: log - seen[s] + own for s, log in logs.items()}
        return self._over(self.followers.kept * self.counts, logs)

    @property
    def arriving(self) -> Quantity:
        """The weight of those who have followed so far, before the period's treatment."""

        def make() -> Quantity:
            each = {s: self._logs(s) for s in self.sources}
            logs = {
                s: own.whole - assemble(len(self.rows), own.own + own.seen)
                for s, own in each.items()
            }
            return self._capped(self._over(self.followers.arrived, logs))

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
            left = assemble(span.stop - span.start, [Placed(later, weight, to)])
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
                parts.append(Placed(stack, times(weight, factor), self.layers.start[span]))
        return times(assemble(self.prepared.sample.count, parts), group)
