"""Cross-validation: each row is predicted by a model that was fitted without its fold."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import marks
from ...data.frames import check_column, missing_rows
from ...errors import CfstatsError, as_list, check_count, check_product, listing, plural, strict
from ...inference.run import Options
from ...parallel import seed_sequence
from ...sample.folds import assign_folds
from ...sample.prepared import Prepared
from ...study.base import AnyStudy, check_study
from .folds import Folds
from .metrics import METRICS
from .model import Performance
from .results import PerformanceResults
from .trainer import Trainer
from .validated import Validated, estimators_for


@strict
def cross_validate(
    procedure: object,
    study: AnyStudy,
    *,
    folds: int | str = 5,
    repeats: int = 1,
    seed: int | None = None,
    metric: object = None,
    strategy: object = None,
    analysis: str | Sequence[str] | None = None,
    estimator: str | Sequence[str] | None = None,
    target: str | None = None,
    by: str | Sequence[str] | None = None,
    threshold: float | Sequence[float] | None = None,
    loss_model: str | None = None,
    normalize: bool = True,
    cov_type: str = "corrected",
    n_boot: int = 500,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> PerformanceResults:
    """The counterfactual performance of a way of fitting a model, on rows that it did not see.

    The estimand is the performance on new rows of the models that were fitted, one without each
    fold, averaged over those models. The AUC, the calibration slope and their curves compare rows
    only within a fold. The intervals allow for each fold having trained the others' models, but
    not for choosing the best of several procedures.

    Parameters
    ----------
    procedure : callable, str, TailoredModel or dict
        A function from a training `Study` to any prediction that `Performance` takes; a formula,
        for a `TailoredModel` with this call's strategy, analysis and target; an unfitted
        `TailoredModel`; or a dict of these, to choose among. A column's name is a fixed
        prediction to compare them with.
    study : Study or LongStudy
    folds : int or str, default 5
        A count, or a column of fold labels. Folds keep clusters whole, and spread the sources,
        arms and outcomes. The variance from training costs 10 more fits with five folds, and 15
        with any other folds.
    repeats : int, default 1
        How often to draw the folds. The estimate is the mean over the draws.
    seed : int, optional
        Seeds the folds and any bootstrap. By default the study's seed, or else 0.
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
    entropy = (prepared.settings.seed or 0) if seed is None else seed
    root = seed_sequence(entropy)
    options = Options(cov_type, n_boot, entropy, n_jobs, progress)
    asked: dict[str, Any] = {"strategy": strategy, "analysis": analysis, "target": target}
    trainer = Trainer.of(procedure, study, asked, progress, "cross_validate")
    estimator = estimators_for(prepared, estimator)
    scoring: dict[str, Any] = {**asked, "metric": metric, "estimator": estimator, "by": by}
    scoring |= {"threshold": threshold, "loss_model": loss_model, "normalize": normalize}
    rows = Performance(0.5, study, **scoring).rows  # refuses a bad argument before any training
    draws = _draw_folds(prepared, folds, check_count("repeats", repeats, least=1), root)
    within_folds = {METRICS[name] for name in ("auc", "concordance", "calibration_slope")}
    for each in {row.what.metric for row in rows} & within_folds:
        draws[0].require_rows(each.words)
    pooled = [trainer.out_of_fold(draw) for draw in draws]
    for fit in (fit for own in trainer.refitted.values() for fit in own.fits):
        fit.ledger.announce(prepared.ledger)  # in place of the folds' own warnings
    given = {name: trainer.evaluated(name, pooled) for name in trainer.procedures}
    model = Validated(
        given if isinstance(procedure, Mapping) else next(iter(given.values())), study, **scoring
    )
    for each_variable in model.variables or [model]:
        trainer.equip(each_variable, draws, pooled, copy.deepcopy(root))
    count = len(draws[0].sizes)
    source = f"seed {entropy}" if isinstance(folds, numbers.Number) else f"column {folds!r}"
    again = f", drawn {repeats} times" if repeats > 1 else ""
    model.notes.step(
        f"Cross-validated in {plural(count, 'fold')}{again} ({source}). The estimates are of the "
        "mean performance of the models that were fitted without each fold, and the intervals "
        "include the variance from training."
    )
    results = model.results(options)
    if len(trainer.procedures) > 1:
        results.report.ledger.note(verdict(results))
    estimand = f"{results.report.estimand}, by {count}-fold cross-validation"
    estimand += f" repeated {repeats} times" if repeats > 1 else ""
    results.report = replace(results.report, estimand=estimand)
    return results.announce(prepared.ledger)


def _draw_folds(
    prepared: Prepared, folds: int | str, repeats: int, seed: np.random.SeedSequence
) -> list[Folds]:
    frame = prepared.sample.frame
    if isinstance(folds, numbers.Number):
        count = check_count("folds", folds, least=2)
        check_product(folds=count, repeats=repeats)
        return [Folds.drawn(prepared, count, each) for each in seed.spawn(repeats)]
    if missing := missing_rows(frame, [check_column(frame, folds, "folds")]):
        rows = plural(int(missing[folds].sum()), "row")
        raise CfstatsError(f"folds={folds!r} is missing in {rows}. Give every row a fold.")
    if repeats > 1:
        raise CfstatsError(
            f"repeats={repeats} draws new folds each time, and folds={folds!r} fixes them. Give "
            "folds= a count, or leave repeats= out."
        )
    return [Folds(prepared, assign_folds(prepared.sample, folds, seed), None)]


def verdict(results: PerformanceResults) -> str:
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
        f"The best by {metric} is {marks.variable(names[0], repr(names[0]))}"
        f"{marks.advice('; compare() tests its lead')}. Its score is a little "
        "optimistic, because it was chosen for that score."
    )
