"""A target that is known only by a published table of means."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.coding import as_values
from ..design import Expression, Formula, build_design
from ..errors import CfstatsError, check_number, listing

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
            check_number(f"target_means[{term!r}]", mean)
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
