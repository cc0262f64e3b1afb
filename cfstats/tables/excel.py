"""Excel: one sheet in which every cell is text, never a formula."""

from __future__ import annotations

import math
from typing import BinaryIO

from .layout import Contents, column_widths, tiers, width

LONGEST = 50  # characters in a column before its cells wrap
NARROWEST = 60  # characters across the sheet, to leave room for the notes


def write_excel(table: Contents, file: BinaryIO) -> None:
    """Write a workbook that prints one page wide."""
    from lxml.etree import SerialisationError
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Border, Font, Side
    from openpyxl.utils import get_column_letter

    book = Workbook()
    book.properties.creator = None
    sheet = book.active
    sheet.title = "Table"
    count = len(table.columns)
    widths = [min(w, LONGEST) + 4.0 for w in column_widths(table)]
    widths = [w * max(1, NARROWEST / sum(widths)) for w in widths]
    for j, characters in enumerate(widths):
        sheet.column_dimensions[get_column_letter(j + 1)].width = characters

    def put(i: int, start: int, stop: int, text: str, font: Font, **alignment: str | int) -> None:
        cell = sheet.cell(i, start + 1, text or None)
        if text:
            cell.data_type = "s"  # openpyxl takes "=1+1" for a formula and "#N/A" for an error
        cell.number_format, cell.font = "@" if len(text) < 256 else "General", font
        cell.alignment = Alignment(wrap_text=True, **alignment)
        if stop - start > 1:
            sheet.merge_cells(start_row=i, end_row=i, start_column=start + 1, end_column=stop)
        # Excel does not fit the height of a merged cell to its text.
        room = sum(widths[start:stop]) * 10 / font.size
        lines = sum(max(1, math.ceil(width(line) / room)) for line in text.split("\n"))
        row = sheet.row_dimensions[i]
        row.height = max(row.height or 0, 1.3 * font.size * lines + 4)

    def rule(i: int, start: int, stop: int, **sides: str) -> None:
        for j in range(start, stop):
            cell = sheet.cell(i, j + 1)
            kept = {"top": cell.border.top, "bottom": cell.border.bottom}
            cell.border = Border(**kept | {name: Side(style) for name, style in sides.items()})

    plain, bold, small = Font("Arial", 10), Font("Arial", 10, b=True), Font("Arial", 9)
    sides = ["left" if j < table.stubs else "center" for j in range(count)]
    i = 1
    above = [(table.title, Font("Arial", 11, b=True))] if table.title else []
    for text, font in above + [(text, plain) for text in table.preamble]:
        put(i, 0, count, text, font, vertical="top")
        i += 1
    top = i
    for tier in tiers(table):
        for spanner in tier:
            if spanner.text:
                put(i, spanner.start, spanner.stop, spanner.text, bold, horizontal="center")
                rule(i, spanner.start, spanner.stop, bottom="thin")
        i += 1
    for j, name in enumerate(table.columns):
        put(i, j, j + 1, name, bold, horizontal=sides[j])
    rule(top, 0, count, top="medium")
    rule(i, 0, count, bottom="thin")
    sheet.print_title_rows = f"{top}:{i}"
    for row in table.rows:
        i += 1
        if row.heading:
            put(i, 0, count, row.cells[0], bold, horizontal="left", indent=row.indent)
            continue
        for j, text in enumerate(row.cells):
            indent = row.indent if j == 0 else 0
            put(i, j, j + 1, text, plain, horizontal=sides[j], vertical="center", indent=indent)
    rule(i, 0, count, bottom="medium")
    for note in table.notes:
        i += 1
        put(i, 0, count, note, small, vertical="top")

    sheet.sheet_view.showGridLines = False
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.page_setup.fitToHeight = 0
    try:
        book.save(file)
    except SerialisationError as error:  # openpyxl drafts each sheet in a temporary file
        raise OSError(f"Could not write in the folder for temporary files: {error}") from error
