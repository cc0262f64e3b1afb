"""The user's frame: a private copy, its columns by name, and its missing values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing, suggest
from .coding import is_missing

COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
FEWEST_SUMMED = 8  # values, since a few small numbers can add up to the next by chance


def freeze(data: Any) -> pd.DataFrame:
    """A private pandas frame, which later changes to the user's frame do not reach.

    A repeated column name is refused later, and only if that column is read.
    """
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not COPY_ON_WRITE)
    elif type(data).__module__.startswith("polars") and type(data).__name__ == "DataFrame":
        frame = pd.DataFrame({series.name: _from_polars(series) for series in data})
    else:
        cure = "data.collect()" if type(data).__name__ == "LazyFrame" else "pd.DataFrame(data)"
        raise CfstatsError(
            f"data must be a pandas or polars DataFrame, not {type(data).__name__}. "
            f"Make one first, as with {cure}."
        )
    if 0 in frame.shape:
        raise CfstatsError(
            f"data has no {'columns' if len(frame) else 'rows'}. Check the step that made it."
        )
    if frame.columns.nlevels > 1:
        raise CfstatsError("data has several levels of column names. Give each column one name.")
    return frame


def admit(data: Any) -> pd.DataFrame:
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
    return bool(np.isclose(numbers[-1], above.sum(), rtol=1e-4, atol=0))


def _from_polars(series: Any) -> Any:
    """One polars column, without the pyarrow that `to_pandas` needs."""
    kind = type(series.dtype).__name__
    if kind == "Enum":
        codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, series.dtype.categories.to_list())
    if kind == "Categorical":
        return pd.Categorical(series.cast(str).to_numpy())
    if series.null_count() and (kind == "Boolean" or series.dtype.is_integer()):
        values = pd.array(series.fill_null(strategy="zero").to_numpy())
        values[series.is_null().to_numpy()] = pd.NA
        return values
    if kind == "Datetime" and series.dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(series.dtype.time_zone)
    values = series.to_numpy()
    return values if values.ndim == 1 else list(values)


def not_a_column(name: Any, columns: Iterable[Any]) -> str:
    """Words that say that `name` is not a column, and what was probably meant."""
    columns, start = sorted(columns, key=str), f"{name!r} is not a column of the data."
    for column in columns:
        if str(column).strip().casefold() == str(name).strip().casefold():
            return f"{start} Did you mean {column!r}? Spaces and case in a header count."
    return start + (
        misread(name, columns) or suggest(name, columns) or f" The columns are {listing(columns)}."
    )


def misread(name: Any, columns: Iterable[Any]) -> str:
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


def check_column(frame: pd.DataFrame, name: Any, role: str) -> Any:
    """`name`, if exactly one column has it. `role` says what it is for, such as "weights"."""
    if not pd.api.types.is_hashable(name):
        raise CfstatsError(
            f"{role} must be the name of a column, not a {type(name).__name__}. "
            "Put the values in the data, and give that column's name."
        )
    read_column(frame, name, role)
    return name


def read_column(frame: pd.DataFrame, name: Any, role: str = "the formula") -> pd.Series:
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


def missing_rows(frame: pd.DataFrame, columns: Iterable[Any]) -> dict[str, np.ndarray]:
    """A mask of the missing rows for each column that has any. Blank text is missing too."""
    masks = ((name, is_missing(read_column(frame, name))) for name in columns)
    return {name: mask for name, mask in masks if np.count_nonzero(mask)}
