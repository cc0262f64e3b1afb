"""The marginal structural model of an event under sustained strategies: a pooled logistic hazard.

    sum over starts, levels a and periods k of W_k x(a, k, V) (Y_k - expit(x(a, k, V)' beta)) = 0

V is read at time zero, and W_k is zero once a person departs from the level. Its risks are the
cumulative incidence that the hazards imply for each start, averaged over the target's starts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..design import Formula
from ..errors import NotOffered, plural, strict
from ..estimators.cells import Cell, Estimand
from ..estimators.columns import Columns
from ..estimators.equations import ESTIMATORS
from ..estimators.grid import Grid
from ..estimators.measures import measure_names
from ..estimators.scope import Scope
from ..estimators.sustained.columns import SustainedColumns
from ..estimators.sustained.support import Support, followers_of
from ..estimators.sustained.weights import PathWeights
from ..fits.terms import Terms
from ..inference.dual import Quantity, plus
from ..inference.estimates import Estimates
from ..inference.influence import Dense, Influence, collapsed
from ..inference.intervals import DIFFERENCE
from ..inference.inversions import FEW
from ..inference.linear.matrix import EVERY_ROW, Matrix
from ..inference.linear.sparse import batches
from ..inference.links import LOGIT
from ..inference.regression import Block, Fit, regress
from ..inference.stack import Stack
from ..inference.through import Placed, assemble, gather
from ..ledger import FitRecord, Ledger, Note
from ..memo import Memo
from ..present.coefficients import coefficients_of
from ..present.report import Ratios, Report
from ..results import Results
from ..results.derived import without
from ..results.effects import EffectResults
from ..sample.long.prepared import LongPrepared
from ..sample.long.regime import Regime
from ..sample.settings import as_horizons
from ..sample.targets import ANALYSES
from ..study.base import AnyStudy
from .effect import TreatmentEffect
from .on_grid import GridModel

FOLLOWUP = "followup()"
AT_ONCE = 100_000  # rows of a design
OF_HAZARDS = Ratios(
    "Hazard odds ratio",
    "A ratio of the odds of the event in one period is close to a hazard ratio, if the event is "
    "rare in each period.",
)
BY_HAZARDS = replace(
    ESTIMATORS["ipw"],
    method="a pooled logistic model of the hazard, with inverse probability weights (Robins et "
    "al. 2000)",
    subject="the structural model, besides a correct formula of its own,",
)


class HazardResults(Results):
    """The log odds of a structural model's hazard, from which `risks` follow.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.LongStudy(
    ...     cf.datasets.sustained(), "Event(event) ~ 1", "treated ~ marker + age",
    ...     unit="id", time="period", cause=1, horizon=4,
    ...     eligible="cumulative(lag(treated)) == 0", starts="every",
    ... )
    >>> model = cf.MarginalStructuralModel("~ treated + followup() + marker + age", study).fit()
    >>> model.risks().summary_frame()["horizon"].tolist()
    [1, 2, 3, 4, 1, 2, 3, 4]
    """

    model: HazardModel

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name in ("predict", "get_prediction", "equation", "risk_table", "save", "update"):
                raise NotOffered(
                    f"A structural model of an Event() is of the hazard, so it has no {name}(). "
                    "Use risks(), or for a person's risk a TailoredModel."
                )
            return object.__getattribute__(self, name)

    @strict
    def risks(
        self, measure: str | Sequence[str] = "mean", horizon: int | Sequence[int] | None = None
    ) -> EffectResults:
        """The risk under each level, averaged over the starts, with errors as in this fit.

        Parameters
        ----------
        measure : str or list of str, default "mean"
            As in `TreatmentEffect`. Contrasts are against the first level.
        horizon : int or list of int, optional
            By default, every period up to the study's last horizon.

        Returns
        -------
        EffectResults
        """
        risks = ModelledRisks(self.model, measure, horizon)
        return risks.results(self.model.options).announce(self.report.ledger)


class HazardModel(GridModel[HazardResults]):
    """What `MarginalStructuralModel` is for an `Event()` outcome."""

    results_class = HazardResults
    prepared: LongPrepared
    rows: Sequence[Estimand[int]]

    def __init__(self, formula: Formula, study: AnyStudy, grid: Grid, stabilize: bool) -> None:
        self.accept(study)
        # Its own copies, since the number of effective followers is that of its own weights.
        regimes = [replace(p, memo=Memo()) for p in grid.policies if isinstance(p, Regime)]
        self.lay(grid := replace(grid, policies=list(regimes), versus=regimes[0]))
        self.formula, self.stabilize, periods = formula, stabilize, self.prepared.periods
        sources = ANALYSES[grid.analyses[0]]
        followed = periods.seen & np.isin(periods.source, sources)
        self.levels = [np.flatnonzero(followed & (regime.kept > 0)) for regime in regimes]
        self.used, self._fits = np.concatenate(self.levels), Memo()
        self.terms = Terms(
            formula, self._frame(periods.start[self.used], None, periods.layers.period[self.used])
        )
        self.competes = ~periods.free[self.used] & (periods.y[self.used] == 0)
        ((labels, self.last),) = grid.cells([regimes], self.prepared.outcomes[-1:])
        (first,) = self.prepared.outcomes[0].at([1])  # the model does not need later followers
        cells = tuple(replace(cell, outcome=first) for cell in self.last)
        labels = without(labels, ["strategy", "horizon"])
        self.rows = [
            Estimand({"term": name} | labels, DIFFERENCE, cells, position)
            for position, name in enumerate(self.terms.names)
        ]

    def _frame(
        self, starts: np.ndarray | slice, arm: int | None, period: np.ndarray | int
    ) -> pd.DataFrame:
        frame = self.prepared.sample.under(arm)[[c for c in self.formula.columns if c != FOLLOWUP]]
        return frame.iloc[starts].reset_index(drop=True).assign(**{FOLLOWUP: period})

    @property
    def scope(self) -> Scope:
        return replace(super().scope, horizons=(), estimators=(BY_HAZARDS,), normalize=False)

    def paths(self, columns: Columns, cell: Cell) -> PathWeights:
        assert isinstance(columns, SustainedColumns)
        columns.stabilized = self.formula if self.stabilize else None
        return columns.paths(cell)

    def _weights(self, columns: Columns) -> Quantity:
        """The weight of each row that is `used`."""
        parts, start = [], 0
        for first, last in zip(self.rows[0].cells, self.last, strict=True):
            paths = self.paths(columns, last)
            if columns.stack.exact:
                Support(paths, last).check_changes()
                Support(paths, last).check_chances()
                Support(paths, first).check_sizes()
            own = np.flatnonzero(paths.counts)
            weight, to = (
                gather(paths.stack, paths.value, own),
                slice(start, start := start + len(own)),
            )
            parts.append(Placed(paths.stack.on(own), weight, to))
        return assemble(len(self.used), parts)

    def hazards(self, columns: Columns) -> dict[str, Fit]:
        """The fit of the event, and of any competing one. Those of the data serve `risks` too."""
        stack = columns.stack
        if stack.sandwich is None:
            return columns.nuisances.memo("hazards", lambda: self._hazards(columns))

        def make() -> tuple[dict[str, Fit], Stack]:
            return self._hazards(columns), replace(stack, ledger=stack.ledger | Ledger())

        fits, first = self._fits(stack.sandwich.leverage, make)
        stack.solutions.update(first.solutions)
        stack.ledger.record(*first.ledger.fits)
        for note in first.ledger:
            stack.ledger.add(note)
        return fits

    def _hazards(self, columns: Columns) -> dict[str, Fit]:
        periods, design, w = self.prepared.periods, self.terms.matrix, self._weights(columns)
        stack, y = columns.stack.on(periods.start[self.used]), periods.y[self.used]
        blocks = {"event": Block(design, w * y, w)}
        if self.competes.any():
            blocks["event"] = Block(design, w * y, w * (1.0 * ~self.competes))
            blocks["competing event"] = Block(design, w * (1.0 * self.competes), w)
            columns.nuisances.record(FitRecord("competing", "pooled logistic regression", "", ""))
        fits = {}
        for what, block in blocks.items():
            failure = (
                f"The MarginalStructuralModel {self.formula.right!r} has no finite coefficients "
                f"for the {what}: an arm, a level or a period has none among its followers. Use "
                "fewer terms, or a smooth curve in followup()."
            )
            fits[what] = fit = regress(stack, LOGIT, block, key=what, failure=failure, guess=True)
            # Where nobody has a competing event, the limit gives the right hazard, which is zero.
            stack.refuse(stack.exact and what == "event" and fit.limit(design) is not None, failure)
            fit.influence = fit.influence and held(fit.influence, design)
        if stack.exact:
            self._check_events(stack.ledger)
        return fits

    def _check_events(self, ledger: Ledger) -> None:
        periods = self.prepared.periods
        if self.terms.collinear:
            ledger.warn(self.terms.collinear)
        for cell, rows in zip(self.last, self.levels, strict=True):
            (arm,), rows = cell.policy.chances, rows[periods.y[rows] == 1]
            if (count := len(np.unique(periods.rows[rows]))) < FEW:
                few = count < FEW / 2
                text = (
                    f"The followers of {periods.arms.said(arm)} have only "
                    f"{plural(count, 'event')}, so the model "
                    f"{'has no intervals' if few else 'is rough'}."
                )
                ledger.add(Note(text, "no intervals" if few else "finding", warning=True))

    def estimate_row(self, columns: Columns, row: Estimand[int]) -> Quantity:
        fit, basis = self.hazards(columns)["event"], self.terms.basis
        return columns.nuisances.memo("coefficients", lambda: fit.combinations(basis.original))[
            row.what
        ]

    def _designs(self, starts: np.ndarray, arm: int, horizon: int) -> Iterator[Matrix]:
        """The design of some starts in each period. Rows that followup() moves alike share that."""
        first = self.terms.at(frame := self._frame(starts, arm, 0))
        design = self.terms.design.only(self.terms.design.reading({FOLLOWUP}))
        read = [FOLLOWUP, *(c for f in design.factors for c in f.expression.columns)]
        kind = (
            frame.groupby(list(dict.fromkeys(read)), sort=False, observed=True).ngroup().to_numpy()
        )
        kinds = frame.iloc[np.unique(kind, return_index=True)[1]]
        step = max(AT_ONCE // len(kinds), 1)
        for start in range(0, horizon, step):
            periods = np.r_[0, start : min(start + step, horizon)]
            rows = kinds.iloc[np.tile(np.arange(len(kinds)), len(periods))]
            x = self.terms.at(rows.assign(**{FOLLOWUP: periods.repeat(len(kinds))}))
            before, *later = (x.on(slice(j, j + len(kinds))) for j in range(0, x.count, len(kinds)))
            before = before.times(np.full(len(kinds), -1.0))
            for shift in (own + before for own in later):
                yield first + (shift.on(kind) if len(kinds) > 1 or shift.is_sparse else shift)

    def curve(self, columns: Columns, cell: Cell, horizon: int) -> list[Quantity]:
        """The risks under one level by each horizon up to this one."""
        (arm,), (event, *competing) = cell.policy.chances, self.hazards(columns).values()
        inside = np.flatnonzero(self.prepared.sample.among(cell.target.sources))
        on, found = columns.stack.on(inside), []
        risk: Quantity = 0.0
        free: Quantity = 1.0
        log_free: Quantity = 0.0
        for design in self._designs(inside, arm, horizon):
            hazard = LOGIT.mean(event.linear(design, on=on))
            if competing:
                free = free * (1 - LOGIT.mean(competing[0].linear(design, on=on)))
                risk = collapsed(plus([risk, falls := free * hazard]))
                free = collapsed(free - falls)
            else:  # a sum leaves the earlier periods' design as it is
                log_free = collapsed(plus([log_free, np.log(1 - hazard + 1e-300)]))
                risk = 1 - np.exp(log_free)
            found.append(on.ratio(risk, 1.0))
        return found

    def size(self, cell: Cell) -> float:
        """The effective number of people who follow a level, in a typical period."""
        return float(followers_of(cell).mean())

    def describe(self, estimates: Estimates) -> Report:
        name, weights = (
            self.scope.outcome,
            "stabilized" if self.stabilize else "unstabilized",
        )
        return Report(
            f"Marginal structural model of {name}",
            f"The log odds of {name} in a period, had everyone kept to one level of "
            f"{self.scope.treatment} from time zero, given {self.formula.said(adjusted=False)}, "
            f"with {weights} weights and every other variable read at time zero",
            self.records.nobs,
            quantity="Coefficient, logit scale",
            coefficients=coefficients_of(self.terms.design, self.terms.frame),
            ratios=OF_HAZARDS,
        )


def held(influence: Influence, design: Matrix) -> Dense:
    """The influence on every coefficient. The results hold it anyway, and each risk needs it."""
    if isinstance(influence, Dense):
        return influence
    each = (np.eye(design.size)[some] for some in batches(design.size, 4 * design.count))
    return Dense(influence.sandwich, np.vstack([influence.project(e, EVERY_ROW) for e in each]))


class ModelledRisks(TreatmentEffect):
    """The risks that a `HazardModel` implies, and their contrasts."""

    def __init__(self, source: HazardModel, measure: object, horizon: object) -> None:
        self.study, self.source, last = source.study, source, source.prepared.periods.horizon
        wanted = range(1, last + 1) if horizon is None else as_horizons(horizon)
        outcomes = source.prepared.outcomes[0].at(list(wanted))
        self.ask(source.grid, measure_names(measure), False, False, outcomes)

    @property
    def scope(self) -> Scope:
        return replace(super().scope, estimators=(BY_HAZARDS,), normalize=False)

    def estimate_row(self, columns: Columns, row: Estimand[str]) -> Quantity:
        (cell,), source = row.cells, self.source
        horizon = int(cell.outcome.horizon or 0)
        until = max(int(each.cells[0].outcome.horizon or 0) for each in self.rows)
        curve = columns.nuisances.memo(
            ("curve", cell.policy), lambda: source.curve(columns, cell, until)
        )
        if columns.stack.exact:
            Support(source.paths(columns, cell), cell).check_sizes()
        mean = (
            plus(1 - risk for risk in curve[:horizon])
            if cell.outcome.restricted
            else curve[horizon - 1]
        )
        return columns.stack.sized(mean, lambda: source.size(cell))

    def describe(self, estimates: Estimates) -> Report:
        report = super().describe(estimates)
        model = f", by the marginal structural model on {self.source.formula.said(adjusted=False)}"
        return replace(report, estimand=report.estimand + model)
