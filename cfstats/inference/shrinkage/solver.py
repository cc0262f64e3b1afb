"""Newton's method with a penalty on every coefficient but the first, for several fits at once.

Each strength starts from the solution at the last. A lasso works on the terms that have ever been
steep enough to enter, so its cost follows those that it keeps, and not those that it is offered.
"""

from __future__ import annotations

import numpy as np

from .losses import Convex, Position

MOST_STEPS = 60
SWEEPS = 100  # of coordinate descent, after which an exact step helps it along
FEW_TERMS = 16  # are all worked on from the start
BARRED = 1e100  # a penalty that keeps a term out
SLOW = 0.05  # a step that gains this share of the last one's gain calls for new curvatures


class PenalizedFits:
    """The fits of one `loss` at one strength after another. Each method gives None if it fails.

    `curvature` is that of the loss in a standardized term. A fit stops when a step would gain less
    than `enough`. The information is reused while the steps shrink quickly, but that of the last
    step is new if the fits are to be `exact`.
    """

    def __init__(
        self, loss: Convex, start: np.ndarray, curvature: float, exact: bool = False
    ) -> None:
        self.loss, self.curvature, self.exact = loss, curvature, exact
        self.position = loss.at(start)
        size = start.shape[1]
        self.terms = np.arange(0)
        self._work_on(np.arange(size if size <= FEW_TERMS else 1))

    def ridge(self, strength: float, enough: float) -> np.ndarray | None:
        self._work_on(np.arange(self.position.beta.shape[1]))
        return self._advance(strength, enough, is_lasso=False)

    def lasso(self, strength: float, enough: float) -> np.ndarray | None:
        found = None
        while True:
            wanted = np.abs(self.position.score).max(axis=0) > strength * (1 + 1e-9)
            wanted[self.terms] = True
            if self.exact and wanted.mean() > 0.5:  # each widening would cost another information
                wanted[:] = True
            if found is not None and wanted.sum() == len(self.terms):
                return found
            self._work_on(np.flatnonzero(wanted))
            if (found := self._advance(strength, enough, is_lasso=True)) is None:
                return None

    def relaxed(self, beta: np.ndarray, strength: float, enough: float) -> np.ndarray | None:
        """The last lasso, `beta`, again with a weaker penalty and only the terms that it kept."""
        penalty = np.where(beta[:, self.terms] != 0, strength, BARRED)
        penalty[:, 0] = 0
        start = self._narrow()
        barred = (penalty == BARRED) & (start.beta != 0)
        if barred.any():
            start = self.within.at(start.beta * ~barred)
        found = self._newton(start, penalty, enough, is_lasso=True)
        return None if found is None else self._padded(found[1])

    def _work_on(self, terms: np.ndarray) -> None:
        if len(terms) > len(self.terms):
            is_all = len(terms) == self.position.beta.shape[1]
            self.terms, self.within = terms, self.loss if is_all else self.loss.within(terms)
            self.information: np.ndarray | None = None

    def _narrow(self) -> Position:
        beta, _, score, _ = self.position
        return self.position._replace(beta=beta[:, self.terms], score=score[:, self.terms])

    def _padded(self, beta: np.ndarray) -> np.ndarray:
        whole = np.zeros_like(self.position.beta)
        whole[:, self.terms] = beta
        return whole

    def _advance(self, strength: float, enough: float, is_lasso: bool) -> np.ndarray | None:
        penalty = np.full((len(self.position.beta), len(self.terms)), strength)
        penalty[:, 0] = 0
        if (found := self._newton(self._narrow(), penalty, enough, is_lasso)) is None:
            return None
        last, beta = found
        is_all = self.within is self.loss
        self.position = last if is_all else self.loss.widen(self._padded(last.beta), last)
        return self._padded(beta)

    def _newton(
        self, at: Position, penalty: np.ndarray, enough: float, is_lasso: bool
    ) -> tuple[Position, np.ndarray] | None:
        """The last position and the step beyond it. A step that raises the loss is halved."""

        def objective(at: Position) -> np.ndarray:
            sizes = np.abs(at.beta) if is_lasso else at.beta * at.beta / 2
            return at.loss + np.einsum("kp,kp->k", sizes, penalty)

        loss, last, each = self.within, np.inf, np.arange(len(self.terms))
        for _ in range(MOST_STEPS):
            if is_new := self.information is None:
                self.information = np.array(loss.information(at), order="C")
                self.information[:, each, each] += 1e-10 * self.curvature
            information = self.information
            if is_lasso:
                step = _lasso(information, at.score, at.beta, penalty, enough) - at.beta
            else:
                information = information.copy()
                information[:, each, each] += penalty
                step = np.linalg.solve(information, (at.score - penalty * at.beta)[..., None])[
                    ..., 0
                ]
            gain = np.abs(step[:, None] @ information @ step[..., None]).max()
            if gain <= enough and self.exact and not (is_new or loss.is_quadratic):
                self.information = None
                continue
            if gain <= enough:
                return at, at.beta + step
            if not np.isfinite(gain):
                return None
            before = objective(at)
            for _ in range(MOST_STEPS):
                moved = loss.at(at.beta + step)
                worse = ~(objective(moved) <= before + 1e-12 * (np.abs(before) + self.curvature))
                if not worse.any():
                    break
                step[worse] /= 2
            if worse.any() or (not loss.is_quadratic and np.abs(moved.beta).max() > 1e4):
                return None
            if not loss.is_quadratic and gain > SLOW * last:
                self.information = None
            at, last = moved, gain
        return None


def _lasso(
    information: np.ndarray,
    score: np.ndarray,
    start: np.ndarray,
    penalty: np.ndarray,
    enough: float,
) -> np.ndarray:
    """The minimum of each quadratic plus the lasso's penalty.

    Coordinate descent crawls when terms are nearly collinear. So between its rounds, a fit solves
    the linear system that its signs imply, and moves that way until a coefficient reaches zero.
    """
    from .descent import descend

    beta, left = np.array(start, order="C"), np.array(score, order="C")
    done, penalty = np.zeros(len(beta), dtype=bool), np.ascontiguousarray(penalty)
    for _ in range(MOST_STEPS):
        descend(information, left, beta, penalty, 1e-4 * enough, SWEEPS, done)
        if done.all() or not np.isfinite(beta).all():
            break
        for k in np.flatnonzero(~done):
            free = np.flatnonzero((beta[k] != 0) | (penalty[k] == 0))
            own, limit = beta[k, free], penalty[k, free]
            step = np.linalg.solve(
                information[k][np.ix_(free, free)], left[k, free] - limit * np.sign(own)
            )
            crosses = ((own + step) * own < 0) & (limit > 0)
            reach = np.divide(-own, step, out=np.ones_like(own), where=crosses)
            step = np.where(crosses & (reach == reach.min()), -own, reach.min() * step)
            beta[k, free] += step
            left[k] -= step @ information[k, free]
    return beta
