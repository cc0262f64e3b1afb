"""What a tree may split on: the factors of some formulas, without their interactions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ...design import Formula
from ...design.factors import Factor
from ...design.limits import DENSE_COLUMNS
from ...errors import CfstatsError, plural
from ...sample.prepared import Prepared

MARGIN = 0.1  # of a feature's range: a new row further than this beyond it is unlike any seen


class Features:
    """A column for each numeric factor, and an indicator for each level of a categorical one.

    Attributes
    ----------
    x : ndarray
        The study's rows by features.
    variables : list of str
        For each feature, the data column or columns that it is made from.
    """

    def __init__(self, formulas: Iterable[Formula], prepared: Prepared) -> None:
        treatment, expressions = prepared.settings.treatment_columns, {}
        for expression in (part for formula in formulas for part in formula.factors):
            others = [column for column in expression.columns if column not in treatment]
            plain = len(others) == len(expression.columns)
            for part in [expression] if plain else Formula.of_columns(others).factors:
                expressions[part.key] = part
        self.factors = [Factor(expression) for expression in expressions.values()]
        self.columns = list(dict.fromkeys(c for f in self.factors for c in f.expression.columns))
        self.values = [factor.fit(prepared.sample.frame) for factor in self.factors]
        self.x, self.variables = self._stack(self.values, prepared.sample.count)

    def on(self, frame: pd.DataFrame) -> np.ndarray:
        """The features of new rows."""
        return self._stack([factor.values(frame) for factor in self.factors], len(frame))[0]

    def beyond(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Which rows of features lie far outside the study's range, and in which variables."""
        low, high = self.x.min(axis=0), self.x.max(axis=0)
        far = np.maximum(low - x, x - high) > MARGIN * (high - low)
        return far.any(axis=1), [*dict.fromkeys(compress(self.variables, far.any(axis=0)))]

    def groupings(self) -> Iterator[tuple[str, np.ndarray, Any]]:
        """The name, codes and levels of each categorical or two-valued factor."""
        for factor, values in zip(self.factors, self.values, strict=True):
            if factor.levels is not None:
                yield _variable(factor), values, factor.levels
            elif factor.width is None and np.isin(values, [values.min(), values.max()]).all():
                levels, codes = np.unique(values, return_inverse=True)
                yield factor.expression.text, codes, levels

    def _stack(self, values: list[np.ndarray], count: int) -> tuple[np.ndarray, list[str]]:
        blocks, variables = [np.empty((0, count))], []
        for factor, block in zip(self.factors, values, strict=True):
            if factor.levels is not None:
                if (levels := len(factor.levels)) > DENSE_COLUMNS:
                    raise factor.expression.refusal(
                        f"It has {levels:,} levels, and the limit is {DENSE_COLUMNS:,}. Is it an "
                        "identifier? Remove it, or group its levels."
                    )
                block = block == np.arange(1 if levels == 2 else 0, levels)[:, None]
            block = np.atleast_2d(np.asarray(block, dtype=float))
            if bad := int(np.sum(~np.isfinite(block).all(axis=0))):
                raise CfstatsError(
                    f"{factor.expression.text!r} is infinite or undefined in {plural(bad, 'row')}. "
                    "Correct or remove those rows, or use another transform."
                )
            blocks.append(block)
            variables += [_variable(factor)] * len(block)
        return np.vstack(blocks).T, variables


def _variable(factor: Factor) -> str:
    return ", ".join(map(str, factor.expression.columns))
