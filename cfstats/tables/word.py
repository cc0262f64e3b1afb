"""Word: a real table that can be edited, with its header repeated on every page."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from .layout import Contents, column_widths, parts_of, tiers

if TYPE_CHECKING:
    from docx.document import Document
    from docx.oxml.xmlchemy import BaseOxmlElement
    from docx.styles.style import ParagraphStyle
    from docx.table import Table, _Cell
    from docx.text.paragraph import Paragraph

FONT = "Times New Roman"
HEAVY, LIGHT = 10, 4  # eighths of a point
SHORT, LONG = 612, 792  # points: the sides of the page
MARGIN, PADDING = 54, 12  # points: around the page, and beside the text of a cell
LONGEST, HEAD = 40, 14  # characters in a column before its cells wrap, and before its head may


def write_word(table: Contents, file: BinaryIO) -> None:
    """Write a document of one table."""
    document = new_document()
    turn_page(document, is_wide(table))
    add_table(document, table)
    document.save(file)


def new_document() -> Document:
    import docx
    from docx.shared import Pt

    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.comments = ""
    page, normal = document.sections[0], document.styles["Normal"]
    page.left_margin = page.right_margin = Pt(MARGIN)
    normal.font.name = FONT
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(2)
    normal.paragraph_format.line_spacing = 1
    return document


def turn_page(document: Document, landscape: bool) -> None:
    """Set the shape of the last section's pages."""
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    page = document.sections[-1]
    page.orientation = WD_ORIENT.LANDSCAPE if landscape else WD_ORIENT.PORTRAIT
    page.page_width, page.page_height = map(Pt, (LONG, SHORT) if landscape else (SHORT, LONG))


def _characters(table: Contents) -> list[int]:
    """The width of each column, once its head and its long cells are wrapped."""
    heads = tuple(
        "\n".join(textwrap.fill(s, HEAD, break_long_words=False) for s in c.split("\n"))
        for c in table.columns
    )
    wrapped = replace(Contents(**parts_of(table)), columns=heads)
    return [min(width, LONGEST) for width in column_widths(wrapped)]


def _needs(characters: list[int], size: float) -> list[float]:
    # A short cell may be one bold word; a long one has narrow spaces and brackets.
    return [size * (0.36 * n + 0.32 * min(n, 12)) + PADDING for n in characters]


def is_wide(table: Contents) -> bool:
    """Whether it needs a landscape page, even in small type."""
    return sum(_needs(_characters(table), 8)) > SHORT - 2 * MARGIN


def add_table(document: Document, table: Contents) -> None:
    """Add a table, with its title and notes, in the largest type that fits the page."""
    from docx.shared import Pt

    room, characters = (LONG if is_wide(table) else SHORT) - 2 * MARGIN, _characters(table)
    size = next((size for size in (10, 9, 8) if sum(_needs(characters, size)) <= room), 7)
    style, needs = text_style(document, size), _needs(characters, size)
    above = [document.add_paragraph(style=style)] if table.title else []
    for paragraph in above:
        title = paragraph.add_run(table.title)
        title.bold, title.font.size = True, Pt(size + 1)
    for paragraph in above + [document.add_paragraph(text, style) for text in table.preamble]:
        paragraph.paragraph_format.keep_with_next = True
        paragraph.paragraph_format.space_after = Pt(5)

    grid = document.add_table(0, len(table.columns))
    grid.autofit = False
    for column, points in zip(grid.columns, needs, strict=True):
        column.width = Pt(points * room / sum(needs))
    _fill(grid, table)
    for paragraph in grid._tbl.xpath(".//w:p"):
        paragraph.style = style.style_id

    for note in table.notes:
        document.add_paragraph(note, text_style(document, size - 1))


def text_style(document: Document, size: int) -> ParagraphStyle:
    """The document's style for text of this size."""
    from docx.enum.style import WD_STYLE_TYPE
    from docx.shared import Pt

    if (name := f"Text {size}") not in document.styles:
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size = document.styles["Normal"], Pt(size)
    return document.styles[name]


def _fill(grid: Table, table: Contents) -> None:
    header = []
    for tier in tiers(table):
        cells = _add_row(grid, header=True)
        header.append([_merge(cells[s.start : s.stop]) for s in tier])
        for spanner, cell in zip(tier, header[-1], strict=True):
            paragraph = _write(cell, spanner.text, centre=True, bold=True)
            if spanner.text:  # under the paragraph, not the cell, so that neighbours' rules part
                borders = _element("pBdr")
                borders.append(_border("bottom", LIGHT))
                paragraph._p.get_or_add_pPr().insert(0, borders)
    header.append(cells := _add_row(grid, header=True))
    for j, cell in enumerate(cells):
        _write(cell, table.columns[j], centre=j >= table.stubs, bold=True)
    _rule(header[0], "top", HEAVY)
    _rule(cells, "bottom", LIGHT if table.rows else HEAVY)
    for cell in cells:
        cell._tc.get_or_add_tcPr().append(_element("vAlign", val="bottom"))

    for i, row in enumerate(table.rows):
        cells = _add_row(grid, header=False)
        cells = [_merge(cells)] if row.heading else cells
        for j, cell in enumerate(cells):
            centre = j >= table.stubs and not row.heading
            _write(cell, row.cells[j], centre, row.heading, row.indent if j == 0 else 0)
        if i + 1 == len(table.rows):
            _rule(cells, "bottom", HEAVY)
        elif row.heading or table.rows[i + 1].indent > row.indent:
            cells[0].paragraphs[0].paragraph_format.keep_with_next = True


def _add_row(grid: Table, header: bool) -> list[_Cell]:
    row = grid.add_row()
    names = ["cantSplit", "tblHeader"] if header else ["cantSplit"]
    row._tr.get_or_add_trPr().extend(_element(name) for name in names)
    return list(row.cells)


def _merge(cells: list[_Cell]) -> _Cell:
    return cells[0].merge(cells[-1]) if len(cells) > 1 else cells[0]


def _write(cell: _Cell, text: str, centre: bool, bold: bool, indent: int = 0) -> Paragraph:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    paragraph = cell.paragraphs[0]
    paragraph.add_run(text).bold = bold
    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if centre else WD_ALIGN_PARAGRAPH.LEFT
    if indent:
        paragraph.paragraph_format.left_indent = Pt(10 * indent)
    return paragraph


def _rule(cells: list[_Cell], side: str, weight: int) -> None:
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        if not properties.xpath("w:tcBorders"):
            properties.append(_element("tcBorders"))
        properties.xpath("w:tcBorders")[0].append(_border(side, weight))


def _border(side: str, weight: int) -> BaseOxmlElement:
    return _element(side, val="single", sz=str(weight), space="1", color="000000")


def _element(name: str, **attributes: str) -> BaseOxmlElement:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    return OxmlElement(f"w:{name}", {qn(f"w:{key}"): value for key, value in attributes.items()})
