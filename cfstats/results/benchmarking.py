"""The difference between two analyses of one study, and whether it is small enough to ignore.

With a margin m, two one-sided tests reject a difference of m or more in either direction when

    (m - |difference|) / se

exceeds the one-sided critical value.
"""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import marks
from ..errors import CfstatsError, as_list, check_fraction, listing, strict
from ..inference.intervals import DIFFERENCE, two_sided
from ..ledger import Ledger
from ..present.labels import Versus
from ..present.levels import as_columns
from ..present.plots import is_over_time
from ..present.report import Labels
from .base import Results
from .derived import Blend, Tiltable, are_ratios, by_row, p_text, without
from .selection import select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHOICES = ("analysis", "estimator", "model", "strategy")  # labels in which a pair may differ
QUANTITIES = ("term", "metric", "measure")


class BenchmarkResults(Tiltable):
    """Differences between two analyses.

    Attributes
    ----------
    margin : ndarray or None
        The margin of equivalence of each difference.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, "died ~ age", "surgery ~ age", "randomized ~ age")
    >>> effect = cf.TreatmentEffect(study, estimator="dr").fit()
    >>> effect.benchmark(margin=0.5).test_equivalence()["verdict"].tolist()
    ['equivalent']
    """

    margin: np.ndarray | None = None

    def test_equivalence(self, alpha: float = 0.05) -> pd.DataFrame:
        """Two one-sided tests, each at level `alpha`, that a difference is within the margin.

        Returns
        -------
        DataFrame
            The labels, then estimate, margin, pvalue (the larger of the two) and verdict. That is
            "equivalent" if the 1 - 2 alpha interval lies within the margin, "different" if it
            lies wholly beyond, and else "inconclusive".
        """
        if self.margin is None:
            raise CfstatsError("test_equivalence() needs a margin. Call benchmark(margin=...).")
        alpha, found = check_fraction("alpha", alpha), self.estimates
        with np.errstate(divide="ignore", invalid="ignore"):
            room = (self.margin - np.abs(found.values)) / found.errors
        tail = two_sided(room, found.dof) / 2
        for i, own in enumerate(found.inversions or ()):
            if own is not None:
                tails = [own.pvalue(side * self.margin[i]) / 2 for side in (-1, 1)]
                inside = abs(found.values[i]) < self.margin[i]
                tail[i] = max(tails) if inside else tails[int(found.values[i] > 0)]
        pvalue = np.where(room > 0, tail, 1 - tail)
        verdict = np.select(
            [pvalue < alpha, pvalue > 1 - alpha], ["equivalent", "different"], "inconclusive"
        )
        return pd.DataFrame(map(as_columns, self.labels)).assign(
            estimate=found.values, margin=self.margin, pvalue=pvalue, verdict=verdict
        )

    def findings(self, alpha: float) -> list[str]:
        caution = "Agreement does not prove the assumptions: both analyses could be biased alike."
        if self.margin is None:
            return [caution]
        tests, one = self.test_equivalence(alpha), len(set(self.margin)) == 1
        units = [self.report.percent_unit(row) for row in self.labels]
        margins = [
            "±" + (marks.share(x, f"{x:g}", f" {unit}") if unit else f"{x:g}")
            for x, unit in zip(self.margin, units, strict=True)
        ]
        one &= len(set(units)) == 1
        texts = [
            f"{row.verdict}{'' if one else f' at {margin}'}, {p_text(row.pvalue)}"
            for row, margin in zip(tests.itertuples(), margins, strict=True)
        ]
        within = margins[0] if one else "each margin"
        return [
            f"Equivalence within {within}, by two one-sided tests at the {100 * alpha:g}% level: "
            f"{by_row(self.labels, texts, 'test_equivalence()')}.",
            caution,
        ]

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        labels: Mapping[Any, Any] | None = None,
        percent: bool = False,
        label: str | None = None,
        **selection: Any,
    ) -> Axes:
        """The differences against zero, with the margin shaded. See `Results.plot`."""
        is_new = ax is None
        ax = super().plot(ax, alpha=alpha, labels=labels, percent=percent, label=label, **selection)
        if is_new:  # room for the longer label
            figure: Any = ax.figure
            figure.set_figheight(figure.get_figheight() + 0.4)
        shown = select(self, selection)
        over_time = is_over_time([self.labels[i] for i in shown])
        name = ax.yaxis.label if over_time else ax.xaxis.label
        # Terms with margins of their own share no margin that one band could show.
        if self.margin is not None and len(margins := set(self.margin[shown])) == 1:
            shade, margin = ax.axhspan if over_time else ax.axvspan, margins.pop()
            margin *= 100 if percent and self.report.percent_unit(self.labels[shown[0]]) else 1
            ax.use_sticky_edges = False
            shade(-margin, margin, color="0.92", linewidth=0, zorder=-1)
            name.set_text(f"{name.get_text()}\nShaded: the margin, ±{margin:g}")
        return ax


