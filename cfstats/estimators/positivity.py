"""Checks that every target row has a chance of each arm, and that no few rows decide a result."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import marks
from ..errors import CfstatsError, series
from ..fits.terms import Terms, describe
from ..inference.dual import column_of
from ..ledger import Note
from ..nuisance.observation import observed_terms, recording_model
from ..sample.effective import kish_size
from ..sample.sample import SOURCE_NAMES
from ..sample.targets import analysis_name, in_analysis
from .weight import Weight, target_mass

LEAST_EFFECTIVE = 0.1  # of the arm's rows
LARGEST_SHARE = 0.1  # of the total weight
REMOTE = 50  # times the mean weight: such a row is barely represented in the arm
NO_CHANCE = 0.02  # and it is unlikely to be seen there
MANY_CODES = 20
MOST_REMOTE = 0.02  # of the target
MISSED = 50  # members that the arm would have in a part of the target where it has none


# For an analysis, the names of the targets for which it has an answer.
Answerable = Callable[[str], list[str]]


def positivity_cure(weight: Weight, answerable: Answerable | None) -> str:
    """A sentence of cures. Another target is proposed only once it has worked."""
    prepared, analysis = weight.nuisances.prepared, weight.analysis
    cures = ["Leave those rows out", "merge or drop the term in every formula"]
    if prepared.settings.learners:
        cures.append("smooth the learner")
    elif any(len(f.factors) >= MANY_CODES for f in prepared.settings.formulas.values()):
        cures.append('give learners="lasso" if the terms are many rare codes')
    if answerable and (found := answerable(analysis)):
        where = f'analysis="{analysis}" with ' if prepared.sample.sizes.all() else ""
        choices = series((f'target="{name}"' for name in found), "or")
        cures.append(f"ask about a population without them: {where}{choices}")
    return f"{', '.join(cures[:-1])}, or {cures[-1]}."


def check_positivity(
    weight: Weight, needed: np.ndarray, refuse: bool, answerable: Answerable | None = None
) -> None:
    """Refuse, or warn of, `needed` rows of the target that could never be seen in the arm."""
    nuisances, settings = weight.nuisances, weight.nuisances.prepared.settings
    # A learner's exact zero may be noise, which trim= is there to bound. Separation is not.
    fatal = refuse and not (settings.trim and settings.learners)
    try:
        problem = _no_chance(weight, needed, answerable if fatal else None) or _never_observed(
            weight
        )
    except CfstatsError:
        if refuse:
            raise
        return  # the outcome model's estimate does not rest on the model that failed
    if problem and fatal:
        raise CfstatsError(problem)
    if problem:
        result = "rests on trim= for" if refuse else "extrapolates to"
        text = f"{problem} As it stands, the estimate {result} them."
        nuisances.stack.ledger.add(Note(text, warning=True, analysis=weight.analysis))


def _no_chance(weight: Weight, needed: np.ndarray, answerable: Answerable | None) -> str | None:
    if weight.is_target or weight.target.is_overlap:
        return None
    nuisances, sample = weight.nuisances, weight.nuisances.prepared.sample
    never = np.ones(sample.count, dtype=bool)
    unknown = np.zeros(sample.count, dtype=bool)
    suspects: list[Terms] = []
    for sources, chances in weight.propensities().items():
        lacking, elsewhere = np.zeros((2, sample.count), dtype=bool)
        if not weight.one_source and not weight.pooled and (trial := nuisances.trial()).never:
            elsewhere = trial.never[sources[0]]
            if (elsewhere & needed).any() and nuisances.prepared.settings.trial:
                suspects.append(nuisances.prepared.terms(nuisances.prepared.settings.trial))
        if chances.never:
            lacking |= chances.never[weight.arm]
        if chances.unsupported is not None:
            lacking |= chances.unsupported
            unknown |= chances.unsupported & ~elsewhere
        if lacking.any():
            suspects.append(nuisances.treatment_terms(sources, weight.extra))
        never &= lacking | elsewhere
    if not suspects:
        return None
    arm, where = sample.arms.said(weight.arm), ""
    if sample.sizes.all() and len(weight.sources) == 1:
        where = f" in {SOURCE_NAMES[weight.sources[0]]}"
    if (hopeless := never & (needed | weight.rows)).any():
        # Which rows a flexible model gives up on is partly chance, so the arm itself is explained.
        pattern = weight.members if weight.one_source and nuisances.learns_treatment else never
        which = describe(suspects, hopeless, weight.members, pattern)
        return (
            f"{marks.people(int(hopeless.sum()))} {which} "
            f"{'has' if hopeless.sum() == 1 else 'have'} no chance of {arm}{where}, so "
            f"{analysis_name(sample, weight.analysis)} has nothing to stand for them. "
            + positivity_cure(weight, answerable)
        )
    if (arbitrary := unknown & weight.rows).any():
        return (
            f"The {weight.analysis} analysis needs each source's treatment model for "
            f"{marks.people(int(arbitrary.sum()))} "
            f"{describe(suspects, arbitrary, ~unknown)}, which one source lacks. Add the term to "
            "the trial formula, or leave those rows out."
        )
    return None


def _never_observed(weight: Weight) -> str | None:
    nuisances, prepared = weight.nuisances, weight.nuisances.prepared
    if np.array_equal(weight.rows, weight.members):
        return None
    for source in weight.sources:
        if (recorded := recording_model(nuisances, source)) is None or not recorded.never:
            continue
        lost = recorded.never[1] & weight.members & (prepared.sample.source == source)
        if lost.any():
            terms = [observed_terms(nuisances, source)]
            return (
                f"{marks.people(int(lost.sum()))} {describe(terms, lost, weight.rows)} and "
                f"{prepared.sample.arms.said(weight.arm)} have no chance of a recorded outcome. "
                "Leave those rows out, or merge or drop the term in observed=."
            )
    return None


def check_weights(weight: Weight) -> None:
    """Warn when a few rows carry much of the weight, or much of the target is barely covered."""
    nuisances, sample = weight.nuisances, weight.nuisances.prepared.sample
    rows = weight.rows & (weight.part.share > 0)
    if not len(own := column_of(weight.value)[rows]):
        return
    w = own * sample.weights[rows]
    effective, share = kish_size(w), w.max() / max(w.sum(), 1e-300)
    mass = sample.weights * column_of(target_mass(nuisances, weight.target, weight.analysis))
    mass = mass * weight.part.share
    chance = column_of(weight.chance)
    remote = (column_of(weight.belonging) > REMOTE * own.mean() * chance) & (chance < NO_CHANCE)
    uncovered = np.sum(mass * remote) / max(mass.sum(), 1e-300)
    findings = {
        f"{marks.people(len(w))} count as only {effective:,.0f}": effective
        < LEAST_EFFECTIVE * len(w),
        f"one {marks.PERSON} has {share:.0%} of the weight": share > LARGEST_SHARE,
        f"{uncovered:.0%} of the target has almost no chance of that arm": uncovered > MOST_REMOTE,
    }
    if not uncovered > MOST_REMOTE and (beyond := _beyond_the_arm(weight, chance, mass)):
        findings[f"{beyond:.0%} of the target has less chance of that arm than anyone in it"] = True
    if found := [text for text, is_so in findings.items() if is_so]:
        where = in_analysis(sample, weight.analysis)
        text = (
            f"Weak overlap for {sample.arms.said(weight.arm)}{weight.part.words.rstrip(',')}"
            f"{where}: "
            f"{', and '.join(found)}. Its intervals may be too narrow."
        )
        note = Note(text, warning=True, analysis=weight.analysis, see="study.overlap()")
        nuisances.stack.ledger.add(note)


def _beyond_the_arm(weight: Weight, chance: np.ndarray, mass: np.ndarray) -> float:
    """The share of the target with less chance than every member, if that is no accident.

    A smooth model gives a fair chance to rows that never get the arm, so no weight is large.
    """
    if weight.target.is_overlap or np.size(chance) == 1:
        return 0.0
    members, target = weight.members & (weight.part.share > 0), mass > 0
    beyond = target & (chance < (1 - 1e-9) * chance.min(where=members, initial=1))
    share = mass.sum(where=beyond) / max(mass.sum(), 1e-300)
    if share < MOST_REMOTE:
        return 0.0
    groups = [beyond, members, target | members]
    if (cluster := weight.nuisances.prepared.sample.units.cluster) is not None:
        inside, outside = (np.bincount(cluster, own) > 0 for own in (members, target & ~members))
        if not np.any(inside & outside):  # whole clusters have the arm, so each is one draw
            groups = [np.bincount(cluster, own) for own in groups]
    count, in_arm, everyone = map(np.count_nonzero, groups)
    return float(share) if count * in_arm >= MISSED * everyone else 0.0
