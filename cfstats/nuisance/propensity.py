"""The models for being in the trial and being treated, within one pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import marks
from ..design import Formula
from ..errors import series
from ..fits.categorical import Chances, bounded, fit_chances
from ..fits.crossfit import CrossFit, cross_fit_all
from ..fits.learners import Features, NamedLearner
from ..fits.learners.absent import unrepresented
from ..fits.learners.words import tell
from ..fits.record import Solved, record_of
from ..fits.terms import Terms
from ..inference.dual import Quantity, column_of
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import EVERY_ROW, Matrix, Rows
from ..inference.links import IDENTITY, LOG, LOGIT
from ..inference.run import Options
from ..inference.stack import Stack
from ..ledger import FitRecord
from ..memo import Memo
from ..sample.folds import drawn_whole
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, arms_in
from ..sample.targets import in_sources
from ..sample.wording import said

BOTH = (COHORT, TRIAL)
CERTAIN = 1e-12  # a learned probability below this is zero
TREATMENT_MODELS = {(COHORT,): "treatment", (TRIAL,): "trial treatment", BOTH: "pooled treatment"}


def as_rows(mask: np.ndarray) -> Rows:
    return EVERY_ROW if mask.all() else np.flatnonzero(mask)


@dataclass(frozen=True, eq=False)
class Conditions:
    """A model's subgroups, rules and tailored terms, on which censoring may depend too."""

    terms: tuple[Terms, ...] = ()
    groups: np.ndarray | None = None  # each row's subgroup
    designs: Memo = field(default_factory=Memo, init=False)


