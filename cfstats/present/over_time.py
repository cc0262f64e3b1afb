"""Risk curves as steps from the origin, with the numbers at risk under the axis."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import plotting
from ..plotting import FONT_SIZE, GUIDE, literal
from ..tables.names import LabelMap
from .labels import Wording, grouped, nesting, path
from .plots import few_curves, time_label, titled
from .report import Reported

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TICKS, ROUND = 6, (1, 2, 5, 10)
LINE = 1.35 * FONT_SIZE  # points


class Drawn(NamedTuple):
    """What is drawn: a row of `figures` is an estimate and its two limits."""

    figures: np.ndarray
    start: tuple[float, float]
    stepped: bool
    at_risk: Callable[[int, np.ndarray], Mapping[Hashable, np.ndarray]] | None  # by strategy


def time_ticks(first: float, last: float) -> np.ndarray:
    """The times at which the numbers at risk are printed."""
    from matplotlib.ticker import MaxNLocator

    ticks = np.asarray(MaxNLocator(TICKS, steps=ROUND).tick_values(first, last))
    return ticks[(first <= ticks) & (ticks <= last * (1 + 1e-9))]


def draw_steps(
    results: Reported,
    drawn: Drawn,
    name: str,
    ax: Axes | None,
    labels: LabelMap | None,
    chosen: list[int],
    selection: Container[str],
) -> Axes:
    """Draw the `chosen` estimates. The user made a `selection` of labels."""
    wording, chosen = Wording(results.report, labels), few_curves(results, chosen, selection, 1)
    rows = [results.labels[i] for i in chosen]
    others = [c for c in nesting(rows)[0] if c != "horizon"]
    curves = grouped(chosen, lambda i: path(results.labels[i], others))
    last = max(np.array([row["horizon"] for row in rows]))
    is_contrast = results.scales[0].null is not None
    ax = plotting.axes(
        ax, height=2.8 + (2 * len(curves) * (1 + is_contrast) + 1) * LINE / 72 * bool(drawn.at_risk)
    )
    for series, (own, members) in enumerate(curves.items()):
        times = np.array([drawn.start[0], *(results.labels[i]["horizon"] for i in members)])
        figures = np.vstack([np.full(3, drawn.start[1]), drawn.figures[members]])
        if drawn.stepped:
            times, figures = np.repeat(times, 2)[1:], np.repeat(figures, 2, axis=0)[:-1]
        estimate, *band = figures.T
        plotting.curve(ax, series, times, estimate, band, wording.phrase(own) or None)
        if not drawn.stepped:
            ax.lines[-1].set(markevery=slice(1, None), **plotting.point_style(series))
    if is_contrast:
        ax.axhline(0, **GUIDE)
    else:
        ax.set_ylim(None if drawn.start[1] else 0, drawn.start[1] or None)
    ax.set_xlim(drawn.start[0], last)
    ax.locator_params(axis="x", nbins=TICKS, steps=ROUND)
    if drawn.at_risk is not None:
        ax.set_xticks(ticks := time_ticks(drawn.start[0], last))
        lines = []
        for series, (own, members) in enumerate(curves.items()):
            sides = drawn.at_risk(members[0], ticks)
            for strategy, counts in sides.items():
                named = (
                    tuple((dict(own) | {"strategy": strategy}).items()) if len(sides) > 1 else own
                )
                lines.append((series, wording.phrase(named), counts))
        _print_numbers(ax, ticks, lines)
    plotting.finish(ax, time_label(wording), name)
    return titled(ax, wording, rows)


def _print_numbers(
    ax: Axes, ticks: np.ndarray, lines: Sequence[tuple[int, str, np.ndarray]]
) -> None:
    """A line for each curve, with its name above it, so that a long name takes no width."""

    def put(text: str, x: float, line: float, **look: str) -> None:
        below, across = (0, -34 - LINE * line), ax.get_xaxis_transform()
        made = ax.annotate(text, (x, 0), below, across, "offset points", annotation_clip=False)
        made.set(fontsize=FONT_SIZE, va="top", **look)

    left, line = ax.get_xlim()[0], 0.0
    put("Number at risk", left, line, fontweight="bold")
    for series, name, own in lines:
        if name:
            put(literal(name), left, line := line + 1, color=plotting.colour(series))
        line += 1
        for tick, count in zip(ticks, own, strict=True):
            put(f"{count:,}", tick, line, ha="center", color=plotting.colour(series))
