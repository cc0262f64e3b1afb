"""What a long study knows: a `Prepared` on its time zeros, and the periods that follow them."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ... import marks
from ...data.frames import missing_rows
from ...data.records import Reason
from ...design import Formula
from ...design.matrix import Undefined
from ...errors import CfstatsError, plural
from ...fits.terms import Terms
from ...inference.run import reuse_memory
from ..follow_up import FollowUp
from ..outcome import Outcome, at_horizons, check_varies
from ..prepared import Prepared
from ..settings import Settings
from .calls import call_of, with_calls
from .derived import Derived
from .histories import Histories, as_periods
from .periods import PeriodRows, Periods
from .settings import LongSettings
from .starts import LATE, Starts, eligible_rows


class LongPrepared(Prepared):
    """Its `sample` has the starts that can reach the last horizon, or else `every_start`."""

    settings: LongSettings
    sample: Starts

    def __init__(
        self,
        data: pd.DataFrame,
        settings: LongSettings,
        history: Iterable[str] = (),
        whole: pd.DataFrame | None = None,
    ) -> None:
        reuse_memory()
        self.settings = settings
        self.histories = histories = Histories(data, settings)
        self.derived = Derived(histories)
        self._eligible = eligible_rows(self.derived)
        if not settings.layout.sequential:
            zero = np.arange(histories.count) - histories.place
            first = np.flatnonzero(self._eligible)
            moved = np.bincount(
                histories.person[first], histories.place[first], len(histories.people)
            )
            self.derived.zero = zero + moved.astype(np.intp)[histories.person]
        periods = histories.period if whole is None else as_periods(whole, settings.layout.time)
        self.last_period = float(periods.max())
        assert settings.horizon is not None
        self._latest = self.last_period - settings.horizon[-1] + 1
        self._check_reach()
        super().__init__(data, settings, history=history, whole=whole)

    def _check_reach(self) -> None:
        histories, time = self.histories, self.settings.layout.time
        first = np.flatnonzero(self._eligible & histories.followed)
        longest = int((histories.last[first] - first).max(initial=0)) + 1
        assert self.settings.horizon is not None
        if (horizon := self.settings.horizon[-1]) > longest:
            raise CfstatsError(
                f"horizon={horizon:g} is beyond the data: nobody has more than "
                f"{plural(longest, 'period')} of {time!r} from time zero. The horizon is a count "
                f"of periods, and the last that works is {longest}."
            )

    def _select(self, data: pd.DataFrame, excluded: Mapping[Reason, np.ndarray]) -> Starts:
        starts = Starts(self.derived, self._eligible, self._latest)
        self.periods = Periods(self.derived, starts)
        return starts

    def _again(self, settings: Settings, latest: float) -> LongPrepared:
        other = copy.copy(self)
        other._latest = latest
        Prepared.__init__(other, self.data, settings, history=self.history, whole=self.whole)
        return other

    def under(self, settings: Settings) -> LongPrepared:
        return self._again(settings, self._latest)

    @property
    def every_start(self) -> LongPrepared:
        """The study with the late starts too, for a model of the hazard in each period."""
        if LATE not in self.sample.excluded:
            return self
        return self.remember("every start", lambda: self._again(self.settings, np.inf))

    def _note_exclusions(self) -> None:
        sample, layout = self.sample, self.settings.layout
        self.ledger |= self.histories.ledger
        if not sample.exclusions:
            return
        if layout.sequential or LATE not in sample.excluded:
            self.ledger.note(sample.exclusions)
            return
        self.ledger.warn(
            f"{sample.exclusions} The data end in {marks.variable(layout.time)} "
            f"{self.last_period:g}, so the estimates describe those who start by "
            f"{self._latest:g}."
            + marks.advice(
                " To keep the others until they are lost, count time= from each person's own time "
                "zero."
            )
        )

    def _read_outcomes(self) -> list[Outcome]:
        histories, sample, settings = self.histories, self.sample, self.settings
        horizons = tuple(map(int, settings.horizon or ()))
        recorded, name = histories.followed[sample.rows], settings.outcome.response[0].text
        if settings.outcome.is_event:
            end = sample.rows + sample.length - 1
            seen = recorded & histories.seen[end]
            follow_up = FollowUp(
                time=1.0 * recorded * (sample.length - ~seen),
                entry=None,
                ended=seen & ~histories.free[end],
                event=seen & (histories.y[end] == 1),
                recorded=recorded,
                horizons=horizons,
                end=horizons[-1],
                in_periods=True,
            )
            name += "" if settings.cause is None else f" = {settings.cause}"
            outcomes = at_horizons(name, follow_up)
            check_varies(outcomes[-1])
            return outcomes
        outcomes = []
        for horizon in horizons:
            row = sample.rows + np.minimum(horizon, sample.length) - 1
            seen = recorded & (sample.length >= horizon) & histories.seen[row]
            if not seen.any():
                raise CfstatsError(
                    f"The outcome {name!r} is missing for everyone in the last period of "
                    f"horizon={horizon}. Choose a horizon at which it was measured."
                )
            values, link = histories.y[row] * seen, histories.link
            outcomes.append(Outcome(name, values, recorded, seen, link, histories.binary, horizon))
        check_varies(outcomes[-1])
        return outcomes

    def _build_terms(self) -> None:
        for role, formula in self.settings.formulas.items():
            if role == "trial":
                self.terms(formula)
            else:
                self.terms_on(self.periods if role == "outcome" else self.periods.once, formula)

    def _note_outcomes(self) -> None:
        """The models for loss say who was lost."""

    def terms_on(self, rows: PeriodRows, formula: Formula, typed: bool = True) -> Terms:
        """`terms` on the periods."""

        def build() -> Terms:
            try:
                terms = Terms(formula, rows.frame(formula.columns))
            except Undefined as error:
                raise CfstatsError(f"{error} They are of {rows.whom(error.rows)}.") from None
            if terms.collinear and typed:
                self.ledger.note(terms.collinear)  # as a first period's lag often is
            return terms

        return self.remember(("periods", rows is self.periods, formula.key), build)

    def terms(self, formula: Formula, extra: bool = False, typed: bool = True) -> Terms:
        return Prepared.terms(self.requiring(formula.columns), formula, extra, typed)

    def parse(self, text: str, role: str, offsets: bool = False) -> Formula:
        return Formula(text, with_calls(self.whole, text), role, offsets)

    def making(self, columns: Iterable[Hashable]) -> None:
        sample, names = self.sample, self.settings.layout.names
        if new := [c for c in columns if call_of(c, names) and c not in sample.frame.columns]:
            made = self.derived.frame(new, sample.rows, sample.rows)
            sample.frame = sample.frame.assign(**{str(c): made[c].array for c in new})

    def requiring(self, columns: Iterable[Hashable]) -> LongPrepared:
        """The same study, since a gap at time zero is refused."""
        wanted = [c for c in columns if c not in self.settings.treatment_columns]
        self.making(wanted)
        return self.lacking(missing_rows(self.sample.frame, wanted))

    def lacking(
        self, missing: Mapping[Hashable, np.ndarray], also: Sequence[Hashable] = ()
    ) -> LongPrepared:
        for name, rows in missing.items():
            if rows.any():
                raise CfstatsError(
                    f"{name!r} is missing at time zero for "
                    f"{self.histories.whom(self.sample.rows[rows])}. Fill it in, or leave those "
                    "people out with eligible=."
                )
        return self
