"""Headings, paragraphs, tables and figures as one Word or HTML file."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from .html import as_page, to_html
from .layout import Contents, clean
from .word import FONT, MARGIN, SHORT, add_table, is_wide, new_document, text_style, turn_page

if TYPE_CHECKING:
    from docx.document import Document

TALLEST = 7.5  # inches, which leaves room for a legend


@dataclass(frozen=True)
class Heading:
    """Level 0 is the title."""

    text: str
    level: int = 1


@dataclass(frozen=True)
class Picture:
    """A PNG image, with its size in inches, its title and the legend that follows that."""

    png: bytes
    width: float
    height: float
    title: str
    legend: str = ""


Piece = Heading | str | Contents | Picture


def as_html(pieces: Sequence[Piece]) -> bytes:
    """One page that needs no other file."""

    def markup() -> Iterator[str]:
        for piece in pieces:
            if isinstance(piece, Heading):
                tag = f"h{piece.level + 1}"
                yield f"<{tag}>{escape(clean(piece.text))}</{tag}>"
            elif isinstance(piece, Picture):
                title, legend = escape(clean(piece.title)), escape(clean(piece.legend))
                yield (
                    f'<figure style="margin:2em 0"><img alt="{title}" '
                    f'style="width:{1.25 * piece.width:.2f}in;max-width:100%" '
                    f'src="data:image/png;base64,{base64.b64encode(piece.png).decode()}">'
                    f"<figcaption><b>{title}</b> {legend}</figcaption></figure>"
                )
            elif isinstance(piece, Contents):
                yield f'<div style="margin:2em 0">{to_html(piece)}</div>'
            else:
                yield f"<p>{escape(clean(piece))}</p>"

    title = next((clean(piece.text) for piece in pieces if isinstance(piece, Heading)), "")
    body = "\n".join(['<main style="max-width:54em;margin:auto;line-height:1.4">', *markup()])
    return as_page(f"{body}\n</main>", title).encode()


def as_word(pieces: Sequence[Piece]) -> bytes:
    """A document with numbered pages, in which a wide table has a landscape page of its own."""
    from docx.shared import Pt

    document, wide = new_document(), False
    turn_page(document, wide)
    _number_pages(document)
    for position, piece in enumerate(pieces):
        shown = next((p for p in pieces[position:] if not isinstance(p, Heading)), None)
        if wide != (isinstance(shown, Contents) and is_wide(shown)):
            document.add_section()
            turn_page(document, wide := not wide)
        if isinstance(piece, Heading):
            _add_heading(document, piece)
        elif isinstance(piece, Picture):
            _add_picture(document, piece)
        elif isinstance(piece, Contents):
            start = len(document.paragraphs)
            add_table(document, piece)
            for paragraph in document.paragraphs[start : start + bool(piece.title)]:
                paragraph.paragraph_format.space_before = Pt(16)
            _keep_together(document, len(piece.notes))
        else:
            style = document.add_paragraph(clean(piece), text_style(document, 11)).paragraph_format
            style.space_after, style.line_spacing = Pt(6), 1.15
    document.save(file := io.BytesIO())
    return file.getvalue()


def _keep_together(document: Document, notes: int) -> None:
    """A table that fits on a page is not broken, nor parted from its notes."""
    rows = document.tables[-1].rows
    kept = rows[-2:] if len(rows) > 30 else rows
    inside = [p for row in kept[: None if notes else -1] for c in row.cells for p in c.paragraphs]
    for paragraph in inside + (document.paragraphs[-notes:-1] if notes else []):
        paragraph.paragraph_format.keep_with_next = True


def _add_heading(document: Document, heading: Heading) -> None:
    from docx.shared import Pt, RGBColor

    paragraph = document.add_heading(level=max(heading.level, 1))
    font = paragraph.add_run(clean(heading.text)).font
    font.name, font.size, font.color.rgb = FONT, Pt((16, 13, 11)[heading.level]), RGBColor(0, 0, 0)


def _add_picture(document: Document, picture: Picture) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Inches, Pt

    scale = min(1, (SHORT - 2 * MARGIN) / 72 / picture.width, TALLEST / picture.height)
    paragraph = document.add_paragraph()
    shape = paragraph.add_run().add_picture(io.BytesIO(picture.png), Inches(scale * picture.width))
    shape._inline.docPr.set("descr", clean(picture.title))
    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    paragraph.paragraph_format.keep_with_next = True
    paragraph.paragraph_format.space_before = Pt(16)
    caption = document.add_paragraph(style=text_style(document, 10))
    caption.add_run(clean(picture.title)).bold = True
    caption.add_run(clean(f" {picture.legend}".rstrip()))
    caption.paragraph_format.keep_together = True


def _number_pages(document: Document) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    paragraph = document.sections[0].footer.paragraphs[0]
    paragraph.alignment, paragraph.style = WD_ALIGN_PARAGRAPH.CENTER, text_style(document, 9)
    paragraph._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))


WRITERS: dict[str, Callable[[Sequence[Piece]], bytes]] = {".docx": as_word, ".html": as_html}
