"""A model recalibrated in a new population. With lp its linear predictor, a and b solve

    sum of (1, lp) (c - m mean(a + b lp)) = 0

which is a tailored model on lp. To update the intercept alone, lp is its offset.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula
from ..errors import CfstatsError, check_option, listing, refuse_first
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..fits.terms import Terms
from ..inference.dual import Quantity
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..inference.links import LOG, Link
from ..ledger import Ledger
from ..predictions.leakage import check_unseen
from ..present.report import Report
from ..results.handover.rule import LinearRule
from ..results.regression import travelling
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from ..study.base import AnyStudy, check_study
from .projection import Projection
from .tailored import TailoredModel

METHODS = ("intercept", "slope")
SCORE = "the original linear predictor"


class Update(TailoredModel):
    """Each horizon has a linear predictor of its own, and so a copy of this model in `at`."""

    def __init__(
        self,
        old: LinearRule,
        study: AnyStudy,
        method: str,
        inherited: Mapping[str, object],
        given: Mapping[str, object],
    ) -> None:
        self.old, self.method = old, check_option("method", method, METHODS)
        prepared, inherited = check_study(study, "update"), dict(inherited)
        if not prepared.sample.sizes.all():  # one source allows one analysis, and is the target
            inherited.pop("analysis", None)
            if inherited.get("target") in ("trial", "observational", "all"):
                del inherited["target"]
        arguments: dict[str, Any] = inherited | {k: v for k, v in given.items() if v is not None}
        self._check(prepared, arguments)
        formula = Formula.of_columns([SCORE] if self.method == "slope" else [])
        arguments["link"] = old.recipe.link.name
        super().__init__(formula, study, **arguments)

    def on(self, study: AnyStudy) -> Update:
        return Update(self.old, study, self.method, self.arguments, {})

    @property
    def name(self) -> str:
        return "update"

    @property
    def needs(self) -> Sequence[Hashable]:
        return self.old.recipe.predictors

    def _check(self, prepared: Prepared, arguments: Mapping[str, object]) -> None:
        old, outcome = self.old.recipe, prepared.outcomes[0]
        prepared.settings.check_covariates(old.predictors, "The model to update")
        horizons, fitted = [each.horizon for each in prepared.outcomes], list(self.old.fits)
        untimed = len(horizons) == len(fitted) == 1 and None in (*horizons, *fitted)
        kind = "a risk" if old.binary else "a mean"
        problems = {
            "needs strategy=, since the model's file does not name a level of the treatment.": (
                arguments.get("strategy") is None
            ),
            "takes versus= for a model of a difference, and only for that.": (
                old.is_effect != (arguments.get("versus") is not None)
            ),
            f"has a model of {kind}, which the study's outcome, {outcome.name}, is not.": (
                old.binary != outcome.binary
            ),
            f"has a model for the horizon {listing(fitted)}, and a study for {listing(horizons)}. "
            "Give the study the model's horizons, or some of them.": (
                not untimed and not set(horizons) <= set(fitted)
            ),
            "needs an offset= in both studies or in neither, since a rate is not a count.": (
                old.link is LOG and (old.offset is None) != (prepared.offset is None)
            ),
        }
        refuse_first("update()", problems)

    def _before(self, horizon: float | None) -> np.ndarray:
        """The old coefficients, on the design with an intercept."""
        fits = self.old.fits
        beta = fits[horizon if horizon in fits else next(iter(fits))][0]
        return beta if self.old.recipe.design.has_intercept else np.r_[0, beta]

    def set_up(
        self, policies: Sequence[Policy], frame: pd.DataFrame, link: str | None, default: Link
    ) -> None:
        x, self.at, scores = self.old.recipe.design.with_intercept().matrix(frame), {}, {}
        self.old.recipe.warn_if_far(frame)
        for horizon in (outcome.horizon for outcome in self.prepared.outcomes):
            part, score = copy.copy(self), self._before(horizon) @ x
            Projection.set_up(part, policies, pd.DataFrame({SCORE: score}), link, default)
            if part.terms.collinear:
                raise CfstatsError(
                    "The model predicts the same for every row of this study, so it has no slope. "
                    'Update it with "intercept".'
                )
            part.fixed = score if self.method == "intercept" else None
            self.at[horizon] = part
            scores[SCORE + f" at time {horizon}" * (len(self.prepared.outcomes) > 1)] = score
        self.link, self.has_offset, self.terms = part.link, part.has_offset, part.terms
        self.everyone = Terms(Formula.of_columns(scores), pd.DataFrame(scores))
        self.specification = part.specification.updating(self.old.recipe)
        self.rows = [
            replace(row, labels={**row.labels, "term": "Slope"}, scale=Scale(null=1.0))
            if row.what
            else row
            for row in part.rows
        ]

    def estimate_row(self, columns: Columns, row: Estimand[int]) -> Quantity:
        return Projection.estimate_row(self.at[row.cells[0].outcome.horizon], columns, row)

    def on_design(self, horizon: float | None) -> tuple[np.ndarray, np.ndarray]:
        before = self._before(horizon)
        first = np.eye(len(before), 1)
        if self.method == "intercept":
            return first, before
        return np.c_[first, before], 0 * before

    def describe(self, estimates: Estimates) -> Report:
        report = super().describe(estimates)
        what = "intercept" if self.method == "intercept" else "intercept and slope"
        step = (
            f"The {what} of an earlier model, from {self.old.about.size}, "
            f"{'was' if self.method == 'intercept' else 'were'} updated: the linear predictor is "
            f"Intercept + {'Slope times ' * (self.method == 'slope')}the earlier one. The errors "
            "take the earlier coefficients as fixed."
        )
        earlier = (f"Before this update: {note}" for note in self.old.about.notes)
        ledger = Ledger(map(travelling, [step, *earlier]))
        try:
            for trained in self.old.recipe.trained:
                check_unseen(trained, self.prepared, self.prepared.sample.frame, "it")
        except CfstatsError:
            ledger.warn(
                f"Some of this study's {marks.PEOPLE} trained the model, so the update cannot undo "
                "its overfitting, and the errors may be too small."
                + marks.advice(" Update it in new rows.")
            )
        estimand = report.estimand.replace("The coefficients", f"The update of the {what}", 1)
        plain: dict[str, Any] = {"shares": {}, "coefficients": {}, "ratios": None}
        title = f"Updated model of {self.scope.outcome}"
        return replace(report, title=title, estimand=estimand, ledger=ledger, **plain)
