"""What an adapter is asked, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.callables import PROBE_ROWS, as_column, call, columns_read, tried
from ..data.coding import as_values
from ..data.frames import missing_rows
from ..errors import CfstatsError
from ..sample.prepared import Prepared
from ..sentences import capital

Function = Callable[[pd.DataFrame], np.ndarray | pd.Series]
MOST_PATTERNS = 20  # of missing values, on which a model is tried
FEWEST_REVERSED = 3  # events and other rows, since fewer can be in reverse order by chance


@dataclass(frozen=True)
class Adapted:
    """A function of the frame that predicts the outcome, on the outcome's own scale."""

    function: Function
    columns: Sequence[Hashable]  # those that it reads
    optional: Sequence[Hashable] = ()  # those of them whose gaps it fills itself


@dataclass(frozen=True)
class Request:
    """The study and the rows on which a model is to be scored."""

    prepared: Prepared
    frame: pd.DataFrame
    horizon: float | None
    role: str
    of_benefit: bool = False  # whether it may predict a difference between strategies

    @property
    def is_timed(self) -> bool:
        """Whether the outcome is an event by the horizon."""
        return self.prepared.outcomes[0].follow_up is not None

    def refusal(self, problem: str, example: str = "model.predict(d[columns])") -> CfstatsError:
        """A problem that finishes "The prediction 'name' ...", and the cure that always works."""
        return CfstatsError(
            f"{capital(self.role)} {problem}. Pass a function of the data frame that predicts the "
            f"outcome, such as lambda d: {example}."
        )

    def unknown(self, model: object) -> CfstatsError:
        kind = model if isinstance(model, type) else type(model)
        return self.refusal(f"is of type {kind.__name__}, whose predictions are of unknown meaning")

    def unfitted(self) -> CfstatsError:
        return CfstatsError(
            f"{capital(self.role)} is not fitted. Call .fit() on it, and score what that returns."
        )

    def works(self, function: Function, frame: pd.DataFrame) -> bool:
        """Whether the function has a prediction for every row of the frame."""
        return any(not np.any(pd.isna(answer)) for answer in tried(function, frame))

    def needed(self, function: Function) -> list[str]:
        """The columns without which the function fails."""
        rows = self.probe_rows(function, self.frame)
        columns = columns_read(function, self.frame if rows is None else rows, self.role)
        outcomes = self.prepared.settings.outcome_columns
        if outcomes.intersection(columns) and self._ignores(function, outcomes):
            return [c for c in columns if c not in outcomes]
        return columns

    def _ignores(self, function: Function, columns: set[Hashable]) -> bool:
        """Whether a function names these columns but uses none, as d.drop(columns="y") does."""
        frame, role = self.frame, self.role
        blank = frame.assign(**dict.fromkeys(map(str, columns), np.nan))
        try:
            before, after = (as_column(call(function, f, role), f, role) for f in (frame, blank))
        except CfstatsError:
            return False
        return before.equals(after)

    def borne(self, function: Function, frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
        """Those of the columns in which a model takes every kind of gap that they have."""
        gaps = missing_rows(frame, columns)
        if not gaps or (head := self.probe_rows(function, frame)) is None:
            return []
        found = []
        for name, rows in gaps.items():
            kinds = frame[name][rows].drop_duplicates()
            probe = head.iloc[np.zeros(len(kinds), dtype=int)].reset_index(drop=True)
            probe[name] = kinds.reset_index(drop=True)
            if self.works(function, probe):
                found.append(name)
        return found

    def probe_rows(self, function: Function, frame: pd.DataFrame) -> pd.DataFrame | None:
        """A few rows that the function can predict: the first, or else those with fewest gaps."""
        if self.works(function, head := frame.iloc[:PROBE_ROWS]):
            return head
        gaps = frame.isna().to_numpy()
        untried = np.argsort(gaps.sum(axis=1), kind="stable")
        for _ in range(MOST_PATTERNS):
            if not len(untried):
                break
            alike = (gaps[untried] == gaps[untried[0]]).all(axis=1)
            if self.works(function, head := frame.iloc[untried[alike][:PROBE_ROWS]]):
                return head
            untried = untried[~alike]
        return None

    def as_mean(self, predictor: Adapted) -> Adapted:
        """A regression's mean, which is refused if it is a time where the study needs a risk."""
        uses_arm = not self.prepared.settings.treatment_columns.isdisjoint(predictor.columns)
        if not self.is_timed or (self.of_benefit and not uses_arm):
            return predictor

        def checked(d: pd.DataFrame) -> np.ndarray | pd.Series:
            values = predictor.function(d)
            if not 0 <= (middle := np.nanmedian(values)) <= 1:
                raise self.refusal(
                    f"has a median of {middle:.4g}, so it is a time or a score, and not a risk by "
                    "the horizon. For a metric that only ranks, higher must mean riskier",
                    "-model.predict(d[columns])",
                )
            return values

        return replace(predictor, function=checked)

    def check_target(self, name: str, fitted: np.ndarray, rows: pd.DataFrame, typed: bool) -> None:
        """Refuse a model of the outcome's complement, or of the outcome on another scale.

        The model was fitted to the values `fitted` on `rows`. Its `name` is an expression of
        their columns if it was `typed` in a formula, and may otherwise be any label.
        """
        outcome = self.prepared.settings.outcome
        if self.is_timed or not len(fitted):
            return
        try:
            ours = as_values(outcome.response[0].evaluate(rows), "the outcome")
        except CfstatsError:  # the model's rows lack the study's outcome
            return
        if self.prepared.outcomes[0].binary:
            events, others = fitted[ours == 1], fitted[ours == 0]
            if min(len(events), len(others)) >= FEWEST_REVERSED and events.max() < others.min():
                raise self.refusal(
                    f"predicts {name}, which is low wherever the study's outcome, {outcome.left}, "
                    "is the event. Turn its prediction round",
                    "1 - model.predict(d)",
                )
        elif typed and any(
            re.search(rf"(?<!\w){re.escape(str(column))}(?!\w)", name)
            for column in outcome.response[0].columns
        ):
            known = ~np.isnan(ours)
            if not np.allclose(ours[known], fitted[known], rtol=1e-4, atol=1e-6):
                raise self.refusal(
                    f"predicts {name}, but the study's outcome is {outcome.left}, on another "
                    "scale. Convert its prediction",
                    f"np.{'log' if 'log(' in str(outcome.left) else 'exp'}(model.predict(d))",
                )


def comes_from(model: object, library: str) -> bool:
    """Whether the model's class, or one that it inherits from, belongs to the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)
