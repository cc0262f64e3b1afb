"""One resample's optimism: its own models' score in it, less their score in the study.

Nothing here needs a standard error, so nothing here finds a sandwich.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.random import SeedSequence

from ...errors import CfstatsError
from ...inference.run import BATCH_NUMBERS, MOST_FAILED, Options
from ...nuisance.passes import resampling_strata
from ...parallel import run_tasks
from ...predictions.values import Evaluated, Prediction
from ...study.base import AnyStudy
from ...study.resampled import resampled
from .folds import Folds
from .model import Performance
from .reweighted import Reweighted
from .trainer import NoErrors, Trainer, Values
from .validated import Validated

P = TypeVar("P", bound=Performance)
FOLDS, DRAWS = 10, 2  # of the cross-validation that checks the bootstrap
BATCH = 10  # resamples that go to a worker together


class Scoring(Validated, NoErrors):
    """Scores predictions, which may be out of fold."""

    def values(self, other: Performance) -> np.ndarray:
        """The estimates that have the labels of another model's."""
        return NoErrors.estimate_rows(self.like(other), Options())[0].values

    def like(self, other: Performance) -> Self:
        """This model, with the rows that have the labels of another's."""
        rows = {frozenset(row.labels.items()): row for row in self.rows}
        if lost := [r.labels for r in other.rows if frozenset(r.labels.items()) not in rows]:
            raise CfstatsError(f"No row is left for the estimate {dict(lost[0])}.")
        return self.with_rows([rows[frozenset(row.labels.items())] for row in other.rows])


@dataclass(frozen=True)
class Scorer:
    """The arguments of `Performance`, and whether the predictions were named."""

    arguments: Mapping[str, Any]
    named: bool

    def of(self, kind: type[P], values: Values, study: AnyStudy) -> P:
        given = {
            name: Evaluated({h: list(v) for (n, h), v in values.items() if n == name})
            for name, _ in values
        }
        return kind(given if self.named else next(iter(given.values())), study, **self.arguments)


@dataclass(frozen=True)
class Replicates:
    """The resamples that worked, and why the others failed."""

    optimism: np.ndarray  # (resamples, estimates)
    failures: Counter[str]


