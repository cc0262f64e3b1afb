"""The numeric functions of base R that a formula can call, with R's names for their arguments.

A summary meets only complete rows, so its `na.rm` has nothing to do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..data.coding import as_binary, date_refusal, huge_integers, kind_of
from ..errors import CfstatsError
from .categories import Numbers, Step, Value, unwrap
from .operators import Vector, ifelse, number

FUZZ = 4 * np.finfo(float).eps
# Hyndman and Fan's a and b, for the quantile types that interpolate.
PLOTTING = {4: (0, 1), 5: (0.5, 0.5), 6: (0, 0), 7: (1, 1), 8: (1 / 3, 1 / 3), 9: (3 / 8, 3 / 8)}
ELEMENTARY = "log2 log10 log1p exp exp2 expm1 sqrt abs sign floor sin cos tan"


def c(*values: ArrayLike) -> Vector:
    """Values and vectors as one vector."""
    return Vector(item for value in values for item in np.ravel(value).tolist())


def log(x: Value, base: Numbers | None = None) -> Numbers:
    x = number(x)
    if base is None:
        return np.log(x)
    if np.ndim(base) == 0 and base in (2, 10):  # exact at the powers of the base
        return np.log2(x) if base == 2 else np.log10(x)
    return np.log(x) / np.log(number(base))


def round_(x: Value, digits: Numbers = 0) -> Numbers:
    """The nearer of the two candidates as floats, and the even one of a tie, as from R 4.0."""
    x, unit = number(x), 10.0 ** np.floor(number(digits) + 0.5)
    size = np.abs(x)
    steps = np.floor(size * unit)
    down, up = steps / unit, np.ceil(size * unit) / unit
    lower = (size - down < up - size) | ((size - down == up - size) & (steps % 2 == 0))
    return np.sign(x) * np.where(size * unit < 1e15, np.where(lower, down, up), size) + 0.0


def _extreme(keeping: np.ufunc, removing: np.ufunc, *values: Value, na_rm: bool = False) -> Numbers:
    """pmin or pmax of any count of columns."""
    return functools.reduce(removing if na_rm else keeping, map(number, values))


def as_numeric(x: Value) -> float | pd.Series:
    """The numbers that the values spell. Unlike R's, it never gives a factor's codes."""
    if np.ndim(x := unwrap(x)) == 0:
        return float(np.asarray(x).item())
    values = pd.Series(x)
    if (kind := kind_of(values)) == "date":
        raise date_refusal("The argument")
    if (coded := as_binary(values)) is not None:
        return pd.Series(coded)
    return pd.to_numeric(values if kind == "number" else values.astype(object))


def as_integer(x: Value) -> float | pd.Series:
    numbers = as_numeric(x)
    return numbers if np.ndim(numbers) and huge_integers(numbers) else np.trunc(numbers)


def _column(x: Value) -> np.ndarray:
    return np.ravel(np.asarray(number(x), dtype=float))


def mean(x: Value, trim: float = 0, na_rm: bool = True) -> Numbers:
    if np.ndim(trim):
        raise _one_column()
    if trim <= 0:
        return np.mean(number(x))
    values = np.sort(_column(x))
    cut = int(len(values) * trim)
    return np.median(values) if trim >= 0.5 else values[cut : len(values) - cut].mean()


def quantile(
    x: Value,
    probs: ArrayLike = (0, 0.25, 0.5, 0.75, 1),
    na_rm: bool = True,
    names: bool = True,
    type: int = 7,
) -> np.ndarray:
    """The nine types of Hyndman and Fan (1996), which rounding does not move to the next value."""
    values, p = np.sort(_column(x)), np.asarray(probs, dtype=float)
    if type not in range(1, 10) or not ((p >= 0) & (p <= 1 + 25 * FUZZ)).all():
        raise CfstatsError("quantile() takes probabilities from 0 to 1, and a type from 1 to 9.")
    if np.isnan(values[-1]):
        return p + np.nan
    a, b = PLOTTING.get(type, (0, 1))
    place = a + p * (len(values) + 1 - a - b) - 0.5 * (type == 3)
    j = np.floor(place * (1 + FUZZ)).astype(int)
    beyond = place > j
    steps = {1: beyond, 2: (beyond + 1) / 2, 3: (place != j) | (j % 2 == 1)}
    share = steps.get(type, (place - j) * (np.abs(place - j) > FUZZ * place))
    low, high = values.take(j - 1, mode="clip"), values.take(j, mode="clip")
    return np.where(low == high, low, (1 - share) * low + share * high)[()]


def _summary(
    function: Callable[..., float], x: Numbers, *others: Numbers, na_rm: bool = True
) -> float:
    takes_several = function in (np.min, np.max, np.sum)
    if takes_several and all(np.ndim(v) == 0 for v in (x, *others)):
        return function([x, *others])
    if any(takes_several or not isinstance(other, bool) for other in others):
        raise _one_column()
    return function(number(x))


def _one_column() -> CfstatsError:
    return CfstatsError(
        "min(), max() and the like give one number for a whole column. Row by row, write "
        "pmin(a, b), pmax(a, b) or a + b."
    )


def _of_one(function: np.ufunc) -> Callable[[Value], Numbers]:
    """A function of one argument. numpy's own would write its result into a second."""
    return lambda x: function(number(x))


SUMMARIES = {name: getattr(np, name) for name in ("median", "min", "max", "sum")}
SUMMARIES["sd"] = functools.partial(np.std, ddof=1)
FUNCTIONS: dict[str, Step] = {
    **{name: _of_one(getattr(np, name)) for name in ELEMENTARY.split()},
    **{name: functools.partial(_summary, function) for name, function in SUMMARIES.items()},
    **{f.__name__: f for f in (c, log, mean, quantile, ifelse, as_numeric, as_integer)},
    "pmin": functools.partial(_extreme, np.minimum, np.fmin),
    "pmax": functools.partial(_extreme, np.maximum, np.fmax),
    "round": round_,
    "ceiling": _of_one(np.ceil),
    "exp10": lambda x: 10.0 ** number(x),
}
