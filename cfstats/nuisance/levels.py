"""An outcome model with a category of many levels, such as clinics.

A penalty adds to every level, and so to a small one far more than its share. That biases the
model's mean in any other population, where maximum likelihood is a stratified mean and has no such
bias. So the levels do not count towards a penalty, where each has enough rows.

With k coefficients and n rows, a curved link still leaves a bias of about k^2 / n^1.5 standard
errors, with or without weights (Neyman and Scott 1948). docs/validation.md has the simulations.
"""

from __future__ import annotations

from .. import marks
from ..errors import series
from ..fits.terms import Terms
from ..ledger import Note

ROWS_PER_COEFFICIENT = {"logit": 8, "log": 0, "cox": 4}
FEWEST_EVENTS = 25
LARGEST_BIAS = 1.0  # of that measure, which simulations put at about half a standard error


def spared_levels(terms: Terms, rows: int, events: float, model: str) -> int:
    """How many coefficients are levels that need no penalty."""
    count = terms.large[1]
    enough = events >= FEWEST_EVENTS and rows >= ROWS_PER_COEFFICIENT.get(model, 0) * count
    return count * enough


def too_many_levels(terms: Terms, rows: float, is_penalized: bool, analysis: str) -> Note | None:
    """Which estimators lose their intervals to the bias, if any do."""
    names, count = terms.large
    swamped = count**2 > LARGEST_BIAS * rows**1.5
    if not (count and (swamped or is_penalized)):
        return None
    which = "estimates from an outcome model have" if swamped else "outcome-model estimate has"
    text = (
        f"The outcome model has too few {marks.PEOPLE if swamped else 'events'} for the levels of "
        f"{marks.columns(names, series(names))}, which biases it. So the {which} no interval."
    )
    cure = '"ipw"' if swamped else '"dr"'
    text += marks.advice(f' Use estimator={cure} or learners="lasso", or merge small levels.')
    topic = ("many levels", analysis, str(swamped))
    uses = frozenset(["outcome", "weights"] if swamped else ["outcome"])
    return Note(text, warning=True, analysis=analysis, topic=topic, withholds=uses)
