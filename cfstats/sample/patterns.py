"""The patterns of gaps among incomplete rows, and the terms that each one's model can have."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.coding import as_numbers
from ..data.frames import missing_rows
from ..design import Formula
from ..fits.terms import Terms
from ..inference.influence import padded
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import Matrix, Rows
from ..inference.linear.sparse import Part, interacted
from ..ledger import Ledger
from .outcome import Outcome, read_outcomes
from .sample import COHORT, Sample

MOST_PATTERNS = 8
MOST_HORIZONS = 5
ROWS_PER_INTERACTION = 3


@dataclass(frozen=True, eq=False)
class Pattern:
    """A model's `rows`, which are a source's complete ones and those of one pattern."""

    design: Matrix
    rows: np.ndarray
    terms: Terms


def find_patterns(sample: Sample, rows: np.ndarray, also: Sequence[Hashable]) -> Iterator[Pattern]:
    """In each source, the commonest patterns, and then all the others together.

    `rows` are the positions of the analysed rows and then the incomplete ones. `also` are columns
    that a model conditions on.
    """
    outcomes, complete = recorded_outcomes(sample, rows), np.arange(len(rows)) < sample.count
    data, sources = sample.data.iloc[rows], sample.supplied_source[rows]
    lacking = [(why.column, mask[rows]) for why, mask in sample.gaps.items()]
    lacking += [*missing_rows(data, also).items(), (Outcome, ~outcomes[0].recorded)]
    for source in np.unique(sources[~complete]):
        incomplete = np.flatnonzero((sources == source) & ~complete)
        gaps = np.array([mask[incomplete] for _, mask in lacking])
        _, pattern, counts = np.unique(gaps, axis=1, return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(-counts, kind="stable"))[pattern.ravel()]
        group = np.minimum(rank, MOST_PATTERNS - 1)
        for code in np.unique(group):
            members = incomplete[group == code]
            own = np.r_[np.flatnonzero((sources == source) & complete), members]
            unknown = {name for name, mask in lacking if mask[members].any()}
            frame, arm = data.iloc[own], sample.supplied_arm[rows[own]]
            terms = Terms(_known_formula(sample, source, unknown), frame)
            arms = [] if sample.arms.name in unknown else _treatments(sample, frame, arm)
            dense, sparse = terms.split()
            plain = [*dense, *_exposure(sample, frame, unknown)]
            states = [] if Outcome in unknown else [y[own] for y in _states(outcomes)]
            known = [name for name in also if name not in unknown]
            more = [*Terms(Formula.of_columns(known), frame).raw()] if known else []
            wide = len(terms.design.names) - terms.design.has_intercept - len(dense), sparse
            parts = _richest(len(own), len(members), arms, states, plain, more, wide)
            yield Pattern(Matrix(*(padded(x, own, len(rows)) for x in parts)), own, terms)


def recorded_outcomes(sample: Sample, rows: Rows) -> list[Outcome]:
    """The outcomes of some supplied rows, whether or not their treatment is known."""
    everyone = copy.copy(sample)
    everyone.frame, everyone.source = sample.data.iloc[rows], sample.supplied_source[rows]
    everyone.arm = np.zeros_like(everyone.source)
    return read_outcomes(everyone, Ledger())


def _richest(
    count: int,
    cases: int,
    arms: list[np.ndarray],
    states: list[np.ndarray],
    plain: list[np.ndarray],
    more: list[np.ndarray],
    wide: tuple[int, Sequence[Part]],
) -> list[Part]:
    """The largest design that a pattern of `cases` rows can fit, down to the treatment alone.

    `wide` is the count of the `plain` terms that are sparse, and their parts.
    """
    base, sparse = [np.ones(count), *arms], []
    outcome = [*states, *(y * a for y in states for a in arms)]
    for terms, by_arm in ([*plain, *more], True), ([*plain, *more], False), (plain, False):
        size = len(base) + len(outcome) + (len(terms) + wide[0]) * (1 + by_arm * len(arms))
        if cases >= size * (ROWS_PER_INTERACTION if by_arm else 1):
            base += [*outcome, *terms, *(x * a for x in terms for a in arms if by_arm)]
            sparse = [interacted(part, arms if by_arm else []) for part in wide[1]]
            break
    return [Basis(np.array(base), has_intercept=True).matrix, *sparse]


def _known_formula(sample: Sample, source: int, unknown: set[object]) -> Formula:
    """The terms of every formula that read neither the treatment nor an `unknown` column."""
    found, barred = Formula("1", ()), unknown | sample.settings.treatment_columns
    for role, formula in sample.settings.formulas.items():
        if role != "extra_confounders" or source == COHORT:
            found = found.plus(terms_without(formula, barred))
    return found


def terms_without(formula: Formula, barred: Set[object]) -> Formula:
    """An intercept, and the terms that read none of some columns."""
    kept = {i for i, part in enumerate(formula.factors) if barred.isdisjoint(part.columns)}
    return formula.only([term for term in formula.terms if term and kept.issuperset(term)])


def _treatments(sample: Sample, frame: pd.DataFrame, arm: np.ndarray) -> list[np.ndarray]:
    if sample.dose is not None:
        return [as_numbers(sample.settings.treatment.response[0].evaluate(frame), "the dose")]
    return [1.0 * (arm == code) for code in np.unique(arm)[1:]]


def _exposure(sample: Sample, frame: pd.DataFrame, unknown: set[object]) -> list[np.ndarray]:
    if (offset := sample.settings.offset) is None or not unknown.isdisjoint(offset.columns):
        return []
    return [as_numbers(offset.evaluate(frame), "the offset")]


def _states(outcomes: Sequence[Outcome]) -> list[np.ndarray]:
    """The outcome at some horizons from first to last, whether it was seen, and the follow-up."""
    chosen = np.unique(np.linspace(0, len(outcomes) - 1, MOST_HORIZONS).round().astype(int))
    last = outcomes[-1]
    columns = [outcomes[i].values for i in chosen] + [1.0 * last.seen] * (not last.seen.all())
    if last.follow_up is not None:
        follow_up = last.follow_up.whole
        columns.append(follow_up.person_time)
        columns += [] if follow_up.entry is None else [follow_up.entry]
    return columns
