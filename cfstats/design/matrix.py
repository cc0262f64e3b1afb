"""The design matrix, with one row for each coefficient, named and ordered as in statsmodels."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..errors import CfstatsError, plural
from .factors import Factor
from .formula import Formula
from .limits import MAX_COLUMNS, check_size, too_wide
from .values import Part, Values

if TYPE_CHECKING:
    from scipy.sparse import csc_array

FEW_COLUMNS, FEW_CELLS = 100, 10**6  # which need no check


class Undefined(CfstatsError):
    """A term that is not finite in the `rows` at some positions."""

    def __init__(self, message: str, rows: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.rows = np.arange(0) if rows is None else rows


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """A right side with the levels, knots and centres of the rows that it was built on.

    Attributes
    ----------
    formula : Formula
    names : tuple of str
        The name of each coefficient.
    terms : tuple of str
        The text of the term that each belongs to.
    has_intercept : bool
    """

    formula: Formula
    names: tuple[str, ...]
    terms: tuple[str, ...]
    has_intercept: bool
    factors: list[Factor] = dataclasses.field(repr=False)
    parts: list[list[Part]] = dataclasses.field(repr=False)

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """The (p, n) matrix of new rows."""
        if not len(frame):
            return np.empty((len(self.names), 0))
        self.check_dense(len(frame), range(len(self.names)))
        return self.dense(self.values(frame))

    def values(self, frame: pd.DataFrame) -> Values:
        return Values(self.factors, (factor.values(frame) for factor in self.factors), len(frame))

    def reading(self, columns: Set[Hashable]) -> list[int]:
        """The positions of the coefficients that depend on some columns."""
        reads = [not columns.isdisjoint(factor.expression.columns) for factor in self.factors]
        return [j for j, parts in enumerate(self.parts) if any(reads[f] for f, _ in parts)]

    def only(self, positions: Sequence[int]) -> Design:
        """Some of the coefficients, with only the factors that they need."""
        used = sorted({factor for j in positions for factor, _ in self.parts[j]})
        place = dict(zip(used, itertools.count()))
        return dataclasses.replace(
            self,
            names=tuple(self.names[j] for j in positions),
            terms=tuple(self.terms[j] for j in positions),
            factors=[self.factors[f] for f in used],
            parts=[[(place[f], pick) for f, pick in self.parts[j]] for j in positions],
        )

    def keeping(self, positions: Iterable[int]) -> Design:
        """Some of the coefficients. Every factor stays, so the same new rows are refused."""
        columns = [(self.names[j], self.terms[j], self.parts[j]) for j in positions]
        return self._of(columns, self.factors)

    def with_intercept(self) -> Design:
        """The design with a constant first, if it has none."""
        if self.has_intercept:
            return self
        columns = zip(self.names, self.terms, self.parts, strict=True)
        return self._of([("Intercept", "Intercept", []), *columns], self.factors)

    def with_offsets(self, frame: pd.DataFrame) -> Design:
        """The design, and then a column for each of the formula's offsets, fitted to these rows."""
        columns, factors = list(zip(self.names, self.terms, self.parts, strict=True)), self.factors
        for expression in self.formula.offsets:
            factor, name = Factor(expression), f"offset({expression.text})"
            factor.fit(frame)
            if factor.levels is not None or factor.width is not None:
                raise expression.refusal(
                    "An offset must be one number for each row. Convert it with as.numeric()."
                )
            columns.append((name, name, [(len(factors), None)]))
            factors = [*factors, factor]
        return self._of(columns, factors)

    def _of(self, columns: Sequence[tuple[str, str, list[Part]]], factors: list[Factor]) -> Design:
        names, terms, parts = zip(*columns, strict=True)
        return Design(self.formula, names, terms, not parts[0], factors, list(parts))

    def categories(self, frame: pd.DataFrame) -> dict[Hashable, pd.Series]:
        """Each categorical factor's values, under its column's name if it reads just one."""
        found: dict[Hashable, pd.Series] = {}
        for factor in sorted(self.factors, key=lambda f: f.expression.column is None):
            if factor.levels is not None:
                columns, text = factor.expression.columns, factor.expression.text
                name = columns[0] if len(columns) == 1 and columns[0] not in found else text
                levels = pd.Index(factor.levels, dtype=object, tupleize_cols=False)
                values = pd.Categorical.from_codes(factor.values(frame), levels)
                found[name] = pd.Series(values, index=frame.index, name=name)
        return found

    def dense(self, values: Values, positions: Sequence[int] | None = None) -> np.ndarray:
        """All the columns or those at some positions, as a fresh array."""
        positions = range(len(self.names)) if positions is None else positions
        matrix = np.empty((len(positions), values.count))
        with np.errstate(all="ignore"):
            for row, position in zip(matrix, positions, strict=True):
                values.fill(row, self.parts[position])
            finite = math.isfinite(matrix.sum())
        for row, position in zip(matrix, positions, strict=True) if not finite else ():
            if count := len(bad := np.flatnonzero(~np.isfinite(row))):
                raise Undefined(
                    f"In {self.formula.role}, {self.terms[position]!r} is infinite or undefined in "
                    f"{plural(count, 'row')}, as after the log of zero or less, or a division "
                    "by zero. Correct or remove those rows, or use another transform.",
                    bad,
                )
        return matrix

    def sparse(self, values: Values, positions: Sequence[int]) -> csc_array:
        """The columns at some positions."""
        with np.errstate(all="ignore"):
            matrix = values.sparse([self.parts[j] for j in positions])
            firsts = {self.terms[j]: j for j in reversed(positions)}.values()
            doubtful = [j for j in firsts if not values.are_finite(self.parts[j])]
        overflown = np.take(positions, matrix.indices[~np.isfinite(matrix.data)][:1])
        for position in (*doubtful, *overflown):
            self.dense(values, [position])  # which refuses it
        return matrix

    def check_dense(self, rows: int, positions: Sequence[int]) -> None:
        """Refuse these columns if they are too many to hold dense."""
        if len(positions) > FEW_COLUMNS or rows * len(positions) > FEW_CELLS:
            widest = collections.Counter(self.terms[j] for j in positions).most_common(1)[0][0]
            check_size(f"In {self.formula.role}, {widest!r}", rows, len(positions))


