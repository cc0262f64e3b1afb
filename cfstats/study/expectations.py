"""h_a(X): the modelled mean in arm a of a function f of the outcome."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..errors import CfstatsError, plural
from ..inference.dual import Dual, Quantity, chain, column_of, plus, times, value_of
from ..inference.links import IDENTITY, LOG, LOGIT, Link
from ..inference.regression import Block, Fit, regress
from ..nuisance.terms import Terms, describe
from .memo import Memo
from .nuisances import Nuisances, as_rows
from .outcome import Outcome
from .outcome_design import ByArm, OutcomeDesign
from .targets import ANALYSES

NODES = np.linspace(-5, 5, 41)  # an even grid suits losses with a kink better than Gauss-Hermite
DENSITY = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()


@dataclass(eq=False)
class OutcomeModels:
    """The regressions of one analysis, fitted in each arm or, if pooled, over all of them."""

    nuisances: Nuisances
    analysis: str
    outcome: Outcome
    design: OutcomeDesign
    conditions: Sequence[Terms] = ()  # what else to look in when naming a level that an arm lacks
    memo: Memo = field(default_factory=Memo)
    fits: dict[tuple[OutcomeDesign, int], Fit] = field(default_factory=dict)

    def rows(self, arms: tuple[int, ...]) -> np.ndarray:
        return (
            self.nuisances.prepared.sample.among(ANALYSES[self.analysis], arms) & self.outcome.seen
        )

    def mass(self, arms: tuple[int, ...]) -> Quantity:
        """Censoring weights. Missing outcomes need none, unless observed= knows more than X."""
        nuisances, settings = self.nuisances, self.nuisances.prepared.settings
        known = {*self.design.terms.formula.columns, *settings.treatment_columns}
        mass = nuisances.uncensored(ANALYSES[self.analysis], arms, self.outcome)
        if settings.observed is None or known.issuperset(settings.observed.columns):
            return mass
        recorded = nuisances.unmissed(ANALYSES[self.analysis], self.rows(arms))
        if not isinstance(recorded, float):
            nuisances.stack.note(
                "The outcome model is weighted for missing outcomes, since observed= names "
                "columns that it lacks."
            )
        return times(mass, recorded)

    def fitted_with(self, arm: int, design: OutcomeDesign) -> tuple[int, ...]:
        """The arms whose rows fit the model for `arm`."""
        counts = self.nuisances.prepared.recorded[list(ANALYSES[self.analysis])].sum(axis=0)
        return tuple(int(a) for a in np.flatnonzero(counts)) if design.pooled else (arm,)

    def _name(self, arms: tuple[int, ...]) -> str:
        sample = self.nuisances.prepared.sample
        which = f" for {sample.arms.label(arms[0])}" if len(arms) == 1 else ""
        return f"outcome model{which}" + f" in the {self.analysis} analysis" * bool(
            sample.sizes.all()
        )

    def mean(self, arm: int) -> Quantity:
        """mu_a(X)."""
        return self.memo(("mean", arm), lambda: self._mean(arm))

    def _mean(self, arm: int) -> Quantity:
        prepared, outcome, design = self.nuisances.prepared, self.outcome, self.design
        arms = self.fitted_with(arm, design)
        sources = ANALYSES[self.analysis]
        weighting = outcome.horizon and tuple(self.nuisances.censoring_terms(s)[2] for s in sources)
        key = ("outcome", sources, arms, outcome.key, design.key, weighting)
        if "outcome" not in prepared.settings.learners:
            return self.regression(
                arm, design, lambda _: outcome.values, key, outcome.link, prepared.offset
            )
        exposure = 1.0 if prepared.offset is None else np.exp(prepared.offset)
        learned = self.nuisances.cross_fit(
            "outcome",
            key,
            design.features(None if design.pooled else arm),
            outcome.values / exposure,
            self.rows(arms),
            mass=column_of(self.mass(arms)) * exposure,
            store=design.learned if design.added else None,
            classes=[0, 1] if outcome.binary else None,
            variants=[design.features(a) for a in arms] if design.pooled else (),
        )
        return learned[arms.index(arm), -1] * exposure

    def regression(
        self,
        arm: int,
        design: OutcomeDesign,
        response: Callable[[int], Quantity],
        key: tuple[Hashable, ...],
        link: Link = IDENTITY,
        offset: np.ndarray | None = None,
    ) -> Quantity:
        """Regress each arm's `response` on `design`, and predict every row under `arm`."""
        stack, sample = self.nuisances.stack, self.nuisances.prepared.sample
        arms, is_outcome = self.fitted_with(arm, design), key[0] == "outcome"

        def fit() -> Fit:
            rows, mass = self.rows(arms), self.mass(arms)
            y = response(arm)
            if design.pooled and not is_outcome:
                y = plus(response(a) * (1.0 * (sample.arm == a)) for a in arms)
            matrix = design.fitted if design.pooled else design.under[arm]
            block = Block(matrix, times(mass, y), mass, offset, as_rows(rows))
            failure = f"The {self._name(arms)} did not converge. Remove terms with few rows."
            made = regress(stack, link, block, key=(*key, arms), failure=failure, shared=is_outcome)
            if stack.exact:
                self._check(made, block, link, rows, self._name(arms), design)
            return made

        self.fits[design, arm] = made = self.memo((*key, arms), fit)
        eta = made.linear(design.under[arm])
        return link.mean(eta if offset is None else eta + offset)

    def _check(
        self, fit: Fit, block: Block, link: Link, rows: np.ndarray, name: str, design: OutcomeDesign
    ) -> None:
        count, stack = int(rows.sum()), self.nuisances.stack
        if count <= block.design.size and count <= np.linalg.matrix_rank(
            block.design.take(block.used)
        ):
            raise CfstatsError(
                f"The {name} has {plural(count, 'row')} for {plural(block.design.size, 'term')}, "
                "so it fits them exactly and has no error to estimate. Use fewer terms."
            )
        if link is IDENTITY or (limit := fit.limit(block.design)) is None:
            return
        certain, y = (limit != 0) & rows, self.outcome.values[rows]
        if y.min() == y.max():
            stack.warn(
                f"The {name} has the outcome {y[0]:g} in all its {count:,} rows. Its estimate is "
                "that limit, and its standard error is too small."
            )
        elif certain.sum() == count:
            stack.warn(
                f"The {name} separates the outcome completely, so its predictions are 0 or 1 and "
                "its standard error is too small. Use fewer terms."
            )
        elif certain.any():
            which = describe([design.terms, *self.conditions], certain, rows & ~certain, limit)
            stack.warn(
                f"Separation in the {name}: the outcome never varies in "
                f"{plural(int(certain.sum()), 'row')} {which}. The estimate is the limiting one."
            )

    def require(self, arm: int, needed: Callable[[], np.ndarray]) -> None:
        """Refuse to predict under `arm` for needed rows that are unlike all its fitted rows."""
        for (design, fitted_arm), fit in self.fits.items():
            if fitted_arm == arm and fit.solution.singular.any():
                fit.require(design.under[arm], needed(), self._unsupported(design, arm))

    def _unsupported(self, design: OutcomeDesign, arm: int) -> Callable[[np.ndarray], str]:
        def message(rows: np.ndarray) -> str:
            count = plural(int(rows.sum()), "target row")
            which = describe([design.terms, *self.conditions], rows, self.rows((arm,)))
            return (
                f"The {self._name((arm,))} cannot predict for {count} {which}: it has no row like "
                "them, so positivity fails. Leave those rows out, merge or drop the term, or ask "
                "about a population without them, "
                + (
                    "with target=."
                    if self.nuisances.prepared.sample.sizes.all()
                    else 'such as target="treated".'
                )
            )

        return message


