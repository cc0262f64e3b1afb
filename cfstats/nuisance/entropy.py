"""Entropy balancing of one arm to a target, in place of the models for treatment and source:

    w = exp(gamma' x)          sum over the arm of s w x = sum of s T x

x holds an intercept and the terms of the treatment formula, and of the trial formula if rows must
stand for another source. s is 1, or a row's share in a subgroup or under a rule.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..design import Formula
from ..fits.balancing import out_of_reach, tilt
from ..fits.terms import Terms
from ..inference.dual import Numbers, Quantity, column_of, times
from ..inference.regression import Block
from ..ledger import FitRecord
from ..sample.targets import Target, in_sources
from .propensity import Nuisances, as_rows


class Stratum(NamedTuple):
    """The rows within which an arm is balanced: a key for them, s, and words such as " where"."""

    key: Hashable = None
    share: Numbers = 1.0
    words: str = ""


def balanced_terms(
    nuisances: Nuisances, sources: tuple[int, ...], target: Target, extra: bool
) -> Terms:
    """x."""
    prepared, every = nuisances.prepared, sorted({*sources, *target.sources})
    own = [nuisances.treatment_terms((source,), extra) for source in sources]
    if len(every) == 1 and own[0].design.has_intercept:
        return own[0]
    formulas = [terms.formula for terms in own]
    if len(every) > 1:
        assert prepared.settings.trial is not None
        formulas.append(prepared.settings.trial)
        if target.arms:  # such a target is itself chosen by its source's treatment model
            formulas.append(nuisances.treatment_terms(target.sources).formula)
    return prepared.terms(reduce(Formula.plus, formulas, Formula("1", ())), extra, typed=False)


def entropy_weight(
    nuisances: Nuisances,
    sources: tuple[int, ...],
    arm: int,
    target: Target,
    mass: Quantity,
    extra: bool,
    part: Stratum,
) -> Quantity:
    """w on the arm's rows, given the target's `mass` T. A published target's T is a factor of w."""
    stack, sample = nuisances.stack, nuisances.prepared.sample
    members = sample.among(sources, (arm,)) & (part.share > 0)
    wanted = sample.among(target.sources, target.arms) & (part.share > 0)
    start = times(1.0 * members, mass if target.is_published else 1.0)
    if np.array_equal(members, wanted) or not (members.any() and wanted.any()):
        return times(start, float(wanted.any()))
    terms = balanced_terms(nuisances, sources, target, extra)
    block = Block(
        terms.matrix,
        times(mass, part.share),
        times(start, part.share),
        rows=as_rows(members | wanted),
    )

    def failure() -> str:
        names = terms.design.names[1:]
        goal = column_of(block.value) * stack.weights[0]
        x, where = terms.raw(), in_sources(sample, sources)
        problem = out_of_reach(names, x[:, members], x @ goal / goal.sum())
        whom = f"{sample.arms.label(arm)}{where and ' ' + where}{part.words}"
        return (
            f"Entropy balancing cannot make the rows with {whom} like "
            f"{'those in ' * bool(part.words)}{target.words}: {problem}. Merge or drop the term, "
            'choose a narrower target, or use weighting="propensity".'
        )

    def make() -> Quantity:
        if terms.formula.columns:
            nuisances.record(FitRecord("entropy", "entropy balancing", "", terms.formula.said()))
        return start * tilt(stack, block, key, failure, shared=part.key is None)

    key = ("entropy", terms, sources, arm, target, part.key, nuisances.moved)
    return nuisances.memo(key, make)
