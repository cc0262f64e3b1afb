"""The randomization test of a contrast in which one arm is one whole cluster. Its statistic is

    T_j = (the mean residual in cluster j - the mean residual in the others) / its spread

The residuals are those of one least-squares fit on the outcome formula's terms. It never sees who
was treated, so the test keeps its size whether or not the fit is right. An effect d that is the
same in every row is tested by taking d from the treated rows, and the interval for a difference
holds each d that is not rejected.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..fits.risk_sets import RiskSets
from ..inference.estimates import Estimates, Inversion
from ..inference.linear.information import Information
from ..inference.linear.matrix import Matrix
from ..inference.permutation import rank_pvalue, variance_by_size
from ..inference.run import Found
from ..ledger import Ledger, Note
from ..sample.follow_up import FollowUp
from ..sample.prepared import Prepared
from .cells import Cell
from .few_clusters import rows_behind

FARTHEST = 60  # doublings, and halvings, in the search for a limit


@dataclass(frozen=True, eq=False)
class Placebos:
    """Each cluster's contrast with the rest, the lone arm's first, for the outcome and the arm."""

    contrasts: np.ndarray  # (2, clusters)
    within: np.ndarray  # (2, 2): the covariance of the two residuals within a cluster
    noise: np.ndarray  # the variance of each contrast, if rows had independent errors of size one
    _limits: dict[float, tuple[float, float]] = field(default_factory=dict)

    def pvalue(self, shift: float) -> float:
        mix = np.array([1, -shift])
        contrast = mix @ self.contrasts
        variance = variance_by_size(contrast**2, (mix @ self.within @ mix) * self.noise)
        return rank_pvalue(np.abs(contrast) / np.sqrt(variance))

    def interval(self, alpha: float) -> tuple[float, float]:
        if alpha not in self._limits:
            self._limits[alpha] = self._limit(-1, alpha), self._limit(1, alpha)
        return self._limits[alpha]

    def _limit(self, side: int, alpha: float) -> float:
        """The last shift on one side that is not rejected, or NaN if there is no end to them."""
        inner = centre = self.contrasts[0, 0] / self.contrasts[1, 0]
        step = np.abs(np.array([1, -centre]) @ self.contrasts).max()
        if not step > 1e-9 * abs(centre) or self.pvalue(centre) < alpha:
            return np.nan
        outer = None
        if side * centre < 0:  # zero lies this way, so the search keeps to its side of the limit
            inner, outer = (centre, 0.0) if self.pvalue(0.0) < alpha else (0.0, None)
        for _ in range(FARTHEST):
            if outer is None and self.pvalue(far := inner + side * step) < alpha:
                outer = far
            step *= 2
        if outer is None:
            return np.nan
        for _ in range(FARTHEST // 2):
            middle = (inner + outer) / 2
            inner, outer = (inner, middle) if self.pvalue(middle) < alpha else (middle, outer)
        return (inner + outer) / 2


@dataclass(frozen=True)
class Permutation:
    """One row's test. Only a difference in the outcome's mean has an `estimate` and an interval."""

    placebos: Placebos
    estimate: float | None

    def pvalue(self, null: float) -> float:
        return self.placebos.pvalue(0.0 if self.estimate is None else null)

    def interval(self, alpha: float) -> tuple[float, float]:
        if self.estimate is not None:
            lower, upper = self.placebos.interval(alpha)
            if lower < self.estimate < upper:
                return lower, upper
        return np.nan, np.nan


def with_permutations(
    prepared: Prepared,
    estimates: Estimates,
    cells: Sequence[Sequence[Cell]],
    differences: Sequence[bool],
) -> Found:
    """The estimates, with the test in each contrast that has a lone cluster as an arm.

    `differences` marks the rows that are a difference of means.
    """
    if not prepared.sample.clustered or prepared.settings.is_long:
        return estimates, Ledger()
    inversions: list[Inversion | None] = list(estimates.inversions or [None] * len(cells))
    found: dict[tuple[object, ...], Placebos | None] = {}
    for position, pair in enumerate(cells):
        if len(pair) != 2 or any(len(c.policy.chances) > 1 or c.tilt for c in pair):
            continue
        first = pair[0]
        key = (first.outcome, first.analysis, first.group, *(c.policy for c in pair))
        if key not in found:
            found[key] = _placebos(prepared, pair)
        if (placebos := found[key]) is not None:
            plain = first.outcome.horizon is None and prepared.offset is None
            shifts = plain and differences[position] and abs(placebos.contrasts[1, 0]) > 1e-6
            estimate = float(estimates.values[position]) if shifts else None
            inversions[position] = Permutation(placebos, estimate)
    if not any(found.values()):
        return estimates, Ledger()
    note = (
        "Where one cluster is a whole arm, the P value is from a permutation test of no effect in "
        "any row, which puts each cluster in that arm in turn and adjusts for the outcome "
        "formula's terms. It assumes that clusters of one size are exchangeable. An interval, "
        "where there is one, holds the constant effects that the test does not reject; a 95% "
        "interval needs more than 20 clusters."
    )
    return replace(estimates, inversions=inversions), Ledger([Note(note)])


def _placebos(prepared: Prepared, pair: Sequence[Cell]) -> Placebos | None:
    """The test's statistics, or None unless one arm is all of a cluster's rows and no others."""
    sample, outcome, formula = prepared.sample, pair[0].outcome, prepared.settings.outcome
    assert sample.units.cluster is not None
    first, second = (rows_behind(prepared, c, next(iter(c.policy.chances))) for c in pair)
    rows = first | second
    cluster, treated = np.unique(sample.units.cluster[rows], return_inverse=True)[1], first[rows]
    lone = [a for a in (treated, ~treated) if np.array_equal(a, cluster == cluster[a.argmax()])]
    if not lone or treated.all() or not treated.any():
        return None
    y, w = outcome.values[rows], sample.weights[rows]
    if (follow_up := outcome.follow_up) is not None:
        event = follow_up.by(follow_up.event, outcome.horizon)
        y = (event - _hazard(follow_up, event, sample.weights * rows))[rows]
    if prepared.offset is not None:
        exposure = np.exp(prepared.offset[rows])
        y, w = y / exposure, w * exposure
    terms, changed = prepared.terms(formula), prepared.settings.treated_columns(formula)
    x = terms.on([sample.under(0)], changed)[0] if changed else terms.matrix
    x, both = Matrix(np.ones((1, sample.count)), *x.parts), np.array([y, treated])
    x = x.on(np.flatnonzero(rows))
    residuals = both - x.predict(Information.of(x, w[None]).inverse().solve(x.cross(both * w)))
    mass, squares = np.bincount(cluster, w), np.bincount(cluster, w**2)
    means = np.array([np.bincount(cluster, w * r) for r in residuals]) / mass
    inside, rest = (residuals - means[:, cluster]) * w, w.sum() - mass
    room = np.sum(w**2 * (1 - 2 * w / mass[cluster] + (squares / mass**2)[cluster]))
    noise = squares / mass**2 + (squares.sum() - squares) / rest**2
    order = np.roll(np.arange(len(mass)), -cluster[lone[0].argmax()])
    # The residuals sum to zero, so the other clusters' total is minus this one's.
    contrasts = means * (1 + mass / rest)
    return Placebos(contrasts[:, order], inside @ inside.T / max(room, 1e-9), noise[order])


def _hazard(follow_up: FollowUp, event: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The Nelson-Aalen cumulative hazard of both arms together, over each row's follow-up."""
    sets = RiskSets(np.flatnonzero(w), follow_up.ranks, event, follow_up.entry)
    own, hazard = w[sets.rows], np.zeros(len(w))
    if len(sets.times):
        hazard[sets.rows] = sets.accumulate(sets.leaving(own * sets.event) / sets.at_risk(own))
    return hazard
