"""The user's own estimating equations. The estimate solves

    sum of w_i psi_i(theta) = 0

With A_i = -d (w_i psi_i) / d theta and A their sum, a unit's influence is

    delta_i = inverse(A - lambda A_i) w_i psi_i          covariance = sum of delta_i delta_i'

where lambda is 0 for HC0, 1/2 for the corrected sandwich and 1 for HC3. The equations need not be
triangular, so each unit's system is solved whole, with numerical derivatives.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..design import as_labels, as_numbers
from ..errors import CfstatsError, listing, plural, strict, suggest
from ..inference.bootstrap import bootstrap
from ..inference.estimates import Estimates, Method
from ..inference.influence import LEAST_ROOM, LEVERAGE, Units
from ..inference.intervals import DIFFERENCE
from ..parallel import Portable, seed_sequence
from ..results import Report, Results
from ..study.engine import Options
from .m_solver import Slope, System, solve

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
        self.start, self.names, self._places = _read_start(start, names)
        first = self._evaluate(self.start)
        rows, self._token = first.shape[1], uuid.uuid4().hex
        self.weights = _read_weights(weights, rows)
        self._kept = slice(None) if self.weights.all() else np.flatnonzero(self.weights)
        self.nobs = len(self.weights[self._kept])
        self.units = Units(self.nobs, _read_cluster(cluster, rows, self._kept))
        if self.nobs <= len(self.start):
            raise CfstatsError(
                f"psi has {plural(self.nobs, 'row')} for {plural(len(self.start), 'parameter')}. "
                "Return each row's own value, not the sum, and use more rows than parameters."
            )
        if (broken := ~np.isfinite(first[:, self._kept])).any():
            raise CfstatsError(
                f"At the start, psi is missing or infinite in {plural(broken.any(0).sum(), 'row')}, "
                f"in the equations for {listing(np.array(self.names)[broken.any(1)])}. Remove "
                "incomplete rows, or start where nothing divides by zero."
            )

    def _evaluate(self, theta: np.ndarray) -> np.ndarray:
        named = theta.copy().view(Parameters)
        named.places = self._places
        with np.errstate(all="ignore"):
            return _read_equations(self.psi(named), len(theta))

    def _equations(self, theta: np.ndarray) -> np.ndarray:
        """psi on the analysed rows, and NaN where the solver has stepped out of its domain."""
        try:
            values = self._evaluate(theta)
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
            The bootstrap's replicates, seed, workers and progress bar.

        Returns
        -------
        Results
        """
        options = Options(cov_type, n_boot, seed, n_jobs, progress)
        system = System(self._equations, self.weights[self._kept], self.names)
        theta, slope = solve(system, self.start)
        method, notes = Method(cov_type, self._token), self._notes()
        if cov_type == "bootstrap":
            deviations, entropy = self._bootstrap(system, theta, slope, options, notes)
            method = replace(method, n_boot=n_boot, seed=entropy)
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

    def _bootstrap(
        self, system: System, theta: np.ndarray, slope: Slope, fit: Options, notes: dict[str, bool]
    ) -> tuple[np.ndarray, Any]:
        seed = seed_sequence(fit.seed)
        deviations, failed = bootstrap(
            partial(_resampled, system, theta, slope),
            self.units,
            np.zeros(self.units.count),
            replicates=fit.n_boot,
            seed=seed,
            n_jobs=fit.n_jobs,
            progress=fit.progress,
        )
        if failed:
            notes[
                f"{failed:,} of {fit.n_boot:,} bootstrap replicates failed and were left out, "
                "because their equations had no unique solution."
            ] = True
        return deviations, seed.entropy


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
    values = np.empty((len(counts), len(theta)))
    for replicate, count in enumerate(counts):
        try:
            resample = replace(system, weights=system.weights * count)
            values[replicate] = solve(resample, theta, slope)[0]
        except CfstatsError:
            values[replicate] = np.nan
    return values


