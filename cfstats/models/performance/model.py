"""The performance of a prediction g in a target population, had everyone followed a strategy.

    E[L(Y^a, g(X)) | target]

and every other metric in `metrics`, from the same pair of columns.
"""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from ...data.decimals import as_typed
from ...design import Formula
from ...errors import (
    CfstatsError,
    as_list,
    check_fraction,
    check_option,
    check_product,
    plural,
    strict,
)
from ...estimators.columns import Columns
from ...estimators.grid import Grid
from ...inference.dual import Quantity
from ...inference.estimates import Estimates
from ...inference.inversions import FEW, OnScale
from ...inference.links import IDENTITY, LOGIT
from ...inference.options import Options
from ...inference.stack import Stack
from ...nuisance.augment import Gain
from ...nuisance.propensity import Nuisances
from ...parallel import Portable
from ...predictions.values import Prediction, evaluate, other_horizon
from ...sample.outcome import Outcome
from ...sample.prepared import Prepared
from ...study import Study
from ...study.study import check_study
from ..base import Model, Row
from .metrics import LOSS, METRICS, MeanLoss, Metric
from .results import PerformanceResults
from .score import Score, per_exposure

Key = tuple[str, float | None]  # a prediction's name, and a horizon


@dataclass(frozen=True)
class Question:
    """What a row asks: a metric of a named prediction, perhaps at a threshold."""

    model: str
    metric: Metric
    threshold: float | None = None


