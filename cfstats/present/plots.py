"""A result as a picture: a forest plot, or curves over time when there are several horizons."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plotting
from ..plotting import FONT_SIZE, GUIDE, literal
from ..tables.names import LabelMap
from .labels import QUANTITIES, Wording, distinct, grouped, nesting, path, sections
from .report import Labels, Reported
from .summary import with_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 4
TALLEST = 40  # inches
ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}


@dataclass(frozen=True)
class Shown:
    """The estimates that are drawn: a row of `numbers` is an estimate and its two limits."""

    rows: list[Labels]
    numbers: np.ndarray
    held: np.ndarray
    beyond: np.ndarray  # which numbers stand at the axis's edge for one that it cannot show
    wording: Wording


def plot(
    results: Reported,
    ax: Axes | None,
    alpha: float,
    labels: LabelMap | None,
    chosen: list[int],
    selection: Container[str],
) -> Axes:
    """Draw the `chosen` estimates of one quantity. The user made a `selection` of labels."""
    wording = Wording(results.report, labels)
    varying = nesting([results.labels[i] for i in chosen])[0]
    over_time = "horizon" in varying and "term" not in varying
    if over_time:
        chosen = few_curves(results, chosen, selection)
    numbers = np.column_stack([results.params, results.conf_int(alpha)])
    rows, scale = [results.labels[i] for i in chosen], results.scales[chosen[0]]
    is_ratio = scale.null is not None and scale.link.name == "log"
    numbers, beyond = _within_axis(numbers[chosen], is_ratio)
    shown = Shown(rows, numbers, results.at_bound[chosen] | beyond[:, 0], beyond, wording)
    name = wording.quantity(rows) or results.report.quantity
    name = with_level(name, alpha, results) if np.isfinite(shown.numbers[:, 1]).any() else name
    ax = (_curves if over_time else _forest)(shown, ax, name)
    if scale.null is not None:
        (ax.axhline if over_time else ax.axvline)(scale.null, **GUIDE)
    if is_ratio:
        plotting.log_axis(ax, "y" if over_time else "x")
    legend = ax.get_legend()
    return titled(
        ax, wording, rows, 0 if legend is None or over_time else -(-len(legend.get_texts()) // 3)
    )


def titled(ax: Axes, wording: Wording, rows: Sequence[Labels], above: int = 0) -> Axes:
    """Give the labels that all rows share as a title, `above` so many lines of a legend."""
    shared = wording.telling(pair for pair in nesting(rows)[1] if pair[0] not in QUANTITIES)
    if shared and not any(ax.get_title(side) for side in ("left", "center", "right")):
        title = _wrapped(wording.phrase(shared), 52)
        ax.set_title(title, loc="right", fontsize=FONT_SIZE, pad=6 + 13 * above)
    return ax


def time_label(wording: Wording) -> str:
    return wording.names.name("horizon") or wording.time


def _within_axis(numbers: np.ndarray, is_ratio: bool) -> tuple[np.ndarray, np.ndarray]:
    """The numbers with infinities, and a ratio's zeros, moved just past the rest, and which."""
    with np.errstate(divide="ignore", invalid="ignore"):
        placed = np.log(np.maximum(numbers, 0)) if is_ratio else numbers
    beyond, finite = np.isinf(placed), np.r_[placed[np.isfinite(placed)], 0]
    room = max(np.ptp(finite) / 4, 1.0 if is_ratio or not np.ptp(finite) else 0)
    edges = np.clip(placed, finite.min() - room, finite.max() + room)
    return np.where(beyond, np.exp(edges) if is_ratio else edges, numbers), beyond


def few_curves(
    results: Reported, chosen: list[int], selection: Container[str], most: int = MOST_CURVES
) -> list[int]:
    """Keep one estimator, and then one analysis, while there are too many curves to read."""
    for column in ("estimator", "analysis"):
        rows = [results.labels[i] for i in chosen]
        others = [c for c in nesting(rows)[0] if c != "horizon"]
        crowded = len({path(row, others) for row in rows}) > most
        if crowded and column in others and column not in selection:
            values = distinct(rows, column)
            kept = next(value for value in ("dr", "ipw", *values) if value in values)
            chosen = [i for i in chosen if results.labels[i].get(column) == kept]
    return chosen


