"""The designs of the models that are pooled over periods, with what they gain."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ... import marks
from ...design import Formula
from ...fits.terms import Terms
from ...inference.linear.matrix import Matrix
from ...inference.sums import rank
from ...memo import Memo
from ...sample.long.periods import PeriodRows
from ...sample.long.prepared import LongPrepared
from ...sample.long.regime import Regime
from ..augment import ByArm, Gain, OutcomeDesign, T, extend, gains_of, in_words


def time_gains(
    prepared: LongPrepared,
    rows: PeriodRows,
    formula: Formula,
    calendar: bool = True,
    elapsed: bool = True,
) -> list[Gain]:
    """Each scale of time that the formula lacks, and its square.

    There are two if people enter at different times: the `calendar`, and time `elapsed` since then.
    """
    settings, periods = prepared.settings, prepared.periods
    if not settings.augment:
        return []
    time, period = settings.layout.time, rows.histories.period
    scales, named = {}, (time in formula.columns, settings.names_followup(formula.columns))
    staggered = bool(np.ptp(period[periods.entry[prepared.histories.followed[periods.entry]]]))
    if calendar and not (named[0] if staggered else any(named)):
        scales[f"{time}"] = period[rows.rows]
    if elapsed and staggered and not named[1]:
        since = "first being eligible" if settings.layout.sequential else "time zero"
        scales[f"the periods since {since}"] = rows.rows - periods.entry[rows.start]
    return [
        Gain(
            f"{name} with its square",
            [(values - values.mean()) ** power],
            whole=True,
            said=f"{marks.variable(name)} with its square",
        )
        for name, values in scales.items()
        for power in (1, 2)
    ]


def keeping(formula: Formula, allowed: Callable[[Hashable], bool]) -> Formula:
    """An intercept, and those terms of a formula that read only `allowed` columns."""
    fine = [all(map(allowed, factor.columns)) for factor in formula.factors]
    return formula.only([term for term in formula.terms if term and all(fine[i] for i in term)])


@dataclass(frozen=True, eq=False)
class PooledDesign:
    """The design of a model for the weights, and its terms in words."""

    terms: Terms
    matrix: Matrix
    words: str

    @classmethod
    def of(cls, terms: Terms, gains: Sequence[Gain]) -> PooledDesign:
        columns = [gain.values for gain in gains]
        (matrix,), added = extend(terms, [terms.matrix], columns, range(len(gains)))
        own = [terms.formula.said()] if terms.formula.columns else []
        own += [in_words([gains[j].said or gains[j].name for j in added])] if added else []
        return cls(terms, matrix, " plus ".join(own) or "an intercept alone")


def loss_formula(prepared: LongPrepared) -> tuple[Formula, list[Gain]]:
    """`observed=`, or else the terms of both formulas and the columns of the treatment."""
    settings, rows = prepared.settings, prepared.periods.once
    if settings.observed is not None:
        return settings.observed, []
    formula = settings.outcome.plus(settings.treatment)
    if settings.layout.sequential:
        formula = keeping(formula, lambda column: not settings.from_time_zero([column]))
    name, arms = str(rows.arms.name), range(1, len(rows.arms))
    return formula, [Gain(name, [1.0 * (rows.arm == arm)]) for arm in arms]


class _OutcomeRows:
    """The periods, as `OutcomeDesign` sees a study's rows."""

    def __init__(self, prepared: LongPrepared) -> None:
        self.prepared, self.settings, self.sample = prepared, prepared.settings, self
        self.arms, self.arm = prepared.periods.arms, prepared.periods.arm

    def under(self, arm: int | None = None) -> pd.DataFrame:
        return self.prepared.periods.frame(self.settings.outcome.columns, arm)

    def terms(self, formula: Formula, extra: bool) -> Terms:
        return self.prepared.terms_on(self.prepared.periods, formula)

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        return self.prepared.remember(key, make)


class PeriodDesign(OutcomeDesign):
    """The outcome's design in every period. `gains` are given at time zero."""

    def __init__(
        self, prepared: LongPrepared, gains: Iterable[Gain], regimes: Iterable[Regime]
    ) -> None:
        self.prepared, self.periods = prepared, prepared.periods
        formula = prepared.settings.outcome
        own = time_gains(prepared, self.periods, formula) + list(map(self._carried, gains))
        own += [gain for regime in regimes for gain in self._of_rule(regime)]
        super().__init__(_OutcomeRows(prepared), formula, False, own)
        self._rotations = Memo()

    def carried(self, column: ByArm, arm: int) -> np.ndarray:
        """A column of the starts in every period. The arm is set only in the first."""
        later = column.as_treated(self.prepared.sample)[self.periods.start]
        later[self.periods.layers.span(0)] = column.under(arm)
        return later

    def _carried(self, gain: Gain) -> Gain:
        # Its value at time zero is not the one that the formula reads in later periods.
        values = [self.carried(gain, arm) for arm in range(len(gain.values))]
        if self.periods.horizon == 1:
            return replace(gain, values=values)
        name = gain.name + " at time zero" * (not gain.name.startswith(("the ", "a ")))
        return replace(gain, name=name, values=values, named=False)

    def _of_rule(self, regime: Regime) -> list[Gain]:
        settings, gains = self.prepared.settings, []
        for column in regime.reads:
            if not (column in settings.outcome.columns or settings.is_previous_treatment(column)):
                terms = Terms(Formula.of_columns([column]), self.periods.frame([column]))
                gains += gains_of(terms, whole=True)
        if regime.waited is not None:
            gains.append(Gain("the periods of grace used", [regime.waited], whole=True))
        return gains

    def on(self, rows: np.ndarray, arm: int | None) -> Matrix:
        """The design on some rows: under an arm, or as treated in a model of all arms."""
        return (self.fitted if arm is None else self.under[arm]).on(rows)

    @cached_property
    def _distinct(self) -> list[Matrix]:
        return list(dict.fromkeys(self.under))

    def narrowed(self, period: int, design: Matrix) -> Matrix:
        """Some rows of a period, without what is constant there. A sparse design keeps that."""
        return design if design.is_sparse else Matrix(design.predict(self._rotation(period)))

    def rank(self, period: int) -> int:
        """The count of terms that the rows of a period tell apart."""
        if not self._distinct[0].is_sparse:
            return len(self._rotation(period))
        rows = self.periods.layers.span(period)
        return self._rotations(
            period, lambda: rank(Matrix.joined([design.on(rows) for design in self._distinct]))
        )

    def _rotation(self, period: int) -> np.ndarray:
        """From the design to an orthonormal basis of the terms that vary within a period."""

        def make() -> np.ndarray:
            rows = self.periods.layers.span(period)
            xs = [design.take(rows) for design in self._distinct]
            moments = sum(x @ x.T for x in xs) / sum(x.shape[1] for x in xs)
            values, vectors = np.linalg.eigh(moments)
            varies = values > 1e-11 * values.max()
            return (vectors[:, varies] / np.sqrt(values[varies])).T

        return self._rotations(period, make)
