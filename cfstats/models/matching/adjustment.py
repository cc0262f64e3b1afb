"""The correction for partners that differ from their rows (Abadie and Imbens 2011).

A regression mu(X) is fitted to the partners from one arm, each weighted by its uses K. A focal row
i of the other arm then takes, as its outcome under this one,

    mu(X_i) + mean over its partners j of (Y_j - mu(X_j))

The residuals have a K-weighted sum of zero, so the mean of that is the mean of mu(X_i). To first
order the mean moves by L_j / N for a change in Y_j, where L_j is K_j plus the row's pull on the
coefficients times what is left of the imbalance. With perfect balance L is K.

With exact strata, what they share cancels within each set. So the slopes are fitted within strata:
each term is centred in its stratum, which absorbs any that is constant there.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ... import marks
from ...errors import CfstatsError, plural
from ...fits.terms import Terms, describe
from ...inference.dual import column_of
from ...inference.linear.information import Information, Inverse
from ...inference.linear.matrix import EVERY_ROW, Matrix
from ...inference.links import IDENTITY, Link
from ...inference.penalty import are_few, firth_counts, penalized
from ...inference.regression import Block, Fit, regress
from ...inference.stack import Stack
from ...ledger import Ledger
from ...sample.effective import rarer_events
from ...sample.outcome import Outcome

FEW = 5  # partners, or events among them, for each coefficient
MOST_INTERCEPTS = 20  # exact strata that may each have their own in a regression with a curved link
NO_ROOM = 1e-6  # the share of its variance left in the residual of a row that is fitted exactly
PENALIZED_ROOM = 0.25  # the same under Firth's penalty, which fits such a row only half way


@dataclass(frozen=True, eq=False)
class Adjustment:
    """One arm's regression. Each array has an entry for every analysed row.

    Attributes
    ----------
    fitted : ndarray
        mu(X).
    pull : ndarray
        L, which is zero outside the arm.
    room : ndarray
        The variance of a row's residual, as a share of its outcome's.
    shared : ndarray
        The part of a row's residual that is its exact stratum's, and does not move the slopes.
    left : ndarray
        The share of the residual's variance that is left without that part.
    """

    fitted: np.ndarray
    pull: np.ndarray
    room: np.ndarray
    shared: np.ndarray | float = 0.0
    left: np.ndarray | float = 1.0
    notes: Ledger = field(default_factory=Ledger)


def unadjusted(y: np.ndarray, uses: np.ndarray) -> Adjustment:
    """The partners' mean for everyone, which leaves each partner's outcome as it is."""
    return Adjustment(np.full(len(y), uses @ y / uses.sum()), uses, np.ones(len(y)))


def among_partners(
    outcome: Outcome, design: Matrix, uses: np.ndarray, served: np.ndarray, stratum: np.ndarray
) -> tuple[Matrix, int, int, np.ndarray, bool]:
    """The partners' `_within` and `_span`, and whether they can give the slopes by themselves."""
    design, absorbed = _within(outcome, design, stratum, uses)
    rank, lacking = _span(design, uses > 0, served)
    enough = not lacking.any() and _information(outcome, uses > 0, absorbed) >= FEW * rank
    return design, absorbed, rank, lacking, enough


