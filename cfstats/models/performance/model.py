"""The performance of a prediction g in a target population, had everyone followed a strategy.

    E[L(Y^a, g(X)) | target]

and every other metric in `metrics`, from the same pair of columns. With a second strategy, g is of
the difference between the two, and has the metrics in `benefit`.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Self

import numpy as np

from ...data.callables import CheckedLoss
from ...data.decimals import as_typed
from ...design import Formula
from ...errors import (
    CfstatsError,
    as_list,
    check_fraction,
    check_number,
    check_option,
    check_product,
    check_switches,
    series,
    strict,
)
from ...estimators.cells import Estimand
from ...estimators.columns import Columns
from ...estimators.grid import Grid, listed_variables
from ...inference.dual import Quantity
from ...inference.estimates import Estimates
from ...inference.inversions import FEW, OnScale
from ...inference.links import IDENTITY, LOGIT
from ...inference.run import Found, Options
from ...ledger import Ledger
from ...nuisance.augment import Gain
from ...predictions.benefit import other_contrast, predicts_benefit
from ...predictions.values import Key, Prediction, by_name, on_a_grid
from ...present.report import PERCENT, Report
from ...sample.outcome import Outcome
from ...sample.prepared import Prepared
from ...sentences import capital
from ...study.base import AnyStudy
from ..on_grid import GridModel
from .benefit.asking import (
    as_difference,
    check_risk_difference,
    find_benefit_metrics,
    find_margins,
    two_strategies,
)
from .benefit.contrast import BenefitScore
from .benefit.metrics import REFERENCES, benefit_metrics
from .benefit.plausible import doubts
from .benefit.words import describe_benefit
from .metrics import LOSS, METRICS, Metric, Question
from .results import PerformanceResults
from .score import Score

UNO = (
    "Concordance was over the pairs in which one person had the event by the horizon and before "
    "the other (Uno et al. 2011), with tied predictions counted as one half"
)
WOLBERS = "A person with a competing event was taken to outlast every case (Wolbers et al. 2014)"


class Performance(GridModel[PerformanceResults]):
    """How well a prediction would do in the target population under a treatment strategy.

    Parameters
    ----------
    prediction : str, array, model, callable or dict
        A column name; an array or Series with a value for each row of ``study.data``; a fitted
        cfstats, statsmodels or scikit-learn model; a function of the frame; or a dict of these,
        to compare. One that uses the treatment is evaluated with it set to each arm.
    study : Study or LongStudy
        The test data. A cfstats model is refused on rows that it was trained on.
    metric : str, callable or list, optional
        ``"brier"``, ``"mse"``, ``"rmse"``, ``"mae"``, ``"log_loss"``, ``"scaled_brier"``,
        ``"r2"``, ``"auc"``, ``"sensitivity"``, ``"specificity"``, ``"ppv"``, ``"npv"``,
        ``"net_benefit"``, ``"oe_ratio"``, ``"calibration_intercept"``, ``"calibration_slope"``,
        ``"concordance"`` (Uno's C up to the horizon, for a ``Surv()`` outcome), or a function
        ``loss(y, prediction)`` of two arrays that gives each row's loss. By default ``"brier"``
        for a 0/1 outcome, and else ``"mse"``. With `versus`, they are ``"calibration_intercept"``,
        ``"calibration_slope"``, ``"autoc"`` and ``"policy_value"``, and by default all four. The
        last comes with rows for ``"treat_all"`` and ``"treat_none"``.
    strategy, analysis, estimator, target, by, normalize
        As in `TreatmentEffect`. By default: every arm, by every analysis that the data allow,
        by the estimators ``"om"``, ``"ipw"`` and ``"dr"``. ``strategy="natural"`` scores it under
        care as given.
    versus : level or Strategy, optional
        Score a model of benefit. The prediction is then of the outcome under `strategy` minus that
        under `versus`, so a fall in risk is negative. It may be a `TailoredModel` with ``versus=``
        or a `CausalForest`. A model of the outcome that uses the treatment gives its difference.
    lower_is_better : bool, default True
        With `versus`, whether the outcome is one to avoid.
    threshold : float or list of float, optional
        For the metrics that classify. A prediction at or above it is positive. For
        ``"policy_value"``, a person gets `strategy` if it is predicted better by more than this,
        which is 0 by default.
    loss_model : str, optional
        Terms on which to regress the loss directly, in place of deriving its mean from the
        outcome model.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> data = cf.datasets.coronary()
    >>> study = cf.Study(data, f"died ~ {x}", f"surgery ~ {x}", f"randomized ~ {x}")
    >>> train, test = study.split(0.5, seed=1)
    >>> model = cf.TailoredModel("died ~ age", train, strategy=1, analysis="joint").fit()
    >>> len(cf.Performance(model, test, metric="brier", strategy=1).fit().params)
    9
    >>> benefit = cf.TailoredModel("~ age", train, strategy=1, versus=0, analysis="joint").fit()
    >>> scored = cf.Performance(benefit, test, strategy=1, versus=0, metric="policy_value").fit()
    >>> scored.summary_frame()["metric"].unique().tolist()
    ['policy_value', 'treat_all', 'treat_none']
    """

    results_class = PerformanceResults
    rows: Sequence[Estimand[Question]]
    bend: Callable[[Prediction], list[Gain]] | None = None  # further terms, for a curve

    @strict
    def __init__(
        self,
        prediction: object,
        study: AnyStudy,
        *,
        metric: object = None,
        strategy: object = None,
        versus: object = None,
        lower_is_better: bool = True,
        analysis: str | Sequence[str] | None = None,
        estimator: str | Sequence[str] | None = None,
        target: str | None = None,
        by: str | Sequence[str] | None = None,
        threshold: float | Sequence[float] | None = None,
        loss_model: str | None = None,
        normalize: bool = True,
    ) -> None:
        whole = self.accept(study)
        self.lower_is_better = _find_direction(lower_is_better, versus)
        if versus is None:
            metrics = _find_metrics(metric, whole.outcomes[0])
            thresholds = _find_thresholds(threshold, metrics)
        else:
            metrics = find_benefit_metrics(metric, whole, lower_is_better)
            thresholds = find_margins(threshold, metrics)
        self.notes = Ledger()
        if thresholds and not any(each.threshold for each in metrics.values()):
            self.notes.warn(
                f"threshold={threshold!r} was not used: only sensitivity, specificity, ppv, npv, "
                "net_benefit and policy_value take one."
            )
        self.loss_model = _find_loss_model(loss_model, metrics, whole)
        self.is_comparison = isinstance(prediction, Mapping)
        given, variables = by_name(prediction), listed_variables(by, whole)
        ask: Callable[..., Grid] = partial(
            Grid.asked,
            strategy=strategy,
            versus=versus,
            analysis=analysis,
            estimator=estimator,
            target=target,
            by=None if variables else by,
            normalize=normalize,
            columns=self.loss_model.columns if self.loss_model else (),
        )
        grid, predictions, said = on_a_grid(given, whole, ask, versus is not None)
        self.notes |= said
        outcome = grid.prepared.outcomes[0]
        self.link, self.bare = outcome.link if versus is None else IDENTITY, grid
        self.contrast = [] if versus is None else two_strategies(grid)
        for name, model in given.items():
            self.notes |= Ledger(other_contrast(model, name, self.contrast))
        # The predictions that are taken for a benefit on the user's word alone.
        self.doubted = {
            name
            for (name, _), each in predictions.items()
            if self.contrast and len(each.values) == 1 and not predicts_benefit(given[name], name)
        }
        for each in predictions.values():
            for chosen in metrics.values():
                if outcome.binary and not chosen.ranks and self.contrast and len(each.values) == 1:
                    check_risk_difference(each)
                elif outcome.binary and not chosen.ranks:
                    each.check_risk()
                if chosen.on_link:
                    each.check_inside(LOGIT if chosen.binary else outcome.link, chosen.words)
        self.hold(predictions)
        self._list_rows([*given], metrics, thresholds)
        if variables:
            parts = [self._within(ask(grid.prepared, by=v, listed=True)) for v in variables]
            for part in parts:
                part._list_rows([*given], metrics, thresholds)
            self.divide(parts)

    def _within(self, grid: Grid) -> Self:
        """The same predictions, on the rows of a grid with subgroups."""
        model, kept = copy.copy(self), grid.prepared.sample.kept[self.prepared.sample.kept]
        model.bare, model.contrast = grid, two_strategies(grid) if self.contrast else []
        held = self.predictions
        model.hold(
            {key: Prediction(g.name, [v[kept] for v in g.values]) for key, g in held.items()}
        )
        return model

    def _list_rows(
        self, given: Sequence[str], metrics: Mapping[str, Metric], thresholds: Sequence[float]
    ) -> None:
        grid = self.bare
        cells = list(grid.cells([self.contrast] if self.contrast else [[p] for p in grid.policies]))
        asked = sum(len(thresholds) if each.threshold else 1 for each in metrics.values())
        check_product(estimates=len(given) * asked * len(cells))
        self.rows = [
            Estimand(
                ({"model": model} if self.is_comparison and name not in REFERENCES else {})
                | {"metric": name}
                | ({} if cut is None else {"threshold": cut})
                | labels,
                chosen.scale_at(cut),
                cell,
                Question(model, chosen, cut),
            )
            for model in given
            for name, chosen in metrics.items()
            if name not in REFERENCES or model == given[-1]
            for cut in (thresholds if chosen.threshold else [None])
            for labels, cell in cells
        ]

    def gains(self, predictions: Iterable[Prediction]) -> list[Gain]:
        """The terms that the outcome model needs to score some predictions."""
        offset, modifier = self.bare.prepared.offset, bool(self.contrast)
        gains = [
            (g.name, replace(g.gain(self.link, offset), modifier=modifier)) for g in predictions
        ]
        if self.is_comparison:  # a key such as "age" would read as a column
            return [replace(gain, name=f"the prediction {name!r}") for name, gain in gains]
        return [gain for _, gain in gains]

    def hold(self, predictions: dict[Key, Prediction]) -> None:
        """Score these predictions, with an outcome model that knows them."""
        if self.contrast:
            predictions = {key: as_difference(g, self.contrast) for key, g in predictions.items()}
        gains = self.gains(predictions.values())
        gains += [gain for each in predictions.values() if self.bend for gain in self.bend(each)]
        self.predictions = predictions
        self.lay(self.bare.gaining(gains))

    def holding(self, predictions: dict[Key, Prediction]) -> Self:
        """The same questions, of other predictions for the same rows."""
        model = copy.copy(self)
        model.hold(predictions)
        return model

    def repeats(self) -> list[Performance]:
        """The models whose estimates are averaged."""
        return [self]

    def estimate_rows(self, options: Options) -> Found:
        """A share of few events brings its own limits, from which a comparison recovers its."""
        found, notes = super().estimate_rows(options)
        events = cache(next(self.passes()).events)
        known = [
            row.what.metric.modelled and min(map(events, row.cells)) < FEW for row in self.rows
        ]
        if any(known):  # a model's variance does not rest on the few residuals
            found = replace(found, given_dof=np.where(known, found.method.dof, found.dof))
        assert found.sizes is not None
        limits = [
            OnScale(np.clip(value, 0, 1), dof, row.scale, se, size)
            if row.scale.link is LOGIT and not row.what.metric.is_loss and not np.isnan(se)
            else None
            for row, value, dof, se, size in zip(
                self.rows, found.values, found.dof, found.errors, found.sizes, strict=True
            )
        ]
        return replace(found, inversions=limits), notes

    def score(self, columns: Columns, row: Estimand[Question]) -> Score:
        (cell, *other), question = row.cells, row.what
        direct = self.grid.design(cell.analysis, self.loss_model) if self.loss_model else None
        prediction = self.predictions[question.model, cell.outcome.horizon]
        return Score(
            columns,
            cell,
            prediction,
            question.threshold,
            direct,
            other[0] if other else None,
            self.lower_is_better,
        )

    def estimate_row(self, columns: Columns, row: Estimand[Question]) -> Quantity:
        score, metric = self.score(columns, row), row.what.metric
        estimate = metric.compute(score)
        if columns.stack.exact and row.what.model in self.doubted:
            key = ("doubts", row.cells, row.what.model, metric.ranks)
            make = partial(doubts, BenefitScore(score), metric.ranks)
            for note in columns.memo(score.cell)(key, make):
                columns.stack.ledger.add(note)
        return estimate

    def describe(self, estimates: Estimates) -> Report:
        prepared = self.grid.prepared
        scope = self.scope
        name = scope.outcome
        metrics = {str(row.labels["metric"]): row.what.metric.words for row in self.rows}
        which = "each model's predictions" if self.is_comparison else "the predictions"
        if self.contrast:
            return describe_benefit(scope, metrics, which, self.lower_is_better, self.notes)
        strategy = "the strategy" if len(self.grid.policies) == 1 else "each strategy"
        codes = {code: capital(own) for code, own in metrics.items() if code in METRICS}
        pairs = (UNO,) if prepared.settings.cause is None else (UNO, WOLBERS)
        timed = any(row.what.metric.timed for row in self.rows)
        kind = "Performance" if scope.is_factual else "Counterfactual performance"
        return Report(
            f"{kind} in predicting {name}",
            f"The {series(metrics.values())} of {which} of {name}, "
            + scope.under(f"{strategy} for {scope.treatment}"),
            prepared.sample.nobs,
            self.notes,
            method=pairs if timed else (),
            words={"metric": codes},
            shares=dict.fromkeys(("sensitivity", "specificity", "ppv", "npv"), PERCENT),
        )


def _find_direction(lower_is_better: bool, versus: object) -> bool:
    check_switches(lower_is_better=lower_is_better)
    if versus is None and not lower_is_better:
        raise CfstatsError(
            "lower_is_better= is for a model of benefit. Give versus= too, or leave it out."
        )
    return bool(lower_is_better)


def _find_metrics(metric: object, outcome: Outcome) -> dict[str, Metric]:
    found: dict[str, Metric] = {}
    named = as_list(("brier" if outcome.binary else "mse") if metric is None else metric)
    for each in named:
        if callable(each):
            name = (loss := CheckedLoss(each)).name
            name += f" {len(found) + 1}" if name in found or name in named else ""
            found[name] = Metric(name, operator.methodcaller("mean_loss", loss), ranks=True, **LOSS)
            continue
        if isinstance(each, str) and each in benefit_metrics(outcome, True).keys() - METRICS:
            raise CfstatsError(
                f"metric={each!r} is for a model of benefit. Name the two strategies whose "
                "difference it predicts in Performance, as in strategy=1, versus=0."
            )
        each = check_option("metric", each, METRICS)
        found[each] = METRICS[each]
        if found[each].timed and outcome.follow_up is None:
            other = ', or use "auc"' if outcome.binary else ""
            raise CfstatsError(
                f"metric={each!r} needs a time to event, and {outcome.name!r} is not one. Write "
                f"the outcome as Surv(time, event){other}."
            )
        if found[each].binary and not outcome.binary:
            raise CfstatsError(
                f"metric={each!r} needs a 0/1 outcome, and {outcome.name!r} is not one. Use "
                '"mse", "rmse", "mae" or "r2".'
            )
    return found


def _find_thresholds(threshold: object, metrics: Mapping[str, Metric]) -> list[float]:
    classifying = [name for name, metric in metrics.items() if metric.threshold]
    if classifying and threshold is None:
        raise CfstatsError(
            f"metric={classifying[0]!r} needs threshold=, the prediction from which a row counts "
            "as positive, such as threshold=0.2."
        )
    thresholds = [] if threshold is None else as_list(threshold, "threshold=")
    for cut in thresholds:
        check_number("threshold", cut)
        if "net_benefit" in metrics:
            check_fraction("For net benefit, threshold", cut)
    return list(dict.fromkeys(as_typed(cut) for cut in thresholds))


def _find_loss_model(
    text: str | None, metrics: Mapping[str, Metric], prepared: Prepared
) -> Formula | None:
    if text is None:
        return None
    if not any(metric.is_loss for metric in metrics.values()):
        raise CfstatsError(
            "loss_model= models a loss, and none of the metrics is one. Leave it out."
        )
    formula = Formula(text, prepared.whole, "loss_model")
    prepared.settings.check_covariates(formula.columns, "loss_model=", treatment=True)
    return formula
