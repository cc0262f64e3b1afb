"""One adapter for each family of outside model. None of them imports its library until needed."""

from __future__ import annotations

from typing import Any

from ..sample.handled_gaps import handled_gaps
from . import from_scikit_learn, from_statsmodels
from .from_survival import from_lifelines, from_sksurv
from .request import Adapted, Request, comes_from

METHODS = ("predict", "predict_proba", "fit")


def is_model(given: object) -> bool:
    """Whether this is something to ask for predictions, and not the values themselves."""
    return callable(given) or any(callable(getattr(given, m, None)) for m in METHODS)


def adapt(given: Any, request: Request) -> Adapted:
    """The model's prediction of the study's outcome. A kind that is not known is refused."""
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
