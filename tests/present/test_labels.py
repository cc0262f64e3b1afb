"""Labels reach every sentence, and nothing else is reworded. All data are simulated."""

import pickle
import re
import warnings
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import cfstats as cf
from cfstats import marks
from cfstats.design import Formula
from cfstats.present.prose import Prose, for_paper
from cfstats.present.report import Vocabulary
from cfstats.tables.names import time_unit

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
LABELS = {
    "c_y": "Death",
    "c_a": ("Statin", {0: "Placebo", 1: "Atorvastatin"}),
    "c_x": "Age, years",
    "c_z": "BMI",
    "c_g": ("Stage", {"c_1": "I", "c_2": "II", "c_3": "III"}),
    "c_s": "Trial participation",
    "c_t": "Follow-up, days",
    "c_p": "Clinical score",
    "c_w": "Survey weight",
    "c_k": "Hospital",
}
X = "rcs(c_x, 3) + C(c_g) + c_z + I(c_z**2)"
CODE = re.compile(r"c_\w|rcs\(|\b[CI]\(|\[\d\]|\[T\.|[\ufdd0-\ufdd2]|\brows?\b(?! is|,)")


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(5), 600
    x = random.normal(60, 8, n)
    return pd.DataFrame(
        {
            "c_x": x,
            "c_z": random.normal(size=n),
            "c_g": random.choice(["c_1", "c_2", "c_3"], n),
            "c_a": random.binomial(1, 1 / (1 + np.exp((60 - x) / 15))),
            "c_y": random.binomial(1, 1 / (1 + np.exp((65 - x) / 10))),
            "c_s": random.binomial(1, 0.4, n),
            "c_t": random.exponential(40, n),
            "c_p": 1 / (1 + np.exp((66 - x) / 11)),
            "c_w": random.uniform(1, 2, n),
            "c_k": np.arange(n) % 6,
        }
    )


def study(data, y="c_y", labels=LABELS, **options):
    return cf.Study(data, f"{y} ~ {X}", f"c_a ~ {X}", labels=labels, **options)


def effect(own, **options):
    return cf.TreatmentEffect(own, **{"estimator": "dr"} | options).fit()


def tailored(own, **options):
    return cf.TailoredModel(f"~ {X} + log(c_w)", own, strategy=1, **options).fit()


def timed(make, data):
    return make(data, "Surv(c_t, c_y)", horizon=30)


RESULTS = {
    "subgroups": lambda s, d: effect(s(d), by="c_g", measure=["mean", "ratio"]),
    "rule": lambda s, d: effect(s(d), strategy=cf.Strategy("c_x > 60"), versus=0),
    "gaps": lambda s, d: effect(s(d.assign(c_z=d.c_z.mask(d.index < 30)), trim=(0.3, 0.7))),
    "design": lambda s, d: effect(s(d, weights="c_w", cluster="c_k")),
    "no overlap": lambda s, d: effect(s(d.assign(c_a=d.c_a * (d.c_g != "c_3"))), target="treated"),
    "hazards": lambda s, d: effect(timed(s, d), measure="hazard_ratio", estimator="ipw"),
    "curve": lambda s, d: effect(timed(s, d)).risk_curve([10, 20]),
    "performance": lambda s, d: cf.Performance("c_p", s(d), estimator="dr").fit(),
    "tailored": lambda s, d: tailored(s(d)),
    "learner": lambda s, d: tailored(s(d), learner=LinearRegression()),
    "structural": lambda s, d: cf.MarginalStructuralModel("~ c_a * C(c_g)", s(d)).fit(),
    "matching": lambda s, d: cf.Matching(s(d), exact="c_g", caliper=0.05).fit(),
    "double": lambda s, d: cf.DoubleML(s(d)).fit(),
    "sensitivity": lambda s, d: effect(s(d)).sensitivity({1: [0, 0.5]}),
    "benchmark": lambda s, d: effect(s(d, trial="c_s ~ c_x")).benchmark(margin=0.1),
    "pooled": lambda s, d: cf.pool([tailored(s(d.assign(c_z=d.c_z + k * d.c_p))) for k in (0, 1)]),
}


def printed(results, **options):
    table = results.summary(**options)
    cells = [cell for row in table.rows for cell in row.cells]
    texts = [table.title, *table.preamble, *table.columns, *cells, *table.notes]
    return " ".join([*texts, results.methods(**options)])


@pytest.mark.parametrize("name", RESULTS)
def test_no_column_or_code_is_left(data, name):
    results = RESULTS[name](study, data)
    text = printed(results)
    assert not CODE.findall(text), [
        text[m.start() - 60 : m.end() + 30] for m in CODE.finditer(text)
    ]
    assert "death" in text and "age" in text
    notes = results.summary().notes
    assert len(set(notes)) == len(notes)
    if name in ("subgroups", "hazards", "tailored", "matching"):
        bare = RESULTS[name](lambda *a, **k: study(*a, labels=None, **k), data)
        assert "c_y" in printed(bare) and printed(bare, labels=LABELS) == text
        results.remove_data()
        assert printed(pickle.loads(pickle.dumps(results))) == text


