"""Results that are the coefficients of a regression, and predict with intervals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..design import freeze
from ..errors import CfstatsError, check_fraction, listing, strict
from ..inference.estimates import Estimates
from ..inference.intervals import critical_value
from ..inference.links import Link
from .base import Results


@dataclass(frozen=True)
class Predictions:
    """Predictions with pointwise intervals, which are found on the link's scale.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, "died ~ age", "surgery ~ age")
    >>> model = cf.TailoredModel("~ age", study, strategy=1).fit()
    >>> model.get_prediction(data).summary_frame().columns.tolist()
    ['estimate', 'se', 'lower', 'upper']
    """

    linear: np.ndarray
    linear_se: np.ndarray
    link: Link
    dof: float
    index: pd.Index

    @property
    def predicted_mean(self) -> np.ndarray:
        return self.link.inverse(self.linear)

    @property
    def se_mean(self) -> np.ndarray:
        return self.linear_se * self.link.slope(self.predicted_mean)

    @strict
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The columns estimate, se, lower and upper, on the index of the data."""
        return self.frame_at(critical_value(check_fraction("alpha", alpha), self.dof))

    def frame_at(self, critical: Any) -> pd.DataFrame:
        """The same frame, with limits this many standard errors away."""
        lower, upper = (
            self.link.inverse(self.linear + s * critical * self.linear_se) for s in (-1, 1)
        )
        columns = {
            "estimate": self.predicted_mean,
            "se": self.se_mean,
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns, index=self.index)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


class RegressionResults(Results):
    """The coefficients of a tailored or marginal structural model.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> model = cf.TailoredModel("~ age", study, strategy=1).fit()
    >>> model.params.index.tolist()
    ['Intercept', 'age']
    """

    def _coefficients(self, horizon: float | None) -> Estimates:
        """The coefficients at one horizon, in the orthonormal basis."""
        horizons = [o.horizon for o in self.model.grid.prepared.outcomes]
        if (horizon is None and len(horizons) > 1) or horizon not in (None, *horizons):
            raise CfstatsError(
                f"This model has the horizons {listing(horizons)}. Name one with horizon=."
                if horizons != [None]
                else "horizon= needs a model of a Surv(time, event) outcome."
            )
        chosen = self.positions(horizon=horizon) if len(horizons) > 1 else range(len(self.labels))
        rotate = np.linalg.inv(self.model.terms.basis.original)
        return self.estimates.take(list(chosen)).linear(rotate)

    def linear_parts(self, data: Any, horizon: float | None) -> tuple[Any, ...]:
        """The index, design, offset, coefficients and covariance behind each prediction.

        They are in the orthonormal basis, where a variance is not a difference of huge numbers.
        """
        frame = self.model.grid.prepared.sample.frame if data is None else freeze(data)
        x, offset = self.model.design_on(frame)
        rotated = self._coefficients(horizon)
        return frame.index, x, offset, rotated.values, rotated.covariance

    @strict
    def predict(self, data: Any = None, *, horizon: float | None = None) -> pd.Series:
        """The predicted mean for each row, which is NaN where one of its predictors is missing.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the rows of the study.
        horizon : float, optional
            Which horizon, if the study has several.
        """
        index, x, offset, coefficients, _ = self.linear_parts(data, horizon)
        return pd.Series(self.model.link.inverse(coefficients @ x + offset), index=index)

    @strict
    def get_prediction(self, data: Any = None, *, horizon: float | None = None) -> Predictions:
        """Predictions with standard errors and intervals. The arguments are those of `predict`."""
        index, x, offset, coefficients, covariance = self.linear_parts(data, horizon)
        errors = np.sqrt(np.maximum(np.einsum("pn,pn->n", x, covariance @ x), 0))
        dof = float(self.estimates.dof.min())
        return Predictions(coefficients @ x + offset, errors, self.model.link, dof, index)
