"""The outcome models of a long study: the pooled hazards, and each period's model of later risk.

Each is fitted on everyone at risk, and is evaluated only where a strategy needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...errors import CfstatsError, plural, series
from ...fits.record import record_of
from ...inference.dual import Numbers, Quantity, times
from ...inference.linear.matrix import Matrix, pick
from ...inference.links import LOGIT, Link
from ...inference.penalty import are_few, firth_counts, inherited, penalized
from ...inference.regression import Block, Fit, regress
from ...inference.stack import Stack
from ...inference.through import Placed, assemble
from ...memo import Memo
from ...sample.long.regime import Regime
from ...sample.targets import ANALYSES, model_name
from ..outcome import firth_step
from ..propensity import Nuisances
from .designs import PeriodDesign

SIMPLER = (
    "Merge rare levels or remove terms, name the treatment in the outcome formula so that one "
    "model serves all arms, or choose an earlier horizon."
)


@dataclass(eq=False)
class Site:
    """Some rows of `Periods` under an arm, or else as treated, with their own stack."""

    design: PeriodDesign
    rows: np.ndarray
    arm: int | None
    stack: Stack

    @cached_property
    def wide(self) -> Matrix:
        """The design of the pooled models."""
        return self.design.on(self.rows, self.arm)

    @cached_property
    def narrow(self) -> Matrix:
        """That of its one period's models."""
        return self.design.narrowed(self.period, self.design.on(self.rows, self.arm))

    @property
    def period(self) -> int:
        return int(self.design.periods.layers.period[self.rows[0]])


Predict = Callable[[Site], Quantity]


@dataclass(eq=False)
class Stage:
    """The rows of one period in which a strategy's risk is needed.

    For each arm that it gives there, `sites` has the rows, `places` their positions among these,
    and `shares` the strategy's chance of the arm.
    """

    period: int
    rows: np.ndarray
    stack: Stack
    sites: dict[int, Site]
    places: dict[int, np.ndarray]
    shares: dict[int, Numbers]

    def combine(self, columns: Mapping[int, Quantity], shares: Mapping[int, Numbers]) -> Quantity:
        """A column of each site, times its share, summed on the stage's rows."""
        parts = [
            Placed(s.stack, times(columns[a], shares[a]), self.places[a])
            for a, s in self.sites.items()
        ]
        if len(parts) == 1 and parts[0].stack is self.stack:
            return parts[0].column
        return assemble(len(self.rows), parts)


