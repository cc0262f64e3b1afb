"""Each row's risk from the hazards of competing causes, and its correction for censoring.

Time is cut into bins k. With u and v a row's hazards in a bin, of the event and of any other,

    S_k = S_(k-1) exp(-u - v)        f_k = (S_(k-1) - S_k) u / (u + v)        P_h = sum of p_k f_k

over the bins up to the horizon h. With p = 1, P is the risk. With p the time of the bin, it gives
the restricted mean. Q_k = (P_h - P_k) / S_k is what is still to come for someone who is free of
events. W_k is the row's inverse chance of being uncensored, which stops at an event and is zero
after censoring. The correction is the sum of (W_(k-1) - W_k) Q_k, with Q taken within each bin.
Exchanging the sums makes it sum of p_k f_k g_k, where g does not depend on the horizon.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..inference.dual import Dual, Numbers, Quantity, chain, plus, times
from ..inference.influence import Staged, scatter
from .cox import Baseline, Hazard

CHUNK = 2**17  # the numbers in one array of bins by rows, few enough to stay in cache
MOST_KEPT = 2**24  # beyond this many, the slopes are found again for each estimate


@dataclass(frozen=True, eq=False)
class Bins:
    """The end of each bin, and the position among them of each horizon."""

    ends: np.ndarray
    horizons: np.ndarray
    gone: np.ndarray  # the share of a bin's events that come before a censoring in it
    typical: np.ndarray  # the mean time of the events in it


@dataclass(frozen=True, eq=False)
class Lost:
    """The hazard of censoring, and how each row's follow-up ends."""

    hazard: Hazard
    exit: np.ndarray  # the place in its baseline
    last: np.ndarray  # the bin, which is past the last for a row that outlasts them
    ended: np.ndarray  # in an event of any cause


