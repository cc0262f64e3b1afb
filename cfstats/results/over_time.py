"""What effects on a time to event can give: curves, and the context of a hazard ratio."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from .. import marks
from ..errors import CfstatsError, check_keywords, check_option, strict
from ..estimators.cells import Estimand
from ..estimators.measures import MEASURE_ALIASES, TREND
from ..inference.contrasts import has_few
from ..inference.intervals import DIFFERENCE, PROPORTION
from ..present.labels import Wording, path
from .at_times import AtTimes, follow_up_of, followed_rows, prepared_of
from .base import Results
from .curves import RiskCurve, trace
from .derived import MOST_LISTED, Annotated, by_row
from .hypotheses import JointTest, wald_statistic
from .origin import Refit
from .selection import having


class OverTime(Annotated):
    """Results whose origin can give the risks behind each estimate at any time."""

    @strict
    def risk_curve(self, times: object = None, *, measure: str = "mean") -> RiskCurve:
        """The risk over time under each strategy, from the same estimators and models.

        Parameters
        ----------
        times : list of float, optional
            Up to the last horizon. By default the origin, the horizons and every event time, or
            up to 100 of those, spread over the events and over time.
        measure : {"mean", "difference"}
            The risks, or the difference in each contrast of these results.

        Returns
        -------
        RiskCurve

        Examples
        --------
        >>> import cfstats as cf
        >>> data = cf.datasets.breast_cancer().query("trial == 0")
        >>> study = cf.Study(data, "Surv(time, event) ~ age", "hormon ~ age", horizon=5)
        >>> curve = cf.TreatmentEffect(study, estimator="dr").fit().risk_curve([1, 3, 5])
        >>> curve.summary_frame()["horizon"].tolist()
        [1, 3, 5, 1, 3, 5]
        """
        measure = check_option("measure", measure, ("mean", "difference"), MEASURE_ALIASES)
        if self.origin.cells(0)[0].outcome.follow_up is None:
            raise CfstatsError("risk_curve() needs a Surv() or an Event() outcome.")
        return trace(copy.copy(self), times, measure)

    def test_proportional_hazards(self, **selection: object) -> JointTest:
        """Wald's test that no hazard ratio here changes with time.

        Each log hazard ratio gains a slope in the share of the events that have passed. Its error
        allows for the weights and their models. Each arm needs ten effective events.

        Parameters
        ----------
        **selection
            A value for any label of `summary_frame`. Subgroups and strategies are tested together.
            Of several estimators, the test is by default of weighting, and of the first analysis.

        Returns
        -------
        JointTest
            With `pvalue`. Its summary gives each slope.

        Examples
        --------
        >>> import cfstats as cf
        >>> data = cf.datasets.breast_cancer().query("trial == 0")
        >>> study = cf.Study(data, "Surv(time, event) ~ age", "hormon ~ age", horizon=5)
        >>> effect = cf.TreatmentEffect(study, measure="hazard_ratio").fit()
        >>> bool(0 < effect.test_proportional_hazards().pvalue < 1)
        True
        """
        if not self._hazard_ratios:
            raise CfstatsError('test_proportional_hazards() needs measure="hazard_ratio".')
        check_keywords("test_proportional_hazards", selection, self._columns)
        chosen = having(self.labels, selection | {"measure": "hazard_ratio"})
        first = min((self.labels[i] for i in chosen), key=lambda row: row.get("estimator") != "ipw")
        one = path(first, ("analysis", "estimator"))
        positions = [i for i in chosen if path(self.labels[i], ("analysis", "estimator")) == one]
        if has_few(self.estimates)[positions].any():
            raise CfstatsError(
                "An arm has under ten effective events, which are too few to test proportional "
                "hazards. Look at risk_curve() instead."
            )
        slopes = self.origin.refit([Refit(i, _trend_row, DIFFERENCE) for i in positions])[0]
        if np.isnan(self.estimates.errors[positions] + slopes.errors).any():
            raise CfstatsError("A hazard ratio here has no standard error, so it has no test.")
        each = [
            f"{b:.2f} (standard error {se:.2f})"
            for b, se in zip(slopes.values, slopes.errors, strict=True)
        ]
        changes = by_row([self.labels[i] for i in positions], each, "separate fits")
        wording = Wording(self.report)
        changes = wording.tell(changes)
        which = (
            f" ({wording.phrase(wording.telling(one))})"
            if len(positions) < len(self._hazard_ratios)
            else ""
        )
        return JointTest(
            wald_statistic(slopes),
            f"Test of proportional hazards{which}",
            "the hazard ratio is the same at all times",
            [f"Change in the log hazard ratio from the first event to the last: {changes}."],
        )

    @property
    def _hazard_ratios(self) -> list[int]:
        return [i for i, row in enumerate(self.labels) if row.get("measure") == "hazard_ratio"]

    def findings(self, alpha: float) -> list[str]:
        return [*self._beside_risks, *super().findings(alpha)]

    @cached_property
    def _beside_risks(self) -> list[str]:
        if not (positions := self._hazard_ratios):
            return []
        labels = [self.labels[i] for i in positions]
        risks = [self._risks(i) if k < MOST_LISTED else str(i) for k, i in enumerate(positions)]
        start = f" from {marks.time(origin)}" if (origin := follow_up_of(self).origin) else ""
        return [
            "A hazard ratio averages over time, among those who are still free of events, so read "
            f"it beside the risks{start}: {by_row(labels, risks, 'risk_curve()')}."
        ]

    def _risks(self, position: int) -> str:
        try:
            time, (first, second) = risks_beside(self, position)
        except CfstatsError:
            return "not known" + marks.advice(", as risk_curve() explains")
        first, second = (marks.share(risk, f"{risk:.3f}") for risk in (first, second))
        early = ", the last time with enough follow-up" * (time < follow_up_of(self).end)
        return f"{first} vs {second} by {marks.time(time)}{early}"


def _trend_row(row: Estimand[str]) -> Estimand[str]:
    return replace(row, cells=row.cells[:1], what=TREND)


def risks_beside(results: Results, position: int) -> tuple[float, np.ndarray]:
    """The last time at which a hazard ratio's arms are well followed, and their risks by then."""
    follow_up = prepared_of(results, position).outcomes[0].follow_up
    assert follow_up is not None
    time = min(follow_up.well_followed(followed_rows(results, position))[1], follow_up.end)
    at = AtTimes([time])
    requests = [Refit(position, partial(at, 0, side), PROPORTION) for side in (0, 1)]
    return time, results.origin.refit(requests)[0].values
