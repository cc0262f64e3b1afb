import pickle

import numpy as np
import pandas as pd
import pytest

from cfstats.design import Expression, Formula, build_design
from cfstats.errors import CfstatsError

FRAME = pd.DataFrame(
    {
        "age": [50, 70, 65, 80],
        "ef": [40, 45, 60, 30],
        "sex": ["F", "M", "F", "F"],
        "y": [0, 1, 1, 0],
        "t": [1.0, 2, 3, 4],
        "my col": [1, 2, 3, 4],
        "code": ["1", "2", "1", "2"],
        "smoker": ["yes", "No", "no", "Yes"],
    },
    index=["a", "a", "c", "b"],
)
NAMES = FRAME.columns


def test_sides():
    formula = Formula("Surv(t, y == 1) ~ bs(age, df=4) + sex:ef", NAMES)
    assert (formula.left, formula.right) == ("Surv(t, y == 1)", "bs(age, df=4) + sex:ef")
    assert formula.columns == ("age", "sex", "ef")
    assert [part.column for part in formula.response] == ["t", None]
    assert [e.text for e in Formula("Surv(event=y, time=t) ~ 1", NAMES).response] == ["t", "y"]
    assert Formula("my col ~ 1", NAMES).response[0].column == "my col"
    assert Formula("~ age", NAMES).left is Formula("age", NAMES).left is None


def test_keys():
    assert len({Formula(text, NAMES).key for text in ("y~age+ef", "t ~ age + ef", "age +ef")}) == 1
    keys = set()
    for cutoff in (60, 70, 60):  # noqa: B007
        keys.add(Formula("I(age > cutoff)", NAMES).key)
    assert len(keys) == 2


def test_plus():
    both = Formula("y ~ age:sex + ef", NAMES).plus(Formula("sex:age + `my col`", NAMES))
    assert (both.left, both.response, both.columns) == (None, (), ("age", "sex", "ef", "my col"))
    again = Formula(both.text, NAMES)
    np.testing.assert_array_equal(build_design(both, FRAME)[1], build_design(again, FRAME)[1])
    assert len(both.terms) == 4


@pytest.mark.parametrize("name", ["a b", "a`b", "it's", 'a"\\', "class", "C", "x+y", 7, "TRUE"])
def test_of_columns(name):
    frame = pd.DataFrame({name: [3, 5]})
    assert build_design(Formula.of_columns([name]), frame)[1].tolist() == [[1, 1], [3, 5]]
    coded = Formula.of_columns([name], categorical=True)
    assert build_design(coded, frame)[1].tolist() == [[1, 1], [0, 1]]


def test_the_callers_functions_and_constants_are_fixed_and_pickle():
    import scipy.special as special  # noqa: F401

    knots, shift = [60], 2
    center = lambda x: x - shift  # noqa: E731, F841
    formula = Formula("center(age) + special.expit(t) + ns(age, knots=knots)", NAMES)
    knots.append(70)
    design, matrix = build_design(formula, FRAME)
    assert matrix.shape == (5, 4)
    assert matrix[1].tolist() == [48, 68, 63, 78]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(design)).matrix(FRAME), matrix)


