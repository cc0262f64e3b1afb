"""Each R function and operator gives R's values, which r_values.R stored with R's version."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cfstats.data.coding import as_labels
from cfstats.data.frames import missing_rows
from cfstats.design import Expression, Formula, build_design
from cfstats.errors import CfstatsError

HERE = Path(__file__).parent
DATA = pd.read_csv(HERE / "r_rows.csv", float_precision="round_trip")
R = pd.read_csv(HERE / "r_values.csv", index_col="text", keep_default_na=False)
EXPRESSIONS = R.index[R.kind.isin(["numbers", "labels"])]


def in_r(text):
    values = pd.Series(R.at[text, "values"].split(";"))
    return values.mask(values == "NA").astype(object if R.kind[text] == "labels" else float)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_has_rs_values(text):
    found, wanted = Expression(text, DATA).evaluate(DATA), in_r(text)
    assert found.isna().tolist() == wanted.isna().tolist()
    if R.kind[text] == "labels":
        assert found.dropna().astype(str).tolist() == wanted.dropna().tolist()
    else:
        assert_allclose(found.dropna().astype(float), wanted.dropna(), 1e-11, 1e-12)
    if R.levels[text]:
        assert [str(level) for level in as_labels(found, text)[1]] == R.levels[text].split(";")


@pytest.mark.parametrize("text", [t for t in EXPRESSIONS if "na.rm" in t or "ifelse" in t])
def test_a_term_loses_the_rows_that_r_loses(text):
    formula = Formula(f"I({text})", DATA)
    lost = np.any([np.zeros(len(DATA), bool), *missing_rows(DATA, formula.columns).values()], 0)
    assert lost.tolist() == in_r(text).isna().tolist()
    design, matrix = build_design(formula, DATA[~lost])
    assert_allclose(design.matrix(DATA[~lost][:7]), matrix[:, :7])


@pytest.mark.parametrize("text", R.index[R.kind == "formula"])
def test_a_formula_has_rs_columns(text):
    found = build_design(Formula(text, DATA), DATA)[1]
    expected = in_r(text).to_numpy().reshape(-1, len(DATA))
    assert found.shape == expected.shape
    distances = np.abs(found[:, None] - expected[None]).max(axis=2)  # R orders terms by degree
    assert distances.min(axis=0).max() < 1e-9 > distances.min(axis=1).max()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x > quantile(x, c(0.25, 0.75))[1]", "from 1 and Python from 0"),
        ("np.minimum(x, z, w)", "pmin"),
        ("sqrt(z, w)", "could not be computed"),
        ("mean(x, z)", "whole column"),
        ("min(x, 3)", "pmin"),
        ("cut(z, [0, 1] * 10)", r"c\(1, 2\) \* 10"),
        ("cut(k, c(-3, 0, 0, 9))", "distinct"),
        ("cut(z, 1)", "at least 2"),
        ("cut(z, c(0, 4, 9), labels = 'a')", "1 label for 2 levels"),
        ("factor(g, exclude = 'a')", "missing in the data"),
        ("factor(g, levels = c('a', 'b', 'c'))", "leaves out 'd'"),
        ("factor(ifelse(b, 'a', 'B'), labels = c(1, 2))", "levels="),
        ("poly(x, z)", "one column"),
        ("bs(z, knots = 20)", "knots between"),
        ("x == g", "holds values such as"),
    ],
)
def test_what_r_and_python_read_differently_is_refused(text, words):
    with pytest.raises(CfstatsError, match=words):
        Expression(text, DATA).evaluate(DATA)
