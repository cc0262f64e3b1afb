"""Honest forests on arrays, after Athey, Tibshirani and Wager (2019).

Tree b puts the point x in a leaf L_b(x), filled with rows that took no part in choosing its
splits. Row i then has the forest weight

    alpha_i(x) = w_i * mean over b of [i in L_b(x)] / |L_b(x)|

A regression forest estimates the alpha-weighted mean of y. A causal forest estimates the
alpha-weighted slope of y on a, the tau that solves

    psi(tau) = sum of alpha_i (a_i - mean a) (y_i - mean y - tau (a_i - mean a)) = 0

Its trees come in "little bags" of two that share a half-sample. The two are independent given
that half, so the mean over bags of psi_1 psi_2 estimates the variance of psi between
half-samples, free of the trees' own noise. Dividing by (d psi / d tau)^2 gives that of tau.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import erfcx

from ...fits.trees import Router, Splitter, Tree, leaf_terms
from ...parallel import run_tasks

T = TypeVar("T")
CELLS_PER_TASK = 4_000_000  # rows * covariates * trees: some hundredths of a second
ROWS_PER_TASK = 4096
LEAST_SHARE = 0.05  # of a node's rows, for each child


@dataclass(frozen=True)
class Bag:
    """Trees grown on one half-sample, and a bit for each cluster that is set if it was drawn."""

    trees: list[Tree]
    drawn: np.ndarray


class Grower(Splitter):
    """Draws half-samples and grows trees, with working memory for one thread."""

    def __init__(self, forest: Forest, ordered: np.ndarray, seed: np.random.SeedSequence) -> None:
        super().__init__(len(forest.x), len(forest.terms), seed)
        self.forest, self.ordered = forest, ordered
        self.clusters = forest.eligible.copy()

    def bag(self) -> Bag:
        """Draw half of the clusters, and grow one little bag on them."""
        half = len(self.clusters) // 2
        self.kernels.shuffle(self.clusters, half, len(self.clusters), self.state)
        trees = [self.tree(half) for _ in range(self.forest.bag_size)]
        return Bag(trees, np.packbits(self.mark(self.clusters[:half])))

    def tree(self, half: int) -> Tree:
        """Choose splits on a random half of the drawn clusters; fill leaves with the others."""
        kernels, forest = self.kernels, self.forest
        kernels.shuffle(self.clusters, half // 2, half, self.state)
        splitting = self.rows_of(self.clusters[: half // 2])
        filling = self.rows_of(self.clusters[half // 2 : half]).nonzero()[0].astype(np.uint32)

        p = len(forest.x)
        data = forest.x, forest.terms, forest.arm, self.ordered
        nodes = self.split(*data, splitting, forest.least, LEAST_SHARE, min(math.sqrt(p) + 20, p))
        sums = self.sums(forest.x, forest.terms, nodes, filling)
        return Tree(nodes, sums[:, :5] / np.maximum(sums[:, 5:], 1))

    def mark(self, clusters: np.ndarray) -> np.ndarray:
        marked = np.zeros(self.forest.n_clusters, bool)
        marked[clusters] = True
        return marked

    def rows_of(self, clusters: np.ndarray) -> np.ndarray:
        return self.mark(clusters)[self.forest.cluster] & self.forest.weighed


class Forest:
    """A grown forest: a regression of `y` on `x`, or with `a` and `arm` a causal forest.

    Parameters
    ----------
    x : (n, p) array
        Finite covariates.
    y : (n,) array
        The outcome; for a causal forest, less its fitted mean.
    a, arm : (n,) arrays, optional
        The treatment less its propensity, and the treatment itself as 0 or 1.
    weights : (n,) array, optional
        Sampling weights. A row of weight zero is never drawn.
    cluster : (n,) array, optional
        Codes from zero. A cluster is drawn, and given to splitting or to filling, whole.
    n_trees : int
        Rounded up to an even number for a causal forest.
    min_leaf : int
        The fewest splitting rows in a leaf; for a causal forest, of each arm.
    seed : SeedSequence
        Each task takes its own child, and tasks do not depend on `n_jobs`.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        a: np.ndarray | None = None,
        arm: np.ndarray | None = None,
        *,
        weights: np.ndarray | None = None,
        cluster: np.ndarray | None = None,
        n_trees: int,
        min_leaf: int,
        seed: np.random.SeedSequence,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        n = len(y)
        self.causal = a is not None
        self.bag_size = 2 if self.causal else 1
        self.least = (min(min_leaf, n), min(min_leaf, n) if self.causal else 0)
        self.n_jobs, self.progress = n_jobs, progress
        self.x = np.array(x.T, np.float64, order="C")
        self.arm = np.zeros(n, np.uint8) if arm is None else np.array(arm, np.uint8)
        a = np.zeros(n) if a is None else a
        w = np.ones(n) if weights is None else weights / weights.max()
        self.terms = leaf_terms(w, a, y)
        self.weighed = w > 0
        self.cluster = np.arange(n) if cluster is None else np.asarray(cluster, np.intp)
        self.n_clusters = int(self.cluster.max()) + 1
        self.eligible = np.unique(self.cluster[self.weighed]).astype(np.uint32)

        ordered = np.argsort(self.x, axis=1, kind="stable").astype(np.uint32)
        n_bags = math.ceil(n_trees / self.bag_size)
        step = min(math.ceil(CELLS_PER_TASK / self.x.size / self.bag_size), 50)

        def grow(first: int) -> list[Bag]:
            child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, first))
            grower = Grower(self, ordered, child)
            return [grower.bag() for _ in range(min(step, n_bags - first))]

        groups = self._run(grow, range(0, n_bags, step), "Growing trees")
        self.bags = [bag for group in groups for bag in group]

    def predict(self, x: np.ndarray | None = None) -> np.ndarray:
        """The estimate at each row of `x`; without `x`, at each training row, out of bag.

        It is NaN where no tree has anything to say.
        """
        return self._in_blocks(lambda block: self._solve(block)[0], x)

    def predict_with_variance(self, x: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A causal forest's estimates, and their variances from the little bags."""
        estimate, variance = self._in_blocks(self._with_variance, x)
        return estimate, variance

    def importance(self, depths: int = 4) -> np.ndarray:
        """Each covariate's share of the splits at depths 1 to 4, weighted by 1 / depth^2."""
        top = np.concatenate([tree.nodes[: 2**depths] for bag in self.bags for tree in bag.trees])
        top = top[(top["covariate"] >= 0) & (top["depth"] < depths)]
        at_depth = np.bincount(top["depth"])[top["depth"]]
        weights = 1 / (at_depth * (top["depth"] + 1.0) ** 2)
        return np.bincount(top["covariate"], weights / weights.sum(), minlength=len(self.x))

    def _solve(self, block: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The estimate, the weighted means of a and y, and the sum over trees of -d psi / d tau."""
        totals = np.zeros((block.size, 5))
        for bag, rows in block.visits(self.bags):
            for tree in bag.trees:
                block.add(block.x, tree, rows, totals)
        w, a, y, aa, ay = totals.T
        with np.errstate(invalid="ignore", divide="ignore"):
            spread = aa - a * a / w
            spread[spread <= 1e-10 * aa] = np.nan
            return (ay - a * y / w) / spread if self.causal else y / w, a / w, y / w, spread

    def _with_variance(self, block: Batch) -> np.ndarray:
        tau, a, y, spread = self._solve(block)
        level = y - tau * a
        to_psi = np.stack([a * level, a * tau - level, -a, -tau, np.ones(block.size)], axis=1)
        count, total, squares = np.zeros((3, block.size))
        for bag, rows in block.visits(self.bags):
            terms = np.zeros((2, block.size, 5))
            block.add(block.x, bag.trees[0], rows, terms[0])
            block.add(block.x, bag.trees[1], rows, terms[1])
            first, second = np.einsum("tik,ik->ti", terms, to_psi)
            count[rows] += 1
            total += first * second
            squares += (first * second) ** 2
        count[count < 2] = np.nan
        mean = total / count
        error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
        return np.stack([tau, positive_mean(mean, error) / (spread / (2 * count)) ** 2])

    def _in_blocks(
        self, function: Callable[[Batch], np.ndarray], x: np.ndarray | None
    ) -> np.ndarray:
        columns = self.x if x is None else x.T
        n = columns.shape[1]
        step = min(ROWS_PER_TASK, max(math.ceil(n / 2), 1000))
        largest = max(len(tree.nodes) for bag in self.bags for tree in bag.trees)

        def task(first: int) -> np.ndarray:
            part = slice(first, first + step)
            cluster = self.cluster[part] if x is None else None
            return function(Batch(columns[:, part], cluster, largest))

        return np.concatenate(self._run(task, range(0, max(n, 1), step), "Predicting"), axis=-1)

    def _run(self, function: Callable[[int], T], tasks: range, label: str) -> list[T]:
        return run_tasks(function, tasks, label=label, n_jobs=self.n_jobs, progress=self.progress)


class Batch(Router):
    """Some rows to predict for. With `cluster`, each skips the bags that drew its cluster."""

    def __init__(self, x: np.ndarray, cluster: np.ndarray | None, n_nodes: int) -> None:
        super().__init__(x.shape[1], n_nodes)
        self.x, self.cluster = np.array(x, np.float64, order="C"), cluster
        self.size = x.shape[1]

    def visits(self, bags: list[Bag]) -> Iterator[tuple[Bag, np.ndarray]]:
        """Each bag, with the rows that may use it."""
        rows = np.arange(self.size, dtype=np.uint32)
        for bag in bags:
            if self.cluster is not None:
                rows = (np.unpackbits(bag.drawn)[self.cluster] == 0).nonzero()[0].astype(np.uint32)
            yield bag, rows


def positive_mean(estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The posterior mean of a variance under a flat prior on [0, inf), given a noisy estimate."""
    z = estimate / np.where(error > 0, error, np.inf)
    return np.maximum(estimate + error * math.sqrt(2 / math.pi) / erfcx(-z / math.sqrt(2)), 0)
