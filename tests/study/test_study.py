import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.inference import regression

Refusal, Caution = cf.CfstatsError, cf.CfstatsWarning


@pytest.fixture
def d():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=400), "g": rng.choice(list("abc"), 400)})
    d["site"], d["a"] = rng.integers(20, size=400), rng.binomial(1, expit(d.x))
    d["y"], d["time"] = d.a + d.x + rng.normal(size=400), rng.exponential(size=400)
    return d.assign(dead=(d.y > 1).astype(int), s=rng.binomial(1, 0.4, 400))


def study_of(data, outcome="y ~ x + g", treatment="a ~ x + g", **settings):
    return cf.Study(data, outcome, treatment, **settings)


def numbers(study, **options):
    return cf.TreatmentEffect(study, **options).fit().summary_frame()[["estimate", "se"]]


SURVIVAL = {"outcome": "Surv(time, dead) ~ x", "horizon": 1}


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"a": lambda d: d.a + 1}, {}, r"labels 1, 2.*treated="),
        ({"a": lambda d: d.a.map({0: "medical", 1: "CABG"})}, {"treated": "cabg"}, "'CABG'"),
        ({"y": lambda d: d.dead + 1}, {}, r'I\(y == 2\).*family="gaussian"'),
        (
            {"y": lambda d: d.dead.map({0: "alive", 1: "dead"})},
            {},
            r"'alive', 'dead'.*I\(y == <label>\)",
        ),
        ({"y": lambda d: d.y.round(1).astype(str)}, {}, "text"),
        ({"y": 0}, {}, "0 in every row"),
        ({"y": np.nan}, {}, "missing in every"),
        ({"y": lambda d: d.y.mask(d.index < 2, np.inf)}, {}, "2"),
        ({"x": np.nan}, {}, "No complete rows"),
        ({"dead": lambda d: d.dead + 1}, SURVIVAL, "codes 1, 2"),
        ({"time": lambda d: d.time - 0.1}, SURVIVAL, r"negative in \d+ rows"),
        ({}, SURVIVAL | {"horizon": 99}, "beyond follow-up"),
        ({"dead": 0}, SURVIVAL | {"horizon": None}, "No row has the event"),
        ({}, SURVIVAL | {"cause": 2}, "cause=2"),
        ({}, {"horizon": 1}, "Surv"),
        ({}, {"weights": "x"}, r"negative in \d+ rows"),
        ({}, {"cluster": "sight"}, "'site'"),
        ({}, {"treatment": "a ~ x + y"}, "uses the outcome"),
        ({}, {"treatment": "~ x"}, "no left side"),
        ({}, {"trial": "s ~ a"}, "uses the treatment"),
        ({}, {"trial": "g ~ x"}, "true for the trial"),
        ({}, {"outcome": "y ~ time", "treatment": "I(time > 1) ~ x"}, "column of its own"),
        ({}, {"family": "poison"}, "'poisson'"),
        ({}, {"family": "poisson"}, "negative"),
        ({}, {"offset": "time"}, "poisson"),
        ({}, {"trim": (0.9, 0.1)}, "in order"),
        ({}, {"trial_treatment": 0.5, "extra_confounders": "x"}, "with trial="),
        ({}, {"wieghts": "time"}, "'weights'"),
    ],
)
def test_bad_studies_are_refused_by_name(d, columns, settings, message):
    with pytest.raises(Refusal, match=message):
        study_of(d.assign(**columns), **settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "aipww"}, "Choose from"),
        ({"estimater": "dr"}, "'estimator'"),
        ({"strategy": 2}, "levels are 0, 1"),
        ({"strategy": 0}, "compared with itself"),
        ({"strategy": cf.Strategy("y > 0")}, "uses the outcome"),
        ({"strategy": cf.Strategy("x")}, "neither a level"),
        ({"analysis": "transport"}, "trial="),
        ({"measure": "odds_ratio"}, "0/1 outcome"),
        ({"measure": "rmst"}, "Surv"),
        ({"measure": "ratio"}, "positive"),
        ({"by": "x"}, "400 values"),
    ],
)
def test_bad_questions_are_refused_by_name(d, options, message):
    with pytest.raises(Refusal, match=message):
        numbers(study_of(d.assign(y=d.y - 0.5)), **options)


def test_an_empty_arm_is_refused(d):
    with pytest.raises(Refusal, match="needs outcomes under a = 1"):
        numbers(study_of(d[d.a == 0]))


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_a_level_in_untreated_rows_only(d, estimator):
    d.loc[d.index[d.a == 0][:5], "g"] = "z"
    with pytest.raises(Refusal, match=r"(?=.*g = 'z')(?=.*a = 1)"):
        numbers(study_of(d), estimator=estimator)
    on_treated = {"estimator": estimator, "target": "treated"}
    assert_allclose(
        numbers(study_of(d), **on_treated).se,
        numbers(study_of(d[d.g != "z"]), **on_treated).se,
        rtol=0.01,
    )


def test_nobody_in_a_level_is_treated(d):
    d.loc[d.g == "c", "a"] = 0
    with pytest.raises(Refusal, match=r"g = 'c' have no chance of a = 1"):
        numbers(study_of(d), estimator="ipw")
    options = {"estimator": "ipw", "target": "treated"}
    assert_allclose(
        numbers(study_of(d), **options), numbers(study_of(d[d.g != "c"]), **options), 1e-8
    )


def test_separation_by_a_number_refuses_weighting_and_warns_for_om(d):
    study = study_of(d.assign(a=(d.x > 0).astype(int)))
    with pytest.raises(Refusal, match="set apart by 'x'"):
        numbers(study, estimator="dr")
    with pytest.warns(Caution, match="set apart by 'x'"):
        numbers(study, estimator="om")


