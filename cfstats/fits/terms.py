"""A formula's right side on a study's rows, ready to fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence, Set
from functools import cached_property

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula, build_design
from ..errors import CfstatsError, listing
from ..inference.basis import Basis
from ..inference.influence import scatter
from ..inference.matrix import Matrix


class Terms:
    """A design in its orthonormal basis. With `rows`, it is built on those and zero elsewhere."""

    def __init__(self, formula: Formula, frame: pd.DataFrame, rows: np.ndarray | None = None):
        self.formula, self.count = formula, len(frame)
        self.rows = None if rows is None or rows.all() else np.flatnonzero(rows)
        self.frame = self._own(frame)
        self.design, raw = build_design(formula, self.frame)
        self.basis = Basis(raw, self.design.has_intercept)
        if not len(self.basis.kept):
            raise CfstatsError(f"The formula {formula.text!r} has no terms. Write ~ 1 for none.")
        self.matrix = Matrix(self._pad(self.basis.matrix))

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self.rows is None else frame[list(self.formula.columns)].iloc[self.rows]

    def _pad(self, x: np.ndarray) -> np.ndarray:
        return x if self.rows is None else scatter(x, self.rows, self.count)

    @property
    def names(self) -> list[str]:
        """The columns that are fitted."""
        return [self.design.names[j] for j in self.basis.kept]

    @property
    def collinear(self) -> str | None:
        """A sentence that names the dropped columns, if there are any."""
        if len(self.basis.kept) == len(self.design.names):
            return None
        dropped = np.delete(np.array(self.design.names, dtype=object), self.basis.kept)
        which = marks.mark("coefficients", listing(dropped), list(dropped))
        where = marks.instead(repr(self.formula.right), "the model")
        return f"Dropped {which} from {where}: constant, or an exact combination of earlier terms."

    def on(self, frames: Iterable[pd.DataFrame], changed: Set[Hashable]) -> list[Matrix]:
        """The design on the same rows with some columns `changed`, such as the treatment."""
        moved, design = self.design.reading(changed)
        before, rotation = design.matrix(self.frame), self.basis.rotation[:, moved]
        changes = (design.matrix(self._own(frame)) - before for frame in frames)
        shifts = (rotation * x if len(moved) == 1 else rotation @ x for x in changes)
        return [Matrix(self._pad(np.add(shift, self.basis.matrix, out=shift))) for shift in shifts]

    def raw(self, frame: pd.DataFrame | None = None) -> np.ndarray:
        """The columns as the formula gives them, without the intercept: (terms, rows)."""
        x = self.design.matrix(self.frame if frame is None else self._own(frame))
        return self._pad(x[int(self.design.has_intercept) :])

    @cached_property
    def categories(self) -> dict[Hashable, pd.Series]:
        """Each categorical factor's values, indexed by position in the study."""
        index = np.arange(self.count) if self.rows is None else self.rows
        return {k: v.set_axis(index) for k, v in self.design.categories(self.frame).items()}

    @cached_property
    def factors(self) -> list[pd.Series]:
        """The `categories`, and each number with just two values, indexed in the same way."""
        found = [values.rename(name) for name, values in self.categories.items()]
        own = self.design.terms[int(self.design.has_intercept) :]
        for name, x in zip(own, self.raw(), strict=True):
            if name not in self.categories and not np.any((x > x.min()) & (x < x.max())):
                found.append(pd.Series(x, name=name))
        return found

    def blame(self, values: np.ndarray) -> list[str]:
        """The terms that best predict `values`."""
        values = np.asarray(values if self.rows is None else values[self.rows], dtype=float)
        return list(dict.fromkeys(self.design.terms[j] for j in self.basis.blame(values)))


def describe(
    terms: Sequence[Terms],
    rows: np.ndarray,
    lacking: np.ndarray,
    pattern: np.ndarray | None = None,
) -> str:
    """What sets `rows` apart: levels that no `lacking` row has, or else the strongest terms.

    `pattern` is what those terms should predict, when that is more than being one of `rows`.
    """
    for name, values in (item for t in terms for item in t.categories.items()):
        position = values.index.to_numpy()
        absent = set(values[rows[position]].unique()) - set(values[lacking[position]].unique())
        if absent:
            return f"with {levels_of(name, absent)}"
    blamed = terms[0].blame(rows if pattern is None else pattern)
    return f"set apart by {marks.columns(blamed, listing(blamed))}"


def levels_of(name: Hashable, values: Iterable[Hashable]) -> str:
    """Some levels of a category, as a mark."""
    values = sorted(values, key=str)
    return marks.mark("levels", f"{name} = {listing(values)}", name, values)
