"""All that is taken from formulaic. It is slow to load, so import this module only when needed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet, Term
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.constraints import LinearConstraints

from ..errors import CfstatsError
from .limits import DENSE_COLUMNS

Codes = list[int] | np.ndarray  # the level that each column marks, or (columns, levels)
FAULTS = (FormulaicError, KeyError, ValueError)  # what it raises for text that it cannot read


class LostSquare(Exception):
    """A factor crossed with itself, which formula algebra reduces to that factor."""


def transform(name: str) -> Any:
    """One of its transforms or contrasts, by the name that a formula calls it."""
    return TRANSFORMS[name]


def constraints_of(spec: object, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and q of R theta = q, from equations in `names` or from the pair itself."""
    found = LinearConstraints.from_spec(spec, names)
    return np.asarray(found.constraint_matrix, float), np.asarray(found.constraint_values, float)


def terms_of(text: str) -> list[tuple[str, ...]]:
    """Each term of a right side as the names of its factors. The intercept has none."""
    terms = _PARSER.get_terms(text).root
    return [tuple(f.expr for f in term.factors if f.expr != "1") for term in terms]


def coding(contrast: object, labels: list[str], reduced: bool) -> tuple[list[str], Codes]:
    """Each column's suffix and codes, from a contrast, a matrix, or None for treatment coding."""
    given = TreatmentContrasts() if contrast is None else contrast
    chosen = given if isinstance(given, Contrasts) else CustomContrasts(given)
    form, places = chosen.get_factor_format(labels, reduced), dict(zip(labels, itertools.count()))
    if isinstance(chosen, TreatmentContrasts) and len(places) == len(labels):
        fields = chosen.get_coding_column_names(labels, reduced)
        return [form.format(name="", field=field) for field in fields], [places[f] for f in fields]
    if len(labels) > DENSE_COLUMNS:
        raise CfstatsError(f"A contrast can code at most {DENSE_COLUMNS:,} levels. Leave it out.")
    matrix = chosen.get_coding_matrix(labels, reduced)
    suffixes = [form.format(name="", field=field) for field in matrix.columns]
    return suffixes, np.ascontiguousarray(matrix.to_numpy(float).T)


def _interact(left: Collection[Term], right: Collection[Term]) -> OrderedSet[Term]:
    if len(left) == 1 and list(left) == list(right):
        raise LostSquare(*left)
    terms: dict[Term, None] = {}
    for a in left:
        terms.update(dict.fromkeys(a * b for b in right))
        if len(terms) > DENSE_COLUMNS:
            raise CfstatsError(f"It has over {DENSE_COLUMNS:,} terms. Use fewer interactions.")
    return OrderedSet(terms)


def _cross(left: Collection[Term], right: Collection[Term]) -> OrderedSet[Term]:
    return OrderedSet([*left, *right, *_interact(left, right)])


def _within(left: Collection[Term], right: Collection[Term]) -> OrderedSet[Term]:
    return _interact(left, [functools.reduce(operator.mul, right)])


def _power(base: Collection[Term], exponent: Collection[Term]) -> OrderedSet[Term]:
    degree = "+".join(map(str, exponent))
    if not degree.isdigit():
        raise CfstatsError("A power must be a whole number. Put arithmetic inside I().")
    return functools.reduce(_cross, [base] * min(int(degree), len(base) + 1))


class _Resolver(DefaultOperatorResolver):
    """formulaic's operators, with products that keep patsy's order and stop before they explode."""

    @property
    def operators(self) -> list[Operator]:
        ours = {":": (300, _interact), "*": (200, _cross), "**": (500, _power), "^": (500, _power)}
        ours["in"] = 250, _within
        return [o for o in super().operators if o.symbol not in ours] + [
            Operator(symbol, arity=2, precedence=rank, associativity="left", to_terms=function)
            for symbol, (rank, function) in ours.items()
        ]


_PARSER = DefaultFormulaParser(operator_resolver=_Resolver())
