"""Fits procedures: without each fold, without each pair of folds, or to the rows they score."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...errors import CfstatsError, CfstatsWarning
from ...inference.estimates import Estimates, Method
from ...inference.linear.matrix import EVERY_ROW, Rows, pick
from ...inference.run import Found, Options, observe
from ...nuisance.passes import repeats
from ...nuisance.propensity import Nuisances
from ...parallel import run_tasks
from ...predictions.own import Predicts, not_a_prediction
from ...predictions.values import Evaluated, Key, Prediction, by_name, evaluate
from ...results import Results
from ...sample.prepared import Prepared
from ...study.base import AnyStudy, subset
from ..base import Model
from ..on_grid import GridModel
from ..tailored import TailoredModel
from .folds import Folds, OutOfFold
from .reweighted import Refitted
from .validated import Held, Probe, Validated

# From a training study to one prediction, or to one for each arm.
Procedure = Callable[[AnyStudy], Sequence[object]]
Values = dict[Key, np.ndarray]  # each is (arms or 1, rows)
Evaluator = Callable[[object, str, Prepared, float | None], list[np.ndarray]]

PROBED = 5  # the folds from which the variance of training is estimated


class NoErrors(GridModel[Any]):
    """Placed just before `GridModel` among a model's bases, it leaves out the sandwich."""

    def estimate_rows(self, options: Options) -> Found:
        found = []
        for repeat in range(repeats(self.prepared)):
            nuisances = Nuisances.plain(self.prepared, options, repeat)
            found.append(self._values(nuisances))
        values, sizes = np.median(found, axis=0)
        unknown = np.full((len(values), 1), np.nan)
        return Estimates(values, unknown, Method("HC0"), sizes), nuisances.stack.ledger

    def _values(self, nuisances: Nuisances) -> tuple[np.ndarray, ...]:
        found = observe(lambda _: self._statistic(nuisances), len(self.rows), nuisances.stack)
        nuisances.forget()
        return found[:2]


class TrainedModel(TailoredModel, NoErrors):
    """A tailored model that is fitted only for its predictions."""


def _fit_without_errors(model: Model[Any]) -> object:
    if type(model) is TailoredModel:
        given, model = model, object.__new__(TrainedModel)
        vars(model).update(vars(given))
    return model.fit()


@dataclass(frozen=True)
class Tailoring:
    """The procedure that fits some tailored models."""

    models: Sequence[TailoredModel]

    def __call__(self, train: AnyStudy) -> list[TailoredModel]:
        return [m if m.study is train else m.on(train) for m in self.models]


