"""A finished matching: who stands for whom, and with what share.

Focal row i gives each of its partners j an equal share W_ij. A row's uses are K_j, the sum over i
of W_ij. Nothing here depends on the outcome.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .neighbours import Groups, Links, neighbours
from .space import Space


@dataclass(frozen=True, eq=False)
class Matches:
    """Arrays over the study's analysed rows, but for `focal`.

    Attributes
    ----------
    focal : ndarray
        The positions of the focal rows that have a partner.
    partners, uses : ndarray
        Each row's count of partners if it is focal, and K.
    sets : ndarray or None
        Without replacement, each row's matched set, or -1.
    links : mapping of Links
        With replacement, the links to each arm that supplies partners.
    """

    focal: np.ndarray
    partners: np.ndarray
    uses: np.ndarray
    sets: np.ndarray | None = None
    links: Mapping[int, Links] = field(default_factory=dict)

    @property
    def weights(self) -> np.ndarray:
        """With these, each arm's weighted mean is its estimate before any adjustment."""
        return self.uses + (self.partners > 0)

    def across(self, values: np.ndarray) -> np.ndarray:
        """For each focal row, the mean of a column over its partners."""
        if self.sets is not None:
            rows = np.flatnonzero(self.uses)
            return np.bincount(self.sets[rows], values[rows]) / self.partners[self.focal]
        totals = np.zeros(len(values))
        for links in self.links.values():
            totals[links.focal.rows] = links.gather(links.pool.total(values))[links.focal.of]
        return totals[self.focal] / self.partners[self.focal]

    def squares(self) -> np.ndarray:
        """With replacement, each row's sum over i of W_ij^2."""
        return _shares(self.links, len(self.uses), 2)


def without_replacement(
    focal: np.ndarray, pool: np.ndarray, chosen: np.ndarray, count: int
) -> Matches:
    """From the places in `pool` that the `focal` rows have chosen, in a study of `count` rows."""
    matched = (chosen >= 0).any(axis=1)
    focal, chosen = focal[matched], chosen[matched]
    which, rows = np.nonzero(chosen >= 0)[0], pool[chosen[chosen >= 0]]
    sizes = np.bincount(which)
    partners, uses, sets = np.zeros(count, dtype=int), np.zeros(count), np.full(count, -1)
    partners[focal], uses[rows] = sizes, 1 / sizes[which]
    sets[focal], sets[rows] = np.arange(len(focal)), which
    return Matches(focal, partners, uses, sets)


def with_replacement(
    space: Space, members: Sequence[np.ndarray], arms: Sequence[int], ratio: int
) -> Matches:
    """Match each row of `arms` to its nearest rows in the other arm. Ties share equally."""
    groups = [Groups.among(space, mask) for mask in members]
    found = {1 - arm: neighbours(space, groups[arm], groups[1 - arm], ratio) for arm in arms}
    partners = np.zeros(len(members[0]), dtype=int)
    for links in found.values():
        partners[links.focal.rows] = links.gather(links.pool.size)[links.focal.of]
    uses = _shares(found, len(partners), 1)
    return Matches(np.flatnonzero(partners), partners, uses, links=found)


def _shares(found: Mapping[int, Links], count: int, power: int) -> np.ndarray:
    totals = np.zeros(count)
    for links in found.values():
        share = 1 / np.maximum(links.gather(links.pool.size), 1)
        totals[links.pool.rows] = links.scatter(links.focal.size * share**power)[links.pool.of]
    return totals
