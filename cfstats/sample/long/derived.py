"""The values of lag(), cumulative(), baseline() and followup(), also with the treatment set.

Only the current treatment is ever set. Whatever reaches back reads the treatment as observed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from ...data.coding import as_values
from ...data.frames import read_column
from ...design import Expression
from ...errors import CfstatsError
from ...memo import Memo
from .calls import Call, call_of, calls_in
from .histories import Histories


class Derived:
    """Makes columns on the histories' rows."""

    zero: np.ndarray | None = None  # each row's time zero, if a person has just one

    def __init__(self, histories: Histories) -> None:
        self.histories, self.settings = histories, histories.settings
        self._names, self._memo = self.settings.layout.names, Memo()
        self._rows = np.arange(histories.count)

    def frame(
        self,
        columns: Iterable[Hashable],
        rows: np.ndarray,
        zero: np.ndarray,
        arm: int | None = None,
    ) -> pd.DataFrame:
        """Some columns on some rows, given the time `zero` of each."""
        made = {name: self._at(name, rows, zero, arm).array for name in columns}
        return pd.DataFrame(made, index=pd.RangeIndex(len(rows)), copy=False)

    def evaluate(self, expression: Expression, arm: int | None = None) -> pd.Series:
        """An expression on every row."""
        made = {name: self._column(name, arm) for name in expression.columns}
        return expression.evaluate(pd.DataFrame(made, index=self.histories.frame.index, copy=False))

    def _is_treated(self, name: Hashable) -> bool:
        return not self.settings.current([name]).isdisjoint(self.settings.treatment_columns)

    def _at(self, name: Hashable, rows: np.ndarray, zero: np.ndarray, arm: int | None) -> pd.Series:
        call = call_of(name, self._names)
        if call is None or call.function in ("lag", "cumulative"):
            return self._column(name, arm).take(rows)
        if call.function == "followup":
            return pd.Series(rows - zero)
        observed = self._argument(name, call, None)
        if arm is None or not self._is_treated(name):
            return observed.take(zero)
        both = pd.concat([observed, self._argument(name, call, arm)])
        return both.take(zero + len(observed) * (rows == zero))

    def _column(self, name: Hashable, arm: int | None) -> pd.Series:
        arm = arm if self._is_treated(name) else None
        return self._memo((name, arm), lambda: self._make(name, arm).reset_index(drop=True))

    def _argument(self, name: Hashable, call: Call, arm: int | None) -> pd.Series:
        def parse() -> Expression:
            return Expression(call.argument, self._names.union(calls_in(call.argument)), str(name))

        expression = self._memo(("parsed", call.argument), parse)
        return self._memo(("value", call.argument, arm), lambda: self.evaluate(expression, arm))

    def _make(self, name: Hashable, arm: int | None) -> pd.Series:
        histories = self.histories
        if (call := call_of(name, self._names)) is None:
            return (
                histories.treatment(arm)
                if self._is_treated(name)
                else read_column(histories.frame, name)
            )
        if call.function == "lag":
            return self._lag(name, call)
        if call.function == "cumulative":
            role = f"the argument of {name}"
            values = as_values(self._argument(name, call, None), role)
            sums = pd.Series(values).groupby(histories.person, sort=False).cumsum(skipna=False)
            if arm is None:
                return sums
            return sums - values + as_values(self._argument(name, call, arm), role)
        if self.zero is None:
            raise CfstatsError(
                f'With starts="every", a row has many time zeros, so {name} cannot be inside '
                "another of lag(), cumulative() and baseline()."
            )
        return self._at(name, self._rows, self.zero, arm)

    def _lag(self, name: Hashable, call: Call) -> pd.Series:
        place, values = self.histories.place, self._argument(name, call, None)
        earlier, known = self._rows - np.minimum(place, call.back), place >= call.back
        read = self.settings.current(self._memo["parsed", call.argument].columns)
        if call.fill is not None:
            return _filled(values.take(earlier), known, call.fill)
        if not read.isdisjoint(self.settings.outcome_columns):
            raise CfstatsError(
                f"{name} has no value in a person's first row, since the outcome there follows "
                f"the treatment. Give one, as in lag({call.argument}, fill=0), or put the earlier "
                "outcome in a column of its own."
            )
        if read.isdisjoint(self.settings.treatment_columns):
            return values.take(earlier)
        arm = self.histories.untreated(f"Without fill=, in a person's first row {name}")
        untreated = self._argument(name, call, arm).astype(values.dtype)
        return pd.concat([values, untreated]).take(earlier + len(values) * ~known)


def _filled(values: pd.Series, known: np.ndarray, fill: str | float) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values) and not isinstance(fill, str):
        return pd.Series(np.where(known, as_values(values, "a lag"), fill))
    if isinstance(values.dtype, pd.CategoricalDtype) and fill not in values.cat.categories:
        values = values.cat.add_categories([fill])
    return values.where(known, fill)
