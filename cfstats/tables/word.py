"""Word: a real table that can be edited, with its header repeated on every page."""

from __future__ import annotations

from typing import TYPE_CHECKING, BinaryIO

from .layout import Contents, column_widths, tiers

if TYPE_CHECKING:
    from docx.oxml.xmlchemy import BaseOxmlElement
    from docx.table import Table, _Cell
    from docx.text.paragraph import Paragraph

FONT = "Times New Roman"
HEAVY, LIGHT = 10, 4  # eighths of a point
MARGIN, PADDING = 54, 12  # points: around the page, and beside the text of a cell
LONGEST = 40  # characters in a column before its cells wrap


def write_word(table: Contents, file: BinaryIO) -> None:
    """Write a document. A wide table gets smaller type, and then a landscape page."""
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    document = docx.Document()
    properties = document.core_properties
    properties.author = properties.comments = ""
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(MARGIN)
    short, long = Pt(612), Pt(792)
    characters = [min(w, LONGEST) for w in column_widths(table)]

    def needs(size: float) -> list[float]:
        # A short cell may be one bold word; a long one has narrow spaces and brackets.
        return [size * (0.36 * n + 0.32 * min(n, 12)) + PADDING for n in characters]

    if sum(needs(8)) > short.pt - 2 * MARGIN:
        page.orientation, short, long = WD_ORIENT.LANDSCAPE, long, short
    page.page_width, page.page_height = short, long
    room = short.pt - 2 * MARGIN
    size = next((size for size in (10, 9, 8) if sum(needs(size)) <= room), 7)
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = FONT, Pt(size)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(2)
    normal.paragraph_format.line_spacing = 1

    if table.title:
        title = document.add_paragraph().add_run(table.title)
        title.bold, title.font.size = True, Pt(size + 1)
    for text in table.preamble:
        document.add_paragraph(text)
    for paragraph in document.paragraphs:
        paragraph.paragraph_format.keep_with_next = True
        paragraph.paragraph_format.space_after = Pt(5)

    grid = document.add_table(0, len(table.columns))
    grid.autofit = False
    for column, points in zip(grid.columns, needs(size), strict=True):
        column.width = Pt(points * room / sum(needs(size)))
    _fill(grid, table)

    for note in table.notes:
        document.add_paragraph().add_run(note).font.size = Pt(size - 1)
    document.save(file)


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
