"""Every entry point gives the clean answer, or a refusal that names the cause."""

import inspect
import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import cfstats as cf

Refusal, Caution = cf.CfstatsError, cf.CfstatsWarning
pytestmark = pytest.mark.filterwarnings(
    "ignore::cfstats.CfstatsWarning", "error::RuntimeWarning:cfstats"
)
TERMS = "x + I(age**2) + g"


@pytest.fixture
def d(messy):
    """`messy`, which is also a panel of 200 units in three periods."""
    unit, period = np.divmod(np.arange(len(messy)), 3)
    d = messy.assign(age=(60 + 8 * messy.years).astype(int), z=(64 * messy.z).round() / 64)
    return d.assign(
        unit=unit, period=period + 1, first=np.array([0, 2, 3])[unit % 3], fold=d.site % 2
    )


def study_of(data, terms="x + g", **changes):
    return cf.Study(data, **({"outcome": f"y ~ {terms}", "treatment": f"a ~ {terms}"} | changes))


def one(study):
    """The arguments that name one strategy and one analysis."""
    analysis = None
    if study.prepared.recorded.any(axis=1).all():
        analysis = "observational" if study.prepared.settings.extra_confounders else "joint"
    return {"strategy": study.prepared.sample.arms.levels[1], "analysis": analysis}


def scored(study):
    return cf.Performance("risk", study, estimator="dr", **one(study)).fit()


def effect(study):
    return cf.TreatmentEffect(study, estimator="dr").fit()


def tailored(study, **options):
    return cf.TailoredModel("~ z + g", study, **one(study), **options).fit()


def structural(study):
    formula, analysis = f"~ {study.prepared.sample.arms.name}", one(study)["analysis"]
    return cf.MarginalStructuralModel(formula, study, analysis=analysis, estimator="dr").fit()


def did(data, formula="y ~ x + g", **options):
    return cf.DiD(formula, data, time="period", first_treated="first", **options).fit()


def imputed(study):
    return cf.pool([effect(study), effect(study.replace(data=study.data.assign(x=study.data.z)))])


ON_A_STUDY = {
    "split": lambda s: effect(s.split(0.7, seed=1)[0]),
    "models": lambda s: pd.Series(
        np.hstack([np.ravel(m.tvalues)[1:] for m in s.models.values()])
    ).abs(),
    "weights": lambda s: s.weights(),
    "balance": lambda s: s.balance(),
    "baseline": lambda s: s.table_one(),
    "overlap": lambda s: s.overlap(),
    "agreement": lambda s: s.test_agreement(),
    "performance": scored,
    "roc": lambda s: scored(s).roc_curve(),
    "calibration": lambda s: scored(s).calibration_curve(),
    "decision": lambda s: scored(s).decision_curve([0.2, 0.4]),
    "tailored": tailored,
    "band": lambda s: tailored(s).confidence_band(s.data, seed=1),
    "learner": lambda s: tailored(s, learner=LinearRegression()),
    "effect": effect,
    "structural": structural,
    "matching": lambda s: cf.Matching(s).fit(),
    "double_ml": lambda s: cf.DoubleML(s).fit(),
    "forest": lambda s: cf.CausalForest(s, n_trees=60, seed=1, n_jobs=1).fit(progress=False),
    "cross_validate": lambda s: cf.cross_validate("~ z", s, folds="fold", estimator="dr", **one(s)),
    "pool": imputed,
    "benchmark": lambda s: effect(s).benchmark(),
    "sensitivity": lambda s: effect(s).sensitivity([0, 0.5]),
    "summary_col": lambda s: cf.summary_col({"one": effect(s), "two": effect(s)}),
}


