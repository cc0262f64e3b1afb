"""The rows of one cell on each side of many thresholds, from one sorting of them into bins."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np

from ...estimators.arm import ArmPiece
from ...inference.dual import Quantity, plus, value_of
from ...inference.influence import size_of
from ...inference.stack import Stack
from ...inference.totals import Family, as_column
from ...memo import Memo


def _sides(bins: np.ndarray, count: int, above: bool, lines: slice, place: slice) -> np.ndarray:
    first = np.arange(count, dtype=bins.dtype)[lines, None]
    return (bins[place] >= first if above else bins[place] < first).astype(float)


class Classified:
    """Totals over the rows at or `above` a threshold, or else below it. None is below all."""

    def __init__(
        self,
        stack: Stack,
        pieces: Sequence[ArmPiece],
        predicted: Sequence[np.ndarray],
        thresholds: Collection[float],
    ) -> None:
        self.stack, self.pieces, self.memo = stack, pieces, Memo()
        cuts = sorted(thresholds)
        self.lines = {cut: line for line, cut in enumerate([None, *cuts])}
        kind = np.min_scalar_type(len(self.lines))
        self.bins = [np.searchsorted(cuts, g, side="right").astype(kind) for g in predicted]

    def total(self, part: str, threshold: float | None, above: bool = True) -> Quantity:
        """Of the pieces' "value", which counts cases, or "unit", which counts everyone."""

        def make() -> list[Family]:
            count = len(self.lines)
            return [
                self.stack.totals(getattr(piece, part), partial(_sides, bins, count, above), count)
                for piece, bins in zip(self.pieces, self.bins, strict=True)
            ]

        return plus(family[self.lines[threshold]] for family in self.memo((part, above), make))

    def with_outcome(self, outcome: int, threshold: float | None) -> Quantity:
        """The cases at or above a threshold, or with 0 the non-cases.

        Where that is all of them or none, it is so exactly, and a share of them has no error.
        """
        if threshold is not None and self.stack.sandwich is not None:
            lowest, highest = self.memo(("range", outcome), partial(self._range, outcome))
            if not lowest < (line := self.lines[threshold]) <= highest:
                return self.with_outcome(outcome, None) * float(line <= lowest)
        cases = self.total("value", threshold)
        return cases if outcome else self.total("unit", threshold) - cases

    def _range(self, outcome: int) -> tuple[int, int]:
        counts = np.zeros(len(self.lines))
        for piece, bins in zip(self.pieces, self.bins, strict=True):
            counted = value_of(piece.value) != (0 if outcome else value_of(piece.unit))
            counts += np.bincount(bins, np.ravel(counted), len(counts))
        present = np.flatnonzero(counts)
        return present.min(initial=len(counts)), present.max(initial=0)

    @property
    def mass(self) -> Quantity:
        return self.memo("mass", lambda: self.stack.totals(plus(p.mass for p in self.pieces))[0])

    @property
    def size(self) -> float:
        """The effective number of units in the target."""

        def make() -> float:
            return size_of(self.stack.ratio(0.0, value_of(as_column(self.mass))))

        return self.memo("size", make)

    def heaviness(self, weights: Iterable[np.ndarray], threshold: float, above: bool) -> float:
        """The weight of a typical row on one side, or else of any. No row is in two `weights`."""

        def by_bin() -> np.ndarray:
            each = zip(self.bins, weights, strict=True)
            count = len(self.lines)
            return plus(np.array([np.bincount(b, c, count) for c in (w, w * w)]) for b, w in each)

        sums, line = self.memo("heaviness", by_bin), self.lines[threshold]
        side = sums[:, line:] if above else sums[:, :line]
        whole, squares = (side if side.any() else sums).sum(axis=1)
        return float(squares / whole) if whole else 1.0
