"""Treatment effects. With theta_s = sum(c) / sum(m) the mean outcome under strategy s:

    difference   theta_1 - theta_0
    ratio        theta_1 / theta_0
    odds_ratio   odds(theta_1) / odds(theta_0)

A restricted mean is the mean of the time free of the event. A rate is the events under s over the
person-time under s, and the mean of such a count is that rate times the target's mean exposure.

The mass m and the value c of each estimator are in `cfstats/estimators/equations.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import CfstatsError, as_list, check_option, strict
from ..estimators.cells import Cell, Estimand
from ..estimators.columns import Columns
from ..estimators.grid import Grid
from ..estimators.measures import MEASURE_ALIASES, MEASURES, Measure, contrasted
from ..estimators.one_cluster import with_permutations
from ..inference.contrasts import ratio
from ..inference.dual import Quantity, column_of, plus
from ..inference.estimates import Estimates
from ..inference.run import Found, Options
from ..present.report import Report
from ..results.effects import EffectResults
from ..sample.outcome import Outcome
from ..sample.strategy import Policy
from ..study import Study
from .on_grid import GridModel


class TreatmentEffect(GridModel[EffectResults]):
    """Mean outcomes under treatment strategies, and their contrasts.

    Parameters
    ----------
    study : Study
    measure : str or list of str, default "difference"
        ``"mean"`` (a row for each strategy), ``"difference"``, ``"ratio"`` or ``"odds_ratio"``;
        ``"rmst"`` or ``"rmst_difference"`` for a censored outcome; ``"rate"`` or
        ``"rate_difference"`` for a count with an offset.
    strategy : level, Strategy or list, optional
        By default, every arm.
    versus : level or Strategy, optional
        What contrasts are against. By default, the untreated arm, or the first of several.
    analysis : str or list of str, optional
        ``"observational"``, ``"transport"``, ``"joint"`` or ``"trial"``. By default the first
        three, as far as the data allow.
    estimator : str or list of str, optional
        ``"om"``, ``"ipw"``, ``"dr"``, ``"tmle"`` or ``"unadjusted"``. By default the first
        three, or ``"dr"`` alone with learners.
    target : str, optional
        ``"observational"`` (the default), ``"all"``, ``"trial"``, ``"treated"``, ``"untreated"``
        or ``"overlap"``. A single-arm trial describes its own patients by default. A trial that
        borrows controls is ``analysis="joint", target="trial"``.
    by : str, optional
        A column: one estimate for each subgroup.
    normalize : bool, default True
        Whether ``"ipw"`` divides by the sum of its weights, or by the size of the target.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> cohort = cf.datasets.coronary().query("randomized == 0")
    >>> study = cf.Study(cohort, f"died ~ {x}", f"surgery ~ {x}")
    >>> cf.TreatmentEffect(study).fit().params.round(2).tolist()
    [-0.06, -0.06, -0.06]
    """

    results_class = EffectResults
    rows: Sequence[Estimand[str]]

    @strict
    def __init__(
        self,
        study: Study,
        *,
        measure: str | Sequence[str] | None = "difference",
        strategy: object = None,
        versus: object = None,
        analysis: str | Sequence[str] | None = None,
        estimator: str | Sequence[str] | None = None,
        target: str | None = None,
        by: str | None = None,
        normalize: bool = True,
    ) -> None:
        prepared = self.accept(study)
        given = as_list("difference" if measure is None else measure)
        names = as_list(
            [check_option("measure", name, MEASURES, MEASURE_ALIASES) for name in given]
        )
        grid = Grid.asked(
            prepared,
            strategy=strategy,
            versus=prepared.sample.arms.levels[0] if versus is None else versus,
            analysis=analysis,
            estimator=estimator,
            target=target,
            by=by,
            normalize=normalize,
        )
        self.lay(grid)
        compared = any(MEASURES[name].contrast for name in names)
        self.rows = [
            Estimand(
                {"measure": name} | labels, MEASURES[name].scale(cells[0].outcome), cells, name
            )
            for name in names
            for labels, cells in grid.cells(
                self._strategies(MEASURES[name], compared or versus is not None),
                self._outcomes(name),
            )
        ]

    def _strategies(self, measure: Measure, with_reference: bool) -> list[list[Policy]]:
        policies, reference = self.grid.policies, self.grid.versus
        assert reference is not None
        if measure.contrast is None:
            lacking = with_reference and reference not in policies
            return [[policy] for policy in [reference] * lacking + policies]
        if policies == [reference]:
            raise CfstatsError(
                f"strategy={reference.label!r} would be compared with itself. Name another "
                "strategy, or what to compare it with in versus=."
            )
        return [[policy, reference] for policy in policies if policy is not reference]

    def _outcomes(self, name: str) -> list[Outcome]:
        prepared, of = self.grid.prepared, MEASURES[name].of
        if name == "odds_ratio" and not prepared.outcomes[0].binary:
            raise CfstatsError('measure="odds_ratio" needs a 0/1 outcome. Use "ratio" for means.')
        if of == "time" and prepared.settings.horizon is None:
            raise CfstatsError(
                f"measure={name!r} needs a Surv(time, event) outcome and a horizon=."
            )
        if of == "rate" and prepared.offset is None:
            raise CfstatsError(f"measure={name!r} needs a count outcome with an offset=.")
        return [o.restricted_time if of == "time" else o for o in prepared.outcomes]

    def estimates(self, options: Options) -> Found:
        estimates, ledger = super().estimates(options)
        cells, differences = (
            [r.cells for r in self.rows],
            [r.what == "difference" for r in self.rows],
        )
        estimates, said = with_permutations(self.prepared, estimates, cells, differences)
        return estimates, ledger | said

    def estimate_rows(self, options: Options) -> Found:
        """Each mean is estimated once, and every contrast is a function of two of those."""
        means: dict[tuple[Cell, str], int] = {}
        wanted = [
            (
                row.what,
                [means.setdefault((c, MEASURES[row.what].of), len(means)) for c in row.cells],
            )
            for row in self.rows
        ]
        rows = [Estimand({}, cell.outcome.scale, (cell,), of) for cell, of in means]
        found, ledger = GridModel.estimate_rows(self.with_rows(rows), options)
        return contrasted(found, [cell for cell, _ in means], wanted), ledger

    def estimate_row(self, columns: Columns, row: Estimand[str]) -> Quantity:
        (cell,), stack = row.cells, columns.stack
        if self.grid.prepared.offset is None:
            return columns.mean(cell)
        events = plus(piece.value for piece in columns.pieces(cell))
        rate = stack.ratio(events, plus(columns.exposures(cell)))
        exposure = 1.0 if row.what == "rate" else columns.mean_exposure(cell)
        return stack.sized(rate * exposure, lambda: columns.size(cell) / column_of(exposure)[0])

    def describe(self, estimates: Estimates) -> Report:
        prepared, measures = self.grid.prepared, [MEASURES[row.what] for row in self.rows]
        outcome, treatment = prepared.outcomes[0], prepared.sample.arms.name
        name = outcome.name
        by = "" if outcome.horizon is None else " by the horizon"
        means = {
            "outcome": f"risk of {name}{by}" if outcome.binary else f"mean of {name}",
            "time": f"mean time free of {name} up to the horizon",
            "rate": f"rate of {name}",
        }
        rates = {"outcome": "rate"} if prepared.offset is not None else {}
        kinds = [rates.get(m.of, m.of) if m.contrast is ratio else m.of for m in measures]
        what = " and the ".join(as_list([means[kind] for kind in kinds]))
        compared = any(measure.contrast for measure in measures)
        return Report(
            f"Effect of {treatment} on {name}",
            f"The {what} had everyone followed each strategy for {treatment}"
            + ", compared between strategies" * compared,
            prepared.sample.count,
        )
