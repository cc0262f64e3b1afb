"""The optimism bootstrap, against rms, a loop in statsmodels, and what each resample should be."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf
from cfstats.study.resampled import resampled

X = "x0 + x1 + x2 + x3"
DR = {"strategy": 0, "estimator": "dr"}
PLAIN = {"strategy": 0, "estimator": "unadjusted"}
METRICS = ["brier", "auc", "calibration_slope"]


def people(n=400, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x")
    d["a"] = rng.binomial(1, expit(0.6 * d.x0 - 0.5))
    d["y"] = rng.binomial(1, expit(d.x0 + 0.5 * d.x1 - 0.5 * d.a))
    d["time"], d["event"] = rng.exponential(np.exp(-0.5 * d.x0)), rng.binomial(1, 0.7, n)
    return d.assign(id=d.index, site=d.index // 5, s=1 * (d.index >= 0.7 * n), risk=expit(d.x0))


def cohort(d=None, outcome="y", **more):
    return cf.Study(people() if d is None else d, f"{outcome} ~ {X}", f"a ~ {X}", **more)


def resamples(study, n_boot=4, **asked):
    """The training studies that a procedure is given in the resamples."""
    seen = []
    cf.bootstrap_validate(
        lambda train: seen.append(train) or "risk", study, n_boot=n_boot, **DR | asked
    )
    return seen[1 : 1 + n_boot]


def test_it_agrees_with_rms(stored):
    data = cf.datasets.breast_cancer().query("trial == 1")
    study, in_r = cf.Study(data, "event ~ 1", "hormon ~ 1"), stored("optimism")
    model = cf.TailoredModel("~ age + meno + grade + nodes + pgr + er", study, **PLAIN)
    found = cf.bootstrap_validate(model, study, metric=METRICS, **PLAIN, progress=False)
    assert_allclose(found.params.iloc[::2], in_r["apparent"], atol=1e-5)
    # A resample's optimism varies about as much as the estimate does.
    noise = found.bse.to_numpy()[1::2] / np.sqrt(200)
    assert (np.abs(found.params.to_numpy()[1::2] - in_r["corrected"]) < 3 * noise).all()
    assert (np.abs(found.optimism) > 6 * noise).all()  # so half the correction would be caught


def test_it_is_the_loop_that_one_would_write():
    data, columns = people(), X.split(" + ")

    def logistic(y, x, weights=None):
        return sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), var_weights=weights).fit()

    def untreated(d):
        weights = 1 / (1 - logistic(d.a, d[columns]).fittedvalues)
        return d[d.a == 0], weights[d.a == 0]

    def fit(d):
        rows, weights = untreated(d)
        return logistic(rows.y, rows[columns], weights).params

    def score(beta, d):
        rows, w = untreated(d)
        linear = sm.add_constant(rows[columns]) @ beta
        brier = np.average((rows.y - expit(linear)) ** 2, weights=w)
        slope = logistic(rows.y, linear, w).params.iloc[1]
        return np.array([brier, roc_auc_score(rows.y, linear, sample_weight=w), slope])

    drawn, asked = [], {"strategy": 0, "estimator": "ipw"}

    def procedure(train):
        drawn.append(data.loc[train.data["id"]].reset_index(drop=True))
        return cf.TailoredModel(f"~ {X}", train, **asked)

    found = cf.bootstrap_validate(procedure, cohort(data), metric=METRICS, n_boot=6, **asked)
    each = np.array([score(fit(d), d) - score(fit(d), data) for d in drawn[1:7]])
    apparent, optimism = score(fit(data), data), each.mean(axis=0)
    assert_allclose(found.params, np.c_[apparent, apparent - optimism].ravel(), rtol=1e-6)
    risk = expit(sm.add_constant(data[columns]) @ fit(data))
    fixed = cf.Performance(risk, cohort(data), metric=METRICS, **asked).fit().bse
    variance = fixed**2 + optimism**2 / 4 + each.var(axis=0, ddof=1) / 6
    assert_allclose(found.bse.iloc[1::2], np.sqrt(variance), rtol=1e-5)
    assert found.conf_int().notna().all(axis=1).tolist() == [False, True] * 3


def test_selection_inside_the_procedure_loses_its_optimism():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("z")
    data = noise.assign(y=rng.binomial(1, 0.4, 300), a=1 * (noise.index < 30))

    def best_three(train):
        d = train.data
        chosen = d[list(noise)].corrwith(d["y"]).abs().nlargest(3).index
        return cf.TailoredModel("~ " + " + ".join(chosen), train, **PLAIN)

    study = cf.Study(data, "y ~ 1", "a ~ 1")
    procedures = {"repeated": best_three, "once": best_three(study)}
    found = cf.bootstrap_validate(procedures, study, metric="auc", n_boot=40, **PLAIN)
    apparent, repeated, _, once = found.params
    assert abs(repeated - 0.5) < (apparent - 0.5) / 2 < once - 0.5


def test_rows_are_drawn_within_source_and_copies_share_a_fold():
    data = people()
    study = cf.Study(data, f"y ~ {X}", f"a ~ {X}", f"s ~ {X}")
    for train in resamples(study, analysis="joint"):
        d = train.data
        assert d["s"].sum() == data["s"].sum() and len(d) == len(data) > d["id"].nunique()
        pd.testing.assert_frame_equal(d[list(data)], data.loc[d["id"]].reset_index(drop=True))
        assert d.groupby(train.prepared.folds(0))["id"].nunique().sum() == d["id"].nunique()
        first, second = (set(part.data["id"]) for part in train.split())
        assert first.isdisjoint(second)
        assert (d["original_unit"] == d["id"]).all()


@pytest.mark.parametrize("label", [int, str])
def test_each_copy_of_a_cluster_is_whole_and_has_its_own_label(label):
    data = people().sample(frac=1, random_state=0)
    data["site"] = data["site"].map(label)
    for train in resamples(cohort(data, cluster="site")):
        d = train.data.assign(drawn=lambda d: d["id"] // 5, fold=train.prepared.folds(0))
        by_site = d.groupby("site").agg({"id": "nunique", "drawn": "nunique", "y": "size"})
        assert by_site.to_numpy().tolist() == [[5, 1, 5]] * 80
        assert d["drawn"].nunique() < 80
        assert (d.groupby("drawn")["fold"].nunique() == 1).all()
        old = d[d["site"].isin(data["site"])]
        assert (old["site"] == old["drawn"].map(label)).all()


def test_copies_do_not_strengthen_the_penalty_for_few_events():
    data = people().assign(y=lambda d: d.y * (d.id % 8 == 0))
    train, _ = resampled(cohort(data), np.random.default_rng(0).multinomial(400, [1 / 400] * 400))
    ours, plain = (
        cf.TailoredModel(f"~ {X}", s, **PLAIN).fit() for s in (train, cohort(train.data))
    )
    assert "Firth" in plain.methods()
    assert_allclose(ours.params, plain.params)


@pytest.mark.filterwarnings("ignore:Left out")
def test_incomplete_rows_are_drawn_too():
    study = cohort(people().assign(x3=lambda d: d.x3.mask(d.id % 5 == 0)))
    gaps = [train.data["x3"].isna().sum() for train in resamples(study)]
    assert min(gaps) > 50 and len(set(gaps)) > 1


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({"outcome": "Surv(time, event)", "horizon": [0.5, 1]}, {"metric": ["auc", "concordance"]}),
        ({"outcome": "time", "weights": "risk"}, {"metric": "r2", "strategy": None}),
        ({"cluster": "site"}, {"metric": "ppv", "threshold": [0.3, 0.5], "by": "s"}),
        ({"learners": {"outcome": DecisionTreeRegressor(max_depth=2)}, "folds": 2}, {}),
        ({}, {"estimator": ["om", "tmle"], "target": "treated", "cov_type": "HC0"}),
    ],
)
def test_the_apparent_estimates_are_those_of_performance(settings, asked):
    data = people().assign(gappy=lambda d: d.risk.mask(d.id % 50 == 0))
    study, asked = cohort(data, **settings), DR | asked
    found = cf.bootstrap_validate({"own": "~ x0", "old": "gappy"}, study, n_boot=3, **asked)
    assert found.n_failed == 0 and found.bse.iloc[1::2].gt(0).all()
    fixed = cf.bootstrap_validate("gappy", study, n_boot=3, **asked)
    cov_type = asked.pop("cov_type", "corrected")
    expected = cf.Performance("gappy", study, **asked).fit(cov_type)
    assert_allclose(fixed.params.iloc[::2], expected.params)
    assert (fixed.bse.to_numpy()[1::2] >= expected.bse).all()


def test_a_model_that_uses_the_treatment_is_scored_under_the_strategy():
    study = cohort()

    def structural(train):
        return cf.MarginalStructuralModel("y ~ a + x0", train).fit()

    def by_hand(train):
        fit = structural(train)
        return lambda d: fit.predict(d.assign(a=0))

    found = [cf.bootstrap_validate(p, study, n_boot=3, **DR) for p in (structural, by_hand)]
    assert_allclose(*(each.params for each in found))


def test_one_seed_gives_one_result_on_any_number_of_workers():
    first, second, other = (
        cf.bootstrap_validate(
            lambda t: cf.TailoredModel("~ x0", t, **DR), cohort(), n_boot=12, **DR, **more
        ).summary_frame()
        for more in ({"seed": 1}, {"seed": 1, "n_jobs": 2}, {"seed": 2})
    )
    assert first.equals(second) and not first.equals(other)


def test_failed_resamples_are_counted_and_reported():
    def failing(every):
        calls = itertools.count()
        return lambda train: "risk" if (k := next(calls)) == 0 or k > 10 or k % every else 1 / 0

    with pytest.warns(cf.CfstatsWarning, match="3 failed resamples.*ZeroDivisionError"):
        found = cf.bootstrap_validate(failing(3), cohort(), n_boot=10, **DR)
    assert found.n_failed == 3
    assert "3 of 10 bootstrap resamples failed" in found.methods()
    with pytest.raises(cf.CfstatsError, match=r"10 of 10 resamples failed.*ZeroDivisionError"):
        cf.bootstrap_validate(failing(1), cohort(), n_boot=10, **DR)


def test_a_learner_that_memorises_gets_a_warning_and_no_interval():
    study, tree = cohort(), DecisionTreeRegressor(min_samples_leaf=2)
    deep = cf.TailoredModel(f"~ {X}", study, learner=tree, **PLAIN)
    with pytest.warns(cf.CfstatsWarning, match="'tree'.*memorises.*cf.cross_validate"):
        found = cf.bootstrap_validate(
            {"tree": deep, "line": f"~ {X}"}, study, metric="auc", n_boot=20, **DR
        )
    assert found.conf_int().notna().all(axis=1).tolist() == [False, False, False, True]
    assert found.compare().bse.isna().all()
    with pytest.raises(cf.CfstatsError, match=r"cf\.cross_validate"):
        found.best()


def test_the_results_compare_pool_plot_and_pickle():
    models = {"none": "~ x3", "good": "~ x0 + x1"}
    fits = [
        cf.bootstrap_validate(models, cohort(d), metric="auc", n_boot=5, **DR)
        for d in (people(), people().assign(x1=lambda d: d.x1.round()))
    ]
    first = pickle.loads(pickle.dumps(fits[0]))
    assert first.best() == "good" and set(first.ranking()["sample"]) == {"corrected"}
    assert_allclose(first.compare().params, np.diff(first.params.iloc[1::2]))
    pooled = cf.pool(fits)
    assert_allclose(pooled.params, (fits[0].params + fits[1].params) / 2)
    assert pooled.bse.notna().tolist() == [False, True] * 2
    for each in (first, pooled):
        assert "5 bootstrap resamples" in each.methods()
        assert "Corrected" in [label.get_text() for label in each.plot().get_yticklabels()]
    with pytest.raises(cf.CfstatsError, match="cross_validate"):
        first.sensitivity()


@pytest.mark.parametrize(
    ("message", "procedure", "asked"),
    [
        ("n_boot", "~ x0", {"n_boot": 1}),
        ("seed", "~ x0", {"seed": -1}),
        ("metric", "~ x0", {"metric": "acu"}),
        ("bootstrap_validate takes a function", 0.3, {}),
        ("before .fit", cf.TailoredModel("~ x0", cohort(), **DR).fit(), {}),
        ("does not predict", cf.TailoredModel("~ x0", cohort(), strategy=1, versus=0), {}),
    ],
)
def test_refusals(message, procedure, asked):
    with pytest.raises(cf.CfstatsError, match=message):
        cf.bootstrap_validate(procedure, cohort(), **DR | asked)
