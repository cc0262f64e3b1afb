"""Uno's C: of the pairs in which one has the event by the horizon and first, the share in order.

Someone with a competing event never has the event, and so outlasts every case. Time is cut into
bins. With c_k a row's weight as a case by the end of bin k, and u_k its whole weight,

    pairs across bins = sum over k, i and j of (c_k - c_(k-1))_i (u_k - c_k)_j

which are ranked as the AUC's are. Two cases in one bin are ordered by their own times: the cases
seen there are counted pair by pair, and scaled to the estimator's mass of cases in the bin.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...estimators.expectations import MEAN
from ...inference.dual import Quantity, plus, times, value_of
from ...inference.inversions import FEW
from ...inference.penalty import EVENTS_PER_COEFFICIENT
from ...sample.outcome import Outcome
from .score import TOO_FEW, Score, Within, codes_of, ranks

BINS = 16  # with up to twice as many distinct times, each is a bin


def share_in_order(score: Score) -> Quantity:
    """The concordant pairs over the comparable ones."""
    stack = score.columns.stack
    seen, earlier = _seen_cases(score), list[Quantity]([0.0] * len(score.pieces))
    start, sums = -np.inf, list[Quantity]([0.0, 0.0])
    for outcome in _bin_ends(score):
        assert outcome.follow_up is not None and outcome.horizon is not None
        then = replace(score, cell=replace(score.cell, outcome=outcome))
        inside = (outcome.values == 1) & (outcome.follow_up.time > start)
        new = [now - past for now, past in zip(then.cases, earlier, strict=True)]
        whole = stack.total(plus(piece.mass for piece in then.pieces))
        for j, column in enumerate(_pairs(then, new, seen, inside)):
            # A pair counts in both its rows, which is right for the influence but not the value.
            twice = then.per_person(column / np.where(whole > 0, whole, 1))
            sums[j] = sums[j] + (twice - value_of(twice) / 2)
        earlier, start = then.cases, outcome.horizon
    concordant, comparable = sums
    none = ~(value_of(comparable) > 1e-14)
    stack.refuse(
        none,
        f"{score.where} has no pair in which one has the event before the other, by time "
        f"{start:g}. Choose a later horizon. {TOO_FEW}.",
    )
    return concordant / (comparable + 1.0 * none)


def _bin_ends(score: Score) -> list[Outcome]:
    """The outcome at the end of each bin. An outcome model needs some cases in the first."""
    cell, outcome = score.cell, score.cell.outcome

    def make() -> list[Outcome]:
        assert outcome.follow_up is not None and outcome.horizon is not None
        cuts = np.sort(outcome.follow_up.time[outcome.values == 1])
        if np.count_nonzero(np.diff(cuts)) >= 2 * BINS:
            cuts = cuts[np.arange(1, BINS) * len(cuts) // BINS]
        return outcome.at(np.union1d(cuts, outcome.horizon).tolist())

    *ends, last = score.prepared.remember(("concordance", outcome), make)
    if "outcome" in cell.uses and not score.prepared.settings.is_long:
        arms = [score.columns.weight(cell, piece.arm).rows for piece in score.pieces]
        models = score.columns.models(cell)  # which are fitted at each end, unless they are Cox's
        terms = 0 if models.by_hazards else models.design.under[score.pieces[0].arm].size
        least = max(FEW, EVENTS_PER_COEFFICIENT * terms)
        ends = [end for end in ends if min(end.values @ rows for rows in arms) >= least]
    return [*ends, last]


def _seen_cases(score: Score) -> list[Quantity]:
    """For each piece, the weight of the rows that are seen to have the event."""
    cell, found = score.cell, []
    for piece in score.pieces:
        share = times(cell.policy.chances[piece.arm], cell.group.indicator)
        found.append(score.columns.arm(cell, MEAN, piece.arm, share).as_case * cell.outcome.values)
    return found


def _pairs(
    score: Score, new: Sequence[Quantity], seen: Sequence[Quantity], inside: np.ndarray
) -> Iterator[Quantity]:
    """Each row's concordant pairs with a case of one bin, and then its comparable ones."""
    others, count = score.non_cases, len(new)
    cases, ordered = score.joined(new), score.joined(seen) * np.tile(inside, count)
    below, total = score.rivals(cases)
    across = zip(score.rivals(score.joined(others)), (total - below, total), strict=True)
    mass = ordered.sum(axis=1, keepdims=True)
    mass = np.where(mass > 0, mass, np.inf)
    scale = cases.sum(axis=1, keepdims=True) / mass
    for (as_case, as_other), within in zip(across, _in_one_bin(score, ordered), strict=True):
        in_scale = scale * np.sum(ordered * within, axis=1, keepdims=True) / mass
        factors = as_case + in_scale, as_other, scale * (scale * within - in_scale)
        factors[2][:, ~np.tile(inside, count)] = 0
        yield plus(
            weight * part
            for weights, factor in zip((new, others, seen), factors, strict=True)
            for weight, part in zip(weights, np.hsplit(factor, count), strict=True)
        )


def _in_one_bin(score: Score, mass: np.ndarray) -> np.ndarray:
    """For each case with `mass`, that of the others which are in order with it, and not tied.

    Two times first differ in one binary digit of their ranks, so each digit compares two halves.
    """
    follow_up, sums = score.cell.outcome.follow_up, np.zeros((2, *mass.shape))
    assert follow_up is not None
    if not len(cases := np.flatnonzero(mass.any(axis=0))):
        return sums
    rows, own, rank = cases % len(follow_up.time), mass[:, cases], score.ranks[2][cases]
    time, found = ranks(follow_up.time[rows])[2], np.zeros((2, len(mass), len(cases)))
    for digit in range(int(time.max()).bit_length()):
        late = (time >> digit) % 2 == 1
        for group, weight in score.pairs:
            within = Within(codes_of(group[rows], time >> digit + 1), rank)
            below, total = within(own * ~late)
            found += weight[rows] * np.where(late, [total - below, total], within(own * late))
    sums[..., cases] = found
    return sums
