"""Every person's rows in order of time, and the refusal of any history that is malformed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from ...data.coding import as_labels, as_numbers, factorize, few_codes, fold, kind_of, plain_label
from ...data.frames import missing_rows, read_column
from ...data.records import Reason
from ...errors import CfstatsError, listing, plural, series
from ...inference.links import LOGIT
from ...ledger import Ledger
from ..follow_up import read_events
from ..outcome import LINK_OF, read_plain
from ..sample import Sample
from .settings import LongSettings

MOST_NAMED = 3
UNTREATED = {"0", "none", "no", "untreated", "no treatment", "unexposed", "placebo", "control"}
TO_PERIODS = "To cut start-stop rows, with numbers or dates, into periods, use cf.person_periods."


def as_periods(data: pd.DataFrame, name: Hashable) -> np.ndarray:
    """The column of periods as numbers, which may still be missing or fractional."""
    values = read_column(data, name, "time")
    if kind_of(values) == "date":
        raise CfstatsError(f"time={name!r} holds dates, and must count periods. {TO_PERIODS}")
    return as_numbers(values, f"time={name!r}")


class Histories(Sample):
    """All the rows, sorted by person and period.

    Attributes
    ----------
    supplied_rows : DataFrame
        The user's frame. `order` has the position in it of each sorted row.
    person, period, place : ndarray
        Each row's person as a code, its time, and the count of that person's rows before it.
    last : ndarray
        The position of the person's last row.
    y, seen, free : ndarray
        The outcome or the event, whether it is known, and whether it lets follow-up go on.
    followed : ndarray
        Whether the row is of a source that records treatments and outcomes.
    """

    settings: LongSettings

    def __init__(self, data: pd.DataFrame, settings: LongSettings) -> None:
        self.supplied_rows, layout = data, settings.layout
        person, self.people = as_labels(data[layout.unit], f"unit={layout.unit!r}")
        period = as_periods(data, layout.time)
        for role, lacking in (("unit", person < 0), ("time", np.isnan(period))):
            if lacking.any():
                raise CfstatsError(
                    f"{role}={getattr(layout, role)!r} is missing in "
                    f"{plural(int(lacking.sum()), 'row')}, at {listing(data.index[lacking], 3)} of "
                    "the index. Fill it in, or remove those rows."
                )
        ahead = np.diff(person)
        in_order = np.all((ahead > 0) | ((ahead == 0) & (np.diff(period) > 0)))
        self.order = np.arange(len(data)) if in_order else np.lexsort((period, person))
        self.person, self.period = person[self.order], period[self.order]
        sizes = np.bincount(self.person)
        self.last = np.repeat(np.cumsum(sizes) - 1, sizes)
        self.place = np.arange(len(data)) - self.last + np.repeat(sizes - 1, sizes)
        self.settings, self.ledger = settings, Ledger()
        self._check_periods()
        rows = data if in_order else data.iloc[self.order]
        super().__init__(rows.reset_index(drop=True), settings, {})
        if self.dose is not None:
            raise CfstatsError(
                f"The treatment {self.arms.name!r} has more than ten values. Cut it into arms."
            )
        self._read_outcome()

    def untreated(self, needed_by: str) -> int:
        """The arm that means no treatment. Of three or more, the first by spelling need not be."""
        arms = self.arms
        if len(arms) == 2:
            return 0
        named = [arm for arm, level in enumerate(arms.levels) if fold(level) in UNTREATED]
        if len(named) == 1:
            return named[0]
        dtype = self.frame.dtypes.get(arms.name)
        ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
        if ordered and (lowest := arms.index(dtype.categories[0])) is not None:
            return lowest
        raise CfstatsError(
            f"{needed_by} needs the level of {arms.name!r} that means no treatment, and its levels "
            f'are {listing(arms.levels)}. Code that one as 0 or "none", or put it first in an '
            "ordered Categorical."
        )

    def whom(self, rows: np.ndarray) -> str:
        """Some rows, by their positions, as a count of people and the first row of a few."""
        layout = self.settings.layout
        people, firsts = np.unique(self.person[rows], return_index=True)
        named = [
            f"{layout.unit} {self.people[self.person[row]]!r} in {layout.time} "
            f"{plain_label(float(self.period[row]))}"
            for row in rows[firsts[:MOST_NAMED]]
        ]
        named += ["others"] * (len(people) > MOST_NAMED)
        return f"{plural(len(people), 'person', 'people')} ({series(named)})"

    def refuse(self, where: np.ndarray, problem: str, cure: str) -> None:
        """Refuse any rows in a mask. The `problem` reads on with "for 3 people"."""
        if where.any():
            raise CfstatsError(f"{problem} for {self.whom(np.flatnonzero(where))}. {cure}")

    def check_complete(
        self, frame: pd.DataFrame, columns: Iterable[Hashable], rows: np.ndarray
    ) -> None:
        """Refuse a missing value in a frame of some `rows`."""
        self.refuse_gaps(missing_rows(frame, columns), rows)

    def refuse_gaps(self, missing: Mapping[Hashable, np.ndarray], rows: np.ndarray) -> None:
        for name, lacking in missing.items():
            if lacking.any():
                raise CfstatsError(
                    f"{name!r} is missing for {self.whom(rows[lacking])}, and no row of a history "
                    "can be left out. Fill it in, as by carrying the last value forward with "
                    f"data.groupby({self.settings.layout.unit!r}).ffill() on that column, or "
                    "impute it; or end those people's rows before the gap, so that they are lost."
                )

    def _changes(self, values: np.ndarray) -> np.ndarray:
        return np.r_[False, values[1:] != values[:-1]] & (self.place > 0)

    def _check_periods(self) -> None:
        time, later = f"time={self.settings.layout.time!r}", self.place > 0
        step = np.diff(self.period, prepend=0)
        cure = f"Number the periods 0, 1, 2 and so on. {TO_PERIODS}"
        self.refuse(self.period % 1 != 0, f"{time} is not a whole number", cure)
        self.refuse(
            later & (step == 0),
            f"{time} repeats a period",
            "Keep one row for each person and period, and give different people, as in different "
            f"sources, different ids. {TO_PERIODS}",
        )
        self.refuse(
            later & (step > 1),
            f"{time} skips the period before a row",
            "Number the periods consecutively. For a missed visit, add a row that carries the "
            f"last values forward. {TO_PERIODS}",
        )

    def _incomplete(self, weights: np.ndarray | None) -> dict[Reason, np.ndarray]:
        """No row is left out. What describes a person must be there, and must not change."""
        s, source, lacking = self.settings, self.supplied_source, self.supplied_arm < 0
        fixed = {c: factorize(self.data[c])[0] for c in (s.weights, s.cluster) if c is not None}
        fixed |= {} if s.trial is None else {str(s.trial.left): source}
        missing = {name: codes < 0 for name, codes in fixed.items()}
        if lacking.any():  # a source with no treatment at all is a target of covariates only
            missing[self.arms.name] = lacking & np.isin(source, np.unique(source[~lacking]))
        self.refuse_gaps(missing, np.arange(len(source)))
        for name, codes in fixed.items():
            self.refuse(
                self._changes(codes),
                f"{name!r} describes a whole person, but changes",
                "Give each person one value. If these are different people, as in different "
                "sources, give them different ids.",
            )
        return {}

    def _read_outcome(self) -> None:
        settings, (term,) = self.settings, self.settings.outcome.response
        is_last, column = np.arange(self.count) == self.last, term.evaluate(self.frame)
        if column.isna().all():
            raise CfstatsError(f"The outcome {term.text!r} is missing in every row.")
        if settings.outcome.is_event:
            ended, event = read_events(column, term, settings.cause, self.ledger, "Event(")
            self.seen, self.free, self.y = ~np.isnan(ended), ended == 0, 1.0 * event
            self.link, self.binary = LOGIT, True
        else:
            values, self.binary = read_plain(term, self.frame, settings.family)
            self.link = LINK_OF[settings.family or ("binomial" if self.binary else "gaussian")]
            self.seen, self.y = ~np.isnan(values), np.nan_to_num(values)
            self.free = np.ones(self.count, dtype=bool)
            self._check_not_an_event(values, is_last)
        recorded = np.bincount(self.source, self.seen & (self.arm >= 0), 2) > 0
        self.followed = recorded[self.source]
        name, early = settings.outcome.left, ~is_last & self.followed
        self.refuse(
            early & self.seen & ~self.free,
            f"Rows follow the event in {name}",
            "Drop the rows after a person's first event. If each row repeats the person's final "
            "status, set it to 0 in all but the last.",
        )
        self.refuse(
            early & ~self.seen & settings.outcome.is_event,
            f"Rows follow a missing {name}",
            "A missing status means that the person was lost in that period, so drop the later "
            "rows. If it means no event, fill it with 0.",
        )

    def _check_not_an_event(self, values: np.ndarray, is_last: np.ndarray) -> None:
        """A plain outcome would count those whose rows end in an event as lost."""
        happened, name = self.y != 0, self.settings.outcome.left
        is_status = self.binary or 0 in few_codes(values)
        if is_status and is_last[happened].all():
            self.refuse(
                happened & (self.place < self.place.max()),
                f"{name!r} is not 0 only in a person's last row, and ends follow-up early",
                f'So it is an event: write "Event({name}) ~ ...".',
            )
