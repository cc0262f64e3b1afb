"""Intervals that are not symmetric, and the tests that invert them.

Each kind gives its limits at any critical value. Its test finds the critical value at which a
limit touches the null, so a p-value is below alpha exactly when the interval excludes the null.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .dual import Quantity, value_of
from .estimates import Inversion
from .intervals import Pair, Scale, critical_value, touching, two_sided
from .links import Link

FEW = 10  # effective events, below which a standard error says little
ANGLES = np.linspace(0, 2 * np.pi, 360, endpoint=False)  # these find an extreme to 4 parts in 1e5


@dataclass(frozen=True)
class Limits:
    """An estimate whose limits follow from a critical value of t with `dof` degrees of freedom."""

    value: float
    dof: float

    @property
    def few(self) -> bool:
        """Whether it rests on so few events that its standard error cannot stand for its limits."""
        return False

    def at(self, critical: np.ndarray) -> Pair:
        """The lower and the upper limit at each critical value."""
        raise NotImplementedError

    def interval(self, alpha: float) -> tuple[float, float]:
        lower, upper = self.at(critical_value(alpha, self.dof))
        return float(lower), float(upper)

    def pvalue(self, null: float) -> float:
        return float(two_sided(touching(self.at, null)[0], self.dof))


@dataclass(frozen=True)
class OnScale(Limits):
    """The interval of `Scale`, for an estimate with a standard error and an effective size."""

    scale: Scale
    se: float
    size: float = np.inf

    @property
    def few(self) -> bool:
        return self.scale.counts_events and self.scale.events(self.value, self.size) < FEW

    def at(self, critical: np.ndarray) -> Pair:
        return self.scale.interval(self.value, self.se, critical, self.size)


class Certain(OnScale):
    """A value that is known, such as a risk at the origin."""

    @property
    def few(self) -> bool:
        return True

    def at(self, critical: np.ndarray) -> Pair:
        return self.value + 0 * critical, self.value + 0 * critical


@dataclass(frozen=True)
class Recovered(Limits):
    """A function of two estimates, with limits recovered from theirs (Zou and Donner 2008).

    Normal estimates have an ellipse as their joint region, and a function's limits are its
    extremes there. Here each half of each axis is stretched to reach that estimate's own limit.
    For a difference of independent estimates this gives

        lower = d - sqrt((first - its lower limit)^2 + (its upper limit - second)^2)

    A difference, a ratio and an odds ratio share the region, and so their test of no effect.
    """

    function: Callable[[np.ndarray, np.ndarray], Quantity]
    first: Limits
    second: Limits
    correlation: float

    @property
    def few(self) -> bool:
        return self.first.few or self.second.few

    def at(self, critical: np.ndarray) -> Pair:
        turn = np.arccos(np.clip(self.correlation, -1, 1))
        angles = np.r_[ANGLES, turn, turn + np.pi]  # each estimate reaches both of its limits
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            edge = self.function(
                _stretched(self.first, critical, np.cos(angles)),
                _stretched(self.second, critical, np.cos(angles - turn)),
            )
        return np.fmin.reduce(value_of(edge), axis=-1), np.fmax.reduce(value_of(edge), axis=-1)


def _stretched(estimate: Limits, critical: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The points that lie these shares of the way to the upper limit, or if negative the lower."""
    lower, upper = (np.asarray(limit)[..., None] for limit in estimate.at(critical))
    reach = np.abs(share)
    return (1 - reach) * estimate.value + reach * np.where(share < 0, lower, upper)


@dataclass(frozen=True)
class Skewed(Limits):
    """A mean whose t statistic is first cleared of skewness by Hall's (1992) transformation:

        g(t) = t + s t^2 / 3 + s^2 t^3 / 27 + s / 6

    s is the skewness of the estimate: the sum of its units' cubed influence, over se^3.
    """

    se: float
    skewness: float

    def at(self, critical: np.ndarray) -> Pair:
        return self._limit(critical), self._limit(-critical)

    def _limit(self, g: np.ndarray) -> np.ndarray:
        centred = g - self.skewness / 6
        root = np.cbrt(1 + self.skewness * centred)
        return self.value - self.se * 3 * centred / (root * root + root + 1)


@dataclass(frozen=True)
class Imputed(Limits):
    """Rubin's rules for each side apart, with each data set's distance to its limit as its error.

    `between` is (1 + 1/m) times the variance between the data sets, on the scale of `link`.
    """

    parts: Sequence[Limits]
    link: Link
    between: float

    @property
    def few(self) -> bool:
        return any(part.few for part in self.parts)

    def at(self, critical: np.ndarray) -> Pair:
        scale, inverse = self.link.scale, self.link.inverse
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = [scale(np.array(p.at(critical))) - scale(p.value) for p in self.parts]
        below, above = np.sqrt(np.mean(np.square(gaps), axis=0) + critical**2 * self.between)
        return inverse(scale(self.value) - below), inverse(scale(self.value) + above)


def pvalues_of(inversions: Sequence[Inversion], nulls: Sequence[float]) -> np.ndarray:
    """Each one's `pvalue`. Those on one scale, such as a curve's points, are found together."""
    found, alike = np.empty(len(nulls)), dict[tuple[Scale, float], dict[int, OnScale]]()
    for i, (own, null) in enumerate(zip(inversions, nulls, strict=True)):
        if type(own) is OnScale:
            alike.setdefault((own.scale, null), {})[i] = own
        else:
            found[i] = own.pvalue(null)
    for (scale, null), each in alike.items():
        value, se, size, dof = np.array([(x.value, x.se, x.size, x.dof) for x in each.values()]).T
        critical = touching(partial(scale.interval, value, se, size=size), null)
        found[list(each)] = two_sided(critical, dof)
    return found
