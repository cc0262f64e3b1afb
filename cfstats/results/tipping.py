"""From the user's `delta` to a tilt of each arm, and the search for a tipping point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ..errors import CfstatsError, check_count
from ..estimators.cells import Estimand, W
from ..sample.arms import Arms

STEPS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # how far out the search looks, in units of delta
MOST_ITERATIONS = 60
NODES = 10  # of the polynomial
NEAR = 1e-6  # a step of it that is this short, as a share of the bracket, is the last


@dataclass(frozen=True)
class Tilt:
    """A change to a model's row: in one analysis, `delta`, or else a delta for each arm."""

    analysis: str
    arms: int
    delta: float | tuple[float, ...]

    def __call__(self, row: Estimand[W]) -> Estimand[W]:
        if row.cells[0].analysis != self.analysis:
            return row
        # A contrast's second cell is its reference. A structural model has a cell for each arm,
        # no strategy among its labels, and the reference first.
        reference = 1 if "strategy" in row.labels else 0
        cells = []
        for i, cell in enumerate(row.cells):
            tilt = self.delta
            if not isinstance(tilt, tuple):
                tilt = tuple(-tilt if down else tilt for down in self._down(row, i, reference))
            cells.append(replace(cell, tilt=tilt if any(tilt) else None))
        return replace(row, cells=tuple(cells))

    def _down(self, row: Estimand[W], position: int, reference: int) -> list[bool]:
        """For each arm, whether it is tilted down. An outcome under one arm moves one way only."""
        if len(row.cells) == 2 and reference == 1:
            first, second = (set(cell.policy.chances) for cell in row.cells)
            if first & second:
                lower = min(second) if len(second) == 1 or len(first) > 1 else min(second - first)
                return [arm == lower for arm in range(self.arms)]
        return [position == reference] * self.arms


class TiltPath:
    """The tilts to report, and the line through them along which a tipping point is sought.

    With a delta for each arm, `deltas` are those of the leading arm: the first that varies, or
    else the first that is not zero.
    """

    def __init__(self, delta: object, arms: Arms, unit: float) -> None:
        self.arms, self.unit, self.is_line = arms, unit, True
        self.lead: int | None = None
        if not isinstance(delta, Mapping):
            given = unit * np.linspace(-1, 1, 9) if delta is None else _numbers(delta)
            self.deltas = np.unique(given)
            return
        columns = {arms.find(level, "delta"): _numbers(values) for level, values in delta.items()}
        lengths = {len(values) for values in columns.values()}
        if not columns or len(columns) < len(delta) or len(lengths - {1}) > 1:
            raise CfstatsError(
                "delta= as a dict takes each treatment level once, with one value or with lists "
                "of one length, as in {1: [0, 0.5, 1], 0: 0}."
            )
        points = np.zeros((max(lengths), len(arms)))
        for arm, values in columns.items():
            points[:, arm] = values
        self.lead = lead = max(
            columns, key=lambda a: (np.ptp(points[:, a]) > 0, points[:, a].any())
        )
        points = np.unique(points, axis=0)
        self.points = points = points[np.argsort(points[:, lead], kind="stable")]
        self.deltas = points[:, lead]
        step = points[-1] - (points[0] if len(points) > 1 else 0)
        self.slope = step / step[lead] if step[lead] else np.eye(len(arms))[lead]
        self.start = points[0] - self.deltas[0] * self.slope
        line = self.start + np.outer(self.deltas, self.slope)
        self.is_line = bool(np.allclose(points, line, rtol=1e-9, atol=1e-9 * unit))

    def at(self, delta: float, analysis: str) -> Tilt:
        """The tilt at any point of the line."""
        each = delta if self.lead is None else tuple((self.start + delta * self.slope).tolist())
        return Tilt(analysis, len(self.arms), each)

    def point(self, index: int, analysis: str) -> Tilt:
        if self.lead is None:
            return self.at(float(self.deltas[index]), analysis)
        return Tilt(analysis, len(self.arms), tuple(self.points[index].tolist()))

    def labels(self, index: int) -> dict[str, float]:
        labels = {"delta": float(self.deltas[index])}
        if self.lead is not None:
            each = zip(self.arms.levels, self.points[index].tolist(), strict=True)
            labels |= {f"delta[{level}]": value for level, value in each}
        return labels

    @property
    def steps(self) -> list[float]:
        steps, widest = [self.unit * step for step in STEPS], float(np.abs(self.deltas).max())
        return steps + [widest] * (widest > steps[-1])


