"""What every model on a study has. A model lists its rows and says how to estimate one."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from ..errors import strict
from ..estimators.columns import Cell, Columns
from ..estimators.few_clusters import with_few_clusters
from ..estimators.grid import Grid
from ..inference.contrasts import with_own_dof
from ..inference.dual import Quantity
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..inference.options import Options
from ..nuisance.passes import estimate
from ..nuisance.propensity import Nuisances
from ..results import Report, Results
from ..study import Study

R = TypeVar("R", bound=Results)
NEEDS_A_FORMULA = ("om", "ipw")
ORDER = ("joint", "transport", "trial", "observational")
MANY_ROWS = 2_000_000  # beyond this, recomputing a column is cheaper than keeping it


@dataclass(frozen=True)
class Row:
    """One estimate: its labels and scale, a cell for each strategy in it, and what it is."""

    labels: Mapping[str, Any]
    scale: Scale
    cells: tuple[Cell, ...]
    what: Any


class Model(Generic[R]):
    """A subclass sets `study`, `grid` and `rows`, and gives `estimate_row` and `describe`."""

    study: Study
    grid: Grid
    rows: list[Row]
    results_class: type[R]
    options = Options()  # of the fit that these results came from, in `results.model`

    def estimate_row(self, columns: Columns, row: Row) -> Quantity:
        """The estimate, from the columns of its cells."""
        raise NotImplementedError

    def describe(self) -> tuple[str, str]:
        """The title, and a sentence that says what is estimated."""
        raise NotImplementedError

    @strict
    def fit(
        self,
        cov_type: str = "corrected",
        *,
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> R:
        """Estimate, with standard errors that allow for every fitted nuisance model.

        Parameters
        ----------
        cov_type : {"corrected", "HC0", "HC3", "bootstrap"}
            The stacked sandwich with a correction for leverage, the plain sandwich, the one-step
            jackknife, or the bootstrap with every model refitted.
        n_boot : int, default 500
            The count of bootstrap replicates.
        seed : int, optional
            Seeds the bootstrap. By default the study's seed, or else 0. One seed gives one result
            on any number of workers.
        n_jobs : int, optional
            Workers for the bootstrap and for cross-fitting. By default, every core.
        progress : bool, optional
            Whether to show a progress bar. By default, once the work has lasted two seconds.

        Returns
        -------
        Results
        """
        results = self.fit_rows(self.rows, Options(cov_type, n_boot, seed, n_jobs, progress))
        return results.announce(self.study.prepared.notes)

    def fit_rows(self, rows: Sequence[Row], options: Options) -> R:
        """Results for any rows of this model, such as a curve's points. It warns of nothing."""
        model, prepared = self.with_rows(rows), self.grid.prepared
        estimates, notes = model.estimates(options)
        estimates, said = with_few_clusters(prepared, estimates, [row.cells for row in rows])
        if said:
            estimates, notes = with_own_dof(estimates), notes | said
        if options.cov_type == "bootstrap":
            options = replace(options, seed=estimates.method.seed)
        model.options = options
        report = Report(*model.describe(), prepared.sample.count, notes, prepared, self.grid)
        labels, scales = [row.labels for row in rows], [row.scale for row in rows]
        return self.results_class(estimates, labels, scales, report, model)

    def estimates(self, options: Options) -> tuple[Estimates, dict[str, bool]]:
        """The estimate of each row, and what the summary should say about them."""
        prepared, nested = self.grid.prepared, self.grid.target.name == "all"
        estimates, notes = estimate(prepared, self._statistic, len(self.rows), options, nested)
        if prepared.settings.learners:
            notes |= _withhold_errors(estimates, self.rows)
        return estimates, notes

    def with_rows(self, rows: Sequence[Row]) -> Self:
        model = copy.copy(self)
        model.rows = list(rows)
        return model

    def _statistic(self, nuisances: Nuisances) -> Iterator[tuple[int, Quantity]]:
        # Rows that share fits are estimated together, so that few fits are held at once. The
        # analyses that hold most go first, while the influence values still take little room.
        batches: dict[tuple[Any, ...], list[int]] = {}
        for position, row in enumerate(self.rows):
            first, policies = row.cells[0], tuple(cell.policy for cell in row.cells)
            key = (
                ORDER.index(first.analysis),
                first.outcome.restricted,
                first.outcome.horizon or 0,
            )
            batches.setdefault((key, policies), []).append(position)
        columns, previous = self.grid.columns(nuisances), None
        for key, policies in sorted(batches, key=lambda batch: batch[0]):
            if self.grid.prepared.sample.count > MANY_ROWS and nuisances.stack.exact:
                columns.forget(propensities=key[0] != previous)
            previous = key[0]
            for position in batches[key, policies]:
                yield position, self.estimate_row(columns, self.rows[position])


def _withhold_errors(estimates: Estimates, rows: Sequence[Row]) -> dict[str, bool]:
    lacking = np.array([row.cells[0].estimator in NEEDS_A_FORMULA for row in rows])
    estimates.deviations[lacking] = np.nan
    note = (
        "With learners, om and ipw have no intervals: they inherit the learners' bias, which no "
        "standard error or bootstrap allows for. The dr and tmle estimators do have them."
    )
    return {note: False} if lacking.any() else {}
