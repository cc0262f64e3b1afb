"""Estimates from fits on overlapping rows, as one set with a joint covariance.

A unit that a fit left out has no influence on it. So each fit's deviations go in the columns of its
own units, with zeros elsewhere, and their cross-product is the covariance between the fits too.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from .estimates import Estimates, Method


@dataclass(frozen=True, eq=False)
class Fitted:
    """One fit among several: its columns, its method, and whether it gave degrees of freedom."""

    columns: np.ndarray
    method: Method
    gave_dof: bool


@dataclass(frozen=True, eq=False)
class Joined(Estimates):
    """Whatever is made of one fit's estimates has the degrees of freedom that it has there."""

    fits: Sequence[Fitted] = field(kw_only=True)  # of each estimate

    def take(self, positions: Sequence[int] | np.ndarray) -> Joined:
        taken = super().take(positions)
        own = {each.name: getattr(taken, each.name) for each in fields(taken)}
        return Joined(**own, fits=[self.fits[i] for i in np.asarray(positions).tolist()])

    def linear(self, matrix: np.ndarray) -> Estimates:
        if len(used := {*itertools.compress(self.fits, np.any(matrix != 0, axis=0))}) != 1:
            return super().linear(matrix)
        fit = used.pop()
        dof = self.given_dof if fit.gave_dof else None
        alone = Estimates(self.values, self.deviations[:, fit.columns], fit.method, given_dof=dof)
        return alone.linear(matrix)


def join(parts: Sequence[Estimates], units: Sequence[np.ndarray] | None, count: int) -> Estimates:
    """One after another. `units` places each part's among `count`, unless they share columns."""
    first = parts[0]
    made: dict[str, Any] = {}
    for name in {each.name for each in fields(first)} - {"method", "inversions", "deviations"}:
        each = [getattr(part, name) for part in parts]
        made[name] = None if any(own is None for own in each) else np.concatenate(each)
    if any(part.inversions is not None for part in parts):
        made["inversions"] = [i for p in parts for i in p.inversions or [None] * len(p.values)]
    if units is None and len({(p.method, p.given_dof is None) for p in parts}) == 1:
        return replace(first, deviations=np.vstack([p.deviations for p in parts]), **made)
    fits, blocks = [], []
    for i, part in enumerate(parts):
        width = part.deviations.shape[1]
        columns, width = (np.arange(width), width) if units is None else _at(part, units[i], count)
        blocks.append(np.zeros((len(part.values), width)))
        blocks[-1][:, columns] = part.deviations
        fits += [Fitted(columns, part.method, part.given_dof is not None)] * len(part.values)
    method = min((part.method for part in parts), key=lambda own: own.dof)
    method = replace(method, rows=tuple(part.method.rows for part in parts))
    made |= {"deviations": np.vstack(blocks), "given_dof": np.concatenate([p.dof for p in parts])}
    if type(first) is Estimates:
        return Joined(**made, method=method, fits=fits)
    return replace(first, **made, method=method)


def _at(part: Estimates, units: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """A part's columns, and how many there are. Each repeat has the units, and then any others."""
    repeats = part.method.repeats
    others = part.deviations.shape[1] // repeats - len(units)
    starts = (count + others) * np.arange(repeats)[:, None]
    return (starts + np.r_[units, count + np.arange(others)]).ravel(), (count + others) * repeats
