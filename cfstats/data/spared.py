"""Columns that a term needs in some rows only.

A term is missing wherever a column that it reads is missing, but for the two cases in which R
has a value: the branch that `ifelse` does not take, and `pmin` or `pmax` with `na.rm=TRUE`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd

Name = TypeVar("Name", bound=Hashable)


class Term(Protocol):
    """An expression that spares some gaps."""

    def gaps(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows in which it has no value."""


class Spared(str):
    """A column's name, which tells `missing_rows` that only some of the column's gaps matter.

    They are those in the rows where one of `terms`, which read the column, has no value.
    """

    terms: tuple[Term, ...] = ()


def spared(name: str, *terms: Term) -> Spared:
    """The name of a column that is needed only where one of these terms would be missing."""
    made = Spared(name)
    made.terms = terms
    return made


def distinct_columns(names: Iterable[Name]) -> list[Name | Spared]:
    """Each name once, in order, and needed in every row in which any of its uses needs it."""
    found: dict[Name, Name | Spared] = {}
    for name in names:
        known = found.setdefault(name, name)
        if isinstance(known, Spared) and known is not name:
            found[name] = name
            if isinstance(name, Spared):
                found[name] = spared(name, *known.terms, *name.terms)
    return list(found.values())
