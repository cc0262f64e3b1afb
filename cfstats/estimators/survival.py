"""The columns of one arm for a time to event. The equations are those of any other outcome.

om           h is the risk from the Cox models of each cause
ipw          w is the weight at the start, times the row's share of the Aalen-Johansen curve
dr, tmle     w is the weight at the start, and f is completed for censoring
unadjusted   the arm's own Aalen-Johansen curve
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .. import marks
from ..errors import CfstatsError
from ..fits.followed import Followed
from ..inference.dual import Quantity, column_of, plus, times, value_of
from ..inference.inversions import FEW
from ..ledger import Note
from ..memo import Memo
from ..nuisance.censoring import (
    FOR_A_RISK,
    all_may_stay,
    censoring_design,
    check_followed,
    loss_by,
    loss_hazard,
    never_followed,
)
from ..sample.effective import rarer_events
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome
from ..sample.targets import source_name
from .arm import ArmColumns, ArmPiece
from .expectations import MEAN
from .following import follow, staying
from .weight import Weight

AT_ONCE = 700_000  # horizons times rows
NEARLY = 0.8  # of a variance
THIN = "few at risk"
UNSTABLE = 5.0  # a completed outcome this far outside its range can rule a standard error


def few_at_risk(outcome: Outcome, rows: np.ndarray, whom: str) -> str:
    """A warning if censoring leaves few of some rows at the horizon, and else nothing."""
    assert outcome.follow_up is not None and outcome.horizon is not None
    left = np.count_nonzero(rows & outcome.follow_up.at_risk(outcome.horizon))
    if not (0 < left < FEW and np.count_nonzero(rows & outcome.censored) > left):
        return ""
    return (
        f"At {marks.time(outcome.horizon)}, only {left} with {whom} remain at risk, so intervals "
        "from then on are rough."
    )


class SurvivalArm(ArmColumns):
    """What lasts from one horizon to the next is kept for the whole analysis."""

    @property
    def follow_up(self) -> FollowUp:
        assert self.cell.outcome.follow_up is not None
        return self.cell.outcome.follow_up

    @property
    def lasting(self) -> Memo:
        return self.nuisances.lasting(self.cell.analysis)

    @cached_property
    def weight(self) -> Weight:
        cell = self.cell
        return Weight.of(self.nuisances, self.lasting, cell, self.arm, cell.outcome.at_start)

    @cached_property
    def rows(self) -> np.ndarray:
        """Those of the arm's rows that count in the cell."""
        return self.weight.rows & (self.share > 0)

    @property
    def whom(self) -> str:
        return f"{self.nuisances.prepared.sample.arms.said(self.arm)}{self.cell.group.words}"

    @property
    def is_completed(self) -> bool:
        return len(self.cell.uses) == 2

    def followed(self, stabilized: tuple[int, ...] = ()) -> Followed:
        """The strategy's weighted counts over time, in this arm."""
        cell, adjusted = self.cell, bool(self.cell.uses)
        key = (self.follow_up, cell.target, cell.policy, cell.group, self.arm, adjusted, stabilized)

        def make() -> Followed:
            start = times(self.weight.value if adjusted else 1.0 * self.weight.rows, self.share)
            sources = self.weight.sources if adjusted else ()
            return follow(
                self.nuisances, self.follow_up, sources, self.arm, self.rows, start, stabilized
            )

        return self.lasting(key, make)

    @cached_property
    def _staying(self) -> Quantity:
        """The factor on a row's weight at the start that makes it the curve's."""
        rows, outcome = self.rows, self.cell.outcome
        if self.follow_up.entry is None and not np.any(rows & outcome.censored):
            return 1.0 * rows
        return staying(self.followed(), outcome, rows)

    @cached_property
    def w(self) -> Quantity:
        start = self.lasting(
            ("start", self.weight, self.cell.policy, self.cell.group),
            lambda: times(self.weight.value, self.share),
        )
        return start if self.is_completed else start * self._staying

    @cached_property
    def own(self) -> Quantity:
        return times(self._staying, self.share)

    @property
    def for_unseen(self) -> Quantity:
        return times(super().for_unseen, 1.0 if self.is_completed else self._staying)

    @property
    def y(self) -> Quantity:
        if not self.is_completed:
            return self.cell.outcome.values
        return self.memo(("completed", self.arm), lambda: self._completed(self.cell.outcome))

    @cached_property
    def f(self) -> Quantity:
        return self.function.of(self.y, self.arm) if self.is_completed else self.observed

    def _weighs(self) -> np.ndarray:
        weight, outcome = self.weight, self.cell.outcome
        if self.follow_up.entry is not None or self.cell.uses == ("weights",):
            return column_of(weight.value) * column_of(self._staying)
        lost = loss_by(self.nuisances, weight.sources, (self.arm,), outcome)
        return column_of(weight.value) * np.exp(np.minimum(column_of(lost), 50)) * outcome.seen

    @property
    def counted(self) -> np.ndarray:
        return super().counted if self.cell.uses else column_of(self._staying)

    @property
    def is_sparse(self) -> bool:
        outcome = self.cell.outcome
        return super().is_sparse or rarer_events(outcome, self.weight.rows & outcome.seen) < FEW

    def piece(self) -> ArmPiece:
        self.check_follow_up()
        return super().piece()

    def check_follow_up(self) -> None:
        """Refuse a horizon at which the arm's rows say nothing, and warn where they say little."""
        cell, sample, weight = self.cell, self.nuisances.prepared.sample, self.weight
        key = ("well followed", self.follow_up, weight, cell.policy, cell.group, cell.uses)
        if not self.stack.exact or self.lasting(key, self._is_well_followed):
            return
        rows, whom = self.rows, self.whom
        # Weights need each source to be followed. An outcome model can learn from either.
        for sources in (
            [(s,) for s in weight.sources] if "weights" in cell.uses else [weight.sources]
        ):
            where = source_name(sample, sources[0]) if len(sources) == 1 else "both sources"
            check_followed(
                self.nuisances, rows & sample.among(sources), cell.outcome, f"{whom} in {where}"
            )
        if self.follow_up.entry is not None:
            self._check_entries(rows, whom)
        self.check_staying("" if self.is_completed else FOR_A_RISK, self.follow_up.entry is None)
        if text := few_at_risk(cell.outcome, rows, whom):
            self._warn(text, (THIN, whom))

    def _is_well_followed(self) -> bool:
        """Whether the last horizon is so well followed that no horizon needs a check."""
        nuisances, follow_up, sources = self.nuisances, self.follow_up, self.weight.sources
        if follow_up.entry is not None or min(follow_up.horizons) <= 0 or not sources:
            return False
        left = self.rows & follow_up.at_risk(last := max(follow_up.horizons))
        if any(np.sum(left & nuisances.prepared.sample.among((s,))) < FEW for s in sources):
            return False
        return "weights" not in self.cell.uses or all(
            all_may_stay(loss_hazard(nuisances, source, self.arm, follow_up), last)
            for source in sources
            if censoring_design(nuisances, source, follow_up).has_terms
        )

    def check_staying(self, cure: str, warn: bool = False) -> None:
        """Weights cannot stand for people who are never followed."""
        sample, cell, whom = self.nuisances.prepared.sample, self.cell, self.whom
        for source in self.weight.sources if "weights" in cell.uses else ():
            if not censoring_design(self.nuisances, source, self.follow_up).has_terms:
                continue
            hazard = loss_hazard(self.nuisances, source, self.arm, self.follow_up)
            rows = self.rows & sample.among((source,))
            if (problem := never_followed(hazard, rows, cell.outcome, whom, cure)) and warn:
                text = f"{problem}, so ipw may be biased, and dr rests on its outcome model."
                self._warn(text, ("staying", whom))

    def _check_entries(self, rows: np.ndarray, whom: str) -> None:
        """A stretch with nobody at risk would pass for one with no hazard."""
        follow_up, horizon = self.follow_up, self.cell.outcome.horizon or 0
        assert follow_up.entry is not None
        if follow_up.origin:
            self.stack.ledger.step(
                f"With delayed entry, risks describe people who are free of events at "
                f"{marks.time(follow_up.origin)}, the first time at which every arm is well "
                "followed, and are counted from then."
            )
        if self.cell.uses != ("outcome",):
            self.stack.ledger.note(
                "A weighted or unadjusted curve takes, at each time, the hazard of those who have "
                "entered by then. Only om holds the covariates at those of all the entrants."
            )
        if self.cell.uses == ("outcome",) and self._explains(follow_up.whole.entry):
            text = (
                "The outcome formula's terms nearly give the time of entry, so om extrapolates "
                "each person's hazard to times at which nobody like them is followed. Remove "
                'such terms from that formula, or use estimator="ipw".'
            )
            self._warn(text, ("entry", ""))
        times = np.unique(follow_up.entry[rows & (follow_up.entry < horizon)])
        if not len(times := times[times > follow_up.origin]):
            return
        numbers = follow_up.numbers(rows, times)  # just before each entry, when they are fewest
        when, fewest = times[numbers.argmin()], numbers.min()
        cure = "To start later, raise every entry to a later time and drop those who leave by then."
        if not fewest:
            raise CfstatsError(
                f"Nobody with {whom} is at risk just before time {when:g}, so the risk from time "
                f"{follow_up.origin:g} to {horizon:g} is not known. {cure}"
            )
        if fewest < FEW / 2:
            text = (
                f"Just before {marks.time(when)}, only {fewest} with {whom} are at risk, so "
                f"later risks are rough. {cure}"
            )
            self._warn(text, ("early", whom))

    def _explains(self, values: np.ndarray | None) -> bool:
        assert values is not None
        centred = (values - values[self.follow_up.recorded].mean()) * self.follow_up.recorded
        terms = self.columns.models(self.cell).design.terms
        moments = terms.matrix.cross(centred[None])
        explained = np.vdot(moments, terms.solve(moments))
        return bool(explained > NEARLY * len(centred) * (centred @ centred))

    def _warn(self, text: str, topic: tuple[str, str]) -> None:
        analysis = self.cell.analysis
        self.stack.ledger.add(Note(text, warning=True, analysis=analysis, topic=(*topic, analysis)))

    def _completed(self, *outcomes: Outcome) -> Quantity:
        """With a warning if one row's tiny chance of staying uncensored rules an estimate."""
        y = self.columns.models(self.cell).hazards.completed(self.arm, *outcomes)
        for outcome, own in zip(outcomes, value_of(y), strict=True) if self.stack.exact else ():
            size = np.abs(own) / ((outcome.horizon or 1) if outcome.restricted else 1)
            if size.max() <= UNSTABLE:
                continue
            parts = np.square(size * column_of(self.weight.value))
            if size[parts.argmax()] > UNSTABLE and parts.max() > parts.sum() / 2:
                label = self.nuisances.prepared.sample.arms.said(self.arm)
                text = (
                    f"At {marks.time(outcome.horizon or 0)}, the estimate for {label} is unstable: "
                    f"one {marks.PERSON} with a tiny chance of staying uncensored gives most of "
                    "its error. Transform a "
                    "skewed covariate, give observed= fewer terms, or choose an earlier horizon."
                )
                self._warn(text, ("unstable", label))
        return y

    @property
    def is_routine(self) -> bool:
        """Whether its columns are the Cox models' own, which serve many horizons at one go."""
        cell = self.cell
        if cell.estimator not in ("om", "dr") or cell.tilt or self.function is not MEAN:
            return False
        if self.stack.sandwich is None or not (models := self.columns.models(cell)).by_hazards:
            return False
        self.check_follow_up()
        models.hazards.causes(self.arm)
        return not (self.is_completed and self.is_sparse)


class Horizons(SurvivalArm):
    """A routine arm at several horizons: h and f have a column for each."""

    def __init__(self, arm: SurvivalArm, outcomes: Sequence[Outcome]) -> None:
        super().__init__(arm.columns, arm.cell, MEAN, arm.arm, arm.share)
        self.outcomes = outcomes

    @property
    def modelled(self) -> Quantity:
        return self.columns.models(self.cell).hazards.mean(self.arm, *self.outcomes)

    @property
    def y(self) -> Quantity:
        return self._completed(*self.outcomes)


def along_curve(
    arms: Sequence[SurvivalArm], outcomes: Sequence[Outcome]
) -> dict[Outcome, Quantity]:
    """The mean of routine arms at each of some horizons, which is quicker than one by one."""
    first, found = arms[0], []
    step = max(AT_ONCE // len(first.follow_up.time), 1)
    for start in range(0, len(outcomes), step):
        pieces = [Horizons(arm, outcomes[start : start + step]).piece() for arm in arms]
        found += first.stack.ratios(plus(p.value for p in pieces), plus(p.mass for p in pieces))
    first.columns.models(first.cell).hazards.bulky.clear()
    return dict(zip(outcomes, found, strict=True))