class Performance(Model[PerformanceResults]):
    """How well a prediction would do in the target population under a treatment strategy.

    Parameters
    ----------
    prediction : str, array, model, callable or dict
        A column name; an array or Series with a value for each row of ``study.data``; a fitted
        cfstats, statsmodels or scikit-learn model; a function of the frame; or a dict of these,
        to compare. One that uses the treatment is evaluated with it set to each arm.
    study : Study
        The test data. A cfstats model is refused on rows that it was trained on.
    metric : str, callable or list, optional
        ``"brier"``, ``"mse"``, ``"rmse"``, ``"mae"``, ``"log_loss"``, ``"scaled_brier"``,
        ``"r2"``, ``"auc"``, ``"sensitivity"``, ``"specificity"``, ``"ppv"``, ``"npv"``,
        ``"net_benefit"``, ``"oe_ratio"``, ``"calibration_intercept"``, ``"calibration_slope"``,
        or a function ``loss(y, prediction)`` of two arrays that gives each row's loss. By
        default ``"brier"`` for a 0/1 outcome, and else ``"mse"``.
    strategy, analysis, estimator, target, by, normalize
        As in `TreatmentEffect`. By default: every arm, by every analysis that the data allow,
        by the estimators ``"om"``, ``"ipw"`` and ``"dr"``.
    threshold : float or list of float, optional
        For the metrics that classify. A prediction at or above it is positive.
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
    """

    results_class = PerformanceResults
    bend: Callable[[Prediction], list[Gain]] | None = None  # further terms, for a curve

    @strict
    def __init__(
        self,
        prediction: Any,
        study: Study,
        *,
        metric: Any = None,
        strategy: Any = None,
        analysis: str | Sequence[str] | None = None,
        estimator: str | Sequence[str] | None = None,
        target: str | None = None,
        by: str | None = None,
        threshold: float | Sequence[float] | None = None,
        loss_model: str | None = None,
        normalize: bool = True,
    ) -> None:
        self.study, whole = study, check_study(study, "Performance")
        metrics = _find_metrics(metric, whole.outcomes[0])
        thresholds = _find_thresholds(threshold, metrics)
        self.notes: dict[str, bool] = {}
        if thresholds and not any(each.threshold for each in metrics.values()):
            self.notes[
                f"threshold={threshold!r} was not used: only sensitivity, specificity, ppv, npv "
                "and net_benefit take one."
            ] = True
        self.loss_model = _find_loss_model(loss_model, metrics, whole)
        self.is_comparison = isinstance(prediction, Mapping)
        given = by_name(prediction)
        horizons = [outcome.horizon for outcome in whole.outcomes]
        values = {(n, h): evaluate(g, n, whole, h) for n, g in given.items() for h in horizons}
        for name, each in given.items():
            self.notes |= other_horizon(each, name, horizons)
        missing: dict[str, Any] = {
            f"missing {n}": np.isnan(v).any(axis=0) for (n, _), v in values.items()
        }
        grid = Grid(
            whole.lacking(missing),
            strategy=strategy,
            analysis=analysis,
            estimator=estimator,
            target=target,
            by=by,
            normalize=normalize,
            columns=self.loss_model.columns if self.loss_model else (),
        )
        kept = grid.prepared.sample.kept[whole.sample.kept]
        predictions = {
            key: Prediction(key[0], v if kept.all() else [g[kept] for g in v])
            for key, v in values.items()
        }
        outcome = grid.prepared.outcomes[0]
        self.link, self.bare = outcome.link, grid
        for each in predictions.values():
            for name, chosen in metrics.items():
                check_prediction(each, name, chosen, outcome)
        self.hold(predictions)
        cells = list(grid.cells([[policy] for policy in grid.policies]))
        asked = sum(len(thresholds) if each.threshold else 1 for each in metrics.values())
        check_product(estimates=len(given) * asked * len(cells))
        self.rows = [
            Row(
                ({"model": model} if self.is_comparison else {})
                | {"metric": name}
                | ({} if cut is None else {"threshold": cut})
                | labels,
                chosen.scale_at(cut),
                cell,
                Question(model, chosen, cut),
            )
            for model in given
            for name, chosen in metrics.items()
            for cut in (thresholds if chosen.threshold else [None])
            for labels, cell in cells
        ]

    def gains(self, predictions: Iterable[Prediction]) -> list[Gain]:
        """The terms that the outcome model needs to score some predictions."""
        offset = self.bare.prepared.offset
        gains = [
            (each.name, replace(each.gain(self.link), values=per_exposure(each, self.link, offset)))
            for each in predictions
        ]
        if self.is_comparison:  # a key such as "age" would read as a column
            return [replace(gain, name=f"the prediction {name!r}") for name, gain in gains]
        return [gain for _, gain in gains]

    def hold(self, predictions: dict[Key, Prediction]) -> None:
        """Score these predictions, with an outcome model that knows them."""
        gains = self.gains(predictions.values())
        gains += [gain for each in predictions.values() if self.bend for gain in self.bend(each)]
        self.predictions, self.grid = predictions, self.bare.gaining(gains)

    def holding(self, predictions: dict[Key, Prediction]) -> Self:
        """The same questions, of other predictions for the same rows."""
        model = copy.copy(self)
        model.hold(predictions)
        return model

    def repeats(self) -> list[Performance]:
        """The models whose estimates are averaged."""
        return [self]

    def passes(self) -> Iterator[Columns]:
        """The columns without their errors, for each repeat of cross-fitting."""
        prepared, options = self.grid.prepared, self.options
        stack = Stack(prepared.sample.weights[None], shared=prepared.cache)
        for repeat in range(prepared.settings.repeats if prepared.settings.learners else 1):
            nuisances = Nuisances(prepared, stack, repeat, options.n_jobs, options.progress)
            yield self.grid.columns(nuisances)

    def estimates(self, options: Options) -> tuple[Estimates, dict[str, bool]]:
        """A share of few events brings its own limits, from which a comparison recovers its."""
        found, notes = super().estimates(options)
        events = cache(next(self.passes()).events)
        known = [row.what.metric.modelled and events(row.cells[0]) < FEW for row in self.rows]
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

    def fit_rows(self, rows: Sequence[Row], options: Options) -> PerformanceResults:
        results = super().fit_rows(rows, options)
        results.report = replace(results.report, notes=results.report.notes | self.notes)
        return results

    def score(self, columns: Columns, row: Row) -> Score:
        (cell,), question = row.cells, row.what
        direct = self.grid.design(cell.analysis, self.loss_model) if self.loss_model else None
        prediction = self.predictions[question.model, cell.outcome.horizon]
        return Score(columns, cell, prediction, question.threshold, direct)

    def estimate_row(self, columns: Columns, row: Row) -> Quantity:
        return row.what.metric.compute(self.score(columns, row))

    def describe(self) -> tuple[str, str]:
        prepared = self.grid.prepared
        name = prepared.outcomes[0].name
        *first, last = as_list([row.what.metric.words for row in self.rows])
        words = f"{', '.join(first)} and {last}" if first else last
        which = "each model's predictions" if self.is_comparison else "the predictions"
        strategy = "the strategy" if len(self.grid.policies) == 1 else "each strategy"
        return (
            f"Counterfactual performance in predicting {name}",
            f"The {words} of {which} of {name}, had everyone followed {strategy} for "
            f"{prepared.sample.arms.name}",
        )


