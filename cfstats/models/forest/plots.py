"""Plots of a causal forest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...plotting import GUIDE, axes, colour, finish, line_style, literal, point_style
from ...tables import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_INTERVALS = 200
ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.45, 1), "ncols": 3, "columnspacing": 0.8}


def sorted_effects(results: Any, alpha: float, ax: Axes | None, labels: Any = None) -> Axes:
    frame = results.get_prediction().summary_frame(alpha).sort_values("estimate")
    percentile = 100 * (np.arange(len(frame)) + 0.5) / len(frame)
    shown = np.unique(np.linspace(0, len(frame) - 1, MOST_INTERVALS).astype(int))
    limits = frame[["lower", "upper"]].to_numpy()[shown].T
    ax = axes(ax)
    ax.plot(percentile, frame["estimate"].to_numpy(), label="Effect", **line_style(0))
    label = f"{100 * (1 - alpha):g}% pointwise CI"
    ax.vlines(percentile[shown], *limits, color=colour(0), alpha=0.25, linewidth=0.7, label=label)
    ax.axhline(results.params.iloc[0], label="Average", **line_style(1))
    ax.axhline(0, **GUIDE)
    xlabel = "Percentile of out-of-bag effect"
    return finish(
        ax, xlabel, _effect_label(results, labels), handlelength=1.4, handletextpad=0.4, **ABOVE
    )


def by_quantile(results: Any, alpha: float, ax: Axes | None, labels: Any = None) -> Axes:
    frame = results.summary_frame(alpha)
    at, estimate = np.arange(1, len(frame) + 1), frame["estimate"].to_numpy()
    reach = np.abs(frame[["lower", "upper"]].to_numpy().T - estimate)
    ax, label = axes(ax), f"Doubly robust, {100 * (1 - alpha):g}% CI"
    ax.errorbar(at, estimate, reach, linestyle="", linewidth=1, label=label, **point_style(0))
    ax.plot(at + 0.15, results.predicted, linestyle="", label="Mean prediction", **point_style(1))
    ax.axhline(0, **GUIDE)
    ax.set_xticks(at)
    xlabel = "Quantile of predicted effect (1 = lowest)"
    return finish(ax, xlabel, _effect_label(results, labels), handletextpad=0.1, **ABOVE)


def importance(shares: pd.Series, ax: Axes | None, labels: Any = None) -> Axes:
    ax, at = axes(ax, height=0.8 + 0.2 * len(shares)), -np.arange(len(shares))
    ax.barh(at, shares.to_numpy(), color=colour(0), height=0.65)
    ax.set_yticks(at, [literal(Names(labels).term(name)) for name in shares.index])
    return finish(ax, "Share of splits, weighted by depth")


def _effect_label(results: Any, labels: Any) -> str:
    outcome = results.model.prepared.outcomes[0]
    name = Names(labels).variable(outcome.name)
    return f"Difference in {'risk of' if outcome.binary else 'mean'} {name}"
