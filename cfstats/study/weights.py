"""One set of row weights and the groups that it should make alike, from weighting or matching."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import marks
from ..errors import check_option, check_switches
from ..estimators.cells import EVERYONE, Cell, Group
from ..estimators.expectations import MEAN
from ..estimators.grid import Grid
from ..estimators.positivity import check_positivity, check_weights
from ..estimators.weight import Weight, target_mass
from ..inference.dual import Quantity, column_of
from ..ledger import Ledger
from ..memo import Memo
from ..nuisance.propensity import BOTH, Nuisances
from ..sample.outcome import Outcome, find_horizon
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL
from ..sample.targets import ANALYSES, Target, is_single_arm


@dataclass(frozen=True, eq=False)
class Weighting:
    """What the diagnostics describe.

    Attributes
    ----------
    weights, mass : ndarray
        Each analysed row's weight, and its mass in the target. Both include sampling weights.
    members : dict
        A mask of the rows of each arm.
    how, words : str
        "weighting" or "matching", and a sentence that says which weights these are.
    """

    prepared: Prepared
    analysis: str
    target: Target
    weights: np.ndarray
    mass: np.ndarray
    members: dict[int, np.ndarray]
    how: str
    words: str
    ledger: Ledger
    exact: tuple[str, ...] = ()  # further columns whose balance is shown

    @property
    def described(self) -> np.ndarray:
        """A mask of the rows that are in an arm or in the target."""
        return np.any([self.mass > 0, *self.members.values()], axis=0)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """The weights of a mask of rows, summing to one."""
        weights = self.weights[rows]
        return weights / (weights.sum() or 1)


@dataclass(frozen=True, eq=False)
class Propensity:
    """One fitted probability, and the groups of rows among which it should overlap."""

    model: str
    words: str
    values: np.ndarray
    groups: dict[str, np.ndarray]


class BaselineWeight(Weight):
    """The weight before follow-up, when no outcome has yet been lost."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rows = self.members

    @property
    def seen(self) -> Quantity:
        return 1.0 * self.rows


def weigh(
    prepared: Prepared,
    analysis: str | None,
    target: str | None,
    horizon: float | None,
    observed: bool,
    stabilize: bool = False,
    group: Group = EVERYONE,
) -> Weighting:
    """The weights of one analysis. They are found even where an estimate would be refused.

    Entropy balancing is done within a `group`. Other weights are the same in every group.
    """
    check_switches(observed=observed, stabilize=stabilize)
    if analysis is not None:
        check_option("analysis", analysis, ANALYSES)
    grid = Grid.asked(prepared, analysis=analysis, target=target)
    prepared = grid.prepared
    sample, outcome = prepared.sample, find_outcome(prepared, horizon)
    allowed = [name for _, name in grid.allowed([[policy] for policy in grid.policies])]
    # The first analysis that has the most arms: observational, then transport, then joint.
    name = max(grid.analyses, key=allowed.count)
    chosen, nuisances = grid.target_of(name), Nuisances.plain(prepared)
    mass = column_of(target_mass(nuisances, chosen, name))
    weights, members = np.zeros(sample.count), {}
    for arm, policy in enumerate(grid.policies):
        if grid.obstacle(name, [policy]):
            continue
        cell, kind = (
            Cell(outcome, name, chosen, "ipw", policy, group),
            Weight if observed else BaselineWeight,
        )
        weight = kind.of(nuisances, Memo(nuisances.stack.ledger), cell, arm, outcome)
        share = sample.weights @ weight.rows / np.sum(sample.weights * mass) if stabilize else 1
        own = weight.value
        if observed and outcome.follow_up is not None:  # as in the Aalen-Johansen curve of ipw
            own = grid.columns(nuisances).arm(cell, MEAN, arm, 1.0).w
        weights += np.where(weight.rows, share * column_of(own), 0)
        members[arm] = weight.members
        check_positivity(weight, mass > 1e-7, refuse=False)
        check_weights(weight)
    notes = prepared.ledger | nuisances.stack.ledger
    if prepared.settings.learners and prepared.settings.repeats > 1:
        notes.note("Cross-fitted probabilities are those of the first repeat.")
    words = weights_words(prepared, name, chosen)
    if any((rows & ~outcome.seen).any() for rows in members.values()):
        lost = "missing outcomes"
        if outcome.horizon is not None:
            lost = f"outcomes that are unknown at {marks.time(outcome.horizon)}"
        words += f" They {'include' if observed else 'do not include'} the weights for {lost}."
        words += "" if observed else marks.advice(" For those, give observed=True.")
    if others := [repr(a) for a in grid.analyses if a != name and a in allowed]:
        words += marks.advice(f" For another analysis, give analysis={' or '.join(others)}.")
    weights, mass = weights * sample.weights, mass * sample.weights
    return Weighting(prepared, name, chosen, weights, mass, members, "weighting", words, notes)


def weights_words(prepared: Prepared, analysis: str, target: Target) -> str:
    """A sentence that says which weights these are."""
    whose = f" of the {analysis} analysis" if prepared.sample.sizes.all() else ""
    if analysis == "joint" and is_single_arm(prepared):
        whose = " of the single-arm trial and its external controls"
    settings = prepared.settings
    kind = "entropy-balancing " * settings.balances
    capped = ", and the largest were capped" * (settings.max_weight is not None)
    return f"The {kind}weights{whose} have {target.words} as their target{capped}."


def find_outcome(prepared: Prepared, horizon: float | None) -> Outcome:
    """The outcome at one of the study's horizons, by default the last."""
    return prepared.outcomes[find_horizon([o.horizon for o in prepared.outcomes], horizon)]


def propensities(weighting: Weighting) -> list[Propensity]:
    """The probabilities in the weights. Each row takes its own source's treatment model."""
    prepared, members = weighting.prepared, weighting.members
    sample, arms, nuisances = prepared.sample, prepared.sample.arms, Nuisances.plain(prepared)
    sources = ANALYSES[weighting.analysis]
    pooled = sources == BOTH and prepared.settings.joint_propensity == "pooled"
    chance = np.zeros((len(arms), sample.count))
    for group in [BOTH] if pooled else [(source,) for source in sources]:
        for arm, p in nuisances.treatment(group, weighting.analysis == "observational").of.items():
            chance[arm] += sample.among(group) * column_of(p)
    groups = {arms.label(arm): members[arm] for arm in sorted(members, reverse=True)}
    shown = list(members)[-1:] if len(members) < 3 else list(members)
    found = [
        Propensity(
            "treatment" if len(shown) == 1 else f"treatment:{arms.levels[arm]}",
            f"Probability of {arms.label(arm)}",
            chance[arm],
            {arms.label(arm): members[arm]} | groups,
        )
        for arm in shown
    ]
    if len({*sources, *weighting.target.sources}) == 2:
        outside = "External controls" if is_single_arm(prepared) else "Observational study"
        by_source = {"Trial": sample.source == TRIAL, outside: sample.source == COHORT}
        in_trial = column_of(nuisances.trial().of[1])
        if is_single_arm(prepared) and len(members) == 2:  # the source decides the treatment
            found.clear()
        found.append(Propensity("trial", "Probability of being in the trial", in_trial, by_source))
    return found
