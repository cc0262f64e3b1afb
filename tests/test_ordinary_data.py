"""Data as people really hold them give the right number, or a refusal whose cure works."""

import io
import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.data.decimals import as_typed
from cfstats.design import Formula, build_design

Refusal = cf.CfstatsError
pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
SURVIVAL = {"outcome": "Surv(time, event) ~ age", "horizon": 0.3}


def simulated(seed=0, rows=450):
    """Simulated patients, as they would be typed: short decimals, with many on each cut-off."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"hba1c": rng.integers(53, 62, rows) / 10, "age": rng.integers(40, 90, rows)})
    d["smoking"] = rng.choice(["current", "former", "never"], rows)
    d["stage"] = rng.integers(1, 4, rows)
    d["a"] = rng.binomial(1, expit(2 * (d.hba1c - 5.7)))
    d["y"] = rng.binomial(1, expit((d.hba1c >= 5.7) - d.a * (d.smoking != "never") - 0.5))
    d["time"] = rng.integers(1, 10, rows) / 10
    d["event"] = rng.binomial(1, 0.7, rows)
    d["risk"] = rng.integers(1, 14, rows) / 20
    d["w"] = rng.integers(5, 30, rows) / 10
    d["site"] = rng.integers(1, 16, rows)
    d["unit"], period = np.divmod(np.arange(rows), 3)
    d["period"], d["first"] = (period + 1) / 10, np.array([0, 0.2, 0.3])[d.unit % 3]
    return d


def estimates(results):
    return np.r_[results.params, results.bse]


def study_of(data, terms="age", **changes):
    return cf.Study(data, **({"outcome": f"y ~ {terms}", "treatment": f"a ~ {terms}"} | changes))


def effect(data, terms="age", study=None, **options):
    study = study_of(data, terms, **(study or {}))
    return estimates(cf.TreatmentEffect(study, estimator="dr", **options).fit())


def _tailored(data, term):
    return cf.TailoredModel(f"~ {term}", study_of(data), strategy=1).fit()


def _table(data, term):
    frame = cf.table_one(term, data, by="a").summary_frame()
    return frame[["n", "count", "mean", "smd"]].to_numpy(float).ravel()


# Each way in which a true-or-false term can meet a frame, and the numbers that come of it.
WITH_A_TERM = {
    "Study": effect,
    "outcome": lambda d, term: effect(d, study={"outcome": f"{term} ~ age"}),
    "treatment": lambda d, term: effect(d, study={"treatment": f"{term} ~ age"}),
    "Strategy": lambda d, term: estimates(
        cf.TreatmentEffect(study_of(d), strategy=cf.Strategy(term), estimator="unadjusted").fit()
    ),
    "target_means": lambda d, term: effect(d, study={"target_means": {term: 0.5}}),
    "Performance": lambda d, term: estimates(
        cf.Performance("risk", study_of(d), loss_model=f"~ {term}", estimator="dr").fit()
    ),
    "predict": lambda d, term: _tailored(d, term).predict(d).to_numpy(),
    "structural": lambda d, term: estimates(
        cf.MarginalStructuralModel(f"~ a * {term}", study_of(d), estimator="unadjusted").fit()
    ),
    "cross_validate": lambda d, term: estimates(
        cf.cross_validate(f"~ {term}", study_of(d), strategy=1, estimator="ipw", folds=3, seed=1)
    ),
    "Matching": lambda d, term: estimates(cf.Matching(study_of(d, f"age + {term}")).fit()),
    "DiD": lambda d, term: estimates(
        cf.DiD(f"y ~ {term}", d, unit="unit", time="period", first_treated="first").fit()
    ),
    "table_one": _table,
}


@pytest.fixture
def d():
    return simulated()


@pytest.fixture(params=WITH_A_TERM)
def run(request):
    """One entry point, as a function of a frame and a term."""
    return WITH_A_TERM[request.param]


# Cross-validation refits many times, so it is tried where a fold's rows could matter.
without_folds = pytest.mark.parametrize(
    "run", [name for name in WITH_A_TERM if name != "cross_validate"], indirect=True
)


def same(run, data, term, clean, truth):
    """`term` on the data gives what a column of its true values gives on the clean frame."""
    assert_allclose(run(data, term), run(clean.assign(truth=truth), "I(truth)"), 1e-8, 1e-10)


def risk(data, **changes):
    """The unadjusted risk without treatment."""
    study = study_of(data, "1", **({"outcome": "Surv(time, event) ~ 1", "horizon": 0.3} | changes))
    model = cf.MarginalStructuralModel("~ a", study, estimator="ipw")
    return estimates(model.fit())


# Cut-offs and horizons


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(-999_999, 999_999), st.integers(-9, 3), st.integers(1, 500))
def test_a_typed_decimal_comes_back(digits, power, steps):
    typed = float(f"{digits}e{power}")
    assert as_typed(typed) == typed
    if not 9.7e-4 < abs(typed) < 1e-3:  # where a float32 holds fewer than seven digits
        assert as_typed(np.float32(typed)) == typed
    assert as_typed(np.cumsum([0.01] * steps)[-1]) == steps / 100 == as_typed(steps * 0.01)


def test_other_numbers_keep_their_value_and_order():
    x = np.sort(np.random.default_rng(0).lognormal(0, 8, 50_000))
    assert_allclose(as_typed(x), x, rtol=1e-11)
    assert_allclose(as_typed(x.astype("float32")), x, rtol=2e-7)
    assert (np.diff(as_typed(x)) > 0).all() and (np.diff(as_typed(x.astype("float32"))) >= 0).all()
    assert as_typed([2.0**53 - 1, 1_700_000_000.01]).tolist() == [2.0**53 - 1, 1_700_000_000.01]


def test_float32_keeps_those_on_a_cut_off(d, run):
    same(run, d.astype({"hba1c": "float32"}), "I(hba1c >= 5.7)", d, d.hba1c >= 5.7)


@pytest.mark.parametrize(
    "store",
    [
        lambda x: x.astype("float32"),
        lambda x: x.astype("Float32"),
        lambda x: x.astype("float[pyarrow]"),
        lambda x: x.astype("float16"),
        lambda x: x.astype("float32").astype(float),
        lambda x: x.astype("float32").astype(object),
        lambda x: x.astype(">f4"),
        lambda x: x.astype("float32").astype("Sparse[float32]"),
        lambda x: x.map(lambda value: Decimal(str(value))),
        lambda x: (x * 10).round() * 0.1,
    ],
)
def test_a_cut_off_holds_however_it_is_stored_or_written(d, store):
    data, expected = d.assign(hba1c=store(d.hba1c)), (d.hba1c >= 5.7).sum()
    terms = {
        "I(hba1c >= 5.7)": expected,
        "I(5.7 <= hba1c)": expected,
        "I(hba1c - 5.6 >= 0.1)": expected,
        "I(hba1c > 5.6)": expected,
        "I(hba1c.between(5.7, 9))": expected,
        "I(hba1c in [5.7, 5.8])": d.hba1c.isin([5.7, 5.8]).sum(),
        "cut(hba1c, c(0, 5.7, 9), right=FALSE)": expected,
        "cut(hba1c, np.arange(5.1, 6.5, 0.6), right=FALSE)": expected,
        "pd.cut(hba1c, [0, 5.6, 9])": expected,
        "C(hba1c)": (d.hba1c == 6.1).sum(),
    }
    for term, count in terms.items():
        assert cf.table_one(term, data).summary_frame()["count"].iloc[-1] == count, term
    groups = cf.table_one("age", data, by="hba1c").summary_frame().group
    assert groups.tolist() == sorted(set(d.hba1c))


def test_a_float32_ties_with_a_fraction(d):
    table = cf.table_one("I(z <= 1 / 3)", d.assign(z=(d.stage / 3).astype("float32")))
    assert table.summary_frame()["count"].tolist() == [(d.stage == 1).sum()]


def test_a_function_as_a_rule_sees_the_typed_decimals(d):
    rule = cf.Strategy(lambda rows: rows.hba1c.to_numpy(float) >= 5.7)
    narrow = d.astype({"hba1c": "float32"})
    assert_allclose(effect(narrow, strategy=rule, versus=0), effect(d, strategy=rule, versus=0))


@pytest.mark.parametrize(
    ("times", "horizon"),
    [
        (lambda t: t.astype("float32"), 0.3),
        (lambda t: (t * 10).round() * 0.1, 0.3),
        (lambda t: t, 3 * 0.1),
        (lambda t: t, np.float32(0.3)),
        (lambda t: (2015 + t.index % 7 + t) - (2015 + t.index % 7), 0.3),
        (lambda t: t * (1 + 1e-9 * (t.index % 3 - 1)), 0.3),
        (lambda t: (t * 300 / 365.25).astype("float32"), 90 / 365.25),
        (lambda t: (t * 10).round().astype("float32") * np.float32(0.1), 0.3),
    ],
)
def test_times_that_differ_by_rounding_tie(d, times, horizon):
    in_whole_numbers = risk(d.assign(time=(d.time * 10).round()), horizon=3)
    assert_allclose(risk(d.assign(time=times(d.time)), horizon=horizon), in_whole_numbers)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_thresholds_tie_with_risks(d, dtype):
    study, cuts = study_of(d.astype({"risk": dtype})), np.arange(0.05, 0.6, 0.05)
    fit = cf.Performance(
        "risk", study, metric="sensitivity", threshold=cuts, strategy=0, estimator="unadjusted"
    ).fit()
    cases = (20 * d.risk[(d.a == 0) & (d.y == 1)]).round()
    assert_allclose(fit.params, [(cases >= k).mean() for k in range(1, 12)])


def test_masked_predictions_are_missing(d):
    def scored(values):
        return estimates(cf.Performance(values, study_of(d), strategy=0, estimator="dr").fit())

    hidden = d.index < 9
    masked = np.ma.array(d.risk.to_numpy(), mask=hidden)
    assert_allclose(scored(masked), scored(d.risk.mask(hidden)))
    assert not np.allclose(scored(masked), scored(d.risk))
    with pytest.raises(Refusal, match="masked array"):
        cf.MEstimator(lambda theta: masked - theta[0], [0])


# The frame, through other programs


def _through(write, read):
    def round_trip(frame):
        file = io.BytesIO()
        write(frame, file)
        file.seek(0)
        return read(file)

    return round_trip


def _narrow(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes(float), "float32"))


def _to_stata(frame, file):
    _narrow(frame).to_stata(file, write_index=False, version=118)


def _to_parquet(frame, file):
    _narrow(frame).to_parquet(file)


ROUTES = {
    "Stata": _through(_to_stata, pd.read_stata),
    "Stata, as doubles": _through(_to_stata, lambda f: pd.read_stata(f, preserve_dtypes=False)),
    "Stata, with its missing values": _through(
        _to_stata, lambda f: pd.read_stata(f, convert_missing=True)
    ),
    "Parquet": _through(_to_parquet, pd.read_parquet),
    "Parquet, on Arrow": _through(
        _to_parquet, lambda f: pd.read_parquet(f, dtype_backend="pyarrow")
    ),
    "Parquet, as a Table": _through(_to_parquet, pq.read_table),
    "Parquet, in polars": _through(_to_parquet, pl.read_parquet),
    "Excel": _through(lambda frame, f: frame.to_excel(f, index=False), pd.read_excel),
    "polars": lambda frame: pl.from_pandas(_narrow(frame)),
}


def _everything(data, cut, horizon):
    term = f"I(hba1c >= {cut}) + smoking"
    study = study_of(
        data, term, outcome=f"Surv(time, event) ~ {term}", horizon=horizon, weights="w"
    )
    rule = cf.Strategy(f"hba1c <= {cut} and smoking != 'never'")
    asked = {"metric": "sensitivity", "threshold": 0.35, "strategy": 0, "estimator": "dr"}
    table = cf.table_one(f"cut(hba1c, c(0, {cut}, 9)) + age", data, by="smoking").summary_frame()
    panel = cf.DiD("y ~ age", data, unit="unit", time="period", first_treated="first").fit()
    return np.r_[
        estimates(cf.TreatmentEffect(study, strategy=rule, versus=0, estimator="dr").fit()),
        estimates(cf.Performance("risk", study, **asked).fit()),
        cf.TailoredModel(f"~ {term}", study, strategy=1).fit().predict(data),
        table[["n", "count", "mean"]].to_numpy(float).ravel(),
        estimates(panel),
    ]


@pytest.mark.parametrize("route", ROUTES)
@settings(derandomize=True, max_examples=2, deadline=None, database=None, phases=[Phase.generate])
@given(
    st.integers(0, 1000), st.sampled_from([5.7, 5.6, 5.8]), st.sampled_from([0.3, 0.4, 0.6, 0.7])
)
def test_a_frame_keeps_its_numbers_through_other_programs(route, seed, cut, horizon):
    clean = simulated(seed, rows=240)
    clean.loc[seed % 50, "hba1c"], clean.loc[50 + seed % 50, "smoking"] = np.nan, ""
    found = _everything(ROUTES[route](clean), cut, horizon)
    assert_allclose(found, _everything(clean, cut, horizon), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("route", [r for r in ROUTES if "Parquet" in r and "polars" not in r])
def test_an_ordered_category_keeps_its_reference(d, route):
    order = ["never", "former", "current"]
    clean = d.assign(smoking=pd.Categorical(d.smoking, order, ordered=True))
    data = ROUTES[route](clean)
    fit = cf.TreatmentEffect(study_of(data, treatment="smoking ~ age"), estimator="dr").fit()
    assert fit.summary_frame().strategy.tolist() == ["former vs never", "current vs never"]
    table = cf.table_one("smoking + I(smoking > 'never')", data).summary_frame()
    assert table.level.tolist()[:3] == order
    assert table["count"].iloc[-1] == (d.smoking != "never").sum()


def test_chunks_with_their_own_dictionaries_are_matched_by_label():
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), labels, ordered=True)
        for codes, labels in (([0, 1, None], ["lo", "hi"]), ([1, 1, 0], ["hi", "top"]))
    ]
    table = cf.table_one("g", pa.table({"g": pa.chunked_array(chunks)})).summary_frame()
    assert dict(zip(table.level, table["count"], strict=True)) == {"lo": 1, "hi": 2, "top": 2}


@without_folds
def test_big_endian_columns(d, run):
    numbers = d.select_dtypes("number")
    swapped = d.astype({name: t.newbyteorder(">") for name, t in numbers.dtypes.items()})
    same(run, swapped, "I(stage == 2)", d, d.stage == 2)


class Untouchable:
    """A value that fails if anything looks at it."""

    def __eq__(self, other):
        raise AssertionError("an unused column was read")

    __hash__ = __lt__ = __float__ = __bool__ = __eq__


def _with_unused(d):
    n, lists = len(d), [[1, 2]] * len(d)
    odd = {"lists": lists, "dicts": [{"k": 1}] * n, "arrays": list(np.ones((n, 2)))}
    odd |= {"objects": [Untouchable()] * n, "sas": 2.0**-260, "huge": 1e308, "complex": 1j}
    arrow = {"null": pa.nulls(n), "lists": lists, "structs": odd["dicts"]}
    arrow |= {"empty": pa.nulls(n, pa.float32()), "view": pa.array(["a"] * n, pa.string_view())}
    arrow |= {"no labels": pa.nulls(n, pa.string()).dictionary_encode()}
    wide = pl.lit(2**100, pl.Int128) if hasattr(pl, "Int128") else pl.lit(2**63, pl.UInt64)
    polars = {"wide": wide, "lists": pl.lit([1, 2]), "null": pl.lit(None)}
    polars |= {"struct": pl.struct(wide), "bytes": pl.lit(b"\xff")}
    return [
        d.assign(**odd),
        pa.table({**{name: d[name].to_numpy() for name in d}, **arrow}),
        pl.from_pandas(d).with_columns(**polars),
    ]


def test_columns_that_nothing_names_are_never_read(d, run):
    d.loc[:2, "age"] = np.nan
    expected = run(d, "I(stage == 2)")
    for data in _with_unused(d):
        assert_allclose(run(data, "I(stage == 2)"), expected)


def test_unused_columns_do_not_stop_a_function_or_a_split(d):
    def scored(data):
        train, test = study_of(data).split(seed=1)
        model = cf.TailoredModel("~ age", train, strategy=0).fit()
        both = {"ours": model, "function": lambda rows: expit(rows.hba1c - 6)}
        return estimates(cf.Performance(both, test, strategy=0, estimator="dr").fit())

    for data in _with_unused(d):
        assert_allclose(scored(data), scored(d))


# R's functions and operators, whose values are in design/test_r_values.py


@without_folds
def test_rs_precedence(d, run):
    same(run, d, "I(2 * stage %% 2 > 0)", d, d.stage != 2)


def test_na_rm_keeps_the_rows_that_have_a_value(d, run):
    data = d.assign(u=d.hba1c.where(d.site < 9), v=d.hba1c.where(d.site > 5))
    same(run, data, "I(pmax(u, v, na.rm=TRUE) >= 5.7)", d, d.hba1c >= 5.7)


def test_a_rule_that_spares_gaps_still_enters_the_outcome_model(d):
    data = d.assign(u=d.hba1c.where(d.site < 9), v=d.hba1c.where(d.site > 5), high=d.hba1c >= 5.7)
    spared = effect(data, strategy=cf.Strategy("pmax(u, v, na.rm=TRUE) >= 5.7"))
    assert_allclose(spared, effect(data, strategy=cf.Strategy("high")))


def test_a_column_that_another_formula_needs_is_not_spared(d):
    data = d.assign(u=d.hba1c.mask(d.index < 9))
    study = study_of(data, outcome="y ~ pmax(u, 5.5, na.rm=TRUE)", treatment="a ~ u")
    assert study.nobs == len(d) - 9


@pytest.mark.parametrize(
    "time",
    ["pmin(later, later, time)", "pmin(died, left, na.rm=TRUE)", "ifelse(event == 1, died, left)"],
)
def test_a_time_made_from_several_columns(d, time):
    data = d.assign(later=9, died=d.time.where(d.event == 1), left=d.time.where(d.event == 0))
    assert_allclose(risk(data, outcome=f"Surv({time}, event) ~ 1"), risk(d))


def test_the_first_of_several_dates(d):
    start, days = pd.Timestamp("2020-01-01"), pd.to_timedelta((10 * d.time).round(), "D")
    data = d.assign(start=start, died=start + days.where(d.event == 1), left=start + days)
    outcome = "Surv((pmin(died, left, na.rm=TRUE) - start).dt.days, event) ~ 1"
    assert_allclose(risk(data, outcome=outcome, horizon=3), risk(d))


@pytest.mark.parametrize("options", ["center=False", "rescale=False", "False, True, 1", "ddof=1"])
def test_standardize_is_patsys(d, options):
    text = f"standardize(age, {options})"
    assert_allclose(build_design(Formula(text, d), d)[1].T, patsy.dmatrix(text, d))


# Labels


def test_a_misspelt_level_is_refused_with_the_nearest(d, run):
    with pytest.raises(Refusal, match=r"'curent', which no row has. Did you mean 'current'"):
        run(d, "I(smoking in ['former', 'curent'])")


@pytest.mark.parametrize(
    "term",
    [
        "smoking == 'curent'",
        "'curent' != smoking",
        "smoking %in% c('never', 'curent')",
        "smoking not in ('curent',)",
        "smoking.isin(['curent'])",
        "smoking.eq('curent')",
        "np.isin(smoking, ['curent'])",
        "smoking.str.lower() == 'curent'",
        "factor(smoking) == 'curent'",
        "ifelse(smoking == 'curent', 1, 0)",
        "factor(smoking, ordered=TRUE) > 'curent'",
        "relevel(smoking, 'curent')",
    ],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_misspelt_level_in_any_form(d, term, dtype):
    with pytest.raises(Refusal, match="Did you mean 'current'"):
        study_of(d.astype({"smoking": dtype}), f"I({term})")


def test_a_comparison_names_the_cell_that_made_numbers_text(d):
    data = d.assign(hba1c=d.hba1c.astype(str).mask(d.index == 3, "#DIV/0!"))
    with pytest.raises(Refusal, match="made missing: '#DIV/0!'"):
        study_of(data, "I(hba1c >= 5.7)")


def test_a_code_that_no_row_has_is_refused_but_a_measurement_is_not(d):
    with pytest.raises(Refusal, match=r"33, which no row has. Its values are 1, 2, 3"):
        effect(d, strategy=cf.Strategy("stage in [2, 33]"))
    assert_allclose(effect(d, "I(stage in range(2, 9))"), effect(d, "I(stage > 1)"))
    assert_allclose(effect(d, "I(age in [50, 60, 200])"), effect(d, "I(age in [50, 60])"))


def test_a_level_may_be_absent_from_new_rows_folds_and_complete_rows(d):
    d.loc[0, "smoking"] = "pipe"
    rule = "smoking in ['former', 'pipe']"
    study = study_of(d, f"I({rule})")
    fit, new = cf.TailoredModel(f"~ I({rule})", study, strategy=1).fit(), d[d.smoking == "never"]
    assert_allclose(fit.predict(new), fit.predict(d)[new.index])
    scores = cf.cross_validate(f"~ I({rule})", study, strategy=cf.Strategy(rule), folds=2, seed=1)
    assert np.isfinite(scores.params).all()
    d.loc[0, "age"] = np.nan
    assert_allclose(effect(d, f"age + I({rule})"), effect(d, "age + I(smoking == 'former')"))


@without_folds
def test_huge_integers_are_compared_exactly(d, run):
    same(run, d.assign(code=2**60 + d.stage), f"I(code == {2**60 + 2})", d, d.stage == 2)


@pytest.mark.parametrize(
    "store",
    [
        lambda k: 2**60 + k,
        lambda k: (2**60 + k).astype("Int64"),
        lambda k: (2**60 + k).astype("int64[pyarrow]"),
        lambda k: k.astype("uint64") + np.uint64(2**63),
        lambda k: k.map(lambda code: 2**70 + code),
        lambda k: k.map(lambda code: Decimal(2**60 + code)),
    ],
)
def test_huge_integers_stay_apart(d, store):
    def numbers(data):
        second = int(data.stage[d.stage == 2].iloc[0])
        panel = cf.DiD("y ~ 1", data, unit="unit", time="period", first_treated="first")
        return np.r_[
            estimates(cf.Matching(study_of(data), exact="stage").fit()),
            effect(data, "C(stage)", {"cluster": "site"}, by="stage"),
            effect(data, f"I(stage in [{second}]) + I(site %% 4 > 1) + I(site > stage)"),
            estimates(panel.fit()),
            cf.table_one("C(site)", data, by="stage").summary_frame()["count"],
        ]

    huge = d.assign(**{name: store(d[name]) for name in ("stage", "site", "unit")})
    assert_allclose(numbers(huge), numbers(d))


@without_folds
def test_the_zeros_of_a_sas_transport_file_are_refused(d, run):
    misread = d.assign(count=(d.stage - 1.0).replace(0, 5.397605346934028e-79))
    with pytest.raises(Refusal, match=r"'count' is 5.4e-79.*XPT") as refusal:
        run(misread, "I(count > 0)")
    cured = eval(re.search(r"data\.replace\(.*\)", str(refusal.value))[0], {"data": misread})
    same(run, cured, "I(count > 0)", d, d.stage > 1)


def test_blank_bytes_are_missing(d):
    d["smoking"] = d.smoking.mask(d.index < 4, "").mask(d.index == 4, "  ")
    sas = d.assign(smoking=d.smoking.map(str.encode), a=d.a.map({0: b"N", 1: b"Y"}))
    assert_allclose(effect(sas, "smoking"), effect(d, "smoking"))
    assert cf.table_one("smoking", sas).summary_frame().missing.tolist() == [5] * 3


@pytest.mark.parametrize("words", [("No", "Yes"), ("n", "y"), ("FALSE", "TRUE")])
def test_a_yes_no_treatment_keeps_its_words(d, words):
    no, yes = words
    data = d.assign(a=d.a.map(dict(enumerate(words))))
    fit = cf.TreatmentEffect(study_of(data), estimator="dr").fit()
    assert fit.summary_frame().strategy.tolist() == [f"{yes} vs {no}"]
    assert "Statin" in str(fit.summary(labels={"a": {no: "None", yes: "Statin"}}))
    for strategy in (1, True, yes, "yes"):
        assert_allclose(effect(data, strategy=strategy, versus=0), effect(d))
    turned = effect(data, study={"treated": no})
    assert_allclose(turned, effect(d) * [-1, 1])
    assert_allclose(effect(data, study={"treated": no}, strategy=1, versus=0), effect(d))


def test_table_one_never_rounds_someone_to_nobody():
    data = pd.DataFrame({"g": ["rare"] + ["usual"] * 4999, "none": 0, "all": 1})
    cells = cf.table_one("g + none + all", data).to_frame().iloc[1:, 1].tolist()
    assert cells == ["1 (<0.1%)", "4,999 (>99.9%)", "0 (0.0%)", "5,000 (100.0%)"]
    assert cf.table_one("g", data, digits=0).to_frame().iloc[1, 1] == "1 (<1%)"


def test_table_one_counts_a_code_for_unknown(d):
    table = cf.table_one("y", d.assign(y=d.y.mask(d.index < 9, 9))).summary_frame()
    assert (table.level.tolist(), table["count"].iloc[-1]) == ([0, 1, 9], 9)


# Outcomes


@pytest.mark.parametrize("unknown", [[9], [-1], [99, 77], [-9, 8]])
@pytest.mark.parametrize("no", [0, 1])
def test_a_code_for_unknown_is_refused(d, unknown, no):
    data = d.assign(y=(d.y + no).mask(d.index < 20, np.resize(unknown, len(d))))
    words = f"{', '.join(map(str, sorted(unknown)))} for unknown in 20 rows"
    with pytest.raises(Refusal, match=words):
        study_of(d).replace(data=data)
    with pytest.raises(Refusal, match=words):
        cf.DiD("y ~ 1", data, unit="unit", time="period", first_treated="first").fit()
    means = data.groupby("a").y.mean()
    assert_allclose(effect(data, "1", {"family": "gaussian"})[0], means[1] - means[0])


def test_a_small_count_is_not_taken_for_codes_even_in_a_split(d):
    d.loc[:3, "y"] = 2, 6, 6, 6
    for seed in range(4):
        assert sum(part.nobs for part in study_of(d).split(seed=seed)) == len(d)


@pytest.mark.parametrize(
    ("blank", "words"),
    [
        (lambda d: d.event == 0, "without an event"),
        (lambda d: (d.event == 0) & (d.index > 9), "without an event"),
        (lambda d: (d.event == 0) & (d.a == 1), "without an event"),
        (lambda d: d.event == 1, "with the event"),
    ],
)
def test_times_that_are_blank_by_outcome_are_refused(d, blank, words):
    with pytest.raises(Refusal, match=f"'time' is blank in .* {words}"):
        study_of(d.assign(time=d.time.mask(blank(d))), **SURVIVAL)


def test_times_that_are_blank_by_chance_are_not(d):
    assert study_of(d.assign(time=d.time.mask(d.site < 9)), **SURVIVAL).nobs == len(d)


@pytest.mark.parametrize("codes", [(1, 2), ("alive", "dead")])
def test_codes_with_no_censoring_are_refused_unless_that_is_said(d, codes):
    data = d.assign(event=d.event.map(dict(enumerate(codes))))
    with pytest.raises(Refusal, match="If nobody was censored") as refusal:
        risk(data, cause=codes[1])
    said = re.search(r"say so with (.*)\.$", str(refusal.value))[1]
    by_horizon = study_of(d.assign(y=(d.event == 1) & (d.time <= 0.3)), "1")
    expected = cf.MarginalStructuralModel("~ a", by_horizon, estimator="ipw").fit()
    assert_allclose(risk(data, outcome=f"{said} ~ 1", cause=codes[1]), estimates(expected))


@pytest.mark.parametrize(
    ("column", "changes"),
    [("y", {}), ("a", {}), ("event", SURVIVAL), ("w", {"trial": "w ~ 1"})],
)
def test_a_refusal_lists_the_labels_and_guesses_none(d, column, changes):
    data = d.assign(**{column: np.where(d.y == 1, "Died", "Survived")})
    with pytest.raises(Refusal, match="'Died', 'Survived'") as refusal:
        study_of(data, **changes)
    assert not re.search(r"= ?'(Died|Survived)'", str(refusal.value))


# Sizes


@pytest.mark.parametrize("term", ["C(id)", "name"])
@pytest.mark.parametrize("name", ["Study", "predict", "DiD", "table_one"])
def test_an_identifier_is_refused_by_name(d, name, term):
    data = d.assign(id=d.index, name=[f"P{i}" for i in d.index])
    with pytest.raises(Refusal, match=r"'(id|name)' is an identifier"):
        WITH_A_TERM[name](data, term)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_a_design_beyond_memory_is_refused_within_a_second():
    script = """
