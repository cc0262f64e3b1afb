"""Linear hypotheses, written and reported as in statsmodels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..errors import CfstatsError, listing
from ..inference.contrasts import has_few
from ..inference.dual import Numbers
from ..inference.estimates import Estimates
from ..inference.intervals import RATIO, REAL, joint_test
from ..inference.inversions import FEW, Limits, OnScale
from ..inference.links import IDENTITY, LOG, Link
from ..inference.rubin import Pooled
from ..tables import Row, Summarized, Table, numbers
from .base import Results
from .derived import are_ratios
from .removal import NOTED

CRITICAL = np.linspace(0, 8, 161)


def _constraints(given: object, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and q of R theta = q, from a matrix, a pair (R, q), or text such as "age = 2 * bmi"."""
    from ..design._formulaic import FAULTS, constraints_of

    if isinstance(given, list | tuple) and given and all(isinstance(part, str) for part in given):
        given = ", ".join(given)
    aliases = [f"estimate_{j}" for j in range(len(names))]
    try:
        if isinstance(given, str):
            # Names hold brackets, colons and spaces, so they are swapped for plain ones.
            either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            text = re.sub(
                rf"`?(?<![\w.])({either})(?![\w.])`?", lambda m: aliases[names.index(m[1])], given
            )
            return constraints_of(text, aliases)
        matrix, constants = given if isinstance(given, tuple) else (given, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        return constraints_of((matrix, np.ravel(constants) + np.zeros(len(matrix))), aliases)
    except (*FAULTS, RuntimeError) as error:
        raise CfstatsError(
            f"Could not read the hypothesis {given!r}. Give a matrix with {len(names)} columns, or "
            f"linear equations in the names of params: {listing(names)}."
        ) from error


def _contrast(estimates: Estimates, names: list[str], given: Any) -> tuple[Estimates, np.ndarray]:
    matrix, constants = _constraints(given, names)
    if has_few(estimates)[np.any(matrix != 0, axis=0)].any():
        raise CfstatsError(
            f"The hypothesis uses an estimate that rests on fewer than {FEW} effective events, "
            "where a Wald test fails. Read pvalues and conf_int(), or compare two estimates with "
            "benchmark() or test_interaction()."
        )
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
    from statsmodels.stats.contrast import ContrastResults

    statistic, rank, room = wald_statistic(*_contrast(estimates, names, given))
    if np.isinf(room):
        reference = {"distribution": "chi2", "dist_args": (rank,)}
        return ContrastResults(chi2=statistic, statistic=statistic, df_denom=rank, **reference)
    return ContrastResults(F=statistic, df_denom=room, df_num=rank)


class JointTest(Summarized):
    """A test that some estimates are all zero.

    Attributes
    ----------
    statistic, df, df_denom, pvalue
        The statistic is F, or chi-squared where `df_denom` is infinite. A permutation test has a
        statistic of its own, and its p-value is the rank of that.
    """

    def __init__(
        self,
        found: tuple[float, int, float],
        title: str,
        null: str,
        notes: Sequence[str],
        permuted: float | None = None,
    ) -> None:
        self.statistic, self.df, self.df_denom = found
        self.pvalue = _pvalue(*found) if permuted is None else permuted
        self._name = "Chi-squared" if permuted is None else "Statistic"
        self._title, self._null, self._notes = title, null, list(notes)

    def remove_data(self) -> None:
        """Do nothing, since a test holds no rows."""

    def summary(self) -> Table:
        """The test as a table, which says what was tested."""
        name, df = self._name, str(self.df)
        if np.isfinite(self.df_denom):
            name, df = "F", f"{df} and {round(self.df_denom, 1):g}"
        return Table(
            [name, "df", "P value"],
            [Row([numbers.number(self.statistic, 2), df, numbers.pvalue(self.pvalue)])],
            title=self._title,
            preamble=[f"Null hypothesis: {self._null}."],
            notes=self._notes,
            stubs=0,
        )


def wald_statistic(contrast: Estimates, constants: Numbers = 0.0) -> tuple[float, int, float]:
    statistic, rank, room = _wald(contrast, constants)
    if rank == 0:
        raise CfstatsError("The contrast does not vary between samples, so it cannot be tested.")
    return statistic, rank, room


def _pvalue(statistic: float, rank: int, room: float) -> float:
    if np.isinf(room):
        return float(special.chdtrc(rank, statistic))
    return float(special.fdtrc(rank, room, statistic))


def _wald(contrast: Estimates, constants: Any) -> tuple[float, int, float]:
    """F with its two degrees of freedom, or chi-squared when the second is infinite."""
    if isinstance(contrast, Pooled):
        statistic, rank, room = contrast.joint_test(constants)
        return statistic * (rank if np.isinf(room) else 1), rank, room
    # One contrast agrees with its t test. Several must not depend on how they are written.
    given = contrast.given_dof is not None and contrast.method.rows != NOTED
    own = len(contrast.values) == 1 or given
    dof = float(contrast.dof.min()) if own else contrast.method.dof
    statistic, rank, _ = joint_test(contrast.values - constants, contrast.covariance, dof)
    if np.isinf(dof) or rank == 0:
        return statistic, rank, np.inf
    room = max(dof - rank + 1, 1)
    return statistic * room / (dof * rank), rank, room


def equality_tests(results: Results, sets: Sequence[Sequence[int]]) -> pd.DataFrame:
    """For each set of rows, the test that they have one value. Ratios are on the log scale."""
    tests, estimates = [], results.reported
    for rows in sets:
        own = estimates.take(rows)
        link = LOG if are_ratios([results.scales[rows[0]]]).all() else IDENTITY
        if has_few(own).any():
            tests.append(_of_limits(own, link))
            continue
        if link is LOG:
            logs = own.linear(np.diag(1 / own.values))
            own = replace(logs, values=np.log(own.values))
        contrast = own.linear(np.diff(np.eye(len(rows)), axis=0))
        statistic, rank, room = (np.nan, 0, np.inf)
        if np.isfinite(contrast.errors).all():
            statistic, rank, room = _wald(contrast, 0.0)
        if rank > 1 and np.isinf(room) and not isinstance(own, Pooled) and own.errors.all():
            statistic, room = _welch(statistic, rank, own)
        tests.append((statistic, rank, room, _pvalue(statistic, rank, room) if rank else np.nan))
    frame = pd.DataFrame(tests, columns=["statistic", "df", "df_denom", "pvalue"])
    return frame.drop(columns="df_denom") if np.isinf(frame["df_denom"]).all() else frame


def _welch(statistic: float, rank: int, estimates: Estimates) -> tuple[float, float]:
    """F and its second degrees of freedom, which allow for noisy variances (Welch 1951)."""
    precision = estimates.errors**-2
    noise = np.sum(np.square(1 - precision / precision.sum()) / estimates.dof)
    if not noise > 0:
        return statistic, np.inf
    room = rank * (rank + 2) / (3 * noise)
    return statistic / (rank + 2 * (rank - 1) * rank / (3 * room)), room


def _of_limits(estimates: Estimates, link: Link) -> tuple[float, int, float, float]:
    """Cochran's Q for subgroups with few events, whose standard errors cannot be trusted.

    Each subgroup is as far from a common value as its own test of that value says. The statistic
    is the least sum of those squared distances, which takes the subgroups as independent.
    """
    each = zip(
        estimates.inversions or (), estimates.values, estimates.dof, estimates.errors, strict=True
    )
    known = [
        own if isinstance(own, Limits) else OnScale(value, dof, RATIO if link is LOG else REAL, se)
        for own, value, dof, se in each
        # Neither holds for a ratio of no events to none.
        if not np.isnan(own.value if isinstance(own, Limits) else se)
    ]
    if len(known) < 2:
        return np.nan, 0, np.inf, np.nan
    with np.errstate(divide="ignore"):
        limits = link.scale(np.array([own.at(CRITICAL) for own in known])).clip(-1e100, 1e100)
    centres = limits[:, 0, 0]
    common = np.unique(limits[(limits >= centres.min()) & (limits <= centres.max())])
    distances = [
        np.interp(common, np.r_[lower[::-1], upper], np.r_[CRITICAL[::-1], CRITICAL])
        for lower, upper in limits
    ]
    statistic, rank = float(np.square(distances).sum(axis=0).min()), len(known) - 1
    return statistic, rank, np.inf, _pvalue(statistic, rank, np.inf)
