"""A linear, logistic or Poisson lasso, fitted without each fold along one path of strengths.

A doubly robust estimate is biased by the product of its two models' errors, and a plain lasso
shrinks both towards zero. So at each strength the terms that were kept are also fitted with next to
no penalty, as in the relaxed lasso (Meinshausen 2007). The held-out loss over all folds chooses the
strength, and how far to move from the lasso to that fit. To undersmooth, it takes the most relaxed
fit, and then the weakest penalty, whose held-out squared error is nearly as low as the best.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...inference.linear.matrix import blocks
from ...inference.links import IDENTITY
from ...inference.shrinkage.losses import Convex, RowLoss, SquaredLoss, total_loss
from ...inference.shrinkage.solver import PenalizedFits
from .training import Features, Member, Training, nonzero_counts

RELAXED = 0.05  # of the strength, which keeps a logistic fit finite where terms separate it
RARE = 50  # rows that are added to a term's own in its scale, which holds a rare code back
MOST_SQUARES = 600  # terms, up to which a linear fit works on their cross-products
MOST_STRENGTHS = 60
MOST_ADDED = 0.05  # of the held-out squared error, by undersmoothing
# In units of the log likelihood:
TURNED = 3.0  # by which the held-out loss has risen when the path stops
FLAT = 0.002  # or by which the fit has ceased to improve
NEAR = 12.0  # the most that undersmoothing adds to the held-out loss
ENOUGH = 0.1  # the gain at which one fit stops

HeldLoss = Callable[[np.ndarray], float]


class Candidate(NamedTuple):
    loss: float  # held out
    relaxation: float
    beta: np.ndarray  # of each fold


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """Each fold's intercept and slopes, for the terms as they were given."""

    intercepts: np.ndarray
    slopes: np.ndarray

    def __call__(self, x: Features) -> np.ndarray:
        return (x @ self.slopes.mean(axis=0) + self.intercepts.mean())[None]

    def held_out(self, x: Features, folds: np.ndarray) -> np.ndarray:
        return ((x @ self.slopes.T)[np.arange(len(folds)), folds] + self.intercepts[folds])[None]


def fit_lasso(training: Training) -> Member:
    t, link = training, training.link
    is_whole = len(t.rows) == len(t.y)
    x, w = t.x if is_whole else t.x[t.rows], t.weights[t.rows]
    origin = t.mean if link is IDENTITY else 0.0
    unit = {"identity": np.sqrt(t.variance), "logit": 1.0, "log": t.mean}[link.name]
    y = (t.y[t.rows] - origin) / unit
    mean = (t.mean - origin) / unit
    curvature = float(link.slope(mean))
    loss, held, centre, scale = _losses(t, x, y, w, curvature)

    start = np.zeros((t.count, 1 + x.shape[1]))
    start[:, 0] = link.scale(mean)
    dispersion = t.variance / unit**2 / curvature

    def noise(held_loss: float) -> float:
        """The loss that is one unit of the log likelihood."""
        left = max(2 * held_loss, 1e-8) if link is IDENTITY else dispersion
        return left * float(w @ w) / len(y) ** 2

    with np.errstate(over="ignore"):  # an infinite loss ends the path
        tried = _path(PenalizedFits(loss, start, curvature), held, noise)
    least, _, beta = min(tried, key=lambda each: each.loss)
    if t.undersmooths:
        most = least + min(NEAR * noise(least), MOST_ADDED * abs(least))
        near = [each for each in tried if each.loss <= most]
        beta = max(reversed(near), key=lambda each: each.relaxation).beta
    slopes = beta[:, 1:] / scale
    intercepts = beta[:, 0] - slopes @ centre
    if link is IDENTITY:
        model = LinearPredictor(origin + unit * intercepts, unit * slopes)
    else:
        model = LinearPredictor(np.log(unit) + intercepts, slopes)
    return Member(model, np.array([model.held_out(each, t.folds) for each in t.versions]))


def _losses(
    t: Training, x: Features, y: np.ndarray, w: np.ndarray, curvature: float
) -> tuple[Convex, HeldLoss, np.ndarray, np.ndarray]:
    """The folds' training loss and held-out loss, and the terms' centres and scales within them."""
    link, folds = t.link, t.folds[t.rows]
    held_out = folds == np.arange(t.count)[:, None]
    if link is IDENTITY and x.shape[1] <= min(MOST_SQUARES, len(y)) and isinstance(x, np.ndarray):
        if "squares" not in t.shared:
            t.shared["squares"] = _squares(x, w, folds, t.count)
        squares, centre, scale = t.shared["squares"]
        by_fold = held_out * (w * y / len(y))
        totals = by_fold.sum(axis=1, keepdims=True)
        products = np.hstack([totals, (by_fold @ x - totals * centre) / scale])
        return *_from_sums(squares, products), centre, scale
    z, centre, scale = _standardized(x, w)
    mass = w * ~held_out
    mass /= mass.sum(axis=1, keepdims=True)

    def held(beta: np.ndarray) -> float:
        eta = (beta @ z)[folds, np.arange(len(y))]
        if link is IDENTITY or t.undersmooths:
            return float(w @ np.square(y - link.inverse(eta))) / (2 * curvature * len(y))
        return float(total_loss(link, w, w * y, eta)) / len(y)

    return RowLoss(link, z, mass, mass * y), held, centre, scale


