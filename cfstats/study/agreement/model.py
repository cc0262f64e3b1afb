"""Runs the test of agreement: a `ArmComparison` in each arm and horizon, then all together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ...errors import CfstatsError, check_option, listing, warn
from ...estimators.expectations import MEAN, Function, Loss, squared_error
from ...estimators.grid import Grid
from ...inference.intervals import joint_test
from ...inference.options import Options
from ...models.performance import Performance
from ...models.performance.metrics import MeanLoss, absolute_error, deviance
from ...nuisance.passes import estimate
from ...nuisance.propensity import Nuisances
from ...sample.outcome import Outcome
from ...sample.prepared import Prepared
from .. import Study
from .comparison import ArmComparison, corrected
from .few_events import DRAWS, Redrawing, randomization_test
from .results import METHODS, Agreement

LOSSES: dict[str, Any] = dict.fromkeys(["brier", "mse", "rmse"], squared_error)
LOSSES |= {"mae": absolute_error, "log_loss": deviance}
# The statistic, df and p-value of each comparison and then of all, and the notes.
Tests = tuple[list[tuple[float, int, float]], dict[str, bool]]


def agreement(study: Study, prediction: Any, metric: Any, strategy: Any, method: str) -> Agreement:
    """The test behind `Study.test_agreement`."""
    check_option("method", method, METHODS)
    _check_study(study.prepared)
    grid, functions, what = _question(study, prediction, metric, strategy)
    prepared, arms = grid.prepared, sorted({a for policy in grid.policies for a in policy.chances})
    shared = [arm for arm in arms if prepared.recorded[:, arm].all()]
    if not shared or (shared != arms and strategy is not None):
        lacking = listing(prepared.sample.arms.label(a) for a in arms if a not in shared)
        raise CfstatsError(
            f"test_agreement needs outcomes from both sources in an arm, and one lacks {lacking}."
            + " Choose another strategy." * bool(prepared.recorded.all(axis=0).any())
        )
    comparisons = [
        ArmComparison(grid, a, o, f, method) for a in shared for o, f in functions.items()
    ]
    df = sum(len(c.differences) for c in comparisons)
    if prepared.settings.cluster is not None and prepared.sample.units.count <= df + 1:
        raise CfstatsError(
            f"The test has {df} degrees of freedom, and cluster= gives only "
            f"{prepared.sample.units.count} clusters. Test one strategy, or use fewer terms."
        )
    few = any(c.has_few_events for c in comparisons)
    (*each, overall), notes = (_by_redrawing if few else _by_chi_squared)(prepared, comparisons)
    records = [(c.label, *c.sizes[::-1], *test) for c, test in zip(comparisons, each, strict=True)]
    if len(records) > 1:
        rows = np.flatnonzero(np.bincount(np.concatenate([c.rows for c in comparisons])))
        records.append(("Together", *np.bincount(prepared.sample.source[rows])[::-1], *overall))
    for note, is_warning in notes.items():
        if is_warning and note not in study.prepared.notes:
            warn(note)
    columns = ["strategy", "trial_rows", "observational_rows", "statistic", "df", "pvalue"]
    null = (
        f"Null hypothesis: given the covariates and the treatment, the mean of {what} is the same "
        "in the trial and the observational study."
    )
    caution = (
        "A small p-value points to confounding in the observational study or to a trial that does "
        "not transport. A large one does not show agreement: benchmark() bounds the difference."
    )
    frame, said = (
        pd.DataFrame(records, columns=columns),
        (caution, *_uncounted(comparisons), *notes),
    )
    return Agreement(*overall, method, frame, null, said, prepared.sample.arms)


def _by_chi_squared(prepared: Prepared, comparisons: list[ArmComparison]) -> Tests:
    ends = np.cumsum([0, *(len(c.differences) for c in comparisons)])
    estimates, notes = estimate(
        prepared,
        lambda nuisances: enumerate(s for c in comparisons for s in c.scores(nuisances)),
        ends[-1],
        Options("HC0"),
    )
    covariance = corrected(estimates.covariance, block_diag(*(c.correction for c in comparisons)))
    parts = [*itertools.starmap(slice, itertools.pairwise(ends)), slice(None)]
    dof = estimates.method.dof
    return [joint_test(estimates.values[at], covariance[at, at], dof) for at in parts], notes


def _by_redrawing(prepared: Prepared, comparisons: list[ArmComparison]) -> Tests:
    nuisances = Nuisances.plain(prepared)
    parts = [Redrawing(c, nuisances) for c in comparisons]
    tests = [randomization_test(some, nuisances) for some in (*([p] for p in parts), parts)]
    notes = {
        "Events are too few for the chi-squared distribution, so P values come from drawing each "
        f"row's source again {DRAWS:,} times, by the trial and treatment models. The test has "
        "little power.": False
    }
    if constant := [c.label for c in comparisons if not c.varies]:
        notes[f"The outcome never varies with {'; '.join(constant)}, which gives no test."] = False
    # The outcome model only sharpens this test, so its troubles with few events do not matter.
    return tests, prepared.notes | notes


def _uncounted(comparisons: list[ArmComparison]) -> Iterator[str]:
    """Why the table has fewer rows than the arms do."""
    if lost := [f"{c.left_out:,} with {c.label}" for c in comparisons if c.left_out]:
        yield (
            "Rows whose covariates give them almost no chance of the other source have nothing to "
            f"be compared with, and are not counted: {'; '.join(lost)}."
        )
    if not all(c.outcome.seen.all() for c in comparisons):
        yield "Rows whose outcome is missing or censored are not counted; weights allow for them."


def _check_study(prepared: Prepared) -> None:
    if not prepared.sample.sizes.all():
        raise CfstatsError(
            "test_agreement compares a trial with an observational study, and this study has one "
            "source. Stack both, and say which rows are the trial's with trial=."
        )
    for name in ("learners", "trim"):
        if getattr(prepared.settings, name):
            raise CfstatsError(
                f"test_agreement does not keep its size with {name}=. Run it on "
                f"study.replace({name}=None)."
            )


def _question(
    study: Study, prediction: Any, metric: Any, strategy: Any
) -> tuple[Grid, dict[Outcome, Function], str]:
    """The rows and strategies, f at each horizon, and f in words."""
    if prediction is None:
        if metric is not None:
            raise CfstatsError(f"metric={metric!r} is the loss of a prediction. Give prediction=.")
        grid = Grid(study.prepared, strategy=strategy)
        outcomes = grid.prepared.outcomes
        what = outcomes[0].name if outcomes[0].horizon is None else "the event by the horizon"
        return grid, dict.fromkeys(outcomes, MEAN), what
    if isinstance(prediction, dict):
        raise CfstatsError("test_agreement takes one prediction. Call it once for each.")
    if metric is not None and not callable(metric):
        check_option("metric", metric, LOSSES)
    model = Performance(prediction, study, metric=metric, strategy=strategy, estimator="om")
    row = model.rows[0]
    compute = row.what.metric.compute
    loss = compute.loss if isinstance(compute, MeanLoss) else LOSSES[row.labels["metric"]]
    functions: dict[Outcome, Function] = {
        outcome: Loss(loss, model.predictions[row.what.model, outcome.horizon])
        for outcome in model.grid.prepared.outcomes
    }
    return model.grid, functions, f"the loss ({row.labels['metric']}) of {row.what.model!r}"
