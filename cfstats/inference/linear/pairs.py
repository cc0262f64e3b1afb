"""Compiled loops over the pairs of a row's nonzero terms. Importing this module imports numba.

A sparse part is given as the start of each row's entries, their terms in order, and their values.
With `half`, both parts are the same one, and only the pairs of one triangle are visited.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from ...compiled import kernel

Entries: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def fill_products(a: Entries, b: Entries, weights: np.ndarray, half: bool, out: np.ndarray) -> None:
    """Put a diag(weights) b' in `out`, which holds zeros."""
    (a_starts, a_terms, a_values), (b_starts, b_terms, b_values) = a, b
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        for i in range(a_starts[row], a_starts[row + 1]):
            line, own = out[a_terms[i]], weights[row] * a_values[i]
            for j in range(b_starts[row], np.uint32(i + 1) if half else b_starts[row + 1]):
                line[b_terms[np.uint32(j)]] += own * b_values[np.uint32(j)]
    for i in range(len(out) if half else 0):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def fill_forms(
    a: Entries,
    b: Entries,
    middle: np.ndarray,
    order: np.ndarray,
    partners: np.ndarray,
    half: bool,
    out: np.ndarray,
) -> None:
    """Each row of a, times `middle`, times its partner in b. In `order`, partners come in runs."""
    (a_starts, a_terms, a_values), (b_starts, b_terms, b_values) = a, b
    known, known_for = np.empty(len(middle)), np.full(len(middle), -1)
    for row in order:
        partner, total = partners[row], 0.0
        for i in range(a_starts[row], a_starts[row + 1]):
            term = a_terms[i]
            if known_for[term] != partner:
                line, own = middle[term], 0.0
                for j in range(b_starts[partner], np.uint32(i) if half else b_starts[partner + 1]):
                    own += line[b_terms[np.uint32(j)]] * b_values[np.uint32(j)]
                known[term] = 2 * own + line[term] * a_values[i] if half else own
                known_for[term] = partner
            total += a_values[i] * known[term]
        out[row] = total
