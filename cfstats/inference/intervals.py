"""Intervals, tests and simultaneous bands, each on the scale that suits its estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import SeedSequence
from scipy import special

from .dual import Numbers
from .linear.matrix import blocks
from .links import IDENTITY, LOG, LOGIT, Link

Pair = tuple[np.ndarray, np.ndarray]
DRAWS = 10_000  # behind a simultaneous band
SEARCH = np.linspace(0, 1, 25)[:, None]


@dataclass(frozen=True)
class Scale:
    """Where an estimate lives: the link for its interval, its bounds, and its null value.

    An estimate with no natural null, such as a risk, is tested against zero, and tables leave
    that test out.
    """

    link: Link = IDENTITY
    bounds: tuple[float, float] = (-np.inf, np.inf)
    null: float | None = None
    count: bool = False  # a mean count or a rate

    @property
    def counts_events(self) -> bool:
        """Whether an estimate at a bound means that no event was seen."""
        return self.count or self.link is LOGIT

    def events(self, value: float, size: float) -> float:
        """The events behind an estimate of this effective size, or the non-events if fewer."""
        high = self.bounds[1]
        return size * (value if self.count else min(value, high - value) / high)

    def interval(
        self, value: Numbers, se: Numbers, critical: Numbers, size: Numbers = np.inf
    ) -> Pair:
        """A Wald interval on the link's scale, kept within the bounds.

        A mean of no events has no sampling variation to measure. So its interval reaches at
        least as far as the score interval does for no events in an effective `size` of rows or
        of person-time. For a proportion that is Wilson's.
        """
        wald = (value - critical * se, value + critical * se)
        if self.link is IDENTITY:
            return np.clip(wald[0], *self.bounds), np.clip(wald[1], *self.bounds)
        if self.link is LOGIT and (whole := self.bounds[1]) != 1:  # a share of the horizon
            lower, upper = PROPORTION.interval(value / whole, se / whole, critical, size)
            return whole * lower, whole * upper
        centre, spread = self._on_link(value, se)
        if self.null is not None and self.link is LOG:  # a ratio, which is never near its bound
            return LOG.inverse(centre - critical * spread), LOG.inverse(centre + critical * spread)
        # Within one error of a bound the link's slope says little, and it would stretch the
        # interval over the whole range. There the plain interval takes over.
        near, reach = spread > 1, critical * np.minimum(spread, 1)
        lower, upper = self.link.inverse(centre - reach), self.link.inverse(centre + reach)
        lower = np.minimum(lower, np.where(near, wald[0], value))
        upper = np.maximum(upper, np.where(near, wald[1], value))
        if self.link is LOGIT:
            least = critical**2 / (size + critical**2)
            lower, upper = np.minimum(lower, 1 - least), np.maximum(upper, least)
        elif self.count:
            upper = np.maximum(upper, critical**2 / size)
        return np.clip(lower, *self.bounds), np.clip(upper, *self.bounds)

    def critical(self, value: Numbers, se: Numbers, size: Numbers = np.inf) -> np.ndarray:
        """The critical value at which each interval touches the null value."""
        if self.link is IDENTITY or (self.null is not None and self.link is LOG):
            return np.abs(self.statistic(value, se))
        return touching(lambda c: self.interval(value, se, c, size), self.null or 0.0)

    def statistic(self, value: Numbers, se: Numbers) -> np.ndarray:
        """The Wald statistic against the null value."""
        if self.null is not None and self.link is not IDENTITY:
            centre, se = self._on_link(value, se)
            value = centre - self.link.scale(self.null)
        else:
            value = value - (self.null or 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((value == 0) & (se == 0), 0.0, np.divide(value, se))

    def _on_link(self, value: Numbers, se: Numbers) -> tuple[Numbers, Numbers]:
        low, high = self.link.bounds
        inside = np.clip(value, low + 1e-100, high - 1e-15)
        return self.link.scale(inside), se / self.link.slope(inside)


REAL = Scale()
DIFFERENCE = Scale(null=0.0)
RISK_DIFFERENCE = Scale(bounds=(-1.0, 1.0), null=0.0)
PROPORTION = Scale(LOGIT, LOGIT.bounds)
POSITIVE = Scale(LOG, LOG.bounds)
COUNT = Scale(LOG, LOG.bounds, count=True)
RATIO = Scale(LOG, LOG.bounds, null=1.0)


def touching(limits: Callable[[np.ndarray], Pair], null: float) -> np.ndarray:
    """The least critical value at which each interval holds `null`, or infinity if none does.

    `limits` takes critical values as (points, intervals). The search narrows a grid three times,
    and then interpolates. It is on c / (c + 4), which runs from 0 to 1.
    """
    low, width = np.zeros(1), 0.9999
    for _ in range(3):
        grid = low + width * SEARCH
        lower, upper = limits(4 * grid / (1 - grid))
        with np.errstate(invalid="ignore"):
            outside = np.maximum(lower - null, null - upper)
        if np.all(outside[-1] > 0):
            return np.full(outside.shape[1], np.inf)
        last = np.clip(np.sum(outside > 0, axis=0) - 1, 0, len(SEARCH) - 2)
        width /= len(SEARCH) - 1
        low = low + width * last
    before, after = (np.take_along_axis(outside, (last + i)[None], axis=0)[0] for i in (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        found = low + width * np.where(before > 0, np.nan_to_num(before / (before - after)), 0)
        return np.where(
            after > 0, np.inf, np.where(np.isnan(after), np.nan, 4 * found / (1 - found))
        )


def critical_value(alpha: float, dof: Numbers) -> np.ndarray:
    """The two-sided critical value of t, which is the normal's with infinite `dof`."""
    level = 1 - alpha / 2
    return np.where(
        np.isinf(dof), special.ndtri(level), special.stdtrit(np.minimum(dof, 1e9), level)
    )


