"""The colours, marks and frame of every plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import CfstatsError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from numpy.typing import ArrayLike

# From Okabe and Ito's palette. Markers and dashes repeat the distinction for greyscale.
COLOURS = ("#0072B2", "#D55E00", "#000000", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}  # a line of reference
BELOW: dict[str, Any] = {"bbox_to_anchor": (0.5, 0)}  # a legend under everything else
COLUMN_WIDTH, PAGE_WIDTH = 3.5, 7.0  # inches
FONT_SIZE = 8


def axes(ax: Axes | None, height: float = 2.8, width: float = COLUMN_WIDTH) -> Axes:
    """The user's Axes, or a new one at a journal's column width, which grows as its text needs."""
    import matplotlib.pyplot as plt

    from .fitting import Fitter

    if ax is None:
        ax = plt.subplots(figsize=(width, height), dpi=150, layout="constrained")[1]
        Fitter.of(ax).made = (width, height)
    if not isinstance(ax, plt.Axes):
        raise CfstatsError(f"ax= takes one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def literal(label: object) -> str:
    """A label that matplotlib shows as typed: not as mathematics, nor hidden from a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def point_style(series: int) -> dict[str, Any]:
    return {"color": colour(series), "marker": MARKERS[series % len(MARKERS)], "markersize": 4}


def line_style(series: int) -> dict[str, Any]:
    return {"color": colour(series), "linestyle": DASHES[series % len(DASHES)], "linewidth": 1.3}


def curve(
    ax: Axes,
    series: int,
    x: ArrayLike,
    y: ArrayLike,
    band: Sequence[ArrayLike] | None = None,
    label: object = None,
) -> Line2D:
    """A line, with its (lower, upper) band if it has one."""
    (line,) = ax.plot(x, y, label=None if label is None else literal(label), **line_style(series))
    if band is not None:
        ax.fill_between(x, band[0], band[1], color=colour(series), alpha=0.15, linewidth=0)
    return line


def points(
    ax: Axes, series: int, x: np.ndarray, y: np.ndarray, limits: Sequence[np.ndarray]
) -> None:
    """Markers, each with a bar from its lower to its upper limit."""
    gap = np.full(len(x), np.nan)
    bars = np.column_stack([x, x, gap]).ravel(), np.column_stack([*limits, gap]).ravel()
    ax.plot(*bars, color=colour(series), linewidth=0.8)
    ax.plot(x, y, linestyle="none", markerfacecolor="white", **point_style(series))


def finish(ax: Axes, xlabel: str, ylabel: str = "", **legend: object) -> Axes:
    """Label the axes, add a legend if anything is labelled, and make all the text fit.

    A legend that is anchored, as with `BELOW`, or too large for the plot, goes under it.
    """
    from .fitting import Fitter

    ax.set_xlabel(literal(xlabel), fontsize=FONT_SIZE)
    ax.set_ylabel(literal(ylabel), fontsize=FONT_SIZE)
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    Fitter.of(ax).finish(
        {"frameon": False, "fontsize": FONT_SIZE, "title_fontsize": FONT_SIZE} | legend
    )
    return ax


def log_axis(ax: Axes, which: str = "x") -> None:
    """Put a ratio's axis on the log scale, once it is drawn, with plain numbers at its ticks."""
    from matplotlib import ticker

    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    elif high < 10 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    elif high < 200 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())