@dataclass(frozen=True)
class Trainer:
    """Some procedures on a study. Those that are `fixed` learn nothing from it."""

    study: AnyStudy
    procedures: Mapping[str, Procedure]
    fixed: Container[str]
    progress: bool | None

    @classmethod
    def of(
        cls,
        given: object,
        study: AnyStudy,
        asked: Mapping[str, Any],
        progress: bool | None,
        by: str,
    ) -> Trainer:
        """From what the user gave to the function `by`, with its strategy, analysis and target."""
        named = by_name(given)
        if isinstance(given, str):  # a formula is no name for its predictions
            named = {"prediction": given}
        made = {name: _as_procedure(each, name, study, asked, by) for name, each in named.items()}
        fixed = {name for name, each in named.items() if isinstance(each, str) and "~" not in each}
        return cls(study, made, fixed, progress)

    @cached_property
    def refitted(self) -> dict[str, Refitted]:
        """The procedures that row weights can train."""
        tailoring = {n: p for n, p in self.procedures.items() if isinstance(p, Tailoring)}
        made = {n: Refitted.of(p(self.study), self.study.prepared) for n, p in tailoring.items()}
        return {name: own for name, own in made.items() if own is not None}

    def known(self, counts: np.ndarray) -> list[Values]:
        """For each set of counts of the rows, the predictions that need no study of their own."""
        found: list[Values] = [{} for _ in counts]
        for name, refitted in self.refitted.items():
            for values, own in zip(found, refitted(1.0 * counts), strict=True):
                values.update({} if own is None else {(name, None): own})
        return found

    def without(self, held: np.ndarray, apart: bool = True) -> Values:
        """The predictions for some rows, by models that are fitted to the others.

        Unless those are known to be `apart`, a model is refused if it has seen copies of them.
        """
        train, rows = cache(lambda: subset(self.study, ~held)), np.flatnonzero(held)

        def predict(
            given: object, name: str, prepared: Prepared, horizon: float | None
        ) -> list[np.ndarray]:
            trained = given.as_prediction(name).trained if isinstance(given, Predicts) else ()
            if apart and trained and all(t.settings is train().prepared.settings for t in trained):
                with warnings.catch_warnings(action="ignore", category=CfstatsWarning):
                    return _evaluate_seen(given, name, prepared, horizon, rows)
            return [g[rows] for g in evaluate(given, name, prepared, horizon, held)]

        (known,) = self.known(~held[None]) if apart else [{}]
        return self._predictions(train, predict, {k: pick(v, rows) for k, v in known.items()})

    def on(self, train: Callable[[], AnyStudy], known: Values | None = None) -> Values:
        """The predictions for every row, by models that may have been fitted to those very rows."""

        def predict(
            given: object, name: str, prepared: Prepared, horizon: float | None
        ) -> list[np.ndarray]:
            trained = given.as_prediction(name).trained if isinstance(given, Predicts) else ()
            if any(each.data is prepared.data for each in trained) and train() is not self.study:
                raise CfstatsError(
                    f"The procedure {name!r} fitted its model to the whole study. Fit it to the "
                    "study that the function is given."
                )
            return _evaluate_seen(given, name, prepared, horizon)

        return self._predictions(train, predict, known or {})

    def _predictions(
        self, train: Callable[[], AnyStudy], predict: Evaluator, known: Values
    ) -> Values:
        prepared, out = self.study.prepared, Values()
        for name, procedure in self.procedures.items():
            if (name, None) in known:
                out[name, None] = known[name, None]
                continue
            made = procedure(self.study if name in self.fixed else train())
            fits = [_fit_without_errors(m) if isinstance(m, Model) else m for m in made]
            for horizon in (outcome.horizon for outcome in prepared.outcomes):
                found = [g for fit in fits for g in predict(fit, name, prepared, horizon)]
                out[name, horizon] = np.array(found)
        return out

    def out_of_fold(self, folds: Folds) -> Values:
        """Each row's predictions, by the models that are fitted without its fold."""

        def one(fold: int) -> Values:
            try:
                return self.without(folds.fold == fold, apart=folds.strata is not None)
            except CfstatsError as error:
                raise CfstatsError(f"With fold {fold + 1} held out: {error}") from error

        # One at a time, since the user's function need not be safe to run on threads.
        every, out = range(len(folds.sizes)), {}
        parts = run_tasks(one, every, label="Cross-validating", n_jobs=1, progress=self.progress)
        for key in parts[0]:
            out[key] = np.empty((max(len(part[key]) for part in parts), len(folds.fold)))
            for rows, part in zip(folds.rows, parts, strict=True):
                out[key][:, rows] = part[key]
        return out

    def evaluated(self, name: str, pooled: Sequence[Values]) -> Evaluated:
        """A procedure's first predictions, but for rows that have none in any repeat."""
        values = {}
        for key in (key for key in pooled[0] if key[0] == name):
            lacking = np.any([np.isnan(each[key]).any(axis=0) for each in pooled], axis=0)
            values[key[1]] = list(np.where(lacking, np.nan, pooled[0][key]))
        return Evaluated(values)

    def equip(
        self,
        model: Validated,
        draws: Sequence[Folds],
        pooled: Sequence[Values],
        seed: np.random.SeedSequence,
    ) -> None:
        """Give a model each repeat's predictions, and what it needs for the errors."""
        model.draws = [self.held(model, *each) for each in zip(draws, pooled, strict=True)]
        model.hold(model.draws[0])
        model.fixed, model.probe = self.fixed, None
        if all(name in self.fixed for name in self.procedures):
            return
        # The user has had the warnings of the fits that are scored, and these are not.
        with warnings.catch_warnings(action="ignore"):
            model.probe = self._probe(model, draws, pooled[0], seed)
        if model.probe is None:
            model.notes.note(
                "Two of five folds could not be left out of training together, so the variance "
                "from training is taken at its upper bound, which doubles the variance."
            )

    def held(self, model: Validated, folds: Folds, values: Values) -> Held:
        """The predictions on the rows that are scored. A fixed one is alike in random folds."""
        kept, own = self._kept(model), folds.on(model.grid.prepared)
        return {
            key: Prediction(key[0], list(v[:, kept]))
            if key[0] in self.fixed and folds.strata is not None
            else OutOfFold(key[0], list(v[:, kept]), folds=own)
            for key, v in values.items()
        }

    def _kept(self, model: Validated) -> np.ndarray:
        return model.grid.prepared.sample.kept[self.study.prepared.sample.kept]

    def _probe(
        self, model: Validated, draws: Sequence[Folds], first: Values, seed: np.random.SeedSequence
    ) -> Probe | None:
        """Five folds serve for any count, since the term is nearly the same for all.

        With K folds and R repeats it is in proportion to 1 + 1 / ((K - 1) R).
        """
        folds, predictions = draws[0], model.draws[0]
        if (count := len(folds.sizes)) != PROBED:
            try:
                folds = folds.redrawn(PROBED, seed.spawn(1)[0], next(iter(first.values()))[0])
                found = self.out_of_fold(folds).items()
                values = {key: np.where(np.isnan(v), first[key], v) for key, v in found}
                predictions = self.held(model, folds, values)
            except CfstatsError:
                return None
        kept = self._kept(model)

        def both(pair: tuple[int, int]) -> list[tuple[np.ndarray, Values]]:
            held = (folds.fold == pair[0]) | (folds.fold == pair[1])
            try:
                found = {k: v for k, v in self.without(held).items() if k[0] not in self.fixed}
            except CfstatsError:
                return []
            sides, inside = [kept & (folds.fold == fold) for fold in pair], np.flatnonzero(held)
            places = [(np.flatnonzero(s[kept]), np.flatnonzero(s[inside])) for s in sides]
            return [(rows, {k: pick(v, own) for k, v in found.items()}) for rows, own in places]

        every = list(itertools.combinations(range(PROBED), 2))
        label = "Variance from training"
        tried = run_tasks(both, every, label=label, n_jobs=1, progress=self.progress)
        if not (pairs := [pair for pair in tried if pair]):
            return None
        scale = (1 + 1 / ((count - 1) * len(draws))) / (1 + 1 / (PROBED - 1))
        return Probe(predictions, pairs, scale * len(every) / len(pairs))


