"""A formula's right side on a study's rows, ready to fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from functools import cached_property

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula
from ..design.matrix import fit_design
from ..design.values import Values
from ..errors import CfstatsError, listing, quoted
from ..inference.influence import padded
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import Matrix
from ..inference.linear.sparse import Part, repays
from ..inference.linear.sparse_basis import SparseBasis

MANY_LEVELS = 25


class Terms:
    """A design in its basis. With `rows`, it is built on those and zero elsewhere.

    Large categories and many rare 0/1 columns are held sparse. A design that is for learners need
    not be `ranked`, and if it is large it then has no basis until one is asked for.
    """

    def __init__(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        rows: np.ndarray | None = None,
        *,
        ranked: bool = True,
    ) -> None:
        self.formula, self.count = formula, len(frame)
        self.rows = None if rows is None or rows.all() else np.flatnonzero(rows)
        self.frame = self._own(frame)
        self.design, values = fit_design(formula, self.frame)
        sparse = self._sparse_basis(values, ranked)
        self._plain: np.ndarray | None = None  # the columns, while they have no basis
        self._waits = not (sparse or ranked) and repays(len(self.design.names), values.count, False)
        if sparse is None:
            self.design.check_dense(values.count, range(len(self.design.names)))
            self._plain = self.design.dense(values)
        else:
            self.basis = sparse
        if not self._waits and not len(self.basis.kept):
            raise CfstatsError(
                f"The formula {quoted(formula.text)} has no terms. Write ~ 1 for none."
            )

    @cached_property
    def basis(self) -> Basis | SparseBasis:
        x, self._plain = self._plain, None
        assert x is not None
        return Basis(x.copy() if self._waits else x, self.design.has_intercept)

    @cached_property
    def matrix(self) -> Matrix:
        if isinstance(basis := self.basis, Basis):
            return Matrix(self._pad(basis.matrix))
        matrix = Matrix(*map(self._pad, basis.matrix.parts))
        matrix.moments = basis.inverse
        return matrix

    def _sparse_basis(self, values: Values, ranked: bool) -> SparseBasis | None:
        design = self.design
        if not (sets := values.sparse_sets(design.parts)):
            return None
        others = sorted(set(range(len(design.names))).difference(*sets))
        design.check_dense(values.count, others)
        x, parts = design.dense(values, others), [design.sparse(values, own) for own in sets]
        basis = SparseBasis(x, parts, [others, *sets], design.has_intercept, ranked)
        return basis if basis.is_sound else None

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self.rows is None else frame[list(self.formula.columns)].iloc[self.rows]

    def _pad(self, x: Part) -> Part:
        return x if self.rows is None else padded(x, self.rows, self.count)

    @property
    def names(self) -> list[str]:
        """The columns that are fitted."""
        return [self.design.names[j] for j in self.basis.kept]

    @property
    def is_ranked(self) -> bool:
        """Whether every collinear column was dropped."""
        return not self.matrix.is_sparse or self.matrix.moments is not None

    def solve(self, moments: np.ndarray, /) -> np.ndarray:
        """Least squares coefficients, from a column's mean products with the terms."""
        return self.basis.solve(moments) if isinstance(self.basis, SparseBasis) else moments

    @cached_property
    def large(self) -> tuple[list[str], int]:
        """The categories of many levels, and the count of the fitted columns that have one."""
        factors, parts = self.design.factors, self.design.parts
        many = {j for j, own in enumerate(factors) if len(own.levels or ()) >= MANY_LEVELS}
        count = sum(any(j in many for j, _ in parts[k]) for k in self.basis.kept) if many else 0
        return [factors[j].expression.text for j in sorted(many)], count

    @property
    def collinear(self) -> str | None:
        """A sentence that names the dropped columns, if there are any."""
        if self._waits or len(self.basis.kept) == len(self.design.names) or not self.is_ranked:
            return None
        dropped = np.delete(np.array(self.design.names, dtype=object), self.basis.kept)
        which = marks.mark("coefficients", listing(dropped), list(dropped))
        where = marks.instead(quoted(self.formula.right), "the model")
        return f"Dropped {which} from {where}: constant, or an exact combination of earlier terms."

    def on(self, frames: Iterable[pd.DataFrame], changed: Set[Hashable]) -> list[Matrix]:
        """The design on the same rows with some columns `changed`, such as the treatment."""
        frames, reading = list(map(self._own, frames)), self.design.reading(changed)
        basis = self.basis
        if isinstance(basis, Basis):
            return [Matrix(x) for x in self._shifted(basis, reading, reading, frames)]
        moved = np.flatnonzero(np.isin(basis.places[0], reading)).tolist()
        parts = [self._shifted(basis.dense, moved, basis.places[0][moved].tolist(), frames)]
        for number, places in enumerate(basis.places[1:]):
            again = (self._pad(basis.scale(number, self._sparse(places, f))) for f in frames)
            same = [self.matrix.parts[1 + number]] * len(frames)
            parts.append(list(again) if np.isin(places, reading).any() else same)
        return [Matrix(*own) for own in zip(*parts, strict=True)]

    def _shifted(
        self, basis: Basis, moved: list[int], positions: list[int], frames: list[pd.DataFrame]
    ) -> list[Part]:
        """Dense columns, of which some have `moved`, and lie at these `positions` of the design."""
        design = self.design.only(positions)
        before, rotation = design.matrix(self.frame), basis.rotation[:, moved]
        changes = (design.matrix(frame) - before for frame in frames)
        shifts = (rotation * x if len(moved) == 1 else rotation @ x for x in changes)
        return [self._pad(np.add(shift, basis.matrix, out=shift)) for shift in shifts]

    def at(self, frame: pd.DataFrame) -> Matrix:
        """The design of other rows."""
        design, basis = self.design, self.basis
        if isinstance(basis, Basis):
            return Matrix(basis.apply(design.matrix(frame)))
        values, (dense, *sparse) = design.values(frame), (own.tolist() for own in basis.places)
        parts = (basis.scale(j, design.sparse(values, own)) for j, own in enumerate(sparse))
        return Matrix(basis.dense.apply(design.dense(values, dense)), *parts)

    def _sparse(self, positions: Iterable[int], frame: pd.DataFrame) -> Part:
        design = self.design.only(list(positions))
        return design.sparse(design.values(frame), range(len(design.names)))

    def raw(
        self, frame: pd.DataFrame | None = None, positions: Iterable[int] | None = None
    ) -> np.ndarray:
        """The columns as the formula gives them, dense: all but the intercept, or some."""
        frame = self.frame if frame is None else self._own(frame)
        if positions is not None:
            return self._pad(self.design.only(list(positions)).matrix(frame))
        return self._pad(self.design.matrix(frame)[int(self.design.has_intercept) :])

    def split(self) -> tuple[np.ndarray, Sequence[Part]]:
        """The columns of `raw` that are held dense, and parts that span the others."""
        if isinstance(self.basis, Basis):
            return self.raw(), ()
        dense = self.basis.places[0][int(self.design.has_intercept) :]
        return self.raw(positions=dense.tolist()), self.matrix.parts[1:]

    def features(self, frame: pd.DataFrame | None = None) -> Part:
        """`raw` as a learner takes it, rows by terms. It is sparse if the design is."""
        if frame is None and self._plain is not None:
            return self._pad(self._plain[int(self.design.has_intercept) :]).T
        if not self.matrix.is_sparse:
            return self.raw(frame).T
        return self._own_sparse if frame is None else self._sparse_features(self._own(frame))

    @cached_property
    def _own_sparse(self) -> Part:
        return self._sparse_features(self.frame)

    def _sparse_features(self, frame: pd.DataFrame) -> Part:
        positions = range(self.design.has_intercept, len(self.design.names))
        return self._pad(self._sparse(positions, frame)).T

    def columns(self, positions: Iterable[int] | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """The columns of `raw`, or those at some positions of the design, one at a time."""
        design = self.design
        values, every = design.values(self.frame), range(design.has_intercept, len(design.names))
        for position in every if positions is None else positions:
            yield position, self._pad(design.dense(values, [position]))[0]

    @cached_property
    def categories(self) -> dict[Hashable, pd.Series]:
        """Each categorical factor's values, indexed by position in the study."""
        index = np.arange(self.count) if self.rows is None else self.rows
        return {k: v.set_axis(index) for k, v in self.design.categories(self.frame).items()}

    def factors(self) -> Iterator[pd.Series]:
        """The `categories`, and each number with just two values, indexed in the same way."""
        yield from (values.rename(name) for name, values in self.categories.items())
        names = self.design.terms
        others = range(self.design.has_intercept, len(names))
        for position, x in self.columns(j for j in others if names[j] not in self.categories):
            if not np.any((x > x.min()) & (x < x.max())):
                yield pd.Series(x, name=names[position])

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