def test_long_data():
    labels = {"period": "Month", "treated": "Statin", "event": {1: "Stroke"}, "marker": "LDL"}
    own = cf.LongStudy(
        cf.datasets.sustained(),
        "Event(event) ~ marker",
        "treated ~ marker + lag(treated)",
        unit="id",
        time="period",
        cause=1,
        horizon=2,
        labels=labels,
    )
    text = printed(effect(own, estimator="ipw"))
    assert "risk of stroke by 2 months" in text and "LDL and statin (previous period)" in text
    assert not re.search(r"marker|treated|lag\(|event = 1", text)


def test_a_risk_table_and_a_saved_model(data, tmp_path):
    model = cf.TailoredModel("~ c_x + c_z", timed(study, data), strategy=1, penalty="firth").fit()
    table = model.risk_table(c_x=60, c_z=[0, 1], labels={"c_z": "Body mass"})
    assert table.title == "Risk of death under atorvastatin" and table.columns[0] == "Body mass"
    assert table.preamble[0].endswith("600 people. With age = 60 years. Horizon: 30 days.")
    model.save(tmp_path / "model.json")
    for text in (tmp_path / "model.json").read_text("utf-8"), model.equation():
        assert "under c_a = 1" in text and "fdd0" not in ascii(text)


def test_columns_named_as_words_leave_the_prose_alone(data):
    names = {"c_y": "risk", "c_a": "a", "c_x": "time", "c_z": "the"}
    texts = []
    for own in (dict(zip(names, names, strict=True)), names):
        y, a, x, z = own.values()
        labels = {own[key]: LABELS[key] for key in names}
        made = cf.Study(data.rename(columns=own), f"{y} ~ {x} + {z}", f"{a} ~ {x}", labels=labels)
        texts.append(printed(effect(made)))
    assert texts[0] == texts[1]


def test_the_paragraph(data):
    results = effect(study(data).replace(treatment=f"c_a ~ {X} + c_w"))
    text = results.methods(references=False, labels={"c_z": "Body mass"})
    listed = "age (restricted cubic spline with 3 knots), stage and body mass (quadratic)"
    assert f"The covariates were {listed}." in text and text.count("stage") == 1
    assert "regression of statin on the covariates plus survey weight." in text
    assert f"We analysed 600 people. There were {data.c_y.sum()} events." in text
    assert text.endswith(f"version {metadata.version('cfstats')}.")
    whole = [results.methods(references=False), "", "References", *results.references()]
    assert results.methods() == "\n".join(whole) and len(whole) > 4
    treated = data[data.c_a == 1]
    arm = f"Atorvastatin: {len(treated)} patients; {treated.c_y.sum()} events."
    assert arm in " ".join(results.summary(labels={"rows": "Patients"}).notes)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("rcs(x, [40, 50, 70])", "age (restricted cubic spline with knots at 40, 50 and 70)"),
        ("ns(log(x), 4)", "age (log-transformed, natural cubic spline with 4 degrees of freedom)"),
        ("poly(x, 3) + C(g, Treatment('b'))", "age (cubic) and Glasgow score"),
        ("x + I(x^3)", "age and age (cubed)"),
        ("I(x >= 65) + I(x / 10) + I(g == 'b')", "age ≥ 65 years, age (per 10 years) and mild"),
        ("I(x > 60 & `b p` < 90)", "age > 60 and b p < 90"),
        (
            "x * (g + z)",
            "age, Glasgow score and z, and the interactions of age with Glasgow score and z",
        ),
        ("(x + g + `b p`)^2", "age, Glasgow score and b p, and all their two-way interactions"),
        ("`x (2)` + np.tanh(x)", "x (2) and tanh(age)"),
    ],
)
def test_terms_in_words(formula, words):
    labels = {"x": "Age, years", "g": ("Glasgow score", {"b": "Mild"})}
    said = Formula(formula, ["x", "g", "b p", "x (2)", "z"]).said()
    assert Prose(Vocabulary(labels=labels)).tell(f"on {said}") == f"on {words}"
    assert marks.unmarked(said) == formula


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab(),[]:=. '`\"\\{}", min_size=1), st.text("Z9 {}\\%.", min_size=1))
def test_any_column_name_and_label_stay_text(name, label):
    said = f"of {marks.variable(name)} on {marks.terms([[name]], name)}"
    assert marks.unmarked(said) == f"of {name} on {name}"
    assert Prose(Vocabulary()).tell(said) == f"of {name} on {name}"
    assert Prose(Vocabulary(labels={name: f"x{label}"})).tell(said) == f"of x{label} on x{label}"