import os, resource
import numpy as np, pandas as pd, cfstats as cf
rows = np.arange(300_000)
data = pd.DataFrame({"y": rows % 2, "a": rows // 2 % 2, "x": rows / 7})
data = data.assign(many=rows % 4900, fewer=rows % 1000)
cf.Study(data[:99], "y ~ C(a)", "a ~ 1")
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
for term in ("C(many, Sum)", "C(fewer, Sum)", "bs(x, df=2000)", "C(many) * ns(x, 40)"):
    start = os.times().user  # the system's time to supply memory varies with the machine
    try:
        cf.Study(data, f"y ~ {term}", "a ~ 1")
    except cf.CfstatsError as error:
        print(os.times().user - start < 1, error)
"""
    run = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    causes = ["1,000,000,000 cells", "more memory", "more memory", "limit is 100,000"]
    for line, cause in zip(run.stdout.splitlines(), causes, strict=True):
        assert line.startswith("True") and cause in line


# Cures. Each case spoils the data or the call, and mends it with the words of the refusal.


def _method(column):
    """Call the method that the message spells, on that column."""

    def cure(data, call, words):
        return data.assign(**{column: eval(f"x{words}", {"x": data[column], "np": np})}), call

    return cure


def _formula(argument, right="age", **blanks):
    """Put the message's left side in that formula, with its blanks filled."""

    def cure(data, call, words):
        for blank, value in blanks.items():
            words = words.replace(f"<{blank}>", value)
        kept = {name: value for name, value in call.items() if name != "cause"}
        return data, kept | {argument: f"{words} ~ {right}"}

    return cure


def _rows(frame, column, rows, value):
    return frame.assign(**{column: frame[column].mask(frame.index < rows, value)})


def _mapped(column, no, yes):
    return lambda d: d.assign(**{column: d[column].map({0: no, 1: yes})})


SMOKING = {"outcome": "y ~ smoking"}
CURES = {
    # The spoilt frame and call; the cure's words; how to use them; the clean frame and call.
    "outcome in words": (
        (_mapped("y", "Survived", "Died"), {}),
        (r'"(I\(.*\)) ~', _formula("outcome", label="'Died'")),
        (None, {}),
    ),
    "outcome coded 1 and 2": (
        (_mapped("y", 2, 1), {}),
        (r"I\(y == 1\)", _formula("outcome")),
        (None, {}),
    ),
    "9 for unknown": (
        (lambda d: _rows(d, "y", 9, 9), {}),
        (r"\.replace\(.*?\)", _method("y")),
        (lambda d: _rows(d, "y", 9, np.nan), {}),
    ),
    "treatment in words": (
        (_mapped("a", "placebo", "drug"), {}),
        (r"(\w+)=<label>", lambda data, call, words: (data, {words: "drug"})),
        (None, {}),
    ),
    "source in words": (
        (lambda d: d.assign(s=np.where(d.site < 8, "rct", "registry")), {"trial": "s ~ age"}),
        (r'"(I\(.*\)) ~', _formula("trial", label="'rct'")),
        (lambda d: d.assign(s=d.site < 8), {"trial": "s ~ age"}),
    ),
    "events coded 1 and 2": (
        (_mapped("event", 1, 2), SURVIVAL),
        (r"Surv\(.*?\)", _formula("outcome", code="2")),
        (None, SURVIVAL),
    ),
    "events coded 1 and 2, with cause=": (
        (_mapped("event", 1, 2), SURVIVAL | {"cause": 2}),
        (r"Surv\(.*?\)", _formula("outcome", code="2")),
        (None, SURVIVAL),
    ),
    "blank times": (
        (lambda d: d.assign(time=d.time.where(d.event == 1), left=d.time), SURVIVAL),
        (r"Surv\(.*\)", _formula("outcome", other="left")),
        (None, SURVIVAL),
    ),
    "blank events": (
        (_mapped("event", np.nan, 1), SURVIVAL),
        (r"\.fillna\(0\)", _method("event")),
        (None, SURVIVAL),
    ),
    "a marker of missing": (
        (lambda d: _rows(d, "smoking", 5, "NA"), SMOKING),
        (r"\.replace\(.*?\)", _method("smoking")),
        (lambda d: _rows(d, "smoking", 5, None), SMOKING),
    ),
    "labels in two cases": (
        (lambda d: _rows(d, "smoking", 5, "Never "), SMOKING),
        (r"\.str\.strip\S*\)", _method("smoking")),
        (lambda d: _rows(d, "smoking", 5, "never"), SMOKING),
    ),
    "numbers as text": (
        (lambda d: d.astype({"age": str}), {}),
        (r"pd\.to_numeric", lambda data, call, f: (data.assign(age=eval(f)(data.age)), call)),
        (None, {}),
    ),
    "a row of totals": (
        (lambda d: pd.concat([d, d.select_dtypes("number").sum().to_frame().T]), {}),
        (r"data\[.*\]", lambda data, call, words: (eval(words, {"data": data}), call)),
        (None, {}),
    ),
    "a dict": (
        (lambda d: d.to_dict("list"), {}),
        (r"as with (.*)\.", lambda data, call, w: (eval(w, {"data": data, "pd": pd}), call)),
        (None, {}),
    ),
    "a lazy frame": (
        (lambda d: pl.from_pandas(d).lazy(), {}),
        (r"as with (.*)\.", lambda data, call, words: (eval(words, {"data": data}), call)),
        (None, {}),
    ),
    "a bare square": (
        (None, {"outcome": "y ~ age^2"}),
        (r"write (I\(.*\))", lambda data, call, words: (data, {"outcome": f"y ~ {words}"})),
        (lambda d: d.assign(square=d.age**2), {"outcome": "y ~ square"}),
    ),
    "a misspelt column": (
        (None, {"outcome": "y ~ smokng"}),
        (r"mean '(\w+)'", lambda data, call, words: (data, {"outcome": f"y ~ {words}"})),
        (None, SMOKING),
    ),
    "the lowest value on a break": (
        (None, {"outcome": "y ~ cut(hba1c, c(5.3, 5.7, 9))"}),
        (
            r"include_lowest=\w+",
            lambda data, call, w: (data, {"outcome": f"{call['outcome'][:-1]}, {w})"}),
        ),
        (None, {"outcome": "y ~ I(hba1c > 5.7)"}),
    ),
}


@pytest.mark.parametrize("name", CURES)
def test_the_cure_that_a_refusal_proposes_works(d, name):
    (spoil, call), (pattern, cure), (clean, clean_call) = CURES[name]
    data = spoil(d) if spoil else d
    with pytest.raises(Refusal, match=pattern) as refusal:
        effect(data, study=call)
    assert not re.search(r"np\.(int|float|str|True|False)", str(refusal.value))
    found = re.search(pattern, str(refusal.value))
    data, call = cure(data, call, found[found.lastindex or 0])
    assert_allclose(effect(data, study=call), effect(clean(d) if clean else d, study=clean_call))
