"""What fitted and loaded regressions share: predictions, the equation, the table and the file."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ...data.frames import FrameLike, freeze
from ...errors import CfstatsError, check_count, check_fraction, strict
from ...inference.intervals import critical_value
from ...inference.links import Link
from ...predictions.own import Recipe
from ...tables import Summarized, Table
from ...tables.names import LabelMap, Names
from .equation import write_equation
from .file import write_model
from .risk_table import RiskTable
from .rule import About, LinearRule, check_fitted

# Independent errors of each row's linear predictor, (errors, rows), and their degrees of freedom.
Errors: TypeAlias = tuple[np.ndarray | None, float | np.ndarray]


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
    dof: Any  # one number, or one for each row
    index: pd.Index

    @property
    def predicted_mean(self) -> np.ndarray:
        """The predictions, on the outcome's scale."""
        return self.link.inverse(self.linear)

    @property
    def se_mean(self) -> np.ndarray:
        """The standard errors of `predicted_mean`, by the delta method."""
        return self.linear_se * self.link.slope(self.predicted_mean)

    @strict
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The columns estimate, se, lower and upper, on the index of the data."""
        return self.frame_at(critical_value(check_fraction("alpha", alpha), self.dof))

    def frame_at(self, critical: Any) -> pd.DataFrame:
        """The same frame, with limits this many standard errors away."""
        margin = critical * self.linear_se
        lower, upper = (self.link.inverse(self.linear + side * margin) for side in (-1, 1))
        frame = pd.DataFrame({"estimate": self.predicted_mean, "se": self.se_mean}, self.index)
        return frame.assign(lower=lower, upper=upper)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def in_order(model: Recipe, predictions: pd.DataFrame, horizon: float | None) -> pd.Series:
    """One horizon's column, after each row's risks are sorted so that they never fall."""
    horizon, values = model.horizon(horizon), predictions.to_numpy()
    if len(model.horizons) == 1:
        return pd.Series(values[:, 0], predictions.index)
    check_fitted(horizon, predictions)
    ordered = np.sort(values, axis=1) if model.rises else values
    return pd.Series(ordered[:, list(predictions).index(horizon)], predictions.index)


class Predicting(Summarized):
    """A regression that predicts. A subclass gives its `_rule`, and `as_prediction`."""

    @property
    def _rule(self) -> LinearRule:
        raise NotImplementedError

    def as_prediction(self, role: str) -> Recipe:
        raise NotImplementedError

    @property
    def _recipe(self) -> Recipe:
        return self.as_prediction("the model")

    @property
    def _about(self) -> About:
        return self._rule.about

    def _own_rows(self) -> pd.DataFrame:
        raise CfstatsError("A loaded model holds no rows. Give the rows to predict for in data=.")

    def _rows(self, data: FrameLike | None) -> pd.DataFrame:
        return self._own_rows() if data is None else freeze(data)

    def _at_each_horizon(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each row's linear predictor, in a column for each horizon, before any sorting."""
        rule = self._rule
        linear = rule.coefficients @ rule.recipe.design_on(frame) + rule.recipe.offset_on(frame)
        return pd.DataFrame(linear.T, frame.index, list(rule.fits))

    def _errors(self, frame: pd.DataFrame, horizon: float | None) -> Errors:
        rule = self._rule
        root = rule.fits[horizon][1]
        return None if root is None else root @ rule.recipe.design_on(frame), rule.dof

    def _linear(self, frame: pd.DataFrame, horizon: float | None) -> np.ndarray:
        linear = in_order(self._recipe, self._at_each_horizon(frame), horizon)
        self._recipe.warn_if_far(frame)
        return linear.to_numpy()

    def _predictions(
        self, frame: pd.DataFrame, horizon: float | None
    ) -> tuple[Predictions, np.ndarray | None]:
        linear = self._linear(frame, horizon)
        errors, dof = self._errors(frame, self._recipe.horizon(horizon))
        se = linear * np.nan if errors is None else np.linalg.norm(errors, axis=0)
        return Predictions(linear, se, self._recipe.link, dof, frame.index), errors

    def predict(self, data: FrameLike | None = None, *, horizon: float | None = None) -> pd.Series:
        """The predicted mean for each row, which is NaN where one of its predictors is missing.

        A number far outside the range that the model was fitted to gets a warning.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the rows of the study.
        horizon : float, optional
            Which horizon, if the study has several. Each person's risks are then sorted over the
            horizons, so that none falls with time.
        """
        frame = self._rows(data)
        return pd.Series(self._recipe.link.inverse(self._linear(frame, horizon)), index=frame.index)

    def get_prediction(
        self, data: FrameLike | None = None, *, horizon: float | None = None
    ) -> Predictions:
        """Predictions with standard errors and intervals. The arguments are those of `predict`."""
        return self._predictions(self._rows(data), horizon)[0]

    def equation(self, *, horizon: float | None = None, digits: int = 10) -> str:
        """The model as arithmetic, from which a reader can compute a prediction by hand.

        Splines and polynomials are multiplied out into powers, and categories into comparisons.

        Parameters
        ----------
        horizon : float, optional
            One of the horizons. By default, each in turn.
        digits : int, default 10
            Significant digits of each coefficient. The terms of a spline nearly cancel, so check
            a rounded equation against `predict`.

        Returns
        -------
        str

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> print(cf.TailoredModel("~ age", study, strategy=1).fit().equation(digits=3))
        Risk of died under surgery = 1...
        risk = 1 / (1 + exp(-lp))...
        """
        rule = self._rule
        horizons = list(rule.fits) if horizon is None else [rule.recipe.horizon(horizon)]
        check_fitted(horizons[0], rule.fits)
        return write_equation(rule, horizons, check_count("digits", digits))

    def risk_table(
        self,
        values: Mapping[Hashable, object] | None = None,
        *,
        horizon: float | None = None,
        alpha: float = 0.05,
        digits: int | None = None,
        percent: bool = False,
        labels: LabelMap | None = None,
        title: str | None = None,
        **named: object,
    ) -> Table:
        """A table of the predictions at each combination of some values, with intervals.

        Parameters
        ----------
        values : dict, optional
            As `named`, for a predictor whose name cannot be a keyword, or is one of these.
        horizon : float, optional
            One of the horizons. By default each has a column.
        alpha, digits, labels, title
            As in `summary`.
        percent : bool, default False
            Whether to show a risk as a percentage.
        **named
            A list of values for each predictor, or one value at which to hold it.

        Returns
        -------
        Table

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> model = cf.TailoredModel("~ age", study, strategy=1).fit()
        >>> model.risk_table(age=[50, 60]).to_frame()["age"].tolist()
        ['50', '60']
        """
        table, alpha = RiskTable(self._recipe, values, named), check_fraction("alpha", alpha)
        horizons = list(self._at_each_horizon(table.frame)) if horizon is None else [horizon]
        found = {
            self._recipe.horizon(h): self._predictions(table.frame, h)[0].summary_frame(alpha)
            for h in horizons
        }
        return table.of(found, self._about, alpha, digits, percent, Names(labels), title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a small JSON file that holds no row, for `cfstats.load`.

        A formula with the user's own functions is refused. If writing fails, an earlier file of
        that name stays as it was.

        Examples
        --------
        >>> import tempfile, cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cf.TailoredModel("~ age", study, strategy=1).fit().save(f"{folder}/model.json")
        """
        write_model(self._rule, path)
