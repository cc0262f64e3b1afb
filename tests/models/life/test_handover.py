"""The equation, the risk table and the file."""

import json
import math
import os
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfstats as cf
from cfstats.design import allowed
from cfstats.design.functions import builtins
from cfstats.results.handover import file

SAMPLE = Path(__file__).parents[2] / "stored" / "model_v1.json"
KNOTS, LIMIT = [45, 60, 70], -0.5
FORMULAS = [
    "rcs(age, 4) * C(stage) + smoker",
    "ns(age, 4) + ns(log(bmi), knots=c(3.2, 3.4)):smoker",
    "bs(age, df=5) + bs(bmi, knots=[27, 27], degree=2)",
    "0 + cr(age, df=4) + cc(bmi, df=3, constraints='center')",
    "poly(age, 3) + poly(bmi, 2, raw=TRUE) + C(stage, Helmert)",
    "center(age) * scale(bmi) + standardize(risk) + relevel(stage, 'II')",
    "cut(age, c(0, 55, 65, Inf)) + C(cut(bmi, quantile(bmi), right=F, include.lowest=T), Sum)",
    "rcs(age, KNOTS) + I(LIMIT^2 * (bmi - mean(bmi))^2) + np.log(bmi) + offset(risk)",
    "I(age > 60 and stage %in% c('I', 'II')) + C(smoker):pmax(bmi - median(bmi), 0)",
    "0 + stage + Q('bmi') + ns(age - 100, 2)",
    "1",
]


def study_of(data, outcome="y", **more):
    return cf.Study(data, f"{outcome} ~ age + bmi", "a ~ age + bmi", **more)


def fit(study, formula, **more):
    return cf.TailoredModel(formula, study, **{"strategy": 1} | more).fit()


def by_hand(text, row):
    """What a reader gets, at each horizon, from the text and a patient's values alone."""
    names = {"exp": math.exp, "log": math.log, "pmax": max, "c": lambda *x: x} | dict(row)
    mean = re.search(r"^\w+ = (.*lp.*)$", text, re.M)[1]
    sums = re.findall(r"^lp = (.*(?:\n   .*)*)", text.replace("^", "**"), re.M)
    return [eval(mean, names | {"lp": eval(f"({lp})", names)}) for lp in sums]


def assert_readable(model, rows):
    text = str(model.equation())
    found = [by_hand(text, row)[0] for row in rows.to_dict("records")]
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-6)


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_equation_and_the_file_give_the_predictions(cohort, formula, tmp_path):
    model = fit(study_of(cohort), formula)
    assert_readable(model, cohort)
    model.save(tmp_path / "model.json")
    loaded = cf.load(tmp_path / "model.json")
    assert loaded.equation() == model.equation()
    found, wanted = (each.get_prediction(cohort[:9]).summary_frame() for each in (loaded, model))
    np.testing.assert_allclose(found, wanted, rtol=1e-12)


def test_the_equation_of_terms_that_a_file_cannot_hold(cohort):
    terms = "pd.qcut(age, 3) + pd.cut(bmi, [0, 25, 30, 50], right=False) + I(risk - risk.mean())"
    assert_readable(fit(study_of(cohort), terms), cohort)
    for term in ("I(ns(age, 3)[:, 0])", "age.rank()", "age.map(lambda v: v**2)"):
        with pytest.raises(cf.CfstatsError, match="a column first"):
            fit(study_of(cohort), term).equation()


def test_the_equation_holds_beyond_a_natural_spline_and_names_what_a_reader_needs(cohort):
    model = fit(study_of(cohort), "rcs(age, KNOTS) + ns(bmi, 3) + relevel(stage, 'II')")
    assert_readable(model, pd.DataFrame({"age": [25, 100], "bmi": [42, 10], "stage": "I"}))
    for words in ("knots of age are 45, 60 and 70", "'II' (the reference)", "under a = 1"):
        assert words in repr(model.equation())


