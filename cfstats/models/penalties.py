"""A tailored model's penalty: what it may be, and how the strength of ridge or lasso is chosen.

The strength is tuned on the estimator's own mass and value, whose nuisance models are fitted once,
to all the rows. That fails for om alone: its values are the outcome model's fitted means, which
carry that model's overfitting into every fold and have no noise to expose it. So om takes the
strength that dr chooses.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CfstatsError, refuse_first
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..inference.dual import column_of
from ..inference.links import IDENTITY
from ..inference.shrinkage import Shrinkage
from ..ledger import Note
from ..sample.folds import assign_folds

if TYPE_CHECKING:
    from .tailored import TailoredModel

SHRINKING = {"ridge": "Hoerl and Kennard 1970", "lasso": "Tibshirani 1996"}
PENALTIES = (*SHRINKING, "firth")
FOLDS = 10
LOSSES = {"identity": "squared error", "logit": "log loss", "log": "Poisson deviance"}


def check_penalty(model: TailoredModel) -> None:
    """Refuse a penalty that the model cannot take."""
    shrinks, strength = model.penalty in SHRINKING, model.strength
    if strength is not None and not (shrinks and 0 < strength < np.inf):
        raise CfstatsError(
            f'strength={strength!r} must be a positive number, with penalty="ridge" or "lasso".'
        )
    is_linear = IDENTITY in (model.link, model.prepared.outcomes[0].link)
    problems = {
        'is for a risk or a count, on the logit or log link. Use penalty="ridge".': (
            model.penalty == "firth" and is_linear
        ),
        "shrinks towards the intercept, and the formula has none. Take out the 0 or the - 1.": (
            shrinks and not model.terms.design.has_intercept
        ),
        "has no term to shrink. Add a predictor, or leave it out.": (
            shrinks and len(model.terms.names) == 1
        ),
    }
    refuse_first(f"penalty={model.penalty!r}", problems)


def shrunken(model: TailoredModel, columns: Columns, row: Estimand[int]) -> np.ndarray:
    """The coefficients at one horizon."""
    ledger, horizon, penalty = columns.stack.ledger, row.cells[0].outcome.horizon, model.penalty
    terms, sample = model.terms, model.prepared.sample
    x = np.vstack([np.ones(terms.count), terms.raw()])[terms.basis.kept]
    weights = columns.stack.weights[0] * (terms.matrix.parts[0][0] != 0)  # which has a design
    offset = np.zeros(terms.count) if model.fixed is None else model.fixed
    when = f" at time {horizon:g}" if len(model.prepared.outcomes) > 1 else ""
    failure = (
        f"The TailoredModel has no finite coefficients with penalty={penalty!r}{when}: there are "
        'too few events, or the strength is too small. Use a larger strength=, or penalty="firth".'
    )

    def problem(estimator: str) -> Shrinkage:
        cells = tuple(replace(cell, estimator=estimator) for cell in row.cells)
        (block,) = model.blocks(columns, replace(row, cells=cells))
        mass, value = weights * column_of(block.mass), weights * column_of(block.value)
        model.check_determined(columns, [replace(block, value=0 * value, mass=1.0 * (mass != 0))])
        return Shrinkage(str(penalty), model.link, x, mass, value, offset, failure)

    estimator, how = row.cells[0].estimator, "fixed in advance"
    own = tuned = problem(estimator)
    if model.strength is not None:
        model.strengths[horizon] = model.strength
    else:
        count, judge = min(FOLDS, sample.units.count), "dr" if estimator == "om" else estimator
        how = (
            f"chosen by {count}-fold cross-validation of the counterfactual "
            f"{LOSSES[model.link.name]}, by the {judge} estimator"
        )
        try:
            tuned = own if judge == estimator else problem(judge)
        except CfstatsError as error:
            raise CfstatsError(
                f"The penalty of the om estimator is tuned by dr, which failed. {error} Or fix "
                "the penalty with strength=."
            ) from error
        if horizon not in model.strengths:  # repeats of cross-fitting keep the first one's
            outcome = row.cells[0].outcome
            strata = 2 * sample.cell + (outcome.values > 0) * (outcome.link is not IDENTITY)
            folds, strengths = (
                assign_folds(sample, count, model.prepared.seed(0), strata),
                tuned.strengths(),
            )
            model.strengths[horizon] = float(strengths[tuned.losses(strengths, folds).argmin()])
        if model.strengths[horizon] >= tuned.strengths()[0]:
            ledger.warn(
                f"No predictor lowered the cross-validated loss{when}, so the {penalty} penalty is "
                "the strongest tried, and leaves little or nothing of the slopes."
            )
    ledger.step(
        f"The model{when} has a {penalty} penalty ({SHRINKING[str(penalty)]}) on its standardized "
        f"terms, with a strength of {model.strengths[horizon]:.3g}, {how}."
    )
    why = (
        "A ridge or lasso penalty biases the coefficients on purpose, so they and the predictions "
        "have no valid standard errors or intervals. Judge the model by its performance."
    )
    ledger.add(Note(why, "no intervals"))
    return own.coefficients(model.strengths[horizon])
