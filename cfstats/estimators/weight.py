"""One weight serves every analysis and target:

    w_a = R [A = a] t / q_a       t = P(in the target | X)       q_a = P(R = 1, A = a | X)

R marks the rows that supply outcomes. Both t and q_a are sums over sources s of P(s | X) times a
propensity. Common factors are cancelled first, so an analysis fits no model that it does not need.
Under care as given, an arm's target is the rows that had it. In their own source, t is then q_a.

With weighting="entropy", t / q_a is found by balancing instead. max_weight= caps t / q_a, before
any weight for a missing or censored outcome.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import marks
from ..errors import plural
from ..fits.capping import capped
from ..fits.categorical import Chances
from ..inference.dual import Quantity, plus, times
from ..ledger import Note
from ..memo import Memo
from ..nuisance.censoring import uncensored
from ..nuisance.entropy import Stratum, entropy_weight
from ..nuisance.observation import unmissed
from ..nuisance.propensity import BOTH, Nuisances
from ..sample.outcome import Outcome
from ..sample.sample import COHORT, TRIAL
from ..sample.targets import ANALYSES, Target, in_analysis
from .cells import Cell

WHOLE = Stratum()
MOST_CAPPED = 0.2  # of an arm's weights


def target_mass(nuisances: Nuisances, target: Target, analysis: str) -> Quantity:
    """T: each row's mass in the target."""
    sample = nuisances.prepared.sample

    def make() -> Quantity:
        if target.is_published:
            return nuisances.published_mass()
        mass = 1.0 * sample.among(target.sources, target.arms)
        if target.is_overlap:
            chances = nuisances.treatment(target.sources, analysis == "observational").of
            return mass * chances[0] * chances[1]
        return mass

    return nuisances.memo(("mass", target), make)


