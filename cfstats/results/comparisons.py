"""Comparisons between the estimates of one fit. Each is linear in their deviations.

    benchmark     observational - transport
    combination   k observational + (1 - k) transport

with k = 1/2, n_0 / n, or (V_t - C) / (V_o + V_t - 2 C), which minimises the variance.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..errors import CfstatsError, as_list, check_option, listing
from ..inference.contrasts import has_few
from ..inference.intervals import DIFFERENCE
from ..present.labels import distinct
from ..present.subgroups import Beside
from .base import Results
from .benchmarking import BenchmarkResults, benchmark_of, contrast_labels
from .derived import Blend, Tiltable, by_row, p_text, sets_of, without
from .hypotheses import equality_tests

BESIDE = (
    "Each P value tests that the subgroups of its variable have one value, on the scale shown "
    "or for a ratio its logarithm, with no allowance for testing several variables."
)
COUNTED = " Counts are not weighted, and leave out anyone whose outcome is missing."
WEIGHTS = {
    "inverse_variance": "the value in [0, 1] that minimises the estimated variance",
    "equal": "one half",
    "sample_size": "the observational study's share of the rows",
}


def pair_rows(
    results: Results, label: str, first: Hashable, second: Hashable
) -> list[tuple[int, int]]:
    """The positions of rows whose `label` is `first` and `second`, and whose others agree."""
    pairs = []
    for rows in sets_of(results.labels, [label]):
        where = {results.labels[i].get(label): i for i in rows}
        if first in where and second in where:
            pairs.append((where[first], where[second]))
    return pairs


def differences(
    results: Results,
    label: str,
    contrasts: Sequence[tuple[Hashable, Hashable]],
    title: str,
    estimand: str,
) -> GridResults:
    """For each (first, second) value of `label`, first minus second, with their covariance.

    Rows are paired by their other labels, and `label` becomes "first - second".
    """
    pairs = [pair for contrast in contrasts for pair in pair_rows(results, label, *contrast)]
    if not pairs:
        raise CfstatsError(f"These results have no pair of rows that differ only in {label}.")
    blend = Blend.difference(results, results, pairs)
    labels = [contrast_labels(results.labels[i], results.labels[j]) for i, j in pairs]
    between = (*results.report.between, "strategies" if label == "strategy" else f"{label}s")
    report = replace(results.report, title=title, estimand=estimand, between=between)
    return GridResults(blend.estimates(), labels, [DIFFERENCE] * len(pairs), report, blend)


class GridResults(Tiltable):
    """Results over analyses and estimators.

    Attributes
    ----------
    k : Series
        Only in the results of `combine`: the weight of the observational analysis.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, "died ~ age", "surgery ~ age", "randomized ~ age")
    >>> effect = cf.TreatmentEffect(study, estimator="dr").fit()
    >>> effect.benchmark().summary_frame()["analysis"].tolist()
    ['observational - transport']
    >>> effect.combine("equal").k.tolist()
    [0.5]
    """

    k: pd.Series

    def _both_analyses(self, method: str) -> list[tuple[int, int]]:
        if not (pairs := pair_rows(self, "analysis", "observational", "transport")):
            held = listing(as_list([row.get("analysis") for row in self.labels]))
            raise CfstatsError(
                f"{method}() needs the observational and the transport analysis of one quantity, "
                f"and these results hold {held}. Give the Study a trial= and outcomes in both "
                "sources, and leave analysis= out. If one source has a single arm, compare the "
                'mean under that arm, as with measure="mean", strategy=0.'
            )
        return pairs

    def benchmark(self, margin: float | Mapping[str, float] | None = None) -> BenchmarkResults:
        """The observational estimate minus the transport estimate, with their covariance.

        `margin` is as in `cfstats.benchmark`.

        Returns
        -------
        BenchmarkResults
        """
        return benchmark_of(Blend.difference(self, self, self._both_analyses("benchmark")), margin)

    def combine(self, weights: str = "inverse_variance") -> GridResults:
        """k times the observational estimate plus 1 - k times the transport estimate.

        It needs the assumptions of both analyses, so look at `benchmark` first.

        Parameters
        ----------
        weights : {"inverse_variance", "equal", "sample_size"}
            Whether k minimises the variance, is one half, or is the observational study's share
            of the rows.

        Returns
        -------
        GridResults
            The attribute `k` and the summary give the weights that were used.
        """
        how = WEIGHTS[check_option("weights", weights, WEIGHTS)]
        pairs = np.array(self._both_analyses("combine"))
        k = self._weights(weights, *pairs.T)
        blend = Blend(self, self, pairs, k, 1 - k)
        labels = [{**self.labels[i], "analysis": "combined"} for i in pairs[:, 0]]
        note = (
            f"Combined as k times the observational estimate plus 1 - k times the transport "
            f"estimate, which needs the assumptions of both. The weight k is {how}, and the errors "
            f"take it as fixed: {by_row(labels, [f'k = {x:.3f}' for x in k], '.k')}."
        )
        method = (
            "The observational and transport estimates were averaged, the weight of the first "
            f"being {how}"
        )
        report = replace(self.report.noting(note), method=(method,))
        scales = [self.scales[i] for i in pairs[:, 0]]
        made = self._class_without_model()(blend.estimates(), labels, scales, report, blend)
        made.k = pd.Series(k, index=made.params.index, name="k")
        return made

    def _class_without_model(self) -> type[GridResults]:
        return GridResults

    def _weights(self, weights: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if weights == "equal":
            return np.full(len(first), 0.5)
        if weights == "sample_size":
            assert self.origin.scope is not None
            sizes = self.origin.scope.prepared.sample.sizes
            return np.full(len(first), sizes[0] / sizes.sum())
        v = self.estimates.covariance
        gap = v[first, first] + v[second, second] - 2 * v[first, second]
        share, few = v[second, second] - v[first, second], has_few(self.estimates)
        if (few := few[first] | few[second]).any():
            # Fewer events give a smaller variance, which would earn the lower risk more weight.
            # At one risk for both, the variances are inversely as the effective sizes.
            assert self.estimates.sizes is not None
            own, other = self.estimates.sizes[first], self.estimates.sizes[second]
            share, gap = np.where(few, own, share), np.where(few, own + other, gap)
        if np.isnan(gap).any():
            raise CfstatsError(
                'weights="inverse_variance" needs standard errors, which some of these estimates '
                'lack. Fit estimator="dr" alone, or use weights="equal" or "sample_size".'
            )
        return np.clip(np.divide(share, gap, out=np.full(len(gap), 0.5), where=gap > 0), 0, 1)

    def _subgroups(self) -> list[list[int]]:
        return [rows for rows in sets_of(self.labels, ["group"]) if len(rows) > 1]

    @cached_property
    def _interactions(self) -> pd.DataFrame:
        return equality_tests(self, self._subgroups())

    @cached_property
    def _beside(self) -> Beside | None:
        if not any("group" in row for row in self.labels):
            return None
        sets = self._subgroups()
        tests = zip(map(frozenset, sets), self._interactions["pvalue"] if sets else (), strict=True)
        return self._with_context(Beside(dict(tests)))

    def _with_context(self, beside: Beside) -> Beside:
        return beside

    @property
    def _lists_subgroups(self) -> bool:
        return "variable" in self._columns and len(distinct(self.labels, "estimator")) == 1

    def _outlive_rows(self) -> dict[str, object]:
        _ = self._beside
        return super()._outlive_rows()

    def test_interaction(self) -> pd.DataFrame:
        """Wald's test that an estimate is the same in every subgroup of `by=`.

        Ratios are compared on the log scale.

        Returns
        -------
        DataFrame
            A row for each quantity and variable: its labels, then statistic, df and pvalue. The
            statistic is chi-squared, or F where there is a finite `df_denom` too.
        """
        if not (sets := self._subgroups()):
            raise CfstatsError("test_interaction() needs two or more subgroups. Fit with by=.")
        labels = pd.DataFrame([without(self.labels[rows[0]], ["group"]) for rows in sets])
        return labels.join(self._interactions)

    def findings(self, alpha: float) -> list[str]:
        if not (sets := self._subgroups()):
            return super().findings(alpha)
        if self._lists_subgroups and (beside := self._beside):
            return [BESIDE + COUNTED * bool(beside.counts), *super().findings(alpha)]
        labels = [without(self.labels[rows[0]], ["group"]) for rows in sets]
        texts = [p_text(p) for p in self._interactions["pvalue"]]
        return [
            "Test of interaction, that the subgroups have one value (ratios on the log scale): "
            f"{by_row(labels, texts, 'test_interaction()')}.",
            *super().findings(alpha),
        ]
