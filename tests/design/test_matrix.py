import pickle

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfstats.data.frames import freeze
from cfstats.design import Formula, build_design
from cfstats.errors import CfstatsError


def simulated(rows=120):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 2, rows),
            "age": rng.integers(20, 90, rows),
            "g": rng.choice(["a", "b", "c"], rows),
            "h": pd.Categorical(rng.choice(["lo", "hi"], rows), ["lo", "hi"]),
            "flag": rng.random(rows) < 0.5,
            "k": rng.integers(1, 4, rows),
            "f": rng.integers(1, 4, rows) * 1.0,
            "a b": rng.normal(size=rows),
        }
    )


DATA = simulated()


def build(text, frame=DATA):
    return build_design(Formula(text, frame.columns), frame)


def double(x):
    return 2 * x


def rank(x):
    return x.rank()


def trim(x):
    return x.clip(*x.quantile([0.01, 0.99]))


def demean(x):
    return x - x.mean()


def lump(g):
    return g.where(g.map(g.value_counts()) > 38, "other")


def shuffled(x):
    return x.sort_values()


def same_as_patsy(text):
    design, matrix = build(text)
    reference = patsy.dmatrix(text, DATA)
    assert list(design.names) == reference.design_info.column_names
    np.testing.assert_allclose(matrix.T, reference, atol=1e-12)
    assert matrix.flags.c_contiguous and matrix.flags.writeable and matrix.flags.owndata
    again = pickle.loads(pickle.dumps(design))
    np.testing.assert_allclose(again.matrix(DATA[5:9]), matrix[:, 5:9], atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "1",
        "x + g + flag + h + C(k) + C(f)",
        "0 + g + h",
        "x * g - 1",
        "g:h",
        "g:h:flag + g",
        "g / x",
        "(x + z + age)**2",
        "(x + g + h + z)**3 - x:z",
        "(x + z) * (g + age)",
        'C(g,Treatment("b")) + C(k, Treatment(reference=2))',
        "C(g, levels=['c', 'a', 'b']) + C(k, Sum) + C(f, Helmert)",
        'Q("a b") + np.log(z) + I(age**2) + I(-x*1e3) + I(x>-1) + double(x)',
        "I((x > 0) & (z < 1.5)) + C(age // 30) + I(g == 'a')",
        "bs(x,df=5) * g + bs(z, knots=[1.5], degree=2)",
        "cr(x, df=4) + cc(z, df=3) + cr(age, df=3, constraints='center')",
        "standardize(x) + center(z) + I(center(age)**2)",
        "np.where(x > 0, 'up', 'down') + np.maximum(x, 0)",
    ],
)
def test_names_and_columns_are_patsys(text):
    same_as_patsy(text)


FACTORS = st.sampled_from(["x", "z", "g", "h", "flag", "C(k)"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(FACTORS, min_size=1, max_size=4, unique=True), min_size=1, max_size=4),
    st.booleans(),
)
def test_any_terms_are_coded_as_patsy_codes_them(terms, intercept):
    same_as_patsy(" + ".join(map(":".join, terms)) + ("" if intercept else " - 1"))


