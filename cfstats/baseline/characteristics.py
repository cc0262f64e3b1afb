"""The rows of a baseline table: each variable's values, and its statistics in each group."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.coding import as_binary, as_labels, as_numbers, as_text, unknown_codes
from ..data.describe import categorical_difference, moments, quantiles, standardized_difference
from ..data.records import complete_rows
from ..design import Expression, Formula
from ..design.factors import Factor
from ..errors import CfstatsError, as_list, check_count
from ..tables.names import LabelMap
from .groups import ColumnNames, check_names

MAX_LEVELS = 500
DECLARED = r"(?:C|factor|as[._]factor|relevel)\("


class Described(NamedTuple):
    """One variable in one group. `counts` and `percents` have an entry for each level."""

    n: int
    missing: int
    counts: np.ndarray = np.empty(0)
    percents: np.ndarray = np.empty(0)
    mean: float = np.nan
    sd: float = np.nan
    q1: float = np.nan
    median: float = np.nan
    q3: float = np.nan


@dataclass(frozen=True)
class Variable:
    """How a `Characteristic` is printed."""

    name: Hashable
    kind: str
    levels: list[Hashable]
    label: str
    level_labels: list[str]
    digits: int | None


@dataclass(frozen=True)
class Characteristic:
    """One variable, shown by its "mean", its "median", its share of "yes" or all its "levels".

    `values` are numbers for the first two, and otherwise positions in `levels`. NaN is missing.
    """

    name: Hashable
    kind: str
    values: np.ndarray
    levels: list[Hashable]

    def describe(self, rows: np.ndarray, weights: np.ndarray | None) -> Described:
        """Statistics of those of `rows` that have a value."""
        x = self.values[rows]
        known = ~np.isnan(x)
        x, w = x[known], None if weights is None else weights[rows][known]
        found = Described(n=len(x), missing=len(rows) - len(x))
        if self.levels:
            counts = np.bincount(x.astype(np.intp), w, len(self.levels))
            return found._replace(counts=counts, percents=100 * (counts / (counts.sum() or np.nan)))
        if self.kind == "median":
            q1, median, q3 = quantiles(x, [0.25, 0.5, 0.75], w)
            found = found._replace(q1=q1, median=median, q3=q3)
        mean, variance = moments(x, w)
        return found._replace(mean=float(mean), sd=float(np.sqrt(variance)))

    def difference(self, groups: list[Described]) -> float:
        """The standardized difference of two groups, or the largest in size among more."""
        pairs = [
            categorical_difference(a.percents / 100, b.percents / 100)
            if self.levels
            else float(standardized_difference(b.mean - a.mean, a.sd**2, b.sd**2))
            for a, b in itertools.combinations(groups, 2)
        ]
        return float(pairs[0] if len(pairs) == 1 else np.max(np.abs(pairs))) if pairs else np.nan


def named_terms(text: str, frame: pd.DataFrame) -> dict[Hashable, Expression]:
    """The formula's terms. `C(stage)` goes by "stage", and `I(age > 60)` by "age > 60"."""
    formula = Formula(text, frame, "table_one")
    if formula.left is not None:
        raise CfstatsError(
            f"The formula of table_one has no left side. Write {formula.right!r}, and name the "
            "column that makes the groups with by=."
        )
    if not formula.factors or any(len(term) > 1 for term in formula.terms):
        raise CfstatsError(
            f"In table_one, {text!r}: Give variables joined by +, with no interactions. "
            "To cross two columns, give both in by=."
        )
    names = [name_of(term) for term in formula.factors]
    return {
        name if names.count(name) == 1 else term.text: term
        for name, term in zip(names, formula.factors, strict=True)
    }


def name_of(term: Expression) -> Hashable:
    """The column of a term that only declares it a category, and else its bare text."""
    column = term.columns[0]
    declared = rf"{DECLARED}(`?){re.escape(str(column))}\1\s*[,)]"
    if term.column is not None or re.match(declared, term.text):
        return column
    return re.sub(r"^[IC]\(([^()]*)\)$", r"\1", term.text)


class Reader:
    """The options that say how some variables are described, checked."""

    def __init__(
        self,
        terms: Mapping[Hashable, Expression],
        names: ColumnNames,
        median: bool | str | Sequence[str] | None,
        digits: int | LabelMap | None,
    ) -> None:
        self.terms, self.names, self.every_median = terms, names, median is True
        if not isinstance(digits, Mapping):
            digits = {} if digits is None else dict.fromkeys(terms, digits)
        self.digits = {
            k: check_count("digits", v, 0) for k, v in check_names("digits", digits, terms).items()
        }
        is_named = median is not None and not isinstance(median, bool) and np.size(median)
        self.skewed = as_list(median) if is_named else []
        check_names("median", dict.fromkeys(self.skewed), terms)

    def read(self, name: Hashable, frame: pd.DataFrame) -> tuple[Characteristic, Variable]:
        names = self.names
        item = read(name, self.terms[name], frame, name in self.skewed, name in names.renamed)
        if self.every_median and item.kind == "mean":
            item = replace(item, kind="median")
        levels = names.levels(name, item.levels) if item.kind == "levels" else []
        label, digits = names.variable(name), self.digits.get(name)
        return item, Variable(name, item.kind, item.levels, label, levels, digits)


def read(
    name: Hashable, term: Expression, frame: pd.DataFrame, median: bool, renamed: bool
) -> Characteristic:
    """Evaluate a term. One whose levels are `renamed` shows them all, as if it were in C()."""
    known = complete_rows(frame, term.columns)
    values = np.full(len(frame), np.nan)
    if not known.any():
        return Characteristic(name, "mean", values, [])
    factor = Factor(term)
    found = factor.fit(frame[list(term.columns)][known])
    if factor.width is not None:
        raise term.refusal("It gives several columns. Describe the variable itself.")
    levels = factor.levels
    if levels is None:
        numbers = pd.Series(found)
        if count := int(numbers.isna().sum()):
            raise term.undefined(count)
        found = as_numbers(numbers, f"In table_one, {term.text!r}")
        if median or not (renamed or as_binary(numbers) is not None or unknown_codes(found)):
            values[known] = found
            return Characteristic(name, "median" if median else "mean", values, [])
        found, levels = as_labels(numbers, "table_one")
    elif median:
        raise term.refusal("It is categorical, and so has no median. Take it out of median=.")

    if len(levels) > MAX_LEVELS:
        raise term.refusal(f"It has {len(levels):,} levels. Group them, or leave it out.")
    if "nan" in levels:
        raise term.refusal(
            "It has the text 'nan', as .astype(str) makes of a missing value. "
            "Mend it with .replace('nan', None)."
        )
    yes = as_binary(pd.Series(levels, dtype=object))
    if yes is None or renamed or re.match(DECLARED, term.text):
        values[known] = found
        return Characteristic(name, "levels", values, [as_text(level) for level in levels])
    values[known] = yes[found]
    return Characteristic(name, "yes", values, [0, 1])
