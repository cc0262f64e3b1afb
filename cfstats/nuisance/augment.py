"""The outcome model's design, with what it gains.

An outcome model must know everything that an estimate conditions on: a tailored model's terms,
each prediction, a subgroup, a rule's columns. It gains each of those unless its own terms already
explain it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from .. import marks
from ..design import Formula
from ..errors import series
from ..fits.terms import Terms
from ..inference.linear import sparse
from ..inference.linear.information import Information
from ..inference.linear.matrix import Matrix
from ..inference.linear.sparse_basis import dependent
from ..memo import Memo
from ..sample.arms import Arms
from ..sample.settings import Settings

T = TypeVar("T")
EXPLAINED = 0.999
ROUNDING = 1e-12


class Treated(Protocol):
    """Rows that each have an arm."""

    arms: Arms
    arm: np.ndarray

    def under(self, arm: int | None = None) -> pd.DataFrame:
        """Their frame, with everyone's treatment set to `arm`."""


class Designing(Protocol):
    """The rows of an outcome model, and a store of their designs."""

    @property
    def sample(self) -> Treated: ...
    @property
    def settings(self) -> Settings: ...
    def terms(self, formula: Formula, extra: bool) -> Terms: ...
    def remember(self, key: Hashable, make: Callable[[], T]) -> T: ...


@dataclass(frozen=True, eq=False)
class ByArm:
    """A named column: one array, or one for each arm if it depends on the treatment."""

    name: str
    values: Sequence[np.ndarray]

    def under(self, arm: int) -> np.ndarray:
        """The column when everyone gets `arm`."""
        return self.values[arm if len(self.values) > 1 else 0]

    def as_treated(self, sample: Treated) -> np.ndarray:
        """The column with each row in its own arm."""
        return np.choose(np.maximum(sample.arm, 0), self.values, mode="clip")


@dataclass(frozen=True, eq=False)
class Gain(ByArm):
    """A column that an estimate conditions on."""

    modifier: bool = False  # a model for all arms also gains its interaction with the treatment
    named: bool = False  # the formula names its column, so only that interaction can be lacking
    whole: bool = False  # however little of it is unexplained, as for a small subgroup
    said: str = ""  # its name with marks, if that is a phrase


def in_words(names: Sequence[str]) -> str:
    """Some gained columns, as a mark."""
    return marks.columns(names, series(names))


def gains_of(terms: Terms, **kind: Any) -> list[Gain]:
    """Each column of a design but its intercept."""
    names = terms.design.names[int(terms.design.has_intercept) :]
    return [Gain(n, [x], **kind) for n, x in zip(names, terms.raw(), strict=True)]


def aliased(terms: Terms, sample: Treated) -> list[Gain]:
    """The columns that were dropped as collinear in the data as treated, under each arm."""
    dropped = np.delete(np.arange(len(terms.design.names)), terms.basis.kept)
    if not len(dropped):
        return []
    under = [terms.raw(sample.under(arm), dropped) for arm in range(len(sample.arms))]
    return [Gain(terms.design.names[j], v) for j, *v in zip(dropped, *under, strict=True)]


def extend(
    terms: Terms,
    designs: Sequence[Matrix],
    columns: Sequence[Sequence[np.ndarray]],
    whole: Container[int] = (),
) -> tuple[list[Matrix], list[int]]:
    """Add to `designs` the part of each column that the first design does not explain.

    Each column has a version for each design. Those at the positions `whole` are added unless
    they are explained exactly. So is one that is explained in the first design alone: a fit
    then knows that it cannot predict on the others. Also returns which columns were added.
    """
    inside = (
        np.ones(terms.count) if terms.rows is None else np.bincount(terms.rows, None, terms.count)
    )
    count, solve = inside.sum(), terms.solve
    designs, added = list(designs), _rare(terms, columns, whole)
    while added:
        longer = [
            Matrix(*design.parts, _scaled([columns[j][k] for j in added], inside))
            for k, design in enumerate(designs)
        ]
        inverse = Information.of(longer[0], inside[None] / count).inverse()
        if not len(inverse.null):
            designs, solve = longer, inverse.solve
            break
        explained = dependent(inverse.null, np.arange(inverse.size) - designs[0].size)
        added = np.delete(added, explained).tolist()
    size = designs[0].size  # what is added from here is orthogonal to the rest
    for position in sorted(set(range(len(columns))) - set(added)):
        versions = columns[position]
        mean = versions[0] @ inside / count
        variance = max(np.square(v - mean) @ inside / count for v in versions)
        centred = [(v - mean * terms.design.has_intercept) * inside for v in versions]
        fit = designs[0].cross(centred[0][None]) / count
        fit[:, :size] = solve(fit[:, :size])
        left = [v - design.predict(fit) for v, design in zip(centred, designs, strict=True)]
        unexplained = [np.sum(np.square(v)) / count for v in left]
        exact = position in whole or unexplained[0] <= ROUNDING * variance
        if max(unexplained) > (ROUNDING if exact else 1 - EXPLAINED) * variance > 1e-27 * mean**2:
            unit = unexplained[0] if unexplained[0] > ROUNDING * variance else max(unexplained)
            designs = [
                Matrix(*design.parts, new / np.sqrt(unit))
                for design, new in zip(designs, left, strict=True)
            ]
            added.append(position)
    return designs, sorted(added)


