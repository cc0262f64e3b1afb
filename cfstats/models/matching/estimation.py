"""The two mean outcomes of a matching, with their errors and limits.

Each matched focal row has its own outcome in one arm, and in the other its partners' mean, perhaps
adjusted (adjustment.py). The estimates are the means of those two columns over the N such rows.

Without replacement the matched sets are the independent units (Abadie and Spiess 2022). With it, a
row j that serves several sets with shares W_ij adds to the variance of its arm's mean

    (c_j^2 (K_j^2 - sum over i of W_ij^2) + 2 c_j F_j K_j) Var(Y | X_j) / N^2

where F_j is 1 if it is also a focal row (Abadie and Imbens 2006), and c_j = L_j / K_j allows for
the adjustment's coefficients. With clusters, each row's part is summed within its cluster instead.

A small arm bounds the degrees of freedom. Where a few partners decide the error, so do their few
variances, and their mean is far from normal if the outcome is skewed. Their own outcomes cannot
show that, so the skewness is taken from all the matched rows of their arm.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...errors import CfstatsError
from ...inference.contrasts import has_few
from ...inference.estimates import Estimates, Method
from ...inference.influence import LEVERAGE, Sandwich, Units
from ...inference.inversions import Limits, Skewed
from ...inference.run import Options, Sampling, resample
from ...ledger import Ledger
from ...sample.effective import effective_size, kish_size
from .adjustment import Adjustment
from .neighbours import variances

if TYPE_CHECKING:
    from .model import Matching

SMALL_ARM = 100  # rows, beyond which t is as good as normal
FEW_BEHIND = 20  # the effective count of rows behind the variance
# The nearest rows that give Var(Y | X_j), counting j itself, by `adjust`. Residuals have little
# trend, so more serve.
ALIKE = {False: 2, True: 6}


class ArmMeans:
    """The mean outcome of each arm, and the residuals and pulls that give its errors."""

    def __init__(
        self,
        model: Matching,
        options: Options,
        y: np.ndarray,
        adjustments: Mapping[int, Adjustment],
    ) -> None:
        self.model, self.matches, self.options = model, model.matches, options
        self.leverage = leverage = LEVERAGE.get(options.cov_type, 0.0)
        self.inside = inside = model.prepared.sample.arm == np.array([[0], [1]])
        focal = model.matches.focal
        self.outcomes = np.array([y[focal]] * 2)
        self.residuals, self.shared, self.pull = np.zeros((3, len(y)))
        for arm, made in adjustments.items():
            self.outcomes[arm] = np.where(inside[arm, focal], y[focal], made.fitted[focal])
            own = (y - made.fitted - made.shared) / made.room**leverage
            # Only the residuals within strata move the slopes. With `shared`, they are whole again.
            self.residuals += inside[arm] * own / made.left**leverage
            self.shared += inside[arm] * (made.shared + own - own / made.left**leverage)
            self.pull += made.pull
        self.means = self.outcomes.mean(axis=1)
        self.outcomes -= self.means[:, None]

    def estimates(self) -> Estimates:
        """The means, with their errors."""
        prepared, counted = self.model.prepared, self.pull + (self.matches.partners > 0)
        sizes = [effective_size(prepared, prepared.outcomes[0], w) for w in self.inside * counted]
        return with_errors(self.model, self.options, self.means, self.influence(), np.array(sizes))

    def influence(self) -> np.ndarray:
        """On each mean, with matched sets or the study's clusters as the units."""
        cluster = self.model.prepared.sample.units.cluster
        return self._by_set() if cluster is None else self._by_cluster(cluster)

    def _repeats(self, repeated: np.ndarray) -> np.ndarray:
        """Each partner's deviation, whose square is `repeated` times Var(Y | X)."""
        found, alike = np.zeros(len(repeated)), ALIKE[bool(self.model.adjust)]
        for pool in (links.pool for links in self.matches.links.values()):
            wanted = pool.total(repeated) > 1e-12
            spread = variances(self.model.space, pool, self.residuals + self.shared, wanted, alike)
            found[pool.rows] = np.sqrt(repeated[pool.rows] * (spread * wanted)[pool.of])
        return found

    def _counted(self, moving: np.ndarray) -> np.ndarray:
        """The positions of the rows that count as units, given those that move the means."""
        return np.flatnonzero(moving)

    def _by_set(self) -> np.ndarray:
        """The influence of each set, then of each row that is reused or shapes only the slopes."""
        matches, inside, residuals, pull = self.matches, self.inside, self.residuals, self.pull
        focal, uses = matches.focal, matches.uses
        c = np.divide(pull, uses, out=np.zeros(len(uses)), where=uses > 0)
        sets = self.outcomes + ~inside[:, focal] * matches.across(c * residuals + self.shared)
        added = (uses == 0) * pull * residuals
        if matches.links:
            repeated = c**2 * (uses**2 - matches.squares()) + 2 * (matches.partners > 0) * pull
            added += self._repeats(np.maximum(repeated, 0))
        rows, count = self._counted(added), len(focal)
        return np.hstack([sets / (count - self.leverage), added[rows] * inside[:, rows] / count])

    def _by_cluster(self, cluster: np.ndarray) -> np.ndarray:
        """The influence of each cluster that matters, through its focal rows and partners."""
        matches, inside = self.matches, self.inside
        weights, focal = matches.weights, 1.0 * (matches.partners > 0)
        if any(not np.ptp(cluster[rows & (weights > 0)]) for rows in inside):
            raise CfstatsError(
                "The matched rows of an arm lie in one cluster, so there is no error to estimate. "
                "Use TreatmentEffect, or a finer cluster=."
            )
        pulled = self.pull * self.residuals + matches.uses * self.shared
        rows = self._counted((weights > 0) | (pulled != 0))
        units = Units(len(rows), np.unique(cluster[rows], return_inverse=True)[1])
        sandwich, own = Sandwich(units, 1.0, self.leverage), np.zeros((2, len(weights)))
        own[:, matches.focal] = self.outcomes
        influence = [
            sandwich.scalars(own[arm, rows], focal[rows])[0].delta
            + sandwich.scalars((pulled * inside[arm])[rows], (weights * inside[arm])[rows])[0].delta
            for arm in (0, 1)
        ]
        return np.array(influence)


