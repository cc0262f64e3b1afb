import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tableone import TableOne

from cfstats import datasets
from cfstats.data.describe import categorical_difference, moments, quantiles
from cfstats.errors import CfstatsError
from cfstats.reporting import table_one

ALL = "x + skew + flag + g"
DASH = "\N{EN DASH}"


def simulated(n=300):
    rng = np.random.RandomState(4)  # this generator's stream is frozen
    arm = rng.binomial(1, 0.4, n)
    data = pd.DataFrame(
        {
            "arm": arm,
            "x": rng.normal(50 + 3 * arm, 10),
            "skew": rng.lognormal(arm / 2, 1),
            "flag": rng.binomial(1, 0.3 + 0.2 * arm),
            "g": np.array(list("abcc"))[rng.randint(0, 3, n) + arm],
            "site": rng.choice(["north", "south", "west"], n),
            "w": rng.gamma(2, 1, n),
        }
    )
    for name in "x", "skew", "g":
        data[name] = data[name].mask(rng.uniform(size=n) < 0.1)
    data.loc[:4, "w"] = 0
    return data


def cells(table):
    return table.to_frame().to_numpy().tolist()


def test_equals_the_tableone_package():
    data = simulated()
    ours = table_one(
        "x + skew + C(flag) + site", data, by="arm", median="skew", digits=3
    ).to_frame()
    peer = TableOne(
        data,
        columns=["x", "skew", "flag", "site"],
        categorical=["flag", "site"],
        nonnormal=["skew"],
        groupby="arm",
        decimals=3,
        smd=True,
        overall=False,
    ).tableone.droplevel(0, axis=1)
    assert list(ours)[1:3] == [f"arm = {a} N = {peer[a].iloc[0]}" for a in "01"]
    missing = ours["Characteristic"] == "Missing"
    assert (
        ours[missing].iloc[:, 1:3].astype(int).sum(axis=1).tolist()
        == peer["Missing"].iloc[1:3].tolist()
    )
    shown = ours[~missing & (ours.iloc[:, 1] != "")].iloc[:, 1:3]
    shown = shown.map(lambda cell: cell.replace("%", "").replace(", ", ","))
    assert shown.to_numpy().tolist() == peer[["0", "1"]].iloc[1:].to_numpy().tolist()
    assert [v for v in ours["SMD"] if v] == [v for v in peer["SMD (0,1)"] if v]


def test_weighted_numbers_equal_r_survey(stored):
    """From svymean, svyvar, svyquantile and svytotal, with na.rm = TRUE."""
    table = table_one(ALL, simulated(), by="arm", weights="w", median=["skew"])
    found = dict(list(table.summary_frame().groupby("variable")))
    found["x"] = found["x"].assign(variance=found["x"]["sd"] ** 2)
    statistics = {
        "x": "mean variance",
        "skew": "q1 median q3",
        "flag": "percent",
        "g": "percent count",
    }
    for variable, names in statistics.items():
        for name in names.split():
            theirs = stored("survey", f"{variable} {name}")["estimate"]
            np.testing.assert_allclose(found[variable][name], theirs, rtol=1e-10)
    assert table.notes[-1] == "Left out: 5 rows with a weight of zero."


def test_source_by_arm_in_one_call():
    data = datasets.coronary()
    table = table_one(
        "age + proximal_disease + C(smoking) + I(age > 60)",
        data,
        by=["randomized", "surgery"],
        labels={"randomized": {0: "Cohort", 1: "Trial"}, "smoking": ("Smoker", {"never": "No"})},
        units={"age": "years"},
        overall=True,
    )
    assert [(s.text, s.start, s.stop) for s in table.spanners] == [
        ("Cohort", 2, 5),
        ("Trial", 5, 8),
    ]
    assert table.columns[1] == "Overall\nN = 1,686"
    assert [row[0] for row in cells(table)] == [
        "age, years",
        "proximal_disease",
        "Smoker",
        "No",
        "former",
        "current",
        "age > 60",
    ]
    groups = data.groupby(["randomized", "surgery"])
    numbers = table.summary_frame().query("group != 'Overall'")
    age = numbers.query("variable == 'age'")
    assert age["group"].tolist() == list(groups.groups)
    np.testing.assert_allclose(age[["mean", "sd"]], groups["age"].agg(["mean", "std"]))
    counts = numbers.query("variable == 'proximal_disease'")["count"]
    assert counts.tolist() == groups["proximal_disease"].sum().tolist()
    trial = table_one("age", data.query("randomized == 1"), by="surgery")
    assert cells(table)[0][5:] == cells(trial)[0][1:]
    assert pickle.loads(pickle.dumps(table)).summary_frame().equals(table.summary_frame())