@pytest.mark.parametrize(
    ("habit", "plain"),
    [
        ("factor(k) + as.factor(f)", "C(k) + C(f)"),
        ("relevel(factor(g), ref='b')", "C(g, Treatment('b'))"),
        ("factor(g, levels=c('c', 'a', 'b', 'd'))", "C(g, levels=['c', 'a', 'b'])"),
        ("factor(k, levels=c(1, 2, 3), labels=c('z', 'y', 'x'))", "C(k)"),
        ("I(age^2 + 1) + sqrt(z) + {x * 2}", "I(age**2 + 1) + np.sqrt(z) + I(x * 2)"),
        ("(x + z)^2", "x * z"),
        ("poly(x, 2, raw=TRUE)", "x + I(x**2)"),
        ("cut(age, c(0, 40, 60, Inf))", "pd.cut(age, [0, 40, 60, 99])"),
        ("scale(x)", "I((x - mean(x)) / sd(x))"),
        ("shuffled(x)", "x"),
    ],
)
def test_habits(habit, plain):
    np.testing.assert_allclose(build(habit)[1], build(plain)[1], atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"g": pd.ArrowDtype(pa.string())}),
        lambda d: d.astype({"g": object, "x": object, "flag": object, "age": object}),
        lambda d: d.astype({"age": "int8", "k": "uint8"}),
        lambda d: d.astype({"age": "float32"}),
        lambda d: d.astype({"g": pd.CategoricalDtype(["unused", "a", "b", "c"])}),
        lambda d: d.set_axis(np.arange(len(d))[::-1] % 7),
        lambda d: d.set_index(["h", "f"]),
        lambda d: pl.DataFrame({name: d[name].tolist() for name in d}),
    ],
)
def test_dtypes_and_indexes_change_nothing(convert):
    text = "x * g + flag + C(k) + I(age**2) + age:k + I(k - 2) + ns(age, 2) + I(g == 'a'):z"
    clean, expected = build(text)
    frame = freeze(convert(DATA))
    design, matrix = build(text, frame)
    assert design.names == clean.names
    np.testing.assert_array_equal(matrix, expected)
    np.testing.assert_array_equal(clean.matrix(frame), expected)


def test_odd_names():
    names = ["age.at.entry", "a.b", "a b", "âge", "C", "I", "Intercept", "class", "np", "df"]
    values = np.random.default_rng(1).uniform(1, 2, (10, 20))
    frame = pd.DataFrame(values.T, columns=names)
    state = np.random.get_state()[1:3]
    design, matrix = build(
        "log(age.at.entry) + center(a.b) + center(`a b`) + âge + I(C) + I + Intercept"
        " + I(class) + np.abs(np) + poly(df, degree=1, raw=True)",
        frame,
    )
    values[0] = np.log(values[0])
    values[1:3] -= values[1:3].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(matrix[1:], values)
    assert len(set(design.names)) == 11
    np.testing.assert_equal(np.random.get_state()[1:3], state)


@pytest.mark.parametrize(
    "text",
    [
        "I(x - x.mean())",
        "I((x - np.mean(x)) / np.std(x))",
        "I(age > age.median())",
        "I(x > np.quantile(x, [0.2, 0.8])[1])",
        "pd.qcut(x, 4)",
        "C(pd.qcut(age, 4, labels=False))",
        "pd.cut(x, 3)",
        "pd.cut(age, bins=[0, 50, 99], right=False, labels=['young', 'old'])",
        "cut(x, 3)",
        "cut(x, quantile(x, c(0, 0.5, 1)), include.lowest=TRUE)",
        "ns(x, 3) + rcs(z, 4) + poly(age, 3) + scale(x)",
    ],
)
def test_new_rows_keep_the_fitted_values(text):
    design, matrix = build(text)
    for rows in ([3], [4, 2], DATA.index[DATA.x > 0.5], DATA.index):
        np.testing.assert_allclose(design.matrix(DATA.loc[rows]), matrix[:, rows], atol=1e-12)


@pytest.mark.parametrize(
    "term",
    ["rank(x)", "trim(x)", "demean(x)", "lump(g)", "x.cumsum()", "x.groupby(g).transform('mean')"],
)
def test_what_cannot_be_kept_is_refused_on_new_rows(term):
    design, matrix = build(f"{term} + flag")
    np.testing.assert_array_equal(design.matrix(DATA.copy()), matrix)
    assert design.matrix(DATA.assign(flag=True))[design.names.index("flag[T.True]")].all()
    with pytest.raises(CfstatsError, match="depends on the other rows"):
        design.matrix(DATA[:50])


