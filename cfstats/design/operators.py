"""What operators mean inside an expression. `syntax.py` sends them here."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing, plural
from .coding import as_binary, as_labels, as_numbers, fold, kind_of

COMPARISONS = {
    **{"Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt},
    **{"LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
}


def number(value: Any) -> Any:
    """An operand of arithmetic: True + True is 2, as in R, and small integers do not overflow."""
    if isinstance(value, pd.Series) and value.dtype != float and kind_of(value) != "date":
        return pd.Series(as_numbers(value, "A value in arithmetic"), name=value.name)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iub":
        return value.astype(float)
    return value


def truth(value: Any) -> Any:
    """An operand of and, or, not: booleans, 0/1 or yes/no."""
    if np.ndim(value) == 0:
        return np.bool_(value)
    values = pd.Series(value)
    coded = as_binary(values)
    if coded is None or np.isnan(coded).any():
        what = "A condition" if values.name is None else repr(values.name)
        raise CfstatsError(f"{what} is not true or false in every row. Compare it, as in x > 0.")
    return pd.Series(coded == 1)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """`yes` where the test holds, and `no` elsewhere."""
    if all(np.asarray(side).dtype.kind in "fiub" for side in (yes, no)):
        return pd.Series(np.where(truth(test), yes, no))
    return pd.Series(np.where(truth(test), np.asarray(yes, object), np.asarray(no, object)))


def compare(how: str, left: Any, right: Any) -> Any:
    """A comparison that is never False merely because of a type, a spelling or a NaN."""
    if how in ("Is", "IsNot"):
        raise CfstatsError("'is' does not compare rows. Use == or !=.")
    among = how in ("In", "NotIn")
    if among and np.isscalar(right):
        right = [right]
    for rows, other in ((left, right),) if among else ((left, right), (right, left)):
        if isinstance(rows, pd.Series | np.ndarray):
            _check_comparable(pd.Series(rows), list(other) if among else [other])
    if among:
        return pd.Series(left).isin(list(right)) ^ (how == "NotIn")
    return COMPARISONS[how](left, right)


def _check_comparable(rows: pd.Series, others: list[Any]) -> None:
    what = "A value that is compared" if rows.name is None else repr(rows.name)
    if count := int(rows.isna().sum()):
        raise CfstatsError(
            f"{what} is undefined in {plural(count, 'row')}. Correct or remove those rows."
        )
    kind = kind_of(rows)
    if kind == "date":
        return
    levels = as_labels(rows, what)[1] if kind in ("text", "category") else rows[:3].tolist()
    for other in others:
        if not np.isscalar(other) or other in levels:
            continue
        alike = [v for v in levels if kind == "text" and fold(v) == fold(other)]
        if alike or all(isinstance(v, str) != isinstance(other, str) for v in levels):
            raise CfstatsError(
                f"{what} is compared with {other!r}, but holds values such as "
                f"{listing((alike or levels)[:4])}. Write the value as the data have it, "
                "or convert the column."
            )


OPERATORS = {
    "_number_": number,
    "_compare_": compare,
    "_if_": ifelse,
    "_not_": lambda value: ~truth(value),
    "_and_": lambda *values: functools.reduce(operator.and_, map(truth, values)),
    "_or_": lambda *values: functools.reduce(operator.or_, map(truth, values)),
}
