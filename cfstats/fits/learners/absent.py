"""Finds the rows that have no chance of a class, which a smooth learner would never say."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .training import Features

EXPECTED = 15  # members, of which chance leaves none in one code out of three million


def unrepresented(
    x: Features, categories: Iterable[pd.Series], rows: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Those with a code or a level that none of the `members` has, though many of `rows` do.

    A rare code is often absent from a class by chance, and is left to the learner.
    """
    both = 1.0 * np.array([rows, members])
    least, has = EXPECTED * rows.sum() / members.sum(), x != 0
    lacking = np.zeros(len(rows), dtype=bool)
    everyone, own = both @ has
    if (absent := (own == 0) & (everyone >= least)).any():
        lacking |= has @ (1.0 * absent) > 0
    if (always := (own == members.sum()) & (rows.sum() - everyone >= least)).any():
        lacking |= has @ (1.0 * always) < always.sum()
    for values in categories:
        codes = pd.factorize(values)[0]
        everyone, own = (np.bincount(codes, each[values.index]) for each in both)
        lacking[values.index] |= ((own == 0) & (everyone >= least))[codes]
    return lacking