def test_separation_that_harms_nothing_gives_the_limit(d):
    d.loc[d.index[d.dead == 0][:12], "g"] = "z"
    with pytest.warns(Caution, match="g = 'z'"):
        found = numbers(study_of(d, "dead ~ x + g"), estimator="om").estimate
    rest = numbers(study_of(d[d.g != "z"], "dead ~ x + g"), estimator="om").estimate
    assert_allclose(found, rest * 388 / 400, rtol=1e-8)


@pytest.mark.parametrize("cov_type", ["corrected", "HC0", "HC3", "bootstrap"])
def test_extreme_weights_are_not_clipped(d, cov_type):
    import statsmodels.formula.api as smf

    d["a"] = np.random.default_rng(1).binomial(1, expit(5 * d.x))
    e = smf.logit("a ~ x + g", d).fit(disp=0).predict(d)
    with pytest.warns(Caution, match=r"overlap\(\)"):
        fit = cf.TreatmentEffect(study_of(d), estimator="ipw").fit(cov_type, seed=0)
    by_hand = np.average(d.y, weights=d.a / e) - np.average(d.y, weights=(1 - d.a) / (1 - e))
    assert_allclose(fit.params, by_hand)


def test_trimming_is_counted(d):
    import statsmodels.formula.api as smf

    e = smf.logit("a ~ x + g", d).fit(disp=0).predict(d)
    fit = cf.TreatmentEffect(study_of(d, trim=(0.2, 0.8)), measure="mean", estimator="ipw").fit()
    assert_allclose(fit.params.iloc[1], np.average(d.y, weights=d.a / e.clip(0.2, 0.8)))
    assert f"in {(~e.between(0.2, 0.8)).sum()} rows" in " ".join(fit.report.ledger.texts)


def test_incomplete_rows_are_counted_by_column(d):
    d = d.set_axis(np.arange(400) % 200).assign(unused=np.nan)
    d.iloc[[3, 4], 0], d.iloc[4, 1] = np.nan, None
    with pytest.warns(Caution, match="2 of 400 rows: 2 missing x; 1 missing g"):
        study = study_of(d, "y ~ I(x > 1) + g")
    assert study.nobs == 398
    assert_allclose(numbers(study), numbers(study_of(d.dropna(subset="x"), "y ~ I(x > 1) + g")))


def test_a_models_own_columns_drop_rows_aloud(d):
    study = study_of(d.assign(time=d.time.mask(d.index < 7)))
    for rule in "time > 1", lambda frame: frame.time > 1:
        with pytest.warns(Caution, match="7 missing time"):
            assert cf.TreatmentEffect(study, strategy=cf.Strategy(rule)).fit().nobs == 393


def test_collinear_terms_are_dropped_aloud(d):
    with pytest.warns(Caution, match="Dropped 'twice'"):
        study = study_of(d.assign(twice=2 * d.x + 1), "y ~ x + twice + g")
    assert_allclose(numbers(study), numbers(study_of(d)))


def test_a_study_is_frozen(d):
    original, study = d.copy(), study_of(d)
    expected = numbers(study_of(original))
    pd.testing.assert_frame_equal(d, original)
    d.loc[:, "y"] = 0.0
    copy = study.data
    copy.loc[:, "x"] = 0.0
    assert_allclose(numbers(study.replace()), expected)
    with pytest.raises(AttributeError, match="replace"):
        study.outcome = "y ~ 1"


def test_nuisance_fits_are_shared_and_only_made_when_needed(make_study, monkeypatch):
    solved, solve = [], regression._solve
    monkeypatch.setattr(regression, "_solve", lambda *args: solved.append(1) or solve(*args))
    study = make_study()
    cf.TreatmentEffect(study, analysis="observational", estimator="ipw").fit()
    assert len(solved) == 1
    cf.TreatmentEffect(study).fit()
    cf.Performance("risk", study).fit("HC0")
    assert len(solved) == 9


def test_split_is_stratified_and_seeded(d):
    study = study_of(d, trial="s ~ x")
    train, test = study.split(0.7, seed=1)
    assert sorted([*train.data.index, *test.data.index]) == list(d.index)
    assert (train.data.value_counts(["s", "a"]) - 0.7 * d.value_counts(["s", "a"])).abs().max() <= 1
    assert train.data.index.equals(study.split(0.7, seed=1)[0].data.index)
    assert not train.data.index.equals(study.split(0.7, seed=2)[0].data.index)
    train, test = study.split(0.5, seed=1, source="observational")
    assert (train.data.s.sum(), test.data.s.sum()) == (0, d.s.sum())
    assert cf.TailoredModel("~ x", train, strategy=1).fit().labels[0]["analysis"] == "observational"


def test_split_keeps_clusters_whole_and_spreads_the_treated_ones(d):
    parts = study_of(d.assign(a=d.site < 2), cluster="site").split(0.5, seed=0)
    with pytest.warns(Caution, match="only 1 cluster"):
        cf.TreatmentEffect(parts[0]).fit()
    assert set(parts[0].data.site).isdisjoint(parts[1].data.site)
    assert all(part.data.a.any() for part in parts)


def test_results_pickle_with_the_users_functions(d):
    def half(x):
        return x / 2

    study = cf.Study(d, "y ~ half(x)", "a ~ x")
    rule = cf.Strategy(lambda frame: frame.x > 0)
    fit = cf.Performance("x", study, metric=lambda y, g: abs(y - half(g)), strategy=rule).fit()
    again = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(again.model.fit().summary_frame(), fit.summary_frame())
