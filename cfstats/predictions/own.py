"""What a regression of our own predicts from."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from ..data.coding import as_numbers
from ..data.records import complete_rows
from ..design import Formula
from ..design.expression import Expression
from ..errors import CfstatsError
from ..fits.terms import Terms
from ..inference.links import LOG, Link
from ..present.sentences import capital
from ..sample.prepared import Prepared
from ..sample.targets import Target


@dataclass(frozen=True, eq=False)
class Specification:
    """A formula's terms and link, and the study and target that they were fitted in."""

    prepared: Prepared
    target: Target
    terms: Terms
    link: Link
    is_effect: bool  # it models a difference between strategies

    @property
    def formula(self) -> Formula:
        return self.terms.formula

    @property
    def quantity(self) -> str:
        """What a prediction is, in words."""
        what = "risk" if self.prepared.outcomes[0].binary else "mean"
        return f"difference in {what}" if self.is_effect else what

    @property
    def offset(self) -> Expression | None:
        """With the log link, a count's model is of its rate."""
        return self.prepared.settings.offset if self.link is LOG else None

    @property
    def columns(self) -> list[Hashable]:
        return [*self.formula.columns, *(self.offset.columns if self.offset else ())]

    def offset_on(self, frame: pd.DataFrame) -> np.ndarray | float:
        return 0.0 if self.offset is None else as_numbers(self.offset.evaluate(frame), "the offset")

    def design_on(self, frame: pd.DataFrame) -> np.ndarray:
        """The orthonormal design on new rows, which is NaN where a column is missing."""
        complete = complete_rows(frame, self.formula.columns)
        x = np.full((len(self.terms.names), len(frame)), np.nan)
        if complete.any():
            known = frame if complete.all() else frame.iloc[np.flatnonzero(complete)]
            x[:, complete] = self.terms.basis.apply(self.terms.design.matrix(known))
        return x


@runtime_checkable
class Ours(Protocol):
    """A model or results of this package."""

    def as_prediction(self, role: str) -> Specification:
        """What it predicts from, or a refusal if it does not predict."""


@runtime_checkable
class Predicts(Ours, Protocol):
    """Results that predict."""

    def predict(self, data: pd.DataFrame, *, horizon: float | None = None) -> pd.Series: ...


def not_a_prediction(role: str) -> CfstatsError:
    return CfstatsError(
        f"{capital(role)} does not predict the outcome: it estimates an effect or a summary. "
        "Score a TailoredModel of one strategy."
    )
