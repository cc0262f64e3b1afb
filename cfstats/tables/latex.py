"""LaTeX, with booktabs rules."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from .latex_text import escape
from .layout import Contents, Row, column_widths, tiers

PACKAGES = r"\usepackage{booktabs,graphicx}"
LINES_ON_PAGE = 42
LABEL, HEADER, NARROW, PROSE = 36, 24, 56, 80  # characters on a line


def to_latex(table: Contents, standalone: bool = False) -> str:
    """One float, or one for each page of a long table, shrunk to the line when it is too wide."""
    pages = _pages(table)
    # LaTeX holds only a few dozen floats that wait for a place, so each page is sent out in turn.
    floats = "\n\\clearpage\n".join(
        _float(table, rows, first=i == 0, last=i == len(pages) - 1) for i, rows in enumerate(pages)
    )
    if standalone:
        start = [r"\documentclass{article}", r"\usepackage[margin=1in]{geometry}", PACKAGES]
        return "\n".join([*start, r"\begin{document}", floats, r"\end{document}"])
    return f"% Needs {PACKAGES}\n{floats}"


def _pages(table: Contents) -> list[list[Row]]:
    """The rows of each page. A heading or a variable's name stays with the row below it."""
    header = 2 + len(tiers(table))
    used = header + sum(len(_wrap(text, PROSE)) for text in [table.title or "", *table.preamble])
    notes = sum(len(_wrap(note, PROSE + 20)) for note in table.notes)
    pages: list[list[Row]] = [[]]
    for i, row in enumerate(table.rows):
        height = max(len(_wrap(cell, PROSE if row.heading else LABEL)) for cell in row.cells)
        used += height + (notes if i == len(table.rows) - 1 else 0)
        page = pages[-1]
        if used > LINES_ON_PAGE and len(page) > 1:
            opens = page[-1].heading or page[-1].indent < row.indent
            pages.append([page.pop()] if opens else [])
            used = header + 2 + height
        pages[-1].append(row)
    return pages


def _float(table: Contents, rows: Sequence[Row], first: bool, last: bool) -> str:
    lines = [r"\begin{table}[htbp]", r"\centering"]
    if table.title and first:
        lines.append(rf"\caption{{{escape(table.title)}}}\smallskip")
    elif not first:
        lines.append((r"\tablename~\thetable{} " if table.title else "") + r"(continued)\par")
    # The grid is set first, so that the prose can take its width.
    lines += [r"\small", r"\sbox0{%", *_tabular(table, rows), "}"]
    lines.append(r"\sbox0{\begin{minipage}{\wd0}\raggedright")
    if first:  # in braces, since some accents use box 0 too
        lines += [rf"{{{escape(text)}}}\par\smallskip" for text in table.preamble]
    lines.append(r"\usebox0\par\smallskip\footnotesize")
    if last:
        lines += [rf"{escape(note)}\par" for note in table.notes]
    lines.append(r"\end{minipage}}")
    lines.append(r"\ifdim\wd0>\linewidth \resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi")
    return "\n".join([*lines, r"\end{table}"])


def _tabular(table: Contents, rows: Sequence[Row]) -> list[str]:
    count = len(table.columns)
    sides = "l" * table.stubs + "c" * (count - table.stubs)
    begin, end = rf"\begin{{tabular}}{{{sides}}}", r"\end{tabular}%"
    if sum(column_widths(table)) + 3 * count < NARROW:  # stretched, to leave room for the notes
        begin = (
            rf"\begin{{tabular*}}{{32em}}{{@{{\hspace{{\tabcolsep}}\extracolsep{{\fill}}}}{sides}}}"
        )
        end = r"\end{tabular*}%"
    lines = [begin, r"\toprule"]
    for tier in tiers(table):
        cells = [
            rf"\multicolumn{{{s.stop - s.start}}}{{c}}"
            f"{{{_cell(s.text, HEADER * (s.stop - s.start), 'c', 'b')}}}"
            for s in tier
        ]
        rules = [rf"\cmidrule(lr){{{s.start + 1}-{s.stop}}}" for s in tier if s.text]
        lines += [_line(cells), " ".join(rules)]
    names = [_cell(name, HEADER, sides[j], "b") for j, name in enumerate(table.columns)]
    lines += [_line(names), r"\midrule"]
    for i, row in enumerate(rows):
        indent = r"\quad " * row.indent
        if row.heading:
            text = rf"{indent}\textbf{{{_cell(row.cells[0], PROSE, 'l', 't')}}}"
            lines += [r"\addlinespace"] if i else []
            cells = [rf"\multicolumn{{{count}}}{{l}}{{{text}}}"]
        else:
            cells = [_cell(cell, LABEL, sides[j], "t") for j, cell in enumerate(row.cells)]
            cells[0] = indent + cells[0]
        lines.append(_line(cells))
    return [*lines, r"\bottomrule", end]


def _wrap(text: str, room: int) -> list[str]:
    lines = text.split("\n")
    return [s for line in lines for s in textwrap.wrap(line, room, break_on_hyphens=False) or [""]]


def _cell(text: str, room: int, side: str, anchor: str) -> str:
    lines = [escape(line) for line in _wrap(text, room)]
    if len(lines) == 1:
        return lines[0]
    stack = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _line(cells: Sequence[str]) -> str:
    line = " & ".join(cells) + r" \\"
    return "{}" + line if line.startswith("(") else line  # or \cmidrule would take it as a trim
