"""Row-wise quantities that carry their own derivatives.

Every estimator is written once, as arithmetic on columns. In the bootstrap those columns are
plain arrays with one row for each replicate. For the sandwich they are `Dual` numbers, which
record how each row's value moves with each fitted model's linear predictor at that row. So no
estimator states a derivative by hand. Whatever would lose a derivative raises a TypeError.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, Protocol, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

# A column has shape (rows,) or (replicates, rows), and an estimate has shape (replicates, 1), so
# that the two broadcast together.
# The dtype is named because mypy cannot tell the type of arithmetic on an array without one.
Floats: TypeAlias = NDArray[np.floating]
Numbers: TypeAlias = Floats | float
Quantity: TypeAlias = "Dual | Floats | float"

# For each operation, the derivative of the result `out` in each argument. A root has none at zero.
DERIVATIVES: dict[np.ufunc, tuple[Callable[..., Numbers], ...]] = {
    np.add: (lambda out, a, b: 1.0, lambda out, a, b: 1.0),
    np.subtract: (lambda out, a, b: 1.0, lambda out, a, b: -1.0),
    np.multiply: (lambda out, a, b: b, lambda out, a, b: a),
    np.true_divide: (lambda out, a, b: 1 / b, lambda out, a, b: -out / b),
    np.power: (
        lambda out, a, b: b * np.where((a == 0) & (b < 1), np.inf, a) ** (b - 1),
        lambda out, a, b: xlogy(out, a),
    ),
    np.maximum: (lambda out, a, b: 1.0 * (a >= b), lambda out, a, b: 1.0 * (a < b)),
    np.minimum: (lambda out, a, b: 1.0 * (a <= b), lambda out, a, b: 1.0 * (a > b)),
    np.negative: (lambda out, a: -1.0,),
    np.exp: (lambda out, a: out,),
    np.log: (lambda out, a: 1 / a,),
    np.sqrt: (lambda out, a: 0.5 / np.where(out > 0, out, np.inf),),
    np.square: (lambda out, a: 2 * a,),
}


class Source(Protocol):
    """Something estimated, in which a `Dual` has a slope."""

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        """Each unit's influence on sums with these slopes: (sums, rows) -> (sums, units)."""


def _operate(ufunc: np.ufunc, *inputs: Quantity) -> Dual:
    values = [x.value if isinstance(x, Dual) else x for x in inputs]
    out = ufunc(*values)
    rules = zip(inputs, DERIVATIVES[ufunc], strict=True)
    return Dual(out, _slopes((x, rule(out, *values)) for x, rule in rules if isinstance(x, Dual)))


Operator: TypeAlias = Callable[["Dual", Quantity], "Dual"]


def _operators(ufunc: np.ufunc) -> tuple[Operator, Operator]:
    return (lambda a, b: _operate(ufunc, a, b)), (lambda a, b: _operate(ufunc, b, a))


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"{what} would lose the derivatives of a Dual. Average with stack.ratio, cross rows with "
        "through, or take value_of if its sampling error does not matter here."
    )


class Dual:
    """A value, and its slope in each source of sampling error that it depends on."""

    __slots__ = ("slopes", "value")

    def __init__(self, value: Floats, slopes: Mapping[Source, Numbers]) -> None:
        self.value = value
        self.slopes = slopes

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.true_divide)
    __pow__, __rpow__ = _operators(np.power)

    def __neg__(self) -> Dual:
        return _operate(np.negative, self)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Quantity, **kwargs: object
    ) -> Dual:
        if method != "__call__" or kwargs or ufunc not in DERIVATIVES:
            name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            _refuse(f"np.{name}" + "".join(f" with {keyword}=" for keyword in kwargs))
        return _operate(ufunc, *inputs)

    def __eq__(self, other: object) -> NoReturn:
        _refuse("A comparison")

    if not TYPE_CHECKING:  # with these, a Dual would pass for an array in numpy's annotations

        def __array_function__(self, function, types, args, kwargs):
            if function is np.where and len(args) == 3:
                return where(*args)
            if function is np.shape or function is np.ndim:
                return function(self.value)
            _refuse(f"np.{function.__name__}")

        def __array__(self, dtype=None, copy=None):
            _refuse("Conversion to an array")

        def __bool__(self):
            _refuse("A test of truth")


