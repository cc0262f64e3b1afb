"""Firth's (1993) penalty, as made-up observations.

With h_i a row's leverage, the penalized score is that of the data after each row gains h_i / 2
events, and for a 0/1 outcome h_i / 2 non-events too. So once h is known the fit is an ordinary
stage of the stack, whose sandwich and resamples take h as fixed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .dual import column_of
from .influence import scatter
from .links import LOGIT, Link
from .matrix import Matrix, Rows, pick, split_space
from .newton import newton
from .regression import Block

EVENTS_PER_COEFFICIENT = 4


def are_few(events: float, coefficients: int) -> bool:
    """Whether maximum likelihood would overfit so few events. An intercept alone cannot."""
    return coefficients > 1 and 0 < events < EVENTS_PER_COEFFICIENT * coefficients


def firth_counts(
    weights: np.ndarray, link: Link, *blocks: Block, size: float | None = None
) -> list[np.ndarray]:
    """For each block, the observations that each row gains, in units of its sampling `weights`.

    The rows count for `size` in all, by default Kish's, so the scale of a weight does not matter.
    """
    count = len(weights)

    def joined(columns: list[np.ndarray]) -> np.ndarray:
        parts = (pick(c * np.ones(count), b.used) for c, b in zip(columns, blocks, strict=True))
        return np.concatenate(list(parts))

    xs = [block.design.take(block.used) for block in blocks]
    design = Matrix(x := np.hstack(xs))
    mass = joined([weights * column_of(block.mass) for block in blocks])
    value = joined([weights * column_of(block.value) for block in blocks])
    offset = joined([column_of(0.0 if b.offset is None else b.offset) for b in blocks])
    worth = mass.sum() / (mass @ mass) if size is None else size / mass.sum()
    mass, value = worth * mass, worth * value

    def fitted(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = link.inverse(beta @ x + offset)
        variance = np.abs(mass) * link.slope(mean)
        bread = split_space(design.gram(variance)[0])[0]
        return mean, variance * design.quadratic(bread)

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, np.ndarray]:
        mean, leverage = fitted(beta)
        more = mass + leverage * (link is LOGIT)
        return (value + leverage / 2 - more * mean) @ x.T, design.gram(more * link.slope(mean))

    whole = mass @ np.exp(offset)
    most = whole if link is LOGIT else np.inf
    level = link.scale((np.clip(value.sum(), 0, most) + 0.5) / (whole + 1))
    start = np.linalg.lstsq(x.T, np.full(x.shape[1], level), rcond=None)[0]
    leverage = fitted(newton(equations, start[None], exact=True).coefficients)[1][0]
    ends = np.cumsum([part.shape[1] for part in xs])
    return [
        scatter(part[None], block.used, count)[0] / (worth * weights)
        for part, block in zip(np.split(leverage, ends[:-1]), blocks, strict=True)
    ]


def penalized(block: Block, link: Link, counts: np.ndarray) -> Block:
    """The block with these observations added."""
    mass = block.mass + counts if link is LOGIT else block.mass
    return replace(block, value=block.value + counts / 2, mass=mass)
