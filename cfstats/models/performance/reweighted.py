"""A fold or a resample as weights on the study's own rows, which saves making a study of it.

The two give the same numbers unless the new study would choose otherwise: other knots, a penalty
for few events, a dropped level, a refusal. Wherever it might, there is no answer here, and the
caller makes that study.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...errors import CfstatsError
from ...fits.terms import Terms
from ...inference.dual import Quantity
from ...inference.inversions import FEW
from ...inference.linear.newton import Solution
from ...inference.links import IDENTITY
from ...inference.penalty import EVENTS_PER_COEFFICIENT
from ...inference.run import observe, replicate
from ...inference.stack import Stack, is_settled
from ...nuisance.propensity import Nuisances
from ...sample.features import COMMON, features
from ...sample.prepared import Prepared
from ...sample.targets import ANALYSES
from ..on_grid import GridModel
from ..tailored import TailoredModel

PLAIN = COMMON | {"weights", "trial_treatment", "trim", "many arms"}  # features that choose nothing


class Reweighted:
    """A model's estimates under counts of its rows, from its solutions for the whole study."""

    def __init__(self, model: GridModel[Any], terms: int) -> None:
        """The model regresses on at most so many `terms`, and its outcome model may gain them."""
        prepared, outcome = model.prepared, model.prepared.outcomes[0]
        needs: dict[tuple[str, int], int] = {}
        for cell in {cell for row in model.rows for cell in row.cells}:
            for key in ((cell.analysis, arm) for arm in cell.chances):
                own = model.grid.design(key[0]).under[key[1]].size if "outcome" in cell.uses else 0
                needs[key] = max(needs.get(key, FEW), EVENTS_PER_COEFFICIENT * (own + terms))
        event = outcome.values != 0
        kinds = [event, ~event] if outcome.binary else [event | (outcome.link is IDENTITY)]
        rows = (prepared.sample.among(ANALYSES[analysis], (arm,)) for analysis, arm in needs)
        self.counted = np.array([own & kind for own in rows for kind in kinds], dtype=float)
        self.needed, self.model = np.repeat(list(needs.values()), len(kinds)), model
        stack = Nuisances.plain(prepared).stack
        observe(partial(_statistic, model), len(model.rows), stack)
        self.starts, self.ledger = stack.solutions, stack.ledger

    @classmethod
    def of(cls, model: GridModel[Any], prepared: Prepared, terms: int) -> Reweighted | None:
        """None unless the model has all the rows of a study that leaves it little to choose."""
        grid = model.grid
        if model.prepared is not prepared or model.variables or grid.by is not None:
            return None
        if any(name not in PLAIN for name, _ in features(prepared)) or "tmle" in grid.estimators:
            return None
        # A rule may look at the whole of a column, as one that treats above the median does.
        if any(np.ndim(p) and not s.as_given for s in grid.policies for p in s.chances.values()):
            return None
        designs = [
            *map(prepared.terms, prepared.settings.formulas.values()),
            *grid.conditions.terms,
        ]
        if any(map(_learns, designs)):
            return None
        with contextlib.suppress(CfstatsError):
            made = cls(model, terms)
            settled = (is_settled(s) for s in made.starts.values() if isinstance(s, Solution))
            if all(settled) and np.all(made.counted.sum(axis=1) >= made.needed):
                return made
        return None

    def __call__(self, counts: np.ndarray, model: GridModel[Any] | None = None) -> np.ndarray:
        """(replicates, estimates), with NaN for no answer. Another `model` may share the rows."""
        model = model or self.model
        is_enough = np.all(counts @ self.counted.T >= self.needed, axis=1)
        if is_enough.any():
            sampled = model.prepared.settings.weights is not None
            weights = counts * model.prepared.sample.weights if sampled else counts
            stack = Stack(weights, starts=self.starts, stands_in=True)
            stack.failed |= ~is_enough
            with contextlib.suppress(CfstatsError), np.errstate(all="ignore"):
                return replicate(partial(_statistic, model), len(model.rows), stack)
        return np.full((len(counts), len(model.rows)), np.nan)


def _statistic(model: GridModel[Any], stack: Stack) -> Iterator[tuple[int, Quantity]]:
    nuisances = Nuisances(model.prepared, stack)
    yield from model._statistic(nuisances)
    nuisances.forget()


def _learns(terms: Terms) -> bool:
    """Whether a design takes anything from its rows but their levels, as a spline takes knots."""
    return any(factor.memory or factor.fitted_rows for factor in terms.design.factors)


class Refitted:
    """The predictions of some tailored models, one for each arm or just one, under counts."""

    def __init__(self, models: Sequence[TailoredModel], fits: Sequence[Reweighted]) -> None:
        self.models, self.fits = models, fits
        self.into_basis = [np.linalg.inv(model.terms.basis.original).T for model in models]

    @classmethod
    def of(cls, models: Sequence[TailoredModel], prepared: Prepared) -> Refitted | None:
        fits = []
        for model in models:
            extras = model.learner, model.penalty, model.fixed, model.grid.versus
            if any(each is not None for each in extras) or model.terms is not model.everyone:
                return None
            if (fit := Reweighted.of(model, prepared, model.terms.matrix.size)) is None:
                return None
            fits.append(fit)
        return cls(models, fits)

    def __call__(self, counts: np.ndarray) -> list[np.ndarray | None]:
        """For each replicate, (models, rows) or no answer."""
        each = zip(self.models, self.fits, self.into_basis, strict=True)
        found = [m.link.inverse(m.terms.matrix.predict(fit(counts) @ to)) for m, fit, to in each]
        return [own if np.isfinite(own).all() else None for own in np.stack(found, axis=1)]
