"""Columns from polars, Arrow, Stata and other byte orders, in forms that pandas can work with.

Every column passes through here, named or not, so nothing here judges a value or refuses one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from .decimals import widen

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

POLARS_OBJECTS = {"Int128", "UInt128", "List", "Array", "Struct", "Object"}


def may_be_foreign(dtype: object) -> bool:
    """Whether `plain` could change a column of this dtype."""
    return not (isinstance(dtype, np.dtype) and dtype.isnative and dtype.kind != "O")


def plain(values: pd.Series) -> pd.Series:
    """The column itself, or the same values in a form that pandas can sort, take and compare."""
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
        array = pd.arrays.ArrowExtensionArray(pa.array(values).cast(views[str(kind)]))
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


def from_polars(series: pl.Series) -> pd.Series:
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
