"""What a difference-in-differences fit gives: aggregations, bands, a test and a plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ... import plotting
from ...data.removed import Removed, refuse_removed
from ...errors import CfstatsError, check_fraction, check_keywords, check_option
from ...inference.intervals import DIFFERENCE, critical_value, simultaneous_value, two_sided
from ...inference.run import Options
from ...parallel import seed_sequence
from ...results.derived import Annotated
from ...results.hypotheses import JointTest, wald_statistic
from ...results.removal import Settled
from ...tables import Names
from .aggregate import aggregate
from .borrowed import Borrowed
from .pretrends import CAVEAT, MANY, NULL, WALD, hotelling_test, permutation_test
from .uncertainty import estimate, placebo_pvalue

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import DiD

AVERAGED = {
    "simple": "The overall effect averages every treated cohort and period, by cohort size.",
    "group": "Each row is a cohort's mean over its treated periods. The overall effect averages "
    "the cohorts by size.",
    "dynamic": "Each row averages the cohorts, by size, at one time since first treatment; those "
    "before 0 are placebo effects. The overall effect is the mean of the rows from 0.",
    "calendar": "Each row averages, by size, the cohorts treated by one period. The overall "
    "effect is the mean of the rows.",
}
NO_VARIATION = (
    "An estimate with no interval rests on outcomes that do not vary within its cohort or its "
    "controls, as when neither has an event. The data cannot show its error, so it is not known "
    "to be exact."
)
TITLES = {
    "simple": "overall effect",
    "group": "effects by cohort",
    "dynamic": "effects by time since treatment",
    "calendar": "effects by period",
}


class DiDResults(Annotated):
    """Effects on the treated, for each cohort and period or averaged over them.

    Attributes
    ----------
    dropped : DataFrame
        Each unit that was left out, and why. For cross-sections, each row's position.
    permutation_pvalue : float or None
        When only one cluster or unit is treated, the rank of the average effect among those from
        treating each in turn. Unlike the table's p-value, it needs them all to vary alike.

    Examples
    --------
    >>> import cfstats as cf, pandas as pd
    >>> data = pd.DataFrame({"id": [*range(24)] * 2, "year": [1] * 24 + [2] * 24})
    >>> data["first"] = 2 * (data.id < 12)
    >>> data["y"] = data.year * (data.id % 3) + 5 * (data.year == data["first"])
    >>> results = cf.DiD("y ~ 1", data, unit="id", time="year", first_treated="first").fit()
    >>> results.aggregate("dynamic").params.round(6).to_dict()
    {'overall': 5.0, '0': 5.0}
    """

    model: DiD

    _kind: str | None = None  # of aggregation

    @cached_property
    def _levels(self) -> dict[tuple[float, int | None], float]:
        """The pointwise level of each band that was drawn from the units' own series."""
        return {}

    def findings(self, alpha: float) -> list[str]:
        return [NO_VARIATION] if (self.estimates.errors == 0).any() else []

    @cached_property
    def permutation_pvalue(self) -> float | None:
        return placebo_pvalue(self.model.panel, self.model.plan is None, self.model.options)

    @property
    def dropped(self) -> pd.DataFrame:
        return self.model.panel.dropped.copy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each estimate. Before aggregation, `group` and `time` say which cell."""
        frame = super().summary_frame(alpha)
        for position, (name, values) in enumerate(self._places.items(), 1):
            frame.insert(position, name, values)
        return frame

    @cached_property
    def _places(self) -> dict[str, list[Any]]:
        panel, plan = self.model.panel, self.model.plan
        if plan is None or self._kind is not None:
            return {}
        return {
            "group": [panel.cohorts[cohort].label for cohort, _ in plan.cells],
            "time": [panel.timeline.labels[period] for _, period in plan.cells],
        }

    @cached_property
    def _event_study(self) -> DiDResults | None:
        """What `plot` draws in place of an effect for each cohort and period."""
        return self.aggregate("dynamic") if self._places else None

    def _outlive_rows(self) -> dict[str, object]:
        model, timeline = self.model, self.model.panel.timeline
        _ = self.confidence_band(), self.permutation_pvalue, self._event_study  # each is cached
        clock = Removed(time=timeline.time, numeric=timeline.numeric)
        panel = Removed(rounding=model.panel.rounding, timeline=clock)
        return {"panel": panel, "formula": Removed(left=model.formula.left)}

    def _cells(self, what: str) -> list[tuple[int, int]]:
        if self.model.plan is None:
            raise CfstatsError(
                f'{what} needs an effect for each cohort and period, and estimator="twfe" has '
                'one effect. Use estimator="dr".'
            )
        return self.model.plan.cells

    def aggregate(self, kind: str = "simple") -> DiDResults:
        """Average the effects of the cohorts and periods.

        Parameters
        ----------
        kind : {"simple", "group", "dynamic", "calendar"}
            One overall effect; or also a row for each cohort, for each time since first
            treatment (an event study), or for each period.

        Returns
        -------
        DiDResults
            The row whose term is "overall" is the summary effect.
        """
        kind = check_option("kind", kind, TITLES)
        if kind == "simple" and self.model.plan is None:
            return self
        cells = self._cells(f"aggregate({kind!r})")
        keys, estimates = aggregate(kind, self.model.fitted, cells, self.model.panel)
        report = replace(
            self.report,
            title=f"Difference-in-differences: {TITLES[kind]}",
            estimand=f"{self.model.estimand} {AVERAGED[kind]}",
        )
        labels = [{"term": str(key)} for key in ("overall", *keys)]
        made = DiDResults(estimates, labels, [DIFFERENCE] * len(labels), report, self.model)
        made.model, made._kind = self.model, kind
        return made

    def test_pretrends(self, seed: int | None = 0) -> JointTest:
        """The test that every cohort's effect is zero in every period before its treatment.

        A large p-value does not show that trends are parallel: the test often has little power.
        It is Wald's if every cohort is large, and otherwise permutes the adoption dates.

        Parameters
        ----------
        seed : int, default 0
            Seeds the permutations.

        Returns
        -------
        JointTest
            With `statistic`, `df` and `pvalue`. It prints as a table.
        """
        cells, starts = self._cells("test_pretrends()"), self.model.panel.starts
        before = [i for i, (cohort, period) in enumerate(cells) if period < starts[cohort]]
        if not before:
            raise CfstatsError(
                "test_pretrends() needs a cohort with at least two periods before its treatment."
            )
        blocks, fitted = self.model.blocks, self.model.fitted
        placebos = max(Counter(cells[i][0] for i in before).values())
        if blocks.counts[blocks.counts > 0].min() >= MANY * placebos:
            return JointTest(wald_statistic(fitted.take(before)), WALD, NULL, [CAVEAT])
        # Only series of their own can be permuted, and not rows or parts of shared clusters.
        if blocks.repeated and np.mean(np.bincount(blocks.cluster) > 1) <= 0.5:
            return permutation_test(blocks, seed_sequence(seed))
        if self.cov_type != "corrected":
            fitted = estimate(blocks, self.model.effects, Options())[0]
        return hotelling_test(fitted.take(before))

    def confidence_band(self, alpha: float = 0.05, seed: int | None = 0) -> pd.DataFrame:
        """`summary_frame`, with limits that cover all of its rows at once.

        Parameters
        ----------
        alpha : float, default 0.05
            The chance that any row's limits miss.
        seed : int, default 0
            Seeds the multiplier bootstrap that finds the critical value.

        Returns
        -------
        DataFrame
            Without p-values, and without the overall row unless that is the only one.
        """
        frame = self.summary_frame(check_fraction("alpha", alpha)).drop(columns="pvalue")
        if len(frame) == 1:
            return frame
        rows = np.flatnonzero(frame["term"] != "overall")
        frame, some = frame.iloc[rows].reset_index(drop=True), self.estimates.take(rows)
        dof, draws, level = some.method.dof, seed_sequence(seed), alpha
        if (alpha, seed) in self._levels:
            level = self._levels[alpha, seed]
        elif isinstance(some, Settled):  # its level rested on each unit's series
            refuse_removed()
        elif isinstance(some, Borrowed):
            level = self._levels[alpha, seed] = some.noise.pointwise(some.raw, alpha, draws)
        elif np.isfinite(some.errors).all():
            critical = simultaneous_value(np.eye(len(rows)), some.covariance, alpha, dof, draws)
            level = float(two_sided(critical, dof))
        # Every row gets the same pointwise level, on its own degrees of freedom.
        reach = critical_value(level, some.dof) * frame["se"]
        reach = reach.where(frame["se"] > self.model.panel.rounding)
        return frame.assign(lower=frame["estimate"] - reach, upper=frame["estimate"] + reach)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        labels: Mapping[Any, Any] | None = None,
        label: str | None = None,
        seed: int | None = 0,
        **selection: Any,
    ) -> Axes:
        """The event study, with a simultaneous band. Other aggregations give a forest plot.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        alpha, seed
            As in `confidence_band`.
        labels : dict, optional
            Words to show for the outcome and for the time column.
        label : str, optional
            As in `Results.plot`.
        **selection
            Asks for a forest plot of some rows, as in ``term=["0", "1"]``.

        Returns
        -------
        matplotlib Axes
        """
        check_keywords(
            "plot", selection, ["ax", "alpha", "labels", "label", "seed", *self._columns]
        )
        study = self if self._kind == "dynamic" else self._event_study
        if selection or study is None:
            return super().plot(ax, alpha=alpha, labels=labels, label=label, **selection)
        from matplotlib.ticker import MaxNLocator

        band = study.confidence_band(alpha, seed)
        elapsed, timeline = band["term"].astype(float), self.model.panel.timeline
        ax = plotting.axes(ax)
        ax.axhline(0, **plotting.GUIDE)
        layer = plotting.layer(ax, {}, label)
        aside = 0.15 * len(layer.earlier) * np.diff(np.unique(elapsed)).min(initial=1)
        reach = (band["upper"] - band["lower"]) / 2
        for series, (when, rows) in enumerate([("Before", elapsed < 0), ("After", elapsed >= 0)]):
            if rows.any():
                points = elapsed[rows] + aside, band["estimate"][rows], reach[rows]
                style = plotting.point_style(2 * len(layer.earlier) + series)
                bars = ax.errorbar(*points, linestyle="none", linewidth=1, capsize=2, **style)
                layer.add(bars, f"{when} treatment")
        ax.xaxis.set_major_locator(MaxNLocator(integer=bool((elapsed % 1 == 0).all())))
        words, left = Names(labels), self.model.formula.left
        unit = words.variable(timeline.time) if timeline.numeric else "periods"
        since = f"Time since first treatment ({unit})"
        effect = f"Effect on {words.variable(left)}\n({100 * (1 - alpha):g}% simultaneous band)"
        effect = layer.quantity(effect)
        layer.close("")
        return plotting.finish(ax, since, effect, **plotting.BELOW)
