"""The names that a formula can use: the built-in ones, and those of the calling code."""

from __future__ import annotations

import copy
import datetime
import functools
from collections.abc import Callable, Hashable, Iterable, Sized
from types import ModuleType
from typing import TypeVar

import numpy as np
import pandas as pd

from ..data.coding import as_numbers, plain_label
from ..data.frames import not_a_column
from ..errors import CfstatsError, check_count, plural, suggest, user_frame
from .base_r import FUNCTIONS
from .categories import C, Categories, Step, Value, cut, factor, unwrap
from .limits import DENSE_COLUMNS, check_size
from .splines import bs, ns, rcs
from .syntax import ADVICE, Parsed

T = TypeVar("T")
LONGEST_ARRAY = 50  # enough for knots and breaks
# Their log, scale, poly, bs and the like would not keep the fitted values, or take no columns.
LIBRARIES = {"math", "statistics", "numpy", "sklearn", "patsy", "formulaic", "statsmodels"}


def _learning(function: Callable[..., T]) -> Callable[..., T]:
    """Mark a function as one that takes a `_state`, in which it learns from the fitted rows."""
    function.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return function


def _of_numbers(function: Step, columns: int = 0) -> Step:
    """Give a transform plain finite numbers, and take a plain array back.

    `columns` is 1 for a basis, whose first argument is a count of columns.
    """

    def learn(x: Value, *args: Hashable, _state: dict[str, object], **options: Hashable) -> Value:
        numbers = as_numbers(pd.Series(unwrap(x)), "The argument")
        args = tuple(map(plain_label, args))  # R writes every count as a float
        options = {name: plain_label(value) for name, value in options.items()}
        sizes = [*args[:1], *map(options.get, ("df", "degree", "parms", "breaks"))]
        for size in sizes if columns or function is cut else ():
            if isinstance(size, int | float) and size > DENSE_COLUMNS:
                raise CfstatsError(f"It asks for over {DENSE_COLUMNS:,} columns. Ask for fewer.")
            if isinstance(size, int):
                check_size("It", len(numbers), columns * size)
        if count := int(np.isnan(numbers).sum()):
            raise CfstatsError(
                f"The argument is undefined in {plural(count, 'row')}. Correct or remove them."
            )
        result = function(numbers, *args, _state=_state, **options)
        result = getattr(result, "__wrapped__", result)
        return np.array(list(result.values())).T if isinstance(result, dict) else result

    return _learning(learn)


def standardize(
    x: np.ndarray,
    center: bool = True,
    rescale: bool = True,
    ddof: int = 0,
    *,
    _state: dict[str, float],
) -> np.ndarray:
    """patsy's: it divides by the standard deviation, whether or not it takes the mean away."""
    if not _state:
        _state.update(mean=x.mean() if center else 0, sd=x.std(ddof=ddof) if rescale else 1)
    return (x - _state["mean"]) / _state["sd"]


def poly(
    x: np.ndarray,
    degree: int = 1,
    raw: bool = False,
    *,
    simple: bool = False,
    _state: dict[str, object],
) -> np.ndarray:
    """R's poly() of one column."""
    from ._formulaic import transform

    if np.ndim(degree):
        raise CfstatsError("poly() takes one column. For two, write poly(a, 2) * poly(b, 2).")
    check_count("degree", degree, 1)
    if not _state and not raw and len(np.unique(x)) <= degree:
        raise CfstatsError(f"poly() needs over {degree} distinct values. Lower the degree.")
    return transform("poly")(x, degree, raw, _state=_state)


@functools.cache
def builtins() -> dict[str, object]:
    """Every name that a formula knows without the user's help."""
    from ._formulaic import transform

    def relevel(x: Value, ref: Hashable) -> Categories:
        return C(x, transform("Treatment")(ref))

    bases: dict[str, Step] = {"bs": bs, "poly": poly, "ns": ns, "rcs": rcs}
    bases |= {name: transform(name) for name in ("cr", "cc")}
    others = {name: transform(name) for name in ("center", "scale")}
    others |= {"standardize": standardize, "cut": cut}
    contrasts = "Treatment Sum Helmert Diff Poly contr"
    return {
        **FUNCTIONS,
        **{name: _of_numbers(function, columns=1) for name, function in bases.items()},
        **{name: _of_numbers(function) for name, function in others.items()},
        **{name: transform(name) for name in contrasts.split()},
        **{"C": C, "factor": _learning(factor), "as_factor": C, "relevel": relevel},
        **{"I": lambda x: x, "np": np, "pd": pd, "Inf": np.inf, "pi": np.pi},
        **{kind.__name__: kind for kind in (int, float, str, bool, list, range, len)},
    }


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
