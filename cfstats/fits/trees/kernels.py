"""The compiled loops that grow a tree and send rows down it.

Importing this module imports numba. Compiling is a large share of a first fit, so the kernels
are plain loops that allocate nothing and are always called with the same types.

Covariates are stored as `x[covariate, row]`. A row's `terms` are w * (1, a, y, a * a, a * y),
whose sums are all that a weighted regression of y on a needs.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...compiled import inner, kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]  # unsigned, which spares numba its check for negative indices
Flags = NDArray[np.uint8]
Nodes = NDArray[np.void]
State = NDArray[np.uint64]

# A split sends rows with x[covariate] <= cut to node `link`, and the rest to `link + 1`.
# A leaf has the covariate -1, and `link` is its number among the tree's leaves.
NODE = np.dtype([("cut", "f8"), ("covariate", "i2"), ("depth", "u2"), ("link", "u4")], align=True)
MARGIN = 1 + 1e-9  # by which a later cut must win, so that rounding never settles a tie


@kernel
def shuffle(values: Indices, count: int, size: int, state: State) -> None:
    """Bring a random `count` of the first `size` values to the front, in random order."""
    bits = state[0]
    for k in range(count):  # Fisher-Yates, on the top bits of a linear congruential generator
        bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = k + (np.int64(bits >> np.uint64(33)) * (size - k) >> 31)
        values[k], values[other] = values[other], values[k]
    state[0] = bits


@kernel
def select(ordered: Indices, chosen: Flags, lists: Indices) -> None:
    """Keep the chosen rows of each covariate's sorted list. `lists` needs one spare column."""
    for j in range(ordered.shape[0]):
        kept = np.uint64(0)
        for k in range(ordered.shape[1]):
            row = ordered[j, k]
            lists[j, kept] = row
            kept += chosen[row]


@inner
def relabel(
    lists: Indices, j: int, start: int, stop: int, terms: Floats, causal: bool, labels: Floats
) -> float:
    """Label each row of a node with its influence on the node's estimate; return their weight.

    The label is w (y - mean y) for a regression. For an effect it is w (a - mean a) times the
    residual of y on a. Either way the labels sum to zero.
    """
    w = a = y = aa = ay = 0.0
    for k in range(start, stop):
        row = lists[j, k]
        w += terms[row, 0]
        a += terms[row, 1]
        y += terms[row, 2]
        aa += terms[row, 3]
        ay += terms[row, 4]
    slope = (ay * w - a * y) / (aa * w - a * a) if causal else 0.0
    level = (y - slope * a) / w
    for k in range(start, stop):
        row = lists[j, k]
        label = terms[row, 2] - level * terms[row, 0] - slope * terms[row, 1]
        if causal:
            label = terms[row, 4] - level * terms[row, 1] - slope * terms[row, 3] - a / w * label
        labels[0, row] = label
        labels[1, row] = terms[row, 0]
    return w


@inner
def window(
    lists: Indices,
    j: int,
    start: int,
    stop: int,
    arm: Flags,
    controls: int,
    treated: int,
    share: float,
) -> tuple[int, int]:
    """The first and last positions where a right child may begin, if both are to be big enough."""
    first, seen = start, 0
    while seen < treated or first - start - seen < controls:
        seen += arm[lists[j, np.uint64(first)]]
        first += 1
    last, seen = stop, 0
    while seen < treated or stop - last - seen < controls:
        last -= 1
        seen += arm[lists[j, np.uint64(last)]]
    least = int(share * (stop - start))
    if first < start + least:
        first = start + least
    if last > stop - least:
        last = stop - least
    return first, last


@inner
def best_split(
    x: Floats,
    covariate: int,
    lists: Indices,
    j: int,
    start: int,
    first: int,
    last: int,
    labels: Floats,
    weight: float,
    best: float,
) -> tuple[float, int]:
    """The greatest gain above `best` among cuts before positions `first` to `last`, and where.

    The gain of a cut is (sum of labels on the left)^2 / (left weight * right weight). No
    cut falls between tied values.
    """
    total = left = 0.0
    where = 0
    if first > last or x[covariate, lists[j, first - 1]] == x[covariate, lists[j, last]]:
        return best, where
    for k in range(start, first - 1):
        row = lists[j, k]
        total += labels[0, row]
        left += labels[1, row]
    for k in range(first - 1, last):
        row = lists[j, np.uint64(k)]
        total += labels[0, row]
        left += labels[1, row]
        spread = left * (weight - left)
        if total * total > best * spread:  # noqa: SIM102 (rarely true, so test it alone)
            if x[covariate, row] < x[covariate, lists[j, k + 1]] and spread > 0:
                best, where = MARGIN * total * total / spread, k + 1
    return best, where


@inner
def partition(
    lists: Indices, source: int, target: int, start: int, middle: int, stop: int, right: Flags
) -> None:
    """Copy a node's rows to its children, keeping their order. The loop has no branch."""
    low, high = np.uint64(start), np.uint64(middle)
    for k in range(start, stop):
        row = lists[source, k]
        goes_right = np.uint64(right[row])
        lists[target, high if goes_right else low] = row
        high += goes_right
        low += np.uint64(1) - goes_right


