"""What every result has: its tables, plots and words. Its numbers are in `labelled.py`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import marks
from ..data.removed import Removed, refuse_removed
from ..errors import CfstatsError, check_fraction
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..ledger import Ledger, Note
from ..predictions.own import Specification, not_a_prediction
from ..present.labels import marked, nesting, path
from ..present.methods import paragraph, uncertainty
from ..present.notes import Notes
from ..present.plots import plot
from ..present.references import cited
from ..present.report import Labels, Report
from ..present.subgroups import Beside, subgroup_table
from ..present.summary import summarize, wording_for
from ..sample.accounting import accounting
from ..tables import Table
from ..tables.accounting import Account, account
from ..tables.names import LabelMap
from .labelled import LabelledEstimates
from .origin import Fittable, Origin
from .removal import bare, compact
from .selection import select

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results(LabelledEstimates):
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
        super().__init__(estimates, labels, scales)
        self.origin, self.nobs, self.cov_type = origin, report.nobs, estimates.method.cov_type
        self.report = origin.scope.tell(report, estimates.method) if origin.scope else report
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
