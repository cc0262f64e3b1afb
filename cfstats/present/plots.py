"""A result as a picture: a forest plot, or curves over time when there are several horizons."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import plotting
from ..plotting import GUIDE, Layer
from .labels import QUANTITIES, Wording, distinct, grouped, nesting, path, sections
from .report import Labels, Reported
from .subgroups import INTERACTION, SUBGROUP, Beside, counts_header, subgroup_lines
from .summary import with_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..plotting.forest import ForestPlot, Plotted

MOST_CURVES = 4


def plot(
    results: Reported,
    beside: Beside | None,
    ax: Axes | None,
    alpha: float,
    wording: Wording,
    label: str | None,
    chosen: list[int],
    selection: Container[str],
) -> Axes:
    """Draw the `chosen` estimates of one quantity. The user made a `selection` of labels."""
    if over_time := is_over_time([results.labels[i] for i in chosen]):
        chosen, beside = few_curves(results, chosen, selection), None
    elif beside:
        chosen = few_curves(results, chosen, selection, 0, ("estimator", "analysis"))
        if "horizon" not in selection:
            last = results.labels[chosen[-1]].get("horizon")
            chosen = [i for i in chosen if results.labels[i].get("horizon") == last]
    rows, scale = [results.labels[i] for i in chosen], results.scales[chosen[0]]
    is_ratio = scale.null is not None and scale.link.name == "log"
    size = (1.0, plotting.PAGE_WIDTH) if beside else () if over_time else (1.0,)
    ax, is_percent = plotting.axes(ax, *size), bool(wording.unit(rows[0]))
    said = [{c: v for c, v in row.items() if not beside or c not in SUBGROUP} for row in rows]
    layer, title = begin(ax, wording, said, label, (over_time, is_ratio, is_percent))
    name = wording.heading(rows)
    if results.conf_int(alpha).iloc[chosen, 0].notna().any():
        name = with_level(name, alpha, results)
    name = layer.quantity(name)

    def marks(sources: Sequence[tuple[Reported, int]]) -> list[Plotted]:
        return _marks(sources, alpha, is_ratio, 100 if is_percent else 1)

    if over_time:
        _curves(layer, rows, marks([(results, i) for i in chosen]), wording)
    elif beside:
        _subgroups(layer, results, beside, chosen, wording, alpha, marks)
    else:
        _estimates(layer, rows, marks([(results, i) for i in chosen]), wording)
    if scale.null is not None:
        (ax.axhline if over_time else ax.axvline)(scale.null * (100 if is_percent else 1), **GUIDE)
    if is_ratio:
        plotting.log_axis(ax, "y" if over_time else "x")
    elif not over_time:
        ax.locator_params(axis="x", nbins=5)
    layer.close(title)
    if over_time:
        return plotting.finish(ax, time_label(wording), name)
    return plotting.finish(ax, name, handlelength=0.8, handletextpad=0.3, **plotting.BELOW)


def is_over_time(rows: Sequence[Labels]) -> bool:
    """Whether these are drawn as curves. Several subgroup variables would give too many."""
    varying = nesting(rows)[0]
    return "horizon" in varying and "term" not in varying and "variable" not in varying


def begin(
    ax: Axes, wording: Wording, rows: Sequence[Labels], label: str | None, units: Hashable = None
) -> tuple[Layer, str]:
    """A layer for some rows, and its title: the labels that they all share."""
    shared = wording.telling(pair for pair in nesting(rows)[1] if pair[0] not in QUANTITIES)
    about = {"result": wording.tell(wording.report.title)}
    about |= {column: wording.phrase(((column, value),)) for column, value in shared}
    return plotting.layer(ax, about, label, units), wording.phrase(shared)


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
    results: Reported,
    chosen: list[int],
    selection: Container[str],
    most: int = MOST_CURVES,
    columns: Sequence[str] = ("estimator", "analysis", "variable"),
) -> list[int]:
    """Keep one value of each of some labels in turn, while there are too many curves to read."""
    for column in columns:
        rows = [results.labels[i] for i in chosen]
        others = [c for c in nesting(rows)[0] if c != "horizon"]
        crowded = len({path(row, others) for row in rows}) > most
        if crowded and column in others and column not in selection:
            values = distinct(rows, column)
            kept = next(value for value in ("dr", "ipw", *values) if value in values)
            chosen = [i for i in chosen if results.labels[i].get(column) == kept]
    return chosen


def _marks(
    sources: Sequence[tuple[Reported, int]], alpha: float, is_ratio: bool, times: float
) -> list[Plotted]:
    """The estimates at some positions of some results, as they are drawn."""
    from ..plotting.forest import Plotted

    each = {id(own): own for own, _ in sources}
    found = {key: np.column_stack([own.params, own.conf_int(alpha)]) for key, own in each.items()}
    drawn = _within_axis(times * np.array([found[id(own)][i] for own, i in sources]), is_ratio)
    return [
        Plotted(numbers, bool(own.at_bound[i] or beyond[0]), beyond)
        for (own, i), numbers, beyond in zip(sources, *drawn, strict=True)
    ]


def _forest(layer: Layer) -> ForestPlot:
    from ..plotting.fitting import Fitter
    from ..plotting.forest import ForestPlot

    return Fitter.of(layer.ax).panel(ForestPlot)


def _draw(layer: Layer, names: Sequence[str]) -> None:
    (forest := _forest(layer)).draw()
    for series, name in enumerate(names, layer.first):
        layer.add(forest.markers[series], name)


def _estimates(
    layer: Layer, rows: Sequence[Labels], marks: Sequence[Plotted], wording: Wording
) -> None:
    """A section for the outer labels, a row for the innermost, and a series for each estimator."""
    varying, forest = nesting(rows)[0], _forest(layer)
    marked = "estimator" in varying and len(varying) > 1
    series = [path(row, ["estimator"] * marked) for row in rows]
    kinds = list(dict.fromkeys(series))
    layout = sections(rows, [c for c in varying if not (marked and c == "estimator")])
    stubs = wording.stubs(line for lines in layout.values() for line in lines)[1]
    for section, lines in layout.items():
        for line, members in lines.items():
            row = forest.row(section, wording.phrase(section), line, stubs[line])
            row.marks |= {layer.first + kinds.index(series[i]): marks[i] for i in members}
    _draw(layer, [wording.phrase(kind) for kind in kinds])


def _subgroups(
    layer: Layer,
    results: Reported,
    beside: Beside,
    chosen: list[int],
    wording: Wording,
    alpha: float,
    marks: Callable[[Sequence[tuple[Reported, int]]], list[Plotted]],
) -> None:
    """The figure of subgroups, with a series for each combination of the other labels."""
    from ..plotting.forest import TextColumn

    forest, found = _forest(layer), subgroup_lines(results, beside, chosen, wording, alpha)
    drawn = iter(marks([line.source for own in found.values() for line in own if line.source]))
    estimate = TextColumn(with_level("Estimate", alpha, results), "estimate")
    for series, lines in enumerate(found.values(), layer.first):
        heading = ""
        for line in lines:
            if line.source is None:
                heading = line.text
                cells = {TextColumn(INTERACTION, "test"): line.test} if line.test else {}
                forest.heading(line.variable, heading).cells[series] = cells
                continue
            row = forest.row(line.variable, heading, line.level, line.text)
            row.marks[series] = next(drawn)
            row.cells[series] = {estimate: line.estimate} | {
                TextColumn(f"{arm}\n{counts_header(beside)}", "counts"): text
                for arm, text in line.counts.items()
            }
    _draw(layer, [wording.phrase(labels) for labels in found])


def _curves(
    layer: Layer, rows: Sequence[Labels], marks: Sequence[Plotted], wording: Wording
) -> None:
    ax, others = layer.ax, [c for c in nesting(rows)[0] if c != "horizon"]
    horizons = np.array([row["horizon"] for row in rows])
    curves = grouped(np.argsort(horizons, kind="stable"), lambda i: path(rows[i], others))
    for series, (labels, members) in enumerate(curves.items(), layer.first):
        times, style = horizons[members], plotting.point_style(series)
        estimate, *band = np.array([marks[i].numbers for i in members]).T
        line = plotting.curve(ax, series, times, estimate, band)
        line.set(**style)
        layer.add(line, wording.phrase(labels))
        if (held := np.array([marks[i].held for i in members])).any():
            ax.plot(times[held], estimate[held], linestyle="none", markerfacecolor="white", **style)
    if not np.any(horizons % 1):
        ax.locator_params("x", integer=True)