def _rare(
    terms: Terms, columns: Sequence[Sequence[np.ndarray]], whole: Container[int]
) -> list[int]:
    """The positions of indicators that are added as they are, and sparse, if there are many."""
    found = [j for j in range(len(columns)) if j in whole]
    if not (terms.is_ranked and sparse.repays(len(found), terms.count, exclusive=True)):
        return []
    most = sparse.LARGEST_SHARE * terms.count
    rows = slice(None) if terms.rows is None else terms.rows
    return [
        j
        for j in found
        if all(np.sum(v == 1) == np.count_nonzero(v != 0) <= most for v in columns[j])
        and columns[j][0][rows].any()
    ]


def _scaled(columns: Sequence[np.ndarray], inside: np.ndarray) -> sparse.Part:
    """So that a typical one has a mean square of one."""
    return sparse.scaled(sparse.from_columns(columns), inside * np.sqrt(len(columns)))


def extend_pooled(
    terms: Terms, sample: Treated, under: Sequence[Matrix], gains: Sequence[Gain]
) -> tuple[list[Matrix], list[Gain]]:
    """`extend` for one design over all arms: the design as treated, and then under each arm."""
    columns = [[g.as_treated(sample), *map(g.under, range(len(under)))] for g in gains]
    designs, added = extend(terms, [terms.matrix, *under], columns, _whole(gains))
    return designs, [gains[j] for j in added]


def _whole(gains: Sequence[Gain]) -> set[int]:
    return {position for position, gain in enumerate(gains) if gain.whole}


def fingerprint(terms: Terms, designs: Iterable[Matrix]) -> bytes:
    """Equal for designs that gained equal columns."""
    digest = hashlib.sha1(usedforsecurity=False)
    for design in designs:
        for part in design.parts[len(terms.matrix.parts) :]:
            for numbers in [part] if isinstance(part, np.ndarray) else part.nonzero():
                digest.update(numbers.data)
        digest.update(b"end")
    return digest.digest()


class OutcomeDesign:
    """The design under each arm. It is `pooled` over arms if its formula names the treatment."""

    def __init__(
        self, prepared: Designing, formula: Formula, extra: bool, gains: Sequence[Gain] = ()
    ) -> None:
        self.sample = sample = prepared.sample
        self.terms = terms = prepared.terms(formula, extra)
        self.learned = Memo()  # predictions that used gained columns, which no other model shares
        treated = prepared.settings.treated_columns(formula)
        self.pooled = bool(treated)
        arms = range(len(sample.arms))
        gains = list(gains) if prepared.settings.augment else []
        if self.pooled:
            gains = [g for g in gains if not g.named] + self._interactions(gains)
            own = prepared.remember(
                ("under each arm", terms),
                lambda: terms.on(map(sample.under, arms), treated),
            )
            gains = aliased(terms, sample) + gains
            (self.fitted, *self.under), gained = extend_pooled(terms, sample, own, gains)
            self.gains = [gained] * len(arms)
        else:
            gains = [g for g in gains if not g.named]
            distinct = arms if any(len(g.values) > 1 for g in gains) else [0]
            columns = ([[g.under(arm)] for g in gains] for arm in distinct)
            made = [extend(terms, [terms.matrix], own, _whole(gains)) for own in columns]
            made *= len(arms) // len(made)
            self.under = [designs[0] for designs, _ in made]
            self.gains = [[gains[j] for j in added] for _, added in made]

    def _interactions(self, gains: Sequence[Gain]) -> list[Gain]:
        arms = self.sample.arms
        return [
            Gain(
                f"{g.name}:{arms.label(arm)}",
                [g.under(a) * (a == arm) for a in range(len(arms))],
                whole=g.whole,
                said=g.said and f"{g.said}:{arms.name}",
            )
            for g in gains
            if g.modifier
            for arm in range(1, len(arms))
        ]

    @property
    def added(self) -> list[str]:
        """The names of the columns that were gained, for `marks.columns`."""
        names = dict.fromkeys(gain.said or gain.name for gains in self.gains for gain in gains)
        return [name for name in names if name not in self.terms.design.names]

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for equal designs, so that models which gain the same columns share a fit."""
        return self.terms, fingerprint(self.terms, dict.fromkeys(self.under))

    def features(self, arm: int | None) -> sparse.Part:
        """What a learner sees, rows by terms: under `arm`, or as treated."""
        frame = self.sample.under(arm) if self.pooled else None
        gained = [
            g.as_treated(self.sample) if arm is None else g.under(arm) for g in self.gains[arm or 0]
        ]
        own = self.terms.features(frame)
        return sparse.stacked([own.T, np.array(gained)]).T if gained else own
