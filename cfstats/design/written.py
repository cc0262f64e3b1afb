"""A fitted design as arithmetic that a reader can do by hand.

Each column is a sum of multiples of plain pieces, such as `age`, `(stage == 'II')` or
`max(age - 50, 0)^3`. A spline of any kind is a polynomial between its knots, so its pieces are
truncated powers. Their multiples are found from the fitted basis itself, and must reproduce it.
"""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ..data.coding import plain_label
from ..data.decimals import as_typed
from ..errors import CfstatsError, series
from .expression import Computed, Expression, Memory
from .factors import Factor
from .matrix import Design
from .stored import MALFORMED
from .syntax import STRING, parse

SPLINES = {"rcs", "ns", "bs", "cr", "cc"}
BINS = {"cut", "pd.cut", "pd.qcut"}
SCALINGS = {"center": ("center", "scale"), "scale": ("center", "scale")}
SCALINGS |= {"standardize": ("mean", "sd")}
WRAPPERS = {"I", "C", "relevel", "as_factor", "factor"}  # which change no value
POINTS = 12  # between each two knots
Power = tuple[float, int, bool]  # a knot, an exponent, and whether it is zero below the knot


def exact(value: float) -> str:
    return f"{value:z.13g}"


def _literal(value: object, whole: bool = False) -> ast.expr:
    """A value as code. A cut-off keeps its `whole` digits, since a patient may be on it."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | pd.Series) else value
    if isinstance(value, list | tuple | set | frozenset | range):
        return ast.List([_literal(item, whole) for item in value], ast.Load())
    text = repr(value)
    if isinstance(value, float):
        text = (repr(float(as_typed(value))) if whole else exact(value)).replace("inf", "Inf")
    return ast.parse(text, mode="eval").body


class _Filled(ast.NodeTransformer):
    """An expression with the numbers that it learnt, and the user's constants, written in."""

    def __init__(self, factor: Factor, columns: Sequence[Hashable]) -> None:
        self.memory, self.scope, self.calls = factor.memory, factor.expression.scope, 0
        self.comparing = False
        self.names = {f"_{i}_": _name(column) for i, column in enumerate(columns)}
        self.states: dict[ast.AST, Mapping[str, object]] = {}  # of the calls that keep their form

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self.scope.get(node.id)
        if isinstance(value, int | float | str | np.number | np.ndarray | list | tuple | set):
            return _literal(value, whole=True)
        return ast.Name(self.names.get(node.id, node.id), ast.Load())

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        outer, self.comparing = self.comparing, True
        self.generic_visit(node)
        self.comparing = outer
        return node

    def visit_Lambda(self, node: ast.expr) -> ast.expr:
        raise CfstatsError("It holds Python code.")

    visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_Lambda

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        self.calls += 1  # as `syntax._RowWise` counts them
        name, learnt = ast.unparse(node.func), self.memory.get(self.calls)
        if learnt is not None and not isinstance(learnt, dict):
            return _literal(learnt, self.comparing)
        if name in self.scope:
            return node
        if name in SCALINGS and learnt:
            made, (centre, spread) = node.args[0], map(learnt.get, SCALINGS[name])
            made = ast.BinOp(made, ast.Sub(), _literal(centre)) if centre else made
            return made if spread is None else ast.BinOp(made, ast.Div(), _literal(spread))
        if name == "factor" and any(k.arg == "labels" for k in node.keywords) | len(node.args[2:]):
            if learnt:
                node.keywords.append(ast.keyword("levels", _literal(learnt["levels"])))
        elif name in WRAPPERS and node.args:
            return node.args[0]
        elif learnt is not None:
            self.states[node] = learnt
        elif isinstance(vars(np).get(short := name.removeprefix("np.")), np.ufunc):
            node.func = ast.Name(short, ast.Load())
        return node


def _name(column: Hashable) -> str:
    return str(column) if str(column).replace(".", "_").isidentifier() else f"`{column}`"


def _text(node: ast.expr) -> str:
    """As a factor of a product, and so in brackets unless it is a name or a call."""
    text = re.sub(rf"({STRING}|`[^`]+`)| \*\* ", lambda m: m[1] or "^", ast.unparse(node))
    return text if isinstance(node, ast.Name | ast.Call) else f"({text})"


