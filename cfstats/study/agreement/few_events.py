"""The test of agreement when events are too few for the chi-squared distribution.

Under the null, a row's outcome says nothing of its source: P(S = 1 | X, A, Y) = p. So the scores

    sum of (S - p) b(X) r

are compared with those found when each row's source is drawn again, with chance p, and its
residual r is held. This is a conditional randomization test, and needs no large count of events.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...inference.dual import column_of
from ...nuisance.propensity import Nuisances
from .comparison import ArmComparison

DRAWS = 9999
MOST_DRAWN = 200  # rows; the others are so light that their sum is normal


class Redrawing:
    """What each row adds to one comparison's scores, in either source."""

    def __init__(self, comparison: ArmComparison, nuisances: Nuisances) -> None:
        sample, rows = nuisances.prepared.sample, comparison.rows
        self.rows, self.source = rows, sample.source[rows]
        p = column_of(comparison.in_trial(nuisances))[rows]
        weight = (sample.weights * column_of(comparison.weight(nuisances)) * comparison.share)[rows]
        # Sampling and censoring weights belong to a source, so a row that moves takes that one's.
        own = weight / np.abs(self.source - p)
        typical = np.bincount(self.source, own) / comparison.sizes
        own /= typical[self.source]
        self.values = typical[:, None] * np.array([-p, 1 - p])
        self.chance = p * typical[0] / (p * typical[0] + (1 - p) * typical[1])
        b, root = comparison.common.take(rows), np.sqrt(own * p * (1 - p))
        r = column_of(comparison.residual(nuisances))[rows]
        r = r - np.linalg.lstsq((b * root).T, r * root, rcond=None)[0] @ b
        self.terms = b * own * r * comparison.varies


def randomization_test(
    parts: Sequence[Redrawing], nuisances: Nuisances
) -> tuple[float, int, float]:
    """The statistic, its rank and its p-value, for some comparisons together."""
    sample = nuisances.prepared.sample
    rows = np.unique(np.concatenate([part.rows for part in parts]))
    chance, blocks = np.zeros(len(rows)), []
    for part in parts:
        at, block = np.searchsorted(rows, part.rows), np.zeros((len(part.terms), len(rows)))
        chance[at], block[:, at] = part.chance, part.terms * (part.values[1] - part.values[0])
        blocks.append(block)
    spread = np.sqrt(chance * (1 - chance))
    _, sizes, unit = np.linalg.svd(np.vstack(blocks) * spread, full_matrices=False)
    unit = unit[sizes > 1e-6 * sizes.max()]  # orthonormal, so the scores have unit covariance
    if not len(unit):
        return 0.0, 0, 1.0
    scores = np.zeros((len(unit), sample.count))
    scores[:, rows] = unit * (sample.source[rows] - chance) / spread
    clustering = max(np.sum(sample.units.total(scores) ** 2) / np.sum(scores**2), 1)
    statistic = float(np.sum(scores.sum(axis=1) ** 2) / clustering)

    random = np.random.default_rng(nuisances.prepared.seed(0))
    order = np.argsort(-np.sum(unit**2, axis=0) / spread, kind="stable")
    heavy, light = order[:MOST_DRAWN], unit[:, order[MOST_DRAWN:]]
    drawn = ((random.random((DRAWS, len(heavy))) < chance[heavy]) - chance[heavy]) / spread[heavy]
    rest = random.multivariate_normal(np.zeros(len(unit)), light @ light.T, DRAWS, method="eigh")
    null = np.sum((drawn @ unit[:, heavy].T + rest) ** 2, axis=1)
    return statistic, len(unit), float(1 + np.sum(null >= statistic - 1e-9)) / (1 + DRAWS)
