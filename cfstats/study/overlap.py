"""How far the groups' propensities overlap, and how evenly the weight is spread."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import plotting
from ..data.removed import Removed, changed
from ..errors import check_count, check_option
from ..present.notes import Notes
from ..sample.accounting import vocabulary_of
from ..sample.effective import kish_size
from ..sample.sample import COHORT
from ..sentences import capital
from ..tables import Row, Spanner, Summarized, Table, numbers
from ..tables.names import LabelMap
from .weights import Propensity, Weighting
from .wording import ESS, Speech

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BINS = 30
# A group's label, and its shares in each bin as observed and, if it has any, after weighting.
Bars = tuple[str, np.ndarray, np.ndarray | None]


class Overlap(Summarized):
    """Propensity ranges, effective sample sizes and the largest weights.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> study.overlap().summary_frame()["group"].tolist()
    ['surgery = 1', 'surgery = 0']
    """

    def __init__(self, weighting: Weighting, propensities: Sequence[Propensity]) -> None:
        self.analysis, self.target = weighting.analysis, weighting.target.name
        self._weighting, self._propensities = weighting, {p.model: p for p in propensities}
        self._own = vocabulary_of(weighting.prepared)
        self._drawn: dict[tuple[str, int], tuple[np.ndarray, list[Bars]]] = {}

    def remove_data(self) -> None:
        """Remove the rows, as `Results.remove_data` does. The plots keep their default bins."""
        weighting, scores, gone = self._weighting, self._propensities, Removed()
        _ = self._frame, self._default, [self._bars(of, BINS) for of in (*scores, "weights")]
        study = Removed(sample=Removed(arms=weighting.prepared.sample.arms))
        kept = Removed(
            prepared=study, words=weighting.words, how=weighting.how, ledger=weighting.ledger
        )
        empty = {model: changed(score, values=gone, groups=gone) for model, score in scores.items()}
        vars(self).update(_weighting=kept, _propensities=empty)

    def summary_frame(self) -> pd.DataFrame:
        """One row for each fitted probability and group of rows.

        `lowest`, `median` and `highest` describe the probability. `outside` counts the rows
        beyond its range in every other group. `effective_size` is Kish's, and `largest_share` is
        the largest weight's share of the group's total.
        """
        return self._frame.copy()

    @cached_property
    def _frame(self) -> pd.DataFrame:
        weighting, records = self._weighting, []
        for model, score in self._propensities.items():
            values = {group: score.values[rows] for group, rows in score.groups.items()}
            for group, rows in score.groups.items():
                p, shares = values[group], weighting.shares(rows)
                others = np.concatenate([v for g, v in values.items() if g != group] or [p])
                outside = (p < others.min() - 1e-9) | (p > others.max() + 1e-9)
                spread = [kish_size(shares), weighting.weights[rows].max(), shares.max()]
                records.append(
                    [model, group, len(p), *np.quantile(p, [0, 0.5, 1]), int(outside.sum())]
                    + (spread if shares.any() else [np.nan] * 3)
                )
        columns = ["model", "group", "rows", "lowest", "median", "highest", "outside"]
        return pd.DataFrame(
            records, columns=[*columns, "effective_size", "largest_weight", "largest_share"]
        )

    def largest(self, count: int = 5) -> pd.Series:
        """The largest weights, on the data's index."""
        weighting = self._weighting
        weights = weighting.prepared.sample.to_series(weighting.weights, "weight")
        return weights.iloc[np.argsort(-weighting.weights)[: check_count("count", count)]]

    def summary(
        self,
        *,
        digits: int = 3,
        labels: LabelMap | None = None,
        title: str | None = None,
        notes: Notes = True,
    ) -> Table:
        """A table with a section for each probability. Arguments are as in `Results.summary`."""
        speech = Speech(self._own, labels)
        rows, weighting, words = [], self._weighting, self._renamed(speech)
        for model, part in self.summary_frame().groupby("model", sort=False):
            heading = self._propensities[str(model)].words
            rows.append(Row([words.get(heading, heading)], heading=True))
            for _, group, *figures, share in part.itertuples(index=False):
                places = (0, digits, digits, digits, 0, 0, 2)
                cells = [numbers.number(x, d) for x, d in zip(figures, places, strict=True)]
                cells.append(numbers.DASH if np.isnan(share) else f"{share:.1%}")
                rows.append(Row([words.get(group, group), *cells], indent=1))
        columns = ["Group", capital(speech.people), "Lowest", "Median", "Highest", "Outside"]
        key = (
            f"Outside: {speech.people} beyond the range of the other groups. {ESS} Share: of "
            "the group's total weight."
        )
        return Table(
            [*columns, "ESS", "Value", "Share"],
            rows,
            title=title or "Overlap of the groups",
            spanners=[Spanner("Probability", 2, 6), Spanner("Largest weight", 7, 9)],
            preamble=[speech.tell(weighting.words, paper=notes is not True)],
            notes=speech.footnotes(notes, [key], weighting.ledger),
        )

    def _renamed(self, speech: Speech) -> dict[str, str]:
        """The user's words for each arm, and for its probability."""
        arms, words = self._weighting.prepared.sample.arms, {}
        for arm, level in enumerate(arms.levels):
            words[arms.label(arm)], own = speech.arm(level), speech.arm_label(level)
            of = f"being in the {speech.names.inline(own)} group" if own else speech.arm(level)
            words[f"Probability of {arms.label(arm)}"] = f"Probability of {of}"
        return words

    @cached_property
    def _default(self) -> str:
        """The probability that the weights mostly come from."""
        weighting, scores = self._weighting, self._propensities
        one_arm = np.count_nonzero(weighting.prepared.sample.counts[COHORT]) < 2
        if weighting.target.is_published:
            return "weights"
        if "trial" in scores and (self.analysis == "transport" or one_arm):
            return "trial"
        return next(iter(scores))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        of: str | None = None,
        bins: int = BINS,
        labels: LabelMap | None = None,
    ) -> Axes:
        """Mirrored histograms: shaded as observed, and outlined after weighting or matching.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        of : str, optional
            A `model` of `summary_frame`, or ``"weights"``. By default it is the treatment
            model, or the trial model where that is what the weights come from.
        bins : int, default 30
        labels : dict, optional
            As in `Results.summary`.
        """
        from matplotlib.ticker import FuncFormatter

        scores = self._propensities
        of = check_option("of", self._default if of is None else of, [*scores, "weights"])
        edges, sides = self._bars(of, check_count("bins", bins))
        ax, words = plotting.axes(ax), self._renamed(Speech(self._own, labels))
        for series, (label, before, after) in enumerate(sides):
            sign, name = 100 * (1 - 2 * series), plotting.literal(words.get(label, label))
            look: dict[str, Any] = {"color": plotting.colour(series), "alpha": 0.45}
            ax.stairs(sign * before, edges, fill=True, label=name, **look)
            if after is not None:
                ax.stairs(sign * after, edges, color="black", linewidth=0.8)
        if of != "weights":
            ax.plot([], [], color="black", linewidth=0.8, label=f"After {self._weighting.how}")
        ax.axhline(0, **plotting.GUIDE)
        ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{abs(y):g}"))
        xlabel = scores[of].words if of in scores else "Weight"
        xlabel = words.get(xlabel, xlabel)
        return plotting.finish(ax, xlabel, "Share of the group (%)", **plotting.BELOW)

    def _bars(self, of: str, bins: int) -> tuple[np.ndarray, list[Bars]]:
        """The edges of the bins, and the bars above and below the axis."""
        if (of, bins) in self._drawn:
            return self._drawn[of, bins]
        weighting, scores = self._weighting, self._propensities
        usable, arms = weighting.weights > 0, next(iter(scores.values())).groups
        weighted = {group: rows & usable for group, rows in arms.items()}
        score = scores.get(of) or Propensity(of, "Weight", weighting.weights, weighted)
        (label, top), *rest = score.groups.items()
        sides = [(label, top)]
        if rest:
            below = np.any([rows for _, rows in rest], axis=0)
            sides.append((rest[0][0] if len(rest) == 1 else "Other arms", below))
        shown = np.concatenate([score.values[rows] for _, rows in sides])
        edges, bars = np.histogram_bin_edges(np.round(shown, 9), bins), list[Bars]()
        edges[[0, -1]] += (-1e-9, 1e-9)
        for label, rows in sides:
            base, shares = weighting.prepared.sample.weights[rows], weighting.shares(rows)
            x = score.values[rows]
            before, after = (
                np.histogram(x, edges, weights=w)[0] for w in (base / base.sum(), shares)
            )
            bars.append((label, before, after if of != "weights" and shares.any() else None))
        return self._drawn.setdefault((of, bins), (edges, bars))
