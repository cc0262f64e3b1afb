"""A simulated cohort whose treatment changes over time, and its true risks under strategies."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import expit

from ..errors import as_list, check_count, check_number, check_option, check_product, strict

STRATEGIES = ("never", "always", "dynamic", "grace", "natural")
THRESHOLD = 0.5  # of the marker, above which "dynamic" starts treatment
GRACE = 2  # periods in which "grace" leaves the untreated alone
NOISE = 0.7  # the standard deviation of the marker, given the last one
STEP = 0.02  # between the marker's values in the quadrature


@strict
def sustained(
    n: int = 1000,
    periods: int = 8,
    seed: int | np.random.Generator | None = 0,
    *,
    lost: str | None = "during",
    strategy: str = "natural",
    confounding: float = 0.5,
    rarity: float = 0.0,
) -> pd.DataFrame:
    """A simulated cohort in which people start and stop treatment, in a row for each period.

    No row is a real patient. Treatment lowers the next period's marker, and the marker drives
    treatment, loss to follow-up and both events. `sustained_risks` gives the true risks.

    Parameters
    ----------
    n : int
        People.
    periods : int
        The longest follow-up.
    seed : int, Generator or None
        The default gives the same data every time; None gives new data.
    lost : {"during", "after", None}
        "during" leaves a last row whose event is missing. "after" ends a person's rows after an
        event-free period. None loses nobody.
    strategy : {"natural", "never", "always", "dynamic", "grace"}
        Any but "natural" forces treatment, which gives counterfactual data. "dynamic" starts it
        once the marker is above 0.5. "grace" leaves people alone in periods 0 and 1 until they
        start, and starts the rest in period 2. Neither ever stops it.
    confounding : float
        The marker's log odds ratio for treatment.
    rarity : float
        What is taken off the log odds of the event.

    Returns
    -------
    DataFrame
        `id` and `period`, both from 0; `age` (years at the start) and `male`; `marker` and
        `treated`; and `event`: 0 for none, 1 for the event, 2 for the competing event, or missing.

    Notes
    -----
    Within a period the order is marker, treatment, loss, competing event, event. With
    a = age - 60::

        first marker       = 0.02 a + N(0, 1)
        next marker        = 0.15 + 0.7 marker - 0.45 treated + N(0, 0.7 ** 2)
        logit P(treated)   = -2.2 + 1.6 (period == 0) + 4.6 lag(treated)
                             + confounding marker + 0.02 a
        logit P(lost)      = -3.5 + 0.5 marker - 0.4 treated + 0.01 a
        logit P(competing) = -4.4 + 0.2 marker + 0.1 treated + 0.05 a + 0.2 male
        logit P(event)     = -3.5 - rarity + 0.7 marker - 0.3 treated + 0.03 a + 0.3 male

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.sustained(2000, 5, seed=1)
    >>> len(data), int((data["event"] == 1).sum())
    (8508, 311)
    """
    n, periods = check_count("n", n), check_count("periods", periods)
    check_product(n=n, periods=periods)
    lost = None if lost is None else check_option("lost", lost, ["during", "after"])
    strategy = check_option("strategy", strategy, STRATEGIES)
    confounding, rarity = check_number("confounding", confounding), check_number("rarity", rarity)

    rng = np.random.default_rng(seed)
    age, male = rng.normal(60, 8, n), 1 * (rng.random(n) < 0.5)
    marker, treated = _first_marker(age) + rng.normal(size=n), np.zeros(n, dtype=int)
    present, frames = np.ones(n, dtype=bool), []
    for period in range(periods):
        u = rng.random((4, n))
        treated = 1 * (u[0] < _treatment(strategy, period, marker, treated, age, confounding))
        gone = (u[1] < _loss(marker, treated, age)) & (lost is not None)
        competing = u[2] < _competing(marker, treated, age, male)
        event = np.where(competing, 2.0, u[3] < _event(marker, treated, age, male, rarity))
        if lost == "during":
            event[gone] = np.nan
        rows = pd.DataFrame({"id": np.arange(n), "period": period, "age": age, "male": male})
        frames.append(rows.assign(marker=marker, treated=treated, event=event)[present])
        present = present & (event == 0) & ~gone
        marker = _next_marker(marker, treated) + NOISE * rng.normal(size=n)
    return pd.concat(frames).sort_values(["id", "period"], ignore_index=True)


@strict
def sustained_risks(
    periods: int = 8,
    strategies: str | Iterable[str] = STRATEGIES,
    *,
    confounding: float = 0.5,
    rarity: float = 0.0,
    competing: bool = True,
) -> pd.DataFrame:
    """The true risks of the event in the simulated cohort `sustained`, had nobody been lost.

    They come from quadrature, so they have no Monte Carlo error.

    Parameters
    ----------
    periods : int
        The last horizon.
    strategies : str or list of str
        Those of `sustained`. By default all five.
    confounding, rarity : float
        As in `sustained`.
    competing : bool
        False gives the risks had the competing event been prevented.

    Returns
    -------
    DataFrame
        A row for each horizon from 1 to `periods`, and a column for each strategy.

    Examples
    --------
    >>> import cfstats as cf
    >>> cf.datasets.sustained_risks(5, ["never", "always"]).loc[5].round(4).to_dict()
    {'never': 0.2096, 'always': 0.1108}
    """
    periods = check_count("periods", periods)
    names = [check_option("strategies", name, STRATEGIES) for name in as_list(strategies)]
    confounding, rarity = check_number("confounding", confounding), check_number("rarity", rarity)

    # Columns are cells of the marker, with THRESHOLD on an edge. Rows are ages for each sex.
    marker = THRESHOLD + STEP * (np.arange(-round(7.5 / STEP), round(6.5 / STEP)) + 0.5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    age, male = np.tile(60 + 8 * nodes, 2)[:, None], np.repeat([0, 1], len(nodes))[:, None]

    def normal(mean: np.ndarray, sd: float) -> np.ndarray:
        density = np.exp(-0.5 * ((marker - mean) / sd) ** 2)
        return density / density.sum(axis=1, keepdims=True)

    start = np.tile(weights / weights.sum() / 2, 2)[:, None] * normal(_first_marker(age), 1)
    moves = [normal(_next_marker(marker[:, None], arm), NOISE) for arm in (0, 1)]
    risks = {}
    for name in names:
        mass, events = [start, 0 * start], np.zeros(periods)  # by the previous treatment
        for period in range(periods):
            on = sum(
                mass[last] * _treatment(name, period, marker, last, age, confounding)
                for last in (0, 1)
            )
            for arm, here in enumerate((mass[0] + mass[1] - on, on)):
                alive = here * (1 - _competing(marker, arm, age, male)) if competing else here
                hazard = _event(marker, arm, age, male, rarity)
                events[period] += np.sum(alive * hazard)
                mass[arm] = (alive * (1 - hazard)) @ moves[arm]
        risks[name] = events.cumsum()
    return pd.DataFrame(risks, index=pd.RangeIndex(1, periods + 1, name="horizon"))


def _first_marker(age: np.ndarray) -> np.ndarray:
    return 0.02 * (age - 60)


def _next_marker(marker: np.ndarray, treated: np.ndarray | int) -> np.ndarray:
    return 0.7 * marker + 0.15 - 0.45 * treated


def _treatment(
    strategy: str,
    period: int,
    marker: np.ndarray,
    last: np.ndarray | int,
    age: np.ndarray,
    confounding: float,
) -> np.ndarray | float:
    """The chance of treatment in a period, given the `last` period's."""
    if strategy in ("never", "always"):
        return float(strategy == "always")
    if strategy == "dynamic":
        return np.maximum(last, marker > THRESHOLD)
    usual = expit(
        -2.2 + 1.6 * (period == 0) + 4.6 * last + confounding * marker + 0.02 * (age - 60)
    )
    if strategy == "grace":
        return np.maximum(last, usual) if period < GRACE else 1.0
    return usual


def _loss(marker: np.ndarray, treated: np.ndarray, age: np.ndarray) -> np.ndarray:
    return expit(-3.5 + 0.5 * marker - 0.4 * treated + 0.01 * (age - 60))


def _competing(
    marker: np.ndarray, treated: np.ndarray | int, age: np.ndarray, male: np.ndarray
) -> np.ndarray:
    return expit(-4.4 + 0.2 * marker + 0.1 * treated + 0.05 * (age - 60) + 0.2 * male)


def _event(
    marker: np.ndarray, treated: np.ndarray | int, age: np.ndarray, male: np.ndarray, rarity: float
) -> np.ndarray:
    return expit(-3.5 - rarity + 0.7 * marker - 0.3 * treated + 0.03 * (age - 60) + 0.3 * male)
