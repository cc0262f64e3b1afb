"""A fitted design as the plain values of a JSON file, and back.

What is read is not trusted: each value must have its type, and each expression must pass
`check_allowed` before it can be run. A value that is out of place raises one of `MALFORMED`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import TypeAlias, TypeVar

import numpy as np

from ..errors import CfstatsError
from .allowed import CURE, check_allowed
from .expression import Expression, Memory
from .factors import Factor
from .formula import Formula
from .limits import DENSE_COLUMNS
from .matrix import Design
from .values import Part

T = TypeVar("T")
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
MALFORMED = (KeyError, TypeError, ValueError, OverflowError, RecursionError)
ROLE = "the loaded model"
LONGEST_TEXT = 10_000
MOST_VALUES = 500  # in a constant, or in what a call learnt: enough for knots, breaks and codes
COLLECTIONS = {"tuple": tuple, "set": set}


def to_plain(value: object) -> Json:
    """A value as JSON has it. What JSON lacks is an object whose one key names the type."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubU":
        return {"array": to_plain(value.tolist())}
    if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, dict):
        return {"dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
    if isinstance(value, list | range):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [to_plain(item) for item in value]}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(to_plain, value), key=repr)}
    raise CfstatsError(f"A model's file cannot hold a value of type {type(value).__name__}. {CURE}")


def from_plain(value: Json) -> object:
    """The inverse of `to_plain`."""
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "float":
        return float(expect(content, str))
    if kind == "bytes":
        return expect(content, str).encode("latin-1")
    if kind == "array":
        return np.array(from_plain(content))
    if kind == "dict":
        return {from_plain(key): from_plain(item) for key, item in map(items, items(content))}
    return COLLECTIONS[kind](map(from_plain, items(content)))


def expect(value: object, kind: type[T]) -> T:
    """The value, which must be of this type."""
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} stands where a {kind.__name__} should")
    return value


def items(value: Json) -> list[Json]:
    return expect(value, list)


def fields(value: Json) -> dict[str, Json]:
    return expect(value, dict)


def labels(value: Json) -> list[Hashable]:
    """Distinct names or levels."""
    found: list[Hashable] = list(dict.fromkeys(map(from_plain, items(value))))
    if len(found) < len(items(value)):
        raise ValueError("a name or a level is repeated")
    return found


def vector(value: Json, length: int) -> np.ndarray:
    """So many finite numbers."""
    found = np.array(items(value))
    if found.shape != (length,) or found.dtype.kind not in "fi" or not np.isfinite(found).all():
        raise ValueError(f"a list should have {length} finite numbers")
    return found.astype(float)


def _position(value: Json, count: int) -> int:
    if not 0 <= (found := expect(value, int)) < count:
        raise ValueError(f"{found} stands where a whole number below {count} should")
    return found


def _few(expression: Expression, value: object) -> Json:
    """A constant or a learnt value, which must be too short to be a column of the data."""

    def count(plain: Json) -> int:
        inner = list(plain.values()) if isinstance(plain, dict) else plain
        return sum(map(count, inner)) if isinstance(inner, list) else 1

    try:
        plain = to_plain(value)
    except CfstatsError as error:
        raise expression.refusal(error) from None
    if count(plain) > MOST_VALUES:
        raise expression.refusal(
            f"It keeps over {MOST_VALUES} values, which could be patients' own. Make it a column."
        )
    return plain


def write_expression(expression: Expression) -> dict[str, Json]:
    check_allowed(expression)
    if len(expression.text) > LONGEST_TEXT:
        raise expression.refusal(f"It has over {LONGEST_TEXT:,} characters. Make it a column.")
    return {
        "expression": expression.text,
        "columns": to_plain(list(expression.columns)),
        "constants": {name: _few(expression, value) for name, value in expression.scope.items()},
    }


def read_expression(stored: Mapping[str, Json]) -> Expression:
    text, columns = expect(stored["expression"], str), labels(stored["columns"])
    if len(text) > LONGEST_TEXT or not columns:
        raise ValueError("an expression is too long, or reads no column")
    constants = {name: from_plain(value) for name, value in fields(stored["constants"]).items()}
    bare = list(map(str, columns)) == [text]
    expression = Expression(columns[0] if bare else text, columns, ROLE, constants)
    if set(expression.columns) != set(columns):
        raise ValueError("an expression does not read the columns that it lists")
    check_allowed(expression)
    return expression


def _write_factor(factor: Factor) -> Json:
    expression = factor.expression
    stored = write_expression(expression)
    factor.check_row_wise()
    try:
        levels = to_plain(factor.levels)
    except CfstatsError as error:
        raise expression.refusal(error) from None
    learnt = {str(site): _few(expression, value) for site, value in factor.memory.items()}
    return stored | {"learnt": learnt, "levels": levels, "width": factor.width}


def _read_factor(stored: Mapping[str, Json]) -> Factor:
    factor = Factor(read_expression(stored))
    learnt = fields(stored["learnt"]).items()
    factor.memory = Memory({int(site): from_plain(value) for site, value in learnt})
    if stored["levels"] is not None:
        factor.levels = labels(stored["levels"])
    elif stored["width"] is not None:
        factor.width = _position(stored["width"], DENSE_COLUMNS + 1)
    return factor


def write_design(design: Design) -> dict[str, Json]:
    def picked(factor: Factor, pick: int | np.ndarray | None) -> Json:
        if factor.levels is None and not isinstance(pick, np.ndarray):
            return pick
        return factor.numbers(pick).tolist()

    def product(parts: list[Part]) -> Json:
        return [[i, picked(design.factors[i], pick)] for i, pick in parts]

    columns = zip(design.names, design.terms, design.parts, strict=True)
    return {
        "formula": design.formula.right,
        "factors": [_write_factor(factor) for factor in design.factors],
        "columns": [{"name": n, "term": t, "product": product(p)} for n, t, p in columns],
    }


def read_design(stored: Mapping[str, Json]) -> Design:
    columns, listed = [fields(column) for column in items(stored["columns"])], stored["factors"]
    if not 0 < len(columns) <= DENSE_COLUMNS or len(items(listed)) > DENSE_COLUMNS:
        raise ValueError(f"a model has from 1 to {DENSE_COLUMNS:,} columns")
    factors = [_read_factor(fields(factor)) for factor in items(listed)]

    def part(pair: Json) -> Part:
        place, pick = items(pair)
        factor = factors[position := _position(place, len(factors))]
        if factor.levels is not None:
            return position, vector(pick, len(factor.levels))
        return position, None if factor.width is None else _position(pick, factor.width)

    parts = [[part(pair) for pair in items(column["product"])] for column in columns]
    names, terms = (tuple(expect(c[key], str) for c in columns) for key in ("name", "term"))
    formula = Formula("1", (), ROLE).with_terms([factor.expression for factor in factors], [])
    formula.right = expect(stored["formula"], str)
    return Design(formula, names, terms, not parts[0], factors, parts)
