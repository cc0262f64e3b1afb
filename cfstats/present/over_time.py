"""Risk curves as steps from the origin, with the numbers at risk under the axis."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import plotting
from ..plotting import GUIDE, Layer
from .labels import Wording, grouped, nesting, path
from .plots import begin, few_curves, time_label
from .report import LabelPath, Reported

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TICKS, ROUND = 6, (1, 2, 5, 10)
MOST = 30  # ticks, when a curve takes the steps of a shorter one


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
    wording: Wording,
    label: str | None,
    chosen: list[int],
    selection: Container[str],
) -> Axes:
    """Draw the `chosen` estimates. The user made a `selection` of labels."""
    chosen = few_curves(results, chosen, selection, 1)
    rows = [results.labels[i] for i in chosen]
    others = [c for c in nesting(rows)[0] if c != "horizon"]
    curves = grouped(chosen, lambda i: path(results.labels[i], others))
    last, ax = max(np.array([row["horizon"] for row in rows])), plotting.axes(ax)
    end = max(last, ax.dataLim.x1) if ax.lines else last
    layer, title = begin(ax, wording, rows, label, (True, False, wording.percent))
    for series, (own, members) in enumerate(curves.items(), layer.first):
        times = np.array([drawn.start[0], *(results.labels[i]["horizon"] for i in members)])
        figures = np.vstack([np.full(3, drawn.start[1]), drawn.figures[members]])
        if drawn.stepped:
            times, figures = np.repeat(times, 2)[1:], np.repeat(figures, 2, axis=0)[:-1]
        estimate, *band = figures.T
        layer.add(line := plotting.curve(ax, series, times, estimate, band), wording.phrase(own))
        if not drawn.stepped:
            line.set(markevery=slice(1, None), **plotting.point_style(series))
    if results.scales[0].null is not None:
        ax.axhline(0, **GUIDE)
    elif not layer.earlier or layer.quantity(name) == name:
        ax.set_ylim(None if drawn.start[1] else 0, drawn.start[1] or None)
    ax.set_xlim(drawn.start[0], end)
    name = layer.quantity(name)
    if drawn.at_risk is not None:
        _print_numbers(layer, drawn, curves, wording, last)
    elif not layer.earlier:
        ax.locator_params(axis="x", nbins=TICKS, steps=ROUND)
    layer.close(title)
    return plotting.finish(ax, time_label(wording), name)


def _print_numbers(
    layer: Layer, drawn: Drawn, curves: Mapping[LabelPath, list[int]], wording: Wording, last: float
) -> None:
    """The numbers at risk, at the steps of any that the Axes has already."""
    from ..plotting.at_risk import AtRisk
    from ..plotting.fitting import Fitter

    assert drawn.at_risk is not None
    table, times = Fitter.of(layer.ax).panel(AtRisk), time_ticks(drawn.start[0], last)
    if (
        len(known := table.ticks) > 1
        and 1 < (last - known[0]) / (step := known[1] - known[0]) < MOST
    ):
        times = known[0] + step * np.arange(1 + int((last - known[0]) / step + 1e-9))
        times = times[times >= drawn.start[0]]
    table.ticks = times if not len(known) or times[-1] > known[-1] else known
    layer.ax.set_xticks(table.ticks)
    for series, (own, members) in enumerate(curves.items(), layer.first):
        sides = drawn.at_risk(members[0], times)
        for strategy, counts in sides.items():
            named = tuple((dict(own) | {"strategy": strategy}).items()) if len(sides) > 1 else own
            layer.captions.append((table.add(series, times, counts), wording.phrase(named)))
