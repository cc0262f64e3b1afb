"""Checks that enough people follow a sustained strategy, in every period up to the horizon."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from ... import marks
from ...errors import CfstatsError, plural, series
from ...inference.dual import column_of
from ...inference.linear.matrix import pick
from ...ledger import Note
from ...sample.effective import heaviest_half, kish_size
from ...sample.long.regime import Regime
from ...sample.sample import SOURCE_NAMES
from ...sample.targets import in_analysis
from ..cells import Cell
from ..equations import ESTIMATORS
from ..positivity import MOST_REMOTE
from ..survival import THIN
from .weights import PathWeights

ENOUGH, TOO_FEW = 20, 10  # effective followers: below these, a warning and no interval
HEAVY_EVENTS = 2  # expected in the rows that hold half of the squared weight
ROBUST = ("om", "dr")  # whose intervals hold with fewer
SEE = "study.overlap()"


def effective_followers(weights: PathWeights, w: np.ndarray) -> np.ndarray:
    """Kish's number of people in each period, given a weight for each row."""
    layers, sample = weights.layers, weights.prepared.sample
    w = w * sample.weights[layers.start]
    spans = map(layers.span, range(weights.periods.horizon))
    if not weights.prepared.settings.layout.sequential:
        return np.array([kish_size(w[rows]) for rows in spans])
    person = sample.person[layers.start]
    return np.array([kish_size(np.bincount(person[rows], w[rows])) for rows in spans])


def _key(cell: Cell) -> Hashable:
    return "followers", cell.analysis, cell.target, cell.group, bool(cell.uses)


def followers_of(cell: Cell) -> np.ndarray:
    """The effective followers in each period up to a cell's horizon, once it has been checked."""
    assert isinstance(cell.policy, Regime)
    return cell.policy.memo[_key(cell)][: int(cell.outcome.horizon or 0)]


def has_interval(cell: Cell) -> bool:
    if not isinstance(cell.policy, Regime) or cell.estimator in ROBUST:
        return True
    return bool(followers_of(cell).min() >= TOO_FEW)


