"""A named learner or a scikit-learn regressor as the second step of a tailored model.

A regression of c / m on X* with weights m estimates E[c | X*] / E[m | X*], which is E[Y^a | X*] in
the target. That needs c = 0 wherever m = 0. It fails for dr when outcomes come from rows outside
the target, so the two parts of c = T h + w (f - h) then get a learner each:

    h on the target's rows, with weights T        plus        f - h on the arm's, with weights w

If h is right the second has a mean of zero, and if w is right it is what the first lacks.

For a rate, m is person-time, and dr's can be negative. So the first copy fits the modelled rate r,
and the second the residual events less r times the residual person-time, with weights w t.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from .. import marks, plotting
from ..data.frames import FrameLike, freeze
from ..data.records import complete_rows
from ..data.removed import Removed
from ..errors import CfstatsError, NotOffered, refuse_first
from ..estimators.cells import Cell
from ..estimators.columns import Columns
from ..fits.crossfit import check_spread, fit_learner, is_classifier, rows_for
from ..fits.learners import NamedLearner, Training
from ..fits.learners.words import method_of, tell
from ..inference.dual import column_of, plus
from ..inference.links import IDENTITY
from ..inference.run import Options
from ..ledger import Ledger, Note
from ..parallel import seed_sequence
from ..predictions.own import Specification
from ..present.labels import Wording
from ..present.methods import paragraph
from ..present.notes import Notes, check_notes, ledger_notes
from ..present.references import cited
from ..present.report import Report
from ..results.handover.predicting import in_order
from ..results.removal import bare
from ..sample.accounting import accounting
from ..sample.folds import drawn_whole
from ..sample.targets import analysis_name
from ..tables import Row, Summarized, Table
from ..tables.names import LabelMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .tailored import TailoredModel

RESPONSES = {
    "om": "outcome model's mean",
    "ipw": "outcome, weighted",
    "unadjusted": "outcome",
    "dr": "doubly robust pseudo-outcome",
}
INFERENCE = (
    "params", "bse", "tvalues", "pvalues", "conf_int", "cov_params", "t_test", "wald_test",
    "summary_frame", "get_prediction", "confidence_band", "estimates", "equation", "risk_table",
    "save", "update",
)  # fmt: skip


@dataclass(frozen=True)
class Regression:
    """What one copy of the learner is fitted to, and the sign with which it is added."""

    words: str
    sign: int
    mass: np.ndarray
    value: np.ndarray
    time: np.ndarray | None = None  # residual person-time, to be valued at the last copy's rate


@dataclass(frozen=True)
class Part:
    """One fitted copy of the learner."""

    words: str
    sign: int
    rows: int
    learner: Any

    @property
    def use(self) -> str:
        return "added" if self.sign > 0 else "subtracted"


def check_second_step(model: TailoredModel, link: str | None) -> None:
    """Refuse what a learner cannot honour."""
    problems = {
        f"must be a regressor, not {type(model.learner).__name__}: it is fitted to estimated "
        "means, even for a 0/1 outcome.": is_classifier(model.learner),
        f"has no link={link!r}. Leave one of them out.": link is not None,
        'fits a function, and estimator="tmle" targets one mean. Use estimator="dr".': (
            model.grid.estimators == ["tmle"]
        ),
        "needs at least one predictor in the formula.": not model.formula.columns,
        "has no coefficient to fix at one. Make the offset() an ordinary term.": (
            model.formula.offsets
        ),
        f"takes no penalty={model.penalty!r}. Give the learner its own.": model.penalty,
    }
    refuse_first("learner=", problems)


def regressions(
    model: TailoredModel, columns: Columns, cells: tuple[Cell, ...]
) -> list[Regression]:
    """The regressions whose signed sum is the model of one strategy, or of a difference."""

    def pair(cell: Cell, estimator: str) -> tuple[np.ndarray, np.ndarray]:
        value, mass = model.columns_of(columns, replace(cell, estimator=estimator))
        return column_of(mass), column_of(value)

    def together(estimator: str) -> Regression:
        (mass, value), *second = (pair(cell, estimator) for cell in cells)
        words = ("difference in the " if second else "") + RESPONSES[estimator]
        return Regression(words, 1, mass, value - second[0][1] if second else value)

    def alone(cell: Cell, sign: int, estimator: str) -> Regression:
        words = f"{RESPONSES[estimator]}, under {cell.policy.label}"
        return Regression(words, sign, *pair(cell, estimator))

    def residual(cell: Cell, sign: int) -> Regression:
        (mass, value), (modelled_mass, modelled) = pair(cell, "dr"), pair(cell, "om")
        words = f"residual, weighted, under {cell.policy.label}"
        time = mass - modelled_mass if is_rate else None
        return Regression(words, sign, pair(cell, "ipw")[0], value - modelled, time)

    estimator, signed = cells[0].estimator, list(zip(cells, (1, -1), strict=False))
    is_rate = model.grid.prepared.offset is not None
    if is_rate and estimator == "dr":
        return [each for c, s in signed for each in (alone(c, s, "om"), residual(c, s))]
    if is_rate or estimator in ("ipw", "unadjusted"):  # each strategy has a mass of its own
        return [alone(cell, sign, estimator) for cell, sign in signed]
    whole = together(estimator)
    if estimator == "om":
        return [whole]
    if not np.any((plus([pair(cell, "ipw")[0] for cell in cells]) > 0) & (whole.mass == 0)):
        return [whole]
    return [together("om"), *(residual(cell, sign) for cell, sign in signed)]


def fit_second_step(model: TailoredModel, options: Options) -> LearnerResults:
    """Fit the learner at each horizon. Repeats of cross-fitting have their columns averaged."""
    if options.cov_type != Options().cov_type:
        raise CfstatsError(
            f"A model with learner= has no standard errors, so cov_type={options.cov_type!r} does "
            "not apply. Leave it out."
        )
    model, prepared = copy.copy(model), model.prepared
    model.options, weights = options, prepared.sample.weights
    passes = list(model.passes())
    root = prepared.seed(0) if options.seed is None else seed_sequence(options.seed)
    features, seed = model.terms.features(), int(root.generate_state(1)[0])
    learner, told = model.learner, Ledger()

    def trained(rows: np.ndarray, response: np.ndarray, weights: np.ndarray) -> Any:
        if not isinstance(learner, NamedLearner):
            x = rows_for(learner, features, rows)
            return fit_learner(learner, x, response[rows], weights[rows], seed)
        folds = prepared.folds(0)
        units, words = drawn_whole(prepared.sample, folds)
        check_spread(learner, "second step", rows & (weights > 0), folds)
        tell(told, learner, features, words)
        how = {"link": IDENTITY, "folds": folds, "units": units, "seed": seed}
        how |= {"n_jobs": options.n_jobs, "progress": options.progress}
        return learner.fit(Training.on(rows, features, response, weights, **how))

    def fit(versions: tuple[Regression, ...], earlier: list[Part]) -> Part:
        mass = np.mean([v.mass for v in versions], axis=0)
        value, rows = np.mean([v.value for v in versions], axis=0), mass > 0
        if times := [v.time for v in versions if v.time is not None]:
            x = rows_for(learner, features, np.ones(len(mass), dtype=bool))
            value -= np.mean(times, axis=0) * np.ravel(earlier[-1].learner.predict(x))
        response = value / np.where(rows, mass, 1)
        if model.terms.rows is not None:  # a category that the target lacks has no columns
            rows &= np.isin(np.arange(len(rows)), model.terms.rows)
        fitted = trained(rows, response, weights * mass)
        return Part(versions[0].words, versions[0].sign, int(rows.sum()), fitted)

    parts: dict[float | None, list[Part]] = {}
    for cells in dict.fromkeys(row.cells for row in model.rows):
        fits = parts.setdefault(cells[0].outcome.horizon, [])
        for versions in zip(*(regressions(model, c, cells) for c in passes), strict=True):
            fits.append(fit(versions, fits))
    ledger = model.ledger | passes[0].stack.ledger | told
    return LearnerResults(model, parts, ledger | model.unused(ledger))


class LearnerResults(Summarized):
    """A tailored model whose second step is a learner. It predicts, but has no intervals.

    Attributes
    ----------
    parts : dict
        For each horizon, or for None, the fitted copies of the learner. A prediction is the sum of
        ``part.sign * part.learner.predict(x)``, kept within the outcome's range.

    Examples
    --------
    >>> import cfstats as cf
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> tree = DecisionTreeRegressor(max_depth=2)
    >>> cf.TailoredModel("~ age", study, strategy=1, learner=tree).fit().predict().nunique()
    4
    """

    def __init__(
        self, model: TailoredModel, parts: dict[float | None, list[Part]], ledger: Ledger
    ) -> None:
        grid, outcome = model.grid, model.grid.prepared.outcomes[0]
        self.model, self.parts, self.nobs = model, parts, grid.prepared.sample.count
        self.bounds = outcome.scale.bounds
        self._accounting: Table | None = None  # kept by remove_data()
        self._histograms: dict[float | None, tuple[np.ndarray, np.ndarray]] = {}
        what, analysis = model.specification.quantity, grid.analyses[0]
        if grid.versus is not None:
            self.bounds = (-1.0, 1.0) if outcome.binary else (-np.inf, np.inf)
        name, terms = model.scope.outcome, model.formula.said(adjusted=False)
        estimand = f"The {what} of {name} {model.under}, given {terms}"
        learner = " ".join(repr(model.learner).split())
        if isinstance(model.learner, NamedLearner):
            learner = f"a {method_of(model.learner, IDENTITY)}"
        self._how = (
            f"{estimand}, in {grid.target_of(analysis).words}. It is from "
            f"{analysis_name(grid.prepared.sample, analysis)} of {marks.people(self.nobs)}, by "
            f"the {grid.estimators[0]} estimator, with {learner} as the second step."
        )
        first = next(iter(parts.values()))
        fits = [f"the {p.words} ({p.use})" for p in first]
        method = (
            f"In the second step, {learner} was fitted to the {first[0].words}"
            if len(fits) == 1
            else f"In the second step, copies of {learner} were fitted to these: {'; '.join(fits)}"
        )
        self.labels = list({row.cells: dict(row.labels) for row in model.rows}.values())
        ledger.note(
            "A learner has no coefficients or intervals."
            + marks.advice(" Judge it on new rows, with cf.Performance or cf.cross_validate.")
        )
        if np.isfinite(self.bounds).any():
            ledger.note("Predictions are kept within [{:g}, {:g}].".format(*self.bounds))
        title = f"Tailored model of {name}"
        self.report = model.scope.tell(Report(title, estimand, self.nobs, ledger, method=(method,)))

    def __getattr__(self, name: str) -> object:
        if name in INFERENCE:
            raise NotOffered(
                f"A model with learner= has no coefficients or intervals, so it has no {name}. Use "
                "predict(), score it with cf.Performance, or leave learner= out."
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def announce(self, known: Iterable[Note]) -> Self:
        self.report.ledger.announce(known)
        return self

    def remove_data(self) -> None:
        """Remove the study's rows, as `Results.remove_data` does.

        The fitted learners stay as they are, and some kinds, such as nearest neighbours, hold rows.
        """
        if self._accounting is None:
            self._accounting = self.accounting()
            for horizon in self.parts:
                self._histogram(horizon)
            model = bare(self.model.specification)
            kept = Removed(specification=model, formula=model.formula, terms=model.terms)
            vars(self).update(model=kept)

    def as_prediction(self, role: str) -> Specification:
        return self.model.specification

    def predict(self, data: FrameLike | None = None, *, horizon: float | None = None) -> pd.Series:
        """The predicted mean for each row, as in `RegressionResults.predict`."""
        model = self.model
        frame = model.prepared.sample.frame if data is None else freeze(data)
        rows = np.flatnonzero(complete_rows(frame, model.formula.columns))
        means, design = np.full((len(self.parts), len(frame)), np.nan), model.terms.design
        if len(rows):
            x = design.matrix(frame.iloc[rows])[int(design.has_intercept) :].T
            for mean, parts in zip(means, self.parts.values(), strict=True):
                mean[rows] = sum(p.sign * np.ravel(p.learner.predict(x)) for p in parts)
        model.specification.warn_if_far(frame)
        means = np.clip(means * np.exp(model.specification.offset_on(frame)), *self.bounds)
        return in_order(
            model.specification, pd.DataFrame(means.T, frame.index, self.parts), horizon
        )

    def summary(
        self, *, labels: LabelMap | None = None, title: str | None = None, notes: Notes = True
    ) -> Table:
        """A table of what each copy of the learner was fitted to. See `Results.summary`."""
        check_notes(notes)
        wording = Wording(self.report, labels)
        timed, whom = len(self.parts) > 1, wording.tell(marks.PEOPLE)
        rows = [
            Row([f"{horizon}"] * timed + [p.words, p.use, f"{p.rows:,}"])
            for horizon, parts in self.parts.items()
            for p in parts
        ]
        return Table(
            ["Horizon"] * timed + ["Learner fitted to", "Its prediction is", whom],
            rows,
            title=title or wording.tell(self.report.title),
            preamble=[wording.tell(self._how)],
            notes=ledger_notes(self.report.ledger, wording, notes),
            stubs=2 + timed,
        )

    def accounting(self, *, labels: LabelMap | None = None, title: str | None = None) -> Table:
        """A table of the rows supplied, excluded and analysed, by source and arm."""
        if self._accounting is not None and labels is None and title is None:
            return self._accounting
        return accounting(self.model.grid.prepared, title, self.nobs, labels)

    def methods(self, *, labels: LabelMap | None = None, references: bool = True) -> str:
        """A paragraph for a paper's methods section, from what was run, and its references."""
        return paragraph(self.report, self.labels, labels=labels, references=references)

    def references(self) -> list[str]:
        """The works that `methods` cites."""
        return cited(self.methods(references=False))

    def plot(self, ax: Axes | None = None, *, horizon: float | None = None) -> Axes:
        """A histogram of the predictions for the target's rows."""
        counts, edges = self._histogram(self.model.specification.horizon(horizon))
        ax = plotting.axes(ax)
        ax.hist(edges[:-1], list(edges), weights=counts, color=plotting.colour(0))
        return plotting.finish(ax, "Prediction", "Rows")

    def _histogram(self, horizon: float | None) -> tuple[np.ndarray, np.ndarray]:
        if horizon not in self._histograms:
            target, sample = self.model.specification.target, self.model.prepared.sample
            rows = sample.frame.iloc[np.flatnonzero(sample.among(target.sources, target.arms))]
            self._histograms[horizon] = np.histogram(self.predict(rows, horizon=horizon), 30)
        return self._histograms[horizon]
