"""Studies with a named learner: their estimates, their words and their refusals."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge

import cfstats as cf
from cfstats.fits import crossfit

NAMES = ("forest", "lasso", "ensemble")
every_learner = pytest.mark.parametrize("name", NAMES)


def simulate(n=900, seed=0):
    """Three arms, of which `a` marks the last two. Each adds 1 to y and doubles the rate."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.uniform(-1.7, 1.7, (n, 2)), columns=["u", "v"])
    chances = softmax(np.outer(d.u, [0, 0.6, 0.8]) + np.array([0.7, 0, 0]), axis=1)
    d["arm"] = (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    d["a"], d["years"] = 1 * (d.arm > 0), rng.uniform(0.5, 2, n)
    d["y"] = d.a + d.u + 0.5 * d.v + rng.normal(size=n)
    d["count"] = rng.poisson(d.years * 2.0**d.a * np.exp(0.5 * d.u))
    d["event"] = rng.binomial(1, 0.6 * expit(2 * d.u) + 0.2 * d.a)
    return d.assign(site=np.arange(n) // 10, fold=np.arange(n) // 10 % 3, w=rng.uniform(1, 3, n))


DATA = simulate()


def study(learners, outcome="y ~ u + v", treatment="a ~ u + v", data=DATA, **options):
    return cf.Study(data, outcome, treatment, learners=learners, **options)


@every_learner
@pytest.mark.parametrize(
    ("options", "measure", "truth"),
    [
        ({"outcome": "y ~ a + u + v", "weights": "w", "cluster": "site"}, "difference", 1),
        ({"outcome": "event ~ u + v", "folds": "fold"}, "difference", 0.2),
        ({"treatment": "arm ~ u + v"}, "difference", 1),
        ({"outcome": "count ~ u + v", "family": "poisson", "offset": "log(years)"}, "ratio", 2),
    ],
    ids=["pooled", "binary", "arms", "rate"],
)
def test_confounding_is_removed(name, options, measure, truth):
    fit = cf.TreatmentEffect(study(name, **options), measure=measure).fit(n_jobs=1)
    plain = study(None, **options)
    crude = cf.TreatmentEffect(plain, measure=measure, estimator="unadjusted").fit()
    assert (np.abs(fit.params - truth) < 3 * fit.bse).all()
    assert (np.abs(crude.params - truth) > 3 * crude.bse).all()
    expected = cf.TreatmentEffect(plain, measure=measure, estimator="dr").fit().bse.to_numpy()
    np.testing.assert_allclose(fit.bse, expected, rtol=0.2)


def test_a_seed_repeats_a_forest_and_repeats_differ():
    def estimate(**options):
        return cf.DoubleML(study("forest", data=DATA[:200], **options)).fit(n_jobs=1).params.item()

    assert estimate(seed=1) == estimate(seed=1) != estimate(seed=2)
    assert estimate(seed=1, repeats=2) != estimate(seed=1)


def test_the_words_say_how_rows_were_held_out():
    def said(learners, model=cf.TreatmentEffect, **options):
        fit = model(study(learners, data=DATA[:300], **options)).fit(n_jobs=1)
        return fit.methods() + " ".join(fit.summary().notes)

    for model in (cf.TreatmentEffect, cf.DoubleML):
        text = said("forest", model, cluster="site")
        assert "out of bag" in text and "half of the clusters" in text
        assert "each forest was combined with a lasso" in text and "bag (Chern" not in text
        assert "Breiman L. Random forests" in text
    assert "half of the folds in fold" in said("forest", folds="fold")
    text = said("lasso")
    assert "a linear lasso of y" in text and "a logistic lasso of a" in text
    assert "cross-fitted over 5 folds" in text and "bag" not in text and "no curve" in text
    assert "Meinshausen N." in text and "LightGBM: a highly" in said("ensemble")
    mixed = {"outcome": "forest", "treatment": Ridge()}
    assert "trees (Breiman 2001), and otherwise cross-fitted over 5 folds (Chern" in said(mixed)
    assert "5-fold cross-fitting, or out of bag" in said(mixed, cf.DoubleML)
    assert "raised it by 10%" in said("forest") and "by a logistic model" in text
    assert "by a multinomial logistic model" in said("lasso", treatment="arm ~ u + v")


def test_a_time_to_event_explains_its_models_and_where_intervals_are():
    timed = study("lasso", "Surv(years, event) ~ u + v", horizon=1.2)
    fit = cf.TreatmentEffect(timed, measure=["ratio", "difference", "rmst_difference"]).fit()
    assert fit.bse.notna().all() and "only in the correction for censoring" in fit.methods()
    notes = " ".join(cf.TreatmentEffect(timed, measure="hazard_ratio").fit().summary().notes)
    assert "has one without learners=" in notes and "do have them" not in notes


def test_a_small_arms_error_is_near_that_of_the_right_regression():
    rng, errors = np.random.default_rng(2), []
    for _ in range(25):
        d = pd.DataFrame(rng.normal(size=(600, 2)), columns=["u", "v"])
        d["a"], d["y"] = rng.binomial(1, expit(d.u - 3.3)), d.u + rng.normal(size=600)
        with warnings.catch_warnings(action="ignore", category=cf.CfstatsWarning):
            models = [cf.TreatmentEffect(study(k, data=d), estimator="dr") for k in ("lasso", None)]
            errors.append([model.fit().bse.item() for model in models])
    learned, regressed = np.transpose(errors)
    assert np.quantile(learned / regressed, 0.2) > 0.9


@pytest.mark.parametrize("name", [None, "forest"])
def test_rows_beyond_every_member_of_an_arm_are_warned_of(name):
    d = simulate(2000)
    d["a"] = np.random.default_rng(3).binomial(1, 0.4 * (d.u < 1))
    with pytest.warns(cf.CfstatsWarning, match=r"a = 1: \d+% of the target has less chance"):
        cf.TreatmentEffect(study(name, data=d), estimator="dr").fit(n_jobs=1)
    with warnings.catch_warnings(action="error"):
        cf.TreatmentEffect(study(name, data=d), estimator="dr", target="treated").fit(n_jobs=1)


def test_a_rare_arm_or_one_of_whole_clusters_may_miss_the_edge_by_chance():
    rng, d = np.random.default_rng(4), simulate(4000)
    site = d.index // 200
    rare = d.assign(a=rng.binomial(1, 0.02 * (d.u < 1.3)))
    sites = d.assign(site=site, u=site / 20, a=site % 2 * (site > 1))
    for data, cluster in ((rare, None), (sites, "site")):
        with warnings.catch_warnings(action="error"):
            cf.TreatmentEffect(study(None, data=data, cluster=cluster), estimator="dr").fit()
    with pytest.warns(cf.CfstatsWarning, match="less chance"):
        cf.TreatmentEffect(study(None, data=sites), estimator="dr").fit()


def claims(n=600, count=700):
    rng = np.random.default_rng(1)
    has = rng.random((n, count)) < 0.3 / (1 + np.arange(count) / 5) ** 1.3
    d = pd.DataFrame(1 * has).add_prefix("c")
    terms, a = " + ".join(d.columns), rng.binomial(1, expit(1.5 * d.c0 + 1.5 * d.c1 - 0.8))
    d = pd.concat(
        [d, pd.DataFrame({"a": a, "y": 2 * d.c0 + 2 * d.c1 + rng.normal(size=n)})], axis=1
    )
    return {"data": d, "outcome": f"y ~ {terms}", "treatment": f"a ~ {terms}"}


@pytest.mark.parametrize("name", ["lasso", "forest"])
def test_more_codes_than_rows_are_fitted_with_a_warning(name):
    with pytest.warns(cf.CfstatsWarning, match="more rare codes or levels than rows"):
        fit = cf.TreatmentEffect(study(name, **claims()), measure="difference").fit(n_jobs=1)
    assert abs(fit.params.item()) < 3 * fit.bse.item() < 0.4
    assert "too rare" in " ".join(fit.summary().notes)


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_a_regression_on_rare_codes_points_to_the_lasso(estimator):
    with pytest.raises(cf.CfstatsError, match='learners="lasso"'):
        cf.TreatmentEffect(study(None, **claims(600, 150)), estimator=estimator).fit()


@pytest.mark.parametrize("term", ["C(group)", "I(group == 0)", "I(group != 0)"])
def test_a_common_level_that_an_arm_lacks_is_refused(term):
    d = DATA.assign(group=DATA.index % 8)
    d["a"] *= d.group > 0
    with pytest.raises(cf.CfstatsError, match=r"113 rows .*no chance of a = 1"):
        cf.TreatmentEffect(study("lasso", treatment=f"a ~ u + {term}", data=d)).fit()


def test_scikit_learn_gets_sparse_rows_only_past_the_limit(monkeypatch):
    x, rows = sparse.csr_array(np.eye(6)), np.arange(6) > 1
    np.testing.assert_array_equal(crossfit.rows_for(Ridge(), x, rows), np.eye(6)[rows])
    monkeypatch.setattr(crossfit, "DENSE_CELLS", 35)
    assert sparse.issparse(crossfit.rows_for(Ridge(), x, rows))
    with pytest.raises(cf.CfstatsError, match="PLSRegression takes no sparse data"):
        crossfit.rows_for(PLSRegression(), x, rows)


@every_learner
def test_a_second_step_predicts_new_rows(name):
    fit = cf.TailoredModel("~ u", study(None), strategy=1, estimator="dr", learner=name).fit(
        n_jobs=1
    )
    new = pd.DataFrame({"u": np.linspace(-1.2, 1.2, 50)})
    assert np.std(fit.predict(new) - new.u) < 0.25 and abs(fit.predict(new).mean() - 1) < 0.2
    assert f"{name} was fitted to the doubly robust" in fit.methods()
    expected = fit.predict(new)
    fit.remove_data()
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(fit)).predict(new), expected)