def test_levels_match_by_label():
    frame = DATA.astype({"g": pd.CategoricalDtype(["c", "a", "b"], ordered=True)})
    design, matrix = build("g * x + C(k) + flag", frame)
    assert design.names[:3] == ("Intercept", "g[T.a]", "g[T.b]")
    assert design.terms[:3] == ("Intercept", "g", "g")
    np.testing.assert_array_equal(design.matrix(DATA.astype({"k": float, "flag": int})), matrix)
    assert design.matrix(DATA.assign(g="b"))[1:3].mean(axis=1).tolist() == [0, 1]


def test_categories():
    found = build("x + C(k) + g:h + I(x > z) + I(g == 'a')")[0].categories(DATA[3:9])
    assert set(found) == {"k", "g", "h", "I(x > z)", "I(g == 'a')"}
    assert found["g"].to_dict() == DATA.g[3:9].to_dict()


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (DATA.assign(g="z"), "'g'.*'z' was not seen"),
        (DATA.drop(columns="x"), "'x' is not a column"),
        (DATA.assign(x=DATA.x.mask(DATA.index < 2)), "'x' is missing in 2 rows"),
        (DATA.assign(x="1.5"), "text in 120 rows"),
        (DATA.assign(z=5), "leaves out 120 rows"),
    ],
)
def test_new_rows_refused(new, words):
    with pytest.raises(CfstatsError, match=words):
        build("x + g + bs(z, df=4)")[0].matrix(new)


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("v", ["12.5", "1,5", "."], r"numbers stored as text.*C\(v\)"),
        ("v", [12.5, ".", 3], "numbers stored as text"),
        ("v", ["2020-01-01", "2020-02-01", "2021-01-01"], "dates stored as text"),
        ("v", pd.date_range("2020", periods=3), "dates"),
        ("v", pd.date_range("2020", periods=3).date, "dates"),
        ("C(v)", ["Male", "male ", "Female"], "'Male', 'male '"),
        ("v", [1, np.inf, 2], "infinite or undefined in 1 row"),
        ("log(v)", [0, 0, 1], r"'log\(v\)' is infinite or undefined in 2 rows"),
        ("center(log(v))", [0, 1, 2], "infinite in 1 row"),
        ("scale(sqrt(v))", [-1, 1, 2], "undefined in 1 row"),
        ("cut(v, c(0, 1, 2))", [0, 1, 2], "leave out 1 row"),
        ("pd.cut(v, [0, 1, 2])", [0, 1, 2], "undefined in 1 row"),
        ("C(v, Treatment('z'))", ["a", "b", "c"], "reference 'z'"),
        ("C(v, levels=['a'])", ["a", "b", "c"], "leaves out 'b', 'c'"),
        ("C(v, 'b')", ["a", "b", "c"], "Treatment"),
        ("poly(v, 2)", [0, 1, 1], "distinct"),
        ("rcs(v, 3)", [0, 1, 1], "three distinct knots"),
        ("C(v)", range(6000), "'v' is an identifier"),
        ("C(v)", [*range(6000)] * 2, "6,000 columns"),
        ("C(v) * C(-v)", [*range(100)] * 2, "10,000 columns"),
        ("poly(v, 10**9, raw=True)", [1, 2, 3], "5,000"),
        ("bs(v, df=10**9)", [1, 2, 3], "5,000"),
        ("*".join(f"I(v + {i})" for i in range(40)), [1, 2, 3], "5,000 terms"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_columns_refused(text, values, words):
    with pytest.raises(CfstatsError, match=words):
        build(text, pd.DataFrame({"v": values}))


def test_declared_codes_are_accepted():
    frame = pd.DataFrame({"v": ["1", "2"], "id": [2**60, 2**60 + 1], "w": ["AA", "Aa"]})
    frame["day"] = pd.to_datetime(["2020-01-01", "2021-01-01"])
    design, matrix = build("C(v) + C(id) + w + day.dt.year", frame.astype({"w": "category"}))
    assert design.names[1] == "C(v)[T.2]"
    assert matrix[1:].tolist() == [[0, 1]] * 3 + [[2020, 2021]]
