"""h_a(X): the modelled mean in arm a of a function f of the outcome."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..errors import CfstatsError
from ..fits.record import record_of
from ..inference.dual import Dual, Numbers, Quantity, chain, times, value_of
from ..inference.links import IDENTITY, LOG, LOGIT
from ..ledger import FitRecord
from ..nuisance.augment import ByArm, OutcomeDesign
from ..nuisance.outcome import OutcomeModels
from ..sample.outcome import Outcome

NODES = np.linspace(-5, 5, 41)  # an even grid suits losses with a kink better than Gauss-Hermite
DENSITY = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()

LossFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of outcomes and predictions


class Function(Hashable, Protocol):
    """A function f of the outcome, and its modelled mean h."""

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        """f on each row, which matters only where the outcome was seen in `arm`."""

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        """h_a on each row."""

    def of(self, y: Quantity, arm: int) -> Quantity:
        """f where it is linear in the outcome, which is given as `y`."""

    def tilted(
        self, models: OutcomeModels, arm: int, delta: float, y: Quantity
    ) -> tuple[Quantity, Quantity]:
        """f and h for an unseen outcome that is tilted by `delta`, given the outcome `y`."""


class Mean:
    """f = Y."""

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        return outcome.values

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        return models.mean(arm)

    def of(self, y: Quantity, arm: int) -> Quantity:
        return y

    def tilted(
        self, models: OutcomeModels, arm: int, delta: float, y: Quantity
    ) -> tuple[Quantity, Quantity]:
        return tilt(models.outcome, models.mean(arm), y, delta)


def tilt(outcome: Outcome, mu: Quantity, y: Quantity, delta: Numbers) -> tuple[Quantity, Quantity]:
    """An unseen outcome and its mean, once they are tilted."""
    if outcome.link is not LOGIT:
        return _moved(y, outcome, delta), _moved(mu, outcome, delta)
    # The odds are multiplied. The residual is scaled by the tilt's derivative, which keeps the
    # doubly robust estimate insensitive to small errors in mu.
    factor = np.exp(delta)
    norm = 1 + (factor - 1) * mu
    tilted = factor * mu / norm
    return tilted + factor / np.square(norm) * (y - mu), tilted


@dataclass(frozen=True, eq=False)
class Exposure:
    """f = t, the person-time of a count. No tilt moves it."""

    time: np.ndarray

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        return self.time

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        return models.exposure(arm)

    def of(self, y: Quantity, arm: int) -> Quantity:
        return self.time

    def tilted(
        self, models: OutcomeModels, arm: int, delta: float, y: Quantity
    ) -> tuple[Quantity, Quantity]:
        return self.time, models.exposure(arm)


MEAN = Mean()


def _moved(y: Quantity, outcome: Outcome, delta: Numbers) -> Quantity:
    """A count multiplied by exp(delta), or another number shifted by delta."""
    if isinstance(delta, float) and delta == 0:
        return y
    return y * np.exp(delta) if outcome.link is LOG else y + delta


def squared_error(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return np.square(y - prediction)


def absolute_error(y: np.ndarray, g: np.ndarray) -> np.ndarray:
    return np.abs(y - g)


def deviance(y: np.ndarray, g: np.ndarray) -> np.ndarray:
    return -np.log(np.where(y == 1, g, 1 - g))


@dataclass(frozen=True)
class Loss:
    """f = L(Y, g).

    For a 0/1 outcome, h = mu L(1, g) + (1 - mu) L(0, g) exactly. Otherwise h is the loss averaged
    over a normal residual about mu, plus a least-squares fit of what that leaves. With `model`,
    h is the direct regression of the loss on that design. So it is for a count with an offset,
    whose prediction holds a row's own exposure.
    """

    loss: LossFunction
    prediction: ByArm
    model: OutcomeDesign | None = None
    delta: float = 0.0

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        y = np.where(outcome.seen, outcome.values, outcome.values[np.argmax(outcome.seen)])
        return self.loss(value_of(_moved(y, outcome, self.delta)), self.prediction.under(arm))

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        outcome, key = models.outcome, ("loss", self, models.analysis)
        if self.model is not None or models.nuisances.prepared.offset is not None:
            design = self.model or models.design
            models.nuisances.record(record_of("loss", IDENTITY, "the loss", design.terms.formula))
            return models.regression(arm, design, lambda a: self.observed(outcome, a), key)
        if outcome.binary:
            return self._between(arm, models.mean(arm))[0]

        def centre(a: int) -> Quantity:
            return models.memo((key, "centre", a), lambda: self._centre(models, a))

        models.nuisances.record(FitRecord("remainder", "linear regression", "the loss", ""))
        left = models.regression(
            arm, models.design, lambda a: self.observed(outcome, a) - centre(a), key
        )
        return centre(arm) + left

    def of(self, y: Quantity, arm: int) -> Quantity:
        return self._between(arm, y)[0]

    def tilted(
        self, models: OutcomeModels, arm: int, delta: float, y: Quantity
    ) -> tuple[Quantity, Quantity]:
        if not models.outcome.binary:
            moved = replace(self, delta=delta)
            return moved.observed(models.outcome, arm), moved.expected(models, arm)
        if self.model is not None:
            raise CfstatsError("Tilting needs the outcome's own model. Leave out loss_model=.")
        f, h = self._between(arm, *MEAN.tilted(models, arm, delta, y))
        return f, h

    def _between(self, arm: int, *risks: Quantity) -> list[Quantity]:
        g = self.prediction.under(arm)
        if_not, if_so = self.loss(np.zeros(len(g)), g), self.loss(np.ones(len(g)), g)
        return [if_not + risk * (if_so - if_not) for risk in risks]

    def _centre(self, models: OutcomeModels, arm: int) -> Quantity:
        outcome, g = models.outcome, self.prediction.under(arm)
        mu = _moved(models.mean(arm), outcome, self.delta)
        if self.loss is squared_error:
            return np.square(mu - g)
        mass = times(1.0 * models.rows((arm,)), models.mass((arm,)))
        errors = np.square(_moved(outcome.values, outcome, self.delta) - mu)
        return about(self.loss, mu, np.sqrt(models.nuisances.stack.ratio(mass * errors, mass)), g)


def about(loss: LossFunction, mu: Quantity, spread: Quantity, g: np.ndarray) -> Quantity:
    """The mean loss of g, if the outcome is normal about mu."""
    centre, width = value_of(mu), value_of(spread)
    mean = by_mu = by_spread = 0.0
    for z, density in zip(NODES, DENSITY, strict=True):
        y = centre + width * z
        losses = density * loss(y.ravel(), np.tile(g, len(y))).reshape(y.shape)
        mean = mean + losses
        if isinstance(spread, Dual):  # Stein's identity, which needs no smooth loss
            by_mu, by_spread = by_mu + losses * z, by_spread + losses * (z * z - 1)
    width = np.maximum(width, 1e-300)
    return chain(mean, [(mu, by_mu / width), (spread, by_spread / width)])
