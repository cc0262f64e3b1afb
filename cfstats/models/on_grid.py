"""A model whose estimates are made of the columns of a grid's cells."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from .. import marks
from ..errors import CfstatsError
from ..estimators.cells import Estimand
from ..estimators.columns import Columns
from ..estimators.equations import ESTIMATORS
from ..estimators.few_clusters import with_few_clusters
from ..estimators.grid import OFF_A_GRID, ON_A_GRID, Grid
from ..estimators.scope import Scope
from ..estimators.sustained.support import has_interval
from ..inference.dual import Quantity
from ..inference.run import Found, Options
from ..ledger import Ledger
from ..nuisance.passes import estimate, repeats
from ..nuisance.propensity import Nuisances
from ..present.labels import grouped
from ..results.derived import without
from ..sample.strategy import Policy
from .base import R, StudyModel
from .variables import estimate_together

ORDER = ("joint", "transport", "trial", "observational")
MANY_ROWS = 2_000_000  # beyond this, recomputing a column is cheaper than keeping it


class GridModel(StudyModel[R]):
    """A subclass sets `grid` and `rows`, and gives `estimate_row` and `describe`."""

    honours, cures = ON_A_GRID, OFF_A_GRID
    grid: Grid
    variables: Sequence[Self] = ()  # a model for each of a list of subgroup variables

    def estimate_row(self, columns: Columns, row: Estimand[Any]) -> Quantity:
        """The estimate, from the columns of its cells."""
        raise NotImplementedError

    def lay(self, grid: Grid) -> Grid:
        """Work on a grid, and on its rows."""
        self.grid, self.prepared, self.records = grid, grid.prepared, grid.prepared.sample
        return grid

    def divide(self, variables: Sequence[Self]) -> None:
        """Take the rows of a model for each subgroup variable, in place of its own."""
        self.variables, rows = variables, [row for each in variables for row in each.rows]
        inner = ("variable", "group", "horizon")
        alike = grouped(rows, lambda row: tuple(without(row.labels, inner).items()))
        self.rows = [row for own in alike.values() for row in own]

    def apart(self) -> list[tuple[Self, list[int]]]:
        """The model of each variable, or else this one, with its rows and their positions."""
        if not self.variables:
            return [(self, list(range(len(self.rows))))]
        found = []
        for each in self.variables:
            groups = set(each.grid.groups)
            at = [i for i, row in enumerate(self.rows) if row.cells[0].group in groups]
            model = each.with_rows([self.rows[i] for i in at])
            model.fitted = [row for row in self.fitted if row.cells[0].group in groups]
            model.options = self.options
            found.append((model, at))
        return found

    @property
    def scope(self) -> Scope:
        cells, grid = (cell for row in self.rows for cell in row.cells), self.grid
        variables = tuple(each.grid.by for each in self.variables)
        scope = replace(super().scope, by=grid.by, variables=variables, normalize=grid.normalize)
        return scope.of(cells)

    def results(self, options: Options) -> R:
        """The results. A horizon that is refused is left out with a warning, if others are not."""
        try:
            return self.results_at(options, self.rows)
        except CfstatsError:
            if len(self.prepared.outcomes) == 1:
                raise
            rows, ledger = self._estimable(replace(options, cov_type="HC0"))
            if len(rows) in (0, len(self.rows)):
                raise
        return self.results_at(options, rows, ledger)

    def _estimable(self, options: Options) -> tuple[list[Estimand[Any]], Ledger]:
        """The rows at the horizons that can be estimated, or none if some curve has none."""
        ledger, lost = Ledger(), set[int]()
        for curve in grouped(self.rows, lambda r: r.cells[0].curve).values():
            for outcome, rows in grouped(curve, lambda r: r.cells[0].outcome).items():
                try:
                    self.with_rows(rows).estimates(options)
                except CfstatsError as error:
                    lost.update(map(id, rows))
                    when = marks.time(outcome.horizon or 0)
                    ledger.warn(f"Some estimates at {when} are left out. {error}")
            if lost.issuperset(map(id, curve)):
                return [], ledger
        return [row for row in self.rows if id(row) not in lost], ledger

    def estimates(self, options: Options) -> Found:
        if self.variables:
            return estimate_together(self, options)
        estimates, ledger = self.estimate_rows(options)
        estimates, said = with_few_clusters(self.prepared, estimates, [r.cells for r in self.rows])
        return estimates, ledger | said

    def estimate_rows(self, options: Options) -> Found:
        """`estimates`, as if every arm had many clusters."""
        count, nested = len(self.rows), self.grid.target.name == "all"
        estimates, ledger = estimate(self.prepared, self._statistic, count, options, nested)
        estimates.deviations[[not all(map(has_interval, row.cells)) for row in self.rows]] = np.nan
        for note in (note for note in ledger if note.withholds):
            denied = [note.denies(row.cells[0].analysis, row.cells[0].uses) for row in self.rows]
            estimates.deviations[denied] = np.nan
        if any(note.kind == "no intervals" for note in ledger):
            estimates.deviations[:] = np.nan
        if ledger.has_learners:
            valid = np.array(
                [ESTIMATORS[r.cells[0].estimator].valid_with_learners for r in self.rows]
            )
            estimates.deviations[~valid] = np.nan
            if not valid.all():
                which = marks.instead("om and ipw", "the outcome-model and weighting estimators")
                ledger.note(
                    f"With learners, {which} have no intervals: they inherit the learners' bias, "
                    "which no standard error or bootstrap allows for."
                    + marks.advice(
                        ' A hazard ratio has one without learners=. With them, measure="ratio", '
                        '"difference" and "rmst_difference" have intervals from dr and tmle.'
                        if any(row.what == "hazard" for row in self.rows)
                        else " The dr and tmle estimators do have them."
                    )
                )
        return estimates, ledger

    def passes(self) -> Iterator[Columns]:
        """The columns without their errors, for each repeat of cross-fitting."""
        for repeat in range(repeats(self.prepared)):
            yield self.grid.columns(Nuisances.plain(self.prepared, self.options, repeat))

    def _statistic(self, nuisances: Nuisances) -> Iterator[tuple[int, Quantity]]:
        # Rows that share fits are estimated together, so that few fits are held at once. The
        # analyses that hold most go first, while the influence values still take little room.
        batches: dict[tuple[tuple[int, bool, float], tuple[Policy, ...]], list[int]] = {}
        for position, row in enumerate(self.rows):
            first, policies = row.cells[0], tuple(cell.policy for cell in row.cells)
            key = (
                ORDER.index(first.analysis),
                first.outcome.restricted,
                first.outcome.horizon or 0,
            )
            batches.setdefault((key, policies), []).append(position)
        columns, previous = self.grid.columns(nuisances), None
        cells = dict.fromkeys(c for row in self.rows for c in row.cells if c.outcome.horizon)
        columns.curves = {
            k: [c.outcome for c in own] for k, own in grouped(cells, lambda c: c.curve).items()
        }
        tilted = dict.fromkeys(c for row in self.rows for c in row.cells if c.tilt)
        columns.tilts = grouped(tilted, lambda cell: replace(cell, tilt=None))
        for key, policies in sorted(batches, key=lambda batch: batch[0]):
            if self.grid.prepared.sample.count > MANY_ROWS and nuisances.stack.exact:
                columns.forget(propensities=key[0] != previous)
            previous = key[0]
            by_cell = grouped(batches[key, policies], lambda position: self.rows[position].cells)
            for position in itertools.chain(*by_cell.values()):
                make = partial(self.estimate_row, columns, self.rows[position])
                yield position, nuisances.stack.ledger.within(ORDER[key[0]], make)
