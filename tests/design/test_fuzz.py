"""Whatever the text, a formula or a rule gives a result or a CfstatsError."""

import random
import warnings

import numpy as np
import pandas as pd
import pytest

from cfstats.data.frames import missing_rows
from cfstats.data.records import complete_rows
from cfstats.design import Expression, Formula, build_design
from cfstats.design.functions import builtins
from cfstats.errors import CfstatsError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.integers(2, size=30),
        "x": RNG.normal(size=30),
        "k": RNG.integers(1, 4, 30),
        "g": RNG.choice(["a", "b"], 30),
        "h": pd.Categorical(RNG.choice(["lo", "hi"], 30), ["lo", "hi"], ordered=True),
        "u": np.where(np.arange(30) % 4, RNG.random(30), np.nan),
        "id": 2**60 + np.arange(30) % 3,
        "day": pd.date_range("2020", periods=30),
        "a b": RNG.random(30) < 0.5,
    }
)
COLUMNS = [*FRAME.columns[1:-1], "x", "k", "`a b`", "Q('a b')"]
CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    "1e308",
    "1e-320",
    "10**30",
    "9**9**9",
    "007",
    "1_",
    "Inf",
    "TRUE",
    "FALSE",
    "NULL",
    "NA",
    "T",
    "pi",
]
CONSTANTS += [
    "'a'",
    "'hi'",
    "''",
    "b'a'",
    "'\\x'",
    "[]",
    "[1, 2]",
    "c(0, 2, 9)",
    "c('a', 'b')",
    "()",
]
FUNCTIONS = [*sorted(builtins()), "as.numeric", "as.factor", "Surv", "Q", "pd.cut", "pd.qcut"]
FUNCTIONS += ["np.where", "np.log", "contr.sum", "x.isin", "g.map", "x.clip"]
KEYWORDS = [
    "df",
    "knots",
    "degree",
    "levels",
    "labels",
    "na.rm",
    "ref",
    "right",
    "raw",
    "type",
    "base",
    "center",
    "dig.lab",
]
OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "^",
    "**",
    "%%",
    "%/%",
    "%in%",
    "//",
    "%",
    "==",
    "!=",
    "<",
    ">=",
    "&",
    "|",
    ":",
    "@",
    "and",
    "in",
]
SYMBOLS = [*"()[]{},.~=!`'\"#;\\$?\n\t\0", "not", "if", "else", "for", "lambda", "yield", "await"]
SYMBOLS += [":=", "_0_", "_call_", "é", "²", "\u2212", "\ud800", "...", "%", ".x", "x."]


def expression(draw, depth):
    kind = draw.random()
    if not depth or kind < 0.2:
        return draw.choice(COLUMNS if draw.random() < 0.6 else CONSTANTS)
    first, *others = (expression(draw, depth - 1) for _ in range(3))
    if kind < 0.45:
        return f"{first} {draw.choice(OPERATORS)} {others[0]}"
    if kind < 0.55:
        return draw.choice(["({})", "-{}", "!{}", "{}[0]", "{}.mean()", "{{{}}}"]).format(first)
    named = [f"{draw.choice(KEYWORDS)}={draw.choice(CONSTANTS)}"] * (draw.random() < 0.3)
    return f"{draw.choice(FUNCTIONS)}({', '.join([first, *others[: draw.randrange(3)], *named])})"


def terms(draw, depth):
    if not depth or draw.random() < 0.2:
        return draw.choice(["x", "k", "g", "h", "C(k)", "ns(u, 2)", "0", "1", "2", "²"])
    joined = f"{terms(draw, depth - 1)} {draw.choice(['+', '+', '-', '*', '/', ':', '^', '%in%'])} "
    return draw.choice(["{}", "({})"]).format(joined + terms(draw, depth - 1))


def text(draw):
    """A well-formed expression, often with a few words put in or characters taken out."""
    made = draw.choice([expression, expression, terms])(draw, draw.randrange(1, 4))
    for _ in range(draw.choice([0, 0, 1, 3])):
        at, word = draw.randrange(len(made) + 1), draw.choice(SYMBOLS + OPERATORS + CONSTANTS)
        made = made[:at] + draw.choice(["", word, f" {word} "]) + made[at + draw.randrange(3) :]
    return made


def as_formula(words):
    formula = Formula(words, FRAME)
    rows = FRAME[complete_rows(FRAME, formula.columns)]
    for part in formula.response:
        part.evaluate(FRAME)
    design, matrix = build_design(formula, rows)
    assert matrix.shape == (len(design.names), len(rows)) and np.isfinite(matrix).all()
    design.categories(rows)
    assert design.matrix(rows[:5]).shape[0] == len(matrix)


def as_rule(words):
    rule = Expression(words, FRAME)
    missing_rows(FRAME, rule.columns)
    assert rule.evaluate(FRAME).index.equals(FRAME.index)


@pytest.mark.parametrize("seed", range(2))
def test_any_text_gives_a_result_or_a_refusal(seed):
    draw, results = random.Random(seed), 0
    for _ in range(400):
        words = text(draw)
        form = draw.choice(["y ~ {}", "I({})", "{} ~ 1", "y ~ k * {}"]).format(words)
        for read, given in ((as_formula, form), (as_rule, words)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    read(given)
                results += 1
            except CfstatsError:
                continue
            except Exception as error:
                pytest.fail(f"{given!r} raised {error!r}")
    assert results > 40  # so that the texts reach beyond the parser


@pytest.mark.parametrize(
    "words",
    [
        "(k - k) / x",
        "x %in% (k - k)",
        "(x + k)^²",
        "x^" + "9" * 5000,
        "I(x + 9**9**9)",
        "I(x in range(10**12))",
        "bs(x, degree=3000)",
        "C(k, [['a'], ['b'], ['c']])",
        "np.empty((len(x), 0))",
        "I(x + Q('\\x'))",
        "I(x + _0_)",
    ],
    ids=lambda words: words[:30],
)
def test_texts_that_crash_or_never_end_in_plain_python_are_refused(words):
    with pytest.raises(CfstatsError):
        as_formula(words)
