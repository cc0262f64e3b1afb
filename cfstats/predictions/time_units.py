"""Whether a survival model counts time in another unit than the study does."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..sample.prepared import Prepared

SAME_UNIT = 1.5  # times within this factor of each other are taken to have one unit
PROPORTIONAL = 1.1  # the most by which the quartiles of a ratio differ, if times were rounded
COMPARED = 5000  # rows
TIED = 5  # of those with one time, since a time that most rows share matches any constant


def other_unit(
    prepared: Prepared, duration: Hashable, last: float
) -> tuple[Hashable, float] | None:
    """The column that has the study's times in the model's unit, and its ratio to them.

    That is the model's own column, `duration`, if the data hold it. Most models record no name,
    so it is otherwise a multiple of the study's times whose greatest is nearer to the model's
    `last` time than the study's is. None means that nothing shows the units to differ.
    """
    frame, time = prepared.sample.frame, pd.Series(prepared.outcomes[0].time)
    first = time[time > 0].iloc[:COMPARED]
    spread = first.groupby(first).head(TIED)
    named = duration not in prepared.settings.outcome_columns
    longest, found = time.max(), None
    nearest = abs(np.log(longest / last))
    for name, column in frame.items():
        if column.dtype.kind not in "fiu":
            continue
        ratios = column.iloc[spread.index].to_numpy(float, na_value=np.nan) / spread.to_numpy()
        if not len(ratios := ratios[np.isfinite(ratios)]):
            continue
        low, ratio, high = np.quantile(ratios, [0.25, 0.5, 0.75])
        differs = not 1 / SAME_UNIT < ratio < SAME_UNIT
        if named and name == duration:
            return (name, ratio) if differs else None
        multiple = differs and 0 < high < PROPORTIONAL * low
        if multiple and (distance := abs(np.log(ratio * longest / last))) < nearest:
            nearest, found = distance, (name, ratio)
    return found
