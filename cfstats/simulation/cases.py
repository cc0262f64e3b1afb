"""A trial and a cohort in which either analysis can be made to fail, after Voter et al. (2025).

    X ~ N(0, 1) in the cohort, N(0.5, 1) in the trial        U ~ Exponential(1) - 1, unmeasured
    P(A = 1) = expit(0.5 X - beta_au U) in the cohort, 1/2 in the trial
    Y^1 = 1 + X + (mu_yu + sigma_yu (1 - S)) U + e           Y^0 = Y^1 - 1,  e ~ N(0, 1)

The paper names the three parameters and their roles; these equations are this package's own. U is
skewed so that treating those with low U narrows Y^1 as well as lowering it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from ..errors import CfstatsError, CfstatsWarning, check_count, check_number, strict
from ..models.performance import Performance
from ..results import Results
from ..results.regression import RegressionResults
from ..study import Study
from .results import Simulation
from .runner import monte_carlo

CASES = {1: (0.0, 0.0, 0.0), 2: (0.0, 0.0, 1.0), 3: (2.0, 1.0, 0.0), 4: (2.0, 1.0, 0.5)}


@dataclass(frozen=True, init=False)
class TrialAndCohort:
    """A process that draws a simulated trial and cohort. Call it with a Generator or a seed.

    The frame has ``s`` (1 in the trial), ``x``, ``a`` and ``y``; ``prediction``, which is the
    true mean of Y^1 given X; and what no real study sees: ``u``, ``y0`` and ``y1``.

    Parameters
    ----------
    beta_au : float
        How strongly low U leads to treatment in the cohort.
    mu_yu : float
        The effect of U on the outcome in both sources. With `beta_au`, it confounds the cohort.
    sigma_yu : float
        The further effect of U in the cohort alone, which the trial cannot show.
    n_cohort, n_trial : int

    Examples
    --------
    >>> import cfstats as cf
    >>> process = cf.simulation.TrialAndCohort.case(2)
    >>> process(1).shape, process.true_mse()
    ((1500, 8), 2.0)
    """

    beta_au: float
    mu_yu: float
    sigma_yu: float
    n_cohort: int
    n_trial: int

    @strict
    def __init__(
        self,
        beta_au: float = 0.0,
        mu_yu: float = 0.0,
        sigma_yu: float = 0.0,
        *,
        n_cohort: int = 1000,
        n_trial: int = 500,
    ) -> None:
        vars(self).update(
            beta_au=check_number("beta_au", beta_au),
            mu_yu=check_number("mu_yu", mu_yu),
            sigma_yu=check_number("sigma_yu", sigma_yu),
            n_cohort=check_count("n_cohort", n_cohort),
            n_trial=check_count("n_trial", n_trial),
        )

    @classmethod
    @strict
    def case(cls, number: int, *, n_cohort: int = 1000, n_trial: int = 500) -> TrialAndCohort:
        """Case 1 biases neither analysis, 2 the transport one, 3 the observational one, 4 both."""
        if check_count("case", number) not in CASES:
            raise CfstatsError(f"There is no case {number!r}. Choose 1, 2, 3 or 4.")
        return cls(*CASES[number], n_cohort=n_cohort, n_trial=n_trial)

    @strict
    def __call__(self, rng: np.random.Generator | int | None = None) -> pd.DataFrame:
        rng = np.random.default_rng(rng)
        s = np.repeat([0, 1], [self.n_cohort, self.n_trial])
        x, u = rng.normal(0.5 * s), rng.exponential(size=len(s)) - 1
        a = rng.binomial(1, np.where(s, 0.5, expit(0.5 * x - self.beta_au * u)))
        y1 = 1 + x + (self.mu_yu + self.sigma_yu * (1 - s)) * u + rng.normal(size=len(s))
        seen = {"s": s, "x": x, "a": a, "y": y1 - 1 + a, "prediction": 1 + x}
        return pd.DataFrame(seen | {"u": u, "y0": y1 - 1, "y1": y1})

    @staticmethod
    def study(data: pd.DataFrame) -> Study:
        """The study of one such frame, which adjusts for X and cannot see U."""
        return Study(data, "y ~ x", "a ~ x", "s ~ x")

    @strict
    def true_mse(
        self, model: RegressionResults | Callable[[pd.DataFrame], ArrayLike] | None = None
    ) -> float:
        """The mean squared error for Y^1 in the cohort's population.

        It is that of the ``prediction`` column, or of `model`: fitted results, or a function of
        a frame with the column ``x``.
        """
        noise = 1 + (self.mu_yu + self.sigma_yu) ** 2
        if model is None:
            return noise
        x = np.linspace(-7, 7, 2801)
        predict = model.predict if hasattr(model, "predict") else model
        with warnings.catch_warnings(action="ignore", category=CfstatsWarning):  # of the far tails
            gap = np.ravel(predict(pd.DataFrame({"x": x}))) - (1 + x)
        return noise + float(np.average(gap**2, weights=np.exp(-(x**2) / 2)))


@strict
def four_cases(
    *,
    replicates: int = 500,
    estimator: str | list[str] = "om",
    n_cohort: int = 1000,
    n_trial: int = 500,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Estimate the MSE under treatment by both analyses, in each case of `TrialAndCohort`.

    Parameters
    ----------
    estimator : str or list of str, default "om"
        As in `Performance`.
    n_cohort, n_trial : int
    replicates, seed, n_jobs, progress
        As in `monte_carlo`.

    Examples
    --------
    >>> import cfstats as cf
    >>> frame = cf.simulation.four_cases(replicates=10, seed=1, n_jobs=1).summary_frame()
    >>> frame.query("bias < -0.25")[["case", "analysis"]].to_numpy().tolist()
    [[2, 'transport'], [3, 'observational'], [4, 'observational'], [4, 'transport']]
    """
    cases = {k: TrialAndCohort.case(k, n_cohort=n_cohort, n_trial=n_trial) for k in CASES}

    def analyse(data: pd.DataFrame) -> Results:
        study, analyses = TrialAndCohort.study(data), ["observational", "transport"]
        return Performance(
            "prediction", study, metric="mse", strategy=1, analysis=analyses, estimator=estimator
        ).fit()

    return monte_carlo(
        lambda rng, case: cases[case](rng),
        analyse,
        lambda labels: cases[labels["case"]].true_mse(),
        scenarios=[{"case": case} for case in cases],
        replicates=replicates,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
