"""Where every supplied row went."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.records import Records
from ..errors import plain
from ..sentences import capital
from .layout import Row, Spanner
from .table import Table


@dataclass(frozen=True)
class Flow:
    """The counts of everyone, or of one source and arm. The words are those of the table.

    Attributes
    ----------
    source, arm : str
        Empty for everyone. `source` is also empty if the study has one.
    supplied, analysed : int
    excluded : dict
        The count under each reason, which adds up to the difference between those two.
    outcomes : dict
        The count of those analysed in each state, such as "Outcome missing".
    totals : dict
        Any events and person-time.
    """

    source: str
    arm: str
    supplied: int
    excluded: dict[str, int]
    analysed: int
    outcomes: dict[str, int]
    totals: dict[str, float]


class Account(Table):
    """The table that `accounting()` returns, which keeps its counts for a flow diagram.

    Attributes
    ----------
    total : Flow
    groups : tuple of Flow
        One for each source and arm.
    nouns : (str, str)
        What is counted, such as ("person", "people").

    Examples
    --------
    >>> import cfstats as cf
    >>> account = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age").accounting()
    >>> account.total.supplied, [(each.arm, each.analysed) for each in account.groups]
    (1686, [('surgery = 0', 886), ('surgery = 1', 800)])
    """

    total: Flow
    groups: tuple[Flow, ...]
    nouns: tuple[str, str]


def account(
    records: Records,
    title: str | None,
    notes: Sequence[str] = (),
    groups: tuple[np.ndarray, Sequence[str], Sequence[Spanner]] | None = None,
    states: Iterable[tuple[str, np.ndarray]] = (),
    totals: Iterable[tuple[str, np.ndarray]] = (),
    nouns: tuple[str, str] | None = None,
    tell: Callable[[str], str] = plain,
) -> Account:
    """A table of the rows supplied, excluded and analysed.

    A row that is excluded for several reasons counts under the first, so that the table adds up.
    `groups` are each supplied row's column, and the columns' heads. Each of `states` is a line for
    some of the analysed rows, and each of `totals` is a sum over them. `tell` words any marks.
    """
    group, heads, spanners = groups or (np.zeros(len(records.kept), dtype=np.intp), (), ())
    nouns, analysed = nouns or records.nouns, group[records.kept]

    def sums(members: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """In each column, and then in all."""
        found = np.bincount(members, values, max(1, len(heads)))
        return np.append(found[: len(heads)], found.sum())

    excluded, reasons = dict[str, np.ndarray](), np.zeros(len(group), dtype=int)
    for reason, mask in records.excluded.items():
        name = capital(tell(reason.said or reason.words))  # two columns may have one label
        excluded[name] = excluded.get(name, 0) + sums(group[mask & (reasons == 0)])
        reasons += mask
    if several := int(np.sum(reasons > 1)):
        first = f"Each excluded {nouns[0]} counts under the first reason; {several:,} had several."
        notes = [first, *notes]
    supplied, kept = sums(group), sums(analysed)
    outcomes = {tell(name): sums(analysed[mask]) for name, mask in states}
    amounts = {tell(name): sums(analysed, values) for name, values in totals}

    def line(name: str, counts: np.ndarray, indent: int = 0) -> Row:
        return Row([name, *(f"{count:,}" for count in counts)], indent)

    def flow(j: int, arm: str) -> Flow:
        source = next((s.text for s in spanners if s.start <= j + 1 < s.stop), "")
        lost, seen, added = (
            {k: v[j].item() for k, v in d.items()} for d in (excluded, outcomes, amounts)
        )
        return Flow(source, arm, int(supplied[j]), lost, int(kept[j]), seen, added)

    rows = [line("Supplied", supplied), line("Excluded", supplied - kept)]
    rows += [line(name, counts, 1) for name, counts in excluded.items()]
    rows += [line("Analysed", kept), *(line(name, counts, 1) for name, counts in outcomes.items())]
    rows += [Row([name, *map(amount, values)]) for name, values in amounts.items()]
    head = capital(nouns[1])
    title = f"{head} supplied, excluded and analysed" if title is None else title
    notes = [tell(note) for note in notes]
    table = Account([head, *heads, "Total"], rows, title=title, spanners=spanners, notes=notes)
    each = tuple(flow(j, arm.replace("\n", " ")) for j, arm in enumerate(heads))
    vars(table).update(total=flow(len(heads), ""), groups=each, nouns=nouns)
    return table


def amount(total: float) -> str:
    """A count, or person-time to at least three digits."""
    return f"{total:,.0f}" if total >= 100 else f"{total:.3g}"
