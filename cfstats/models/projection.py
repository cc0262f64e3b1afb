"""What tailored and marginal structural models share: a regression of the columns on terms."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula
from ..errors import CfstatsError, check_option, quoted
from ..estimators.cells import EVERYONE, Cell, Estimand, Group
from ..estimators.columns import Columns
from ..fits.terms import Terms
from ..inference.dual import Quantity, plus, values_of
from ..inference.intervals import DIFFERENCE
from ..inference.inversions import FEW
from ..inference.linear.matrix import Matrix
from ..inference.links import IDENTITY, LINKS, LOG, Link
from ..inference.penalty import (
    are_few,
    at_least,
    finite_fit,
    model_covariance,
    penalized_coefficients,
)
from ..inference.regression import Block, Fit, regress
from ..ledger import Note
from ..predictions.own import Specification
from ..present.coefficients import coefficients_of
from ..present.report import POINTS, Ratios, Report
from ..results.regression import RegressionResults, travelling
from ..sample.effective import kish_size
from ..sample.prepared import Prepared
from ..sample.strategy import Policy
from .on_grid import GridModel

Coefficients = TypeVar("Coefficients", bound=RegressionResults)
RATIOS = {
    ("logit", "risk"): Ratios("Odds ratio"),
    ("log", "risk"): Ratios("Risk ratio"),
    ("log", "rate"): Ratios("Rate ratio"),
    ("log", "mean"): Ratios("Ratio of means"),
}


def model_formula(text: str, prepared: Prepared, name: str, *, treatment: bool) -> Formula:
    """A model's formula, whose left side is the study's outcome if it has one."""
    formula = prepared.parse(text, f"the {name}'s formula", offsets=not treatment)
    outcome = prepared.settings.outcome
    left = [[part.text.replace(" ", "") for part in each.response] for each in (formula, outcome)]
    status = outcome.is_event and left[0] == outcome.explained
    if left[0] and left[0] != left[1] and not status:
        raise CfstatsError(
            f"The formula's left side is {formula.left!r}, but the study's outcome is "
            f"{outcome.left!r}. Leave the left side out, or use study.replace(outcome=...)."
        )
    prepared.settings.check_covariates(formula.columns, f"The {name}", treatment=treatment)
    return formula


class Projection(GridModel[Coefficients]):
    """Solves sum of x (c - m mean(x' beta)) = 0. A subclass gives the `blocks` of that sum."""

    rows: Sequence[Estimand[int]]
    formula: Formula
    specification: Specification
    terms: Terms
    designs: list[Matrix]  # under each cell's strategy
    link: Link
    has_offset: bool
    fixed: np.ndarray | None = None  # a part of the linear predictor that is not estimated
    penalty: str | None = None
    under = ""
    levels: Sequence[Hashable] = ()

    @property
    def name(self) -> str:
        """What messages call it."""
        name = type(self).__name__
        return marks.instead(name, re.sub("(?<=.)([A-Z])", r" \1", name).lower())

    def blocks(self, columns: Columns, row: Estimand[int]) -> list[Block]:
        raise NotImplementedError

    def columns_of(self, columns: Columns, cell: Cell) -> tuple[Quantity, Quantity]:
        """A cell's c and m. For a count with an offset, m is the person-time.

        The log link then models the rate, and another link the count at the mean exposure.
        """
        pieces = columns.pieces(cell)
        value = plus(piece.value for piece in pieces)
        if self.prepared.offset is None:
            return value, plus(piece.mass for piece in pieces)
        usual = 1.0 if self.has_offset else columns.mean_exposure(cell)
        return value, plus(columns.exposures(cell)) / usual

    def read_formula(self, formula: str, prepared: Prepared, *, treatment: bool) -> None:
        self.formula = model_formula(formula, prepared, type(self).__name__, treatment=treatment)

    def set_up(
        self, policies: Sequence[Policy], frame: pd.DataFrame, link: str | None, default: Link
    ) -> None:
        """Build the design on the rows whose categories all occur in the target, and list rows."""
        grid, prepared = self.grid, self.prepared
        self.link = default if link is None else LINKS[check_option("link", link, LINKS)]
        self.has_offset = prepared.offset is not None and self.link is LOG
        self.terms = self.everyone = Terms(self.formula, frame)
        if self.formula.offsets:  # which the nuisance models must know, like any term
            self.everyone = Terms(self.formula.freed(), frame)
        target = grid.target_of(grid.analyses[0])
        inside, known = prepared.sample.among(target.sources, target.arms), True
        for name, values in self.everyone.categories.items():
            if name not in prepared.settings.treatment_columns:
                known = known & values.isin(values[inside].unique()).to_numpy()
        if not np.all(known):
            self.terms = Terms(self.formula, frame, np.asarray(known))
        self.designs = [self.terms.matrix] * len(policies)
        self.specification = Specification.of(
            prepared, target, self.terms, self.link, grid.versus is not None
        )
        self.rows = [
            Estimand({"term": name} | labels, DIFFERENCE, cells, position)
            for labels, cells in grid.cells([policies])
            for position, name in enumerate(self.terms.names)
        ]

    def on_design(self, horizon: float | None) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the constant that turn the estimates into the design's coefficients."""
        matrix = np.eye(len(self.specification.design.names), len(self.terms.names))
        return matrix, 1 - matrix.sum(axis=1)

    def report(self, title: str, model: str, given: str, ending: str = "") -> Report:
        """The words for a `model` of the outcome, in which `given` comes before the terms."""
        outcome = self.prepared.outcomes[0]
        what = "rate" if self.has_offset and not outcome.binary else self.specification.quantity
        if not self.has_offset and self.prepared.offset is not None:
            ending = f", at the target's mean exposure{ending}"
        name, terms = self.scope.outcome, self.specification.formula.said(adjusted=False)
        estimand = (
            f"The coefficients, with the {self.link.name} link, of a {model} for the {what} of "
            f"{name} {given} {terms}{ending}"
        )
        scale = "" if self.link is IDENTITY else f", {self.link.name} scale"
        return Report(
            f"{title} of {name}",
            estimand,
            self.records.nobs,
            quantity=f"Coefficient{scale}",
            shares={None: POINTS} if outcome.binary and self.link is IDENTITY else {},
            coefficients=coefficients_of(self.terms.design, self.terms.frame),
            ratios=RATIOS.get((self.link.name, what)),
        )

    def estimate_row(self, columns: Columns, row: Estimand[int]) -> Quantity:
        key = ("coefficients", row.cells)
        return columns.memo(row.cells[0])(key, lambda: self._coefficients(columns, row))[row.what]

    def _coefficients(self, columns: Columns, row: Estimand[int]) -> list[Quantity]:
        stack, blocks, key = columns.stack, self.blocks(columns, row), ("coefficients", row.cells)
        events = [columns.events(cell) for cell in row.cells]
        few = min(events) < FEW or are_few(sum(events), self.terms.matrix.size)
        if stack.exact:
            self._check_support(columns, row)
        # The om estimator has had the penalty already, in its outcome model.
        plain = not few or self.link is IDENTITY or row.cells[0].estimator == "om"
        solve = partial(self.solve, columns, blocks, key)
        if plain and not self.penalty and (fit := finite_fit(stack, self.link, blocks, solve, key)):
            if not (few or stack.keep(("sparse", key), lambda: self._is_sparse(columns, row))):
                return fit.combinations(self.terms.basis.original)
            found = fit.combinations(np.eye(self.terms.matrix.size))
        elif row.cells[0].outcome.link is IDENTITY:
            raise CfstatsError(self._failure)
        else:
            why = "since its events are few for its terms or are separated by them"
            shift = self.terms.design.has_intercept and sum(events) > 0
            if self.penalty:
                why = "with the intercept then refitted" if shift else "as was asked"
                self.check_determined(columns, blocks)
            stack.ledger.add(
                travelling(f"The {self.name} has Firth's penalty (Firth 1993), {why}.")
            )
            found = penalized_coefficients(
                stack,
                self.link,
                blocks,
                lambda: sum(columns.size(cell) for cell in row.cells),
                shift=shift,
                key=key,
                failure=self._failure,
            )
        found = at_least(stack, found, lambda: self._implied(columns, row, found), key)
        return stack.combined(self.terms.basis.original, found)

    def _events_by_level(self, columns: Columns, row: Estimand[int]) -> Iterator[list[float]]:
        """For all rows, and for each level of a category, the events under each strategy."""

        def groups() -> Iterator[Group]:
            yield EVERYONE
            for values in self.terms.factors():
                if values.name not in self.prepared.settings.treatment_columns:
                    whole = values.reindex(range(self.terms.count))
                    for x in values.unique():
                        yield Group(x, "", 1.0 * (whole == x).to_numpy(bool, na_value=False))

        for group in groups():
            yield [columns.events(replace(cell, group=group)) for cell in row.cells]

    def _is_sparse(self, columns: Columns, row: Estimand[int]) -> bool:
        """Whether some level has so few events that the sandwich cannot measure its error."""
        if row.cells[0].outcome.link is IDENTITY:
            return False
        return any(min(events) < FEW / 2 for events in self._events_by_level(columns, row))

    def _check_support(self, columns: Columns, row: Estimand[int]) -> None:
        """Withhold the intervals where neither the sandwich nor the model can give them."""
        problem, sample = None, self.prepared.sample
        if self.link is IDENTITY and row.cells[0].outcome.link is not IDENTITY:
            together = sum if len(row.cells) > 1 and self.grid.versus is not None else min
            if not all(map(together, self._events_by_level(columns, row))):
                problem = "The outcome never varies in a level or an arm, on the identity link"
        for cell in row.cells if row.cells[0].estimator != "om" else ():
            w = columns.counted(cell) * sample.weights
            if (size := kish_size(w)) < min(FEW / 2, np.count_nonzero(w) / 10):
                whom = f"{marks.PEOPLE} under {marks.strategy(cell.policy.label)}"
                problem = f"The {whom} count as only {size:.1f}"
        if problem:
            text = f"{problem}, so the {self.name} has no intervals."
            columns.stack.ledger.add(Note(text, "no intervals", warning=True))

    def _implied(
        self, columns: Columns, row: Estimand[int], coefficients: Sequence[Quantity]
    ) -> np.ndarray:
        """The coefficients' covariance if outcomes varied as a binomial or a Poisson does."""
        prepared, outcome = self.prepared, row.cells[0].outcome
        beta, parts = values_of(coefficients), []
        time = np.ones(len(outcome.seen)) if prepared.offset is None else np.exp(prepared.offset)
        unit = 1.0 if self.has_offset else time.mean()
        for cell, design in zip(row.cells, self.designs, strict=True):
            linear = design.predict(beta[None])[0]
            mean = self.link.inverse(linear if self.fixed is None else linear + self.fixed)
            slope = self.link.slope(mean) * time / unit
            if self.link is IDENTITY:  # which can fit a risk of zero, so take that of all arms
                mean = outcome.values.sum() / (time @ outcome.seen) * unit
            variance = np.maximum(outcome.link.slope(mean), 0) * time / unit
            w = columns.counted(cell) * prepared.sample.weights
            parts.append((design, w, slope, variance))
        if self.grid.versus is None:
            return model_covariance(parts)
        return plus(model_covariance([part]) for part in parts)

    @property
    def _failure(self) -> str:
        return (
            f"The {self.name} {quoted(self.formula.right)} has no finite coefficients on the "
            f"{self.link.name} link: for some rows the estimated mean is at or beyond the link's "
            'bounds. Use fewer terms, estimator="om", or link="identity".'
        )

    def solve(
        self, columns: Columns, blocks: Sequence[Block], key: Hashable, link: Link | None = None
    ) -> Fit:
        stack = columns.stack
        fit = regress(stack, link or self.link, *blocks, key=key, failure=self._failure)
        for block in blocks:
            fit.require(block.design, True, self._undetermined)
        if self.terms.collinear:
            stack.ledger.warn(self.terms.collinear)
        return fit

    def check_determined(self, columns: Columns, blocks: Sequence[Block]) -> None:
        """Refuse a term that a penalty alone would decide, as a fit without one does."""
        self.solve(columns, blocks, "determined", IDENTITY)

    def _undetermined(self, rows: np.ndarray) -> str:
        return (
            f"The {self.name} cannot estimate {', '.join(self.terms.blame(rows))}: it "
            "does not vary among the rows that carry weight. Remove it, or merge its rare levels."
        )