@pytest.mark.parametrize("term", ["w", "log(w)", "I(age * w)", "I(w * w)"])
@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
@pytest.mark.parametrize("rows", [4, 30, 200])
def test_data_is_never_taken_from_the_caller(term, kind, rows):
    frame = pd.DataFrame({"age": np.arange(rows)})
    w = kind(range(1, rows + 1))  # noqa: F841
    with pytest.raises(CfstatsError, match="'w' is not a column"):
        build_design(Formula(term, frame.columns), frame)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y ~ agee", "Did you mean 'age'"),
        ("y ~ log(agee)", "Did you mean 'age'"),
        ("Y ~ age", "Did you mean 'y'"),
        ("y ~ my col", "backticks"),
        ("y ~ age ef", "Join terms"),
        ("y ~ age +", "cannot be read"),
        ("y ~ lgo(age)", "Did you mean 'log'"),
        ("y ~ .", "List the terms"),
        ("y ~ age + age**2", r"I\(age\*\*2\)"),
        ("y ~ log(age)^2", r"I\(log\(age\)\*\*2\)"),
        ("y ~ age*age", r"I\(age\*\*2\)"),
        ("y ~ age - ef", "not there"),
        ("y ~ 2*age", "inside I"),
        ("y ~ age > 60", "inside I"),
        ("y ~ age + (1|sex)", "cluster="),
        ("y ~ offset(log(t))", "offset="),
        ("y ~ strata(sex)", "by="),
        ("y ~ lag(age)", "LongStudy"),
        ("y ~ is.na(age)", "missing"),
        ("y ~ age.fillna(0)", "missing"),
        ("y ~ age + I(y > 0)", "both sides"),
        ("Surv(t, y) ~ log(t)", "both sides"),
        ("Surv(age, t, y, type='interval') ~ 1", "Interval censoring"),
        ("y ~ log(age", "brackets"),
        ("y ~ I(sex = 'F')", "=="),
        ("y ~", "terms after"),
        ("y ~ 0", "no terms"),
        ("y ~ " + "log(" * 51 + "age" + ")" * 51, "50 deep"),
        ("y ~ I(" + "+".join(["age"] * 3000) + ")", "too deep"),
        (None, "in quotes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(text, words):
    with pytest.raises(CfstatsError, match=words):
        build_design(Formula(text, NAMES), FRAME)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(age > 60) & (sex == 'F')", [0, 0, 1, 1]),
        ("age > 60 & sex == 'F'", [0, 0, 1, 1]),
        ("age > 60 and ef < 50", [0, 1, 0, 1]),
        ("age > 75 || !(ef < 50)", [0, 0, 1, 1]),
        ("not smoker", [0, 1, 1, 0]),
        ("~y", [1, 0, 0, 1]),
        ("60 < age <= 70", [0, 1, 1, 0]),
        ("age %in% c(50, 80)", [1, 0, 0, 1]),
        ("sex not in ['M']", [1, 0, 1, 1]),
        ("(age > 60) + (ef < 50)", [1, 2, 1, 2]),
        ("(age > 60) == TRUE", [0, 1, 1, 1]),
        ("ifelse(age > 60, 0.9, 0.1)", [0.1, 0.9, 0.9, 0.9]),
        ("'new' if age > 60 else 'old'", ["old", "new", "new", "new"]),
        ("-t^2 + 1", [0, -3, -8, -15]),
        ("log(2^t, base=2) + pmax(age - 70, 0)", [1, 2, 3, 14]),
        ("age.astype(str) == '50'", [1, 0, 0, 0]),
        ("exp10(t)", [10, 100, 1000, 10000]),
        ("as.numeric(code)", [1, 2, 1, 2]),
        ("age.map(lambda v: 1 if v > 60 and v < 80 else 0)", [0, 1, 1, 0]),
        ("smoker.str.lower() == 'yes'", [1, 0, 0, 1]),
        ("my col", [1, 2, 3, 4]),
        ("0.3", [0.3] * 4),
    ],
)
def test_expressions(text, expected):
    values = pickle.loads(pickle.dumps(Expression(text, NAMES, "rule"))).evaluate(FRAME)
    assert values.tolist() == expected
    assert values.index.equals(FRAME.index)


@pytest.mark.parametrize("text", ["I(x > 1)", "center(x)", "ifelse(x > 1, 'a', 'b')", "g == 'u'"])
def test_missing_stays_missing(text):
    frame = pd.DataFrame({"x": [1, np.nan, 3], "g": ["u", " ", "v"]}, index=[0, 0, 1])
    rule = Expression(text, frame.columns, "rule")
    assert rule.evaluate(frame).isna().tolist() == [False, True, False]
    assert rule.evaluate(frame).dropna().tolist() == rule.evaluate(frame.dropna()).tolist()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("code == 2", "holds values such as '2'"),
        ("age == '50'", "holds values such as 50"),
        ("sex == 'f'", "'F'"),
        ("smoker == 'yes'", "differ only by case"),
        ("code * 2", "text in 4 rows"),
        ("log(age - 66) > 0", "undefined in 2 rows"),
        ("log(age - 66)", "undefined in 2 rows"),
        ("max(age - 60, 0)", "pmax"),
        ("age and y", "not true or false"),
        ("poly(age, 2)", "several columns"),
    ],
)
def test_expressions_that_would_mislead(text, words):
    with pytest.raises(CfstatsError, match=words):
        Expression(text, NAMES, "rule").evaluate(FRAME)


@pytest.mark.parametrize("form", ["{} + a * b", "a:b + {} - 1", "(a + b)**2 + {} - c7 + (a)"])
def test_thousands_of_added_terms_keep_their_order_among_the_others(form):
    def terms(count):
        names = [f"c{j}" for j in range(count)]
        formula = Formula(form.format(" + ".join(names)), [*names, "a", "b"])
        return [":".join(formula.factors[i].text for i in term) for term in formula.terms]

    many, few = terms(6000), terms(9)
    assert len(many) == len(few) + 5991 and [t for t in many if t in few] == few
    assert many.index("c5999") - many.index("c8") == 5991
