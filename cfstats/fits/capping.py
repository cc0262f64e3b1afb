"""A cap on weights: w becomes min(w, c).

A percentile c is estimated: it solves sum of ([w > c] - (1 - p)) = 0. So it moves with the share
of rows above it, over their density there, and with the weights of the rows that lie near it. The
rows that count as near are those within Woodruff's interval for a quantile.
"""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass

import numpy as np

from ..errors import CfstatsError
from ..inference.dual import Quantity, column_of, value_of
from ..inference.stack import Stack

PERCENT = re.compile(r"\s*(\d{1,3}(?:\.\d+)?)\s*%\s*")
SLACK = 1e-9  # so that rounding decides neither a rank nor a tie


@dataclass(frozen=True)
class Cap:
    """The argument max_weight=: a `number`, which may be a percentile."""

    number: float
    is_percentile: bool

    @classmethod
    def parse(cls, given: object) -> Cap | None:
        if given is None or isinstance(given, Cap):
            return given
        if isinstance(given, str) and (found := PERCENT.fullmatch(given)):
            if not 50 <= float(found[1]) < 100:
                raise CfstatsError(
                    f"max_weight={given!r} must be from 50% to below 100%. To cap the largest 1% "
                    'of weights, give "99%".'
                )
            return cls(float(found[1]), True)
        if not (isinstance(given, numbers.Real) and 1 < float(given) < np.inf):
            raise CfstatsError(
                f"max_weight={given!r} must be a number above 1, as in max_weight=20, or a "
                'percentile in quotes, as in max_weight="99%".'
            )
        return cls(float(given), False)

    def level(self, stack: Stack, weight: Quantity, rows: np.ndarray) -> Quantity:
        """c, given the weights and a mask of the rows that have one."""
        if not self.is_percentile:
            return self.number
        w, share = np.atleast_2d(value_of(weight))[:, rows], self.number / 100
        if not w.size:
            return np.inf
        counts = stack.weights[:, rows]
        if stack.sandwich is None:
            return _quantiles(w, counts, [share])[0]
        reach = min(2 * np.sqrt(share * (1 - share) / w.size), (1 - share) / 2)
        low, level, high = _quantiles(w, counts, [share - reach, share, share + reach])
        own, mass = np.atleast_2d(value_of(weight)), 1.0 * rows
        near = mass * (own >= low * (1 - SLACK)) * (own <= high * (1 + SLACK))
        with_models = stack.ratio((weight - own) * near, near)
        above = stack.ratio(mass * (own > level * (1 + SLACK)), mass)
        spacing = level * np.log(high / np.maximum(low, 1e-300)) / (2 * reach)
        return level + with_models + spacing * (above - value_of(above))

    def told(self, weight: Quantity, level: Quantity, rows: np.ndarray) -> tuple[int, str]:
        """How many of the rows' weights are above the cap, and the cap in words."""
        at = float(column_of(level)[0])
        count = int(np.sum(column_of(weight)[rows] > at * (1 + SLACK)))
        if not self.is_percentile:
            return count, f"{at:g}"
        last = f"{self.number:g}"[-1]
        ending = {"1": "st", "2": "nd", "3": "rd"}.get(last, "th")
        return count, f"{at:,.2f}, the {self.number:g}{ending} percentile"


def capped(weight: Quantity, level: Quantity) -> Quantity:
    """min(w, c)."""
    return np.minimum(weight, level)  # type: ignore[arg-type]


def _quantiles(values: np.ndarray, counts: np.ndarray, shares: list[float]) -> list[np.ndarray]:
    """In each replicate, the least value with at least each share of the counts at or below it."""
    values = np.broadcast_to(values, counts.shape)
    order = np.argsort(values, axis=1)
    below = np.cumsum(np.take_along_axis(counts, order, axis=1), axis=1)
    ranks = (np.sum(below < (p - SLACK) * below[:, -1:], axis=1, keepdims=True) for p in shares)
    return [np.take_along_axis(values, np.take_along_axis(order, r, 1), 1) for r in ranks]
