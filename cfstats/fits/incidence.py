"""Each row's risk from the hazards of competing causes, and its correction for censoring.

Time is cut into bins k. With u and v a row's hazards in a bin, of the event and of any other,

    S_k = S_(k-1) exp(-u - v)        f_k = (S_(k-1) - S_k) u / (u + v)        P_h = sum of p_k f_k

over the bins up to the horizon h. With p = 1, P is the risk. With p the time of the bin, it gives
the restricted mean. With E_k the same sum over the bins after k, what is still to come for someone
who is free of events is

    Q_k = (E_k - E_h) / S_k

W_k is the row's inverse chance of being uncensored, which stops at an event and is zero after
censoring. The correction is the sum of (W_(k-1) - W_k) Q, with Q taken within each bin, between its
values at the two edges. So it is the sum of V_k Q_k over the edges before h, where V is linear in
W. Only E_h depends on the horizon, so one pass over the bins serves every horizon.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..inference.dual import Dual, Quantity, Source, chain, times, value_of
from ..inference.influence import Staged, scatter
from .cox import Hazard
from .risk_sets import from_the_end

CHUNK = 2**16  # the numbers in one array of bins by rows, few enough to stay in cache
# Beyond these many, the slopes are found again for the first estimate, and for every estimate.
MOST_KEPT = 2**21, 2**26


@dataclass(frozen=True, eq=False)
class Bins:
    """The end of each bin, and the position among them of each horizon."""

    ends: np.ndarray
    horizons: np.ndarray
    gone: np.ndarray  # the share of a bin's events that come before a censoring in it
    typical: np.ndarray  # the mean time of the events in it

    @cached_property
    def earlier(self) -> np.ndarray:
        """Sums over the bins before each edge, which as a product is quicker than numpy's own."""
        return np.tri(len(self.ends) + 1, len(self.ends), -1)

    @cached_property
    def shared(self) -> np.ndarray:
        """From W to V."""
        edges = np.eye(len(self.ends) + 1)
        return (edges[:-1].T * (1 - self.gone) + edges[1:].T * self.gone) @ (edges[:-1] - edges[1:])


@dataclass(frozen=True, eq=False)
class Lost:
    """The hazard of censoring, and how each row's follow-up ends."""

    hazard: Hazard
    last: np.ndarray  # the bin, which is past the last for a row that outlasts them
    ended: np.ndarray  # in an event of any cause
    at_exit: Quantity  # W, for those rows


class _Slopes(NamedTuple):
    """Some rows' slopes in a hazard: `fixed` + E_h `by_tail`, each of which may lack later bins.

    For a cause they are in each bin's part of it, and `by_tail` has yet to be summed over bins.
    For censoring they are in its value at each edge before h, and `edge` has that at h.
    """

    fixed: np.ndarray | None
    by_tail: np.ndarray
    edge: np.ndarray | None = None


