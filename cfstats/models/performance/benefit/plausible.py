"""Warns of numbers that cannot be refused, but seem to be a risk or to have the wrong sign."""

from __future__ import annotations

import numpy as np

from ....inference.dual import Floats, column_of
from ....inference.links import IDENTITY
from ....ledger import Note
from ....predictions.benefit import AS_A_DIFFERENCE
from .contrast import BenefitScore, Side

CLEARLY = 3.0  # standard errors


def _line(side: Side, terms: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The coefficients of a strategy's outcome on the terms, and each row's rough influence."""
    mass, value = (weights * column_of(x) for x in (side.mass, side.value))
    bread = np.linalg.pinv((terms * mass) @ terms.T)
    coefficients = bread @ (terms @ value)
    return coefficients, bread @ (terms * (value - mass * (coefficients @ terms)))


def doubts(benefit: BenefitScore, only_ranks: bool) -> list[Note]:
    """Compares the prediction's mean and spread with those of the outcomes and the benefit.

    Each is a line in the standardized prediction, so a distance between two is a root mean square.
    """
    g, score = benefit.predicted, benefit.score
    weights = benefit.stack.weights[0]
    mass = weights * column_of(benefit.mass)
    mean = np.average(g, weights=mass)
    spread = np.sqrt(np.average(np.square(g - mean), weights=mass))
    varies = spread > 1e-10 * abs(mean)
    terms = np.array([np.ones(len(g)), (g - mean) / spread] if varies else [np.ones(len(g))])
    own = np.array([mean, spread])[: len(terms)]
    (first, a), (second, b) = (_line(side, terms, weights) for side in benefit.sides)
    effect, errors = first - second, np.linalg.norm(a - b, axis=1)
    clearly_off = np.any(np.abs(effect - own) > CLEARLY * errors)
    # A risk of a rare event is within the noise of its effect, but promises harm to everyone.
    harms_all = score.link is not IDENTITY and score.lower_is_better and g.min() >= 0
    nearest = min(np.linalg.norm(line - own) for line in (first, second))
    name = score.prediction.name
    if (clearly_off or harms_all) and nearest < 0.7 * np.linalg.norm(effect - own):
        text = (
            f"The prediction {name!r} is nearer to the outcome than to the benefit: its mean is "
            f"{mean:.3g}, and the mean benefit is {effect[0]:.3g}. {AS_A_DIFFERENCE}"
        )
        if only_ranks and score.lower_is_better:
            text += " To put those at the highest risk first, give minus the risk."
    elif not only_ranks and np.any((effect * own < 0) & (np.abs(effect) > CLEARLY * errors)):
        if np.linalg.norm(effect + own) > 0.7 * np.linalg.norm(effect - own):
            return []
        text = (
            f"The prediction {name!r} fits the benefit better with its sign reversed. It must be "
            "the outcome under strategy= minus that under versus=, so a fall in risk is negative."
        )
    else:
        return []
    return [Note(text, warning=True, topic=("not a benefit", name))]
