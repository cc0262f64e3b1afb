import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from causaldata import castle, organ_donations
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cfstats as cf

KINDS = ("simple", "group", "dynamic", "calendar")
pytestmark = pytest.mark.filterwarnings("error::cfstats.CfstatsWarning")


def simulate(units=300, cohorts=(0, 3, 4), seed=0):
    """A simulated panel of five periods. RandomState's streams never change."""
    rng = np.random.RandomState(seed)
    unit, t = np.repeat(np.arange(units), 5), np.tile(np.arange(1, 6), units)
    first = np.array(cohorts)[unit % len(cohorts)]
    x, z = rng.normal(size=units)[unit] + 0.3 * (first > 0), rng.normal(size=len(t))
    y = rng.normal(size=units)[unit] + t * (1 + 0.3 * x) + rng.normal(size=len(t))
    y += (first > 0) * (t >= first) * (1 + 0.5 * (t - first))
    g, w = rng.choice(list("abc"), units)[unit], rng.uniform(0.5, 2, units)[unit]
    columns = {"id": unit, "t": t, "first": first, "y": y, "x": x, "z": z, "g": g, "w": w}
    return pd.DataFrame(columns | {"site": unit % 30})


@pytest.fixture
def data():
    return simulate()


def did(data, formula="y ~ x", **options):
    return cf.DiD(
        formula, data, **({"unit": "id", "time": "t", "first_treated": "first"} | options)
    )


