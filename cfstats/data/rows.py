"""Which rows can be analysed, and their weights and clusters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, plural
from .coding import as_labels, as_numbers
from .frames import missing_rows


def in_none(masks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Which of `count` rows are in none of the masks."""
    return ~np.any([np.zeros(count, dtype=bool), *masks], axis=0)


def complete_rows(frame: pd.DataFrame, columns: Iterable[Any]) -> np.ndarray:
    """A mask of the rows that have all of `columns`."""
    return in_none(missing_rows(frame, columns).values(), len(frame))


def unusable_rows(
    missing: Mapping[Any, np.ndarray], weights: np.ndarray | None = None, column: Any = None
) -> dict[str, np.ndarray]:
    """A mask for each reason that applies: a missing value, or a zero in the weights' `column`."""
    reasons = {f"missing {name}": rows for name, rows in missing.items()}
    if weights is not None:
        reasons[f"zero {column}"] = weights == 0
    return {reason: rows for reason, rows in reasons.items() if rows.any()}


def left_out(reasons: Mapping[str, np.ndarray], kept: np.ndarray) -> str:
    """A sentence that counts the rows that were not `kept`, by reason."""
    counts = "; ".join(f"{rows.sum():,} {why}" for why, rows in reasons.items())
    return f"Left out {np.sum(~kept):,} of {plural(len(kept), 'row')}: {counts}."


def as_weights(values: pd.Series, column: Any = None) -> np.ndarray:
    """Sampling weights, of which none is negative. `column` is their name, if they have one."""
    role = "weights" if column is None else f"weights {column!r}"
    weights = as_numbers(values, f"the {role}")
    if negative := int(np.sum(weights < 0)):
        raise CfstatsError(
            f"The {role} are negative in {plural(negative, 'row')}. Sampling weights must be "
            "positive; correct or remove those rows."
        )
    return weights


def as_clusters(values: pd.Series, column: Any = None) -> np.ndarray:
    """A code for each row's cluster, of which there are at least two."""
    name = "" if column is None else repr(column)
    codes, levels = as_labels(values, f"the cluster {name}".rstrip())
    if len(levels) < 2:
        raise CfstatsError(
            f"cluster={name} has one value, so there are no independent units to find an error "
            "from. Name a finer unit, or leave cluster= out."
        )
    return codes
