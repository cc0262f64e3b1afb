"""A formula: its response, and the terms of its right side."""

from __future__ import annotations

import copy
import functools
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import pandas as pd

from .. import marks
from ..data.frames import misread, not_a_column
from ..data.spared import distinct_columns
from ..errors import CfstatsError, listing, quoted
from .expression import Expression, name_set
from .syntax import NAME, NUMBER, TOKEN, depths, quote, spell, split, tokenize

ALGEBRA = {"+", "-", "*", "/", ":", "**", "^", "(", ")", "%in%"}
RIGHT_CENSORED = [["type", "=", q + kind + q] for kind in ("right", "counting") for q in "'\""]


class Formula:
    """A parsed formula, such as "y ~ x", "~ x", "x + z" or "Surv(time, event) ~ x".

    `columns` is the data, or only the names of its columns. With `offsets`, the right side may have
    terms such as offset(x).

    Attributes
    ----------
    text, left, right : str
        The formula and its sides. `left` is None when there is none.
    response : tuple of Expression
        None, one, or the times and the event of `Surv`.
    is_event : bool
        Whether the left side is in `Event()`.
    factors : tuple of Expression
        The distinct factors of the right side.
    terms : tuple of tuple of int
        Each term, as positions in `factors`. The intercept is ().
    offsets : tuple of Expression
        What is inside each offset(), whose coefficient is fixed at one.
    columns : tuple
        The columns that the right side reads.
    key : hashable
        Equal for equal right sides.

    Examples
    --------
    >>> Formula("y ~ log(age) * C(sex)", ["y", "age", "sex"]).columns
    ('age', 'sex')
    """

    def __init__(
        self, text: str, columns: Iterable[Hashable], role: str = "formula", offsets: bool = False
    ) -> None:
        if not isinstance(text, str):
            raise CfstatsError(
                f"{role} must be a formula in quotes, such as 'y ~ x', not {type(text).__name__}."
            )
        names = name_set(columns)
        columns = columns if isinstance(columns, pd.DataFrame) else names
        try:
            sides = _parse(text, names)
            sides, fixed = _without_offsets(sides, names) if offsets else (sides, [])
        except CfstatsError as error:
            raise CfstatsError(f"In {role}, {quoted(text)}: {error}") from None
        self.text, self.role, self.left, self.right = text, role, sides.left, sides.right
        self.is_event = bool(sides.left) and tokenize(sides.left or "")[:2] == ["Event", "("]
        self.response = tuple(Expression(part, columns, role) for part in sides.response)
        self.offsets = tuple(Expression(part, columns, role) for part in fixed)
        factors = [Expression(f, names if f in names else columns, role) for f in sides.factors]
        self._set_terms(factors, sides.terms)
        for part in (*self.response, *self.factors, *self.offsets):
            if not part.columns:
                raise part.refusal("It reads no column of the data. Put its values in the data.")
        if both := [c for c in self.explained if c in self.columns]:
            raise CfstatsError(
                f"In {role}, {quoted(text)}: {listing(both)} is on both sides. Remove it from the "
                "right side, or make the left side a column of its own if it is a change from "
                "baseline."
            )

    @property
    def explained(self) -> list[Hashable]:
        """The columns of the left side, but for those of a time of entry, which is known first."""
        first = self.response[0].columns if len(self.response) == 3 else ()
        return [c for part in self.response for c in part.columns if c not in first]

    def _set_terms(self, factors: list[Expression], terms: Iterable[tuple[int, ...]]) -> None:
        self.factors, self.terms = tuple(factors), tuple(terms)
        read = (name for part in (*factors, *self.offsets) for name in part.columns)
        self.columns = tuple(distinct_columns(read))
        self.key = (tuple(part.key for part in factors), self.terms)

    def said(self, adjusted: bool = True) -> str:
        """The right side as a mark: covariates that are `adjusted` for, or else a model's terms."""
        keys = [part.text if part.column is None else part.column for part in self.factors]
        terms = [[keys[i] for i in term] for term in self.terms if term]
        terms += [[f"offset({part.text})"] for part in self.offsets]
        return marks.terms(terms, self.right, adjusted)

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def plus(self, other: Formula) -> Formula:
        """The terms of both right sides, each once, with no left side."""
        factors = {part.key: part for part in (*self.factors, *other.factors)}
        position = {key: i for i, key in enumerate(factors)}
        terms: dict[frozenset[int], tuple[int, ...]] = {}
        for formula in (self, other):
            for term in formula.terms:
                moved = tuple(position[formula.factors[i].key] for i in term)
                terms.setdefault(frozenset(moved), moved)
        return self.with_terms(list(factors.values()), sorted(terms.values(), key=bool))

    @classmethod
    def of_columns(cls, names: Iterable[Hashable], categorical: bool = False) -> Formula:
        """An intercept and the main effects of these columns, whatever their names.

        An Expression may stand in place of a column. So do the terms that spare a column's gaps,
        if they read only these columns.
        """
        names = list(names)
        factors: dict[object, Expression] = {}
        for name in names:
            own = [name] if isinstance(name, Expression) else getattr(name, "terms", [])
            if not own or (isinstance(name, str) and any(set(t.columns) - set(names) for t in own)):
                own = [Expression(f"C({quote(name)})" if categorical else name, [name], "formula")]
            factors |= {part.key: part for part in own}
        terms = [(), *((i,) for i in range(len(factors)))]
        return cls("1", ()).with_terms([*factors.values()], terms)

    def with_terms(self, factors: list[Expression], terms: list[tuple[int, ...]]) -> Formula:
        """A right side of these terms, each given as its factors' positions."""
        texts = [part.text if part.column is None else quote(part.column) for part in factors]
        written = [":".join(texts[i] for i in term) for term in terms if term]
        new = copy.copy(self)
        new.offsets = ()
        new._set_terms(factors, terms)
        new.right = " + ".join(written if () in terms else ["0", *written]) or "1"
        new.text, new.left, new.response = f"~ {new.right}", None, ()
        return new

    def only(self, terms: list[tuple[int, ...]]) -> Formula:
        """A right side of an intercept and these of its own terms."""
        used = sorted({i for term in terms for i in term})
        moved = [tuple(map(used.index, term)) for term in terms]
        return self.with_terms([self.factors[i] for i in used], [(), *moved])

    def freed(self) -> Formula:
        """The right side with each offset as an ordinary term."""
        factors = [*self.factors, *self.offsets]
        more = [(i,) for i in range(len(self.factors), len(factors))]
        return self.with_terms(factors, [*self.terms, *more])


