"""cf.impute. Its coverage is measured by benchmarks/imputation.py."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.duration.survfunc import SurvfuncRight

import cfstats as cf
from cfstats import CfstatsError, CfstatsWarning
from cfstats.study.imputation.predictors import SourceColumns

pytestmark = pytest.mark.filterwarnings("error::cfstats.CfstatsWarning")


def lose(data, *columns, share=0.25):
    rng = np.random.default_rng(1)
    return data.assign(**{c: data[c].mask(rng.random(len(data)) < share) for c in columns})


def study_of(data, x="x + z + g", y="y", **options):
    return cf.Study(data, f"{y} ~ {x}", f"a ~ {x}", **({"missing": "impute"} | options))


def effect(studies, **options):
    return cf.pool([cf.TreatmentEffect(s, estimator="dr", **options).fit() for s in studies])


def test_every_dtype_is_kept_and_only_gaps_change(messy):
    data = messy.assign(
        text=messy.g.astype(object),
        ordered=pd.Categorical(messy.arm, ["C", "A", "B", "unused"], ordered=True),
        flag=(messy.z > 0).astype("boolean"),
        whole=messy["count"].astype("Int16"),
        single=messy.risk.astype("float32"),
        code=messy.site % 4 * 10.0,
    ).set_axis(["same"] * len(messy))
    columns = ["text", "ordered", "flag", "whole", "single", "code"]
    data = lose(data, *columns, share=0.1).assign(text=lambda d: d.text.fillna(" "))
    x = "text + ordered + flag + whole + log(single) + C(code)"
    first, second = (s.data for s in cf.impute(study_of(data, x), 2))
    assert first.dtypes.equals(data.dtypes) and first.index.equals(data.index)
    pd.testing.assert_frame_equal(first.drop(columns=columns), data.drop(columns=columns))
    for name in columns:
        known = (data[name].notna() & (data[name].astype(object) != " ")).to_numpy()
        assert first[name][known].equals(data[name][known])
        assert first[name].isin(data[name][known]).all()
        assert not first[name].equals(second[name])


def test_a_seed_repeats_and_global_state_is_left_alone(messy):
    study, state = study_of(lose(messy, "x", "g")), pickle.dumps(np.random.get_state())
    one, again, other = (cf.impute(study, m, seed=s) for m, s in ((2, 1), (3, 1), (2, 2)))
    assert one[1].data.equals(again[1].data) and not one[1].data.equals(other[1].data)
    assert pickle.dumps(np.random.get_state()) == state
    assert study.data.x.isna().any()


def test_effect_modification_and_unordered_levels_are_recovered():
    rng, n = np.random.default_rng(0), 6000
    x, g = rng.normal(size=n), rng.integers(3, size=n)
    a = 1 * (rng.random(n) < expit(0.5 * x + (g == 1) - 0.3))
    y = x * (2 * a - 1) + 2 * (g == 1) * a + rng.normal(size=n)  # the middle level stands apart
    data = pd.DataFrame({"x": x, "g": np.array([*"pqr"])[g], "a": a, "y": y})
    for name in "xg":
        data[name] = data[name].mask(rng.random(n) < expit(0.5 * y * a - 1.3))
    studies = cf.impute(study_of(data, "x + g"), 5)
    found = cf.pool([cf.TailoredModel("~ x + g", s, strategy=1, versus=0).fit() for s in studies])
    truth = pd.Series({"Intercept": 0, "x": 2, "g[T.q]": 2, "g[T.r]": 0})
    assert (abs(found.params - truth) < 3 * found.bse).all() and found.bse.max() < 0.1


def test_tied_predictions_draw_on_every_donor():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(2000, 2)), columns=["a", "y"])
    data = lose(data.assign(x=rng.normal(size=2000)), "x")
    assert cf.impute(study_of(data, "x"), 2)[0].data.x[data.x.isna()].nunique() > 250


def test_each_cause_gives_its_indicator_and_nelson_aalen_hazard(messy):
    sample = study_of(messy, y="Surv(time, cause)", horizon=3, cause=1).prepared.sample
    rows = np.arange(len(messy))
    found = (
        SourceColumns(sample, rows, rows, sample.settings.treatment, ["x"]).predictors([]).outcome
    )
    for cause in (1, 2):
        assert_allclose(found[cause - 1], messy.cause == cause)
        for _, arm in messy.groupby("a"):
            curve = SurvfuncRight(arm.time, arm.cause == cause)
            steps = (
                curve.n_events / curve.n_risk * (curve.surv_times <= arm.time.to_numpy()[:, None])
            )
            assert_allclose(found[cause + 1, arm.index], steps.sum(axis=1))


def test_the_outcome_and_treatment_keep_their_gaps(messy):
    data = lose(lose(messy, "x"), "g", "a", share=0.03)
    with pytest.warns(CfstatsWarning, match="missing a") as caught:
        studies = cf.impute(study_of(data, y="lost"), 3)
    assert len(caught) == 1
    assert studies[0].data[["a", "lost"]].equals(data[["a", "lost"]])
    assert studies[0].data.x.notna().all() and studies[0].nobs == data.a.count()


def test_auxiliary_columns_predict_and_are_filled(messy):
    data = lose(messy.assign(proxy=messy.x + 0.1 * messy.risk, side=messy.site % 2), "x", "count")
    study, gaps = study_of(data), data.x.isna()
    plain, helped = (cf.impute(study, 2, auxiliary=a)[0] for a in (None, ["proxy", "count"]))
    assert plain.data.x[gaps].corr(messy.x) < 0.6 and helped.data.x[gaps].corr(messy.x) > 0.95
    assert helped.data["count"].notna().all() and plain.data["count"].isna().any()
    with pytest.warns(CfstatsWarning, match="did not use 'side'"):
        cf.TreatmentEffect(plain.replace(seed=1), by="side").fit()
    cf.TreatmentEffect(cf.impute(study, 2, auxiliary="side + log(w)")[0], by="side").fit()


def test_columns_that_one_source_lacks(messy):
    data = lose(messy, "income", "x")
    study = study_of(data, trial="s ~ x", extra_confounders="income")
    filled = cf.impute(study, 2)[0]
    assert filled.nobs == len(data) and filled.data.income.notna().equals(data.s == 0)
    with pytest.raises(CfstatsError, match="'income' is missing in every row of the trial"):
        cf.impute(study_of(data, "x + income", trial="s ~ x"))
    bare = data.assign(a=data.a.where(data.s == 1), y=data.y.where(data.s == 1))
    studies = cf.impute(study_of(bare, trial="s ~ x"), 2, auxiliary="income")
    assert effect(studies).nobs == len(data)


def test_a_clusters_own_value_stays_the_same_in_all_its_rows(messy):
    size = messy.site.map(pd.Series(np.random.default_rng(0).normal(size=100)))
    data = lose(messy.assign(size=size.mask(messy.site < 5)), "size", "x")
    filled = cf.impute(study_of(data, "x + size", cluster="site", weights="w"), 2)[0].data
    assert (filled.groupby("site")["size"].nunique() == 1).all()
    assert filled["size"][messy.site >= 5].equals(size[messy.site >= 5])


def test_a_gap_that_no_term_reads_is_left(messy):
    data = lose(messy.assign(packs=messy.years.where(messy.z > 0)), "packs")
    filled = cf.impute(study_of(data, "x + ifelse(z > 0, packs, 0)"), 2)[0]
    assert filled.data.packs.notna().equals(data.z > 0) and filled.nobs == len(data)


def test_methods_say_how_and_how_much(messy):
    data = lose(messy, "x", "g")
    options = {"horizon": 3, "cause": 1, "labels": {"x": "Albumin"}}
    text = effect(cf.impute(study_of(data, y="Surv(time, cause)", **options), 3)).methods()
    gaps = data.x.isna()
    assert f"albumin ({gaps.sum()}, {gaps.mean():.1%})" in text
    for words in ("imputed 3 times", "each cause's event indicator", "Rubin's rules", "White IR"):
        assert words in text


def test_a_cap_is_counted_once_over_the_data_sets(messy):
    text = effect(cf.impute(study_of(lose(messy, "x"), max_weight="95%"), 4)).methods()
    assert text.count("were capped at") == 2


def test_a_study_that_was_weighted_for_its_gaps_imputes_alike(messy):
    data = lose(messy, "x")
    with pytest.warns(CfstatsWarning):
        weighted = study_of(data, missing=None)
    assert effect(cf.impute(weighted, 2)).params.equals(effect(cf.impute(study_of(data), 2)).params)


def test_refusals(messy):
    study = study_of(lose(messy, "x"))
    long = cf.LongStudy(
        cf.datasets.sustained(200, 2, 7),
        "marker ~ age",
        "treated ~ age",
        unit="id",
        time="period",
        horizon=2,
    )
    for words, call in {
        "cf.impute": lambda: cf.TreatmentEffect(study),
        "not yet filled": study.weights,
        "A split would lose": study.split,
        "LongStudy": lambda: cf.impute(long),
        "takes a cf.Study": lambda: cf.impute(messy),
        "No covariate has a gap": lambda: cf.impute(study_of(messy)),
        "already imputed": lambda: cf.impute(cf.impute(study, 2)[0]),
        "at least 2": lambda: cf.impute(study, 1),
        "always used": lambda: cf.impute(study, auxiliary=["y"]),
        "Did you mean 'risk'": lambda: cf.impute(study, auxiliary=["rsk"]),
        "only 5 rows": lambda: cf.impute(
            study.replace(data=study.data.assign(v=messy.z[:5])), auxiliary="v"
        ),
        "between the arms": lambda: cf.impute(
            study_of(messy.assign(x=messy.x.where(messy.a == 1)))
        ),
    }.items():
        with pytest.raises(CfstatsError, match=words):
            call()