def by_name(prediction: Any) -> dict[str, Any]:
    """One prediction or a dict of them, as a dict."""
    if not isinstance(prediction, Mapping):
        return {prediction if isinstance(prediction, str) else "prediction": prediction}
    if not prediction:
        raise CfstatsError("The dict of predictions is empty. Give it a name for each model.")
    named = {str(name): each for name, each in prediction.items()}
    if len(named) < len(prediction):
        raise CfstatsError("Two predictions have names that read the same. Rename one.")
    return named


class _CheckedLoss(Portable):
    """The user's loss, which must give a finite number for each row."""

    def __call__(self, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        name = getattr(self.function, "__name__", "loss")
        try:
            with np.errstate(all="ignore"):
                losses = np.asarray(self.function(y.copy(), g.copy()), dtype=float)
        except (TypeError, ValueError) as error:
            raise CfstatsError(
                f"The loss {name!r} must take two arrays, (y, prediction): {error}"
            ) from error
        if losses.shape != y.shape:
            raise CfstatsError(
                f"The loss {name!r} must give each row's loss, not their mean or sum."
            )
        if not np.isfinite(losses).all():
            raise CfstatsError(
                f"The loss {name!r} is not finite for some outcomes that the outcome model allows. "
                'Define it for all of them, or use loss_model= or estimator="ipw".'
            )
        return losses


def _find_metrics(metric: Any, outcome: Outcome) -> dict[str, Metric]:
    found: dict[str, Metric] = {}
    named = as_list(("brier" if outcome.binary else "mse") if metric is None else metric)
    for each in named:
        if callable(each):
            name = getattr(each, "__name__", "loss").replace("<lambda>", "loss")
            name += f" {len(found) + 1}" * (name in found or name in named)
            found[name] = Metric(name, MeanLoss(_CheckedLoss(each)), ranks=True, **LOSS)
            continue
        each = check_option("metric", each, METRICS)
        found[each] = METRICS[each]
        if found[each].binary and not outcome.binary:
            raise CfstatsError(
                f"metric={each!r} needs a 0/1 outcome, and {outcome.name!r} is not one. Use "
                '"mse", "rmse", "mae" or "r2".'
            )
    return found


def _find_thresholds(threshold: Any, metrics: Mapping[str, Metric]) -> list[Any]:
    classifying = [name for name, metric in metrics.items() if metric.threshold]
    if classifying and threshold is None:
        raise CfstatsError(
            f"metric={classifying[0]!r} needs threshold=, the prediction from which a row counts "
            "as positive, such as threshold=0.2."
        )
    thresholds = [] if threshold is None else as_list(threshold, "threshold=")
    for cut in thresholds:
        if not isinstance(cut, numbers.Real) or not np.isfinite(float(cut)):
            raise CfstatsError(f"threshold={cut!r} must be a number.")
        if "net_benefit" in metrics:
            check_fraction("For net benefit, threshold", cut)
    return list(dict.fromkeys(as_typed(cut) for cut in thresholds))


def _find_loss_model(
    text: Any, metrics: Mapping[str, Metric], prepared: Prepared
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


def check_prediction(prediction: Prediction, name: str, metric: Metric, outcome: Outcome) -> None:
    """Refuse a prediction on which the metric has no meaning."""
    if outcome.binary and not metric.ranks and (count := prediction.outside(0, 1)):
        raise CfstatsError(
            f"The prediction {prediction.name!r} is outside [0, 1] in {plural(count, 'row')}, so "
            "it is not a risk. Divide a percentage by 100, or turn log odds into probabilities."
        )
    low, high = (0, 1) if name == "log_loss" else outcome.link.bounds
    needs_link = metric.on_link and (outcome.link is not IDENTITY or name == "log_loss")
    if needs_link and (count := prediction.outside(low, high, closed=False)):
        raise CfstatsError(
            f"The prediction {prediction.name!r} is at or beyond {low:g}"
            f"{' or 1' * (high == 1)} in {plural(count, 'row')}, where the {metric.words} is "
            "infinite. Bound it yourself, as in np.clip(risk, 0.001, 0.999), or use another metric."
        )
