"""A finished matching, and the two mean outcomes with their errors.

Each matched focal row i has its own outcome in one arm and its partners' mean in the other. The
estimates are the means of those two columns over the N such rows.

Without replacement the matched sets are the independent units (Abadie and Spiess 2022). With it, a
row j that serves several sets with shares W_ij adds to the variance of its arm's mean

    (K_j^2 + 2 F_j K_j - sum over i of W_ij^2) Var(Y | X_j) / N^2         K_j = sum over i of W_ij

where F_j is 1 if it is also a focal row (Abadie and Imbens 2006).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .neighbours import Groups, Links, neighbours, variances
from .space import Space


@dataclass(frozen=True, eq=False)
class Matches:
    """Arrays over the study's analysed rows, but for `outcomes`.

    Attributes
    ----------
    focal : ndarray
        The positions of the focal rows that have a partner.
    outcomes : ndarray
        (arms, focal rows): each one's outcome, and its partners' mean.
    partners, uses : ndarray
        Each row's count of partners if it is focal, and K.
    sets : ndarray or None
        Without replacement, each row's matched set, or -1.
    reuse : ndarray or None
        With replacement, each row's added variance, before dividing by N^2.
    """

    focal: np.ndarray
    outcomes: np.ndarray
    partners: np.ndarray
    uses: np.ndarray
    sets: np.ndarray | None = None
    reuse: np.ndarray | None = None
    links: Sequence[Links] = ()

    @property
    def weights(self) -> np.ndarray:
        """With these, each arm's weighted mean is its estimate."""
        return self.uses + (self.partners > 0)


def without_replacement(
    focal: np.ndarray, pool: np.ndarray, chosen: np.ndarray, arm: int, y: np.ndarray
) -> Matches:
    """From the places in `pool` that the `focal` rows, which are in `arm`, have chosen."""
    matched = (chosen >= 0).any(axis=1)
    focal, chosen = focal[matched], chosen[matched]
    which, rows = np.nonzero(chosen >= 0)[0], pool[chosen[chosen >= 0]]
    sizes = np.bincount(which)
    partners, uses, sets = np.zeros(len(y), dtype=int), np.zeros(len(y)), np.full(len(y), -1)
    partners[focal], uses[rows] = sizes, 1 / sizes[which]
    sets[focal], sets[rows] = np.arange(len(focal)), which
    outcomes = np.empty((2, len(focal)))
    outcomes[arm], outcomes[1 - arm] = y[focal], np.bincount(which, y[rows]) / sizes
    return Matches(focal, outcomes, partners, uses, sets)


def with_replacement(
    space: Space, members: Sequence[np.ndarray], arms: Sequence[int], ratio: int, y: np.ndarray
) -> Matches:
    """Match each row of `arms` to its nearest rows in the other arm. Ties share equally."""
    groups = [Groups.among(space, mask) for mask in members]
    partners, outcomes = np.zeros(len(y), dtype=int), np.array([y, y])
    uses, squares, reuse = np.zeros((3, len(y)))
    found = [neighbours(space, groups[arm], groups[1 - arm], ratio) for arm in arms]
    for arm, links in zip(arms, found, strict=True):
        focal, pool = links.focal, links.pool
        count = links.gather(pool.size)
        share = 1 / np.maximum(count, 1)
        partners[focal.rows] = count[focal.of]
        outcomes[1 - arm, focal.rows] = (links.gather(pool.total(y)) * share)[focal.of]
        uses[pool.rows] = links.scatter(focal.size * share)[pool.of]
        squares[pool.rows] = links.scatter(focal.size * share**2)[pool.of]
    repeated = np.maximum(uses**2 + 2 * (partners > 0) * uses - squares, 0)
    for pool in (links.pool for links in found):
        spread = variances(space, pool, y, pool.total(repeated) > 1e-12)
        reuse[pool.rows] = repeated[pool.rows] * spread[pool.of]
    rows = np.flatnonzero(partners)
    return Matches(rows, outcomes[:, rows], partners, uses, reuse=reuse, links=found)
