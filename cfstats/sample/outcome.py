"""The outcome as numbers, and the rows in which it was seen."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.coding import as_binary, as_labels, as_numbers, as_text, few_codes, unknown_codes
from ..data.decimals import as_typed
from ..design import Expression
from ..design.syntax import quote
from ..errors import CfstatsError, check_product, listing, plural
from ..inference.intervals import COUNT, PROPORTION, REAL, Scale
from ..inference.links import IDENTITY, LOG, LOGIT, Link
from ..ledger import Ledger
from .follow_up import FollowUp, read_follow_up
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
    follow_up: FollowUp | None = None

    @property
    def key(self) -> tuple[float | None, bool]:
        return self.horizon, self.restricted

    @property
    def scale(self) -> Scale:
        """Where a mean of this outcome lives."""
        if self.restricted:
            return Scale(LOGIT, (0.0, float(self.horizon or 0)))
        return PROPORTION if self.binary else COUNT if self.link is LOG else REAL

    @cached_property
    def restricted_time(self) -> Outcome:
        """The outcome whose mean is the restricted mean time free of the event."""
        assert self.follow_up is not None and self.horizon is not None
        free = np.where(self.values == 1, self.follow_up.time, self.horizon) * self.seen
        return replace(self, values=free, link=IDENTITY, binary=False, restricted=True)

    @property
    def censored(self) -> np.ndarray:
        """The rows that are lost before the horizon."""
        if (follow_up := self.follow_up) is None:
            return self.recorded & ~self.seen
        return follow_up.censored & (follow_up.time < (self.horizon or 0))

    def at(self, times: Sequence[float], whole: bool = False) -> list[Outcome]:
        """At other horizons, within the follow-up that is modelled, or the `whole` of that."""
        assert self.follow_up is not None
        follow_up = self.follow_up.whole
        follow_up = follow_up if whole else follow_up.from_origin
        if times[-1] > follow_up.end:
            raise CfstatsError(
                f"The time {times[-1]:g} is past {follow_up.end:g}, where this study's models "
                "stop. Choose earlier times, or give the Study a later horizon=."
            )
        if follow_up.in_periods and any(time % 1 for time in times):
            raise CfstatsError("A LongStudy's times are counts of periods. Give whole numbers.")
        return at_horizons(self.name, replace(follow_up, horizons=tuple(times)))

    @cached_property
    def at_start(self) -> Outcome:
        """This outcome as a weight sees it before anyone is censored."""
        return replace(self, seen=self.recorded, horizon=None, follow_up=None)


def at_horizons(name: str, follow_up: FollowUp) -> list[Outcome]:
    """Whether the event has occurred by each horizon."""
    check_product(horizons=len(follow_up.horizons), rows=len(follow_up.time))
    # All at once: a large request that fails is refused, but a small one can end the process.
    horizons, time = np.array(follow_up.horizons, dtype=float)[:, None], follow_up.time
    seen = follow_up.recorded & (follow_up.ended | (time >= horizons))
    if follow_up.entry is not None:
        seen &= follow_up.entry < horizons
    values = 1.0 * (follow_up.event & (time <= horizons))
    return [
        Outcome(name, y, follow_up.recorded, known, LOGIT, True, horizon, follow_up=follow_up)
        for y, known, horizon in zip(values, seen, follow_up.horizons, strict=True)
    ]


def read_outcomes(sample: Sample, notes: Ledger) -> list[Outcome]:
    """The outcome, or one for each horizon."""
    settings = sample.settings
    response = settings.outcome.response
    name, treated = str(settings.outcome.left), sample.arm >= 0
    if len(response) == 1:
        values, binary = read_plain(response[0], sample.frame, settings.family)
        seen = ~np.isnan(values) & treated
        link = LINK_OF[settings.family or ("binomial" if binary else "gaussian")]
        outcomes = [Outcome(name, np.where(seen, values, 0), seen, seen, link, binary)]
    else:
        name = response[-1].text + ("" if settings.cause is None else f" = {settings.cause}")
        outcomes = at_horizons(name, read_follow_up(sample, notes))
    if not any(np.ptp(o.values[o.seen]) for o in outcomes[:-1] if o.seen.any()):
        check_varies(outcomes[-1])  # a curve may start before the first event, or end at the last
    return outcomes


def read_plain(
    response: Expression, frame: pd.DataFrame, family: str | None
) -> tuple[np.ndarray, bool]:
    """The values, and whether they are events."""
    column, name = response.evaluate(frame), response.text
    met = response.labels_met  # the codes of a study that was split before
    if (coded := as_binary(column)) is not None:
        return coded, family != "poisson"
    if not pd.api.types.is_numeric_dtype(column):
        levels = as_labels(column, f"the outcome {name!r}")[1]
        words = [x for x in map(as_text, levels) if isinstance(x, str) and any(map(str.isalpha, x))]
        if len(words) == len(levels):
            raise CfstatsError(
                f"The outcome {name!r} has the labels {listing(levels)}. "
                f"{_name_the_event(name, len(levels))}."
            )
    values = as_numbers(column, f"the outcome {name!r}")
    low, high = np.nanmin(values), np.nanmax(values)
    if family is None:
        codes = few_codes(values)
        if not codes or not met.issuperset(codes):
            check_not_codes(values, response, frame, 'give family="gaussian"')
        met.update(codes)
    if family == "binomial":
        codes = few_codes(values)
        held = f"has the values {listing(codes)}" if codes else f"runs from {low:g} to {high:g}"
        raise CfstatsError(
            f'family="binomial" needs a 0/1 outcome, but {name!r} {held}. '
            f"{_name_the_event(name, len(codes))}."
        )
    if family == "poisson" and low < 0:
        raise CfstatsError(
            f'family="poisson" needs counts, but {name!r} is negative in '
            f"{plural(int(np.sum(values < 0)), 'row')}. Correct them, or set them to missing."
        )
    return values, False


def _name_the_event(name: str, count: int) -> str:
    """The cure for an outcome of `count` labels, of which any could be the event."""
    unknown = "Make any that means unknown missing, and say" if count > 2 else "Say"
    return f'{unknown} which is the event by writing it in "I({name} == <label>) ~ ..."'


def check_not_codes(
    values: np.ndarray, response: Expression, frame: pd.DataFrame, cure: str | None = None
) -> None:
    """Refuse a yes/no outcome that is not 0 and 1, or that has a code for unknown.

    I(y) takes a column as it is. `cure` is any other way to say that the outcome is a number.
    """
    name, column = response.text, response.columns[0]
    if re.fullmatch(rf"I\(\s*(`?){re.escape(str(column))}\1\s*\)", name):
        return
    if cure is None and response.column is not None:
        cure = f"write I({quote(column)}) on the left side"
    otherwise = f", or {cure} to analyse it as a number" if cure else ""
    low, high = np.nanmin(values), np.nanmax(values)
    if low < high and (low, high) != (0, 1) and not np.any((values > low) & (values < high)):
        raise CfstatsError(
            f"The outcome {name!r} takes only the values {low:g} and {high:g}. Say which is the "
            f"event, with I({name} == {low:.15g}) or I({name} == {high:.15g}) on the left side"
            f"{otherwise}."
        )
    # A computed outcome, such as a change from -1 to 1, has such a code only if a column does.
    for held in response.read(frame) if unknown_codes(values) else ():
        numbers = pd.to_numeric(held, errors="coerce").to_numpy(float, na_value=np.nan)
        if unknown := unknown_codes(numbers):
            rows = plural(int(np.isin(numbers, unknown).sum()), "row")
            raise CfstatsError(
                f"The outcome {held.name!r} has the values {listing(few_codes(numbers))}, so it "
                f"looks like yes or no, with {listing(unknown)} for unknown in {rows}. Make those "
                f"missing with .replace({unknown}, np.nan) on that column{otherwise}."
            )


def check_varies(outcome: Outcome) -> None:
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


def find_horizon(horizons: Sequence[float | None], horizon: float | None) -> int:
    """The position of one of a study's horizons, by default the last."""
    if isinstance(horizon, float | np.floating):
        horizon = as_typed(float(horizon))
    if horizon is not None and (np.ndim(horizon) or horizon not in horizons):
        known = listing(each for each in horizons if each is not None)
        cure = f"Choose from {known}." if known else "It needs a Surv(time, event) outcome."
        raise CfstatsError(f"horizon={horizon!r} is not one of the study's. {cure}")
    return -1 if horizon is None else horizons.index(horizon)