def test_the_equation_of_a_rate_an_effect_and_horizons(messy):
    def study(outcome, **more):
        return cf.Study(messy, f"{outcome} ~ x + z", "a ~ x + z", **more)

    rates = study("count", family="poisson", offset="log(years)")
    assert_readable(fit(rates, "x + g"), messy)
    assert_readable(fit(study("y"), "x + g", versus=0), messy)
    assert_readable(cf.MarginalStructuralModel("a * x", study("y")).fit(), messy)
    model, row = fit(study("Surv(time, event)", horizon=[1, 2]), "rcs(x, 3)"), messy[:1]
    wanted = [model.predict(row, horizon=h).item() for h in (1, 2)]
    assert by_hand(model.equation(), row.iloc[0]) == pytest.approx(wanted)
    assert by_hand(model.equation(horizon=2), row.iloc[0]) == pytest.approx(wanted[1:])


def test_each_cell_of_a_risk_table_is_its_own_prediction(cohort, messy):
    model = fit(study_of(cohort), "age + stage + bmi")
    table = model.risk_table(age=[50, 60, 70], bmi=25, stage=["I", "III"], digits=4)
    assert isinstance(table, cf.Table) and "bmi = 25" in str(table)
    for age, *cells in table.to_frame().to_numpy():
        rows = pd.DataFrame({"age": int(age), "bmi": 25, "stage": ["I", "III"]})
        wanted = model.get_prediction(rows).summary_frame().to_numpy()
        assert cells == [f"{x:.4f} ({low:.4f} to {high:.4f})" for x, _, low, high in wanted]
    study = cf.Study(messy.assign(alpha=messy.z), "Surv(time, event) ~ x", "a ~ x", horizon=[1, 2])
    timed = fit(study, "x + alpha")
    cells = timed.risk_table({"alpha": [0, 1]}, x=[0, 1], percent=True, digits=1).to_frame()
    risk = timed.predict(pd.DataFrame({"alpha": [1], "x": [0]}), horizon=2).item()
    assert cells.shape == (4, 4) and cells.iloc[2, 3].startswith(f"{100 * risk:.1f} (")
    assert len(fit(study, "1").risk_table().rows) == 1


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("needs a value for 'stage'", {"age": 50}),
        ("Did you mean 'age'", {"agee": 50, "stage": "I"}),
        ("not seen", {"age": 50, "stage": "IV"}),
        ("none missing", {"age": [], "stage": "I"}),
        ("none missing", {"age": [None], "stage": "I"}),
        ("combinations", {"age": range(10**12), "stage": "I"}),
    ],
)
def test_a_risk_table_refuses(cohort, words, values):
    with pytest.raises(cf.CfstatsError, match=words):
        fit(study_of(cohort), "age + stage").risk_table(**values)


def test_a_far_value_is_named(cohort, tmp_path):
    model = fit(study_of(cohort), "ns(age, 3) + bmi")
    model.save(tmp_path / "model.json")
    for each in (model, cf.load(tmp_path / "model.json")):
        with pytest.warns(cf.CfstatsWarning, match=r"'age' .* 35 to 93, in 1 row: it reaches 999"):
            each.predict(pd.DataFrame({"age": [999, 60], "bmi": 25}))
        with pytest.warns(cf.CfstatsWarning, match="'bmi' is far"):
            each.get_prediction(pd.DataFrame({"age": [60], "bmi": 0.25}))
        with warnings.catch_warnings(action="error"):
            each.predict(pd.DataFrame({"age": [30, 100, None], "bmi": 25}))


def test_a_far_value_is_named_in_another_study_but_not_in_a_fold(cohort):
    extreme = study_of(cohort.assign(bmi=cohort.bmi.mask(cohort.index == 0, 60)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        cf.cross_validate("~ bmi", extreme, strategy=1, estimator="dr")
    assert not any("far outside" in str(warning.message) for warning in caught)
    model = fit(study_of(cohort[300:]), "bmi")
    with pytest.warns(cf.CfstatsWarning, match="'bmi' is far"):
        cf.Performance(model, study_of(extreme.data[:300]), strategy=1)


def test_a_fresh_process_predicts_the_same(messy, tmp_path):
    study = cf.Study(messy, "Surv(time, event) ~ x + z", "a ~ x + z", horizon=[0.5, 1, 2])
    model = fit(study, "rcs(x, 4) + ns(z, 3) + g * I(x > LIMIT)", estimator="dr")
    model.save(tmp_path / "model.json")
    messy.to_csv(tmp_path / "rows.csv")
    script = (
        "import cfstats as cf, numpy as np, pandas as pd; LIMIT = 9; rcs = None\n"
        "m, d = cf.load('model.json'), pd.read_csv('rows.csv')\n"
        "np.save('found', [m.get_prediction(d, horizon=h).summary_frame() for h in (0.5, 1, 2)])"
    )
    path = os.pathsep.join([str(Path(cf.__file__).parents[1]), *sys.path])
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    wanted = [model.get_prediction(horizon=h).summary_frame() for h in (0.5, 1, 2)]
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), wanted, rtol=0, atol=1e-10)


