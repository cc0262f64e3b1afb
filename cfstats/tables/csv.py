"""Comma-separated values that a spreadsheet never runs as formulas."""

from __future__ import annotations

import csv
import io

from .layout import Contents, Row, flat_columns, padded
from .numbers import is_figures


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
    if not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    if is_figures(cell):
        # A lone negative number is read as one. An unseen space keeps "-2 (-3 to -1)" as text.
        return cell if " " not in cell and cell != "-∞" else " " + cell
    return "'" + cell
