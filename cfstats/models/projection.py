"""What tailored and marginal structural models share: a regression of the columns on terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..design import Formula, as_numbers
from ..design.rows import complete_rows
from ..errors import CfstatsError, check_option
from ..inference.dual import Quantity
from ..inference.intervals import DIFFERENCE
from ..inference.links import LINKS, LOG, Link
from ..inference.regression import Block, Fit, regress
from ..nuisance.terms import Terms
from ..results.regression import RegressionResults
from ..study.columns import Columns
from ..study.prepared import Prepared
from ..study.strategy import Policy
from .base import Model, Row


class Projection(Model[RegressionResults]):
    """Solves sum of x (c - m mean(x' beta)) = 0. A subclass gives the `blocks` of that sum."""

    results_class = RegressionResults
    formula: Formula
    terms: Terms
    link: Link
    has_offset: bool

    def blocks(self, columns: Columns, row: Row) -> list[Block]:
        raise NotImplementedError

    def read_formula(self, formula: Any, prepared: Prepared, *, treatment: bool) -> None:
        name, outcome = type(self).__name__, prepared.settings.outcome
        self.formula = Formula(formula, prepared.sample.frame.columns, f"the {name}'s formula")
        left = [
            [part.text.replace(" ", "") for part in f.response] for f in (self.formula, outcome)
        ]
        if left[0] and left[0] != left[1]:
            raise CfstatsError(
                f"The formula's left side is {self.formula.left!r}, but the study's outcome is "
                f"{outcome.left!r}. Leave the left side out, or use study.replace(outcome=...)."
            )
        prepared.settings.check_covariates(self.formula.columns, f"The {name}", treatment=treatment)

    def set_up(
        self, policies: Sequence[Policy], frame: pd.DataFrame, link: Any, default: Link
    ) -> None:
        """Build the design on the rows whose categories all occur in the target, and list rows."""
        grid, prepared = self.grid, self.grid.prepared
        self.link = default if link is None else LINKS[check_option("link", link, LINKS)]
        self.has_offset = prepared.offset is not None and self.link is LOG
        self.terms = self.everyone = Terms(self.formula, frame)
        target = grid.target_of(grid.analyses[0])
        inside, known = prepared.sample.among(target.sources, target.arms), True
        for name, values in self.everyone.categories.items():
            if name not in prepared.settings.treatment_columns:
                known = known & values.isin(values[inside].unique()).to_numpy()
        if not np.all(known):
            self.terms = Terms(self.formula, frame, np.asarray(known))
        self.rows = [
            Row({"term": name} | labels, DIFFERENCE, cells, position)
            for labels, cells in grid.cells([policies])
            for position, name in enumerate(self.terms.names)
        ]

    def estimate_row(self, columns: Columns, row: Row) -> Quantity:
        def coefficients() -> list[Quantity]:
            fit = self.solve(columns, self.blocks(columns, row), key)
            return fit.combinations(self.terms.basis.original)

        key = ("coefficients", row.cells)
        return columns.memo(row.cells[0])(key, coefficients)[row.what]

    def solve(self, columns: Columns, blocks: Sequence[Block], key: Any) -> Fit:
        stack = columns.stack
        failure = (
            f"The {type(self).__name__} {self.formula.right!r} has no finite coefficients on the "
            f"{self.link.name} link: for some rows the estimated mean is at or beyond the link's "
            'bounds. Use fewer terms, estimator="om", or link="identity".'
        )
        fit = regress(stack, self.link, *blocks, key=key, failure=failure)
        for block in blocks:
            fit.require(block.design, True, self._undetermined)
            if stack.exact and (limit := fit.limit(block.design)) is not None:
                stack.warn(
                    f"Separation in the {type(self).__name__}: the outcome never varies in "
                    f"{np.count_nonzero(limit):,} rows, set apart by "
                    f"{', '.join(self.terms.blame(limit))}. Their predictions are at the limit, "
                    "and the coefficients that give them, with their errors, mean nothing."
                )
        if self.terms.collinear:
            stack.warn(self.terms.collinear)
        return fit

    def _undetermined(self, rows: np.ndarray) -> str:
        return (
            f"The {type(self).__name__} cannot estimate {', '.join(self.terms.blame(rows))}: it "
            "does not vary among the rows that carry weight. Remove it, or merge its rare levels."
        )

    def design_on(self, frame: pd.DataFrame) -> tuple[np.ndarray, Any]:
        """The orthonormal design and the offset on new rows, NaN where a column is missing."""
        offset = self.grid.prepared.settings.offset if self.has_offset else None
        complete = complete_rows(frame, self.formula.columns)
        x = np.full((len(self.terms.names), len(frame)), np.nan)
        if complete.any():
            known = frame if complete.all() else frame.iloc[np.flatnonzero(complete)]
            x[:, complete] = self.terms.basis.apply(self.terms.design.matrix(known))
        return x, 0.0 if offset is None else as_numbers(offset.evaluate(frame), "the offset")
