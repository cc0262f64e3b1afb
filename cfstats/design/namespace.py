"""The user's own functions, modules and constants, taken from the calling code."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Hashable, Iterable, Sized
from types import ModuleType

import numpy as np

from ..data.frames import not_a_column
from ..errors import CfstatsError, suggest, user_frame
from .functions import builtins
from .syntax import ADVICE, Parsed

LONGEST_ARRAY = 50  # enough for knots and breaks
# Their log, scale, poly, bs and the like would not keep the fitted values, or take no columns.
LIBRARIES = {"math", "statistics", "numpy", "sklearn", "patsy", "formulaic", "statsmodels"}


def capture(parsed: Parsed, columns: frozenset[Hashable]) -> dict[str, object]:
    """The caller's values for the names that are neither columns nor built in."""
    caller, scope = user_frame()[0], {}
    for name in parsed.names:
        called = name in parsed.called
        value = caller.f_locals.get(name, caller.f_globals.get(name))
        if name in builtins():
            library = str(getattr(value, "__module__", "numpy")).partition(".")[0]
            own = callable(value) and library not in LIBRARIES and name not in ("C", "I")
            if own if called else value is not None and _is_constant(value):
                scope[name] = value if called else copy.deepcopy(value)
            elif name in ("c", "sd", "mean", "median", "min", "max", "sum") and not called:
                raise CfstatsError(not_a_column(name, columns))
        elif callable(value) or isinstance(value, ModuleType):
            scope[name] = value
        elif called:
            raise CfstatsError(
                ADVICE.get(name)
                or f"{name}() is not a known function.{suggest(name, builtins())} "
                "Define or import it where the formula is used."
            )
        elif value is None:
            raise CfstatsError(not_a_column(name, columns))
        elif _is_constant(value):
            scope[name] = copy.deepcopy(value)
        else:
            raise data_refusal(name, columns)
        listed = isinstance(scope.get(name), Sized) and not isinstance(value, str)
        if listed and name in parsed.operands:
            raise data_refusal(name, columns)
    return scope


def data_refusal(name: str, columns: Iterable[Hashable]) -> CfstatsError:
    """The refusal of a variable that holds data, whose rows could be in any order."""
    return CfstatsError(
        f"{not_a_column(name, columns)} Your variable {name!r} is not used, since only functions "
        "and plain constants are taken from your code. Put its values in the data."
    )


def _is_constant(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= LONGEST_ARRAY
    if isinstance(value, dict):
        return all(map(_is_constant, value.values()))
    if isinstance(value, list | tuple | set | frozenset | range):
        return all(map(_is_constant, value))
    return value is None or np.isscalar(value) or isinstance(value, datetime.date)
