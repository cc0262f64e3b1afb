"""A simulated trial and cohort of coronary bypass surgery."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit

from ..errors import check_count, strict

TRIAL_SHARE = 731 / 1686


@strict
def coronary(
    n: int = 1686, seed: int | np.random.Generator | None = 0, *, truth: bool = False
) -> pd.DataFrame:
    """Simulated data from a trial of bypass surgery, and from the cohort who declined it.

    No row is a real patient. The margins resemble those of the Coronary Artery Surgery Study
    (CASS) in Table 1 of Voter et al. (2025). The effects are invented.

    Parameters
    ----------
    n : int
        Rows in all, shared 955 to 731 between the cohort and the trial.
    seed : int, Generator or None
        The default gives the same data every time; None gives new data.
    truth : bool
        Add `risk_0` and `risk_1`, each row's true risk under medical therapy and under surgery.

    Returns
    -------
    DataFrame
        `randomized` (1 in the trial), `surgery` and `died` (within ten years), all 0/1;
        `age` (years), `ejection_fraction` (%), `systolic_bp` (mm Hg) and `wall_score`;
        `smoking` (never, former, current) and `job` (physical, low mental, high mental);
        `female`, `angina`, `previous_mi`, `proximal_disease`, `hypertension`, `diabetes` and
        `beta_blocker`, all 0/1.

    Notes
    -----
    With a = (age - 51) / 10 and e = (ejection_fraction - 60) / 10::

        logit P(randomized) = -0.11 - 0.10 a + 0.05 e + 0.10 current - 0.40 beta_blocker
        logit P(surgery)    = -0.90 - 0.30 a + 0.25 e - 0.05 former - 0.40 current
                              + 0.45 angina + 0.80 proximal_disease    (1/2 in the trial)
        logit P(died)       = -1.65 + 0.65 a - 0.45 e + 0.25 former + 0.70 current - 0.35 surgery

    Age, ejection fraction and smoking are therefore the only confounders. Surgeons in the cohort
    choose fitter patients, so the crude comparison flatters surgery.

    Examples
    --------
    >>> import cfstats as cf
    >>> cf.datasets.coronary()["randomized"].value_counts().to_dict()
    {0: 955, 1: 731}
    """
    n = check_count("n", n, least=2)
    rng = np.random.default_rng(seed)

    # Drawing a fixed number from each source of a larger pool leaves its logistic model intact.
    pool = _patients(2 * n + 200, rng)
    a, e, _, current = _confounders(pool)
    joins = rng.binomial(
        1, expit(-0.11 - 0.10 * a + 0.05 * e + 0.10 * current - 0.40 * pool["beta_blocker"])
    )
    pool.insert(0, "randomized", joins)
    n_trial = round(n * TRIAL_SHARE)
    sources = [pool[joins == 0].head(n - n_trial), pool[joins == 1].head(n_trial)]
    data = pd.concat(sources, ignore_index=True)

    a, e, former, current = _confounders(data)
    choice = -0.90 - 0.30 * a + 0.25 * e - 0.05 * former - 0.40 * current
    choice += 0.45 * data["angina"] + 0.80 * data["proximal_disease"]
    surgery = rng.binomial(1, np.where(data["randomized"], 0.5, expit(choice)))

    frailty = -1.65 + 0.65 * a - 0.45 * e + 0.25 * former + 0.70 * current
    risk_0, risk_1 = expit(frailty), expit(frailty - 0.35)
    data.insert(1, "surgery", surgery)
    data.insert(2, "died", rng.binomial(1, np.where(surgery, risk_1, risk_0)))
    return data.assign(risk_0=risk_0, risk_1=risk_1) if truth else data


def _confounders(data: pd.DataFrame) -> tuple[pd.Series, pd.Series, pd.Series, pd.Series]:
    return (
        (data["age"] - 51) / 10,
        (data["ejection_fraction"] - 60) / 10,
        data["smoking"] == "former",
        data["smoking"] == "current",
    )


def _patients(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Baseline covariates, tied together by age and by damage to the left ventricle."""

    def measured(values: np.ndarray, low: int, high: int) -> np.ndarray:
        return np.clip(np.round(values), low, high).astype(np.int64)

    def category(shares: dict[str, float]) -> pd.Categorical:
        codes = rng.choice(len(shares), n, p=list(shares.values()))
        return pd.Categorical.from_codes(codes, pd.Index(list(shares)))

    older, damage, pressure, scar = rng.standard_normal((4, n))
    return pd.DataFrame(
        {
            "age": measured(51 + 7.5 * older, 25, 77),
            "female": rng.binomial(1, 0.094, n),
            "smoking": category({"never": 0.16, "former": 0.46, "current": 0.38}),
            "job": category({"physical": 0.37, "low mental": 0.35, "high mental": 0.28}),
            "ejection_fraction": measured(60 - 12.5 * damage, 20, 90),
            "wall_score": measured(6.7 + 2.2 * damage + 2.6 * scar, 5, 30),
            "systolic_bp": measured(130 + 5 * older + 18 * pressure, 80, 220),
            "angina": rng.binomial(1, 0.79, n),
            "previous_mi": rng.binomial(1, expit(0.4 + 0.8 * damage)),
            "proximal_disease": rng.binomial(1, 0.63, n),
            "hypertension": rng.binomial(1, expit(-1.1 + 0.3 * older + pressure)),
            "diabetes": rng.binomial(1, expit(-2.65 + 0.3 * older)),
            "beta_blocker": rng.binomial(1, 0.49, n),
        }
    )
