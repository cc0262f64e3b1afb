"""A nuisance fit as statsmodels results. Import this module only when one is asked for."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.discrete import discrete_model as discrete
from statsmodels.duration.hazard_regression import PHReg, PHRegResults
from statsmodels.genmod import families
from statsmodels.genmod import generalized_linear_model as glm

from ..data.frames import freeze
from ..data.records import Records
from ..design import Design
from ..errors import CfstatsError, listing
from ..inference.linear.basis import Basis
from ..inference.linear.matrix import EVERY_ROW
from .record import Solved

FAMILIES = {"logit": families.Binomial, "identity": families.Gaussian, "log": families.Poisson}


class _WithTerms:
    """Results that know their formula."""

    model: Any
    design: Design

    def terms_of(self, data: Any) -> pd.DataFrame:
        """The model's columns for new rows."""
        frame, names = freeze(data), self.model.data.xnames
        built = dict(zip(self.design.names, self.design.matrix(frame), strict=True))
        if lacking := [name for name in names if name not in built and name not in frame]:
            raise CfstatsError(
                f"This model gained {listing(lacking)}. Give the data a column of that name."
            )
        columns = {name: built[name] if name in built else frame[name].array for name in names}
        return pd.DataFrame(columns, index=frame.index)


class _FromFormula(_WithTerms):
    """Predicts from a data frame, as results that were fitted with a formula do."""

    def predict(self, exog: Any = None, transform: bool = True, *args: Any, **kwargs: Any) -> Any:
        if transform and (hasattr(exog, "columns") or isinstance(exog, dict)):
            exog = self.terms_of(exog)
        return super().predict(exog, False, *args, **kwargs)  # type: ignore[misc]


class GLMResults(_FromFormula, glm.GLMResults):
    """Results of a logistic, linear or Poisson model."""


class MultinomialResults(_FromFormula, discrete.MultinomialResults):
    """Results of a treatment model with more than two arms."""


