"""Every kind of prediction, as numbers on a study's rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .. import marks
from ..data.callables import as_column, call
from ..data.coding import as_values
from ..data.frames import check_column
from ..data.records import complete_rows
from ..errors import CfstatsError, CfstatsWarning, listing, plural
from ..estimators.grid import Grid
from ..inference.links import IDENTITY, Link
from ..ledger import Ledger, Note
from ..memo import Memo
from ..nuisance.augment import ByArm, Gain
from ..sample.handled_gaps import handled_gaps
from ..sample.prepared import Prepared
from ..sentences import capital
from . import from_scikit_learn, from_statsmodels
from .benefit import (
    Grown,
    PredictsEffects,
    not_a_benefit,
    not_an_outcome,
    predicts_benefit,
    predicts_outcome,
)
from .from_survival import from_lifelines, from_sksurv
from .leakage import check_unseen
from .own import Ours, Predicts, Recipe
from .request import Adapted, Request, comes_from

Key = tuple[str, float | None]  # a prediction's name, and a horizon
METHODS = ("predict", "predict_proba", "fit")  # of a model, and not of its values


@dataclass(frozen=True, eq=False)
class Prediction(ByArm):
    """g on each analysed row: one array, or one for each arm if it uses the treatment."""

    memo: Memo = field(default_factory=Memo, repr=False)  # what every metric and resample shares

    def outside(self, low: float, high: float, closed: bool = True) -> int:
        """The count of rows with a value outside these bounds."""
        g = np.array(self.values)
        beyond = (g < low) | (g > high) if closed else (g <= low) | (g >= high)
        return int(beyond.any(axis=0).sum())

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

    def per_exposure(self, link: Link, offset: np.ndarray | None) -> list[np.ndarray]:
        """The values on the link's scale, less the offset, since exposure is no covariate."""
        return [x if offset is None else x - offset for x in self.on_link(link)]

    def regressor(self, link: Link, offset: np.ndarray | None) -> list[np.ndarray]:
        """What a calibration line or curve is fitted on, by arm."""
        return self.per_exposure(link, offset)

    def check_risk(self) -> None:
        if count := self.outside(0, 1):
            hint = "" if self.outside(-1, 1) else " If it is a difference in risk, give versus=."
            raise CfstatsError(
                f"The prediction {self.name!r} is outside [0, 1] in {plural(count, 'row')}, so "
                "it is not a risk. Divide a percentage by 100, or turn log odds into probabilities."
                + hint
            )

    def check_inside(self, link: Link, what: str) -> None:
        """Refuse values at the bounds of the link, where `what` takes it."""
        low, high = link.bounds
        if link is not IDENTITY and (count := self.outside(low, high, closed=False)):
            raise CfstatsError(
                f"The prediction {self.name!r} is at or beyond "
                f"{low:g}{' or 1' if high == 1 else ''} in {plural(count, 'row')}, where the "
                f"{what} is infinite. Bound it yourself, as in np.clip(risk, 0.001, 0.999), or "
                "use another metric."
            )

    def gain(self, link: Link, offset: np.ndarray | None) -> Gain:
        """The prediction as a term of the outcome model."""
        name = "the prediction" if self.name == "prediction" else f"the prediction {self.name!r}"
        said = marks.mark("prediction", name, self.name)
        return Gain(name, self.per_exposure(link, offset), said=said)


@dataclass(frozen=True)
class Evaluated:
    """A prediction that is already numbers on the analysed rows, for each horizon."""

    values: dict[float | None, list[np.ndarray]]


def evaluate(
    given: object,
    name: str,
    prepared: Prepared,
    horizon: float | None,
    rows: np.ndarray | None = None,
    *,
    of_benefit: bool = False,
) -> list[np.ndarray]:
    """The prediction on the study's analysed rows, with NaN where it has none.

    A model or function is given only the rows in the mask `rows`. To be `of_benefit`, it must give
    a difference between strategies, or the outcome under each arm.
    """
    sample, role = prepared.sample, f"the prediction {name!r}"
    if isinstance(given, Evaluated):
        return given.values[horizon]
    if isinstance(given, str):
        prepared.settings.check_covariates([check_column(sample.frame, given, "prediction")], role)
        return [as_values(sample.frame[given], role)]
    if given is None:
        raise CfstatsError(
            f"{capital(role)} is None. Give a column, values, a model or a function."
        )
    if predicts_benefit(given, role) and not of_benefit:
        raise not_an_outcome(role)
    if not callable(given) and not any(callable(getattr(given, m, None)) for m in METHODS):
        return [as_values(sample.column(given, role), role)[sample.kept]]
    if isinstance(given, Ours):
        prepared.making(_described(given, role).columns)
    own = sample.frame if rows is None else sample.frame.iloc[np.flatnonzero(rows)]
    predictor = _adapt(given, Request(prepared, own, horizon, role, of_benefit))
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
    if of_benefit and all(np.array_equal(values, out[0], equal_nan=True) for values in out[1:]):
        if not predicts_outcome(given, role, prepared):
            return out[:1]  # it may read the treatment, but makes no use of it
        if not by_arm:
            raise not_a_benefit(role)
    return out