def numbers(result):
    """The numbers in a result that no unit, label or row order should change."""
    if hasattr(result, "bse"):
        return np.r_[result.params, result.bse]
    if hasattr(result, "statistic"):
        return np.r_[result.statistic, result.pvalue]
    if isinstance(result, pd.Series | pd.DataFrame):
        return np.sort(result.to_numpy(float), axis=0).ravel()
    if hasattr(result, "predict"):
        return numbers(result.predict())
    if not hasattr(result, "summary_frame"):
        return np.array(re.findall(r"\d+\.\d+", result.as_csv()), dtype=float)
    frame = result.summary_frame()
    if "when" in frame:  # the target's column of a Table 1 has no difference of its own
        frame = frame[frame["when"] != "target"]
    for columns in (["estimate", "se"], ["before", "after"], ["smd"]):
        if set(columns) <= set(frame):
            return frame[columns].to_numpy().ravel()
    return frame[["rows", "effective_size"]].dropna().to_numpy().ravel()


# How the data are held

BINARY = ["a", "s", "y"]
CODINGS = {
    "booleans": lambda d: d.astype(dict.fromkeys(BINARY, bool)),
    "yes and no": lambda d: d.assign(**{c: d[c].map({0: "No", 1: "YES"}) for c in BINARY}),
    "labels": lambda d: d.assign(a=d.a.map({0: "medical", 1: "CABG"})),
}
STORAGE = {
    "small": lambda d: d.astype({"age": "int8", "period": "int8", "first": "int8", "z": "float32"}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "unused levels": lambda d: d.assign(g=pd.Categorical(d.g, ["z", "a", "b", "c"])),
    "polars": pl.from_pandas,
}
INDEXES = {
    "duplicated": lambda d: np.arange(len(d)) % 7,
    "text": lambda d: d.index.astype(str),
    "two levels": lambda d: pd.MultiIndex.from_arrays([d.index % 3, d.index]),
}
RANDOM = {"split", "forest"}


def analyse(name, data, treated=None):
    if name == "did":
        return did(data, f"y ~ {TERMS}", weights="w", cluster="site")
    if name == "table_one":
        table = cf.table_one(f"{TERMS} + y", data, by="a", weights="w")
        return table.summary_frame().smd.abs()
    if name == "m_estimator":
        z = np.asarray(data["z"], dtype=float)
        psi = lambda t: [z - t[0], (z - t[0]) ** 2 - t[1]]  # noqa: E731
        return cf.MEstimator(psi, [0, 1], weights=data["w"], cluster=data["site"]).fit()
    options = {"treated": treated, "folds": "fold", "weights": None if name == "matching" else "w"}
    options["trial"] = None if name == "double_ml" else "s ~ x"
    return ON_A_STUDY[name](study_of(data, TERMS, **options))


@pytest.mark.parametrize(
    "name", [*sorted(ON_A_STUDY.keys() - RANDOM), "did", "table_one", "m_estimator"]
)
def test_results_do_not_depend_on_order_index_dtype_units_or_labels(d, name):
    expected = numbers(analyse(name, d))
    assert len(expected)

    @settings(
        max_examples=5,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.tuples(*(st.sampled_from(list(x)) for x in (CODINGS, STORAGE, INDEXES))),
        st.sampled_from([1e9, 1e-9]),
        st.sampled_from([1000, 1e-6]),
        st.integers(0, 100),
    )
    def check(choice, unit, scale, seed):
        coding, storage, index = choice
        data = CODINGS[coding](d.assign(x=(d.x + 2000) * unit, w=d.w * scale))
        data = data.sample(frac=1, random_state=seed)
        data = STORAGE[storage](data.set_axis(INDEXES[index](data)))
        before = data.clone() if storage == "polars" else data.copy()
        found = numbers(analyse(name, data, "CABG" if coding == "labels" else None))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-8, equal_nan=False)
        assert data.equals(before)

    check()


