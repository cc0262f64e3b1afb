"""The gaps that a user's function deals with, and whose rows therefore stay.

`NaN > 1` is False, so that a function has an answer does not show that it saw the gap. It must
also name a way to deal with one, and give the same answer when the gap is pd.NA, which
comparisons pass on.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from ..data.callables import tried
from ..data.frames import missing_rows
from ..data.records import in_none
from ..design.syntax import READS_MISSING

Function = Callable[[pd.DataFrame], Any]
HANDLING = {*READS_MISSING, "combine_first", "predict", "predict_proba"}
HIDING = {"isin", "get_dummies", "digitize", "searchsorted"}  # they make even pd.NA a plain no
CONVERTING = {"to_numpy", "asarray", "array", "astype", "apply", "map"}  # pd.NA back into NaN
COMPARING = {"COMPARE_OP", "CONTAINS_OP", "eq", "ne", "lt", "le", "gt", "ge", "between", "str"}


def handled_gaps(
    function: Function, frame: pd.DataFrame, columns: Sequence[Hashable]
) -> list[Hashable]:
    """Those of the columns that the function reads in which it deals with the gaps."""
    if not (gaps := missing_rows(frame, columns)):
        return []
    words = set(_words(function, set()))
    if words.isdisjoint(HANDLING) or not words.isdisjoint(HIDING):
        return []
    if (compares := not words.isdisjoint(COMPARING)) and not words.isdisjoint(CONVERTING):
        return []

    def handles(names: list[Hashable]) -> bool:
        rows = in_none((mask for name, mask in gaps.items() if name not in names), len(frame))
        if not all(gaps[name][rows].any() for name in names):
            return False
        part = frame.iloc[np.flatnonzero(rows)]
        marked = part.copy(deep=False)
        for name in names:
            # np.isnan has no answer for pd.NA, and a model takes labels only as it learnt them.
            if compares or (part[name].dtype.kind in "fiub" and "isnan" not in words):
                marked[name] = _nullable(part[name].mask(gaps[name][rows]))
                if getattr(marked[name].dtype, "na_value", None) is not pd.NA:  # dates and bytes
                    return False
        return _same_answers(function, part, marked)

    if handles(list(gaps)):
        return list(gaps)
    return [name for name in gaps if len(gaps) > 1 and handles([name])]


def _nullable(values: pd.Series) -> pd.Series:
    """The column in a dtype whose missing value is pd.NA, if it has one."""
    if values.dtype.kind not in "fiub":
        values = values.astype(object)
    values = values.convert_dtypes(convert_integer=False)
    return values.astype("string[python]") if values.dtype == "string" else values


def _same_answers(function: Function, *frames: pd.DataFrame) -> bool:
    """Whether it gives each row of two frames one answer, which is not missing."""
    if not (answers := tried(function, *frames)):
        return False
    one, other = map(np.asarray, answers)
    if one.shape != other.shape or np.any(pd.isna(one)) or np.any(pd.isna(other)):
        return False
    if one.dtype.kind == "f":
        return np.allclose(one, other.astype(float), rtol=1e-5)
    return np.array_equal(one, other)


def _words(function: object, seen: set[CodeType]) -> Iterator[str]:
    """The names and operations in a function, and in those of its own module that it calls."""
    if isinstance(function, functools.partial):
        function = function.func
    yield getattr(function, "__name__", "")
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function) or function.__code__ in seen:
        return
    seen.add(function.__code__)
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        yield from code.co_names
        yield from (step.opname for step in dis.get_instructions(code))
    used = inspect.getclosurevars(function)
    for value in (*used.nonlocals.values(), *used.globals.values()):
        if inspect.isfunction(value) and value.__module__ == function.__module__:
            yield from _words(value, seen)