class Function(Hashable, Protocol):
    """A function f of the outcome, and its modelled mean h."""

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        """f on each row, which matters only where the outcome was seen in `arm`."""

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        """h_a on each row."""

    def tilted(self, models: OutcomeModels, arm: int, delta: float) -> tuple[Quantity, Quantity]:
        """f and h for an unseen outcome that is tilted by `delta`."""


class Mean:
    """f = Y."""

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        return outcome.values

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        return models.mean(arm)

    def tilted(self, models: OutcomeModels, arm: int, delta: float) -> tuple[Quantity, Quantity]:
        y, mu, factor = models.outcome.values, models.mean(arm), np.exp(delta)
        if models.outcome.link is not LOGIT:
            return _moved(y, models.outcome, delta), _moved(mu, models.outcome, delta)
        # The odds are multiplied. The residual is scaled by the tilt's derivative, which keeps
        # the doubly robust estimate insensitive to small errors in mu.
        norm = 1 + (factor - 1) * mu
        tilted = factor * mu / norm
        return tilted + factor / np.square(norm) * (y - mu), tilted


MEAN = Mean()


def _moved(y: Quantity, outcome: Outcome, delta: float) -> Quantity:
    """A count multiplied by exp(delta), or another number shifted by delta."""
    if delta == 0:
        return y
    return y * np.exp(delta) if outcome.link is LOG else y + delta