@kernel
def grow(
    x: Floats,
    terms: Floats,
    arm: Flags,
    controls: int,
    treated: int,
    share: float,
    tries: NDArray[np.int64],
    state: State,
    lists: Indices,
    covariates: Indices,
    labels: Floats,
    right: Flags,
    spans: Indices,
    nodes: Nodes,
) -> int:
    """Grow one tree into `nodes`, breadth first, and return how many nodes it has.

    Each child keeps at least `controls` rows of arm 0 and `treated` rows of arm 1, and a `share`
    of its parent's; a regression asks for no treated rows. A node tries as many random covariates
    as the next of `tries` says.

    A node's rows lie at positions `spans[node]` of one sorted list for each covariate. The
    caller fills the root's. Nodes of even depth use the first half of `lists` and those of odd
    depth the second, so that a split copies from one half to the other.
    """
    p = x.shape[0]
    n_nodes, n_leaves, index = 1, 0, 0
    smallest = 2 * (controls + treated)  # that can split
    nodes[0]["depth"] = 0
    while index < n_nodes:
        node = nodes[index]
        start, stop = np.int64(spans[index, 0]), np.int64(spans[index, 1])
        half = p * (node["depth"] & 1)
        n_treated = 0
        if stop - start >= smallest:
            for k in range(start, stop):
                n_treated += arm[lists[half, k]]

        best, chosen, middle = 0.0, np.int64(-1), start
        if n_treated >= 2 * treated and stop - start - n_treated >= 2 * controls:
            weight = relabel(lists, half, start, stop, terms, treated > 0, labels)
            count = tries[index % tries.shape[0]]
            shuffle(covariates, count, p, state)
            for k in range(count):
                covariate = np.int64(covariates[k])
                j = half + covariate
                first, last = window(lists, j, start, stop, arm, controls, treated, share)
                best, where = best_split(
                    x, covariate, lists, j, start, first, last, labels, weight, best
                )
                if where:
                    chosen, middle = covariate, where

        node["covariate"] = chosen
        index += 1
        if chosen < 0:
            node["link"] = n_leaves
            n_leaves += 1
            continue
        below = x[chosen, lists[half + chosen, middle - 1]]
        above = x[chosen, lists[half + chosen, middle]]
        halfway = below / 2 + above / 2
        node["cut"] = halfway if halfway < above else below
        node["link"] = n_nodes
        nodes[n_nodes]["depth"] = nodes[n_nodes + 1]["depth"] = node["depth"] + 1
        spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
        spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, stop
        n_nodes += 2
        if middle - start < smallest and stop - middle < smallest:
            continue
        for k in range(start, stop):
            right[lists[half + chosen, k]] = k >= middle
        for j in range(p):
            partition(lists, half + j, p - half + j, start, middle, stop, right)
    return n_nodes


@kernel
def route(
    x: Floats, nodes: Nodes, rows: Indices, count: int, spans: Indices, leaf: Indices
) -> None:
    """Send the first `count` of `rows` down one tree together, and note each row's leaf."""
    spans[0, 0], spans[0, 1] = 0, count
    for index in range(nodes.shape[0]):
        start, stop = spans[index, 0], spans[index, 1]
        covariate, cut, link = nodes[index]["covariate"], nodes[index]["cut"], nodes[index]["link"]
        if covariate < 0:
            for k in range(start, stop):
                leaf[rows[k]] = link
            continue
        middle = np.uint64(start)
        for k in range(start, stop):
            row = rows[k]
            rows[k] = rows[middle]
            rows[middle] = row
            middle += np.uint64(x[covariate, row] <= cut)
        spans[link, 0], spans[link, 1] = start, middle
        spans[link + 1, 0], spans[link + 1, 1] = middle, stop


@kernel
def fill_leaves(rows: Indices, leaf: Indices, terms: Floats, leaves: Floats) -> None:
    """Add each row's terms, and a count of one in the last column, to its leaf."""
    for k in range(rows.shape[0]):
        row = rows[k]
        for term in range(5):
            leaves[leaf[row], term] += terms[row, term]
        leaves[leaf[row], 5] += 1.0


@kernel
def shrink_leaves(nodes: Nodes, leaves: Floats, strengths: Floats, work: Floats) -> None:
    """Replace the sums in a regression tree's leaves by their means, shrunk at four strengths.

    The step from a node's mean to its child's is divided by 1 + strength / the node's weight.
    Each is multiplied by the mean weight of the leaf's rows, which is put fifth. `work` has six
    columns for each node.
    """
    for index in range(nodes.shape[0] - 1, -1, -1):
        link = nodes[index]["link"]
        if nodes[index]["covariate"] < 0:
            work[index, 4], work[index, 5] = leaves[link, 0], leaves[link, 2]
        else:
            work[index, 4] = work[link, 4] + work[link + 1, 4]
            work[index, 5] = work[link, 5] + work[link + 1, 5]
    for term in range(4):
        work[0, term] = work[0, 5] / work[0, 4]
    for index in range(nodes.shape[0]):
        link, weight = nodes[index]["link"], work[index, 4]
        if nodes[index]["covariate"] < 0:
            leaves[link, 4] = weight / leaves[link, 5]
            for term in range(4):
                leaves[link, term] = work[index, term] * leaves[link, 4]
            continue
        for child in range(link, link + 2):
            step = work[child, 5] / work[child, 4] - work[index, 5] / weight
            for term in range(4):
                work[child, term] = work[index, term] + step * weight / (weight + strengths[term])


@kernel
def add_leaves(rows: Indices, leaf: Indices, leaves: Floats, totals: Floats) -> None:
    """Add to each row's totals the mean terms of its leaf."""
    for k in range(rows.shape[0]):
        row = rows[k]
        for term in range(5):
            totals[row, term] += leaves[leaf[row], term]
