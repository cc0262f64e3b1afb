"""The functions that every formula can call. Those with a `_state` learn from the fitted rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np
import pandas as pd

from ..data.coding import as_numbers, plain_label
from ..errors import CfstatsError, plural
from .base_r import FUNCTIONS
from .categories import C, Categories, Step, Value, cut, factor, unwrap
from .limits import MAX_COLUMNS, check_degree, check_size
from .splines import bs, ns, rcs

T = TypeVar("T")


def _learning(function: Callable[..., T]) -> Callable[..., T]:
    """Mark a function as one that takes a `_state`."""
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
            if isinstance(size, int | float) and size > MAX_COLUMNS:
                raise CfstatsError(f"It asks for over {MAX_COLUMNS:,} columns. Ask for fewer.")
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
    check_degree(degree, 1)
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
