"""Standardized differences, before and after weighting or matching:

    (mean in one group - mean in another) / s

s is fixed for each term, so that only a change in the means changes a difference. It is the
unweighted standard deviation in the target if that is an arm, and else the root of the arms' mean
variance. A 0/1 term has the variance p (1 - p).
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import plotting
from ..data.coding import as_numbers, as_text
from ..data.describe import moments, standardized_difference
from ..design import Formula
from ..errors import CfstatsError, check_option
from ..fits.terms import Terms
from ..present.labels import Versus, Worded
from ..tables import Names, Row, Spanner, Summarized, Table, numbers
from ..tables.names import LabelMap
from .weights import Weighting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Moments = dict[int | None, tuple[np.ndarray, np.ndarray]]  # of each arm, and of the target
TARGET = Worded("target")
MOST_LEVELS = 20  # of a column that is matched exactly, for its levels to be listed


class Balance(Summarized):
    """Standardized differences between the arms, and between each arm and the target.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> study.balance().summary_frame()["comparison"].tolist()
    ['1 vs 0', '0 vs target', '1 vs target']
    """

    def __init__(self, weighting: Weighting) -> None:
        self.analysis, self.target = weighting.analysis, weighting.target.name
        self._how, self._words = weighting.how, weighting.words
        self._arms = weighting.prepared.sample.arms
        self._frame, self._pairs, spread = _differences(weighting)
        self._notes = [f"Differences in means are divided by {spread}.", *weighting.ledger.texts]
        self._across_sources = weighting.target.is_published or weighting.analysis == "transport"

    def summary_frame(self) -> pd.DataFrame:
        """One row for each term and comparison.

        `before` and `after` are standardized differences. `variance_ratio` is the first group's
        weighted variance over the second's, and is missing for a 0/1 term.
        """
        return self._frame.copy()

    def remove_data(self) -> None:
        """Do nothing, since a balance table holds no rows."""

    def _comparison(self, code: str, names: Names) -> str:
        """A comparison such as "1 vs 0", with the user's names for the arms."""
        arms = self._arms
        words = {str(a): names.level(arms.name, a) or names.bare_arm(a) for a in arms.levels}
        return " vs ".join(words.get(part) or part for part in map(str, self._pairs[code].parts))

    def _wide(self, column: str) -> pd.DataFrame:
        frame = self._frame
        wide = frame.pivot(index="term", columns="comparison", values=column)
        return wide.loc[frame["term"].unique(), frame["comparison"].unique()]

    def summary(
        self, *, digits: int = 2, labels: LabelMap | None = None, title: str | None = None
    ) -> Table:
        """A table with a row for each term. `labels` is as in `Results.summary`."""
        before, after, names = self._wide("before"), self._wide("after"), Names(labels)
        cells = np.stack([before, after], axis=2).reshape(len(before), -1)
        rows = [
            Row([names.term(term), *(numbers.number(x, digits) for x in values)])
            for term, values in zip(before.index, cells, strict=True)
        ]
        return Table(
            ["Term", *["Before", "After"] * before.shape[1]],
            rows,
            title=title or f"Standardized differences before and after {self._how}",
            spanners=[
                Spanner(self._comparison(c, names), 2 * j + 1, 2 * j + 3)
                for j, c in enumerate(before.columns)
            ],
            preamble=[self._words],
            notes=self._notes,
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        comparison: str | None = None,
        threshold: float | None = 0.1,
        absolute: bool = False,
        labels: LabelMap | None = None,
    ) -> Axes:
        """A Love plot, with the terms in order of their imbalance beforehand.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        comparison : str, optional
            A comparison of `summary_frame`, or ``"largest"`` for each term's largest absolute
            difference. By default it is that between two arms, and the largest for more arms
            or for a trial that is weighted to another population.
        threshold : float or None, default 0.1
            Where to draw dashed lines.
        absolute : bool, default False
            Whether to drop the signs.
        labels : dict, optional
            As in `Results.summary`.
        """
        wide = [self._wide("before"), self._wide("after")]
        known, words = list(wide[0].columns), Names(labels)
        if comparison is None:
            between = [c for c in known if self._pairs[c].parts[1] is not TARGET]
            comparison = "largest" if self._across_sources or len(between) != 1 else between[0]
        if check_option("comparison", comparison, [*known, "largest"]) == "largest":
            series, absolute = [w.abs().max(axis=1) for w in wide], True
            xlabel = "Largest absolute standardized difference"
        else:
            series = [w[comparison].abs() if absolute else w[comparison] for w in wide]
            xlabel = "Absolute standardized difference" if absolute else "Standardized difference"
            groups = self._comparison(comparison, words)
            xlabel += (", " if len(xlabel + groups) < 44 else ",\n") + groups
        terms = series[0].dropna().abs().sort_values(kind="stable").index
        values, y = np.array([s[terms] for s in series]), np.arange(len(terms))
        names = [plotting.literal(words.term(term)) for term in terms]
        width = max(plotting.COLUMN_WIDTH, 2.9 + 0.065 * max(map(len, names)))
        ax = plotting.axes(ax, height=1.25 + 0.19 * len(terms), width=width)
        edge = 1.15 * np.abs(values[np.isfinite(values)]).max(initial=threshold or 0.1)
        for x, when, look in zip(values, ("Before", "After"), (1, 0), strict=True):
            style = plotting.point_style(look)
            style["markerfacecolor"] = "white" if look else style["color"]
            finite = np.isfinite(x)
            ax.plot(x[finite], y[finite], linestyle="", label=f"{when} {self._how}", **style)
            for row in np.flatnonzero(np.isinf(x)):  # an arrow at the edge
                style.update(marker=">" if x[row] > 0 else "<", markersize=4 + 3 * look)
                ax.plot(np.sign(x[row]) * edge, row, **style)
        ax.axvline(0, **plotting.GUIDE)
        for side in () if threshold is None else (1,) if absolute else (-1, 1):
            ax.axvline(side * (threshold or 0), linestyle="--", **plotting.GUIDE)
        ax.set_yticks(y, names)
        ax.set_ylim(-0.6, len(terms) - 0.4)
        ax.grid(axis="y", color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)
        place = plotting.below(ax, lines=xlabel.count("\n") + 1)
        return plotting.finish(ax, xlabel, ncols=2, handletextpad=0, columnspacing=0.8, **place)


