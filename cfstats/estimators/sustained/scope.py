"""The words that a long study adds to a report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ... import marks
from ...errors import plural, series
from ...inference.estimates import Method
from ...present.report import Report, Tally
from ...sample.long.prepared import LongPrepared
from ...sample.long.regime import Regime
from ...sample.prepared import Prepared
from ...sample.sample import TRIAL
from ...sample.targets import ANALYSES, in_sources
from ..cells import Cell
from ..scope import Scope


@dataclass(frozen=True)
class LongScope(Scope):
    """It knows the strategies too, to count their followers."""

    prepared: LongPrepared
    regimes: tuple[Regime, ...] = ()

    def of(self, cells: Iterable[Cell]) -> Scope:
        cells = list(cells)
        regimes = dict.fromkeys(c.policy for c in cells if isinstance(c.policy, Regime))
        return Scope.of(replace(self, regimes=tuple(regimes)), cells)

    def tell(self, report: Report, method: Method | None = None) -> Report:
        report = super().tell(report, method)
        setting = report.setting
        conditions = (*setting.conditions, *self._conditions()) if setting.conditions else ()
        time = self.prepared.settings.layout.time
        unit = f" ({marks.variable(time)}, counted from time zero)"
        setting = replace(
            setting,
            conditions=conditions,
            horizons=self._times(after=unit),
            assessed=self._times("time ", unit),
        )
        return replace(report, setting=setting)

    def _events(self) -> tuple[str, ...]:
        return ()  # each strategy has its own

    def _conditions(self) -> Iterator[str]:
        settings = self.prepared.settings
        if not self.is_factual:
            yield "That must hold in every period, for treatment and for loss, given the past."
        if any(TRIAL in ANALYSES[analysis] for analysis in self.intervened):
            yield "Randomization covers only time zero, and not who keeps to a treatment."
        last = "the outcome"
        if settings.outcome.is_event:
            last = "the event" if settings.cause is None else "any competing event, the event"
        yield f"Within a period, the order is: covariates, treatment, loss to follow-up, {last}."

    def _rows(self, nobs: int) -> str:
        prepared = self.prepared
        trials = f", with {plural(prepared.sample.count, 'start')}"
        periods = plural(len(prepared.periods.once.rows), "period")
        return f"{super()._rows(nobs)}{trials * prepared.settings.layout.sequential}, in {periods}"

    def _followed(self) -> Iterator[Tally]:
        prepared, periods = self.prepared, self.prepared.periods
        sample, period = prepared.sample, periods.layers.period
        horizon = int(max(self.horizons, default=periods.horizon))
        sources = sorted({s for analysis in self.targets for s in ANALYSES[analysis]})
        for regime in self.regimes:
            for source in sources:
                kept = (regime.kept > 0) & (periods.source == source)
                seen, ended = (
                    kept & periods.seen,
                    np.flatnonzero(kept & periods.seen & ~periods.free),
                )
                ended = ended[period[ended] < horizon]
                counts = []
                if prepared.settings.outcome.is_event:
                    # Each is counted once, in however many of a person's trials it falls.
                    events, others = (
                        len(np.unique(periods.rows[ended[periods.y[ended] == y]])) for y in (1, 0)
                    )
                    counts.append(plural(events, "event"))
                    if others:
                        counts.append(plural(others, "competing event"))
                last = np.count_nonzero(seen[periods.layers.span(horizon - 1)])
                words = (
                    f"{plural(int(np.count_nonzero(seen[: sample.count])), *sample.nouns)} "
                    f"followed it in the first period and {last:,} in the last"
                )
                where = in_sources(sample, (source,))
                words += f", with {series(counts)} while they did" if counts else ""
                yield Tally(regime.label, where and f" {where}", words)

    def _question(self) -> Iterator[str]:
        layout = self.prepared.settings.layout
        met = (
            "" if layout.eligible is None else f" in which {marks.expression(layout.eligible.text)}"
        )
        if layout.sequential:
            yield (
                f"We emulated a sequence of trials, with a time zero in each of a person's periods"
                f"{met} (Danaei et al. 2013)"
            )
        else:
            yield f"Time zero was each person's first period{met} (Hernán and Robins 2016)"
        if any(regime.natural_from < np.inf for regime in self.regimes):
            yield "Where a strategy left people alone, they kept their own treatment"
        yield from super()._question()

    def _in_time(self) -> Iterator[str]:
        uses = {each.uses for each in self.estimators}
        if any("weights" in each for each in uses):
            yield (
                "People counted towards each strategy until they departed from it, with weights "
                "for their treatments and follow-up until then (Cain et al. 2010)"
            )
        if ("weights",) in uses and self.normalize and self.prepared.settings.outcome.is_event:
            yield "Weighted risks came from Aalen-Johansen curves (Aalen and Johansen 1978)"
        if any(each.subject == "TMLE" for each in self.estimators):
            yield "TMLE targeted each period's models in turn (van der Laan and Gruber 2012)"


def scope_of(prepared: Prepared) -> Scope:
    return LongScope(prepared) if isinstance(prepared, LongPrepared) else Scope(prepared)
