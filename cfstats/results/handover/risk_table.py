"""Predictions at each combination of some values of the predictors, as a table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from ... import marks
from ...errors import CfstatsError, KeywordError, check_count, listing, suggest
from ...predictions.own import Recipe
from ...present.prose import Prose
from ...present.report import PERCENT, POINTS
from ...tables import Names, Row, Spanner, Table, numbers
from .rule import About

MOST_COMBINATIONS = 10_000
MOST_ACROSS = 4  # values of a predictor that get a column each
OPTIONS = ("values", "horizon", "alpha", "digits", "percent", "labels", "title")


class RiskTable:
    """The rows to predict for, in `frame`, and then their layout."""

    def __init__(
        self, recipe: Recipe, values: Mapping[Hashable, object] | None, named: Mapping[str, object]
    ) -> None:
        if not isinstance(values, Mapping | None):
            raise CfstatsError("risk_table() takes the predictors by name, as in age=[50, 60].")
        given, needed = [*(values or {}).items(), *named.items()], dict.fromkeys(recipe.columns)
        for name, _ in given:
            if name not in needed:
                raise KeywordError(
                    f"risk_table() has no argument {name!r}.{suggest(name, [*needed, *OPTIONS])} "
                    f"The model's predictors are {listing(needed) or 'none'}."
                )
        self.recipe, self.values = recipe, {name: _listed(name, each) for name, each in given}
        if lacking := [name for name in needed if name not in self.values]:
            clash = " Give it in a dict, as the first argument." * (lacking[0] in OPTIONS)
            raise CfstatsError(
                f"risk_table() needs a value for {listing(lacking)}. Give each predictor a list "
                f"of values, or one value at which to hold it.{clash}"
            )
        if (count := math.prod(map(len, self.values.values()))) > MOST_COMBINATIONS:
            raise CfstatsError(
                f"The values make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. "
                "Give fewer, or use predict()."
            )
        rows = list(itertools.product(*self.values.values()))
        self.frame = pd.DataFrame(rows, columns=list(self.values))

    def of(
        self,
        found: Mapping[float | None, pd.DataFrame],
        about: About,
        alpha: float,
        digits: int | None,
        percent: bool,
        names: Names,
        title: str | None,
    ) -> Table:
        """The table, given each horizon's summary frame."""
        prose = Prose(about.setting.vocabulary, names)
        names = prose.names
        if percent and not self.recipe.binary:
            raise CfstatsError("percent=True is for a risk, and this model's is a mean.")
        parts = np.array([f[["estimate", "lower", "upper", "se"]] for f in found.values()])
        parts *= 100 if percent else 1
        if digits is None:
            fitting = numbers.decimals(parts[..., 0], parts[..., 3])
            digits = max(fitting, 1 if percent else 3) if self.recipe.binary else fitting
        digits, null = check_count("digits", digits, least=0), 0 if self.recipe.is_effect else None
        cells = np.array(
            [[numbers.interval(x, a, b, digits, null) for x, a, b, _ in p] for p in parts]
        ).T
        has_limits = bool(np.isfinite(parts[..., 1]).any())
        heading = self.recipe.quantity.capitalize()
        heading += f", {POINTS if self.recipe.is_effect else PERCENT}" * percent
        heading += f" ({100 * (1 - alpha):g}% CI)" * has_limits

        def shown(name: Hashable, value: object) -> str:
            text = f"{value:.10g}" if isinstance(value, float) else str(value)
            return names.level(name, value) or text

        def equals(name: Hashable, value: object) -> str:
            return names.level(name, value) or names.equals(name, shown(name, value))

        down = [name for name, values in self.values.items() if len(values) > 1]
        held = {name: v[0] for name, v in self.values.items() if name not in down}
        facts = [marks.level(name, v, f"{name} = {shown(name, v)}") for name, v in held.items()]
        facts = [f"With {', '.join(facts)}."] if facts else []
        across, horizon = [heading], next(iter(found))
        if len(found) > 1:
            across = [prose.tell(self.recipe.when(each)) for each in found if each is not None]
        else:
            facts += [] if horizon is None else [f"Horizon: {prose.duration(horizon)}."]
            if len(down) > 1 and len(self.values[down[-1]]) <= MOST_ACROSS:
                last = down.pop()
                across = [equals(last, value) for value in self.values[last]]
        rows, before = [], list[str]()
        combinations = itertools.product(*(self.values[name] for name in down))
        for values, own in zip(combinations, cells.reshape(-1, len(across)), strict=True):
            stubs = list(map(shown, down, values))
            new = ["" if stubs[: i + 1] == before[: i + 1] else x for i, x in enumerate(stubs)]
            rows.append(Row([*new, *own]))
            before = stubs
        columns = [*map(names.variable, down), *across]
        return Table(
            columns,
            rows,
            title=prose.tell(about.subject(self.recipe)) if title is None else title,
            spanners=[Spanner(heading, len(down), len(columns))] if len(across) > 1 else (),
            preamble=[prose.tell(" ".join([about.source, *facts]))],
            notes=[
                *["Each interval is for one cell, and not for all at once."] * has_limits,
                *map(prose.tell, about.notes),
            ],
            stubs=len(down),
        )


def _listed(name: Hashable, given: object) -> list[object]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = [given]
    if several and isinstance(given, Iterable):
        values = list(itertools.islice(given, MOST_COMBINATIONS + 1))
    if not values or not all(pd.api.types.is_scalar(v) and not pd.isna(v) for v in values):
        raise CfstatsError(f"Give {name!r} one value or a list of values, with none missing.")
    return list(dict.fromkeys(values))
