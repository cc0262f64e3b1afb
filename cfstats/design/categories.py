"""The functions of a formula that make categories. Those with a `_state` learn from the fit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..data.coding import factorize, plain_label
from ..data.decimals import as_typed
from ..errors import CfstatsError, check_count, listing, plural, suggest
from .limits import DENSE_COLUMNS


class Categories(NamedTuple):
    """Values that C() has marked as labels, and how to code them."""

    values: pd.Series
    contrast: object = None
    levels: list[Hashable] | None = None


T = TypeVar("T")
Numbers: TypeAlias = float | np.ndarray | pd.Series
Value: TypeAlias = Numbers | str | Sequence[float | str] | Categories  # of a part of an expression
Step: TypeAlias = Callable[..., Value]  # a function or an operator within an expression
Levels: TypeAlias = str | float | Iterable[Hashable] | None  # one label, or several


def unwrap(value: T | Categories) -> T | pd.Series:
    """What C() or factor() made as a column, with any levels that it declared."""
    if not isinstance(value, Categories):
        return value
    if value.levels is None:
        return value.values
    codes, found = factorize(value.values)
    check_declared(found, value.levels)
    positions = np.array([*map(value.levels.index, found), -1])
    coded = pd.Categorical.from_codes(positions[codes], value.levels, ordered=True)
    return pd.Series(coded, name=value.values.name)


def check_declared(found: list[Hashable], levels: list[Hashable]) -> None:
    """Refuse labels that levels= lacks, which R would silently make missing."""
    if left_out := [label for label in found if label not in levels]:
        unused = [level for level in levels if level not in found]
        near = suggest(unused[0], left_out) if unused else ""
        hint = f" No row has {listing(unused[:1])}.{near}" if near else ""
        raise CfstatsError(f"levels= leaves out {listing(left_out)}.{hint} Add them.")


def as_in_data(label: Hashable, found: list[Hashable]) -> Hashable:
    """A label as the data have it. R writes the level 2 as "2"."""
    label = plain_label(as_typed(label) if isinstance(label, float | np.floating) else label)
    if isinstance(label, str) and label not in found:
        return next((level for level in found if str(level) == label), label)
    return label


def C(
    data: Value, contrast: object = None, levels: Levels = None, *, contrasts: object = None
) -> Categories:
    """Treat values as labels. patsy spells the keyword `contrast`, and formulaic `contrasts`."""
    inner = data if isinstance(data, Categories) else Categories(pd.Series(data))
    chosen = next((c for c in (contrast, contrasts, inner.contrast) if c is not None), None)
    chosen = chosen() if callable(chosen) else chosen
    if levels is None:
        return Categories(inner.values, chosen, inner.levels)
    found = factorize(inner.values)[1]
    levels = [as_in_data(level, found) for level in _several(levels)]
    if len(set(levels)) < len(levels):
        raise CfstatsError(f"levels= repeats a level: {listing(levels)}. Give each once.")
    return Categories(inner.values, chosen, levels)


def _several(values: Any) -> list[Hashable]:
    return [values] if np.isscalar(values) else list(values)


def factor(
    x: Value,
    levels: Levels = None,
    labels: Levels = None,
    exclude: object = None,
    ordered: bool = False,
    *,
    _state: dict[str, list[Hashable]],
) -> Categories:
    """R's factor(). An ordered one gets a reference level like any other."""
    if exclude is not None:
        raise CfstatsError("factor() takes no exclude=. Make those values missing in the data.")
    if levels is None and (ordered or labels is not None):
        if not _state:
            column: pd.Series = unwrap(C(x))
            _state["levels"] = found = factorize(column)[1]
            text = column.dtype != "category" and all(isinstance(level, str) for level in found)
            if text and found != sorted(found, key=lambda level: str(level).casefold()):
                raise CfstatsError(
                    f"The order of {listing(found)} depends on the language. Give it as levels=."
                )
        levels = _state["levels"]
    made = C(x, levels=levels)
    if labels is None:
        return made
    coded: pd.Series = unwrap(made)
    return C(_labelled(coded.array.codes, len(coded.array.categories), labels, stem=True))


