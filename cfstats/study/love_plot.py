"""The Love plot: each row's standardized difference, before and after."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE, GAP, DODGE = 0.125, 0.06, 0.075  # inches: of text, between rows, and between subgroups
LETTER = 0.066  # inches


def love_plot(
    ax: Axes | None,
    values: np.ndarray,
    rows: Sequence[str],
    groups: Sequence[str],
    how: str,
    xlabel: str,
    threshold: float | None,
    absolute: bool,
) -> Axes:
    """`values` are (before and after, data sets, subgroups, rows), with the top row first."""
    from matplotlib.lines import Line2D

    count = values.shape[2]
    ax = None if ax is None else plotting.axes(ax)
    width = plotting.COLUMN_WIDTH if ax is None else ax.get_position().width * _inches(ax) / 0.78
    names = [textwrap.fill(name, max(12, int(0.45 * width / LETTER))) for name in rows]
    beside = LETTER * max(len(line) for name in names for line in name.split("\n"))
    xlabel = textwrap.fill(xlabel, max(16, int((width - beside - 0.25) / LETTER)))
    groups = [textwrap.fill(group, int((width - 0.8) / LETTER)) for group in groups]
    heights = np.array([max(LINE * (1 + n.count("\n")), DODGE * count) + GAP for n in names])
    y = heights / 2 - np.cumsum(heights)
    lines = xlabel.count("\n") + 1
    key = 1 + sum(1 + group.count("\n") for group in groups) + bool(groups)
    if ax is None:
        ax = plotting.axes(None, height=0.55 + 0.16 * (lines + key) + heights.sum(), width=width)

    with np.errstate(invalid="ignore"):
        means, lowest, highest = values.mean(axis=1), values.min(axis=1), values.max(axis=1)
    edge = 1.15 * np.abs(values[np.isfinite(values)]).max(initial=threshold or 0.1)
    for when, word in enumerate(("Before", "After")):
        for group in range(count):
            style = plotting.point_style(group if groups else 1 - when)
            style["markerfacecolor"] = style["color"] if when else "white"
            x, at = means[when, group], y - DODGE * (group - (count - 1) / 2)
            finite = np.isfinite(x)
            if values.shape[1] > 1:
                ends = lowest[when, group, finite], highest[when, group, finite]
                ax.hlines(at[finite], *ends, color=style["color"], linewidth=0.8)
            label = (
                f"{word} {how}" if not groups else plotting.literal(groups[group]) if when else None
            )
            ax.plot(x[finite], at[finite], linestyle="", label=label, **style)
            for row in np.flatnonzero(np.isinf(x)):  # an arrow at the edge
                style.update(marker=">" if x[row] > 0 else "<", markersize=7 - 3 * when)
                ax.plot(np.sign(x[row]) * edge, at[row], **style)
    ax.axvline(0, **plotting.GUIDE)
    for side in () if threshold is None else (1,) if absolute else (-1, 1):
        ax.axvline(side * (threshold or 0), linestyle="--", **plotting.GUIDE)
    ax.set_yticks(y, [plotting.literal(name) for name in names])
    ax.set_ylim(-heights.sum() - GAP / 2, GAP / 2)
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    handles = ax.get_legend_handles_labels()[0]
    for word, face in (("Before", "white"), ("After", "0.35")) if groups else ():
        look = {"color": "0.35", "markerfacecolor": face, "markersize": 4, "marker": "o"}
        handles.append(Line2D([], [], linestyle="", label=f"{word} {how}", **look))
    layout = {"ncols": 1 if groups else 2, "handletextpad": 0, "columnspacing": 0.8}
    return plotting.finish(ax, xlabel, handles=handles, **layout, **plotting.below(ax, lines))


def _inches(ax: Axes) -> float:
    return float(ax.figure.bbox.width / ax.figure.dpi)
