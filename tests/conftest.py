from pathlib import Path

import matplotlib
import pandas as pd
import pytest

import cfstats as cf

matplotlib.use("Agg")
DATA = Path(__file__).parent / "data"
TERMS = "age + bmi + smoker + C(stage)"


@pytest.fixture
def cohort():
    """A simulated cohort and trial (s = 1). `risk` predicts `y`; `guess` predicts `score`."""
    return pd.read_csv(DATA / "cohort.csv")


@pytest.fixture
def make_study(cohort):
    """A two-source study of the simulated cohort, with any argument changed."""

    def make(data=None, y="y", **changes):
        formulas = {
            "outcome": f"{y} ~ {TERMS}",
            "treatment": f"a ~ {TERMS}",
            "trial": f"s ~ {TERMS}",
        }
        return cf.Study(cohort if data is None else data, **(formulas | changes))

    return make


@pytest.fixture
def brute_force():
    """Estimates and errors for the simulated cohort, from a direct solution of the whole stack."""
    return pd.read_csv(DATA / "cohort_values.csv")