def _labelled(codes: np.ndarray, count: int, labels: Levels, stem: bool = False) -> pd.Series:
    """Codes under their labels. As in R, levels with one label merge, and a `stem` is numbered."""
    labels = [plain_label(label) for label in _several(labels)]
    if stem and len(labels) == 1 < count:
        labels = [f"{labels[0]}{position + 1}" for position in range(count)]
    if len(labels) != count:
        raise CfstatsError(
            f"There are {plural(len(labels), 'label')} for {plural(count, 'level')}. Give one each."
        )
    merged, levels = pd.Index(labels).factorize()
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], levels, ordered=True))


def cut(
    x: np.ndarray,
    breaks: ArrayLike,
    labels: Levels = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 6,
    ordered_result: bool = False,
    *,
    _state: dict[str, np.ndarray],
) -> pd.Series:
    """R's cut(): intervals between given breaks, or a count of intervals of equal width."""
    if not _state:
        if np.size(breaks) == 1:
            count = check_count("The count of intervals", plain_label(np.ravel(breaks)[0]), 2)
            margin = (np.ptp(x) or abs(x[0]) or 1) / 1000
            reach = 0 if np.ptp(x) else margin
            breaks = np.linspace(x.min() - reach, x.max() + reach, count + 1)
            breaks[[0, -1]] = x.min() - margin, x.max() + margin
        edges = np.sort(as_typed(breaks))
        if not 1 < len(edges) <= DENSE_COLUMNS + 1 or not (edges[1:] > edges[:-1]).all():
            raise CfstatsError(
                f"The breaks, {listing(edges)}, must be distinct, and at most {DENSE_COLUMNS:,}. "
                "With quantiles of tied values, ask for fewer groups."
            )
        _state["breaks"] = edges
    edges, x = _state["breaks"], as_typed(x)
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0]], codes[x == edges[-1]] = 0, len(edges) - 2
    if count := int(((codes < 0) | (codes > len(edges) - 2)).sum()):
        raise CfstatsError(
            f"The breaks, from {edges[0]:g} to {edges[-1]:g}, leave out {plural(count, 'row')}. "
            "Give wider breaks, such as -Inf and Inf, or include_lowest=True."
        )
    if labels is False:
        return pd.Series(codes + 1)
    if labels is None:
        labels = _intervals(edges, right, include_lowest, check_count("dig.lab", dig_lab))
    return _labelled(codes, len(edges) - 1, labels)


def _intervals(edges: np.ndarray, right: bool, include_lowest: bool, fewest: int) -> list[str]:
    """The names of the intervals, with enough digits to tell their ends apart."""
    for digits in range(min(fewest, 17), 18):
        ends = [f"{edge:z.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    labels = [("({},{}]" if right else "[{},{})").format(*p) for p in itertools.pairwise(ends)]
    if include_lowest:
        closed = 0 if right else -1
        labels[closed] = f"[{labels[closed][1:-1]}]"
    return labels


def pandas_cut(
    function: Callable[..., pd.Series],
    x: Value,
    *args: object,
    _state: dict[str, Any],
    **options: object,
) -> pd.Series:
    """pd.cut or pd.qcut with the fitted edges. The outer quantile groups have no outer edge."""
    names = ["bins", "right"] if function is pd.cut else ["q"]
    names += ["labels", "retbins", "precision", "include_lowest"]
    options |= dict(zip(names, args, strict=False))
    if (x := pd.Series(x)).dtype.kind == "f":
        x = pd.Series(as_typed(x.to_numpy()), name=x.name)
    groups = options.get(names[0])
    if isinstance(groups, int | np.integer) and groups > DENSE_COLUMNS:
        raise CfstatsError(f"It asks for over {DENSE_COLUMNS:,} groups. Ask for fewer.")
    if not _state:
        if function is pd.cut and np.asarray(groups).dtype.kind == "f":
            options["bins"] = as_typed(np.asarray(groups))
        groups, edges = function(x, retbins=True, **options)
        _state.update(edges=edges, dtype=groups.dtype)
        return groups
    if function is pd.qcut:
        codes = pd.Series(np.searchsorted(_state["edges"][1:-1], x))
    else:
        codes = pd.cut(x, **{**options, "bins": _state["edges"], "labels": False})
    if isinstance(_state["dtype"], pd.CategoricalDtype) and codes.dtype != "category":
        codes = codes.fillna(-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=_state["dtype"]))
    return codes
