"""Periods and first treated periods, from numbers, dates or ordered labels."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing
from ..ledger import Ledger
from .coding import factorize, plain_label
from .decimals import as_typed

NUMBER = (numbers.Real, np.bool_)
ROUNDING = 2.5e-7  # of a float32, and of a difference of two


@dataclass(frozen=True)
class Cohort:
    """The units that were first treated together. `start` is the position of that period."""

    label: Any
    start: int


class Timeline:
    """Puts the `time` and `first_treated` columns on one axis.

    Attributes
    ----------
    labels, places : list, ndarray
        The periods in order, and where each lies on the axis.
    period : ndarray
        Each row's position in `labels`, or -1 if it is missing.
    onsets, onset : ndarray
        The distinct first treated times, which end with infinity for never, and each row's
        position among them. A time inside a period is moved to that period.
    inside : dict
        The first treated values that were so moved, each with its period.
    doubtful : dict
        Those that follow a period of unknown length, which may or may not hold them, each with
        that period.
    unsure : ndarray
        Whether each row lies in its own doubtful period, and so is neither a base nor treated.
    """

    def __init__(self, time: pd.Series, first_treated: pd.Series) -> None:
        self.time, self.first_treated = time.name, first_treated.name
        self.period, labels = factorize(time)
        self.numeric = all(isinstance(label, NUMBER) for label in labels)
        self._order: list[Any] | None = None
        if not self.numeric and not all(map(_is_date, labels)):
            if not (isinstance(time.dtype, pd.CategoricalDtype) and time.dtype.ordered):
                raise CfstatsError(
                    f"time={time.name!r} has values with no order in time: {listing(labels, 4)}. "
                    "Convert it with pd.to_numeric or pd.to_datetime, or to an ordered categorical."
                )
            self._order = time.dtype.categories.tolist()
        self._zoned = any(getattr(label, "tzinfo", None) for label in labels)
        places = np.array([self._place(label) for label in labels], dtype=float)
        if np.isinf(places).any():
            raise CfstatsError(f"time={time.name!r} has infinite values. Remove those rows.")
        if (np.diff(places) < 0).any():  # a categorical whose levels are not in order of time
            order = np.argsort(places)
            self.period = np.append(np.argsort(order), -1)[self.period]
            labels, places = [labels[i] for i in order], places[order]
        self.labels, self.places = [_shown(label) for label in labels], places
        step = np.diff(places).min() if len(places) > 1 else 1.0
        # Fractional times this close are one time. Labels have three more digits than the step.
        self._slack = min(ROUNDING * np.abs(places).max(initial=0), step / 100) * self.numeric
        self._digits = 3 + max(-int(np.log10(step)), 0)
        self._ends = self._period_ends(labels, step)
        self.inside: dict[object, object] = {}
        codes, firsts = factorize(first_treated)
        self.zero_is_a_period = self.numeric and 0 in firsts and 0 in labels
        self.onsets, position = np.unique([*map(self._onset, firsts), np.inf], return_inverse=True)
        self.onset = position[codes]
        before = self._maybe_within(labels)[position]
        pairs = zip(firsts, before, strict=False)
        self.doubtful = {_shown(first): self.labels[t] for first, t in pairs if t >= 0}
        self.unsure = (self.period >= 0) & (self.period == before[codes])

    def _place(self, label: Any) -> float:
        if self._order is not None:
            return self._order.index(label)
        if self.numeric:
            return as_typed(float(label))
        start = label.start_time if isinstance(label, pd.Period) else pd.Timestamp(label)
        return start.timestamp()

    def _period_ends(self, labels: Sequence[Any], step: float) -> np.ndarray:
        """Where each period ends. Its label is its start, unless all labels are ends of months."""
        places = self.places
        if self._order is not None:
            return places
        if self.numeric:  # whole numbers are single years, say, however far apart
            return places + (step if (places % 1).any() else 1)
        if isinstance(labels[0], pd.Period):
            return np.array([self._place(label + 1) for label in labels])
        dates = pd.DatetimeIndex([pd.Timestamp(label).tz_localize(None) for label in labels])
        if dates.is_month_end.all():
            return places
        months, days = np.diff(12 * dates.year + dates.month), np.diff(dates.normalize())
        if len(set(dates.day)) == 1 and months.all():
            length = pd.DateOffset(months=int(np.gcd.reduce([12, *months])))
        elif days.all():
            length = pd.DateOffset(days=int(np.gcd.reduce([7, *days // np.timedelta64(1, "D")])))
        else:
            return places + step
        return np.array([self._place(pd.Timestamp(label) + length) for label in labels])

    def _onset(self, label: Any) -> float:
        if isinstance(label, NUMBER) and label in (0, np.inf):
            return np.inf
        if self._order is not None:
            fits = label in self._order
        elif self.numeric:
            fits = isinstance(label, NUMBER)
        else:
            fits = _is_date(label) and bool(getattr(label, "tzinfo", None)) == self._zoned
        if not fits:
            raise CfstatsError(
                f"first_treated={self.first_treated!r} has the value {label!r}, which cannot be "
                f"compared with the periods of {self.time!r} ({listing(self.labels, 3)}). Give "
                "both columns one type, with a missing value or 0 for never treated."
            )
        place = self._place(label)
        same = self.places[np.abs(self.places - place) <= self._slack]
        if len(same):
            return same[0]
        within = np.flatnonzero((self.places < place) & (place < self._ends - self._slack))
        if not len(within):
            return place
        self.inside[_shown(label)] = self.labels[within[-1]]
        return self.places[within[-1]]

    def _maybe_within(self, labels: Sequence[Any]) -> np.ndarray:
        """For each of `onsets`, the period that holds it if periods last until the next, or -1."""
        places, none = self.places, np.full(len(self.onsets), -1)
        if len(places) < 2 or isinstance(labels[0], pd.Period) or (self._ends == places).all():
            return none
        following = np.append(places, places[-1] + np.diff(places).max())[self.starts]
        return np.where(self.onsets < following, self.starts - 1, none)

    def notes(self) -> Ledger:
        """What was made of first treated times that are no period."""
        found = Ledger()
        if self.inside:
            date, period = next(iter(self.inside.items()))
            found.note(
                f"A period counts as treated if treatment starts inside it: {self.first_treated} "
                f"= {date} is in {self.time} = {period}. If its outcome was measured earlier than "
                "that, give the next period as the first treated."
            )
        if self.doubtful:
            date, period = next(iter(self.doubtful.items()))
            found.warn(
                f"{self.first_treated} = {date} may fall inside {self.time} = {period}, so the "
                "period just before such a start is skipped for those who start then, and is no "
                "base. As the first treated, give that period if it ran past the start, or the "
                "next if its outcome was measured earlier."
            )
        return found

    def keep(self, used: np.ndarray) -> None:
        """Forget the periods that are not `used`."""
        self.period = np.append(np.where(used, np.cumsum(used) - 1, -1), -1)[self.period]
        self.labels = [label for label, kept in zip(self.labels, used, strict=True) if kept]
        self.places = self.places[used]

    @property
    def starts(self) -> np.ndarray:
        """For each of `onsets`, the first period at or after it; past the last one for never."""
        return np.searchsorted(self.places, self.onsets)

    def cohorts(self, onset: np.ndarray) -> tuple[list[Cohort], np.ndarray]:
        """The treated cohorts among `onset`, and a code for each. The last code means never.

        A number in no period is a cohort of its own. Such a date joins the next period's.
        """
        starts, count = self.starts, len(self.onsets)
        seen = (np.bincount(onset, minlength=count) > 0) & (starts < len(self.labels))
        found: dict[Cohort, int] = {}
        codes = np.empty(count, dtype=np.intp)
        for i in np.flatnonzero(seen):
            between = self.numeric and self.onsets[i] != self.places[starts[i]]
            label = plain_label(self.onsets[i]) if between else self.labels[starts[i]]
            codes[i] = found.setdefault(Cohort(label, int(starts[i])), len(found))
        codes[~seen] = len(found)
        return list(found), codes[onset]

    def elapsed(self, cells: Sequence[tuple[Cohort, int]]) -> list[float]:
        """Time since first treatment: in the units of numeric periods, or else a count of them."""
        if not self.numeric:
            return [period - cohort.start for cohort, period in cells]
        gaps = np.array([self.places[period] - cohort.label for cohort, period in cells])
        distinct = np.sort(gaps)
        distinct = distinct[np.diff(distinct, prepend=-np.inf) > self._slack]
        gaps = distinct[np.searchsorted(distinct, gaps, side="right") - 1]
        return [plain_label(gap) for gap in gaps.round(self._digits)]


def _is_date(label: Any) -> bool:
    return isinstance(label, datetime.date | pd.Period)


def _shown(label: Any) -> Any:
    """A period as tables show it: a date has no time of day unless it needs one."""
    if isinstance(label, datetime.datetime) and label.time() == datetime.time():
        return label.date()
    return int(label) if isinstance(label, bool | np.bool_) else label