class Resampler:
    """Repeats some procedures, whose predictions were `first` and were scored by `model`."""

    def __init__(self, trainer: Trainer, scorer: Scorer, first: Values, model: Performance) -> None:
        self.trainer, self.study = trainer, trainer.study
        self.scorer, self.whole = scorer, scorer.of(Scoring, first, trainer.study)
        self.model, sample = model, trainer.study.prepared.sample
        self.apparent = self._by_variable(self.whole)
        self.slopes = [row.labels["metric"] == "calibration_slope" for row in model.rows]
        self.kept = model.prepared.sample.kept[sample.kept]
        stratum = resampling_strata(sample.completeness or sample, model.grid.target.name == "all")
        self.strata = [np.flatnonzero(stratum == label) for label in np.unique(stratum)]
        self.reweighted = None
        if model.loss_model is None and not model.variables:
            terms = max(len(first), 2)  # each prediction may be gained, and has a line
            self.reweighted = Reweighted.of(self.whole.like(model), self.study.prepared, terms)

    def run(self, seeds: Sequence[SeedSequence], n_jobs: int) -> Replicates:
        batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
        with warnings.catch_warnings():  # workers on threads would leave their filters behind
            parts = run_tasks(
                self._batch,
                batches,
                label=f"Resampling, {BATCH} at a time",
                n_jobs=n_jobs,
                progress=self.trainer.progress,
                prefer="processes",
            )
        failures = Counter(each for part in parts for each in part if isinstance(each, str))
        good = [each for part in parts for each in part if not isinstance(each, str)]
        if failures.total() > MOST_FAILED * len(seeds) or len(good) < 2:
            raise CfstatsError(
                f"{failures.total():,} of {len(seeds):,} resamples failed, and the others cannot "
                "stand for them. Merge rare levels or simplify the model, or use "
                f"cf.cross_validate. The commonest cause: {failures.most_common(1)[0][0]}"
            )
        return Replicates(np.array(good), failures)

    def _batch(self, seeds: Sequence[SeedSequence]) -> list[np.ndarray | str]:
        found, step = [], max(BATCH_NUMBERS // len(self.kept), 1)
        for first in range(0, len(seeds), step):
            counts = np.array([self._draw(seed) for seed in seeds[first : first + step]])
            by_row = self.study.prepared.sample.units.spread(counts)
            for own, known in zip(counts, self.trainer.known(by_row), strict=True):
                found.append(_attempt(partial(self._optimism, own, known)))
        return found

    def _draw(self, seed: SeedSequence) -> np.ndarray:
        """How often each unit is in a resample."""
        generator = np.random.default_rng(seed)
        drawn = np.concatenate([generator.choice(units, len(units)) for units in self.strata])
        return np.bincount(drawn, minlength=len(drawn))

    def _optimism(self, counts: np.ndarray, known: Values) -> np.ndarray:
        drawn = cache(lambda: resampled(self.study, counts))
        values = self._complete(self.trainer.on(lambda: drawn()[0], known))
        scores = self._by_weights(counts, values)
        inside, outside = self._by_study(*drawn(), values) if scores is None else scores
        # A penalty that flattens the predictions multiplies both slopes, perhaps a hundredfold.
        scale = np.fmax(self.apparent, 1) / np.fmax(inside, 1)
        return (inside - outside) * np.where(self.slopes, scale, 1)

    def _by_weights(self, counts: np.ndarray, values: Values) -> np.ndarray | None:
        """The scores in the resample and in the study, from one pass, if weights can give them."""
        low, high = self.model.link.bounds
        if not self.reweighted or any(v.min() <= low or v.max() >= high for v in values.values()):
            return None
        model = cast(Scoring, self.reweighted.model)
        both = model.prepared.sample.units.spread(np.array([counts, np.ones(len(counts))]))
        held = {key: Prediction(key[0], list(v)) for key, v in values.items()}
        found = self.reweighted(both, model.holding(held))
        return found if np.isfinite(found).all() else None

    def _by_study(self, train: AnyStudy, copied: np.ndarray, values: Values) -> np.ndarray:
        """The same from a study of the resample, given the row that each of its own copies."""
        own = self.scorer.of(Scoring, {key: v[:, copied] for key, v in values.items()}, train)

        def in_study(whole: Scoring, like: Performance) -> np.ndarray:
            kept = like.prepared.sample.kept[self.study.prepared.sample.kept]
            held = {key: Prediction(key[0], list(v[:, kept])) for key, v in values.items()}
            return whole.holding(held).values(like)

        return np.array([self._by_variable(own), self._by_variable(self.whole, in_study)])

    def _by_variable(
        self, scoring: Scoring, find: Callable[[Scoring, Performance], np.ndarray] = Scoring.values
    ) -> np.ndarray:
        """A value for each estimate, from the models of each subgroup variable in turn."""
        found = np.empty(len(self.model.rows))
        for (own, _), (like, positions) in zip(scoring.apart(), self.model.apart(), strict=True):
            found[positions] = find(own, like)
        return found

    def _complete(self, values: Values) -> Values:
        """Predictions for just the rows that had them at first."""
        for (name, _), own in values.items():
            if not np.isfinite(own[:, self.kept]).all():
                raise CfstatsError(
                    f"The prediction {name!r} is missing in some of the study's rows."
                )
            own[:, ~self.kept] = np.nan
        return values

    def cross_validated(self, seed: SeedSequence) -> np.ndarray | str:
        """The same estimates by cross-validation, or the reason that there are none."""
        tried = [_attempt(partial(self._out_of_fold, each)) for each in seed.spawn(DRAWS)]
        good = [each for each in tried if not isinstance(each, str)]
        return np.mean(good, axis=0) if good else tried[0]

    def _out_of_fold(self, seed: SeedSequence) -> np.ndarray:
        prepared = self.study.prepared
        folds = Folds.drawn(prepared, min(FOLDS, prepared.sample.units.count), seed)
        values, held = self._complete(self.trainer.out_of_fold(folds)), self.trainer.held
        return self._by_variable(
            self.whole, lambda whole, like: whole.holding(held(whole, folds, values)).values(like)
        )


def _attempt(make: Callable[[], np.ndarray]) -> np.ndarray | str:
    """Some estimates, or why they failed. The user has had the warnings of the study's own fit."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return make()
        except CfstatsError as error:
            return str(error)
        except MemoryError:
            raise
        except Exception as error:  # from the user's function, which worked on the whole study
            return f"{type(error).__name__}: {error}"