def build_design(formula: Formula, frame: pd.DataFrame) -> tuple[Design, np.ndarray]:
    """Fit a right side to rows with no missing value in `formula.columns`.

    Returns
    -------
    design : Design
    matrix : ndarray
        Fresh float64 of shape (p, n): terms by rows.

    Examples
    --------
    >>> frame = pd.DataFrame({"age": [50, 70], "sex": ["F", "M"]})
    >>> design, matrix = build_design(Formula("age + sex", frame.columns), frame)
    >>> design.names
    ('Intercept', 'sex[T.M]', 'age')
    >>> matrix.tolist()
    [[1.0, 1.0], [0.0, 1.0], [50.0, 70.0]]
    """
    design, values = fit_design(formula, frame)
    design.check_dense(len(frame), range(len(design.names)))
    return design, design.dense(values)


def fit_design(formula: Formula, frame: pd.DataFrame) -> tuple[Design, Values]:
    """`build_design`, with the factors' values in place of the matrix."""
    if not len(frame):
        raise CfstatsError(f"No rows are left for {formula.role}. Check for missing values.")
    factors = [Factor(expression) for expression in formula.factors]
    values = Values(factors, (factor.fit(frame) for factor in factors), len(frame))
    blocks = list(_blocks(formula, factors))
    widths = [math.prod(_width(factors[i], cut) for i, cut in block) for _, block in blocks]
    if sum(widths) > MAX_COLUMNS:
        raise too_wide(_subject(formula, blocks[int(np.argmax(widths))][0]), sum(widths))
    names: dict[str, None] = {}
    terms, parts = [], []
    for term, block in blocks:
        choices = [_columns(i, factors[i], reduced) for i, reduced in block]
        text = _text(formula, term)
        for backwards in itertools.product(*choices[::-1]):  # the first factor varies fastest
            name = ":".join([label for label, _ in backwards[::-1]]) or "Intercept"
            while name in names or (term and name == "Intercept"):
                name = f'Q("{name}")'
            names[name] = None
            terms.append(text)
            parts.append([part for _, part in backwards])
    design = Design(formula, tuple(names), tuple(terms), () in formula.terms, factors, parts)
    return design, values


def _blocks(
    formula: Formula, factors: list[Factor]
) -> Iterator[tuple[tuple[int, ...], list[tuple[int, bool]]]]:
    """Each term's blocks of columns, as (factor, whether it loses a level) pairs.

    Terms with the same numeric factors form a group, and the group with none comes first. A term
    spans every subset of its categorical factors, and gets those that its group lacks so far.
    """
    labelled = {i for i, factor in enumerate(factors) if factor.levels is not None}
    groups: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): []}
    for term in formula.terms:
        groups.setdefault(frozenset(term) - labelled, []).append(term)
    for numeric, terms in groups.items():
        spanned: set[frozenset[int]] = set()
        for term in sorted(terms, key=len):
            own = [i for i in term if i in labelled]
            if not own:
                spanned.add(frozenset())
                yield term, [(i, False) for i in term]
                continue
            if (cells := math.prod(max(2, _width(factors[i], False)) for i in own)) > MAX_COLUMNS:
                raise too_wide(_subject(formula, term), cells)
            subsets = [s for k in range(len(own) + 1) for s in itertools.combinations(own, k)]
            new = [dict.fromkeys(s, True) for s in subsets if frozenset(s) not in spanned]
            spanned.update(map(frozenset, subsets))
            for block in _merge(new):
                yield term, [(i, block.get(i, False)) for i in term if i in block or i in numeric]


def _merge(blocks: list[dict[int, bool]]) -> list[dict[int, bool]]:
    """Fold each block into a later one with one factor more, which then keeps all its levels."""
    while True:
        for short, long in itertools.combinations(blocks, 2):
            if len(long) == len(short) + 1 and short.items() <= long.items():
                long.update(dict.fromkeys(long.keys() - short.keys(), False))
                blocks.remove(short)
                break
        else:
            return blocks


def _width(factor: Factor, reduced: bool) -> int:
    return (factor.width or 1) if factor.levels is None else len(factor.levels) - reduced


def _columns(position: int, factor: Factor, reduced: bool) -> list[tuple[str, Part]]:
    """The name and the part of each column that one factor gives."""
    text = factor.expression.text
    if factor.levels is not None:
        coded = zip(*factor.coding(reduced), strict=True)
        return [(text + suffix, (position, row)) for suffix, row in coded]
    if (factor.width or 1) > 1:
        return [(f"{text}[{j}]", (position, j)) for j in range(factor.width or 1)]
    return [(text, (position, 0 if factor.width else None))]


def _text(formula: Formula, term: tuple[int, ...]) -> str:
    return ":".join([formula.factors[i].text for i in term]) or "Intercept"


def _subject(formula: Formula, term: tuple[int, ...]) -> str:
    return f"In {formula.role}, {_text(formula, term)!r}"
