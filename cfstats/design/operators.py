"""What operators mean inside an expression. `syntax.py` sends them here."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Container, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..data.coding import (
    MOST_CODES,
    as_binary,
    as_labels,
    as_numbers,
    few_codes,
    fold,
    huge_integers,
    kind_of,
    obstacles,
)
from ..data.decimals import as_typed
from ..errors import CfstatsError, listing, plural, suggest
from .categories import Numbers, Step, Value, unwrap

COMPARISONS = {
    **{"Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt},
    **{"LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
}
ARITHMETIC = {
    **{"Add": operator.add, "Sub": operator.sub, "Mod": operator.mod},
    **{"FloorDiv": operator.floordiv, "Mult": operator.mul, "Div": operator.truediv},
    **{"Pow": operator.pow, "MatMult": operator.matmul},
}
EXACT = ("Add", "Sub", "Mod", "FloorDiv")  # what takes a site's code out of a long identifier
NUMERAL = re.compile(r"-?[\d.,]+")
LONGEST_RANGE = 10**6


class UnknownLevel(CfstatsError):
    """A comparison with a label that no row has."""


class Vector(list[Hashable]):
    """What c() gives: a list on which arithmetic is element by element."""


def number(value: Value) -> Numbers:
    """An operand of arithmetic: True + True is 2, as in R, and small integers do not overflow."""
    value = np.array(value, dtype=float) if isinstance(value, Vector) else unwrap(value)
    if isinstance(value, pd.Series) and kind_of(value) != "date":
        numbers = (
            value.values if value.dtype == float else as_numbers(value, "A value in arithmetic")
        )
        return pd.Series(numbers, value.index, copy=False)  # with no name, being a column no more
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iub":
        return value.astype(float)
    return value


def arithmetic(how: str, left: Value, right: Value) -> Value:
    """One step of arithmetic, in 64-bit floats unless they would lose a whole number's digits."""
    step, sides = ARITHMETIC[how], (left, right)
    if isinstance(left, int | float) and isinstance(right, int | float):
        value = step(np.float64(left), np.float64(right))  # Inf and NaN, where Python would raise
        whole = all(isinstance(side, int) for side in sides)
        return step(left, right) if whole and abs(value) < 2.0**128 else float(value)
    if how == "Mult" and any(type(side) in (str, bytes, list, tuple) for side in sides):
        raise CfstatsError("Text or a list cannot be multiplied. For numbers, write c(1, 2) * 10.")
    if how == "Mod" and isinstance(left, str | bytes):
        raise CfstatsError("Text has no remainder. Write the number without quotes.")
    huge = [_is_huge(side) for side in sides if not isinstance(side, int)]
    if how in EXACT and all(huge):
        return step(*map(_as_objects, sides)).infer_objects()
    return step(number(left), number(right))


def _is_huge(value: Value) -> bool:
    return isinstance(value, pd.Series) and huge_integers(value)


def _as_objects(value: Value) -> Value:
    return value.astype(object) if isinstance(value, pd.Series | np.ndarray) else value


def truth(value: Value) -> np.bool_ | pd.Series:
    """An operand of and, or, not: booleans, 0/1 or yes/no."""
    if np.ndim(value := unwrap(value)) == 0:
        return np.bool_(value)
    values = pd.Series(value)
    coded = as_binary(values)
    if coded is None or np.isnan(coded).any():
        what = "A condition" if values.name is None else repr(values.name)
        raise CfstatsError(f"{what} is not true or false in every row. Compare it, as in x > 0.")
    return pd.Series(coded == 1)


def ifelse(test: Value, yes: Value, no: Value) -> pd.Series:
    """`yes` where the test holds, `no` where it fails, and missing where it is missing."""
    holds = pd.Series(_skipping_gaps(truth, test))
    sides = [unwrap(side) for side in (yes, no)]
    plain = all(np.asarray(side).dtype.kind in "fiub" and not _is_huge(side) for side in sides)
    sides = sides if plain else [np.asarray(side, object) for side in sides]
    values = pd.Series(np.where(holds.to_numpy(bool, na_value=False), *sides))
    return values.mask(holds.isna()) if holds.hasnans else values


def compare(
    how: str, left: Any, right: Any, *, check_levels: bool, narrow: Container[object]
) -> bool | pd.Series:
    """A comparison that is never False merely because of a type, a spelling, rounding or a NaN.

    `narrow` names the columns that were stored as float32.
    """
    if how in ("Is", "IsNot"):
        raise CfstatsError("'is' does not compare rows. Use == or !=.")
    left, right = unwrap(left), unwrap(right)
    if among := how in ("In", "NotIn"):
        if isinstance(right, range) and len(right) > LONGEST_RANGE:
            raise CfstatsError("The range is too long to list. Write it as low <= x < high.")
        check_levels &= not isinstance(right, range | pd.Series)
        right = [right] if np.isscalar(right) else list(right)
    if isinstance(left, pd.Series) and left.name in narrow:
        right = _as_stored(right)
    if isinstance(right, pd.Series) and right.name in narrow:
        left = _as_stored(left)
    exact = any(map(_is_huge, (left, right)))
    left, right = (_as_objects(side) if exact else _typed(side) for side in (left, right))
    for rows, other in ((left, right),) if among else ((left, right), (right, left)):
        if isinstance(rows, pd.Series | np.ndarray):
            rows, others = pd.Series(rows), other if among else [other]
            by_label = among or how in ("Eq", "NotEq") or rows.dtype == "category"
            _check_comparable(rows, others, check_levels and by_label)
    if among:
        found = left in right if np.isscalar(left) else pd.Series(left).isin(right)
        return found ^ (how == "NotIn")
    if how in ("Eq", "NotEq") and isinstance(left, pd.Series) and isinstance(right, pd.Series):
        left, right = (s.astype(object) if s.dtype == "category" else s for s in (left, right))
    return COMPARISONS[how](left, right)


