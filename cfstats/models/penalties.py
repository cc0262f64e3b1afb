"""A tailored model's penalty: what it may be, and how the strength of ridge or lasso is chosen.

The strength is tuned on the estimator's own mass and value, whose nuisance models are fitted once,
to all the rows. That fails for om alone: its values are the outcome model's fitted means, which
carry that model's overfitting into every fold and have no noise to expose it. So for om the outcome
model is fitted again without each fold, and the fold is scored by dr.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import marks
from ..errors import CfstatsError, refuse_first
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..inference.dual import value_of
from ..inference.links import IDENTITY
from ..inference.regression import Block
from ..inference.shrinkage import Shrinkage
from ..inference.stack import Stack
from ..ledger import Note
from ..nuisance.propensity import Nuisances
from ..results.regression import travelling
from ..sample.folds import assign_folds

if TYPE_CHECKING:
    from .tailored import TailoredModel

SHRINKING = {"ridge": "(Hoerl and Kennard 1970)", "lasso": "(Tibshirani 1996)"}
PENALTIES = (*SHRINKING, "firth")
FOLDS = 10
NO_INTERVALS = (
    "A ridge or lasso penalty biases the coefficients on purpose, so they and the predictions have "
    "no valid standard errors or intervals. Judge the model by its performance."
)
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


class Strength(NamedTuple):
    value: float
    is_strongest: bool = False  # of those that were tried


class Shrunken:
    """The ridge or lasso regression at one horizon."""

    def __init__(self, model: TailoredModel, columns: Columns, row: Estimand[int]) -> None:
        self.model, self.columns, self.row = model, columns, row
        self.estimator, self.outcome = row.cells[0].estimator, row.cells[0].outcome
        self.judge = "dr" if self.estimator == "om" else self.estimator
        several = len(model.prepared.outcomes) > 1
        self.when = f" at {marks.time(self.outcome.horizon or 0)}" if several else ""

    def coefficients(self) -> np.ndarray:
        model, ledger, horizon = self.model, self.columns.stack.ledger, self.outcome.horizon
        mass, value = self._weighted(self.columns, self.estimator)[:, 0]
        model.check_determined(self.columns, [Block(model.terms.matrix, 0.0, 1.0 * (mass != 0))])
        problem, how = self._problem(mass, value), "fixed in advance"
        if model.strength is None:
            count = min(FOLDS, model.prepared.sample.units.count)
            kind = "" if model.scope.is_factual else "counterfactual "
            how = (
                f"chosen by {count}-fold cross-validation of the {kind}"
                f"{LOSSES[model.link.name]}, by the {self.judge} estimator"
            )
            if horizon not in model.strengths:  # repeats of cross-fitting keep the first one's
                model.strengths[horizon] = self._tune(count)
        else:
            model.strengths[horizon] = Strength(model.strength)
        strength, is_strongest = model.strengths[horizon]
        if is_strongest:
            ledger.warn(
                f"No predictor lowered the cross-validated loss{self.when}, so the {model.penalty} "
                "penalty is the strongest tried, and leaves little or nothing of the slopes."
            )
        step = (
            f"The model{self.when} has a {model.penalty} penalty {SHRINKING[str(model.penalty)]} "
            f"on its standardized terms, with a strength of {strength:.3g}, {how}."
        )
        ledger.add(travelling(step))
        ledger.add(Note(NO_INTERVALS, "no intervals"))
        return problem.coefficients(strength)

    def _weighted(self, columns: Columns, estimator: str) -> np.ndarray:
        """The mass and the value, times the row weights: (2, replicates, rows)."""
        cells = tuple(replace(cell, estimator=estimator) for cell in self.row.cells)
        (block,) = self.model.blocks(columns, replace(self.row, cells=cells))
        has_design = self.model.terms.matrix.parts[0][0] != 0  # in its intercept
        weights = columns.stack.weights * has_design
        return np.array([weights * value_of(block.mass), weights * value_of(block.value)])

    def _problem(self, mass: np.ndarray, value: np.ndarray) -> Shrinkage:
        model, terms = self.model, self.model.terms
        x = np.vstack([np.ones(terms.count), terms.raw()])[terms.basis.kept]
        offset = np.zeros(terms.count) if model.fixed is None else model.fixed
        failure = (
            f"The TailoredModel has no finite coefficients with penalty={model.penalty!r}"
            f"{self.when}: there are too few events, or the strength is too small. Fix a larger "
            'strength=, or use penalty="firth".'
        )
        return Shrinkage(str(model.penalty), model.link, x, mass, value, offset, failure)

    def _tune(self, count: int) -> Strength:
        prepared, outcome, stack = self.model.prepared, self.outcome, self.columns.stack
        try:
            scored = self._weighted(self.columns, self.judge)
        except CfstatsError as error:
            raise CfstatsError(
                f"The penalty is tuned by the {self.judge} estimator, which failed. {error} Or "
                "fix the penalty with strength=."
            ) from error
        strata = 2 * prepared.sample.cell + (outcome.values > 0) * (outcome.link is not IDENTITY)
        folds = assign_folds(prepared.sample, count, prepared.seed(0), strata)
        inside = folds != np.arange(count)[:, None]
        training = scored * inside
        if self.estimator == "om" and not prepared.settings.learners:  # which cannot be refitted
            without = Stack(stack.weights * inside, starts=stack.solutions, repeat=stack.repeat)
            nuisances = Nuisances(prepared, without, self.model.options)
            with np.errstate(all="ignore"):
                own = self._weighted(self.model.grid.columns(nuisances), "om")
            fitted = ~without.failed & np.isfinite(own).all(axis=(0, 2))
            training[:, fitted] = own[:, fitted]
        problem = self._problem(scored[0, 0], scored[1, 0])
        strengths = problem.strengths()
        best = problem.losses(strengths, folds, training[0], training[1]).argmin()
        return Strength(float(strengths[best]), bool(best == 0))