def _wrapped(text: str, width: int) -> str:
    return literal(textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False))


def _points(ax: Axes, x: Any, y: Any, held: np.ndarray, series: int, label: str | None) -> None:
    """Markers, which are hollow where an estimate is held at a bound."""
    style: dict[str, Any] = plotting.point_style(series) | {"linestyle": "none"}
    ax.plot(x[~held], y[~held], label=None if label is None else literal(label), **style)
    if held.any():
        ax.plot(x[held], y[held], markerfacecolor="white", **style)


def _forest(shown: Shown, ax: Axes | None, name: str) -> Axes:
    rows, wording = shown.rows, shown.wording
    varying = nesting(rows)[0]
    marked = "estimator" in varying and len(varying) > 1
    kinds = list(dict.fromkeys(row.get("estimator") if marked else None for row in rows))
    kind = np.array([kinds.index(row.get("estimator")) if marked else 0 for row in rows])
    layout = sections(rows, [c for c in varying if not (marked and c == "estimator")])
    stubs = wording.stubs(line for lines in layout.values() for line in lines)[1]
    y, ticks, headings, depth = np.empty(len(rows)), [], [], 0.0
    for section, lines in layout.items():
        if section:
            headings.append((depth, text := _wrapped(wording.phrase(section), 38)))
            depth += 0.5 + 1.1 * (text.count("\n") + 1)
        for line, members in lines.items():
            text = _wrapped(stubs[line], 20)
            room = max(0.8 * len(kinds), 1.1 * text.count("\n") + 1) + 0.9
            y[members] = depth + room / 2 + 0.8 * (kind[members] - (len(kinds) - 1) / 2)
            ticks.append((depth + room / 2, text))
            depth += room
    ax = plotting.axes(ax, height=min(0.95 + 0.2 * marked + 0.115 * depth, TALLEST))
    for series, estimator in enumerate(kinds):
        own = kind == series
        estimate, lower, upper = shown.numbers[own].T
        ax.hlines(y[own], lower, upper, color=plotting.colour(series), linewidth=1.1)
        for ends, beyond, arrow in zip((lower, upper), shown.beyond[own, 1:].T, "<>", strict=True):
            if beyond.any():
                look: dict[str, Any] = {"color": plotting.colour(series), "markersize": 5}
                ax.plot(ends[beyond], y[own][beyond], arrow, **look)
        label = None if estimator is None else wording.value("estimator", estimator)
        estimate = np.where(shown.beyond[own, 0], np.nan, estimate)  # its arrow stands for it
        _points(ax, estimate, y[own], shown.held[own], series, label)
    for top, text in headings:
        if top:
            ax.axhline(top, color="0.85", linewidth=0.6, zorder=0)
        ax.text(
            0.02,
            top + 0.45,
            text,
            transform=ax.get_yaxis_transform(),
            va="top",
            fontsize=FONT_SIZE,
            fontweight="bold",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    ax.set_yticks(*zip(*ticks, strict=True))
    ax.set_ylim(depth, 0)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=5)
    tight: dict[str, Any] = {"columnspacing": 0.8, "handlelength": 0.8, "handletextpad": 0.3}
    return plotting.finish(ax, textwrap.fill(name, 38), ncols=3, **tight, **ABOVE)


def _curves(shown: Shown, ax: Axes | None, name: str) -> Axes:
    others = [c for c in nesting(shown.rows)[0] if c != "horizon"]
    horizons = np.array([row["horizon"] for row in shown.rows])
    in_time = np.argsort(horizons, kind="stable")
    curves = grouped(in_time, lambda i: path(shown.rows[i], others))
    ax = plotting.axes(ax)
    for series, (labels, members) in enumerate(curves.items()):
        times = horizons[members]
        estimate, *band = shown.numbers[members].T
        plotting.curve(ax, series, times, estimate, band, shown.wording.phrase(labels) or None)
        ax.lines[-1].set(**plotting.point_style(series))
        if (held := shown.held[members]).any():
            _points(ax, times[held], estimate[held], held[held], series, None)
    if not np.any(horizons % 1):
        ax.locator_params("x", integer=True)
    return plotting.finish(ax, time_label(shown.wording), textwrap.fill(name, 38))
