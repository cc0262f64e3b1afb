"""Where every supplied row went."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..data.records import Records
from .layout import Row, Spanner
from .table import Table


def account(
    records: Records,
    title: str | None,
    notes: Sequence[str] = (),
    groups: tuple[np.ndarray, Sequence[str], Sequence[Spanner]] | None = None,
    states: Iterable[tuple[str, np.ndarray]] = (),
    totals: Iterable[tuple[str, np.ndarray]] = (),
) -> Table:
    """A table of the rows supplied, excluded and analysed.

    A row that is excluded for several reasons counts under the first, so that the table adds up.
    `groups` are each supplied row's column, and the columns' heads. Each of `states` is a line for
    some of the analysed rows, and each of `totals` is a sum over them.
    """
    group, heads, spanners = groups or (np.zeros(len(records.kept), dtype=np.intp), (), ())

    def line(name: str, members: np.ndarray, indent: int = 0) -> Row:
        counts = np.bincount(members, minlength=len(heads))[: len(heads)]
        return Row([name, *(f"{count:,}" for count in (*counts, len(members)))], indent)

    rows = [line("Supplied", group), line("Excluded", group[~records.kept])]
    reasons = np.zeros(len(group), dtype=int)
    for reason, mask in records.excluded.items():
        name = reason.words[0].upper() + reason.words[1:]
        rows.append(line(name, group[mask & (reasons == 0)], 1))
        reasons += mask
    if several := int(np.sum(reasons > 1)):
        noun = records.nouns[0]
        first = f"Each excluded {noun} counts under its first reason; {several:,} had several."
        notes = [first, *notes]
    analysed = group[records.kept]
    rows += [line("Analysed", analysed), *(line(name, analysed[mask], 1) for name, mask in states)]
    for name, values in totals:
        sums = np.bincount(analysed, values, len(heads))[: len(heads)]
        rows.append(Row([name, *map(amount, (*sums, sums.sum()))]))
    head = records.nouns[1].capitalize()
    title = f"{head} supplied, excluded and analysed" if title is None else title
    return Table([head, *heads, "Total"], rows, title=title, spanners=spanners, notes=notes)


def amount(total: float) -> str:
    """A count, or person-time to at least three digits."""
    return f"{total:,.0f}" if total >= 100 else f"{total:.3g}"
