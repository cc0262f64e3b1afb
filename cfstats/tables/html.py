"""HTML. Styles are inline, so they survive notebooks and pasting into a word processor."""

from __future__ import annotations

from html import escape

from .layout import Contents, tiers, width

# The rules take the colour of the text, which suits dark themes too.
HEAVY, LIGHT = "2px solid", "1px solid"
LONG = 40


def to_html(table: Contents, page: bool = False) -> str:
    """A fragment, or with `page` a whole document."""
    count = len(table.columns)
    lines = [
        # The two classes stop MathJax from reading the text between dollar signs as mathematics.
        '<div class="cfstats tex2jax_ignore mathjax_ignore" style="overflow-x:auto">',
        '<table style="border-collapse:collapse;border:none;table-layout:auto;min-width:32em;'
        'margin:0.5em 0;font-variant-numeric:tabular-nums">',
    ]
    caption = [_paragraph(table.title, "font-weight:bold;font-size:110%")] if table.title else []
    caption += [_paragraph(text) for text in table.preamble]
    if caption:
        style = "caption-side:top;text-align:left;color:inherit;padding:0 0 0.3em"
        lines.append(f'<caption style="{style}">{"".join(caption)}</caption>')

    lines.append(f'<thead style="border-top:{HEAVY};border-bottom:{LIGHT}">')
    for tier in tiers(table):
        cells = [
            f'<th scope="colgroup" colspan="{s.stop - s.start}" style="{_style("center")}">'
            f'<div style="border-bottom:{LIGHT};padding-bottom:0.2em">{_text(s.text)}</div></th>'
            if s.text
            else f'<td colspan="{s.stop - s.start}" style="border:none"></td>'
            for s in tier
        ]
        lines.append(_row(cells))
    cells = [
        f'<th scope="col" style="{_cell_style(table, j, name)};vertical-align:bottom">'
        f"{_text(name)}</th>"
        for j, name in enumerate(table.columns)
    ]
    lines += [_row(cells), "</thead>", f'<tbody style="border-bottom:{HEAVY}">']

    for row in table.rows:
        if row.heading:
            style = f"{_style('left', row.indent)};padding-top:0.6em"
            cells = [f'<th colspan="{count}" style="{style}">{_text(row.cells[0])}</th>']
        else:
            cells = [
                f'<td style="{_cell_style(table, j, cell, row.indent)}">{_text(cell)}</td>'
                for j, cell in enumerate(row.cells)
            ]
        lines.append(_row(cells))
    lines.append("</tbody>")

    if table.notes:
        notes = "".join(_paragraph(note, "font-size:85%") for note in table.notes)
        cell = f'<td colspan="{count}" style="{_style("left")}">{notes}</td>'
        lines.append(f"<tfoot>{_row([cell])}</tfoot>")
    fragment = "\n".join([*lines, "</table>", "</div>"])
    return as_page(fragment, table.title or "Table") if page else fragment


def as_page(body: str, title: str) -> str:
    return (
        '<!DOCTYPE html>\n<html>\n<head>\n<meta charset="utf-8">\n'
        f"<title>{escape(title)}</title>\n</head>\n"
        f'<body style="font-family:Helvetica,Arial,sans-serif;margin:2em">\n{body}\n'
        "</body>\n</html>"
    )


def _text(text: str) -> str:
    return escape(text).replace("\n", "<br>")


def _paragraph(text: str, style: str = "") -> str:
    """Prose that wraps to the width of the grid, and never widens it."""
    return f'<div style="width:0;min-width:100%;margin:0.25em 0;{style}">{_text(text)}</div>'


def _row(cells: list[str]) -> str:
    return f'<tr style="background:none;border:none">{"".join(cells)}</tr>'


def _style(side: str, indent: int = 0) -> str:
    return f"text-align:{side};border:none;padding:0.25em 0.7em 0.25em {0.7 + 1.2 * indent:g}em"


def _cell_style(table: Contents, j: int, text: str, indent: int = 0) -> str:
    style = _style("left" if j < table.stubs else "center", indent if j == 0 else 0)
    return f"{style};{'min-width:14em' if width(text) > LONG else 'white-space:nowrap'}"
