"""The working memory with which one thread grows trees, and sends rows down them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tree:
    """Splits, and five numbers for each leaf."""

    nodes: np.ndarray
    leaves: np.ndarray


def leaf_terms(w: np.ndarray, a: np.ndarray | float, y: np.ndarray) -> np.ndarray:
    """What the kernels sum over rows: w * (1, a, y, a * a, a * y)."""
    return np.ascontiguousarray(np.stack([w, w * a, w * y, w * a * a, w * a * y], axis=1))


class Router:
    """For `n` rows and trees of up to `n_nodes`. Each `x` is covariates by rows, in C order."""

    def __init__(self, n: int, n_nodes: int) -> None:
        from . import kernels

        self.kernels = kernels
        self.spans = np.empty((n_nodes, 2), np.uint32)
        self.leaf = np.empty(n, np.uint32)

    def add(self, x: np.ndarray, tree: Tree, rows: np.ndarray, totals: np.ndarray) -> None:
        """Add the numbers of each row's leaf to its totals. This reorders `rows`."""
        self.kernels.route(x, tree.nodes, rows, len(rows), self.spans, self.leaf)
        self.kernels.add_leaves(rows, self.leaf, tree.leaves, totals)

    def sums(
        self, x: np.ndarray, terms: np.ndarray, nodes: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Each leaf's sums of the terms of `rows`, and last its count of them."""
        sums = np.zeros((len(nodes) // 2 + 1, 6))
        self.kernels.route(x, nodes, rows, len(rows), self.spans, self.leaf)
        self.kernels.fill_leaves(rows, self.leaf, terms, sums)
        return sums


class Splitter(Router):
    """For `p` covariates, with random streams of its own."""

    def __init__(self, p: int, n: int, seed: np.random.SeedSequence) -> None:
        super().__init__(n, 2 * n)
        self.rng = np.random.default_rng(seed)
        self.state = self.rng.integers(2**64, size=1, dtype=np.uint64)
        self.lists = np.empty((2 * p, n + 1), np.uint32)
        self.labels = np.empty((2, n))
        self.right = np.empty(n, np.uint8)
        self.nodes = np.zeros(2 * n, self.kernels.NODE)

    def split(
        self,
        x: np.ndarray,
        terms: np.ndarray,
        arm: np.ndarray,
        ordered: np.ndarray,
        rows: np.ndarray,
        least: tuple[int, int],
        share: float,
        tries: float,
    ) -> np.ndarray:
        """The nodes of a tree on a mask of `rows`, which `ordered` lists by each covariate.

        A child has the `least` rows of each arm, and a `share` of its parent's. A node tries
        `tries` covariates on average.
        """
        p = len(x)
        counts = np.minimum(np.maximum(self.rng.poisson(tries, 64), 1), p)
        covariates = np.arange(p, dtype=np.uint32)
        state = ~self.state  # its own stream, so that one tree's shape cannot alter the next
        self.kernels.select(ordered, rows.view(np.uint8), self.lists)
        self.spans[0] = 0, np.count_nonzero(rows)
        size = self.kernels.grow(
            *(x, terms, arm, *least, share, counts, state),
            *(self.lists, covariates, self.labels, self.right, self.spans, self.nodes),
        )
        return self.nodes[:size].copy()
