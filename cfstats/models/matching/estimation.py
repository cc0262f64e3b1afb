"""The two mean outcomes of a matching as estimates.

Each matched focal row has its own outcome in one arm, and in the other its partners' mean, perhaps
adjusted (adjustment.py). The estimates are the means of those two columns over the N such rows.

Without replacement the matched sets are the independent units (Abadie and Spiess 2022). With it, a
row j that serves several sets with shares W_ij adds to the variance of its arm's mean

    (c_j^2 (K_j^2 - sum over i of W_ij^2) + 2 c_j F_j K_j) Var(Y | X_j) / N^2

where F_j is 1 if it is also a focal row (Abadie and Imbens 2006), and c_j = L_j / K_j allows for
the adjustment's coefficients. With clusters, each row's part is summed within its cluster instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import CfstatsError
from ...inference.estimates import Estimates, Method
from ...inference.influence import LEVERAGE, Sandwich, Units
from ...inference.run import Options, Sampling, resample
from ...ledger import Ledger
from ...sample.effective import effective_size
from ...sample.prepared import Prepared
from .adjustment import Adjustment
from .matches import Matches
from .neighbours import variances
from .space import Space


def arm_means(
    prepared: Prepared,
    space: Space,
    matches: Matches,
    adjustments: Mapping[int, Adjustment],
    options: Options,
    alike: int,
) -> Estimates:
    """The mean outcome of each arm, with matched sets or the study's clusters as the units.

    Var(Y | X_j) is taken among the `alike` nearest rows, counting j itself.
    """
    sample, y, focal = prepared.sample, prepared.outcomes[0].values, matches.focal
    leverage = LEVERAGE.get(options.cov_type, 0.0)
    inside = sample.arm == np.array([[0], [1]])
    outcomes, (residuals, shared, pull) = np.array([y[focal]] * 2), np.zeros((3, len(y)))
    for arm, made in adjustments.items():
        outcomes[arm] = np.where(inside[arm, focal], y[focal], made.fitted[focal])
        own = (y - made.fitted - made.shared) / made.room**leverage
        # Only the residuals within strata move the slopes. With `shared`, they are whole again.
        residuals += inside[arm] * own / made.left**leverage
        shared += inside[arm] * (made.shared + own - own / made.left**leverage)
        pull += made.pull
    means = outcomes.mean(axis=1)
    outcomes -= means[:, None]

    if sample.units.cluster is None:
        influence = _by_set(
            space, matches, inside, outcomes, residuals, shared, pull, leverage, alike
        )
        units = Units(influence.shape[1])
    else:
        pulled = pull * residuals + matches.uses * shared
        units, influence = _by_cluster(
            sample.units.cluster, matches, inside, outcomes, pulled, leverage
        )
    method = Method(options.cov_type, matches)
    if options.cov_type == "bootstrap":
        sets = Sampling(Units(units.count), matches, seed=sample.settings.seed)
        statistic = partial(_resampled, influence)
        influence, method = resample(statistic, sets, options, Ledger(), "a mean overflowed")
    counted = inside * (pull + (matches.partners > 0))
    sizes = np.array([effective_size(prepared, prepared.outcomes[0], w) for w in counted])
    return replace(
        Sampling(units, matches, clustered=sample.clustered).estimates(means, influence, method),
        sizes=sizes,
    )


def _by_set(
    space: Space,
    matches: Matches,
    inside: np.ndarray,
    outcomes: np.ndarray,
    residuals: np.ndarray,
    shared: np.ndarray,
    pull: np.ndarray,
    leverage: float,
    alike: int,
) -> np.ndarray:
    """The influence of each set, and then of each row that is reused or shapes only the slopes."""
    focal, uses = matches.focal, matches.uses
    c = np.divide(pull, uses, out=np.zeros(len(uses)), where=uses > 0)
    sets = outcomes + ~inside[:, focal] * matches.across(c * residuals + shared)
    added = (uses == 0) * pull * residuals
    if matches.links:
        repeated = c**2 * (uses**2 - matches.squares()) + 2 * (matches.partners > 0) * pull
        for pool in (links.pool for links in matches.links.values()):
            wanted = pool.total(np.maximum(repeated, 0)) > 1e-12
            spread = (variances(space, pool, residuals + shared, wanted, alike) * wanted)[pool.of]
            added[pool.rows] += np.sqrt(np.maximum(repeated[pool.rows], 0) * spread)
    rows = np.flatnonzero(added)
    return np.hstack([sets / (len(focal) - leverage), added[rows] * inside[:, rows] / len(focal)])


def _by_cluster(
    cluster: np.ndarray,
    matches: Matches,
    inside: np.ndarray,
    outcomes: np.ndarray,
    pulled: np.ndarray,
    leverage: float,
) -> tuple[Units, np.ndarray]:
    """The clusters that matter, and the influence of each through its focal rows and partners."""
    weights, focal = matches.weights, 1.0 * (matches.partners > 0)
    if any(not np.ptp(cluster[rows & (weights > 0)]) for rows in inside):
        raise CfstatsError(
            "The matched rows of an arm lie in one cluster, so there is no error to estimate. Use "
            "TreatmentEffect, or a finer cluster=."
        )
    rows = np.flatnonzero((weights > 0) | (pulled != 0))
    units = Units(len(rows), np.unique(cluster[rows], return_inverse=True)[1])
    sandwich, own = Sandwich(units, 1.0, leverage), np.zeros((2, len(weights)))
    own[:, matches.focal] = outcomes
    influence = [
        sandwich.scalar(own[arm, rows], focal[rows]).delta
        + sandwich.scalar((pulled * inside[arm])[rows], (weights * inside[arm])[rows]).delta
        for arm in (0, 1)
    ]
    return units, np.array(influence)


def _resampled(influence: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts @ influence.T
