"""The study: data and nuisance formulas, checked and frozen."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from ..baseline.layout import TableOne
from ..data.frames import FrameLike, admit
from ..errors import strict
from ..estimators.expectations import LossFunction
from ..present.notes import Notes
from ..sample.prepared import Prepared
from ..sample.settings import parse_settings
from ..tables.names import LabelMap
from .agreement import Agreement, agreement
from .balance import Balance, By
from .base import AnyStudy
from .characteristics import Median, table_one
from .covariates import TermList
from .models import Models
from .overlap import Overlap
from .weights import propensities, weigh


class Study(AnyStudy):
    """A trial, a cohort or both, with the formulas of the nuisance models.

    A study checks its arguments when it is made, and is then frozen. It never changes your
    frame, and later changes to that frame do not reach it. Each nuisance model is fitted once,
    when first needed, and is shared by every model that is built on the study.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars frame, with both sources stacked.
    outcome : str
        ``"y ~ x"``, ``"Surv(time, event) ~ x"`` or ``"Surv(entry, exit, event) ~ x"``. The model
        is fitted in each arm, unless the formula mentions the treatment.
    treatment : str
        ``"a ~ x"``.
    trial : str, optional
        ``"s ~ x"``, whose left side is true for the trial's rows.
    trial_treatment : str, float or dict, optional
        The trial's own treatment formula, its known probability of the active arm, or a dict
        with the probability of each arm. By default it is the right side of `treatment`. Without
        `trial`, it says that every row is a trial's.
    extra_confounders : str, optional
        Terms that only the observational study records, such as ``"income + C(clinic)"``.
    family : {"binomial", "gaussian", "poisson"}, optional
        By default binomial for a 0/1 outcome, and else gaussian.
    treated : optional
        Which of two labels is the active treatment. Not needed for 0/1, booleans or yes/no.
    weights, cluster : str, optional
        The columns of sampling weights, and of the unit of independence.
    observed : str, optional
        ``"~ a + x"``: what predicts that the outcome was seen. By default, the terms of all the
        formulas, in each arm.
    missing : {"drop", "weight", "impute"}, optional
        What becomes of rows that lack a covariate. ``"weight"`` weights the complete rows by the
        inverse of their chance of being complete, and ``"drop"`` describes those with complete
        data. By default, ``"weight"`` when more than 5% of rows are incomplete, or more than
        10% of an arm or of those with an event, and else ``"drop"``. ``"impute"`` keeps
        the study for `impute`, with no warning, and no model takes it until then.
    horizon : float or list of float, optional
        The times by which a censored outcome's risk is wanted. Follow-up is cut at the last. A
        hazard ratio or a curve needs none.
    cause : optional
        With competing events, the event code of interest. Code 0 is censored.
    offset : str, optional
        For a count, the log of its exposure: a column, or an expression like ``"log(years)"``.
    target_means : dict, optional
        Term to mean, for a target known only from a published table. `data` is then the trial.
    target_n : int, optional
        The number of people behind `target_means`. The intervals then include the sampling error
        of those means, which are otherwise taken as known.
    learners : {"forest", "lasso", "ensemble"}, estimator or dict, optional
        A learner of our own or a scikit-learn estimator for every nuisance model, or a dict of
        those with any of the keys ``"outcome"``, ``"treatment"`` and ``"trial"``. Each row is
        predicted from the other folds, or by ``"forest"`` out of bag.
    folds : int or str, default 5
        The count of cross-fitting folds, or a column of fold labels.
    repeats : int, default 1
        How often cross-fitting is repeated with new folds. The median is reported.
    trim : (float, float), optional
        Bounds on the fitted probabilities of treatment and of being in the trial.
    weighting : {"propensity", "entropy"}
        Whether weights are inverse probabilities, or come from entropy balancing, which gives each
        arm exactly the target's means of the terms in `treatment` (and in `trial`).
    max_weight : float or str, optional
        A cap on the weights that `weights` shows, apart from any sampling weights: a number, or a
        percentile of each arm's weights, such as ``"99%"``.
    augment : bool, default True
        Whether the outcome model gains what an estimate conditions on.
    joint_propensity : {"mixture", "pooled"}
        Whether the joint analysis mixes each source's treatment model, or fits one to all rows.
    seed : int, optional
        Seeds the folds and learners, and `split`, `cross_validate` and the bootstrap where they
        are given no seed of their own. By default 0.
    labels : dict, optional
        Words for columns and their levels, in every table, plot and sentence, as in
        ``{"died": "Death", "drug": ("Statin", {0: "Non-users", 1: "Users"})}``.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(
    ...     cf.datasets.coronary(),
    ...     outcome="died ~ age + ejection_fraction",
    ...     treatment="surgery ~ age + ejection_fraction",
    ...     trial="randomized ~ age + ejection_fraction",
    ... )
    >>> study.nobs
    1686
    """

    @strict
    def __init__(
        self,
        data: FrameLike,
        outcome: str,
        treatment: str,
        trial: str | None = None,
        *,
        trial_treatment: str | float | Mapping[Any, float] | None = None,
        extra_confounders: str | None = None,
        family: str | None = None,
        treated: Hashable = None,
        weights: str | None = None,
        cluster: str | None = None,
        observed: str | None = None,
        missing: str | None = None,
        horizon: float | Sequence[float] | None = None,
        cause: Hashable = None,
        offset: str | None = None,
        target_means: Mapping[str, float] | None = None,
        target_n: int | None = None,
        learners: object = None,
        folds: int | str = 5,
        repeats: int = 1,
        trim: tuple[float, float] | None = None,
        weighting: str = "propensity",
        max_weight: float | str | None = None,
        augment: bool = True,
        joint_propensity: str = "mixture",
        seed: int | None = None,
        labels: LabelMap | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "data")}
        self._prepare(admit(data), given)

    def _prepared(
        self,
        data: pd.DataFrame,
        given: Mapping[str, object],
        history: Iterable[str],
        whole: pd.DataFrame | None,
    ) -> Prepared:
        settings = parse_settings(data if whole is None else whole, given)
        return Prepared(data, settings, history=history, whole=whole)

    @property
    def models(self) -> Mapping[str, Any]:
        """The parametric nuisance fits by name, as statsmodels results.

        A model is fitted when it is first asked for. Its errors are model-based, unless the study
        has sampling weights, clusters or censoring weights: then they are the sandwich.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> list(study.models)
        ['treatment', 'outcome:0', 'outcome:1']
        >>> list(study.models["treatment"].params.index)
        ['Intercept', 'age']
        """
        return Models(self.prepared)

    @strict
    def weights(
        self,
        analysis: str | None = None,
        target: str | None = None,
        horizon: float | None = None,
        *,
        stabilize: bool = False,
        observed: bool = False,
    ) -> pd.Series:
        """Each analysed row's weight for its treatment and its source, on the data's index.

        It includes any sampling weights (scaled to a mean of one). It is zero in a source whose
        outcomes the analysis does not use.

        Parameters
        ----------
        analysis : str, optional
            By default the first of ``"observational"``, ``"transport"`` and ``"joint"`` that has
            every arm. The Series' ``attrs`` name the analysis and the target.
        target : str, optional
            As in `TreatmentEffect`.
        horizon : float, optional
            With `observed`, one of the study's horizons. By default the last.
        stabilize : bool, default False
            Whether to multiply each arm's weights by its size over the target's, so that they
            average about one. For the whole population that is the arm's share, P(A = a).
        observed : bool, default False
            Whether to include the weights for missing or censored outcomes, which are zero where
            the outcome is unknown. The result is then the weight of the ``"ipw"`` estimator.

        Returns
        -------
        Series

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> round(float(study.weights().mean()), 1)
        2.0
        """
        weighting = weigh(self.prepared, analysis, target, horizon, observed, stabilize)
        weighting.ledger.announce(self.prepared.ledger)
        weights = self.prepared.sample.to_series(weighting.weights, "weight")
        weights.attrs = {"analysis": weighting.analysis, "target": weighting.target.name}
        return weights

    @strict
    def balance(
        self,
        analysis: str | None = None,
        target: str | None = None,
        horizon: float | None = None,
        *,
        observed: bool = False,
        by: By = None,
        terms: TermList = None,
    ) -> Balance:
        """Standardized differences before and after weighting.

        Parameters
        ----------
        analysis, target, horizon, observed : optional
            As in `weights`.
        by : str or list, optional
            A column, an expression such as ``"age >= 65"``, or a list of those. Balance is then
            found within each subgroup.
        terms : str or list, optional
            What to compare, such as ``"income + age:sex"``, in place of the terms of the study's
            formulas. ``". + income"`` adds to those. The weights stay the same.

        Returns
        -------
        Balance
            It has ``summary_frame()``, ``summary()``, and ``plot()`` for a Love plot.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> bool(study.balance().summary_frame()["after"].abs().max() < 0.1)
        True
        """
        within = partial(weigh, self.prepared, analysis, target, horizon, observed, False)
        return Balance(within(), by, terms, within if self.prepared.settings.balances else None)

    @strict
    def table_one(
        self,
        terms: TermList = None,
        *,
        target: str | None = None,
        analysis: str | None = None,
        observed: bool = False,
        horizon: float | None = None,
        labels: LabelMap | None = None,
        units: LabelMap | None = None,
        median: Median = None,
        digits: int | LabelMap | None = None,
        title: str | None = None,
        overall: bool = False,
        counts: bool = False,
        notes: Notes = "journal",
    ) -> TableOne:
        """Each arm's characteristics before and after weighting, with standardized differences.

        Parameters
        ----------
        terms : str or list, optional
            The variables, as in `table_one`. By default, each column that the study's formulas
            read, once. ``". + income"`` adds to those.
        target, analysis, observed, horizon : optional
            As in `weights`.
        labels, units, median, digits, title, overall : optional
            As in `table_one`. Labels are added to the study's, and any may go unused.
        counts : bool, default False
            Whether weighted percentages have a count, which is a sum of stabilized weights.
        notes : bool, "journal" or "warnings", default "journal"
            As in `Results.summary`.

        Returns
        -------
        TableOne
            `pool` takes one from each imputed data set.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ female", "surgery ~ rcs(age, 3)")
        >>> study.table_one(labels={"age": "Age"}).to_frame()["Characteristic"].tolist()
        ['Age', 'female']
        """
        weighting = weigh(self.prepared, analysis, target, horizon, observed, stabilize=True)
        return table_one(
            weighting, terms, labels, units, median, digits, title, overall, counts, notes
        )

    @strict
    def overlap(
        self,
        analysis: str | None = None,
        target: str | None = None,
        horizon: float | None = None,
        *,
        observed: bool = False,
    ) -> Overlap:
        """Propensity ranges, effective sizes and largest weights. Arguments are as in `weights`.

        Returns
        -------
        Overlap
            It has ``summary_frame()``, ``summary()``, ``largest()``, and ``plot()`` for mirrored
            histograms.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> int(study.overlap().summary_frame()["rows"].sum())
        1686
        """
        weighting = weigh(self.prepared, analysis, target, horizon, observed)
        if self.prepared.settings.balances:
            weighting.ledger.note("The probabilities show overlap, and are no part of the weights.")
        return Overlap(weighting, propensities(weighting))

    @strict
    def test_agreement(
        self,
        prediction: object = None,
        metric: str | LossFunction | None = None,
        strategy: object = None,
        method: str = "wald",
    ) -> Agreement:
        """Test that E[f | X, A = a] is the same in the trial and the observational study.

        The joint analysis assumes so. A small p-value says that the cohort is confounded, or that
        the trial does not transport, but not which.

        Parameters
        ----------
        prediction : optional
            One prediction, of any kind that `Performance` takes. f is then its loss, and
            otherwise the outcome.
        metric : str or callable, optional
            ``"brier"``, ``"mse"``, ``"mae"``, ``"log_loss"`` or a function ``loss(y, prediction)``.
        strategy : level, Strategy or list, optional
            By default, every arm that both sources have.
        method : {"wald", "sieve"}
            Compare the coefficients of the outcome formula's terms, or those of a larger basis
            with curves and interactions.

        Returns
        -------
        Agreement
            It has ``statistic``, ``df``, ``pvalue``, ``summary()`` and ``summary_frame()``.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(
        ...     cf.datasets.coronary(), "died ~ age", "surgery ~ age", "randomized ~ age"
        ... )
        >>> study.test_agreement().df
        4
        """
        return agreement(self.prepared, prediction, metric, strategy, method)
