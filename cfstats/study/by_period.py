"""The diagnostics of a long study: followers, weights and balance in each period."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import plotting
from ..data.describe import moments, standardized_difference
from ..errors import CfstatsError, check_option
from ..estimators.sustained.support import ENOUGH, effective_followers
from ..estimators.sustained.weights import PathWeights
from ..inference.dual import column_of
from ..present.notes import Notes
from ..sentences import capital
from ..tables import Row, Spanner, Summarized, Table, numbers
from ..tables.names import LabelMap
from .covariates import NO_COVARIATES, shown_columns
from .tracks import Tracks
from .wording import Speech

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COUNTS = {
    "at_risk": "At risk",
    "following": "Following",
    "departed": "Departed",
    "lost": "Lost",
    "events": "Events",
    "competing": "Competing\nevents",
}


class PeriodOverlap(Summarized):
    """Who follows each strategy in each period, and how evenly their weight is spread.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.LongStudy(cf.datasets.sustained(), "Event(event) ~ age", "treated ~ marker",
    ...                      unit="id", time="period", cause=1, horizon=3)
    >>> study.overlap().summary_frame()["period"].tolist()
    [0, 1, 2, 0, 1, 2]
    """

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks
        parts = [self._of(label, paths) for label, paths in tracks.paths.items()]
        frame = pd.concat(parts, ignore_index=True)
        idle = [] if frame["competing"].any() else ["competing"]
        idle += [] if tracks.prepared.settings.outcome.is_event else ["events"]
        self._frame = frame.drop(columns=idle)

    def remove_data(self) -> None:
        """Remove the rows, as `Results.remove_data` does."""
        _ = self._spreads
        self._tracks = self._tracks.without_rows()

    @cached_property
    def _spreads(self) -> dict[Hashable, np.ndarray]:
        """The median, 5th and 95th percentiles of the weights, in each period with a follower."""
        found = {}
        for label, paths in self._tracks.paths.items():
            w, periods = self._tracks.weighted(paths), self._followed(label)["period"]
            own = (w[span][w[span] > 0] for span in map(paths.layers.span, periods))
            found[label] = np.transpose([np.quantile(v, [0.5, 0.05, 0.95]) for v in own])
        return found

    def _followed(self, label: Hashable) -> pd.DataFrame:
        return self._frame[self._frame["strategy"] == label].query("following > 0")

    def _of(self, label: Hashable, paths: PathWeights) -> pd.DataFrame:
        periods, period, kept = paths.periods, paths.layers.period, paths.followers.kept > 0
        histories, rows = periods.histories, periods.rows[paths.rows]
        free, y = periods.free[paths.rows], periods.y[paths.rows]
        leaves = free & (histories.last[rows] == rows) & (period < periods.horizon - 1)
        leaves &= histories.period[rows] < paths.prepared.last_period
        ended = paths.counts & ~free
        masks = [kept | True, paths.counts, ~kept, kept & (~paths.counts | leaves)]
        masks += [ended & (y == 1), ended & (y == 0)]
        counts = (np.bincount(period[mask], minlength=periods.horizon) for mask in masks)
        w, spans = self._tracks.weighted(paths), map(paths.layers.span, range(periods.horizon))
        return pd.DataFrame(
            {"strategy": label, "period": range(periods.horizon)}
            | dict(zip(COUNTS, counts, strict=True))
            | {
                "effective_size": effective_followers(paths, column_of(paths.value)),
                "largest_weight": [w[span].max(initial=0) for span in spans],
            }
        )

    def summary_frame(self) -> pd.DataFrame:
        """A row for each strategy and period, which is counted from 0 at time zero.

        `at_risk` have followed the strategy until then. Of those, `departed` leave it in this
        period, and `following` keep to it and are seen. `lost` are lost during or after the period,
        while keeping to it. `effective_size` is Kish's, in people.
        """
        return self._frame.copy()

    def summary(
        self, *, labels: LabelMap | None = None, title: str | None = None, notes: Notes = True
    ) -> Table:
        """A table with a section for each strategy. Arguments are as in `Results.summary`."""
        speech = Speech(self._tracks.own, labels)
        rows, tracks, counts = [], self._tracks, [c for c in COUNTS if c in self._frame]
        for label, part in self._frame.groupby("strategy", sort=False):
            rows.append(Row([tracks.name(label, speech)], heading=True))
            for _, *figures, largest in part.itertuples(index=False):
                cells = [*(numbers.number(x, 0) for x in figures), numbers.number(largest, 1)]
                rows.append(Row(cells, indent=1))
        key = (
            "At risk: have followed the strategy until then. Following: keep to it, and are seen. "
            "Lost: during or after the period. Effective followers: the square of the sum of the "
            "weights, divided by the sum of their squares. Time zero begins period 0."
        )
        return Table(
            [
                capital(speech.prose.unit or "period"),
                *map(COUNTS.__getitem__, counts),
                "Effective\nfollowers",
                "Largest\nweight",
            ],
            rows,
            title=title or "Followers of each strategy",
            preamble=[speech.tell(tracks.words)],
            notes=speech.footnotes(notes, [key], tracks.ledger),
        )

    def plot(
        self, ax: Axes | None = None, *, of: str = "followers", labels: LabelMap | None = None
    ) -> Axes:
        """The followers in each period, counted and effective, or the spread of their weights.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        of : {"followers", "weights"}
        labels : dict, optional
            As in `Results.summary`.
        """
        of, tracks, ax = (
            check_option("of", of, ("followers", "weights")),
            self._tracks,
            plotting.axes(ax),
        )
        speech = Speech(tracks.own, labels)
        for series, label in enumerate(tracks.paths):
            part = self._followed(label)
            x, name = part["period"].to_numpy(), tracks.name(label, speech)
            if of == "followers":
                plotting.curve(ax, series, x, part["effective_size"], None, name)
                ax.plot(x, part["following"], linestyle="", **plotting.point_style(series))
                continue
            middle, *band = self._spreads[label]
            plotting.curve(ax, series, x, middle, band, name)
            ax.plot(x, part["largest_weight"], linestyle="", **plotting.point_style(series))
        if of == "followers":
            ax.axhline(ENOUGH, linestyle="--", **plotting.GUIDE)
        plotting.log_axis(ax, "y")
        words = {
            "followers": "Followers (points), and their\neffective number (lines)",
            "weights": "Weight: median, 5th to 95th\npercentile, and largest",
        }
        return _finish(ax, speech, words[of])


class PeriodBalance(Summarized):
    """In each period, a strategy's followers against all who had followed it until then.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.LongStudy(cf.datasets.sustained(), "Event(event) ~ age", "treated ~ marker",
    ...                      unit="id", time="period", cause=1, horizon=3)
    >>> study.balance().summary_frame()["term"].unique().tolist()
    ['marker', 'age']
    """

    def __init__(self, tracks: Tracks) -> None:
        self._tracks, prepared = tracks, tracks.prepared
        settings, columns = prepared.settings, dict[str, np.ndarray]()
        for formula in ({"treatment": settings.treatment} | settings.formulas).values():
            if formula is not settings.trial:
                terms = prepared.terms_on(prepared.periods, formula, typed=False)
                own = {
                    c
                    for c in formula.columns
                    if c == settings.layout.time
                    or settings.names_followup([c])
                    or settings.is_previous_treatment(c)
                }
                shown = shown_columns(terms, own | settings.treated_columns(formula))
                columns |= {name: column.values for name, column in shown}
        if not columns:
            raise CfstatsError(NO_COVARIATES)
        parts = (part for label in tracks.paths for part in self._of(label, columns))
        self._frame = pd.concat(parts, ignore_index=True)

    def remove_data(self) -> None:
        """Remove the rows, as `Results.remove_data` does."""
        self._tracks = self._tracks.without_rows()

    def _of(self, label: Hashable, columns: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
        tracks, paths = self._tracks, self._tracks.paths[label]
        x = np.transpose([column[paths.rows] for column in columns.values()])
        binary = ((x == 0) | (x == 1)).all(axis=0)
        arriving, kept = tracks.weighted(paths, arriving=True), tracks.weighted(paths)
        for period in range(paths.periods.horizon):
            if not paths.counts[rows := paths.layers.span(period)].any():
                continue
            mean, variance = moments(x[rows], arriving[rows])
            variance = np.where(binary, mean * (1 - mean), variance)
            part: dict[str, object] = {"strategy": label, "period": period, "term": list(columns)}
            for when, w in (("before", arriving[rows] * paths.counts[rows]), ("after", kept[rows])):
                part[when] = standardized_difference(
                    w @ x[rows] / w.sum() - mean, variance, variance
                )
            yield pd.DataFrame(part)

    def summary_frame(self) -> pd.DataFrame:
        """A row for each strategy, period and term.

        `before` and `after` are standardized differences, without and with that period's weight.
        """
        return self._frame.copy()

    def summary(
        self,
        *,
        digits: int = 2,
        labels: LabelMap | None = None,
        title: str | None = None,
        notes: Notes = True,
    ) -> Table:
        """Each term's largest difference in any period. Arguments are as in `Results.summary`."""
        rows, tracks, speech = [], self._tracks, Speech(self._tracks.own, labels)
        for label, part in self._frame.groupby("strategy", sort=False):
            rows.append(Row([tracks.name(label, speech)], heading=True))
            for term, own in part.groupby("term", sort=False):
                cells = [speech.term(str(term))]
                for when in ("before", "after"):
                    worst = own.iloc[int(np.nan_to_num(own[when].abs()).argmax())]
                    cells += [numbers.number(worst[when], digits), str(worst["period"])]
                rows.append(Row(cells, indent=1))
        key = (
            "Each period compares those who keep to the strategy with all who had until then, "
            "over the standard deviation of the latter. Before: with the weights of the earlier "
            "periods alone."
        )
        return Table(
            ["Characteristic", *["Largest", f"In {speech.prose.unit or 'period'}"] * 2],
            rows,
            title=title or "Standardized differences before and after weighting",
            spanners=[Spanner("Before", 1, 3), Spanner("After", 3, 5)],
            preamble=[speech.tell(tracks.words)],
            notes=speech.footnotes(notes, [key], tracks.ledger),
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        term: str | None = None,
        threshold: float | None = 0.1,
        labels: LabelMap | None = None,
    ) -> Axes:
        """The imbalance in each period, before (open points) and after weighting.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        term : str, optional
            A term of `summary_frame`. By default, the largest absolute difference of any.
        threshold : float or None, default 0.1
            Where to draw dashed lines.
        labels : dict, optional
            As in `Results.summary`.
        """
        frame, speech, ax = self._frame, Speech(self._tracks.own, labels), plotting.axes(ax)
        if term is None:
            frame = frame.assign(before=frame["before"].abs(), after=frame["after"].abs())
        else:
            frame = frame[frame["term"] == check_option("term", term, frame["term"].unique())]
        for series, (label, part) in enumerate(frame.groupby("strategy", sort=False)):
            worst, name = (
                part.groupby("period")[["before", "after"]].max(),
                self._tracks.name(label, speech),
            )
            look = plotting.point_style(series)
            ax.plot(worst["after"], label=plotting.literal(f"{name}, after"), linewidth=1.3, **look)
            look |= {"linestyle": ":", "linewidth": 0.8, "markerfacecolor": "white"}
            ax.plot(worst["before"], label=plotting.literal(f"{name}, before"), **look)
        ax.axhline(0, **plotting.GUIDE)
        for side in () if threshold is None else (1,) if term is None else (-1, 1):
            ax.axhline(side * (threshold or 0), linestyle="--", **plotting.GUIDE)
        what = "Largest absolute\nstandardized difference"
        return _finish(
            ax, speech, what if term is None else f"Standardized difference:\n{speech.term(term)}"
        )


def _finish(ax: Axes, speech: Speech, ylabel: str) -> Axes:
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return plotting.finish(ax, speech.time, ylabel, **plotting.BELOW)
