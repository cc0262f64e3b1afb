"""A cohort's propensity model, and the checks that its controls can stand for it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...errors import CfstatsError, listing, plural
from ...estimators.positivity import LARGEST_SHARE, LEAST_EFFECTIVE
from ...fits.categorical import Chances, fit_chances
from ...fits.terms import describe
from ...inference.dual import Quantity, column_of
from ...inference.linear.matrix import EVERY_ROW, Matrix
from ...inference.stack import Stack
from ...ledger import Note
from ...sample.effective import kish_size
from .blocks import FEW
from .comparisons import Comparison
from .panel import Panel

CURE = "Leave them out, or merge or drop the term."


@dataclass(frozen=True)
class CohortOverlap:
    """`treated` marks the cohort among the records of the comparison."""

    stack: Stack
    panel: Panel
    comparison: Comparison
    treated: np.ndarray

    @property
    def name(self) -> str:
        return f"cohort {self.panel.cohorts[self.comparison.cohort].label}"

    def odds(self, design: Matrix, estimator: str) -> Quantity | None:
        """p / (1 - p) for each control, or None where the outcome model must do alone."""
        if estimator == "om":
            self._check_extrapolation(design)
            return None
        few = self.treated.sum() < FEW
        # A few units often lie outside their controls by chance, and then have no propensity.
        if few and estimator == "dr" and self._check_extrapolation(design):
            return None
        chances = self._chances(self.stack, design)
        if problem := self._separation(chances):
            other = ' Or use estimator="dr", which extrapolates to so few.' if few else ""
            raise CfstatsError(f"{problem} {CURE}{other}")
        p = chances.of[1] * ~self.treated
        odds = p / (1 - p)
        if self.stack.exact:
            self._check_weights(chances, column_of(odds))
        return odds

    def _chances(self, stack: Stack, design: Matrix) -> Chances:
        key, name = (self.comparison.key, "propensity"), f"{self.name} propensity"
        return fit_chances(stack, design, self.treated, [0, 1], EVERY_ROW, key=key, name=name)

    def _separation(self, chances: Chances) -> str | None:
        if chances.never is None or not (alone := chances.never[0] & self.treated).any():
            return None
        return f"In {self.name}, {self._describe(alone, ~self.treated)}: no control is like them."

    def _check_extrapolation(self, design: Matrix) -> bool:
        """Whether the cohort has no propensity model, with a warning if that is separation."""
        if not self.stack.exact:
            return False
        try:
            chances = self._chances(Stack(self.stack.weights), design)
        except CfstatsError:
            return True  # the outcome model's estimate does not rest on the model that failed
        if problem := self._separation(chances):
            self.stack.ledger.warn(
                f"{problem} As it stands, the outcome model extrapolates to them."
            )
        return problem is not None

    def _check_weights(self, chances: Chances, odds: np.ndarray) -> None:
        if chances.never is not None and (idle := chances.never[1] & ~self.treated).any():
            self._warn_once(
                f"Some controls are unlike all of {self.name}, and have a propensity of zero",
                self._describe(idle, self.treated),
            )
        w = (odds * self.stack.weights[0])[~self.treated]
        effective, share = kish_size(w), w.max() / max(w.sum(), 1e-300)
        if effective < LEAST_EFFECTIVE * len(w) or share > LARGEST_SHARE:
            self._warn_once(
                f"Weak overlap for {self.name}, so its intervals may be too narrow",
                f"{plural(len(w), 'control')} count as {effective:,.0f}, and one has "
                f"{share:.0%} of the weight",
            )

    def _warn_once(self, finding: str, detail: str) -> None:
        """Warn for the first comparison that shows it, and not again for each period."""
        self.stack.ledger.add(Note(f"{finding}: {detail}.", warning=True, topic=(finding,)))

    def _describe(self, these: np.ndarray, others: np.ndarray) -> str:
        """A count of `these` records, and what sets them apart from `others`."""
        panel, terms = self.panel, self.panel.terms
        assert terms is not None
        rows = panel.design_rows(self.comparison.records, self.comparison.bases[0])
        masks = np.zeros((2, terms.count), dtype=bool)
        masks[:, rows] = these, others
        pattern = masks[0] - masks[1] * (these.sum() / max(others.sum(), 1))
        count = plural(int(these.sum()), "unit" if panel.wide else "row")
        return f"{count} {describe([terms], masks[0], masks[1], pattern)}"

    def nobody(self, who: str) -> str:
        """The refusal when nobody has any weight."""
        return f"For {self.name}, no {who} has a usable weight. Remove or coarsen some terms."

    def unlike(self, these: np.ndarray, members: np.ndarray, who: str) -> str:
        """The refusal when the outcome model cannot predict for `these` records."""
        assert self.panel.terms is not None
        if members.sum() < self.panel.terms.matrix.size:
            return (
                f"For {self.name}, an outcome model has {plural(int(members.sum()), 'row')} to fit "
                f"{listing(self.panel.terms.names)}. Use fewer terms, or merge small cohorts."
            )
        return f"In {self.name}, {self._describe(these, members)}: no {who} is like them. {CURE}"