def _described(given: Ours, role: str) -> Grown | Recipe:
    return given.as_benefit() if isinstance(given, PredictsEffects) else given.as_prediction(role)


def _other_horizon(given: object, name: str, horizons: Sequence[float | None]) -> Iterator[Note]:
    """A warning if a model of the risk by one time is scored against the event by another."""
    if not isinstance(given, Ours):
        return
    first, *rest = _described(given, name).horizons
    others = [h for h in horizons if h not in (None, first)]
    if others and not rest and first is not None:
        yield Note(
            f"The prediction {marks.variable(name, repr(name))} is a risk by {marks.time(first)}, "
            f"but is scored at the horizon {listing(others)}."
            + marks.advice(" Fit it with the same horizons, unless only its ranking matters."),
            warning=True,
        )


def _other_cause(given: object, name: str, prepared: Prepared) -> Iterator[Note]:
    """A warning if a model of one cause is scored against another cause of the same column."""
    model, now = _described(given, name) if isinstance(given, Ours) else None, prepared.settings
    if (trained := getattr(model, "prepared", None)) is None:
        return
    before = trained.settings
    if before.outcome.left == now.outcome.left and before.cause != now.cause:
        yield Note(
            f"The prediction {name!r} was fitted with cause={before.cause!r}, but is scored with "
            f"cause={now.cause!r}." + marks.advice(" Give both studies the same one."),
            warning=True,
        )


def on_a_grid(
    given: Mapping[str, object],
    whole: Prepared,
    make: Callable[[Prepared], Grid],
    of_benefit: bool = False,
) -> tuple[Grid, dict[Key, Prediction], Ledger]:
    """The grid of the rows that have every prediction, each one at each horizon, and notes."""
    horizons = [outcome.horizon for outcome in whole.outcomes]
    values = {
        (n, h): evaluate(g, n, whole, h, of_benefit=of_benefit)
        for n, g in given.items()
        for h in horizons
    }
    grid = make(whole.lacking({n: np.isnan(sum(v)) for (n, _), v in values.items()}))
    kept = grid.prepared.sample.kept[whole.sample.kept]
    predictions = {
        key: Prediction(key[0], v if kept.all() else [g[kept] for g in v])
        for key, v in values.items()
    }
    notes = [note for name, g in given.items() for note in _other_horizon(g, name, horizons)]
    notes += [note for name, g in given.items() for note in _other_cause(g, name, whole)]
    return grid, predictions, Ledger(notes)


def by_name(prediction: object) -> dict[str, object]:
    """One prediction or a dict of them, as a dict."""
    if not isinstance(prediction, Mapping):
        return {prediction if isinstance(prediction, str) else "prediction": prediction}
    if not prediction:
        raise CfstatsError("The dict of predictions is empty. Give it a name for each model.")
    named = {str(name): each for name, each in prediction.items()}
    if len(named) < len(prediction):
        raise CfstatsError("Two predictions have names that read the same. Rename one.")
    return named


def _check_training(trained: Prepared, request: Request) -> None:
    """Refuse a model that saw these rows, or that was fitted to another form of the outcome."""
    check_unseen(trained, request.prepared, request.frame, request.role)
    name, target = str(trained.settings.outcome.left), trained.outcomes[0]
    if target.horizon is None and name != request.prepared.settings.outcome.left:
        rows = trained.sample.frame.iloc[np.flatnonzero(target.seen)]
        request.check_target(name, target.values[target.seen], rows, typed=True)


def _from_ours(given: Predicts, request: Request) -> Adapted:
    model = given.as_prediction(request.role)
    for trained in model.trained:
        _check_training(trained, request)
    horizon = request.horizon if len(model.horizons) > 1 else None

    def predict(rows: pd.DataFrame) -> pd.Series:
        return given.predict(rows, horizon=horizon)

    def quietly(rows: pd.DataFrame) -> pd.Series:
        """Some part of a study must hold its extremes, so they are no cause for a warning."""
        with warnings.catch_warnings(action="ignore", category=CfstatsWarning):
            return predict(rows)

    is_part = any(t.whole.index.is_(request.prepared.whole.index) for t in model.trained)
    return Adapted(quietly if is_part else predict, model.columns)


def _adapt(given: Any, request: Request) -> Adapted:
    """The adapter for the model's kind, which imports its library only now. Others are refused."""
    if isinstance(given, PredictsEffects):
        _check_training((grown := given.as_benefit()).prepared, request)
        return Adapted(given.predict, grown.columns)
    if isinstance(given, Predicts):
        return _from_ours(given, request)
    if comes_from(given, "lifelines"):
        return from_lifelines(given, request)
    if comes_from(given, "statsmodels"):
        return from_statsmodels.adapt(given, request)
    if from_statsmodels.misleads(given):
        return from_statsmodels.adapt(given.__self__, request)
    if comes_from(given, "sklearn") and not isinstance(given, type):
        is_survival = comes_from(from_scikit_learn.last_step(given), "sksurv")
        return (from_sksurv if is_survival else from_scikit_learn.adapt)(given, request)
    if callable(given) and not hasattr(given, "predict"):
        # Its writer vouches for what it predicts, and for the scale.
        columns = request.needed(given)
        return Adapted(given, columns, handled_gaps(given, request.frame, columns))
    raise request.unknown(given)
