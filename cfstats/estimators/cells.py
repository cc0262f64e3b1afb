"""What an estimate is of."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from ..inference.intervals import Scale
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from ..sample.targets import Target
from .equations import ESTIMATORS

W = TypeVar("W")


@dataclass(frozen=True, eq=False)
class Group:
    """A subgroup: a level of a `by` variable, and its indicator."""

    label: Hashable
    words: str
    indicator: np.ndarray | float
    prepared: Prepared | None = None  # the rows that have its variable


EVERYONE = Group(None, "", 1.0)


@dataclass(frozen=True)
class Cell:
    """One way of estimating outcomes under one strategy.

    `tilt` gives, for each arm, the delta by which unseen outcomes differ from their model.
    """

    outcome: Outcome
    analysis: str
    target: Target
    estimator: str
    policy: Policy
    group: Group = EVERYONE
    tilt: tuple[float, ...] | None = None

    @property
    def uses(self) -> tuple[str, ...]:
        """The models in its estimator: "weights", "outcome", both or neither."""
        return ESTIMATORS[self.estimator].uses

    @property
    def chances(self) -> dict[int, Any]:
        """The strategy's probability of each arm that the estimate rests on."""
        return self.policy.chances_in(self.target, self.group.indicator)

    @property
    def curve(self) -> tuple[Hashable, ...]:
        """What it shares with the cells at other horizons."""
        return (
            self.outcome.follow_up,
            self.analysis,
            self.group,
            self.estimator,
            self.policy,
            self.tilt,
            self.outcome.restricted,
        )


@dataclass(frozen=True)
class Estimand(Generic[W]):
    """One row of some results: its labels and scale, a cell for each strategy, and what it is."""

    labels: Mapping[str, Hashable]
    scale: Scale
    cells: tuple[Cell, ...]
    what: W
