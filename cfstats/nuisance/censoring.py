"""G, the chance of staying uncensored: in each source, a Cox model with a baseline for each arm.

It is fitted once, on follow-up to the last horizon. At a tie, events leave the risk set first.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from .. import marks
from ..errors import CfstatsError, series
from ..fits.cox import Coefficients, Cox, Hazard
from ..fits.record import Solved, Times, record_of
from ..fits.risk_sets import RiskSets
from ..inference.dual import Quantity, clip, plus
from ..inference.linear.matrix import Matrix
from ..inference.links import LOGIT
from ..inference.sums import rank
from ..ledger import FitRecord
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome
from ..sample.targets import in_sources, source_name
from .observation import arm_sets, beyond_terms, by_arm, note_model, predictors
from .propensity import Nuisances

CERTAIN = 1e6  # times the median hazard
MANY = 0.05  # of an arm
FOR_A_RISK = 'Choose an earlier horizon, or use TreatmentEffect with estimator="om" or "dr".'
FOR_A_HAZARD = (
    "To compare those who are followed at each time, give observed= the terms without the one "
    "that decides it, such as the date of recruitment."
)
HOPELESS = 0.01  # of the mean chance of staying uncensored


class CensoringDesign:
    """The risk sets of each arm that has a censored row, and the arms that share coefficients."""

    def __init__(self, nuisances: Nuisances, source: int, follow_up: FollowUp) -> None:
        prepared, used = nuisances.prepared, predictors(nuisances, source)
        inside, arm = prepared.sample.among((source,)), prepared.sample.arm
        lost = {k: losses(follow_up, inside & (arm == k)) for k in range(len(prepared.sample.arms))}
        self.cases = {k: count for k, own in lost.items() if (count := int(own.sum()))}
        self.lost = np.any(list(lost.values()), axis=0)
        self.sets = arm_sets(prepared, self.cases, used.slopes) if self.cases else []
        self._rows = {k: inside & (arm == k) for k in self.cases}
        self._follow_up, count = follow_up, sum(self.cases.values())
        size = 0
        if used.slopes and count > used.slopes * len(self.sets):  # enough for any terms that vary
            mixed = used.design.predict(np.sin(1.0 + np.arange(used.design.size) ** 2)[None])[0]
            size = any(np.ptp(mixed[sets.rows]) > 1e-6 for sets in self.strata.values())
        elif used.slopes:
            size = sum(self._rank(used.design, members) for members in self.sets)
        self.too_few = bool(size) and count <= size
        self.has_terms = bool(size) and not self.too_few

    def _rank(self, design: Matrix, members: list[int]) -> int:
        """The count of terms that vary within these arms."""
        each = [self.strata[k].rows for k in members]
        arms = np.eye(len(each)).repeat([len(rows) for rows in each], axis=1)
        return rank(Matrix(*design.on(np.concatenate(each)).parts, arms)) - len(each)

    @cached_property
    def strata(self) -> dict[int, RiskSets]:
        return {arm: risk_of_loss(self._follow_up, rows) for arm, rows in self._rows.items()}


def losses(follow_up: FollowUp, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that are censored while others stay. The close of follow-up is no loss."""
    return rows & follow_up.censored & (follow_up.time < np.max(follow_up.time * rows))


def risk_of_loss(follow_up: FollowUp, rows: np.ndarray) -> RiskSets:
    positions = np.flatnonzero(rows & follow_up.recorded)
    return RiskSets(positions, follow_up.ranks, losses(follow_up, rows), follow_up.entry, last=True)


def censoring_design(nuisances: Nuisances, source: int, follow_up: FollowUp) -> CensoringDesign:
    used = predictors(nuisances, source)
    keep = nuisances.conditions.designs if used.gained else nuisances.prepared.remember
    key = ("censoring design", source, follow_up.span, used.mark)
    return keep(key, lambda: CensoringDesign(nuisances, source, follow_up))


