"""B-splines, and natural and restricted cubic splines. `_state` keeps the knots for new rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import CfstatsError, check_count, plural

Knots = dict[str, np.ndarray]
TIED = 0.05  # the share of rows at one value that Hmisc treats as a heap


def bs(
    x: np.ndarray,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: Any = None,
    upper_bound: float | None = None,
    *,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    extrapolation: str = "raise",
    _state: dict[str, float],
) -> np.ndarray:
    """B-splines, with the arguments of patsy or of R. Given knots win over `df`, as in R."""
    from ._formulaic import transform

    bounds = lower_bound if np.ndim(lower_bound) else Boundary_knots  # R's sixth argument
    low, high = (lower_bound, upper_bound) if bounds is None else sorted(bounds)
    low = _state.get("lower_bound", x.min() if low is None else low)
    high = _state.get("upper_bound", x.max() if high is None else high)
    if extrapolation == "raise" and (count := int(((x < low) | (x > high)).sum())):
        raise CfstatsError(
            f"bs() was fitted from {low:g} to {high:g}, which leaves out {plural(count, 'row')}. "
            "Give a wider lower_bound= and upper_bound=, or use ns()."
        )
    if knots is not None:
        df, knots = None, np.sort(np.atleast_1d(knots))
        if np.any((knots < low) | (knots > high)):
            raise CfstatsError(
                f"bs() needs knots between {low:g} and {high:g}, and has {knots.tolist()}. Give "
                "other knots=, or a wider lower_bound= and upper_bound=."
            )
    options = check_count("degree", degree, 0), include_intercept or intercept, low, high
    return transform("bs")(x, df, knots, *options, extrapolation, _state=_state)


def ns(
    x: np.ndarray,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    *,
    _state: Knots,
) -> np.ndarray:
    """The basis of R's splines::ns: B-splines with no curvature at or beyond the boundary."""
    from scipy.interpolate import BSpline

    if not _state:
        low, high = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        if knots is None:
            count = 0 if df is None else check_count("df", df, 1 + intercept) - 1 - intercept
            knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
            for edge in (low, high):  # R moves a knot that falls on the boundary inwards
                if len(others := knots[knots != edge]):
                    knots[knots == edge] += (others[np.abs(others - edge).argmin()] - edge) / 8
        knots = np.sort(np.atleast_1d(knots))
        if low == high or np.any((knots <= low) | (knots >= high)):
            raise CfstatsError(
                f"ns() needs knots strictly between {low:g} and {high:g}, and has "
                f"{knots.tolist()}. Give other knots=, or a smaller df."
            )
        _state["knots"] = np.r_[[low] * 4, knots, [high] * 4]
    knots = _state["knots"]
    kept = np.eye(len(knots) - 4)[:, 0 if intercept else 1 :]
    curvature = BSpline(knots, kept, 3)(knots[[0, -1]], nu=2)
    spline = BSpline(knots, kept @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:], 3)
    inside = np.clip(x, knots[0], knots[-1])
    basis, beyond = spline(inside), x != inside
    basis[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return basis


def rcs(
    x: np.ndarray, parms: ArrayLike = 5, knots: ArrayLike | None = None, *, _state: Knots
) -> np.ndarray:
    """The basis of R's rms::rcs, from a count of knots or their places.

    Column j + 1 is [(x - t_j)+^3 - (x - t_k-1)+^3 (t_k - t_j) / (t_k - t_k-1)
    + (x - t_k)+^3 (t_k-1 - t_j) / (t_k - t_k-1)] / (t_k - t_1)^2, and the first is x.
    """
    if not _state:
        knots = parms if knots is None else knots
        if np.ndim(knots) == 0:
            knots = _harrell_knots(x, check_count("knots", knots, 3))
        _state["knots"] = np.unique(np.asarray(knots, dtype=float))
    t = _state["knots"]
    if len(t) < 3:
        raise CfstatsError(
            f"rcs() needs three distinct knots, and has {t.tolist()}. Give their places, as in "
            "rcs(x, [1, 5, 20]), or use C() for a column with few values."
        )
    cubes = np.maximum(x - t[:, None], 0) ** 3 / (t[-1] - t[0]) ** 2
    share = ((t[-1] - t[:-2]) / (t[-1] - t[-2]))[:, None]
    return np.vstack([x, cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1]]).T


def _harrell_knots(x: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced quantiles, with the rules of Hmisc for ties and for small samples."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) - 2 <= count:
        return values[1:-1]
    outer = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    heaped = counts / len(x) >= TIED
    first = [values[1]] if heaped[0] and not heaped[1:-1].any() else []
    last = [values[-2]] if heaped[-1] and not heaped[1:-1].any() else []
    x = np.sort(x[(x > max(first, default=-np.inf)) & (x < min(last, default=np.inf))])
    count -= len(first) + len(last)
    knots = np.quantile(x, np.linspace(outer if count > 2 else 0.5, 1 - outer, count))
    if count > 1 and 5 <= len(x) < 100:
        knots[0] = knots[0] if first else x[4]
        knots[-1] = knots[-1] if last else x[-5]
    return np.r_[first, knots, last]
