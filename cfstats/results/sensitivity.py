"""Sensitivity to an assumption, by exponential tilting. Where an outcome is not seen,

    odds(Y^a | X) = exp(delta) odds(mu_a(X))        or        E[Y^a | X] = mu_a(X) + delta

`estimators/columns.py` tilts the columns. Here the tilt is varied, and its tipping point is found.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import plotting
from ..errors import CfstatsError, as_list, check_fraction, check_number, check_option, listing
from ..estimators.equations import ESTIMATORS
from ..inference.estimates import Estimates
from ..inference.links import IDENTITY, LOGIT
from ..inference.run import Found
from ..ledger import FitRecord, Ledger, Note
from ..present.labels import nesting
from ..present.levels import as_columns
from ..present.plots import begin
from ..present.summary import with_level, wording_for
from ..sample.targets import ANALYSES
from ..tables.names import LabelMap
from .base import Results
from .derived import Annotated, by_row, spread
from .origin import Fixed, Refit
from .selection import select
from .tipping import TiltPath, nearest_roots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ASSUMPTIONS = {"observational": "confounding", "transport": "transport", "joint": "joint"}
ASSUMPTION_WORDS = {
    "confounding": "Unmeasured confounding",
    "transport": "Failure of transport",
    "joint": "Bias in the joint analysis",
}
UNSEEN = {
    "observational": "in the observational analysis, those of people who had another treatment",
    "transport": "in the transport analysis, those of the target outside the trial",
    "joint": "in the joint analysis, those of people in the target who had another treatment",
}
BATCH_NUMBERS = 10_000_000  # influence values held at once
LARGEST_LOG_TILT = 30
Tilted = tuple[int, str, dict[str, Hashable]]  # a position, the analysis tilted, and labels


class Deferred(Estimates):
    """Estimates that keep their errors, and find their bulky deviations again when asked."""

    make: Callable[[], Found]
    fits: Iterable[FitRecord]

    def __init__(self, results: Results, requests: Sequence[Refit]) -> None:
        size, columns, inversions = max(BATCH_NUMBERS // results.nobs, 1), [], []
        fits = Ledger()
        for first in range(0, len(requests), size):
            part, ledger = results.origin.refit(requests[first : first + size], bounded=False)
            fits.record(*ledger.fits)
            sizes = np.full(len(part.values), np.inf) if part.sizes is None else part.sizes
            columns.append([part.values, part.errors, part.dof, sizes])
            inversions += list(part.inversions or [None] * len(sizes))
        named = zip(("values", "errors", "dof", "sizes"), np.hstack(columns), strict=True)
        make = partial(results.origin.refit, requests, False)
        vars(self).update(named, method=results.estimates.method, inversions=inversions)
        vars(self).update(make=make, fits=fits.fits)

    @cached_property
    def whole(self) -> Estimates:
        return self.make()[0]

    @property
    def deviations(self) -> np.ndarray:
        return self.whole.deviations

    def take(self, positions: Sequence[int] | np.ndarray) -> Estimates:
        return self.whole.take(positions)

    def linear(self, matrix: np.ndarray) -> Estimates:
        return self.whole.linear(matrix)


class SensitivityResults(Annotated):
    """Estimates over a range of delta.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> tilted = cf.TreatmentEffect(study, estimator="dr").fit().sensitivity()
    >>> tipping = tilted.tipping_point()
    >>> bool(0 < tipping["delta_limit"].item() < tipping["delta"].item())
    True
    """

    untilted: Results
    arguments: tuple[object, str | None]
    path: TiltPath
    curves: list[Tilted]
    _tipping: dict[tuple[float, float | None], pd.DataFrame]

    def tipping_point(self, alpha: float = 0.05, *, null: float | None = None) -> pd.DataFrame:
        """The delta nearest zero at which each estimate, and its interval, reaches the null value.

        Parameters
        ----------
        alpha : float, default 0.05
        null : float, optional
            The value to reach. By default that of the p-value, such as 0 for a difference, 1 for
            a ratio and 0.5 for an AUC. A risk or a loss has none.

        Returns
        -------
        DataFrame
            The labels, then null, delta (for the estimate) and delta_limit (for the nearer limit,
            and 0 if the interval includes the null already). They are NaN where there is none
            within 8 of zero, or within 8 SDs of a continuous outcome.
        """
        null = None if null is None else check_number("null", null)
        self._require_line("tipping_point")
        if (key := (check_fraction("alpha", alpha), null)) not in self._tipping:
            self._tipping[key] = self._search(*key)
        return self._tipping[key].copy()

    def _require_line(self, method: str) -> None:
        if not self.path.is_line:
            raise CfstatsError(
                f"{method}() needs deltas for the arms that change in step, along one line. Vary "
                "one arm at a time, or read summary_frame()."
            )

    def _search(self, alpha: float, null: float | None) -> pd.DataFrame:
        self._require_rows()
        scales = [self.untilted.scales[position] for position, _, _ in self.curves]
        nulls = np.array([scale.null if null is None else null for scale in scales], dtype=float)
        count, grid = len(scales), self.path.deltas.tolist()
        # The estimate, lower limit and upper limit, less the null: by curve, and then by delta.
        shown = np.c_[self.estimates.values, self.conf_int(alpha)].reshape(count, len(grid), 3)
        known = [dict(zip(grid, own, strict=True)) for own in shown - nulls[:, None, None]]

        def gaps(curves: np.ndarray, deltas: np.ndarray) -> np.ndarray:
            points = list(zip(curves.tolist(), deltas.tolist(), strict=True))
            if new := [(c, delta) for c, delta in dict.fromkeys(points) if delta not in known[c]]:
                which, where = map(np.array, zip(*new, strict=True))
                found = self._at(which, where, alpha).T
                for (curve, delta), own in zip(new, found, strict=True):
                    known[curve][delta] = own - nulls[curve]
            return np.transpose([known[curve][delta] for curve, delta in points])

        start, tested = np.full((3, count), np.nan), np.flatnonzero(~np.isnan(nulls))
        if len(tested):
            start[:, tested] = gaps(tested, 0.0 * tested)
        nearer = np.where(start[0] > 0, 1, 2)
        limit = np.where(start[1] * start[2] <= 0, 0, start[nearer, np.arange(count)])
        kinds, first = np.r_[0 * nearer, nearer], np.r_[start[0], limit]

        def gap(which: np.ndarray, deltas: np.ndarray) -> np.ndarray:
            return gaps(which % count, deltas)[kinds[which], np.arange(len(which))]

        seen = [
            {delta: own[kind] for delta, own in known[i % count].items()} | {0.0: first[i]}
            for i, kind in enumerate(kinds)
        ]
        roots = nearest_roots(gap, seen, self.path.steps)
        frame = pd.DataFrame([as_columns(labels) for _, _, labels in self.curves])
        return frame.assign(null=nulls, delta=roots[:count], delta_limit=roots[count:])

    def _at(self, curves: np.ndarray, deltas: np.ndarray, alpha: float) -> np.ndarray:
        """Estimates and limits, with NaN where a tilt leaves one, like a ratio, undefined."""
        requests = [
            Refit(i, self.path.at(float(delta), name), self.untilted.scales[i])
            for (i, name, _), delta in zip((self.curves[c] for c in curves), deltas, strict=True)
        ]
        try:
            found = Deferred(self.untilted, requests)
        except CfstatsError:
            if len(curves) == 1:
                return np.full((3, 1), np.nan)
            halves = np.array_split(np.arange(len(curves)), 2)
            return np.hstack([self._at(curves[half], deltas[half], alpha) for half in halves])
        scales = [request.scale for request in requests]
        report = replace(self.report, names=())
        shown = Results(found, [{}] * len(scales), scales, report, self.origin)
        return np.vstack([found.values, shown.conf_int(alpha).to_numpy().T])

    def findings(self, alpha: float) -> list[str]:
        if not self.path.is_line:
            return ["There is no tipping point, since the arms' deltas do not lie on one line."]
        tipping = self.tipping_point(alpha)
        if not len(tipping := tipping[tipping["null"].notna()]):
            return [
                "There is no tipping point, since these estimates have no null value. Name a "
                "value to reach with tipping_point(null=...)."
            ]
        labels = [self.curves[i][2] for i in tipping.index]
        none = f"none found within ±{self.path.steps[-1]:g}"

        def listed(column: str, zero: str) -> str:
            texts = [
                none if np.isnan(x) else f"delta = {x:.3g}" if x else zero for x in tipping[column]
            ]
            if column == "delta_limit":
                lacking = np.isnan(self.untilted.estimates.errors[[c[0] for c in self.curves]])
                texts = np.where(lacking[tipping.index], "no interval", texts).tolist()
            return by_row(labels, texts, "tipping_point()")

        return [
            f"Tipping point, where the estimate reaches its null value: {listed('delta', '0')}.",
            f"Where the {100 * (1 - alpha):g}% interval first includes the null value: "
            f"{listed('delta_limit', 'already at delta = 0')}.",
        ]

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        labels: LabelMap | None = None,
        percent: bool = False,
        label: str | None = None,
        **selection: Any,
    ) -> Axes:
        """Each estimate against delta, with pointwise intervals and a mark at its tipping point.

        The arguments are those of `Results.plot`. Unless others are selected, it shows the first
        metric or measure, the first term after the intercept (the treatment's, if there is one),
        and of several estimators the doubly robust one.
        """
        self._require_line("plot")
        size, frame = len(self.path.deltas), self.summary_frame(alpha)
        shown, wording = self._shown(selection), wording_for(self, labels, percent, False, True)
        rows, tipping = [self.curves[i][2] for i in shown], self.tipping_point(alpha)
        varying, times = nesting(rows)[0], 100 if wording.unit(rows[0]) else 1
        ax, x = plotting.axes(ax), self.path.deltas
        layer, title = begin(ax, wording, rows, label, ("tilted", times))
        for series, (i, row) in enumerate(zip(shown, rows, strict=True), layer.first):
            name = wording.phrase(tuple((c, row[c]) for c in varying if c in row))
            y, *band = times * frame[["estimate", "lower", "upper"]].to_numpy()[i * size :][:size].T
            layer.add(plotting.curve(ax, series, x, y, band), name)
            if size == 1:
                ax.vlines(x, *band, color=plotting.colour(series))
                ax.plot(x, y, **plotting.point_style(series))
            if x[0] <= tipping["delta"][i] <= x[-1]:
                ax.plot(
                    tipping["delta"][i], times * tipping["null"][i], **plotting.point_style(series)
                )
        for null in tipping["null"][shown].dropna().unique():
            ax.axhline(times * null, **plotting.GUIDE)
        ax.axvline(0, **plotting.GUIDE)
        arms, arm = self.path.arms, self.path.lead
        lead = "" if arm is None else f" for {wording.names.arm(arms.name, arms.levels[arm])}"
        ylabel = layer.quantity(with_level(wording.quantity(rows) or "Coefficient", alpha, self))
        layer.close(title)
        return plotting.finish(ax, f"Tilt of unseen outcomes, delta{lead}", ylabel)

    def _shown(self, selection: Mapping[str, Any]) -> list[int]:
        """The curves to draw."""
        shown = as_list([i // len(self.path.deltas) for i in select(self, selection)])
        treatment = str(self.path.arms.name)
        for key in {"term", "estimator"} - selection.keys():
            values = as_list([self.curves[i][2].get(key) for i in shown])
            liked = [
                v for v in values if (v == "dr" if key == "estimator" else treatment in str(v))
            ]
            shown = [i for i in shown if self.curves[i][2].get(key) == (liked or values)[0]]
        return shown


def analyse(results: Results, delta: object, assumption: str | None) -> SensitivityResults:
    """What `sensitivity()` returns."""
    if (scope := results.origin.scope) and scope.prepared.settings.is_long:
        raise CfstatsError(
            "sensitivity() tilts the outcomes of a treatment that is given once, and does not "
            "cover a LongStudy. An effect still has its e_value()."
        )
    curves, notes = _curves(results, assumption)
    cells = [results.origin.cells(position) for position, _, _ in curves]
    assert scope is not None
    outcome, prepared = cells[0][0].outcome, cells[0][0].group.prepared or scope.prepared
    shifted = outcome.link is IDENTITY
    unit = float(f"{spread(outcome, prepared.sample.weights):.2g}") if shifted else 1.0
    path = TiltPath(delta, prepared.sample.arms, unit)
    points = range(len(path.deltas))
    widest = np.abs(path.deltas if path.lead is None else path.points).max()
    if not shifted and widest > LARGEST_LOG_TILT:
        raise CfstatsError(
            f"delta={widest:g} is on the log scale, where it is beyond any meaning. To multiply "
            "the odds or the rate by r, give log(r)."
        )
    requests = [
        Refit(i, path.point(k, name), results.scales[i]) for i, name, _ in curves for k in points
    ]
    try:
        found = Deferred(results, requests)
    except CfstatsError as error:
        raise CfstatsError(
            f"With delta from {path.deltas[0]:g} to {path.deltas[-1]:g}: {error}"
        ) from error
    analyses = as_list([name for _, name, _ in curves])
    how = "have their mean multiplied by exp(delta)"
    how = "have their odds multiplied by exp(delta)" if outcome.link is LOGIT else how
    how = f"are shifted by delta, in the units of {scope.outcome}" if shifted else how
    words = f"Unseen outcomes {how}: {'; '.join(UNSEEN[name] for name in analyses)}."
    if path.lead is not None:
        words += (
            f" Each arm has its own delta; that of {path.arms.said(path.lead)} is the one shown."
        )
    elif any(len({c.policy for c in own}) > 1 for own in cells):
        words += " In a contrast, the reference is tilted by -delta, as equal tilts would cancel."
    report = replace(
        results.report,
        title=f"Sensitivity analysis. {results.report.title}",
        ledger=Ledger([Note(words), *notes, *results.report.ledger], found.fits),
        method=(*results.report.method, f"We assessed sensitivity by exponential tilting. {words}"),
        caveats=("That is at delta = 0; other values relax exchangeability.",),
        words={**results.report.words, "assumption": ASSUMPTION_WORDS},
    )
    made = SensitivityResults(
        found,
        [labels | path.labels(k) for _, _, labels in curves for k in points],
        [request.scale for request in requests],
        report,
        Fixed(results.origin.records, scope.of(cell for own in cells for cell in own)),
    )
    made.untilted, made.arguments, made.path = results, (delta, assumption), path
    made.curves, made._tipping = curves, {}
    return made.announce(results.report.ledger)


def _curves(results: Results, assumption: str | None) -> tuple[list[Tilted], Ledger]:
    """Each estimate with each analysis to tilt in it, and a note of what cannot be tilted."""
    if assumption is not None:
        check_option("assumption", assumption, ("confounding", "transport"))
    curves, notes, held = [], Ledger(), dict[str, None]()
    for position, labels in enumerate(results.labels):
        cells = results.origin.cells(position)
        if not cells or cells[0].estimator not in ESTIMATORS:
            raise CfstatsError(
                "sensitivity() needs results that come from Performance, TreatmentEffect, "
                "TailoredModel or MarginalStructuralModel, and these do not."
            )
        analyses = as_list([cell.analysis for cell in cells])
        held |= dict.fromkeys(analyses)
        for name in analyses:
            own = [cell for cell in cells if cell.analysis == name]
            if labels.get("measure") == "hazard_ratio":
                notes.note("A hazard ratio is not tilted. Use its e_value(), or tilt the risks.")
            elif name == "trial" or not all(cell.uses for cell in own):
                notes.note(
                    "The trial analysis and the unadjusted estimator model no unseen outcome, so "
                    "they are not tilted."
                )
            elif all(c.policy.as_given and {*c.target.sources} <= {*ANALYSES[name]} for c in own):
                notes.note(
                    "Under care as given, the target's own outcomes are seen, so an analysis that "
                    "uses them is not tilted."
                )
            elif assumption in (None, ASSUMPTIONS[name]):
                which = {"assumption": ASSUMPTIONS[name]} if len(analyses) > 1 else {}
                curves.append((position, name, dict(labels) | which))
    if not curves:
        why = " ".join(notes.texts) or f"Leave out assumption={assumption!r}, or fit its analysis."
        raise CfstatsError(
            f"There is nothing to tilt: these results hold the analyses {listing(held)}. {why}"
        )
    return curves, notes