@dataclass(eq=False)
class Weight:
    """The weight of one arm, and its parts."""

    nuisances: Nuisances
    analysis: str
    target: Target
    arm: int
    outcome: Outcome
    part: Stratum = WHOLE

    @classmethod
    def of(
        cls, nuisances: Nuisances, store: Memo, cell: Cell, arm: int, outcome: Outcome
    ) -> Weight:
        """That of one arm of a cell. Balancing is done within its subgroup, and its rule."""
        policy, group, part = cell.policy, cell.group, WHOLE
        target = policy.stood_for(cell.target, arm)
        if nuisances.prepared.settings.balances:
            chance = policy.chances.get(arm, 1.0)
            is_rule = bool(np.ndim(chance)) and not policy.as_given
            if is_rule:
                words = (
                    f"{group.words}, among those whom {marks.strategy(policy.label)} would give it,"
                )
                part = Stratum((group, policy), times(chance, group.indicator), words)
            elif np.ndim(group.indicator):
                part = Stratum(group, group.indicator, group.words)
        return store(
            ("weight", target, arm, part.key),
            lambda: cls(nuisances, cell.analysis, target, arm, outcome, part),
        )

    def __post_init__(self) -> None:
        prepared = self.nuisances.prepared
        self.sources = tuple(s for s in ANALYSES[self.analysis] if prepared.recorded[s, self.arm])
        self.members = prepared.sample.among(self.sources, (self.arm,))
        self.rows = self.members & self.outcome.seen
        self.memo = Memo(self.nuisances.stack.ledger)
        self.extra = self.analysis == "observational"
        self.one_source = len({*self.sources, *self.target.sources}) == 1
        self.is_target = self.sources == self.target.sources and self.target.arms == (self.arm,)
        self.pooled = self.sources == BOTH and prepared.settings.joint_propensity == "pooled"

    def _share(self, source: int) -> Quantity:
        return 1.0 if self.one_source else self.nuisances.trial().of[source]

    def propensities(self) -> dict[tuple[int, ...], Chances]:
        """The treatment models in q_a, by the sources that each is fitted on."""
        groups = [BOTH] if self.pooled else [(source,) for source in self.sources]
        return {sources: self.nuisances.treatment(sources, self.extra) for sources in groups}

    @property
    def chance(self) -> Quantity:
        """q_a."""
        if self.is_target:
            return 1.0
        return plus(
            times(1.0 if self.pooled else self._share(sources[0]), chances.of[self.arm])
            for sources, chances in self.propensities().items()
        )

    @property
    def belonging(self) -> Quantity:
        """t."""
        target = self.target
        if self.is_target or (target.sources == BOTH and target.arms is None):
            return 1.0
        if target.is_overlap or target.is_published:
            return target_mass(self.nuisances, target, self.analysis)
        return plus(map(self._belonging_to, target.sources))

    def _belonging_to(self, source: int) -> Quantity:
        """One source's part of t."""
        share, arms = self._share(source), self.target.arms
        if arms is None:
            return share
        chances = self.nuisances.treatment((source,), self.extra and source == COHORT)
        return times(share, plus(chances.of[arm] for arm in arms if arm in chances.of))

    @property
    def seen(self) -> Quantity:
        """R [A = a], times observed / P(observed) where outcomes are missing or censored."""
        followed = uncensored(self.nuisances, self.sources, (self.arm,), self.outcome)
        return times(1.0 * self.rows, followed, unmissed(self.nuisances, self.sources, self.rows))

    @property
    def value(self) -> Quantity:
        """w_a."""
        return self.memo("value", self._value)

    def _value(self) -> Quantity:
        if self.is_target and self.target.is_overlap:
            return self.seen * target_mass(self.nuisances, self.target, self.analysis)
        if self.is_target:
            return self.seen
        return self.seen * self._within_cap(self._uncapped())

    def _uncapped(self) -> Quantity:
        """t / q_a on the arm's rows."""
        nuisances = self.nuisances
        if nuisances.prepared.settings.balances:
            mass = target_mass(nuisances, self.target, self.analysis)
            return entropy_weight(
                nuisances, self.sources, self.arm, self.target, mass, self.extra, self.part
            )
        if self.target.is_overlap:
            return nuisances.treatment(self.sources, self.extra).of[1 - self.arm]
        # Other rows' q_a may be zero. Their weight is zero whatever is added to it.
        return self.belonging / (self.chance + (1e-300 + ~self.members))

    def _within_cap(self, weight: Quantity) -> Quantity:
        prepared, stack = self.nuisances.prepared, self.nuisances.stack
        if (cap := prepared.settings.max_weight) is None:
            return weight
        sample, rows = prepared.sample, self.members & (self.part.share > 0)
        weight = weight * (1.0 * rows)
        level = cap.level(stack, weight, rows)
        if stack.exact:
            count, at = cap.told(weight, level, rows)
            arm = sample.arms.said(self.arm)
            where = in_analysis(sample, self.analysis)
            text = (
                f"For {arm}{self.part.words.rstrip(',')}{where}, {count:,} of "
                f"{plural(int(rows.sum()), 'weight')} {'was' if count == 1 else 'were'} capped at "
                f"{at}."
            )
            stack.ledger.add(Note(text, "step", analysis=self.analysis, is_tally=True))
            if count > MOST_CAPPED * rows.sum() and not cap.is_percentile:
                text = (
                    f"Over {MOST_CAPPED:.0%} of the weights for {arm}{where} were capped, "
                    "which undoes much of the adjustment."
                )
                text += marks.advice(' They are not stabilized. Raise max_weight=, or give "99%".')
                stack.ledger.add(Note(text, warning=True, analysis=self.analysis))
        return capped(weight, level)

    @property
    def unseen(self) -> Quantity:
        """The rows whose outcome under this arm rests on an untestable assumption.

        Those are the rows of the other arms, except that randomization covers the whole trial
        when it alone supplies the arm's outcomes.
        """
        if self.sources != (TRIAL,):
            return 1.0 - self.members
        cohort = self.nuisances.prepared.sample.among((COHORT,))
        return 1.0 if self.target.is_published else 1.0 * cohort

    @property
    def for_unseen(self) -> Quantity:
        """The part of w_a that stands for the target's `unseen` rows."""
        if self.sources != (TRIAL,):
            return self.value - self.seen * target_mass(self.nuisances, self.target, self.analysis)
        if self.target.sources == BOTH:
            return self.value * self._belonging_to(COHORT) / (self.belonging + 1e-300)
        return self.value * float(COHORT in self.target.sources or self.target.is_published)