def test_version_1_opens_and_predicts_what_it_did(stored):
    """Never change these files. They stand for the models that clinics hold."""
    model = cf.load(SAMPLE)
    for horizon, rows in stored("model_v1").groupby("horizon"):
        found = model.get_prediction(rows, horizon=horizon).summary_frame()
        np.testing.assert_allclose(found, rows[found.columns], rtol=0, atol=1e-10)


def test_the_file_holds_no_row(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    for n in (300, 3000):
        data = pd.DataFrame(rng.normal(50, 5, (n, 2)), columns=["age", "bmi"])
        data = data.assign(a=rng.integers(2, size=n), y=rng.normal(size=n))
        fit(study_of(data), "poly(age, 2) + rcs(bmi, 4) + scale(bmi):age").save(tmp_path / "m.json")
        text = (tmp_path / "m.json").read_text()
        numbers = np.array(re.findall(r"-?\d+\.\d+", text), dtype=float)
        assert not np.isin(numbers, data[["age", "bmi", "y"]]).any()
        sizes.append(len(text))
    assert abs(sizes[1] - sizes[0]) < 100 and sizes[1] < 6000


def test_performance_scores_a_loaded_model_as_the_fitted_one(cohort, tmp_path):
    train, test = study_of(cohort).split(0.5, seed=1)
    model = fit(train, "age + stage")
    model.save(tmp_path / "model.json")
    loaded = cf.load(tmp_path / "model.json")
    one, two = (cf.Performance(m, test, strategy=1).fit().summary_frame() for m in (model, loaded))
    assert one.equals(two) and "stage[T.II]" in repr(pickle.loads(pickle.dumps(loaded)))
    with pytest.raises(cf.CfstatsError, match="holds no rows"):
        loaded.predict()


def test_a_pooled_model_is_handed_over_if_its_terms_are_alike(cohort, tmp_path):
    rng = np.random.default_rng(0)
    studies = [study_of(cohort.assign(age=cohort.age + rng.normal(size=600))) for _ in range(3)]
    pooled = cf.pool([fit(study, "rcs(age, KNOTS) + stage") for study in studies])
    assert_readable(pooled, cohort)
    pooled.save(tmp_path / "model.json")
    found, wanted = (m.get_prediction(cohort) for m in (cf.load(tmp_path / "model.json"), pooled))
    np.testing.assert_allclose(found.se_mean, wanted.se_mean, rtol=1e-10)
    with pytest.warns(cf.CfstatsWarning, match="different knots"):
        unlike = cf.pool([fit(study, "rcs(age, 3)") for study in studies])
    assert len(unlike.risk_table(age=[50, 60]).rows) == 2
    with pytest.raises(cf.CfstatsError, match="no one equation"):
        unlike.save(tmp_path / "model.json")


def half(x):
    return x / 2


def test_every_allowed_function_exists():
    assert set(builtins()) >= allowed.CALLED | allowed.VALUES
    assert all(isinstance(getattr(np, name), np.ufunc) for name in allowed.UFUNCS)


@pytest.mark.parametrize(
    "term",
    ["half(age)", "I(math.pi * age)", "I(age - age.mean())", "pd.qcut(age, 3)", "I(age in MANY)"],
)
def test_a_refused_save_keeps_the_earlier_file(cohort, term, tmp_path):
    MANY = list(range(-600, 60))  # noqa: F841
    (path := tmp_path / "model.json").write_text("earlier")
    model = cf.TailoredModel(term, study_of(cohort), strategy=1).fit()
    with pytest.raises(cf.CfstatsError, match="a column"):
        model.save(path)
    assert path.read_text() == "earlier"


def test_a_full_disk_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        cf.load(SAMPLE).save(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(cf.CfstatsError, match=r"with \.json"):
        cf.load(SAMPLE).save(tmp_path / "model.docx")


def resealed(content, path):
    """A file that was edited, and given a checksum to match."""
    path.write_text(json.dumps(content | {"sha256": file.checksum(content)}))
    return path


@pytest.mark.parametrize(
    ("expression", "constants"),
    [
        ("half(x)", {}),  # of the caller's
        ("I(x + LIMIT)", {}),
        ("I(x + len(x))", {}),
        ("x.to_csv('written.csv')", {}),
        ("np.save('written', x)", {}),
        ("np.save('written', x)", {"np": 1}),
        ("np.log(x, out=x)", {}),
        ("np.log.reduce(x)", {}),
        ("pd.Series(x)", {}),
        ("I(x.__class__)", {}),
        ("I(x + __import__('math').pi)", {}),
        ("I(x + __builtins__)", {"__builtins__": 1}),
        ("I((lambda v: v)(x))", {}),
        ("I([v for v in x])", {}),
        ("I(x[0])", {}),
        ("I(x @ x)", {}),
        ("C(x, log)", {}),
        ("log(*[x])", {}),
        ("log(x)", {"log": 1}),
        ("rcs(x, _state=1)", {}),
    ],
)
def test_loading_refuses_whatever_is_not_listed(expression, constants, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = json.loads(SAMPLE.read_text())
    change = {"expression": expression, "columns": ["x"], "constants": constants}
    for place in ("exposure", "factor"):
        factors = [change | {"learnt": {}, "levels": None, "width": None}]
        design = content["design"] | {"factors": content["design"]["factors"] + factors}
        edited = content | ({"exposure": change} if place == "exposure" else {"design": design})
        with pytest.raises(cf.CfstatsError, match=r"was not loaded.*cannot hold"):
            cf.load(resealed(edited, tmp_path / "edited.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["edited.json"]


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("not JSON", lambda text: b""),
        ("not JSON", lambda text: b"age,sex\n1,2"),
        ("not JSON", lambda text: b"[" * 100_000),
        ("a pickle", lambda text: pickle.dumps({})),
        ("not a model that cfstats saved", lambda text: b'{"version": 1}'),
        ("not a model that cfstats saved", lambda text: b"[1]"),
        ("at most 16 MB", lambda text: text + b" " * file.MOST_BYTES),
        ("damaged.*not whole", lambda text: text[:-200]),
        ("damaged.*checksum", lambda text: text.replace(b'"nobs": ', b'"nobs": 1')),
        ("newer cfstats", lambda text: text.replace(b'"version": 1', b'"version": 2')),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(words, change, tmp_path):
    (path := tmp_path / "bad.json").write_bytes(change(SAMPLE.read_bytes()))
    with pytest.raises(cf.CfstatsError, match=f"bad.json.*{words}"):
        cf.load(path)


def test_line_ends_and_spacing_do_not_matter(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=4).replace("\n", "\r\n")
    (tmp_path / "model.json").write_bytes(text.encode("utf-8-sig"))
    assert cf.load(tmp_path / "model.json").equation() == cf.load(SAMPLE).equation()


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_any_misplaced_value_predicts_or_is_refused(stored, tmp_path_factory, data):
    content = owner = json.loads(SAMPLE.read_text())
    key = data.draw(st.sampled_from(["design", "design", "design", *content]))
    while isinstance(owner[key], dict | list) and owner[key] and data.draw(st.integers(0, 5)):
        owner = owner[key]
        key = data.draw(
            st.sampled_from(list(owner if isinstance(owner, dict) else range(len(owner))))
        )
    owner[key] = data.draw(st.sampled_from([None, -1, 2, 10**400, 0.5, "x", [], [[1]], {}, True]))
    try:
        model = cf.load(resealed(content, tmp_path_factory.getbasetemp() / "edited.json"))
        assert len(model.get_prediction(stored("model_v1"), horizon=1).summary_frame()) == 12
        assert model.summary().rows
    except cf.CfstatsError:
        pass
