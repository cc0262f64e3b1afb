"""The times and the event of a Surv() outcome, as checked numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.coding import (
    as_binary,
    as_labels,
    as_numbers,
    fold,
    is_float32,
    means_no_event,
    yes_or_no,
)
from ..data.decimals import tie_times, widen
from ..design import Expression
from ..design.categories import as_in_data
from ..errors import CfstatsError, listing, plural
from ..fits.followed import Steps
from ..fits.incidence import Bins
from ..fits.risk_sets import Ranks
from ..inference.inversions import FEW
from ..ledger import Ledger
from .sample import Sample

BINS = 32
NOT_EVENTS = ("lost", "loss to", "ltfu", "dropout", "drop-out", "dropped out", "withdr")
NEARLY_ALL = 0.9  # of the rows with one ending
BY_CHANCE = 0.01  # gaps that line up with an ending less often than this are no accident


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's follow-up, and the horizons. Models are fitted on what happens up to the `end`."""

    time: np.ndarray
    entry: np.ndarray | None
    ended: np.ndarray  # in an event of any cause
    event: np.ndarray  # of the cause that is studied
    recorded: np.ndarray  # for other rows, the three above are zero
    horizons: tuple[float, ...]
    end: float
    origin: float = 0.0  # from which risks are counted
    uncut: FollowUp | None = None  # with any follow-up before the origin
    in_periods: bool = False  # times are counts of periods, with nothing between them

    @property
    def whole(self) -> FollowUp:
        return self.uncut or self

    @property
    def span(self) -> tuple[bool, float]:
        """What tells one study's fits apart: they are the same for any horizons."""
        return self.uncut is None, self.end

    def by(self, happened: np.ndarray, time: float | None = None) -> np.ndarray:
        """Those of some rows that leave by this time, or else by the end."""
        return happened & (self.time <= (self.end if time is None else time))

    @cached_property
    def censored(self) -> np.ndarray:
        """The rows that are lost before the end."""
        lost = self.recorded & ~self.ended & (self.time < self.end)
        return lost if self.entry is None else lost & (self.entry < self.time)

    @property
    def person_time(self) -> np.ndarray:
        until = np.minimum(self.time, self.end)
        return until if self.entry is None else np.maximum(until - self.entry, 0)

    @property
    def totals(self) -> dict[str, np.ndarray]:
        """What each row adds to the counts that a paper reports, up to the end."""
        others = self.by(self.ended & ~self.event)
        competing = {"competing events": others} if others.any() else {}
        return {"events": self.by(self.event), **competing, "person-time": self.person_time}

    def at_risk(self, time: float) -> np.ndarray:
        """The rows that are followed at this time. At the origin, those about to be."""
        entered = self.entry is None or (self.entry < time) | (self.entry == self.origin)
        return self.recorded & (self.time >= time) & entered

    def numbers(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """How many of some rows are `at_risk` at each of `times`, from the origin on."""
        rows = rows & self.recorded
        gone = np.searchsorted(np.sort(self.time[rows]), times)
        if self.entry is None:
            return np.count_nonzero(rows) - gone
        after = np.maximum(times, np.nextafter(self.origin, np.inf))
        return np.searchsorted(np.sort(self.entry[rows]), after) - gone

    def well_followed(self, groups: Iterable[np.ndarray]) -> tuple[float, float]:
        """When every group first has ten rows at risk, or else half of its most, and when last."""
        spans = []
        for rows in groups:
            exits = np.sort(self.time[rows & self.recorded])
            if self.entry is None:
                spans.append([0.0, exits[-min(-(-len(exits) // 2), FEW)]])
                continue
            entries = np.sort(self.entry[rows & self.recorded])
            arrived = np.searchsorted(entries, entries, "right") - np.searchsorted(
                exits, entries, "right"
            )
            left = np.searchsorted(entries, exits) - np.searchsorted(exits, exits)
            spans.append(
                [
                    entries[arrived >= min(arrived.max() / 2, FEW)][0],
                    exits[left >= min(left.max() / 2, FEW)][-1],
                ]
            )
        starts, ends = np.transpose(spans)
        return float(starts.max()), float(ends.min())

    @property
    def from_origin(self) -> FollowUp:
        """The follow-up of those who are still free of events at the origin, from then on."""
        if self.entry is None:
            return self
        stays = self.time > self.origin
        entry, time = (stays * each for each in (np.maximum(self.entry, self.origin), self.time))
        ended, event = self.ended & stays, self.event & stays
        return replace(self, time=time, entry=entry, ended=ended, event=event, uncut=self)

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks.of(self.time)

    @cached_property
    def cuts(self) -> np.ndarray:
        """The ends of bins that hold equal numbers of exits, or of each time if times are few."""
        exits = np.sort(self.time[self.recorded & (self.time < self.end)])
        if np.count_nonzero(np.diff(exits)) >= 2 * BINS:
            exits = exits[np.arange(1, BINS) * len(exits) // BINS]
        return np.unique(np.append(exits, self.end))

    @cached_property
    def bins(self) -> Bins:
        """The `cuts` and the horizons."""
        ends, ended = np.union1d(self.cuts, self.horizons), np.sort(self.time[self.by(self.ended)])
        size, lost = len(ends), np.sort(self.time[self.censored])
        passed = np.r_[0, np.searchsorted(ended, ends, side="right")]
        own = np.searchsorted(ends, lost, side="right")
        earlier = np.searchsorted(ended, lost, side="right") - passed[own]
        gone = np.bincount(own, earlier, size) / np.maximum(
            np.bincount(own, None, size) * np.diff(passed), 1
        )
        times = np.sort(self.time[self.by(self.event)])
        own = np.searchsorted(ends, times)
        count = np.bincount(own, None, size)
        typical = np.where(count > 0, np.bincount(own, times, size) / np.maximum(count, 1), ends)
        return Bins(ends, np.searchsorted(ends, self.horizons), gone, typical)

    @cached_property
    def last_bin(self) -> np.ndarray:
        """The bin in which each row leaves. A censoring at the end of one comes in the next."""
        ends, codes = self.bins.ends, self.ranks.codes
        own = self.ranks.among(ends, before=True).astype(np.min_scalar_type(len(ends)))[codes]
        return own + (~self.ended & (np.append(ends, np.nan)[own] == self.time))

    @cached_property
    def steps(self) -> Steps:
        """The times of any event, and the horizons."""
        ended = self.by(self.ended)
        levels, codes = self.ranks
        times = np.union1d(levels[np.bincount(codes, ended) > 0], self.horizons)
        reach = self.ranks.among(times)[codes]
        start = None if self.entry is None else np.searchsorted(times, self.entry, side="right")
        cuts = self.cuts if len(times) > 2 * BINS else times
        firsts, own = np.unique(
            np.searchsorted(cuts, times), return_index=True, return_inverse=True
        )[1:]
        middles = (firsts + np.append(firsts[1:], len(times))) // 2
        return Steps(times, reach, start, ended, self.by(self.event), own, times[middles])


def read_follow_up(sample: Sample, notes: Ledger) -> FollowUp:
    """The follow-up. Without horizons, it runs for as long as every arm is followed.

    A risk then takes the last time at which every arm is well followed, and with delayed entry
    it starts at the first: one event among the first few to enter would rule the whole curve.
    """
    settings, horizons = sample.settings, sample.settings.horizon or ()
    *entries, times, events = settings.outcome.response
    time = _times(times.evaluate(sample.frame), times.text, horizons)
    ended, event = read_events(events.evaluate(sample.frame), events, settings.cause, notes)
    if np.isnan(time + ended).any():
        treated = sample.arm >= 0  # a source with no treatment has no outcomes either
        groups = [treated, *(treated & (sample.source == s) for s in np.unique(sample.source))]
        for rows in [*groups, *(sample.arm == arm for arm in np.unique(sample.arm[treated]))]:
            _check_gaps(time[rows], ended[rows], event[rows], times.text, events.text)
    entry, recorded = None, ~np.isnan(time + ended) & (sample.arm >= 0)
    if entries:
        entry = _times(entries[0].evaluate(sample.frame), entries[0].text, horizons)
        entry, time = np.split(tie_times(np.r_[entry, time], (0, *horizons)), 2)
        recorded &= ~np.isnan(entry)
        _check_order(entry[recorded], time[recorded], ended[recorded], entries[0].text, times.text)
        entry = np.where(recorded, entry, 0) if entry[recorded].any() else None
    time = np.where(recorded, time, 0)
    if horizons and horizons[0] > time.max():
        raise CfstatsError(
            f"horizon={horizons[0]:g} is beyond follow-up: the longest {times.text!r} is "
            f"{time.max():g}. Choose an earlier horizon, in the same units."
        )
    ended, event = recorded & (ended == 1), recorded & event
    made = FollowUp(time, entry, ended, event, recorded, horizons, max(horizons, default=0.0))
    if horizons and entry is None:
        return made
    cells = [sample.cell == cell for cell in np.unique(sample.cell[recorded])] or [recorded]
    if not event.any():
        raise CfstatsError(f"No row has the event {events.text!r}. Check its coding.")
    origin, last = made.well_followed(cells)
    if horizons and horizons[-1] <= origin:
        raise CfstatsError(
            f"horizon={horizons[-1]:g} is not after {origin:g}, the first time at which every arm "
            "is well followed. Choose a later horizon, on the scale of the entries and exits."
        )
    if not horizons:
        plain = float(Context(3, ROUND_FLOOR).create_decimal(repr(last)))
        made = replace(
            made,
            horizons=(plain if plain > origin else last,),
            end=float(min(time[c].max() for c in cells)),
        )
    return made if entry is None else replace(made, origin=origin).from_origin


def _check_order(
    entry: np.ndarray, time: np.ndarray, ended: np.ndarray, entry_name: str, exit_name: str
) -> None:
    if count := int(np.sum(time < entry)):
        raise CfstatsError(
            f"The exit {exit_name!r} is before the entry {entry_name!r} in {plural(count, 'row')}. "
            "Write Surv(entry, exit, event) with both on one time scale: exit is not the length "
            "of follow-up. Correct any other such rows, or set their times to missing."
        )
    if count := int(np.sum((time == entry) & (ended == 1))):
        raise CfstatsError(
            f"In {plural(count, 'row')} with an event, the exit {exit_name!r} equals the entry "
            f"{entry_name!r}, so they were never at risk. Add a fraction of a unit to those "
            "exits, or leave the rows out if the event came before entry."
        )


def _times(column: pd.Series, name: str, horizons: tuple[float, ...]) -> np.ndarray:
    time = as_numbers(column, f"the follow-up time {name!r}")
    if is_float32(column):
        for horizon in horizons:  # such as 90 / 365.25, which is no short decimal
            time[time == widen(np.float32(horizon))] = horizon
    time = tie_times(time, (0, *horizons))
    if negative := int(np.sum(time < 0)):
        raise CfstatsError(
            f"The follow-up time {name!r} is negative in {plural(negative, 'row')}. Correct them, "
            "or set them to missing."
        )
    return time


def read_events(
    column: pd.Series, term: Expression, cause: object, notes: Ledger, call: str = "Surv(time, "
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row has any event, which may be missing, and whether it has the `cause`."""
    name = term.text
    if (coded := as_binary(column)) is not None:
        if cause is None or yes_or_no(cause) == 1:
            return coded, coded == 1
        raise CfstatsError(
            f"The event {name!r} is yes or no, so cause={listing([cause])} is no event. Leave "
            "cause= out."
        )
    codes, levels = as_labels(column, f"the event {name!r}")
    censored = [j for j, level in enumerate(levels) if means_no_event(level)]
    causes = [level for j, level in enumerate(levels) if j not in censored]
    one_event = f"write the event's code in {call}{name} == <code>)"
    if (cause := as_in_data(cause, levels)) not in causes:
        raise CfstatsError(
            f"The event {name!r} has the codes {listing(levels)}"
            + (" and no cause= is given" if cause is None else f", so cause={cause!r} is no event")
            + f". Make any that means unknown missing. If all but one mean censored, {one_event}. "
            "For competing events, code censoring as 0, and give the one of interest as cause=."
        )
    if lost := [c for c in causes if c != cause and fold(c).startswith(NOT_EVENTS)]:
        code = "missing" if call == "Event(" else '"censored"'
        raise CfstatsError(
            f"The event {name!r} has {listing(lost)}, which would count as a competing event, "
            f"after which nobody can have {cause!r}. If it means that follow-up stopped, make it "
            f'{code}. If it is an event in its own right, call it "competing".'
        )
    declared = column.cat.categories if column.dtype == "category" else ()
    if not censored and not any(map(means_no_event, declared)):
        if not term.labels_met > set(levels):
            zero = "censored" if isinstance(cause, str) else 0
            raise CfstatsError(
                f'No row of {name!r} is coded 0 or "censored": its codes are {listing(levels)}. If '
                f"one of them means censored, as 1 does in R's codes 1 and 2, recode it as {zero!r}"
                f", or {one_event} and leave cause= out. If nobody was censored, say so with "
                f"{call}factor({name}, levels={[zero, *levels]}))."
            )
        notes.warn(
            f'None of these rows of {name!r} is coded 0 or "censored", so nobody counts as '
            f"censored and every code but {cause!r} is a competing event."
        )
    if censored:
        term.labels_met.update(levels)
    ended = np.where(codes < 0, np.nan, ~np.isin(codes, censored))
    return ended, codes == levels.index(cause)


def _check_gaps(
    time: np.ndarray, ended: np.ndarray, event: np.ndarray, time_name: str, event_name: str
) -> None:
    """Refuse gaps that say how follow-up ended, since they are not missing at random."""
    known, blank = ~np.isnan(ended), np.isnan(time)
    if (count := int(np.sum(~known & ~blank))) and known.any() and not (ended == 0).any():
        raise CfstatsError(
            f"The event {event_name!r} is blank in {plural(count, 'row')} with a time, and marks "
            "no row as censored. If a blank means no event, fill it with .fillna(0). If it means "
            f"unknown, make {time_name!r} missing in those rows too."
        )
    endings = {
        "without an event": ended == 0,
        "with the event": known & event,
        "with a competing event": (ended == 1) & ~event,
    }
    for words, rows in endings.items():
        size, inside, outside = rows.sum(), np.sum(blank & rows), np.sum(blank & known & ~rows)
        if not size or inside < NEARLY_ALL * size or 2 * outside > known.sum() - size:
            continue
        from scipy.stats import hypergeom

        if hypergeom.sf(inside - 1, known.sum(), inside + outside, size) < BY_CHANCE:
            raise CfstatsError(
                f"The follow-up time {time_name!r} is blank in {inside:,} of {plural(size, 'row')} "
                f"{words}, so it is not missing at random. Every row needs the time at which its "
                "follow-up ended. If that is in another column, write "
                f"Surv(pmin({time_name}, <other>, na.rm=TRUE), {event_name})."
            )
