"""Which cohort is compared with which controls, between which two periods."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ...errors import CfstatsError, listing
from ...ledger import Ledger
from .panel import Panel


@dataclass(frozen=True)
class Comparison:
    """Cells of one cohort that share their records and covariates, and so their fits.

    Each cell has a position among the estimates, a period and a base period.
    """

    key: Hashable
    cohort: int
    records: np.ndarray
    positions: list[int] = field(default_factory=list)
    periods: list[int] = field(default_factory=list)
    bases: list[int] = field(default_factory=list)

    def outcomes(self, panel: Panel) -> np.ndarray:
        """(cells, records): each change in a panel, or the outcome itself in cross-sections."""
        outcome = panel.outcome.take(self.records, axis=-1)
        if not panel.wide:
            return outcome[None] - outcome.mean()
        changes = outcome[self.periods]
        changes -= outcome[self.bases]
        return changes


class Plan:
    """Every (cohort, period) cell that the data allow, grouped into comparisons.

    After treatment the base period is the last untreated one. Before it, the base is the
    previous period, so that the cell is a placebo effect. Where the cohort or its controls were
    not seen then, it is the latest in which they were. No cell uses a period from `end` on.
    """

    def __init__(self, panel: Panel, control: str) -> None:
        starts, labels = panel.starts, panel.timeline.labels
        self.cells: list[tuple[int, int]] = []
        self.pairs: list[tuple[int, int]] = []  # each cell's period and base period
        self.notes = Ledger()
        self._found: dict[Hashable, Comparison] = {}
        self.end = end = self._last_untreated(panel, control)
        links, lacking = panel.links(), []
        for cohort in np.flatnonzero(starts < end).tolist():
            for period in range(1, end):
                untreated = starts > (period if control == "not_yet" else len(labels) - 1)
                untreated[cohort] = False
                for base in reversed(range(min(period, int(starts[cohort])))):
                    both = links[:, [base, period]]
                    linked = (both[:, 0] == both[:, 1]) & (both[:, 0] >= 0)
                    controls = untreated & linked if panel.wide else untreated
                    if linked[cohort] and (both[controls] >= 0).any(axis=0).all():
                        self._add(panel, cohort, period, base, controls)
                        break
                else:
                    lacking.append(cell_name(panel, cohort, period))
        if lacking:
            self.notes.warn(
                f"No estimate of {listing(lacking)}: the cohort or its controls have no rows in "
                "that period, or in an earlier one to compare it with."
            )
        if not any(period >= starts[cohort] for cohort, period in self.cells):
            raise CfstatsError(
                "No cohort has untreated controls in a period after its treatment, so no effect "
                f"can be estimated. {' '.join((panel.notes | self.notes).texts)}"
            )
        self.comparisons = list(self._found.values())

    def _last_untreated(self, panel: Panel, control: str) -> int:
        """One past the last period in which anybody is untreated."""
        end, labels = int(panel.starts[panel.cohort.max()]), panel.timeline.labels
        if end < len(labels) and control == "never":
            raise CfstatsError(
                f"No unit is never treated ({panel.names.first_treated!r} missing or 0), so "
                'control="never" has no controls. Use control="not_yet". '
                + " ".join(panel.notes.texts)
            )
        if end < len(labels):
            self.notes.warn(
                f"Every unit is treated from {labels[end]}, so that period and any later one have "
                f"no estimate, and cohort {panel.cohorts[-1].label} serves only as a control."
            )
        return end

    def _add(self, panel: Panel, cohort: int, period: int, base: int, controls: np.ndarray) -> None:
        when = (base if panel.varying else None) if panel.wide else (base, period)
        key = (cohort, controls.tobytes(), when)
        if key not in self._found:
            among = controls[panel.cohort] | (panel.cohort == cohort)
            if not panel.wide:
                among &= (panel.period == base) | (panel.period == period)
            self._found[key] = Comparison(key, cohort, np.flatnonzero(among))
        comparison = self._found[key]
        comparison.positions.append(len(self.cells))
        comparison.periods.append(period)
        comparison.bases.append(base)
        self.cells.append((cohort, period))
        self.pairs.append((period, base))


def cell_name(panel: Panel, cohort: int, period: int) -> str:
    return f"ATT({panel.cohorts[cohort].label},{panel.timeline.labels[period]})"
