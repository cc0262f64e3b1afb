"""The measures of an effect: a mean under one strategy, or a contrast of two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from .. import marks
from ..errors import CfstatsError, as_list, check_option
from ..inference.contrasts import Contrast, compare, difference, has_few, odds_ratio, ratio
from ..inference.estimates import Estimates, satterthwaite
from ..inference.intervals import COUNT, DIFFERENCE, RATIO, RISK_DIFFERENCE, Scale
from ..inference.inversions import OnScale
from ..inference.run import Found
from ..ledger import Ledger, Note
from ..present.labels import grouped
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from .cells import Cell, Estimand


@dataclass(frozen=True)
class Measure:
    """A mean under one strategy, or a `contrast` of the means under two."""

    words: str
    contrast: Contrast | None = None
    of: str = "outcome"  # or "time" free of the event, "rate", "hazard" or its "trend"
    of_risks: str = ""  # its words for a 0/1 outcome, and for a count with an offset
    of_rates: str = ""

    def named(self, prepared: Prepared) -> str:
        own = self.of_risks if prepared.outcomes[0].binary else ""
        return (own if prepared.offset is None else self.of_rates) or self.words

    def of_mean(self, outcome: Outcome) -> Scale:
        return {"hazard": COUNT, "trend": DIFFERENCE}.get(self.of, outcome.scale)

    def scale(self, outcome: Outcome) -> Scale:
        if self.contrast is None:
            return self.of_mean(outcome)
        if self.contrast is not difference:
            return RATIO
        return RISK_DIFFERENCE if outcome.binary else DIFFERENCE


MEASURES = {
    "mean": Measure("Mean", of_risks="Risk"),
    "difference": Measure("Difference in means", difference, of_risks="Risk difference"),
    "ratio": Measure("Ratio of means", ratio, of_risks="Risk ratio", of_rates="Rate ratio"),
    "odds_ratio": Measure("Odds ratio", odds_ratio),
    "rmst": Measure("Restricted mean time", of="time"),
    "rmst_difference": Measure("Difference in restricted mean time", difference, of="time"),
    "rate": Measure("Rate", of="rate"),
    "rate_difference": Measure("Rate difference", difference, of="rate"),
    "hazard_ratio": Measure("Hazard ratio", ratio, of="hazard"),
}
TREND = "trend"  # which only the test of proportional hazards asks for
EVERY_MEASURE = MEASURES | {TREND: Measure("Trend in the log hazard ratio", of="trend")}
MEASURE_ALIASES = {
    "risk": "mean",
    "risk_difference": "difference",
    "risk_ratio": "ratio",
    "rate_ratio": "ratio",
}


def measure_names(measure: object) -> list[str]:
    given = as_list("difference" if measure is None else measure)
    return as_list([check_option("measure", name, MEASURES, MEASURE_ALIASES) for name in given])


def outcomes_of(prepared: Prepared, name: str, at: Sequence[Outcome] = ()) -> list[Outcome]:
    """The outcome of a measure, at each of the study's horizons or else `at` some others."""
    of = MEASURES[name].of
    follow_up = prepared.outcomes[0].follow_up
    if name == "odds_ratio" and not prepared.outcomes[0].binary:
        raise CfstatsError('measure="odds_ratio" needs a 0/1 outcome. Use "ratio" for means.')
    if of in ("time", "hazard") and follow_up is None:
        raise CfstatsError(f"measure={name!r} needs a Surv() or an Event() outcome.")
    if of == "hazard" and prepared.settings.is_long:
        raise CfstatsError(
            "A LongStudy has no hazard ratio as a measure. Use a ratio of risks, or fit the "
            "hazards "
            f'with MarginalStructuralModel("~ {prepared.sample.arms.name} + followup()", study).'
        )
    if of == "time" and prepared.settings.horizon is None:
        raise CfstatsError(f"measure={name!r} needs a horizon=, to which the mean is restricted.")
    if of == "hazard" and follow_up is not None:
        return prepared.outcomes[0].at([follow_up.end], whole=True)
    if of == "rate" and prepared.offset is None:
        raise CfstatsError(f"measure={name!r} needs a count outcome with an offset=.")
    return [o.restricted_time if of == "time" else o for o in at or prepared.outcomes]


