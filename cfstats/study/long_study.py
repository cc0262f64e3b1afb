"""The long study: a row for each person and period, and the formulas of its models."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NoReturn

import pandas as pd

from ..baseline.layout import TableOne
from ..data.frames import FrameLike, admit
from ..errors import strict
from ..present.notes import Notes
from ..sample.long.prepared import LongPrepared
from ..sample.long.settings import parse_long
from ..sample.prepared import Prepared
from ..tables.names import LabelMap
from .base import AnyStudy
from .by_period import PeriodBalance, PeriodOverlap
from .characteristics import Median, table_one
from .covariates import TermList
from .study import Study
from .tracks import Tracks, at_time_zero

INSTEAD = {
    "models": "A result's methods() describes the models, and study.balance() checks them.",
    "test_agreement": "Compare its sources with cf.benchmark.",
}


class LongStudy(AnyStudy):
    """A trial, a cohort or both, in which people start, stop and switch treatment.

    Within a period the order is: covariates, treatment, loss to follow-up, any competing event,
    the event. Formulas and expressions can use ``lag(x, k=1, fill=None)``, ``cumulative(x)``,
    ``baseline(x)`` and ``followup()``, which work within a person.

    Parameters
    ----------
    data : DataFrame
        A row for each person and period, in any order. `person_periods` makes one.
    outcome : str
        ``"Event(status) ~ x"`` for an event that ends follow-up: 0 is none, other codes are causes,
        and a missing status means lost in that period. Or ``"y ~ x"``, for the value in the
        horizon's period. It is fitted in each arm, unless it names the current treatment.
    treatment : str
        ``"a ~ x"``. It is fitted apart in a person's first period and after each treatment, unless
        it names ``lag(a)``.
    trial : str, optional
        ``"s ~ x"``, whose left side is true for the trial's people. It is read at time zero.
    unit, time : str
        The columns of the person, and of the period, which holds consecutive whole numbers.
    horizon : int or list of int
        A count of periods from time zero. 1 is the end of the first.
    cause : optional
        With competing events, the code of interest. The others are left in place.
    observed : str, optional
        ``"~ a + x"``: what predicts loss to follow-up. By default, the treatment and the terms of
        both formulas.
    eligible : str, optional
        An expression. Time zero is a person's first row in which it holds.
    starts : {"first", "every"}
        With ``"every"``, each eligible row starts a trial. The person stays the unit.
    trial_treatment : str, float or dict, optional
        The trial's own treatment formula, or its known probabilities at time zero, after which
        `treatment` applies. Without `trial`, it says that everyone is a trial's.
    family, treated, weights, cluster
        As in `Study`. A person has one weight and one cluster.
    trim : (float, float), optional
        Bounds on each period's fitted probability of treatment.
    max_weight : float or str, optional
        A cap on the cumulative weight: a number, or a percentile such as ``"99%"`` of each
        strategy's weights in all periods.
    augment : bool, default True
        Whether pooled models gain time and its square, and the outcome model what an estimate
        conditions on.
    labels : dict, optional
        As in `Study`.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.LongStudy(
    ...     cf.datasets.sustained(2000, 5, seed=1),
    ...     "Event(event) ~ marker + age + male",
    ...     "treated ~ marker + age",
    ...     unit="id", time="period", cause=1, horizon=5,
    ... )
    >>> cf.TreatmentEffect(study, measure="mean", estimator="dr").fit().params.round(3).tolist()
    [0.214, 0.114]
    """

    prepared: LongPrepared

    @strict
    def __init__(
        self,
        data: FrameLike,
        outcome: str,
        treatment: str,
        trial: str | None = None,
        *,
        unit: str,
        time: str,
        horizon: int | Sequence[int],
        cause: Hashable = None,
        observed: str | None = None,
        eligible: str | None = None,
        starts: str = "first",
        trial_treatment: str | float | Mapping[Hashable, float] | None = None,
        family: str | None = None,
        treated: Hashable = None,
        weights: str | None = None,
        cluster: str | None = None,
        trim: tuple[float, float] | None = None,
        max_weight: float | str | None = None,
        augment: bool = True,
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
    ) -> LongPrepared:
        return LongPrepared(
            data, parse_long(data if whole is None else whole, given), history, whole
        )

    def __getattr__(self, name: str) -> NoReturn:
        cure = f" {INSTEAD[name]}" if name in INSTEAD else ""
        raise AttributeError(f"A LongStudy has no {name!r}.{cure}")

    @strict
    def weights(
        self, strategy: object = None, *, analysis: str | None = None, target: str | None = None
    ) -> pd.Series:
        """Each row's cumulative weight for treatment and loss, on the data's index.

        It is zero once a person has departed from the strategy, in a period in which they are
        lost, before time zero and past the last horizon. It includes any sampling weights. With
        ``starts="every"`` a row has a weight for each start that it follows, and the index gains
        the level ``start``, the period of time zero.

        Parameters
        ----------
        strategy : level, "natural" or Strategy, optional
            By default, each person's own first treatment, kept in every period.
        analysis, target : str, optional
            As in `Study.weights`.

        Returns
        -------
        Series

        Examples
        --------
        >>> import cfstats as cf
        >>> data = cf.datasets.sustained()
        >>> study = cf.LongStudy(data, "Event(event) ~ marker", "treated ~ marker",
        ...                      unit="id", time="period", cause=1, horizon=8)
        >>> float(study.weights(strategy=0)[data["treated"] == 1].max())
        0.0
        """
        return Tracks(self.prepared, strategy, analysis, target).weights()

    @strict
    def overlap(
        self, strategy: object = None, *, analysis: str | None = None, target: str | None = None
    ) -> PeriodOverlap:
        """Who follows each strategy in each period, and how evenly their weight is spread.

        The arguments are as in `weights`. `strategy` may be a list, and is by default every arm.

        Returns
        -------
        PeriodOverlap
            It has ``summary_frame()``, ``summary()`` and ``plot()``.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.LongStudy(cf.datasets.sustained(), "Event(event) ~ age", "treated ~ age",
        ...                      unit="id", time="period", cause=1, horizon=8)
        >>> int(study.overlap(strategy=1).summary_frame()["at_risk"][0])
        1000
        """
        return PeriodOverlap(Tracks(self.prepared, strategy, analysis, target))

    @strict
    def balance(
        self, strategy: object = None, *, analysis: str | None = None, target: str | None = None
    ) -> PeriodBalance:
        """In each period, how those who keep to a strategy differ from all who had until then.

        The arguments are as in `overlap`.

        Returns
        -------
        PeriodBalance
            It has ``summary_frame()``, ``summary()`` and ``plot()``.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.LongStudy(cf.datasets.sustained(), "Event(event) ~ age", "treated ~ age",
        ...                      unit="id", time="period", cause=1, horizon=8)
        >>> study.balance(strategy=0).summary_frame().columns.tolist()
        ['strategy', 'period', 'term', 'before', 'after']
        """
        return PeriodBalance(Tracks(self.prepared, strategy, analysis, target))

    @strict
    def table_one(
        self,
        terms: TermList = None,
        *,
        target: str | None = None,
        analysis: str | None = None,
        labels: LabelMap | None = None,
        units: LabelMap | None = None,
        median: Median = None,
        digits: int | LabelMap | None = None,
        title: str | None = None,
        overall: bool = False,
        counts: bool = False,
        notes: Notes = "journal",
    ) -> TableOne:
        """Characteristics at time zero, by the treatment then, before and after weighting.

        The weights are those of the first period. `balance` checks the later ones. The arguments
        are as in `Study.table_one`.

        Returns
        -------
        TableOne
            `pool` takes one from each imputed data set.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.LongStudy(cf.datasets.sustained(), "Event(event) ~ age", "treated ~ marker",
        ...                      unit="id", time="period", cause=1, horizon=8)
        >>> study.table_one().to_frame()["Characteristic"].tolist()
        ['marker', 'age']
        """
        weighting = at_time_zero(self.prepared, analysis, target)
        return table_one(
            weighting, terms, labels, units, median, digits, title, overall, counts, notes
        )


def study_of(prepared: Prepared) -> Study | LongStudy:
    """The study of the very rows that some results are of."""
    study = object.__new__(LongStudy) if prepared.settings.is_long else object.__new__(Study)
    vars(study)["prepared"] = prepared
    return study
