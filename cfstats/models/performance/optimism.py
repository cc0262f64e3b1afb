"""The optimism bootstrap. With g the procedure's model of the data D, and g_b that of resample D_b:

    optimism  = mean over b of (score(g_b, D_b) - score(g_b, D))
    corrected = score(g, D) - optimism

    variance  = that of score(g, D) for a fixed g + (optimism / 2)^2 + the variance of that mean

The first term alone gives intervals that are too short where the optimism is large: the optimism
is estimated too, and comes out low just when the apparent score is high by chance.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ... import marks
from ...errors import CfstatsError, plural, strict
from ...inference.estimates import Estimates
from ...inference.inversions import OnScale
from ...inference.run import Options
from ...ledger import Ledger, Note
from ...parallel import seed_sequence
from ...present.labels import grouped
from ...present.methods import errors
from ...present.report import Report
from ...results import GridResults
from ...results.origin import Fixed
from ...results.sensitivity import SensitivityResults
from ...study.base import AnyStudy, check_study
from .metrics import Metric, Question
from .model import Performance
from .resamples import Replicates, Resampler, Scorer
from .results import PerformanceResults
from .trainer import Trainer
from .validation import verdict

DOUBT = 0.5  # the error of the optimism, as a share of it
SAMPLES = {"apparent": "Apparent", "corrected": "Corrected"}


class OptimismResults(GridResults):
    """Apparent and optimism-corrected performance, told apart by the label `sample`.

    Attributes
    ----------
    optimism : Series
        What was taken from each apparent estimate.
    n_failed : int
        The resamples that failed, and were left out.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> models = {"neither": "~ 1", "age": "~ age"}
    >>> results = cf.bootstrap_validate(models, study, strategy=1, estimator="dr", n_boot=20)
    >>> results.best(), results.n_failed
    ('age', 0)
    """

    optimism: pd.Series
    n_failed: int
    _corrected: PerformanceResults
    _rankable: bool  # no procedure defeated the bootstrap

    def compare(self, reference: object = None, *, between: str | None = None) -> GridResults:
        """Differences in the corrected metrics, as in `PerformanceResults.compare`."""
        return self._corrected.compare(reference, between=between)

    def ranking(self) -> pd.DataFrame:
        """The corrected estimates with the best first, as in `PerformanceResults.ranking`."""
        return self._ranked.ranking()

    def best(self, **labels: object) -> str:
        """The procedure whose corrected estimate ranks first, as in `PerformanceResults.best`."""
        return self._ranked.best(**labels)

    @property
    def _ranked(self) -> PerformanceResults:
        if not self._rankable:
            raise CfstatsError(
                "A procedure here keeps much of its optimism, as the summary says, so a ranking "
                "would favour it. Rank them with cf.cross_validate."
            )
        return self._corrected

    def sensitivity(
        self, delta: object = None, assumption: str | None = None
    ) -> SensitivityResults:
        """Refused, since every resample would have to be tilted too."""
        raise CfstatsError(
            "sensitivity() cannot repeat the resamples. Call it on cf.cross_validate's results."
        )


@strict
def bootstrap_validate(
    procedure: object,
    study: AnyStudy,
    *,
    n_boot: int = 200,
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
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> OptimismResults:
    """The counterfactual performance of a model fitted to every row, corrected for optimism.

    The estimand is the performance on new rows of the model that the procedure gives on the whole
    study. The procedure and the nuisance models are fitted again in each resample. A learner that
    memorises its rows, as a deep forest does, defeats the correction. So 20 more fits check it by
    cross-validation, and a procedure that fails gets a warning and no intervals.

    Parameters
    ----------
    procedure : callable, str, TailoredModel or dict
        As in `cross_validate`. Put every step that looks at the outcomes inside it. In a resample,
        the copies of whatever was drawn share a value of the added column ``original_unit``, and
        every fold or split that cfstats makes keeps them together.
    study : Study or LongStudy
        Its rows, or whole people or clusters, are drawn within each source.
    n_boot : int, default 200
        The count of resamples.
    seed : int, optional
        By default the study's seed, or else 0. One seed gives one result on any number of workers.
    metric, strategy, analysis, estimator, target, by, threshold, loss_model, normalize
        As in `Performance`.
    cov_type : str, default "corrected"
        As in `Performance.fit`, for the apparent estimate's part of the error.
    n_jobs : int, optional
        Worker processes. By default there are none, and the procedure runs in this one.
    progress : bool, optional
        As in `Performance.fit`.

    Returns
    -------
    OptimismResults
        Only the corrected estimates have errors and intervals.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> results = cf.bootstrap_validate(
    ...     f"~ {x}", study, metric="auc", strategy=0, estimator="dr", n_boot=20, seed=1
    ... )
    >>> results.summary_frame()["sample"].tolist()
    ['apparent', 'corrected']
    """
    prepared = check_study(study, "bootstrap_validate")
    entropy = (prepared.settings.seed or 0) if seed is None else seed
    options = Options(cov_type, n_boot, entropy, n_jobs, progress)
    asked: dict[str, Any] = {"strategy": strategy, "analysis": analysis, "target": target}
    trainer = Trainer.of(procedure, study, asked, progress, "bootstrap_validate")
    scoring: dict[str, Any] = {**asked, "metric": metric, "estimator": estimator, "by": by}
    scoring |= {"threshold": threshold, "loss_model": loss_model, "normalize": normalize}
    Performance(0.5, study, **scoring)  # refuses a bad argument before any training
    scorer, first = Scorer(scoring, isinstance(procedure, Mapping)), trainer.on(lambda: study)
    try:
        apparent = scorer.of(Performance, first, study).results(options)
    except CfstatsError as error:
        varies = all(np.nanmax(own) > np.nanmin(own) for own in first.values())
        cure = " If the procedure fits those rows almost perfectly, use cf.cross_validate."
        raise CfstatsError(
            f"On the rows that trained it: {error}{cure if varies else ''}"
        ) from error
    resampler = Resampler(trainer, scorer, first, apparent.model)
    for_resamples, for_folds = seed_sequence(entropy).spawn(2)
    found = resampler.run(for_resamples.spawn(n_boot), n_jobs or 1)
    failing, ledger = _check(apparent, found, resampler.cross_validated(for_folds))
    estimates = _correct(apparent, found, failing)
    report = _report(apparent, resampler, found, entropy)
    report = replace(report, ledger=report.ledger | ledger)
    return _results(apparent, estimates, report, found, not failing.any()).announce(prepared.ledger)


def _check(
    apparent: PerformanceResults, found: Replicates, folded: np.ndarray | str
) -> tuple[np.ndarray, Ledger]:
    """Which estimates are of a procedure that the bootstrap fails for, by its cross-validation.

    A resample's model is scored on a study of which it saw 63%, and a learner that memorises does
    well there. So it fails if a metric is still better than its cross-validated value by more than
    each part of its error. Calibration and thresholds are noisy in folds, so there it must exceed
    twice the whole.
    """
    rows, fixed, ledger = apparent.model.rows, apparent.reported, Ledger()
    failing, optimism = np.zeros(len(rows), dtype=bool), found.optimism.mean(axis=0)
    if isinstance(folded, str):
        ledger.warn(
            "Cross-validation could not check the correction, which fails for a learner that "
            f"memorises its rows, as a forest does. {folded}"
        )
        return failing, ledger
    corrected, se, doubt = (
        fixed.values - optimism,
        np.nan_to_num(fixed.errors),
        DOUBT * abs(optimism),
    )
    # In folds a useless model does worse than chance, which says nothing against the bootstrap.
    chance = [row.scale.null if row.what.metric.ideal == np.inf else None for row in rows]
    ideal = np.array([row.what.metric.ideal for row in rows])
    flattering = np.sign(np.where(np.isinf(ideal), ideal, optimism))
    left = flattering * (corrected - np.fmax(folded, np.array(chance, dtype=float)))
    for (name, metric), own in grouped(range(len(rows)), lambda i: _asked(rows[i].what)).items():
        noisy = metric.threshold or np.isfinite(metric.ideal)
        allowed = 2 * np.hypot(se, doubt) if noisy else np.maximum(se, doubt)
        theirs = [row.what.model == name for row in rows]
        if failing[own].any() or not 2 * abs(optimism[own]).sum() > se[own].sum() + 1e-9:
            continue
        if left[own].sum() > allowed[own].sum():
            failing[theirs], worst = True, own[np.argmax(left[own])]
            which = f"the procedure {name!r}" if apparent.model.is_comparison else "this procedure"
            text = (
                f"The bootstrap leaves much of the optimism of {which}, as it does for a learner "
                f"that memorises its rows: the {metric.words} is {corrected[worst]:.3g} corrected, "
                f"but {folded[worst]:.3g} cross-validated. So its corrected estimates have no "
                "intervals. Use cf.cross_validate."
            )
            ledger.add(Note(text, "step", warning=True))
    return failing, ledger


def _asked(question: Question) -> tuple[str, Metric]:
    return question.model, question.metric


def _correct(apparent: PerformanceResults, found: Replicates, failing: np.ndarray) -> Estimates:
    fixed, count, optimism = apparent.reported, len(found.optimism), found.optimism.mean(axis=0)
    noise = (found.optimism - optimism).T / np.sqrt(count * (count - 1))
    deviations = np.hstack([fixed.deviations, DOUBT * optimism[:, None], noise])
    deviations[failing] = np.nan
    method = replace(fixed.method, rows=None)
    made = Estimates(fixed.values - optimism, deviations, method, fixed.sizes, None, fixed.dof)
    limits = [
        replace(own, value=np.clip(value, *own.scale.bounds), se=se)
        if isinstance(own, OnScale) and not np.isnan(se)
        else None
        for own, value, se in zip(fixed.inversions or (), made.values, made.errors, strict=True)
    ]
    return replace(made, inversions=limits)


def _report(
    apparent: PerformanceResults, resampler: Resampler, found: Replicates, seed: int
) -> Report:
    report, ledger, failed = apparent.report, Ledger(), found.failures.total()
    drawn = plural(len(found.optimism) + failed, "bootstrap resample")
    settings = resampler.study.prepared.settings
    units = "whole people" if settings.is_long else marks.PEOPLE
    units = units if settings.cluster is None else "whole clusters"
    within = " within each source" if len(resampler.strata) > 1 else ""
    ledger.step(
        f"The whole procedure, with the nuisance models, was repeated in {drawn} of {units}"
        f"{within} (seed {seed}). The optimism was the mean of each model's performance in its "
        "resample less that in the study, and was taken from the apparent performance (Efron and "
        "Tibshirani 1993)."
    )
    if np.any(resampler.apparent[resampler.slopes] > 1.001):
        ledger.step(
            "Where a calibration slope was above 1, its optimism was taken as a share of it."
        )
    ledger.note(
        f"An apparent estimate scores the model on the {marks.PEOPLE} that trained it, so it has "
        "no interval."
    )
    if failed:
        cause, times = found.failures.most_common(1)[0]
        ledger.add(Note(f"{failed:,} of {drawn} failed and were left out.", "step"))
        ledger.warn(
            f"The optimism leaves out {plural(failed, 'failed resample')}, and may be too small if "
            f"they are many. In {times:,} the cause was: {cause}"
        )
    return replace(
        report,
        title=f"{report.title}, corrected for optimism",
        estimand=f"{report.estimand}, both apparent and corrected for optimism",
        ledger=report.ledger | ledger,
        errors=f"{errors(report, apparent.estimates.method)}, of the apparent estimate, combined "
        "in quadrature with half the optimism and with its Monte Carlo error",
        words={**report.words, "sample": SAMPLES},
    )


def _results(
    apparent: PerformanceResults,
    corrected: Estimates,
    report: Report,
    found: Replicates,
    rankable: bool,
) -> OptimismResults:
    """Each apparent estimate, followed by its corrected one."""
    count, origin = len(apparent.labels), Fixed(apparent.origin.records, apparent.origin.scope)
    labels = [{**row, "sample": sample} for row in apparent.labels for sample in SAMPLES]
    alone = PerformanceResults(corrected, labels[1::2], apparent.scales, report, origin)
    alone.model = apparent.model
    if rankable and len({row.what.model for row in apparent.model.rows}) > 1:
        report = replace(report, ledger=report.ledger | Ledger([Note(verdict(alone))]))
    both = corrected.take(np.arange(count).repeat(2))
    both.values[::2], both.deviations[::2] = apparent.reported.values, np.nan
    limits = [own if i % 2 else None for i, own in enumerate(both.inversions or ())]
    scales = [scale for scale in apparent.scales for _ in SAMPLES]
    results = OptimismResults(replace(both, inversions=limits), labels, scales, report, origin)
    results.optimism = pd.Series(found.optimism.mean(axis=0), apparent.params.index)
    results.n_failed, results._corrected = found.failures.total(), alone
    results._rankable = rankable
    return results
