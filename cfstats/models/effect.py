"""Treatment effects. With theta_s = sum(c) / sum(m) the mean outcome under strategy s:

    difference   theta_1 - theta_0
    ratio        theta_1 / theta_0
    odds_ratio   odds(theta_1) / odds(theta_0)

A restricted mean is the mean of the time free of the event. A rate is the events under s over the
person-time under s, and the mean of such a count is that rate times the target's mean exposure.

The mass m and the value c of each estimator are in `cfstats/estimators/equations.py`. Beside it,
survival.py gives their columns for a time to event, and hazard_ratio.py the hazard ratio.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from .. import marks
from ..errors import CfstatsError, listing, strict
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..estimators.equations import ESTIMATORS
from ..estimators.grid import IN_TIME, ON_A_GRID, Grid, listed_variables
from ..estimators.hazard_ratio import hazards_of
from ..estimators.measures import (
    MEASURES,
    Measure,
    measure_names,
    measured,
    outcomes_of,
)
from ..estimators.one_cluster import with_permutations
from ..inference.contrasts import ratio
from ..inference.dual import Quantity, column_of, plus
from ..inference.estimates import Estimates
from ..inference.run import Found, Options
from ..ledger import Ledger, Note
from ..present.report import Report
from ..results.effects import EffectResults
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from ..study.base import AnyStudy
from .on_grid import GridModel


class TreatmentEffect(GridModel[EffectResults]):
    """Mean outcomes under treatment strategies, and their contrasts.

    Parameters
    ----------
    study : Study or LongStudy
    measure : str or list of str, default "difference"
        ``"mean"`` (a row for each strategy), ``"difference"``, ``"ratio"`` or ``"odds_ratio"``;
        ``"hazard_ratio"``, ``"rmst"`` or ``"rmst_difference"`` for a censored outcome; ``"rate"``
        or ``"rate_difference"`` for a count with an offset.
    strategy : level, "natural", Strategy or list, optional
        By default, every arm. In a `LongStudy` a level is kept in every period. ``"natural"``
        leaves treatment as it was given in the target population.
    versus : level, "natural" or Strategy, optional
        What contrasts are against. By default, the untreated arm, or the first of several.
    analysis : str or list of str, optional
        ``"observational"``, ``"transport"``, ``"joint"`` or ``"trial"``. By default the first
        three, as far as the data allow.
    estimator : str or list of str, optional
        ``"om"``, ``"ipw"``, ``"dr"``, ``"tmle"`` or ``"unadjusted"``. By default the first
        three, or ``"dr"`` alone with learners. A hazard ratio takes ``"ipw"``, its default, or
        ``"unadjusted"``. Delayed entry takes neither ``"dr"`` nor ``"tmle"``.
    target : str, optional
        ``"observational"`` (the default), ``"all"``, ``"trial"``, ``"treated"``, ``"untreated"``
        or ``"overlap"``. A single-arm trial describes its own patients by default. A trial that
        borrows controls is ``analysis="joint", target="trial"``.
    by : str or list of str, optional
        A column, or an expression such as ``"age >= 65"``: one estimate for each subgroup. With a
        list, each variable has the estimates that it has alone, under the label ``variable``.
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
    honours = ON_A_GRID | IN_TIME
    rows: Sequence[Estimand[str]]

    @strict
    def __init__(
        self,
        study: AnyStudy,
        *,
        measure: str | Sequence[str] | None = "difference",
        strategy: object = None,
        versus: object = None,
        analysis: str | Sequence[str] | None = None,
        estimator: str | Sequence[str] | None = None,
        target: str | None = None,
        by: str | Sequence[str] | None = None,
        normalize: bool = True,
    ) -> None:
        prepared = self.accept(study)
        names = measure_names(measure)
        asked = partial(
            Grid.asked,
            prepared,
            strategy=strategy,
            versus=prepared.sample.arms.levels[0] if versus is None else versus,
            analysis=analysis,
            estimator=estimator,
            target=target,
            normalize=normalize,
        )

        def within(variable: Any, listed: bool = False) -> Any:
            model, grid = copy.copy(self), asked(by=variable, listed=listed)
            model.ask(grid, names, estimator is None, versus is not None)
            return model

        parts = [within(variable, True) for variable in listed_variables(by, prepared)]
        overall = None if by is None else within(None)
        vars(self).update(vars(overall if parts else within(by)), overall=overall)
        if parts:
            self._check_horizons(parts)
            self.divide(parts)

    def _check_horizons(self, parts: Sequence[Self]) -> None:
        """Refuse a default horizon that moves with the rows that lack a variable."""
        if all(row.what == "hazard_ratio" for row in self.rows):
            return
        for part in parts:
            if part.prepared.outcomes[0].horizon != self.prepared.outcomes[0].horizon:
                raise CfstatsError(
                    f"The rows that have {part.grid.by!r} are followed for a different time from "
                    "the rest, so the subgroups would not share a horizon. Give the Study a "
                    "horizon=."
                )

    def ask(
        self,
        grid: Grid,
        names: Sequence[str],
        by_default: bool,
        with_reference: bool,
        outcomes: Sequence[Outcome] = (),
    ) -> None:
        """List the rows of some measures, by default at the study's own horizons."""
        self.lay(grid)
        compared = any(MEASURES[name].contrast for name in names)
        self.rows = [
            Estimand(
                {"measure": name} | labels, MEASURES[name].scale(cells[0].outcome), cells, name
            )
            for name, estimators in self._estimators(names, by_default).items()
            for labels, cells in replace(grid, estimators=estimators).cells(
                self._strategies(MEASURES[name], compared or with_reference),
                outcomes_of(grid.prepared, name, outcomes),
            )
        ]

    def _estimators(self, names: Sequence[str], by_default: bool) -> dict[str, list[str]]:
        """Those of each measure. Every one that was named must serve some measure."""
        asked, prepared = self.grid.estimators, self.prepared
        follow_up = prepared.outcomes[0].follow_up
        if follow_up is not None and follow_up.entry is not None:
            if robust := [name for name in asked if len(ESTIMATORS[name].uses) == 2]:
                raise CfstatsError(
                    f"estimator={robust[0]!r} cannot use delayed entry: it is not doubly robust "
                    'without a model for entry. Use "om" or "ipw".'
                )
            if prepared.settings.learners:
                raise CfstatsError(
                    "Machine learning (learners=) cannot use delayed entry. Leave it out."
                )
        weighting = (
            ["ipw"] if by_default else [e for e in asked if "outcome" not in ESTIMATORS[e].uses]
        )
        found = {name: weighting if MEASURES[name].of == "hazard" else asked for name in names}
        unused = [
            e for e in asked if not by_default and not any(e in own for own in found.values())
        ]
        if unused or not all(found.values()):
            raise CfstatsError(
                f'measure="hazard_ratio" has no estimator {listing(unused or asked)}. It takes '
                '"ipw" or "unadjusted". With other measures, add one of those to the list.'
            )
        return found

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

    def estimates(self, options: Options) -> Found:
        estimates, ledger = super().estimates(options)
        if self.variables:
            return estimates, ledger
        cells, differences = (
            [r.cells for r in self.rows],
            [r.what == "difference" for r in self.rows],
        )
        estimates, said = with_permutations(self.prepared, estimates, cells, differences)
        return estimates, ledger | said

    def estimate_rows(self, options: Options) -> Found:
        """Each mean is estimated once, and every contrast is a function of two of those."""
        return measured(
            self.rows,
            self.fitted,
            lambda means: GridModel.estimate_rows(self.with_rows(means), options),
            may_fall=lambda cell: "outcome" in cell.uses,
        )

    def estimate_row(self, columns: Columns, row: Estimand[str]) -> Quantity:
        (cell,), stack = row.cells, columns.stack
        if row.what in ("hazard", "trend"):
            grid = self.grid
            policies = [
                p
                for p in dict.fromkeys([grid.versus, *grid.policies])
                if p and not grid.obstacle(cell.analysis, [p])
            ]
            hazards = hazards_of(columns, cell, policies)
            return (hazards.rate if row.what == "hazard" else hazards.trend)(cell.policy)
        if self.grid.prepared.offset is None:
            return columns.mean_once(cell)
        events = plus(piece.value for piece in columns.pieces(cell))
        rate = stack.ratio(events, plus(columns.exposures(cell)))
        exposure = 1.0 if row.what == "rate" else columns.mean_exposure(cell)
        return stack.sized(rate * exposure, lambda: columns.size(cell) / column_of(exposure)[0])

    def describe(self, estimates: Estimates) -> Report:
        prepared, measures = self.grid.prepared, [MEASURES[row.what] for row in self.rows]
        scope = self.scope
        name, treatment = scope.outcome, scope.treatment
        rates = {"outcome": "rate"} if prepared.offset is not None else {}
        kinds = [rates.get(m.of, m.of) if m.contrast is ratio else m.of for m in measures]
        what = scope.means(kinds)
        compared = any(measure.contrast for measure in measures)
        return Report(
            f"Effect of {treatment} on {name}",
            f"The {what} {scope.under(f'each strategy for {treatment}')}"
            + " throughout follow-up" * prepared.settings.is_long
            + marks.advice(", compared between strategies") * compared,
            prepared.sample.nobs,
            Ledger(_on_time(prepared, set(kinds))),
        )


def _on_time(prepared: Prepared, kinds: set[str]) -> Iterator[Note]:
    """What the means of these `kinds` say of a time to event."""
    if (follow_up := prepared.outcomes[0].follow_up) is None:
        return
    if "hazard" in kinds:
        yield Note(
            "The hazard ratio came from a Cox model on the strategy alone (Cox 1972), with Efron's "
            "ties. Any weights for censoring were stabilized.",
            "step",
            topic=("hazard ratio",),
        )
    if kinds != {"hazard"} and prepared.settings.horizon is None:
        yield Note(
            f"{marks.NO_HORIZON} was given, so risks are by {marks.time(follow_up.horizons[0])}, "
            "about the last time at which every arm is well followed.",
            topic=("horizon",),
        )
