"""Start-stop rows, cut into a row for each person and period."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .. import limits
from ..errors import CfstatsError, listing, plural, strict, warn
from .clocks import DateClock, NumberClock, Width, read_clock
from .coding import as_labels, as_numbers, is_missing, kind_of, means_no_event, yes_or_no
from .frames import FrameLike, admit, check_column

PERIOD = "period"
MOST_LOST = 0.2  # of the people in a period, which overstates its risk by about an eighth
FEWEST_LOST = 10


@strict
def person_periods(
    data: FrameLike,
    *,
    unit: Hashable,
    start: Hashable,
    stop: Hashable,
    event: Hashable,
    width: Width,
) -> pd.DataFrame:
    """Cut start-stop rows into a row for each person and period.

    Periods are counted from each person's own first start. Each takes its covariates and treatment
    from the interval that is in force as it starts. Intervals and periods are both (start, stop]:
    a change exactly at a period's start counts in it, and so does an event exactly at its end.

    Parameters
    ----------
    data : DataFrame
        A row for each interval, in any order. A person's intervals must meet, with no gap or
        overlap.
    unit : str
        The column that identifies a person.
    start, stop : str
        The columns with each interval's ends: numbers, dates or durations.
    event : str
        The column that says what happened at the stop. No event is 0, False, "no" or "censored".
        Any other code ends follow-up, so only a person's last interval may have one.
    width : float, str, Timedelta or DateOffset
        The length of a period. For numbers, a number in their units. Otherwise a duration such as
        "30D", or for dates ``pd.DateOffset(months=1)``. With a time zone, months and whole days
        follow the local clock of `start`.

    Returns
    -------
    DataFrame
        Sorted by person and period. `period`, from 0, takes the place of `start` and `stop`. The
        event is 0 in a period completed without one, has its code in the period in which it
        occurs, and is missing in a last period that follow-up leaves part-way. Text and
        categorical codes keep their own label for no event.

    Warns
    -----
    CfstatsWarning
        If values hold only between two starts of periods, and so are in no row. In particular, a
        treatment that starts and is followed by the event inside one period is recorded as
        untreated, which flatters it. The warning counts these; a shorter `width` makes them fewer.

        If over a fifth of the people in a period leave it part-way. Their events count but their
        event-free time does not, which raises that period's risk by about half the share who
        leave. So choose a `width` within which few are lost.

    Examples
    --------
    >>> import pandas as pd, cfstats as cf
    >>> rows = pd.DataFrame({"id": [1, 1, 2], "from": [0, 30, 0], "to": [30, 75, 40],
    ...                      "treated": [0, 1, 0], "died": [0, 1, 0]})
    >>> cf.person_periods(rows, unit="id", start="from", stop="to", event="died", width=30)
       id  period  treated  died
    0   1       0        0   0.0
    1   1       1        1   0.0
    2   1       2        1   1.0
    3   2       0        0   0.0
    4   2       1        0   NaN
    """
    frame = admit(data).reset_index(drop=True)
    _check_columns(frame, {"unit": unit, "start": start, "stop": stop, "event": event})
    people = People.read(frame[unit])
    for name in (start, stop):
        people.refuse(
            is_missing(frame[name]),
            f"{name!r} is missing",
            "Every interval needs both ends. One that is still open stops when follow-up ended.",
        )
    clock = read_clock(frame[start], frame[stop], width)
    codes, ended = _read_events(frame[event], people)

    # From here on, arrays follow `rows`: each person's intervals, in order of time.
    rows = np.lexsort((clock.start, people.codes))
    people, ended = People(people.codes[rows], people.labels), ended[rows]
    first = np.diff(people.codes, prepend=-1) > 0
    last, origin = np.append(first[1:], True), rows[first][people.codes]
    _check_intervals(clock, rows, origin, last, people, start, stop)
    people.refuse(
        ended & ~last,
        f"{event!r} has an event before the last interval",
        "An event ends follow-up. Drop the intervals after the first event. If the column gives "
        "the final status on every row, make it 0 on all but the last.",
    )

    reached, whole = clock.periods(origin, rows)
    # A local clock that is put back must not undo a period that has begun.
    begun = pd.Series(reached).clip(lower=1).groupby(people.codes).cummax().to_numpy()
    _check_size(float(begun[last].sum()), frame.shape[1] - 1, width)
    begun = begun.astype(np.int64)
    counts = begun - np.where(first, 0, np.roll(begun, 1))  # periods that start in each interval
    carried = frame.drop(columns=[start, stop, event])
    _warn_of_unseen(carried, rows, counts, people, ended[last])

    lengths = begun[last]
    ends = lengths.cumsum()
    outcome = np.full(ends[-1], len(frame))  # positions in `codes`, whose last is no event
    completed = (whole & (reached == begun))[last]
    _warn_of_losses(lengths - 1, ended[last], ~ended[last] & ~completed)
    outcome[ends - 1] = np.where(ended[last], rows[last], np.where(completed, len(frame), -1))
    made = frame.drop(columns=[start, stop]).take(rows.repeat(counts)).reset_index(drop=True)
    made[event] = codes.array.take(outcome, allow_fill=True)
    period = np.arange(ends[-1]) - (ends - lengths).repeat(lengths)
    made.insert(list(made.columns).index(unit) + 1, PERIOD, period)
    return made


@dataclass(frozen=True)
class People:
    """Whose each row is."""

    codes: np.ndarray
    labels: list[Hashable]

    @classmethod
    def read(cls, values: pd.Series) -> People:
        codes, labels = as_labels(values, "the unit")
        if count := int(np.sum(codes < 0)):
            raise CfstatsError(
                f"The unit {values.name!r} is missing in {plural(count, 'row')}. Fill it in, or "
                "drop those rows."
            )
        return cls(codes, labels)

    def named(self, rows: np.ndarray) -> str:
        """The count of the people who have some rows, and the first few of them."""
        found = [self.labels[code] for code in np.unique(self.codes[rows])]
        return f"{plural(len(found), 'person', 'people')} ({listing(found, most=5)})"

    def refuse(self, rows: np.ndarray, problem: str, cure: str) -> None:
        """Refuse the rows of a mask, if there are any."""
        if rows.any():
            raise CfstatsError(f"{problem} for {self.named(rows)}. {cure}")


def _check_columns(frame: pd.DataFrame, roles: dict[str, Hashable]) -> None:
    names = [check_column(frame, name, role) for role, name in roles.items()]
    if len(set(names)) < len(names):
        raise CfstatsError(
            f"unit, start, stop and event must be four different columns, not {listing(names)}."
        )
    if PERIOD in frame and PERIOD not in (roles["start"], roles["stop"]):
        raise CfstatsError(
            f"The data have a column {PERIOD!r}, which the new one would replace. Rename it, as "
            f"with data.rename(columns={{{PERIOD!r}: 'old_period'}})."
        )


def _read_events(values: pd.Series, people: People) -> tuple[pd.Series, np.ndarray]:
    """Each row's code and then the code for no event; and the rows that have an event."""
    codes, labels = as_labels(values, "the event")
    people.refuse(
        codes < 0,
        f"The event {values.name!r} is missing",
        "An interval that ends with no event, or in loss to follow-up, has 0, as from .fillna(0).",
    )
    kind = kind_of(values)
    known = values.cat.categories.tolist() if values.dtype == "category" else labels
    binary = all(yes_or_no(label) is not None for label in known)
    none = [
        label for label in known if (yes_or_no(label) == 0 if binary else means_no_event(label))
    ]
    if kind in ("number", "boolean"):
        values = pd.Series(as_numbers(values, "the event"), name=values.name)
        none = [0] if binary else none
    if not none:
        raise CfstatsError(
            f'No row of the event {values.name!r} is coded 0 or "censored": its codes are '
            f"{listing(labels)}. Give one of those two to the code that means no event, as 1 does "
            "in R's codes 1 and 2. If everyone has an event, make the column categorical, with 0 "
            "among its categories."
        )
    ended = np.array([label not in none for label in labels])[codes]
    return pd.concat([values, pd.Series(none[:1], dtype=values.dtype)]), ended


