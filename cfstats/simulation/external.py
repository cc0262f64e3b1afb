"""A single-arm trial against external controls, in the design of Loiseau et al.

    X | A ~ N(A shift, Sigma), with Sigma_jk = 0.3^|j - k|, so that the propensity is logistic
    Y = X' omega_0 + A (effect + (X - shift)' gamma) + e,   e ~ N(0, 1)

gamma is zero for a homogeneous effect. Either way the effect on the treated is `effect`, since X
has the mean `shift` among them. The coefficients are this package's own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..errors import (
    CfstatsError,
    as_list,
    check_count,
    check_fraction,
    check_number,
    check_option,
    strict,
)
from ..models.double_ml import DoubleML
from ..models.effect import TreatmentEffect
from ..models.matching import Matching
from ..results import Results
from ..study import Study
from .results import VALUES, Simulation
from .runner import monte_carlo, read_answer

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Estimators = Mapping[str, Callable[[Study], object]]
KINDS = ("homogeneous", "heterogeneous")
INDEX = np.arange(20)
COVARIATES = [f"x{j + 1}" for j in INDEX]
SIGMA = 0.3 ** np.abs(INDEX - INDEX[:, None])
SHIFT = np.where(INDEX < 10, 0.3, 0.0)  # the standardized differences
OMEGA = np.where((INDEX >= 5) & (INDEX < 15), 0.3, 0.0)  # so x6 to x10 confound
GAMMA = np.where((INDEX >= 7) & (INDEX < 12), 0.2, 0.0)


@dataclass(frozen=True, init=False)
class ExternalControls:
    """A process that draws a simulated trial and its controls. Call it with a Generator or a seed.

    The frame has ``y``, ``a`` (1 in the trial), ``x1`` to ``x20``, and the potential outcomes
    ``y0`` and ``y1``.

    Parameters
    ----------
    n : int, default 500
        The rows of both arms together.
    effects : {"homogeneous", "heterogeneous"}
    effect : float, default 0
        The true average effect on the treated.
    treated_share : float, default 1/3

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.simulation.ExternalControls(300, effect=0.5)(1)
    >>> int(data["a"].sum()), float((data["y1"] - data["y0"]).mean().round(6))
    (100, 0.5)
    """

    n: int
    effects: str
    effect: float
    treated_share: float

    @strict
    def __init__(
        self,
        n: int = 500,
        *,
        effects: str = "homogeneous",
        effect: float = 0.0,
        treated_share: float = 1 / 3,
    ) -> None:
        vars(self).update(
            n=check_count("n", n, least=2),
            effects=check_option("effects", effects, KINDS),
            effect=check_number("effect", effect),
            treated_share=check_fraction("treated_share", treated_share),
        )

    @strict
    def __call__(self, rng: np.random.Generator | int | None = None) -> pd.DataFrame:
        rng = np.random.default_rng(rng)
        a = 1 * (np.arange(self.n) < round(self.n * self.treated_share))
        x = rng.normal(size=(self.n, len(INDEX))) @ np.linalg.cholesky(SIGMA).T + np.outer(a, SHIFT)
        y0 = x @ OMEGA + rng.normal(size=self.n)
        y1 = y0 + self.effect + (x - SHIFT) @ GAMMA * (self.effects == "heterogeneous")
        covariates = dict(zip(COVARIATES, x.T, strict=True))
        return pd.DataFrame({"y": np.where(a, y1, y0), "a": a, **covariates, "y0": y0, "y1": y1})

    @staticmethod
    def study(data: pd.DataFrame) -> Study:
        """The study of one such frame, with all 20 covariates in both formulas."""
        terms = " + ".join(COVARIATES)
        return Study(data, f"y ~ {terms}", f"a ~ {terms}")


@strict
def five_estimators(
    learners: BaseEstimator | Mapping[str, BaseEstimator] | None = None,
) -> dict[str, Callable[[Study], Results]]:
    """Five ways to compare the treated with their controls, each a function of a study.

    They are the crude difference, `Matching`, weighting and g-computation for the effect on the
    treated, and `DoubleML`. Add to the dict to compare your own.

    Parameters
    ----------
    learners : optional
        As in `Study`, for double ML alone. By default, linear and logistic regression.

    Examples
    --------
    >>> import cfstats as cf
    >>> list(cf.simulation.five_estimators())
    ['unadjusted', 'matching', 'weighting', 'g-computation', 'double ML']
    """

    def on_treated(estimator: str, study: Study) -> Results:
        return TreatmentEffect(study, estimator=estimator, target="treated").fit()

    def double_ml(study: Study) -> Results:
        return DoubleML(study if learners is None else study.replace(learners=learners)).fit()

    return {
        "unadjusted": partial(on_treated, "unadjusted"),
        "matching": lambda study: Matching(study).fit(),
        "weighting": partial(on_treated, "ipw"),
        "g-computation": partial(on_treated, "om"),
        "double ML": double_ml,
    }


def check_estimators(estimators: Estimators | None) -> Estimators:
    if estimators is None:
        return five_estimators()
    if not (
        isinstance(estimators, Mapping) and estimators and all(map(callable, estimators.values()))
    ):
        raise CfstatsError(
            "estimators= takes a dict of functions of a study, as five_estimators() is."
        )
    return estimators


def one_estimate(
    estimator: Callable[[Study], object], alpha: float, study: Study
) -> dict[str, object]:
    """An estimator's only row, without its labels."""
    answers = read_answer(estimator(study), alpha)
    if len(answers) != 1:
        raise CfstatsError(f"Each of estimators= must give one estimate, not {len(answers)}.")
    return {name: value for name, value in answers[0][1].items() if name in VALUES}


@strict
def external_control_study(
    *,
    n: int | Sequence[int] = (250, 500, 1000),
    effects: str | Sequence[str] = KINDS,
    effect: float | Sequence[float] = (0.0, 0.3),
    estimators: Estimators | None = None,
    replicates: int = 300,
    alpha: float = 0.05,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Compare estimators on `ExternalControls`, in each mix of `n`, `effects` and `effect`.

    The rejection rate is the type I error where `effect` is zero, and else the power.

    Parameters
    ----------
    n, effects, effect : one value or a list
        As in `ExternalControls`.
    estimators : dict of functions of a study, optional
        By default, `five_estimators()`.
    replicates, alpha, seed, n_jobs, progress
        As in `monte_carlo`.

    Examples
    --------
    >>> import cfstats as cf
    >>> run = cf.simulation.external_control_study(
    ...     n=500, effects="homogeneous", effect=0, replicates=5, seed=1, n_jobs=1
    ... )
    >>> run.summary_frame().query("bias > 0.3")["method"].tolist()
    ['unadjusted']
    """
    asked = {"effects": as_list(effects), "effect": as_list(effect), "n": as_list(n)}
    check_count("scenarios", math.prod(map(len, asked.values())))
    scenarios = [dict(zip(asked, mix, strict=True)) for mix in itertools.product(*asked.values())]
    for scenario in scenarios:
        ExternalControls(**scenario)
    return monte_carlo(
        lambda rng, **scenario: ExternalControls.study(ExternalControls(**scenario)(rng)),
        {k: partial(one_estimate, f, alpha) for k, f in check_estimators(estimators).items()},
        lambda labels: labels["effect"],
        scenarios=scenarios,
        replicates=replicates,
        alpha=alpha,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
