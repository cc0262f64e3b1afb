"""One weight serves every analysis and target:

    w_a = R [A = a] t / q_a       t = P(in the target | X)       q_a = P(R = 1, A = a | X)

R marks the rows that supply outcomes. Both t and q_a are sums over sources s of P(s | X) times a
propensity. Common factors are cancelled first, so an analysis fits no model that it does not need.
Under care as given, an arm's target is the rows that had it. In their own source, t is then q_a.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..fits.categorical import Chances
from ..inference.dual import Quantity, plus, times
from ..memo import Memo
from ..nuisance.censoring import uncensored
from ..nuisance.observation import unmissed
from ..nuisance.propensity import BOTH, Nuisances
from ..sample.outcome import Outcome
from ..sample.sample import COHORT, TRIAL
from ..sample.targets import ANALYSES, Target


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
        if self.target.is_overlap:
            chances = self.nuisances.treatment(self.sources, self.extra)
            return self.seen * chances.of[1 - self.arm]
        # Other rows' q_a may be zero. Their weight is zero whatever is added to it.
        return times(self.seen, self.belonging) / (self.chance + (1e-300 + ~self.rows))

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