class _Sides(NamedTuple):
    left: str | None
    right: str
    response: tuple[str, ...]
    factors: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]


@functools.lru_cache(maxsize=256)
def _parse(text: str, columns: frozenset[Hashable]) -> _Sides:
    if text in columns:
        return _Sides(None, text, (), (text,), ((), (0,)))
    *before, tokens = split(tokenize(text), "~")
    if len(before) > 1 or not tokens:
        raise CfstatsError("A formula has one ~ with terms after it, as in 'y ~ x' or 'y ~ 1'.")
    left, right = "", text
    if before:
        tilde = list(TOKEN.finditer(text))[len(before[0])]
        left, right = text[: tilde.start()].strip(), text[tilde.end() :]
    terms = sorted(_expand(tokens, columns), key=bool)
    position = {part: i for i, part in enumerate(dict.fromkeys(f for t in terms for f in t))}
    return _Sides(
        left or None,
        right.strip(),
        _response(left, before[0]) if left else (),
        tuple(position),
        tuple(tuple(position[part] for part in term) for term in terms),
    )


def _response(left: str, tokens: list[str]) -> tuple[str, ...]:
    if tokens[:2] == ["Event", "("] and 0 not in list(depths(tokens))[1:-1]:
        if len(split(tokens[2:-1], ",")) > 1 or not tokens[2:-1]:
            raise CfstatsError(
                "Event() takes only the status in each period, as in Event(status). The period "
                "goes in time=."
            )
        return (spell(tokens[2:-1]),)
    if tokens[:2] != ["Surv", "("] or tokens[-1] != ")":
        return (left,)
    parts = [part for part in split(tokens[2:-1], ",") if part not in RIGHT_CENSORED]
    named = {part[0]: part[2:] for part in parts if part[1:2] == ["="]}
    unnamed = iter(part for part in parts if part[1:2] != ["="])
    names = ("time", "event") if len(parts) == 2 else ("time", "time2", "event")
    ordered = [named.get(name) or next(unnamed, []) for name in names]
    if len(parts) != len(names) or not all(ordered):
        raise CfstatsError(
            "Surv() takes a time and an event, as in Surv(time, status == 2), or with delayed "
            "entry Surv(entry, exit, event). Interval censoring is not supported."
        )
    return tuple(map(spell, ordered))


def _without_offsets(sides: _Sides, columns: frozenset[Hashable]) -> tuple[_Sides, list[str]]:
    """The other terms, and what is inside each offset()."""
    found = {}
    for position, text in enumerate(sides.factors):
        if text not in columns and (tokens := tokenize(text))[:2] == ["offset", "("]:
            alone = all(len(term) == 1 for term in sides.terms if position in term)
            if not (alone and tokens[2:-1] and all(list(depths(tokens))[1:-1])):
                raise CfstatsError("offset() must be a term of its own, as in '~ x + offset(z)'.")
            found[position] = spell(tokens[2:-1])
    kept = [i for i in range(len(sides.factors)) if i not in found]
    terms = [tuple(map(kept.index, term)) for term in sides.terms if found.keys().isdisjoint(term)]
    factors = tuple(sides.factors[i] for i in kept)
    return sides._replace(factors=factors, terms=tuple(terms)), list(found.values())


def _expand(tokens: list[str], columns: frozenset[Hashable]) -> tuple[tuple[str, ...], ...]:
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
    shorter, runs = _shortened(words)
    try:
        found = terms_of(" ".join(shorter))
        terms = [tuple(map(texts.__getitem__, own)) for t in found for own in runs.get(t, [t])]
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


def _shortened(words: list[str]) -> tuple[list[str], dict[tuple[str, ...], list[tuple[str, ...]]]]:
    """The words with only the first of each run of plain added terms, and the run that each leads.

    formulaic takes time in the square of the count of terms, and claims data have thousands.
    """
    counts, padded = Counter(words), [")", "+", *words, "+"]
    shorter, runs, run = list[str](), dict[tuple[str, ...], list[tuple[str, ...]]](), None
    for place, (word, depth) in enumerate(zip(words, depths(words), strict=True)):
        earlier, before, _, after = padded[place : place + 4]
        added = before == after == "+" and (earlier == ")" or earlier not in ALGEBRA)
        if added and not depth and word[0] == "f" and counts[word] == 1:
            if run is not None:
                run.append((word,))
                shorter.pop()
                continue
            run = runs[word,] = [(word,)]
        elif word != "+":
            run = None
        shorter.append(word)
    return shorter, runs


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