class CoxResults(_WithTerms, PHRegResults):
    """Results of a Cox model. `no_risk` says why it gives no risk of the event, if it does not."""

    no_risk: str

    def predict(self, endog: Any = None, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        if hasattr(endog, "columns"):
            raise CfstatsError(
                "This is a Cox model, whose first argument is the times. Give exog=data for each "
                "row's log hazard ratio, or fit a TailoredModel for its risk."
            )
        if hasattr(exog, "columns"):
            exog = self.terms_of(exog).to_numpy(float)
        return super().predict(endog, exog, *args, **kwargs)


class MNLogit(discrete.MNLogit):
    """A multinomial model whose log likelihood counts the sampling weights."""

    weights: np.ndarray

    def loglike(self, params: np.ndarray) -> float:
        eta = self.exog @ params.reshape(self.K, -1, order="F")
        chosen = self.wendog * log_softmax(np.c_[np.zeros(len(eta)), eta], axis=1)
        return float(self.weights @ chosen.sum(axis=1))


def as_statsmodels(fit: Solved, sample: Records, frame: pd.DataFrame) -> Any:
    """The results, with model-based errors unless weights or clusters call for the sandwich."""
    design, rows = fit.terms.design, fit.rows
    names = np.array([*design.names, *fit.gained], dtype=object)
    ones = np.ones((int(design.has_intercept), sample.count))
    raw = np.vstack([ones, fit.terms.raw(), *fit.gained.values()])[:, rows]
    varying = raw.copy()
    if fit.times is not None:  # each baseline hazard absorbs what is constant within its stratum
        for stratum in np.unique(fit.times.strata[rows]):
            own = fit.times.strata[rows] == stratum
            varying[:, own] -= varying[:, own][:, :1]
            varying[:, own] -= varying[:, own].mean(axis=1, keepdims=True)
    # Terms that these rows cannot tell apart are dropped, as R drops them.
    basis = Basis(varying, design.has_intercept and fit.times is None)
    equations = np.eye(len(fit.classes) - 1 if fit.classes else 1)
    onto = np.kron(equations, basis.matrix @ fit.x.T / rows.sum())
    back, coefficients = np.kron(equations, basis.original), onto @ fit.coefficients
    clustered = sample.units.cluster is not None
    if clustered or sample.weighted or fit.mass is not None:
        influence = fit.influence.project(back @ onto, EVERY_ROW)
        cov_type, covariance = "cluster" if clustered else "HC0", influence @ influence.T
        if sample.units.cluster is not None:
            count = len(np.unique(sample.units.cluster[rows]))
            covariance *= count / (count - 1) if count > 1 else np.nan
    else:
        values, vectors = np.linalg.eigh(-_model(fit, sample, basis.matrix.T).hessian(coefficients))
        root = back @ vectors / np.sqrt(np.maximum(values, 1e-16 * values.max()))
        cov_type, covariance = "nonrobust", root @ root.T
    exog = pd.DataFrame(raw[basis.kept].T, frame.index[rows], names[basis.kept])
    results = _results(fit, _model(fit, sample, exog), back @ coefficients, covariance, cov_type)
    if fit.offset is not None:  # kept as a formula's model keeps it, to show what the offset was
        results.model.data.frame = frame.iloc[np.flatnonzero(rows)]
    if clustered and fit.times is None:
        results._results.use_t, results._results.df_resid_inference = True, max(count - 1, 1)
    return results


def _model(fit: Solved, sample: Records, exog: Any) -> Any:
    rows, index = fit.rows, getattr(exog, "index", None)
    y = pd.Series(fit.y[rows], index, name=fit.name)
    weights = (sample.weights if fit.mass is None else sample.weights * fit.mass)[rows]
    if (times := fit.times) is not None:
        # PHReg counts a row as at risk at the instant of its entry, and so must be given the next.
        entry = None if times.entry is None else np.nextafter(times.entry[rows], np.inf)
        strata = times.strata[rows] if times.strata.any() else None
        time, ties = pd.Series(times.exit[rows], index, name=times.name), ("breslow", "efron")
        return PHReg(time, exog, y.to_numpy(), entry, strata, ties=ties[times.efron])
    if fit.classes:
        labels = pd.Categorical.from_codes(y.to_numpy(), [str(c) for c in fit.classes])
        model = MNLogit(pd.Series(labels, index, name=fit.name), exog, check_rank=False)
        model.weights = weights
        return model
    offset = None if fit.offset is None else fit.offset[rows]
    return glm.GLM(y, exog, FAMILIES[fit.link.name](), offset=offset, var_weights=weights)


def _results(fit: Solved, model: Any, params: np.ndarray, cov: np.ndarray, cov_type: str) -> Any:
    if fit.times is not None:
        cox = CoxResults(model, params, cov, covariance_type=cov_type)
        cox.design, cox.no_risk = fit.terms.design, fit.times.no_risk
        return cox
    if fit.classes:
        found = LikelihoodModelResults(model, params.reshape(model.K, -1, order="F"), cov)
        found.mle_retvals = {"converged": True}
        results: Any = MultinomialResults(model, found)
        totals = model.weights @ model.wendog
        results.set_null_options(llnull=float(totals @ np.log(totals / totals.sum())))
        wrapper = discrete.MultinomialResultsWrapper
    else:
        model.scaletype = None
        model.mu = model.predict(params)
        model.scale = scale = model.estimate_scale(model.mu)
        results = GLMResults(model, params, cov / scale, scale)
        results.method, results.converged = "Newton", True
        results.fit_history = {"iteration": 0}  # statsmodels itself takes no step
        wrapper = glm.GLMResultsWrapper
    results.cov_type, results.design = cov_type, fit.terms.design
    if cov_type != "nonrobust":
        results.cov_params_default = cov
        results.cov_kwds = {"description": "Sandwich errors allow for weights and clusters."}
    return wrapper(results)
