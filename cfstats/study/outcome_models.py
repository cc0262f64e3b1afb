"""mu_a(X): the regressions of the outcome in each arm, and what they cannot predict."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from ..errors import CfstatsError, plural
from ..inference.dual import Quantity, column_of, plus, times
from ..inference.links import IDENTITY, Link
from ..inference.regression import Block, Fit, regress
from ..nuisance.terms import Terms, describe
from .cures import positivity_cure
from .memo import Memo
from .nuisances import Nuisances, as_rows
from .observation import censoring_terms, uncensored, unmissed
from .outcome import Outcome
from .outcome_design import OutcomeDesign
from .sample import arms_in
from .targets import ANALYSES


@dataclass(eq=False)
class OutcomeModels:
    """The regressions of one analysis, fitted in each arm or, if pooled, over all of them."""

    nuisances: Nuisances
    analysis: str
    outcome: Outcome
    design: OutcomeDesign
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
        mass = uncensored(nuisances, ANALYSES[self.analysis], arms, self.outcome)
        if settings.observed is None or known.issuperset(settings.observed.columns):
            return mass
        recorded = unmissed(nuisances, ANALYSES[self.analysis], self.rows(arms))
        if not isinstance(recorded, float):
            nuisances.stack.note(
                "The outcome model is weighted for missing outcomes, since observed= names "
                "columns that it lacks."
            )
        return times(mass, recorded)

    def fitted_with(self, arm: int, design: OutcomeDesign) -> tuple[int, ...]:
        """The arms whose rows fit the model for `arm`."""
        recorded = self.nuisances.prepared.recorded
        return arms_in(recorded, ANALYSES[self.analysis]) if design.pooled else (arm,)

    def _name(self, arms: tuple[int, ...]) -> str:
        sample = self.nuisances.prepared.sample
        which = f" for {sample.arms.label(arms[0])}" if len(arms) == 1 else ""
        return f"outcome model{which}" + f" in the {self.analysis} analysis" * bool(
            sample.sizes.all()
        )

    def _suspects(self, design: OutcomeDesign) -> list[Terms]:
        """Where to look when naming a level that an arm lacks."""
        return [design.terms, *self.nuisances.conditions.terms]

    def mean(self, arm: int) -> Quantity:
        """mu_a(X)."""
        return self.memo(("mean", arm), lambda: self._mean(arm))

    def _mean(self, arm: int) -> Quantity:
        prepared, outcome, design = self.nuisances.prepared, self.outcome, self.design
        arms = self.fitted_with(arm, design)
        sources = ANALYSES[self.analysis]
        weighting = outcome.horizon and tuple(
            censoring_terms(self.nuisances, s)[2] for s in sources
        )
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
            which = describe(self._suspects(design), certain, rows & ~certain, limit)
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
            which = describe(self._suspects(design), rows, self.rows((arm,)))
            return (
                f"The {self._name((arm,))} cannot predict for {count} {which}: it has no row like "
                f"them, so positivity fails. {positivity_cure(self.nuisances, self.analysis)}"
            )

        return message
