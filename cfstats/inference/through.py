"""Columns that pass from some rows to others of the same units, such as a person's periods.

Each function is linear, y = M x, so a sum with slopes s in y has slopes s M in x. The `units` are
those of the rows that a column is on, from the `Stack.on` in which it was made. A cumulative
product is `exp(running(log(x)))`, with any indicators multiplied in afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .dual import Dual, Floats, Quantity, slopes_of, value_of
from .influence import Moved, Route, add_up
from .linear.matrix import Rows
from .stack import Stack


class Placed(NamedTuple):
    """A column on the rows of a stack, and where each of its values goes."""

    stack: Stack
    column: Quantity
    to: Rows


def gather(stack: Stack, column: Quantity, rows: Rows) -> Quantity:
    """Some of the stack's rows of a column. A row may be taken more than once."""
    count = stack.weights.shape[1]
    back = partial(add_up, rows=rows, count=count)
    return _moved(_take(_full(stack, column), rows), [(stack, column, back)])


def assemble(count: int, parts: Sequence[Placed]) -> Quantity:
    """A column of `count` rows, each with the sum of the values that are sent to it."""
    values = [_full(part.stack, part.column) for part in parts]
    out = np.zeros((max(map(len, values), default=1), count))
    for value, part in zip(values, parts, strict=True):
        if isinstance(part.to, slice):
            out[:, part.to] += value
        else:
            out += add_up(value, part.to, count)
    return _moved(out, [(p.stack, p.column, partial(_take, rows=p.to)) for p in parts])


def running(stack: Stack, column: Quantity, steps: Sequence[tuple[Rows, np.ndarray]]) -> Quantity:
    """Each row's sum with those before it. A step gives some rows, and the one before each."""

    def back(slopes: np.ndarray) -> np.ndarray:
        slopes = slopes.copy()
        for rows, before in reversed(steps):
            for line in slopes:
                line[before] += line[rows]
        return slopes

    out = _full(stack, column).copy()
    for rows, before in steps:
        out[:, rows] += out.take(before, axis=1)
    return _moved(out, [(stack, column, back)])


def _full(stack: Stack, column: Quantity) -> Floats:
    """The numbers as (replicates or 1, rows), also where the column is a constant."""
    value = np.atleast_2d(value_of(column))
    count = stack.weights.shape[1]
    return value if value.shape[1] == count else np.broadcast_to(value, (len(value), count))


def _take(values: np.ndarray, rows: Rows) -> np.ndarray:
    return values[:, rows] if isinstance(rows, slice) else values.take(rows, axis=1)


def _moved(
    value: np.ndarray, origins: Sequence[tuple[Stack, Quantity, Callable[[np.ndarray], np.ndarray]]]
) -> Quantity:
    routes = [
        Route(slopes_of(column), stack.sandwich.units, back)
        for stack, column, back in origins
        if stack.sandwich is not None and slopes_of(column)
    ]
    return Dual(value, {Moved(routes): 1.0}) if routes else value
