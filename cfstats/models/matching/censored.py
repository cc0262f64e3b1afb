"""A time to event, among the matched rows.

Risks come from the Aalen-Johansen curve, and the hazard ratio from a Cox model on the arm. A row's
weight is its matching weight w over its chance of being uncensored, whose model is fitted on all
the study's rows. With d a matched row's influence on one estimate, and N the count of sets,

    its pseudo-value is N d / w

To first order the estimate is the sum of the arms' matched means of those. So the correction for
bias and the errors are those of a continuous outcome. An unmatched row has an influence only
through the model for censoring, and is a unit by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ... import marks
from ...errors import CfstatsError
from ...estimators.cells import Cell, Estimand
from ...estimators.following import follow, staying
from ...estimators.hazard_ratio import RelativeHazards
from ...estimators.measures import measured
from ...estimators.survival import THIN, few_at_risk
from ...fits.followed import Followed
from ...inference.dual import Quantity, column_of, value_of
from ...inference.influence import Sandwich, Units, influence_of, size_of
from ...inference.links import IDENTITY
from ...inference.run import Found, Options
from ...inference.stack import Stack
from ...ledger import Ledger, Note
from ...memo import Memo
from ...nuisance.censoring import (
    FOR_A_HAZARD,
    FOR_A_RISK,
    censoring_used,
    check_followed,
    loss_hazard,
    never_followed,
)
from ...nuisance.propensity import Nuisances
from ...sample.effective import effective_size
from ...sample.follow_up import FollowUp
from ...sample.outcome import Outcome
from ...sample.targets import ANALYSES, in_sources
from .estimation import ArmMeans, with_errors

if TYPE_CHECKING:
    from .model import Matching


def linear(outcome: Outcome, values: np.ndarray) -> Outcome:
    """Pseudo-values, as a continuous outcome."""
    return Outcome(outcome.name, values, outcome.recorded, outcome.recorded, IDENTITY, False)


class MatchedCohort:
    """The matched rows over time. Each estimate carries every row's influence on it."""

    def __init__(self, model: Matching) -> None:
        prepared, self.model, self.weights = model.prepared, model, model.matches.weights
        sandwich = Sandwich(Units(prepared.sample.count), 1.0, 0.0)
        self.stack = Stack(prepared.sample.weights[None], sandwich, shared=prepared.cache)
        self.nuisances, self.memo = Nuisances(prepared, self.stack), Memo(self.stack.ledger)
        self.rows = [members & (self.weights > 0) for members in model.members]

    def sources(self, arm: int) -> dict[int, np.ndarray]:
        """An arm's matched rows in each source that has any."""
        source = self.model.prepared.sample.source
        found = {s: self.rows[arm] & (source == s) for s in ANALYSES[self.model.analysis]}
        return {s: rows for s, rows in found.items() if rows.any()}

    def followed(self, follow_up: FollowUp, arm: int, stabilized: tuple[int, ...] = ()) -> Followed:
        rows, sources = self.rows[arm], tuple(self.sources(arm))
        make = partial(
            follow, self.nuisances, follow_up, sources, arm, rows, self.weights * rows, stabilized
        )
        return self.memo((follow_up, arm, stabilized), make)

    @cached_property
    def bystanders(self) -> np.ndarray:
        """The unmatched rows that move the estimates, through the model for censoring."""
        follow_up, sources = self.model.prepared.outcomes[0].follow_up, [*map(self.sources, (0, 1))]
        assert follow_up is not None
        used = [censoring_used(self.nuisances, s, follow_up) for own in sources for s in own]
        weighted = len(used) > len(sources) or any(design.has_terms for design in used)
        return np.any(self.model.members, axis=0) & (self.weights == 0) & weighted

    def check(self, cell: Cell) -> None:
        """Refuse a horizon beyond the follow-up of a matched arm, and warn if few remain."""
        sample, (arm,) = self.model.prepared.sample, cell.policy.chances
        whom = f"{sample.arms.said(arm)} among the matched {marks.PEOPLE}"
        for source, rows in (sources := self.sources(arm)).items():
            where = f" {in_sources(sample, (source,))}" if len(sources) > 1 else ""
            check_followed(self.nuisances, rows, cell.outcome, whom + where)
        if text := few_at_risk(cell.outcome, self.rows[arm], whom):
            self.stack.ledger.add(Note(text, warning=True, topic=(THIN, whom)))

    def check_staying(self, outcome: Outcome, arm: int, cure: str) -> None:
        assert outcome.follow_up is not None
        whom = self.model.prepared.sample.arms.said(arm)
        for source, rows in self.sources(arm).items():
            hazard = loss_hazard(self.nuisances, source, arm, outcome.follow_up)
            if (
                problem := never_followed(hazard, rows, outcome, whom, cure)
            ) and cure == FOR_A_RISK:
                text = f"{problem}, so the risks may be biased."
                self.stack.ledger.add(Note(text, warning=True, topic=("staying", whom)))

    def mean(self, cell: Cell, of: str) -> Quantity:
        """An arm's risk or restricted mean, its relative hazard, or the trend in that."""
        outcome, follow_up, (arm,) = cell.outcome, cell.outcome.follow_up, cell.policy.chances
        assert follow_up is not None
        if of in ("hazard", "trend"):
            self.check_staying(outcome, arm, FOR_A_HAZARD)
            policies = self.model.policies
            groups = {p: [self.followed(follow_up, a, (a,))] for a, p in enumerate(policies)}
            make = partial(RelativeHazards, self.stack, replace(cell, policy=policies[0]), groups)
            hazards = self.memo(follow_up, make)
            return (hazards.rate if of == "hazard" else hazards.trend)(cell.policy)
        self.check(cell)
        self.check_staying(outcome, arm, FOR_A_RISK)
        w = self.weights * staying(self.followed(follow_up, arm), outcome, self.rows[arm])
        size = partial(effective_size, self.model.prepared, outcome, column_of(w))
        return self.stack.sized(self.stack.ratio(w * outcome.values, w), size)


