"""Subgroups as a paper shows them: an overall line, and each variable's levels under its name."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..tables import Row, Spanner, Table, numbers
from .labels import Wording, grouped, nesting, path
from .levels import Level
from .notes import Notes, footnotes, subtitle
from .report import LabelPath, Labels, Reported
from .summary import decimals, figures, shown_decimals, spelt_out, surroundings, with_level

SUBGROUP = ("variable", "group")
INTERACTION = "P for interaction"
Counts = Mapping[Hashable, tuple[float, float]]  # by strategy: the events, or NaN, and the people


@dataclass(frozen=True, eq=False)
class Beside:
    """What is shown beside the estimates of subgroups.

    `tests` has the positions of each variable's levels, with the P value for their interaction.
    `counts` are those of each estimate, and then of each `overall` one.
    """

    tests: Mapping[frozenset[int], float]
    overall: Reported | None = None
    counts: Sequence[Counts] = ()
    counted: str = "N"


class SubgroupLine(NamedTuple):
    """A variable's heading, or else an estimate at a position of some results."""

    variable: Hashable  # None for the overall line
    level: Level | None
    text: str
    counts: Mapping[str, str] = {}
    estimate: str = ""
    test: str = ""
    source: tuple[Reported, int] | None = None


def counts_header(beside: Beside) -> str:
    has_events = any(np.isfinite(events) for own in beside.counts for events, _ in own.values())
    return f"Events/{beside.counted}" if has_events else beside.counted


def subgroup_lines(
    results: Reported,
    beside: Beside,
    chosen: Sequence[int],
    wording: Wording,
    alpha: float,
    digits: int | None = None,
) -> dict[LabelPath, list[SubgroupLine]]:
    """The lines for each combination of the other labels that vary among the `chosen`."""
    every = [results, *filter(None, [beside.overall])]
    printed = [
        figures(own, alpha, shown_decimals(own, wording, places, digits), wording)
        for own, places in zip(every, decimals(every, digits), strict=True)
    ]

    def level(i: int) -> Level:
        own = results.labels[i]["group"]
        return own if isinstance(own, Level) else Level(wording.sources["group"], own)

    def line(side: int, i: int, own: Level | None) -> SubgroupLine:
        counts = beside.counts[side * len(results.labels) + i] if beside.counts else {}
        return SubgroupLine(
            own and own.variable,
            own,
            wording.value("group", own) if own else wording.header("overall"),
            {wording.phrase((("strategy", arm),)): _fraction(*n) for arm, n in counts.items()},
            printed[side][i],
            source=(every[side], i),
        )

    def lines(members: list[int]) -> Iterator[SubgroupLine]:
        if (
            beside.overall
            and (shared := _others(results.labels[members[0]])) in beside.overall.labels
        ):
            yield line(1, beside.overall.labels.index(shared), None)
        for variable, own in grouped(members, lambda i: level(i).variable).items():
            pvalue = beside.tests.get(frozenset(own), np.nan)  # none if a level is left out
            test = "" if np.isnan(pvalue) else numbers.pvalue(pvalue, alpha)
            yield SubgroupLine(variable, None, wording.value("variable", variable), test=test)
            yield from (line(0, i, level(i)) for i in own)

    others = nesting([_others(results.labels[i]) for i in chosen])[0]
    found = grouped(chosen, lambda i: path(results.labels[i], others))
    return {labels: list(lines(members)) for labels, members in found.items()}


def _others(labels: Labels) -> Labels:
    return {column: value for column, value in labels.items() if column not in SUBGROUP}


def _fraction(events: float, people: float) -> str:
    return f"{people:,.0f}" if np.isnan(events) else f"{events:,.0f}/{people:,.0f}"


def subgroup_table(
    results: Reported,
    beside: Beside,
    wording: Wording,
    alpha: float,
    digits: int | None,
    title: str | None,
    notes: Notes,
) -> Table:
    """The summary, with the columns of the figure."""
    sections = subgroup_lines(results, beside, range(len(results.labels)), wording, alpha, digits)
    every = [line for lines in sections.values() for line in lines]
    # The reference comes last, as it does in a contrast.
    arms = sorted(
        dict.fromkeys(arm for line in every for arm in line.counts),
        key=lambda arm: any(arm in [*line.counts][1:] for line in every),
    )
    rows = []
    for labels, lines in sections.items():
        rows += [Row([wording.phrase(labels)], heading=True)] if labels else []
        for line in lines:
            cells = [
                line.text,
                *(line.counts.get(arm, "") for arm in arms),
                line.estimate,
                line.test,
            ]
            rows.append(Row(cells, bool(labels) + (line.level is not None)))
    heading = with_level(wording.heading(results.labels), alpha, results)
    shared = tuple(pair for pair in nesting(results.labels)[1] if pair[0] not in SUBGROUP)
    below = map(" ".join, footnotes(results, wording, notes, with_pvalues=False))
    table = Table(
        [wording.header("subgroup"), *arms, heading, INTERACTION],
        rows,
        title=wording.tell(results.report.title) if title is None else title,
        spanners=[Spanner(counts_header(beside), 1, 1 + len(arms))] if arms else [],
        **surroundings(subtitle(results, wording, shared), below, results.at_bound.any(), notes),
    )
    return spelt_out(table, notes)
