"""A random forest (Breiman 2001) that predicts its own rows out of bag.

Trees come in pairs, grown on the two halves of a random division of the units. So each row is
predicted by exactly one tree of each pair. Unlike a causal forest's, a tree fills its leaves with
the rows that chose its splits. Its means are then shrunk towards those of the nodes above them,
at four strengths, which are the member's four columns. A leaf counts by its rows' mean weight,
since an average of small leaves' weighted means would lean towards the unweighted one.

A tree cannot sort thousands of codes, and would split on few of them. So where many terms are
mostly zero, each tree takes those that best predict the response in its own half, and one sum of
all that do.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ...inference.links import IDENTITY, Link
from ...parallel import run_tasks
from ..trees import Router, Splitter, Tree, leaf_terms
from .training import Features, Member, Training, dense_terms, nonzero_counts

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

PAIRS, PAIRS_PER_TASK = 50, 5
LEAF = 5  # rows, or more where that would give a tree over MOST_LEAVES
MOST_LEAVES = 2000
TRIED = 1 / 3  # of the terms, at each node
STRENGTHS = np.array([4.0, 30.0, 200.0, 1500.0])  # in rows
MANY_CODES = 50  # terms that are mostly zero, from which a tree takes some
KEPT_CODES = 12
RARE = 5  # rows that are added to a code's own in its spread, which holds a rare one back
THRESHOLD = 2.0  # standard errors, by which a code's slope is shrunk in the sum
CORRECTION = 1.5
MOST_ADDED = 0.1  # of the squared error, by that correction


@dataclass(frozen=True, eq=False)
class CodedTree(Tree):
    """With the codes that it splits on, and those in its sum with their slopes."""

    kept: np.ndarray
    summed: np.ndarray
    slopes: np.ndarray


class Covariates:
    """Some rows as trees see them: the common terms, and then each tree's codes and their sum."""

    def __init__(self, x: Features, codes: np.ndarray) -> None:
        self.common = dense_terms(x, np.delete(np.arange(x.shape[1]), codes))
        self.codes: csc_array | None = None
        if len(codes):
            from scipy import sparse

            self.codes = sparse.csc_array(x[:, codes])

    def of(self, kept: np.ndarray, summed: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        if self.codes is None:
            return self.common
        x = np.zeros((len(self.common) + len(kept) + 1, self.common.shape[1]))
        x[: len(self.common)], x[-1] = self.common, self.codes[:, summed] @ slopes
        starts, rows, values = self.codes.indptr, self.codes.indices, self.codes.data
        for line, start, stop in zip(
            x[len(self.common) : -1], starts[kept], starts[kept + 1], strict=True
        ):
            line[rows[start:stop]] = values[start:stop]
        return x

    def screened(self, y: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The codes that best predict y one at a time, and those in the sum with their slopes."""
        if self.codes is None:
            return np.arange(0), np.arange(0), np.zeros(0)
        by_code, squared, typical = self._by_code
        y, totals = y - w @ y / w.sum(), by_code @ w
        squares = totals if squared is None else squared @ w
        spread = np.sqrt(np.abs(squares - totals**2 / w.sum()) + RARE * typical)
        gain = by_code @ (w * y) / spread
        excess = np.abs(gain) - THRESHOLD * math.sqrt(w @ (y * y) / w.sum())
        summed = np.flatnonzero(excess > 0)
        slopes = (np.sign(gain) * excess / spread)[summed]
        return np.argsort(-excess, kind="stable")[:KEPT_CODES], summed, slopes

    @cached_property
    def _by_code(self) -> tuple[csr_array, csr_array | None, np.ndarray]:
        """The codes by rows, their squares unless all are 0 or 1, and their mean nonzero square."""
        assert self.codes is not None
        by_code, counts = self.codes.T, np.diff(self.codes.indptr)
        if np.all(by_code.data == 1):
            return by_code, None, np.ones(len(counts))
        totals = (squared := by_code.power(2)).sum(axis=1)
        return by_code, squared, np.where(totals > 0, totals, 1) / np.maximum(counts, 1)


@dataclass(frozen=True, eq=False)
class RandomForest:
    trees: list[CodedTree]
    codes: np.ndarray
    link: Link
    origin: float
    margin: float  # by which a mean stays inside the link's bounds

    def __call__(self, x: Features) -> np.ndarray:
        covariates, totals = Covariates(x, self.codes), np.zeros((x.shape[0], 5))
        router = Router(len(totals), max(len(tree.nodes) for tree in self.trees))
        rows = np.arange(len(totals), dtype=np.uint32)
        for tree in self.trees:
            router.add(covariates.of(tree.kept, tree.summed, tree.slopes), tree, rows, totals)
        return self.linear(totals)

    def linear(self, totals: np.ndarray) -> np.ndarray:
        """The columns, from each row's totals over its leaves."""
        means = (totals[:, :4] / totals[:, 4:]).T
        low, high = self.link.bounds
        return self.link.scale(np.clip(means + self.origin, low + self.margin, high - self.margin))


def many_codes(x: Features) -> np.ndarray:
    """The terms that are mostly zero, if there are too many for every tree to take."""
    codes = np.flatnonzero(2 * nonzero_counts(x) < x.shape[0])
    return codes if len(codes) > MANY_CODES else codes[:0]


def fit_forest(training: Training) -> Member:
    t, codes = training, many_codes(training.x)
    versions = [Covariates(x, codes) for x in t.versions]
    ordered = _ordered(versions[0].common, t.rows)
    grow = partial(_grow, t, versions, ordered)
    tasks = range(0, PAIRS, PAIRS_PER_TASK)
    parts = run_tasks(grow, tasks, label="Growing trees", n_jobs=t.n_jobs, progress=t.progress)
    margin = 0 if t.link is IDENTITY else min(t.mean, t.link.bounds[1] - t.mean) / 100
    forest = RandomForest(
        [tree for trees, _ in parts for tree in trees], codes, t.link, t.mean, margin
    )
    totals = np.sum([own for _, own in parts], axis=0)
    return Member(forest, np.array([forest.linear(own) for own in totals]))


def corrected(training: Training, means: np.ndarray) -> np.ndarray:
    """Out-of-sample `means`, (versions, rows), plus a forest that is grown on their residuals.

    The fit with the least error leaves part of every effect in the residuals, where it confounds. A
    second forest finds about two thirds of that, so its predictions are multiplied by CORRECTION,
    or by less if they are mostly noise. What noise they add is in the standard errors.
    """
    t, (low, high) = training, training.link.bounds
    left = (t.y - means[0]) * (t.weights > 0)
    found = fit_forest(replace(t, y=left, link=IDENTITY, seed=t.seed + 1)).held[:, 0]
    size, gain = t.weights @ found[0] ** 2, t.weights @ (found[0] * left)
    if not size > 0:
        return means
    most = (gain + np.sqrt(gain**2 + MOST_ADDED * size * (t.weights @ left**2))) / size
    moved = means + min(CORRECTION, most) * found
    eta = t.link.scale(np.clip(moved, 0.9 * low + 0.1 * means, 0.9 * high + 0.1 * means))
    for _ in range(5):  # Newton's method restores the mean, which clipping raises for a rare event
        own = t.link.inverse(eta[0])
        eta += t.weights @ (t.y - own) / np.sum(t.weights * t.link.slope(own))
    return t.link.inverse(eta)


def _ordered(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.uint32)[np.argsort(x[:, rows], axis=1, kind="stable")]


def _grow(
    t: Training, versions: list[Covariates], ordered: np.ndarray, first: int
) -> tuple[list[CodedTree], np.ndarray]:
    """Some pairs of trees, and each row's totals from those that did not draw it."""
    n, codes, y = len(t.y), versions[0].codes, t.y - t.mean
    p = len(ordered) + (0 if codes is None else KEPT_CODES + 1)
    splitter = Splitter(p, n, np.random.SeedSequence([t.seed, first]))
    terms, arm, work = leaf_terms(t.weights, 0.0, y), np.zeros(n, np.uint8), np.empty((n, 6))
    least, tries = (max(LEAF, len(t.rows) // 2 // MOST_LEAVES), 0), max(TRIED * p, min(p, 3))
    trains = np.bincount(t.units, t.weights) > 0
    trees, totals = [], np.zeros((len(versions), n, 5))
    for _ in range(PAIRS_PER_TASK):
        halves = np.empty(len(trains), dtype=bool)
        for alike in (trains, ~trains):
            halves[alike] = splitter.rng.permutation(np.count_nonzero(alike)) % 2
        for half in (halves[t.units], ~halves[t.units]):
            drawn = half & (t.weights > 0)
            rows, others = (np.flatnonzero(mask).astype(np.uint32) for mask in (drawn, ~half))
            chosen = versions[0].screened(y, t.weights * drawn)
            x, lists = versions[0].of(*chosen), ordered
            if codes is not None:
                drawn_only = ordered[drawn[ordered]].reshape(len(ordered), len(rows))
                lists = np.vstack([drawn_only, _ordered(x[len(ordered) :], rows)])
            nodes = splitter.split(x, terms, arm, lists, drawn, least, 0.0, tries)
            leaves = splitter.sums(x, terms, nodes, rows)
            splitter.kernels.shrink_leaves(nodes, leaves, STRENGTHS, work)
            trees.append(CodedTree(nodes, leaves[:, :5].copy(), *chosen))
            for version, own in zip(versions, totals, strict=True):
                seen = x if version is versions[0] else version.of(*chosen)
                splitter.add(seen, trees[-1], others, own)
    return trees, totals
