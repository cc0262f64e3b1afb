"""What every result has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, check_fraction, listing, strict, warn
from ..inference.estimates import Estimates
from ..inference.intervals import Scale, critical_value, two_sided
from ..tables import Table
from .report import Report

LABEL_ORDER = (
    "model", "metric", "measure", "threshold", "term", "strategy", "analysis", "estimator", "group",
    "horizon",
)  # fmt: skip


class Results:
    """Labelled estimates with a covariance.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        The estimates, their standard errors, and their tests against the null value: 1 for a
        ratio or a calibration slope, 0.5 for an AUC, and else 0.
    nobs : int
        The number of rows that were analysed.
    cov_type : str
        How the errors were found.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> results = cf.TreatmentEffect(study).fit()
    >>> results.summary_frame()["estimator"].tolist()
    ['om', 'ipw', 'dr']
    """

    def __init__(
        self,
        estimates: Estimates,
        labels: Sequence[Mapping[str, Any]],
        scales: Sequence[Scale],
        report: Report,
        model: Any = None,
    ) -> None:
        self.estimates, self.labels, self.scales = estimates, list(labels), list(scales)
        self.model, self.nobs, self.cov_type = model, report.nobs, estimates.method.cov_type
        low, high = np.array([scale.bounds for scale in scales]).T
        self._values = np.clip(estimates.values, low, high)
        self.at_bound = np.abs(self._values - estimates.values) > 1e-8
        if self.at_bound.any():
            names = listing(np.array(self._names)[self.at_bound], most=4)
            note = (
                f"Reported at the bound of its range: {names}. In a small sample an estimate can "
                'fall outside it; estimator="ipw", normalized, cannot.'
            )
            report = replace(report, notes=report.notes | {note: True})
        self.report = report

    def announce(self, known: Mapping[str, bool] | None = None) -> Any:
        """Warn of each warning that the user has not had already, and return these results."""
        for note, is_warning in self.report.notes.items():
            if is_warning and note not in (known or {}):
                warn(note)
        return self

    @cached_property
    def _columns(self) -> list[str]:
        used = dict.fromkeys(key for labels in self.labels for key in labels)
        return [c for c in LABEL_ORDER if c in used] + [c for c in used if c not in LABEL_ORDER]

    @cached_property
    def _names(self) -> list[str]:
        """A name for each estimate: its term if that is enough, else all its labels."""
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
            out[:, rows] = getattr(scale, method)(*arguments)
        return out

    @property
    def params(self) -> pd.Series:
        return self._series(self._values)

    @property
    def bse(self) -> pd.Series:
        return self._series(self.estimates.errors)

    @property
    def tvalues(self) -> pd.Series:
        return self._series(self._by_scale("statistic")[0])

    @property
    def pvalues(self) -> pd.Series:
        return self._series(two_sided(self._by_scale("statistic")[0], self.estimates.dof))

    @strict
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper limits, in columns 0 and 1 as statsmodels has them.

        Intervals are Wald intervals on the logit scale for a proportion, and on the log scale
        for a ratio or another positive quantity.
        """
        critical = critical_value(check_fraction("alpha", alpha), self.estimates.dof)
        return pd.DataFrame(self._by_scale("interval", critical).T, index=self._names)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return pd.DataFrame(self.estimates.covariance, self._names, self._names, copy=True)

    @strict
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each estimate: its labels, then estimate, se, lower, upper and pvalue."""
        columns: dict[str, Any] = {c: [row.get(c) for row in self.labels] for c in self._columns}
        lower, upper = self.conf_int(alpha).to_numpy().T
        columns |= {"estimate": self._values, "se": self.estimates.errors}
        return pd.DataFrame(
            columns | {"lower": lower, "upper": upper, "pvalue": self.pvalues.to_numpy()}
        )

    @strict
    def t_test(self, r_matrix: Any) -> Any:
        """Test each of some linear hypotheses about `params`.

        Parameters
        ----------
        r_matrix : array, tuple or str
            As in statsmodels: a matrix R, a pair (R, q), or text such as ``"age = 0"``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from .hypotheses import t_test

        return t_test(self.estimates, self._names, r_matrix)

    @strict
    def wald_test(self, r_matrix: Any, scalar: bool = True) -> Any:
        """Test some linear hypotheses about `params` together. `r_matrix` is as in `t_test`.

        The statistic is always a scalar; `scalar` is accepted as statsmodels' users write it.
        """
        from .hypotheses import wald_test

        return wald_test(self.estimates, self._names, r_matrix)

    @strict
    def summary(
        self,
        alpha: float = 0.05,
        *,
        digits: int | None = None,
        labels: Mapping[Any, str] | None = None,
        title: str | None = None,
    ) -> Table:
        """A table that says what was estimated, for whom, and under which assumptions."""
        from .summary import summarize

        return summarize(self, alpha, digits, labels or {}, title)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def positions(self, **labels: Any) -> list[int]:
        """Where the estimates with these labels are."""
        found = [
            i
            for i, row in enumerate(self.labels)
            if all(row.get(k) == v for k, v in labels.items())
        ]
        if not found:
            raise CfstatsError(f"These results have no estimate with {labels}.")
        return found