def censoring_used(nuisances: Nuisances, source: int, follow_up: FollowUp) -> CensoringDesign:
    """The design, with a record and notes of the model that it gives."""
    design, used = censoring_design(nuisances, source, follow_up), predictors(nuisances, source)
    sample, ledger = nuisances.prepared.sample, nuisances.stack.ledger
    record = FitRecord("censoring", "the reverse Kaplan-Meier curve of each arm", "", "")
    if design.has_terms:
        note_model(nuisances, source, "censoring model", design.sets, design.cases)
        terms = record_of("censoring", LOGIT, "", used.terms.formula).terms
        how = series(filter(None, ["stratified by arm", by_arm(design.sets)]))
        record = FitRecord("censoring", "a Cox model for censoring", "", terms, how=how)
    elif design.too_few:
        ledger.warn(
            f"Too few {marks.PEOPLE} of {source_name(sample, source)} are censored before "
            f"{marks.time(follow_up.end)} to fit the censoring model's terms, so its weights there "
            "are the reverse Kaplan-Meier curve of each arm."
        )
    if design.cases:
        nuisances.record(replace(record, rows=in_sources(sample, (source,))))
    return design


def _model(nuisances: Nuisances, source: int, arm: int, follow_up: FollowUp) -> Cox:
    design, used = censoring_design(nuisances, source, follow_up), predictors(nuisances, source)
    (members,) = (members for members in design.sets if arm in members)
    key = ("censoring", source, *members, follow_up.span, used.mark)

    def fit() -> Cox:
        first = int(used.terms.design.has_intercept) if design.has_terms else used.design.size
        strata = {k: design.strata[k] for k in members}
        make = cache(
            partial(Cox, nuisances.stack, used.design, first, strata, key=key, product_limit=True)
        )
        # A column may decide the censoring, as the date of recruitment does if a study has one end.
        fails = nuisances.stack.keep(
            ("ridge", *key), lambda: not make(ridge=0.0).solution.converged[0]
        )
        if (cox := make(ridge=fails * max(sum(design.cases[k] for k in members) / 100, 1))).ridge:
            nuisances.stack.ledger.step(
                "The censoring model has a ridge penalty, since its terms separate the censored."
            )
        nuisances.stack.refuse(
            ~cox.solution.converged,
            "The censoring model did not converge. Give it fewer terms with observed=, "
            'or none with observed="~ 1".',
        )
        return cox

    return nuisances.memo(key, fit)


def loss_hazard(nuisances: Nuisances, source: int, arm: int, follow_up: FollowUp) -> Hazard | None:
    """The hazard of censoring in a source's arm, or None if nobody there is censored."""
    used = predictors(nuisances, source)

    def make() -> Hazard | None:
        if arm not in censoring_used(nuisances, source, follow_up).cases:
            return None
        return _model(nuisances, source, arm, follow_up).hazard(used.design, arm)

    return nuisances.memo(("loss", source, arm, follow_up.span, used.mark), make)


def exit_index(
    nuisances: Nuisances, hazard: Hazard, rows: np.ndarray, follow_up: FollowUp
) -> np.ndarray:
    """The place in a baseline just before each of `rows` leaves, and zero for other rows."""

    def make() -> np.ndarray:
        ranks = follow_up.ranks
        return ranks.among(hazard.baseline.times, before=True)[ranks.codes * rows] * rows

    return nuisances.memo(("exit", hazard), make)


def uncensored(
    nuisances: Nuisances, sources: tuple[int, ...], arms: tuple[int, ...], outcome: Outcome
) -> Quantity:
    """1 / G on the rows of these sources and arms whose outcome is seen, and 1 on the others."""
    if outcome.follow_up is None:
        return 1.0
    sample = nuisances.prepared.sample
    for source, arm in itertools.product(sources, arms):
        whom = f"{sample.arms.label(arm)} in {source_name(sample, source)}"
        check_followed(nuisances, sample.among((source,), (arm,)), outcome, whom)
    lost = loss_by(nuisances, sources, arms, outcome)
    return 1.0 if isinstance(lost, float) else np.exp(clip(lost, 0, 50))


