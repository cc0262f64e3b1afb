"""A target that is known only by a published table of means.

Each trial row gets the mass T = exp(gamma' (x - target)), with gamma solving

    sum of T (x - target) = 0

This is entropy balancing, or matching-adjusted indirect comparison. The means of n people have
the error of a sample of n from the weighted trial.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.coding import as_values
from ..design import Expression, Formula, build_design
from ..errors import CfstatsError, listing
from ..inference.basis import Basis
from ..inference.dual import Quantity, column_of, value_of
from ..inference.links import LOG
from ..inference.matrix import EVERY_ROW, Matrix
from ..inference.regression import Block, regress
from ..inference.stack import Stack

STEP = 1e-6  # standard deviations
# A level's bracket follows a name or a call at once. A list's follows "in", a comma or an operator.
LEVEL = re.compile(r"(?P<factor>.*?[\w)`])(?<!\sin)\[.*\]")


class TargetMeans:
    """Terms and their means. A term is an expression, or a level such as "C(stage)[T.II]"."""

    def __init__(self, means: Any, data: pd.DataFrame) -> None:
        means = means.means if isinstance(means, TargetMeans) else means
        if not isinstance(means, Mapping | pd.Series) or not len(means):
            raise CfstatsError('target_means= takes a dict of term to mean, such as {"age": 61}.')
        self.means: dict[str, Any] = dict(means)
        self._terms: dict[str, Any] = {}
        for term, mean in self.means.items():
            if not isinstance(mean, numbers.Real) or not np.isfinite(float(mean)):
                raise CfstatsError(f"target_means[{term!r}] must be a number, not {mean!r}.")
            level = None if term in data.columns else LEVEL.fullmatch(str(term))
            self._terms[term] = (
                Formula(f"0 + {level['factor']}", data, "target_means")
                if level
                else Expression(term, data, "target_means")
            )
        self.columns = tuple(dict.fromkeys(c for t in self._terms.values() for c in t.columns))

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """Each term on each row: (terms, rows)."""
        return np.array([self._column(term, frame) for term in self.means])

    def _column(self, term: str, frame: pd.DataFrame) -> np.ndarray:
        parsed = self._terms[term]
        if isinstance(parsed, Expression):
            values = parsed.evaluate(frame)
            role = f"the target_means term {term!r} (name a level as in \"stage == 'II'\")"
            return as_values(values, role)
        design, matrix = build_design(parsed, frame)
        if (name := term.replace("[T.", "[")) not in design.names:
            raise CfstatsError(
                f"target_means names {term!r}, but the trial has only {listing(design.names)}."
            )
        return matrix[list(design.names).index(name)]


class Calibration:
    """The gaps between a trial's rows and the target's means."""

    def __init__(self, means: TargetMeans, frame: pd.DataFrame) -> None:
        self.names, values = list(means.means), means.values(frame)
        for (term, mean), column in zip(means.means.items(), values, strict=True):
            if not column.min() <= mean <= column.max():
                raise CfstatsError(
                    f"target_means[{term!r}] is {mean:g}, outside the trial's range of "
                    f"{column.min():g} to {column.max():g}, so no weights can reach it. Check "
                    "its units, and give a percentage as a proportion."
                )
        gaps = values - np.array(list(means.means.values()), dtype=float)[:, None]
        self.gaps = gaps / np.maximum(np.sqrt(np.mean(gaps**2, axis=1, keepdims=True)), 1e-300)
        self.design = Matrix(Basis(self.gaps.copy(), has_intercept=False).matrix)

    def mass(self, stack: Stack, moved: int | None = None) -> Quantity:
        """Each row's mass in the target, or in one with a mean `moved` by a small step."""
        design = self.design
        if moved is not None:
            design = Matrix(design.take(EVERY_ROW) - STEP * np.eye(design.size)[:, [moved]])
        failure = (
            f"No weights bring the trial to the target's means of {listing(self.names)} together: "
            "the target lies outside the trial. Calibrate on fewer terms."
        )
        block, key = Block(design, 0.0), ("calibration", moved)
        mass = LOG.mean(
            regress(stack, LOG, block, key=key, failure=failure, shared=True).linear(design)
        )
        whole = stack.total(mass)
        left = np.abs((stack.weights * value_of(mass)) @ self.gaps.T).max(axis=1, keepdims=True)
        stack.refuse(~(left < (1e-5 if stack.exact else 0.02) * whole) | (whole < 1e-3), failure)
        return mass

    def sampling_error(self, weights: np.ndarray, changes: np.ndarray, people: int) -> np.ndarray:
        """More deviations for some estimates, given the change in them as each mean is moved."""
        mass = weights * column_of(self.mass(Stack(weights[None])))
        return self.design.predict(changes / STEP) * np.sqrt(mass / mass.sum() / people)
