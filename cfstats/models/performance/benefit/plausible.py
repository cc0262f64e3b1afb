"""Warns of numbers that cannot be refused, but seem to be a risk or to have the wrong sign.

The prediction, each strategy's outcome and the benefit are each taken as a line in the standardized
prediction. The distance between two lines' coefficients is then their root mean squared difference.
"""

from __future__ import annotations

import numpy as np

from .... import marks
from ....inference.dual import Floats, Quantity, column_of, values_of
from ....inference.influence import influence_of
from ....inference.links import IDENTITY
from ....ledger import Note
from ....predictions.benefit import AS_A_DIFFERENCE
from .contrast import BenefitScore, Side

CLEARLY = 3.0  # standard errors
NEARER = 0.7  # of the distance to the benefit


def _line(benefit: BenefitScore, side: Side, z: Floats) -> list[Quantity]:
    """The mean of a strategy's outcome, and its slope on z if that varies."""
    mean, mass = (
        benefit.ratio(side.value, side.mass),
        benefit.stack.weights[0] * column_of(side.mass),
    )
    z = z - np.average(z, weights=mass)
    if mass @ np.square(z) < 1e-6:
        return [mean, 0.0 * mean]
    return [mean, benefit.ratio((side.value - mean * side.mass) * z, side.mass * np.square(z))]


def doubts(benefit: BenefitScore, only_ranks: bool) -> list[Note]:
    """A warning, if the prediction is much more like the outcome or minus the benefit."""
    g, score, stack = benefit.predicted, benefit.score, benefit.stack
    if stack.sandwich is None:
        return []
    mass = stack.weights[0] * column_of(benefit.mass)
    mean = np.average(g, weights=mass)
    spread = np.sqrt(np.average(np.square(g - mean), weights=mass))
    z = (g - mean) / spread if spread > 1e-10 * abs(mean) else 0 * g
    lines = [_line(benefit, side, z) for side in benefit.sides]
    found = [first - second for first, second in zip(*lines, strict=True)]
    errors = np.linalg.norm([influence_of(x, stack.sandwich.units.count) for x in found], axis=1)
    own, effect = np.array([mean, spread * z.any()]), values_of(found)
    near, turned = NEARER * np.linalg.norm(effect - own), np.linalg.norm(effect + own)
    outcome = min(np.linalg.norm(values_of(line) - own) for line in lines)
    is_off = np.any(np.abs(effect - own) > CLEARLY * errors)
    is_opposite = np.any((effect * own < 0) & (np.abs(effect) > CLEARLY * errors))
    if score.link is not IDENTITY and g.min() < 0:  # it is no risk or count
        outcome = np.float64(np.inf)
    # A risk of a rare event is within the noise of its effect, but promises harm to everyone.
    harms_all = score.link is not IDENTITY and score.lower_is_better
    name = score.prediction.name
    said = marks.variable(name, repr(name))
    if is_opposite and not only_ranks and turned < min(near, outcome):
        text = (
            f"The prediction {said} fits the benefit better with its sign reversed. It must be "
            "the outcome under strategy= minus that under versus=, so a fall in risk is negative."
        )
    elif (is_off or harms_all) and outcome < near:
        text = (
            f"The prediction {said} is nearer to the outcome than to the benefit: its mean is "
            f"{mean:.3g}, and the mean benefit is {effect[0]:.3g}. {AS_A_DIFFERENCE}"
        )
        if score.lower_is_better:
            text += ' To rank the highest risks first, give minus the risk, with metric="autoc".'
    else:
        return []
    return [Note(text, warning=True, topic=("not a benefit", name))]
