"""What every result has."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from .. import marks
from ..data.removed import Removed, refuse_removed
from ..errors import CfstatsError, check_fraction
from ..inference.estimates import Estimates, Inversion
from ..inference.intervals import Scale, critical_value, two_sided
from ..inference.inversions import pvalues_of
from ..ledger import Ledger, Note
from ..predictions.own import Specification, not_a_prediction
from ..present.labels import Versus, marked, nesting, path
from ..present.levels import as_columns
from ..present.methods import paragraph, uncertainty
from ..present.notes import Notes
from ..present.plots import plot
from ..present.references import cited
from ..present.report import Labels, Report
from ..present.subgroups import Beside, subgroup_table
from ..present.summary import summarize, wording_for
from ..sample.accounting import accounting
from ..tables import Summarized, Table
from ..tables.accounting import Account, account
from ..tables.names import LabelMap
from .origin import Fittable, Origin, beyond_bounds, within_bounds
from .removal import bare, compact
from .selection import select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_ORDER = (
    "model", "metric", "measure", "threshold", "term", "strategy", "analysis", "estimator",
    "variable", "group", "horizon",
)  # fmt: skip


class Results(Summarized):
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

    model: Fittable | None = None  # unless they were derived from other results
    _accounting: Account | None = None  # kept by remove_data()

    def __init__(
        self,
        estimates: Estimates,
        labels: Sequence[Labels],
        scales: Sequence[Scale],
        report: Report,
        origin: Origin,
    ) -> None:
        self.estimates, self.labels, self.scales = estimates, list(labels), list(scales)
        self.origin, self.nobs, self.cov_type = origin, report.nobs, estimates.method.cov_type
        self.report = origin.scope.tell(report, estimates.method) if origin.scope else report
        self._values, self.at_bound = beyond_bounds(estimates, scales)
        if self.at_bound.any():
            held = np.flatnonzero(self.at_bound)
            varying = nesting(self.labels)[0] or self._columns
            each = [marked(path(self.labels[i], varying), repr(self._names[i])) for i in held[:4]]
            names = "; ".join(each) + f" and {len(held) - 4:,} more" * (len(held) > 4)
            text = (
                f"Reported at the bound of its range: {names}. With a small sample or extreme "
                "weights an estimate can fall outside it"
                + marks.advice('; estimator="ipw", normalized, cannot')
                + "."
            )
            ledger = self.report.ledger | Ledger([Note(text, warning=True)])
            self.report = replace(self.report, ledger=ledger)

    def announce(self, known: Iterable[Note] = ()) -> Self:
        """Raise each warning that the user has not had already, and return these results."""
        self.report.ledger.announce(known)
        return self

    @property
    def reported(self) -> Estimates:
        """The estimates as `params` has them, within their bounds."""
        return within_bounds(self.estimates, self.scales)

    @property
    def _beside(self) -> Beside | None:
        """What is shown beside the estimates, if they are of subgroups."""
        return None

    @property
    def _lists_subgroups(self) -> bool:
        """Whether the summary has the columns of the subgroup figure."""
        return False

    def as_prediction(self, role: str) -> Specification:
        """What these results predict from, for those that can be scored as a prediction."""
        raise not_a_prediction(role)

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

    def summary(
        self,
        alpha: float = 0.05,
        *,
        digits: int | None = None,
        labels: LabelMap | None = None,
        title: str | None = None,
        percent: bool = False,
        exponentiate: bool = False,
        notes: Notes = True,
    ) -> Table:
        """A table of the estimates, with notes on what they are, for whom, and what they assume.

        A model's categories stand under their variable, with a row for the reference. A spline
        or a polynomial has one row, with the joint Wald test of its coefficients.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the level of the intervals.
        digits : int, optional
            Decimals. By default each quantity has enough for two digits of its margin of error.
        labels : dict, optional
            Text in place of a code, a term or an arm, as in ``{"dr": "AIPW", 1: "Surgery"}``.
            The name of a label or of a column takes a new name, a dict of its levels, or a pair
            of both. Entries that match nothing are ignored, so one dict can serve a whole paper.
            They lie over the study's labels, and reach the title and the notes too.
        title : str, optional
        percent : bool, default False
            Show risks and other proportions as percentages, and their differences in percentage
            points. Other quantities, such as ratios and the AUC, stay as they are.
        exponentiate : bool, default False
            Show coefficients on the logit or log link as ratios. Any other estimate is refused.
        notes : bool, "journal" or "warnings", default True
            Every note, none, those that a paper prints, or the warnings alone. The last two
            leave out advice on code.

        Returns
        -------
        Table
            It prints as text, and `save` writes Word, LaTeX, HTML, Markdown, CSV or Excel.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.summary().to_frame()["Estimator"].tolist()
        ['Outcome model', 'Weighting (IPW)', 'Doubly robust']
        """
        if self._lists_subgroups and (beside := self._beside):
            wording = wording_for(self, labels, percent, exponentiate, notes)
            return subgroup_table(self, beside, wording, alpha, digits, title, notes)
        return summarize(self, alpha, digits, labels, title, percent, exponentiate, notes)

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
        """A forest plot, or curves over time when there are several horizons.

        One axis holds one quantity: the first metric or measure, unless another is selected.
        An intercept is left out unless it is selected. Of more than four curves, those of the
        doubly robust estimator are kept, and then those of the first analysis; the title says so.
        A hollow marker is an estimate held at the bound of its range.

        Subgroups have their estimates printed, and a P value for each interaction. Those of an
        effect have an overall row too, and the events and people in each arm. One estimator and
        one analysis are drawn, unless you select more.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default a new one, 3.5 inches wide, or 7 for subgroups. On one that holds another
            result's plot, these estimates are drawn beside those.
        alpha, labels, percent
            As in `summary`.
        label : str, optional
            The name of these results in the legend, when several share an Axes.
        **selection
            A value or a list for any label of `summary_frame`, as in ``metric="auc"``.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.plot(estimator=["ipw", "dr"]).get_xlabel()
        'Risk difference (95% CI)'
        """
        wording, chosen = wording_for(self, labels, percent, False, True), select(self, selection)
        return plot(self, self._beside, ax, alpha, wording, label, chosen, selection)

    def accounting(self, *, labels: LabelMap | None = None, title: str | None = None) -> Account:
        """A table of the rows supplied, excluded and analysed, by source and arm.

        A row with several reasons for exclusion counts under the first, so the table adds up.
        The arguments are as in `summary`.

        Returns
        -------
        Table

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.accounting().to_frame()["Total"].tolist()[:3]
        ['1,686', '0', '1,686']
        """
        if self._accounting is not None and labels is None and title is None:
            return self._accounting
        if (scope := self.origin.scope) is not None:
            return accounting(scope.prepared, title, self.nobs, labels, scope.kept)
        return account(self.origin.records, title)

    def methods(
        self, alpha: float = 0.05, *, labels: LabelMap | None = None, references: bool = True
    ) -> str:
        """A paragraph for a paper's methods section, from what was run, and its references.

        Parameters
        ----------
        alpha, labels
            As in `summary`.
        references : bool, default True
            Whether the list of `references` follows the paragraph.

        Returns
        -------
        str

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> "logistic regression of surgery on age" in results.methods()
        True
        """
        alpha = check_fraction("alpha", alpha)
        return paragraph(self.report, self.labels, uncertainty(self, alpha), labels, references)

    def references(self) -> list[str]:
        """The works that `methods` cites, in alphabetical order.

        Returns
        -------
        list of str

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> cf.TreatmentEffect(study).fit().references()[0][:18]
        'Bang H, Robins JM.'
        """
        return cited(self.methods(references=False))

    def remove_data(self) -> None:
        """Remove the study's rows and every value for a row, so that a pickle holds no patient.

        As in statsmodels, the results change in place. They keep their estimates, covariance,
        intervals, summary, plot and methods, and a model still predicts for new rows. Whatever
        needs the rows is refused. The study and any other results are left as they are.

        Examples
        --------
        >>> import cfstats as cf, pickle
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> results = cf.TreatmentEffect(study).fit()
        >>> results.remove_data()
        >>> len(pickle.dumps(results)) < 10_000
        True
        """
        if isinstance(self.origin, Removed):
            return
        with contextlib.suppress(CfstatsError):  # pooled results whose parts have lost their rows
            self._accounting = self.accounting()
        stand_in = Removed(**self._outlive_rows())
        inner = {k: v._without_data() for k, v in vars(self).items() if isinstance(v, Results)}
        vars(self).update(inner, estimates=compact(self.estimates), origin=stand_in, model=stand_in)

    def _outlive_rows(self) -> dict[str, object]:
        """The last call before the rows go, to cache what must still work and to drop the rest.

        It returns the attributes that `model` and `origin` are to keep, which must hold no rows.
        """
        try:
            return {"specification": bare(self.as_prediction("these results"))}
        except CfstatsError:  # they do not predict
            return {}

    def _without_data(self) -> Self:
        made = copy.copy(self)
        made.remove_data()
        return made

    def _require_rows(self) -> None:
        if isinstance(self.origin, Removed):
            refuse_removed()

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
