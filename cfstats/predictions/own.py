"""What a regression of our own predicts from."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from .. import marks
from ..data.coding import as_numbers, kind_of
from ..data.records import complete_rows
from ..data.spared import distinct_columns
from ..design import Design, Formula
from ..design.expression import Expression
from ..errors import CfstatsError, listing, plural, warn
from ..fits.terms import Terms
from ..inference.links import LOG, Link
from ..sample.outcome import find_horizon
from ..sample.prepared import Prepared
from ..sample.targets import Target
from ..sentences import capital

FAR = 0.25  # beyond the fitted range, as a share of its width
OTHER_UNITS = 5  # times smaller than the least value, of a range that is well clear of zero


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a row becomes a prediction, but for the coefficients. It holds no row itself."""

    design: Design  # with a column for each offset() too
    link: Link
    offset: Expression | None  # with the log link, a count's model is of its rate
    horizons: Sequence[float | None]
    ranges: Mapping[Hashable, tuple[float, float]]  # of the fitted numbers, rounded outwards
    outcome: str
    binary: bool
    is_effect: bool  # it models a difference between strategies
    cumulative: bool  # the outcome is an event by each horizon, and not a value at it

    @property
    def quantity(self) -> str:
        """What a prediction is, in words."""
        what = "risk" if self.binary else "mean"
        return f"difference in {what}" if self.is_effect else what

    @property
    def rises(self) -> bool:
        """Whether a prediction cannot fall with the horizon."""
        return self.cumulative and not self.is_effect

    def when(self, horizon: float) -> str:
        return f"{'By' if self.cumulative else 'At'} {marks.time(horizon)}"

    @property
    def predictors(self) -> list[Hashable]:
        return distinct_columns(c for f in self.design.factors for c in f.expression.columns)

    @property
    def columns(self) -> list[Hashable]:
        return [*self.predictors, *(self.offset.columns if self.offset else ())]

    @property
    def trained(self) -> Sequence[Prepared]:
        """The studies that it learnt from, as far as they are known."""
        return ()

    def offset_on(self, frame: pd.DataFrame) -> np.ndarray | float:
        return 0.0 if self.offset is None else as_numbers(self.offset.evaluate(frame), "the offset")

    def design_on(self, frame: pd.DataFrame) -> np.ndarray:
        """The design on new rows, which is NaN where a column is missing."""
        complete = complete_rows(frame, self.predictors)
        if complete.all():
            return self.design.matrix(frame)
        x = np.full((len(self.design.names), len(frame)), np.nan)
        x[:, complete] = self.design.matrix(frame.iloc[np.flatnonzero(complete)])
        return x

    def horizon(self, horizon: float | None) -> float | None:
        """The horizon to predict at, which must be named if there are several."""
        if horizon is None and len(self.horizons) > 1:
            raise CfstatsError(
                f"This model has the horizons {listing(self.horizons)}. Name one with horizon=."
            )
        return self.horizons[find_horizon(self.horizons, horizon)]

    def warn_if_far(self, frame: pd.DataFrame) -> None:
        """Name each number that is far outside the rows that the model was fitted to."""
        for name, (low, high) in self.ranges.items():
            values = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
            margin = FAR * (high - low)
            floor = max(low - margin, low / OTHER_UNITS) if low > high / 20 else low - margin
            if np.mean((values > 0) & (values < low / 2)) > 0.5:  # a skewed column in other units
                floor = low / 2
            if len(far := values[(values < floor) | (values > high + margin)]):
                worst = far[np.maximum(low - far, far - high).argmax()]
                warn(
                    f"{name!r} is far outside the range that the model was fitted to, about "
                    f"{low:g} to {high:g}, in {plural(len(far), 'row')}: it reaches {worst:g}. "
                    "Check its units and its codes for missing. The prediction there is an "
                    "extrapolation."
                )


@dataclass(frozen=True, eq=False)
class Specification(Recipe):
    """A recipe, with the study and target that it was fitted in, and the terms that were fitted."""

    prepared: Prepared
    target: Target
    terms: Terms
    earlier: Sequence[Prepared] = ()  # the studies of the model that this one updates

    @classmethod
    def of(
        cls, prepared: Prepared, target: Target, terms: Terms, link: Link, is_effect: bool
    ) -> Specification:
        design = terms.design.keeping(terms.basis.kept).with_offsets(terms.frame)
        numbers = (f.expression for f in design.factors if f.levels is None or f.memory)
        columns = {name: terms.frame[name] for each in numbers for name in each.columns}
        ranges = {name: _range(v) for name, v in columns.items() if kind_of(v) == "number"}
        outcome, offset = prepared.outcomes[0], prepared.settings.offset if link is LOG else None
        return cls(
            design=design,
            link=link,
            offset=offset,
            horizons=[each.horizon for each in prepared.outcomes],
            ranges={name: ends for name, ends in ranges.items() if ends[0] <= ends[1]},
            outcome=outcome.name,
            binary=outcome.binary,
            is_effect=is_effect,
            cumulative=outcome.follow_up is not None,
            prepared=prepared,
            target=target,
            terms=terms,
        )

    def updating(self, old: Recipe) -> Specification:
        """This fit, as a change to the coefficients of another recipe."""
        design = old.design.with_intercept()
        return replace(self, design=design, ranges=old.ranges, earlier=old.trained)

    @property
    def formula(self) -> Formula:
        return self.design.formula

    @property
    def trained(self) -> Sequence[Prepared]:
        return (self.prepared, *self.earlier)


def _range(column: pd.Series) -> tuple[float, float]:
    """The least and the greatest, rounded outwards to two digits of their difference."""
    values = column.to_numpy(float, na_value=np.nan)
    values = values[np.isfinite(values)]
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    if not 0 < high - low < np.inf:
        return low, high
    digits = 1 - math.floor(math.log10(high - low))
    step = 10.0**-digits
    ends = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    least = round(ends[0] * step, digits)
    if least <= 0 < low:  # a laboratory value keeps its order of size, which shows other units
        least = 10.0 ** math.floor(math.log10(low))
    return least, round(ends[1] * step, digits)


@runtime_checkable
class Ours(Protocol):
    """A model or results of this package."""

    def as_prediction(self, role: str) -> Recipe:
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