def shown_columns(terms: Terms, treatment: set[Hashable]) -> Iterator[tuple[str, np.ndarray]]:
    """Every level of each category, each number as recorded, and each other column of a design."""
    formula, design = terms.formula, terms.design
    rows = slice(None) if terms.rows is None else terms.rows

    def padded(values: np.ndarray) -> np.ndarray:
        column = np.zeros(terms.count)
        column[rows] = values
        return column

    untreated = [f for f in formula.factors if treatment.isdisjoint(f.columns)]
    allowed = {name for f in untreated for name in (f.text, *f.columns)}
    labelled = {factor.expression.text for factor in design.factors if factor.levels is not None}
    categories = {}
    for name, values in terms.categories.items():
        if name in formula.columns and terms.frame[name].nunique() > len(values.cat.categories):
            # Levels that are cut from a column are not that column's own.
            name = next(f.text for f in formula.factors if f.text in labelled and name in f.columns)
        categories[name] = values
    for name in formula.columns:
        values = terms.frame[name]
        if name in allowed - set(categories) and pd.api.types.is_numeric_dtype(values):
            yield str(name), padded(as_numbers(values, repr(name)))
    for name, values in categories.items():
        for code, level in enumerate(values.cat.categories if name in allowed else ()):
            if code or list(map(str, values.cat.categories)) != ["False", "True"]:  # else a mirror
                yield f"{name}[{as_text(level)}]", padded(values.cat.codes.to_numpy() == code)
    wanted = set()
    for factors in ([formula.factors[i] for i in term] for term in formula.terms if term):
        shown = len(factors) == 1 and (factors[0].column or factors[0].text in labelled)
        if not shown and all(factor in untreated for factor in factors):
            wanted.add(":".join(factor.text for factor in factors))
    first = int(design.has_intercept)
    for name, text, x in zip(design.names[first:], design.terms[first:], terms.raw(), strict=True):
        if text in wanted:
            yield name, x


