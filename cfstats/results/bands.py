"""The rows over which a band is simultaneous: a Latin hypercube, or one predictor's range."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import plotting
from ..errors import CfstatsError, check_option
from ..predictions.own import Specification
from ..tables import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS_PER_PREDICTOR = 100
CURVE_POINTS = 200


def predictors(model: Specification) -> dict[Hashable, pd.Series]:
    """Each column that a prediction needs, in the target's rows. The treatment has every arm."""
    prepared, target = model.prepared, model.target
    sample, names = prepared.sample, model.columns
    inside = sample.among(target.sources, target.arms)
    columns = {name: sample.frame[name][inside] for name in names}
    if (name := sample.arms.name) in columns:
        columns[name] = pd.concat(sample.under(a)[name][:1] for a in range(len(sample.arms)))
    return columns


def _distinct(column: pd.Series) -> pd.Series:
    codes = pd.factorize(column, sort=True)[0]
    return column.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)


def _strata(column: pd.Series, count: int) -> pd.Series:
    """`count` values, spread evenly over the distinct ones from the first to the last."""
    values = _distinct(column)
    ranks = np.arange(count) * len(values) // count
    ranks[-1] = len(values) - 1
    return values.iloc[ranks].reset_index(drop=True)


def hypercube(model: Specification, seed: np.random.SeedSequence) -> pd.DataFrame:
    """Each predictor's strata in a random order. Only values that occur in the target are used."""
    generator, observed = np.random.default_rng(seed), predictors(model)
    size = POINTS_PER_PREDICTOR * len(observed)
    columns = {
        name: _strata(column, size).iloc[generator.permutation(size)].reset_index(drop=True)
        for name, column in observed.items()
    }
    if not columns:
        return pd.DataFrame({"Intercept": [1]})
    return pd.DataFrame(columns).drop_duplicates().sort_values(list(columns), ignore_index=True)


class Profile:
    """Rows in which one predictor varies and the others are held, once for each arm in a model."""

    def __init__(
        self, model: Specification, predictor: Hashable, at: Mapping[str, Any] | None
    ) -> None:
        self.model, columns = model, predictors(model)
        labelled = (f.expression for f in model.design.factors if f.levels is not None)
        self.categories = {each.columns[0] for each in labelled if len(each.columns) == 1}
        if not columns:
            raise CfstatsError("This model has no predictor to plot against. Use plot().")
        if at is not None and not isinstance(at, Mapping):
            raise CfstatsError('at= takes a dict of predictor to value, such as {"age": 60}.')
        at, treatment = dict(at or {}), model.prepared.sample.arms.name
        if predictor is None:
            predictor = max(
                model.predictors or columns,
                key=lambda c: (c not in at, c != treatment, columns[c].nunique()),
            )
        self.predictor = check_option("predictor", predictor, map(str, columns))
        for name, value in at.items():
            check_option("at", name, [str(c) for c in columns if c != predictor])
            if np.ndim(value) or pd.isna(value):
                raise CfstatsError(f"at= takes one value for {name!r}, not {value!r}.")
        self.is_curve = self._is_number(columns[predictor])
        count = CURVE_POINTS if self.is_curve else columns[predictor].nunique()
        self.x = _distinct(_strata(columns[predictor], count))
        varying = {predictor: list(self.x)}
        if treatment in columns and treatment not in (predictor, *at):
            varying = {treatment: list(columns[treatment])} | varying
        self.treatment = treatment
        self.series = varying[treatment] if len(varying) > 1 else [None]
        self.held = {c: self._typical(v) for c, v in columns.items() if c not in varying} | at
        rows = itertools.product(*varying.values(), *([value] for value in self.held.values()))
        self.frame = pd.DataFrame(rows, columns=[*varying, *self.held])

    def _is_number(self, column: pd.Series) -> bool:
        numeric = pd.api.types.is_numeric_dtype(column) and column.nunique() > 2
        return numeric and column.name not in self.categories

    def _typical(self, column: pd.Series) -> Any:
        if self._is_number(column):
            return column.quantile(0.5, interpolation="lower")
        return column.mode().iloc[0]

    def plot(self, ax: Axes | None, band: pd.DataFrame, alpha: float, names: Names) -> Axes:
        ax, size, model = plotting.axes(ax), len(self.x), self.model
        first = (layer := plotting.layer(ax, {})).first
        for i, arm in enumerate(self.series):
            label = "" if arm is None else names.arm(self.treatment, arm)
            y, lower, upper = band[["estimate", "lower", "upper"]].to_numpy()[i * size :][:size].T
            if self.is_curve:
                x = self.x.to_numpy(float)
                layer.add(plotting.curve(ax, first + i, x, y, (lower, upper)), label)
                continue
            x = np.arange(size) + 0.12 * (first + i - (len(self.series) - 1) / 2)
            ax.vlines(x, lower, upper, color=plotting.colour(first + i), linewidth=1.3)
            layer.add(ax.plot(x, y, linestyle="", **plotting.point_style(first + i))[0], label)
            levels = [names.level(self.predictor, level) or level for level in self.x]
            ax.set_xticks(range(size), [plotting.literal(level) for level in levels])
            ax.set_xlim(-0.5, size - 0.5)
        if model.is_effect:
            ax.axhline(0, **plotting.GUIDE)
        held = ", ".join(
            names.level(name, value)
            or names.equals(name, f"{value:.4g}" if isinstance(value, float) else value)
            for name, value in self.held.items()
        )
        xlabel = names.variable(self.predictor) + (f"\n(at {held})" if held else "")
        outcome = names.inline(names.name(model.outcome) or "") or model.outcome
        what = f"{model.quantity.capitalize()} of {outcome}"
        level = f"\n({100 * (1 - alpha):g}% simultaneous band)"
        ylabel = what + level * bool(band["lower"].notna().any())
        ylabel = layer.quantity(ylabel)
        layer.close("")
        return plotting.finish(ax, xlabel, ylabel, **plotting.BELOW)
