"""Every kind of prediction, as numbers on a study's rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.callables import as_column, call
from ..data.coding import as_values
from ..data.frames import check_column
from ..data.rows import complete_rows
from ..errors import CfstatsError, listing
from ..inference.links import IDENTITY, Link
from ..memo import Memo
from ..models.base import Model
from ..models.projection import Projection
from ..nuisance.augment import ByArm, Gain
from ..results import Results
from ..results.regression import RegressionResults
from ..sample.prepared import Prepared
from .adapters import adapt, is_model
from .leakage import check_unseen
from .request import Adapted, Request


@dataclass(frozen=True, eq=False)
class Prediction(ByArm):
    """g on each analysed row: one array, or one for each arm if it uses the treatment."""

    memo: Memo = field(default_factory=Memo, repr=False)  # what every metric and resample shares

    def outside(self, low: float, high: float, closed: bool = True) -> int:
        """The count of rows with a value outside these bounds."""
        g = np.array(self.values)
        return int(
            np.any((g < low) | (g > high) if closed else (g <= low) | (g >= high), axis=0).sum()
        )

    def on_link(self, link: Link) -> Sequence[np.ndarray]:
        """The values on the link's scale, or as they are if they do not fit there."""
        if link is IDENTITY or self.outside(*link.bounds):
            return self.values
        # An exact 0 or 1 has no logit. It goes a little beyond the most extreme other value.
        low, high = link.bounds
        g = np.array(self.values)
        inner = g[(g > low) & (g < high)]
        margin = min(np.minimum(inner - low, high - inner).min(initial=1) / 2, 0.01)
        margin = max(margin, 1e-12)
        return list(link.scale(np.clip(g, low + margin, high - margin)))

    def gain(self, link: Link) -> Gain:
        """The prediction as a term of the outcome model."""
        name = "the prediction" + f" {self.name!r}" * (self.name != "prediction")
        return Gain(name, self.on_link(link))


@dataclass(frozen=True)
class Evaluated:
    """A prediction that is already numbers on the analysed rows, for each horizon."""

    values: dict[float | None, list[np.ndarray]]


def evaluate(
    given: Any,
    name: str,
    prepared: Prepared,
    horizon: float | None,
    rows: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The prediction on the study's analysed rows, with NaN where it has none.

    A model or function is given only the rows in the mask `rows`.
    """
    sample, role = prepared.sample, f"the prediction {name!r}"
    if isinstance(given, Evaluated):
        return given.values[horizon]
    if isinstance(given, str):
        prepared.settings.check_covariates([check_column(sample.frame, given, "prediction")], role)
        return [as_values(sample.frame[given], role)]
    _check_kind(given, role)
    if not is_model(given):
        return [as_values(as_column(given, sample.data, role), role)[sample.kept]]
    own = sample.frame if rows is None else sample.frame.iloc[np.flatnonzero(rows)]
    predictor = _predictor(given, Request(prepared, own, horizon, role))
    function, columns = predictor.function, predictor.columns
    by_arm = not prepared.settings.treatment_columns.isdisjoint(columns)
    prepared.settings.check_covariates(columns, role, treatment=True)
    spared = {*prepared.settings.treatment_columns, *predictor.optional}
    needed = [c for c in columns if c not in spared]
    lacking = ~complete_rows(sample.frame, needed)
    if rows is not None:
        lacking |= ~rows
    out, complete = [], np.flatnonzero(~lacking)
    for frame in map(sample.under, range(len(sample.arms))) if by_arm else [sample.frame]:
        values = np.full(sample.count, np.nan)
        if len(complete):
            known = frame.iloc[complete] if lacking.any() else frame
            values[complete] = as_values(as_column(call(function, known, role), known, role), role)
        out.append(values)
    return out


def _model_of(given: Any) -> Any:
    """The model behind some results, even if they are pooled over imputations."""
    return (
        given.projection if isinstance(given, RegressionResults) else getattr(given, "model", None)
    )


def other_horizon(given: Any, name: str, horizons: Sequence[float | None]) -> dict[str, bool]:
    """A warning if a model of the risk by one time is scored against the event by another."""
    if not isinstance(model := _model_of(given), Projection):
        return {}
    first, *rest = (outcome.horizon for outcome in model.grid.prepared.outcomes)
    if rest or first is None or not (others := [h for h in horizons if h not in (None, first)]):
        return {}
    return {
        f"The prediction {name!r} is a risk by time {first:g}, but is scored at the horizon "
        f"{listing(others)}. Fit it with the same horizons, unless only its ranking matters.": True
    }


def _check_kind(given: Any, role: str) -> None:
    """Refuse a model that is not fitted, or that does not predict the outcome."""
    if given is None:
        raise CfstatsError(f"The {role[4:]} is None. Give a column, values, a model or a function.")
    if isinstance(given, Model):
        raise CfstatsError(f"Fit {role} before scoring it: call .fit() on it.")
    if isinstance(model := _model_of(given), Projection):
        is_effect = model.grid.versus is not None
    else:
        is_effect = isinstance(given, Results)
    if is_effect:
        raise CfstatsError(
            f"The {role[4:]} does not predict the outcome: it estimates an effect or a summary. "
            "Score a TailoredModel of one strategy."
        )


def _predictor(given: Any, request: Request) -> Adapted:
    """A model of our own, or whatever an adapter makes of another."""
    if not isinstance(model := _model_of(given), Projection):
        return adapt(given, request)
    trained = model.grid.prepared
    check_unseen(trained, request.prepared, request.frame, request.role)
    name, target = str(trained.settings.outcome.left), trained.outcomes[0]
    if target.horizon is None and name != request.prepared.settings.outcome.left:
        rows = trained.sample.frame.iloc[np.flatnonzero(target.seen)]
        request.check_target(name, target.values[target.seen], rows, typed=True)
    offset = trained.settings.offset if model.has_offset else None
    columns = [*model.formula.columns, *(offset.columns if offset else ())]
    if len(trained.outcomes) > 1:
        return Adapted(functools.partial(given.predict, horizon=request.horizon), columns)
    return Adapted(given.predict, columns)