class Support:
    """The checks of one cell, on the data as observed."""

    def __init__(self, weights: PathWeights, cell: Cell) -> None:
        self.weights, self.cell, self.regime = weights, cell, weights.regime
        self.horizon, self.ledger = int(cell.outcome.horizon or 0), weights.stack.ledger
        sample, self.group = (
            weights.prepared.sample,
            pick(cell.group.indicator, weights.layers.start),
        )
        label = self.regime.label
        name = marks.strategy(label, f'"{label}"')
        name = marks.level(sample.arms.name, label) if label in sample.arms.levels else name
        where = in_analysis(sample, cell.analysis)
        self.strategy = f"the strategy {name}{cell.group.words}{where}"

    @cached_property
    def asked(self) -> np.ndarray:
        return (self.weights.layers.period < self.horizon) & (self.group > 0)

    def check(self) -> None:
        self.check_changes()
        self._check_followed()
        if "weights" in self.cell.uses:
            self.check_chances()
        if self.cell.uses != ("outcome",):
            self.check_sizes()

    def _warn(self, text: str, *topic: str) -> None:
        topic = (*topic, self.strategy)
        self.ledger.add(Note(text, warning=True, analysis=self.cell.analysis, see=SEE, topic=topic))

    def _required(self, arm: int) -> np.ndarray:
        """The positions of the rows in which the strategy asks for an arm."""
        rows = self.weights.rows
        given = pick(self.regime.given[arm], rows)
        return np.flatnonzero(self.asked & (given > 0) & ~self.regime.alone[rows])

    def check_changes(self) -> None:
        """Refuse a strategy that needs people to make a change that nobody makes."""
        weights, periods = self.weights, self.weights.periods
        histories, arms, width = periods.histories, periods.arms, len(periods.arms)

        def changes() -> np.ndarray:
            rows = np.flatnonzero(
                (histories.place > 0) & np.isin(histories.source, weights.sources)
            )
            pairs = histories.arm[rows - 1].astype(np.intp) * width + histories.arm[rows]
            return np.bincount(pairs, minlength=width**2).reshape(width, width)

        made = weights.prepared.remember(("changes", weights.sources), changes)
        for arm in self.regime.given if not made.all() else ():
            rows = periods.rows[weights.rows[self._required(arm)]]
            rows = rows[histories.place[rows] > 0]
            if len(rows := rows[made[histories.arm[rows - 1], arm] == 0]):
                before = arms.label(histories.arm[rows[0] - 1])
                raise CfstatsError(
                    f"Nobody in the data has {arms.label(arm)} a period after {before}, and "
                    f"{self.strategy} needs that of {histories.whom(rows)}. Let the rule read "
                    f"lag({arms.name}), excuse them with unless= or grace=, or leave out those "
                    "who are treated before time zero with eligible=."
                )

    def _check_followed(self) -> None:
        weights = self.weights
        counts = np.bincount(weights.layers.period, weights.counts & self.asked, self.horizon)
        if (counts := counts[: self.horizon]).all():
            return
        period = int(counts.argmin())
        text = f"Nobody is seen to follow {self.strategy} through period {period} from time zero"
        works = f"The last horizon with a follower is {period}." if period else "Choose another."
        if self.cell.uses != ("outcome",):
            raise CfstatsError(f"{text}, so {self.cell.estimator} has no estimate. {works}")
        self._warn(f"{text}, so om rests on its models alone. {works}", "nobody")

    def check_chances(self) -> None:
        """Weights cannot stand for people who have no chance of following, or of remaining."""
        weights, periods = self.weights, self.weights.periods
        place, kept = periods.place[weights.rows], weights.followers.kept > 0
        for arm in self.regime.given:
            if len(rows := self._required(arm)):
                fitted = [c.treatment() for c in weights.chances.values()]
                never = np.all([model.impossible(place[rows], arm) for model in fitted], axis=0)
                self._judge(
                    rows[never], periods.arms.said(arm), fitted[0].design.words, "treatment"
                )
        onward = periods.free[weights.rows] & (weights.layers.period < self.horizon - 1)
        for kind, exposed in (("seen", periods.asked[weights.rows]), ("stays", onward)):
            models = {s: model for s, c in weights.chances.items() if (model := c.loss(kind))}
            rows = np.flatnonzero(self.asked & kept & exposed)
            each = {s: model.impossible(place[rows], 1) for s, model in models.items()}
            never = np.all([*each.values()], axis=0) & (len(models) == len(weights.chances))
            for source in each if kind == "seen" else ():
                own = periods.source[weights.rows[rows]] == source
                never |= each[source] & own & (weights.layers.period[rows] == 0)
            if models:
                terms = next(iter(models.values())).design.words
                self._judge(rows[never], "remaining in follow-up", terms, "observed")
        self._check_sources()

    def _judge(self, rows: np.ndarray, of: str, terms: str, role: str) -> None:
        if not len(rows):
            return
        weights, period = self.weights, self.weights.layers.period
        share = np.sum(1 / np.bincount(period, self.asked)[period[rows]])
        text = (
            f"By the model on {terms}, {weights.periods.whom(weights.rows[rows])} had no chance of "
            f"{of}, which {self.strategy} needs"
        )
        if share > MOST_REMOTE:
            excuse = ", or excuse such rows with unless=" if role == "treatment" else ""
            raise CfstatsError(
                f"{text}, so no weight can stand for them. Leave such people out with eligible=, "
                f"merge or drop the term in {role}={excuse}. The last horizon that is not affected "
                f"is {period[rows].min()}."
            )
        self._warn(f"{text}. They are under {MOST_REMOTE:.0%} of its followers.", "no chance", of)

    def _check_sources(self) -> None:
        weights, sample = self.weights, self.weights.prepared.sample
        if len(weights.sources) > 1 or weights.sources == weights.target.sources:
            return
        never, (source,) = weights.nuisances.trial().never, weights.sources
        if never and (rows := never[source] & sample.among(weights.target.sources)).any():
            raise CfstatsError(
                f"In the target, {sample.histories.whom(sample.rows[rows])} had no chance of being "
                f"in {SOURCE_NAMES[source]}, so nobody there stands for them. Leave such people "
                "out with eligible=, or merge or drop the term in trial=."
            )

    def least_variance(self) -> float:
        """Of the log survival, if the heaviest rows expect too few events to show their own.

        It is half of Greenwood's, with the effective followers and their unweighted hazards. The
        whole would be too much where the heavy rows are at less risk than the others.
        """
        weights, rows = self.weights, np.flatnonzero(self.asked & self.weights.counts)
        period, y = weights.layers.period[rows], weights.periods.y[weights.rows[rows]]
        sampling = weights.prepared.sample.weights[weights.layers.start[rows]]
        squares = np.square(column_of(weights.value)[rows] * sampling)
        hazard = np.bincount(period, y, self.horizon) / (
            np.bincount(period, None, self.horizon) + 1
        )
        if hazard[period[heaviest_half(squares)]].sum() >= HEAVY_EVENTS:
            return 0.0
        return float(np.sum(hazard / (1 - hazard) / np.maximum(followers_of(self.cell), 1))) / 2

    def check_sizes(self) -> None:
        """Warn of few effective followers, and keep their numbers for `has_interval`."""
        cell = self.cell
        sizes = self.regime.memo(
            _key(cell),
            lambda: effective_followers(self.weights, column_of(self.weights.value) * self.group),
        )[: self.horizon]

        def until(least: int) -> tuple[int, str]:
            period = int(np.argmax(sizes < least))
            return (
                period,
                f"the last horizon with {least} is {period}" if period else "at any horizon",
            )

        if sizes.min() < ENOUGH:
            period, last = until(ENOUGH)
            self._warn(
                f"In period {period} from time zero, the followers of {self.strategy} count as "
                f"only {plural(int(sizes[period]), 'person', 'people')}, so weighted estimates are "
                f"rough{': ' if period else ' '}{last}.",
                THIN,
                "rough",
            )
        if not has_interval(cell):
            period = int(np.argmax(sizes < TOO_FEW))
            which = series(
                name for name in ESTIMATORS if name not in ROBUST and ESTIMATORS[name].uses
            )
            last = (
                f"The last horizon that has one is {period}." if period else "No horizon has one."
            )
            self._warn(
                f"With under {TOO_FEW} effective followers of {self.strategy}, "
                f"{which + ' give' if cell.uses else 'the unadjusted estimate has'} no interval. "
                f"{last}",
                THIN,
                f"no interval {bool(cell.uses)}",
            )
