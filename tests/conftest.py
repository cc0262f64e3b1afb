from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import cfstats as cf
from cfstats.inference.linear import sparse

plt.switch_backend("Agg")
DATA = Path(__file__).parent / "stored"
TERMS = "age + bmi + smoker + C(stage)"
collect_ignore_glob = ["stored/make_*.py"]  # the search for doctests would run them


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def pytest_addoption(parser):
    parser.addoption("--sparse", action="store_true", help="hold even small categories sparse")


def hold_sparse(patch):
    for name, value in {"FEWEST_LEVELS": 2, "LEAST_WORK": 0, "LEAST_PAIRED_WORK": 0}.items():
        patch.setattr(sparse, name, value)


@pytest.fixture(scope="session", autouse=True)
def _everything_sparse(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--sparse"):
            hold_sparse(patch)
        yield


@pytest.fixture
def both_ways():
    """Gives a job's answers with every design dense, and with every category and code sparse."""

    def run(job):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sparse, "FEWEST_LEVELS", float("inf"))
            dense = job()
            hold_sparse(patch)
            return dense, job()

    return run


@pytest.fixture(scope="session")
def stored():
    """Reads a file of stored/, or the rows of one case in it. Its README says what made each."""

    def read(name, case=None):
        frame = pd.read_csv(DATA / f"{name}.csv", comment="#")
        return frame if case is None else frame.groupby("case").get_group(case)

    return read


@pytest.fixture
def cohort(stored):
    """A simulated cohort and trial (s = 1). `risk` predicts `y`; `guess` predicts `score`."""
    return stored("cohort")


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
def messy(stored):
    """Simulated rows with three arms, tied and competing events, counts, weights and clusters."""
    return stored("messy")
