"""What results share when more can be derived from them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import marks
from ..data.records import Records
from ..estimators.cells import Cell
from ..estimators.scope import Scope
from ..inference.contrasts import weighted_sums
from ..inference.estimates import Estimates
from ..inference.intervals import DIFFERENCE, Scale
from ..inference.links import LOG
from ..inference.run import Found
from ..present.labels import grouped, marked
from ..present.report import Labels
from ..sample.outcome import Outcome
from ..sentences import p_equals
from ..tables import Table, numbers
from .base import Results
from .origin import Refit

if TYPE_CHECKING:
    from .sensitivity import SensitivityResults

MOST_LISTED = 12  # values in one footnote


class Annotated(Results):
    """Results whose summary also reports findings, such as a test, worked out when it is made."""

    def findings(self, alpha: float) -> list[str]:
        """Sentences for the summary's footnotes."""
        return []

    def _outlive_rows(self) -> dict[str, object]:
        self.findings(0.05)  # each one that needs the rows is cached
        return super()._outlive_rows()

    @functools.wraps(Results.summary)
    def summary(self, alpha: float = 0.05, **options: Any) -> Table:
        shown = copy.copy(self)
        shown.report = self.report.noting(*self.findings(alpha))
        return Results.summary(shown, alpha, **options)


class Tiltable(Annotated):
    """Results that can be found again with an assumption relaxed."""

    def sensitivity(
        self, delta: object = None, assumption: str | None = None
    ) -> SensitivityResults:
        """How the estimates move as an assumption fails, by exponential tilting.

        Where an outcome is not seen (under the other arm in the observational analysis, and in
        the target in the transport analysis), its modelled odds are multiplied by exp(delta). So
        is the mean of a count. A continuous mean is shifted by delta, in the outcome's units.

        Parameters
        ----------
        delta : float, list of float or dict, optional
            In a contrast, the first strategy is tilted by delta and the second by -delta. A dict
            gives a value, or a list, for each treatment level; a level left out is not tilted.
            By default nine values from -1 to 1, times the SD of a continuous outcome.
        assumption : {"confounding", "transport"}, optional
            Tilt only the observational analysis, or only the transport analysis. By default
            each in turn.

        Returns
        -------
        SensitivityResults
            With `tipping_point()`, and a `delta` column in `summary_frame()`.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> effect = cf.TreatmentEffect(study, estimator="dr").fit()
        >>> effect.sensitivity([0, 0.5]).summary_frame()["delta"].tolist()
        [0.0, 0.5]
        """
        from .sensitivity import analyse

        return analyse(copy.copy(self), delta, assumption)


def without(labels: Labels, keys: Container[str]) -> dict[str, Hashable]:
    return {key: value for key, value in labels.items() if key not in keys}


def sets_of(labels: Sequence[Labels], apart_from: Container[str]) -> list[list[int]]:
    """The positions of rows that have the same labels, apart from some."""
    keys = [frozenset(without(row, apart_from).items()) for row in labels]
    return list(grouped(range(len(keys)), keys.__getitem__).values())


def short_names(labels: Sequence[Labels]) -> list[str]:
    """A name for each row, from the labels that tell the rows apart, as a mark."""
    keys = dict.fromkeys(key for row in labels for key in row)
    varying = [key for key in keys if len({row.get(key) for row in labels}) > 1]
    bare = ("model", "metric", "measure", "term", "analysis", "estimator", "assumption", "variable")
    return [
        marked(
            tuple((k, row[k]) for k in varying if k in row),
            ", ".join(str(row[k]) if k in bare else f"{k} {row[k]}" for k in varying if k in row),
        )
        for row in labels
    ]


def by_row(labels: Sequence[Labels], texts: Sequence[str], rest: str) -> str:
    """A text for each row, as part of a sentence. `rest` says where to find a long list."""
    if len(set(texts)) == 1:
        return texts[0]
    parts = [f"{text} ({name})" for text, name in zip(texts, short_names(labels), strict=True)]
    more = f"; and {len(parts) - MOST_LISTED} more{marks.advice(f' in {rest}')}"
    return "; ".join(parts[:MOST_LISTED]) + more * (len(parts) > MOST_LISTED)


def p_text(pvalue: float) -> str:
    if np.isnan(pvalue):
        return "no test"
    return p_equals(numbers.pvalue(pvalue))


def spread(outcome: Outcome, weights: np.ndarray) -> float:
    """The weighted standard deviation of the outcomes that were seen."""
    return float(np.sqrt(np.cov(outcome.values, aweights=weights * outcome.seen)))


def are_ratios(scales: Iterable[Scale]) -> np.ndarray:
    return np.array([scale.link is LOG and scale.null is not None for scale in scales])


@dataclass(frozen=True, eq=False)
class Blend:
    """An `Origin`: `own` times each row of `first`, plus `its` times one of `second`."""

    first: Results
    second: Results
    pairs: np.ndarray
    own: np.ndarray
    its: np.ndarray

    def __post_init__(self) -> None:
        """It holds copies, which keep their rows if the user removes those of the originals."""
        first = copy.copy(self.first)
        second = first if self.second is self.first else copy.copy(self.second)
        vars(self).update(first=first, second=second)

    @classmethod
    def difference(cls, first: Results, second: Results, pairs: Sequence[tuple[int, int]]) -> Blend:
        return cls(first, second, np.array(pairs), np.ones(len(pairs)), -np.ones(len(pairs)))

    @property
    def records(self) -> Records:
        return self.first.origin.records

    @cached_property
    def scope(self) -> Scope | None:
        scope = self.first.origin.scope
        return scope and scope.of(cell for i in range(len(self.pairs)) for cell in self.cells(i))

    def cells(self, position: int) -> Sequence[Cell]:
        i, j = self.pairs[position]
        return [*self.first.origin.cells(i), *self.second.origin.cells(j)]

    def estimates(self) -> Estimates:
        left = self.first.reported.take(self.pairs[:, 0])
        right = self.second.reported.take(self.pairs[:, 1])
        return weighted_sums(self.own, left, self.its, right)

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        firsts, seconds = (
            [
                # The parts of a plain difference have scales of their own.
                Refit(rows[i], change, scale if scale != DIFFERENCE else side.scales[rows[i]])
                for i, change, scale in requests
            ]
            for side, rows in zip((self.first, self.second), self.pairs.T, strict=True)
        )
        if self.first is self.second:  # pooled deviations are aligned only within one call
            both, ledger = self.first.origin.refit(firsts + seconds)
            left, right = (both.take(half) for half in np.split(np.arange(2 * len(requests)), 2))
        else:
            left, ledger = self.first.origin.refit(firsts)
            right, more = self.second.origin.refit(seconds)
            ledger |= more
        at = [request.position for request in requests]
        return weighted_sums(self.own[at], left, self.its[at], right), ledger
