"""The `update` of a tailored model, whether it was fitted or loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..results.handover.predicting import Predicting
from ..study.base import AnyStudy

if TYPE_CHECKING:
    from .tailored import TailoredResults


class Updatable(Predicting):
    """A subclass gives the `_arguments` of the model that it came from, as far as it knows them."""

    @property
    def _arguments(self) -> Mapping[str, object]:
        raise NotImplementedError

    def update(
        self,
        study: AnyStudy,
        method: str = "intercept",
        *,
        strategy: object = None,
        versus: object = None,
        analysis: str | None = None,
        estimator: str | None = None,
        target: str | None = None,
        cov_type: str = "corrected",
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> TailoredResults:
        """Recalibrate the model in a new population: its linear predictor becomes a + b lp.

        Parameters
        ----------
        study : Study or LongStudy
            The new population, with the model's predictors. Its horizons must be the model's, or
            some of them.
        method : {"intercept", "slope"}
            Whether to estimate a alone, or a and b.
        strategy, versus, analysis, estimator, target
            As in `TailoredModel`. By default this model's, where the new study allows them.
        cov_type, n_boot, seed, n_jobs
            As in `TailoredModel.fit`.

        Returns
        -------
        TailoredResults
            Their `params` are a and b, and they predict from the original predictors. Their errors
            come from the new study, and take this model's coefficients as fixed.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> old, new = study.split(0.5, seed=1)
        >>> model = cf.TailoredModel("~ age", old, strategy=1).fit()
        >>> model.update(new, "slope").params.index.tolist()
        ['Intercept', 'Slope']
        """
        from .update import Update

        given = {"strategy": strategy, "versus": versus, "analysis": analysis}
        given |= {"estimator": estimator, "target": target}
        model = Update(self._rule, study, method, self._arguments, given)
        return model.fit(cov_type, n_boot=n_boot, seed=seed, n_jobs=n_jobs)
