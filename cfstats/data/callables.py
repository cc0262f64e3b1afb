"""The user's own functions: of the data frame, or a loss."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import CfstatsError
from ..parallel import Portable
from .frames import freeze, plain

T = TypeVar("T")
PROBE_ROWS = 50


def call(function: Callable[[pd.DataFrame], T], frame: pd.DataFrame, role: str) -> T:
    """The function's answer on a copy of the frame, which it may therefore change."""
    try:
        return function(freeze(frame))
    except CfstatsError:
        raise
    except Exception as error:
        raise CfstatsError(
            f"Could not evaluate {role} on the study's data: {type(error).__name__}: {error}"
        ) from error


def tried(function: Callable[[pd.DataFrame], T], *frames: pd.DataFrame) -> list[T]:
    """The function's answer on each frame, with no warning shown. If it fails, there are none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return [call(function, frame, "a function") for frame in frames]
    except CfstatsError:
        return []


def columns_read(
    function: Callable[[pd.DataFrame], object], frame: pd.DataFrame, role: str
) -> list[str]:
    """The columns without which the function fails.

    Knowing them matters because `NaN > 60` is false and not missing.
    """
    head = frame.iloc[:PROBE_ROWS]
    if not tried(function, head):
        complete = frame.dropna().iloc[:PROBE_ROWS]
        head = complete if len(complete) and tried(function, complete) else frame
        call(function, head, role)
    return [name for name in frame.columns if not tried(function, head.drop(columns=[name]))]


def as_column(values: ArrayLike | pd.DataFrame, frame: pd.DataFrame, role: str) -> pd.Series:
    """One value for each row of `frame`. Nothing is ever realigned by its index."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        array = np.asarray(values)
        if np.ma.is_masked(values):
            array = array if array.dtype.kind in "fiub" else array.astype(object)
            array = np.where(np.ma.getmask(values), np.nan, array)
        if array.ndim == 0:
            array = np.full(len(frame), array)
        if array.ndim > 1 and array.shape[1:] != (1,):
            raise CfstatsError(
                f"The shape of {role} is {array.shape}, but one value is needed for each row. "
                "From predict_proba, take the event's column, as in [:, 1]."
            )
        values = pd.Series(array.ravel(), index=frame.index if len(array) == len(frame) else None)
    if len(values) != len(frame):
        raise CfstatsError(
            f"There are {len(values):,} values in {role} for {len(frame):,} rows of data. Compute "
            "it on study.data, or put it in a column before making or splitting the study."
        )
    if not values.index.equals(frame.index):
        raise CfstatsError(
            f"The index of {role} does not match the data's, so its rows may be in another order. "
            "Use .reindex(study.data.index) to match by label, or .to_numpy() to match by position."
        )
    return plain(values)


class CheckedLoss(Portable):
    """The user's loss, which must give a finite number for each row."""

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "loss").replace("<lambda>", "loss")

    def __call__(self, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        name = self.name
        try:
            with np.errstate(all="ignore"):
                losses = np.asarray(self.function(y.copy(), g.copy()), dtype=float)
        except (TypeError, ValueError) as error:
            raise CfstatsError(
                f"The loss {name!r} must take two arrays, (y, prediction): {error}"
            ) from error
        if losses.shape != y.shape:
            raise CfstatsError(
                f"The loss {name!r} must give each row's loss, not their mean or sum."
            )
        if not np.isfinite(losses).all():
            raise CfstatsError(
                f"The loss {name!r} is not finite for some outcomes that the outcome model allows. "
                'Define it for all of them, or use loss_model= or estimator="ipw".'
            )
        return losses
