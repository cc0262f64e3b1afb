"""Intervals for metrics that count events, and that stay open when none was seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...inference.intervals import COUNT, Scale, touching
from ...inference.links import LOG


@dataclass(frozen=True)
class Searched(Scale):
    """A scale whose test has no closed form."""

    def critical(self, value: Any, se: Any, size: Any = np.inf) -> Any:
        return touching(lambda c: self.interval(value, se, c, size), self.null or 0.0)


@dataclass(frozen=True)
class ObservedToExpected(Searched):
    """The limits of the observed count, over the expected one. Its size is the events expected."""

    def interval(self, value: Any, se: Any, critical: Any, size: Any = np.inf) -> tuple[Any, Any]:
        return COUNT.interval(value, se, critical, size)


@dataclass(frozen=True)
class NetBenefit(Searched):
    """Wald's limits, which also reach as far as true or false positives that went unseen.

    With none among `size` rows, Wilson's limit for their share is z^2 / (size + z^2). Each side
    adds that in quadrature, so it matters only where few rows are flagged.
    """

    odds: Any = 1.0  # of the threshold: the cost of a false positive

    def interval(self, value: Any, se: Any, critical: Any, size: Any = np.inf) -> tuple[Any, Any]:
        unseen, margin = critical**2 / (size + critical**2), critical * se
        lower = np.maximum(value - np.hypot(margin, self.odds * unseen), -self.odds)
        return np.minimum(lower, value), np.minimum(value + np.hypot(margin, unseen), 1.0)


OE_RATIO = ObservedToExpected(LOG, LOG.bounds, null=1.0)


def benefit_at(threshold: Any) -> NetBenefit:
    return NetBenefit(bounds=(-np.inf, 1.0), null=0.0, odds=threshold / (1 - threshold))