@pytest.mark.parametrize(
    ("labels", "treated"), [(["no", "YES"], None), (["medical", "CABG"], "CABG")]
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_the_untreated_arm_is_the_reference_in_a_formula(d, labels, treated, dtype):
    data = d.assign(a=d.a.map(dict(enumerate(labels))).astype(dtype))
    study, clean = (
        study_of(data, outcome="y ~ a + x", treated=treated),
        study_of(d, outcome="y ~ a + x"),
    )
    assert structural(study).params.index[1] == f"a[T.{labels[1]}]"
    assert_allclose(numbers(structural(study)), numbers(structural(clean)))
    assert_allclose(study.models["outcome"].params, clean.models["outcome"].params)


# Each model with each feature of a study

CENSORED = {"outcome": "Surv(time, event) ~ x + g", "horizon": 3}
TWO = {"trial": "s ~ x"}
BOTH_SOURCES = {"agreement": "one source", "benchmark": "trial="}
NO_SHARED_ARM = {"agreement": "both sources", "benchmark": "single arm", "forest": "one source"}
SIMPLE, FOREST = ["matching", "double_ml"], ["matching", "double_ml", "forest"]
# The study's arguments, and what refuses it in which words.
FEATURES = {
    "censoring": (CENSORED, {"double_ml": "censored"}),
    "competing events": (
        CENSORED | {"outcome": "Surv(time, cause) ~ x + g", "cause": 1},
        {"double_ml": "censored"},
    ),
    "horizons": (
        CENSORED | {"horizon": [2, 3]},
        dict.fromkeys(["double_ml", "forest", "band", "learner"], "horizon="),
    ),
    "missing outcomes": ({"outcome": "lost ~ x + g"}, dict.fromkeys(SIMPLE, "missing")),
    "weights": ({"weights": "w"}, {"matching": "weights="}),
    "clusters": ({"cluster": "site"}, {}),
    "three arms": ({"treatment": "arm ~ x"}, dict.fromkeys(FOREST, "arms")),
    "offset": (
        {"outcome": "count ~ x + g", "offset": "log(years)", "family": "poisson"},
        dict.fromkeys(FOREST, "offset=") | dict.fromkeys(["roc", "decision"], "0/1 outcome"),
    ),
    "target_means": ({"target_means": {"x": 0.2}}, dict.fromkeys(FOREST, "target_means=")),
    "extra_confounders": (
        TWO | {"extra_confounders": "income"},
        {"double_ml": "extra_confounders=", "forest": "one source"},
    ),
    "trim": ({"trim": (0.4, 0.6)}, dict.fromkeys(SIMPLE, "trim=")),
    "learners": (
        {"learners": {"treatment": LogisticRegression()}, "folds": 2},
        {"matching": "learners="},
    ),
    "two sources": (TWO, {"double_ml": "two sources", "forest": "one source"}),
    "external controls": (TWO, NO_SHARED_ARM),
    "covariates only": (TWO, NO_SHARED_ARM | {"matching": "0 rows", "double_ml": "two sources"}),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_each_model_honours_each_feature_or_refuses_it_by_name(d, feature):
    changes, refusals = FEATURES[feature]
    if feature == "external controls":
        d = d[d.a == d.s]
    if feature == "covariates only":
        d = d.assign(y=d.y.where(d.s == 1), a=d.a.where(d.s == 1))
    before, study = d.copy(), study_of(d, **changes)
    for name, run in ON_A_STUDY.items():
        if words := refusals.get(name, "trial" not in changes and BOTH_SOURCES.get(name)):
            with pytest.raises(Refusal, match=words):
                numbers(run(study))
            continue
        result = pickle.loads(pickle.dumps(run(study)))
        assert np.isfinite(numbers(result)).all(), name
        for method in ("summary", "methods"):
            if hasattr(result, method):
                assert not re.search(r"\b(nan|None)\b", str(getattr(result, method)())), name
        if hasattr(result, "plot") and not isinstance(result, pd.Series | pd.DataFrame):
            drawn = result.plot()
            assert np.ravel(drawn)[0].has_data(), name
            plt.close("all")
    pd.testing.assert_frame_equal(d, before)


# Refusals

ON_A_FRAME = {
    "Study": study_of,
    "DiD": did,
    "table_one": lambda data: cf.table_one("y + x + g", data, by="a"),
}


def cell(d, column, value):
    return d.assign(**{column: d[column].astype(object).mask(d.index == 3, value)})


SPOILT = {
    "is part of the one header.*sep=';'": lambda d: pd.DataFrame({";".join(d): ["1;2"] * 9}),
    "header= or skiprows=": lambda d: d.set_axis(
        [f"Unnamed: {j}" for j in range(d.shape[1])], axis=1
    ),
    "Did you mean ' x'": lambda d: d.rename(columns={"x": " x"}),
    "row of totals": lambda d: pd.concat([d, d.select_dtypes("number").sum().to_frame().T]),
    "stored as text.*made missing: '<0.1'": lambda d: cell(d, "x", "<0.1"),
    "stored as text.*decimal=": lambda d: d.assign(
        x=d.x.map("{:.2f}".format).str.replace(".", ",")
    ),
    r"the text '\.'.*missing value": lambda d: cell(d, "g", "."),
    "the text 'NA'": lambda d: cell(d, "g", "NA"),
    "differ only by.*'A '": lambda d: cell(d, "g", "A "),
    "differ only by.*normalize": lambda d: cell(d.replace({"g": {"a": "\u00e9"}}), "g", "e\u0301"),
    "infinite.* 1 row": lambda d: cell(d, "x", np.inf).astype({"x": float}),
    "2 columns are named 'x'": lambda d: d.rename(columns={"z": "x"}),
    "no rows": lambda d: d[:0],
}


@pytest.mark.parametrize("name", ON_A_FRAME)
@pytest.mark.parametrize("words", SPOILT)
def test_a_spoilt_frame_is_refused_with_its_cause(d, name, words):
    with pytest.raises(Refusal, match=words):
        ON_A_FRAME[name](SPOILT[words](d))


def test_replace_checks_its_data(d):
    with pytest.raises(Refusal, match="row of totals"):
        study_of(d).replace(data=SPOILT["row of totals"](d))


@pytest.mark.parametrize("column", ["a", "y", "s"])
def test_a_missing_marker_is_never_an_arm_an_outcome_or_a_source(d, column):
    words = d.assign(**{column: d[column].map({0: "no", 1: "yes"})})
    with pytest.raises(Refusal, match=rf"'{column}' has the text '\.'"):
        study_of(cell(words, column, "."), **TWO)


def test_a_marker_can_be_declared_a_level(d):
    marked, expected = d.replace({"g": {"a": "NA"}}), numbers(effect(study_of(d)))
    assert_allclose(numbers(effect(study_of(marked, "x + C(g)"))), expected)
    assert_allclose(numbers(effect(study_of(marked.astype({"g": "category"})))), expected)


def test_a_last_row_that_is_merely_large_is_kept(d):
    d.loc[599, ["w", "years"]] = d.w[:-1].sum(), 1e4
    assert study_of(d).nobs == 600


def test_blank_lines_change_nothing_and_are_counted(d):
    padded = d.reindex(range(602))
    assert_allclose(numbers(effect(study_of(padded))), numbers(effect(study_of(d))))
    assert_allclose(numbers(did(padded)), numbers(did(d)))
    table = cf.table_one("x + g", padded)
    pd.testing.assert_frame_equal(table.to_frame(), cf.table_one("x + g", d).to_frame())
    assert "2 rows with nothing in any column" in " ".join(table.notes)


def test_did_refuses_an_outcome_coded_1_and_2(d):
    with pytest.raises(Refusal, match=r"I\(y == 2\)"):
        did(d.assign(y=d.y + 1))
    assert_allclose(numbers(did(d.assign(y=2 - d.y), "I(y == 1) ~ x + g")), numbers(did(d)))


def test_m_estimator_never_pairs_series_in_different_orders(d):
    for options in {"weights": d.w[::-1]}, {"cluster": d.site[::-1]}:
        with pytest.raises(Refusal, match=f"{next(iter(options))}= does not match"):
            cf.MEstimator(lambda t: d.x - t[0], [0], **options)
    with pytest.raises(Refusal, match="float32"):
        cf.MEstimator(lambda t: d.x.astype("float32") - float(t[0]), [0])
    with pytest.raises(Refusal, match="another order"):
        cf.MEstimator(lambda t: [d.x - t[0], d.z[::-1] - t[1]], [0, 0])
    with pytest.raises(Refusal, match=f"negative in {(d.x < 0).sum()} rows"):
        cf.MEstimator(lambda t: d.x - t[0], [0], weights=d.x)


@pytest.mark.parametrize("name", ["tailored", "learner", "forest", "models"])
def test_new_rows_match_by_label_or_are_refused(d, name):
    study = study_of(d.assign(g=pd.Categorical(d.g, list("cab"))))
    fit = study.models["treatment"] if name == "models" else ON_A_STUDY[name](study)
    new = d[d.g != "c"].iloc[::-1]
    found = fit.predict(new)
    assert found.index.equals(new.index)
    assert_allclose(found, fit.predict(study.data)[new.index])
    for words, data in {
        "'new' was not seen": new.assign(g="new"),
        "infinite": new.assign(x=np.inf, z=np.inf),
        "must be numbers": new.assign(x="1,5", z="1,5"),
        "'g' is not a column": new.drop(columns="g"),
        "DataFrame": new.to_dict("list"),
    }.items():
        with pytest.raises(Refusal, match=words):
            fit.predict(data)


@pytest.mark.parametrize(
    "call",
    [
        lambda s: cf.TailoredModel("~ y", s, strategy=1),
        lambda s: cf.MarginalStructuralModel("~ a + y", s),
        lambda s: cf.CausalForest(s, modifiers="y"),
        lambda s: cf.Matching(s, exact="y"),
        lambda s: cf.Performance("risk", s, loss_model="~ y"),
        lambda s: cf.cross_validate("~ y", s, strategy=1),
    ],
)
def test_the_outcome_is_never_a_predictor(d, call):
    with pytest.raises(Refusal, match="uses the outcome"):
        call(study_of(d))


def test_a_misspelt_keyword_suggests_the_nearest(d):
    study, two = study_of(d), study_of(d, **TWO)
    owners = [run(two if name in BOTH_SOURCES else study) for name, run in ON_A_STUDY.items()]
    owners += [study, did(d), cf.TreatmentEffect(study), cf.DoubleML(study), cf.Matching(study)]
    calls = [getattr(cf, name) for name in cf.__all__ if not name.endswith(("Error", "Warning"))]
    calls = [call for call in calls if callable(call) and call is not cf.Results]
    internal = ("announce", "findings", "with_rows")
    for owner in owners:
        if type(owner).__module__.startswith("cfstats"):
            methods = inspect.getmembers(type(owner), inspect.isfunction)
            if hasattr(owner, "fit"):  # a model's other methods are hooks for its own fit
                methods = [(n, method) for n, method in methods if n == "fit"]
            calls += [getattr(owner, n) for n, _ in methods if n[0] != "_" and n not in internal]
    tried = 0
    for call in calls:
        for name, parameter in inspect.signature(call).parameters.items():
            if parameter.kind is not parameter.VAR_KEYWORD:
                with pytest.raises(Refusal, match=f"Did you mean.*'{name}'"):
                    call(**{name + name[-1]: None})
                tried += 1
    assert tried > 300


@pytest.mark.parametrize(
    ("meant", "call"),
    [
        ("treatment", lambda s: s.models["treatmnt"]),
        ("treated", lambda s: s.balance(target="treatd")),
        ("observational", lambda s: s.split(source="observationl")),
        ("sieve", lambda s: s.test_agreement(method="seive")),
        ("outcome", lambda s: s.replace(learners={"outcom": LinearRegression()})),
        ("brier", lambda s: cf.Performance("risk", s, metric="breir")),
        ("logit", lambda s: tailored(s, link="logitt")),
        ("mahalanobis", lambda s: cf.Matching(s, distance="mahalanobs")),
        ("corrected", lambda s: cf.DoubleML(s).fit("corected")),
        ("treated", lambda s: cf.CausalForest(s, target="treatd")),
        ("confounding", lambda s: effect(s).sensitivity(assumption="confunding")),
        ("not_yet", lambda s: did(s.data, control="notyet")),
        ("dynamic", lambda s: did(s.data).aggregate("dinamic")),
        ("age", lambda s: cf.table_one("age", s.data, median="agee")),
    ],
)
def test_a_misspelt_option_suggests_the_nearest(d, meant, call):
    with pytest.raises(Refusal, match=f"Did you mean '{meant}'"):
        call(study_of(d))


# Data that cannot answer the question

AVERAGES = ["performance", "roc", "tailored", "learner", "structural", "forest", "cross_validate"]


def test_a_level_that_one_arm_lacks_is_named(d):
    d.loc[d.index[d.a == 0][:5], "g"] = "z"
    study = study_of(d)
    for name in [*AVERAGES, "sensitivity"]:
        with pytest.raises(Refusal, match=r"(?=.*g = 'z')(?=.*a = 1)"):
            ON_A_STUDY[name](study)
    for name in ("weights", "double_ml", "models"):
        with pytest.warns(Caution, match="g = 'z'"):
            ON_A_STUDY[name](study)
    assert "z" not in set(cf.Matching(study).fit().matched_data().g)


def test_separation_by_a_number_is_named(d):
    study = study_of(d.assign(a=d.x > 0))
    for name in ("performance", "structural", "forest", "models", "matching"):
        with pytest.raises(Refusal, match="'x'"):
            ON_A_STUDY[name](study)
    for name in ("weights", "tailored", "double_ml"):
        with pytest.warns(Caution, match="'x'"):
            ON_A_STUDY[name](study)


@pytest.mark.parametrize("name", [*AVERAGES, "matching", "double_ml"])
def test_an_empty_arm_is_refused(d, name):
    with pytest.raises(Refusal, match=r"a = 1|one arm"):
        ON_A_STUDY[name](study_of(d[d.a == 0]))


@pytest.mark.parametrize("name", ["performance", "structural", "cross_validate", "forest"])
def test_a_learners_propensity_of_zero_is_recalibrated(d, name):
    study = study_of(d, learners={"treatment": DecisionTreeClassifier()}, folds=2)
    assert study.weights().max() < 10  # the true propensities lie between 0.15 and 0.85
    assert np.isfinite(numbers(ON_A_STUDY[name](study))).all()


def test_rows_keep_their_order_under_a_duplicated_index(d):
    d = d.assign(x=d.x.mask(d.index == 3)).set_axis(np.arange(600) % 200)
    study, complete = study_of(d), study_of(d.dropna(subset="x").reset_index(drop=True))
    for by_row in (
        lambda s: s.weights(),
        lambda s: tailored(s).predict(),
        lambda s: ON_A_STUDY["learner"](s).predict(),
        lambda s: ON_A_STUDY["forest"](s).predict(),
    ):
        assert by_row(study).index.equals(d.index.delete(3))
        assert_allclose(by_row(study), by_row(complete), equal_nan=False)


@pytest.mark.parametrize("name", ["double_ml", "forest", "effect"])
def test_two_treated_clusters_are_spread_over_two_folds(d, name):
    learners = {"outcome": LinearRegression()}
    study = study_of(d.assign(a=d.site < 2), "z", cluster="site", folds=2, learners=learners)
    assert np.isfinite(numbers(ON_A_STUDY[name](study))).all()


def test_a_forest_counts_the_clusters_of_an_arm(d):
    with pytest.raises(Refusal, match="a = 1 lie in 1 cluster of 'site'"):
        cf.CausalForest(study_of(d.assign(a=d.site == 0), cluster="site"))
