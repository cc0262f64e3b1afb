"""Markdown, with a pipe table."""

from __future__ import annotations

import re

from .layout import Contents, flat_columns, padded, width

# An underscore inside a word is not markup, nor is "<" before a number or a space.
_MARKUP = re.compile(r"[\\`*\[\]|~$&^@]|<(?![\d\s=])|(?<![^\W_])_|_(?![^\W_])")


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
