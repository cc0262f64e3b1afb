"""What a penalty is added to: one loss for each of several fits to the same terms.

    sum over rows of (m b(eta) - c eta)        eta = x' beta + offset

b is the link's cumulant function, whose derivative is the mean. m is a row's mass and c its value:
for a plain regression, its weight and its weight times y. The first term of x is the intercept.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..linear.matrix import Gram, Matrix
from ..linear.sparse import Part
from ..links import IDENTITY, LOGIT, Link


class Position(NamedTuple):
    """Each fit's coefficients, its loss, and minus the gradient of that."""

    beta: np.ndarray
    loss: np.ndarray
    score: np.ndarray
    mean: np.ndarray | None = None  # of each row


class Convex(Protocol):
    """A loss, as the solver sees it."""

    is_quadratic: bool

    def at(self, beta: np.ndarray) -> Position: ...
    def information(self, position: Position) -> np.ndarray: ...
    def within(self, terms: np.ndarray) -> Self:
        """The loss with every other coefficient at zero."""

    def widen(self, beta: np.ndarray, position: Position) -> Position:
        """A position that was reached `within` some terms, whose every coefficient is `beta`."""


def total_loss(link: Link, mass: np.ndarray, value: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if link is LOGIT:
        cumulant = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
    else:
        cumulant = eta * eta / 2 if link is IDENTITY else link.inverse(eta)
    return np.einsum("...n,...n", mass, cumulant) - np.einsum("...n,...n", value, eta)


class RowLoss:
    """From the rows. `x` is terms by rows, and may be sparse. The others are fits by rows."""

    def __init__(
        self,
        link: Link,
        x: Part,
        mass: np.ndarray,
        value: np.ndarray,
        offset: np.ndarray | float = 0.0,
    ) -> None:
        self.link, self.x, self.mass, self.value, self.offset = link, x, mass, value, offset
        self.is_quadratic = link is IDENTITY

    def at(self, beta: np.ndarray) -> Position:
        eta = np.add(beta @ self.x, self.offset, order="C")
        mean, loss = self.link.inverse(eta), total_loss(self.link, self.mass, self.value, eta)
        return Position(beta, loss, self._score(mean), mean)

    def information(self, position: Position) -> np.ndarray:
        assert position.mean is not None
        weights = self.mass * self.link.slope(position.mean)
        return self._gram(weights)

    def within(self, terms: np.ndarray) -> Self:
        return type(self)(self.link, self.x[terms], self.mass, self.value, self.offset)

    def widen(self, beta: np.ndarray, position: Position) -> Position:
        assert position.mean is not None
        return position._replace(beta=beta, score=self._score(position.mean))

    def _score(self, mean: np.ndarray) -> np.ndarray:
        return (self.x @ (self.value - self.mass * mean).T).T

    @cached_property
    def _gram(self) -> Gram:
        return Gram(Matrix(self.x), len(self.mass))


class SquaredLoss:
    """With the identity link, from each fit's sums of m x x' and of c x, and no rows."""

    is_quadratic = True

    def __init__(self, squares: np.ndarray, products: np.ndarray) -> None:
        self.squares, self.products = squares, products

    def at(self, beta: np.ndarray) -> Position:
        score = self.products - (self.squares @ beta[..., None])[..., 0]
        return Position(beta, -np.einsum("kp,kp->k", beta, self.products + score) / 2, score)

    def information(self, position: Position) -> np.ndarray:
        return self.squares

    def within(self, terms: np.ndarray) -> Self:
        return type(self)(self.squares.take(terms, 1).take(terms, 2), self.products[:, terms])

    def widen(self, beta: np.ndarray, position: Position) -> Position:
        return self.at(beta)