def _covariates(weighting: Weighting) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The columns of every nuisance formula, and the published means of any of them."""
    prepared, columns = weighting.prepared, dict[str, np.ndarray]()
    settings, extra = prepared.settings, weighting.analysis == "observational"
    formulas = {"treatment": settings.treatment} | settings.formulas
    for role, formula in formulas.items():
        if role != "extra_confounders":
            terms = prepared.terms(formula, extra and role == "treatment")
            columns |= shown_columns(terms, settings.treatment_columns)
    for column in weighting.exact:
        if prepared.sample.frame[column].nunique() <= MOST_LEVELS and column not in columns:
            formula = Formula.of_columns([column], categorical=True)
            columns |= shown_columns(Terms(formula, prepared.sample.frame), set())
    published = {}
    if settings.target_means is not None:
        means, values = settings.target_means.means, settings.target_means.values
        for (term, mean), x in zip(means.items(), values(prepared.sample.frame), strict=True):
            name = next((k for k, known in columns.items() if np.array_equal(known, x)), term)
            columns[name], published[name] = x, mean
    if not columns:
        raise CfstatsError("The study's formulas have no covariates, so none can be balanced.")
    return columns, published


def _differences(weighting: Weighting) -> tuple[pd.DataFrame, dict[str, Versus], str]:
    sample, members, target = weighting.prepared.sample, weighting.members, weighting.target
    columns, published = _covariates(weighting)
    x, base = np.array(list(columns.values())).T, sample.weights
    binary = ((x == 0) | (x == 1)).all(axis=0)

    def describe(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = moments(x[rows], weights)
        return mean, np.where(binary, mean * (1 - mean), variance)

    before: Moments = {arm: describe(rows, base[rows]) for arm, rows in members.items()}
    after: Moments = {arm: describe(rows, weighting.shares(rows)) for arm, rows in members.items()}
    inside = weighting.mass > 0
    whole = describe(inside, weighting.mass[inside])
    pooled = pd.DataFrame([variance for _, variance in before.values()]).mean().to_numpy()
    same = [arm for arm, rows in members.items() if np.array_equal(weighting.mass, base * rows)]
    variance, words = pooled, "the standard deviation pooled over the arms"
    if same or target.arms:
        variance, words = whole[1], f"the standard deviation in {target.words}"
    for fallback in (pooled, whole[1]):
        variance = np.where(variance > 0, variance, np.nan_to_num(fallback))
    if target.is_published:
        whole = np.array([published.get(name, np.nan) for name in columns]), whole[1] * np.nan
    before[None] = after[None] = whole
    pairs: list[tuple[int, int | None]] = [(b, a) for a, b in itertools.combinations(members, 2)]
    # An arm that is the target, and keeps its weights, would only repeat the arms' differences.
    if not same or not np.allclose(weighting.weights[inside], base[inside]) or not pairs:
        pairs += [(arm, None) for arm in members]
    parts, levels, named = [], sample.arms.levels, {}
    for first, second in pairs:
        label = Versus((levels[first], TARGET if second is None else levels[second]))
        named[str(label)] = label
        part: dict[str, object] = {"term": list(columns), "comparison": str(label)}
        for when, found in (("before", before), ("after", after)):
            gap = found[first][0] - found[second][0]
            part[when] = standardized_difference(gap, variance, variance)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(binary, np.nan, after[first][1] / after[second][1])
        parts.append(pd.DataFrame(part | {"variance_ratio": ratio}).dropna(subset=["before"]))
    return pd.concat(parts, ignore_index=True), named, f"{words}, before {weighting.how}"
