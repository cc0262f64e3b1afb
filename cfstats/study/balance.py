"""A table and a plot of standardized differences, within subgroups and over imputed data sets."""

from __future__ import annotations

import numbers as kinds
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from .. import marks
from ..baseline.layout import TableOne, pool_tables
from ..data.coding import as_labels, as_text
from ..data.removed import changed
from ..errors import (
    CfstatsError,
    as_list,
    check_count,
    check_option,
    check_poolable,
    check_switches,
)
from ..estimators.cells import Group
from ..estimators.grid import MOST_GROUPS, listed_variables, subgroup_variable
from ..ledger import Ledger, over_data_sets
from ..present.labels import label_text
from ..present.levels import subgroup_words
from ..present.notes import Notes
from ..sample.accounting import vocabulary_of
from ..sample.wording import said
from ..tables import Row, Spanner, Summarized, Table, numbers
from ..tables.names import LabelMap
from .covariates import TermList, covariates
from .differences import TARGET, Differences, largest
from .love_plot import love_plot
from .weights import Weighting
from .wording import Speech

if TYPE_CHECKING:
    from matplotlib.axes import Axes

By = Hashable | Sequence[Hashable]


class Subgroup(NamedTuple):
    """One level of a column or an expression."""

    variable: Hashable
    level: Hashable

    def words(self, speech: Speech) -> str:
        return subgroup_words(speech.names, self.variable, self.level, label_text(self.level))


