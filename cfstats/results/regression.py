"""Results that are the coefficients of a regression, and predict with intervals."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from ..data.frames import FrameLike
from ..errors import CfstatsError, check_fraction
from ..inference.intervals import simultaneous_value
from ..ledger import Note
from ..parallel import seed_sequence
from ..predictions.own import Specification
from ..present.labels import Wording
from ..tables.names import LabelMap
from . import bands
from .derived import Tiltable
from .handover.predicting import Predicting
from .handover.rule import About, LinearRule, triangular
from .origin import Fittable
from .removal import bare

if TYPE_CHECKING:
    from matplotlib.axes import Axes


TRAVELS = "of the coefficients"


def travelling(text: str) -> Note:
    """A step that the equation, the risk table and the file tell of too."""
    return Note(text, "step", topic=(TRAVELS, text))


class Regresses(Fittable, Protocol):
    """A model whose estimates are the coefficients of a formula."""

    specification: Specification
    under: str  # the strategy, in words that follow the outcome
    levels: Sequence[Hashable]  # of the treatment, if the strategies are no more than those

    def on_design(self, horizon: float | None) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the constant that turn its estimates into the design's coefficients."""


class RegressionResults(Tiltable, Predicting):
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

    @cached_property
    def _rule(self) -> LinearRule:
        model, fits = self.specification, {}
        for horizon in model.horizons:
            rows = [
                i for i, row in enumerate(self.labels) if row.get("horizon", horizon) == horizon
            ]
            if rows:
                own, (matrix, constant) = self.estimates.take(rows), self.model.on_design(horizon)
                root = triangular(own.deviations.T)
                fits[horizon] = (
                    matrix @ own.values + constant,
                    None if root is None else root @ matrix.T,
                )
        about = About(
            self.model.under,
            model.target.words,
            self.nobs,
            self._steps,
            self.model.levels,
            model.prepared.settings.is_long,
            self.report.setting,
        )
        return LinearRule(model, fits, float(self.estimates.dof.min()), about)

    @property
    def _steps(self) -> list[str]:
        return [note.text for note in self.report.ledger if note.topic[:1] == (TRAVELS,)]

    def _outlive_rows(self) -> dict[str, object]:
        with contextlib.suppress(CfstatsError):  # pooled models may have no one rule
            vars(self)["_rule"] = replace(self._rule, recipe=bare(self.specification))
        return super()._outlive_rows()

    def _own_rows(self) -> pd.DataFrame:
        return self.specification.prepared.sample.frame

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
        found, errors = self._predictions(self._rows(grid), horizon)
        if errors is None:
            raise CfstatsError(
                "These coefficients have no standard errors, so no band. Their summary says why. "
                'With learners, use estimator="dr"; with ridge or lasso, leave penalty= out.'
            )
        known = np.isfinite(found.linear)
        dof = np.broadcast_to(found.dof, known.shape)[known].min(initial=np.inf)
        critical = simultaneous_value(errors.T[known], np.eye(len(errors)), alpha, dof, for_draws)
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

        A model with no standard errors has the curve alone.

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
        if np.isnan(self.estimates.errors).all():
            band = self.get_prediction(profile.frame, horizon=horizon).summary_frame(alpha)
        else:
            band = self.confidence_band(profile.frame, alpha, seed, horizon=horizon)
        return profile.plot(ax, band, alpha, Wording(self.report, labels).names)
