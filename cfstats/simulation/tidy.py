"""Whatever an analysis returns, as labelled rows; and the truth for each."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing

VALUES = ("estimate", "se", "lower", "upper", "pvalue", "truth")
Answer = tuple[dict[str, Hashable], dict[str, object]]  # a row's labels, and its values
Truth: TypeAlias = (
    float | Mapping[Any, float] | pd.Series | Callable[[dict[str, Any]], float | None] | None
)


def read_answer(output: Any, alpha: float) -> list[Answer]:
    """The rows of results, a tidy frame, a dict for one row, or a number."""
    if isinstance(output, numbers.Real):
        return [({}, {"estimate": float(output)})]
    if isinstance(output, Mapping):
        columns = {name: [value] for name, value in output.items()}
    else:
        frame = (
            output.summary_frame(alpha=alpha) if hasattr(type(output), "summary_frame") else output
        )
        if not isinstance(frame, pd.DataFrame):
            raise CfstatsError(
                f"analyse= returned {type(output).__name__}. It must return fitted results (call "
                ".fit()), a tidy frame, a dict for one row, or a number."
            )
        if not pd.api.types.is_integer_dtype(frame.index):
            frame = frame.reset_index()
        columns = dict(zip(frame.columns, frame.to_numpy(dtype=object).T.tolist(), strict=True))
    if "estimate" not in columns and "pvalue" not in columns:
        raise CfstatsError(
            f"analyse= returned the columns {listing(columns)}, with no 'estimate' or 'pvalue'. "
            f"Name its values from {listing(VALUES)}."
        )
    names = list(columns)
    first = min(names.index(name) for name in VALUES if name in columns)
    labels = names[:first] + [
        name
        for name in names[first:]
        if name not in VALUES and not all(isinstance(v, float | np.floating) for v in columns[name])
    ]
    answers = []
    for cells in zip(*columns.values(), strict=True):
        row = dict(zip(names, cells, strict=True))
        if not all(np.ndim(cell) == 0 for cell in cells if not isinstance(cell, str | float)):
            raise CfstatsError("analyse= returned a dict of several rows. Make it a DataFrame.")
        own = {name: value for name in labels if not pd.isna(value := row.pop(name))}
        answers.append((own, row))
    if len({tuple(own.items()) for own, _ in answers}) < len(answers):
        raise CfstatsError(
            "analyse= returned rows that have the same labels. Add a column that tells them apart."
        )
    return answers


def true_value(truth: Truth, labels: Mapping[str, Hashable]) -> float:
    """The truth for the row with these labels, which is NaN where none is given."""
    if isinstance(truth, Mapping | pd.Series):
        values = list(labels.values())
        parts = {key: key if isinstance(key, tuple) else (key,) for key, _ in truth.items()}
        found = [key for key in parts if all(part in values for part in parts[key])]
        if len(found) != 1:
            raise CfstatsError(
                f"truth= has {f'the keys {listing(found)}' if found else 'no key'} for the "
                f"estimate labelled {dict(labels)}. Exactly one key must be a label's value, or a "
                "tuple of such values. A function of the labels also works."
            )
        value = truth[found[0]]
    else:
        value = truth(dict(labels)) if callable(truth) else truth
    return np.nan if value is None else float(value)
