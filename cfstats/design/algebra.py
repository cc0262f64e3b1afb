"""The right side of a formula, expanded into terms by formulaic."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any

from ..data.frames import misread, not_a_column
from ..errors import CfstatsError
from .limits import MAX_COLUMNS
from .syntax import NAME, NUMBER, depths, spell

ALGEBRA = {"+", "-", "*", "/", ":", "**", "^", "(", ")", "%in%"}


class _LostSquare(Exception):
    """A factor crossed with itself, which formula algebra reduces to that factor."""


def expand(tokens: list[str], columns: frozenset[Any]) -> tuple[tuple[str, ...], ...]:
    """Each term as the texts of its factors. The intercept is the term with none."""
    from formulaic.errors import FormulaicError

    factors: dict[str, str] = {}  # formulaic sees only f0, f1, ..., never the user's names
    words: list[str] = []
    for piece in _pieces(tokens):
        first = piece[0]
        power = bool(words) and words[-1] in ("**", "^")
        if first in ALGEBRA or first in ("0", "1") or (power and first.isdigit()):
            words.append(first)
        else:
            words.append(factors.setdefault(_factor(piece, columns), f"f{len(factors)}"))
    texts = {alias: text for text, alias in factors.items()}
    try:
        found = _parser().get_terms(" ".join(words)).root
        terms = [tuple(texts[f.expr] for f in term.factors if f.expr != "1") for term in found]
    except _LostSquare as error:
        name = re.sub(r"f\d+", lambda alias: texts[alias[0]], str(error))
        raise CfstatsError(
            f"Outside I(), a power or product of {name!r} with itself is just {name!r}. "
            f"For its square, write I({name}**2)."
        ) from None
    except CfstatsError:
        raise
    except (FormulaicError, KeyError, TypeError, ValueError) as error:
        raise CfstatsError(
            "The right side cannot be read. Join terms with +, put arithmetic inside I(), and put "
            "a column name that has spaces or symbols in `backticks`."
        ) from error
    kept = {text for term in terms for text in term}
    for text, alias in factors.items():
        if text not in kept and words.count(alias) == 1:
            raise CfstatsError(
                f"'- {text}' removes a term that is not there. For a difference, write I(a - b); "
                "for a column name with a hyphen, use `backticks`."
            )
    if not terms:
        raise CfstatsError("The right side has no terms. Write 1 for an intercept alone.")
    return tuple(dict.fromkeys(terms))


def _pieces(tokens: list[str]) -> list[list[str]]:
    """Each operator alone, and each factor whole, with its arguments and methods."""
    pieces: list[list[str]] = []
    floor = None  # the depth outside the factor being read
    for token, before in zip(tokens, [0, *depths(tokens)], strict=False):
        trailer = token in ("(", "[") or re.fullmatch(rf"\.{NAME}", token)
        if floor is not None and (before > floor or trailer):
            pieces[-1].append(token)
        else:
            pieces.append([token])
            floor = None if token in ALGEBRA else before
    return pieces


def _factor(piece: list[str], columns: frozenset[Any]) -> str:
    """The text of one factor. A bare one must be a column."""
    first = piece[0]
    if first == ".":
        raise CfstatsError(
            "'.' for all other columns is not supported, since it would adjust for identifiers "
            "and for what happened after treatment. List the terms, as with ' + '.join(names)."
        )
    if first in ("|", "||"):
        raise CfstatsError(
            "Random effects such as (1 | g) are not supported. Use cluster= for standard errors "
            "that allow for groups, or C(g) for fixed effects."
        )
    if first == "{":
        return spell(["I", "(", *piece[1:-1], ")"])
    if not re.fullmatch(rf"\.?{NAME}|`.+`", first):
        what = "The number" if re.fullmatch(NUMBER, first) else "The symbol"
        raise CfstatsError(
            f"{what} {first} is not a term. Put arithmetic and comparisons inside I(), as in "
            "I(age > 60), and a column name that has spaces or symbols in `backticks`."
        )
    if len(piece) > 1:
        return spell(piece)
    name = first.strip("`")
    if name not in columns and name.partition(".dt.")[0] not in columns:
        spaced = any(name in re.split(r"\W+", str(column)) for column in columns)
        advice = " Put a name that has spaces or symbols in `backticks`." if spaced else ""
        advice = "" if misread(name, columns) else advice
        raise CfstatsError(not_a_column(name, columns) + advice)
    return name


@functools.cache
def _parser() -> Any:
    """formulaic's parser, with products that keep patsy's order and stop before they explode."""
    from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
    from formulaic.parser.types import Operator, OrderedSet

    def interact(left: Any, right: Any) -> Any:
        if len(left) == 1 and list(left) == list(right):
            raise _LostSquare(*left)
        terms: dict[Any, None] = {}
        for a in left:
            terms.update(dict.fromkeys(a * b for b in right))
            if len(terms) > MAX_COLUMNS:
                raise CfstatsError(f"It has over {MAX_COLUMNS:,} terms. Use fewer interactions.")
        return OrderedSet(terms)

    def cross(left: Any, right: Any) -> Any:
        return OrderedSet([*left, *right, *interact(left, right)])

    def within(left: Any, right: Any) -> Any:
        return interact(left, [functools.reduce(operator.mul, right)])

    def power(base: Any, exponent: Any) -> Any:
        degree = "+".join(map(str, exponent))
        if not degree.isdigit():
            raise CfstatsError("A power must be a whole number. Put arithmetic inside I().")
        return functools.reduce(cross, [base] * min(int(degree), len(base) + 1))

    ours = {":": (300, interact), "*": (200, cross), "**": (500, power), "^": (500, power)}
    ours["in"] = 250, within

    class Resolver(DefaultOperatorResolver):
        @property
        def operators(self) -> list[Any]:
            return [o for o in super().operators if o.symbol not in ours] + [
                Operator(symbol, arity=2, precedence=rank, associativity="left", to_terms=function)
                for symbol, (rank, function) in ours.items()
            ]

    return DefaultFormulaParser(operator_resolver=Resolver())