def measured(
    rows: Sequence[Estimand[str]],
    fitted: Sequence[Estimand[str]],
    estimate: Callable[[list[Estimand[str]]], Found],
    may_fall: Callable[[Cell], bool],
) -> Found:
    """The measure of each row, from one `estimate` of each mean behind them.

    A risk that `may_fall` with time is projected, so it needs every horizon of the `fitted` rows,
    also when it alone is found again.
    """
    means: dict[tuple[Cell, str], int] = {}
    wanted = [
        (r.what, [means.setdefault((c, EVERY_MEASURE[r.what].of), len(means)) for c in r.cells])
        for r in rows
    ]
    curves = grouped((c for row in fitted for c in row.cells), lambda c: c.curve[:5])
    for cell in {c.curve: c for c, of in means if of == "outcome" and may_fall(c)}.values():
        for other in curves.get(cell.curve[:5], ()):
            if not other.outcome.restricted and other.outcome.follow_up:
                means.setdefault((replace(cell, outcome=other.outcome), "outcome"), len(means))
    behind = [Estimand({}, cell.outcome.scale, (cell,), of) for cell, of in means]
    found, ledger = estimate(behind)
    cells, risen = [cell for cell, _ in means], rising(found, behind)
    shown = {places[0] for _, places in wanted if len(places) == 1}
    compared = {i for _, places in wanted for i in places} - shown
    said = [_held_note(behind[i], risen.values[i]) for i in sorted(compared)]
    if np.any(np.abs(risen.values - found.values) > found.errors / 2):
        said.append(Note("A curve of risks fell with time, and was made flat where it did."))
    return contrasted(risen, cells, wanted), ledger | Ledger(filter(None, said))


def _held_note(row: Estimand[str], value: float) -> Note | None:
    """A warning if a contrast is of a mean that is held at a bound, which no table would show."""
    (cell,), (low, high) = row.cells, row.scale.bounds
    if row.what != "outcome" or not (value < low - 1e-8 or value > high + 1e-8):
        return None
    return Note(
        f"The {cell.estimator} mean under {marks.strategy(cell.policy.label)}{cell.group.words} "
        "fell outside its range, and its contrasts take it at the bound. That points to a small "
        "sample, extreme weights or wrong models.",
        warning=True,
    )


def contrasted(
    means: Estimates, cells: Sequence[Cell], wanted: Sequence[tuple[str, Sequence[int]]]
) -> Estimates:
    """Each wanted measure, of the means at its positions. Each mean has one of `cells`."""
    scales = [cell.outcome.scale for cell in cells]
    measures = [(EVERY_MEASURE[name], places) for name, places in wanted]
    for measure, places in measures:
        for i in places:
            scales[i] = measure.of_mean(cells[i].outcome)
            if measure.contrast is ratio and not scales[i].counts_events and means.values[i] < 1e-9:
                raise CfstatsError(
                    f"The {cells[i].estimator} mean under {cells[i].policy.label!r}"
                    f"{cells[i].group.words} is {means.values[i]:z.4f}, and a ratio needs means "
                    'that are positive. Use measure="difference".'
                )
    made = compare(means, scales, [(measure.contrast, places) for measure, places in measures])
    # With events enough, a hazard ratio has the interval that any Cox model would give it.
    inversions, few = list(made.inversions or ()), has_few(made)
    for i, (measure, _) in enumerate(measures):
        if measure.of == "hazard" and inversions[i] and not few[i]:
            dof = satterthwaite(made.deviations[i], made.method)
            inversions[i] = OnScale(made.values[i], dof, RATIO, made.errors[i])
    return replace(made, inversions=inversions)


def rising(means: Estimates, rows: Sequence[Estimand[str]]) -> Estimates:
    """The means, with each curve of risks projected on those that never fall. Errors are kept."""
    timed = [
        i for i, row in enumerate(rows) if row.what == "outcome" and row.cells[0].outcome.follow_up
    ]
    timed.sort(key=lambda i: rows[i].cells[0].outcome.horizon or 0)
    values = means.values.copy()
    for curve in grouped(timed, lambda i: rows[i].cells[0].curve).values():
        if np.any(np.diff(values[curve]) < 0):
            values[curve] = scipy.optimize.isotonic_regression(values[curve]).x
    return replace(means, values=values)
