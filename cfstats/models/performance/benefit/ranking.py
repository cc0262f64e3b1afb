"""One strategy's outcomes, with the rows in order of priority.

With M_k and C_k the mass and value of the first k rows, the targeting operator characteristic is

    TOC_k = C_k / M_k - C / M          and its area is          sum of m_k TOC_k / M

Each is linear in the values, so that of a benefit is the difference of two strategies' own. Each is
written as a mean of `a c + b m`, where a and b are its derivatives in a row's value and mass. The
terms in b sum to zero. They are the sampling error of the ranks.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....inference.dual import Floats

Slopes = tuple[Floats, Floats]  # a and b, as (replicates, rows)


def _over(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


def _onwards(values: Floats) -> Floats:
    """The sum from each place to the last."""
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]


@dataclass(frozen=True, eq=False)
class Queue:
    """Rows in the `order` of priority, with their weighted mass and value as (replicates, rows).

    Tied rows form a tier. `starts` has the place at which each tier starts, and `tier` each row's.
    A row may have a value and no mass, as a trial's has when it is transported.
    """

    order: np.ndarray
    starts: np.ndarray
    tier: np.ndarray
    mass: Floats
    value: Floats

    def _by_tier(self, ordered: Floats) -> Floats:
        tied = len(self.starts) < len(self.order)
        return np.add.reduceat(ordered, self.starts, axis=1) if tied else ordered

    @cached_property
    def tiers(self) -> tuple[Floats, Floats]:
        """The mass and the value of each tier."""
        mass, value = (self._by_tier(x.take(self.order, axis=1)) for x in (self.mass, self.value))
        return mass, value

    def area(self) -> Slopes:
        """A tier is dealt equally among its rows that have mass, as if they came in any order."""
        mass, value = self.tiers
        own = self.tier[self.order]
        part = np.ones((1, 1))
        if len(self.starts) < len(self.order):
            present = 1.0 * (self.mass.take(self.order, axis=1) > 0)
            present += (self._by_tier(present) == 0).take(own, axis=1)
            part = present / self._by_tier(present).take(own, axis=1)
            mass, value = part * mass.take(own, axis=1), part * value.take(own, axis=1)
        reached = np.cumsum(mass, axis=1)
        step, mean = _over(mass, reached), _over(np.cumsum(value, axis=1), reached)
        slopes = _onwards(step) - 1, mean - _onwards(step * mean)
        a, b = (self._by_tier(part * x).take(self.tier, axis=1) for x in slopes)
        return a, b

    def height(self, share: float) -> Slopes:
        """The TOC at a share of the mass. A tier that straddles it counts in proportion."""
        mass, _ = self.tiers
        reached = self._running[0]
        left = share * reached[:, -1:] - reached[:, :-1]
        inside = np.where(mass > 0, np.clip(_over(left, mass), 0, 1), (left > 0) | (share == 1))
        a = inside.take(self.tier, axis=1) / share - 1
        return a, -self._at_the_margin(share) * a

    @cached_property
    def _running(self) -> tuple[Floats, Floats]:
        mass, value = (np.cumsum(np.pad(x, ((0, 0), (1, 0))), axis=1) for x in self.tiers)
        return mass, value

    def _at_the_margin(self, share: float) -> float:
        """The mean outcome over the range in which the cut is uncertain, in the first replicate.

        It multiplies terms that sum to zero, so only the sandwich has a use for it.
        """
        mass, value = (x[0] for x in self._running)
        if not mass[-1] > 0:
            return 0.0
        size = mass[-1] ** 2 / (self.mass[0] @ self.mass[0])
        reach = 2 * np.sqrt((share * (1 - share) + 1 / size) / size)
        ends = np.clip([share - reach, share + reach], 0, 1) * mass[-1]
        return float(np.diff(np.interp(ends, mass, value))[0] / np.diff(ends)[0])
