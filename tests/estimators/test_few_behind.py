"""Estimates that rest on few clusters, rows or events, or on small strata. Data are simulated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def frames(make, count):
    return pd.concat(make(np.random.default_rng(i)).fit().summary_frame() for i in range(count))


def covers_zero(frame):
    """Whether misses are no more than 95% intervals give, and P agrees with each interval."""
    missed = ~((frame.lower < 0) & (frame.upper > 0))
    assert (missed == (frame.pvalue < 0.05)).all()
    return missed.sum() <= stats.binom.ppf(0.999, len(frame), 0.05)


def critical(results):
    return (np.diff(results.conf_int()).ravel() / 2 / results.bse).to_numpy()


def clustered(rng, treated, binary=False):
    c, x = np.repeat(range(30), 20), rng.normal(size=600)
    y = x + rng.normal(size=30)[c] + rng.normal(size=600)
    d = pd.DataFrame({"c": c, "x": x, "a": 1 * (c < treated), "y": 1 * (y > 1) if binary else y})
    return cf.Study(d, "y ~ x", "a ~ x", cluster="c")


@pytest.mark.parametrize("binary", [False, True])
def test_double_ml_has_no_error_with_one_treated_cluster(binary):
    with pytest.warns(cf.CfstatsWarning, match="only 1 cluster of 'c'"):
        frame = cf.DoubleML(clustered(np.random.default_rng(0), 1, binary)).fit().summary_frame()
    assert frame[["se", "lower", "upper", "pvalue"]].isna().all(axis=None)


def test_double_ml_covers_with_two_treated_clusters():
    assert covers_zero(frames(lambda rng: cf.DoubleML(clustered(rng, 2)), 80))


def test_every_interval_of_a_forest_allows_for_two_treated_clusters():
    study = clustered(np.random.default_rng(0), 2)
    forest = cf.CausalForest(study, n_trees=100, n_jobs=1).fit()
    (expected,) = critical(cf.TreatmentEffect(study, estimator="dr", measure="difference").fit())
    rows = forest.get_prediction().summary_frame().dropna()
    pointwise = (rows.upper - rows.estimate) / rows.se
    found = np.r_[critical(forest), critical(forest.best_linear_projection("x")), pointwise]
    np.testing.assert_allclose(found, expected)


def sites(rng, rows, count):
    s, x = rng.integers(count, size=rows), rng.normal(size=rows)
    u = rng.normal(size=count)[s]
    a, y = rng.binomial(1, expit(x + u)), 2 * u + x + rng.normal(size=rows)
    return pd.DataFrame({"s": s, "x": x, "u": u, "a": a, "y": y})


def exact(d, outcome="y ~ x"):
    return cf.Matching(cf.Study(d, outcome, "a ~ x"), exact="s")


def test_exact_matching_takes_its_slope_within_strata():
    d = sites(np.random.default_rng(0), 600, 30)
    results = exact(d).fit()
    pairs = results.pairs()
    uses = pairs.groupby("partner")["share"].sum()
    slope = smf.wls("y ~ x + C(s)", d.loc[uses.index], weights=uses).fit().params["x"]
    left = (d.y - slope * d.x).to_numpy()
    gaps = pairs.share @ (left[pairs.row] - left[pairs.partner])
    assert results.params.item() == pytest.approx(gaps / pairs.share.sum())


@pytest.mark.parametrize("outcome", ["y ~ x + C(s)", "y ~ x + u", "y ~ C(s)"])
def test_what_is_constant_in_exact_strata_changes_nothing(outcome):
    d = sites(np.random.default_rng(0), 600, 60)
    found = exact(d.assign(y=d.y + 50 * d.u), outcome).fit()
    np.testing.assert_allclose(found.conf_int(), exact(d).fit().conf_int())


def test_exact_matching_covers_in_small_strata_that_confound():
    frame = frames(lambda rng: exact(sites(rng, 600, 60)), 100)
    assert covers_zero(frame) and abs(frame.estimate.mean()) < 3 * frame.estimate.sem()
    assert 0.8 < frame.se.mean() / frame.estimate.std() < 1.2


def test_strata_with_one_control_each_cannot_give_a_slope():
    d = sites(np.random.default_rng(0), 200, 1).assign(s=np.arange(200) // 2, a=[0, 1] * 100)
    with pytest.raises(cf.CfstatsError, match=r"within the exact strata.*adjust=False"):
        exact(d).fit()
    plain = cf.Matching(cf.Study(d, "y ~ x", "a ~ x"), exact="s", adjust=False).fit()
    assert plain.params.item() == pytest.approx(d.y[1::2].mean() - d.y[::2].mean())


@pytest.mark.parametrize("treated", [2, 3, 10])
def test_few_plain_pairs_give_the_paired_t_interval(treated):
    d = sites(np.random.default_rng(0), 600, 1).assign(a=1 * (np.arange(600) < treated))
    results = cf.Matching(cf.Study(d, "y ~ 1", "a ~ x"), replace=False, adjust=False).fit()
    assert critical(results) == pytest.approx(stats.t.ppf(0.975, treated - 1))


def mostly_treated(rng, level=2):
    x, z, e = rng.normal(size=(3, 600))
    d = pd.DataFrame({"x": x, "z": z, "a": rng.binomial(1, expit(level + x))})
    return cf.Matching(cf.Study(d.assign(y=np.exp(0.5 * x + e)), "y ~ 1", "a ~ x + z"))


def test_a_skewed_outcome_is_covered_when_few_partners_carry_the_weight():
    assert covers_zero(frames(mostly_treated, 200))


def test_matching_warns_of_weak_overlap():
    with pytest.warns(cf.CfstatsWarning, match="Weak overlap for a = 0"):
        mostly_treated(np.random.default_rng(0)).fit()
    ledger = mostly_treated(np.random.default_rng(0), -1).fit().report.ledger
    assert not any(note.warning for note in ledger)


def test_a_forest_names_a_cure_for_a_single_arm_trial():
    d = cf.datasets.coronary().query("randomized == surgery")
    study = cf.Study(d, "died ~ age", "surgery ~ age", "randomized ~ age")
    for analysis in (None, "trial", "observational"):
        with pytest.raises(cf.CfstatsError, match=r'replace\(trial=None\) and target="treated"'):
            cf.CausalForest(study, analysis=analysis)
    forest = cf.CausalForest(study.replace(trial=None), target="treated", n_trees=100).fit()
    low, high = forest.conf_int().iloc[0]
    assert low < cf.Matching(study).fit().params.item() < high


def test_a_forest_gives_no_interval_far_outside_its_rows_and_none_beyond_a_risks_range():
    d = sites(np.random.default_rng(0), 300, 30)
    d["y"] = np.where(d.index % 30, d.a, 1 - d.a)
    forest = cf.CausalForest(cf.Study(d, "y ~ x + u", "a ~ x"), n_trees=100, n_jobs=1).fit()
    with pytest.warns(cf.CfstatsWarning, match="In 2 rows, 'x' is far outside"):
        new = forest.get_prediction(pd.DataFrame({"x": [0, 6, -6], "u": 0})).summary_frame()
    assert new.lower.isna().tolist() == [False, True, True] and new.estimate.notna().all()
    assert forest.get_prediction().summary_frame().upper.max() == 1


def test_did_explains_a_cell_with_no_variation():
    d = pd.DataFrame({"u": np.repeat(range(60), 4), "t": [1, 2, 3, 4] * 60})
    d["g"], d["y"] = 3 * (d.u < 20), 1 * d.index.isin([15, 160])
    results = cf.DiD("y ~ 1", d, unit="u", time="t", first_treated="g").fit()
    assert results.summary_frame().lower.isna().tolist() == [False, True, False]
    assert "do not vary" in " ".join(str(results.summary()).split())
    assert "do not vary" not in " ".join(results.aggregate().report.ledger.texts)
