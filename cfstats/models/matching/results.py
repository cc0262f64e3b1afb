"""Results of matching: the estimates, the matched rows, and their diagnostics."""

from __future__ import annotations

from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...baseline.layout import TableOne
from ...data.frames import freeze
from ...errors import CfstatsError, listing, strict
from ...inference.links import LOGIT
from ...present.notes import Notes
from ...results.curves import RiskCurve
from ...results.effects import WithEValues
from ...results.over_time import OverTime
from ...study.balance import Balance, By
from ...study.characteristics import Median, table_one
from ...study.covariates import TermList
from ...study.overlap import Overlap
from ...study.weights import Propensity, Weighting
from ...tables.names import LabelMap
from .wording import design, estimand

if TYPE_CHECKING:
    from .model import Matching

MOST_PAIRS = 10_000_000


class MatchingResults(WithEValues, OverTime):
    """Results of `Matching`. `nobs` counts the matched rows.

    Examples
    --------
    >>> import cfstats as cf
    >>> cohort = cf.datasets.coronary().query("randomized == 0")
    >>> study = cf.Study(cohort, "died ~ 1", "surgery ~ age + ejection_fraction")
    >>> matched = cf.Matching(study, replace=False).fit()
    >>> list(matched.matched_data().columns[-3:])
    ['propensity', 'weights', 'matched_set']
    """

    model: Matching

    @strict
    def matched_data(self, prefix: str = "") -> pd.DataFrame:
        """The matched rows, once each and in your order, with up to three more columns.

        `propensity` is the fitted probability of treatment. `weights` give each arm's mean
        before any adjustment, and average one within an arm. `matched_set` numbers the sets; with
        replacement a row can be in many, so use `pairs` instead.

        Parameters
        ----------
        prefix : str, optional
            Put before the new names, if the data have columns so named.
        """
        model = self.model
        rows = np.flatnonzero(model.matches.weights)
        added = {"propensity": LOGIT.inverse(model.space.logit), "weights": self._weights()}
        if model.matches.sets is not None:
            added["matched_set"] = model.matches.sets + 1
        frame = freeze(model.prepared.sample.frame.iloc[rows])
        if taken := [prefix + name for name in added if prefix + name in frame.columns]:
            raise CfstatsError(
                f'The data already have {listing(taken)}. Use matched_data(prefix="match_").'
            )
        return frame.assign(**{prefix + name: values[rows] for name, values in added.items()})

    def pairs(self) -> pd.DataFrame:
        """Each `row` with each `partner`, by index label, and the partner's `share` of the set."""
        matches, index = self.model.matches, self.model.prepared.sample.frame.index
        if (count := int(matches.partners.sum())) > MOST_PAIRS:
            raise CfstatsError(
                f"Ties make {count:,} pairs, and the limit is {MOST_PAIRS:,}. Use matched_data()."
            )
        if matches.sets is not None:
            partner = np.flatnonzero(matches.uses)
            row = matches.focal[matches.sets[partner]]
        else:
            tables = [
                pd.DataFrame({"source": links.focal.of, "row": links.focal.rows})
                .merge(pd.DataFrame({"source": links.source, "group": links.partner}))
                .merge(pd.DataFrame({"group": links.pool.of, "partner": links.pool.rows}))
                for links in matches.links.values()
            ]
            row, partner = pd.concat(tables)[["row", "partner"]].to_numpy().T
        order = np.lexsort([partner, row])
        row, partner = row[order], partner[order]
        share = list(1 / matches.partners[row])
        return pd.DataFrame({"row": [*index[row]], "partner": [*index[partner]], "share": share})

    def unmatched(self) -> pd.Series:
        """Why each row of the target that has no partner has none, on the data's index."""
        sample = self.model.prepared.sample
        reasons = np.full(sample.count, "", dtype=object)
        for reason, rows in self.model.unmatched.items():
            reasons[rows] = reason
        return sample.to_series(reasons, "reason").iloc[np.flatnonzero(reasons != "")]

    @strict
    @wraps(OverTime.risk_curve)
    def risk_curve(self, times: object = None, *, measure: str = "mean") -> RiskCurve:
        curve = super().risk_curve(times, measure=measure)
        words = estimand(self.model, f"risk of {self.model.scope.outcome} over time")
        curve.report = replace(curve.report, estimand=words)
        return curve

    def balance(self, *, by: By = None, terms: TermList = None) -> Balance:
        """Standardized differences before and after matching, as in `Study.balance`."""
        return Balance(self._weighting(), by, terms)

    def table_one(
        self,
        terms: TermList = None,
        *,
        labels: LabelMap | None = None,
        units: LabelMap | None = None,
        median: Median = None,
        digits: int | LabelMap | None = None,
        title: str | None = None,
        overall: bool = False,
        counts: bool = False,
        notes: Notes = "journal",
    ) -> TableOne:
        """Each arm's characteristics before and after matching, as in `Study.table_one`.

        Returns
        -------
        TableOne
            `pool` takes one from each imputed data set.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ 1", "surgery ~ age")
        >>> cf.Matching(study).fit().table_one().title
        'Characteristics before and after matching'
        """
        weighting = self._weighting()
        return table_one(
            weighting, terms, labels, units, median, digits, title, overall, counts, notes
        )

    def overlap(self) -> Overlap:
        """Propensity ranges, effective sample sizes and largest weights, with a ``plot()``."""
        model, arms = self.model, self.model.prepared.sample.arms
        groups = {arms.label(arm): model.members[arm] for arm in (1, 0)}
        chance = LOGIT.inverse(model.space.logit)
        score = Propensity("treatment", f"Probability of {arms.label(1)}", chance, groups)
        return Overlap(self._weighting(), [score])

    def _weights(self) -> np.ndarray:
        weights = self.model.matches.weights
        for rows in self.model.members:
            weights[rows] *= np.count_nonzero(weights[rows]) / weights[rows].sum()
        return weights

    def _weighting(self) -> Weighting:
        model = self.model
        words = f"The design was {design(model)}, and its target {model.target.words}."
        return Weighting(
            model.prepared,
            model.analysis,
            model.target,
            self._weights(),
            1.0 * np.any([model.members[arm] for arm in model.arms], axis=0),
            dict(enumerate(model.members)),
            "matching",
            words,
            self.report.ledger,
            tuple(model.exact),
        )
