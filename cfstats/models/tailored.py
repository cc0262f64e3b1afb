"""A model of E[Y^a | X*] in the target population. Its coefficients solve

    sum of x* (c - m mean(x*' beta)) = 0

With the identity link and the outcome-model estimator, this is two-step least squares: regress
mu_a(X) on X* among the target's rows. For an effect, c is the difference of two strategies' values.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula
from ..errors import CfstatsError, check_number, check_option, strict, warn
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..estimators.grid import Grid
from ..fits.crossfit import check_learner
from ..inference.dual import Quantity, plus
from ..inference.estimates import Estimates
from ..inference.links import IDENTITY, LOGIT
from ..inference.regression import Block
from ..inference.run import Options
from ..nuisance.augment import gains_of
from ..present.report import Report
from ..results.regression import RegressionResults
from ..sample.strategy import Policy
from ..study.base import AnyStudy
from .penalties import PENALTIES, SHRINKING, Shrunken, Strength, check_penalty
from .projection import Projection
from .second_step import check_second_step, fit_second_step
from .updatable import Updatable


class TailoredResults(RegressionResults, Updatable):
    """The coefficients of a tailored model, or of its update.

    Attributes
    ----------
    strength : Series
        That of a ridge or lasso penalty, at each horizon. It is empty without one.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> model = cf.TailoredModel("~ age", study, strategy=1, penalty="ridge", strength=0.1).fit()
    >>> model.strength.item()
    0.1
    """

    model: TailoredModel

    @property
    def strength(self) -> pd.Series:
        fitted = {h: s.value for h, s in self.model.strengths.items() if h in self._rule.fits}
        return pd.Series(fitted, dtype=float, name="strength")

    @property
    def _arguments(self) -> Mapping[str, object]:
        return self.model.arguments

    def _outlive_rows(self) -> dict[str, object]:
        return super()._outlive_rows() | {"strengths": self.model.strengths}


class TailoredModel(Projection[TailoredResults]):
    """A model of the outcome under a strategy, or of an effect, given a few predictors.

    Parameters
    ----------
    formula : str
        The predictors, as ``"y ~ x"`` or ``"~ x"``. They need not be all the confounders. A term
        such as ``offset(z)`` has its coefficient fixed at one.
    study : Study or LongStudy
    strategy : level, "natural" or Strategy
        ``"natural"`` is care as given.
    versus : level, "natural" or Strategy, optional
        A second strategy, to model the difference between the two. The link is then the identity.
    analysis : {"observational", "transport", "joint", "trial"}, optional
        It must be named when the study allows several.
    estimator : {"om", "ipw", "dr", "tmle", "unadjusted"}, optional
        By default ``"om"``. It is ``"dr"`` with learners, and for an event in time, where ``"om"``
        would rest on proportional hazards.
    target : str, optional
        The population in which the model should fit. By default the observational study's.
    link : {"identity", "logit", "log"}, optional
        By default the logit for a 0/1 outcome, the log for a count, and else the identity.
    learner : {"forest", "lasso", "ensemble"} or estimator, optional
        A learner of our own or a scikit-learn regressor to fit as the second step, in place of the
        linear model. It sees the formula's columns. The results predict, but have no coefficients
        or intervals.
    penalty : {"ridge", "lasso", "firth"}, optional
        Ridge and lasso shrink the standardized terms, by a strength that cross-validation chooses.
        They give no standard errors or intervals. Firth's penalty needs no tuning, and gives both.
    strength : float, optional
        A fixed strength for ridge or lasso, in place of tuning it.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}", f"randomized ~ {x}")
    >>> model = cf.TailoredModel("died ~ age", study, strategy=1, analysis="joint").fit()
    >>> bool(model.predict(data).between(0, 1).all())
    True
    """

    results_class = TailoredResults
    strengths: dict[float | None, Strength]  # that a fit has chosen, by horizon

    @strict
    def __init__(
        self,
        formula: str | Formula,
        study: AnyStudy,
        *,
        strategy: object,
        versus: object = None,
        analysis: str | None = None,
        estimator: str | None = None,
        target: str | None = None,
        link: str | None = None,
        learner: object = None,
        penalty: str | None = None,
        strength: float | None = None,
    ) -> None:
        prepared = self.accept(study)
        asked: dict[str, Any] = {"strategy": strategy, "versus": versus, "analysis": analysis}
        self.arguments = asked | {"estimator": estimator, "target": target, "link": link}
        self.penalty = None if penalty is None else check_option("penalty", penalty, PENALTIES)
        self.strength = None if strength is None else check_number("strength", strength)
        self.learner = None if learner is None else check_learner(learner, "learner")
        if isinstance(formula, Formula):  # from `on`, with the user's functions already found
            self.formula = formula
        else:
            self.read_formula(formula, prepared, treatment=False)
        in_time = prepared.outcomes[0].follow_up is not None
        estimator = estimator or ("dr" if prepared.settings.learners or in_time else "om")
        grid = Grid.asked(prepared, **asked, estimator=estimator, target=target, columns=self.needs)
        if grid.policies == [grid.versus]:
            raise CfstatsError(
                f"strategy= and versus= are both {grid.policies[0].label!r}, so the model would be "
                "of no difference. Change one."
            )
        if len(grid.policies) != 1:
            raise CfstatsError(
                "A TailoredModel takes one strategy, and at most one other in versus=."
            )
        if versus is not None and link not in (None, "identity"):
            raise CfstatsError(
                f"With versus=, the model is of a difference, which has no link={link!r}. Leave it "
                "out, or model a ratio with MarginalStructuralModel."
            )
        policies = grid.policies + ([] if grid.versus is None else [grid.versus])
        grid = self.lay(grid.single(policies, "TailoredModel"))
        default = prepared.outcomes[0].link if versus is None else IDENTITY
        self.set_up(policies, grid.prepared.sample.frame, link, default)
        self.lay(grid.gaining(gains_of(self.everyone, modifier=versus is not None), self.everyone))
        self.under = "under " + " versus ".join(map(self._in_words, policies))
        given = [strategy] if versus is None else [strategy, versus]
        if all(np.isscalar(each) for each in given):
            self.levels = [policy.label for policy in policies]
        if learner is not None:
            check_second_step(self, link)
        if offsets := len(self.formula.offsets):
            factors = self.specification.design.factors[-offsets:]
            self.fixed = plus(1.0 * factor.values(self.prepared.sample.frame) for factor in factors)
            self._check_offsets()
        check_penalty(self)
        if self.penalty in SHRINKING:
            self.no_bootstrap = f"a {penalty} penalty, whose bias no resample shows. Leave it out."

    @property
    def needs(self) -> Sequence[Hashable]:
        """The columns that a row must have."""
        return self.formula.columns

    def _in_words(self, policy: Policy) -> str:
        arms, label = self.prepared.sample.arms, policy.label
        if policy.as_given:
            return "care as given"
        if label in arms.levels:
            return marks.level(arms.name, label, f"{arms.name} = {label}")
        return "the strategy " + marks.strategy(label, f'"{label}"')

    def _check_offsets(self) -> None:
        exposure = self.prepared.settings.offset
        fixed = self.fixed if self.link is LOGIT else None
        if fixed is not None and len(np.unique(fixed)) > 2 and np.all((fixed > 0) & (fixed < 1)):
            warn(
                "The offset lies between 0 and 1, like a risk, but is added to the log odds. For "
                "a risk p, write offset(log(p / (1 - p)))."
            )
        for offset in self.formula.offsets if exposure else ():
            if exposure and not set(offset.columns).isdisjoint(exposure.columns):
                raise offset.refusal(
                    f"The study has offset={exposure.text!r} already, so the model would count "
                    "the exposure twice. Take offset() out of the formula."
                )

    def on(self, study: AnyStudy) -> TailoredModel:
        """The same model, unfitted and untuned, on another study of the same columns."""
        return TailoredModel(
            self.formula,
            study,
            learner=self.learner,
            penalty=self.penalty,
            strength=self.strength,
            **self.arguments,
        )

    def results(self, options: Options) -> Any:
        if self.learner is None:
            model = copy.copy(self)
            model.strengths = {}
            return Projection.results(model, options)
        return fit_second_step(self, options)

    def _coefficients(self, columns: Columns, row: Estimand[int]) -> list[Quantity]:
        if self.penalty in SHRINKING:
            return [np.full((1, 1), value) for value in Shrunken(self, columns, row).coefficients()]
        return super()._coefficients(columns, row)

    def blocks(self, columns: Columns, row: Estimand[int]) -> list[Block]:
        (value, mass), *second = (self.columns_of(columns, cell) for cell in row.cells)
        design = self.terms.matrix
        if not second:
            return [Block(design, value, mass, self.fixed)]
        weighted = row.cells[0].estimator in ("ipw", "unadjusted")
        if not weighted and self.grid.prepared.offset is None:
            return [Block(design, value - second[0][0], mass, self.fixed)]
        # Each arm has its own weights or person-time, so each is regressed on the terms before
        # they are compared. Against one mass, the effect would depend on Y's origin.
        other = Block(design, *second[0])
        reference = self.solve(columns, [other], ("reference", row.cells)).linear(design)
        value = value - mass * reference
        if self.penalty:  # these residuals add nothing to the fit, but tuning must see their noise
            share = columns.stack.total(mass) / columns.stack.total(other.mass)
            value = value - share * (other.value - other.mass * reference)
        return [Block(design, value, mass, self.fixed)]

    def describe(self, estimates: Estimates) -> Report:
        return self.report("Tailored model", "model", f"{self.under}, given")
