"""Where every supplied row went, by source and arm."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np

from ..errors import plural
from ..present.sentences import capital
from ..tables import Names, Spanner, Table
from ..tables.accounting import account
from .outcome import Outcome
from .prepared import Prepared
from .targets import is_single_arm

SOURCES = ("Observational", "Trial", "No source")
SINGLE_ARM = ("External controls", "Single-arm trial", "No source")


def counted(prepared: Prepared) -> tuple[str, str]:
    """What one analysed row is called, and several. A cluster may be one person, seen often."""
    if prepared.settings.is_long:
        return prepared.sample.nouns
    return ("observation", "observations") if prepared.sample.clustered else ("person", "people")


def accounting(
    prepared: Prepared, title: str | None = None, used: int | None = None, labels: Any = None
) -> Table:
    """The account of a study's rows, with the outcomes of those that are analysed.

    `used` is the count of rows in some estimates, for a note if it is not all of those analysed.
    """
    sample, notes = prepared.sample, list(prepared.history)
    if prepared.settings.is_long:
        notes.append("Arms are those at time zero. For who keeps to a strategy, see overlap().")
    if sample.nobs < sample.count:
        notes.append("A person's event and periods count once for each start that they follow.")
    if len(prepared.outcomes) > 1:
        notes.append("At each time, the lines on outcomes add up to the rows analysed.")
    if prepared.settings.weights is not None:
        notes.append("Counts are of rows, without their sampling weights.")
    if sample.completeness is not None:
        notes.append(
            f"The rows analysed are weighted to stand for {len(sample.completeness.rows):,}, which "
            "includes those that were excluded only for a missing value."
        )
    if used is not None and used != sample.nobs:
        notes.append(f"These estimates use {plural(used, 'row')}.")

    width = len(sample.arms) + 1  # an unknown source or arm, coded -1, comes last
    cell = sample.supplied_source.astype(np.intp) % 3 * width + sample.supplied_arm % width
    present = np.flatnonzero(np.bincount(cell))
    sources, arms = np.divmod(present, width)
    names, treatment = Names(labels), sample.arms.name
    levels = [names.arm(treatment, level) for level in sample.arms.levels]
    levels = levels if sample.dose is None else [names.variable(treatment)]
    levels.append("No treatment\nrecorded")
    spanners, start = [], 1
    heads = SINGLE_ARM if is_single_arm(prepared) else SOURCES
    for source, members in groupby(sources if prepared.settings.trial else ()):
        spanners.append(Spanner(heads[source], start, start := start + len(list(members))))
    groups = np.searchsorted(present, cell), [levels[arm] for arm in arms], spanners
    states = (state for outcome in prepared.outcomes for state in _outcomes(outcome).items())
    totals = []
    if (follow_up := prepared.outcomes[0].follow_up) is not None:
        until = f" up to time {follow_up.end:g}"
        totals = [(capital(name) + until, own) for name, own in follow_up.whole.totals.items()]
    return account(sample, title, notes, groups, states, totals)


def _outcomes(outcome: Outcome) -> dict[str, np.ndarray]:
    """The states of an analysed row's outcome, which do not overlap."""
    if outcome.horizon is None:
        return {"Outcome seen": outcome.seen, "Outcome missing": ~outcome.seen}
    time = f"time {outcome.horizon:g}"
    states = {
        f"Outcome seen at {time}": outcome.seen,
        f"Censored before {time}": outcome.censored,
    }
    if (waiting := outcome.recorded & ~outcome.seen & ~outcome.censored).any():
        states[f"Not followed between the origin and {time}"] = waiting
    return states | ({} if outcome.recorded.all() else {"Outcome missing": ~outcome.recorded})
