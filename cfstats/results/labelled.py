"""The numbers of a result: its estimates by name, with their intervals and tests."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, check_fraction
from ..inference.estimates import Estimates, Inversion
from ..inference.intervals import Scale, critical_value, two_sided
from ..inference.inversions import pvalues_of
from ..present.labels import Versus
from ..present.levels import as_columns
from ..present.report import Labels, Report
from ..tables import Summarized
from .origin import beyond_bounds, within_bounds

LABEL_ORDER = (
    "model", "metric", "measure", "threshold", "term", "strategy", "analysis", "estimator",
    "variable", "group", "horizon",
)  # fmt: skip


class LabelledEstimates(Summarized):
    """The part of `Results` that reads no row and writes no words."""

    report: Report

    def __init__(
        self, estimates: Estimates, labels: Sequence[Labels], scales: Sequence[Scale]
    ) -> None:
        self.estimates, self.labels, self.scales = estimates, list(labels), list(scales)
        self._values, self.at_bound = beyond_bounds(estimates, scales)

    @property
    def reported(self) -> Estimates:
        """The estimates as `params` has them, within their bounds."""
        return within_bounds(self.estimates, self.scales)

    @cached_property
    def _columns(self) -> list[str]:
        used = dict.fromkeys(key for labels in self.labels for key in labels)
        return [c for c in LABEL_ORDER if c in used] + [c for c in used if c not in LABEL_ORDER]

    @cached_property
    def _names(self) -> list[str]:
        """A name for each estimate: its term if that is enough, else all its labels."""
        if self.report.names:
            return list(self.report.names)
        terms = [labels.get("term") for labels in self.labels]
        if None not in terms and len(set(terms)) == len(terms):
            return [str(term) for term in terms]
        return [":".join(str(row[c]) for c in self._columns if c in row) for row in self.labels]

    def _series(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, index=self._names, copy=True)

    def _by_scale(self, method: str, *columns: np.ndarray) -> np.ndarray:
        """Apply a method of `Scale` to the estimates and errors, each on its own scale."""
        out = np.empty((2 if method == "interval" else 1, len(self.scales)))
        for scale in set(self.scales):
            rows = np.array([own == scale for own in self.scales])
            arguments = (column[rows] for column in (self._values, self.estimates.errors, *columns))
            with np.errstate(invalid="ignore"):  # an infinite ratio has no error
                out[:, rows] = getattr(scale, method)(*arguments)
        return out

    @property
    def params(self) -> pd.Series:
        """The estimates, named by their term or else by all their labels.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.params.index[-1]
        'difference:1 vs 0:observational:dr'
        """
        return self._series(self._values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors, on the scale of `params`. They are NaN where none is valid.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> bool((results.bse > 0).all())
        True
        """
        return self._series(self.estimates.errors)

    @property
    def tvalues(self) -> pd.Series:
        """The Wald statistics against each null value, on the scale of each interval.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.tvalues.equals(results.params / results.bse)
        True
        """
        return self._series(self._by_scale("statistic")[0])

    @property
    def pvalues(self) -> pd.Series:
        """The p-values, which are two-sided unless the summary says otherwise.

        Each inverts its interval: it is below alpha exactly when `conf_int(alpha)` excludes the
        null value. Where an interval is not symmetric, it differs a little from that of `tvalues`.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> bool(results.pvalues.between(0, 1).all())
        True
        """
        return self._series(self._pvalues)

    @cached_property
    def _pvalues(self) -> np.ndarray:
        pvalues = two_sided(self._by_scale("critical", *self._sizes)[0], self.estimates.dof)
        nulls = [self.scales[position].null or 0.0 for position in self._inversions]
        pvalues[list(self._inversions)] = pvalues_of(list(self._inversions.values()), nulls)
        if self.report.one_sided:
            pvalues = np.where(self._by_scale("statistic")[0] > 0, pvalues / 2, 1 - pvalues / 2)
        wald = [i for i in range(len(pvalues)) if i not in self._inversions]
        pvalues[wald] = np.where(np.isnan(self._wald_limits(0.05)[wald, 0]), np.nan, pvalues[wald])
        return pvalues

    @property
    def _sizes(self) -> tuple[np.ndarray, ...]:
        return () if self.estimates.sizes is None else (self.estimates.sizes,)

    @cached_property
    def _inversions(self) -> dict[int, Inversion]:
        return {i: own for i, own in enumerate(self.estimates.inversions or ()) if own is not None}

    def _wald_limits(self, alpha: float) -> np.ndarray:
        """Each scale's own limits. An estimate with no error, or no width to show, has none."""
        critical = critical_value(alpha, self.estimates.dof)
        limits = self._by_scale("interval", critical, *self._sizes).T
        wide = limits[:, 1] - limits[:, 0] > 1e-12 * np.abs(self._values) + 1e-90
        limits[~wide | np.isnan(self.estimates.errors)] = np.nan
        return limits

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper limits, in columns 0 and 1 as statsmodels has them.

        Intervals are Wald intervals on the logit scale for a proportion, and on the log scale
        for a positive quantity. A contrast of risks or rates takes its limits from those of the
        two arms. With the default errors they use the t distribution with Satterthwaite's degrees
        of freedom, at most one less than the clusters. They are NaN where none is valid.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the level of the intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.conf_int(0.1).shape
        (3, 2)
        """
        limits = self._limits(check_fraction("alpha", alpha), range(len(self.scales)))
        return pd.DataFrame(limits, index=self._names)

    def _limits(self, alpha: float, positions: Sequence[int]) -> np.ndarray:
        limits = self._wald_limits(alpha)
        for i in self._inversions.keys() & positions:
            limits[i] = np.clip(self._inversions[i].interval(alpha), *self.scales[i].bounds)
        return limits[list(positions)]

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.cov_params().shape
        (3, 3)
        """
        return pd.DataFrame(self.estimates.covariance, self._names, self._names, copy=True)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each estimate: its labels, then estimate, se, lower, upper and pvalue.

        `alpha` is as in `conf_int`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.summary_frame().columns.tolist()[:5]
        ['measure', 'strategy', 'analysis', 'estimator', 'estimate']
        """
        return self._with_limits(alpha).assign(pvalue=self.pvalues.to_numpy())

    def _with_limits(self, alpha: float) -> pd.DataFrame:
        rows = list(map(as_columns, self.labels))
        columns: dict[str, object] = {
            c: [str(v) if isinstance(v := row.get(c), Versus) else v for row in rows]
            for c in self._columns
        }
        lower, upper = self.conf_int(alpha).to_numpy().T
        columns |= {"estimate": self._values, "se": self.estimates.errors}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper})

    def t_test(self, r_matrix: Any) -> Any:
        """Test each of some linear hypotheses about `params`.

        Parameters
        ----------
        r_matrix : array, tuple or str
            As in statsmodels: a matrix R, a pair (R, q), or text such as ``"age = 0"``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TailoredModel("~ age", study, strategy=1).fit()
        >>> bool(results.t_test("age = 0").pvalue < 0.05)
        True
        """
        from .hypotheses import t_test

        return t_test(self.estimates, self._names, r_matrix)

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> Any:
        """Test some linear hypotheses about `params` together. `r_matrix` is as in `t_test`.

        The statistic is always a scalar; `scalar` is accepted as statsmodels' users write it.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TailoredModel("~ age", study, strategy=1).fit()
        >>> bool(results.wald_test("Intercept = 0, age = 0").pvalue < 0.05)
        True
        """
        from .hypotheses import wald_test

        return wald_test(self.estimates, self._names, r_matrix)

    def _joint_test(self, positions: Sequence[int]) -> tuple[int, float]:
        """The degrees of freedom and the p-value of `wald_test`, that these are all zero."""
        from .hypotheses import JointTest, wald_statistic

        contrast = self.estimates.linear(np.eye(len(self.labels))[list(positions)])
        test = JointTest(wald_statistic(contrast), "", "", ())
        return test.df, test.pvalue

    def positions(self, **labels: Hashable) -> list[int]:
        """Where the estimates with these labels are.

        Parameters
        ----------
        **labels
            A value for any label of `summary_frame`.

        Returns
        -------
        list of int

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.positions(estimator="dr")
        [2]
        """
        found = [
            i
            for i, row in enumerate(self.labels)
            if all(row.get(k) == v for k, v in labels.items())
        ]
        if not found:
            raise CfstatsError(f"These results have no estimate with {labels}.")
        return found
