"""The table that every summary is, and the objects that show as theirs."""

from __future__ import annotations

import inspect
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import CfstatsError, listing, strict, suggest
from .excel import write_excel
from .files import write_whole
from .flat import flat_columns, padded, to_csv, to_markdown
from .html import to_html
from .latex import to_latex
from .layout import Contents, Row, Spanner, clean, parts_of, texts
from .text import to_text
from .word import write_word

_TEXT: dict[str, Callable[[Contents], str]] = {
    ".txt": to_text,
    ".html": to_html,
    ".tex": to_latex,
    ".md": to_markdown,
    ".csv": to_csv,
}
_BINARY = {".docx": write_word, ".xlsx": write_excel}


@dataclass(frozen=True, init=False, repr=False)
class Table(Contents):
    """A frozen table of formatted text, ready for a journal in any of seven formats.

    Parameters
    ----------
    columns : sequence of str
        The column names. A newline, here or in a cell, breaks the line.
    rows : sequence of Row
    title : str, optional
    spanners : sequence of Spanner
        Headers over several columns.
    preamble : sequence of str
        Short paragraphs between the title and the grid.
    notes : sequence of str
        Footnotes.
    stubs : int
        How many of the first columns hold labels, which are aligned left.

    Examples
    --------
    >>> from cfstats.tables import Row, Table
    >>> Table(["Arm", "Risk (95% CI)"], [Row(["Surgery", "0.21 (0.19 to 0.23)"])])
    =============================
    Arm             Risk (95% CI)
    -----------------------------
    Surgery   0.21 (0.19 to 0.23)
    =============================
    """

    @strict
    def __init__(
        self,
        columns: Sequence[str],
        rows: Sequence[Row],
        *,
        title: str | None = None,
        spanners: Sequence[Spanner] = (),
        preamble: Sequence[str] = (),
        notes: Sequence[str] = (),
        stubs: int = 1,
    ) -> None:
        vars(self).update(
            columns=texts(columns),
            rows=tuple(rows),
            title=clean(title) if title else None,
            spanners=tuple(sorted(spanners, key=lambda s: (-s.level, s.start))),
            preamble=texts(preamble),
            notes=texts(notes),
            stubs=stubs,
        )
        self._check()

    def _check(self) -> None:
        count = len(self.columns)
        if not count or not 0 <= self.stubs <= count:
            raise CfstatsError(
                f"A table needs a column, and stubs={self.stubs} must be from 0 to {count}."
            )
        for row in self.rows:
            expected = 1 if row.heading else count
            if len(row.cells) != expected:
                raise CfstatsError(f"The row {row.cells} needs {expected} cells.")
        reached: dict[int, int] = {}
        for spanner in self.spanners:
            if not reached.get(spanner.level, 0) <= spanner.start < spanner.stop <= count:
                raise CfstatsError(
                    f"{spanner} must lie within the {count} columns, and overlap no other spanner "
                    "of its level."
                )
            reached[spanner.level] = spanner.stop

    def as_text(self) -> str:
        """Plain text, aligned for a fixed-width font."""
        return to_text(self)

    def as_html(self) -> str:
        """An HTML fragment that carries its own styles."""
        return to_html(self)

    @strict
    def as_latex(self, *, standalone: bool = False) -> str:
        """LaTeX for a document that loads booktabs and graphicx; `standalone` adds the document."""
        return to_latex(self, standalone)

    def as_markdown(self) -> str:
        """A pipe table. Each column's name includes its spanners."""
        return to_markdown(self)

    def as_csv(self) -> str:
        """The header and the cells, then an empty row, the title and the notes."""
        return to_csv(self)

    def to_frame(self) -> pd.DataFrame:
        """The displayed cells, as text. Each column's name includes its spanners."""
        return pd.DataFrame([padded(self, row) for row in self.rows], columns=flat_columns(self))

    @strict
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format that the suffix names: .txt, .html, .tex, .md, .csv, .docx or .xlsx.

        If writing fails, as on a full disk, an earlier file of that name stays as it was.
        """
        path = Path(path).expanduser()
        suffix, known = path.suffix.lower(), [*_TEXT, *_BINARY]
        if suffix not in known:
            raise CfstatsError(
                f"The suffix of {path.name!r} names no format.{suggest(suffix, known)} "
                f"End the name with one of {listing(known)}."
            )
        content = io.BytesIO()
        if suffix in _BINARY:
            _BINARY[suffix](self, content)
        else:
            text = to_html(self, page=True) if suffix == ".html" else _TEXT[suffix](self)
            # Excel reads a CSV file as UTF-8 only when it starts with a byte order mark.
            encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
            content.write((text.rstrip("\n") + "\n").encode(encoding))
        write_whole(path, content.getvalue())

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def reworded(table: Contents, **parts: Any) -> Table:
    """A plain table like this one, with some of its parts changed."""
    return Table(**parts_of(table) | parts)


class Summarized:
    """Prints as its `summary()`, and displays as that table in a notebook."""

    def __init_subclass__(cls) -> None:
        """Every public method of a result is a public call, so each one is made strict."""
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and name[0] != "_" and not hasattr(method, "__wrapped__"):
                setattr(cls, name, strict(method))

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
