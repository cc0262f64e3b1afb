"""The effective size of an arm: how many independent rows its weighted outcomes are worth.

    size = (sum of w t)^2 / (sum of w^2 t) / dispersion

t is the exposure of a count, and else 1, which gives Kish's size. It sets the limits of a mean of
few events, whose own standard error says little. The dispersion comes from all arms together.
"""

from __future__ import annotations

import numpy as np

from ..inference.links import LOG
from .outcome import Outcome
from .prepared import Prepared


def kish_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def heaviest_half(shares: np.ndarray) -> np.ndarray:
    """A mask of the fewest rows that hold half of the total, with any that tie with them."""
    falling = np.sort(shares)[::-1]
    return shares >= falling[np.searchsorted(falling.cumsum(), falling.sum() / 2)]


def effective_size(prepared: Prepared, outcome: Outcome, weights: np.ndarray) -> float:
    """The size of the rows with these weights, apart from their sampling weights."""
    w = weights * prepared.sample.weights
    time = w if prepared.offset is None else w * np.exp(prepared.offset)
    spread = prepared.remember(("dispersion", outcome.key), lambda: _dispersion(prepared, outcome))
    return float(time.sum() ** 2 / (w @ time) / spread)


def _dispersion(prepared: Prepared, outcome: Outcome) -> float:
    """The outcome's variance over a binomial's or a Poisson's, with any clustering."""
    sample, is_count = prepared.sample, outcome.link is LOG
    clustered = outcome.binary and sample.units.cluster is not None
    if not (is_count or outcome.restricted or clustered):
        return 1.0
    y = outcome.values / (outcome.horizon if outcome.restricted and outcome.horizon else 1)
    w, cell = sample.weights * outcome.seen, sample.cell
    time = 1.0 if prepared.offset is None else np.exp(prepared.offset)
    mean = (np.bincount(cell, w * y) / np.maximum(np.bincount(cell, w * time), 1e-300))[cell]
    expected = np.sum(w * w * time * mean * (1 if is_count else 1 - mean))
    observed = np.sum(np.square(sample.units.total((w * (y - time * mean))[None])))
    least = 0.01 if outcome.restricted else y[y > 0].min(initial=np.inf)
    return max(observed / expected, least) if expected > 0 else 1.0


def rarer_events(outcome: Outcome, rows: np.ndarray) -> int:
    """How many of `rows` have an event, or for a 0/1 outcome have none if those are fewer."""
    happened = outcome.values != (outcome.horizon if outcome.restricted else 0)
    events, count = np.count_nonzero(happened & rows), np.count_nonzero(rows)
    return int(min(events, count - events) if outcome.binary else events)