class Incidence:
    """P at each horizon on `rows`, or with `lost` the correction. The first cause is the event."""

    def __init__(
        self,
        causes: Sequence[Hazard],
        rows: np.ndarray,
        bins: Bins,
        timed: bool,
        lost: Lost | None = None,
    ) -> None:
        self.causes, self.bins, self.lost, self.timed = causes, bins, lost, timed
        self.hazards = [*causes, *([lost.hazard] if lost else [])]
        ends = np.append(-np.inf, bins.ends)
        self.index = [h.baseline.index(ends, h not in causes) for h in self.hazards]
        self.levels = np.stack(
            [h.baseline.cumulative[:, i] for h, i in zip(self.hazards, self.index, strict=True)], 2
        )
        count, self.size = causes[0].risk.shape
        self.errors = causes[0].baseline.cox.stack.sandwich is not None
        self.stops, self.upto = bins.horizons + 1, bins.earlier[bins.horizons + 1]
        if lost is not None:  # in order of leaving, so that a chunk needs no later bins
            last = lost.last[rows]
            order = np.argsort(last, kind="stable")
            rows, self.last = rows[order], last[order]
            self.ended = lost.ended[rows] & (self.last < len(bins.ends))
            self.at_exit = value_of(lost.at_exit).take(rows, axis=1)
            self.in_exit = np.zeros((len(self.stops) * self.errors, len(rows)))
        self.rows, self.risks = rows, np.stack([h.risk.take(rows, axis=1) for h in self.hazards], 1)
        self.highest = self.levels[:, -1].max(axis=0) * self.risks.max(axis=(0, 2), initial=0)
        step = max(CHUNK // (count * len(ends)), 256)
        self.chunks = [slice(start, start + step) for start in range(0, len(rows), step)]
        self.values = np.empty((len(self.stops), count, len(rows)))
        self.kept: list[tuple[np.ndarray, list[_Slopes]]] = []
        self.passes = 0
        for chunk in self.chunks:
            own = _Chunk(self, chunk)
            self.values[..., chunk] = own.values().swapaxes(0, 1)
            if self.errors and lost is not None:
                own.fill_exits(self.in_exit[:, chunk])
            if self.errors and self._fits(MOST_KEPT[0]):
                self.kept.append(own.slopes())

    def _fits(self, numbers: int) -> bool:
        return len(self.rows) * len(self.bins.ends) <= numbers

    def at(self, horizons: np.ndarray) -> Quantity:
        """The columns at the horizons in these positions."""
        value = self.everywhere(self.values[horizons].reshape(-1, len(self.rows)))
        if not self.errors:
            return value
        moves = any(hazard.has_error for hazard in self.hazards)
        own = Dual(value, {_InBins(self, horizons): 1.0} if moves else {})
        if self.lost is None:
            return own
        return chain(
            value, [(own, 1.0), (self.lost.at_exit, self.everywhere(self.in_exit[horizons]))]
        )

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        if self.lost is None and len(self.rows) == self.size:
            return columns
        return scatter(columns, self.rows, self.size)

    def slopes(self) -> Iterator[tuple[np.ndarray, list[_Slopes]]]:
        """For each chunk, E at the horizons and the slopes in each hazard."""
        self.passes += 1
        found = (_Chunk(self, chunk).slopes() for chunk in self.chunks)
        if not self.kept and (self.passes > 1 or len(self.stops) > 1) and self._fits(MOST_KEPT[1]):
            self.kept = list(found)
        return iter(self.kept or found)


class _Chunk:
    """Some rows of an `Incidence`. Arrays are (replicates, edges or bins, rows)."""

    def __init__(self, whole: Incidence, chunk: slice) -> None:
        self.whole, self.risks, bins = whole, whole.risks[..., chunk], whole.bins
        reach = 1
        if whole.lost is not None:
            self.last = last = whole.last[chunk]
            reach = min(int(last[-1]) + 2, len(bins.ends) + 1)
        self._course(reach)
        if whole.lost is None:
            self.u = self.inverse
            return
        self.w = w = self._exp(slice(-1, None), slice(reach), 50)
        if (first := int(last[0]) + 1) < reach:
            w[:, first:] *= np.arange(first, reach, dtype=last.dtype)[:, None] <= last
        self.v = v = bins.shared[:reach, :reach] @ w
        self.ended = ended = np.flatnonzero(whole.ended[chunk])
        if len(ended):  # W stops at an event, and does not fall to zero
            own = last[ended].astype(np.intp)
            self.exits, self.gone = own * len(last) + ended, bins.gone[own]
            flat, at_exit = v.reshape(len(v), -1), whole.at_exit[:, chunk].take(ended, axis=1)
            flat[:, self.exits] -= at_exit * (1 - self.gone)
            flat[:, self.exits + len(last)] -= at_exit * self.gone
        self.u = v * self.inverse

    def _exp(self, hazards: slice, edges: slice | np.ndarray, most: float) -> np.ndarray:
        """exp of some hazards' sum at some edges. A negative bound turns its sign."""
        levels, risks = np.sign(most) * self.whole.levels[:, edges, hazards], self.risks[:, hazards]
        out = _outer(levels, risks)
        if not self.whole.highest[hazards].sum() < abs(most):
            np.clip(out, -abs(most), abs(most), out=out)
        return np.exp(out, out=out)

    def _course(self, reach: int) -> None:
        """1 / S and E / S as far as `reach`, and E at the horizons."""
        whole, bins, causes = self.whole, self.whole.bins, slice(len(self.whole.causes))
        self.ahead: np.ndarray | None = None
        if (
            causes.stop == 1 and not whole.timed
        ):  # S differs from E by a constant, and serves for it
            self.inverse = self._exp(causes, slice(reach), 200)
            self.tail = self._exp(causes, whole.stops, -200)
            return
        self.free = free = self._exp(causes, slice(None), -200)
        self.gained = free[:, :-1] - free[:, 1:]
        if causes.stop > 1:
            jumps = whole.levels[:, 1:, causes] - whole.levels[:, :-1, causes]
            self.share = _outer(jumps[..., :1], self.risks[:, :1])
            both = (jumps + 1e-250) @ self.risks[:, causes]
            self.share /= both
            self.mean = np.divide(self.gained, both, out=both)
            self.gained *= self.share
        if whole.timed:
            self.gained *= bins.typical[:, None]
        self.later = (1 - bins.earlier) @ self.gained
        self.inverse, self.tail = 1 / free[:, :reach], self.later[:, whole.stops]
        self.ahead = self.later[:, :reach] * self.inverse

    def values(self) -> np.ndarray:
        upto = self.whole.upto
        if self.whole.lost is None:
            return 1 - self.tail if self.ahead is None else upto @ self.gained
        upto = upto[:, : self.u.shape[1]]
        count = upto.shape[1]
        first = self.v if self.ahead is None else self.v * self.ahead
        return upto @ first[:, :count] - self.tail * (upto @ self.u[:, :count])

    def fill_exits(self, out: np.ndarray) -> None:
        """The slope in W at exit, which is minus Q in the row's last bin."""
        if not len(self.ended):
            return

        def within(edges: np.ndarray) -> np.ndarray:
            early, late = edges.take(self.exits), edges.take(self.exits + len(self.last))
            return early * (1 - self.gone) + late * self.gone

        own = self.tail[0].take(self.ended, axis=1) * within(self.inverse)
        own -= 1 if self.ahead is None else within(self.ahead)
        out[:, self.ended] = own * (self.last[self.ended] < self.whole.stops[:, None])

    def slopes(self) -> tuple[np.ndarray, list[_Slopes]]:
        whole, bins, tail = self.whole, self.whole.bins, self.tail[0]
        u, fixed = self.u[0, : len(bins.ends)], list[np.ndarray | None]([None])
        if self.ahead is not None:
            p, free = bins.typical[:, None] if whole.timed else 1.0, self.free[0, 1:]
            if len(whole.causes) == 1:
                each = [times(free, p) - self.later[0, 1:]]
            else:
                other = times(self.share[0] * (free - self.mean[0]), p) - self.later[0, 1:]
                each = [other + times(self.mean[0], p), other]
            summed = 1.0 if whole.lost is None else bins.earlier[1:, : len(u)] @ u
            fixed = [times(own, summed) for own in each]
        found = [_Slopes(own, u) for own in fixed]
        if whole.lost is not None:
            w, inverse, reach = self.w[0], self.inverse[0], self.w.shape[1]
            back, stops = bins.shared.T[: reach - 1, :reach], np.minimum(whole.stops, reach - 1)
            by_tail = -back @ inverse
            by_tail *= w[:-1]
            edge = tail * inverse[stops - 1]
            edge -= 1 if self.ahead is None else self.ahead[0, stops - 1]
            edge *= w[stops] * (1 - bins.gone[stops - 1, None])
            own = None if self.ahead is None else w[:-1] * (back @ self.ahead[0])
            found.append(_Slopes(own, by_tail, edge))
        return tail, found


@dataclass(frozen=True, eq=False)
class _InBins(Staged):
    """The hazards as sources of error in an `Incidence` at some horizons."""

    incidence: Incidence
    horizons: np.ndarray  # one for all the sums, or one for each

    def gradients(self, slopes: np.ndarray) -> dict[Source, np.ndarray]:
        made, h = self.incidence, self.horizons
        slopes, upto, count = slopes.take(made.rows, axis=1), made.upto[h], len(made.causes)
        levels, size = made.levels[0].T, upto.shape[1]
        # A row's hazard is its risk times these, so they turn its slopes into that in x' beta.
        parts = [upto * np.diff(level) for level in levels[:count]]
        bases = [(own, np.ascontiguousarray(from_the_end(own))) for own in parts]
        bases += [(upto * level[:-1],) * 2 for level in levels[count:]]
        stakes = np.zeros((len(levels), 2, len(slopes), size))
        in_linear, at_stop = np.empty((len(levels), *slopes.shape)), np.zeros(len(slopes))
        for chunk, (tails, found) in zip(made.chunks, made.slopes(), strict=True):
            tail = tails[h]
            for j, (fixed, by_tail, edge) in enumerate(found):
                own, reach = slopes[:, chunk] * made.risks[0, j, chunk], len(by_tail)
                stakes[j, 1, :, :reach] += (own * tail) @ by_tail.T
                linear = tail * (bases[j][1][:, :reach] @ by_tail)
                if fixed is not None:
                    stakes[j, 0, :, : len(fixed)] += own @ fixed.T
                    linear += bases[j][0][:, : len(fixed)] @ fixed
                if edge is not None:
                    at_stop += np.sum(own * (edge := edge[h]), axis=1)
                    linear += edge * levels[j, made.stops[h], None]
                np.multiply(own, linear, out=in_linear[j, :, chunk])
        found_by_stage: dict[Source, np.ndarray] = {}
        for j, (hazard, (fixed, by_tail)) in enumerate(zip(made.hazards, stakes, strict=True)):
            stake = np.zeros((len(slopes), size + 1))
            stake[:, :-1] = upto * (fixed + (by_tail.cumsum(axis=1) if j < count else by_tail))
            if j < count:  # a bin's part is the level at its end, less that at its start
                stake = -np.diff(stake, prepend=0)
            else:
                stake[np.arange(len(stake)), made.stops[h]] = at_stop
            if hazard.has_error:
                linear = made.everywhere(in_linear[j])
                found_by_stage[hazard.baseline] = hazard.gradient(linear, made.index[j], stake)
        return found_by_stage


def _outer(levels: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """(replicates, edges, hazards) by (replicates, hazards, rows)."""
    if levels.shape[2] == 1:  # numpy calls BLAS, which is the quickest, only from two
        levels, risks = levels * [1, 0], risks.repeat(2, axis=1)
    return levels @ risks
