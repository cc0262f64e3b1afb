"""What results may ask of whatever they came from: a model, two other results, or imputations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ..data.records import Records
from ..errors import CfstatsError
from ..estimators.cells import Cell, Estimand
from ..estimators.scope import Scope
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..inference.run import Found, Options

if TYPE_CHECKING:
    from .base import Results

Change = Callable[[Estimand[Any]], Estimand[Any]]


class Refit(NamedTuple):
    """A change to the row at a position, and the scale of the row that it makes."""

    position: int
    change: Change
    scale: Scale


class Origin(Protocol):
    """The source of some estimates."""

    @property
    def records(self) -> Records:
        """The rows."""

    @property
    def scope(self) -> Scope | None:
        """The study, if there is one, and what was asked of it."""

    def cells(self, position: int) -> Sequence[Cell]:
        """The strategies behind one estimate, or none if it is not made of any."""

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        """Some estimates again, each after a change. A model's are `bounded` as `params` is."""


class Fittable(Origin, Protocol):
    """A model, with the options of its fit."""

    options: Options

    @property
    def overall(self) -> Fittable | None:
        """The same model without its subgroups, if it has one."""

    def results(self, options: Options) -> Results:
        """Its results under other options."""


@dataclass(frozen=True)
class Fixed:
    """The origin of estimates that cannot be found again."""

    records: Records
    scope: Scope | None

    def cells(self, position: int) -> Sequence[Cell]:
        return ()

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        raise CfstatsError("These results cannot be fitted again.")


def beyond_bounds(estimates: Estimates, scales: Sequence[Scale]) -> tuple[np.ndarray, np.ndarray]:
    """The values within their bounds, and which of them that moves by more than rounding."""
    values = np.clip(estimates.values, *np.array([scale.bounds for scale in scales]).T)
    return values, (estimates.values < values - 1e-8) | (estimates.values > values + 1e-8)


def within_bounds(estimates: Estimates, scales: Sequence[Scale]) -> Estimates:
    """The estimates as they are reported."""
    values, moved = beyond_bounds(estimates, scales)
    return replace(estimates, values=values) if moved.any() else estimates
