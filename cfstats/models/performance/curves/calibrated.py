"""Calibration curves, with their grouped points, distributions and gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .... import plotting
from ....errors import CfstatsError, strict
from .family import Curve, Curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STRIP = 0.13  # of the plot's height, for the distribution


@dataclass(frozen=True, eq=False)
class Calibrated(Curve):
    """A calibration curve, and what else its plot shows."""

    grouped: Curve | None = field(kw_only=True)
    edges: np.ndarray = field(kw_only=True)
    shares: np.ndarray = field(kw_only=True)  # of the target, between the edges
    gaps: np.ndarray = field(kw_only=True)  # their mean and 90th percentile


class CalibrationCurves(Curves):
    """Calibration curves. `summary_frame` has the smooth curves.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> results = cf.Performance(lambda d: d.age / 200, study, strategy=1, estimator="dr").fit()
    >>> curves = results.calibration_curve(groups=4)
    >>> curves.grouped_frame()["quantile"].tolist()
    [1, 2, 3, 4]
    >>> curves.gaps().columns.tolist()[-2:]
    ['mean_gap', 'gap_90']
    """

    def gaps(self) -> pd.DataFrame:
        """How far each smooth curve is from the diagonal, over the target's predictions.

        A gap is the absolute difference between the curve and the prediction. Noise in the curve
        adds to it, so it has no interval, and is above zero even for a perfect model.

        Returns
        -------
        DataFrame
            A row for each curve: its labels, mean_gap (the integrated calibration index) and
            gap_90, the 90th percentile (E90).
        """
        return pd.DataFrame(
            {**curve.labels, "mean_gap": curve.gaps[0], "gap_90": curve.gaps[1]}
            for curve in _calibrated(self.curves)
        )

    @strict
    def grouped_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The grouped points, with intervals at the level 1 - `alpha`.

        Returns
        -------
        DataFrame
            A row for each group: its curve's labels; quantile, its number from the lowest; its
            share of the target; its mean prediction; and estimate, se, lower and upper.
        """
        if not (points := [c.grouped for c in _calibrated(self.curves) if c.grouped]):
            raise CfstatsError("These curves have no grouped points. Give groups= a count.")
        return pd.concat([curve.frame(alpha) for curve in points], ignore_index=True)

    def _decorate(self, layer: plotting.Layer, curves: Sequence[Curve], alpha: float) -> None:
        ax, drawn, first = layer.ax, _calibrated(curves), layer.first
        for series, curve in enumerate(drawn, first):
            if points := curve.grouped:
                plotting.points(ax, series, points.x, points.estimate, points.limits(alpha))
        self._frame(ax, drawn)
        alone = len(drawn) == 1 and not layer.earlier
        for series, curve in enumerate(drawn, first):
            heights = curve.shares * (0.9 * STRIP / max(curve.shares.max(), 1e-300))
            strip = ax.stairs(heights, curve.edges, fill=alone, transform=ax.get_xaxis_transform())
            strip.set(
                linewidth=0.7 * (not alone), color="0.6" if alone else plotting.colour(series)
            )
            mean, far = map(_figure, curve.gaps)
            line, name = layer.series[series - first]
            if alone:
                text = f"Mean gap {mean}\n90th percentile {far}"
                ax.text(
                    0.04,
                    0.98,
                    text,
                    transform=ax.transAxes,
                    va="top",
                    size=plotting.FONT_SIZE,
                    color=plotting.colour(0),
                )
            else:
                gaps = f"mean gap {mean}, 90th percentile {far}"
                layer.series[series - first] = line, f"{name}: {gaps}" if name else gaps

    def _frame(self, ax: Axes, drawn: Sequence[Calibrated]) -> None:
        """Draw the diagonal, and leave room under everything for the distribution."""
        left, right = min(c.edges[0] for c in drawn), max(c.edges[-1] for c in drawn)
        left, right = min(left, ax.dataLim.x0), max(right, ax.dataLim.x1)
        bottom, top = min(left, ax.dataLim.y0), max(right, ax.dataLim.y1)
        if drawn[0].scale.null is None:  # an outcome, whose axes can be alike
            floor = drawn[0].scale.bounds[0]
            left = bottom = floor if floor <= bottom < floor + (top - floor) / 4 else bottom
            right = top
        else:
            ax.axhline(0, linestyle=":", **plotting.GUIDE)
            top += 0.12 * (top - bottom)  # for the gaps, which would lie over the first interval
        ax.plot([left, right], [left, right], **plotting.GUIDE)
        ax.set_xlim(left - 0.02 * (right - left), right + 0.02 * (right - left))
        ax.set_ylim(bottom, top := top + 0.02 * (top - bottom))
        ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
        ax.set_ylim(bottom - (top - bottom) * STRIP / (1 - STRIP), top)
        ax.spines["left"].set_bounds(bottom, top)


def _calibrated(curves: Sequence[Curve]) -> list[Calibrated]:
    return [curve for curve in curves if isinstance(curve, Calibrated)]


def _figure(gap: float) -> str:
    """Two significant digits, in plain decimals."""
    return np.format_float_positional(round(gap, 10), 2, unique=False, fractional=False).rstrip(".")