def _as_stored(value: Value) -> Value:
    """A constant as a float32 column would hold it, since 1 / 3 has no decimal to go back to."""
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    return as_typed(np.float32(value)) if isinstance(value, float) and value % 1 else value


def _typed(value: Value) -> Value:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, pd.Series) and value.dtype.kind == "f":
        return pd.Series(as_typed(value.to_numpy(na_value=np.nan)), value.index, name=value.name)
    if isinstance(value, float | np.generic | np.ndarray) and np.asarray(value).dtype.kind == "f":
        return as_typed(value)
    return value


def _check_comparable(
    rows: pd.Series, others: Iterable[pd.Series | Hashable], check_levels: bool
) -> None:
    what = "A value that is compared" if rows.name is None else repr(rows.name)
    if count := int(rows.isna().sum()):
        raise CfstatsError(
            f"{what} is undefined in {plural(count, 'row')}. Correct or remove those rows."
        )
    kind = kind_of(rows)
    if kind == "date" or not len(rows):
        return
    if kind == "category":
        levels = rows.cat.categories.tolist()
    else:
        levels = as_labels(rows, what)[1] if kind == "text" else rows.iloc[:3].tolist()
    known = set(levels)
    for other in others:
        column = False
        if isinstance(other, pd.Series) and len(other):
            column, other = True, other.iloc[0]
        if not np.isscalar(other) or other in known:
            continue
        spelt = kind == "text" and not column
        alike = [v for v in levels if spelt and fold(v) == fold(other)]
        if alike or all(_sort_of(v) is not _sort_of(other) for v in levels):
            numbers = _sort_of(other) is float and any(map(NUMERAL.fullmatch, map(str, levels)))
            raise CfstatsError(
                f"{what} is compared with {listing([other])}, but holds values such as "
                f"{listing((alike or levels)[:4])}. Write the value as the data have it, "
                f"or convert the column.{obstacles(levels) if numbers else ''}"
            )
        if not check_levels or column or kind == "boolean":
            continue
        if held := _codes_without(rows, other) if kind == "number" else levels:
            near = "" if kind == "number" else suggest(other, held)
            raise UnknownLevel(
                f"{what} is compared with {listing([other])}, which no row has.{near} Its values "
                f"are {listing(held, MOST_CODES)}. Correct it, or take it out."
            )


def _sort_of(value: object) -> type:
    return str if isinstance(value, str) else bytes if isinstance(value, bytes) else float


def _codes_without(rows: pd.Series, value: Hashable) -> list[int]:
    """A column's codes, if it holds codes and `value` is not one. 0 and 1 go together."""
    if rows.name is None or (rows == value).any():
        return []
    found = few_codes(rows.to_numpy(float))
    if huge_integers(rows):
        found = sorted(rows.unique()) if found else []
    return [] if {*found, value} <= {0, 1} else found


def _skipping_gaps(function: Step, *values: Value) -> Value:
    """A function that gives true or false, on the rows that have its arguments. Others get NA."""
    values = tuple(map(unwrap, values))
    masks = [value.isna().to_numpy() for value in values if isinstance(value, pd.Series)]
    if not np.any(gaps := np.any(masks, axis=0)):
        return function(*values)
    known = (v[~gaps].reset_index(drop=True) if isinstance(v, pd.Series) else v for v in values)
    result = pd.Series(pd.NA, index=range(len(gaps)), dtype="boolean")
    if not gaps.all():
        result[~gaps] = np.asarray(function(*known))
    return result


def operators(check_levels: bool, gaps: bool, narrow: Container[object]) -> dict[str, Step]:
    """The operators by name. With `gaps`, a missing operand gives a missing result."""
    logical: dict[str, Step] = {
        "_compare_": functools.partial(compare, check_levels=check_levels, narrow=narrow),
        "_not_": lambda value: ~truth(value),
        "_and_": lambda *values: functools.reduce(operator.and_, map(truth, values)),
        "_or_": lambda *values: functools.reduce(operator.or_, map(truth, values)),
    }
    if gaps:
        logical = {name: functools.partial(_skipping_gaps, f) for name, f in logical.items()}
    return {"_number_": number, "_arithmetic_": arithmetic, "_if_": ifelse, **logical}
