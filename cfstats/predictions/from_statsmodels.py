"""statsmodels: a regression's mean with its own offset, or a Cox model's risk by the horizon."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..data.coding import as_numbers
from ..data.frames import check_column, missing_rows
from ..errors import CfstatsError
from ..sentences import capital
from .from_survival import risk_time, step_at
from .request import Adapted, Function, Request, comes_from

# The classes whose `predict` gives the outcome's mean (or a quantile), and their kin that do not.
MEANS = {"RegressionModel", "GLM", "BinaryModel", "CountModel", "RLM", "MixedLM", "BetaModel"}
OTHERS = {"MultinomialModel", "NominalGEE", "OrdinalGEE", "GLMGam"}
COX_EXAMPLE = '1 - model.predict(np.full(len(d), {time}), d%s, pred_type="surv").predicted_values'


def adapt(results: Any, request: Request) -> Adapted:
    """The prediction of fitted results, from a formula, a design matrix or named columns."""
    if not hasattr(results, "params"):
        raise request.unfitted()
    model = getattr(results, "model", results)
    kinds = {kind.__name__ for kind in type(model).__mro__}
    if getattr(model, "endog", 0) is None and ("PHReg" in kinds or not hasattr(model, "formula")):
        raise request.refusal("has lost its data to remove_data(), and so what it was fitted to")
    if "PHReg" in kinds:
        return _predictor(_cox(results, request), request)
    if kinds & OTHERS or not kinds & MEANS:
        raise request.unknown(model)
    if not getattr(model, "_no_exog_infl", True) and np.ptp(model.exog_infl, axis=0).any():
        raise request.refusal(
            "has covariates for its excess zeros, whose columns statsmodels does not record",
            "model.predict(d, exog_infl=sm.add_constant(d[columns]))",
        )
    _check_outcome(model, request)
    design, offset = _design(results, request), _offset(model, request)

    def mean(d: pd.DataFrame) -> np.ndarray:
        extras = {} if offset is None else {"offset": offset(d)}
        if not getattr(model, "_no_exog_infl", True):
            extras["exog_infl"] = np.tile(np.asarray(model.exog_infl)[:1], (len(d), 1))
        return model.predict(np.asarray(results.params), design(d), **extras)

    return request.as_mean(_predictor(mean, request))


def _predictor(function: Function, request: Request) -> Adapted:
    """It needs every column, but may have learnt blank text as a level."""
    columns = request.needed(function)
    frame = request.frame[columns]
    blank = [name for name in missing_rows(frame, frame) if not frame[name].hasnans]
    return Adapted(function, columns, request.borne(function, request.frame, blank))


def misleads(function: Callable[..., object]) -> bool:
    """Whether this is a `results.predict` that would drop an offset, or give a Cox score."""
    results = getattr(function, "__self__", None)
    if not comes_from(results, "statsmodels") or function.__name__ != "predict":
        return False
    model = getattr(results, "model", None)
    return type(model).__name__ == "PHReg" or np.ndim(_own_offset(model)) > 0


def _check_outcome(model: Any, request: Request) -> None:
    """Refuse a model of the outcome's complement, or of the outcome on another scale."""
    names, prepared = model.endog_names, request.prepared
    if not isinstance(names, str):
        if "[" not in names[0]:  # successes and failures, of which it predicts the first
            return
        raise CfstatsError(
            f"{capital(request.role)} was fitted to a boolean or text outcome, for which "
            f"statsmodels predicts {names[0]}. Refit it with the outcome as the numbers 0 and 1."
        )
    outcome = prepared.settings.outcome
    left, typed = (name.replace(" ", "") for name in (names, outcome.left or ""))
    if len(outcome.response) > 1 and left == outcome.response[0].text.replace(" ", ""):
        raise request.refusal(f"predicts the time {names!r}, and not a risk by the horizon")
    if left == typed:
        return
    if model.endog is None:
        if f"({typed}" in left and not prepared.outcomes[0].binary:
            raise request.refusal(
                f"predicts {names}, but the study's outcome is {typed}, on another scale",
                "np.exp(model.predict(d))",
            )
    elif (rows := _fitted_rows(model, len(model.endog), request)) is not None:
        request.check_target(names, model.endog, rows, typed=hasattr(model, "formula"))


def _design(results: Any, request: Request) -> Function:
    """The model's matrix of terms for new rows, with NaN where a predictor is missing."""
    model, fitted = results.model, results.model.data.orig_exog
    if hasattr(results, "terms_of"):  # one of a study's own models
        return lambda d: results.terms_of(d).to_numpy(dtype=float)
    # A formula's recipe is on the model's data, and a design matrix carries its own.
    holders = (model.data, fitted)
    recipes = (getattr(h, name, None) for h in holders for name in ("model_spec", "design_info"))
    if (recipe := next((r for r in recipes if r is not None), None)) is not None:
        return lambda d: _build(recipe, d.reset_index(drop=True))
    if not isinstance(fitted, pd.DataFrame | pd.Series):
        raise request.refusal(
            "does not know its columns: it was fitted on an array and not on a data frame",
            "model.predict(sm.add_constant(d[columns].to_numpy()))",
        )
    fitted = pd.DataFrame(fitted)
    ones = [name for name in fitted if name not in request.frame and (fitted[name] == 1).all()]
    for name in fitted.columns.drop(ones):
        check_column(request.frame, name, request.role)
    return lambda d: np.column_stack(
        [np.ones(len(d)) if n in ones else as_numbers(d[n], request.role) for n in fitted]
    )