def _as_procedure(
    given: object, name: str, study: AnyStudy, asked: Mapping[str, Any], by: str
) -> Procedure:
    if isinstance(given, str) and "~" in given:
        arms = study.prepared.sample.arms.levels
        strategies = arms if asked["strategy"] is None else [asked["strategy"]]
        models = [TailoredModel(given, study, **{**asked, "strategy": s}) for s in strategies]
        return Tailoring(models)
    if isinstance(given, TailoredModel):
        return Tailoring([given])
    if isinstance(given, str):
        return lambda train: [given]
    if callable(given) and not isinstance(given, type):
        return lambda train: [given(train)]
    cure = "write a function that fits it afresh, or score it as it is with cf.Performance"
    cure = "pass the model before .fit()" if isinstance(given, Results) else cure
    raise CfstatsError(
        f"The procedure {name!r} is a {type(given).__name__}. {by} takes a function of "
        f"the training study, a formula or an unfitted TailoredModel, so {cure}."
    )


def _evaluate_seen(
    given: object, name: str, prepared: Prepared, horizon: float | None, rows: Rows = EVERY_ROW
) -> list[np.ndarray]:
    """`evaluate`, without its refusal to score a model of ours on the rows that trained it."""
    if not isinstance(given, Predicts):
        return evaluate(given, name, prepared, horizon)
    role, sample = f"the prediction {name!r}", prepared.sample
    if (model := given.as_prediction(role)).is_effect:
        raise not_a_prediction(role)
    prepared.settings.check_covariates(model.columns, role, treatment=True)
    prepared.making(model.columns)
    by_arm = not prepared.settings.treatment_columns.isdisjoint(model.columns)
    frames = map(sample.under, range(len(sample.arms))) if by_arm else [sample.frame]
    return [given.predict(frame.iloc[rows], horizon=horizon).to_numpy() for frame in frames]
