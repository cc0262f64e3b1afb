"""Row-wise quantities that carry their own derivatives.

Every estimator is written once, as arithmetic on columns. In the bootstrap those columns are
plain arrays with one row for each replicate. For the sandwich they are `Dual` numbers, which
record how each row's value moves with each fitted model's linear predictor at that row. So no
estimator states a derivative by hand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# A Dual, an array or a number. A column has shape (rows,) or (replicates, rows), and an
# estimate has shape (replicates, 1), so that the two broadcast together.
Quantity: TypeAlias = Any

# For each operation, the derivative of the result `out` in each argument.
DERIVATIVES: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda out, a, b: 1.0, lambda out, a, b: 1.0),
    np.subtract: (lambda out, a, b: 1.0, lambda out, a, b: -1.0),
    np.multiply: (lambda out, a, b: b, lambda out, a, b: a),
    np.true_divide: (lambda out, a, b: 1 / b, lambda out, a, b: -out / b),
    np.maximum: (lambda out, a, b: 1.0 * (a >= b), lambda out, a, b: 1.0 * (a < b)),
    np.minimum: (lambda out, a, b: 1.0 * (a <= b), lambda out, a, b: 1.0 * (a > b)),
    np.negative: (lambda out, a: -1.0,),
    np.exp: (lambda out, a: out,),
    np.log: (lambda out, a: 1 / a,),
    np.sqrt: (lambda out, a: 0.5 / np.where(out > 0, out, np.inf),),
    np.square: (lambda out, a: 2 * a,),
}


class Dual(NDArrayOperatorsMixin):
    """A value, and its slope in each source of sampling error that it depends on."""

    __slots__ = ("slopes", "value")

    def __init__(self, value: Any, slopes: dict[Any, Any]) -> None:
        self.value = value
        self.slopes = slopes

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc not in DERIVATIVES:
            return NotImplemented
        values = [value_of(x) for x in inputs]
        out = ufunc(*values)
        rules = zip(inputs, DERIVATIVES[ufunc], strict=True)
        return chain(out, [(x, rule(out, *values)) for x, rule in rules if isinstance(x, Dual)])


def chain(value: Any, arguments: Iterable[tuple[Quantity, Any]]) -> Quantity:
    """The chain rule: `value`, given its derivative in each of its arguments."""
    slopes: dict[Any, Any] = {}
    for argument, derivative in arguments:
        for source, slope in slopes_of(argument).items():
            term = times(slope, derivative)
            slopes[source] = slopes[source] + term if source in slopes else term
    return Dual(value, slopes) if slopes else value


def value_of(quantity: Quantity) -> Any:
    """The numbers alone, without their derivatives."""
    return quantity.value if isinstance(quantity, Dual) else quantity


def slopes_of(quantity: Quantity) -> dict[Any, Any]:
    """The derivatives alone, by source of error."""
    return quantity.slopes if isinstance(quantity, Dual) else {}


def column_of(quantity: Quantity) -> np.ndarray:
    """The numbers of a column from the data as observed, with shape (rows,)."""
    return np.ravel(value_of(quantity))


def values_of(estimates: Iterable[Quantity]) -> np.ndarray:
    """The numbers of some estimates from the data as observed, as one vector."""
    return np.concatenate([column_of(each) for each in estimates])


def times(*factors: Quantity) -> Quantity:
    """A product that spends no pass over the rows on a factor of exactly 1."""
    product: Quantity = 1.0
    for factor in factors:
        if isinstance(product, float) and product == 1:
            product = factor
        elif not (isinstance(factor, float) and factor == 1):
            product = product * factor
    return product


def plus(terms: Iterable[Quantity]) -> Quantity:
    """A sum that spends no pass over the rows on the leading zero."""
    total, *rest = terms
    for term in rest:
        total = total + term
    return total


def clip(quantity: Quantity, low: float, high: float) -> Quantity:
    """`quantity` kept within bounds, with no slope where a bound holds it."""
    return np.minimum(np.maximum(quantity, low), high)
