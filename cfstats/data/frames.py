"""The user's frame: a private copy in plain pandas, its columns by name, and its gaps."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from ..errors import CfstatsError, listing, suggest
from .coding import is_missing
from .decimals import widen
from .spared import Name, Spared, distinct_columns

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

FrameLike: TypeAlias = "pd.DataFrame | pl.DataFrame | pa.Table | pa.RecordBatch"
COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
FEWEST_SUMMED = 8  # values, since a few small numbers can add up to the next by chance
POLARS_OBJECTS = {"Int128", "UInt128", "List", "Array", "Struct", "Object"}
MANY_COLUMNS = 50


def freeze(data: FrameLike) -> pd.DataFrame:
    """A private pandas frame, which later changes to the user's frame do not reach.

    A repeated column name is refused later, and only if that column is read.
    """
    kind = type(data).__module__.partition(".")[0], type(data).__name__
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not COPY_ON_WRITE)
    elif kind == ("polars", "DataFrame"):
        frame = pd.DataFrame({series.name: _from_polars(series) for series in data})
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
        if not (isinstance(dtype, np.dtype) and dtype.isnative and dtype.kind != "O"):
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
    if str(name).startswith(("lag(", "cumulative(", "baseline(")):
        return f"{start} New rows have no past, so give its value in a column of just that name."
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
    names = distinct_columns(columns)
    if len(names) > MANY_COLUMNS and frame.columns.is_unique:  # which spares reading each code
        types = frame.dtypes.items()
        whole = {name for name, own in types if isinstance(own, np.dtype) and own.kind in "iub"}
        names = [name for name in names if name not in whole]
    for name in names:
        mask = is_missing(read_column(frame, name))
        if isinstance(name, Spared) and mask.any():
            mask = mask & np.any([term.gaps(frame) for term in name.terms], axis=0)
        if np.count_nonzero(mask):
            found[str(name) if isinstance(name, Spared) else name] = mask
    return found


def plain(values: pd.Series) -> pd.Series:
    """The column itself, or the same values in a form that pandas can sort, take and compare.

    Every column passes through here, named or not, so nothing here judges a value or refuses one.
    """
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(values)
    if isinstance(dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype == np.float32:
        typed = pd.Index(widen(dtype.categories))
        return values.cat.rename_categories(typed) if typed.is_unique else values
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        return values.astype(dtype.newbyteorder("="))
    mixed = dtype == np.dtype(object) and pd.api.types.infer_dtype(values).startswith("mixed")
    if mixed and StataMissingValue in set(map(type, values.array)):
        marked = [isinstance(value, StataMissingValue) for value in values.array]
        return values.mask(marked).infer_objects()
    return values


def _from_arrow(values: pd.Series) -> pd.Series:
    import pyarrow as pa

    kind = values.dtype.pyarrow_dtype
    views = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    if pa.types.is_dictionary(kind) and not kind.value_type.num_fields:
        array = _from_dictionary(pa.chunked_array(values.array.__arrow_array__()))
    elif str(kind) in views:  # Arrow cannot take rows of a view
        try:
            whole = pa.array(values).cast(views[str(kind)])
        except pa.ArrowNotImplementedError:  # an older pyarrow has views, and no cast from them
            whole = pa.array(pa.array(values).to_pylist(), views[str(kind)])
        array = pd.arrays.ArrowExtensionArray(whole)
    elif pa.types.is_null(kind):
        array = np.full(len(values), np.nan)
    elif kind.num_fields:
        array = pd.Series(pa.array(values).to_pylist(), dtype=object).to_numpy()
    else:
        return values
    return pd.Series(array, index=values.index, name=values.name)


def _from_dictionary(column: pa.ChunkedArray) -> pd.Categorical:
    """An ordered dictionary keeps its order. Any other lists its labels as they came, so sorts."""
    own = [chunk.dictionary.to_pylist() for chunk in column.chunks]
    levels = pd.Index([label for labels in own for label in labels]).dropna().unique()
    levels = levels if column.type.ordered else levels.sort_values()
    codes = [
        np.append(levels.get_indexer(labels), -1)[chunk.indices.cast("int64").fill_null(-1)]
        for labels, chunk in zip(own, column.chunks, strict=True)
    ]
    every = np.concatenate([np.empty(0, dtype=int), *codes])
    return pd.Categorical.from_codes(every, levels, ordered=column.type.ordered)


def _from_polars(series: pl.Series) -> pd.Series:
    """One polars column, without the pyarrow that `to_pandas` needs."""
    import polars as pl

    kind = type(series.dtype).__name__
    if kind in POLARS_OBJECTS:
        return pd.Series(series.to_list(), dtype=object)
    if isinstance(series.dtype, pl.Enum):
        codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
        levels = series.dtype.categories.to_list()
        return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True))
    if kind == "Categorical":
        return pd.Series(series.cast(str).to_numpy(), dtype="category")
    if series.null_count() and (kind == "Boolean" or series.dtype.is_integer()):
        values = pd.Series(pd.array(series.fill_null(strategy="zero").to_numpy()))
        return values.mask(series.is_null().to_numpy())
    values = pd.Series(series.to_numpy())
    zone = getattr(series.dtype, "time_zone", None)
    return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values
