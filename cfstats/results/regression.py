"""Results that are the coefficients of a regression, and predict with intervals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from ..data.frames import FrameLike, freeze
from ..errors import CfstatsError, check_fraction, listing, strict
from ..inference.intervals import critical_value, simultaneous_value
from ..inference.links import Link
from ..parallel import seed_sequence
from ..predictions.own import Specification
from ..present.labels import distinct
from ..study.weights import find_outcome
from ..tables.names import LabelMap, Names
from . import bands
from .derived import Tiltable
from .origin import Fittable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


class Regresses(Fittable, Protocol):
    """A model whose estimates are the coefficients of a formula."""

    specification: Specification


def chosen_horizon(model: Specification, horizon: float | None) -> float | None:
    """The horizon to predict at, which must be named if there are several."""
    if horizon is None and len(outcomes := model.prepared.outcomes) > 1:
        known = listing(outcome.horizon for outcome in outcomes)
        raise CfstatsError(f"This model has the horizons {known}. Name one with horizon=.")
    return find_outcome(model.prepared, horizon).horizon


def in_order(model: Specification, predictions: pd.DataFrame, horizon: float | None) -> pd.Series:
    """One horizon's column, after each row's risks are sorted so that they never fall."""
    horizon, values = chosen_horizon(model, horizon), predictions.to_numpy()
    if len(model.prepared.outcomes) == 1:
        return pd.Series(values[:, 0], predictions.index)
    if horizon not in predictions:
        raise CfstatsError(
            f"This model could not be fitted at horizon={horizon:g}. See its summary."
        )
    ordered = (
        values
        if model.is_effect or not model.prepared.outcomes[0].follow_up
        else np.sort(values, axis=1)
    )
    return pd.Series(ordered[:, list(predictions).index(horizon)], predictions.index)


class RegressionResults(Tiltable):
    """The coefficients of a tailored or marginal structural model.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> model = cf.TailoredModel("~ age", study, strategy=1).fit()
    >>> model.params.index.tolist()
    ['Intercept', 'age']
    """

    model: Regresses

    @property
    def specification(self) -> Specification:
        """The formula, the link and the target."""
        return self.model.specification

    def as_prediction(self, role: str) -> Specification:
        return self.specification

    def linear_parts(self, data: FrameLike | None, horizon: float | None) -> tuple[Any, ...]:
        """The index, design, offset, coefficients and covariance behind each prediction.

        They are in the orthonormal basis, where a variance is not a difference of huge numbers.
        """
        model = self.specification
        frame = model.prepared.sample.frame if data is None else freeze(data)
        x, offset = model.design_on(frame), model.offset_on(frame)
        horizon, several = chosen_horizon(model, horizon), len(model.prepared.outcomes) > 1
        chosen = self.positions(horizon=horizon) if several else range(len(self.labels))
        rotated = self.estimates.take(chosen).linear(np.linalg.inv(model.terms.basis.original))
        return frame.index, x, offset, rotated.values, rotated.covariance

    def predict(self, data: FrameLike | None = None, *, horizon: float | None = None) -> pd.Series:
        """The predicted mean for each row, which is NaN where one of its predictors is missing.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the rows of the study.
        horizon : float, optional
            Which horizon, if the study has several. Each person's risks are then sorted over the
            horizons, so that none falls with time.
        """
        linear = self._rising(data, horizon)
        return pd.Series(self.specification.link.inverse(linear.to_numpy()), index=linear.index)

    def _at_each_horizon(self, data: FrameLike | None) -> pd.DataFrame:
        """Each row's linear predictor, in a column for each horizon, before any sorting."""
        model, horizons = self.specification, distinct(self.labels, "horizon") or [None]
        frame = model.prepared.sample.frame if data is None else freeze(data)
        values = self.estimates.values.reshape(len(horizons), -1)
        linear = np.linalg.solve(model.terms.basis.original, values.T).T @ model.design_on(frame)
        return pd.DataFrame((linear + model.offset_on(frame)).T, frame.index, horizons)

    def _rising(self, data: FrameLike | None, horizon: float | None) -> pd.Series:
        return in_order(self.specification, self._at_each_horizon(data), horizon)

    def get_prediction(
        self, data: FrameLike | None = None, *, horizon: float | None = None
    ) -> Predictions:
        """Predictions with standard errors and intervals. The arguments are those of `predict`."""
        found = self._predictions(*self.linear_parts(data, horizon))
        return replace(found, linear=self._rising(data, horizon).to_numpy())

    def _predictions(
        self, index: pd.Index, x: np.ndarray, offset: Any, coefficients: Any, covariance: Any
    ) -> Predictions:
        errors = np.sqrt(np.maximum(np.einsum("pn,pn->n", x, covariance @ x), 0))
        dof = float(self.estimates.dof.min())
        return Predictions(coefficients @ x + offset, errors, self.specification.link, dof, index)

    def confidence_band(
        self,
        data: FrameLike | None = None,
        alpha: float = 0.05,
        seed: int | None = None,
        *,
        horizon: float | None = None,
    ) -> pd.DataFrame:
        """Predictions with limits that hold at every row at once.

        Parameters
        ----------
        data : DataFrame, optional
            By default a Latin hypercube over the values that the predictors take in the target,
            whose columns then come first in the answer.
        alpha : float, default 0.05
        seed : int, optional
            Seeds the hypercube and the multiplier bootstrap. By default the study's, or else 0.
        horizon : float, optional
            Which horizon, if the study has several.

        Returns
        -------
        DataFrame
            estimate, se, lower and upper, with the sup-t value in ``attrs["critical_value"]``.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> cf.TailoredModel("~ age", study, strategy=1).fit().confidence_band().columns.tolist()
        ['age', 'estimate', 'se', 'lower', 'upper']
        """
        alpha, model = check_fraction("alpha", alpha), self.specification
        root = seed_sequence((model.prepared.settings.seed or 0) if seed is None else seed)
        for_grid, for_draws = root.spawn(2)
        grid = bands.hypercube(model, for_grid) if data is None else data
        _, x, _, _, covariance = parts = self.linear_parts(grid, horizon)
        if np.isnan(covariance).any():
            raise CfstatsError(
                'These coefficients have no standard errors, so no band. Use estimator="dr".'
            )
        found = replace(self._predictions(*parts), linear=self._rising(grid, horizon).to_numpy())
        known = np.isfinite(found.linear)
        dof = np.broadcast_to(found.dof, known.shape)[known].min(initial=np.inf)
        critical = simultaneous_value(x.T[known], covariance, alpha, dof, for_draws)
        band = found.frame_at(critical)
        if data is None:
            if taken := [name for name in grid if name in band]:
                raise CfstatsError(
                    f"The predictor {taken[0]!r} has the name of a column of the band. Rename it, "
                    "or give the rows in data=."
                )
            band = grid.join(band)
        band.attrs["critical_value"] = critical
        return band

    def plot_band(
        self,
        ax: Axes | None = None,
        *,
        predictor: str | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        seed: int | None = None,
        horizon: float | None = None,
        labels: LabelMap | None = None,
    ) -> Axes:
        """The prediction against one predictor, with a band that is simultaneous over the plot.

        Parameters
        ----------
        ax : Axes, optional
        predictor : str, optional
            The column for the horizontal axis. By default the one with the most values.
        at : dict, optional
            Values for the other predictors. By default the target's median, or its commonest
            category. A marginal structural model has a curve for each arm.
        alpha, seed, horizon
            As in `confidence_band`.
        labels : dict, optional
            As in `summary`.
        """
        profile = bands.Profile(self.specification, predictor, at)
        band = self.confidence_band(profile.frame, alpha, seed, horizon=horizon)
        return profile.plot(ax, band, alpha, Names(labels))
