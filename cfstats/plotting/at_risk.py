"""The numbers at risk under an axis of time."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from .fitting import GAP, Fitter, Needs, Pane
from .look import FONT_SIZE, colour


class AtRisk(Pane):
    """A line for each curve, with its name above it, so that a long name takes no width."""

    def __init__(self, ax: Axes) -> None:
        super().__init__(ax)
        self.ticks = np.empty(0)
        self._names = [self._put("Number at risk", None, fontweight="bold")]
        self._lines: list[list[Annotation]] = [[]]

    def _put(self, words: str, time: float | None, **look: Any) -> Annotation:
        ax = self.ax
        across = ax.transAxes if time is None else ax.get_xaxis_transform()
        made = ax.annotate(
            words, (time or 0, 0), (0, 0), across, "offset points", annotation_clip=False
        )
        made.set(fontsize=FONT_SIZE, va="top", in_layout=time is not None, **look)
        return made

    def add(self, series: int, times: np.ndarray, counts: np.ndarray) -> Annotation:
        """Print one line, and give the text of its name."""
        self._names.append(self._put("", None, color=colour(series)))
        each = zip(times, counts, strict=True)
        self._lines.append(
            [self._put(f"{n:,}", t, ha="center", color=colour(series)) for t, n in each]
        )
        return self._names[-1]

    def arrange(self, fit: Fitter, room: Bbox, drop: float) -> Needs:
        drop, width = drop + GAP, room.x1 - fit.points(self.ax.bbox).x0
        for name, numbers in zip(self._names, self._lines, strict=True):
            for line, most in (([name], width), (numbers, np.inf)):
                heights = [fit.setter.set(text, most)[1] for text in line]
                for text in line:
                    text.xyann = (0, -drop)
                drop += max(heights, default=0) + any(heights)
        return Needs(under=drop)

    def settle(self, fit: Fitter, renderer: Any) -> None:
        for numbers in self._lines:
            fit.thin(numbers, renderer)