def test_no_shared_level_and_missing_values():
    data = pd.DataFrame(
        {
            "arm": ["A", "A", "A", "B", "B", None],
            "g": ["a", "b", None, "c", "c", "a"],
            "dose": [0.1, 0.1, 0.1, 0.3, 0.3, 9],
            "same": 0.1,
            "half": [2, 4, 6, None, None, 1],
            "none": np.nan,
        }
    )
    table = table_one("g + dose + same + half + none", data, by="arm", digits=1)
    assert cells(table) == [
        ["g", "", "", "∞"],
        ["a", "1 (50.0%)", "0 (0.0%)", ""],
        ["b", "1 (50.0%)", "0 (0.0%)", ""],
        ["c", "0 (0.0%)", "2 (100.0%)", ""],
        ["Missing", "1", "0", ""],
        ["dose", "0.1 (0.0)", "0.3 (0.0)", "∞"],
        ["same", "0.1 (0.0)", "0.1 (0.0)", "0.00"],
        ["half", "4.0 (2.0)", DASH, DASH],
        ["Missing", "0", "2", ""],
        ["none", DASH, DASH, DASH],
        ["Missing", "3", "2", ""],
    ]
    assert "among the rows with a value" in table.notes[0]
    assert table.notes[-1] == "Left out: 1 row with no value of arm."


def test_a_category_unknown_in_one_group_has_no_difference():
    data = pd.DataFrame({"arm": [0, 0, 1, 1], "g": ["a", "b", None, None]})
    assert cells(table_one("g", data, by="arm"))[:2] == [
        ["g", "", "", DASH],
        ["a", "1 (50.0%)", DASH, ""],
    ]


def test_three_groups_give_the_largest_difference():
    data = simulated()
    table = table_one(ALL, data, by="site")
    pairs = [table_one(ALL, data[data["site"] != s], by="site") for s in data["site"].unique()]
    *pairwise, largest = (
        t.summary_frame().groupby("variable")["smd"].first() for t in [*pairs, table]
    )
    np.testing.assert_allclose(largest, np.abs(pairwise).max(axis=0))


def test_missing_weights_are_counted_and_scale_changes_only_counts():
    data = simulated().assign(w=lambda d: d["w"].mask(d.index > 297), tiny=lambda d: d["w"] / 1000)
    first, second = (table_one(ALL, data, by="arm", weights=w, median=True) for w in ("w", "tiny"))
    pd.testing.assert_frame_equal(
        *(t.summary_frame().drop(columns="count") for t in (first, second))
    )
    assert first.notes[-1] == "Left out: 2 rows with no weight; 5 rows with a weight of zero."
    assert second.columns[2].endswith(f"Weighted N = {data.query('arm == 1')['tiny'].sum():.3f}")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.sample(frac=1, random_state=0).set_axis(np.arange(len(d)) % 7),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: pl.from_pandas(d.convert_dtypes()),
        lambda d: d.assign(flag=d["flag"] == 1),
        lambda d: d.assign(flag=d["flag"].map({0: "No", 1: "Yes"})),
        lambda d: d.assign(g=pd.Categorical(d["g"], ["a", "unused", "b", "c"])),
    ],
)
def test_other_forms_of_the_data_give_the_same_table(change):
    options = {"by": "arm", "weights": "w", "median": "skew"}
    assert table_one(ALL, change(simulated()), **options) == table_one(ALL, simulated(), **options)


