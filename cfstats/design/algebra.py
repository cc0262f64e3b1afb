"""The right side of a formula, expanded into terms by formulaic."""

from __future__ import annotations

import re
from collections.abc import Hashable

from ..data.frames import misread, not_a_column
from ..errors import CfstatsError
from .syntax import NAME, NUMBER, depths, spell

ALGEBRA = {"+", "-", "*", "/", ":", "**", "^", "(", ")", "%in%"}


def expand(tokens: list[str], columns: frozenset[Hashable]) -> tuple[tuple[str, ...], ...]:
    """Each term as the texts of its factors. The intercept is the term with none."""
    from ._formulaic import FAULTS, LostSquare, terms_of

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
        terms = [tuple(texts[alias] for alias in term) for term in terms_of(" ".join(words))]
    except LostSquare as error:
        name = re.sub(r"f\d+", lambda alias: texts[alias[0]], str(error))
        raise CfstatsError(
            f"Outside I(), a power or product of {name!r} with itself is just {name!r}. "
            f"For its square, write I({name}**2)."
        ) from None
    except CfstatsError:
        raise
    except (*FAULTS, TypeError) as error:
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


def _factor(piece: list[str], columns: frozenset[Hashable]) -> str:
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
