"""The starts and stops of intervals on one axis, and how many periods of a width they span."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import re
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing, plural, warn
from .coding import as_numbers, kind_of
from .decimals import FLOAT32_STEP, NOISE, TIED_TIMES

Width: TypeAlias = "float | str | datetime.timedelta | np.timedelta64 | pd.offsets.BaseOffset"
DAY = np.timedelta64(1, "D")
MONTHS = {"years": 12, "months": 1}
FIXED = {"weeks", "days", "hours", "minutes", "seconds"}
OPEN_END = np.datetime64("9999-01-01")  # databases end an interval that is still open in this year
NEAR = 1e-3  # of a period: a time this close to an edge may be the edge, rounded
COARSEST = 0.05  # of a period: the most rounding error with which times can be placed


@dataclass(frozen=True)
class NumberClock:
    """Times that are numbers. Two that differ only by rounding are one time."""

    start: np.ndarray
    stop: np.ndarray
    width: float
    error: float  # relative, in a time as it is stored

    def slack(self, origin: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How far the stops of some rows may be from a time that they stand for."""
        stop = self.stop[rows]
        stored = self.error * np.maximum(np.abs(self.start[origin]), np.abs(stop))
        return stored + TIED_TIMES * np.minimum(np.abs(stop - self.start[origin]), self.width)

    def periods(self, origin: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The periods begun from one row's start to another's stop, and whether the last ended."""
        with np.errstate(over="ignore", invalid="ignore"):  # a count beyond any limit
            slack = self.slack(origin, rows) / self.width
            place = (self.stop[rows] - self.start[origin]) / self.width
            apart = np.abs(place - np.rint(place))
        if slack.max() > COARSEST:
            raise CfstatsError(
                f"width={self.width:g} is too short for times as large as "
                f"{np.abs(self.stop).max():g}, whose rounding blurs the periods. Give a longer "
                "width, or compute the times again as float64, from each person's entry."
            )
        whole = apart <= slack
        near = int(np.sum(~whole & (apart < NEAR) & (place > 0.5)))
        if near > 5 + 2 * (2 * NEAR * len(rows)):  # twice what chance would give, and some
            warn(
                f"In {plural(near, 'row')}, the stop misses the end of a period by under a "
                "thousandth of its width. If they should agree, the times or the width were "
                "rounded, and events and changes land in the wrong period. Give both in full, or "
                "in whole days."
            )
        return np.where(whole, np.rint(place), np.ceil(place)), whole


@dataclass(frozen=True)
class DateClock:
    """Dates or durations, to the microsecond. The periods are measured between `readings`."""

    start: np.ndarray
    stop: np.ndarray
    width: np.timedelta64
    readings: tuple[np.ndarray, np.ndarray]  # of the starts and stops, perhaps on the local clock

    def slack(self, origin: np.ndarray, rows: np.ndarray) -> np.timedelta64:
        return np.timedelta64(0, "us")

    def periods(self, origin: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The periods begun from one row's start to another's stop, and whether the last ended."""
        zero, time = self.readings[0][origin], self.readings[1][rows]
        if self.width.dtype == "m8[M]":
            month = zero.astype("M8[M]")
            count = (time.astype("M8[M]") - month) // self.width
            reached = month + count * self.width
            first, following = reached.astype("M8[D]"), (reached + 1).astype("M8[D]")
            days, hours = np.divmod(zero - month, DAY)
            edge = np.minimum(first + days, following - DAY) + hours  # 31 January, 28 February
        else:
            count = (time - zero) // self.width
            edge = zero + count * self.width
        return count + (time > edge), time == edge


def read_clock(start: pd.Series, stop: pd.Series, width: Width) -> NumberClock | DateClock:
    """Two columns that have no gaps, with a width of their kind."""
    start, stop = _as_times(start), _as_times(stop)
    if _kind(start) != _kind(stop):
        raise CfstatsError(
            f"The start {start.name!r} holds {_kind(start)}, but the stop {stop.name!r} holds "
            f"{_kind(stop)}. Give both on one time scale: stop is not the length of the interval."
        )
    if start.dtype.kind not in "mM":
        return _number_clock(start, stop, width)
    length = _length(width, dates=start.dtype.kind == "M")
    instants = readings = (_microseconds(start), _microseconds(stop))
    if start.dtype.kind == "M" and (count := int(np.sum(instants[1] >= OPEN_END))):
        raise CfstatsError(
            f"The stop {stop.name!r} is in the year 9999 in {plural(count, 'row')}, which marks an "
            "interval that is still open. Put the date on which follow-up ended in its place."
        )
    zone = getattr(start.dtype, "tz", None)
    if zone and (length.dtype == "m8[M]" or not length % DAY):
        local = (each.dt.tz_convert(zone).dt.tz_localize(None) for each in (start, stop))
        readings = (_microseconds(next(local)), _microseconds(next(local)))
    return DateClock(*instants, length, readings)


def _as_times(values: pd.Series) -> pd.Series:
    """Dates and durations in pandas' own types, whatever held them. Numbers stay as they are."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    if kind_of(values) == "number":
        return values
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind in "mM":
        native = values.array.__arrow_array__().to_pandas(date_as_object=False)
        return native.rename(values.name)
    if values.dtype.kind in "mM":
        return values
    held = pd.api.types.infer_dtype(values)
    with contextlib.suppress(ValueError):  # several time zones, or a date out of range
        if held == "date":
            return values.astype("M8[us]")
        if held in ("datetime", "datetime64"):
            return pd.to_datetime(values)
        if held in ("timedelta", "timedelta64"):
            return pd.to_timedelta(values)
    raise CfstatsError(
        f"{values.name!r} must hold numbers, durations, or dates in one time zone, but has "
        f"{listing(values.iloc[:3])}. Convert it with pd.to_numeric or pd.to_datetime."
    )


def _kind(values: pd.Series) -> str:
    if values.dtype.kind == "M":
        return f"dates with {'a' if values.dt.tz else 'no'} time zone"
    return "durations" if values.dtype.kind == "m" else "numbers"


def _microseconds(values: pd.Series) -> np.ndarray:
    """A date with a time zone becomes one in UTC."""
    return values.to_numpy(f"{values.dtype.kind}8[us]")


def _number_clock(start: pd.Series, stop: pd.Series, width: Width) -> NumberClock:
    length = math.nan
    if isinstance(width, numbers.Real) and not isinstance(width, bool | np.timedelta64):
        length = float(width)
    if not 0 < length < math.inf:
        raise CfstatsError(
            f"width={width!r} must be a positive number in the units of {start.name!r} and "
            f"{stop.name!r}, since they hold numbers."
        )
    times = as_numbers(start, "the start"), as_numbers(stop, "the stop")
    single = isinstance(width, np.float32) or _was_float32(start) or _was_float32(stop)
    return NumberClock(*times, length, 2 * FLOAT32_STEP if single else NOISE)


def _was_float32(values: pd.Series) -> bool:
    """Whether a column has fractions, and none that single precision could not have stored."""
    times = values.to_numpy(float)
    with np.errstate(over="ignore"):
        return bool((times == times.astype(np.float32)).all() and (times % 1).any())


def _length(width: Width, dates: bool) -> np.timedelta64:
    """A width in microseconds, or for dates in calendar months."""
    if isinstance(width, str) and re.fullmatch(r"[\d. ]*m", width):
        raise CfstatsError(
            f"width={width!r} could mean minutes or months. Write it with min, or as "
            "pd.DateOffset(months=1)."
        )
    length: np.timedelta64 = np.timedelta64(0, "us")
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(width, str | datetime.timedelta | np.timedelta64):
            length = pd.Timedelta(width).to_numpy().astype("m8[us]")
        elif isinstance(width, pd.offsets.BaseOffset):
            length = _offset_length(width)
    if not length.astype(np.int64) > 0 or (length.dtype == "m8[M]" and not dates):
        months = ", or calendar months, such as pd.DateOffset(months=1)" if dates else ""
        raise CfstatsError(
            f"width={width!r} is no length for periods of {'dates' if dates else 'durations'}. "
            f'Give a positive duration with its unit, such as "30D"{months}.'
        )
    return length


def _offset_length(offset: pd.offsets.BaseOffset) -> np.timedelta64:
    """A ValueError for an offset that is tied to the calendar, such as to the ends of months."""
    if type(offset) is pd.DateOffset and not offset.normalize:
        parts = {unit: offset.n * count for unit, count in offset.kwds.items()}
        if set(parts) <= FIXED:
            return np.timedelta64(datetime.timedelta(**parts), "us")
        if set(parts) <= set(MONTHS):
            return np.timedelta64(int(sum(MONTHS[unit] * parts[unit] for unit in parts)), "M")
    return np.timedelta64(offset.nanos // 1000, "us")
