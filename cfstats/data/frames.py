"""The user's frame: a private copy, its columns by name, and its missing values."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing, suggest
from .coding import is_missing
from .spared import Name, Spared, distinct_columns
from .storage import from_polars, may_be_foreign, plain

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

FrameLike: TypeAlias = "pd.DataFrame | pl.DataFrame | pa.Table | pa.RecordBatch"
COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
FEWEST_SUMMED = 8  # values, since a few small numbers can add up to the next by chance


def freeze(data: FrameLike) -> pd.DataFrame:
    """A private pandas frame, which later changes to the user's frame do not reach.

    A repeated column name is refused later, and only if that column is read.
    """
    kind = type(data).__module__.partition(".")[0], type(data).__name__
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not COPY_ON_WRITE)
    elif kind == ("polars", "DataFrame"):
        frame = pd.DataFrame({series.name: from_polars(series) for series in data})
    elif kind in (("pyarrow", "Table"), ("pyarrow", "RecordBatch")):
        frame = data.to_pandas(types_mapper=pd.ArrowDtype)
    else:
        cure = ", as with data.collect()" if kind[1] == "LazyFrame" else ""
        if isinstance(data, dict | list | np.ndarray | pd.Series):
            cure = ", as with pd.DataFrame(data)"
        raise CfstatsError(
            f"data must be a pandas or polars DataFrame or a pyarrow Table, not {kind[1]}. "
            f"Make one first{cure}."
        )
    if 0 in frame.shape:
        raise CfstatsError(
            f"data has no {'columns' if len(frame) else 'rows'}. Check the step that made it."
        )
    if frame.columns.nlevels > 1:
        raise CfstatsError("data has several levels of column names. Give each column one name.")
    for position, dtype in enumerate(frame.dtypes):
        if may_be_foreign(dtype):
            values = frame.iloc[:, position]
            if (mended := plain(values)) is not values:
                frame.isetitem(position, mended.array)
    return frame


def admit(data: FrameLike) -> pd.DataFrame:
    """A private frame of rows to analyse, of which the last must not be a spreadsheet's totals."""
    frame = freeze(data)
    totals = [name for name, values in frame.items() if _ends_in_total(values)]
    if len(totals) > 1:
        raise CfstatsError(
            f"The last row of the data is a row of totals: in {listing(totals, most=3)} it is the "
            "sum of the rows above. Remove it, as with data[:-1]."
        )
    return frame


def _ends_in_total(values: pd.Series) -> bool:
    if values.dtype.kind not in "fiu":
        return False
    first, last = (
        np.abs(part.to_numpy(float, na_value=0))
        for part in (values.array[:-1][:200], values.array[-1:])
    )
    if not last[0] > first.max(initial=0):  # which spares reading most columns
        return False
    numbers = values.to_numpy(float, na_value=np.nan)
    above = numbers[:-1][np.isfinite(numbers[:-1]) & (numbers[:-1] != 0)]
    if len(above) < FEWEST_SUMMED or not abs(numbers[-1]) > np.abs(above).max():
        return False
    with np.errstate(over="ignore"):
        return bool(np.isclose(numbers[-1], above.sum(), rtol=1e-4, atol=0))


def not_a_column(name: Hashable, columns: Iterable[Hashable]) -> str:
    """Words that say that `name` is not a column, and what was probably meant."""
    columns, start = sorted(columns, key=str), f"{name!r} is not a column of the data."
    for column in columns:
        if str(column).strip().casefold() == str(name).strip().casefold():
            return f"{start} Did you mean {column!r}? Spaces and case in a header count."
    return start + (
        misread(name, columns) or suggest(name, columns) or f" The columns are {listing(columns)}."
    )


def misread(name: Hashable, columns: Iterable[Hashable]) -> str:
    """A sentence on headers that show a file to have been read wrongly, if they do."""
    headers = [str(column) for column in columns]
    for header, mark in itertools.product(headers, ";\t|,"):
        if header.count(mark) > 1 and str(name) in (p.strip('" ') for p in header.split(mark)):
            return (
                f" It is part of the one header {header[:80]!r}, so the file's columns were not "
                f"split. Read it again with sep={mark!r}."
            )
    if 2 * sum(header.startswith("Unnamed: ") for header in headers) >= max(len(headers), 1):
        return (
            f" The columns are {listing(headers, most=4)}, so the header is probably not the "
            "file's first row. Read it again with header= or skiprows=."
        )
    return ""


def check_column(frame: pd.DataFrame, name: Name, role: str) -> Name:
    """`name`, if exactly one column has it. `role` says what it is for, such as "weights"."""
    if not pd.api.types.is_hashable(name):
        raise CfstatsError(
            f"{role} must be the name of a column, not a {type(name).__name__}. "
            "Put the values in the data, and give that column's name."
        )
    read_column(frame, name, role)
    return name


def read_column(frame: pd.DataFrame, name: Hashable, role: str = "the formula") -> pd.Series:
    """The one column with this name."""
    try:
        values = frame[name]
    except KeyError:
        raise CfstatsError(f"In {role}: {not_a_column(name, frame.columns)}") from None
    if values.ndim > 1:
        raise CfstatsError(
            f"In {role}: {values.shape[1]} columns are named {name!r}. Rename or drop all but one."
        )
    return values


def missing_rows(frame: pd.DataFrame, columns: Iterable[Name]) -> dict[Name | str, np.ndarray]:
    """A mask of the missing rows for each column that has any. Blank text is missing too."""
    found: dict[Name | str, np.ndarray] = {}
    for name in distinct_columns(columns):
        mask = is_missing(read_column(frame, name))
        if isinstance(name, Spared) and mask.any():
            mask = mask & np.any([term.gaps(frame) for term in name.terms], axis=0)
        if np.count_nonzero(mask):
            found[str(name) if isinstance(name, Spared) else name] = mask
    return found
