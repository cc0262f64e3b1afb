"""The functions that every formula can call. Those with a `_state` learn from the fitted rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import CfstatsError, plural
from .coding import as_binary, as_numbers, kind_of
from .operators import ifelse
from .splines import ns, rcs
from .syntax import MAX_COLUMNS


class Categories(NamedTuple):
    """Values that C() has marked as labels, and how to code them."""

    values: pd.Series
    contrast: Any = None
    levels: Any = None


def C(data: Any, contrast: Any = None, levels: Any = None, *, contrasts: Any = None) -> Categories:
    """Treat values as labels. patsy spells the keyword `contrast`, and formulaic `contrasts`."""
    inner = data if isinstance(data, Categories) else Categories(pd.Series(data))
    chosen = next((c for c in (contrast, contrasts, inner.contrast) if c is not None), None)
    chosen = chosen() if callable(chosen) else chosen
    return Categories(inner.values, chosen, inner.levels if levels is None else list(levels))


def factor(x: Any, levels: Any = None, labels: Any = None) -> Categories:
    """R's factor()."""
    if labels is None:
        return C(x, levels=levels)
    if levels is None:
        raise CfstatsError("factor() with labels= needs levels= too, to say which is which.")
    names = dict(zip(levels, labels, strict=True))
    return C(C(x).values.map(names), levels=dict.fromkeys(labels))


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: dict[str, Any],
) -> pd.Series:
    """R's cut(): intervals between given breaks, or a count of intervals of equal width."""
    if not _state:
        if np.ndim(breaks) == 0:
            breaks = np.linspace(x.min(), x.max(), breaks + 1)
            breaks[[0, -1]] += np.ptp(x) * np.array([-0.001, 0.001])
        _state["breaks"] = np.sort(np.asarray(breaks, dtype=float))
    edges = _state["breaks"]
    if labels is None:
        ends = [f"{edge:g}".replace("inf", "Inf") for edge in edges]
        form = "({},{}]" if right else "[{},{})"
        labels = [form.format(*pair) for pair in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
        if include_lowest:
            closed = 0 if right else -1
            labels[closed] = f"[{labels[closed][1:-1]}]"
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0]], codes[x == edges[-1]] = 0, len(edges) - 2
    if count := int(((codes < 0) | (codes > len(edges) - 2)).sum()):
        raise CfstatsError(
            f"The breaks, from {edges[0]:g} to {edges[-1]:g}, leave out {plural(count, 'row')}. "
            "Give wider breaks, such as -Inf and Inf, or include_lowest=True."
        )
    return pd.Series(codes + 1 if labels is False else pd.Categorical.from_codes(codes, labels))


def pandas_cut(function: Any, x: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """pd.cut or pd.qcut with the fitted edges. The outer quantile groups have no outer edge."""
    if not _state:
        groups, edges = function(pd.Series(x), *args, retbins=True, **options)
        _state.update(edges=edges, dtype=groups.dtype)
        return groups
    if function is pd.qcut:
        codes = pd.Series(np.searchsorted(_state["edges"][1:-1], x))
    else:
        options = {**dict(zip(["bins", "right"], args, strict=False)), **options}
        codes = pd.cut(pd.Series(x), **{**options, "bins": _state["edges"], "labels": False})
    if isinstance(_state["dtype"], pd.CategoricalDtype) and codes.dtype != "category":
        codes = codes.fillna(-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=_state["dtype"]))
    return codes


def as_numeric(x: Any) -> pd.Series:
    """The numbers that the values spell. Unlike R's, it never gives a factor's codes."""
    values = C(x).values
    if (coded := as_binary(values)) is not None:
        return pd.Series(coded)
    return pd.to_numeric(values.astype(object) if kind_of(values) != "number" else values)


def _summary(function: Callable[..., Any], x: Any, *others: Any, na_rm: bool = True) -> Any:
    if others:
        raise CfstatsError(
            "min(), max() and the like give one number for a whole column. Row by row, write "
            "pmin(a, b), pmax(a, b) or a + b."
        )
    return function(x)


def _stateful(function: Callable[..., Any], basis: bool) -> Callable[..., Any]:
    """Give a transform plain finite numbers, and take a plain array back."""

    def transform(x: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        sizes = [*args[:1], *map(options.get, ("df", "degree", "parms"))] if basis else []
        if any(isinstance(size, int | float | np.number) and size > MAX_COLUMNS for size in sizes):
            raise CfstatsError(f"It asks for over {MAX_COLUMNS:,} columns. Ask for fewer.")
        numbers = as_numbers(pd.Series(x), "The argument")
        if count := int(np.isnan(numbers).sum()):
            raise CfstatsError(
                f"The argument is undefined in {plural(count, 'row')}. Correct or remove them."
            )
        result = function(numbers, *args, _state=_state, **options)
        result = getattr(result, "__wrapped__", result)
        return np.array(list(result.values())).T if isinstance(result, dict) else result

    transform.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return transform


@functools.cache
def builtins() -> dict[str, Any]:
    """Every name that a formula knows without the user's help."""
    from formulaic.transforms import TRANSFORMS

    def bs(x: np.ndarray, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        if _state and "extrapolation" not in options:
            low, high = _state["lower_bound"], _state["upper_bound"]
            if count := int(((x < low) | (x > high)).sum()):
                raise CfstatsError(
                    f"bs() was fitted from {low:g} to {high:g}, which leaves out "
                    f"{plural(count, 'row')}. Give lower_bound= and upper_bound=, or use ns()."
                )
        return TRANSFORMS["bs"](x, *args, _state=_state, **options)

    def poly(x: np.ndarray, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
        if not _state and not raw and len(np.unique(x)) <= degree:
            raise CfstatsError(f"poly() needs over {degree} distinct values. Lower the degree.")
        return TRANSFORMS["poly"](x, degree, raw, _state=_state)

    def relevel(x: Any, ref: Any) -> Categories:
        return C(x, TRANSFORMS["Treatment"](ref))

    bases: dict[str, Any] = {"bs": bs, "poly": poly, "ns": ns, "rcs": rcs, "cut": cut}
    bases |= {name: TRANSFORMS[name] for name in ("cr", "cc")}
    scalings = {name: TRANSFORMS[name] for name in ("center", "scale", "standardize")}
    numeric = "log2 log10 log1p exp exp2 expm1 sqrt abs sign floor round sin cos tan"
    summaries = {name: getattr(np, name) for name in ("mean", "median", "min", "max", "sum")}
    summaries["sd"] = functools.partial(np.std, ddof=1)
    contrasts = "Treatment Sum Helmert Diff Poly contr"
    return {
        **{name: _stateful(f, name in bases) for name, f in (bases | scalings).items()},
        **{name: getattr(np, name) for name in numeric.split()},
        **{name: functools.partial(_summary, f) for name, f in summaries.items()},
        "quantile": lambda x, probs, na_rm=True: np.quantile(x, probs),
        "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
        **{name: TRANSFORMS[name] for name in contrasts.split()},
        **{"C": C, "factor": factor, "as_factor": C, "relevel": relevel, "ifelse": ifelse},
        **{"as_numeric": as_numeric, "as_integer": lambda x: np.trunc(as_numeric(x))},
        **{"I": lambda x: x, "c": lambda *values: list(values)},
        **{"pmin": np.minimum, "pmax": np.maximum, "ceiling": np.ceil},
        **{"exp10": lambda x: 10.0**x, "np": np, "pd": pd, "Inf": np.inf, "pi": np.pi},
        **{kind.__name__: kind for kind in (int, float, str, bool, list, range, len)},
    }
