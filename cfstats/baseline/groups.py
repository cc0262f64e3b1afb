"""The columns of a baseline table: which rows each describes, and what things are called."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.coding import as_binary, as_labels, as_text, yes_or_no
from ..data.frames import check_column
from ..data.records import as_weights
from ..errors import CfstatsError, listing, plural, suggest
from ..tables.names import LabelMap, Names

MAX_GROUPS = 50
FEWEST_COLUMNS = 4


def check_names(
    option: str, given: LabelMap | None, known: Collection[Hashable]
) -> dict[Hashable, object]:
    """A dict whose keys are all known."""
    if not isinstance(given, Mapping | None):
        raise CfstatsError(f"{option}= must be a dict keyed by variable, not {given!r}.")
    for name in given or ():
        if name not in known:
            hint = suggest(name, known) or f" Choose from {listing(known)}."
            raise CfstatsError(f"{option}= names {name!r}, which is not a variable here.{hint}")
    return dict(given or {})


class ColumnNames(Names):
    """Names with units, in which an entry that fits no variable is refused."""

    def __init__(
        self, labels: LabelMap | None, units: LabelMap | None, known: Collection[Hashable]
    ) -> None:
        self.units = check_names("units", units, known)
        for name, label in check_names("labels", labels, known).items():
            parts = label if isinstance(label, tuple | list) else [label]
            texts = [part for part in parts if not isinstance(part, Mapping)]
            if len(texts) > 1 or not all(isinstance(text, str) for text in texts):
                raise CfstatsError(
                    f"labels= gives {label!r} for {name!r}. Give a name, a dict of levels, or "
                    "both, as in ('Arm', {0: 'Medical', 1: 'Surgery'})."
                )
        super().__init__(labels)

    @classmethod
    def of(cls, names: Names, units: LabelMap | None, known: Collection[Hashable]) -> ColumnNames:
        """From a study's names, of which any may go unused."""
        made = cls(None, units, known)
        vars(made).update(vars(names))
        return made

    def variable(self, key: Hashable) -> str:
        """What a variable is called, with its unit."""
        return super().variable(key) + (f", {self.units[key]}" if key in self.units else "")

    def _of_levels(self, name: Hashable, levels: list[Hashable]) -> Mapping[Hashable, object]:
        """The new names by level. The words yes and no answer to 1 and 0, as in every table."""
        renamed = self.renamed.get(name, {})
        if not all(isinstance(level, str) and yes_or_no(level) is not None for level in levels):
            return renamed
        return {**renamed, **{k: text for k in levels if (text := self.level(name, k))}}

    def levels(self, name: Hashable, levels: list[Hashable]) -> list[str]:
        """What each level is called."""
        renamed = self._of_levels(name, levels)
        if renamed and not any(level in renamed for level in levels):
            raise CfstatsError(
                f"labels= renames {listing(renamed)}, but the levels of {name!r} are "
                f"{listing(levels)}. Use those as the keys."
            )
        return [str(renamed.get(level, level)) for level in levels]

    def headers(self, name: Hashable, levels: list[Hashable]) -> list[str]:
        """Levels as headers. One that means nothing alone, such as 1 or "yes", gets its name."""
        yes_no = as_binary(pd.Series(levels, dtype=object)) is not None
        return [
            text
            if level in self._of_levels(name, levels) or (isinstance(level, str) and not yes_no)
            else f"{self.variable(name)} = {text}"
            for level, text in zip(levels, self.levels(name, levels), strict=True)
        ]


@dataclass(frozen=True)
class Column:
    """The rows with one level of each `by` column. `levels` is () for all the rows."""

    levels: tuple[Hashable, ...]
    headers: tuple[str, ...]
    rows: np.ndarray


def usable_rows(
    frame: pd.DataFrame, by: list[Hashable], weights: Hashable
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """A mask of the rows to describe, their weights, and words for those left out."""
    faults = {"with nothing in any column": _empty_rows(frame)}
    for name in by:
        codes, _ = as_labels(frame[check_column(frame, name, "by")], "by")
        faults[f"with no value of {name}"] = codes < 0
    w = None
    if weights is not None:
        w = as_weights(frame[check_column(frame, weights, "weights")])
        faults |= {"with no weight": np.isnan(w), "with a weight of zero": w == 0}
    keep, left_out = np.ones(len(frame), dtype=bool), []
    for reason, mask in faults.items():
        if count := int(np.count_nonzero(mask & keep)):
            left_out.append(f"{plural(count, 'row')} {reason}")
            keep &= ~mask
    if not keep.any():
        raise CfstatsError(f"Nothing is left to describe: the data have {' and '.join(left_out)}.")
    return keep, None if w is None else w[keep], left_out


def _empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """A spreadsheet's blank lines. With only a few columns, they could be people."""
    empty = np.full(len(frame), frame.shape[1] >= FEWEST_COLUMNS)
    for _, values in frame.items():
        if empty.any():
            empty &= values.isna().to_numpy()
    return empty


def split(frame: pd.DataFrame, by: list[Hashable], labels: ColumnNames) -> list[Column]:
    """The combinations of `by` that occur, in order, with the last column varying fastest."""
    groups = [Column((), (), np.arange(len(frame)))]
    for name in by:
        codes, levels = as_labels(frame[name], "by")
        levels = [as_text(level) for level in levels]
        found = [(group, codes[group.rows]) for group in groups]
        present = [np.flatnonzero(np.bincount(part)) for _, part in found]
        if (count := sum(map(len, present))) > MAX_GROUPS:
            raise CfstatsError(
                f"by={name!r} makes {count:,} groups, too many for the columns of a table. "
                "Group its values first, as with pd.cut."
            )
        headers = labels.headers(name, levels)
        groups = [
            Column((*group.levels, levels[k]), (*group.headers, headers[k]), group.rows[part == k])
            for (group, part), used in zip(found, present, strict=True)
            for k in used
        ]
    return groups
