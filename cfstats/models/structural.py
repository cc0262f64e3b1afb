"""A marginal structural model of E[Y^a | V]: the tailored model's equation, summed over arms.

    sum over a of s_a sum of x(a, V) (c_a - m_a mean(x(a, V)' beta)) = 0

s_a is the arm's share of the rows when the weights are stabilized, and else one.
"""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from .. import marks
from ..design import Formula
from ..errors import CfstatsError, as_list, check_keywords, listing, strict
from ..estimators.cells import Cell, Estimand
from ..estimators.columns import Columns
from ..estimators.grid import Grid
from ..fits.terms import Terms
from ..inference.dual import Quantity
from ..inference.estimates import Estimates
from ..inference.regression import Block
from ..nuisance.augment import Gain, aliased, extend_pooled
from ..present.report import Report
from ..results.derived import without
from ..results.regression import RegressionResults
from ..sample.prepared import Prepared
from ..sample.strategy import Strategy, is_natural
from ..sample.targets import ANALYSES
from ..study import LongStudy
from ..study.base import AnyStudy
from .hazard_model import HazardModel
from .projection import Projection, model_formula

NAME = "MarginalStructuralModel"


class MarginalStructuralModel(Projection[RegressionResults]):
    """A model of the mean outcome under every arm, with the treatment among its terms.

    For a `LongStudy`'s ``Event()``, it is a weighted pooled logistic model of the hazard in each
    period, over every start, and its results have ``risks()``. The treatment is then the level
    that is kept, ``followup()`` counts the periods, and other columns are read at time zero.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ a"``, or ``"y ~ a * sex"`` for effect modification.
    study : Study or LongStudy
    strategy : list of levels, optional
        By default, every arm.
    analysis, target, link
        As in `TailoredModel`.
    estimator : {"ipw", "om", "dr", "tmle", "unadjusted"}, optional
        By default "ipw", or "dr" if the study has learners, with which "ipw" has no intervals.
    stabilize : bool, default True
        Whether each arm counts by its share of the rows. It matters only when the formula
        constrains the arms, as ``"y ~ a + sex"`` does. For a hazard, it is whether the weights are
        stabilized by the formula's columns, which must then be modelled correctly.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> cf.MarginalStructuralModel("died ~ surgery", study).fit().params.index.tolist()
    ['Intercept', 'surgery']
    """

    results_class = RegressionResults

    def __new__(cls, formula: str = "", study: AnyStudy | None = None, **options: Any) -> Any:
        """For an `Event()` outcome, the model is of its hazard."""
        if not isinstance(study, LongStudy) or not study.prepared.settings.outcome.is_event:
            return super().__new__(cls)
        known = inspect.signature(cls.__init__).parameters
        check_keywords(NAME, options, known)
        if options.pop("link", None) not in (None, "logit") or options.get("estimator") not in (
            *(None, "ipw", "iptw"),
        ):
            raise CfstatsError(
                f"For an Event() outcome, a {NAME} is a weighted logistic hazard, so it takes "
                'only estimator="ipw" and link="logit".'
            )
        stabilize = options.pop("stabilize", True)
        parsed, grid = _asked(formula, study.prepared.every_start, **options)
        return HazardModel(parsed, study, grid, stabilize)

    @strict
    def __init__(
        self,
        formula: str,
        study: AnyStudy,
        *,
        strategy: object = None,
        analysis: str | None = None,
        estimator: str | None = None,
        link: str | None = None,
        stabilize: bool = True,
        target: str | None = None,
    ) -> None:
        prepared = self.accept(study)
        self.formula, grid = _asked(formula, prepared, strategy, analysis, estimator, target)
        sample, self.stabilize = self.lay(grid).prepared.sample, stabilize
        self.set_up(grid.policies, sample.under(), link, prepared.outcomes[0].link)
        self.rows = [replace(r, labels=without(r.labels, ["strategy"])) for r in self.rows]
        frames = [sample.under(arm) for arm in range(len(sample.arms))]
        designs = self.terms.on(frames, grid.prepared.settings.treatment_columns)
        self.designs = [designs[arm] for policy in grid.policies for arm in policy.chances]
        dropped = aliased(self.terms, sample)
        if unknown := extend_pooled(self.terms, sample, designs, dropped)[1]:
            raise CfstatsError(
                f"The MarginalStructuralModel cannot estimate {listing(g.name for g in unknown)}: "
                f"a level has no row in one arm of {sample.arms.name!r}. Leave that level's rows "
                "out, or merge it with another."
            )
        if modifiers := [c for c in self.formula.columns if c != sample.arms.name]:
            names = self.everyone.design.names[int(self.everyone.design.has_intercept) :]
            under = zip(*(self.everyone.raw(frame) for frame in frames), strict=True)
            gains = [Gain(name, values) for name, values in zip(names, under, strict=True)]
            self.lay(grid.gaining(gains, Terms(Formula.of_columns(modifiers), sample.frame)))

    def blocks(self, columns: Columns, row: Estimand[int]) -> list[Block]:
        blocks = []
        for design, cell in zip(self.designs, row.cells, strict=True):
            (value, mass), share = self.columns_of(columns, cell), self._share(columns, cell)
            blocks.append(Block(design, share * value, share * mass))
        return blocks

    def _share(self, columns: Columns, cell: Cell) -> Quantity:
        if not self.stabilize or cell.estimator == "unadjusted":
            return 1.0
        sample, sources = self.grid.prepared.sample, ANALYSES[cell.analysis]
        return columns.stack.ratio(
            1.0 * sample.among(sources, tuple(cell.policy.chances)), 1.0 * sample.among(sources)
        )

    def describe(self, estimates: Estimates) -> Report:
        arms = f"by their shares of the {marks.PEOPLE}" if self.stabilize else "equally"
        title = "Marginal structural model"
        return self.report(title, title.lower(), "given", f", with arms counted {arms}")


def _asked(
    text: str,
    prepared: Prepared,
    strategy: object = None,
    analysis: str | None = None,
    estimator: str | None = None,
    target: str | None = None,
) -> tuple[Formula, Grid]:
    formula, arms = model_formula(text, prepared, NAME, treatment=True), prepared.sample.arms
    if not (treated := prepared.settings.treated_columns(formula)):
        raise CfstatsError(
            f"A marginal structural model needs the treatment, {arms.name!r}, among its terms. "
            "For one arm alone, use TailoredModel."
        )
    if summed := treated - {arms.name}:
        raise CfstatsError(
            f"In a {NAME}, {arms.name!r} is the level that is kept in every period, so "
            f"{listing(summed)} has no meaning. For time on treatment, write "
            f"{arms.name}:followup()."
        )
    levels = list(arms.levels) if strategy is None else as_list(strategy)
    if (
        any(isinstance(each, Strategy) or is_natural(each, arms) for each in levels)
        or not levels[1:]
    ):
        raise CfstatsError(
            f"A {NAME} compares two or more levels of {arms.name!r}. For a rule, a grace period or "
            "one strategy alone, use TreatmentEffect or TailoredModel."
        )
    grid = Grid.asked(
        prepared,
        strategy=strategy,
        analysis=analysis,
        estimator=estimator or ("dr" if prepared.settings.learners else "ipw"),
        target=target,
        columns=[c for c in formula.columns if c != arms.name],
    )
    return formula, grid.single(grid.policies, NAME)
