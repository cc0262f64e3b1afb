"""The Love plot: each row's standardized difference, before and after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE, GAP, DODGE = 0.125, 0.06, 0.075  # inches: of text, between rows, and between subgroups
LETTERS = 27  # in a line of a row's label, roughly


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
    count = values.shape[2]
    lines = np.array([1 + len(name) // LETTERS for name in rows])
    heights = np.maximum(LINE * lines, DODGE * count) + GAP
    y = heights / 2 - np.cumsum(heights)
    ax = plotting.axes(ax, height=0.95 + 0.15 * len(groups) + heights.sum())
    with np.errstate(invalid="ignore"):
        means, lowest, highest = values.mean(axis=1), values.min(axis=1), values.max(axis=1)
    edge = 1.15 * np.abs(values[np.isfinite(values)]).max(initial=threshold or 0.1)
    words = [f"{when} {how}" for when in ("Before", "After")]
    for when, group in np.ndindex(2, count):
        style = _style(plotting.point_style(group if groups else 1 - when), when)
        x, at = means[when, group], y - DODGE * (group - (count - 1) / 2)
        finite, label = np.isfinite(x), None if groups else words[when]
        if values.shape[1] > 1:
            ends = lowest[when, group, finite], highest[when, group, finite]
            ax.hlines(at[finite], *ends, color=style["color"], linewidth=0.8, zorder=1)
        label = plotting.literal(groups[group]) if groups and when else label
        ax.plot(x[finite], at[finite], label=label, **style)
        for row in np.flatnonzero(np.isinf(x)):  # an arrow at the edge
            style.update(marker=">" if x[row] > 0 else "<", markersize=7 - 3 * when)
            ax.plot(np.sign(x[row]) * edge, at[row], **style)
    for when, label in enumerate(words if groups else ()):
        ax.plot([], [], label=label, **_style(plotting.point_style(0) | {"color": "0.45"}, when))
    ax.axvline(0, **plotting.GUIDE)
    for side in () if threshold is None else (1,) if absolute else (-1, 1):
        ax.axvline(side * (threshold or 0), linestyle="--", **plotting.GUIDE)
    ax.set_yticks(y, [plotting.literal(name) for name in rows])
    ax.set_ylim(-heights.sum() - GAP / 2, GAP / 2)
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return plotting.finish(ax, xlabel, handletextpad=0, **plotting.BELOW)


def _style(style: dict[str, Any], after: int) -> dict[str, Any]:
    """Open before, and filled after."""
    return style | {"linestyle": "", "markerfacecolor": style["color"] if after else "white"}