def _numbers(given: object) -> np.ndarray:
    if isinstance(given, Sized) and getattr(given, "ndim", None) != 0:
        check_count("delta", max(len(given), 1))
    values = np.atleast_1d(np.asarray(given, dtype=object))
    real = all(isinstance(x, int | float | np.number) and not isinstance(x, bool) for x in values)
    if not (len(values) and real and np.isfinite(values.astype(float)).all()):
        raise CfstatsError(
            f"delta={given!r} must be a finite number or a list of them, or a dict of those by "
            "treatment level."
        )
    return values.astype(float) + 0.0


def nearest_roots(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    seen: Sequence[dict[float, float]],
    steps: list[float],
) -> np.ndarray:
    """The root nearest zero of each of several functions, or NaN if the steps bracket none.

    `function(which, x)` evaluates many at once, since one fit then serves them all. `seen` has the
    values of each that are known, at zero and anywhere else, and gains those that are found. A
    bracket is closed by the polynomial through the nearest, so a grid leaves little to search for.
    """

    def values(which: np.ndarray, x: np.ndarray) -> np.ndarray:
        points = list(zip(which.tolist(), x.tolist(), strict=True))
        if new := [i for i, (own, at) in enumerate(points) if at not in seen[own]]:
            for i, value in zip(new, function(which[new], x[new]), strict=True):
                seen[which[i]][float(x[i])] = value
        return np.array([seen[own][at] for own, at in points])

    start = np.array([own[0.0] for own in seen])
    roots, brackets = np.where(start == 0, 0.0, np.nan), []
    which = np.repeat(np.flatnonzero(np.abs(start) > 0), 2)
    sign, inner, before = np.resize([1.0, -1.0], len(which)), 0.0, start[which]
    for step in steps:
        if not len(which):
            break
        after = values(which, sign * step)
        crossed = before * np.sign(after) <= 0
        brackets.append(np.array([which, sign * inner, sign * step, before, after])[:, crossed])
        going = ~np.isin(which, which[crossed]) & ~np.isnan(after)
        which, sign, inner, before = which[going], sign[going], step, after[going]
    owner, a, b, fa, fb = np.hstack([np.empty((5, 0)), *brackets])
    owner, stalled = owner.astype(int), np.zeros(len(a), dtype=bool)
    near = NEAR * np.minimum(np.abs(start[owner]), np.abs(fa - fb))
    for iteration in range(MOST_ITERATIONS):
        i = np.flatnonzero(np.abs(fb) > 0)
        x = np.array([_crossing(seen[owner[j]], a[j], b[j]) for j in i])
        found = (np.abs(fb[i]) <= near[i]) & np.isfinite(fa[i])
        if not iteration:
            found |= np.array([_is_sure(seen[owner[j]], a[j], b[j]) for j in i], dtype=bool)
        b[i[found]], fb[i[found]] = x[found], 0
        if not len(i := i[~found]):
            break
        x = np.where(stalled[i], (a[i] + b[i]) / 2, x[~found])
        fx = values(owner[i], x)
        flipped = fx * np.sign(fb[i]) < 0
        stalled[i] = ~stalled[i] & (np.abs(fx) > np.minimum(np.abs(fa[i]), np.abs(fb[i])) / 2)
        a[i], fa[i] = np.where(flipped, b[i], a[i]), np.where(flipped, fb[i], fa[i])
        b[i], fb[i] = np.where(np.isnan(fx), np.nan, x), fx
    for j in np.argsort(-np.nan_to_num(np.abs(b), nan=np.inf)):
        roots[owner[j]] = b[j]
    return roots


def _is_sure(seen: Mapping[float, float], a: float, b: float) -> bool:
    """Whether the values are so many and so smooth that the root hardly needs the nearest."""
    if np.isfinite(list(seen.values())).sum() < NODES - 1:
        return False
    root, *others = (_crossing(seen, a, b, skipped) for skipped in range(3))
    moves = np.abs(np.subtract(others, root)) / abs(b - a)
    return bool(np.isfinite(seen[a] - seen[b]) and moves[0] < NEAR and moves[1] < 10 * NEAR)


def _crossing(seen: Mapping[float, float], a: float, b: float, skipped: int = 0) -> float:
    """Where the polynomial through the known values nearest to a bracket crosses zero in it."""
    if not np.isfinite([seen[a], seen[b]]).all():
        return (a + b) / 2
    others = (x for x, value in seen.items() if np.isfinite(value) and x not in (a, b))
    nodes = np.array([a, b, *sorted(others, key=lambda x: abs(2 * x - a - b))[skipped:]][:NODES])
    values, apart = np.array([seen[x] for x in nodes]), ~np.eye(len(nodes), dtype=bool)
    gaps = np.where(apart, nodes[:, None] - nodes, 1)

    def polynomial(x: float) -> float:
        return values @ np.prod((x - nodes) / gaps, axis=1, where=apart)

    return scipy.optimize.brentq(polynomial, a, b, xtol=1e-13 * abs(b - a) + 1e-300, disp=False)
