"""A regression of few events, whose likelihood may have no maximum and whose sandwich is too small.

It takes Firth's (1993) penalty, as made-up observations. With h_i a row's leverage, the penalized
score is that of the data after each row gains h_i / 2 events, and for a 0/1 outcome h_i / 2
non-events too. So once h is known the fit is an ordinary stage of the stack, whose sandwich and
resamples take h as fixed. Its intercept is then shifted back to match the events.

Its covariance is raised, in each direction where it falls short, to what the model itself implies:

    B (sum of w^2 v x x') B        B = inverse(sum of w d x x')

v is the variance of an outcome, and d the slope of its mean in the linear predictor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from .dual import Numbers, Quantity, column_of, values_of
from .influence import influence_of, scatter
from .linear.information import Information
from .linear.matrix import Matrix, Rows, pick, split_space
from .linear.newton import newton
from .links import IDENTITY, LOGIT, Link
from .regression import Block, Fit, NoSolution, regress
from .stack import Stack
from .sums import least_squares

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

    xs = [block.design.on(block.used) for block in blocks]
    x = Matrix.joined(xs)
    mass = joined([weights * column_of(block.mass) for block in blocks])
    value = joined([weights * column_of(block.value) for block in blocks])
    offset = joined([column_of(0.0 if b.offset is None else b.offset) for b in blocks])
    worth = mass.sum() / (mass @ mass) if size is None else size / mass.sum()
    mass, value = worth * mass, worth * value

    def fitted(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = link.inverse(x.predict(beta) + offset)
        variance = np.abs(mass) * link.slope(mean)
        return mean, variance * Information.of(x, variance).inverse().forms(x, x)

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, Information]:
        mean, leverage = fitted(beta)
        more = mass + leverage * (link is LOGIT)
        score = x.cross(value + leverage / 2 - more * mean)
        return score, Information.of(x, more * link.slope(mean))

    whole = mass @ np.exp(offset)
    most = whole if link is LOGIT else np.inf
    level = link.scale((np.clip(value.sum(), 0, most) + 0.5) / (whole + 1))
    start = least_squares(x, np.full(x.count, level))
    leverage = fitted(newton(equations, start, exact=True).coefficients)[1][0]
    ends = np.cumsum([part.count for part in xs])
    return [
        scatter(part[None], block.used, count)[0] / (worth * weights)
        for part, block in zip(np.split(leverage, ends[:-1]), blocks, strict=True)
    ]


def penalized(block: Block, link: Link, counts: np.ndarray) -> Block:
    """The block with these observations added."""
    mass = block.mass + counts if link is LOGIT else block.mass
    return replace(block, value=block.value + counts / 2, mass=mass)


def inherited(stack: Stack, counts: np.ndarray) -> np.ndarray:
    """The whole data's counts. For folds they are levelled, or they would tell of held outcomes."""
    return (counts > 0) * counts[counts > 0].mean() if stack.holds_out else counts


def finite_fit(
    stack: Stack, link: Link, blocks: Sequence[Block], solve: Callable[[], Fit], key: Hashable
) -> Fit | None:
    """The unpenalized fit, or None if the data as observed give it no finite coefficients."""

    @cache
    def tried() -> Fit | None:
        try:
            with np.errstate(over="ignore"):  # of a fit that runs off
                fit = solve()
        except NoSolution:
            return None
        runs_off = stack.exact and any(fit.limit(block.design) is not None for block in blocks)
        return None if runs_off and link is not IDENTITY else fit

    return tried() if stack.keep(("finite", key), lambda: tried() is not None) else None


def penalized_coefficients(
    stack: Stack,
    link: Link,
    blocks: Sequence[Block],
    size: Callable[[], float],
    *,
    shift: bool,
    key: Hashable,
    failure: str,
) -> list[Quantity]:
    """The coefficients, when the rows are worth `size`. To `shift`, the first term must be 1."""
    counts = stack.keep(
        ("counts", key), lambda: firth_counts(stack.weights[0], link, *blocks, size=size())
    )
    more = [penalized(block, link, added) for block, added in zip(blocks, counts, strict=True)]
    fit = regress(stack, link, *more, key=("penalized", key), failure=failure)
    coefficients = fit.combinations(np.eye(blocks[0].design.size))
    if shift:
        ones = Matrix(np.ones((1, stack.weights.shape[1])))
        offsets = [fit.linear(b.design) + (0.0 if b.offset is None else b.offset) for b in blocks]
        again = [replace(b, design=ones, offset=o) for b, o in zip(blocks, offsets, strict=True)]
        moved = regress(stack, link, *again, key=("shift", key), failure=failure)
        coefficients[0] = coefficients[0] + moved.combinations(np.eye(1))[0]
    return coefficients


def model_covariance(
    parts: Sequence[tuple[Matrix, np.ndarray, Numbers, Numbers]],
) -> np.ndarray:
    """The covariance that a model implies, from each block's design, w, d and v."""
    information = meat = np.zeros((parts[0][0].size,) * 2)
    for design, w, slope, variance in parts:
        information = information + design.gram(np.atleast_2d(w * slope))[0]
        meat = meat + design.gram(np.atleast_2d(w * w * variance))[0]
    bread = split_space(information)[0]
    return bread @ meat @ bread


def at_least(
    stack: Stack, estimates: Sequence[Quantity], least: Callable[[], np.ndarray], key: Hashable
) -> list[Quantity]:
    """The estimates, with their deviations stretched to a covariance of at least `least`."""

    def stretch() -> tuple[np.ndarray, np.ndarray]:
        values = values_of(estimates)
        if stack.sandwich is None:
            return values, np.eye(len(values))
        spread, directions = np.linalg.eigh(least())
        root = directions * np.sqrt(np.maximum(spread, 1e-14 * spread.max()))
        units = stack.sandwich.units.count
        white = np.linalg.solve(root, [influence_of(each, units) for each in estimates])
        found, axes = np.linalg.eigh(white @ white.T)
        factors = 1 / np.sqrt(np.clip(found, 1e-14, 1))
        return values, root @ (axes * factors) @ axes.T @ np.linalg.inv(root)

    values, matrix = stack.keep(("stretch", key), stretch)
    gaps = [each - value for each, value in zip(estimates, values, strict=True)]
    return [v + gap for v, gap in zip(values, stack.combined(matrix, gaps), strict=True)]