def test_names_digits_and_options():
    data = simulated().rename(columns={"x": "age (y)"}).assign(small=lambda d: d["w"] / 100)
    before = data.copy()
    table = table_one(
        "`age (y)` + small + flag + arm + C(arm)",
        data,
        by="site",
        labels={"flag": {0: "Male", 1: "Female"}},
        digits={"age (y)": 0},
        smd=False,
    )
    rows, north = cells(table), data.query("site == 'north'")
    assert [r[0] for r in rows] == [
        "age (y)",
        "Missing",
        "small",
        "flag",
        "Male",
        "Female",
        "arm",
        "C(arm)",
        "0",
        "1",
    ]
    assert rows[0][1] == f"{north['age (y)'].mean():.0f} ({north['age (y)'].std():.0f})"
    assert rows[2][1] == f"{north['small'].mean():.3f} ({north['small'].std():.3f})"
    assert len(table.columns) == 4
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("skeww", {}, "Did you mean 'skew'"),
        ("arm ~ x", {}, "no left side"),
        ("x * g", {}, "no interactions"),
        ("poly(x, 2)", {}, "several columns"),
        ("log(w)", {}, "infinite in 5 rows"),
        ("log(x - 50)", {}, "undefined"),
        ("text", {}, "stored as text"),
        ("spoilt", {}, "the text 'nan'"),
        ("x", {"by": "sites"}, "Did you mean 'site'"),
        ("x", {"by": "skew"}, "too many"),
        ("x", {"by": "empty"}, "Nothing is left"),
        ("x", {"weights": "negative"}, "negative in 295 rows"),
        ("x", {"weight": "w"}, "Did you mean 'weights'"),
        ("skew", {"median": "skw"}, "Did you mean 'skew'"),
        ("g", {"median": "g"}, "no median"),
        ("x", {"labels": {"flagg": "Flag"}}, "Did you mean 'flag'"),
        ("x", {"labels": ["Age"]}, "must be a dict"),
        ("x", {"by": "arm", "labels": {"arm": ["No", "Yes"]}}, "a dict of levels"),
        ("x", {"by": "arm", "labels": {"arm": {"1": "Yes"}}}, "levels of 'arm' are 0, 1"),
        ("x", {"digits": -1}, "whole number"),
        ("x", {"smd": "no"}, "True or False"),
    ],
)
def test_refusals(formula, options, message):
    data = simulated().assign(
        text=lambda d: d["w"].astype(str),
        spoilt=lambda d: d["g"].fillna("nan"),
        negative=lambda d: -d["w"],
        empty=np.nan,
    )
    with pytest.raises(CfstatsError, match=message):
        table_one(formula, data, **options)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 4)), min_size=2, max_size=20))
def test_whole_weights_act_as_repeated_rows(pairs):
    x, w = np.array(pairs).T
    repeated, p = np.repeat(x, w), [0.25, 0.5, 0.75]
    expected = [repeated.mean(), repeated.var() * len(x) / (len(x) - 1)]
    np.testing.assert_allclose(moments(x, w / 10), expected, atol=1e-10)
    np.testing.assert_allclose(np.array(moments(np.c_[x, x], w))[:, 1], expected, atol=1e-10)
    assert (quantiles(x, p, w / 10) == np.quantile(repeated, p, method="inverted_cdf")).all()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=2, max_size=6))
def test_categorical_difference_is_the_mahalanobis_distance(counts):
    p, q = (np.array(counts) / np.sum(counts, axis=0)).T
    covariance = sum(np.diag(v) - np.outer(v, v) for v in (p[1:], q[1:])) / 2
    squared = (p - q)[1:] @ np.linalg.solve(covariance, (p - q)[1:])
    assert categorical_difference(p, q) == pytest.approx(np.sqrt(squared))
