"""Weights that let the complete rows stand for the incomplete ones too:

    v = 1 + sum over patterns of gaps of odds(that pattern against none | what such a row has)

Each odds is a logistic model in one source, on the treatment, the outcome and every covariate that
the pattern's rows have. With one pattern, v is 1 / P(complete). With several, a stray gap in a
covariate does not keep it out of the other patterns' models.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from .. import marks
from ..data.coding import as_labels
from ..data.records import as_weights, in_none
from ..errors import CfstatsError, series
from ..fits.categorical import Chances, fit_chances
from ..fits.terms import describe
from ..inference.dual import Quantity, slopes_of, value_of
from ..inference.influence import Sandwich, Units
from ..inference.links import IDENTITY
from ..inference.stack import Stack
from ..ledger import Ledger
from .patterns import find_patterns, recorded_outcomes
from .sample import Sample

NEGLIGIBLE = 0.05  # the share of incomplete rows that is dropped without weights
IN_A_GROUP = 10, 0.1  # the count and the share that are too many in any one group


def weigh_for_gaps(sample: Sample, also: Sequence[Hashable]) -> Ledger:
    """Give the sample its weights for incomplete rows, if it needs them, and say what was done."""
    if not sample.gaps or sample.settings.missing in ("drop", "impute"):
        return Ledger()
    others = [rows for why, rows in sample.excluded.items() if why not in sample.gaps]
    incomplete = in_none([*others, sample.kept, sample.blank], len(sample.kept))
    incomplete &= np.isin(sample.supplied_source, np.flatnonzero(sample.sizes))
    share = incomplete.sum() / (incomplete.sum() + sample.count)
    tolerated = 0 if sample.settings.missing == "weight" else NEGLIGIBLE
    if share <= tolerated and not _fall_together(sample, incomplete):
        return Ledger()
    sample.completeness = made = Completeness(sample, np.flatnonzero(incomplete), also)
    sample.weights, sample.weighted = made.row_weights(made.first)[0], True
    return made.ledger


def _fall_together(sample: Sample, incomplete: np.ndarray) -> bool:
    """Whether few incomplete rows are still many of one arm, or of those with an event."""
    count, share = IN_A_GROUP
    if incomplete.sum() < count:
        return False
    groups = [sample.supplied_source + 2 * (sample.supplied_arm.astype(np.intp) + 1)]
    with contextlib.suppress(CfstatsError):  # a fault in a row that is left out stops nothing
        last = recorded_outcomes(sample, slice(None))[-1]
        if last.link is not IDENTITY:
            event = last.values > 0
            groups += [1 * event, 2 * groups[0] + event]
    for group in groups:
        size = group.max() + 1
        lost, kept = (np.bincount(group[m], minlength=size) for m in (incomplete, sample.kept))
        if np.any((lost >= count) & (lost > share * (lost + kept)) & (kept > 0)):
            return True
    return False


class Completeness:
    """The model, on the analysed rows and then the incomplete ones.

    Attributes
    ----------
    rows : ndarray
        The position of each of those among the supplied rows.
    units : Units
        Their units, of which the analysed rows' come first and keep their codes.
    """

    def __init__(self, sample: Sample, incomplete: np.ndarray, also: Sequence[Hashable]) -> None:
        settings, self.count = sample.settings, sample.count
        self.rows = rows = np.r_[np.flatnonzero(sample.kept), incomplete]
        self.source, self.arm = sample.supplied_source[rows], sample.supplied_arm[rows]
        self.base = np.ones(len(rows))
        if settings.weights is not None:
            self.base = as_weights(sample.data[settings.weights].iloc[rows])
            self.base = self.base / self.base.mean()
        self.units = Units(len(rows), self._clusters(sample))
        self.patterns = list(find_patterns(sample, rows, also))
        self.complete = np.arange(len(rows)) < self.count
        self.first, self.scale = Stack(self.base[None]), 1.0
        self.scale = float(self.row_weights(self.first).mean())
        self.ledger = self._ledger(sample)

    def _clusters(self, sample: Sample) -> np.ndarray | None:
        """A row that lacks its cluster is a unit of its own."""
        if sample.units.cluster is None:
            return None
        column = sample.data[sample.settings.cluster].iloc[self.rows]
        codes = as_labels(column, "the cluster")[0].astype(np.intp)
        codes[codes < 0] = codes.max() + 1 + np.arange(np.sum(codes < 0))
        new = np.full(codes.max() + 1, -1)
        new[codes[: self.count]] = sample.units.cluster
        new[new < 0] = sample.units.count + np.arange(np.sum(new < 0))
        return new[codes]

    def _chances(self, stack: Stack) -> list[Chances]:
        fit = partial(fit_chances, stack, codes=self.complete, classes=[0, 1], name="completeness")
        return [
            fit(pattern.design, rows=pattern.rows, key=("complete", j))
            for j, pattern in enumerate(self.patterns)
        ]

    def _inverse(self, stack: Stack) -> Quantity:
        """v on the analysed rows, and 1 on the others."""
        weight: Quantity = 1.0
        for pattern, chances in zip(self.patterns, self._chances(stack), strict=True):
            inside = np.zeros(len(self.rows))
            inside[pattern.rows[pattern.rows < self.count]] = 1
            weight = weight + (1 / (inside * chances.of[1] + (1 - inside)) - 1)
        return weight

    def row_weights(self, stack: Stack) -> np.ndarray:
        """The analysed rows' weights, given the weights of all rows: (replicates, rows)."""
        return (stack.weights * self._inverse(stack))[:, : self.count] / self.scale

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        """`row_weights` for resamples, which are NaN where the model could not be fitted."""
        stack = Stack(counts * self.base, starts=self.first.solutions)
        weights = self.row_weights(stack)
        weights[stack.failed] = np.nan
        return weights

    def carry(self, influence: np.ndarray, by_row: np.ndarray, leverage: float) -> np.ndarray:
        """Every unit's influence, from the analysed units' when the weights are taken as known.

        `by_row` is the slope of each estimate in the log of each analysed row's weight.
        """
        sandwich = Sandwich(self.units, self.base, leverage)
        weight = self._inverse(Stack(self.base[None], sandwich, shared=self.first.shared))
        slopes = np.pad(by_row, [(0, 0), (0, len(self.rows) - self.count)]) / value_of(weight)
        total = np.pad(influence, [(0, 0), (0, self.units.count - influence.shape[1])])
        for source, slope in slopes_of(weight).items():
            total += source.carry(slopes * slope)
        return total

    def companions(self) -> np.ndarray:
        """For each incomplete row, the analysed row that it stays with when rows are split.

        That is one of its own cluster, or else one of its source and arm, spread evenly.
        """
        analysed, generator = np.arange(self.count), np.random.default_rng(0)
        cell, found = self.source + 2 * self.arm.astype(np.intp), np.empty_like(self.rows)
        for code in np.unique(cell[self.count :]):
            alike, own = analysed[cell[: self.count] == code], cell == code
            alike = alike if len(alike) else analysed[self.source[: self.count] == code % 2]
            own[: self.count] = False
            found[own] = np.resize(generator.permutation(alike), own.sum())
        if (cluster := self.units.cluster) is not None:
            member = np.resize(found[self.count :], self.units.count)
            member[cluster[self.count :]] = found[self.count :]
            member[cluster[: self.count]] = analysed
            found = member[cluster]
        return found[self.count :]

    def _ledger(self, sample: Sample) -> Ledger:
        read = dict.fromkeys(c for pattern in self.patterns for c in pattern.terms.formula.columns)
        covariates = marks.variables(read, series(read)) if read else ""
        ledger = Ledger()
        ledger.step(
            f"{marks.PEOPLE} with complete data were weighted by the inverse of their chance of "
            "being complete, so that they stand for the others too. That chance came from logistic "
            f"models on the treatment and the outcome{', and on ' * bool(covariates)}"
            f"{covariates}, and data are taken to be missing at random given those."
        )
        for pattern, chances in zip(self.patterns, self._chances(self.first), strict=True):
            if chances.never is None or not (lost := chances.never[1][pattern.rows]).any():
                continue
            which = describe([pattern.terms], lost, self.complete[pattern.rows])
            if not pattern.terms.formula.columns:
                which = "with one treatment and outcome"
            whom = marks.people(int(lost.sum()), "incomplete ")
            problem = f"No complete {marks.PERSON} is like {whom} {which}"
            if lost.sum() > NEGLIGIBLE * len(self.rows):
                raise CfstatsError(
                    f"{problem}, so no weights can stand for them. {sample.exclusions} Give "
                    'missing="drop" to describe those with complete data, or missing="impute" '
                    "and then cf.impute."
                )
            ledger.warn(f"{problem}, so the estimates do not describe them.")
        return ledger