class PeriodModels:
    """Those of one analysis, within one pass."""

    def __init__(self, nuisances: Nuisances, analysis: str, design: PeriodDesign) -> None:
        self.nuisances, self.analysis, self.design = nuisances, analysis, design
        self.stack, self.prepared, self.periods = nuisances.stack, design.prepared, design.periods
        self.inside = np.isin(self.periods.source, ANALYSES[analysis])
        self.memo = Memo(self.stack.ledger)
        self.penalized: set[int | None] = set()  # the arms whose model of the outcome is

    def site(self, rows: np.ndarray, arm: int | None) -> Site:
        return Site(self.design, rows, arm, self.stack.on(self.periods.start[rows]))

    def fitted_with(self, arm: int) -> int | None:
        """The arm whose rows fit the model for `arm`, or None for all of them."""
        return None if self.design.pooled else arm

    def _among(self, arm: int | None, rows: np.ndarray | slice) -> np.ndarray:
        return self.inside[rows] & (arm is None or self.periods.arm[rows] == arm)

    def stages(self, regime: Regime, sources: tuple[int, ...], horizon: int) -> list[Stage]:
        """From those of some `sources` at time zero, the rows that each earlier fit needs."""
        stages = self.memo((regime, sources), list[Stage])
        while (period := len(stages)) < horizon:
            if not stages:
                rows = np.flatnonzero(np.isin(self.prepared.sample.source, sources))
            else:
                arms = dict.fromkeys(map(self.fitted_with, stages[-1].sites))
                rows = np.sort(np.concatenate([self.onward(period - 1, arm)[1] for arm in arms]))
            stages.append(self._stage(regime, period, rows))
        return stages[:horizon]

    def _stage(self, regime: Regime, period: int, rows: np.ndarray) -> Stage:
        stage = Stage(period, rows, self.stack.on(self.periods.start[rows]), {}, {}, {})
        for arm, given in regime.given.items():
            share = given if isinstance(given, float) else given[rows]
            if len(own := np.flatnonzero(np.broadcast_to(share, rows.shape))):
                stack = stage.stack if len(own) == len(rows) else stage.stack.on(own)
                stage.sites[arm] = Site(self.design, rows[own], arm, stack)
                stage.places[arm] = own
                stage.shares[arm] = 1.0 if np.all(pick(share, own) == 1) else pick(share, own)
        return stage

    def onward(self, period: int, arm: int | None) -> tuple[Site, np.ndarray]:
        """The rows of a period that fit its model of later risk, and the next row of each."""

        def make() -> tuple[Site, np.ndarray]:
            later = self.periods.layers.span(period + 1)
            before = self.periods.layers.previous[later]
            own = np.flatnonzero(self._among(arm, before))
            return self._fitting(before[own], arm, period), later.start + own

        return self.memo(("onward", period, arm), make)

    def last(self, period: int, arm: int | None) -> Site:
        """The rows that fit the model of an outcome at the end of a period."""
        span = self.periods.layers.span(period)
        rows = span.start + np.flatnonzero(self._among(arm, span) & self.periods.seen[span])
        return self._fitting(rows, arm, period)

    def _fitting(self, rows: np.ndarray, arm: int | None, period: int) -> Site:
        site, size = self.site(rows, arm), self.design.rank(period)
        if len(rows) <= size:
            enough = period + self.prepared.settings.outcome.is_event
            works = f" The last horizon that needs no such fit is {enough}." if enough else ""
            raise CfstatsError(
                f"In period {period} from time zero, the {self.name(arm)} has "
                f"{plural(len(rows), 'row')} for {plural(size, 'term')}.{works} {SIMPLER}"
            )
        return site

    def name(self, arm: int | None, of: str = "outcome") -> str:
        arms = () if arm is None else (arm,)
        return model_name(self.prepared.sample, self.analysis, arms, of)

    def record(self, role: str, link: Link, response: str, pooled: str = "") -> None:
        design = self.design
        record = record_of(role, link, response, design.terms.formula)
        how = "to all arms together" if design.pooled else "separately in each arm"
        self.nuisances.record(
            replace(record, method=pooled + record.method, how=how, gained=tuple(design.added))
        )

    def regression(
        self,
        site: Site,
        response: Quantity,
        link: Link,
        key: tuple[Hashable, ...],
        *,
        of: str = "outcome",
        wide: bool = False,
        events: float = np.inf,
    ) -> Predict:
        """Regress on a site's rows. With few `events`, it has Firth's penalty."""
        name, key = self.name(site.arm, of), (*key, ANALYSES[self.analysis], site.arm)
        failure = f"The {name} did not converge. {SIMPLER}"
        solve = partial(regress, site.stack, link, failure=failure, guess=True)
        block = Block(site.wide if wide else site.narrow, response)
        size = block.design.size if wide else self.design.rank(site.period)
        plain = None if are_few(events, size) else solve(block, key=key)

        def is_separated() -> bool:
            limit = None if plain is None else plain.limit(block.design)
            return plain is None or (limit is not None and bool(np.all(limit)))

        if plain and not (0 < events < np.inf and self.stack.keep(("few", key), is_separated)):
            return lambda at: link.mean(self._linear(plain, at, wide, name))
        (counts,) = self.stack.keep(
            ("counts", key), lambda: firth_counts(site.stack.weights[0], link, block)
        )
        fit = solve(penalized(block, link, inherited(self.stack, counts)), key=("penalized", key))
        self.stack.ledger.step(firth_step(name))
        self.penalized |= {site.arm} if of == "outcome" else set()
        again = replace(block, design=self._cells(site), offset=fit.linear(block.design))
        shift = solve(again, key=("shift", key))
        return lambda at: link.mean(
            self._linear(fit, at, wide, name) + shift.linear(self._cells(at), on=at.stack)
        )

    def _cells(self, site: Site) -> Matrix:
        """An intercept for each subgroup and arm."""
        periods, groups = self.periods, self.nuisances.conditions.groups
        count, codes = len(periods.arms), periods.arm[site.rows] if site.arm is None else site.arm
        codes = np.broadcast_to(codes, site.rows.shape)
        if groups is not None:
            codes, count = (
                codes + count * groups[periods.start[site.rows]],
                count * (groups.max() + 1),
            )
        return Matrix(np.eye(count)[:, codes])

    def _linear(self, fit: Fit, site: Site, wide: bool, name: str) -> Quantity:
        design = site.wide if wide else site.narrow

        def message(unlike: np.ndarray) -> str:
            terms, rows = self.design.terms, site.rows[unlike]
            apart = terms.blame(np.isin(np.arange(terms.count), rows))
            return (
                f"The {name} cannot predict for {self.periods.whom(rows)}: it has no row like "
                f"them{'' if wide else ' in that period'}, so positivity fails. Look at "
                f"{series(apart) or 'the terms that it gained'}. {SIMPLER}"
            )

        if fit.solution.singular.any():
            fit.require(design, True, message, site.stack)
        return fit.linear(design, on=site.stack)

    def hazards(self, site: Site) -> tuple[Quantity, Quantity]:
        """The chance of the event in a period, and of neither it nor a competing one."""

        def make() -> tuple[Quantity, Quantity]:
            assert site.arm is not None
            arm = self.fitted_with(site.arm)
            event, competing = (self._hazard(role, arm)(site) for role in ("outcome", "competing"))
            spared = 1.0 if isinstance(competing, float) else 1 - competing
            return times(spared, event), times(spared, 1 - event)

        return self.memo(site, make)

    def _hazard(self, role: str, arm: int | None) -> Predict:
        def make() -> Predict:
            periods = self.periods
            competes = periods.seen & ~periods.free & (periods.y == 0)
            rows = self._among(arm, slice(None)) & periods.seen
            rows = np.flatnonzero(rows & ~competes if role == "outcome" else rows)
            y = periods.y[rows] if role == "outcome" else 1.0 * competes[rows]
            if not len(rows):
                raise CfstatsError(f"The {self.name(arm)} has no rows. Choose another strategy.")
            if not y.any():
                if role == "outcome":
                    self.stack.ledger.warn(
                        f"The {self.name(arm)} has no event in its {plural(len(y), 'period')}, so "
                        "its hazard is 0."
                    )
                return lambda at: 0.0
            self.record(role, LOGIT, "the event in each period", "pooled ")
            events = min(y.sum(), len(y) - y.sum())
            site, of = self.site(rows, arm), role if role == "outcome" else "competing event's"
            return self.regression(
                site, y, LOGIT, ("hazard", role), of=of, wide=True, events=events
            )

        return self.memo((role, arm), make)