def loss_by(
    nuisances: Nuisances, sources: tuple[int, ...], arms: tuple[int, ...], outcome: Outcome
) -> Quantity:
    """-log G, on the same rows."""
    sample, follow_up, logs = nuisances.prepared.sample, outcome.follow_up, []
    assert follow_up is not None and outcome.horizon is not None
    for source, arm in itertools.product(sources, arms):
        if (hazard := loss_hazard(nuisances, source, arm, follow_up)) is not None:
            exits = exit_index(nuisances, hazard, sample.among((source,), (arm,)), follow_up)
            last = hazard.baseline.index(outcome.horizon, before=True)
            logs.append(hazard.at(np.minimum(exits, last) * outcome.seen))
    return plus(logs) if logs else 0.0


def _level(hazard: Hazard, horizon: float) -> float:
    return hazard.baseline.cumulative[0, hazard.baseline.index(horizon, before=True)]


def all_may_stay(hazard: Hazard | None, horizon: float) -> bool:
    """Whether every row has a fair chance of staying uncensored."""
    return hazard is None or hazard.risk.max() * _level(hazard, horizon) < -np.log(HOPELESS)


def never_followed(
    hazard: Hazard | None, rows: np.ndarray, outcome: Outcome, whom: str, cure: str
) -> str:
    """Positivity for censoring: a sentence, if many `rows` have far less chance than most to stay.

    With a `cure`, it is a refusal where the terms say for certain when some rows are censored.
    """
    if hazard is None or not hazard.baseline.cox.stack.exact or not rows.any():
        return ""
    if all_may_stay(hazard, outcome.horizon or 0):
        return ""
    risk = hazard.risk[0, rows]
    staying = np.exp(-risk * _level(hazard, outcome.horizon or 0))
    if (share := np.mean(staying < HOPELESS * staying.mean())) < MANY:
        return ""
    problem = (
        f"By the censoring model, {share:.0%} of the rows with {whom} have almost no chance of "
        f"being followed to time {outcome.horizon:g}, as when late recruits share one closing "
        "date. No weight can stand for them"
    )
    if cure and (hazard.baseline.cox.ridge or risk.max() > CERTAIN * np.median(risk)):
        raise CfstatsError(f"{problem}. {cure}")
    return problem


def check_followed(nuisances: Nuisances, rows: np.ndarray, outcome: Outcome, whom: str) -> None:
    """Refuse a horizon by which the last of some rows has been censored, or none has entered."""
    follow_up, horizon = outcome.follow_up, outcome.horizon
    assert follow_up is not None and horizon is not None
    if not nuisances.stack.exact or not (rows := rows & follow_up.recorded).any():
        return
    if horizon > follow_up.origin and np.any(rows & follow_up.at_risk(horizon)):
        return
    last = follow_up.time[rows].max()
    if last >= horizon:
        raise CfstatsError(
            f"At horizon={horizon:g}, nobody with {whom} is followed. Choose a later horizon."
        )
    if not follow_up.ended[rows & (follow_up.time == last)].all():
        raise CfstatsError(
            f"horizon={horizon:g} is beyond the follow-up of everyone with {whom}, which ends at "
            f"{last:g}. Choose an earlier horizon."
        )


def solved_censoring(nuisances: Nuisances, source: int, follow_up: FollowUp) -> Solved:
    """A source's models for all its arms, as one."""
    design, used = censoring_design(nuisances, source, follow_up), predictors(nuisances, source)
    sample, models = (
        nuisances.prepared.sample,
        [_model(nuisances, source, m[0], follow_up) for m in design.sets],
    )
    rows = (
        np.bincount(
            np.concatenate([s.rows for s in design.strata.values()]), minlength=sample.count
        )
        > 0
    )
    x = used.design.take(np.flatnonzero(rows))[models[0].terms]
    x = np.vstack([x * np.isin(sample.arm[rows], members) for members in design.sets])
    return Solved(
        "censored",
        1 * design.lost,
        rows,
        used.terms,
        x,
        np.concatenate([cox.solution.coefficients[0, cox.terms] for cox in models]),
        Coefficients(models),
        penalty="a ridge penalty" if any(cox.ridge for cox in models) else "",
        gained=beyond_terms(nuisances, source, [], design.sets),
        times=Times(
            "time to censoring",
            np.where(design.lost, follow_up.time, np.nextafter(follow_up.time, 0)),
            follow_up.entry,
            sample.arm,
            any(cox.efron for cox in models),
            "is a study's model of censoring, and not of the outcome",
        ),
    )
