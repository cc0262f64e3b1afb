"""What an adapter is asked, and what it answers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ....errors import CfstatsError
from ....study.functions import PROBE_ROWS, call
from ....study.prepared import Prepared

Function = Callable[[pd.DataFrame], Any]
ROUNDING = 2e-7  # times as close as this, relatively, are one time, even in single precision
MOST_PATTERNS = 20  # of missing values, on which a model is tried
BLOCK = 500  # rows for which a library makes whole survival curves at once


@dataclass(frozen=True)
class Predictor:
    """A function of the frame that predicts the outcome, on the outcome's own scale."""

    function: Function
    columns: Sequence[str]  # those that it reads
    optional: Sequence[str] = ()  # those of them whose gaps it fills itself


@dataclass(frozen=True)
class Request:
    """The study and the rows on which a model is to be scored."""

    prepared: Prepared
    frame: pd.DataFrame
    horizon: float | None
    role: str

    def refusal(self, problem: str, example: str = "model.predict(d[columns])") -> CfstatsError:
        """A problem that finishes "The prediction 'name' ...", and the cure that always works."""
        return CfstatsError(
            f"The {self.role[4:]} {problem}. Pass a function of the data frame that predicts the "
            f"outcome, such as lambda d: {example}."
        )

    def unknown(self, model: Any) -> CfstatsError:
        kind = model if isinstance(model, type) else type(model)
        return self.refusal(f"is of type {kind.__name__}, whose predictions are of unknown meaning")

    def unfitted(self) -> CfstatsError:
        return CfstatsError(
            f"The {self.role[4:]} is not fitted. Call .fit() on it, and score what that returns."
        )

    def works(self, function: Function, frame: pd.DataFrame) -> bool:
        """Whether the function has a prediction for every row of the frame."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return not np.any(pd.isna(call(function, frame, self.role)))
        except CfstatsError:
            return False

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

    def as_mean(self, predictor: Predictor) -> Predictor:
        """A regression's mean, which is refused if it is a time where the study needs a risk."""
        if self.horizon is None:
            return predictor

        def checked(d: pd.DataFrame) -> Any:
            values = predictor.function(d)
            if not 0 <= (middle := np.nanmedian(values)) <= 1:
                raise self.refusal(
                    f"has a median of {middle:.4g}, so it is a time or a score, and not a risk by "
                    "the horizon. For a metric that only ranks, higher must mean riskier",
                    "-model.predict(d[columns])",
                )
            return values

        return replace(predictor, function=checked)

    def risk_time(self, example: str, duration: Any = None, followed: float = np.inf) -> float:
        """The time by which a survival model must give the risk.

        `duration` names the model's column of times, and `followed` is the last time that it saw.
        """
        if self.horizon is None:
            raise self.refusal(
                "is a survival model, but the study has no Surv(time, event) outcome with a "
                "horizon= by which to give a risk",
                example,
            )
        prepared = self.prepared
        if duration in prepared.sample.frame and duration not in prepared.settings.outcome_columns:
            self._check_units(duration, example)
        if self.horizon > followed * (1 + ROUNDING):
            raise CfstatsError(
                f"The {self.role[4:]} was fitted to times up to {followed:g}, so it has no risk by "
                f"the horizon {self.horizon:g}. Give the study an earlier horizon=, in the model's "
                "unit of time."
            )
        return self.horizon

    def _check_units(self, duration: str, example: str) -> None:
        ours = self.prepared.outcomes[0].time
        theirs = pd.to_numeric(self.prepared.sample.frame[duration], errors="coerce")
        ratio = (theirs.astype(float) / ours).replace([0, np.inf], np.nan).dropna()
        if len(ratio) and not 1 / 1.5 < ratio.median() < 1.5:
            raise self.refusal(
                f"counts time as {duration!r}, which is {ratio.median():.4g} times the study's "
                "time, so the horizon means another time to it",
                example,
            )


def comes_from(model: Any, library: str) -> bool:
    """Whether the model's class, or one that it inherits from, belongs to the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def step_at(times: np.ndarray, time: float) -> int:
    """How many of the sorted times are at or before `time`, up to rounding."""
    return int(np.searchsorted(np.asarray(times, float), time * (1 + ROUNDING), side="right"))


def in_blocks(function: Function) -> Function:
    """The function, taken a block of rows at a time so that their curves fit in memory."""
    return lambda d: np.concatenate(
        [function(d.iloc[start : start + BLOCK]) for start in range(0, len(d), BLOCK)]
    )
