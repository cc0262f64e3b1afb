"""The numerators of stabilized weights: the same models, on only what a structural model knows.

A numerator that read anything else would leave it unbalanced between the arms. So calendar time
and the treatment before time zero enter only if the model has them, or if no start differs in them.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ... import marks
from ...design import Formula
from ...ledger import FitRecord
from ...sample.long.calls import call_of, reads
from ..augment import Gain
from ..propensity import Nuisances
from .chances import PeriodChances, PooledChances
from .designs import PooledDesign, keeping


class Numerators(PeriodChances):
    """The models of a structural model with this `formula`."""

    def __init__(self, nuisances: Nuisances, sources: tuple[int, ...], formula: Formula) -> None:
        super().__init__(nuisances, sources)
        self.name, self.known = ("numerators", formula.key), set(formula.columns)
        time, sample = self.prepared.settings.layout.time, self.prepared.sample
        starts = self.rows.histories.period[sample.rows[sample.among(sources)]]
        self.has_time = time in self.known or not np.ptp(starts)
        self.scales = self.has_time, not self.prepared.settings.layout.sequential

    def _is_time(self, column: Hashable) -> bool:
        return column == "followup()" or (
            self.has_time and column == self.prepared.settings.layout.time
        )

    def _at_time_zero(self, column: Hashable) -> bool:
        names = self.prepared.settings.layout.names
        if (call := call_of(column, names)) is not None and call.function == "baseline":
            return self.known.issuperset(reads(call, names))
        return column in self.known or self._is_time(column)

    def _later(self, column: Hashable) -> bool:
        settings, rows = self.prepared.settings, self.rows

        def is_constant() -> bool:
            values, person = (
                rows.frame([column])[column].to_numpy(),
                rows.histories.person[rows.rows],
            )
            one = np.empty(person.max() + 1, dtype=values.dtype)
            one[person] = values
            return bool(np.array_equal(one[person], values))

        if column in settings.treatment_columns or settings.is_previous_treatment(column):
            return True
        fixed = self._at_time_zero(column) and self.prepared.remember(
            ("fixed", column), is_constant
        )
        return fixed or self._is_time(column)

    @property
    def treatment_formula(self) -> Formula:
        return keeping(super().treatment_formula, self._later)

    @property
    def loss_formula(self) -> tuple[Formula, list[Gain]]:
        formula, gains = super().loss_formula
        return keeping(formula, self._later), gains

    def first(self) -> PooledChances:
        """The model of the treatment at time zero."""
        design = self.design(keeping(super().treatment_formula, self._at_time_zero), [])
        self.record("treatment", design, marks.variable(self.rows.arms.name), "", "at time zero")
        fitted = self.inside & self.periods.anywhere(self.periods.layers.period == 0)
        strata = np.zeros(len(fitted), dtype=np.intp)
        return self.pooled("treatment", design, self.rows.arm, fitted, strata, {}, "first")

    def record(
        self, role: str, design: PooledDesign, response: str, how: str = "", when: str = ""
    ) -> None:
        when = when or ("in later periods" if role == "treatment" else "")
        self.nuisances.record(
            FitRecord("numerator", "", f"{response} {when}".strip(), design.words)
        )
