"""The outcome model of a time to event: a Cox model for each cause, serving all horizons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ..fits.cox import Coefficients, Cox, Hazard
from ..fits.incidence import Incidence, Lost
from ..fits.record import Solved, Times, record_of
from ..fits.risk_sets import RiskSets
from ..inference.dual import Quantity, clip, plus, times
from ..inference.linear.matrix import Matrix
from ..inference.links import LOGIT
from ..inference.penalty import are_few
from ..inference.regression import Block, Fit
from ..memo import Memo
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome
from ..sample.sample import arms_in
from ..sample.targets import ANALYSES, model_name
from .augment import OutcomeDesign
from .censoring import exit_index, loss_hazard
from .levels import spared_levels
from .propensity import Nuisances, as_rows

ROLES = ("outcome", "competing")
NO_RISK = (
    "is a study's Cox model with sampling weights or competing events, which its coefficients "
    "alone do not turn into a risk. Fit a TailoredModel instead"
)


@dataclass(eq=False)
class Hazards:
    """The models of one analysis, fitted in each arm or, if the design is pooled, over all."""

    nuisances: Nuisances
    analysis: str
    follow_up: FollowUp
    design: OutcomeDesign

    def __post_init__(self) -> None:
        self.memo, self.fits = Memo(self.nuisances.stack.ledger), dict[int, Fit]()
        self.penalized: set[int] = set()
        self.bulky = Memo()  # arrays of rows by bins

    def _arms(self, arm: int) -> tuple[int, ...]:
        recorded = self.nuisances.prepared.recorded
        return arms_in(recorded, ANALYSES[self.analysis]) if self.design.pooled else (arm,)

    def _rows(self, arm: int) -> np.ndarray:
        sample = self.nuisances.prepared.sample
        return sample.among(ANALYSES[self.analysis], self._arms(arm)) & self.follow_up.recorded

    def _events(self, role: str) -> np.ndarray:
        own = self.follow_up
        return own.by(own.event if role == "outcome" else own.ended & ~own.event)

    def counts(self, arm: int) -> dict[str, int]:
        """The events behind each model for `arm`."""
        return {role: int(np.sum(self._events(role) & self._rows(arm))) for role in ROLES}

    def causes(self, arm: int) -> list[Hazard]:
        """Each row's hazard under `arm`: of the event, and of any that compete with it."""

        def make() -> list[Hazard]:
            roles = ROLES if self.counts(arm)["competing"] else ROLES[:1]
            models = [self.memo((r, self._arms(arm)), partial(self._fit, r, arm)) for r in roles]
            if models[0].ridge:
                self.penalized.add(arm)
            support = Block(self._fitted(arm), 0.0, rows=as_rows(self._rows(arm)))
            self.fits[arm] = Fit(self.nuisances.stack, models[0].solution, [support])
            return [cox.hazard(self.design.under[arm]) for cox in models]

        return self.memo(("causes", arm), make)

    def _fitted(self, arm: int) -> Matrix:
        return self.design.fitted if self.design.pooled else self.design.under[arm]

    def _fit(self, role: str, arm: int) -> Cox:
        nuisances, follow_up, design = self.nuisances, self.follow_up, self.design
        prepared, stack, matrix = nuisances.prepared, nuisances.stack, self._fitted(arm)
        arms, rows = self._arms(arm), self._rows(arm)
        event, ended = self._events(role), follow_up.by(follow_up.ended)
        key = (role, ANALYSES[self.analysis], arms, follow_up.span)
        count, first = int(np.sum(event & rows)), int(design.terms.design.has_intercept)

        def risk_sets() -> RiskSets:
            return RiskSets(np.flatnonzero(rows), follow_up.ranks, event, follow_up.entry, ended)

        strata = {0: prepared.remember(("risk sets", *key), risk_sets)} if count else {}
        kind = "outcome" if role == "outcome" else "competing events'"
        name = model_name(prepared.sample, self.analysis, arms, kind)
        fit = cache(
            lambda ridge: Cox(stack, matrix, first, strata, key=(*key, design.key), ridge=ridge)
        )

        def needs_penalty() -> bool:
            spared = spared_levels(design.terms, int(rows.sum()), count, "cox")
            if are_few(count, matrix.size - spared):
                return True
            solution = fit(0.0).solution
            limit = Fit(stack, solution, []).limit(matrix)
            # A level with no event has a hazard of zero, but no hazard can be infinite.
            runs_off = limit is not None and (not spared or len(np.unique(limit[event & rows])) > 1)
            return not solution.converged[0] or runs_off

        # As much information as Firth's penalty adds: half an event for each coefficient.
        cox = fit(
            (matrix.size - first) / 2 * stack.keep(("ridge", *key, design.key), needs_penalty)
        )
        stack.refuse(
            ~cox.solution.converged, f"The {name} did not converge. Remove terms with few rows."
        )
        if cox.ridge:
            stack.ledger.step(
                f"The {name} has a ridge penalty, worth half an event for each coefficient, since "
                "its events are few for its terms or are separated by them."
            )
        if "outcome" in prepared.settings.learners:
            stack.ledger.step(
                "The learner predicted the outcome at the horizon from the covariates. The model "
                "of the event's hazard served only in the correction for censoring, where it gave "
                "the expected outcome of those still free of the event at each time."
            )
        response = "the event" if role == "outcome" else "competing events"
        record = record_of(role, LOGIT, response, design.terms.formula)
        ties = "Efron's" if cox.efron else "Breslow's"
        method = f"Cox model (Cox 1972; {ties} ties)" if cox.size else "product-limit model"
        how = "to all arms together" if design.pooled else "separately in each arm"

        def solved() -> Solved:
            sample, followed = prepared.sample, rows & (event | (follow_up.person_time > 0))
            plain = role == "outcome" and not sample.weighted and np.array_equal(event, ended)
            times = Times(
                prepared.settings.outcome.response[-2].text,
                np.minimum(follow_up.time, follow_up.end),
                follow_up.entry,
                0 * sample.arm,
                cox.efron,
                "" if plain else NO_RISK,
            )
            return Solved(
                prepared.outcomes[0].name if role == "outcome" else "competing event",
                1 * event,
                followed,
                design.terms,
                matrix.take(np.flatnonzero(followed))[cox.terms],
                cox.solution.coefficients[0, cox.terms],
                Coefficients([cox]),
                gained={gain.name: gain.as_treated(sample) for gain in design.gains[arms[0]]},
                times=times,
                penalty="a ridge penalty" if cox.ridge else "",
            )

        nuisances.record(
            replace(record, method=method, how=how, gained=tuple(design.added)), solved
        )
        return cox

    def _places(self, outcomes: Sequence[Outcome]) -> np.ndarray:
        return np.array([self.follow_up.horizons.index(each.horizon) for each in outcomes])

    def _of(self, outcomes: Sequence[Outcome], column: Callable[[bool], Quantity]) -> Quantity:
        """The risk, or the time free of the event, from a column of the event or of its time."""
        risk = column(False)
        return _horizons(outcomes) * (1 - risk) + column(True) if outcomes[0].restricted else risk

    def mean(self, arm: int, *outcomes: Outcome) -> Quantity:
        """Each row's modelled outcome under `arm`, in a column for each of `outcomes`."""
        causes, everyone = self.causes(arm), np.arange(len(self.follow_up.time))

        def column(timed: bool) -> Quantity:
            if len(causes) == 1 and not timed:
                return 1 - np.exp(-causes[0].at(causes[0].baseline.index(_horizons(outcomes))))
            make = partial(Incidence, causes, everyone, self.follow_up.bins, timed)
            return self.bulky(("mean", arm, timed), make).at(self._places(outcomes))

        return self._of(outcomes, column)

    def completed(self, arm: int, *outcomes: Outcome) -> Quantity:
        """On the arm's rows, each outcome with censoring made up for.

        Its mean given the covariates is right if either this model or that for censoring is.
        """
        follow_up, parts = self.follow_up, self.memo(("losses", arm), lambda: self._losses(arm))
        happened = follow_up.event & (follow_up.time <= _horizons(outcomes))
        any_event = any(np.any(happened & rows) for rows, _, _ in parts)  # or else the risk is zero

        def column(timed: bool) -> Quantity:
            terms = []
            for rows, lost, at_exit in parts:
                terms.append(times((happened & rows) * (follow_up.time if timed else 1.0), at_exit))
                if lost is not None and any_event:
                    own = self.causes(arm), np.flatnonzero(rows), follow_up.bins, timed, lost
                    made = self.bulky((lost, timed), partial(Incidence, *own))
                    terms.append(made.at(self._places(outcomes)))
            return plus(terms)

        return self._of(outcomes, column)

    def _losses(self, arm: int) -> list[tuple[np.ndarray, Lost | None, Quantity]]:
        """For each source of the arm's outcomes: its rows, their censoring, and 1 / G at exit."""
        nuisances, follow_up, found = self.nuisances, self.follow_up, []
        for source in ANALYSES[self.analysis]:
            rows, lost = nuisances.prepared.sample.among((source,), (arm,)), None
            at_exit: Quantity = 1.0
            if (hazard := loss_hazard(nuisances, source, arm, follow_up)) is not None:
                index = exit_index(nuisances, hazard, rows, follow_up)
                at_exit = np.exp(clip(hazard.at(index * follow_up.ended), 0, 50))
                lost = Lost(hazard, follow_up.last_bin, follow_up.ended, at_exit)
            found.append((rows & follow_up.recorded, lost, at_exit))
        return found


def _horizons(outcomes: Sequence[Outcome]) -> np.ndarray:
    return np.array([[outcome.horizon] for outcome in outcomes], dtype=float)