def _path(fits: PenalizedFits, held: HeldLoss, noise: Callable[[float], float]) -> list[Candidate]:
    """Three fits at each strength, from the strongest."""
    tried = [Candidate(held(fits.position.beta), 0.0, fits.position.beta)]
    least, strength = tried[0].loss, np.abs(fits.position.score[:, 1:]).max()
    for _ in range(MOST_STRENGTHS if strength > 0 else 0):
        strength, unit = _next_strength(fits, strength), noise(least)
        plain = fits.lasso(strength, ENOUGH * unit)
        if plain is None or not (loss := held(plain)) <= least + TURNED * unit:
            break
        least = min(least, loss)
        tried.append(Candidate(loss, 0.0, plain))
        if (relaxed := fits.relaxed(plain, RELAXED * strength, ENOUGH * unit)) is not None:
            halfway = (plain + relaxed) / 2
            tried += [
                Candidate(held(halfway), 0.5, halfway),
                Candidate(held(relaxed), 1.0, relaxed),
            ]
        if strength**2 / fits.curvature * np.count_nonzero(plain[0]) < FLAT * unit:
            break
    return tried


def _next_strength(fits: PenalizedFits, strength: float) -> float:
    """Half of the last, unless that would more than double the terms that are worked on."""
    waiting = np.sort(np.delete(np.abs(fits.position.score).max(axis=0), fits.terms))[::-1]
    room = max(len(fits.terms), 20)
    return float(np.clip(waiting[room] if len(waiting) > room else 0, strength / 2, 0.9 * strength))


def _scale(variance: np.ndarray, square: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each term's standard deviation, raised if it is rarely nonzero, and infinite if constant."""
    constant = variance <= 1e-24 * square
    return np.where(
        constant, np.inf, np.sqrt(np.abs(variance) * (1 + RARE / np.maximum(counts, 1)))
    )


def _standardized(x: Features, w: np.ndarray) -> tuple[Features, np.ndarray, np.ndarray]:
    """The intercept and the scaled terms, by rows. A sparse term is not centred."""
    from scipy import sparse

    n, share, counts = len(w), w / w.sum(), nonzero_counts(x)
    mean = share @ x
    if isinstance(x, np.ndarray) and counts.sum() > x.size / 8:
        z = np.ones((1 + x.shape[1], n))
        np.subtract(x.T, mean[:, None], out=z[1:])
        variance = np.einsum("pn,pn,n->p", z[1:], z[1:], share)
        scale = _scale(variance, variance + mean**2, counts)
        z[1:] /= scale[:, None]
        return z, mean, scale
    common = np.flatnonzero(counts > n / 2)
    centre = np.where(counts > n / 2, mean, 0)
    places = np.tile(common, n), len(common) * np.arange(n + 1)
    x = sparse.csr_array(x) - sparse.csr_array((np.tile(mean[common], n), *places), x.shape)
    variance = share @ x.power(2) - (mean - centre) ** 2
    scale = _scale(variance, variance + mean**2, counts)
    x.data /= scale[x.indices]
    return sparse.hstack([sparse.csr_array(np.ones((n, 1))), x], "csr").T, centre, scale


def _squares(
    x: np.ndarray, w: np.ndarray, folds: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fold's share of the mean cross-products of the intercept and the standardized terms."""
    size, centre = x.shape[1] + 1, w @ x / len(w)
    sums = np.zeros((count, size, size))
    for block in blocks(len(w), size, numbers=count * 2**16):
        order = np.argsort(folds[block], kind="stable")
        z = np.ones((size, len(order)))
        x[block].T.take(order, axis=1, out=z[1:], mode="clip")
        z[1:] -= centre[:, None]
        if np.any(w[block] != 1):
            z *= np.sqrt(w[block][order])
        ends = np.cumsum(np.bincount(folds[block], minlength=count))[:-1]
        for total, own in zip(sums, np.split(z, ends, axis=1), strict=True):
            total += own @ own.T
    whole = sums.sum(axis=0) / len(w)
    variance = np.diag(whole)[1:] - whole[0, 1:] ** 2
    scale = _scale(variance, variance + centre**2, nonzero_counts(x))
    factors = np.r_[1, 1 / scale]
    return sums * (np.outer(factors, factors) / len(w)), centre, scale


def _from_sums(squares: np.ndarray, products: np.ndarray) -> tuple[Convex, HeldLoss]:
    """The folds' own sums give every training and held-out loss, for y with a variance of one."""
    others, crossed = squares.sum(axis=0) - squares, products.sum(axis=0) - products
    training = SquaredLoss(others / others[:, :1, :1], crossed / others[:, 0, :1])
    scoring = SquaredLoss(squares, products)
    return training, lambda beta: float(scoring.at(beta).loss.sum()) + 0.5
