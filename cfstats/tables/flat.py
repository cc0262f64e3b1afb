"""The formats with one row of headers and no merged cells: CSV and Markdown."""

from __future__ import annotations

import csv
import io
import re

from .layout import Contents, Row, width
from .numbers import is_figures

# An underscore inside a word is not markup, nor is "<" before a number or a space.
_MARKUP = re.compile(r"[\\`*\[\]|~$&^@]|<(?![\d\s=])|(?<![^\W_])_|_(?![^\W_])")


def flat_columns(table: Contents) -> list[str]:
    """Column names that include their spanners."""
    return [
        " / ".join(
            part.replace("\n", " ")
            for part in [*(s.text for s in table.spanners if s.start <= j < s.stop), name]
            if part
        )
        for j, name in enumerate(table.columns)
    ]


def padded(table: Contents, row: Row) -> list[str]:
    """A row's cells, with blanks to fill out a heading."""
    return [*row.cells, *[""] * (len(table.columns) - len(row.cells))]


def to_csv(table: Contents) -> str:
    """The header comes first and every row has the same length, so any reader takes it."""
    prose = [*filter(None, [table.title]), *table.preamble, *table.notes]
    rows = [Row(flat_columns(table)), *table.rows]
    rows += [Row([text]) for text in ["", *prose]] if prose else []
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in rows:
        first, *rest = map(_inert, padded(table, row))
        writer.writerow(["  " * row.indent + first, *rest])
    return out.getvalue()


def _inert(cell: str) -> str:
    """A cell that a spreadsheet never runs as a formula."""
    if not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    if is_figures(cell):
        # A lone negative number is read as one. An unseen space keeps "-2 (-3 to -1)" as text.
        return cell if " " not in cell and cell != "-∞" else " " + cell
    return "'" + cell


def to_markdown(table: Contents) -> str:
    """The title, the preamble, the grid and the notes, as paragraphs."""
    grid = [[_escape(name) for name in flat_columns(table)]]
    for row in table.rows:
        first, *rest = map(_escape, padded(table, row))
        grid.append(["&emsp;" * row.indent + (_bold(first) if row.heading else first), *rest])
    widths = [max(3, *map(width, column)) for column in zip(*grid, strict=True)]
    rule = [":" + "-" * (w - 2) + ("-" if j < table.stubs else ":") for j, w in enumerate(widths)]
    lines = [
        "| " + " | ".join(c + " " * (w - width(c)) for c, w in zip(row, widths, strict=True)) + " |"
        for row in [grid[0], rule, *grid[1:]]
    ]
    title = [_bold(_escape(table.title))] if table.title else []
    above, below = map(_paragraph, table.preamble), map(_paragraph, table.notes)
    return "\n\n".join([*title, *above, "\n".join(lines), *below])


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.strip()).replace("\n", "<br>")


def _bold(text: str) -> str:
    return f"**{text}**" if text else ""


def _paragraph(text: str) -> str:
    """Prose whose first characters cannot start a heading, a list or a quotation."""
    return re.sub(r"^(\d+(?=[.)] )|(?=[#>+-]))", r"\1\\", _escape(text))
