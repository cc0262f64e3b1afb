"""From a long frame to the arrays that are analysed, with an account of what is left out."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from ...data.coding import as_labels, as_values, factorize
from ...data.frames import missing_rows
from ...data.periods import Timeline
from ...data.records import (
    Reason,
    Records,
    as_clusters,
    as_weights,
    in_none,
    left_out,
    unusable_rows,
)
from ...design import Formula
from ...errors import CfstatsError, listing, plural
from ...fits.terms import Terms
from ...inference.linear.matrix import EVERY_ROW, Matrix, Rows
from ...ledger import Ledger, Note
from ...sample.outcome import check_not_codes
from .gaps import Gaps

ALWAYS = Reason("treated from the first period")


@dataclass(frozen=True)
class Layout:
    """The columns that lay out the data."""

    unit: Hashable
    time: Hashable
    first_treated: Hashable
    cluster: Hashable
    weights: Hashable


class Panel:
    """The analysed records. A record is a whole unit if the panel is `wide`, and else a row.

    Callaway and Sant'Anna's estimator works `by_cohort`, on the units that are untreated at first.
    The fixed effects regression takes every complete row.

    Attributes
    ----------
    outcome : ndarray
        (periods, units) if `wide`; otherwise (rows,), with each row's `period` and `unit`.
    cohorts, cohort : list of Cohort, ndarray
        The treated cohorts, and each record's position among them, or one more for never.
    weights, units
        Each record's sampling weight, with a mean of one, and its independent unit.
    gaps : Gaps or None
        For a wide panel with missed visits, whose outcomes are then filled in.
    filled : bool
        Whether any of those can enter an effect. None does in a period that its whole cohort lacks.
    dropped : DataFrame
        Each unit that was left out (each row, in cross-sections), and why.
    """

    def __init__(
        self, formula: Formula, data: pd.DataFrame, names: Layout, by_cohort: bool
    ) -> None:
        self.names, self.notes = names, Ledger()
        self.wide = by_cohort and names.unit is not None
        self.timeline = timeline = Timeline(data[names.time], data[names.first_treated])
        self._unit: np.ndarray = np.arange(len(data))
        self._ids: Sequence[Hashable] = range(len(data))
        if names.unit is not None:
            self._unit, self._ids = as_labels(data[names.unit], f"the unit {names.unit!r}")
            self._check_layout()
        weights = None if names.weights is None else as_weights(data[names.weights])
        excluded = self._incomplete(formula, data, weights)
        rows = self._select(excluded, by_cohort)
        seen = rows >= 0
        self.nobs = int(seen.sum())
        rows = rows if self.nobs == rows.size else _nearest(rows, seen)
        records, flat = rows[0] if self.wide else rows, rows.ravel()
        self.period, self.unit = timeline.period[records] * (not self.wide), self._unit[records]
        self.cohorts, self.cohort = timeline.cohorts(timeline.onset[records])
        self._check_cohorts(timeline.onset[records])
        self.outcome = _outcome(formula, data, rows)
        if weights is not None and self.wide:
            cure = "A sampling weight belongs to a unit: use its first or its mean weight."
            self._check_constant(weights[flat], flat, "weights", cure)
        cluster = None if names.cluster is None else data[names.cluster]
        if cluster is not None and names.unit is not None:
            cure = "Each unit must stay in one cluster: use its first, or a coarser grouping."
            self._check_constant(as_clusters(cluster.iloc[flat]), flat, "cluster", cure)
        person = None if names.unit is None or self.wide else self._unit
        self.records = Records(len(data), excluded, weights, cluster, person, records)
        self.weights, self.units = self.records.weights, self.records.units
        self.terms, self.varying = self._covariates(formula, data, rows)
        self.filled = False
        self.gaps = None if self.nobs == rows.size else self._fill(seen)
        del self._unit, self._ids

    def _fill(self, seen: np.ndarray) -> Gaps:
        terms = [1.0 * (self.cohort == np.unique(self.cohort)[:, None])]
        if self.terms is not None:
            terms.append(self.terms.matrix.take(EVERY_ROW)[1:, : len(self.cohort)])
        treated = np.arange(len(seen))[:, None] >= self.starts[self.cohort]
        gaps = Gaps(seen, treated, np.vstack(terms), self.weights)
        self.outcome = gaps.fill(self.outcome)
        missed = ~seen & (seen @ terms[0].T @ terms[0] > 0)
        self.filled = bool(missed.any())
        if self.filled:
            apart = ", not counting any that a whole cohort lacks or skips, which enters no effect"
            self.notes.note(
                f"{plural(int(missed.any(axis=0).sum()), 'unit')} missed "
                f"{plural(int(missed.sum()), 'period')} in all"
                f"{apart if np.any(~seen & ~missed) else ''}. Each outcome counted was filled in "
                "from the unit's other periods and its cohort's trend, which the errors allow for."
            )
        return gaps

    def links(self) -> np.ndarray:
        """(cohorts and never, periods): equal where a change can be measured; -1 for no rows."""
        links = np.zeros((len(self.cohorts) + 1, len(self.timeline.labels)), dtype=np.intp)
        if not self.wide:
            links -= 1
            links[self.cohort, self.period] = 0
        elif self.gaps is None:
            links[np.bincount(self.cohort, minlength=len(links)) == 0] = -1
        else:
            for cohort, row in enumerate(links):
                seen = 1.0 * self.gaps.seen[:, self.cohort == cohort]
                row[:] = np.where(seen.any(axis=1), connected_components(seen @ seen.T)[1], -1)
        return links

    def _check_layout(self) -> None:
        names, timeline = self.names, self.timeline
        known = (self._unit >= 0) & (timeline.period >= 0)
        rows: Rows = slice(None) if known.all() else np.flatnonzero(known)
        unit, period = self._unit[rows], timeline.period[rows]
        if not (pairs := pd.Index(unit * len(timeline.labels) + period)).is_unique:
            again = np.flatnonzero(pairs.duplicated())
            raise CfstatsError(
                f"Duplicate unit-periods in {plural(len(again), 'row')}, such as {names.unit} = "
                f"{self._ids[unit[again[0]]]!r} at {names.time} = "
                f"{timeline.labels[period[again[0]]]}. Keep one row for each. If the rows are "
                f"different people, leave unit= out and give cluster={names.unit!r}."
            )
        cure = "Every row of a unit must hold its first treated period, even before that period."
        self._check_constant(timeline.onset[rows], rows, "first_treated", cure)

    def _check_constant(self, values: np.ndarray, rows: Rows, role: str, cure: str) -> None:
        unit, one = self._unit[rows], np.zeros(len(self._ids), dtype=values.dtype)
        one[unit] = values
        if (differs := one[unit] != values).any():
            ids = [self._ids[i] for i in np.unique(unit[differs])]
            raise CfstatsError(
                f"{role}={getattr(self.names, role)!r} varies within {plural(len(ids), 'unit')}: "
                f"{self.names.unit} = {listing(ids, 4)}. {cure}"
            )

    def _incomplete(
        self, formula: Formula, data: pd.DataFrame, weights: np.ndarray | None
    ) -> dict[Reason, np.ndarray]:
        """For each reason, the rows that cannot be used."""
        names = self.names
        named = [c for c in (names.weights, names.cluster) if c is not None]
        missing = missing_rows(data, [*formula.response[0].columns, *formula.columns, *named])
        missing |= {names.unit: self._unit < 0} if names.unit is not None else {}
        missing[names.time] = self.timeline.period < 0
        unusable = unusable_rows(missing, weights, names.weights)
        self.notes |= self.timeline.notes()
        if self.timeline.unsure.any():
            unusable[Reason("in a period that may be partly treated")] = self.timeline.unsure
        return unusable

    def _select(self, unusable: dict[Reason, np.ndarray], by_cohort: bool) -> np.ndarray:
        """The rows to analyse: (periods, units) if the panel is wide, with -1 for a gap.

        `unusable` gains the rows of any unit that is dropped for a reason of its own.
        """
        timeline, unit, count = self.timeline, self._unit, len(self._ids)
        usable = in_none(unusable.values(), len(unit))
        if unusable:
            self.notes.warn(left_out(unusable, usable))
            used = np.bincount(timeline.period[usable], minlength=len(timeline.labels)) > 0
            if not used.all():
                lost = ", ".join(str(timeline.labels[t]) for t in np.flatnonzero(~used))
                self.notes.warn(f"No complete row has {timeline.time} = {lost}.")
                timeline.keep(used)
        periods, rows = len(timeline.labels), np.flatnonzero(usable)
        if periods < 2:
            raise CfstatsError(
                f"time={timeline.time!r} has {plural(periods, 'period')} with complete rows. A "
                f"period before treatment and one after it are needed. {' '.join(self.notes.texts)}"
            )

        def having(mask: np.ndarray) -> np.ndarray:
            return np.bincount(unit[mask] + 1, minlength=count + 1)[1:] > 0

        visits = np.bincount(unit[rows], minlength=count)
        if self.wide and visits.max() < 2:
            raise CfstatsError(
                f"No unit of {self.names.unit!r} has complete rows in two periods. For repeated "
                f"cross-sections, leave unit= out. {' '.join(self.notes.texts)}"
            )
        reasons = {}
        if by_cohort and timeline.starts[0] == 0:
            reasons[ALWAYS] = having(timeline.starts[timeline.onset] == 0)
        kept = self._drop(reasons | {why: (visits == 0) & having(m) for why, m in unusable.items()})
        unusable |= {why: mask[unit] & (unit >= 0) for why, mask in reasons.items() if mask.any()}
        rows = rows if kept.all() else rows[kept[unit[rows]]]
        if not self.wide:
            return rows
        grid = np.full((periods, int(kept.sum())), -1, dtype=np.intp)
        grid[timeline.period[rows], (np.cumsum(kept) - 1)[unit[rows]]] = rows
        return grid

    def _drop(self, reasons: dict[Reason, np.ndarray]) -> np.ndarray:
        """Record each dropped unit under its first reason, and return a mask of the others."""
        noun, kept = "row" if self.names.unit is None else "unit", np.ones(len(self._ids), bool)
        listed, parts = [], []
        for why, mask in reasons.items():
            if ids := [self._ids[i] for i in np.flatnonzero(mask & kept).tolist()]:
                listed += [(label, why.words) for label in ids]
                which = f" ({listing(ids, 4)})" if noun == "unit" else ""
                parts.append(f"{len(ids):,} {why.words}{which}")
                kept &= ~mask
        self.dropped = pd.DataFrame(listed, columns=[noun, "reason"])
        if parts:
            note = f"Dropped {len(listed):,} of {plural(len(kept), noun)}: {'; '.join(parts)}."
            self.notes.warn(note)
        if not kept.any():
            raise CfstatsError(
                f"Nothing is left to analyse. {' '.join(self.notes.texts)} Check time= and "
                "first_treated=. For repeated cross-sections, leave unit= out."
            )
        return kept

    def _check_cohorts(self, onset: np.ndarray) -> None:
        timeline, name = self.timeline, self.names.first_treated
        if not any(cohort.start for cohort in self.cohorts):
            raise CfstatsError(
                f"Nobody is first treated after {timeline.labels[0]} and by {timeline.labels[-1]}. "
                f"first_treated={name!r} must hold a period, as {timeline.time!r} does, and not an "
                f"indicator of treatment. {' '.join(self.notes.texts)}"
            )
        late = (self.cohort == len(self.cohorts)) & np.isfinite(timeline.onsets)[onset]
        if late.any():
            who = plural(int(late.sum()), "unit" if self.wide else "row")
            self.notes.note(f"Counted as never treated: {who} first treated after the last period.")
        if timeline.zero_is_a_period:
            note = (
                f"{name} = 0 is read as never treated, though 0 is also a period. If it means "
                "that period, renumber the periods from 1."
            )
            self.notes.add(Note(note, warning=bool(timeline.places[0] < 0)))

    def _covariates(
        self, formula: Formula, data: pd.DataFrame, rows: np.ndarray
    ) -> tuple[Terms | None, bool]:
        """The design if there are covariates, and whether a wide panel's change over time."""
        if not formula.columns:
            return None, False
        frame = data[list(formula.columns)]
        varying = self.wide and any(_varies(frame[name], rows) for name in frame)
        terms = Terms(formula, frame.iloc[rows[0] if self.wide and not varying else rows.ravel()])
        if terms.collinear:
            self.notes.warn(terms.collinear)
        return (terms, varying) if terms.matrix.size > 1 else (None, False)

    def design_rows(self, records: np.ndarray, period: int) -> np.ndarray:
        """Where the design has the covariates of `records` in one period."""
        return records + period * len(self.cohort) if self.varying else records

    def design(self, records: np.ndarray, period: int) -> Matrix | None:
        """The covariates of `records` in one period, if the formula has any."""
        if self.terms is None:
            return None
        return Matrix(self.terms.matrix.take(self.design_rows(records, period)))

    @property
    def starts(self) -> np.ndarray:
        """Each cohort's first treated period, and then one past the last period for never."""
        return np.array([*(cohort.start for cohort in self.cohorts), len(self.timeline.labels)])

    @property
    def cluster(self) -> np.ndarray:
        """Each record's independent unit."""
        return np.arange(self.units.rows) if self.units.cluster is None else self.units.cluster

    @cached_property
    def rounding(self) -> float:
        """The size below which a difference between outcomes is rounding error."""
        return 1e-12 * max(self.outcome.max(), -self.outcome.min())

    @property
    def noun(self) -> str:
        """What an independent unit is called."""
        if self.names.cluster is not None:
            return "cluster"
        return "row" if self.names.unit is None else "unit"


def _nearest(grid: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The grid of rows, where a gap takes the unit's latest earlier row, or else its first."""
    own = np.where(seen, np.arange(len(grid))[:, None], seen.argmax(axis=0))
    return np.take_along_axis(grid, np.maximum.accumulate(own, axis=0), axis=0)


def _varies(column: pd.Series, grid: np.ndarray) -> bool:
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    values = (column.to_numpy() if plain else factorize(column)[0])[grid]
    return bool((values != values[0]).any())


def _outcome(formula: Formula, data: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    response, role = formula.response[0], f"the outcome {formula.left!r}"
    frame = data[list(response.columns)].iloc[rows.ravel()]
    outcome = as_values(response.evaluate(frame), role)
    if count := int(np.isnan(outcome).sum()):
        raise CfstatsError(
            f"In the formula, {role} is undefined in {plural(count, 'row')}, as after the log of "
            "a negative number. Correct or remove those rows, or use another transform."
        )
    check_not_codes(outcome, response, frame)
    return outcome.reshape(rows.shape)
