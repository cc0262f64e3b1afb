"""A forest plot: rows under headings, a line in a row for each series, and printed columns.

Row i is at y = i. The vertical scale gives each row the height that its text needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.scale import LinearScale
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox, ScaledTranslation, Transform

from ..sentences import p_equals
from .fitting import GAP, LEAST_WIDTH, STUBS, Fitter, Needs, Pane
from .look import FONT_SIZE, colour, literal, point_style

INDENT, MARKER = 7.0, 6.0  # points: of a row under a heading, and the height of a mark
AIR = 0.55  # between rows, in font sizes
NARROWEST = 0.2  # the share of the width that is kept for the labels of rows, if they need it


class TextColumn(NamedTuple):
    """A printed column. Counts are on the left of the plot, and the others on the right."""

    header: str
    kind: str  # "counts", "estimate" or "test"


class Plotted(NamedTuple):
    """One estimate, with its limits. Those that are `beyond` stand at the edge for an infinity."""

    numbers: np.ndarray
    held: bool
    beyond: np.ndarray


@dataclass
class ForestRow:
    """A heading or a line, with each series's mark and printed cells."""

    text: str
    is_heading: bool = False
    indented: bool = False
    marks: dict[int, Plotted] = field(default_factory=dict)
    cells: dict[int, Mapping[TextColumn, str]] = field(default_factory=dict)

    @property
    def series(self) -> list[int]:
        return sorted({*self.marks, *self.cells})


class Stretch(Transform):
    """A broken line through some knots, which goes on straight beyond them."""

    input_dims = output_dims = 1
    is_separable = has_inverse = pass_through = True

    def __init__(self, knots: list[np.ndarray], forward: bool = True) -> None:
        super().__init__()
        self.knots, self.forward = knots, forward

    def transform_non_affine(self, values: Any) -> Any:
        x, y = self.knots if self.forward else self.knots[::-1]
        return np.interp(values, x, y) + values - np.clip(values, x[0], x[-1])

    def inverted(self) -> Stretch:
        return Stretch(self.knots, not self.forward)


class RowScale(LinearScale):
    name = "rows"

    def __init__(self) -> None:
        self.stretch = Stretch([np.arange(2.0), np.arange(2.0)])

    def get_transform(self) -> Any:
        return self.stretch


