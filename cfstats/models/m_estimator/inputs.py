"""What a user hands to `MEstimator`, as checked arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...data.coding import is_missing
from ...data.frames import plain
from ...data.records import Records, as_weights, unusable_rows
from ...errors import CfstatsError, listing, plural, suggest


class Parameters(np.ndarray):
    """An array that also answers to names. What is taken or computed from it is a plain array."""

    places: Mapping[str, int | slice]

    def __array_finalize__(self, source: object) -> None:
        self.places = getattr(source, "places", {})

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.places:
                raise CfstatsError(
                    f"psi asked for the parameter {key!r}, which is not among "
                    f"{listing(self.places)}.{suggest(key, self.places)}"
                )
            key = self.places[key]
        elif isinstance(key, list | pd.Index) and len(key) and isinstance(key[0], str):
            return np.hstack([self[name] for name in key])
        return np.asarray(self)[key]


def read_start(
    start: Any, names: Sequence[str] | None
) -> tuple[np.ndarray, list[str], dict[str, int | slice]]:
    """The starting values, their names, and where each name or vector of them lies."""
    places: dict[str, int | slice] = {}
    own: list[str] = []
    if isinstance(start, Mapping | pd.Series):
        values: list[Any] = []
        for key, value in start.items():
            if np.ndim(value):
                index = value.index if isinstance(value, pd.Series) else range(len(value))
                places[str(key)] = slice(len(own), len(own) + len(value))
                own += [f"{key}[{label}]" for label in index]
            else:
                own.append(str(key))
            values += list(np.atleast_1d(value))
        start = values
    try:
        theta = np.array(start, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        theta = np.empty(0)
    if theta.ndim != 1 or not len(theta) or not np.isfinite(theta).all():
        raise CfstatsError("start must hold one finite number for each parameter.")
    if names is not None:
        places |= {name: j for j, name in enumerate(own)}
        own = [names] if isinstance(names, str) else [str(name) for name in names]
    elif not own:
        own = [f"theta[{j}]" for j in range(len(theta))]
    if len(own) != len(theta) or len(set(own)) < len(own):
        raise CfstatsError(
            f"Give distinct names for {plural(len(theta), 'parameter')}, not {listing(own)}."
        )
    return theta, own, places | {name: j for j, name in enumerate(own)}


def read_equations(output: Any, size: int) -> np.ndarray:
    """What psi returned, as parameters by rows."""
    try:
        if isinstance(output, list | tuple) and len(output) <= size:
            parts = [np.atleast_2d(np.asarray(part, dtype=float)) for part in output]
            rows = max(part.shape[-1] for part in parts)
            output = np.vstack([np.broadcast_to(part, (len(part), rows)) for part in parts])
        values = np.array(output, dtype=float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise CfstatsError(
            "psi must return numbers: an array of parameters by rows, or a list of equally long "
            f"arrays, one for each equation ({error})."
        ) from error
    if values.ndim != 2 or size not in values.shape:
        raise CfstatsError(
            f"psi returned the shape {values.shape} for {plural(size, 'parameter')}. It needs one "
            f"equation for each parameter, with a value in every row: ({size}, rows)."
        )
    return values if len(values) == size else values.T


def check_output(output: object, **columns: object) -> None:
    """Refuse coarse numbers, and Series whose indexes differ, since rows pair by position."""
    parts = output if isinstance(output, list | tuple) else [output]
    if any(re.match(r"[Ff]loat(16|32|\[)", str(getattr(part, "dtype", ""))) for part in parts):
        raise CfstatsError(
            "psi returned float32 numbers, which are too coarse to take derivatives of. Convert "
            "the columns that it reads with .astype(float)."
        )
    if any(map(np.ma.is_masked, parts)):
        raise CfstatsError(
            "psi returned a masked array, and every row needs a value. Remove the masked rows "
            "from the columns that it reads."
        )
    named = [("psi", part) for part in parts] + [(f"{k}=", v) for k, v in columns.items()]
    indexes = [(name, part.index) for name, part in named if isinstance(part, pd.Series)]
    for name, index in indexes[1:]:
        first, own = indexes[0]
        if len(index) == len(own) and not index.equals(own):
            raise CfstatsError(
                f"The index of a Series from {name} does not match that of one from {first}, so "
                "its rows may be in another order. Use .reindex() to match by label, or "
                ".to_numpy() to match by position."
            )


def _column(values: ArrayLike, name: str, rows: int) -> pd.Series:
    if np.shape(values) != (rows,):
        raise CfstatsError(
            f"{name}= must be an array with a value for each of psi's {rows:,} rows, but its "
            f"shape is {np.shape(values)}."
        )
    column = plain(pd.Series(values))
    if missing := int(is_missing(column).sum()):
        raise CfstatsError(f"{name}= is missing in {plural(missing, 'row')}. Remove those rows.")
    return column.rename(None)


def read_records(rows: int, weights: ArrayLike | None, cluster: ArrayLike | None) -> Records:
    """The rows of psi that have a positive weight."""
    values = None if weights is None else as_weights(_column(weights, "weights", rows))
    if values is not None and not values.any():
        raise CfstatsError(
            "weights= is zero in every row. Give the rows to analyse a positive one."
        )
    clusters = None if cluster is None else _column(cluster, "cluster", rows)
    return Records(rows, unusable_rows({}, values), values, clusters)
