"""The difference-in-differences model: its arguments, its fit and its words."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...data.frames import admit, check_column
from ...design import Formula
from ...errors import CfstatsError, check_option, plural, strict
from ...estimators.cells import Estimand
from ...estimators.equations import ESTIMATOR_ALIASES
from ...inference.estimates import Estimates
from ...inference.intervals import DIFFERENCE
from ...inference.run import Found, Options
from ...ledger import Ledger
from ...present.report import Report
from ...sample.wording import said
from ..base import Model
from .blocks import Blocks
from .borrowed import Borrowed
from .comparisons import Plan, cell_name
from .effects import GroupTime
from .panel import Layout, Panel
from .results import DiDResults
from .twfe import FixedEffects
from .uncertainty import Effects, estimate

METHODS = {
    "om": "an outcome model",
    "ipw": "normalized inverse probability weights",
    "dr": "the doubly robust estimator of Sant'Anna and Zhao (2020)",
    "twfe": "a linear regression with two-way fixed effects",
}
CONTROLS = {"never": "never treated", "not_yet": "not yet treated"}
BORROWED = (
    "sandwich with a correction for leverage, in which small groups borrow the other groups' "
    "covariance over time"
)


class DiD(Model[DiDResults]):
    """Difference-in-differences, for one treatment date or for staggered adoption.

    Only the default errors give intervals when a cohort has fewer than 10 units or clusters. Those
    of ``cov_type="HC0"`` are as in R's did.

    Parameters
    ----------
    formula : str
        ``"y ~ 1"``, or ``"y ~ x"`` if trends are parallel only given x. A covariate that changes
        within a unit is taken from the earlier period of each comparison.
    data : DataFrame
        pandas or polars, with a row for each unit and period.
    unit : str, optional
        The column that identifies a unit. Without it the rows are repeated cross-sections.
    time : str
        The column of periods: numbers, dates or an ordered categorical, at any spacing.
    first_treated : str
        The column with each unit's first treated period, or a time inside it; missing or 0 for
        never.
    control : {"never", "not_yet"}
        Compare each cohort with the never treated, or with all who are not yet treated.
    estimator : {"dr", "om", "ipw", "twfe"}
        The first three are Callaway and Sant'Anna's, and agree when there are no covariates.
        "twfe" is the regression with unit and period effects, which gives one row.
    cluster : str, optional
        The column of independent groups of units. By default, each unit is independent.
    weights : str, optional
        The column of sampling weights.

    Examples
    --------
    >>> import cfstats as cf, numpy as np, pandas as pd
    >>> data = pd.DataFrame([(i, t) for i in range(300) for t in (1, 2, 3)], columns=["id", "year"])
    >>> data["first"] = np.array([0, 2, 3])[data.id % 3]
    >>> treated = data["first"].between(1, data.year)
    >>> data["y"] = data.year + 2 * treated + np.random.default_rng(1).normal(size=900)
    >>> results = cf.DiD("y ~ 1", data, unit="id", time="year", first_treated="first").fit()
    >>> results.params.index.tolist()
    ['ATT(2,2)', 'ATT(2,3)', 'ATT(3,2)', 'ATT(3,3)']
    >>> round(results.aggregate("simple").params["overall"])
    2
    """

    results_class = DiDResults

    @strict
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        unit: str | None = None,
        time: str,
        first_treated: str,
        control: str = "never",
        estimator: str = "dr",
        cluster: str | None = None,
        weights: str | None = None,
    ) -> None:
        self.control = check_option("control", control, CONTROLS)
        self.estimator = check_option("estimator", estimator, METHODS, ESTIMATOR_ALIASES)
        twfe, frame = self.estimator == "twfe", admit(data)
        if twfe and self.control != "never":
            raise CfstatsError(
                'estimator="twfe" cannot honour control="not_yet": the regression uses every unit '
                'as a control. Leave control= out, or use estimator="dr".'
            )
        names = Layout(unit, time, first_treated, cluster, weights)
        for role, name in vars(names).items():
            if name is not None or role in ("time", "first_treated"):
                check_column(frame, name, role)
        self.formula = Formula(formula, frame)
        if len(self.formula.response) != 1 or () not in self.formula.terms:
            raise CfstatsError(
                f"The formula {formula!r} must have one numeric or 0/1 outcome and an intercept, "
                "as in 'y ~ 1' or 'y ~ x'. DiD does not take Surv()."
            )
        self.panel = Panel(self.formula, frame, names, by_cohort=not twfe)
        self.blocks = Blocks(self.panel)
        self.plan = None if twfe else Plan(self.panel, self.control)
        self.records, terms = self.panel.records, ["overall"]
        self.effects: Effects
        if self.plan is None:
            self.effects = regression = FixedEffects(self.panel)
            self._notes = self.panel.notes | regression.notes
        else:
            self.effects = GroupTime(self.panel, self.plan, self.estimator)
            self._notes = self.panel.notes | self.plan.notes
            terms = [cell_name(self.panel, *cell) for cell in self.plan.cells]
        self.rows = [Estimand({"term": term}, DIFFERENCE, (), None) for term in terms]

    @property
    def ledger(self) -> Ledger:
        return self._notes

    def estimates(self, options: Options) -> Found:
        """The effects. This copy of the model keeps them as `fitted`, with the cohorts' shares."""
        self.fitted, ledger = estimate(self.blocks, self.effects, options)
        return self.fitted.take(np.arange(len(self.rows))), ledger

    def describe(self, estimates: Estimates) -> Report:
        title, estimand = "Difference-in-differences: two-way fixed effects", self.estimand
        if self.plan is not None:
            title = "Difference-in-differences: effects by cohort and period"
            estimand += (
                " ATT(g,t) is for the cohort first treated in g, at time t; before g it is a "
                "placebo effect."
            )
        return Report(
            title,
            estimand,
            self.panel.nobs,
            assumptions=self._assumptions(),
            method=self._method(),
            errors=BORROWED if isinstance(estimates, Borrowed) else None,
            question=f"{self.formula.left}, {self.control}, {self.estimator}",
        )

    @property
    def estimand(self) -> str:
        """What is estimated, and from what."""
        panel = self.panel
        source = "repeated cross-sections"
        if panel.names.unit is not None:
            source = plural(int(np.count_nonzero(np.bincount(panel.unit))), "unit")
        controls = "" if self.plan is None else f", against those {CONTROLS[self.control]}"
        return (
            f"The average effect of treatment on {said(self.formula.response[0])} among the "
            f"treated{controls}, from {source} over "
            f"{plural(len(panel.timeline.labels), 'period')}."
        )

    def _assumptions(self) -> tuple[str, ...]:
        given = "" if self.panel.terms is None else f", given {self.formula.said()}"
        sentences = [
            "Without treatment, the mean outcomes of the treated and of their controls would "
            f"have followed parallel trends{given}.",
            "Treatment has no effect before it starts or on other units, and is never withdrawn.",
        ]
        if self.panel.names.unit is None:
            sentences.append("Each cohort's composition is the same in every period.")
        if self.panel.filled:
            sentences.append(
                "Missing a period may depend on a unit's level and on its average gain, but not "
                "on how its outcome departs from them."
            )
        if self.plan is None and len(self.panel.cohorts) > 1:
            sentences.append("The effect is the same in every cohort and period.")
        return tuple(sentences)

    def _method(self) -> tuple[str, ...]:
        panel, names = self.panel, self.panel.names
        how = "differences of means" if panel.terms is None else METHODS[self.estimator]
        sentences = [
            f"The effect was estimated by {METHODS['twfe']}."
            if self.plan is None
            else "Effects were estimated for each cohort and period (Callaway and Sant'Anna 2021), "
            f"with a varying base period, by {how}."
        ]
        if panel.varying:
            sentences.append("Covariates were taken from the earlier period of each comparison.")
        if panel.filled:
            sentences.append(
                "Missed periods were filled in by a regression on each unit's level and gain, and "
                "each cohort's period effects."
            )
        if names.weights is not None:
            sentences.append(f"Sampling weights were {names.weights}.")
        if (independent := names.unit if names.cluster is None else names.cluster) is not None:
            sentences.append(f"Standard errors allow for dependence within {independent}.")
        return tuple(sentences)
