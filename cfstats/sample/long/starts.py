"""The rows at time zero, which are what an estimate averages over."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...data.callables import as_column
from ...data.coding import as_binary
from ...data.records import Reason, unusable_rows
from ...errors import CfstatsError
from ..arms import Arms
from ..sample import Sample
from .derived import Derived
from .settings import LongSettings

NEVER = Reason("never eligible")
LATE = Reason("starting too late to reach the horizon")


def eligible_rows(derived: Derived) -> np.ndarray:
    """A mask of the rows that start a follow-up."""
    histories, layout = derived.histories, derived.settings.layout
    met = np.ones(histories.count)
    if (rule := layout.eligible) is not None:
        if (coded := as_binary(derived.evaluate(rule))) is None:
            raise CfstatsError(
                f"eligible={rule.text!r} must be true or false in each row, as in "
                '"age >= 40 & lag(treated) == 0".'
            )
        met = coded
    passed = np.cumsum(met == 1) - (met == 1)
    open_ = layout.sequential | (passed == passed[np.arange(len(met)) - histories.place])
    histories.refuse_gaps({"eligible": np.isnan(met) & open_}, np.arange(len(met)))
    if not (starts := (met == 1) & open_).any():
        raise CfstatsError(f"No row meets eligible={rule and rule.text!r}. Check the expression.")
    return starts


class Starts(Sample):
    """A row for each time zero. Someone who has none is supplied as their first row, and excluded.

    Attributes
    ----------
    rows : ndarray
        The position in the histories of each analysed row.
    length : ndarray
        Its count of periods, up to the last horizon.
    """

    settings: LongSettings

    def __init__(self, derived: Derived, eligible: np.ndarray, latest: float) -> None:
        self.histories = histories = derived.histories
        settings, person = histories.settings, histories.person
        assert settings.horizon is not None
        never = np.bincount(person, eligible)[person] == 0
        self._supplied = rows = np.flatnonzero(eligible | (never & (histories.place == 0)))
        late = eligible & histories.followed & (histories.period > latest)
        reasons = {NEVER: never[rows], LATE: late[rows]}
        sequential = settings.layout.sequential
        self.nouns = ("start", "starts") if sequential else ("person", "people")
        super().__init__(
            histories.supplied_rows.iloc[histories.order[rows]],
            settings,
            {why: mask for why, mask in reasons.items() if mask.any()},
            person[rows] if sequential else None,
        )
        self.rows = rows[self.origin]
        most = np.where(histories.followed[self.rows], int(settings.horizon[-1]), 1)
        self.length = np.minimum(histories.last[self.rows] - self.rows + 1, most)

    def _code_arms(self) -> tuple[Arms, np.ndarray, None]:
        return self.histories.arms, self.histories.arm[self._supplied], None

    def _incomplete(self, weights: np.ndarray | None) -> dict[Reason, np.ndarray]:
        return unusable_rows({}, weights, self.settings.weights)

    @property
    def chooses(self) -> np.ndarray:
        histories = self.histories
        arms = (histories.arm[histories.followed & (histories.source == s)] for s in range(2))
        return np.array([(own != own[:1]).any() for own in arms])

    @cached_property
    def spellings(self) -> pd.Series:
        return self.histories.spellings

    @cached_property
    def person(self) -> np.ndarray:
        return self.histories.person[self.rows]

    @property
    def nobs(self) -> int:
        return 1 + int(np.count_nonzero(np.diff(self.person)))

    def column(self, given: ArrayLike, role: str) -> pd.Series:
        """From a value for every row of the long data, or for just those at time zero."""
        data, positions = self.histories.supplied_rows, self.histories.order[self._supplied]
        if np.shape(given)[:1] == (len(positions),):
            own = np.sort(positions)
            return as_column(given, data.iloc[own], role).iloc[np.searchsorted(own, positions)]
        return as_column(given, data, role).iloc[positions]

    def supplied(self, rows: np.ndarray) -> pd.DataFrame:
        """The whole history of everyone in a mask of the analysed rows."""
        histories = self.histories
        chosen = histories.order[np.isin(histories.person, self.person[rows])]
        return histories.supplied_rows.iloc[np.sort(chosen)]
