"""A forest's effect for one person, against known truths. The data are simulated."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
TERMS = " + ".join(f"x{j}" for j in range(6))
EFFECTS = {
    "linear": lambda d: 0.3 * (d.x0 + d.x1 + d.x2 + d.x3),
    "curved": lambda d: 0.4 * d.x0**2 + 0.5 * d.x1,
    "stepped": lambda d: 0.6 * (d.x0 > 0) + 0.6 * (d.x1 > 0.5) + 0.6 * (d.x2 > -0.5),
    "constant": lambda d: 0.5 + 0 * d.x0,
}


def simulate(shape, seed, n=1500):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 6))).add_prefix("x")
    d["a"], d["tau"] = 1 * (rng.uniform(size=n) < 0.3), EFFECTS[shape](d)
    return d.assign(y=d.x0 + d.a * d.tau + rng.normal(size=n))


def fit(d, **options):
    study = cf.Study(d, f"y ~ {TERMS}", f"a ~ {TERMS}", **options)
    return cf.CausalForest(study, n_trees=300, n_jobs=1).fit()


@pytest.mark.parametrize("shape", EFFECTS)
def test_intervals_cover_with_no_more_error_than_the_trees(shape):
    covered, errors = [], []
    for seed in range(8):
        d, new = simulate(shape, seed), simulate(shape, 100 + seed, 300)
        results = fit(d)
        for rows, data in ((d, None), (new, new)):
            frame = results.get_prediction(data).summary_frame()
            np.testing.assert_allclose(frame.estimate, results.predict(data))
            covered.append(rows.tau.between(frame.lower, frame.upper).mean())
        errors.append([np.mean((e - d.tau) ** 2) for e in (results.predict(), results.effects)])
    assert np.mean(covered) >= 0.9
    assert np.less(*np.mean(errors, axis=0))


def test_a_clear_slope_is_that_of_the_residual_regression():
    d = simulate("linear", 0)
    d = d.assign(y=d.y + 3 * d.a * d.x4, w=np.where(d.x5 > 0, 3, 1))
    results = fit(d, weights="w")
    a, y = d.a - results.model.scores.propensity, d.y - results.model.scores.mean
    x = np.c_[a, a * d.x4]
    ours, theirs = (sm.WLS(left, x, d.w).fit().params for left in (a * results.predict(d), y))
    np.testing.assert_allclose(ours, theirs, atol=0.1)


def test_one_odd_cluster_is_not_taken_for_a_modifier():
    d = simulate("constant", 0).assign(site=lambda d: d.index % 25)
    d["x5"] = 1 * (d.site == 0)
    d["y"] += 3 * d.a * d.x5
    frame = fit(d, cluster="site").get_prediction().summary_frame()[d.site == 0]
    assert (frame.lower < 0.5).all() and frame.estimate.mean() < 1


def test_far_rows_are_not_extrapolated_to():
    d = simulate("linear", 0).assign(y=lambda d: 1 * (d.y > 0))
    results = fit(d)
    near, far = (results.predict(d.head(20).assign(x1=x1)) for x1 in (5.0, 1e6))
    np.testing.assert_allclose(near, far)
    assert results.predict(d * 100).abs().max() <= 1


def test_it_compiles_in_memory_when_no_folder_takes_the_cache(tmp_path):
    (tmp_path / "file").touch()
    only_this_folder = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    code = (
        "import numpy as np; from cfstats.fits.trees.kernels import shuffle;"
        "x = np.arange(9, dtype='u4'); shuffle(x, 9, 9, np.ones(1, 'u8'));"
        "assert sorted(x) == list(range(9)) != list(x)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | only_this_folder, check=True)


def test_an_arm_with_no_events_gives_no_confident_answer():
    d = simulate("constant", 0, 2000).assign(a=lambda d: 1 * (d.index < 60))
    d["y"] = 1 * (d.index >= 2000 - 44)  # Fisher's P is 0.64
    results = fit(d)
    for average in (results, results.average_effect("overlap"), results.average_effect("treated")):
        assert average.pvalues.item() > 0.05 and average.conf_int().iloc[0, 1] > 0.02
    assert (results.get_prediction().summary_frame().upper > 0).mean() > 0.95
    with pytest.raises(cf.CfstatsError, match="0 rows with a = 1"):
        results.best_linear_projection("x0")