class ForestPlot(Pane):
    """All the results that are drawn on one Axes."""

    has_rows = True

    def __init__(self, ax: Axes) -> None:
        super().__init__(ax)
        self.sections: dict[Hashable, dict[Hashable, ForestRow]] = {}
        self.rows: list[ForestRow] = []
        self.markers: dict[int, Line2D] = {}
        self._artists: list[Artist] = []
        self._headings: dict[int, Annotation] = {}
        self._headers: dict[TextColumn, Annotation] = {}
        self._cells: list[tuple[int, TextColumn, str, Annotation]] = []
        self._rule, self._edges = Line2D([], [], color="0.8", linewidth=0.5), (0.0, 0.0)
        self._test_width = 0.0
        if ax.get_yscale() != RowScale.name:  # which it is if the axis is shared with a forest
            ax.set_yscale(RowScale())

    def heading(self, section: Hashable, text: str) -> ForestRow:
        """The heading of a section, which an earlier result may have made."""
        return self.sections.setdefault((section, text), {}).setdefault(None, ForestRow(text, True))

    def row(self, section: Hashable, heading: str, key: Hashable, text: str) -> ForestRow:
        """The same for a row, in a section that has a `heading` or none."""
        if heading:
            self.heading(section, heading)
        rows = self.sections.setdefault((section, heading), {})
        return rows.setdefault((key, text), ForestRow(text, indented=bool(heading)))

    def draw(self) -> None:
        """Draw every row afresh. Each series keeps its one line of `markers`, for the legend."""
        ax = self.ax
        while self._artists:
            self._artists.pop().remove()
        self.rows = rows = [row for own in self.sections.values() for row in own.values()]
        for series in sorted({series for row in rows for series in row.marks}):
            own = [
                (_place(i, r, series), r.marks[series])
                for i, r in enumerate(rows)
                if series in r.marks
            ]
            self._draw_series(series, *zip(*own, strict=True))
        self._headings = {
            i: self._text(
                row.text,
                i,
                fontweight="bold",
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
            )
            for i, row in enumerate(rows)
            if row.is_heading
        }
        columns = dict.fromkeys(c for row in rows for cells in row.cells.values() for c in cells)
        order = sorted(
            columns, key=lambda column: ("counts", "estimate", "test").index(column.kind)
        )
        self._headers = {c: self._text(c.header, -1, fontweight="bold") for c in order}
        self._cells = [cell for i in range(len(rows)) for c in order for cell in self._print(i, c)]
        named = [i for i, row in enumerate(rows) if not row.is_heading]
        ax.set_yticks(named, [literal(rows[i].text) for i in named], ha="left", va="center")
        ax.set_ylim(len(rows) - 0.5, -1.5 if order else -0.5)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)

    def _draw_series(self, series: int, places: Iterable[float], marks: Iterable[Plotted]) -> None:
        ax, y = self.ax, np.array(places)
        numbers, held, beyond = map(np.array, zip(*marks, strict=True))
        estimate, lower, upper = numbers.T
        self._artists.append(ax.hlines(y, lower, upper, color=colour(series), linewidth=1.1))
        for ends, far, arrow in zip((lower, upper), beyond[:, 1:].T, "<>", strict=True):
            if far.any():
                self._artists += ax.plot(
                    ends[far], y[far], arrow, color=colour(series), markersize=5
                )
        estimate = np.where(beyond[:, 0], np.nan, estimate)  # its arrow stands for it
        style: dict[str, Any] = point_style(series) | {"linestyle": "none"}
        if series not in self.markers:
            (self.markers[series],) = ax.plot(estimate[~held], y[~held], **style)
        self.markers[series].set_data(estimate[~held], y[~held])
        if held.any():
            self._artists += ax.plot(estimate[held], y[held], markerfacecolor="white", **style)

    def _text(self, words: str, y: float, **look: Any) -> Annotation:
        across = self.ax.get_yaxis_transform()
        text = self.ax.annotate(
            literal(words), (0, y), (0, 0), across, "offset points", annotation_clip=False
        )
        text.set(fontsize=FONT_SIZE, va="center", in_layout=False, **look)
        self._artists.append(text)
        return text

    def _print(
        self, i: int, column: TextColumn
    ) -> Iterable[tuple[int, TextColumn, str, Annotation]]:
        """A row's cells in one column. Counts that all its series share are printed once."""
        row = self.rows[i]
        own = {s: cells[column] for s, cells in row.cells.items() if column in cells}
        if column.kind == "counts" and len(own) == len(row.series) and len({*own.values()}) == 1:
            words = own[row.series[0]]
            return [(i, column, words, self._text(words, i))]
        return [
            (
                i,
                column,
                words,
                self._text(
                    words, _place(i, row, s), color=colour(s) if len(self.markers) > 1 else "black"
                ),
            )
            for s, words in own.items()
        ]

    def arrange(self, fit: Fitter, room: Bbox, drop: float) -> Needs:
        whole, size = fit.cell.width, FONT_SIZE * fit.setter.scale
        shown = bool(self.ax.get_yticklabels())
        indent = INDENT * fit.setter.scale * any(row.indented for row in self.rows)
        plot = (LEAST_WIDTH + 0.04) * whole
        natural = fit.name_ticks(self.ax.yaxis, STUBS * whole)[:, 0].max() + indent if shown else 0
        for folded in (False, True):
            widths, heights = self._set_columns(fit, folded)
            spare = whole - plot - sum(width + size for width in widths.values()) - GAP
            if spare >= min(natural, NARROWEST * whole):
                break
        stubs, named = 0.0, [i for i, row in enumerate(self.rows) if not row.is_heading]
        if shown:
            sizes = fit.name_ticks(
                self.ax.yaxis, min(max(spare, NARROWEST * whole), STUBS * whole) - indent
            )
            heights[named], stubs = (
                np.maximum(heights[named], sizes[:, 1]),
                sizes[:, 0].max() + indent + GAP,
            )
        left, right = self._place_columns(widths, stubs, size)
        self.ax.tick_params(axis="y", pad=left)
        for text, i in zip(self.ax.get_yticklabels(), named if shown else (), strict=False):
            shift = ScaledTranslation(indent * self.rows[i].indented / 72, 0, fit.inches)
            text.set_transform(self.ax.get_yaxis_text1_transform(left)[0] + shift)
        across = left + fit.points(self.ax.bbox).width + right - self._test_width - size
        for i, text in self._headings.items():
            heights[i] = max(heights[i], fit.setter.set(text, min(across, room.width))[1])
            text.xyann = (-left, 0)
        self._edges, heights = (
            (left, right),
            np.r_[heights[-1:] if self._headers else [], heights[:-1]],
        )
        roomy = heights + AIR * size
        stretch: Any = self.ax.yaxis.get_transform()
        if shown and isinstance(stretch, Stretch):
            edges = np.arange(len(heights) + 1) - 0.5 - bool(self._headers)
            stretch.knots[:] = edges, np.r_[0, np.cumsum(roomy)]
            stretch.invalidate()
        least = roomy.sum() * ((heights + 0.1 * size) / roomy).max()
        return Needs(left, right, 0, least, roomy.sum())

    def _set_columns(self, fit: Fitter, folded: bool) -> tuple[dict[TextColumn, float], np.ndarray]:
        """The width of each column, and the height of each row and then of the headers.

        A `folded` table has an interval under its estimate, and the tests in the same column.
        """
        size, widths = FONT_SIZE * fit.setter.scale, dict.fromkeys(self._headers, 0.0)
        lines = np.array([len(row.series) for row in self.rows] + [1])
        heights, self._test_width = lines * MARKER, 0.0
        for i, column, words, text in self._cells:
            if folded and column.kind == "estimate":
                words = words.replace(" (", "\n(")
            elif folded and column.kind == "test":
                words = f"Interaction {p_equals(words)}"
            text.set_text(words)
            fit.setter.resize(text)
            width, height = fit.setter.size(words, text)
            widths[column], heights[i] = (
                max(widths[column], width),
                max(heights[i], height * lines[i]),
            )
        for column, text in self._headers.items():
            text.set_visible(not (folded and column.kind == "test"))
            if text.get_visible():
                fit.setter.resize(text)
                longest = max(
                    fit.setter.size(word, text)[0] for word in literal(column.header).split()
                )
                most = max(widths[column], min(longest, 10 * size), 0.11 * fit.cell.width)
                width, height = fit.setter.set(text, most)
                widths[column], heights[-1] = max(widths[column], width), max(heights[-1], height)
            if column.kind == "test":
                self._test_width = widths[column] if text.get_visible() else widths.pop(column)
        return widths, heights

    def _place_columns(
        self, widths: Mapping[TextColumn, float], stubs: float, gap: float
    ) -> tuple[float, float]:
        """Give each cell its place, and find how far the text reaches on the left and the right."""
        before = [c for c in widths if c.kind == "counts"]
        after = [c for c in widths if c.kind != "counts"]
        left = stubs + sum(widths[c] + gap for c in before)
        ends = dict(
            zip(
                before,
                stubs - left + np.cumsum([widths[c] + gap for c in before]) - gap,
                strict=True,
            )
        )
        ends |= dict(zip(after, itertools.accumulate(widths[c] + gap for c in after), strict=True))
        right = ends[after[-1]] if after else 0.0
        every = [*((c, text) for _, c, _, text in self._cells), *self._headers.items()]
        for column, text in every:
            text.xy, text.xyann = (
                (int(column.kind != "counts"), text.xy[1]),
                (ends.get(column, right), 0),
            )
            text.set_horizontalalignment("right")
        return left, right

    def settle(self, fit: Fitter, renderer: Any) -> None:
        """A rule under the headers, and over each heading."""
        width = fit.points(self.ax.bbox).width
        ends = [-self._edges[0] / width, 1 + self._edges[1] / width, np.nan]
        tops = [i - 0.5 for i in sorted({*self._headings, 0}) if i or self._headers]
        self._rule.set_data(ends * len(tops), np.repeat(tops, 3))
        self._rule.set_transform(self.ax.get_yaxis_transform())
        self._rule.draw(renderer)


def _place(i: int, row: ForestRow, series: int) -> float:
    own = row.series
    return i + 0.88 * ((own.index(series) + 0.5) / len(own) - 0.5)
