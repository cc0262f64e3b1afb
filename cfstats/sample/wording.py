"""A study's columns as marks in sentences, and the check of its labels."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping

import pandas as pd

from .. import marks
from ..data.coding import as_text, factorize
from ..design import Expression
from ..errors import is_typo, warn
from ..tables.names import Names

MOST_LEVELS = 200  # that are compared with a label's


def said(part: Expression) -> str:
    """A column, or an expression of some."""
    return marks.expression(part.text) if part.column is None else marks.variable(part.column)


def check_labels(
    labels: Mapping[Hashable, object], data: pd.DataFrame, used: Iterable[Hashable]
) -> None:
    """Warn of a key or a level that is nearly one in use, which has no label of its own.

    Any other entry may be for another study, or for a code, so it passes.
    """
    names = Names(labels)
    used = [column for column in dict.fromkeys(used) if column in data]
    lacking = [column for column in used if column not in labels]
    for key in labels:
        if isinstance(key, str) and key not in data and not re.search("[(<>=]", key):
            for column in [c for c in lacking if is_typo(key, str(c))][:1]:
                warn(f"labels= has {key!r}, which is not a column. Did you mean {column!r}?")
    for column in (column for column in used if column in names.renamed):
        levels = [as_text(level) for level in factorize(data[column])[1][:MOST_LEVELS]]
        bare = [level for level in levels if names.level(column, level) is None]
        for key in (key for key in names.renamed[column] if key not in levels):
            for level in [own for own in bare if is_typo(str(key), str(own))][:1]:
                warn(
                    f"labels= has the level {key!r} of {column!r}, which no row has. Did you "
                    f"mean {level!r}?"
                )
