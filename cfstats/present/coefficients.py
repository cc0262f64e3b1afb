"""Coefficients as a journal lays them out: levels under their variable, and a curve as one row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.coding import as_text
from ..design import Design
from ..design.factors import Factor
from ..design.values import Pick
from ..tables.names import Names
from .report import Coefficient, Ingredient
from .terms import TermWords

TIMES = " \N{MULTIPLICATION SIGN} "


def coefficients_of(design: Design, frame: pd.DataFrame) -> dict[str, Coefficient]:
    """What each column of a design is, in the formula's order. No row of `frame` is kept."""
    found, terms = {}, design.formula.terms
    places = {frozenset(own): k for k, own in reversed(list(enumerate(terms)))}
    alike = defaultdict[tuple[str, int], list[Pick]](list)
    for term, picks in zip(design.terms, design.parts, strict=True):
        for i, pick in picks:
            alike[term, i].append(pick)
    namers = {key: _namer(design.factors[key[1]], frame, picks) for key, picks in alike.items()}
    for name, term, picks in zip(design.names, design.terms, design.parts, strict=True):
        parts = tuple(namers[term, i](pick) for i, pick in sorted(picks, key=_first))
        found[name] = Coefficient(parts, places.get(frozenset(i for i, _ in picks), len(terms)))
    return found


def _first(pick: tuple[int, object]) -> int:
    return pick[0]


def _namer(
    factor: Factor, frame: pd.DataFrame, picks: Sequence[Pick]
) -> Callable[[Pick], Ingredient]:
    """What each pick is, among all the `picks` that one term makes of a factor."""
    expression = factor.expression
    key = expression.text if expression.column is None else expression.column
    if factor.levels is None:
        if (factor.width or 1) > 1:
            return lambda pick: Ingredient(key, column=int(pick or 0) + 1)
        values = None if expression.column is None else frame[expression.column]
        is_flag = values is not None and bool(((values == 0) | (values == 1)).all())
        return lambda _: Ingredient(key, (1,), (0,), is_flag=True) if is_flag else Ingredient(key)
    if None in (marked := {_marked(pick) for pick in picks}):
        codings = list(dict.fromkeys(tuple(factor.numbers(pick)) for pick in picks))
        return lambda pick: Ingredient(
            key, column=codings.index(tuple(factor.numbers(pick))) + 1, is_contrast=True
        )
    levels = dict[int | None, Hashable](enumerate(map(as_text, factor.levels)))
    left = tuple(level for code, level in levels.items() if code not in marked)
    left = left if len(left) == 1 else ()

    def indicator(pick: Pick) -> Ingredient:
        level = levels[_marked(pick)]
        return Ingredient(key, (level,), left, str(level) == "True" and bool(left))

    return indicator


def _marked(pick: Pick) -> int | None:
    """The level, if the pick is the indicator of one."""
    if not isinstance(pick, np.ndarray):
        return pick
    return int(pick.argmax()) if np.isin(pick, (0, 1)).all() and pick.sum() == 1 else None


class Line(NamedTuple):
    """A row of a table of coefficients. Rows of two tables align if these are equal."""

    heading: str  # its variable, if it stands under one
    stub: str
    key: Hashable

    def __str__(self) -> str:
        return f"{self.heading}: {self.stub}" if self.heading else self.stub


class TermLayout:
    """The rows for a model's coefficients, under some names."""

    def __init__(
        self, known: Mapping[str, Coefficient], names: Names, treatment: Hashable, clock: str
    ) -> None:
        self.known, self.names, self.treatment = known, names, treatment
        self.words = TermWords(names, clock, in_table=True)
        alone = (own.parts[0].factor for own in known.values() if len(own.parts) == 1)
        self.mains = self.words.main_effects(alone)

    def _level(self, part: Ingredient, value: Hashable) -> str | None:
        key = self.words.factor(part.factor).key
        return self.names.level(key, value, is_arm=key == self.treatment)

    def _detail(self, part: Ingredient) -> str:
        """What tells a column from the others of its factor, if anything must."""
        if part.column:
            return f"{'Contrast' if part.is_contrast else 'Term'} {part.column}"
        if not part.level:
            return ""
        return self._level(part, part.level[0]) or ("" if part.is_flag else str(part.level[0]))

    def line(self, name: str) -> Line:
        """The row of one coefficient."""
        parts, exact = self.known[name].parts, self.names.name(name)
        variables = [str(self.words.factor(part.factor)) for part in parts]
        details = [self._detail(part) for part in parts]
        if not any(details):
            return Line("", exact or TIMES.join(variables) or name, name)
        exact = None if name in (part.factor for part in parts) else exact
        stub = exact or TIMES.join(filter(None, details))
        return Line(TIMES.join(variables), stub, tuple(map(self._key, parts)))

    def _key(self, part: Ingredient) -> Hashable:
        """The same for a level, whichever is the reference."""
        return part if part.column else (self.words.factor(part.factor).key, part.level)

    def _curve(self, name: str) -> Line | None:
        """The row that a coefficient shares, if it is of a spline or a polynomial."""
        parts = self.known[name].parts
        read = [self.mains.get(part.factor) or self.words.factor(part.factor) for part in parts]
        if not any(own.curve for own in read):
            return None
        return Line("", TIMES.join(map(str, read)), tuple(own.key for own in read))

    def lines(self, names: Sequence[str], tested: bool) -> Iterator[tuple[Line, list[str]]]:
        """Each row with its coefficients: none for a reference, and several for a joint test."""
        ordered, seen = sorted(names, key=lambda name: self.known[name].place), set[Line]()
        curves = {name: self._curve(name) if tested else None for name in ordered}
        for name, curve in curves.items():
            members = [other for other in ordered if curves[other] == curve]
            if curve is not None and len(members) > 1:
                if name == members[0]:
                    yield curve, members
                continue
            line, (first, *others) = self.line(name), self.known[name].parts or [Ingredient(None)]
            if line.heading and first.reference and not others:
                (level,) = first.reference
                stub = self._level(first, level) or str(level)
                key = (self._key(first._replace(level=(level,))),)
                if (reference := Line(line.heading, stub, key)) not in seen:
                    seen.add(reference)
                    yield reference, []
            yield line, [name]
