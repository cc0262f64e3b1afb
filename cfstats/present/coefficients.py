"""Coefficients as a journal lays them out: levels under their variable, and a curve as one row."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.coding import as_text
from ..design import Design
from ..tables.names import Names
from .report import Coefficient, Ingredient
from .terms import TermWords

TIMES = " \N{MULTIPLICATION SIGN} "


def coefficients_of(design: Design, frame: pd.DataFrame) -> dict[str, Coefficient]:
    """What each column of a design is, in the formula's order. No row of `frame` is kept."""
    found, formula = {}, design.formula
    for name, term, picks in zip(design.names, design.terms, design.parts, strict=True):
        alike = [own for t, own in zip(design.terms, design.parts, strict=True) if t == term]
        parts = tuple(_part(design, frame, i, pick, alike) for i, pick in sorted(picks, key=_first))
        factors = {i for i, _ in picks}
        place = next((k for k, own in enumerate(formula.terms) if factors == {*own}), None)
        found[name] = Coefficient(parts, len(formula.terms) if place is None else place)
    return found


def _first(pick: tuple[int, object]) -> int:
    return pick[0]


def _part(
    design: Design,
    frame: pd.DataFrame,
    position: int,
    pick: int | np.ndarray | None,
    term: Sequence[Sequence[tuple[int, object]]],
) -> Ingredient:
    factor = design.factors[position]
    expression = factor.expression
    key = expression.text if expression.column is None else expression.column
    if factor.levels is None:
        if (factor.width or 1) > 1:
            return Ingredient(key, column=int(pick or 0) + 1)
        values = None if expression.column is None else frame[expression.column]
        is_flag = values is not None and bool(((values == 0) | (values == 1)).all())
        return Ingredient(key, (1,), (0,), is_flag=True) if is_flag else Ingredient(key)
    rows = np.array([own for picks in term for i, own in picks if i == position])
    if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):  # not indicators
        codings = list(dict.fromkeys(map(tuple, rows)))
        return Ingredient(key, column=codings.index(tuple(np.asarray(pick))) + 1, is_contrast=True)
    levels = [as_text(level) for level in factor.levels]
    level = levels[int(np.argmax(np.asarray(pick)))]
    left = [own for own, used in zip(levels, rows.sum(axis=0), strict=True) if not used]
    is_flag = str(level) == "True" and len(left) == 1
    return Ingredient(key, (level,), tuple(left) if len(left) == 1 else (), is_flag)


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
