"""The columns whose balance is shown: those of a study's formulas, or of the user's `terms=`."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.coding import as_numbers, as_text
from ..data.frames import missing_rows
from ..data.records import complete_rows
from ..design import Expression, Formula
from ..design.syntax import quote
from ..errors import CfstatsError, as_list
from ..fits.terms import Terms
from ..inference.linear.sparse import LARGEST_SHARE
from ..sample.prepared import Prepared
from .weights import Weighting

MOST_LEVELS = 20  # of a column that is matched exactly, for its levels to be listed
NO_COVARIATES = "The study's formulas have no covariates, so none can be balanced."
TermList = str | Sequence[Hashable] | None


class Marked(NamedTuple):
    """A 0/1 column that is mostly zero, by its other rows."""

    rows: np.ndarray
    length: int


class Covariate(NamedTuple):
    """A column of numbers, in which NaN is missing, and the variable or interaction it is of."""

    variable: str
    held: np.ndarray | Marked

    @property
    def values(self) -> np.ndarray:
        held = self.held
        return 1.0 * np.bincount(held.rows, None, held.length) if isinstance(held, Marked) else held


def _variable(factors: Iterable[Expression]) -> str:
    own = (str(f.columns[0]) if len(f.columns) == 1 else f.text for f in factors)
    return ":".join(dict.fromkeys(own))


def shown_columns(terms: Terms, treatment: set[Hashable]) -> Iterator[tuple[str, Covariate]]:
    """Every level of each category, each number as recorded, and each other column of a design."""
    formula, design = terms.formula, terms.design
    rows = slice(None) if terms.rows is None else terms.rows

    def padded(values: np.ndarray) -> np.ndarray | Marked:
        if terms.matrix.is_sparse and terms.rows is None:
            (marked,) = (values != 0).nonzero()
            if len(marked) <= LARGEST_SHARE * terms.count and np.all(values[marked] == 1):
                return Marked(marked, terms.count)
        column = np.full(terms.count, np.nan)
        column[rows] = values
        return column

    untreated = [f for f in formula.factors if treatment.isdisjoint(f.columns)]
    allowed = {name: str(name) for f in untreated for name in f.columns}
    allowed |= {f.text: _variable([f]) for f in untreated}
    labelled = {factor.expression.text for factor in design.factors if factor.levels is not None}
    categories = {}
    for name, values in terms.categories.items():
        if name in formula.columns and terms.frame[name].nunique() > len(values.cat.categories):
            # Levels that are cut from a column are not that column's own.
            name = next(f.text for f in formula.factors if f.text in labelled and name in f.columns)
        categories[name] = values
    for name in formula.columns:
        values = terms.frame[name]
        if name in allowed and name not in categories and pd.api.types.is_numeric_dtype(values):
            yield str(name), Covariate(str(name), padded(as_numbers(values, repr(name))))
    for name, values in categories.items():
        levels, codes = values.cat.categories, values.cat.codes.to_numpy()
        for code, level in enumerate(levels if name in allowed else ()):
            if code or list(map(str, levels)) != ["False", "True"]:  # else a mirror
                own = padded(codes == code)
                yield f"{name}[{as_text(level)}]", Covariate(allowed[name], own)
    wanted = {}
    for factors in ([formula.factors[i] for i in term] for term in formula.terms if term):
        shown = len(factors) == 1 and (factors[0].column or factors[0].text in labelled)
        if not shown and all(treatment.isdisjoint(f.columns) for f in factors):
            wanted[":".join(factor.text for factor in factors)] = _variable(factors)
    for j, x in terms.columns(j for j, text in enumerate(design.terms) if text in wanted):
        yield design.names[j], Covariate(wanted[design.terms[j]], padded(x[rows]))


def asked_terms(prepared: Prepared, terms: TermList) -> tuple[bool, Formula | None]:
    """Whether `terms=` wants the study's own covariates, and a formula of any others."""
    if terms is None:
        return True, None
    if not isinstance(terms, str):
        columns = prepared.data.columns
        terms = " + ".join(quote(t) if t in columns else str(t) for t in as_list(terms, "terms="))
    text, own = re.subn(r"^\s*~?\s*\.\s*\+", "", terms)
    formula = prepared.parse(text, "terms")
    if formula.left is not None or not formula.factors:
        raise CfstatsError(
            f'terms={terms!r} must be variables with no left side, as in "age + C(stage)". To add '
            'some to those of the study\'s formulas, write ". + income".'
        )
    prepared.settings.check_covariates(formula.columns, "terms=")
    prepared.making(formula.columns)
    return bool(own), formula


