"""The test of agreement: an `ArmComparison` in each arm and horizon, then all together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ... import marks
from ...data.callables import CheckedLoss
from ...errors import CfstatsError, check_option, listing
from ...estimators.expectations import (
    MEAN,
    Function,
    Loss,
    LossFunction,
    absolute_error,
    deviance,
    squared_error,
)
from ...estimators.grid import OFF_A_GRID, ON_A_GRID, Grid
from ...inference.intervals import joint_test
from ...inference.links import LOGIT
from ...inference.run import Options
from ...ledger import Ledger, Note
from ...nuisance.passes import estimate
from ...nuisance.propensity import Nuisances
from ...predictions.values import by_name, on_a_grid
from ...present.notes import Notes
from ...present.report import Vocabulary
from ...sample.accounting import vocabulary_of
from ...sample.features import refuse_features
from ...sample.outcome import Outcome
from ...sample.prepared import Prepared
from ...sample.wording import said
from ...tables import Row, Spanner, Summarized, Table, numbers
from ...tables.names import LabelMap
from ..wording import Speech
from .comparison import DRAWS, ArmComparison, Redrawing, corrected, randomization_test

LOSSES: dict[str, LossFunction] = dict.fromkeys(["brier", "mse", "rmse"], squared_error)
LOSSES |= {"mae": absolute_error, "log_loss": deviance}
UNSIZED = {"learners", "trim"}
# The statistic, df and p-value of each comparison and then of all, and the notes.
Tests = tuple[list[tuple[float, int, float]], Ledger]
METHODS = {"wald": "Wald", "sieve": "Sieve"}


@dataclass(frozen=True, repr=False)
class Agreement(Summarized):
    """A test that two sources agree.

    Attributes
    ----------
    statistic, df, pvalue
        Of the test over all arms together. The statistic is chi-squared on `df` degrees of
        freedom; with clusters, the p-value allows for their number. With few events the p-value
        comes from a randomization test.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age", "randomized ~ age")
    >>> study.test_agreement().summary_frame()["strategy"].tolist()
    ['surgery = 0', 'surgery = 1', 'Together']
    """

    statistic: float
    df: int
    pvalue: float
    method: str
    _frame: pd.DataFrame
    _null: str
    _ledger: Ledger
    _own: Vocabulary
    _lines: list[tuple[int, float | None]]  # each one's arm, and its horizon if there are several

    def summary_frame(self) -> pd.DataFrame:
        """The test in each arm, and then in all of them together."""
        return self._frame.copy()

    def remove_data(self) -> None:
        """Do nothing, since a test holds no rows."""

    def summary(
        self, *, labels: LabelMap | None = None, title: str | None = None, notes: Notes = True
    ) -> Table:
        """The same as a table, which says what was tested."""
        speech, rows, stubs = Speech(self._own, labels), [], []
        for arm, horizon in self._lines:
            when = "" if horizon is None else f", at {marks.time(horizon)}"
            stubs.append(speech.arm(self._own.arms[arm]) + speech.tell(when))
        for line, (name, n1, n0, x, df, p) in enumerate(self._frame.itertuples(index=False)):
            figures = f"{n1:,}", f"{n0:,}", numbers.number(x, 2), str(df), numbers.pvalue(p)
            rows.append(Row([stubs[line] if line < len(stubs) else name, *figures]))
        return Table(
            ["Arm", "Trial", "Observational study", "Chi-squared", "df", "P value"],
            rows,
            title=title or f"{METHODS[self.method]} test of agreement between the sources",
            spanners=[Spanner(f"Number of {speech.people}", 1, 3)],
            preamble=[speech.tell(self._null)],
            notes=speech.footnotes(notes, (), self._ledger),
        )


def agreement(
    whole: Prepared,
    prediction: object,
    metric: str | LossFunction | None,
    strategy: object,
    method: str,
) -> Agreement:
    """The test behind `Study.test_agreement`."""
    check_option("method", method, METHODS)
    _check_study(whole)
    grid, functions, what = _question(whole, prediction, metric, strategy)
    prepared, arms = grid.prepared, sorted({a for policy in grid.policies for a in policy.chances})
    shared = [arm for arm in arms if prepared.recorded[:, arm].all()]
    if not shared or (shared != arms and strategy is not None):
        lacking = listing(prepared.sample.arms.label(a) for a in arms if a not in shared)
        raise CfstatsError(
            f"test_agreement needs outcomes from both sources in an arm, and one lacks {lacking}."
            + (" Choose another strategy." if prepared.recorded.all(axis=0).any() else "")
        )
    plain = Nuisances.plain(prepared)
    comparisons = [
        ArmComparison(grid, plain, a, o, f, method) for a in shared for o, f in functions.items()
    ]
    plain.forget()
    df = sum(c.df for c in comparisons)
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
    notes.announce(whole.ledger)
    columns = ["strategy", "trial_rows", "observational_rows", "statistic", "df", "pvalue"]
    null = (
        f"Null hypothesis: given the covariates and the treatment, {what} is the same in "
        "the trial and the observational study."
    )
    caution = (
        "A small P value points to confounding in the observational study or to a trial that does "
        "not transport. A large one does not show agreement. To bound the difference, use "
        "benchmark()."
    )
    frame = pd.DataFrame(records, columns=columns)
    ledger = Ledger(map(Note, (caution, *_uncounted(comparisons)))) | Ledger(notes)
    lines = [(c.arm, c.outcome.horizon if c.when else None) for c in comparisons]
    return Agreement(*overall, method, frame, null, ledger, vocabulary_of(prepared), lines)


def _by_chi_squared(prepared: Prepared, comparisons: list[ArmComparison]) -> Tests:
    ends = np.cumsum([0, *(c.df for c in comparisons)])
    estimates, notes = estimate(
        prepared,
        lambda nuisances: enumerate(s for c in comparisons for s in c.scores(nuisances)),
        ends[-1],
        Options("HC0"),
    )
    covariance = corrected(estimates.covariance, block_diag(*(c.correction for c in comparisons)))
    parts = [*itertools.starmap(slice, itertools.pairwise(ends)), slice(None)]
    dof = estimates.method.dof
    tests = [joint_test(estimates.values[at], covariance[at, at], dof) for at in parts]
    return tests, prepared.ledger | notes


def _by_redrawing(prepared: Prepared, comparisons: list[ArmComparison]) -> Tests:
    nuisances = Nuisances.plain(prepared)
    parts = [Redrawing(c, nuisances) for c in comparisons]
    tests = [randomization_test(some, nuisances) for some in (*([p] for p in parts), parts)]
    notes = Ledger()
    notes.note(
        "Events are too few for the chi-squared distribution, so P values come from drawing each "
        f"{marks.PERSON}'s source again {DRAWS:,} times, by the trial and treatment models. The "
        "test has little power."
    )
    if constant := [c.said for c in comparisons if not c.varies]:
        notes.note(f"The outcome never varies with {'; '.join(constant)}, which gives no test.")
    # The outcome model only sharpens this test, so its troubles with few events do not matter.
    return tests, prepared.ledger | notes


def _uncounted(comparisons: list[ArmComparison]) -> Iterator[str]:
    """Why the table has fewer rows than the arms do."""
    if lost := [f"{c.left_out:,} with {c.said}" for c in comparisons if c.left_out]:
        yield (
            f"{marks.PEOPLE} whose covariates give them almost no chance of the other source have "
            f"nothing to be compared with, and are not counted: {'; '.join(lost)}."
        )
    if not all(c.outcome.seen.all() for c in comparisons):
        yield (
            f"{marks.PEOPLE} whose outcome is missing or censored are not counted; weights allow "
            "for them."
        )


def _check_study(prepared: Prepared) -> None:
    if not prepared.sample.sizes.all():
        raise CfstatsError(
            "test_agreement compares a trial with an observational study, and this study has one "
            "source. Stack both, and say which rows are the trial's with trial=."
        )
    cures = {n: f"It would not keep its size. Run it on study.replace({n}=None)." for n in UNSIZED}
    for name, plain in (("weighting", '"propensity"'), ("max_weight", None)):
        cures[name] = f"It has weights of its own. Run it on study.replace({name}={plain})."
    refuse_features(prepared, "test_agreement", ON_A_GRID - set(cures), cures | OFF_A_GRID)


def _question(
    whole: Prepared, prediction: object, metric: str | LossFunction | None, strategy: object
) -> tuple[Grid, dict[Outcome, Function], str]:
    """The rows and strategies, f at each horizon, and f in words."""
    if prediction is None:
        if metric is not None:
            raise CfstatsError(f"metric={metric!r} is the loss of a prediction. Give prediction=.")
        grid = Grid.asked(whole, strategy=strategy)
        outcomes = grid.prepared.outcomes
        what = said(whole.settings.outcome.response[-1])
        if outcomes[0].horizon is not None:
            what = f"{what if whole.settings.cause is None else 'the event'} by the horizon"
        what = f"the {'risk' if outcomes[0].binary else 'mean'} of {what}"
        return grid, dict.fromkeys(outcomes, MEAN), what
    if isinstance(prediction, dict):
        raise CfstatsError("test_agreement takes one prediction. Call it once for each.")
    outcome = whole.outcomes[0]
    if callable(metric):
        loss: LossFunction = (checked := CheckedLoss(metric))
        name = checked.name
    else:
        name = check_option("metric", metric or ("brier" if outcome.binary else "mse"), LOSSES)
        if name in ("brier", "log_loss") and not outcome.binary:
            raise CfstatsError(f'metric={name!r} needs a 0/1 outcome. Use "mse" or "mae".')
        loss = LOSSES[name]
    grid, predictions, _ = on_a_grid(
        by_name(prediction), whole, partial(Grid.asked, strategy=strategy)
    )
    functions: dict[Outcome, Function] = {}
    for outcome, each in zip(grid.prepared.outcomes, predictions.values(), strict=True):
        if outcome.binary and not callable(metric):
            each.check_risk()
        if loss is deviance:
            each.check_inside(LOGIT, "log loss")
        functions[outcome] = Loss(loss, each)
    grid = grid.gaining(g.gain(outcome.link, grid.prepared.offset) for g in predictions.values())
    return (
        grid,
        functions,
        f"the mean loss ({name}) of {marks.variable(each.name, repr(each.name))}",
    )
