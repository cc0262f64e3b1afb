"""Where every supplied row went, by source and arm."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np

from ..errors import plural
from ..tables import Names, Row, Spanner, Table
from .prepared import Prepared
from .targets import is_single_arm

TITLE = "Rows supplied, excluded and analysed"
SOURCES = ("Observational", "Trial", "No source")
SINGLE_ARM = ("External controls", "Single-arm trial", "No source")


def accounting(
    prepared: Prepared, title: str | None = None, used: int | None = None, labels: Any = None
) -> Table:
    """A table of the rows supplied, excluded and analysed, and of the outcomes among the last.

    A row that is excluded for several reasons counts under the first, so that the table adds up.
    `used` is the count of rows in some estimates, for a note if it is not all of those analysed.
    """
    sample = prepared.sample
    width = len(sample.arms) + 1  # an unknown source or arm, coded -1, comes last
    cell = sample.supplied_source.astype(np.intp) % 3 * width + sample.supplied_arm % width
    present, analysed = np.flatnonzero(np.bincount(cell)), cell[sample.kept]

    def line(name: str, cells: np.ndarray, indent: int = 0) -> Row:
        counts = np.bincount(cells, minlength=3 * width)[present]
        return Row([name, *(f"{count:,}" for count in (*counts, counts.sum()))], indent)

    rows = [line("Supplied", cell), line("Excluded", cell[~sample.kept])]
    counted, notes = np.zeros(len(cell), dtype=bool), list(prepared.history)
    for reason, mask in sample.excluded.items():
        rows.append(line(reason[0].upper() + reason[1:], cell[mask & ~counted], 1))
        counted |= mask
    if sample.excluded and (several := int(np.sum(sum(sample.excluded.values()) > 1))):
        notes.append(f"Each excluded row counts under its first reason; {several:,} had several.")
    rows.append(line("Analysed", analysed))
    for outcome in prepared.outcomes:
        rows += [line(name, analysed[mask], 1) for name, mask in _outcomes(outcome).items()]
    if len(prepared.outcomes) > 1:
        notes.append("At each time, the lines on outcomes add up to the rows analysed.")
    if prepared.settings.weights is not None:
        notes.append("Counts are of rows, without their sampling weights.")
    if sample.completeness is not None:
        notes.append(
            f"The rows analysed are weighted to stand for {len(sample.completeness.rows):,}, which "
            "includes those that were excluded only for a missing value."
        )
    if used is not None and used != sample.count:
        notes.append(f"These estimates use {plural(used, 'row')}.")
    sources, arms = np.divmod(present, width)
    names, treatment = Names(labels), sample.arms.name
    levels = [names.arm(treatment, level) for level in sample.arms.levels]
    levels = levels if sample.dose is None else [names.variable(treatment)]
    levels.append("No treatment\nrecorded")
    spanners, start = [], 1
    heads = SINGLE_ARM if is_single_arm(prepared) else SOURCES
    for source, members in groupby(sources if prepared.settings.trial else ()):
        spanners.append(Spanner(heads[source], start, start := start + len(list(members))))
    columns = ["Rows", *(levels[arm] for arm in arms), "Total"]
    return Table(
        columns, rows, title=TITLE if title is None else title, spanners=spanners, notes=notes
    )


def _outcomes(outcome: Any) -> dict[str, np.ndarray]:
    """The states of an analysed row's outcome, which do not overlap."""
    if outcome.horizon is None:
        return {"Outcome seen": outcome.seen, "Outcome missing": ~outcome.seen}
    time = f"time {outcome.horizon:g}"
    states = {
        f"Outcome seen at {time}": outcome.seen,
        f"Censored before {time}": outcome.recorded & ~outcome.seen,
    }
    return states | ({} if outcome.recorded.all() else {"Outcome missing": ~outcome.recorded})