class Written:
    """One factor's values, as `multiples` (values, pieces) of its `pieces`. "" is the piece 1.

    The values are the indicators of its levels, or else its columns. `notes` say what a reader
    needs besides.
    """

    def __init__(self, factor: Factor) -> None:
        self.factor, self.notes, expression = factor, list[str](), factor.expression
        factor.check_row_wise()
        try:
            self.pieces, self.multiples = self._find(expression)
        except (SyntaxError, *MALFORMED) as error:
            raise expression.refusal(
                f"It cannot be written as arithmetic. {error} Make the term a column first."
            ) from None

    def _find(self, expression: Expression) -> tuple[list[str], np.ndarray]:
        if expression.column is not None:
            return self._plain(_name(expression.column))
        parsed = parse(expression.text, frozenset(expression.columns))
        filled = _Filled(self.factor, parsed.columns)
        node = filled.visit(ast.parse(parsed.source, mode="eval").body)
        calls = [each for each in ast.walk(node) if each in filled.states]
        if not calls:
            return self._plain(_text(node))
        if calls != [node] or not node.args:
            raise CfstatsError("It computes with a spline, a polynomial or bins.")
        self.call, self.state, self.x = node, filled.states[node], _text(node.args[0])
        name = ast.unparse(node.func)
        if name in BINS:
            return self._bins()
        if name in SPLINES or name == "poly":
            return self._polynomial() if name == "poly" else self._spline(name)
        raise CfstatsError(f"{name}() keeps values of its own.")

    def _plain(self, text: str) -> tuple[list[str], np.ndarray]:
        levels, width = self.factor.levels, self.factor.width
        levels = levels and [plain_label(level) for level in levels]
        if levels is None:
            pieces = [text] if width is None else [f"{text}[{j}]" for j in range(width)]
        elif text[0] == "(" and all(isinstance(level, bool) for level in levels):
            pieces = [text if level else f"(not {text})" for level in levels]
        else:
            pieces = [f"({text} == {level!r})" for level in levels]
        self.x = text
        return pieces, np.eye(len(pieces))

    def _at(self, points: np.ndarray) -> np.ndarray:
        """The factor's values where the call's first argument has these: (values, points)."""
        arguments = [ast.Name("x", ast.Load()), *self.call.args[1:]]
        call = ast.Call(self.call.func, arguments, self.call.keywords)
        last = sum(isinstance(node, ast.Call) for node in ast.walk(call))
        expression = Expression(ast.unparse(call), ["x"], "its call", constants={})
        memory, inputs = Memory({last: self.state}), [pd.Series(points)]
        found: Computed = expression.compute(inputs, len(points), memory, fitting=False)
        if (levels := self.factor.levels) is None:
            return np.atleast_2d(np.asarray(found, dtype=float).T)
        return np.array([[value == level for value in found] for level in levels], dtype=float)

    def _bins(self) -> tuple[list[str], np.ndarray]:
        edges = np.asarray(self.state.get("breaks", self.state.get("edges")), dtype=float)
        inner = edges[1:-1]
        if not len(inner):
            return [""], np.ones((1, 1))
        reach = np.maximum(np.abs(inner[[0, -1]]), 1)
        ends = np.clip(edges, inner[0] - reach[0], inner[-1] + reach[1])
        multiples = self._at((ends[:-1] + ends[1:]) / 2)
        right = np.array_equal(self._at(inner), multiples[:, :-1])
        above, below = (" < ", " <= ") if right else (" <= ", " < ")
        texts = [repr(edge).removesuffix(".0") for edge in inner.tolist()]  # a patient may be on it
        lows, highs = ["", *(t + above for t in texts)], [*(below + t for t in texts), ""]
        return [f"({low}{self.x}{high})" for low, high in zip(lows, highs, strict=True)], multiples

    def _polynomial(self) -> tuple[list[str], np.ndarray]:
        width, centres, norms = self.factor.width or 1, *map(self.state.get, ("alpha", "norms2"))
        if not (isinstance(centres, dict) and isinstance(norms, dict)):  # raw
            return [self._piece((0.0, k + 1, False)) for k in range(width)], np.eye(width)
        centre = float(exact(centres[0]))
        points = centre + math.sqrt(norms[1] / norms[0]) * np.linspace(-2, 2, POINTS * width)
        return self._solve(iter([([(centre, k, False) for k in range(width + 1)], points)]))

    def _spline(self, name: str) -> tuple[list[str], np.ndarray]:
        knots = np.unique(np.asarray(self.state["knots"], dtype=float))
        low, high = knots[0], knots[-1]
        self.notes.append(f"The knots of {self.x} are {series(map(exact, knots))}.")

        def within(edges: np.ndarray) -> np.ndarray:
            steps = (np.arange(POINTS) + 0.5) / POINTS
            return np.ravel(edges[:-1, None] + np.diff(edges)[:, None] * steps)

        def forms() -> Iterator[tuple[list[Power], np.ndarray]]:
            if name in ("rcs", "ns", "cr"):
                line: list[Power] = [(0.0, 0, False), (0.0, 1, False)]
                wider = np.r_[2 * low - high, knots, 2 * high - low]
                yield line + [(knot, 3, True) for knot in knots], within(wider)
            self.notes.append(f"The equation holds for {self.x} between the outer two.")
            repeated = np.asarray(self.state["knots"], dtype=float)
            for degree in range(1, 6):
                powers: list[Power] = [(low, k, False) for k in range(degree + 1)]
                for knot in knots[1:-1]:
                    count = min(int(np.sum(repeated == knot)), degree + 1)
                    powers += [(knot, degree - k, True) for k in range(count)]
                yield powers, within(knots)

        return self._solve(forms())

    def _solve(
        self, forms: Iterator[tuple[list[Power], np.ndarray]]
    ) -> tuple[list[str], np.ndarray]:
        """The first list of powers that reproduces the basis at its points."""
        for powers, points in forms:
            x = np.array([(points - t) ** k * ((points >= t) | (not cut)) for t, k, cut in powers])
            sizes, basis = np.abs(x).max(axis=1), self._at(points)
            scaled = np.linalg.lstsq(x.T / sizes, basis.T, rcond=1e-15)[0].T
            largest = np.abs(basis).max(axis=1, keepdims=True)
            scaled[np.abs(scaled) < 1e-11 * largest] = 0
            if np.all(np.abs(scaled / sizes @ x - basis) <= 1e-8 * largest):
                return [self._piece(power) for power in powers], scaled / sizes
        raise CfstatsError("No short sum of powers reproduces it.")

    def _piece(self, power: Power) -> str:
        knot, exponent, truncated = power
        if not exponent:
            return f"({self.x} >= {exact(knot)})" if truncated else ""
        moved = f"{self.x} {'-' if knot > 0 else '+'} {exact(abs(knot))}" if knot else self.x
        base = f"max({moved}, 0)" if truncated else f"({moved})" if knot else moved
        return base if exponent == 1 else f"{base}^{exponent}"

    def of(self, pick: int | np.ndarray | None) -> list[tuple[str, float]]:
        """The pieces of one of a column's parts, each with its multiple."""
        row = pick @ self.multiples if isinstance(pick, np.ndarray) else self.multiples[pick or 0]
        return [(piece, m) for piece, m in zip(self.pieces, row.tolist(), strict=True) if m]


