"""Chained equations, on statsmodels' MICEData, which runs the cycles and matches predicted means.

What the chain holds for each gap is a donor: the position of a row that has the value. So every
imputed value is one that was recorded, in its own dtype. Each step refits a model on a resample of
the recorded rows, which are also its donors, so imputations vary as much as the model is uncertain.
A number takes one of the donors whose predicted mean is nearest its own. A category is drawn from a
logistic or multinomial model, since its levels have no mean.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.imputation.mice import MICEData

from ..inference.dual import column_of
from ..inference.influence import Units
from ..inference.linear.matrix import EVERY_ROW, Matrix, Rows
from ..inference.linear.newton import Solution
from ..inference.stack import Stack
from .categorical import fit_classes

DONORS = 10
ROWS_PER_COEFFICIENT = 10  # with fewer, a cell shares a model with the others
ENOUGH_CLUSTERS = 10  # to resample them, and not rows
CLUSTERS_PER_MEAN = 5


@dataclass(frozen=True, eq=False)
class Gappy:
    """A column to impute. Only the rows that are `known` have their `response` and `terms`."""

    name: str
    known: np.ndarray
    response: np.ndarray  # numbers, or the codes of categories
    is_category: bool
    terms: np.ndarray  # (terms, rows): how it predicts the other columns
    of_cluster: bool = False  # it has one value in each cluster


@dataclass(frozen=True, eq=False)
class Conditioning:
    """What is known in every row. Designs are (terms, rows)."""

    terms: np.ndarray
    outcome: np.ndarray
    cell: np.ndarray  # codes of the groups, such as arms, whose slopes may differ
    cluster: np.ndarray | None


class _Step(NamedTuple):
    """One model of one column: the rows that it is fitted on, and those that it fills."""

    known: np.ndarray
    gaps: np.ndarray
    fixed: np.ndarray  # its terms that no imputation changes, on the known rows and then the gaps
    starts: dict[Hashable, Solution]  # its first fit, from which the others start


class _Linear:
    """The model that MICEData predicts from. Noise breaks ties, or they would share ten donors."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def predict(self, params: np.ndarray, exog: np.ndarray) -> np.ndarray:
        return params @ exog + 1e-9 * self.generator.random(exog.shape[1])