@strict
def benchmark(
    first: Results, second: Results, margin: float | Mapping[str, float] | None = None
) -> BenchmarkResults:
    """The first results minus the second, with the covariance that comes from sharing a study.

    Parameters
    ----------
    first, second : Results
        From one study. Rows are paired by their labels. The two may differ in analysis,
        estimator, model or strategy. Of two bootstraps, the second is run again on the first's
        resamples if it had others.
    margin : float or dict, optional
        The largest difference that would not matter, for two one-sided tests of equivalence. A
        dict gives one for each term, metric or measure.

    Returns
    -------
    BenchmarkResults

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, "died ~ age", "surgery ~ age", "randomized ~ age")
    >>> cohort = cf.TailoredModel("~ age", study, strategy=1, analysis="observational").fit()
    >>> trial = cf.TailoredModel("~ age", study, strategy=1, analysis="transport").fit()
    >>> cf.benchmark(cohort, trial).params.index.tolist()
    ['Intercept', 'age']
    """
    for name, given in (("first", first), ("second", second)):
        if not isinstance(given, Results):
            raise CfstatsError(
                f"{name}= takes results with standard errors, not a {type(given).__name__}. Pass "
                "what a model's fit() returns."
            )
        given._require_rows()
    pairs = _pair(first, second)
    return benchmark_of(Blend.difference(first, _aligned(second, first), pairs), margin)


def benchmark_of(blend: Blend, margin: float | Mapping[str, float] | None) -> BenchmarkResults:
    first, second, pairs = blend.first, blend.second, blend.pairs
    labels = [contrast_labels(first.labels[i], second.labels[j]) for i, j in pairs]
    rows = [row for i, j in pairs for row in (first.labels[i], second.labels[j])]
    analyses = [row.get("analysis") for row in rows]
    known = first.report.ledger | second.report.ledger
    ledger = known | (Ledger() if first is second else _cautions(blend))
    if are_ratios(first.scales[i] for i in pairs[:, 0]).any():
        ledger.note("Ratios are compared by their difference, not by their ratio.")
    what, between = "the first results minus the second", "results"
    if None not in analyses and len(as_list(analyses)) == 2 == len(set(analyses[:2])):
        what, between = f"the {analyses[0]} analysis minus the {analyses[1]} analysis", "analyses"
    estimand = first.report.estimand
    if second.report.estimand != estimand:
        ledger.note(f"The second results are: {second.report.estimand.rstrip('.')}.")
    sides = first.report, second.report
    kinds = {(r.design, r.errors, bool(r.setting.approach), r.setting.cross_fitting) for r in sides}
    apart = len(kinds) > 1
    report = replace(
        first.report,
        title=f"Benchmark: {what}",
        estimand=f"{estimand.rstrip('.')}. Each estimate is {what}",
        ledger=ledger,
        method=(
            *dict.fromkeys(() if apart else first.report.method + second.report.method),
            f"We benchmarked by taking {what}, with their covariance",
        ),
        sides=sides if apart else first.report.sides,
        assumptions=tuple(dict.fromkeys(first.report.assumptions + second.report.assumptions)),
        words={
            c: {**second.report.words.get(c, {}), **first.report.words.get(c, {})}
            for c in {*first.report.words, *second.report.words}
        },
        between=(*first.report.between, between),
        names=(),
    )
    made = BenchmarkResults(blend.estimates(), labels, [DIFFERENCE] * len(labels), report, blend)
    made.margin = _margins(margin, labels)
    return made.announce(known)