def _check_intervals(
    clock: NumberClock | DateClock,
    rows: np.ndarray,
    origin: np.ndarray,
    last: np.ndarray,
    people: People,
    start: Hashable,
    stop: Hashable,
) -> None:
    starts, stops, slack = clock.start[rows], clock.stop[rows], clock.slack(origin, rows)
    length, gap = stops - starts, np.roll(starts, -1) - stops
    people.refuse(
        length < -slack,
        f"{stop!r} is before {start!r}",
        "Give both on one time scale: stop is not the length of the interval.",
    )
    people.refuse(
        length <= slack,
        f"{stop!r} equals {start!r}",
        "Such an interval holds no time at risk. Drop it if it has no event. If it has one, move "
        "the event to the interval before, or add a little to the stop.",
    )
    people.refuse(
        ~last & (gap < -slack),
        "Intervals overlap or are repeated",
        f"Each {start!r} must be the {stop!r} before it. Drop repeated rows, and split intervals "
        "where they overlap.",
    )
    people.refuse(
        ~last & (gap > slack),
        "There is a gap between intervals",
        f"Each {start!r} must be the {stop!r} before it. If both ends are days that count, add a "
        "day to every stop. Otherwise add a row for the gap, or end follow-up where it begins.",
    )


def _check_size(rows: float, columns: int, width: Width) -> None:
    most = min(limits.PERSON_PERIODS, limits.PERSON_PERIOD_CELLS // columns)
    if rows > most:
        raise CfstatsError(
            f"width={width!r} would make {rows:,.0f} rows, beyond the limit of {most:,} for "
            f"{columns:,} columns. Give a longer width, in the units of the times, or fewer people "
            "or columns."
        )


def _warn_of_unseen(
    frame: pd.DataFrame, rows: np.ndarray, counts: np.ndarray, people: People, ended: np.ndarray
) -> None:
    """Warn of values that no period starts with. `ended` says which people have an event."""
    seen, unseen = np.flatnonzero(counts), np.flatnonzero(counts == 0)
    place = np.searchsorted(seen, unseen)
    before, after = seen[place - 1], seen.take(place, mode="clip")
    final = (after < unseen) | (people.codes[after] != people.codes[unseen])
    fatal = final & ended[people.codes[unseen]]
    missed = [
        (name, _differ(values, rows[unseen], rows[before], rows[np.where(final, before, after)]))
        for name, values in frame.items()
    ]
    findings = {
        "changed between the start of a period and an event in it, for {}. The rows have the "
        "values at the start, so a treatment begun in between is recorded as not begun, which "
        "flatters it.": fatal,
        "had values that held only between the starts of two periods, for {}. They are in no "
        "row.": ~fatal,
    }
    for words, among in findings.items():
        found = [(name, mask & among) for name, mask in missed if (mask & among).any()]
        if found:
            each = [f"{name!r} in {len(set(people.codes[unseen[mask]])):,}" for name, mask in found]
            whose = people.named(unseen[np.any([mask for _, mask in found], axis=0)])
            warn(
                f"{plural(len(found), 'column')} {words.format(whose + ': ' + ', '.join(each))} "
                "If the treatment is one of them, give a shorter width."
            )


def _warn_of_losses(final: np.ndarray, ended: np.ndarray, lost: np.ndarray) -> None:
    """Warn of the first period with events that many leave. `final` is each person's last."""
    periods, place, leaving = np.unique(final, return_inverse=True, return_counts=True)
    present = leaving[::-1].cumsum()[::-1]
    events, losses = np.bincount(place, ended), np.bincount(place, lost)
    for k in np.flatnonzero((events > 0) & (losses > MOST_LOST * present)):
        if losses[k] >= FEWEST_LOST:
            earlier = f", or a horizon of at most {periods[k]}" if periods[k] else ""
            warn(
                f"In period {periods[k]}, follow-up ends part-way for {losses[k]:,.0f} of "
                f"{present[k]:,} people. Events in that period count but their event-free time "
                f"does not, so its risk is too high. Give a shorter width{earlier}."
            )
            return


def _differ(values: pd.Series, rows: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Whether the value in each of some rows differs from those in all of the matching others."""
    taken = values.take(np.concatenate([rows, *others]))
    if kind_of(taken) == "text" and taken.dtype == object:  # which may hold lists
        taken = taken.map(repr, na_action="ignore")
    own, *rest = np.split(taken.factorize()[0], 1 + len(others))
    return np.all(own != np.array(rest), axis=0)