def _build(recipe: Any, d: pd.DataFrame) -> np.ndarray:
    if comes_from(recipe, "patsy"):
        import patsy

        matrix = patsy.dmatrix(recipe, d, return_type="dataframe")
    else:
        matrix = recipe.get_model_matrix(d, output="pandas")
    return matrix.reindex(d.index).to_numpy(dtype=float)


def _own_offset(model: object) -> np.ndarray:
    """The offset on the fitted rows. statsmodels stores an exposure as its logarithm."""
    parts = (getattr(model, name, None) for name in ("offset", "exposure"))
    return np.asarray(sum(np.asarray(part, dtype=float) for part in parts if part is not None))


def _fitted_rows(model: Any, count: int, request: Request) -> pd.DataFrame | None:
    """The rows that the model was fitted to, with all their columns, if they can be found."""
    data, labels = request.prepared.sample.data, model.data.row_labels
    if labels is None or len(labels) != count:  # a truncated model drops rows of its own accord
        return None
    if isinstance(frame := getattr(model.data, "frame", None), pd.DataFrame):
        kept = np.delete(np.arange(len(frame)), getattr(model.data, "missing_row_idx", []))
        return frame.iloc[kept] if len(kept) == count else None
    known = data.index.is_unique and labels.isin(data.index).all()
    return data.loc[labels] if known else None


def _offset(model: Any, request: Request) -> Function | None:
    """The offset for new rows: whatever gave it on the fitted rows, in the model's own units.

    statsmodels keeps only its values, so these are compared with each way to make them.
    """
    if np.ndim(own := _own_offset(model)) == 0:
        return None
    rows = _fitted_rows(model, len(own), request)
    for source in _offset_sources(request, np.ptp(own) > 0) if rows is not None else ():
        try:
            with np.errstate(all="ignore"):
                shift = own - source(rows)
        except (CfstatsError, KeyError):
            continue
        # An offset that never varies is any other such offset plus a shift, so it must be exact.
        if np.isfinite(shift).all() and np.ptp(shift if np.ptp(own) else np.r_[shift, 0]) < 1e-5:
            return lambda d: source(d) + shift.mean()
    raise request.refusal(
        "has an offset or an exposure, and no column is known to give it, so new predictions "
        "would leave it out",
        'model.predict(d, exposure=d["years"] / 1000)',
    )


def _offset_sources(request: Request, varies: bool) -> Iterator[Function]:
    """The study's offset, and then each numeric column and its logarithm.

    Unless the model's offset `varies`, a column could match it by chance, and so none is tried.
    """

    def column(name: Hashable, scale: np.ufunc) -> Function:
        return lambda d: scale(as_numbers(d[name], "the offset"))

    if (offset := request.prepared.settings.offset) is not None:
        yield lambda d: as_numbers(offset.evaluate(d), "the offset")
    for name, dtype in request.frame.dtypes.items() if varies else ():
        if pd.api.types.is_numeric_dtype(dtype):
            yield from (column(name, np.log), column(name, np.positive))


def _cox(results: Any, request: Request) -> Function:
    """1 - exp(-H(t) exp(x b)), with Breslow's H(t) in each stratum.

    The baseline of statsmodels leaves out the last events by time t, so it is not used.
    """
    model, params = results.model, np.asarray(results.params)
    if why := getattr(results, "no_risk", ""):
        raise request.refusal(why)
    column = None if model.strata is None else _strata_column(model, request)
    example = COX_EXAMPLE % ("" if column is None else f", d[{column!r}]")
    time = risk_time(request, example, model.endog, model.endog_names)
    design, offset = _design(results, request), _offset(model, request)
    strata = np.zeros(len(model.endog)) if model.strata is None else model.strata
    score = model.exog @ params + _own_offset(model)
    centre, entry = score.mean(), np.zeros(len(score)) if model.entry is None else model.entry
    hazards = {}
    for stratum in pd.unique(strata):
        own = strata == stratum
        times, events = np.unique(model.endog[own & (model.status == 1)], return_counts=True)
        ratios = np.exp(score[own] - centre)
        # As in the fit, a row is at risk from its entry to its exit, both included.
        at_risk = _sum_from(model.endog[own], ratios, times, "left")
        at_risk -= _sum_from(entry[own], ratios, times, "right")
        hazards[stratum] = np.sum((events / at_risk)[: step_at(times, time)])

    def risk(d: pd.DataFrame) -> np.ndarray:
        baseline = hazards[0] if column is None else d[column].map(hazards).to_numpy(dtype=float)
        score = design(d) @ params + (0 if offset is None else offset(d))
        return -np.expm1(-baseline * np.exp(score - centre))

    return risk


def _sum_from(
    keys: np.ndarray, values: np.ndarray, times: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """For each time, the sum of the values whose key is later ("right") or no earlier ("left")."""
    order = np.argsort(keys)
    tails = np.r_[np.cumsum(values[order][::-1])[::-1], 0]
    return tails[np.searchsorted(keys[order], times, side)]


def _strata_column(model: Any, request: Request) -> str:
    if (rows := _fitted_rows(model, len(model.strata), request)) is not None:
        for name, values in rows.items():
            if values.notna().all() and np.array_equal(values.to_numpy(), model.strata):
                return check_column(request.frame, name, request.role)
    example = COX_EXAMPLE.format(time=request.horizon or 5) % ", d[strata]"
    raise request.refusal("has strata, and no column is known to give them", example)
