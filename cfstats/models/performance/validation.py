"""Cross-validation: each row is predicted by a model that was fitted without its fold."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...design import check_column, missing_rows
from ...errors import CfstatsError, as_list, check_count, listing, plural, strict
from ...inference.options import Options
from ...parallel import run_tasks, seed_sequence
from ...results import Results
from ...study import Study
from ...study.folds import assign_folds
from ...study.prepared import Prepared
from ...study.study import check_study, subset
from ..base import Model
from ..tailored import TailoredModel
from .model import Performance, by_name
from .predictions import Evaluated, evaluate
from .results import PerformanceResults

# From a training study to one prediction, or to one for each arm.
Procedure = Callable[[Study], Sequence[Any]]


@strict
def cross_validate(
    procedure: Any,
    study: Study,
    *,
    folds: int | str = 5,
    seed: int | None = None,
    metric: Any = None,
    strategy: Any = None,
    analysis: str | Sequence[str] | None = None,
    estimator: str | Sequence[str] | None = None,
    target: str | None = None,
    by: str | None = None,
    threshold: float | Sequence[float] | None = None,
    loss_model: str | None = None,
    normalize: bool = True,
    cov_type: str = "corrected",
    n_boot: int = 500,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> PerformanceResults:
    """The counterfactual performance of a way of fitting a model, on rows that it did not see.

    The out-of-fold predictions are pooled and scored once. The intervals treat them as fixed, so
    they leave out the variation from training and from choosing the best of several.

    Parameters
    ----------
    procedure : callable, str, TailoredModel or dict
        A function from a training `Study` to any prediction that `Performance` takes; a formula,
        for a `TailoredModel` with this call's strategy, analysis and target; an unfitted
        `TailoredModel`; or a dict of these, to choose among. A column's name is a fixed
        prediction to compare them with.
    study : Study
    folds : int or str, default 5
        A count, or a column of fold labels. Folds keep clusters whole, and spread the sources
        and arms.
    seed : int, optional
        Seeds the folds and any bootstrap. By default the study's seed, or else a fresh one, which
        the summary gives.
    metric, strategy, analysis, estimator, target, by, threshold, loss_model, normalize
        As in `Performance`.
    cov_type, n_boot, n_jobs, progress
        As in `Performance.fit`.

    Returns
    -------
    PerformanceResults
        With ``best()``, ``ranking()``, ``compare()`` and the curves.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> candidates = {"neither": "~ 1", "both": f"~ {x}"}
    >>> cf.cross_validate(candidates, study, strategy=1, estimator="dr", seed=1).best()
    'both'
    """
    prepared = check_study(study, "cross_validate")
    root = seed_sequence(prepared.settings.seed if seed is None else seed)
    entropy: Any = root.entropy
    options = Options(cov_type, n_boot, entropy, n_jobs, progress)
    asked: dict[str, Any] = {"strategy": strategy, "analysis": analysis, "target": target}
    procedures = {
        name: _as_procedure(each, name, study, asked) for name, each in by_name(procedure).items()
    }
    scoring: dict[str, Any] = {**asked, "metric": metric, "estimator": estimator, "by": by}
    scoring |= {"threshold": threshold, "loss_model": loss_model, "normalize": normalize}
    Performance(0.5, study, **scoring)  # refuses a bad argument before any training
    fold = _folds(prepared, folds, root)
    masks = [fold == k for k in range(fold.max() + 1)]
    # One fold at a time, since the user's function need not be safe to run on threads.
    parts = run_tasks(
        _Fold(study, procedures, masks),
        range(len(masks)),
        label="Cross-validating",
        n_jobs=1,
        progress=progress,
    )
    pooled = {name: _pool([part[name] for part in parts], masks) for name in procedures}
    given = pooled if isinstance(procedure, Mapping) else next(iter(pooled.values()))
    model = Performance(given, study, **scoring)
    source = f"seed {entropy}" if isinstance(folds, numbers.Number) else f"column {folds!r}"
    model.notes[
        f"Cross-validated in {plural(len(masks), 'fold')} ({source}). The intervals treat the "
        "out-of-fold predictions as fixed. They leave out the variation from training and from "
        "the draw of folds, so they can be too narrow."
    ] = False
    results = model.fit_rows(model.rows, options)
    verdict = {_verdict(results): False} if len(procedures) > 1 else {}
    estimand = f"{results.report.estimand}, by {len(masks)}-fold cross-validation"
    results.report = replace(
        results.report, estimand=estimand, notes=results.report.notes | verdict
    )
    return results.announce(prepared.notes)


def _as_procedure(given: Any, name: str, study: Study, asked: dict[str, Any]) -> Procedure:
    if isinstance(given, str) and "~" in given:
        arms = study.prepared.sample.arms.levels
        strategies = arms if asked["strategy"] is None else [asked["strategy"]]
        models = [TailoredModel(given, study, **asked | {"strategy": s}) for s in strategies]
        return functools.partial(_refit, models)
    if isinstance(given, TailoredModel):
        return functools.partial(_refit, [given])
    if isinstance(given, str):
        return lambda train: [given]
    if callable(given) and not isinstance(given, type):
        return lambda train: [given(train)]
    cure = "pass the model before .fit()" if isinstance(given, Results) else "wrap it in a function"
    raise CfstatsError(
        f"The procedure {name!r} is a {type(given).__name__}. cross_validate takes a function of "
        f"the training study, a formula or an unfitted TailoredModel, so {cure}."
    )


def _refit(models: Sequence[TailoredModel], train: Study) -> list[Any]:
    return [model.on(train) for model in models]


def _folds(prepared: Prepared, folds: Any, seed: np.random.SeedSequence) -> np.ndarray:
    frame = prepared.sample.frame
    if isinstance(folds, numbers.Number):
        folds = check_count("folds", folds, least=2)
    elif missing := missing_rows(frame, [check_column(frame, folds, "folds")]):
        count = plural(int(missing[folds].sum()), "row")
        raise CfstatsError(f"folds={folds!r} is missing in {count}. Give every row a fold.")
    return assign_folds(prepared.sample, folds, seed)


@dataclass(frozen=True)
class _Fold:
    """For each procedure and horizon, the held-out rows' predictions: (arms or 1, rows)."""

    study: Study
    procedures: Mapping[str, Procedure]
    masks: Sequence[np.ndarray]

    def __call__(self, fold: int) -> dict[str, dict[Any, np.ndarray]]:
        held, prepared, out = self.masks[fold], self.study.prepared, {}
        try:
            train = subset(self.study, ~held)
            for name, procedure in self.procedures.items():
                fits = [m.fit() if isinstance(m, Model) else m for m in procedure(train)]
                out[name] = {
                    o.horizon: np.array(
                        [
                            g[held]
                            for f in fits
                            for g in evaluate(f, name, prepared, o.horizon, held)
                        ]
                    )
                    for o in prepared.outcomes
                }
        except CfstatsError as error:
            raise CfstatsError(f"With fold {fold + 1} held out: {error}") from error
        return out


def _pool(parts: Sequence[dict[Any, np.ndarray]], masks: Sequence[np.ndarray]) -> Evaluated:
    values = {}
    for horizon in parts[0]:
        whole = np.empty((max(len(part[horizon]) for part in parts), len(masks[0])))
        for part, held in zip(parts, masks, strict=True):
            whole[:, held] = part[horizon]
        values[horizon] = list(whole)
    return Evaluated(values)


def _verdict(results: PerformanceResults) -> str:
    """A sentence that says which procedure did best by the first metric."""
    ranking = results.ranking()
    metric = ranking["metric"].iloc[0]
    winners = ranking[(ranking["metric"] == metric) & (ranking["rank"] == 1)]["model"]
    if len(names := as_list(winners)) > 1:
        return (
            f"The best by {metric} is not the same throughout: {listing(names)} each come first "
            "somewhere. See ranking() and compare()."
        )
    return (
        f"The best by {metric} is {names[0]!r}; compare() tests its lead. Its score is a little "
        "optimistic, because it was chosen for that score."
    )
