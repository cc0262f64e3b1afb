"""Numbers as journals print them."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import ArrayLike

DASH = "\N{EN DASH}"

_NUMBER = r"-?(?:\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?%?|∞)"
_FIGURES = re.compile(rf"{_NUMBER}(?: [(\[](?:{_NUMBER}|{DASH})(?:(?: to|,) {_NUMBER})?[)\]])?")


def decimals(estimates: ArrayLike, errors: ArrayLike) -> int:
    """Decimals for a column: two significant digits of the typical 95% half-width.

    `errors` are standard errors. Without any, the typical estimate gets three digits.

    Examples
    --------
    >>> decimals([0.212, 0.190], [0.011, 0.012]), decimals([1794.3], [669.3])
    (3, 0)
    """
    for values, scale, significant in (errors, 1.96, 2), (estimates, 1.0, 3):
        sizes = np.abs(np.asarray(values, dtype=float))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if sizes.size:
            return max(0, significant - 1 - math.floor(math.log10(scale * np.median(sizes))))
    return 2


def number(x: float, digits: int) -> str:
    """A number with `digits` decimals; scientific when it is huge, or tiny with over six.

    Examples
    --------
    >>> number(1794.34, 0), number(-0.001, 2), number(3.2e15, 2), number(3.2e-9, 10)
    ('1,794', '0.00', '3.20e+15', '3.20e-09')
    """
    if math.isnan(x):
        return DASH
    if math.isinf(x):
        return "∞" if x > 0 else "-∞"
    if abs(x) >= 1e12 or (digits > 6 and 0 < abs(x) < 1e-4):
        return f"{x:.2e}"
    return f"{float(x):z,.{digits}f}"


def interval(estimate: float, lower: float, upper: float, digits: int) -> str:
    """An estimate with its limits, or alone when they are NaN.

    Examples
    --------
    >>> interval(0.212, 0.191, 0.233, 2)
    '0.21 (0.19 to 0.23)'
    """
    if math.isnan(lower) and math.isnan(upper):
        return number(estimate, digits)
    if lower < upper and max(abs(lower), abs(upper)) < min(1e-4, 0.5 * 10.0**-digits):
        digits = 7  # scientific, where it would otherwise read 0.00 (0.00 to 0.00)
    return f"{number(estimate, digits)} ({number(lower, digits)} to {number(upper, digits)})"


def pvalue(p: float) -> str:
    """A p-value with two decimals, or three below 0.1.

    Examples
    --------
    >>> [pvalue(p) for p in (0.0004, 0.0493, 0.312, 0.999)]
    ['<0.001', '0.049', '0.31', '>0.99']
    """
    if p < 0.001:
        return "<0.001"
    if p > 0.99:
        return ">0.99"
    return number(p, 3 if p < 0.1 else 2)


def is_figures(text: str) -> bool:
    """Whether a cell holds only a number, perhaps with others in brackets after it."""
    return _FIGURES.fullmatch(text) is not None
