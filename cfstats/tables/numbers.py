"""Numbers as journals print them."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import ArrayLike

DASH = "\N{EN DASH}"
MOST_ADDED = 9  # decimals, beyond which a gap is rounding error

_NUMBER = r"[<>]?-?(?:\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?%?|∞)"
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


def beside(x: float, digits: int, mark: float | None) -> str:
    """A number with as many more decimals as it takes to show which side of `mark` it is on.

    Examples
    --------
    >>> beside(-0.00042, 3, 0), beside(1.004, 2, 1), beside(1.0, 2, 1)
    ('-0.0004', '1.004', '1.00')
    """
    if mark is not None and math.isfinite(x):
        for more in range(digits, digits + MOST_ADDED):
            if (round(float(x), more) - mark) * (x - mark) > 0:
                return number(x, more)
    return number(x, digits)


def interval(
    estimate: float, lower: float, upper: float, digits: int, null: float | None = None
) -> str:
    """An estimate with its limits, or alone when they are NaN. No limit is rounded onto `null`.

    Examples
    --------
    >>> interval(0.212, 0.191, 0.233, 2)
    '0.21 (0.19 to 0.23)'
    """
    if math.isnan(lower) and math.isnan(upper):
        return number(estimate, digits)
    if lower < upper and max(abs(lower), abs(upper)) < min(1e-4, 0.5 * 10.0**-digits):
        digits = 7  # scientific, where it would otherwise read 0.00 (0.00 to 0.00)
    while True:
        middle = number(estimate, digits)
        low, high = beside(lower, digits, null), beside(upper, digits, null)
        # An estimate that is rounded more coarsely than a limit could seem to lie beyond it.
        if not lower < estimate < upper or _read(low) <= _read(middle) <= _read(high):
            return f"{middle} ({low} to {high})"
        digits += 1


def _read(text: str) -> float:
    return float(text.replace(",", "").replace("∞", "inf"))


def pvalue(p: float, alpha: float = 0.05) -> str:
    """A p-value with two decimals, three below 0.1, or enough to show its side of `alpha`.

    Examples
    --------
    >>> [pvalue(p) for p in (0.0004, 0.0493, 0.0497, 0.312, 0.999)]
    ['<0.001', '0.049', '0.0497', '0.31', '>0.99']
    """
    if p < 0.001:
        return "<0.001"
    if p > 0.99:
        return ">0.99"
    return beside(p, 3 if p < 0.1 else 2, alpha)


def is_figures(text: str) -> bool:
    """Whether a cell holds only a number, perhaps with others in brackets after it."""
    return _FIGURES.fullmatch(text) is not None
