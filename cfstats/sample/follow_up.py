"""The time and the event of a Surv() outcome, as checked numbers."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..data.coding import as_binary, as_labels, as_numbers, as_text, is_float32, yes_or_no
from ..data.decimals import tie_times, widen
from ..design import Expression
from ..design.categories import as_in_data
from ..errors import CfstatsError, listing, plural
from ..ledger import Ledger
from .sample import Sample

CENSORED = ("0", "censored")
NEARLY_ALL = 0.9  # of the rows with one ending
BY_CHANCE = 0.01  # gaps that line up with an ending less often than this are no accident


def read_follow_up(sample: Sample, notes: Ledger) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's time, whether any event ended it (NaN if missing), and whether the cause did."""
    settings = sample.settings
    times, events = settings.outcome.response
    time = _times(times.evaluate(sample.frame), times.text, settings.horizon or ())
    ended, event = _events(events.evaluate(sample.frame), events, settings.cause, notes)
    if np.isnan(time + ended).any():
        treated = sample.arm >= 0  # a source with no treatment has no outcomes either
        groups = [treated, *(treated & (sample.source == s) for s in np.unique(sample.source))]
        for rows in [*groups, *(sample.arm == arm for arm in np.unique(sample.arm[treated]))]:
            _check_gaps(time[rows], ended[rows], event[rows], times.text, events.text)
    return time, ended, event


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
    if horizons[-1] > (longest := np.nanmax(time, initial=0)):
        raise CfstatsError(
            f"horizon={horizons[-1]:g} is beyond follow-up: the longest {name!r} is {longest:g}. "
            "Choose an earlier horizon, in the same units."
        )
    return time


def _events(
    column: pd.Series, term: Expression, cause: object, notes: Ledger
) -> tuple[np.ndarray, np.ndarray]:
    name = term.text
    if (coded := as_binary(column)) is not None:
        if cause is None or yes_or_no(cause) == 1:
            return coded, coded == 1
        raise CfstatsError(
            f"The event {name!r} is yes or no, so cause={listing([cause])} is no event. Leave "
            "cause= out."
        )
    codes, levels = as_labels(column, f"the event {name!r}")
    censored = [j for j, level in enumerate(levels) if _means_censored(level)]
    causes = [level for j, level in enumerate(levels) if j not in censored]
    one_event = f"write the event's code in Surv(time, {name} == <code>)"
    if (cause := as_in_data(cause, levels)) not in causes:
        raise CfstatsError(
            f"The event {name!r} has the codes {listing(levels)}"
            + (" and no cause= is given" if cause is None else f", so cause={cause!r} is no event")
            + f". Make any that means unknown missing. If all but one mean censored, {one_event}. "
            "For competing events, code censoring as 0, and give the one of interest as cause=."
        )
    declared = column.cat.categories if column.dtype == "category" else ()
    if not censored and not any(map(_means_censored, declared)):
        if not term.labels_met > set(levels):
            zero = "censored" if isinstance(cause, str) else 0
            raise CfstatsError(
                f'No row of {name!r} is coded 0 or "censored": its codes are {listing(levels)}. If '
                f"one of them means censored, as 1 does in R's codes 1 and 2, recode it as {zero!r}"
                f", or {one_event} and leave cause= out. If nobody was censored, say so with "
                f"Surv(time, factor({name}, levels={[zero, *levels]}))."
            )
        notes.warn(
            f'None of these rows of {name!r} is coded 0 or "censored", so nobody counts as '
            f"censored and every code but {cause!r} is a competing event."
        )
    if censored:
        term.labels_met.update(levels)
    ended = np.where(codes < 0, np.nan, ~np.isin(codes, censored))
    return ended, codes == levels.index(cause)


def _means_censored(level: object) -> bool:
    return level == 0 or str(as_text(level)).strip().lower() in CENSORED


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
