"""Rubin's rules. With U the mean covariance within m imputations and B that between them:

    T = U + (1 + 1/m) B        lambda = (1 + 1/m) B / T

Barnard and Rubin's (1999) degrees of freedom, with v those of the complete data, are

    1 / dof = lambda^2 / (m - 1) + (v + 3) / ((v + 1) v (1 - lambda))
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import CfstatsError
from .dual import Numbers, plus
from .estimates import Estimates, Inversion
from .intervals import joint_test
from .inversions import Imputed, Limits
from .links import IDENTITY, LOG


def barnard_rubin(share: Numbers, imputations: int, complete: Numbers) -> np.ndarray:
    """The degrees of freedom, when `share` of the variance is due to the missing data."""
    with np.errstate(divide="ignore"):
        return 1 / (np.square(share) / (imputations - 1) + _observed(share, complete))


def _observed(share: Numbers, complete: Numbers) -> np.ndarray:
    """One over the observed data's degrees of freedom."""
    return (1 + 2 / (complete + 1)) / complete / np.maximum(1 - share, 1e-12)


@dataclass(frozen=True, eq=False)
class Pooled(Estimates):
    """The last `imputations` columns of the deviations give (1 + 1/m) B, and the others U."""

    imputations: int = field(kw_only=True)
    complete: np.ndarray = field(kw_only=True)  # each estimate's complete-data degrees of freedom

    @cached_property
    def share(self) -> np.ndarray:
        """lambda."""
        between = np.square(self.deviations[:, -self.imputations :]).sum(axis=1)
        total = np.square(self.errors)
        return np.divide(between, total, out=0 * total, where=total > 0)

    @cached_property
    def dof(self) -> np.ndarray:
        return barnard_rubin(np.nan_to_num(self.share), self.imputations, self.complete)

    @property
    def missing_information(self) -> np.ndarray:
        return self.share + (1 - self.share) * 2 / (self.dof + 3)

    def _with(self, made: Estimates, complete: np.ndarray) -> Pooled:
        parts = made.values, made.deviations, made.method, made.sizes, made.inversions
        return Pooled(*parts, imputations=self.imputations, complete=complete)

    def take(self, positions: Sequence[int] | np.ndarray) -> Pooled:
        return self._with(super().take(positions), self.complete[np.asarray(positions, np.intp)])

    def blend(self, own: Numbers, other: Estimates, its: Numbers) -> Pooled:
        assert isinstance(other, Pooled)
        return self._with(super().blend(own, other, its), np.minimum(self.complete, other.complete))

    def linear(self, matrix: np.ndarray) -> Pooled:
        least = np.where(matrix != 0, self.complete, np.inf).min(axis=1)
        return self._with(super().linear(matrix), least)

    def joint_test(self, constants: Numbers) -> tuple[float, int, float]:
        """The statistic D1 of Li, Raghunathan and Rubin (1991), and its degrees of freedom.

        A few imputations cannot estimate B in every direction, so it is taken as a multiple of U.
        """
        m = self.imputations
        within = self.deviations[:, :-m] @ self.deviations[:, :-m].T
        statistic, rank, _ = joint_test(self.values - constants, within, np.inf)
        if rank == 0:
            return 0.0, 0, np.inf
        increase = sum(joint_test(d, within, np.inf)[0] for d in self.deviations[:, -m:].T) / rank
        share, t = increase / (1 + increase), rank * (m - 1)
        with np.errstate(divide="ignore", over="ignore"):
            dof = t * (1 + 1 / rank) / np.square(share) / 2
            if rank > 1 and t > 4:
                dof = 4 + (t - 4) * np.square(1 + (1 - 2 / t) / np.float64(increase))
            dof = 1 / (1 / dof + _observed(share, self.complete.min()))
        return statistic / rank / (1 + increase), rank, float(dof)


def rubin(parts: Sequence[Estimates], ratios: np.ndarray, complete: float | None = None) -> Pooled:
    """Pool estimates, those marked as `ratios` on the log scale."""
    m, values = len(parts), np.array([part.values for part in parts])
    if not np.all((values[:, ratios] > 0) & (values[:, ratios] < np.inf)):
        raise CfstatsError(
            "A ratio is zero or infinite in one data set, so it has no log. Pool a difference."
        )
    slopes = 1 / np.where(ratios, values, 1)
    values[:, ratios] = np.log(values[:, ratios])
    within = plus(p.covariance * s * s[:, None] for p, s in zip(parts, slopes, strict=True)) / m
    centre = values[0] + (values - values[0]).mean(axis=0)
    between = (values - centre).T * np.sqrt((1 + 1 / m) / (m - 1))
    deviations = np.hstack([_root(within), between])
    centre[ratios] = np.exp(centre[ratios])
    deviations[ratios] *= centre[ratios, None]
    dof = np.median([p.dof for p in parts], axis=0) if complete is None else 0 * centre + complete
    method = replace(parts[0].method, rows=None)
    pooled = Pooled(centre, deviations, method, parts[0].sizes, imputations=m, complete=dof)
    inversions: list[Inversion | None] = []
    for i, spread in enumerate(np.square(between).sum(axis=1)):
        each = [(part.inversions or [None] * (i + 1))[i] for part in parts]
        limits = [own for own in each if isinstance(own, Limits)]
        link = LOG if ratios[i] else IDENTITY
        made = Imputed(centre[i], pooled.dof[i], limits, link, spread)
        inversions.append(made if len(limits) == m and made.few else None)
    return replace(pooled, inversions=inversions)


def _root(covariance: np.ndarray) -> np.ndarray:
    """A matrix with this cross-product, and a row of NaN where the variance is not known."""
    spread = np.sqrt(np.diag(covariance))
    scale = np.where(spread > 0, spread, 1)
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance / scale / scale[:, None]))
    return spread[:, None] * vectors * np.sqrt(np.maximum(values, 0))
