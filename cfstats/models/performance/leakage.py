"""Refuses to score a model on the rows that trained it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ...design import as_binary
from ...errors import CfstatsError
from ...study.prepared import Prepared

MOST_ROWS = 50_000  # of the test rows: enough to find any overlap that could bias a score


def check_unseen(trained: Prepared, tested: Prepared, role: str) -> None:
    """Refuse when the two studies share rows.

    Rows are recognised by their values, since frames are often re-indexed or read twice. Distinct
    people can have the same values, so the matches must far exceed what chance gives.
    """
    first, second = trained.sample.frame, tested.sample.frame
    if trained.sample.data is tested.sample.data or _shared(first, second):
        raise CfstatsError(
            f"Some of the study's rows trained {role}, so its score would be too good. Fit and "
            "score it on the two halves of study.split(), or use cf.cross_validate."
        )


def _shared(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    second = second.iloc[:: len(second) // MOST_ROWS + 1]
    columns = [c for c in first.columns.drop_duplicates(keep=False) if c in second.columns]
    one, two = _digest(first, columns), _digest(second, columns)
    counts = pd.Series(one).value_counts()
    alike = (float(counts @ (counts - 1.0)) + 1) / len(one) ** 2  # the chance that two rows match
    pairs = counts.reindex(two, fill_value=0).sum()
    expected = alike * len(one) * len(two)
    if pairs > 1.5 * expected + 8 * np.sqrt(expected):
        return True
    # Rows of a few categories all match by chance, but then their index labels should not.
    if not (first.index.is_unique and second.index.is_unique):
        return False
    position = first.index.get_indexer(second.index)
    both = position >= 0
    return bool(
        both.any() and alike ** both.sum() < 1e-6 and np.all(one[position[both]] == two[both])
    )


def _digest(frame: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """A hash of each row that does not depend on how its numbers are stored."""
    digest = np.zeros(len(frame), dtype=np.uint64)
    for column in columns:
        values = frame[column]
        if pd.api.types.is_numeric_dtype(values):
            keys = values.to_numpy(dtype=float, na_value=np.nan)
        elif (keys := as_binary(values)) is None:
            keys = values.astype(str).to_numpy(dtype=object)
        digest = digest * np.uint64(1_000_003) + pd.util.hash_array(keys)
    return digest