def adjust(
    outcome: Outcome,
    terms: Terms,
    design: Matrix,
    arm: np.ndarray,
    uses: np.ndarray,
    served: np.ndarray,
    stratum: np.ndarray,
    label: str,
) -> Adjustment:
    """Regress the outcome among the partners in the mask `arm`, for the focal rows `served`.

    Partners that are too few for the coefficients, or that lack a level, would give wild slopes.
    The slopes then come from the whole arm, and only the level from the partners.
    """
    y, link, matched = outcome.values, outcome.link, uses > 0
    if not np.ptp(y[matched]):
        return unadjusted(y, uses)
    notes = Ledger()
    weights, whole = uses, design
    design, absorbed, rank, lacking, enough = among_partners(outcome, whole, uses, served, stratum)
    if not enough:
        weights = 1.0 * arm
        design, absorbed = _within(outcome, whole, stratum, weights)
        rank, lacking = _span(design, arm, served)
        if (arm & ~matched).any():
            notes.step(
                f"The partners with {label} were too few for the adjustment's terms, so its slopes "
                f"came from all {marks.people(int(arm.sum()))} of that arm."
            )
    if absorbed and (lacking.any() or arm.sum() - absorbed <= rank > 1):
        raise CfstatsError(
            f"The rows with {label} differ too little within the exact strata to adjust for "
            f"{terms.formula.right} there. Name fewer or coarser columns in exact=, or fewer terms "
            "in the outcome formula, or use adjust=False."
        )
    if lacking.any():
        raise CfstatsError(
            f"Matching cannot adjust for {plural(int(lacking.sum()), 'row')} "
            f"{describe([terms], lacking, arm)}: no row with {label} is like them. Leave those "
            "rows out, merge or drop the term, or use adjust=False."
        )
    if arm.sum() <= rank:
        raise CfstatsError(
            f"The adjustment has {marks.people(int(arm.sum()))} with {label} for "
            f"{plural(rank, 'term')}, so it fits them exactly. Name fewer terms in the "
            "outcome formula, or use adjust=False."
        )
    rows, focal = np.flatnonzero(weights), np.flatnonzero(served)
    block = Block(design, weights * y, weights, rows=rows)
    eta, firth = _slopes(outcome, block, weights > 0, rank)
    if firth:
        notes.step(
            f"The adjustment for {label} had Firth's penalty (Firth 1993), since its events were "
            "few for its terms or were separated by them."
        )
    level = Block(Matrix(np.ones((1, len(y)))), uses * y, uses, eta, np.flatnonzero(matched))
    fitted = link.inverse(eta + column_of(_fit(link, level).linear(level.design)))

    slope, own = (link.slope(mean) * np.ones(len(y)) for mean in (fitted, link.inverse(eta)))
    x, w, s = design.on(rows), weights[rows], own[rows]
    bread = Information.of(x, (w * s)[None]).inverse()
    scale = slope[focal].sum() / (uses @ slope)
    gap = design.on(focal).cross(slope[None, focal]) - scale * x.cross((uses * slope)[None, rows])
    pull, room = scale * uses, np.ones(len(y))
    pull[rows] += w * x.predict(bread.solve(gap))[0]
    spread = Inverse(bread.solve(bread.solve(x.gram((w * w * s)[None])[0]).T))
    room[rows] += s * (spread.forms(x, x) - 2 * w * bread.forms(x, x))
    room = np.maximum(room, PENALIZED_ROOM if firth else NO_ROOM)
    if not absorbed:
        return Adjustment(fitted, pull, room, notes=notes)

    shared = _means(y - fitted, stratum, weights)
    share = weights / np.maximum(np.bincount(stratum, weights), 1e-300)[stratum]
    left = np.maximum(1 - 2 * share + _means(share, stratum, weights), NO_ROOM)
    # A large stratum's level joins the fit, so that it is no part of any cluster's error.
    known = shared * (np.bincount(stratum, weights > 0) >= FEW)[stratum]
    known -= uses @ known / uses.sum()
    return Adjustment(fitted + known, pull, room, shared - known, left, notes)


def _means(values: np.ndarray, stratum: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the weighted mean in its stratum, or zero where that has no weight."""
    mass = np.maximum(np.bincount(stratum, weights), 1e-300)
    return (np.bincount(stratum, weights * values) / mass)[stratum]


def _within(
    outcome: Outcome, design: Matrix, stratum: np.ndarray, weights: np.ndarray
) -> tuple[Matrix, int]:
    """A design that compares rows only within strata, and how many intercepts it absorbs.

    Under a curved link a stratum's level changes its slopes, so a few strata with many events get
    intercepts of their own. Many would bias a logistic regression.
    """
    rows = weights > 0
    if not stratum.any() or len(present := np.flatnonzero(np.bincount(stratum, rows))) == 1:
        return design, 0
    if outcome.link is not IDENTITY and len(present) <= MOST_INTERCEPTS:
        own = stratum == present[:, None]
        if all(rarer_events(outcome, rows & members) >= FEW for members in own):
            return Matrix(*design.parts, 1.0 * own), 0
    centred = np.array([x - _means(x, stratum, weights) for x in design.take(EVERY_ROW)])
    varies = np.abs(centred[:, np.isin(stratum, present)]).max(axis=1) > 1e-9
    return Matrix(np.ones((1, len(rows))), centred[varies]), len(present) - 1


def _span(design: Matrix, rows: np.ndarray, served: np.ndarray) -> tuple[int, np.ndarray]:
    """How many directions `rows` determine, and the `served` rows that lie outside them."""
    inverse = Information.of(design, 1.0 * rows[None]).inverse()
    return inverse.rank, served & inverse.leaves_open(design)


def _information(outcome: Outcome, rows: np.ndarray, absorbed: int) -> int:
    """The count of free rows, or of their events where those are what a fit learns from."""
    free = int(rows.sum()) - absorbed
    return free if outcome.link is IDENTITY else min(free, rarer_events(outcome, rows))


def _slopes(outcome: Outcome, block: Block, rows: np.ndarray, rank: int) -> tuple[np.ndarray, bool]:
    """The linear predictor, and whether events were so few, or so separated, as to need Firth."""
    link, design = outcome.link, block.design
    if link is IDENTITY or not are_few(rarer_events(outcome, rows), rank):
        fit = _fit(link, block)
        if link is IDENTITY or (limit := fit.limit(design)) is None or not limit[rows].all():
            return column_of(fit.linear(design)), False
    (counts,) = firth_counts(np.ones(len(rows)), link, block)
    return column_of(_fit(link, penalized(block, link, counts)).linear(design)), True


def _fit(link: Link, block: Block) -> Fit:
    failure = "The adjustment did not converge. Remove terms with few rows, or use adjust=False."
    stack = Stack(np.ones((1, len(column_of(block.mass)))))
    return regress(stack, link, block, key=None, failure=failure)