class _Slopes(NamedTuple):
    """The slope in one hazard's baseline in bin k: `fixed` + `by_risk` P_h, but `edge` in bin h."""

    fixed: np.ndarray
    by_risk: np.ndarray | None  # with one horizon, it is taken into `fixed`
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
        self.causes, self.bins, self.lost = causes, bins, lost
        self.payoff = bins.typical[:, None] if timed else 1.0
        self.hazards = [*causes, *([lost.hazard] if lost else [])]
        self.index = [h.baseline.index(bins.ends, h not in causes) for h in self.hazards]
        self.levels = [
            h.baseline.cumulative[:, i] for h, i in zip(self.hazards, self.index, strict=True)
        ]
        count, size = causes[0].risk.shape
        step = max(CHUNK // (count * len(bins.ends)), 256)
        self.rows, self.size = rows, size
        self.chunks = [slice(start, start + step) for start in range(0, len(rows), step)]
        self.errors = causes[0].baseline.cox.stack.sandwich is not None
        self._upto = 1.0 * (np.arange(len(bins.ends)) <= bins.horizons[:, None])
        self.values = np.zeros((len(bins.horizons), count, len(rows)))
        self.kept: dict[int, list[_Slopes]] = {}
        if self.errors:  # P, and the slopes in each hazard's x' beta and in W at exit
            self.risks, self.at_exit = np.zeros((2, len(bins.horizons), len(rows)))
            self.in_linear = np.zeros((len(self.hazards), len(bins.horizons), len(rows)))
        for position, chunk in enumerate(self.chunks):
            slopes = self._evaluate(chunk)
            if len(rows) * len(bins.ends) <= MOST_KEPT:
                self.kept[position] = slopes

    def at(self, horizons: np.ndarray, at_exit: Quantity = 1.0) -> Quantity:
        """The columns at the horizons in these positions. The correction needs W `at_exit`."""
        value = self.everywhere(self.values[horizons].reshape(-1, len(self.rows)))
        if not self.errors:
            return value
        moving = [j for j, hazard in enumerate(self.hazards) if hazard.has_error]
        own = Dual(value, {_InBins(self, j, horizons): 1.0 for j in moving})
        if self.lost is None:
            return own
        return chain(value, [(own, 1.0), (at_exit, self.everywhere(self.at_exit[horizons]))])

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        return columns if len(self.rows) == self.size else scatter(columns, self.rows, self.size)

    def slopes(self, position: int) -> list[_Slopes]:
        return self.kept.get(position) or self._evaluate(self.chunks[position])

    def _evaluate(self, chunk: slice) -> list[_Slopes]:
        """Fill in the values of some rows. Arrays are (replicates, bins, rows)."""
        rows = self.rows[chunk]
        risks = [hazard.risk.take(rows, axis=1)[:, None] for hazard in self.hazards]
        count, p = len(self.causes), self.payoff
        totals = [
            level[..., None] * e for level, e in zip(self.levels[:count], risks, strict=False)
        ]
        free = np.exp(-np.minimum(plus(totals), 200))
        before = _before(free, 1.0)
        leaving = before - free
        if count > 1:
            own, other = (total - _before(total, 0.0) for total in totals)
            both = np.maximum(own + other, 1e-300)
            share, mean = own / both, leaving / both
        gained = times(leaving, p, share if count > 1 else 1.0)
        if (lost := self.lost) is None:
            g: Numbers = 1.0
        else:
            alive = np.arange(len(self.bins.ends))[:, None] < lost.last[rows]
            at_exit = lost.hazard.baseline.cumulative[:, None, lost.exit[rows]]
            w = np.exp(np.minimum(np.minimum(self.levels[-1][..., None], at_exit) * risks[-1], 50))
            w *= alive | lost.ended[rows]
            gone = self.bins.gone[:, None]
            early, late, drop = (1 - gone) / before, gone / free, _before(w, 1.0) - w
            reach = early + late
            g = _summed(drop * reach) - drop * late
        self.values[..., chunk] = (self._upto @ times(gained, g)).swapaxes(0, 1)
        if not self.errors:
            return []

        risk = _summed(gained) if count > 1 or not isinstance(p, float) else 1 - free
        self.risks[:, chunk] = at_horizons = risk[0, self.bins.horizons]
        in_hazards = [times(free, p) + risk]
        if count > 1:
            in_other = times(share * (free - mean), p) + risk
            in_hazards = [in_other + times(mean, p), in_other]
        found = []
        for slope, e in zip(in_hazards, risks, strict=False):
            pull = np.broadcast_to(g * -e, slope.shape)
            slope *= pull
            found.append(_Slopes(np.negative(slope, out=slope)[0], pull[0]))
        if lost is not None:
            # Q in bin k is reach P_h - passed.
            passed, w = (reach * risk - early * gained)[0], (w * alive * risks[-1])[0]
            edge = -(w * early[0] * gained[0])[self.bins.horizons]
            found.append(
                _Slopes(
                    w[:-1] * (passed[:-1] - passed[1:]), w[:-1] * np.diff(reach[0], axis=0), edge
                )
            )
            last = lost.last[rows]
            own_bin = np.minimum(last, len(passed) - 1), np.arange(len(rows))
            counts = (last <= self.bins.horizons[:, None]) & lost.ended[rows]
            self.at_exit[:, chunk] = counts * (passed[own_bin] - reach[0][own_bin] * at_horizons)
        for j, (fixed, by_risk, edge) in enumerate(found):
            assert by_risk is not None
            level = self.levels[j][0]
            if edge is None:
                basis, last_bin = self._upto * np.diff(level, prepend=0), 0.0
            else:
                basis, last_bin = (
                    self._upto[:, 1:] * level[:-1],
                    edge * level[self.bins.horizons, None],
                )
            self.in_linear[j][:, chunk] = basis @ fixed + at_horizons * (basis @ by_risk) + last_bin
            if len(at_horizons) == 1:
                fixed += at_horizons * by_risk
                found[j] = _Slopes(fixed, None, edge)
        return found


@dataclass(frozen=True, eq=False)
class _InBins(Staged):
    """One hazard as the source of error in an `Incidence` at some horizons."""

    incidence: Incidence
    hazard: int
    horizons: np.ndarray  # one for all the sums, or one for each

    @property
    def stage(self) -> Baseline:
        return self.incidence.hazards[self.hazard].baseline

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        made, j, h = self.incidence, self.hazard, self.horizons
        own, last = slopes.take(made.rows, axis=1), made.bins.horizons[h, None]
        stop, weighted = last.max() + 1, own * made.risks[h]
        stake, in_last = np.zeros((len(own), stop)), np.zeros((len(own), 1))
        for position, chunk in enumerate(made.chunks):
            fixed, by_risk, edge = made.slopes(position)[j]
            count = min(stop, len(fixed))
            stake[:, :count] += own[:, chunk] @ fixed[:count].T
            if by_risk is not None:
                stake[:, :count] += weighted[:, chunk] @ by_risk[:count].T
            if edge is not None:
                in_last += np.sum(own[:, chunk] * edge[h], axis=1, keepdims=True)
        stake *= np.arange(stop) <= last
        if j < len(made.causes):  # whose slopes are in each bin's own part of the baseline
            stake[:, :-1] -= stake[:, 1:].copy()
        else:
            stake = np.where(np.arange(stop) == last, in_last, stake)
        own *= made.in_linear[j, h]
        return made.hazards[j].gradient(made.everywhere(own), made.index[j][:stop], stake)


def _before(values: np.ndarray, first: float) -> np.ndarray:
    """The values in each bin's forerunner."""
    shifted = np.empty_like(values)
    shifted[:, 0], shifted[:, 1:] = first, values[:, :-1]
    return shifted


def _summed(values: np.ndarray) -> np.ndarray:
    """The running sum over bins, which as a product is quicker than numpy's own."""
    return np.tri(values.shape[1]) @ values
