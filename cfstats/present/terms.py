"""A formula's terms in words: "age (restricted cubic spline with 3 knots)" for rcs(age, 3)."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ..design.syntax import NAME, NUMBER, STRING, depths, spell, split, tokenize
from ..errors import CfstatsError, series
from ..tables.names import INTERACTION, Names, split_unit

Term = tuple[Hashable, ...]  # its factors: a column, or the text of a call
UNSEEN = {"I", "C", "factor", "as.factor", "as_factor", "relevel", "as.numeric", "as.integer"}
SPLINES = {
    "rcs": "restricted cubic spline",
    "ns": "natural cubic spline",
    "cr": "natural cubic spline",
    "cc": "cyclic cubic spline",
    "bs": "B-spline",
}
FORMS = {
    **dict.fromkeys(("scale", "standardize"), "standardized"),
    **dict.fromkeys(("cut", "pd.cut", "pd.qcut"), "in categories"),
    "log": "log-transformed",
    "log2": "log to base 2",
    "log10": "log to base 10",
    "log1p": "log of one plus the value",
    "sqrt": "square root",
    "center": "centred",
    "lag": "previous period",
    "cumulative": "cumulative",
    "baseline": "at time zero",
    "offset": "as an offset",
}
POWERS = {2: "squared", 3: "cubed"}
DEGREES = {1: "linear", 2: "quadratic", 3: "cubic"}
SIGNS = {"==": "=", "!=": "≠", ">=": "≥", "<=": "≤", "**": "^", "*": "\N{MULTIPLICATION SIGN}"}
SIGNS |= {"&": "and", "&&": "and", "|": "or", "||": "or", "%in%": "in", "!": "not", "c": ""}
COMPARISONS = ("==", "!=", ">=", "<=", ">", "<")


class Read(NamedTuple):
    """A factor: what it is of, as a key and in words, and what was done to that."""

    key: Hashable
    name: str
    forms: tuple[str, ...] = ()
    power: int = 1
    curve: str = ""  # "spline" or "polynomial"

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.forms)})" if self.forms else self.name

    def then(self, form: str, curve: str = "") -> Read:
        return Read((self.key, form), self.name, (*self.forms, form), 1, curve)


def _call(tokens: list[str]) -> tuple[str, list[list[str]]] | None:
    """The function and its arguments, if the tokens are one call."""
    if tokens[1:2] != ["("] or tokens[-1] != ")" or 0 in list(depths(tokens))[1:-1]:
        return None
    return tokens[0].removeprefix("np."), split(tokens[2:-1], ",")


def _tokens(text: Hashable) -> list[str]:
    try:
        return tokenize(str(text))
    except CfstatsError:  # a column's name need not be code
        return []


def _argument(arguments: list[list[str]], position: int | None, *names: str) -> list[str]:
    for each in arguments:
        if each[1:2] == ["="] and each[0] in names:
            return each[2:]
    unnamed = [each for each in arguments if each[1:2] != ["="]]
    return unnamed[position] if position is not None and position < len(unnamed) else []


def _places(tokens: list[str]) -> list[str]:
    """The numbers in a list that is written out."""
    inside = [token for token in tokens if token not in ("c", "(", ")", "[", "]")]
    each = ["".join(part) for part in split(inside, ",")]
    return each if all(re.fullmatch(f"-?{NUMBER}", x) for x in each) else []


def _spline(function: str, arguments: list[list[str]]) -> str:
    words, size = SPLINES[function], _argument(arguments, 1, "df", "parms")
    knots = _argument(arguments, 2, "knots")
    if function == "bs" and (degree := _places(_argument(arguments, 3, "degree") or ["3"])):
        words = f"{DEGREES.get(int(float(degree[0])), f'degree-{degree[0]}')} {words}"
    if function == "rcs":
        size = knots or size or ["5"]
        knots = size if len(size) > 1 else []
    if knots:
        places = _places(knots)
        many = "knots" if places[1:] else "a knot"
        return f"{words} with {many} at {series(places)}" if places else words
    unit = "knots" if function == "rcs" else "degrees of freedom"
    return f"{words} with {size[0]} {unit}" if len(size) == 1 and size[0].isdigit() else words


def _literal(tokens: list[str]) -> Hashable:
    """The value of a number or of text in quotes, or else None."""
    text = "".join(tokens)
    if re.fullmatch(f"-?{NUMBER}", text):
        return int(value) if (value := float(text)).is_integer() else value
    return text[1:-1] if len(tokens) == 1 and re.fullmatch(STRING, text) else None


class TermWords:
    """Words for terms, as a sentence has them or, `in_table`, as a stub does."""

    def __init__(self, names: Names, clock: str = "", in_table: bool = False) -> None:
        self.names, self.clock, self.in_table = names, clock, in_table

    def _named(self, key: Hashable) -> Read | None:
        if (label := self.names.name(key)) is None:
            return None
        return Read(key, label if self.in_table else self.names.inline(split_unit(label)[0]))

    def factor(self, text: Hashable) -> Read:
        """A column, or a call. Any other text is a column's name, whatever it holds."""
        tokens = _tokens(text)
        if named := self._named(text):
            return named
        if (call := _call(tokens)) and " (" not in str(text).partition(")")[0][: len(call[0]) + 2]:
            return self._read(tokens)
        return Read(text, str(text))

    def expression(self, text: str) -> str:
        return str(self._named(text) or self._read(_tokens(text) or [text]))

    def _read(self, tokens: list[str]) -> Read:
        if tokens[0] == "(" and (bracketed := _call(["I", *tokens])) and not bracketed[1][1:]:
            return self._read(tokens[1:-1])
        text = spell(tokens).strip("`") if len(tokens) == 1 else spell(tokens)
        if named := self._named(text):
            return named
        if len(tokens) == 1:
            return Read(text, text)
        return self._called(*call, text) if (call := _call(tokens)) else self._arithmetic(tokens)

    def _called(self, function: str, arguments: list[list[str]], text: str) -> Read:
        if function == "followup":
            words = f"{self.clock or 'periods'} since time zero"
            return Read(text, words.capitalize() if self.in_table else words)
        if not (first := _argument(arguments, 0, "x", "data")):
            return Read(text, text)
        if function == "Q":
            key = _literal(first)  # a subgroup's expression is held as a column of that name
            is_condition = set(_tokens(key)) & set(COMPARISONS)
            return self._named(key) or (
                self._read(_tokens(key)) if is_condition else self.factor(key)
            )
        inner, more = self._read(first), _places(_argument(arguments, 1, "degree"))
        if function in UNSEEN:
            return inner
        if function in SPLINES:
            return inner.then("spline" if self.in_table else _spline(function, arguments), "spline")
        if function == "poly" and more:
            return self.polynomial(inner, int(float(more[0])))
        if function == "lag" and arguments[1:] and arguments[1][-1] != "1":
            return inner.then(f"{arguments[1][-1]} periods earlier")
        if function == "cumulative" and inner.forms == (FORMS["lag"],):
            return Read(text, inner.name, ("total over earlier periods",))
        if function in FORMS and not (function == "log" and arguments[1:]):
            return inner.then(FORMS[function])
        inside = ", ".join(str(self._read(each)) for each in arguments if each)
        return Read(text, f"{function}({inside})")

    def polynomial(self, of: Read, degree: int) -> Read:
        return of.then(DEGREES.get(degree, f"polynomial of degree {degree}"), "polynomial")

    def _arithmetic(self, tokens: list[str]) -> Read:
        for sign in (*COMPARISONS, "/", "**", "^"):
            left, *right = split(tokens, sign)
            whole = len(left) == 1 or (left and (_call(left) or _call(["I", *left])))
            if len(right) == 1 and whole and (value := _literal(right[0])) is not None:
                return self._against(self._read(left), sign, value)
        words, levels, start = [], [0, *depths(tokens)], 0
        while start < len(tokens):
            token, end = tokens[start], start + 1
            is_name = re.fullmatch(f"{NAME}|`.+`", token) and token not in (
                "and",
                "or",
                "in",
                "not",
            )
            if is_name and token != "c" and tokens[end : end + 1] == ["("]:
                end = levels.index(levels[start], start + 2)
            if is_name and (token != "c" or tokens[end : end + 1] != ["("]):
                read = self._read(tokens[start:end])
                words.append(str(read._replace(name=split_unit(read.name)[0])))
            else:
                words.append(token[1:-1] if token[0] in "'\"" else SIGNS.get(token, token))
            start = end
        before = ["(", *words]
        spaced = (
            " " * (last not in ("(", "[", "") and word not in (")", "]", ",")) + word
            for last, word in zip(before, words, strict=False)
        )
        return Read(spell(tokens), "".join(spaced))

    def _against(self, of: Read, sign: str, value: Hashable) -> Read:
        """A column compared with a constant, divided by one or raised to one."""
        if sign in ("**", "^"):
            raised = of.then(POWERS.get(value, f"to the power {value}"))  # type: ignore[call-overload]
            whole = isinstance(value, int) and value > 1
            return raised._replace(key=of.key, power=value) if whole else raised  # type: ignore[arg-type]
        unit = split_unit(self.names.name(of.key) or "")[1]
        bare, amount = of._replace(name=split_unit(of.name)[0]), f"{value} {unit}".rstrip()
        if sign == "/":
            return bare.then(f"per {amount}")
        if sign == "==" and (level := self.names.level(of.key, value)) is not None:
            return Read((of.key, value), level if self.in_table else self.names.inline(level))
        return Read((of.key, sign, value), f"{bare} {SIGNS.get(sign, sign)} {amount}")

    def main_effects(self, factors: Iterable[Hashable]) -> dict[Hashable, Read]:
        """The words for each. A column and its powers share those of one polynomial."""
        read = {factor: self.factor(factor) for factor in factors}
        for factor, own in list(read.items()):
            alike = {k: r.power for k, r in read.items() if r.key == own.key}
            if own.power == 1 < len(alike) and {*alike.values()} == {*range(1, len(alike) + 1)}:
                read |= dict.fromkeys(alike, self.polynomial(read[factor], len(alike)))
        return read

    def listed(self, terms: Sequence[Term]) -> str:
        """The main effects, and then the interactions."""
        mains = self.main_effects(term[0] for term in terms if len(term) == 1)
        words = series(mains.values())

        def short(factor: Hashable) -> str:
            own = mains.get(factor)
            unique = own and len({r for r in mains.values() if r.name == own.name}) == 1
            return own.name if own and unique else str(self.factor(factor))

        crossed = list(dict.fromkeys(tuple(map(short, term)) for term in terms if len(term) > 1))
        pairs, parts = [term for term in crossed if len(term) == 2], []
        names = {*map(short, mains)} if len(pairs) > 2 else set()
        every = set(map(frozenset, itertools.combinations(names, 2)))
        if len(every) > 2 and every == set(map(frozenset, pairs)):
            pairs, parts = [], ["all their two-way interactions"]
        while pairs:
            factors = [name for pair in pairs for name in pair]
            most = max(factors, key=factors.count)
            others = [pair[pair[0] == most] for pair in pairs if most in pair]
            parts.append(
                f"the interaction{'s' * (len(others) > 1)} of {most} with {series(others)}"
            )
            pairs = [pair for pair in pairs if most not in pair]
        parts += [f"the interaction of {series(term)}" for term in crossed if len(term) > 2]
        lead = f"{words} and " if len(mains) == 1 else f"{words}, and " if mains else ""
        return lead + ", and ".join(parts) if parts else words or "an intercept alone"


def terms_of_columns(names: Iterable[Hashable]) -> list[Term]:
    """The terms that some columns of a design belong to, as far as their names tell."""

    def factor(part: str) -> str:
        return re.sub(r"(?<=.)\[(?:T\.)?[^\[\]]*\]$|\[T\..*\]$| = [^()]*$", "", part)

    each = (tuple(map(factor, INTERACTION.split(str(name)))) for name in names)
    return list(dict.fromkeys(each))