def warned(match, model, *args, **options):
    """The fit, which must both warn of `match` and say it in the summary."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = model.fit(*args, **options)
    assert any(match in str(w.message) for w in caught), [str(w.message) for w in caught]
    assert match in " ".join(results.summary().as_text().split())
    return results


def numbers(results):
    return np.array([results.params, results.bse])


def digest(results):
    """The first and last cells, then the four overall effects, each with its error."""
    overall = [numbers(results.aggregate(kind))[:, 0] for kind in KINDS]
    return np.array([*numbers(results).T[[0, -1]], *overall])


def castle_laws():
    frame = castle.load_pandas().data
    first = frame.year.where(frame.post > 0).groupby(frame.sid).transform("min")
    # R took the float32 values as they are stored. Rounding them keeps cfstats from retyping them.
    return frame[["sid", "year", "l_homicide", "popwt"]].astype(float).round(12).assign(first=first)


# The terms, estimator, control, unit and weights of each case in stored/did.csv.
IN_R = [
    ("1", "dr", "never", "id", None),
    ("x + g", "dr", "never", "id", None),
    ("x + g", "dr", "not_yet", "id", "w"),
    ("x + z", "dr", "never", "id", None),
    ("x + g", "om", "not_yet", "id", "w"),
    ("x + g", "ipw", "not_yet", "id", "w"),
    ("1", "dr", "never", None, "w"),
    ("x + g", "om", "not_yet", None, "w"),
    ("x + g", "ipw", "never", None, None),
]


@pytest.mark.parametrize("case", IN_R, ids=str)
def test_equals_r(data, stored, case):
    options = dict(zip(("estimator", "control", "unit", "weights"), case[1:], strict=True))
    in_r = stored("did", ", ".join(map(str, case)))[["estimate", "se"]]
    assert_allclose(digest(did(data, f"y ~ {case[0]}", **options).fit("HC0")), in_r, atol=1e-8)


def test_castle_laws_equal_r_and_small_cohorts_are_named(stored):
    model = did(castle_laws(), "l_homicide ~ 1", unit="sid", time="year", control="not_yet")
    results = warned("cohort 2006 (1 unit)", model, "HC0")
    assert_allclose(digest(results), stored("did", "castle")[["estimate", "se"]], atol=1e-8)


@pytest.mark.filterwarnings("ignore:Weak overlap")
@pytest.mark.parametrize("unit", ["id", None])
def test_errors_are_the_derivative_of_the_estimate_in_each_weight(unit):
    data = simulate(60, (0, 3)).query("t in (2, 3)")
    who = data["id"].to_numpy() if unit else np.arange(len(data))

    def moved(i, step):
        model = did(data.assign(w=data.w * (1 + step * (who == i))), unit=unit, weights="w")
        return model.fit("HC0")

    base = moved(0, 0)
    slopes = [(moved(i, 1e-6).params - base.params).item() / 1e-6 for i in np.unique(who)]
    assert base.bse.item() == pytest.approx(np.linalg.norm(slopes), rel=1e-5)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_hc3_is_close_to_the_jackknife(estimator):
    data = simulate(cohorts=(0, 3)).query("t in (2, 3)")
    results = did(data, estimator=estimator, cluster="site").fit("HC3")
    left_out = [did(data[data.site != s], estimator=estimator).fit().params for s in range(30)]
    jackknife = np.linalg.norm(np.ravel(left_out) - results.params.item()) * np.sqrt(30 / 29)
    assert results.bse.item() == pytest.approx(jackknife, rel=0.01)  # one step, not a full refit


# The leverage correction of ipw depends on how its equations are written, so only HC0 is shared.
@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize(
    ("estimator", "cov_type"), [("om", "HC0"), ("om", "corrected"), ("om", "HC3"), ("ipw", "HC0")]
)
def test_two_periods_are_an_effect_on_the_treated_for_the_change(estimator, cluster, cov_type):
    data = simulate(cohorts=(0, 3)).query("t in (2, 3)")
    wide = data[data.t == 3].assign(a=lambda d: d["first"] > 0)
    wide["change"] = wide.y - data.y[data.t == 2].to_numpy()
    study = cf.Study(wide, "change ~ x", "a ~ x", cluster=cluster, weights="w")
    expected = cf.TreatmentEffect(study, estimator=estimator, target="treated").fit(cov_type)
    results = did(data, estimator=estimator, cluster=cluster, weights="w").fit(cov_type)
    assert_allclose(numbers(results), numbers(expected), rtol=1e-7)


def test_two_by_two_is_welchs_comparison_of_changes():
    data = simulate(cohorts=(0, 0, 3)).query("t in (2, 3)")
    change = data.pivot(index=["first", "id"], columns="t", values="y").diff(axis=1)[3]
    groups = change.groupby("first")
    expected = [[groups.mean().diff().iloc[1]], [np.hypot(*groups.sem())]]
    assert_allclose(numbers(did(data, "y ~ 1").fit()), expected, rtol=1e-4)
    twfe = did(data, "y ~ 1", estimator="twfe").fit("HC0")
    assert_allclose(numbers(twfe), numbers(did(data, "y ~ 1").fit("HC0")))


@pytest.mark.parametrize(("unit", "effects"), [("id", "C(id)"), (None, "C(first)")])
def test_twfe_is_the_regression_with_dummies(unit, effects):
    data = simulate(60, (0, 1, 3, 4)).sample(frac=0.9, random_state=1)
    data["on"] = 1.0 * data["first"].between(1, data.t)
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": data.id, "use_correction": False}}
    peer = smf.wls(f"y ~ on + z + C(t) + {effects}", data, weights=data.w)
    peer = peer.fit(**errors) if unit else peer.fit(cov_type="HC0")
    results = warned(
        "staggered", did(data, "y ~ z", estimator="twfe", unit=unit, weights="w"), "HC0"
    )
    assert_allclose(numbers(results), [[peer.params["on"]], [peer.bse["on"]]])
    assert results.params.index.tolist() == ["overall"]


def test_twfe_drops_absorbed_terms_and_refuses_what_it_cannot_give():
    data = simulate(cohorts=(0, 3))
    results = warned("'x': absorbed", did(data, "y ~ z + x", estimator="twfe"))
    assert_allclose(numbers(results), numbers(did(data, "y ~ z", estimator="twfe").fit()))
    with pytest.raises(cf.CfstatsError, match="twfe"):
        results.test_pretrends()
    with pytest.raises(cf.CfstatsError, match="cannot be told apart"):
        did(data.assign(first=3), estimator="twfe")


@pytest.mark.parametrize("estimator", ["twfe", "dr"])
def test_organ_donations_get_a_permutation_pvalue(stored, estimator):
    data = organ_donations.load_pandas().data
    data["first"] = 4 * (data.State == "California")
    model = did(data, "Rate ~ 1", unit="State", time="Quarter_Num", estimator=estimator)
    results = warned("(1 unit)", model)
    rates = data.pivot(index="State", columns="Quarter_Num", values="Rate").astype(float)
    change = rates[[4, 5, 6]].mean(axis=1) - rates[[1, 2, 3] if estimator == "twfe" else [3]].mean(
        axis=1
    )
    gap = (change - change.mean()).abs()
    assert results.permutation_pvalue == pytest.approx((gap >= gap["California"]).mean())
    if estimator == "twfe":
        peer = stored("causaldata", "organ donations")["estimate"].item()
        assert results.params["overall"] == pytest.approx(peer, abs=1e-8)


@pytest.mark.parametrize("unit", ["id", None])
def test_one_treated_cluster(data, unit):
    data["first"] = 3 * (data.site == 4)
    data["y"] += 20 * data["first"].between(1, data.t)
    results = warned("cohort 3 (1 cluster)", did(data, "y ~ 1", unit=unit, cluster="site"))
    assert results.aggregate("simple").permutation_pvalue == pytest.approx(1 / 30)


def test_cohorts_one_three_and_five():
    data = simulate(cohorts=(1, 3, 5))
    results = warned("100 treated from the first period", did(data, "y ~ 1", control="not_yet"))
    means = data.pivot_table("y", "t", "first")
    gap = means[3] - means[5]
    expected = {
        "ATT(3,2)": gap[2] - gap[1],
        "ATT(3,3)": gap[3] - gap[2],
        "ATT(3,4)": gap[4] - gap[2],
    }
    assert results.params.to_dict() == pytest.approx(expected)
    assert results.summary_frame()[["group", "time"]].to_numpy().tolist() == [
        [3, 2],
        [3, 3],
        [3, 4],
    ]
    assert results.dropped.unit.tolist() == list(range(0, 300, 3))
    with pytest.raises(cf.CfstatsError, match="not_yet"):
        did(data)


def test_dropped_units_are_listed_with_their_reason(data):
    data.loc[data.id == 1, "first"] = 1
    data.loc[10:14, "x"], data.loc[17, "y"], data.loc[data.id == 5, "w"] = np.nan, np.nan, 0
    data.loc[40:, "z"] = np.nan
    results = warned("Dropped 3 of 300 units", did(data.drop(21), weights="w"))
    assert dict(results.dropped.to_numpy()) == {
        1: "treated from the first period",
        2: "missing x",
        5: "zero w",
    }
    account = dict(results.accounting().to_frame().to_numpy())
    assert [account[line] for line in ("Supplied", "Excluded", "Analysed")] == [
        "1,499",
        "16",
        "1,483",
    ]
    assert account["Treated from the first period"] == account["Zero w"] == "5"
    rest = data.drop([17, 21]).query("id not in (1, 2, 5)")
    assert_allclose(digest(results), digest(did(rest, weights="w").fit()))


def test_a_cohort_missing_from_one_cross_section(data):
    results = warned(
        "No estimate of 'ATT(3,5)'", did(data.query("first != 3 or t != 5"), unit=None)
    )
    assert_allclose(results.params, did(data, unit=None).fit().params.drop("ATT(3,5)"))


def test_rows_after_everyone_is_treated_do_not_weigh_a_cohort():
    data = simulate(cohorts=(2, 3, 5)).sample(frac=0.8, random_state=0)
    results = warned("Every unit is treated from 5", did(data, unit=None, control="not_yet"))
    assert_allclose(
        digest(results), digest(did(data[data.t < 5], unit=None, control="not_yet").fit())
    )


def relabel(data, labels):
    periods = pd.Series(labels, index=range(1, 6))
    return data.assign(**{c: periods.reindex(data[c]).array for c in ("t", "first")})


DATES = pd.to_datetime(["2020-01-01", "2020-02-01", "2020-04-01", "2020-05-01", "2021-01-01"])
SAME = {
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "repeated index": lambda d: d.set_axis(np.arange(len(d)) % 7),
    "multi-level index": lambda d: d.set_index(["g", "id"], drop=False),
    "nullable": lambda d: d.assign(first=d["first"].replace(0, np.nan)).convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "small types": lambda d: d.astype({"t": "int8", "first": "float32", "id": "int16"}),
    "text units": lambda d: d.assign(id="u" + d.id.astype(str)),
    "categoricals": lambda d: d.astype(
        {"t": pd.CategoricalDtype([5, 1, 3, 2, 4, 9]), "g": "category"}
    ),
    "large covariate": lambda d: d.assign(x=1e9 * (d.x + 2000)),
    "scaled weights": lambda d: d.assign(w=1000 * d.w),
    "never as infinity": lambda d: d.assign(first=d["first"].replace(0, np.inf)),
    "never as later": lambda d: d.assign(first=d["first"].replace(0, 99)),
    "dates": lambda d: relabel(d, DATES),
    "zoned dates": lambda d: relabel(d, DATES.tz_localize("Europe/Oslo")),
    "date objects": lambda d: relabel(d, DATES.date),
    "mid-period dates": lambda d: (e := relabel(d, DATES)).assign(
        first=e["first"] + pd.to_timedelta(e.id % 9, unit="D")
    ),
    "quarters": lambda d: relabel(d, pd.period_range("2020Q1", periods=5, freq="Q")),
    "ordered labels": lambda d: relabel(d, pd.Categorical(list("edcba"), list("edcba"), True)),
    "fractions": lambda d: d.assign(t=(d.t / 10).astype("float32"), first=d["first"] / 10),
    "months as years": lambda d: relabel(d, 2020 + np.arange(5) / 12),
    "float32 months": lambda d: relabel(d, 2020 + np.arange(5) / 12).astype({"t": "float32"}),
    "seconds": lambda d: relabel(d, 1.6e9 + 0.5 + np.arange(5)),
    "small steps": lambda d: relabel(d, np.arange(1, 6) / 10_000),
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_frame(data, name):
    clean, other = (did(d, "y ~ x + g", weights="w").fit() for d in (data, SAME[name](data)))
    assert_allclose(digest(other), digest(clean), rtol=1e-7)
    assert other.params.index.is_unique


def test_uneven_years_keep_their_units(data):
    results = did(relabel(data, [2000, 2002, 2003, 2006, 2010])).fit().aggregate("dynamic")
    assert results.params.index.tolist() == ["overall", "-4", "-3", "-1", "0", "3", "4", "7"]


def test_yes_no_outcome_and_collinear_term(data):
    data["high"] = data.y > 3
    text = data.assign(high=data.high.map({True: "Yes", False: "no"}), twice=2 * data.x)
    results = warned("Dropped 'twice'", did(text, "high ~ x + twice"))
    assert_allclose(digest(results), digest(did(data, "high ~ x").fit()))


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
@pytest.mark.parametrize("unit", ["id", None])
def test_a_level_with_no_controls_is_refused(data, estimator, unit):
    data.loc[data.id.isin([1, 4]), "g"] = "z"
    with pytest.raises(cf.CfstatsError, match=r"cohort 3.*g = 'z'"):
        did(data, "y ~ x + g", estimator=estimator, unit=unit).fit()


@pytest.mark.parametrize("estimator", ["ipw", "dr"])
def test_a_level_among_controls_alone_changes_nothing(data, estimator):
    data.loc[data.id.isin([0, 3, 6]), "g"] = "z"
    results = warned("g = 'z'", did(data, "y ~ g", estimator=estimator))
    without = did(data[data.g != "z"], "y ~ g", estimator=estimator).fit()
    assert_allclose(numbers(results), numbers(without), rtol=1e-6)


def test_separation_and_weak_overlap(data):
    warned("Weak overlap", did(data.assign(x=data.x + 2.5 * (data["first"] > 0))))
    apart = data.assign(x=data.x + 20 * (data["first"] > 0))
    warned("extrapolates", did(apart, estimator="om"))
    with pytest.raises(cf.CfstatsError, match="set apart by 'x'"):
        did(apart).fit()


REFUSED = {
    "Duplicate unit-periods": (lambda d: pd.concat([d, d.tail(1)]), {}),
    "first_treated='first' varies": (lambda d: d.assign(first=d["first"].where(d.t > 2)), {}),
    "weights='t' varies": (None, {"weights": "t"}),
    "cluster='t' varies": (None, {"cluster": "t"}),
    "negative": (None, {"weights": "x"}),
    "no order in time": (lambda d: d.assign(t="Q" + d.t.astype(str)), {}),
    "cannot be compared": (lambda d: d.assign(t=DATES[d.t - 1]), {}),
    "indicator": (lambda d: d.assign(first=d["first"] > 0), {}),
    "1 period": (lambda d: d[d.t == 3], {}),
    "leave unit= out": (lambda d: d.assign(id=range(len(d))), {}),
    "infinite": (lambda d: d.assign(y=d.y.where(d.index != 3, np.inf)), {}),
    "intercept": (None, {"formula": "y ~ 0 + x"}),
    "Surv": (None, {"formula": "Surv(t, y) ~ x"}),
    "Did you mean 'not_yet'": (None, {"control": "notyet"}),
    "Did you mean 'cluster'": (None, {"clusters": "site"}),
    "Did you mean 'first'": (None, {"first_treated": "frist"}),
    "cannot honour": (None, {"estimator": "twfe", "control": "not_yet"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(data, message):
    change, options = REFUSED[message]
    with pytest.raises(cf.CfstatsError, match=message):
        did(change(data) if change else data, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"unit": None}, {"estimator": "twfe"}, {"cluster": "site", "weights": "w"}],
    ids=str,
)
def test_bootstrap_agrees_with_the_sandwich_on_any_number_of_workers(options):
    model = did(simulate(cohorts=(0, 3)), "y ~ z", **options)
    one, two = (model.fit("bootstrap", n_boot=400, seed=1, n_jobs=n) for n in (1, 2))
    assert (numbers(one) == numbers(two)).all()
    # 400 replicates give an error to 3.5%, so this allows over four times that.
    assert_allclose(numbers(one.aggregate()), numbers(model.fit().aggregate()), rtol=0.15)


def test_pretrends(data):
    results = did(data).fit()
    expected = results.wald_test(np.eye(8)[[0, 4, 5]])
    assert results.test_pretrends().pvalue == pytest.approx(expected.pvalue)
    assert results.t_test("ATT(3,3) = 0").pvalue == pytest.approx(results.pvalues["ATT(3,3)"])
    data["y"] += data.t * (data["first"] > 0)
    assert did(data).fit().aggregate("group").test_pretrends().pvalue < 1e-6


def test_the_plot_shows_the_simultaneous_band_after_pickling(data):
    results = pickle.loads(pickle.dumps(did(data).fit("HC0")))
    band = results.aggregate("dynamic").confidence_band()
    critical = (band.upper - band.estimate) / band.se
    assert critical.between(2.3, 2.6).all()  # Sidak's bound for five normal rows is 2.57
    bars = np.vstack([c.get_segments() for c in results.plot().collections])
    assert_allclose(bars[:, 0, 0], [-2, -1, 0, 1, 2])
    assert_allclose(bars[:, :, 1], band[["lower", "upper"]])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(
    st.integers(0, 1000),
    st.floats(-5, 5),
    st.sampled_from(["om", "ipw", "dr"]),
    st.sampled_from(["never", "not_yet"]),
)
def test_unit_and_period_effects_cancel_and_an_added_effect_is_found(
    seed, added, estimator, control
):
    data = simulate(seed=seed)
    shifted = data.y + np.sin(data.id) * 50 + data.t**2 + added * data["first"].between(1, data.t)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Weak overlap")
        before, after = (
            did(d, estimator=estimator, control=control).fit()
            for d in (data, data.assign(y=shifted))
        )
    for kind in KINDS:
        change = numbers(after.aggregate(kind)) - numbers(before.aggregate(kind))
        assert_allclose(change[:, 0], [added, 0], atol=1e-7)
