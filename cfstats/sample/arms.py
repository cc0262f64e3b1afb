"""The levels of the treatment."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .. import marks
from ..data.coding import (
    as_binary,
    as_labels,
    as_numbers,
    as_text,
    factorize,
    plain_label,
    yes_or_no,
)
from ..data.decimals import as_typed
from ..errors import CfstatsError, listing, suggest

MOST_ARMS = 10  # a number with more values than this is a dose
OPPOSITES = {"no": "yes", "n": "y", "false": "true", "yes": "no", "y": "n", "true": "false"}


@dataclass(frozen=True)
class Arms:
    """The arms, numbered from 0. Arm 0 is the reference; of two arms, arm 1 is the active one."""

    name: Hashable
    levels: tuple[Any, ...]
    active: int | None
    yes_no: bool = False  # coded 0/1, as booleans or as yes/no, whose spelling is kept

    def __len__(self) -> int:
        return len(self.levels)

    def label(self, arm: int) -> str:
        return f"{self.name} = {self.levels[arm]!r}"

    def said(self, arm: int) -> str:
        """The `label` as a mark, for a note."""
        return marks.level(self.name, self.levels[arm])

    def index(self, level: Any) -> int | None:
        """The arm with this label. Two arms labelled in words also answer to 0 and 1."""
        if not isinstance(level, str | bytes | numbers.Number | np.generic):
            return None
        level = as_typed(level) if isinstance(level, float | np.floating) else as_text(level)
        if self.yes_no:
            coded = [yes_or_no(label) for label in self.levels]
            return coded.index(code) if (code := yes_or_no(level)) in coded else None
        if level in self.levels:
            return self.levels.index(level)
        in_words = len(self) == 2 and all(isinstance(known, str) for known in self.levels)
        return int(level) if in_words and level in (0, 1) else None

    def find(self, level: Any, argument: str) -> int:
        """The arm with this label, or a refusal that lists the labels."""
        if (arm := self.index(level)) is None:
            raise CfstatsError(
                f"{argument}={plain_label(level)!r} is not a level of {self.name!r}."
                f"{suggest(level, self.levels)} Its levels are {listing(self.levels, MOST_ARMS)}."
                + (" Write a rule as cf.Strategy(...)." if argument != "treated" else "")
            )
        return arm


def _no_and_yes(values: pd.Series) -> tuple[Any, Any]:
    """The commonest spelling of each answer if they are words, and otherwise 0 and 1."""
    if values.dtype.kind in "fiub":
        return 0, 1
    codes, labels = factorize(values)
    rarest_first = np.argsort(np.bincount(codes[codes >= 0], minlength=len(labels)), kind="stable")
    spelt = {yes_or_no(labels[i]): str(as_text(labels[i])).strip() for i in rarest_first}
    in_words = all(isinstance(label, str | bytes) for label in labels)
    if not spelt or not in_words or any(word.lower() not in OPPOSITES for word in spelt.values()):
        return 0, 1
    word = next(iter(spelt.values()))
    case = str.lower if word.islower() else str.upper if word.isupper() else str.title
    absent = case(OPPOSITES[word.lower()])
    return spelt.get(0, absent), spelt.get(1, absent)


def code_arms(
    values: pd.Series, name: Hashable, treated: Hashable
) -> tuple[Arms, np.ndarray, np.ndarray | None]:
    """The arms, each row's arm (-1 where missing), and the dose if the treatment is one."""
    if (coded := as_binary(values)) is not None:
        arms = Arms(name, _no_and_yes(values), 1, yes_no=True)
        codes = np.where(np.isnan(coded), -1, coded).astype(np.int8)
    else:
        codes, levels = as_labels(values, f"the treatment {name!r}")
        levels = [as_text(level) for level in levels]
        if len(levels) > MOST_ARMS:
            dose = as_numbers(values, f"the treatment {name!r}, which has over {MOST_ARMS} values")
            return Arms(name, ("dose",), None), np.minimum(codes, 0).astype(np.int8), dose
        if len(levels) == 1:
            raise CfstatsError(
                f"The treatment {name!r} is {levels[0]!r} in every row. Code it as 0 or 1 to say "
                "which arm that is, or add the rows of the other arm."
            )
        arms, codes = Arms(name, tuple(levels), None), codes.astype(np.int8)
        if len(arms) == 2 and treated is None:
            raise CfstatsError(
                f"The treatment {name!r} has the labels {listing(levels)}. Say which is the "
                "active one with treated=<label>."
            )
    if treated is None:
        return arms, codes, None
    active = arms.find(treated, "treated")
    if not arms.yes_no and isinstance(arms.levels[active], str) != isinstance(treated, str | bytes):
        raise CfstatsError(f"treated={treated!r} must be one of {listing(arms.levels)}.")
    if active:
        return Arms(name, arms.levels, active, arms.yes_no), codes, None
    # The active arm is never the reference, so it changes places with the next one.
    levels = [arms.levels[1], arms.levels[0], *arms.levels[2:]]
    swapped = np.where((codes == 0) | (codes == 1), 1 - codes, codes)
    return Arms(name, tuple(levels), 1, arms.yes_no), swapped, None