def expand(design: Design, coefficients: np.ndarray) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each product of pieces with its multiple in each row of `coefficients`, and the notes."""
    factors = [Written(factor) for factor in design.factors]
    totals = defaultdict[str, np.ndarray](lambda: np.zeros(len(coefficients)))
    used, order = set[tuple[int, str]](), dict[str, tuple[int, list[int]]]()
    for parts, term, column in zip(design.parts, design.terms, coefficients.T, strict=True):
        positions = [position for position, _ in parts[::-1]]
        for chosen in itertools.product(*(factors[i].of(pick) for i, pick in parts[::-1])):
            pieces = [piece for piece, _ in chosen]
            product = " * ".join(filter(None, pieces))
            totals[product] += column * math.prod(multiple for _, multiple in chosen)
            places = [factors[i].pieces.index(p) for i, p in zip(positions, pieces, strict=True)]
            order.setdefault(product, (design.terms.index(term) if product else -1, places))
            used.update(zip(positions, pieces, strict=True))
    notes = []
    for position, written in enumerate(factors):
        notes += written.notes
        left = [piece for piece in written.pieces if (position, piece) not in used]
        if (levels := written.factor.levels) is None:
            continue
        if not written.pieces[0].startswith(f"({written.x} == "):
            notes += [f"The reference is {left[0]}."] if len(left) == 1 and len(levels) > 2 else []
            continue
        marks = [" (the reference)" * (left == [piece]) for piece in written.pieces]
        named = series(
            (f"{plain_label(x)!r}{mark}" for x, mark in zip(levels, marks, strict=True)), "or"
        )
        notes.append(f"{written.x} is {named}.")
    ordered = sorted(totals, key=order.__getitem__)
    return {product: totals[product] for product in ordered}, list(dict.fromkeys(notes))