def study_formulas(weighting: Weighting) -> list[Formula]:
    """The formulas whose covariates one analysis uses, with the treatment's first."""
    settings = weighting.prepared.settings
    formulas = {"treatment": settings.treatment} | settings.formulas
    if weighting.analysis != "observational":
        formulas.pop("extra_confounders", None)
    return list(formulas.values())


def exact_columns(weighting: Weighting) -> list[Hashable]:
    frame = weighting.prepared.sample.frame
    return [column for column in weighting.exact if frame[column].nunique() <= MOST_LEVELS]


def covariates(
    weighting: Weighting, terms: TermList
) -> tuple[dict[str, Covariate], dict[str, float]]:
    """The columns by name, with each variable's together, and the published means of any."""
    prepared, columns = weighting.prepared, dict[str, Covariate]()
    settings, extra = prepared.settings, weighting.analysis == "observational"
    own, others = asked_terms(prepared, terms)
    for formula in study_formulas(weighting) if own else ():
        if formula is not settings.extra_confounders:
            built = prepared.terms(formula, extra and formula is settings.treatment)
            columns |= shown_columns(built, settings.treatment_columns)
    for column in exact_columns(weighting) if own else ():
        if column not in columns:
            formula = Formula.of_columns([column], categorical=True)
            columns |= shown_columns(Terms(formula, prepared.sample.frame), set())
    if others is not None:
        columns |= {k: v for k, v in _with_gaps(others, weighting).items() if k not in columns}
    published = {}
    for term, mean, x in published_means(prepared):
        name = next((k for k, c in columns.items() if np.array_equal(c.values, x)), None)
        if name is None and own:
            columns[name := term] = Covariate(term, x)
        if name is not None:
            published[name] = mean
    if not columns:
        raise CfstatsError(f"{NO_COVARIATES} Name some with terms=.")
    formulas = [*(study_formulas(weighting) if own else ()), *([others] if others else ())]
    order = [str(column) for formula in formulas for column in formula.columns]
    order += [c.variable for c in columns.values()]  # and then any interactions
    place = {name: k for k, name in enumerate(dict.fromkeys(order))}
    return dict(sorted(columns.items(), key=lambda item: place[item[1].variable])), published


def published_means(prepared: Prepared) -> list[tuple[str, float, np.ndarray]]:
    """Each term of `target_means=`, its mean, and its value in each row."""
    if (given := prepared.settings.target_means) is None:
        return []
    return list(
        zip(given.means, given.means.values(), given.values(prepared.sample.frame), strict=True)
    )


def _with_gaps(formula: Formula, weighting: Weighting) -> dict[str, Covariate]:
    """Each term in the rows that have it, and whether each column is missing."""
    frame, found = weighting.prepared.sample.frame, dict[str, Covariate]()
    gaps = missing_rows(frame, formula.columns)
    alike: dict[frozenset[Hashable], list[tuple[int, ...]]] = {}
    for term in filter(None, formula.terms):
        lacking = frozenset(c for i in term for c in formula.factors[i].columns if c in gaps)
        alike.setdefault(lacking, []).append(term)
    for lacking, terms in sorted(alike.items(), key=lambda item: len(item[0])):
        built = Terms(formula.only(terms), frame, complete_rows(frame, lacking))
        found |= {k: v for k, v in shown_columns(built, set()) if k not in found}
    for column, rows in gaps.items():
        if (rows & weighting.described).any():
            found[f"{column}[missing value]"] = Covariate(str(column), 1.0 * rows)
    return found