def _slopes(arguments: Iterable[tuple[Quantity, Numbers]]) -> dict[Source, Numbers]:
    slopes: dict[Source, Numbers] = {}
    for argument, derivative in arguments:
        for source, slope in slopes_of(argument).items():
            term = times(slope, derivative)
            slopes[source] = slopes[source] + term if source in slopes else term
    return slopes


def chain(value: Numbers, arguments: Iterable[tuple[Quantity, Numbers]]) -> Quantity:
    """The chain rule: `value`, given its derivative in each of its arguments."""
    slopes = _slopes(arguments)
    return Dual(np.asarray(value), slopes) if slopes else value


def value_of(quantity: Quantity) -> Floats:
    """The numbers alone, without their derivatives."""
    return np.asarray(quantity.value if isinstance(quantity, Dual) else quantity)


def slopes_of(quantity: Quantity) -> Mapping[Source, Numbers]:
    """The derivatives alone, by source of error."""
    return quantity.slopes if isinstance(quantity, Dual) else {}


def column_of(quantity: Quantity) -> Floats:
    """The numbers of a column from the data as observed, with shape (rows,)."""
    return value_of(quantity).ravel()


def values_of(estimates: Iterable[Quantity]) -> Floats:
    """The numbers of some estimates from the data as observed, as one vector."""
    return np.concatenate([column_of(each) for each in estimates])


@overload
def times(first: Floats, /, *factors: Numbers) -> Floats: ...
@overload
def times(*factors: Numbers) -> Numbers: ...
@overload
def times(*factors: Quantity) -> Quantity: ...
def times(*factors: Quantity) -> Quantity:
    """A product that spends no pass over the rows on a factor of exactly 1."""
    product = factors[0] if factors else 1.0
    for factor in factors[1:]:
        if not (isinstance(factor, float) and factor == 1):
            product = factor if isinstance(product, float) and product == 1 else product * factor
    return product


@overload
def plus(terms: Iterable[Floats]) -> Floats: ...
@overload
def plus(terms: Iterable[Quantity]) -> Quantity: ...
def plus(terms: Iterable[Quantity]) -> Quantity:
    """A sum that spends no pass over the rows on a leading zero, or a term of exactly 0."""
    total, *rest = terms
    for term in rest:
        if not (isinstance(term, float) and term == 0):
            total = term if isinstance(total, float) and total == 0 else total + term
    return total


def clip(quantity: Quantity, low: float, high: float) -> Quantity:
    """`quantity` kept within bounds, with no slope where a bound holds it."""
    if isinstance(quantity, Dual):
        if low <= quantity.value.min(initial=low) and quantity.value.max(initial=high) <= high:
            return quantity
        return _operate(np.minimum, _operate(np.maximum, quantity, low), high)
    return np.minimum(np.maximum(quantity, low), high)


def where(condition: np.ndarray, chosen: Quantity, other: Quantity) -> Quantity:
    """`np.where`. Nothing of the side that a row does not take reaches it, not even a NaN."""
    value = np.where(np.asarray(condition), value_of(chosen), value_of(other))
    a, b = slopes_of(chosen), slopes_of(other)
    slopes = {s: np.where(condition, a.get(s, 0.0), b.get(s, 0.0)) for s in {**a, **b}}
    return Dual(value, slopes) if slopes else value


class _Point:
    """The arguments of a function as one source, in which a slope is a gradient."""

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        return slopes


def differentiate(
    function: Callable[[Sequence[Quantity]], Iterable[Quantity]], point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that `function` makes of those in `point`, and a row of slopes for each."""
    source, basis = _Point(), np.eye(len(point))
    made = list(function([Dual(x, {source: row}) for x, row in zip(point, basis, strict=True)]))
    if any(slopes_of(each).keys() - {source} for each in made):
        _refuse("A function of more than its own arguments")
    slopes = [slopes_of(each).get(source, np.zeros(len(point))) for each in made]
    return np.array([value_of(each).item() for each in made], dtype=float), np.vstack(slopes)
