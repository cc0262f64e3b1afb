"""Folds and resamples as row weights give what a study of each one gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.models.performance import resamples, reweighted, trainer

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
RIGHT = "x + z + C(kind)"
ASKED = {"strategy": 0, "metric": ["brier", "auc", "calibration_slope"], "progress": False}


def people(n=900, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.exponential(size=n), "kind": np.arange(n) % 3}
    )
    d["a"] = rng.binomial(1, expit(0.6 * d.x - 0.5))
    d["y"] = rng.binomial(1, expit(d.x + 0.3 * d.z - 0.5 * d.a))
    d["few"] = rng.binomial(1, expit(0.5 * d.x - 3.3))
    # In some resamples, this small level has no event.
    d["small"] = d.index.isin([*d.query("a == 0 and y").index[:1], *d.query("y == 0").index[:12]])
    return d.assign(w=rng.uniform(0.5, 2, n), site=d.index // 6)


def validate(call, formula="~ x + z", y="y", **options):
    study = cf.Study(people(), f"{y} ~ {RIGHT}", f"a ~ {RIGHT}", **options)
    more = {"n_boot": 6} if call is cf.bootstrap_validate else {}
    return call(formula, study, **ASKED, **more).summary_frame().select_dtypes("number")


@pytest.fixture
def studies(monkeypatch):
    """A list that grows with each study that is made of a fold or a resample."""
    made = []
    for module, name in ((trainer, "subset"), (resamples, "resampled")):
        make = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, f=make: made.append(1) or f(*given))
    return made


@pytest.mark.parametrize("call", [cf.cross_validate, cf.bootstrap_validate])
@pytest.mark.parametrize(
    ("case", "needs_studies"),
    [
        ({"weights": "w", "cluster": "site"}, False),
        ({"formula": "~ x * z"}, False),  # which the outcome model gains
        ({"formula": "~ ns(z, df=2)"}, True),
        ({"formula": "~ x + small"}, True),
        ({"y": "few"}, True),
    ],
)
def test_weights_stand_in_only_where_they_can(call, case, needs_studies, studies, monkeypatch):
    by_weights = validate(call, **case)
    assert bool(studies) == needs_studies
    monkeypatch.setattr(reweighted, "PLAIN", set())
    assert_allclose(by_weights, validate(call, **case), rtol=1e-7, atol=1e-9)
    assert studies


@pytest.mark.parametrize("call", [cf.cross_validate, cf.bootstrap_validate])
def test_sparse_designs_give_the_same(call, both_ways):
    assert_allclose(*both_ways(lambda: validate(call, "~ x * z + C(kind)")), rtol=1e-8, atol=1e-10)


def test_given_folds_that_copy_each_other_are_refused():
    twice = pd.concat([people().assign(part=0), people().assign(part=1)], ignore_index=True)
    study = cf.Study(twice, f"y ~ {RIGHT}", f"a ~ {RIGHT}")
    with pytest.raises(cf.CfstatsError, match="rows trained"):
        cf.cross_validate("~ x", study, folds="part", **ASKED)