def two_sided(statistic: Numbers, dof: Numbers) -> np.ndarray:
    """The two-sided p-value of a t statistic."""
    tail = -np.abs(statistic)
    return 2 * np.where(
        np.isinf(dof), special.ndtr(tail), special.stdtr(np.minimum(dof, 1e9), tail)
    )


def joint_test(values: np.ndarray, covariance: np.ndarray, dof: float) -> tuple[float, int, float]:
    """Wald's test that all of `values` are zero: the statistic, its rank and the p-value.

    With finite `dof` the reference is Hotelling's, which allows for the estimated covariance.
    """
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 0, spread, np.inf)
    eigenvalues, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
    kept = eigenvalues > 1e-10 * eigenvalues.max(initial=0)
    statistic = float(np.sum(((values / spread) @ vectors[:, kept]) ** 2 / eigenvalues[kept]))
    rank = int(kept.sum())
    if rank == 0:
        return 0.0, 0, 1.0
    if np.isinf(dof):
        return statistic, rank, float(special.chdtrc(rank, statistic))
    room = max(dof - rank + 1, 1)
    return statistic, rank, float(special.fdtrc(rank, room, statistic * room / (dof * rank)))


def simultaneous_value(
    gradients: np.ndarray, covariance: np.ndarray, alpha: float, dof: float, seed: SeedSequence
) -> float:
    """The sup-t critical value for the combinations `gradients` of some estimates.

    This is the multiplier bootstrap of the influence values with normal multipliers. Their
    weighted sum is exactly normal with this covariance, so it is drawn directly, at a cost that
    does not grow with the rows.
    """
    generator = np.random.default_rng(seed)
    spread = np.sqrt(np.diag(covariance))
    scale = np.where(spread > 0, spread, 1)
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    directions = (gradients * spread) @ root
    lengths = np.linalg.norm(directions, axis=1)
    directions = directions[lengths > 0] / lengths[lengths > 0, None]
    draws, largest = generator.standard_normal((len(root), DRAWS)), np.zeros(DRAWS)
    for part in blocks(len(directions), DRAWS):
        largest = np.maximum(largest, np.abs(directions[part] @ draws).max(axis=0))
    if np.isfinite(dof):
        largest /= np.sqrt(generator.chisquare(dof, DRAWS) / dof)
    return float(np.maximum(np.quantile(largest, 1 - alpha), critical_value(alpha, dof)))
