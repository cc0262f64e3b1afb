"""Refuses to score a model on the rows that trained it.

Rows are recognised by their values, since frames are often re-indexed or read twice. Distinct
people can have the same values, so each sign of overlap must far exceed what chance gives.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..data.coding import as_binary
from ..data.decimals import as_typed
from ..errors import CfstatsError
from ..sample.prepared import Prepared

REMOTE = 1e-6  # a chance too small to be a coincidence
PLAIN = ("string", "categorical", "integer", "floating", "boolean", "date")


def check_unseen(trained: Prepared, tested: Prepared, rows: pd.DataFrame, role: str) -> None:
    """Refuse when `rows`, from the study `tested`, include some that `trained` holds."""
    if trained.sample.data is tested.sample.data or _overlap(trained, rows):
        raise CfstatsError(
            f"Some of the study's rows trained {role}, so its score would be too good. Fit and "
            "score it on the two halves of study.split(), or use cf.cross_validate."
        )


def _overlap(trained: Prepared, second: pd.DataFrame) -> bool:
    first, settings = trained.sample.frame, trained.settings
    common = set(first.columns.drop_duplicates(keep=False))
    common &= set(second.columns.drop_duplicates(keep=False))
    used = common & {*settings.outcome_columns, *settings.treatment_columns, *settings.covariates}
    strata = int(np.count_nonzero(np.bincount(trained.sample.cell)))
    one, two = np.zeros(len(first), np.uint64), np.zeros(len(second), np.uint64)
    # The study's own columns come first, since another may have been edited between the two. The
    # rest, such as an identifier, can then tell apart rows that are alike in those.
    others = {c for c in common - used if _is_plain(first[c]) and _is_plain(second[c])}
    for columns in filter(None, (used, others)):
        for column in sorted(columns, key=str):
            one, two = _digest(one, first[column]), _digest(two, second[column])
        if _shared(pd.Series(one, first.index), pd.Series(two, second.index), strata):
            return True
    return False


def _is_plain(values: pd.Series) -> bool:
    """Whether a column holds numbers, text or dates, and not lists or other objects."""
    return values.dtype.kind in "fiubM" or pd.api.types.infer_dtype(values) in PLAIN


def _shared(one: pd.Series, two: pd.Series, strata: int) -> bool:
    """Whether two columns of row hashes agree beyond chance."""
    codes, kinds = pd.factorize(np.concatenate([one, two]))
    a, b = (np.bincount(part, minlength=len(kinds)) for part in np.split(codes, [len(one)]))
    # Two rows of different samples match by chance no more often than two of the same sample do.
    alike = max((a @ (a - 1.0) + 1) / len(one) ** 2, b @ (b - 1.0) / len(two) ** 2)
    expected = alike * len(one) * len(two)
    if a @ b > 1.5 * expected + 8 * np.sqrt(expected) + 3:
        return True
    # Rows of a few categories all match by chance, but their counts should not. A cell of 2c rows
    # splits evenly with a chance near 1 / sqrt(pi c), and a split fixes the size of each stratum.
    if np.array_equal(a, b) and np.log(np.pi * np.sort(a)[:-strata]).sum() > -2 * np.log(REMOTE):
        return True
    # Nor should the rows that have the same index label.
    if not (one.index.is_unique and two.index.is_unique and one.index.nlevels == two.index.nlevels):
        return False
    position = one.index.get_indexer(two.index)
    both = position >= 0
    same = np.array_equal(one.to_numpy()[position[both]], two.to_numpy()[both])
    return bool(same and alike ** both.sum() < REMOTE**2)


def _digest(digest: np.ndarray, values: pd.Series) -> np.ndarray:
    """Add a column to each row's hash, in a way that does not depend on how it is stored."""
    if pd.api.types.is_numeric_dtype(values):
        keys = values.to_numpy(dtype=float, na_value=np.nan)
        is_code = values.dtype.kind in "iub" and np.abs(keys).max(initial=0) < 1e6
        keys = keys if is_code else as_typed(keys) + 0.0
    elif (keys := as_binary(values)) is None:
        keys = values.astype(str).to_numpy(dtype=object)
    return digest * np.uint64(1_000_003) + pd.util.hash_array(keys)
