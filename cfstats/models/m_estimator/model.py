"""The user's own estimating equations. The estimate solves

    sum of w_i psi_i(theta) = 0

With A_i = -d (w_i psi_i) / d theta and A their sum, a unit's influence is

    delta_i = inverse(A - lambda A_i) w_i psi_i          covariance = sum of delta_i delta_i'

where lambda is 0 for HC0, 1/2 for the corrected sandwich and 1 for HC3. The equations need not be
triangular, so each unit's system is solved whole, with numerical derivatives.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ...errors import CfstatsError, listing, plural, strict
from ...estimators.cells import Estimand
from ...inference.estimates import Estimates, Method
from ...inference.influence import LEAST_ROOM, LEVERAGE, Units
from ...inference.intervals import DIFFERENCE
from ...inference.run import Found, Options, resample
from ...ledger import Ledger
from ...parallel import Portable
from ...present.report import Report
from ...results import Results
from ..base import Model
from .inputs import Parameters, check_output, read_equations, read_records, read_start
from .solver import Slope, System, newton, solve

HELD_NUMBERS = 2**23  # the most unit-by-unit derivatives held at once


class MEstimator(Model[Results]):
    """Solve stacked estimating equations, with sandwich or bootstrap errors.

    Parameters
    ----------
    psi : function
        From the parameters to each equation's value in each row: an array of parameters by
        rows, or a list of one array for each equation. Rows by parameters also works. It must
        be smooth. In a list, an equation that involves no data may be one number.
    start : sequence, dict or Series
        Starting values. A dict's value may be a vector, which becomes ``name[0]``, ``name[1]``
        and so on. `psi` can read its argument by position or by name.
    names : sequence of str, optional
        The parameters' names, when `start` has none.
    cluster, weights : array, optional
        Each row's unit of independence, and its sampling weight, in the order of `psi`'s rows.

    Examples
    --------
    >>> import numpy as np, cfstats as cf
    >>> y = np.array([1.0, 2.0, 4.0, 5.0])
    >>> def psi(theta):
    ...     return [y - theta["mean"], (y - theta["mean"]) ** 2 - theta["variance"]]
    >>> cf.MEstimator(psi, {"mean": 0, "variance": 1}).fit().params.round(6).to_dict()
    {'mean': 3.0, 'variance': 2.5}
    """

    results_class = Results

    @strict
    def __init__(
        self,
        psi: Callable[[Parameters], object],
        start: object,
        *,
        names: Sequence[str] | None = None,
        cluster: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        if not callable(psi):
            raise CfstatsError(
                f"psi must be a function of the parameters, not {type(psi).__name__}."
            )
        self.psi = Portable(psi)
        self.start, self.names, self._places = read_start(start, names)
        output = self._call(self.start)
        first = read_equations(output, len(self.start))
        check_output(output, weights=weights, cluster=cluster)
        rows = first.shape[1]
        self.records = read_records(rows, weights, cluster)
        self.nobs = self.records.count
        self.rows = [Estimand({"term": name}, DIFFERENCE, (), None) for name in self.names]
        if self.nobs <= len(self.start):
            raise CfstatsError(
                f"psi has {plural(self.nobs, 'row')} for {plural(len(self.start), 'parameter')}. "
                "Return each row's own value, not the sum, and use more rows than parameters."
            )
        if (broken := ~np.isfinite(first[:, self.records.origin])).any():
            raise CfstatsError(
                f"At the start, psi is missing or infinite in {plural(broken.any(0).sum(), 'row')} "
                f"of the equations for {listing(np.array(self.names)[broken.any(1)])}. Remove "
                "incomplete rows, or start where nothing divides by zero."
            )

    def _call(self, theta: np.ndarray) -> object:
        named = theta.copy().view(Parameters)
        named.places = self._places
        with np.errstate(all="ignore"):
            return self.psi(named)

    def _equations(self, theta: np.ndarray) -> np.ndarray:
        """psi on the analysed rows, and NaN where the solver has stepped out of its domain."""
        try:
            values = read_equations(self._call(theta), len(theta))
        except CfstatsError:
            raise
        except (ArithmeticError, ValueError):
            return np.full((len(theta), self.nobs), np.nan)
        if values.shape[1] != len(self.records.kept):
            raise CfstatsError("psi's count of rows changed with the parameters. Keep every row.")
        return values[:, self.records.origin]

    def estimates(self, options: Options) -> Found:
        sampling, ledger = self.records.sampling, Ledger()
        system = System(self._equations, self.records.weights, self.names)
        theta, slope = solve(system, self.start)
        if options.cov_type == "bootstrap":
            statistic = partial(_resampled, system, theta, slope)
            cause = "their equations had no unique solution"
            deviations, method = resample(statistic, sampling, options, ledger, cause)
        else:
            deviations = influence(system, theta, slope, sampling.units, LEVERAGE[options.cov_type])
            method = Method(options.cov_type, sampling.token)
        return sampling.estimates(theta, deviations, method), ledger

    def describe(self, estimates: Estimates) -> Report:
        return Report(
            "M-estimation",
            f"The solution of {plural(len(self.names), 'estimating equation')}",
            self.nobs,
            assumptions=(
                "The equations have a mean of zero at the true parameters, and "
                f"{'clusters' if self.records.clustered else 'rows'} are independent.",
            ),
            method=(
                "The parameters were estimated together by M-estimation (Stefanski and Boos "
                "2002), with numerical derivatives.",
            ),
        )


def influence(
    system: System, theta: np.ndarray, slope: Slope, units: Units, leverage: float
) -> np.ndarray:
    """Each unit's influence on each parameter: (parameters, units)."""
    size, weights = len(theta), system.weights
    delta = slope.inverse @ units.total(system.psi(theta) * weights)
    if not leverage:
        return delta
    # In the solver's scale, so that the systems do not depend on the parameters' units.
    bread, delta = slope.inverse / slope.scale[:, None], delta / slope.scale[:, None]
    step = max(HELD_NUMBERS // size**2, 1)
    for start in range(0, units.count, step):
        part = slice(start, start + step)
        room = np.tile(np.eye(size), (delta[:, part].shape[1], 1, 1))
        for j in range(size):
            own = units.total(system.difference(theta, j, slope.steps[j])[0] * weights)[:, part]
            room[:, :, j] += leverage * (1 - LEAST_ROOM) * slope.scale[j] * (bread @ own).T
        delta[:, part] = np.linalg.solve(room, delta[:, part].T[:, :, None])[:, :, 0].T
    return delta * slope.scale[:, None]


def _resampled(system: System, theta: np.ndarray, slope: Slope, counts: np.ndarray) -> np.ndarray:
    """Each resample's root, from the full data's; NaN where it has none or many."""
    weights, values = counts * system.weights, np.full((len(counts), len(theta)), np.nan)
    columns = [weights @ system.difference(theta, j, h)[0].T for j, h in enumerate(slope.steps)]
    shares = -slope.inverse @ np.stack(columns, axis=-1)  # each resample's A over the data's
    for b in np.flatnonzero(np.abs(np.linalg.eigvals(shares)).min(axis=1) > 1e-6):
        near = replace(slope, inverse=np.linalg.solve(shares[b], slope.inverse))
        with contextlib.suppress(CfstatsError):
            values[b] = newton(replace(system, weights=weights[b]), theta, near)[0]
    return values