def contrast_labels(first: Labels, second: Labels) -> Labels:
    """The labels of a difference: "first - second" wherever the two have different ones."""
    both = {**first, **second}
    return {
        k: v if first.get(k, v) == v else Versus((first[k], v), is_difference=True)
        for k, v in both.items()
    }


def _cautions(blend: Blend) -> Ledger:
    ledger, sides = Ledger(), (blend.first, blend.second)
    unused = sum(len(s.labels) - len(set(p)) for s, p in zip(sides, blend.pairs.T, strict=True))
    if unused:
        ledger.note(f"Estimates with no counterpart in the other results are left out: {unused}.")
    targets = [cell.target.words for i in range(len(blend.pairs)) for cell in blend.cells(i)]
    if len(set(targets)) > 1:
        ledger.warn(
            f"The results describe different populations ({' and '.join(as_list(targets))}), so "
            "they can differ even when every assumption holds."
        )
    return ledger


def _pair(first: Results, second: Results) -> list[tuple[int, int]]:
    def values(key: str) -> list[set[Hashable]]:
        return [{row[key] for row in side.labels if key in row} for side in (first, second)]

    terms = values("term")
    if all(terms) and (terms[0] != terms[1] or first.report.quantity != second.report.quantity):
        raise CfstatsError(
            "Coefficients can be compared only between models with the same terms and link, and "
            "these two differ. Fit both with one formula and one link=."
        )
    free = [key for key in CHOICES if not set.intersection(*values(key))]
    theirs = [without(row, free) for row in second.labels]
    pairs = [
        (i, j)
        for i, own in enumerate(without(row, free) for row in first.labels)
        for j, other in enumerate(theirs)
        if own == other
    ]
    if not pairs:
        raise CfstatsError(
            f"No estimate of the first results, such as {first.params.index[0]!r}, is of the same "
            f"quantity as one of the second, such as {second.params.index[0]!r}. Fit both with "
            "the same metric or measure, threshold and by=."
        )
    return pairs


def _aligned(results: Results, like: Results) -> Results:
    """`results`, with deviations that belong to the same units or resamples as `like`'s."""
    own, other = results.estimates.method, like.estimates.method
    if own.cov_type != other.cov_type:
        raise CfstatsError(
            f"The results have cov_type={other.cov_type!r} and cov_type={own.cov_type!r}, so they "
            "have no covariance. Fit both with one cov_type."
        )
    if own.rows is None or own.rows != other.rows:
        raise CfstatsError(
            "The results do not come from the same rows of one Study, so their covariance is not "
            "known. Build both models on one Study object, and first drop any row that only one "
            'of them leaves out. Bootstrap both or neither with target="all". With imputations, '
            "benchmark within each data set and pool the benchmarks. The errors of Matching rest "
            "on its matches, so show it beside other results with summary_col()."
        )
    if own != other and own.cov_type == "bootstrap" and results.model and results.model.cells(0):
        options = replace(results.model.options, n_boot=other.n_boot or 0, seed=other.seed)
        results = results.model.results(options)
    widths = [side.estimates.deviations.shape[1] for side in (results, like)]
    if results.estimates.method != other or widths[0] != widths[1]:
        raise CfstatsError(
            "The errors of these results rest on different units or resamples, so they have no "
            "covariance. Fit both with the same n_boot= and seed=, and the same kind of model."
        )
    return results


def _margins(
    margin: float | Mapping[str, float] | None, labels: Sequence[Labels]
) -> np.ndarray | None:
    if margin is None:
        return None
    each: list[object] = [margin] * len(labels)
    if isinstance(margin, Mapping):
        names = [next((row[key] for key in QUANTITIES if key in row), None) for row in labels]
        if set(names) != set(margin):
            raise CfstatsError(
                f"margin= has the keys {listing(margin)}. Give one for each of "
                f"{listing(as_list(names))}, or one number for all."
            )
        each = [margin[str(name)] for name in names]
    for one in each:
        size = float(one) if isinstance(one, numbers.Real) else np.nan
        if isinstance(one, bool) or not 0 < size < np.inf:
            raise CfstatsError(
                f"margin={one!r} must be a positive number: the largest difference, in either "
                "direction, that would not matter."
            )
    return np.array(each, dtype=float)