@dataclass(eq=False)
class Nuisances:
    """Fits each model when an estimate first asks for it, and never otherwise."""

    prepared: Prepared
    stack: Stack
    options: Options = field(default_factory=Options)
    conditions: Conditions = field(default_factory=Conditions)
    moved: int | None = None  # a published mean that this pass moves a little
    supplied: Chances | None = None  # the treatment's, if a model has fitted its own
    bounded: bool = True  # whether trim= applies
    solved: dict[str, Solved] | None = None  # by role, in a pass that is to show its fits

    def __post_init__(self) -> None:
        self.memo = Memo(self.stack.ledger)

    def forget(self) -> None:
        """Free the columns now. Some refer back here, and would wait for the garbage collector."""
        self.memo.clear()

    def lasting(self, analysis: str) -> Memo:
        """A store for one analysis's bulky columns, which lasts until another's are asked for."""
        if self.memo.get("lasting", (None,))[0] != analysis:
            self.memo["lasting"] = analysis, Memo(self.stack.ledger)
        return self.memo["lasting"][1]

    @classmethod
    def plain(
        cls, prepared: Prepared, options: Options | None = None, repeat: int = 0
    ) -> Nuisances:
        """A pass over the data as observed that finds no errors."""
        stack = Stack(prepared.sample.weights[None], shared=prepared.cache, repeat=repeat)
        return cls(prepared, stack, options or Options())

    def record(self, fit: FitRecord, solved: Callable[[], Solved] | None = None) -> None:
        """Enter a fit in the ledger. Whoever fits a model calls this."""
        self.stack.ledger.record(fit)
        if self.solved is not None and solved is not None and not fit.learner:
            self.solved[fit.role] = solved()

    @property
    def learns_treatment(self) -> bool:
        return self.supplied is not None or "treatment" in self.prepared.settings.learners

    def trial(self) -> Chances:
        """P(S = s | X) for each source s."""
        formula = self.prepared.settings.trial
        assert formula is not None
        return self.memo(
            "trial", lambda: self._propensity("trial", BOTH, self.prepared.terms(formula))
        )

    def treatment_terms(self, sources: tuple[int, ...], extra: bool = False) -> Terms:
        settings = self.prepared.settings
        own = settings.trial_treatment if sources == (TRIAL,) else None
        formula, follow_up = (
            own if isinstance(own, Formula) else settings.treatment,
            self.prepared.outcomes[0].follow_up,
        )
        # Who is at risk at a time depends on entry, so arms are alike only if their entries are.
        if follow_up and follow_up.entry is not None and settings.augment:
            entry = settings.outcome.response[0]
            if not set(entry.columns) <= set(formula.columns):
                gained = f"the time of entry, {said(entry)}"
                self.stack.ledger.gained("treatment model", gained, "step")
                text = entry.text if entry.column else f"I({entry.text})"
                both = formula.plus(Formula(f"~ {text}", self.prepared.sample.frame, "treatment"))
                return self.prepared.terms(both, extra, typed=False)
        return self.prepared.terms(formula, extra)

    def treatment(self, sources: tuple[int, ...], extra: bool = False) -> Chances:
        """P(A = a | X) among the rows of `sources`, for each arm a that they hold."""
        prepared, sample = self.prepared, self.prepared.sample
        arms = list(arms_in(sample.counts, sources))
        if (supplied := self.supplied) is not None:
            rows = sample.among(sources)
            return self.memo("supplied", lambda: self._trimmed(supplied, "treatment", rows))
        if len(arms) == 1:
            return Chances({arms[0]: 1.0})
        if sources == (TRIAL,) and (known := prepared.known_chances):
            each = series(f"{p:.3g} for {sample.arms.said(a)}" for a, p in known.items())
            self.record(FitRecord("randomization", "known", "", each))
            return Chances(dict(known))
        terms = self.treatment_terms(sources, extra)
        return self.memo((sources, terms), lambda: self._propensity("treatment", sources, terms))

    def _propensity(self, role: str, sources: tuple[int, ...], terms: Terms) -> Chances:
        sample, settings = self.prepared.sample, self.prepared.settings
        rows, learner = sample.among(sources), settings.learners.get(role)
        if role == "trial":
            name, codes, classes = role, sample.source, [0, 1]
            assert settings.trial is not None
            response = said(settings.trial.response[0])
            record = record_of(role, LOGIT, response, terms.formula, learner)
        else:
            name, codes = TREATMENT_MODELS[sources], sample.arm
            classes = list(arms_in(sample.counts, sources))
            record = record_of(
                role, LOGIT, said(settings.treatment.response[0]), terms.formula, learner
            )
            many = "multinomial " if len(classes) > 2 and learner is None else ""
            record = replace(record, method=many + record.method, rows=in_sources(sample, sources))
        key = (name, terms)
        if learner is not None:
            x, is_named = terms.features(), isinstance(learner, NamedLearner)
            fitted = self.cross_fit(role, key, x, codes, rows, classes=classes)[0]
            chances = self._recalibrated(name, terms, fitted, codes, classes, rows, is_named)
            if is_named:  # which never predicts a zero
                assert chances.never is not None
                for code, lacking in chances.never.items():
                    members = rows & (codes == code)
                    lacking |= unrepresented(x, terms.categories.values(), rows, members)
                if len(classes) > 2:
                    self.stack.ledger.step(f"The {name} learner fitted each arm against the rest.")
        else:
            chances = fit_chances(
                self.stack, terms.matrix, codes, classes, as_rows(rows), key=key, name=name
            )

        def solved() -> Solved:
            response = marks.unmarked(record.response)
            made, arms = Solved.of(chances, response, codes, rows, terms), sample.arms
            if len(classes) > 2:
                made.classes = [arms.levels[c] for c in classes]
            elif role == "treatment" and not (arms.yes_no and arms.index(1) == 1):
                made.name = arms.label(max(classes))
            return made

        self.record(record, solved)
        return self._trimmed(chances, name, rows)

    def _recalibrated(
        self,
        name: str,
        terms: Terms,
        learned: np.ndarray,
        codes: np.ndarray,
        classes: list[int],
        rows: np.ndarray,
        is_named: bool,
    ) -> Chances:
        """A logistic model on a learner's out-of-fold log odds, which are often too extreme."""
        held = "out-of-sample" if is_named else "out-of-fold"
        kind = "multinomial logistic" if len(classes) > 2 else "logistic"
        self.stack.ledger.step(
            f"The {name} learner's {held} log odds were recalibrated by a {kind} model."
        )
        least = np.where(learned > CERTAIN, learned, 1).min(axis=1, keepdims=True) / 2
        logs = np.log(np.maximum(learned, least))
        odds = np.vstack([np.ones(len(codes)), logs[1:] - logs[0]])
        design, key = (
            Matrix(Basis(odds, has_intercept=True).matrix),
            (name, terms, self.stack.repeat),
        )
        chances = fit_chances(self.stack, design, codes, classes, as_rows(rows), key=key, name=name)
        # A learner's zero may be noise. It is not where the class has no row of that category.
        never = {}
        for code, own in zip(classes, learned, strict=True):
            never[code] = lacking = np.zeros(len(codes), dtype=bool)
            for values in terms.factors() if own.min() < CERTAIN else ():
                members = (rows & (codes == code))[values.index]
                lacking[values.index] |= ~values.isin(values[members].unique()).to_numpy()
            lacking &= own < CERTAIN
            lacking |= chances.never[code] if chances.never else False
        return replace(chances, never=never)

    def _trimmed(self, chances: Chances, name: str, rows: np.ndarray) -> Chances:
        """The chances within the study's trim=, with a note of how many that moves."""
        if (bounds := self.prepared.settings.trim) is None or not self.bounded:
            return chances
        of = bounded(chances.of, *bounds)
        if self.stack.exact:
            moved = [np.abs(column_of(of[c]) - column_of(chances.of[c])) > 1e-12 for c in of]
            touched = np.any(moved, axis=0)
            others = int(np.sum(touched & ~rows))
            self.stack.ledger.note(
                f"{marks.instead(f'trim={bounds}', 'trimming')} bounded the {name} model's "
                f"probability in {marks.people(int(np.sum(touched & rows)))}"
                + (f" of its own source and {others:,} of the other." if others else ".")
            )
        return replace(chances, of=of)

    def learning(
        self,
        role: str,
        features: Features,
        y: np.ndarray,
        rows: np.ndarray,
        *,
        mass: np.ndarray | float = 1.0,
        **options: Any,
    ) -> CrossFit:
        """The cross-fitting of the study's learner for `role`, on this repeat's folds."""
        prepared = self.prepared
        seed = int(prepared.seed(self.stack.repeat).generate_state(1)[0])
        folds, weights = prepared.folds(self.stack.repeat), prepared.sample.weights * mass
        learner = prepared.settings.learners[role]
        units, words = drawn_whole(prepared.sample, folds)
        if isinstance(learner, NamedLearner):
            count, ledger = int(rows.sum()), self.stack.ledger
            tell(ledger, learner, features, words, rows=count, undersmooths=role == "outcome")
        link = LOG if role == "outcome" and prepared.outcomes[0].link is LOG else IDENTITY
        return CrossFit(
            learner, role, folds, features, y, rows, weights, seed, units, link, **options
        )

    def learned(
        self, models: Mapping[Hashable, CrossFit], store: Memo | None = None
    ) -> list[np.ndarray]:
        """Out-of-fold predictions, kept by key for the life of the study, or else of `store`."""
        store = self.prepared.cache if store is None else store
        keyed = {("learned", key, self.stack.repeat): model for key, model in models.items()}
        if new := {key: model for key, model in keyed.items() if key not in store}:
            made = cross_fit_all(list(new.values()), self.options.n_jobs, self.options.progress)
            store.update(zip(new, made, strict=True))
        return [store[key] for key in keyed]

    def cross_fit(
        self, role: str, key: Hashable, *data: np.ndarray, store: Memo | None = None, **options: Any
    ) -> np.ndarray:
        """`learned` for one model, whose other arguments are those of `learning`."""
        return self.learned({key: self.learning(role, *data, **options)}, store)[0]

    def published_mass(self) -> Quantity:
        """Each trial row's mass in a target that is known by its means."""
        calibration = self.prepared.calibration
        assert calibration is not None
        published = marks.columns(calibration.names, series(calibration.names))
        self.record(FitRecord("balancing", "entropy balancing", "", published))
        return self.memo("calibration", lambda: calibration.mass(self.stack, self.moved))
