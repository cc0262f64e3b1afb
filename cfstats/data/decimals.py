"""The decimals that were typed, recovered from the binary numbers that stand for them.

Stata stores 5.7 as 5.69999981, and 3 * 0.1 is 0.30000000000000004. Either falls on the wrong side
of a cut-off unless both sides are first taken back to their decimals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

BLOCK = 16_384  # values at a time, which stay in the processor's cache
TENS = np.array([float(10**power) for power in range(23)])  # those that a float holds exactly
FLOAT32_STEP = 1.2e-7  # the largest relative gap between neighbours
FLOAT32_WHOLE = 2**24  # up to here, a float32 holds every whole number
NOISE = 1e-11  # relative, as is left by a running sum or by a difference of calendar years
TIED_TIMES = np.finfo(float).eps ** 0.5  # of the mean time, as in R's survival


@overload
def as_typed(values: float | np.floating) -> float: ...
@overload
def as_typed(values: ArrayLike) -> np.ndarray: ...
def as_typed(values: ArrayLike) -> float | np.ndarray:
    """Numbers as float64, without the error of float32 storage or of float64 arithmetic.

    Use it on both sides of a comparison. A number that is near no short decimal is unchanged.

    Examples
    --------
    >>> as_typed(3 * 0.1), as_typed(np.float32(5.7)), as_typed(1 / 3) == 1 / 3
    (0.3, 5.7, True)
    >>> as_typed(np.arange(0.05, 0.2, 0.05)).tolist()
    [0.05, 0.1, 0.15, 0.2]
    """
    numbers = _by_block(_without_noise, widen(values))
    return numbers if numbers.ndim else float(numbers)


def widen(values: ArrayLike) -> np.ndarray:
    """A fresh float64 array, in which what was once a float32 is the decimal that it stood for."""
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        numbers = given.astype(float, order="C")
    if given.dtype.kind in "iub":
        return numbers
    if given.dtype.kind == "f" and given.itemsize == 2:
        distinct, position = np.unique(given, return_inverse=True)
        return distinct.astype(str).astype(float)[position].reshape(given.shape)
    narrow = given.dtype.kind == "f" and given.itemsize == 4
    return _by_block(lambda block: _from_float32(block, narrow), numbers)


def tie_times(times: np.ndarray, horizons: Sequence[float]) -> np.ndarray:
    """Times that differ only by rounding, as one time: a horizon among them, or else the first.

    Examples
    --------
    >>> tie_times(np.array([3 * 0.1, 0.3, 1 - 2 / 3, 1 / 3]), [0.3]).tolist()
    [0.3, 0.3, 0.3333333333333333, 0.3333333333333333]
    """
    every = np.append(times, horizons)
    distinct = np.unique(every[~np.isnan(every)])
    first = np.diff(distinct, prepend=-np.inf) > TIED_TIMES * np.abs(distinct).mean()
    if first.all():
        return times
    starts = distinct[first]
    ties = starts.copy()
    ties[np.searchsorted(starts, horizons, side="right") - 1] = horizons
    order = np.argsort(times)[: np.count_nonzero(~np.isnan(times))]
    tied = times.copy()
    tied[order] = ties[np.searchsorted(starts, times[order], side="right") - 1]
    return tied


def _by_block(mend: Callable[[np.ndarray], None], numbers: np.ndarray) -> np.ndarray:
    flat = numbers.reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, len(flat), BLOCK):
            mend(flat[start : start + BLOCK])
    return numbers


def _from_float32(x: np.ndarray, narrow: bool) -> None:
    """In place. Among float64 numbers, a fraction that a float32 holds exactly came from one."""
    single = x.astype(np.float32)
    if not (stored := single == x).any():
        return
    fraction = stored & (x != np.rint(x))
    if not (stored := fraction | (narrow & (np.abs(x) > FLOAT32_WHOLE))).any():
        return
    power = _power(single)
    short, long = _rounded(x, 4 - power), _rounded(x, 6 - power)
    # Five digits may be a step away, as after arithmetic in float32. Seven must give it back.
    near = fraction & (np.abs(short - x) <= FLOAT32_STEP * np.abs(x))
    near |= stored & (short.astype(np.float32) == single)
    x[:] = np.where(near, short, np.where(stored & (long.astype(np.float32) == single), long, x))


def _without_noise(x: np.ndarray) -> None:
    """In place."""
    short = _rounded(x, np.maximum(8 - _power(x), 0))
    np.copyto(x, short, where=np.abs(short - x) <= np.minimum(NOISE * np.abs(x), 1e-6))


def _power(x: np.ndarray) -> np.ndarray:
    """The power of ten of each number's first digit."""
    return np.floor(np.fmin(np.fmax(np.log10(np.abs(x)), -50), 50)).astype(np.intp)


def _rounded(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each number to its own count of decimals, which may be negative."""
    up = TENS.take(places, mode="clip")
    if places.min() >= 0:
        return np.rint(x * up) / up
    down = TENS.take(-places, mode="clip")
    return np.rint(x * up / down) * down / up
