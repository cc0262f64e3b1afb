"""The models for being in the trial, being treated and being observed, within one pass."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..design import Formula
from ..errors import plural
from ..inference.dual import Quantity, clip, column_of, times
from ..inference.matrix import EVERY_ROW, Matrix, Rows
from ..inference.stack import Stack
from ..nuisance.categorical import Chances, fit_chances
from ..nuisance.censoring import Censoring, CensoringDesign, RiskSets, fit_censoring
from ..nuisance.learners import CrossFit
from ..nuisance.terms import Terms
from .memo import Memo
from .outcome import Outcome
from .outcome_design import extend
from .prepared import Prepared
from .sample import COHORT, SOURCE_NAMES, TRIAL

BOTH = (COHORT, TRIAL)
TREATMENT_MODELS = {(COHORT,): "treatment", (TRIAL,): "trial treatment", BOTH: "pooled treatment"}


def as_rows(mask: np.ndarray) -> Rows:
    return EVERY_ROW if mask.all() else np.flatnonzero(mask)


@dataclass(eq=False)
class Nuisances:
    """Fits each model when an estimate first asks for it, and never otherwise."""

    prepared: Prepared
    stack: Stack
    repeat: int = 0
    n_jobs: int | None = None
    progress: bool | None = None
    memo: Memo = field(default_factory=Memo)

    @classmethod
    def plain(cls, prepared: Prepared) -> Nuisances:
        """A pass over the data as observed that finds no errors, for diagnostics."""
        return cls(prepared, Stack(prepared.sample.weights[None], shared=prepared.cache))

    def trial(self) -> Chances:
        """P(S = s | X) for each source s."""
        sample, formula = self.prepared.sample, self.prepared.settings.trial
        assert formula is not None
        terms, rows = self.prepared.terms(formula), sample.among(BOTH)
        return self.memo(
            "trial", lambda: self._propensity("trial", "trial", terms, sample.source, [0, 1], rows)
        )

    def treatment_terms(self, sources: tuple[int, ...], extra: bool = False) -> Terms:
        settings = self.prepared.settings
        own = settings.trial_treatment if sources == (TRIAL,) else None
        return self.prepared.terms(own if isinstance(own, Formula) else settings.treatment, extra)

    def treatment(self, sources: tuple[int, ...], extra: bool = False) -> Chances:
        """P(A = a | X) among the rows of `sources`, for each arm a that they hold."""
        prepared, sample = self.prepared, self.prepared.sample
        arms = [int(a) for a in np.flatnonzero(sample.counts[list(sources)].sum(axis=0))]
        if len(arms) == 1:
            return Chances({arms[0]: 1.0})
        if sources == (TRIAL,) and prepared.known_chances:
            return Chances(dict(prepared.known_chances))
        name = TREATMENT_MODELS[sources]
        terms, rows = self.treatment_terms(sources, extra), sample.among(sources)
        return self.memo(
            (name, terms),
            lambda: self._propensity("treatment", name, terms, sample.arm, arms, rows),
        )

    def _propensity(
        self, role: str, name: str, terms: Terms, codes: np.ndarray, classes: list[int], rows: Any
    ) -> Chances:
        prepared, key = self.prepared, (name, terms)
        # Exposure drives a count, so the groups that are compared must be alike in it too.
        offset = (
            [] if prepared.offset is None or not prepared.settings.augment else [prepared.offset]
        )
        if offset:
            self.stack.note(f"The {name} model gained the offset.")
        if role in prepared.settings.learners:
            features = np.vstack([terms.raw(), *offset]).T
            fitted = self.cross_fit(role, key, features, codes, rows, classes=classes)[0]
            of = dict(zip(classes, fitted, strict=True))
            chances = Chances(of, {c: p < 1e-12 for c, p in of.items()})
        else:
            design = prepared.remember(
                ("with offset", terms),
                lambda: extend(terms, [terms.matrix], [[o] for o in offset])[0][0],
            )
            chances = fit_chances(
                self.stack, design, codes, classes, as_rows(rows), key=key, name=name
            )
        return self._trimmed(chances, name, rows)

    def _trimmed(self, chances: Chances, name: str, rows: np.ndarray) -> Chances:
        if (bounds := self.prepared.settings.trim) is None:
            return chances
        of = {c: clip(p, *bounds) for c, p in chances.of.items()}
        if len(of) == 2:
            first, second = of
            of[first] = 1 - of[second]
        if self.stack.exact:
            moved = [np.abs(column_of(of[c]) - column_of(chances.of[c])) > 1e-12 for c in of]
            touched = np.any(moved, axis=0)
            others = int(np.sum(touched & ~rows))
            self.stack.note(
                f"trim={bounds} bounded the {name} model's probability in "
                f"{plural(int(np.sum(touched & rows)), 'row')}"
                + (f" of its own source and {others:,} of the other." if others else ".")
            )
        return Chances(of, chances.never, chances.unsupported)

    def cross_fit(
        self,
        role: str,
        key: Hashable,
        features: np.ndarray,
        y: np.ndarray,
        rows: np.ndarray,
        *,
        mass: Any = 1.0,
        learner: Any = None,
        store: Memo | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Out-of-fold predictions of the study's learner for `role`, made once for each repeat.

        They are kept for the life of the study, or else of `store`.
        """
        prepared = self.prepared

        def run() -> np.ndarray:
            chosen = prepared.settings.learners[role] if learner is None else learner
            seed = int(prepared.seed(self.repeat).generate_state(1)[0])
            folds, weights = prepared.folds(self.repeat), prepared.sample.weights * mass
            task = CrossFit(chosen, role, folds, features, y, rows, weights, seed, **options)
            return task.run(self.n_jobs, self.progress)

        keep = prepared.remember if store is None else store
        return keep(("learned", key, self.repeat), run)

    def observed_terms(self, source: int, default: Formula) -> Terms:
        given = self.prepared.settings.observed
        if given is not None:
            return self.prepared.terms(given)
        return self.prepared.terms(default, extra=source == COHORT)

    def recorded(self, source: int) -> Chances | None:
        """P(the outcome is recorded | A, X) in a source, or None if it always is."""
        prepared, sample = self.prepared, self.prepared.sample
        arms = tuple(int(a) for a in np.flatnonzero(prepared.recorded[source]))
        if all(prepared.recorded[source, a] == sample.counts[source, a] for a in arms):
            return None

        def fit() -> Chances:
            design = self.observed_terms(source, prepared.settings.treatment).matrix
            if prepared.settings.observed is None and len(arms) > 1:
                design = Matrix(
                    *design.parts, np.array([1.0 * (sample.arm == a) for a in arms[1:]])
                )
            rows, codes = as_rows(sample.among((source,), arms)), prepared.outcomes[0].recorded
            key = ("observed", source)
            return fit_chances(self.stack, design, codes, [0, 1], rows, key=key, name="observed")

        return self.memo(("observed", source), fit)

    def censoring(self, source: int, outcome: Outcome, adjusted: bool) -> Censoring | None:
        """The censoring model of a source, stratified by arm, or None if nobody is censored."""
        if outcome.horizon is None:
            return None
        key = ("censoring", source, outcome.horizon, adjusted)
        design = self.prepared.remember(
            ("design", key), lambda: self._censoring_design(source, outcome, adjusted)
        )
        if design is None:
            return None
        if design.too_few:
            self.stack.warn(
                f"Too few rows of {SOURCE_NAMES[source]} are censored before time "
                f"{outcome.horizon:g} to fit the censoring model's terms, so its weights there "
                "are the reverse Kaplan-Meier curve of each arm."
            )
        return self.memo(key, lambda: fit_censoring(self.stack, design, key=key))

    def _censoring_design(
        self, source: int, outcome: Outcome, adjusted: bool
    ) -> CensoringDesign | None:
        sample, censored = self.prepared.sample, outcome.recorded & ~outcome.seen
        assert outcome.time is not None
        strata = {}
        for arm in range(len(sample.arms)):
            rows = np.flatnonzero(sample.among((source,), (arm,)) & outcome.recorded)
            if censored[rows].any():
                strata[arm] = RiskSets(rows, outcome.time, censored)
        if not strata:
            return None
        terms = self.observed_terms(source, self.prepared.settings.outcome) if adjusted else None
        return CensoringDesign(None if terms is None else terms.matrix, strata)

    def uncensored(
        self,
        sources: tuple[int, ...],
        arms: tuple[int, ...],
        outcome: Outcome,
        adjusted: bool = True,
    ) -> Quantity:
        """1 / G on the rows of these sources and arms."""
        weight: Quantity = 1.0
        for source in sources:
            if (model := self.censoring(source, outcome, adjusted)) is None:
                continue
            for arm in set(arms).intersection(model.exhausted):
                self.stack.refuse(
                    model.exhausted[arm],
                    f"horizon={outcome.horizon:g} is beyond the follow-up of everyone with "
                    f"{self.prepared.sample.arms.label(arm)} in {SOURCE_NAMES[source]}. Choose an "
                    "earlier horizon.",
                )
            weight = times(weight, model.weight)
        return weight

    def published_mass(self) -> Quantity:
        """Each trial row's mass in a target that is known by its means."""
        calibration = self.prepared.calibration
        assert calibration is not None
        return self.memo("calibration", lambda: calibration.mass(self.stack))
