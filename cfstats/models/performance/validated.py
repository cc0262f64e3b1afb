"""The performance of out-of-fold predictions, over repeats and with the variance from training."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import CfstatsError, as_list, check_option
from ...estimators.cells import Cell, Estimand
from ...estimators.columns import Columns
from ...estimators.equations import ESTIMATOR_ALIASES, ESTIMATORS
from ...inference.dual import value_of
from ...inference.linear.matrix import Matrix
from ...inference.links import LOGIT
from ...inference.run import Found, Options
from ...inference.stack import Stack
from ...memo import Memo
from ...nuisance.augment import Gain
from ...predictions.values import Key, Prediction
from ...present.labels import grouped
from ...sample.prepared import Prepared
from ..on_grid import GridModel
from .folds import FoldScore, OutOfFold
from .metrics import Question
from .model import Performance
from .score import Score
from .training import Trained

Held = dict[Key, Prediction]
MOST_KEPT = 50_000  # rows, beyond which one rescoring's columns are freed before the next


def estimators_for(prepared: Prepared, asked: str | Sequence[str] | None) -> Any:
    """Those that can score out-of-fold predictions. In long data, no `remainder` serves om."""
    if not (prepared.settings.is_long and prepared.outcomes[0].binary):
        return asked
    names = ["ipw", "dr"] if asked is None else as_list(asked)
    if "om" in [check_option("estimator", e, ESTIMATORS, ESTIMATOR_ALIASES) for e in names]:
        raise CfstatsError(
            "In a LongStudy the models of om have seen every fold, and would share the errors "
            'of the risks that they score. Cross-validate with estimator="dr" or "ipw".'
        )
    return names


@dataclass(frozen=True)
class Probe:
    """A cross-validation, and how it changes when a second fold leaves training.

    Each of `pairs` is, for one fold and then the other, its rows and their predictions by the
    model that saw neither. `scale` takes the sum over these pairs to the whole term.
    """

    predictions: Held
    pairs: Sequence[Sequence[tuple[np.ndarray, Mapping[Key, np.ndarray]]]]
    scale: float

    def changed(self, rows: np.ndarray, values: Mapping[Key, np.ndarray]) -> Held:
        out = dict(self.predictions)
        for key, own in values.items():
            whole = np.array(out[key].values) + np.zeros((len(own), 1))  # by arm, if either is
            whole[:, rows] = np.where(np.isnan(own), whole[:, rows], own)
            out[key] = replace(out[key], values=list(whole), memo=Memo())
        return out


class Validated(Performance):
    """Scores each draw of the folds as `Performance` does, and takes their mean."""

    draws: Sequence[Held]
    probe: Probe | None
    fixed: Container[str]  # the predictions that nothing trained

    def repeats(self) -> list[Performance]:
        return [self, *map(self.holding, self.draws[1:])]

    def hold(self, predictions: Held) -> None:
        super().hold(predictions)
        by_person = not self.bare.prepared.settings.is_long
        self.remainders = {
            key: self.grid.gaining(each.gains(self.link))
            for key, each in predictions.items()
            if isinstance(each, OutOfFold) and self.link is LOGIT and by_person
        }

    def gains(self, predictions: Iterable[Prediction]) -> list[Gain]:
        """On the logit, the folds' differences are left to each score's `remainder`."""
        prepared, gains = self.bare.prepared, []
        design = prepared.terms(prepared.settings.outcome).matrix
        for each in predictions:
            (gain,) = super().gains([each])
            if not isinstance(each, OutOfFold):
                gains.append(gain)
            elif self.link is not LOGIT:
                gains += [replace(own, name=gain.name) for own in each.gains(self.link)]
            elif any(each.folds.adds_to(design, column) for column in gain.values):
                gains.append(gain)
            else:
                continue
            column = gain.as_treated(prepared.sample)
            design = Matrix(*design.parts, column[None] / max(np.abs(column).max(), 1e-300))
        return gains

    def score(self, columns: Columns, row: Estimand[Question]) -> Score:
        score, (cell,) = super().score(columns, row), row.cells
        if not isinstance(score.prediction, OutOfFold):
            return score
        grid = self.remainders.get((row.what.model, cell.outcome.horizon))
        remainder = grid.design(cell.analysis) if grid and cell.estimator == "om" else None
        return FoldScore(**vars(score), remainder=remainder)

    def estimate_rows(self, options: Options) -> Found:
        first, *rest = self.repeats()
        mean, notes = GridModel.estimate_rows(first, options)
        sizes = mean.sizes
        for count, model in enumerate(rest, 2):
            more, said = GridModel.estimate_rows(model, options)
            mean, notes = mean.blend(1 - 1 / count, more, 1 / count), notes | said
        probed = [_with_residuals(row) for row in self.rows]
        distinct = {(row.cells, row.what): row for row in probed}
        changes = dict(zip(distinct, self._changes(list(distinct.values())), strict=True))
        own = np.array([changes[row.cells, row.what] for row in probed])
        return Trained.of(replace(mean, sizes=sizes), own), notes

    def _changes(self, rows: Sequence[Estimand[Question]]) -> np.ndarray:
        """D_jk and D_kj for each row, with the nuisance models held as they are."""
        if (probe := self.probe) is None:
            return np.array([[[0 if r.what.model in self.fixed else np.nan]] * 2 for r in rows])
        model = self if probe.predictions is self.draws[0] else self.holding(probe.predictions)
        model, columns = model.with_rows(rows), next(model.passes())
        sides = [side for pair in probe.pairs for side in pair]
        values, exact = np.full((1 + len(sides), len(rows)), np.nan), columns.stack
        for batch in _batches(rows):
            for step in range(len(values)):
                model.predictions = probe.changed(*sides[step - 1]) if step else probe.predictions
                for position in (i for i in batch if not step or not np.isnan(values[0, i])):
                    # A change is slight, so it is solved as a resample is, from the first answer.
                    columns.stack = Stack(exact.weights, starts=exact.solutions) if step else exact
                    values[step, position] = model.value(columns, rows[position])
                if model.prepared.sample.count > MOST_KEPT:
                    _free(columns, rows[batch[0]].cells[0])
        # What all the changes share is the cost of training on fewer rows, which is no variance.
        changes = values[1:] - values[1:].mean(axis=0)
        return changes.T.reshape(len(rows), -1, 2).swapaxes(1, 2) * np.sqrt(probe.scale)

    def value(self, columns: Columns, row: Estimand[Question]) -> float:
        """A row's estimate, or NaN where it has none."""
        with contextlib.suppress(CfstatsError), np.errstate(all="ignore"):
            found = float(np.ravel(value_of(self.estimate_row(columns, row)))[0])
            if np.isfinite(found) and not columns.stack.failed.any():
                return found
        return np.nan


def _free(columns: Columns, cell: Cell) -> None:
    """Drop the columns of one rescoring. For a 0/1 outcome, no model has any of them."""
    if not cell.outcome.binary or columns.nuisances.prepared.settings.is_long:
        return columns.forget(propensities=False)
    memo = columns.memo(cell)
    for key in [key for key in memo if isinstance(key, tuple) and key[0] in ("f", "h", "mean")]:
        del memo[key]


def _with_residuals(row: Estimand[Question]) -> Estimand[Question]:
    """The row by an estimator that sees each fold's own outcomes when its nuisances are held."""
    (cell,) = row.cells
    return replace(row, cells=(replace(cell, estimator="dr"),)) if cell.estimator == "om" else row


def _batches(rows: Sequence[Estimand[Question]]) -> Iterator[list[int]]:
    """The positions of rows that share their nuisance models, cell by cell."""
    cells = grouped(range(len(rows)), lambda position: rows[position].cells[0])
    for alike in grouped(cells, lambda cell: (cell.outcome, cell.analysis)).values():
        yield [position for cell in alike for position in cells[cell]]
