"""What results share when more can be derived from them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import CfstatsError, strict
from ..inference.contrasts import weighted_sums
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..inference.links import LOG
from ..tables import Table, numbers
from .base import Results

if TYPE_CHECKING:
    from .sensitivity import SensitivityResults

MOST_LISTED = 12  # values in one footnote

Request = tuple[int, Callable[[Any], Any]]  # a position, and a change to the model's row there


class Annotated(Results):
    """Results whose summary also reports findings, such as a test, worked out when it is made."""

    def findings(self, alpha: float) -> list[str]:
        """Sentences for the summary's footnotes."""
        return []

    @functools.wraps(Results.summary)
    def summary(self, alpha: float = 0.05, **options: Any) -> Table:
        shown, found = copy.copy(self), dict.fromkeys(self.findings(alpha), False)
        shown.report = replace(self.report, notes=found | self.report.notes)
        return Results.summary(shown, alpha, **options)


class Tiltable(Annotated):
    """Results that can be found again with an assumption relaxed."""

    origin: Any = None  # what they were made from, when that is other results and not a model

    @strict
    def sensitivity(self, delta: Any = None, assumption: str | None = None) -> SensitivityResults:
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

        return analyse(self, delta, assumption)


@dataclass(frozen=True, eq=False)
class Blend:
    """Each estimate is `own` times a row of `first` plus `its` times a row of `second`."""

    first: Results
    second: Results
    pairs: np.ndarray
    own: np.ndarray
    its: np.ndarray

    @classmethod
    def difference(cls, first: Results, second: Results, pairs: Any) -> Blend:
        return cls(first, second, np.array(pairs), np.ones(len(pairs)), -np.ones(len(pairs)))

    def estimates(self) -> Estimates:
        left, right = reported(self.first), reported(self.second)
        left, right = left.take(self.pairs[:, 0]), right.take(self.pairs[:, 1])
        return weighted_sums(self.own, left, self.its, right)

    def refit(self, requests: Sequence[Request]) -> Estimates:
        firsts, seconds = ([(rows[i], change) for i, change in requests] for rows in self.pairs.T)
        if self.first is self.second:  # pooled deviations are aligned only within one call
            both = refit(self.first, firsts + seconds)
            left, right = (both.take(half) for half in np.split(np.arange(2 * len(requests)), 2))
        else:
            left, right = refit(self.first, firsts), refit(self.second, seconds)
        at = [position for position, _ in requests]
        return weighted_sums(self.own[at], left, self.its[at], right)

    def sources(self, position: int) -> list[tuple[Results, int]]:
        return list(zip((self.first, self.second), self.pairs[position], strict=True))


def refit(results: Results, requests: Sequence[Request], bounded: bool = True) -> Estimates:
    """Some estimates again, each after a change to the rows of the models that it came from."""
    if (origin := getattr(results, "origin", None)) is not None:
        return origin.refit(requests)
    rows = [change(results.model.rows[position]) for position, change in requests]
    again = results.model.fit_rows(rows, results.model.options)
    return reported(again) if bounded else again.estimates


def cells_of(results: Results, position: int, method: str) -> list[Any]:
    """The cells of the grid that an estimate came from."""
    if (origin := getattr(results, "origin", None)) is not None:
        return [cell for part, i in origin.sources(position) for cell in cells_of(part, i, method)]
    if not hasattr(results.model, "fit_rows"):
        raise CfstatsError(
            f"{method}() needs results that come from Performance, TreatmentEffect, TailoredModel "
            "or MarginalStructuralModel, and these do not."
        )
    return list(results.model.rows[position].cells)


def reported(results: Results) -> Estimates:
    """The estimates as `params` has them, within their bounds."""
    if not results.at_bound.any():
        return results.estimates
    return replace(results.estimates, values=results.params.to_numpy())


def are_ratios(scales: Iterable[Scale]) -> np.ndarray:
    return np.array([scale.link is LOG and scale.null is not None for scale in scales])


def without(labels: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    keys = set(keys)
    return {key: value for key, value in labels.items() if key not in keys}


def sets_of(labels: Sequence[Mapping[str, Any]], apart_from: Iterable[str]) -> list[list[int]]:
    """The positions of rows that have the same labels, apart from some."""
    found: dict[frozenset[Any], list[int]] = {}
    for position, row in enumerate(labels):
        found.setdefault(frozenset(without(row, apart_from).items()), []).append(position)
    return list(found.values())


def short_names(labels: Sequence[Mapping[str, Any]]) -> list[str]:
    """A name for each row, from the labels that tell the rows apart."""
    keys = dict.fromkeys(key for row in labels for key in row)
    varying = [key for key in keys if len({row.get(key) for row in labels}) > 1]
    bare = ("model", "metric", "measure", "term", "analysis", "estimator", "assumption")
    return [
        ", ".join(str(row[k]) if k in bare else f"{k} {row[k]}" for k in varying if k in row)
        for row in labels
    ]


def by_row(labels: Sequence[Mapping[str, Any]], texts: Sequence[str], rest: str) -> str:
    """A text for each row, as part of a sentence. `rest` says where to find a long list."""
    if len(set(texts)) == 1:
        return texts[0]
    parts = [f"{text} ({name})" for text, name in zip(texts, short_names(labels), strict=True)]
    more = f"; and {len(parts) - MOST_LISTED} more in {rest}" * (len(parts) > MOST_LISTED)
    return "; ".join(parts[:MOST_LISTED]) + more


def p_text(pvalue: float) -> str:
    if np.isnan(pvalue):
        return "no test"
    return "p < 0.001" if pvalue < 0.001 else f"p = {numbers.beside(pvalue, 3, 0.05)}"


def spread(outcome: Any, weights: np.ndarray) -> float:
    """The weighted standard deviation of the outcomes that were seen."""
    return float(np.sqrt(np.cov(outcome.values, aweights=weights * outcome.seen)))
