"""Results of `Performance` and `cross_validate`: comparisons between models, and curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...errors import CfstatsError, as_list, check_keywords, check_option, listing
from ...results import GridResults
from ...results.comparisons import differences
from ...results.derived import sets_of
from ...results.selection import having
from .calibration import calibration_curves
from .curves import LABELS, Curves
from .decision import decision_curves
from .roc import roc_curves
from .tracing import Tracer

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

    def _models(self, method: str) -> list[str]:
        if len(names := as_list([row.get("model") for row in self.labels])) < 2:
            raise CfstatsError(
                f"{method}() needs two or more models. Give a dict of them, as in "
                '{"old": first, "new": second}.'
            )
        return names

    def compare(self, reference: str | None = None) -> GridResults:
        """Each model's metrics minus a reference model's, with their covariance.

        Parameters
        ----------
        reference : str, optional
            The name of the model to subtract. By default, the first.

        Returns
        -------
        GridResults
        """
        names = self._models("compare")
        base = names[0] if reference is None else check_option("reference", str(reference), names)
        return differences(
            self,
            "model",
            [(name, base) for name in names if name != base],
            f"{self.report.title}: differences between models",
            f"{self.report.estimand}, for each model minus {base}",
        )

    def ranking(self) -> pd.DataFrame:
        """`summary_frame` with the models in order, best first, and a column `rank`.

        A loss is best when lowest, a calibration metric when nearest to its ideal, and any other
        when highest. Models are ranked within each combination of the other labels.

        Returns
        -------
        DataFrame
        """
        self._models("ranking")
        frame, rows = self.summary_frame(), self.model.rows
        shortfall = np.array(
            [r.what.metric.shortfall(v) for r, v in zip(rows, frame["estimate"], strict=True)]
        )
        rank, order = np.zeros(len(frame), dtype=int), []
        for rivals in sets_of(self.labels, ["model"]):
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
        return roc_curves(Tracer(self, labels, "roc_curve"))

    def calibration_curve(self, *, knots: int = 4, **labels: object) -> Curves:
        """The mean outcome under the strategy, as a smooth function of the prediction.

        Parameters
        ----------
        knots : int, default 4
            Of the restricted cubic spline, which is in the prediction on the link's scale.
        **labels
            Compute only these curves, as in ``estimator="dr"``.

        Returns
        -------
        Curves
            At 100 points between the 1st and 99th percentiles of the prediction in the target.
        """
        return calibration_curves(Tracer(self, labels, "calibration_curve", "knots"), knots)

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
        return decision_curves(Tracer(self, labels, "decision_curve", "thresholds"), thresholds)