class Balance(Summarized):
    """Standardized differences between the arms, and between each arm and the target.

    `cf.pool` takes one from each imputed data set, and gives their mean and range.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> study.balance().summary_frame()["comparison"].tolist()
    ['1 vs 0', '0 vs target', '1 vs target']
    """

    def __init__(
        self,
        weighting: Weighting,
        by: By = None,
        terms: TermList = None,
        within: Callable[[Group], Weighting] | None = None,
    ) -> None:
        """`within` gives a subgroup's weights, if it has its own."""
        self.analysis, self.target = weighting.analysis, weighting.target.name
        self._how, self._words = weighting.how, weighting.words
        prepared, differences = weighting.prepared, Differences(weighting)
        self._own, self._ledger = vocabulary_of(prepared), Ledger(weighting.ledger)
        self._comparisons, self._main = differences.comparisons, differences.main
        self._spread = differences.spread
        columns, published = covariates(weighting, terms)
        self._variables = {name: column.variable for name, column in columns.items()}
        x = [column.held for column in columns.values()]
        # Published means are of everyone, and so say nothing of a subgroup.
        means = [published.get(name, np.nan) if by is None else np.nan for name in columns]
        subgroups = {} if by is None else dict(self._divide(weighting, by))
        self._subgroups = list(subgroups)
        masks = list(subgroups.values()) or [np.ones(prepared.sample.count, dtype=bool)]
        in_arms = np.any(list(weighting.members.values()), axis=0)
        self._sizes = np.array([[np.sum(rows & in_arms) for rows in masks]])
        each = [differences] * len(masks)
        if within is not None and subgroups:
            groups = (
                Group(s, f" where {marks.level(*s)}", 1.0 * rows) for s, rows in subgroups.items()
            )
            each = [changed(differences, weighting=within(group)) for group in groups]
            self._ledger = (
                Ledger(note for own in each for note in own.weighting.ledger) | self._ledger
            )
            self._ledger.note("The weights were found within each subgroup.")
        found = [own.of(x, means, rows) for own, rows in zip(each, masks, strict=True)]
        # (before, after and variance ratio; data sets; subgroups; comparisons; terms)
        self._values = np.stack(found, axis=1)[:, None]
        self._shown = np.ones(self._values.shape[2:], dtype=bool)
        if weighting.target.is_published:
            against = [c.parts[1] is TARGET for c in self._comparisons]
            self._shown[:, against] = ~np.isnan(means)
        for shown, rows in zip(self._shown, subgroups.values(), strict=False):
            own = rows & weighting.described
            x_of = (column.values for column in columns.values())
            shown &= [np.fmax.reduce(c[own]) != np.fmin.reduce(c[own]) for c in x_of]
        if not self._shown.any():
            why = "no term varies within a subgroup. Name others with terms=."
            if weighting.target.is_published and len(weighting.members) == 1:
                why = (
                    "the study has one arm, and the target's means are published only for "
                    "everyone, and for the terms in target_means=."
                )
            raise CfstatsError(f"There is nothing to compare: {why}")

    def _divide(self, weighting: Weighting, by: By) -> Iterator[tuple[Subgroup, np.ndarray]]:
        prepared = weighting.prepared
        for variable in listed_variables(by, prepared) or [by]:
            expression = subgroup_variable(variable, prepared)
            codes, levels = as_labels(
                expression.evaluate(prepared.sample.frame), f"by={variable!r}"
            )
            used = np.unique(codes[weighting.described & (codes >= 0)])
            if not 0 < len(used) <= MOST_GROUPS:
                raise CfstatsError(
                    f"by={variable!r} has {len(used):,} values, and must have from 1 to "
                    f'{MOST_GROUPS}. Cut a number into groups, as in by="age >= 65".'
                )
            if lacking := int(np.sum(weighting.described & (codes < 0))):
                self._ledger.note(
                    f"The subgroups of {said(expression)} leave out {marks.people(lacking)} with "
                    "no value of it."
                )
            for code in used:
                level = as_text(levels[code])
                level = bool(level) if isinstance(level, bool | np.bool_) else level
                yield Subgroup(variable, level), codes == code

    @property
    def _imputations(self) -> int:
        return self._values.shape[1]

    def summary_frame(self) -> pd.DataFrame:
        """One row for each term and comparison.

        `before` and `after` are standardized differences. `variance_ratio` is the first group's
        weighted variance over the second's, and is missing for a 0/1 term. With `by`, `variable`
        and `group` name the subgroup. Once pooled, these are means over the data sets, and
        `before_min`, `before_max`, `after_min` and `after_max` give the range.
        """
        groups, pairs, terms = np.nonzero(self._shown)
        values, found = self._values[:, :, groups, pairs, terms], dict[str, object]()
        if self._subgroups:
            variables, levels = zip(*(self._subgroups[g] for g in groups), strict=True)
            found = {"variable": variables, "group": pd.Series(levels, dtype=object)}
        found["term"] = np.array(list(self._variables))[terms].tolist()
        found["comparison"] = [str(self._comparisons[k]) for k in pairs]
        with np.errstate(invalid="ignore"):
            found |= zip(("before", "after", "variance_ratio"), values.mean(axis=1), strict=True)
        for when, own in zip(("before", "after") * (self._imputations > 1), values, strict=False):
            found |= {f"{when}_min": own.min(axis=0), f"{when}_max": own.max(axis=0)}
        return pd.DataFrame(found)

    def remove_data(self) -> None:
        """Do nothing, since a balance table holds no rows."""

    def _compared(self) -> dict[str, int]:
        """The position of each comparison that has a difference."""
        return {str(c): k for k, c in enumerate(self._comparisons) if self._shown[:, k].any()}

    def _versus(self, position: int, speech: Speech) -> str:
        """A comparison, with the user's names for the arms."""
        parts = self._comparisons[position].parts
        return " vs ".join(p if p is TARGET else speech.arm_label(p) or str(p) for p in parts)

    def summary(
        self,
        *,
        comparison: str | Sequence[str] | None = None,
        digits: int = 2,
        labels: LabelMap | None = None,
        title: str | None = None,
        notes: Notes = True,
    ) -> Table:
        """A table with a row for each term, and a section for each subgroup.

        Parameters
        ----------
        comparison : str or list, optional
            Comparisons of `summary_frame`. By default all of them, or once pooled those of `plot`.
        digits : int, default 2
        labels, title, notes : optional
            As in `Results.summary`.
        """
        digits, known = check_count("digits", digits, 0), self._compared()
        speech, pooled = Speech(self._own, labels), self._imputations > 1
        pairs = [k for k in known.values() if k in self._main or not pooled]
        if comparison is not None:
            pairs = [known[check_option("comparison", c, known)] for c in as_list(comparison)]

        def cell(values: np.ndarray) -> str:
            if not np.isfinite(values).all() or np.ptp(values) < 1e-12:
                return numbers.number(float(largest(values, 0)), digits)
            return numbers.interval(values.mean(), values.min(), values.max(), digits)

        rows = []
        for g, shown in enumerate(self._shown[:, pairs].sum(axis=1)):
            if self._subgroups:
                size = numbers.number(self._sizes[:, g].mean(), 0)
                rows.append(Row([f"{self._subgroups[g].words(speech)} (N = {size})"], heading=True))
            for j, term in enumerate(self._variables):
                if shown[j]:
                    cells = [cell(self._values[when, :, g, k, j]) for k in pairs for when in (0, 1)]
                    rows.append(Row([speech.term(term), *cells], bool(self._subgroups) * 1))
        key = f"Differences in means are divided by {self._spread}"
        key += ", within each subgroup." if self._subgroups else "."
        key += (
            f" Values are the mean (and any range) over {self._imputations} imputed data sets."
            * pooled
        )
        if any(numbers.DASH in row.cells for row in rows):
            key += " A dash marks a group in which the term's mean is not known."
        return Table(
            ["Characteristic", *["Before", "After"] * len(pairs)],
            rows,
            title=title or f"Standardized differences before and after {self._how}",
            spanners=[
                Spanner(self._versus(k, speech), 2 * j + 1, 2 * j + 3) for j, k in enumerate(pairs)
            ],
            preamble=[speech.tell(self._words, paper=notes is not True)],
            notes=speech.footnotes(notes, [key], self._ledger),
        )

    def _rows(self, terms: str | Sequence[str] | None) -> dict[str, list[int]]:
        """What each row of a plot is called, and the positions of its terms."""
        each = {term: [j] for j, term in enumerate(self._variables)}
        together: dict[str, list[int]] = {}
        for j, variable in enumerate(self._variables.values()):
            together.setdefault(variable, []).append(j)
        if terms is None:
            named = list(each)
            return {
                named[own[0]] if len(own) == 1 and "(" in named[own[0]] else variable: own
                for variable, own in together.items()
            }
        known = each | together
        if isinstance(terms, str) and terms == "all":
            return each
        if isinstance(terms, str) and terms not in known:
            terms = [part.strip() for part in terms.split("+")]
        return {t: known[check_option("terms", t, known)] for t in as_list(terms, "terms=")}

    def plot(
        self,
        ax: Axes | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        comparison: str | None = None,
        threshold: float | None = 0.1,
        absolute: bool | None = None,
        labels: LabelMap | None = None,
    ) -> Axes:
        """A Love plot, with the rows in order of their imbalance beforehand.

        A variable's row has the largest difference among its levels, or among the variable itself
        and its spline columns and other transforms. An interaction has a row of its own. Subgroups
        differ in colour. Once pooled, a point is the mean over the data sets and a bar the range.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        terms : "all" or list, optional
            ``"all"`` gives a row to each term of `summary_frame`. A list of variables and terms
            gives those rows, in that order. By default each variable has one row.
        comparison : str, optional
            A comparison of `summary_frame`, or ``"largest"`` for the largest absolute difference
            in any. By default it is that between two arms, or the largest between more. The
            target is compared too if the arms are weighted to another source's population.
        threshold : float or None, default 0.1
            Where to draw dashed lines.
        absolute : bool, optional
            Whether to drop the signs. By default they are kept if each row is one term.
        labels : dict, optional
            As in `Results.summary`.
        """
        speech, known, rows = Speech(self._own, labels), self._compared(), self._rows(terms)
        if threshold is not None and not (isinstance(threshold, kinds.Real) and threshold >= 0):
            raise CfstatsError(f"threshold={threshold!r} must be a positive number, or None.")
        pairs = [k for k in known.values() if k in self._main]
        if comparison is not None:
            chosen = check_option("comparison", comparison, [*known, "largest"])
            pairs = list(known.values()) if chosen == "largest" else [known[chosen]]
        if absolute is None:
            absolute = any(len(own) > 1 for own in rows.values())
        check_switches(absolute=absolute)
        values = largest(np.where(self._shown, self._values[:2], np.nan)[:, :, :, pairs], axis=3)
        values = np.stack([largest(values[..., own], axis=3) for own in rows.values()], axis=3)
        if len(pairs) > 1:
            absolute, xlabel = True, "Largest absolute standardized difference"
        else:
            xlabel = "Absolute standardized difference" if absolute else "Standardized difference"
            groups = self._versus(pairs[0], speech)
            xlabel += (", " if len(xlabel + groups) < 44 else ",\n") + groups
        values = np.abs(values) if absolute else values
        worst = np.fmax.reduce(np.abs(values[0]).mean(axis=0), axis=0)
        order = np.flatnonzero(~np.isnan(worst))
        if not len(order):
            raise CfstatsError("None of these terms has a difference in this comparison.")
        if terms is None or (isinstance(terms, str) and terms == "all"):
            order = order[np.argsort(-worst[order], kind="stable")]
        words = [speech.term(row) for row in rows]
        subgroups = [group.words(speech) for group in self._subgroups]
        shown = values[..., order], [words[j] for j in order]
        return love_plot(ax, *shown, subgroups, self._how, xlabel, threshold, absolute)


def pool_diagnostics(parts: Sequence[object]) -> Balance | TableOne | None:
    """The pooled balance or Table 1, if that is what each imputed data set gave."""
    if len(parts) < 2:
        return None
    if len(tables := [part for part in parts if isinstance(part, TableOne)]) == len(parts):
        return pool_tables(tables)
    if len(each := [part for part in parts if isinstance(part, Balance)]) < len(parts):
        return None
    if any(part._imputations > 1 for part in each):
        raise CfstatsError("Some of these are pooled already. Pool the originals at once.")
    outlines = [
        {
            "weights": b._words,
            "arms": b._comparisons,
            "terms": [*b._variables],
            "subgroups": b._subgroups,
        }
        for b in each
    ]
    check_poolable("Balance", outlines, "Ask the same of")
    return changed(
        each[0],
        _values=np.concatenate([part._values for part in each], axis=1),
        _sizes=np.concatenate([part._sizes for part in each]),
        _shown=np.any([part._shown for part in each], axis=0),
        _ledger=over_data_sets([part._ledger for part in each]),
    )
