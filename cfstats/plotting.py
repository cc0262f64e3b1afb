"""One look for every plot. Nothing here changes matplotlib's global settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import CfstatsError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

# From Okabe and Ito's palette. Markers and dashes repeat the distinction for greyscale.
COLOURS = ("#0072B2", "#D55E00", "#000000", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}  # a line of reference
COLUMN_WIDTH = 3.5  # inches
FONT_SIZE = 8


def axes(ax: Axes | None, height: float = 2.8, width: float = COLUMN_WIDTH) -> Axes:
    """The user's Axes, or a new one at a journal's column width."""
    import matplotlib.pyplot as plt

    if ax is None:
        return plt.subplots(figsize=(width, height), dpi=150, layout="constrained")[1]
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
) -> None:
    """A line, with its (lower, upper) band if it has one."""
    ax.plot(x, y, label=None if label is None else literal(label), **line_style(series))
    if band is not None:
        ax.fill_between(x, band[0], band[1], color=colour(series), alpha=0.15, linewidth=0)


def points(
    ax: Axes, series: int, x: np.ndarray, y: np.ndarray, limits: Sequence[np.ndarray]
) -> None:
    """Markers, each with a bar from its lower to its upper limit."""
    gap = np.full(len(x), np.nan)
    bars = np.column_stack([x, x, gap]).ravel(), np.column_stack([*limits, gap]).ravel()
    ax.plot(*bars, color=colour(series), linewidth=0.8)
    ax.plot(x, y, linestyle="none", markerfacecolor="white", **point_style(series))


def finish(ax: Axes, xlabel: str, ylabel: str = "", **legend: object) -> Axes:
    """Label the axes, and add a legend if anything is labelled."""
    ax.set_xlabel(literal(xlabel), fontsize=FONT_SIZE)
    ax.set_ylabel(literal(ylabel), fontsize=FONT_SIZE)
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"frameon": False, "fontsize": FONT_SIZE, "title_fontsize": FONT_SIZE} | legend)
    return ax


def below(ax: Axes, lines: int = 1) -> dict[str, Any]:
    """Places a legend under a horizontal label of so many lines, which leaves room for a title."""
    from matplotlib.transforms import ScaledTranslation

    drop = ScaledTranslation(0, -(0.27 + 0.13 * lines), ax.figure.dpi_scale_trans)
    anchor = {"bbox_to_anchor": (1, 0), "bbox_transform": ax.transAxes + drop}
    return {"loc": "upper right", "borderaxespad": 0, **anchor}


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