class PseudoMeans(ArmMeans):
    """The arms' means of one estimate's pseudo-values.

    Estimates at different times need a covariance. So their units are the same, and each deviation
    is linear in the pseudo-values.
    """

    def __init__(self, cohort: MatchedCohort, options: Options, influence: np.ndarray) -> None:
        model, matched = cohort.model, cohort.weights > 0
        self.cohort, self.outside = cohort, influence * cohort.bystanders
        y = len(model.matches.focal) * influence / np.where(matched, cohort.weights, np.inf)
        super().__init__(model, options, y, model.adjusting(linear(model.prepared.outcomes[0], y)))
        self.correction = float(self.means.sum() - influence @ matched)

    def _repeats(self, repeated: np.ndarray) -> np.ndarray:
        """From each row's gap to the matched rows of its arm on either side in the propensity."""
        gaps = np.zeros(len(repeated))
        for rows in map(self.model.space.sort, self.cohort.rows):
            if len(rows) > 1:
                y = np.pad((self.residuals + self.shared)[rows], 1, mode="reflect")
                spread = np.r_[2, np.full(len(rows) - 2, 1.5), 2]
                gaps[rows] = (y[1:-1] - (y[:-2] + y[2:]) / 2) / np.sqrt(spread)
        return np.sqrt(repeated) * gaps

    def _counted(self, moving: np.ndarray) -> np.ndarray:
        if self.model.prepared.sample.units.cluster is not None:
            return np.flatnonzero((self.cohort.weights > 0) | self.cohort.bystanders)
        return np.flatnonzero((self.matches.uses > 0) & self.model.replace | self.cohort.bystanders)

    def deviations(self) -> np.ndarray:
        """Each unit's influence on the estimate."""
        cluster, rows = self.model.prepared.sample.units.cluster, self._counted(self.outside)
        outside = self.outside[rows]
        if cluster is not None:
            outside = np.bincount(np.unique(cluster[rows], return_inverse=True)[1], outside)
        found = self.influence().sum(axis=0)
        found[len(found) - len(outside) :] += outside
        return found


def over_time(model: Matching, options: Options) -> Found:
    """The estimates of the model's rows."""
    return measured(model.rows, model.fitted, partial(_means, model, options), lambda _: True)


def _means(model: Matching, options: Options, means: list[Estimand[str]]) -> Found:
    cohort, deviations, (values, sizes) = MatchedCohort(model), [], np.empty((2, len(means)))
    for i, row in enumerate(means):
        (cell,), of = row.cells, row.what
        mean = cohort.mean(cell, of)
        pseudo = PseudoMeans(cohort, options, influence_of(mean, len(cohort.weights)))
        value, own = float(np.ravel(value_of(mean))[0]), pseudo.deviations()
        if of == "hazard" and value > 0:  # on the log scale
            factor = np.exp(pseudo.correction / value)
            value, own = value * factor, own * factor
        elif of != "hazard":
            value += pseudo.correction
        values[i] = (
            value if of in ("hazard", "trend") else np.clip(value, *cell.outcome.scale.bounds)
        )
        sizes[i] = size_of(mean)
        deviations.append(own)
    return with_errors(model, options, values, np.array(deviations), sizes), cohort.stack.ledger


def estimable(model: Matching) -> tuple[list[Estimand[str]], Ledger]:
    """The rows at the times to which the matched rows are followed, and what to say of that."""
    cohort, rows, ledger = MatchedCohort(model), list(model.rows), Ledger()
    timed = [row for row in rows if row.what != "hazard_ratio"]
    if len(timed) < len(rows):
        text = (
            "The hazard ratio came from a Cox model on the arm alone, weighted by the matching "
            "(Cox 1972), with Efron's ties. Any weights for censoring were stabilized."
        )
        ledger.add(Note(text, "step", topic=("hazard ratio",)))
    if timed and model.prepared.settings.horizon is None:
        return list(_when_well_followed(cohort, rows, ledger)), ledger
    refused: dict[float | None, CfstatsError] = {}
    for cell in (cell for row in timed for cell in row.cells):
        try:
            cohort.check(cell)
        except CfstatsError as error:
            refused.setdefault(cell.outcome.horizon, error)
    if len(refused) == len(model.prepared.outcomes):
        raise next(iter(refused.values()))
    for horizon, reason in refused.items():
        ledger.warn(f"Estimates at {marks.time(horizon or 0)} are left out. {reason}")
    lost = {id(row) for row in timed if row.cells[0].outcome.horizon in refused}
    return [row for row in rows if id(row) not in lost], ledger


def _when_well_followed(
    cohort: MatchedCohort, rows: Sequence[Estimand[str]], ledger: Ledger
) -> Iterator[Estimand[str]]:
    """The rows, with risks at the last time at which the matched arms are well followed."""
    outcome = cohort.model.prepared.outcomes[0]
    assert outcome.follow_up is not None
    groups = (own for arm in (0, 1) for own in cohort.sources(arm).values())
    time = min(outcome.follow_up.well_followed(groups)[1], outcome.follow_up.end)
    text = (
        f"{marks.NO_HORIZON} was given, so risks are by {marks.time(time)}, the last time at which "
        "both matched arms are well followed."
    )
    ledger.add(Note(text, topic=("horizon",)))
    (then,) = outcome.at([time])
    for row in rows:
        moved = tuple(replace(cell, outcome=then) for cell in row.cells)
        yield row if row.what == "hazard_ratio" else replace(row, cells=moved)