class Chain(MICEData):
    """The chain of some rows."""

    def __init__(
        self, columns: Sequence[Gappy], given: Conditioning, generator: np.random.Generator
    ) -> None:
        self.columns, self.given = {f"x{j}": each for j, each in enumerate(columns)}, given
        rows = np.arange(len(given.cell), dtype=float)
        donors = {key: np.where(each.known, rows, np.nan) for key, each in self.columns.items()}
        super().__init__(pd.DataFrame(donors | {"row": rows}), k_pmm=DONORS, rng=generator)
        self.donors = {key: rows.astype(np.intp) for key in self.columns}
        for key, own in self.donors.items():
            own[self.ix_miss[key]] = generator.choice(self.ix_obs[key], len(self.ix_miss[key]))
        self.terms = {key: _standardized(c.terms, c.known) for key, c in self.columns.items()}
        self.steps = {key: list(self._steps(each)) for key, each in self.columns.items()}

    def draws(self, count: int, cycles: int) -> Iterator[list[np.ndarray]]:
        """Each column's donors, in data sets that are some `cycles` apart."""
        for number in range(count):
            self.update_all(cycles * (1 if number else 2) if len(self.columns) > 1 else 1)
            yield [own.copy() for own in self.donors.values()]

    @property
    def is_apart(self) -> bool:
        """Whether no cell shared a model with another."""
        cell = self.given.cell
        return not any(np.ptp(cell[s.known]) for steps in self.steps.values() for s in steps)

    def _steps(self, column: Gappy) -> Iterator[_Step]:
        given, known = self.given, column.known
        cells = 1.0 * (given.cell == np.unique(given.cell)[:, None])
        fixed, left = np.vstack([given.terms, given.outcome]), ~known
        if given.cluster is not None:
            means = self._means(np.vstack([cells[1:], given.outcome, given.terms]))
            if column.of_cluster:
                firsts = np.zeros_like(known)
                firsts[np.unique(given.cluster, return_index=True)[1]] = True
                yield _step(known & firsts, left & firsts, means)
                return
            if given.cluster.max() < CLUSTERS_PER_MEAN * len(means):
                means = means[: len(means) - len(given.terms)]
            fixed = np.vstack([fixed, means, self._of_the_rest(column)])
        size = 1 + len(fixed) + sum(len(c.terms) for c in self.columns.values() if c is not column)
        size *= len(np.unique(column.response[known])) - 1 if column.is_category else 1
        for inside in cells > 0:
            if np.any(inside & left) and np.sum(inside & known) >= ROWS_PER_COEFFICIENT * size:
                yield _step(inside & known, inside & left, fixed)
                left = left & ~inside
        if left.any():
            slopes = [cell * (y - y.mean()) for cell in cells[1:] for y in given.outcome]
            yield _step(known, left, np.vstack([fixed, cells[1:], *slopes]))

    def _means(self, x: np.ndarray) -> np.ndarray:
        """Each row's cluster's means."""
        units = Units(x.shape[1], self.given.cluster)
        return units.spread(units.total(x) / units.total(np.ones((1, units.rows))))

    def _of_the_rest(self, column: Gappy) -> np.ndarray:
        """The mean of the other recorded values in a row's cluster, shrunk where they are few."""
        known, units = 1.0 * column.known[None], Units(len(column.known), self.given.cluster)
        x = (column.terms - column.terms[:, column.known].mean(axis=1, keepdims=True)) * known
        return (units.spread(units.total(x)) - x) / (units.spread(units.total(known)) - known + 1)

    def update(self, vname: str) -> None:
        column, cluster = self.columns[vname], self.given.cluster
        for step in self.steps[vname]:
            x, counts = self._design(vname, step), self._resample(step.known)
            self.ix_miss[vname] = step.gaps
            draw = self._draw_category if column.is_category else self._draw_number
            draw(vname, step, x[:, : len(counts)], x[:, len(counts) :], counts)
            if column.of_cluster and cluster is not None:
                first = np.unique(cluster, return_index=True)[1]
                self.donors[vname] = self.donors[vname][first[cluster]]

    def _design(self, vname: str, step: _Step) -> np.ndarray:
        rows, parts = np.r_[step.known, step.gaps], [step.fixed]
        for key, terms in self.terms.items():
            if key != vname and self.columns[vname].of_cluster:
                parts.append(self._means(terms[:, self.donors[key]])[:, rows])
            elif key != vname:
                parts.append(terms.take(self.donors[key][rows], axis=1))
        return np.vstack(parts)

    def _resample(self, rows: np.ndarray) -> np.ndarray:
        """How often each row is drawn, with its cluster."""
        unit = np.arange(len(rows))
        if self.given.cluster is not None:
            codes = np.unique(self.given.cluster[rows], return_inverse=True)[1]
            unit = codes if codes.max() + 1 >= ENOUGH_CLUSTERS else unit
        count = unit.max() + 1
        return np.bincount(self.rng.integers(count, size=count), minlength=count)[unit]

    def _draw_number(
        self, vname: str, step: _Step, x: np.ndarray, new: np.ndarray, counts: np.ndarray
    ) -> None:
        """Least squares, with a ridge of one row's weight, and then MICEData's matching."""
        y, x = self.columns[vname].response[step.known], np.repeat(x, counts, axis=1)
        y = np.repeat(y - y.mean(), counts) / (y.std() or 1)
        self.params[vname] = np.linalg.solve(x @ x.T + np.eye(len(x)), x @ y)
        self.models[vname], self.k_pmm = _Linear(self.rng), min(DONORS, -(-len(y) // 10))
        self._split = np.repeat(step.known, counts), x, new, dict[str, None](), dict[str, None]()
        self.impute_pmm(vname)

    def get_split_data(self, vname: str) -> tuple[object, ...]:
        return self._split

    def _store_changes(self, col: str, vals: np.ndarray) -> None:
        self.donors[col][self.ix_miss[col]] = vals

    def _draw_category(
        self, vname: str, step: _Step, x: np.ndarray, new: np.ndarray, counts: np.ndarray
    ) -> None:
        """Made-up rows, with the weight of one row for each term, prevent separation."""
        codes = self.columns[vname].response[step.known]
        _, first, codes, sizes = np.unique(codes, True, True, True)
        drawn, size, levels = np.zeros(len(step.gaps), dtype=np.intp), len(x), len(sizes)
        if levels > 1:
            made = np.tile(np.hstack([np.eye(size), -np.eye(size)]), levels)
            made[0], used = 1, counts > 0
            weights = np.r_[counts[used], np.repeat(sizes / sizes.sum() / 2, 2 * size)]
            codes = np.r_[codes[used], np.repeat(np.arange(levels), 2 * size)]
            design = Matrix(np.hstack([x[:, used], made]))
            name, classes = f"{self.columns[vname].name} imputation", list(range(levels))
            for starts in (step.starts or None, None):  # afresh, if a warm start fails
                stack = Stack(weights[None], starts=starts, solutions=step.starts)
                model = fit_classes(stack, design, codes, classes, EVERY_ROW, key=name, name=name)
                if not stack.failed.any():
                    break
            chances = [column_of(p) for p in model.chances(Matrix(new)).values()]
            drawn = np.sum(np.cumsum(chances[:-1], axis=0) < self.rng.random(len(drawn)), axis=0)
        self._store_changes(vname, step.known[first[drawn]])


def _step(known: np.ndarray, gaps: np.ndarray, fixed: np.ndarray) -> _Step:
    known, gaps = np.flatnonzero(known), np.flatnonzero(gaps)
    x = _standardized(fixed[:, np.r_[known, gaps]], slice(len(known)))
    return _Step(known, gaps, np.vstack([np.ones(x.shape[1]), x]), {})


def _standardized(x: np.ndarray, rows: Rows) -> np.ndarray:
    """The terms that vary in some rows, on the scale of those."""
    centre, spread = x[:, rows].mean(axis=1), x[:, rows].std(axis=1)
    varies = spread > 1e-12 * np.abs(centre)
    return (x[varies] - centre[varies, None]) / spread[varies, None]
