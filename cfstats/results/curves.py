"""Risks over time: the estimates of a fit, found again at many horizons."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from .. import marks
from ..errors import CfstatsError, check_count, check_option, listing
from ..estimators.survival import THIN
from ..inference.estimates import Estimates
from ..inference.intervals import (
    PROPORTION,
    RISK_DIFFERENCE,
    critical_value,
    simultaneous_value,
    two_sided,
)
from ..inference.inversions import Certain
from ..ledger import Ledger
from ..memo import Memo
from ..parallel import seed_sequence
from ..present.levels import as_columns
from ..present.over_time import Drawn, draw_steps, time_ticks
from ..present.summary import wording_for
from ..sample.follow_up import FollowUp
from ..sample.settings import as_horizons
from ..tables.names import LabelMap
from .at_times import AtTimes, Traced, follow_up_of, followed_rows, strategies_of
from .base import Results
from .derived import sets_of, without
from .origin import Origin, Refit
from .selection import select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STEPS, FEWEST_STEPS = 100, 20
ROOM = 40_000_000  # influence values, for which a curve of many rows takes fewer steps
SEARCH = 30  # event times that are tried at once for a median


def trace(results: Results, times: object, measure: str) -> RiskCurve:
    """What `risk_curve()` returns."""
    curves: dict[tuple[tuple[str, Hashable], ...], tuple[int, int | None]] = {}
    for position, row in enumerate(results.labels):
        shared, named = (
            {"measure": measure} | without(row, ("measure", "horizon")),
            strategies_of(results, position),
        )
        for side in reversed(range(len(named))) if measure == "mean" else [None] * (len(named) - 1):
            own = shared if side is None else shared | {"strategy": named[side]}
            curves.setdefault(tuple(own.items()), (position, side))
    if not curves:
        raise CfstatsError('A curve of differences needs a contrast. Fit measure="difference".')
    follow_up, ledger = follow_up_of(results), Ledger()
    lasts = [_last_time(results, position, side) for position, side in curves.values()]
    if times is None:
        steps = np.clip(ROOM // (results.nobs * len(curves)), FEWEST_STEPS, MOST_STEPS)
        chosen = _default_times(follow_up, int(steps), lasts)
    else:
        chosen = np.array(as_horizons(times, "times", follow_up.origin))
    later = chosen[chosen > follow_up.origin].tolist()
    at, scale = AtTimes(later), PROPORTION if measure == "mean" else RISK_DIFFERENCE
    rows, labels, places, requests = [], [], [], list[Refit]()
    for (named, (position, side)), last in zip(curves.items(), lasts, strict=True):
        if not later or later[0] > last:
            raise CfstatsError(
                f"times= needs a time after {follow_up.origin:g} and up to {last:g}."
            )
        if times is not None and (beyond := [time for time in later if time > last]):
            ledger.warn(
                f"A curve's follow-up ends at {last:g}, so it leaves out {listing(beyond)}."
            )
        for time in chosen[chosen <= last].tolist():
            rows.append((position, side))
            labels.append(dict(named) | {"horizon": time})
            places.append(len(requests) if time > follow_up.origin else -1)
            if time > follow_up.origin:
                requests.append(Refit(position, partial(at, later.index(time), side), scale))
    found, said = results.origin.refit(requests)
    estimates = _with_origins(found, places, Certain(0.0, np.inf, scale, 0.0))
    return _curve(results, estimates, labels, Traced(results, rows, later), said | ledger)


def _curve(
    results: Results,
    estimates: Estimates,
    labels: list[dict[str, Hashable]],
    origin: Origin,
    said: Ledger,
) -> RiskCurve:
    is_risk, old = labels[0]["measure"] == "mean", results.report
    kept = [note for note in old.ledger if not note.topic]
    scope = results.origin.scope
    assert scope is not None
    report = replace(
        old,
        estimand=f"The risk of {scope.outcome} over time "
        + scope.under(f"each strategy for {scope.treatment}")
        + marks.advice(", compared between strategies") * (not is_risk),
        ledger=Ledger(kept) | said,
        names=(),
    )
    scales = [PROPORTION if is_risk else RISK_DIFFERENCE] * len(labels)
    thin = [note for note in said if note.topic[:1] == (THIN,)]  # the plot shows those numbers
    return RiskCurve(estimates, labels, scales, report, origin).announce([*old.ledger, *thin])


def _last_time(results: Results, position: int, side: int | None) -> float:
    """The first time at which the last of some group is censored, or infinity."""
    if side is None:
        return min(_last_time(results, position, each) for each in (0, 1))
    follow_up, groups = (
        follow_up_of(results, position, side),
        followed_rows(results, position, side),
    )
    if follow_up.in_periods:  # where a strategy's arms are not apart
        groups = [np.any(groups, axis=0)]
    ends = ((rows, follow_up.time[rows].max()) for rows in groups)
    lost = [end for rows, end in ends if not follow_up.ended[rows & (follow_up.time == end)].all()]
    return float(min(lost, default=np.inf))


def _event_times(follow_up: FollowUp) -> np.ndarray:
    return np.sort(follow_up.time[follow_up.by(follow_up.event)])


def _spread(times: np.ndarray, count: int) -> np.ndarray:
    """Every distinct one of some sorted times, or `count` at equal steps from first to last."""
    if len(distinct := np.unique(times)) <= count:
        return distinct
    return np.unique(times[np.linspace(0, len(times) - 1, count).round().astype(int)])


def _default_times(follow_up: FollowUp, steps: int, lasts: Sequence[float]) -> np.ndarray:
    """Half of the steps are even in events, and half in time, which serves a thin tail."""
    events = np.arange(1, follow_up.end + 1) if follow_up.in_periods else _event_times(follow_up)
    if len(chosen := np.unique(events)) > steps:
        even = np.searchsorted(chosen, np.linspace(chosen[0], chosen[-1], steps // 2))
        chosen = np.r_[chosen[even], _spread(events, steps // 2)]
    ends = np.minimum([follow_up.end, *follow_up.horizons, *lasts], follow_up.end)
    return np.unique(np.r_[follow_up.origin, chosen, ends[ends > follow_up.origin]])


def _with_origins(found: Estimates, places: Sequence[int], zero: Certain) -> Estimates:
    """The estimates at these places, and at -1 a zero that has no error."""
    made, first = found.take(places), np.array(places) < 0
    made.values[first] = made.deviations[first] = 0
    inversions = made.inversions or [None] * len(places)
    return replace(
        made, inversions=[zero if f else own for f, own in zip(first, inversions, strict=True)]
    )


class Shape(NamedTuple):
    """What a plot needs from the rows."""

    origin: float
    stepped: bool
    competes: bool
    numbers: Memo  # at risk, by curve and times


class RiskCurve(Results):
    """Risks, or their differences, over time. `summary_frame` has the pointwise intervals.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.breast_cancer().query("trial == 0")
    >>> study = cf.Study(data, "Surv(time, event) ~ age", "hormon ~ age", horizon=10)
    >>> curve = cf.TreatmentEffect(study, estimator="ipw").fit().risk_curve()
    >>> curve.median()["strategy"].tolist()
    [0, 1]
    >>> band = curve.confidence_band()
    >>> bool((band["upper"] >= curve.summary_frame()["upper"]).all())
    True
    >>> curve.plot(survival=True).get_ylabel()
    'Survival (95% CI)'
    """

    @property
    def _curves(self) -> list[list[int]]:
        return sets_of(self.labels, ["horizon"])

    def _times(self, curve: Sequence[int]) -> np.ndarray:
        return np.array([self.labels[i]["horizon"] for i in curve])

    def confidence_band(self, alpha: float = 0.05, seed: int = 0) -> pd.DataFrame:
        """Limits that hold at all of a curve's times together.

        Each is a pointwise limit, at the level that the largest of the correlated errors needs.
        So far out, the logit is too sure of a small risk's lower limit, so the cube root gives it.

        Parameters
        ----------
        alpha : float, default 0.05
        seed : int, default 0
            Seeds the normal draws behind the critical value.

        Returns
        -------
        DataFrame
            The labels, estimate, se, lower and upper, as in `summary_frame`.
        """
        frame = self._with_limits(alpha)
        draws = seed_sequence(check_count("seed", seed, least=0))
        for curve in self._curves:
            own = self.estimates.take(curve)
            if (own.errors > 0).any():
                critical = simultaneous_value(
                    np.eye(len(curve)), np.nan_to_num(own.covariance), alpha, np.inf, draws
                )
                level = float(two_sided(critical, np.inf))
                lower, upper = self._limits(level, curve).T
                if self.scales[0] == PROPORTION:
                    risk, margin = (
                        self._values[curve],
                        own.errors * critical_value(level, self.estimates.dof[curve]),
                    )
                    lower = np.minimum(lower, _on_cube_root(risk, margin))
                    upper = np.maximum(upper, 1 - _on_cube_root(1 - risk, margin))
                frame.loc[curve, ["lower", "upper"]] = np.c_[lower, upper]
        return frame

    def median(self, alpha: float = 0.05) -> pd.DataFrame:
        """The first event time at which each risk reaches one half.

        Its limits are the times at which the pointwise limits do. Each is NaN if it is not reached.

        Parameters
        ----------
        alpha : float, default 0.05

        Returns
        -------
        DataFrame
            A row for each curve: its labels, estimate, lower and upper.
        """
        if self.labels[0]["measure"] != "mean":
            raise CfstatsError(
                "A median needs a curve of risks. Call risk_curve() with no measure=."
            )
        columns, rows = _figures(self, alpha), []
        for curve in self._curves:
            found = [self._reaches_half(curve, columns[curve], j, alpha) for j in (0, 2, 1)]
            labels = without(self.labels[curve[0]], ("measure", "horizon"))
            rows.append(
                as_columns(labels) | dict(zip(("estimate", "lower", "upper"), found, strict=True))
            )
        return pd.DataFrame(rows)

    def _reaches_half(
        self, curve: Sequence[int], figures: np.ndarray, column: int, alpha: float
    ) -> float:
        """Narrow the step in which one column of `figures` does, until it holds one event time."""
        follow_up, times = follow_up_of(self), self._times(curve)
        events, low, high = _event_times(follow_up), follow_up.origin, np.nan
        while len(times):
            reached = np.flatnonzero(figures[:, column] >= 0.5 - 1e-9)
            first = reached[0] if len(reached) else len(times)
            low, high = np.r_[low, times, high][[first, first + 1]]
            if len(times := _spread(events[(events > low) & (events < high)], SEARCH)):
                at = AtTimes(times.tolist())
                requests = [
                    Refit(curve[-1], partial(at, k, 0), PROPORTION) for k in range(len(times))
                ]
                labels, scales = [{"horizon": time} for time in times], [PROPORTION] * len(times)
                finer = Results(
                    self.origin.refit(requests)[0], labels, scales, self.report, self.origin
                )
                figures = _figures(finer, alpha)
        return float(high)

    def numbers_at_risk(self, times: object) -> pd.DataFrame:
        """How many people are followed and free of events behind each curve, without weights.

        Parameters
        ----------
        times : list of float

        Returns
        -------
        DataFrame
            A row for each strategy of each curve, and each time: its labels, horizon and at_risk.
        """
        chosen = np.array(as_horizons(times, "times", follow_up_of(self).origin))
        return pd.DataFrame(
            as_columns(without(self.labels[curve[0]], ("measure",)))
            | {"strategy": strategy, "horizon": time, "at_risk": count}
            for curve in self._curves
            for strategy, counts in self._numbers(curve[0], chosen).items()
            for time, count in zip(chosen, counts, strict=True)
        )

    def _outlive_rows(self) -> dict[str, object]:
        lasts = {self._times(curve).max() for curve in self._curves}
        for curve, last in itertools.product(self._curves, lasts):
            self._printed(curve[0], time_ticks(self._shape.origin, last))
        return super()._outlive_rows()

    @cached_property
    def _shape(self) -> Shape:
        follow_up, times = follow_up_of(self), np.unique([row["horizon"] for row in self.labels])
        stepped = len(times) > FEWEST_STEPS / 2 or np.isin(_event_times(follow_up), times).all()
        timed = not follow_up.in_periods  # within one, the time of an event is not known
        competes = np.any(follow_up.ended & ~follow_up.event)
        return Shape(follow_up.origin, bool(stepped and timed), bool(competes), Memo())

    def _printed(self, position: int, times: np.ndarray) -> dict[Hashable, np.ndarray]:
        return self._shape.numbers((position, *times), lambda: self._numbers(position, times))

    def _numbers(self, position: int, times: np.ndarray) -> dict[Hashable, np.ndarray]:
        return {
            name: follow_up_of(self, position, side).numbers(
                np.any(followed_rows(self, position, side), axis=0), times
            )
            for side, name in enumerate(strategies_of(self, position))
        }

    def plot(
        self,
        ax: Axes | None = None,
        *,
        at_risk: bool = True,
        survival: bool = False,
        band: str | bool | None = "pointwise",
        alpha: float = 0.05,
        labels: LabelMap | None = None,
        percent: bool = False,
        label: str | None = None,
        **selection: Any,
    ) -> Axes:
        """The curves as steps from the origin. Times that you chose are joined by lines.

        Of several estimators the doubly robust one is drawn, or else weighting, and of several
        analyses the first, unless you select others. The title says which.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        at_risk : bool, default True
            Whether to print the numbers at risk under the axis.
        survival : bool, default False
            Whether to draw one minus the risk.
        band : {"pointwise", "simultaneous", None}
            With None or False, the curves have no bands.
        alpha, labels, percent, label
            As in `Results.plot`. ``labels={"horizon": "Years"}`` names the time axis.
        **selection
            A value or a list for any label of `summary_frame`, as in ``estimator="ipw"``.

        Returns
        -------
        matplotlib.axes.Axes
        """
        chosen, frame = select(self, selection), self._with_limits(alpha)
        band = ("pointwise" if band else None) if isinstance(band, bool) else band
        kinds = ("pointwise", "simultaneous")
        if band is not None and check_option("band", band, kinds) != "pointwise":
            frame = self.confidence_band(alpha)
        figures = frame[["estimate", "lower", "upper"]].to_numpy(copy=True)
        is_risk, shape = self.labels[0]["measure"] == "mean", self._shape
        name = "Risk" if is_risk else "Risk difference"
        if survival:
            figures = is_risk - figures
            name = "One minus the risk" if shape.competes else "Survival"
            name = name if is_risk else f"Difference in {name.lower()}"
        wording = wording_for(self, labels, percent, False, True)
        name, times = name + wording.unit(self.labels[0]), 100 if percent else 1
        if band is None or np.isnan(self.estimates.errors[chosen]).all():
            figures[:, 1:] = np.nan
        else:
            name += (
                f" ({100 * (1 - alpha):g}% {'CI' if band == 'pointwise' else 'simultaneous band'})"
            )
        start = shape.origin, times * float(survival and is_risk)
        look = Drawn(times * figures, start, shape.stepped, self._printed if at_risk else None)
        return draw_steps(self, look, name, ax, wording, label, chosen, selection)


def _on_cube_root(share: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The lower limit on the scale on which a count of events is nearest to normal."""
    return share * np.maximum(1 - margin / np.maximum(3 * share, 1e-300), 0) ** 3


def _figures(results: Results, alpha: float) -> np.ndarray:
    return np.column_stack([results.params, results.conf_int(alpha)])