def test_other_models_take_them():
    lasso = study("lasso")
    forest = cf.CausalForest(lasso, n_trees=100).fit(n_jobs=1)
    assert abs(forest.params.iloc[0] - 1) < 3 * forest.bse.iloc[0]
    assert "linear lasso" in forest.methods()
    model = cf.TailoredModel("~ u + v", lasso, strategy=1, learner="lasso")
    scored = cf.cross_validate(model, lasso, metric="mse", strategy=1, folds=3)
    assert abs(scored.params.item() - 1) < 3 * scored.bse.item()


def test_refusals_name_the_cause(monkeypatch):
    with pytest.raises(cf.CfstatsError, match="'lasso'"):
        study("laso")
    one_site = DATA.assign(a=1 * (DATA.index < 90), site=DATA.index // 90)
    with pytest.raises(cf.CfstatsError, match="all the rows that could train it are in one"):
        cf.TreatmentEffect(study({"outcome": "forest"}, data=one_site, cluster="site")).fit()
    with pytest.raises(cf.CfstatsError, match="Outside fold"):
        cf.TreatmentEffect(study("lasso", data=one_site, cluster="site")).fit()
    with pytest.raises(cf.CfstatsError, match=r'learners=\{"outcome": '):
        cf.TreatmentEffect(study("lasso", treatment="a ~ 1")).fit()
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(cf.CfstatsError, match=r"lightgbm, from the extra 'ml'"):
        study({"outcome": "ensemble"})
