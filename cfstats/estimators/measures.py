"""The measures of an effect: a mean under one strategy, or a contrast of two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import CfstatsError
from ..inference.contrasts import Contrast, compare, difference, odds_ratio, ratio
from ..inference.estimates import Estimates
from ..inference.intervals import DIFFERENCE, RATIO, RISK_DIFFERENCE, Scale
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from .cells import Cell


@dataclass(frozen=True)
class Measure:
    """A mean under one strategy, or a `contrast` of the means under two."""

    words: str
    contrast: Contrast | None = None
    of: str = "outcome"  # or "time" free of the event, or "rate"
    of_risks: str = ""  # its words for a 0/1 outcome, and for a count with an offset
    of_rates: str = ""

    def named(self, prepared: Prepared) -> str:
        own = self.of_risks if prepared.outcomes[0].binary else ""
        return (own if prepared.offset is None else self.of_rates) or self.words

    def scale(self, outcome: Outcome) -> Scale:
        if self.contrast is None:
            return outcome.scale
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
}
MEASURE_ALIASES = {
    "risk": "mean",
    "risk_difference": "difference",
    "risk_ratio": "ratio",
    "rate_ratio": "ratio",
}


def contrasted(
    means: Estimates, cells: Sequence[Cell], wanted: Sequence[tuple[str, Sequence[int]]]
) -> Estimates:
    """Each wanted measure, of the means at its positions. Each mean has one of `cells`."""
    scales = [cell.outcome.scale for cell in cells]
    for name, places in wanted:
        for i in places if MEASURES[name].contrast is ratio else ():
            if not scales[i].counts_events and means.values[i] < 1e-9:
                raise CfstatsError(
                    f"The {cells[i].estimator} mean under {cells[i].policy.label!r}"
                    f"{cells[i].group.words} is {means.values[i]:z.4f}, and a ratio needs means "
                    'that are positive. Use measure="difference".'
                )
    return compare(means, scales, [(MEASURES[name].contrast, places) for name, places in wanted])
