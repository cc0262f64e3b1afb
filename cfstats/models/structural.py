"""A marginal structural model of E[Y^a | V]: the tailored model's equation, summed over arms.

    sum over a of s_a sum of x(a, V) (c_a - m_a mean(x(a, V)' beta)) = 0

s_a is the arm's share of the rows when the weights are stabilized, and else one.
"""

from __future__ import annotations

from dataclasses import replace

from ..design import Formula
from ..errors import CfstatsError, listing, strict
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
from ..sample.targets import ANALYSES
from ..study import Study
from .projection import Projection


class MarginalStructuralModel(Projection[RegressionResults]):
    """A model of the mean outcome under every arm, with the treatment among its terms.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ a"``, or ``"y ~ a * sex"`` for effect modification.
    study : Study
    analysis, target, link
        As in `TailoredModel`.
    estimator : {"ipw", "om", "dr", "tmle", "unadjusted"}, optional
        By default "ipw", or "dr" if the study has learners, with which "ipw" has no intervals.
    stabilize : bool, default True
        Whether each arm counts by its share of the rows. It matters only when the formula
        constrains the arms, as ``"y ~ a + sex"`` does.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> cf.MarginalStructuralModel("died ~ surgery", study).fit().params.index.tolist()
    ['Intercept', 'surgery']
    """

    results_class = RegressionResults

    @strict
    def __init__(
        self,
        formula: str,
        study: Study,
        *,
        analysis: str | None = None,
        estimator: str | None = None,
        link: str | None = None,
        stabilize: bool = True,
        target: str | None = None,
    ) -> None:
        prepared = self.accept(study)
        self.read_formula(formula, prepared, treatment=True)
        if not prepared.mentions_treatment(self.formula):
            raise CfstatsError(
                f"A marginal structural model needs the treatment, {prepared.sample.arms.name!r}, "
                "among its terms. For one arm alone, use TailoredModel."
            )
        modifiers = [c for c in self.formula.columns if c != prepared.sample.arms.name]
        grid = Grid.asked(
            prepared,
            analysis=analysis,
            estimator=estimator or ("dr" if prepared.settings.learners else "ipw"),
            target=target,
            columns=modifiers,
        )
        grid = self.lay(grid.single(grid.policies, "MarginalStructuralModel"))
        sample, self.stabilize = grid.prepared.sample, stabilize
        self.set_up(grid.policies, sample.under(), link, prepared.outcomes[0].link)
        self.rows = [replace(r, labels=without(r.labels, ["strategy"])) for r in self.rows]
        frames = [sample.under(arm) for arm in range(len(sample.arms))]
        self.designs = self.terms.on(frames, grid.prepared.settings.treatment_columns)
        dropped = aliased(self.terms, sample)
        if unknown := extend_pooled(self.terms, sample, self.designs, dropped)[1]:
            raise CfstatsError(
                f"The MarginalStructuralModel cannot estimate {listing(g.name for g in unknown)}: "
                f"a level has no row in one arm of {sample.arms.name!r}. Leave that level's rows "
                "out, or merge it with another."
            )
        if modifiers:
            names = self.everyone.design.names[int(self.everyone.design.has_intercept) :]
            under = zip(*(self.everyone.raw(frame) for frame in frames), strict=True)
            gains = [Gain(name, values) for name, values in zip(names, under, strict=True)]
            self.lay(grid.gaining(gains, Terms(Formula.of_columns(modifiers), sample.frame)))

    def blocks(self, columns: Columns, row: Estimand[int]) -> list[Block]:
        blocks = []
        for arm, cell in enumerate(row.cells):
            (value, mass), share = self.columns_of(columns, cell), self._share(columns, cell, arm)
            blocks.append(Block(self.designs[arm], share * value, share * mass))
        return blocks

    def _share(self, columns: Columns, cell: Cell, arm: int) -> Quantity:
        if not self.stabilize or cell.estimator == "unadjusted":
            return 1.0
        sample, sources = self.grid.prepared.sample, ANALYSES[cell.analysis]
        return columns.stack.ratio(1.0 * sample.among(sources, (arm,)), 1.0 * sample.among(sources))

    def describe(self, estimates: Estimates) -> Report:
        arms = "by their shares of the rows" if self.stabilize else "equally"
        title = "Marginal structural model"
        return self.report(title, title.lower(), "given", f", with arms counted {arms}")
