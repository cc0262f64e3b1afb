"""The parts of a table, and the geometry that its writers share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any

from ..errors import check_count, plain

_BREAKS = re.compile(r"\r\n?|[\v\f\x85\u2028\u2029]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def clean(text: object) -> str:
    """Text that every format can hold: one kind of line break and no control characters."""
    return _UNPRINTABLE.sub("\ufffd", _BREAKS.sub("\n", plain(str(text)))).replace("\t", " ")


def texts(values: Iterable[object]) -> tuple[str, ...]:
    """Cleaned texts. A lone string is one text."""
    return tuple(map(clean, [values] if isinstance(values, str) else values))


def width(text: str) -> int:
    """Terminal columns in the longest line: two for a Chinese character, none for an accent."""
    return max(len(s) if s.isascii() else sum(map(_columns, s)) for s in text.split("\n"))


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


@dataclass(frozen=True)
class Row:
    """A row of formatted cells.

    Parameters
    ----------
    cells : sequence of str
        One for each column.
    indent : int
        Steps by which the first cell is indented.
    heading : bool
        The row has one cell, which spans the table and opens a section.

    Examples
    --------
    >>> Row(["Never", "81 (15%)"], indent=1).cells
    ('Never', '81 (15%)')
    """

    cells: Sequence[str]
    indent: int = 0
    heading: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", texts(self.cells))
        object.__setattr__(self, "indent", check_count("indent", self.indent, least=0))


@dataclass(frozen=True)
class Spanner:
    """A header over `columns[start:stop]`. Level 0 is just above the column names, 1 above that.

    Examples
    --------
    >>> Spanner("Trial", 1, 3).level
    0
    """

    text: str
    start: int
    stop: int
    level: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", clean(self.text))


@dataclass(frozen=True)
class Contents:
    """What a writer takes from a table."""

    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    title: str | None
    spanners: tuple[Spanner, ...]
    preamble: tuple[str, ...]
    notes: tuple[str, ...]
    stubs: int


def parts_of(table: Contents) -> dict[str, Any]:
    """The arguments that make these contents, without whatever a subclass adds."""
    return {field.name: getattr(table, field.name) for field in fields(Contents)}


def spanning(heads: Iterable[str]) -> list[Spanner]:
    """A spanner over each run of one head, from the second column on."""
    spanners, start = [], 1
    for head, run in groupby(heads):
        spanners.append(Spanner(head, start, start := start + len(list(run))))
    return spanners


def tiers(table: Contents) -> list[list[Spanner]]:
    """The rows of spanners from the top down, with a blank one over each uncovered column."""
    rows = []
    for level in sorted({s.level for s in table.spanners}, reverse=True):
        given = [s for s in table.spanners if s.level == level]
        covered = {j for s in given for j in range(s.start, s.stop)}
        blanks = [Spanner("", j, j + 1) for j in range(len(table.columns)) if j not in covered]
        rows.append(sorted(given + blanks, key=lambda s: s.start))
    return rows


def column_widths(table: Contents, gap: int = 0) -> list[int]:
    """Characters that each column needs, so that spanners and headings fit too."""
    widths = [width(name) for name in table.columns]
    spans = list(reversed(table.spanners))
    for row in table.rows:
        if row.heading:
            spans.append(Spanner("  " * row.indent + row.cells[0], 0, len(widths)))
            continue
        for j, cell in enumerate(row.cells):
            widths[j] = max(widths[j], width(cell) + (2 * row.indent if j == 0 else 0))
    for span in spans:
        count = span.stop - span.start
        short = width(span.text) - sum(widths[span.start : span.stop]) - gap * (count - 1)
        for j in range(span.start, span.stop):
            widths[j] += max(0, -(-short // count))
    return widths