def with_errors(
    model: Matching, options: Options, values: np.ndarray, influence: np.ndarray, sizes: np.ndarray
) -> Estimates:
    """Estimates from each unit's influence, which a bootstrap resamples."""
    sample, matches = model.prepared.sample, model.matches
    units, method = Units(influence.shape[1]), Method(options.cov_type, matches)
    sampling = Sampling(units, matches, clustered=sample.clustered, seed=sample.settings.seed)
    if options.cov_type == "bootstrap":
        statistic, cause = partial(_resampled, influence), "a mean overflowed"
        influence, method = resample(statistic, sampling, options, Ledger(), cause)
    return replace(sampling.estimates(values, influence, method), sizes=sizes)


def _resampled(influence: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts @ influence.T


def with_few_rows(estimates: Estimates, model: Matching) -> Estimates:
    """The estimates of the model's rows. The limits of a risk with few events need no change."""
    prepared, matches, adjustments = model.prepared, model.matches, model.adjustments
    sample, focal = prepared.sample, matches.partners > 0
    weights = focal + sum(made.pull for made in adjustments.values())
    arms = [(sample.arm == arm) & (weights != 0) for arm in (0, 1)]
    least = min(len(matches.focal), *(int(rows.sum()) for rows in arms))
    dof = np.full(len(model.rows), max(least - 1, 1) if least < SMALL_ARM else np.inf, dtype=float)
    inversions = list(estimates.inversions or [None] * len(model.rows))
    plain = sample.units.cluster is None and estimates.method.cov_type == "corrected"
    if plain and matches.uses.max() > 1 and kish_size(weights**2) < FEW_BEHIND:
        for i in np.flatnonzero(estimates.errors > 0).tolist():
            if inversions[i] is not None and not isinstance(inversions[i], Skewed):
                continue
            se = estimates.errors[i]
            dof[i] = min(dof[i], 2 / np.sum((estimates.deviations[i] / se) ** 4))
            if model.rows[i].what == "difference":
                skewness = _skewness(model, arms, weights)
                inversions[i] = Skewed(estimates.values[i], estimates.dof[i], se, skewness)
    dof[has_few(estimates) & prepared.outcomes[0].binary] = np.inf
    if np.isinf(dof).all():
        return estimates
    inversions = [
        replace(own, dof=min(own.dof, most)) if isinstance(own, Limits) else own
        for own, most in zip(inversions, dof, strict=True)
    ]
    return replace(estimates, inversions=inversions, given_dof=np.minimum(estimates.dof, dof))


def _skewness(model: Matching, arms: Sequence[np.ndarray], weights: np.ndarray) -> float:
    """Of the difference. Beyond 1, Hall's transformation would narrow the interval again."""
    third, y = 0.0, model.prepared.outcomes[0].values
    for arm, rows in enumerate(arms):
        made = model.adjustments.get(arm) or model.adjustments[1 - arm]
        left = (y - made.fitted - made.shared)[rows]
        left -= left.mean()
        if (spread := left.std()) > 0:
            third += (2 * arm - 1) * np.mean((left / spread) ** 3) * np.sum(weights[rows] ** 3)
    return float(np.clip(third / (weights @ weights) ** 1.5, -1, 1))
