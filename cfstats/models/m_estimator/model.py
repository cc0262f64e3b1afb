"""The user's own estimating equations. The estimate solves

    sum of w_i psi_i(theta) = 0

With A_i = -d (w_i psi_i) / d theta and A their sum, a unit's influence is

    delta_i = inverse(A - lambda A_i) w_i psi_i          covariance = sum of delta_i delta_i'

where lambda is 0 for HC0, 1/2 for the corrected sandwich and 1 for HC3. The equations need not be
triangular, so each unit's system is solved whole, with numerical derivatives.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...errors import CfstatsError, listing, plural, strict
from ...inference.estimates import Estimates, Method
from ...inference.influence import LEAST_ROOM, LEVERAGE, Units
from ...inference.intervals import DIFFERENCE
from ...inference.options import Options
from ...parallel import Portable
from ...results import Report, Results
from .inputs import Parameters, check_output, read_cluster, read_equations, read_start, read_weights
from .solver import Slope, System, newton, solve

HELD_NUMBERS = 2**23  # the most unit-by-unit derivatives held at once
FEW_CLUSTERS = 10


class MEstimator:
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

    @strict
    def __init__(
        self,
        psi: Callable[[Any], Any],
        start: Any,
        *,
        names: Sequence[str] | None = None,
        cluster: Any = None,
        weights: Any = None,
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
        rows, self._token = first.shape[1], uuid.uuid4().hex
        self.weights = read_weights(weights, rows)
        self._kept = slice(None) if self.weights.all() else np.flatnonzero(self.weights)
        self.nobs = len(self.weights[self._kept])
        self.units = Units(self.nobs, read_cluster(cluster, rows, self._kept))
        if self.nobs <= len(self.start):
            raise CfstatsError(
                f"psi has {plural(self.nobs, 'row')} for {plural(len(self.start), 'parameter')}. "
                "Return each row's own value, not the sum, and use more rows than parameters."
            )
        if (broken := ~np.isfinite(first[:, self._kept])).any():
            raise CfstatsError(
                f"At the start, psi is missing or infinite in {plural(broken.any(0).sum(), 'row')} "
                f"of the equations for {listing(np.array(self.names)[broken.any(1)])}. Remove "
                "incomplete rows, or start where nothing divides by zero."
            )

    def _call(self, theta: np.ndarray) -> Any:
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
        if values.shape[1] != len(self.weights):
            raise CfstatsError("psi's count of rows changed with the parameters. Keep every row.")
        return values[:, self._kept]

    @strict
    def fit(
        self,
        cov_type: str = "corrected",
        *,
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Results:
        """Solve the equations.

        Parameters
        ----------
        cov_type : {"corrected", "HC0", "HC3", "bootstrap"}
            The sandwich with a correction for leverage, the plain sandwich, the one-step
            jackknife, or the bootstrap of rows or whole clusters.
        n_boot, seed, n_jobs, progress
            For the bootstrap, as in `TreatmentEffect.fit`.

        Returns
        -------
        Results
        """
        options = Options(cov_type, n_boot, seed, n_jobs, progress)
        system = System(self._equations, self.weights[self._kept], self.names)
        theta, slope = solve(system, self.start)
        method, notes = Method(cov_type, self._token), self._notes()
        if cov_type == "bootstrap":
            deviations, method, failures = options.resample(
                partial(_resampled, system, theta, slope),
                self.units,
                self._token,
                cause="their equations had no unique solution",
            )
            notes |= failures
        else:
            deviations = influence(system, theta, slope, self.units, LEVERAGE[cov_type])
        report = Report(
            "M-estimation",
            f"The solution of {plural(len(theta), 'estimating equation')}",
            self.nobs,
            notes,
            assumptions=(
                "The equations have a mean of zero at the true parameters, and "
                f"{'rows' if self.units.cluster is None else 'clusters'} are independent.",
            ),
            method=(
                "The parameters were estimated together by M-estimation (Stefanski and Boos "
                "2002), with numerical derivatives.",
            ),
        )
        estimates = Estimates.from_influence(theta, deviations, self.units, method)
        labels = [{"term": name} for name in self.names]
        return Results(estimates, labels, [DIFFERENCE] * len(theta), report, self).announce()

    def _notes(self) -> dict[str, bool]:
        notes = {}
        if dropped := len(self.weights) - self.nobs:
            notes[f"Left out {plural(dropped, 'row')} with a weight of zero."] = True
        if self.units.cluster is not None and self.units.count < FEW_CLUSTERS:
            notes[f"With only {self.units.count} clusters, the standard errors are rough."] = True
        return notes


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
