"""The solution of a regression's equations on their own rows, from the best start that is cheap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .linear.information import LARGE, Information, Inverse
from .linear.matrix import Gram, Matrix, Rows, pick
from .linear.newton import Curvature, Solution, newton
from .linear.sparse import is_exclusive
from .links import IDENTITY, LOG, LOGIT, Link

MANY_ROWS = 20_000
THINNED = 20  # a fit of many rows starts from that of one row in so many
MOST_DESCENTS = 30
SETTLED = 1e-9  # a step in the coefficients that leaves the information as it is


def informer(x: Matrix, replicates: int) -> Callable[[np.ndarray], Information]:
    """X diag(w) X' for any weights of up to so many replicates."""
    if x.is_sparse:
        return partial(Information.of, x)
    moments = Gram(x, replicates)
    return lambda weights: Information(moments(weights))


def least_squares(x: Matrix, column: np.ndarray) -> np.ndarray:
    """The coefficients of one column, as (1, terms)."""
    return _moments(x).solve(x.cross(column[None]))


def rank(x: Matrix) -> int:
    return _moments(x).rank


def _moments(x: Matrix) -> Inverse:
    return Information.of(x, np.ones((1, x.count))).inverse()


@dataclass(frozen=True, eq=False)
class Sums:
    """The equations on their own rows, with the weights in the mass and the value."""

    link: Link
    x: Matrix
    mass: np.ndarray
    value: np.ndarray
    offset: np.ndarray | None

    @property
    def is_wide(self) -> bool:
        """Whether the information costs many times what the score does."""
        apart = max((p.shape[0] for p in self.x.parts if is_exclusive(p)), default=0)
        return self.x.size - apart >= LARGE

    @property
    def is_long(self) -> bool:
        """Whether a fit starts so near its answer that one information serves every step."""
        return not self.x.is_sparse and self.x.count >= max(MANY_ROWS, 40 * THINNED * self.x.size)

    def afresh(self, guess: bool, exact: bool, moments: Inverse | None) -> Solution:
        """Solve with no start given. `moments` are those of a design that is not orthonormal."""
        is_one_logit = self.link is LOGIT and len(self.mass) == 1
        if not (is_one_logit and self.is_wide and self.mass.min() >= 0):
            return self.solve(self.start(guess), exact)
        beta, score, pull = self._descend(np.asarray if moments is None else moments.solve)
        if pull is not None:
            bread = Information.of(self.x, pull).inverse()
            if np.abs(step := bread.solve(score)).max() < 10 * SETTLED and bread.rank == bread.size:
                return Solution(beta + step, step, np.array([True]), np.array([False]), bread)
        return self.solve(beta, exact)

    def _descend(
        self, solve: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Conjugate gradients while they gain quickly: beta, its score, and w if it settled."""
        x, mass = self.x, self.mass
        beta, direction, earlier = np.zeros((3, 1, x.size))
        eta = np.zeros((1, x.count)) + (0.0 if self.offset is None else self.offset)
        best, before = beta, np.inf
        for iteration in range(MOST_DESCENTS):
            fitted = mass * (mean := LOGIT.inverse(eta))
            score, pull = x.cross(self.value - fitted), fitted * (1 - mean)
            size = np.vdot(score, downhill := solve(score))
            if size <= (SETTLED * pull.sum()) ** 2:
                return beta, score, pull
            if not size < before / (2 if iteration > 4 else 0.1):
                break
            direction = downhill + np.vdot(score - earlier, downhill) / before * direction
            move, best, before, earlier = x.predict(direction), beta, size, score
            length = np.vdot(score, direction) / np.vdot(pull * move, move)
            beta = beta + length * direction
            eta += length * move
        return best, score, None

    def solve(self, start: np.ndarray, exact: bool) -> Solution:
        link, x, mass, offset = self.link, self.x, self.mass, self.offset
        target, moments = x.cross(self.value), informer(x, len(mass))
        is_large = self.is_long or (x.is_sparse and x.count >= MANY_ROWS)
        is_costly = link is IDENTITY or self.is_wide or is_large

        def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, Curvature]:
            eta = x.predict(beta)
            if offset is not None:
                eta = eta + (offset[which] if len(offset) > 1 else offset)
            mean, m = link.inverse(eta), mass[which]
            fitted = m * mean
            score = target[which] - x.cross(fitted)
            if link is LOGIT:
                fitted *= np.subtract(1, mean, out=mean)
            information = partial(moments, m if link is IDENTITY else fitted)
            return score, information if is_costly else information()

        leaps = exact and len(mass) == 1 and x.is_sparse
        return newton(equations, start, exact=exact, linear=link is IDENTITY, leaps=leaps)

    def start(self, guess: bool) -> np.ndarray:
        link, x, mass, value = self.link, self.x, self.mass, self.value
        if link is not IDENTITY and len(mass) == 1 and (found := self._thinned(guess)) is not None:
            return found
        if link is LOG and value.sum() > 0:  # counts can be of any size, so start at their mean
            exposed = mass if self.offset is None else mass * link.inverse(self.offset)
            return least_squares(x, np.full(x.count, np.log(value.sum() / exposed.sum())))
        return _guess(x, mass[0], value[0]) if guess and link is LOGIT else np.zeros((1, x.size))

    def _thinned(self, guess: bool) -> np.ndarray | None:
        """The solution on some of very many rows, if it is finite and determined."""
        if not self.is_long:
            return None
        rows = np.arange(0, self.x.count, THINNED)
        mass, value = pick(self.mass, rows), pick(self.value, rows)
        offset = None if self.offset is None else pick(self.offset, rows)
        some = Sums(self.link, self.x.on(rows), mass, value, offset)
        with np.errstate(all="ignore"):
            found = some.solve(some.start(guess), exact=True)
        is_finite = np.abs(found.last_step).max() < 1e-5
        return found.coefficients if is_finite and found.converged & ~found.singular else None


def _guess(x: Matrix, mass: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Least squares of the log odds, or where they are not finite of those of the mean."""
    step = 1 if x.is_sparse else max(x.count // (100 * x.size), 1)
    shares = value[::step] / np.maximum(mass[::step], 1e-300)
    if not np.all((shares > 0) & (shares < 1)):
        shares = np.full(len(shares), np.clip(value.sum() / mass.sum(), 1e-4, 1 - 1e-4))
    return least_squares(x.on(slice(None, None, step)), LOGIT.scale(shares))
