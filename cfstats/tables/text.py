"""Plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from .layout import Contents, column_widths, tiers, width

GAP = 3


def to_text(table: Contents) -> str:
    """Labels to the left and figures to the right, between three rules."""
    widths = column_widths(table, GAP)
    total = sum(widths) + GAP * (len(widths) - 1)
    sides = ["<" if j < table.stubs else ">" for j in range(len(widths))]

    def wrap(paragraphs: Iterable[str]) -> list[str]:
        room = min(max(total, 72), 100)
        lines = [line for paragraph in paragraphs for line in paragraph.split("\n")]
        return [s for line in lines for s in textwrap.wrap(line, room, break_on_hyphens=False)]

    lines = [*wrap([table.title or "", *table.preamble]), "=" * total]
    for tier in tiers(table):
        spans = [sum(widths[s.start : s.stop]) + GAP * (s.stop - s.start - 1) for s in tier]
        rules = ["-" * span if s.text else "" for s, span in zip(tier, spans, strict=True)]
        for cells in [s.text for s in tier], rules:
            lines += _lines(cells, spans, "^" * len(tier))
    depth = max(name.count("\n") for name in table.columns)
    names = ["\n" * (depth - name.count("\n")) + name for name in table.columns]
    lines += [*_lines(names, widths, sides), "-" * total]
    for i, row in enumerate(table.rows):
        first = textwrap.indent(row.cells[0], "  " * row.indent)
        if row.heading:
            lines += ["", first] if i and not table.rows[i - 1].heading else [first]
        else:
            lines += _lines([first, *row.cells[1:]], widths, sides)
    return "\n".join([*lines, "=" * total, *wrap(table.notes)])


def _lines(cells: Sequence[str], widths: Sequence[int], sides: Sequence[str]) -> list[str]:
    return [
        (" " * GAP).join(map(_pad, line, widths, sides)).rstrip()
        for line in zip_longest(*(cell.split("\n") for cell in cells), fillvalue="")
    ]


def _pad(text: str, room: int, side: str) -> str:
    return f"{text:{side}{room + len(text) - width(text)}}"
