"""A strategy over time, and those who follow it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...data.callables import columns_read
from ...data.coding import as_binary
from ...design import Expression
from ...errors import CfstatsError
from ...inference.linear.matrix import pick
from ...memo import Memo
from ..follow_up import FollowUp
from ..strategy import NATURAL, Policy, Strategy, chances_of, is_natural
from .calls import with_calls
from .periods import Layers, Periods
from .prepared import LongPrepared


@dataclass(frozen=True, eq=False)
class Followers:
    """The periods of those who have followed a strategy until then.

    `rows` are their positions in `Periods`. `arrived` and `kept` are the strategy's chance of the
    treatments before the row, and of those and its own. So `kept` is zero where someone departs.
    """

    rows: np.ndarray
    layers: Layers
    arrived: np.ndarray
    kept: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Regime(Policy):
    """Its `chances` are those at time zero, and `given` has them in every period.

    A row that is left `alone` is given the arm that it had. `reads` are the rule's columns, and
    `waited` counts the periods in a row that it has said to treat, where that varies.
    """

    periods: Periods
    given: dict[int, np.ndarray | float]
    alone: np.ndarray
    reads: tuple[Hashable, ...] = ()
    waited: np.ndarray | None = None
    memo: Memo = field(default_factory=Memo)

    @cached_property
    def own(self) -> np.ndarray:
        """The strategy's chance of each row's own arm."""
        arm = self.periods.arm
        return np.sum([p * (arm == a) for a, p in self.given.items()], axis=0)

    @cached_property
    def kept(self) -> np.ndarray:
        return self.periods.layers.so_far(self.own)

    def followers(self, sources: tuple[int, ...]) -> Followers:
        def make() -> Followers:
            layers = self.periods.layers
            arrived = np.where(layers.period > 0, self.kept[layers.previous], 1.0)
            rows = np.flatnonzero((arrived > 0) & np.isin(self.periods.source, sources))
            return Followers(rows, layers.within(rows), arrived[rows], self.kept[rows])

        return self.memo(sources, make)

    def censoring(self, follow_up: FollowUp) -> FollowUp:
        periods = self.periods
        kept = np.bincount(periods.start, self.kept > 0)
        stays = kept == np.bincount(periods.start)
        return replace(
            follow_up,
            time=np.minimum(follow_up.time, kept),
            ended=follow_up.ended & stays,
            event=follow_up.event & stays,
        )


class NaturalCourse(Regime):
    """Everyone is left alone, in every period."""

    as_given: ClassVar[bool] = True


def find_regime(strategy: object, prepared: LongPrepared, argument: str) -> Regime:
    """The regime that `strategy=` or `versus=` names."""
    periods, arms = prepared.periods, prepared.sample.arms
    nobody = np.zeros(len(periods.arm), dtype=bool)
    if is_natural(strategy, arms):
        return prepared.remember(
            NATURAL, lambda: _regime(NATURAL, periods, {}, ~nobody, NaturalCourse)
        )
    if not isinstance(strategy, Strategy):
        arm = arms.find(strategy, argument)
        label = arms.levels[arm]
        return prepared.remember(
            ("policy", arm), lambda: _regime(label, periods, {arm: 1.0}, nobody)
        )
    given, reads = _rule(strategy, prepared)
    alone, waited = nobody, None
    if strategy.grace:
        histories = periods.histories
        none = histories.untreated("grace=")
        waited = 1.0 * np.broadcast_to(given.get(none, 0.0) == 0, nobody.shape)
        if not waited.any():
            raise CfstatsError(
                f"grace= is time in which to start treatment, and the strategy {strategy.name!r} "
                "never requires any. For time in which to stop, write "
                f'unless="(followup() < {strategy.grace}) & ((followup() == 0) | '
                f'(lag({arms.name}) != {arms.levels[none]!r}))".'
            )
        for rows, before in periods.layers.steps:
            waited[rows] *= 1 + waited[before]
        untreated = (histories.place[periods.rows] == 0) | (histories.arm[periods.rows - 1] == none)
        alone, waited = (
            untreated & (waited > 0) & (waited <= strategy.grace),
            waited if reads else None,
        )
    if strategy.unless is not None:
        expression = _parsed(strategy.unless, strategy, prepared, "unless")
        if (holds := as_binary(expression.evaluate(periods.frame(expression.columns)))) is None:
            raise CfstatsError(f"unless={strategy.unless!r} must be true or false in each row.")
        alone, reads = alone | (holds == 1), (*reads, *expression.columns)
    return replace(_regime(strategy.name, periods, given, alone), reads=reads, waited=waited)


def _regime(
    label: Hashable,
    periods: Periods,
    given: dict[int, np.ndarray | float],
    alone: np.ndarray,
    kind: type[Regime] = Regime,
) -> Regime:
    if alone.any():
        arms = range(len(periods.arms))
        given = {a: np.where(alone, periods.arm == a, given.get(a, 0.0)) for a in arms}
    first = np.arange(periods.layers.edges[1])
    chances = {arm: own for arm, p in given.items() if np.any(own := pick(p, first))}
    since = float(periods.layers.period[alone.argmax()]) if alone.any() else np.inf
    return kind(label, chances, natural_from=since, periods=periods, given=given, alone=alone)


def _parsed(text: str, strategy: Strategy, prepared: LongPrepared, role: str) -> Expression:
    expression = strategy.parsed(text, with_calls(prepared.whole, text), role)
    prepared.settings.check_covariates(expression.columns, f"The strategy {strategy.name!r}")
    return expression


def _rule(
    strategy: Strategy, prepared: LongPrepared
) -> tuple[dict[int, np.ndarray | float], tuple[Hashable, ...]]:
    """The rule's chance of each arm in each period, and the columns that it reads."""
    periods, arms, rule = prepared.periods, prepared.sample.arms, strategy.rule
    if isinstance(rule, str):
        if rule in arms.levels and rule not in prepared.settings.layout.names:
            return {arms.levels.index(rule): 1.0}, ()
        expression = _parsed(rule, strategy, prepared, "strategy")
        frame = periods.frame(read := expression.columns)
        return dict(chances_of(strategy, expression, frame, arms, read)), read
    role, frame = f"The strategy {strategy.name!r}", prepared.histories.frame.iloc[periods.rows]
    frame = frame.reset_index(drop=True)
    read = tuple(columns_read(rule, frame, role))
    prepared.settings.check_covariates(read, role)
    prepared.histories.check_complete(frame, read, periods.rows)
    return dict(chances_of(strategy, None, frame, arms, read)), read
