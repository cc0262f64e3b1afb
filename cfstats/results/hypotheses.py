"""Linear hypotheses, written and reported as in statsmodels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..design.constraints import linear_constraints
from ..errors import CfstatsError
from ..inference.estimates import Estimates
from ..inference.intervals import joint_test


def _contrast(estimates: Estimates, names: list[str], given: Any) -> tuple[Estimates, np.ndarray]:
    matrix, constants = linear_constraints(given, names)
    contrast = estimates.linear(matrix)
    if np.isnan(contrast.errors).any():
        raise CfstatsError("The hypothesis uses an estimate that has no standard error.")
    return contrast, constants


def t_test(estimates: Estimates, names: list[str], given: Any) -> Any:
    from statsmodels.stats.contrast import ContrastResults

    contrast, constants = _contrast(estimates, names, given)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (contrast.values - constants) / contrast.errors
    found = {"effect": contrast.values, "sd": contrast.errors}
    if np.isinf(contrast.dof).all():
        return ContrastResults(statistic=statistic, distribution="norm", **found)
    return ContrastResults(t=statistic, df_denom=contrast.dof, **found)


def wald_test(estimates: Estimates, names: list[str], given: Any) -> Any:
    contrast, constants = _contrast(estimates, names, given)
    return joint_wald(contrast, constants)


def joint_wald(contrast: Estimates, constants: Any = 0.0) -> Any:
    """statsmodels' results for the test that every one of `contrast` equals its constant."""
    from statsmodels.stats.contrast import ContrastResults

    dof = contrast.method.dof
    statistic, rank, _ = joint_test(contrast.values - constants, contrast.covariance, dof)
    if rank == 0:
        raise CfstatsError("The contrast does not vary between samples, so it cannot be tested.")
    if np.isinf(dof):
        return ContrastResults(
            chi2=statistic,
            statistic=statistic,
            df_denom=rank,
            distribution="chi2",
            dist_args=(rank,),
        )
    room = max(dof - rank + 1, 1)
    return ContrastResults(F=statistic * room / (dof * rank), df_denom=room, df_num=rank)
