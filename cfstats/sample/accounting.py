"""Where every supplied row went, by source and arm."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import marks
from ..data.records import Reason, Records
from ..present.prose import Prose
from ..present.report import Vocabulary
from ..sentences import capital
from ..tables import Names
from ..tables.accounting import Account, account
from ..tables.layout import spanning
from ..tables.names import LabelMap
from .long.settings import LongSettings
from .outcome import Outcome
from .prepared import Prepared
from .targets import is_single_arm

SOURCES = ("Observational", "Trial", "No source")
SINGLE_ARM = ("External controls", "Single-arm trial", "No source")


def vocabulary_of(prepared: Prepared) -> Vocabulary:
    """A study's labels, its arms, its column of time, and what it calls a row."""
    settings, sample = prepared.settings, prepared.sample
    *times, _ = settings.outcome.response
    own = Vocabulary(
        sources={"strategy": sample.arms.name},
        arms=sample.arms.levels,
        labels=settings.labels,
        clock=(times[-1].column or times[-1].text) if times else None,
        # A cluster may be one person, measured several times.
        nouns=("observation", "observations") if sample.clustered else ("person", "people"),
    )
    if isinstance(settings, LongSettings):
        time, nouns = "Periods from time zero", ("person", "people")
        return replace(own, time=time, clock=settings.layout.time, nouns=nouns)
    return own


def accounting(
    prepared: Prepared,
    title: str | None = None,
    used: int | None = None,
    labels: LabelMap | None = None,
    matched: np.ndarray | bool = True,
) -> Account:
    """The account of a study's rows, with the outcomes of those that are analysed.

    `used` is the count of rows in some estimates, for a note if it is not all of those analysed.
    Rows that are not `matched` count as excluded.
    """
    sample, notes = prepared.sample, list(prepared.history)
    if prepared.settings.is_long:
        notes.append("Arms are those at time zero.")
    if sample.nobs < sample.count:
        notes.append("A person's event and periods count once for each start that they follow.")
    if len(prepared.outcomes) > 1:
        notes.append("At each time, the lines on outcomes add up to the number analysed.")
    if prepared.settings.weights is not None:
        notes.append(f"Counts are of {marks.PEOPLE}, without their sampling weights.")
    if sample.completeness is not None:
        notes.append(
            f"Those analysed are weighted to stand for {len(sample.completeness.rows):,}, which "
            "includes those who were excluded only for a missing value."
        )
    if used is not None and used != sample.nobs and np.all(matched):
        notes.append(f"These estimates use {marks.people(used)}.")

    width = len(sample.arms) + 1  # an unknown source or arm, coded -1, comes last
    cell = sample.supplied_source.astype(np.intp) % 3 * width + sample.supplied_arm % width
    present = np.flatnonzero(np.bincount(cell))
    sources, arms = np.divmod(present, width)
    prose = Prose(vocabulary_of(prepared), Names(labels))
    names, treatment = prose.names, sample.arms.name
    levels = [names.arm(treatment, level) for level in sample.arms.levels]
    levels = levels if sample.dose is None else [names.variable(treatment)]
    levels.append("No treatment\nrecorded")
    heads = SINGLE_ARM if is_single_arm(prepared) else SOURCES
    spanners = spanning(heads[source] for source in sources) if prepared.settings.trial else []
    groups = np.searchsorted(present, cell), [levels[arm] for arm in arms], spanners
    states = [state for outcome in prepared.outcomes for state in _outcomes(outcome).items()]
    totals = []
    if (follow_up := prepared.outcomes[0].follow_up) is not None:
        for name, own in follow_up.whole.totals.items():
            name = f"person-{prose.unit}s" if name == "person-time" and prose.unit else name
            totals.append((f"{capital(name)} up to {marks.time(follow_up.end)}", own))
    nouns = sample.nouns if sample.nouns[0] == "start" else prose.nouns
    records: Records = sample
    if isinstance(matched, np.ndarray) and not matched.all():
        unmatched = np.zeros(len(sample.kept), dtype=bool)
        unmatched[sample.kept] = ~matched
        records = Records(len(unmatched), sample.excluded | {Reason("not matched"): unmatched})
        states, totals = ([(name, x[matched]) for name, x in each] for each in (states, totals))
    return account(records, title, notes, groups, states, totals, nouns, prose.tell)


def _outcomes(outcome: Outcome) -> dict[str, np.ndarray]:
    """The states of an analysed row's outcome, which do not overlap."""
    if outcome.horizon is None:
        return {"Outcome seen": outcome.seen, "Outcome missing": ~outcome.seen}
    time = marks.time(outcome.horizon)
    states = {
        f"Outcome seen at {time}": outcome.seen,
        f"Censored before {time}": outcome.censored,
    }
    if (waiting := outcome.recorded & ~outcome.seen & ~outcome.censored).any():
        states[f"Not followed between the origin and {time}"] = waiting
    return states | ({} if outcome.recorded.all() else {"Outcome missing": ~outcome.recorded})
