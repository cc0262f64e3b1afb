"""mu_a(X): the regressions of the outcome in each arm, and what they cannot predict."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from .. import marks
from ..errors import CfstatsError, plural
from ..fits.learners import NamedLearner
from ..fits.record import Solved, predictor_of, record_of
from ..fits.terms import Terms, describe
from ..inference.dual import Quantity, column_of, plus, times
from ..inference.inversions import FEW
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import Matrix
from ..inference.linear.sparse import indicators
from ..inference.links import IDENTITY, LOG, LOGIT, Link
from ..inference.penalty import are_few, firth_counts, inherited, penalized
from ..inference.regression import Block, Fit, regress
from ..inference.sums import least_squares, rank
from ..ledger import FitRecord, Note
from ..memo import Memo
from ..sample.effective import rarer_events
from ..sample.outcome import Outcome
from ..sample.sample import arms_in
from ..sample.targets import ANALYSES, model_name
from ..sample.wording import said
from .augment import OutcomeDesign
from .censoring import uncensored
from .hazards import Hazards
from .levels import spared_levels, too_many_levels
from .observation import predictors, unmissed
from .propensity import Nuisances, as_rows


def firth_step(name: str) -> str:
    return (
        f"The {name} has Firth's penalty (Firth 1993), since its events are few for its terms or "
        "are separated by them. Its intercept was then shifted to match the observed events."
    )


@dataclass(eq=False)
class OutcomeModels:
    """The regressions of one analysis, fitted in each arm or, if pooled, over all of them."""

    nuisances: Nuisances
    analysis: str
    outcome: Outcome
    design: OutcomeDesign
    fits: dict[tuple[OutcomeDesign, int], Fit] = field(default_factory=dict)
    penalized: set[tuple[int, ...]] = field(default_factory=set)  # the arms of such fits

    def __post_init__(self) -> None:
        self.memo = Memo(self.nuisances.stack.ledger)

    def rows(self, arms: tuple[int, ...]) -> np.ndarray:
        return (
            self.nuisances.prepared.sample.among(ANALYSES[self.analysis], arms) & self.outcome.seen
        )

    @cached_property
    def _is_incomplete(self) -> bool:
        """Whether any outcome that the analysis would use is missing or censored."""
        sample = self.nuisances.prepared.sample
        return bool(
            np.any(sample.among(ANALYSES[self.analysis]) & (sample.arm >= 0) & ~self.outcome.seen)
        )

    def mass(self, arms: tuple[int, ...]) -> Quantity:
        """Censoring weights. Missing outcomes need none, unless their model knows more than X."""
        nuisances, settings = self.nuisances, self.nuisances.prepared.settings
        if not self._is_incomplete:
            return 1.0
        sources = ANALYSES[self.analysis]
        known = {*self.design.terms.formula.columns, *settings.treatment_columns}
        mass = uncensored(nuisances, sources, arms, self.outcome)
        used = {c for s in sources for c in predictors(nuisances, s).terms.formula.columns}
        if settings.offset is None and known.issuperset(used):
            return mass
        recorded = unmissed(nuisances, sources, self.rows(arms))
        if not isinstance(recorded, float):
            nuisances.stack.ledger.step(
                "The outcome model is weighted for missing outcomes, since the model for being "
                "observed has columns that it lacks."
            )
        return times(mass, recorded)

    def fitted_with(self, arm: int, design: OutcomeDesign) -> tuple[int, ...]:
        """The arms whose rows fit the model for `arm`."""
        recorded = self.nuisances.prepared.recorded
        return arms_in(recorded, ANALYSES[self.analysis]) if design.pooled else (arm,)

    def _name(self, arms: tuple[int, ...]) -> str:
        return model_name(self.nuisances.prepared.sample, self.analysis, arms)

    @cached_property
    def hazards(self) -> Hazards:
        """For a time to event, the Cox models, which serve every horizon."""
        follow_up = self.outcome.follow_up
        assert follow_up is not None
        make = partial(Hazards, self.nuisances, self.analysis, follow_up, self.design)
        return self.nuisances.lasting(self.analysis)((follow_up, self.design), make)

    @cached_property
    def by_hazards(self) -> bool:
        """Whether those give the mean. They cannot if loss depends on a column that they lack."""
        settings, follow_up = self.nuisances.prepared.settings, self.outcome.follow_up
        if follow_up is None or "outcome" in settings.learners:
            return False
        known = {*self.design.terms.formula.columns, *settings.treatment_columns}
        beyond = settings.observed is not None and not known.issuperset(settings.observed.columns)
        return follow_up.entry is not None or not beyond

    def _suspects(self, design: OutcomeDesign) -> list[Terms]:
        """Where to look when naming a level that an arm lacks."""
        return [design.terms, *self.nuisances.conditions.terms]

    def mean(self, arm: int) -> Quantity:
        """mu_a(X). For a count with an offset, it is the rate times the arm's mean exposure."""
        if self.nuisances.prepared.offset is None:
            return self.rate(arm)
        return self.memo(("mean", arm), lambda: self.rate(arm) * self.exposure(arm))

    def rate(self, arm: int) -> Quantity:
        """The mean outcome in a unit of exposure."""
        if self.by_hazards:
            return self.memo(("rate", arm), lambda: self.hazards.mean(arm, self.outcome))
        return self.memo(("rate", arm), lambda: self._rate(arm))

    def exposure(self, arm: int) -> Quantity:
        """The mean exposure under `arm`. A row's own may depend on its treatment and outcome."""

        def make() -> Quantity:
            offset, key = self.nuisances.prepared.offset, ("exposure", *self._key(arm))
            assert offset is not None
            self.nuisances.record(self._record("person-time", arm, "person-time"))
            if self._learns(arm):
                return self._learned(arm, key, np.exp(offset))
            time = self.regression(arm, self.design, lambda _: np.exp(offset), key, LOG)
            if self.outcome.values.max() > 1 or self.events(arm) < 3 * FEW:
                return time
            return time * self._cut_short(arm, time, key)

        return self.memo(("exposure", arm), make)

    def _cut_short(self, arm: int, time: Quantity, key: tuple[Hashable, ...]) -> Quantity:
        """A factor on `time` for follow-up that may end at the event: a curve in the log rate.

        Low rates leave the exposure as it is, and high ones cut it to their inverse.
        """
        stack, offset = self.nuisances.stack, self.nuisances.prepared.offset
        rows, mass, key = self.rows((arm,)), self.mass((arm,)), ("cut short", *key)
        assert offset is not None

        def curve() -> Matrix:
            level = np.log(np.maximum(column_of(self.rate(arm)), 1e-12))
            knots = np.quantile(level[rows & (self.outcome.values > 0)], [[0.2], [0.8]])
            bends = np.logaddexp(0, level - knots)
            x = np.vstack([np.ones(len(level)), level, bends])
            return Matrix(Basis(x, has_intercept=True).matrix)

        design = stack.keep(("curve", key, arm), curve)
        block = Block(design, times(mass, np.exp(offset)), mass, np.log(time), as_rows(rows))
        return LOG.mean(self._solve((arm,), LOG, block, key).linear(design))

    def _key(self, arm: int) -> tuple[Hashable, ...]:
        sources = ANALYSES[self.analysis]
        weighting = self._is_incomplete and tuple(
            predictors(self.nuisances, s).mark for s in sources
        )
        arms = self.fitted_with(arm, self.design)
        return sources, arms, self.outcome.key, self.design.key, weighting

    def events(self, arm: int) -> float:
        """The events, or non-events if fewer, that fit the model for `arm`."""
        if self.outcome.link is IDENTITY:
            return np.inf
        rows = self.fitted_with(arm, self.design)
        return self.memo(("events", rows), lambda: rarer_events(self.outcome, self.rows(rows)))

    def _learns(self, arm: int) -> bool:
        if "outcome" not in self.nuisances.prepared.settings.learners:
            return False
        if (events := self.events(arm)) < FEW:
            self.nuisances.stack.ledger.step(
                f"The {self._name(self.fitted_with(arm, self.design))} is a regression, since "
                f"{plural(int(events), 'event')} cannot train a learner."
            )
        return events >= FEW

    def _learned(
        self, arm: int, key: Hashable, y: np.ndarray, exposure: Quantity = 1.0, binary: bool = False
    ) -> Quantity:
        design, arms = self.design, self.fitted_with(arm, self.design)
        learned = self.nuisances.cross_fit(
            "outcome",
            key,
            design.features(None if design.pooled else arm),
            y / exposure,
            self.rows(arms),
            mass=column_of(self.mass(arms)) * exposure,
            store=design.learned if design.added else None,
            classes=[0, 1] if binary else None,
            variants=[design.features(a) for a in arms] if design.pooled else (),
        )
        mean, link = learned[arms.index(arm), -1], LOG if self.outcome.link is LOG else IDENTITY
        return self._with_line(arm, key, y / exposure, exposure, mean, LOGIT if binary else link)

    def _with_line(
        self, arm: int, key: Hashable, y: np.ndarray, size: Quantity, mean: np.ndarray, link: Link
    ) -> Quantity:
        """A named learner's `mean` as it is, with the sampling error of its calibration line.

        That error vanishes as the weights come to balance the predictions. In a small arm they do
        not, and an estimate leans on the predictions' level and slope.
        """
        stack, rows = self.nuisances.stack, self.rows((arm,))
        is_named = isinstance(self.nuisances.prepared.settings.learners["outcome"], NamedLearner)
        if stack.sandwich is None or not is_named or rows.sum() < FEW:
            return mean
        stack.ledger.step(
            "The standard errors include the sampling error of the level and slope of the outcome "
            "learner's predictions in each arm."
        )
        design = Matrix(Basis(np.vstack([np.ones(len(y)), link.scale(mean)]), True).matrix)
        mass, slope = column_of(self.mass((arm,))) * size, link.slope(mean)
        block = Block(design, mass * (y - mean), mass * slope, rows=as_rows(rows))
        line = self._solve((arm,), IDENTITY, block, ("line", key)).linear(design)
        return mean + (line - column_of(line)) * slope

    def _rate(self, arm: int) -> Quantity:
        offset, outcome, design = self.nuisances.prepared.offset, self.outcome, self.design
        key = ("outcome", *self._key(arm))
        name = said(self.nuisances.prepared.settings.outcome.response[-1])
        name = name if outcome.horizon is None else "the event by the horizon"
        record = self._record(
            "outcome", arm, "the time free of the event" if outcome.restricted else name
        )
        if (given := self.nuisances.prepared.settings.offset) is not None:
            record = replace(record, terms=f"{record.terms}, with the offset {given.text}")
        if self._learns(arm):
            self.nuisances.record(record)
            exposure = 1.0 if offset is None else np.exp(offset)
            return self._learned(arm, key, outcome.values, exposure, outcome.binary)
        block = self._block(arm, design, lambda _: outcome.values, offset)
        eta = self._linear(arm, design, lambda: self._fit_outcome(arm, block(), key), key)
        self.nuisances.record(record, lambda: self._solved(arm, block(), eta, key))
        return outcome.link.mean(
            eta + self._shift(arm, eta, key) if self.is_penalized(arm) else eta
        )

    def _record(self, role: str, arm: int, response: str) -> FitRecord:
        design, learners = self.design, self.nuisances.prepared.settings.learners
        learner = learners["outcome"] if self._learns(arm) else None
        record = record_of(role, self.outcome.link, response, design.terms.formula, learner)
        how = "to all arms together" if design.pooled else "separately in each arm"
        return replace(record, how=how, gained=tuple(design.added))

    def _solved(self, arm: int, block: Block, eta: Quantity, key: tuple[Hashable, ...]) -> Solved:
        prepared, outcome, design = self.nuisances.prepared, self.outcome, self.design
        fit, arms = self.fits[design, arm], self.fitted_with(arm, design)
        x, coefficients = block.design.take(block.used), fit.solution.coefficients[0]
        if self.is_penalized(arm):  # so each arm's intercept was shifted
            etas = {a: fit.linear(design.under[a]) for a in arms}
            own = plus(
                (e + self._shift(a, e, key)) * (prepared.sample.arm == a) for a, e in etas.items()
            )
            bounds = outcome.link.scale(np.array([1e-15, outcome.link.bounds[1] - 1e-15]))
            linear = np.clip(column_of(own)[block.used], *bounds)
            coefficients = least_squares(Matrix(x), linear)[0]
        mass = column_of(block.mass)
        return Solved(
            outcome.name,
            outcome.values,
            self.rows(arms),
            design.terms,
            x,
            coefficients,
            predictor_of(eta).influence,
            outcome.link,
            mass=mass if len(mass) > 1 else None,
            offset=prepared.offset,
            penalty="Firth's penalty" if self.is_penalized(arm) else "",
            gained={gain.name: gain.as_treated(prepared.sample) for gain in design.gains[arm]},
        )

    def is_penalized(self, arm: int) -> bool:
        """Whether the model for `arm`, once it is fitted, has a penalty."""
        if self.by_hazards:
            return arm in self.hazards.penalized
        return self.fitted_with(arm, self.design) in self.penalized

    def overfitted(self, arm: int) -> Note | None:
        """A warning if the model for `arm`, once it is fitted, has more levels than it can bear."""
        is_regression = (self.design, arm) in self.fits and self.outcome.link is not IDENTITY
        if not (self.by_hazards or is_regression) or not self.design.terms.large[0]:
            return None
        arms, sample = self.fitted_with(arm, self.design), self.nuisances.prepared.sample
        rows = sample.among(ANALYSES[self.analysis], arms) if self.by_hazards else self.rows(arms)
        count = np.inf if self.outcome.link is LOG else float(rows.sum())  # Poisson is exact
        return too_many_levels(self.design.terms, count, self.is_penalized(arm), self.analysis)

    def _fit_outcome(self, arm: int, block: Block, key: tuple[Hashable, ...]) -> Fit:
        """Maximum likelihood, unless events are few for the coefficients or are all separated."""
        stack, prepared, link = self.nuisances.stack, self.nuisances.prepared, self.outcome.link
        arms = self.fitted_with(arm, self.design)
        plain = cache(lambda: self._solve(arms, link, block, key, shared=True))

        def needs_penalty() -> bool:
            events, count = self.events(arm), int(self.rows(arms).sum())
            spared = spared_levels(self.design.terms, count, events, link.name)
            if are_few(events, block.design.size - spared):
                return True
            limit, rows = None if link is IDENTITY else plain().limit(block.design), self.rows(arms)
            if limit is not None and self.events(arm) and np.all(limit[rows]):
                return True
            self._note_separation(limit, rows, self._name(arms))
            return False

        if not stack.keep(("penalized", *key), needs_penalty):
            return plain()
        self.penalized.add(arms)
        key = ("penalty", *key)
        (counts,) = prepared.remember(
            key, lambda: firth_counts(prepared.sample.weights, link, block)
        )
        stack.ledger.step(firth_step(self._name(arms)))
        block = penalized(block, link, inherited(stack, counts))
        return self._solve(arms, link, block, key, shared=True)

    def _shift(self, arm: int, eta: Quantity, key: tuple[Hashable, ...]) -> Quantity:
        """What undoes the penalty's pull on the arm's mean, in each subgroup."""
        groups, offset = self.nuisances.conditions.groups, self.nuisances.prepared.offset
        codes = np.zeros(len(self.outcome.seen), dtype=np.intp) if groups is None else groups
        design, mass = Matrix(indicators(codes)), self.mass((arm,))
        block = Block(
            design,
            times(mass, self.outcome.values),
            mass,
            eta if offset is None else eta + offset,
            as_rows(self.rows((arm,))),
        )
        return self._solve((arm,), self.outcome.link, block, ("shift", *key)).linear(design)

    def regression(
        self,
        arm: int,
        design: OutcomeDesign,
        response: Callable[[int], Quantity],
        key: tuple[Hashable, ...],
        link: Link = IDENTITY,
    ) -> Quantity:
        """Regress each arm's `response` on `design`, and predict every row under `arm`."""
        arms, block = self.fitted_with(arm, design), self._block(arm, design, response)
        return link.mean(
            self._linear(arm, design, lambda: self._solve(arms, link, block(), key), key)
        )

    def _block(
        self,
        arm: int,
        design: OutcomeDesign,
        response: Callable[[int], Quantity],
        offset: np.ndarray | None = None,
    ) -> Callable[[], Block]:
        sample, arms = self.nuisances.prepared.sample, self.fitted_with(arm, design)

        def make() -> Block:
            rows, mass = self.rows(arms), self.mass(arms)
            y = response(arm)
            if design.pooled:
                y = plus(response(a) * (1.0 * (sample.arm == a)) for a in arms)
            matrix = design.fitted if design.pooled else design.under[arm]
            block = Block(matrix, times(mass, y), mass, offset, as_rows(rows))
            if self.nuisances.stack.exact:
                self._check_rows(block, int(rows.sum()), self._name(arms))
            return block

        return make

    def _linear(
        self, arm: int, design: OutcomeDesign, fit: Callable[[], Fit], key: tuple[Hashable, ...]
    ) -> Quantity:
        made = self.memo((*key, self.fitted_with(arm, design)), fit)
        self.fits.setdefault((design, arm), made)
        return made.linear(design.under[arm])

    def _solve(
        self,
        arms: tuple[int, ...],
        link: Link,
        block: Block,
        key: tuple[Hashable, ...],
        shared: bool = False,
    ) -> Fit:
        failure = f"The {self._name(arms)} did not converge. Remove terms with few rows."
        stack = self.nuisances.stack
        return regress(stack, link, block, key=(*key, arms), failure=failure, shared=shared)

    def _check_rows(self, block: Block, count: int, name: str) -> None:
        if count <= block.design.size and count <= rank(block.design.on(block.used)):
            raise CfstatsError(
                f"The {name} has {plural(count, 'row')} for {plural(block.design.size, 'term')}, "
                "so it fits them exactly and has no error to estimate. Use fewer terms."
            )

    def _note_separation(self, limit: np.ndarray | None, rows: np.ndarray, name: str) -> None:
        if limit is None or not (certain := (limit != 0) & rows).any():
            return
        stack, y = self.nuisances.stack, self.outcome.values[rows]
        if y.min() == y.max():
            stack.ledger.warn(
                f"The {name} has the outcome {y[0]:g} in all its {marks.people(len(y))}. Its "
                "estimate is that value, and its limits come from the effective number of "
                f"{marks.PEOPLE}."
            )
        else:
            which = describe(self._suspects(self.design), certain, rows & ~certain, limit)
            stack.ledger.warn(
                f"Separation in the {name}: the outcome never varies in "
                f"{marks.people(int(certain.sum()))} {which}. The estimate is the limiting one."
            )

    def require(self, arm: int, needed: Callable[[], np.ndarray], cure: Callable[[], str]) -> None:
        """Refuse to predict under `arm` for needed rows that are unlike all its fitted rows."""
        fits = (
            {(self.design, a): fit for a, fit in self.hazards.fits.items()}
            if self.by_hazards
            else {}
        )
        for (design, fitted_arm), fit in (self.fits | fits).items():
            if fitted_arm == arm and fit.solution.singular.any():
                fit.require(
                    design.under[arm], needed(), partial(self._unsupported, design, arm, cure)
                )

    def _unsupported(
        self, design: OutcomeDesign, arm: int, cure: Callable[[], str], rows: np.ndarray
    ) -> str:
        count = plural(int(rows.sum()), "target row")
        which = describe(self._suspects(design), rows, self.rows((arm,)))
        return (
            f"The {self._name((arm,))} cannot predict for {count} {which}: it has no row like "
            f"them, so positivity fails. {cure()}"
        )
