"""The outcome as numbers, and the rows in which it was seen."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..design import as_binary, as_labels, as_numbers
from ..errors import CfstatsError, listing, plural
from ..inference.intervals import POSITIVE, PROPORTION, REAL, Scale
from ..inference.links import IDENTITY, LOG, LOGIT, Link
from .sample import Sample

LINK_OF = {"binomial": LOGIT, "gaussian": IDENTITY, "poisson": LOG}


@dataclass(frozen=True, eq=False)
class Outcome:
    """Y on each row, which is zero where it was not seen."""

    name: str
    values: np.ndarray
    recorded: np.ndarray  # not missing
    seen: np.ndarray  # neither missing nor censored
    link: Link
    binary: bool
    horizon: float | None = None
    restricted: bool = False  # the time free of the event up to the horizon, not the event
    time: np.ndarray | None = None

    @property
    def key(self) -> tuple[float | None, bool]:
        return self.horizon, self.restricted

    @property
    def scale(self) -> Scale:
        """Where a mean of this outcome lives."""
        if self.restricted:
            return Scale(bounds=(0.0, float(self.horizon or 0)))
        return PROPORTION if self.binary else POSITIVE if self.link is LOG else REAL

    @cached_property
    def restricted_time(self) -> Outcome:
        """The outcome whose mean is the restricted mean time free of the event."""
        assert self.time is not None and self.horizon is not None
        free = np.where(self.values == 1, self.time, self.horizon) * self.seen
        return Outcome(
            self.name,
            free,
            self.recorded,
            self.seen,
            IDENTITY,
            False,
            self.horizon,
            True,
            self.time,
        )


def read_outcomes(sample: Sample, notes: dict[str, bool]) -> list[Outcome]:
    """The outcome, or one for each horizon."""
    settings = sample.settings
    columns = [part.evaluate(sample.frame) for part in settings.outcome.response]
    name, treated = str(settings.outcome.left), sample.arm >= 0
    if settings.horizon is None:
        values, binary = _plain(columns[0], name, settings.family)
        seen = ~np.isnan(values) & treated
        link = LINK_OF[settings.family or ("binomial" if binary else "gaussian")]
        outcomes = [Outcome(name, np.where(seen, values, 0), seen, seen, link, binary)]
    else:
        names = [part.text for part in settings.outcome.response]
        time = _times(columns[0], names[0], settings.horizon)
        ended, event = _events(columns[1], names[1], settings.cause, notes)
        recorded = ~np.isnan(time + ended) & treated
        name = names[1] if settings.cause is None else f"{names[1]} = {settings.cause}"
        outcomes = []
        for horizon in settings.horizon:
            seen = recorded & ((ended == 1) | (time >= horizon))
            values = 1.0 * (seen & event & (time <= horizon))
            outcomes.append(Outcome(name, values, recorded, seen, LOGIT, True, horizon, time=time))
    for outcome in outcomes:
        _check_varies(outcome)
    return outcomes


def _plain(column: pd.Series, name: str, family: str | None) -> tuple[np.ndarray, bool]:
    if (coded := as_binary(column)) is not None:
        return coded, family != "poisson"
    if not pd.api.types.is_numeric_dtype(column):
        levels = as_labels(column, f"the outcome {name!r}")[1]
        words = [x for x in levels if isinstance(x, str) and any(c.isalpha() for c in x)]
        if len(words) == len(levels):
            raise CfstatsError(
                f"The outcome {name!r} has the labels {listing(levels)}. Say which is the event, "
                f'as in "I({name} == {levels[-1]!r}) ~ ...".'
            )
    values = as_numbers(column, f"the outcome {name!r}")
    low, high = np.nanmin(values), np.nanmax(values)
    if family is None:
        check_not_codes(values, name, ', or give family="gaussian" to analyse it as a number')
    if family == "binomial":
        raise CfstatsError(
            f'family="binomial" needs a 0/1 outcome, but {name!r} runs from {low:g} to {high:g}. '
            f'Say which value is the event, as in "I({name} == {high:g}) ~ ...".'
        )
    if family == "poisson" and low < 0:
        raise CfstatsError(
            f'family="poisson" needs counts, but {name!r} is negative in '
            f"{plural(int(np.sum(values < 0)), 'row')}. Correct them, or set them to missing."
        )
    return values, False


def check_not_codes(values: np.ndarray, name: str, otherwise: str = "") -> None:
    """Refuse an outcome with two values other than 0 and 1, since either could be the event."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low < high and (low, high) != (0, 1) and not np.any((values > low) & (values < high)):
        raise CfstatsError(
            f"The outcome {name!r} takes only the values {low:g} and {high:g}. Say which is the "
            f'event, as in "I({name} == {high:g}) ~ ..."{otherwise}.'
        )


def _times(column: pd.Series, name: str, horizons: tuple[float, ...]) -> np.ndarray:
    time = as_numbers(column, f"the follow-up time {name!r}")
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
    column: pd.Series, name: str, cause: object, notes: dict[str, bool]
) -> tuple[np.ndarray, np.ndarray]:
    """Whether follow-up ended in any event (NaN if missing), and in the one of interest."""
    if (coded := as_binary(column)) is not None and cause in (None, 1, "1"):
        return coded, coded == 1
    codes, levels = as_labels(column, f"the event {name!r}")
    censored = [j for j, x in enumerate(levels) if str(x).strip().lower() in ("0", "censored")]
    causes = [x for j, x in enumerate(levels) if j not in censored]
    if cause not in causes:
        raise CfstatsError(
            f"The event {name!r} has the codes {listing(levels)}"
            + (" and no cause= is given" if cause is None else f", so cause={cause!r} is no event")
            + ". Code 0 means censored. If another code does, say which is the event, as in "
            f"Surv(time, {name} == {levels[-1]!r}). For competing events, name the one of "
            f"interest, as in cause={(causes or [1])[0]!r}."
        )
    if not censored:
        notes[
            f'No row of {name!r} is coded 0 or "censored", so nobody counts as censored and every '
            f"code but {cause!r} is a competing event. If one of them means censored, recode it."
        ] = True
    ended = np.where(codes < 0, np.nan, ~np.isin(codes, censored))
    return ended, codes == levels.index(cause)


def _check_varies(outcome: Outcome) -> None:
    values = outcome.values[outcome.seen]
    when = "" if outcome.horizon is None else f" by the horizon {outcome.horizon:g}"
    if not len(values):
        raise CfstatsError(f"The outcome {outcome.name!r} is missing in every complete row.")
    if values.min() == values.max():
        raise CfstatsError(
            f"The outcome {outcome.name!r}{when} is {values[0]:g} in every row, so there is "
            "nothing to estimate. Check its coding"
            + (", or choose another horizon." if when else ".")
        )
