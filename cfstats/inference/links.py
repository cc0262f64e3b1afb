"""The canonical links: identity, logit and log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dual import Dual, Quantity, chain, value_of

LARGEST_EXPONENT = 300.0


def _expit(eta: np.ndarray) -> np.ndarray:
    # Several times quicker than scipy's. An overflow gives the right limit, zero.
    out = np.empty(np.shape(eta))
    np.negative(eta, out=out)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def _exp(eta: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


def _logit(mean: Quantity) -> Quantity:
    return np.log(mean / (1 - mean))


def _same(x: Any) -> Any:
    return x


def _one(mean: Any) -> float:
    return 1.0


def _bernoulli(mean: Any) -> Any:
    return mean * (1 - mean)


@dataclass(frozen=True)
class Link:
    """A link, its inverse, and the inverse's derivative as a function of the mean."""

    name: str
    scale: Callable[[Quantity], Quantity]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    bounds: tuple[float, float]

    def mean(self, eta: Quantity) -> Quantity:
        """The mean at a linear predictor."""
        mean = self.inverse(value_of(eta))
        return chain(mean, [(eta, self.slope(mean))]) if isinstance(eta, Dual) else mean

    def __reduce__(self) -> str:
        return self.name.upper()


IDENTITY = Link("identity", _same, _same, _one, (-np.inf, np.inf))
LOGIT = Link("logit", _logit, _expit, _bernoulli, (0.0, 1.0))
LOG = Link("log", np.log, _exp, _same, (0.0, np.inf))
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}