class Parameters(np.ndarray):
    """An array that also answers to names. What is taken or computed from it is a plain array."""

    places: Mapping[str, int | slice]

    def __array_finalize__(self, source: Any) -> None:
        self.places = getattr(source, "places", {})

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.places:
                raise CfstatsError(
                    f"psi asked for the parameter {key!r}, which is not among "
                    f"{listing(self.places)}.{suggest(key, self.places)}"
                )
            key = self.places[key]
        elif isinstance(key, list | pd.Index) and len(key) and isinstance(key[0], str):
            return np.hstack([self[name] for name in key])
        return np.asarray(self)[key]


def _read_start(start: Any, names: Any) -> tuple[np.ndarray, list[str], dict[str, int | slice]]:
    """The starting values, their names, and where each name or vector of them lies."""
    places: dict[str, int | slice] = {}
    own: list[str] = []
    if isinstance(start, Mapping | pd.Series):
        values: list[Any] = []
        for key, value in start.items():
            if np.ndim(value):
                index = value.index if isinstance(value, pd.Series) else range(len(value))
                places[str(key)] = slice(len(own), len(own) + len(value))
                own += [f"{key}[{label}]" for label in index]
            else:
                own.append(str(key))
            values += list(np.atleast_1d(value))
        start = values
    try:
        theta = np.array(start, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        theta = np.empty(0)
    if theta.ndim != 1 or not len(theta) or not np.isfinite(theta).all():
        raise CfstatsError("start must hold one finite number for each parameter.")
    if names is not None:
        places |= {name: j for j, name in enumerate(own)}
        own = [names] if isinstance(names, str) else [str(name) for name in names]
    elif not own:
        own = [f"theta[{j}]" for j in range(len(theta))]
    if len(own) != len(theta) or len(set(own)) < len(own):
        raise CfstatsError(
            f"The {plural(len(theta), 'parameter')} need as many distinct names, not {listing(own)}."
        )
    return theta, own, places | {name: j for j, name in enumerate(own)}


def _read_equations(output: Any, size: int) -> np.ndarray:
    """What psi returned, as parameters by rows."""
    try:
        if isinstance(output, list | tuple) and len(output) <= size:
            parts = [np.atleast_2d(np.asarray(part, dtype=float)) for part in output]
            rows = max(part.shape[-1] for part in parts)
            output = np.vstack([np.broadcast_to(part, (len(part), rows)) for part in parts])
        values = np.array(output, dtype=float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise CfstatsError(
            "psi must return numbers: an array of parameters by rows, or a list of equally long "
            f"arrays, one for each equation ({error})."
        ) from error
    if values.ndim != 2 or size not in values.shape:
        raise CfstatsError(
            f"psi returned the shape {values.shape} for {plural(size, 'parameter')}. It needs one "
            f"equation for each parameter, with a value in every row: ({size}, rows)."
        )
    return values if len(values) == size else values.T


def _column(values: Any, name: str, rows: int) -> pd.Series:
    if np.shape(values) != (rows,):
        raise CfstatsError(
            f"{name}= must be an array with a value for each of psi's {rows:,} rows, but its "
            f"shape is {np.shape(values)}."
        )
    column = pd.Series(values)
    if missing := int(column.isna().sum()):
        raise CfstatsError(f"{name}= is missing in {plural(missing, 'row')}. Remove those rows.")
    return column


def _read_weights(weights: Any, rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(rows)
    values = as_numbers(_column(weights, "weights", rows), "the weights")
    if (values < 0).any() or not values.any():
        raise CfstatsError("weights= must be positive, or zero in rows that are to be left out.")
    return values / values.mean()


def _read_cluster(cluster: Any, rows: int, kept: Any) -> np.ndarray | None:
    if cluster is None:
        return None
    codes, levels = as_labels(_column(cluster, "cluster", rows).iloc[kept], "the cluster")
    if len(levels) < 2:
        raise CfstatsError("cluster= has one value. Name a finer unit, or leave it out.")
    return codes
