"""The weights of a long study's strategies, in every period and at time zero."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..data.removed import Removed, changed
from ..errors import CfstatsError, listing
from ..estimators.grid import Grid
from ..estimators.sustained.columns import SustainedColumns
from ..estimators.sustained.support import Support
from ..estimators.sustained.weights import PathWeights
from ..estimators.weight import target_mass
from ..inference.dual import column_of
from ..nuisance.propensity import Nuisances
from ..sample.accounting import vocabulary_of
from ..sample.long.prepared import LongPrepared
from .weights import Weighting, weights_words
from .wording import Speech


class Tracks:
    """The weights of some strategies. They are found even where an estimate would be refused."""

    def __init__(
        self,
        prepared: LongPrepared,
        strategy: object,
        analysis: str | None,
        target: str | None,
        late_starts: bool = True,
    ) -> None:
        sequential = prepared.settings.layout.sequential and late_starts
        self.prepared = prepared = prepared.every_start if sequential else prepared
        grid = Grid.asked(
            prepared, strategy=strategy, analysis=analysis, estimator="ipw", target=target
        )
        cells = [
            cell for _, (cell,) in grid.cells([[p] for p in grid.policies], prepared.outcomes[-1:])
        ]
        analyses = [cell.analysis for cell in cells]
        self.analysis = max(analyses, key=analyses.count)
        columns = grid.columns(Nuisances.plain(grid.prepared))
        assert isinstance(columns, SustainedColumns)
        self.paths: dict[Hashable, PathWeights] = {}
        for cell in (cell for cell in cells if cell.analysis == self.analysis):
            self.paths[cell.policy.label] = paths = columns.paths(cell)
            try:
                Support(paths, cell).check()
            except CfstatsError as error:
                columns.stack.ledger.warn(str(error))
        self.target, self.ledger = (
            grid.target_of(self.analysis),
            prepared.ledger | columns.stack.ledger,
        )
        self.own = vocabulary_of(prepared)
        self.words = weights_words(prepared, self.analysis, self.target)

    def weighted(self, paths: PathWeights, arriving: bool = False) -> np.ndarray:
        """Each row's weight, with its sampling weight."""
        own = column_of(paths.arriving if arriving else paths.value)
        return own * self.prepared.sample.weights[paths.layers.start]

    def name(self, label: Hashable, speech: Speech) -> str:
        return speech.arm(label) if label in self.own.arms else speech.value("strategy", label)

    def without_rows(self) -> Tracks:
        """What a table or a plot needs of it, once its own figures are found."""
        study = Removed(sample=Removed(arms=self.prepared.sample.arms))
        return changed(self, prepared=study, paths=dict.fromkeys(self.paths), target=Removed())

    def weights(self) -> pd.Series:
        periods, histories = self.prepared.periods, self.prepared.histories
        total, users = np.zeros(len(periods.rows)), np.zeros(len(periods.rows))
        for paths in self.paths.values():
            total[paths.rows] += self.weighted(paths)
            users[paths.rows] += paths.counts
        if users.max() > 1:
            raise CfstatsError(
                f"Some rows follow more than one of {listing(self.paths)}. Ask for the weights of "
                "one strategy at a time."
            )
        self.ledger.announce(self.prepared.ledger)
        positions, index = histories.order[periods.rows], histories.supplied_rows.index
        if self.prepared.settings.layout.sequential:
            order = np.lexsort((periods.rows, periods.start))
            start = pd.Index(histories.period[periods.zero].astype(int), name="start")
            made = pd.DataFrame({"weight": total}, index[positions]).set_index(start, append=True)
            weights = made["weight"].iloc[order]
        else:
            weights = pd.Series(np.bincount(positions, total, len(index)), index, name="weight")
        weights.attrs = {"analysis": self.analysis, "target": self.target.name}
        return weights


def at_time_zero(prepared: LongPrepared, analysis: str | None, target: str | None) -> Weighting:
    """The first period's weights of each arm, stabilized as in `Study.weights`."""
    tracks, sample = Tracks(prepared, None, analysis, target, late_starts=False), prepared.sample
    weights, members = np.zeros(sample.count), {}
    for label, paths in tracks.paths.items():
        arm, first = sample.arms.find(label, "strategy"), paths.layers.span(0)
        mass = column_of(target_mass(paths.nuisances, tracks.target, tracks.analysis))
        starts, own = paths.layers.start[first], tracks.weighted(paths)[first]
        weights[starts] += own * sample.weights[starts[own > 0]].sum() / (mass @ sample.weights)
        members[arm] = sample.among(paths.sources, (arm,))
    words = f"Arms and values are those at time zero. {tracks.words} They are the first period's"
    lost = any((rows & (weights == 0)).any() for rows in members.values())
    words += ", and allow for loss to follow-up in it." if lost else "."
    if prepared.settings.layout.sequential:
        words += " A person counts once for each start."
    parts = weights, mass * sample.weights, members, "weighting", words, prepared.ledger
    return Weighting(prepared, tracks.analysis, tracks.target, *parts)
