"""The outcome model's design, with what it gains.

An outcome model must know everything that an estimate conditions on: a tailored model's terms,
each prediction, a subgroup, a rule's columns. It gains each of those unless its own terms already
explain it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..design import Formula
from ..inference.matrix import Matrix
from ..nuisance.terms import Terms
from .memo import Memo
from .prepared import Prepared

EXPLAINED = 0.999


@dataclass(frozen=True, eq=False)
class Gain:
    """A column that an estimate conditions on: one array, or one for each arm."""

    name: str
    values: Sequence[np.ndarray]
    modifier: bool = False  # a model for all arms also gains its interaction with the treatment
    named: bool = False  # the formula names its column, so only that interaction can be lacking

    def under(self, arm: int) -> np.ndarray:
        return self.values[arm if len(self.values) > 1 else 0]


def gains_of(terms: Terms, *, modifier: bool = False, named: bool = False) -> list[Gain]:
    """Each column of a design but its intercept."""
    names = terms.design.names[int(terms.design.has_intercept) :]
    return [Gain(n, [x], modifier, named) for n, x in zip(names, terms.raw(), strict=True)]


def extend(
    terms: Terms, designs: Sequence[Matrix], columns: Sequence[Sequence[np.ndarray]]
) -> tuple[list[Matrix], list[int]]:
    """Add to `designs` the part of each column that the first design does not explain.

    Each column has a version for each design. Also returns which columns were added.
    """
    inside = (
        np.ones(terms.count) if terms.rows is None else np.bincount(terms.rows, None, terms.count)
    )
    count, designs, added = inside.sum(), list(designs), []
    for position, versions in enumerate(columns):
        mean = versions[0] @ inside / count
        variance = np.square(versions[0] - mean) @ inside / count
        centred = [(v - mean * terms.design.has_intercept) * inside for v in versions]
        fit = designs[0].cross(centred[0][None]) / count
        left = [v - design.predict(fit) for v, design in zip(centred, designs, strict=True)]
        unexplained = np.mean(np.square(left[0])) * terms.count / count
        if unexplained > (1 - EXPLAINED) * variance > 1e-24 * mean**2:
            designs = [
                Matrix(*design.parts, new / np.sqrt(unexplained))
                for design, new in zip(designs, left, strict=True)
            ]
            added.append(position)
    return designs, added


class OutcomeDesign:
    """The design under each arm. It is `pooled` over arms if its formula names the treatment."""

    def __init__(
        self, prepared: Prepared, formula: Formula, extra: bool, gains: Sequence[Gain] = ()
    ) -> None:
        self.sample = sample = prepared.sample
        self.terms = terms = prepared.terms(formula, extra)
        self.learned = Memo()  # predictions that used gained columns, which no other model shares
        self.pooled = prepared.mentions_treatment(formula)
        arms = range(len(sample.arms))
        gains = list(gains) if prepared.settings.augment else []
        if self.pooled:
            gains = [g for g in gains if not g.named] + self._interactions(gains)
            own = prepared.remember(
                ("under each arm", terms), lambda: [terms.on(sample.under(arm)) for arm in arms]
            )
            columns = [[self._as_treated(g), *map(g.under, arms)] for g in gains]
            (self.fitted, *self.under), added = extend(terms, [terms.matrix, *own], columns)
            self.gains = [[gains[j] for j in added]] * len(arms)
        else:
            gains = [g for g in gains if not g.named]
            distinct = arms if any(len(g.values) > 1 for g in gains) else [0]
            made = [extend(terms, [terms.matrix], [[g.under(a)] for g in gains]) for a in distinct]
            made *= len(arms) // len(made)
            self.under = [designs[0] for designs, _ in made]
            self.gains = [[gains[j] for j in added] for _, added in made]

    def _interactions(self, gains: Sequence[Gain]) -> list[Gain]:
        arms = self.sample.arms
        return [
            Gain(f"{g.name}:{arms.label(arm)}", [g.under(a) * (a == arm) for a in range(len(arms))])
            for g in gains
            if g.modifier
            for arm in range(1, len(arms))
        ]

    def _as_treated(self, gain: Gain) -> np.ndarray:
        return np.choose(np.maximum(self.sample.arm, 0), gain.values, mode="clip")

    @property
    def added(self) -> list[str]:
        """The names of the columns that were gained."""
        return list(dict.fromkeys(gain.name for gains in self.gains for gain in gains))

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for equal designs, so that models which gain the same columns share a fit."""
        digest = hashlib.sha1(usedforsecurity=False)
        for design in dict.fromkeys(self.under):
            for part in design.parts[1:]:
                digest.update(part.data)
        return self.terms, digest.digest()

    def features(self, arm: int | None) -> np.ndarray:
        """What a learner sees, rows by terms: under `arm`, or as treated."""
        frame = self.sample.under(arm) if self.pooled else None
        gained = [
            self._as_treated(g) if arm is None else g.under(arm) for g in self.gains[arm or 0]
        ]
        return np.vstack([self.terms.raw(frame), *gained]).T