def squared_error(y: Quantity, prediction: Quantity) -> Quantity:
    return np.square(y - prediction)


@dataclass(frozen=True)
class Loss:
    """f = L(Y, g).

    For a 0/1 outcome, h = mu L(1, g) + (1 - mu) L(0, g) exactly. Otherwise h is the loss averaged
    over a normal residual about mu, plus a least-squares fit of what that leaves. With `model`,
    h is the direct regression of the loss on that design.
    """

    loss: Callable[[Any, Any], Any]
    prediction: ByArm
    model: OutcomeDesign | None = None
    delta: float = 0.0

    def observed(self, outcome: Outcome, arm: int) -> np.ndarray:
        y = np.where(outcome.seen, outcome.values, outcome.values[np.argmax(outcome.seen)])
        return self.loss(_moved(y, outcome, self.delta), self.prediction.under(arm))

    def expected(self, models: OutcomeModels, arm: int) -> Quantity:
        outcome, key = models.outcome, ("loss", self, models.analysis)
        if self.model is not None:
            return models.regression(arm, self.model, lambda a: self.observed(outcome, a), key)
        if outcome.binary:
            return self._between(arm, models.mean(arm))[0]

        def centre(a: int) -> Quantity:
            return models.memo((key, "centre", a), lambda: self._centre(models, a))

        left = models.regression(
            arm, models.design, lambda a: self.observed(outcome, a) - centre(a), key
        )
        return centre(arm) + left

    def tilted(self, models: OutcomeModels, arm: int, delta: float) -> tuple[Quantity, Quantity]:
        if not models.outcome.binary:
            moved = replace(self, delta=delta)
            return moved.observed(models.outcome, arm), moved.expected(models, arm)
        if self.model is not None:
            raise CfstatsError("Tilting needs the outcome's own model. Leave out loss_model=.")
        f, h = self._between(arm, *MEAN.tilted(models, arm, delta))
        return f, h

    def _between(self, arm: int, *risks: Quantity) -> list[Quantity]:
        g = self.prediction.under(arm)
        if_not, if_so = self.loss(np.zeros(len(g)), g), self.loss(np.ones(len(g)), g)
        return [if_not + risk * (if_so - if_not) for risk in risks]

    def _centre(self, models: OutcomeModels, arm: int) -> Quantity:
        outcome, g = models.outcome, self.prediction.under(arm)
        mu = _moved(models.mean(arm), outcome, self.delta)
        if self.loss is squared_error:
            return squared_error(mu, g)
        mass = times(1.0 * models.rows((arm,)), models.mass((arm,)))
        errors = squared_error(_moved(outcome.values, outcome, self.delta), mu)
        spread = np.sqrt(models.nuisances.stack.ratio(mass * errors, mass))
        centre, width = value_of(mu), value_of(spread)
        mean = by_mu = by_spread = 0.0
        for z, density in zip(NODES, DENSITY, strict=True):
            y = centre + width * z
            losses = density * self.loss(y.ravel(), np.tile(g, len(y))).reshape(y.shape)
            mean = mean + losses
            if isinstance(spread, Dual):  # Stein's identity, which needs no smooth loss
                by_mu, by_spread = by_mu + losses * z, by_spread + losses * (z * z - 1)
        width = np.maximum(width, 1e-300)
        return chain(mean, [(mu, by_mu / width), (spread, by_spread / width)])
