"""The independent series of a panel. A block is the part of one cluster that is in one cohort.

Without clusters it is a unit, or a row of cross-sections.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...errors import plural
from ...inference.permutation import variance_by_size
from .panel import Panel

FEW = 10  # blocks in a cohort, below which its own spread says too little about its error
MOST_MODELLED = 200  # blocks in a cohort that counts as small because one period has few


class Blocks:
    """Values come in the shape of `panel.outcome`, and leave as (periods, blocks).

    Attributes
    ----------
    of, cluster, cohort : ndarray
        Each record's block, and each block's cluster and cohort.
    counts : ndarray
        For each cohort, and then for the never treated, its blocks in a typical period.
    """

    def __init__(self, panel: Panel) -> None:
        self.panel, self.periods = panel, len(panel.timeline.labels)
        groups = len(panel.cohorts) + 1
        self.of, self.cluster, self.cohort = panel.cluster, panel.cluster, panel.cohort
        if panel.units.cluster is not None:
            codes, self.of = np.unique(panel.cluster * groups + panel.cohort, return_inverse=True)
            self.cluster, self.cohort = np.divmod(codes, groups)
        self.counts = np.bincount(self.cohort, minlength=groups)
        if not panel.wide or panel.gaps is not None:
            for group in np.flatnonzero(self.counts):
                present = self.seen[:, self.cohort == group].sum(axis=1)
                self.counts[group] = np.median(present[present > 0])

    def total(self, values: np.ndarray) -> np.ndarray:
        count = len(self.cohort)
        if self.panel.wide:
            rows = np.broadcast_to(values, self.panel.outcome.shape)
            return np.array([np.bincount(self.of, row, count) for row in rows])
        cell = self.panel.period * count + self.of
        return np.bincount(cell, values, self.periods * count).reshape(-1, count)

    @cached_property
    def mass(self) -> np.ndarray:
        return self.total(self.panel.weights)

    @cached_property
    def seen(self) -> np.ndarray:
        gaps = self.panel.gaps
        return (self.mass if gaps is None else self.total(gaps.seen)) > 0

    @cached_property
    def repeated(self) -> bool:
        """Whether the typical block is seen in several periods."""
        return self.panel.names.unit is not None or np.median(self.seen.sum(axis=0)) > 1

    def means(self, values: np.ndarray) -> np.ndarray:
        """Weighted means, and zero where a block has no rows."""
        return self.total(values * self.panel.weights) / np.where(self.mass > 0, self.mass, 1)

    def variances(self, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Each block's variance about its own level, from its size and from `squares`.

        Those estimate it in the blocks that are to count, and are NaN in the others.
        """
        panel, w = self.panel, self.panel.weights
        mass, squared = np.where(self.mass > 0, self.mass, 1), self.total(w**2)
        means = self.means(values)
        inside = values - (means[:, self.of] if panel.wide else means[panel.period, self.of])
        room = squared - 2 * self.total(w**3) / mass + (squared / mass) ** 2
        within, known = self.total((w * inside) ** 2), np.isfinite(squares)
        spread = within[:, known].sum() / max(room[:, known].sum(), 1e-6)
        if panel.names.unit is not None:  # a unit's values were centred over its periods
            spread *= self.periods / (self.periods - 1)
        sampling = (squared / mass**2).sum(axis=0) / (self.mass > 0).sum(axis=0)
        return variance_by_size(squares, spread * sampling)

    def crossed(self, members: np.ndarray) -> bool:
        """Whether these blocks share most clusters with others, so that each is an experiment."""
        shared = np.intersect1d(self.cluster[members], self.cluster[~members])
        return len(shared) > max(self.panel.units.count / 2, 1)

    def small(self, together: bool) -> dict[str, np.ndarray]:
        """The blocks of each group that has too few, under its name.

        `together` makes one group of the treated, as an estimator with one effect does.
        """
        panel, never = self.panel, len(self.panel.cohorts)
        groups = {f"cohort {c.label}": [g] for g, c in enumerate(panel.cohorts)}
        groups["the never treated"] = [never]
        if together:
            treated = [g for g, c in enumerate(panel.cohorts) if c.start]
            groups = {"the treated": treated}
            if len(treated) == 1:
                groups["the controls"] = [g for g in range(never + 1) if g not in treated]
        found = {}
        for name, cohorts in groups.items():
            count, when = int(self.counts[cohorts].sum()), ""
            if not count or count > MOST_MODELLED:
                continue
            members = np.isin(self.cohort, cohorts)
            if count >= FEW and not together and members.sum() <= MOST_MODELLED:
                present = self.seen[:, members].sum(axis=1)
                if (least := int(present[present > 0].min())) < FEW / 2:
                    count, when = least, " in one period"
            if count < FEW and not self.crossed(members):
                found[f"{name} ({plural(count, panel.noun)}{when})"] = members
        return found


def centred(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(periods, series) less each series' mean, and zero where it was not `seen`."""
    return seen * (values - (seen * values).sum(axis=0) / np.maximum(seen.sum(axis=0), 1))


def mean_squares(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each series' variance over the periods in which it was `seen`, or NaN for too few."""
    room = seen.sum(axis=0) - 1.0
    return np.square(centred(values, seen)).sum(axis=0) / np.where(room > 0, room, np.nan)