@pytest.mark.parametrize(
    ("label", "unit"),
    [
        ("Time to 30-day readmission (hours)", "hour"),
        ("Years since surgery", "year"),
        ("Months to second relapse", "month"),
        ("Follow-up, in 6-month periods", ""),
        ("Time, hundreds of days", ""),
        ("Follow-up", ""),
    ],
)
def test_the_unit_of_time(label, unit):
    assert time_unit(label) == unit


def test_a_rescaled_time_does_not_take_its_columns_unit(data):
    results = effect(study(data, "Surv(c_t / 7, c_y)", horizon=4), estimator="ipw")
    assert "days" not in printed(results)
    assert "by 4 weeks" in printed(results, labels={"c_t / 7": "weeks"})


def test_near_misses_are_warned_of(data):
    frame = data.rename(columns={"c_x": "age", "c_z": "sbp"}).replace({"c_1": "never"})

    def make(labels):
        return cf.Study(frame, "c_y ~ age + sbp + c_g", "c_a ~ age", labels=labels)

    for labels, meant in [
        ({"aeg": "Age"}, "'age'"),
        ({"SBP": "Pressure"}, "'sbp'"),
        ({"c_g": {"Never": "None"}}, "'never'"),
    ]:
        with pytest.warns(cf.CfstatsWarning, match=f"Did you mean {meant}"):
            make(labels)
    with warnings.catch_warnings(action="error"):
        make({"dbp": "A", "age2": "B", "dr": "C", 1: "D", "c_g": {"c_4": "IV"}, "c_a": {2: "E"}})


def test_notes_for_a_paper(data):
    with pytest.warns(cf.CfstatsWarning, match="c_g = 'c_3'"):
        own = cf.Study(data.assign(c_a=data.c_a * (data.c_g != "c_3")), "c_y ~ c_x", "c_a ~ c_g")
        results = effect(own, estimator="om")
    tables = {
        n: results.summary(notes=n, labels=LABELS) for n in (True, False, "journal", "warnings")
    }
    assert len({table.rows for table in tables.values()}) == 1 and not tables[False].notes
    (warning,) = tables["warnings"].notes
    assert "with stage = III have no chance of atorvastatin" in warning
    assert "Leave those" in " ".join(tables[True].notes) and "Leave those" not in warning
    assert warning.removeprefix("Warning: ") in tables["journal"].notes
    assert tables["journal"].notes[-1] == "CI, confidence interval."
    assert "Assumptions" not in str(tables["journal"])
    label = marks.variable("Use x=1. See f()")
    assert for_paper(f"It is {label}. Use trim=. It holds.", False) == f"It is {label}. It holds."


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: cf.TreatmentEffect(s, measure="nnt"), "number needed to treat, which cfstats"),
        (lambda s: cf.TreatmentEffect(s, measure="rmtl"), "does not have"),
        (lambda s: cf.TreatmentEffect(s, estimator="iv"), "instrumental variables"),
        (lambda s: cf.TreatmentEffect(s, mediator="c_z"), "does not have mediation"),
        (lambda s: cf.TreatmentEffect(s, measure="sd_difference"), "not offered"),
        (lambda s: cf.Performance("c_p", s, metric="nri"), "does not have"),
        (lambda s: tailored(s, penalty="elastic_net"), "the elastic net"),
        (lambda s: tailored(s, link="probit"), "does not have"),
        (lambda s: cf.TreatmentEffect(s, measure="diference"), "Did you mean 'difference'?"),
        (lambda s: cf.TreatmentEffect(s, measure="risk_raito"), "Did you mean 'risk_ratio'?"),
        (lambda s: cf.TreatmentEffect(s, estimator="TMLE"), "Did you mean 'tmle'?"),
        (lambda s: cf.Performance("c_p", s, metric="sens"), "Did you mean 'sensitivity'?"),
    ],
)
def test_what_we_lack_is_told_from_a_typo(data, call, words):
    with pytest.raises(cf.CfstatsError, match=re.escape(words)) as refusal:
        call(cf.Study(data, "c_y ~ c_x", "c_a ~ c_x"))
    assert ("Did you mean" in str(refusal.value)) == ("Did you mean" in words)


def test_a_matching_counts_only_the_matched(data):
    results = cf.Matching(study(data), caliper=0.02).fit()
    matched = results.matched_data()
    assert (
        len(matched) < len(data) and f"There were {matched.c_y.sum()} events" in results.methods()
    )
    controls = matched[matched.c_a == 0]
    counts = f"Placebo: {len(controls)} people; {controls.c_y.sum()} events."
    assert counts in " ".join(results.summary().notes)
