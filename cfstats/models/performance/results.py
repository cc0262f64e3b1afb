"""Results of `Performance` and `cross_validate`: comparisons between models, and curves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ... import marks
from ...data.removed import changed
from ...errors import CfstatsError, check_keywords, check_option, listing
from ...inference.intervals import DIFFERENCE
from ...present.labels import distinct
from ...results import GridResults
from ...results.benchmarking import contrast_labels
from ...results.comparisons import differences
from ...results.derived import Blend, sets_of
from ...results.pooling import KINDS, Imputations, PooledResults
from ...results.selection import having
from ...sample.strategy import NATURAL
from .benefit.metrics import REFERENCES
from .curves import CalibrationCurves, Curves
from .curves.calibration import calibration_curves
from .curves.decision import decision_curves
from .curves.family import LABELS
from .curves.pooled import C, pool_curves, together
from .curves.roc import roc_curves
from .curves.toc import toc_curves
from .curves.tracing import Tracer

if TYPE_CHECKING:
    from .model import Performance


class PerformanceResults(GridResults):
    """The metrics of one or several predictions.

    The curves do not depend on which metric was fitted. There is one for each model, strategy,
    analysis, estimator, group and horizon, with errors by the fit's `cov_type`.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> models = {"half": lambda d: 0.5, "age": lambda d: d.age / 200}
    >>> results = cf.Performance(models, study, strategy=1, estimator="dr").fit()
    >>> results.compare().summary_frame()["model"].tolist()
    ['age - half']
    >>> results.best()
    'age'
    >>> results.roc_curve(model="half").summary_frame()["estimate"].tolist()
    [0.0, 1.0]
    """

    model: Performance

    @property
    def _fits(self) -> Sequence[PerformanceResults]:
        """The results of each data set."""
        return [self]

    def _traced(
        self,
        trace: Callable[[list[Tracer]], Sequence[C]],
        labels: Mapping[str, object],
        where: str,
        *options: str,
    ) -> C:
        """The curves that `trace` finds in every data set, for each subgroup variable in turn."""
        check_keywords(where, labels, (*options, *LABELS))
        subgroups = {key: labels[key] for key in ("variable", "group") if key in labels}
        wanted, families = set(having(self.labels, subgroups)), []
        for parts in zip(*(fit.model.apart() for fit in self._fits), strict=True):
            if not (rows := [self.labels[i] for i in parts[0][1] if i in wanted]):
                continue
            own = {**labels, **{key: distinct(rows, key) for key in subgroups}}
            fits = zip(self._fits, parts, strict=True)
            tracers = [Tracer(changed(fit, model=m), own, where, *options) for fit, (m, _) in fits]
            families.append(self._joined(trace(tracers)))
        curves = together(families)
        known = [
            *self.report.ledger,
            *(n for m, _ in self._fits[0].model.apart() for n in m.ledger),
        ]
        curves.report.ledger.announce(known)
        return curves

    def _joined(self, families: Sequence[C]) -> C:
        """One family of curves, from that of each data set."""
        return families[0]

    def _models(self, method: str) -> list[str]:
        if len(names := [str(name) for name in distinct(self.labels, "model")]) < 2:
            raise CfstatsError(
                f"{method}() needs two or more models. Give a dict of them, as in "
                '{"old": first, "new": second}.'
            )
        return names

    def compare(self, reference: object = None, *, between: str | None = None) -> GridResults:
        """The metrics of each model, or strategy, minus a reference's, with their covariance.

        Parameters
        ----------
        reference : str or level, optional
            The model or strategy to subtract. By default, the first.
        between : {"model", "strategy"}, optional
            By default the models, or the strategies if one model is scored under ``"natural"``
            and others.

        Returns
        -------
        GridResults
        """
        strategies = distinct(self.labels, "strategy")
        if between is None:
            alone = len(distinct(self.labels, "model")) < 2 <= len(strategies)
            alone &= NATURAL in strategies
            between = "strategy" if alone else "model"
        if check_option("between", between, ("model", "strategy")) == "strategy":
            return self._compare_strategies(strategies, reference)
        names = self._models("compare")
        base = names[0] if reference is None else check_option("reference", str(reference), names)
        return differences(
            self,
            "model",
            [(name, base) for name in names if name != base],
            f"{self.report.title}: differences between models",
            f"{self.report.estimand}, for each model minus {marks.variable(base)}",
        )

    def _compare_strategies(self, strategies: Sequence[Hashable], reference: object) -> GridResults:
        if len(strategies) < 2:
            raise CfstatsError(
                'between="strategy" needs two or more strategies, as in strategy=["natural", 0].'
            )
        base = strategies[0]
        if reference is not None:
            base = self.labels[having(self.labels, {"strategy": reference})[0]]["strategy"]
        return differences(
            self,
            "strategy",
            [(each, base) for each in strategies if each != base],
            f"{self.report.title}: differences between strategies",
            f"{self.report.estimand}, for each strategy minus {marks.strategy(base, str(base))}",
        )

    def compare_policies(self) -> GridResults:
        """Each policy value minus the values of treating all and none, with their covariance.

        Returns
        -------
        GridResults

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> benefit = lambda d: (50 - d.age) / 200
        >>> results = cf.Performance(benefit, study, strategy=1, versus=0, estimator="dr").fit()
        >>> results.compare_policies().summary_frame()["metric"].tolist()
        ['policy_value - treat_all', 'policy_value - treat_none']
        """
        labels = self.labels
        pairs = [
            (i, j)
            for reference in REFERENCES
            for rows in sets_of(labels, ["model", "metric", "threshold"])
            for i in rows
            for j in rows
            if (labels[i]["metric"], labels[j]["metric"]) == ("policy_value", reference)
        ]
        if not pairs:
            raise CfstatsError(
                'compare_policies() needs a fit with versus= and metric="policy_value".'
            )
        blend = Blend.difference(self, self, pairs)
        named = [contrast_labels(labels[i], labels[j]) for i, j in pairs]
        report = replace(
            self.report,
            title=f"{self.report.title}: differences between policies",
            estimand=f"The mean of {self.report.setting.outcome_words} under the rule that "
            "follows the predictions, minus that under treating all and under treating none",
        )
        return GridResults(blend.estimates(), named, [DIFFERENCE] * len(pairs), report, blend)

    def ranking(self) -> pd.DataFrame:
        """`summary_frame` with the models in order, best first, and a column `rank`.

        A loss is best when lowest, a calibration metric when nearest to its ideal, and any other
        when highest. A policy value is best as `lower_is_better` says. Models are ranked within
        each combination of the other labels.

        Returns
        -------
        DataFrame
        """
        self._models("ranking")
        frame, rows = self.summary_frame(), self._fits[0].model.rows
        shortfall = np.array(
            [r.what.metric.shortfall(v) for r, v in zip(rows, frame["estimate"], strict=True)]
        )
        rank, order = np.zeros(len(frame), dtype=int), []
        for rivals in sets_of(self.labels, ["model"]):
            if "model" not in self.labels[rivals[0]]:  # treating all or none is no model's
                continue
            rank[rivals] = 1 + np.sum(shortfall[rivals, None] > shortfall[rivals] + 1e-12, axis=1)
            order += sorted(rivals, key=lambda i: rank[i])
        return frame.assign(rank=rank).iloc[order].reset_index(drop=True)

    def best(self, **labels: object) -> str:
        """The name of the model that ranks first. A tie goes to the earlier model.

        Parameters
        ----------
        **labels
            Where to judge, as in ``metric="brier", estimator="dr"``. They are needed when no
            model comes first everywhere.

        Returns
        -------
        str
        """
        names, ranking = self._models("best"), self.ranking()
        check_keywords("best", labels, ("metric", "threshold", *LABELS[1:]))
        chosen = ranking.iloc[having(ranking.to_dict("records"), labels)]
        worst = chosen.groupby("model")["rank"].max()
        if not (winners := [name for name in names if worst[name] == 1]):
            varied = [c for c in chosen.columns[1:-6] if chosen[c].nunique() > 1]
            firsts = listing(chosen["model"][chosen["rank"] == 1].unique())
            raise CfstatsError(
                f"No model is best throughout: {firsts} each come first somewhere. Choose a value "
                f"of {listing(varied)}, as in "
                f"best({varied[0]}={listing(chosen[varied[0]].iloc[:1])}), or see ranking()."
            )
        return winners[0]

    def roc_curve(self, **labels: object) -> Curves:
        """Sensitivity against the false positive rate, at every distinct threshold.

        The trapezoid area under the points is the AUC, or near it in a cross-validation. Errors
        are for the curve's height at a fixed false positive rate. They are computed at up to 25
        thresholds and interpolated.

        Parameters
        ----------
        **labels
            Compute only these curves, as in ``estimator="dr"``.

        Returns
        -------
        Curves
        """
        return self._traced(lambda each: list(map(roc_curves, each)), labels, "roc_curve")

    def calibration_curve(
        self, *, knots: int | None = None, groups: int | None = None, **labels: object
    ) -> CalibrationCurves:
        """The mean outcome under the strategy, or the mean benefit, against the prediction.

        There is a smooth curve, and a point for each quantile group.

        Parameters
        ----------
        knots : int, optional
            Of the restricted cubic spline, which is in the prediction on the link's scale. By
            default 4, or 3 for a benefit.
        groups : int, optional
            By default 10, or 5 for a benefit. With 0 there are no grouped points.
        **labels
            Compute only these curves, as in ``estimator="dr"``.

        Returns
        -------
        CalibrationCurves
            At 100 points between the 1st and 99th percentiles of the prediction in the target.
        """
        trace = partial(calibration_curves, knots=knots, groups=groups)
        return self._traced(trace, labels, "calibration_curve", "knots", "groups")

    def decision_curve(self, thresholds: Sequence[float] | None = None, **labels: object) -> Curves:
        """Net benefit by threshold, beside that of the models "treat all" and "treat none".

        There is a curve for each strategy. The plot shows that of no treatment, if there is one.

        Parameters
        ----------
        thresholds : list of float, optional
            By default, 50 even steps over the range of the predictions.
        **labels
            Compute only these curves, as in ``estimator="dr"``.

        Returns
        -------
        Curves
        """
        trace = partial(decision_curves, thresholds=thresholds)
        return self._traced(trace, labels, "decision_curve", "thresholds")

    def toc_curve(self, shares: Sequence[float] | None = None, **labels: object) -> Curves:
        """How much more those with the most predicted benefit gain than everyone does.

        This is the targeting operator characteristic, whose area is the AUTOC. It needs `versus`.

        Parameters
        ----------
        shares : list of float, optional
            The shares of the target to put first. By default 5% to 100%, in steps of 5%.
        **labels
            Compute only these curves, as in ``estimator="dr"``.

        Returns
        -------
        Curves

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> benefit = lambda d: (50 - d.age) / 200
        >>> results = cf.Performance(benefit, study, strategy=1, versus=0, estimator="dr").fit()
        >>> results.toc_curve([0.2, 0.5]).summary_frame()["share"].tolist()
        [0.2, 0.5]
        """
        return self._traced(
            lambda each: [toc_curves(tracer, shares) for tracer in each],
            labels,
            "toc_curve",
            "shares",
        )


class PooledPerformance(PooledResults, PerformanceResults):
    """Pooled metrics. A curve is found in each data set, and pooled point by point."""

    origin: Imputations[PerformanceResults]

    @property
    def _fits(self) -> Sequence[PerformanceResults]:
        return self.origin.parts

    def _joined(self, families: Sequence[C]) -> C:
        return pool_curves(families, self.origin.dof, self.report)


KINDS[PerformanceResults] = PooledPerformance
