"""The canonical links: identity, logit and log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar, overload

import numpy as np

from .dual import Dual, Numbers, Quantity, chain, value_of

LARGEST_EXPONENT = 300.0
Kind = TypeVar("Kind", float, np.ndarray, Numbers, Quantity)


def _expit(eta: Numbers) -> np.ndarray:
    # Several times quicker than scipy's. An overflow gives the right limit, zero.
    out = np.empty(np.shape(eta))
    np.negative(eta, out=out)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def _exp(eta: Numbers) -> np.ndarray:
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


def _logit(mean: Kind) -> Kind:
    return np.log(mean / (1 - mean))


def _log(mean: Kind) -> Kind:
    return np.log(mean)


def _same(mean: Kind) -> Kind:
    return mean


class Transform(Protocol):
    """A function that gives back the kind of quantity that it takes."""

    def __call__(self, mean: Kind, /) -> Kind: ...


@dataclass(frozen=True)
class Link:
    """A link, its inverse, and the inverse's derivative as a function of the mean."""

    name: str
    scale: Transform
    inverse: Callable[[Numbers], np.ndarray]
    slope: Callable[[Numbers], Numbers]
    bounds: tuple[float, float]

    @overload
    def mean(self, eta: np.ndarray) -> np.ndarray: ...
    @overload
    def mean(self, eta: Quantity) -> Quantity: ...
    def mean(self, eta: Quantity) -> Quantity:
        """The mean at a linear predictor."""
        mean = self.inverse(value_of(eta))
        return chain(mean, [(eta, self.slope(mean))]) if isinstance(eta, Dual) else mean

    def __reduce__(self) -> str:
        return self.name.upper()


IDENTITY = Link("identity", _same, np.asarray, lambda mean: 1.0, (-np.inf, np.inf))
LOGIT = Link("logit", _logit, _expit, lambda mean: mean * (1 - mean), (0.0, 1.0))
LOG = Link("log", _log, _exp, _same, (0.0, np.inf))
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}
