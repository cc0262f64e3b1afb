"""The functions of a history, the forms that long data take, and those that are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cfstats as cf
from cfstats import CfstatsError, CfstatsWarning

DATA = cf.datasets.sustained(800, 4, 7)
BY = DATA.groupby("id")
PREVIOUS = BY["treated"].shift(fill_value=0)


def figures(study, **asked):
    asked = {"measure": "mean", "estimator": ["om", "ipw", "dr", "tmle"]} | asked
    return cf.TreatmentEffect(study, **asked).fit().summary_frame()[["estimate", "se"]].to_numpy()


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ("lag(marker)", BY["marker"].shift().fillna(BY["marker"].transform("first"))),
        ("lag(marker, k=2, fill=0)", BY["marker"].shift(2, fill_value=0)),
        ("lag(treated, 2)", BY["treated"].shift(2, fill_value=0)),
        ("cumulative(lag(treated))", PREVIOUS.groupby(DATA["id"]).cumsum()),
        ("lag(cumulative(treated))", PREVIOUS.groupby(DATA["id"]).cumsum()),
        ("cumulative(marker > 0)", (DATA["marker"] > 0).groupby(DATA["id"]).cumsum()),
        ("I(marker - baseline(marker))", DATA["marker"] - BY["marker"].transform("first")),
        ("I(marker * followup()^2)", DATA["marker"] * DATA["period"] ** 2),
    ],
)
def test_a_function_gives_the_column_that_pandas_does(make_long, call, values):
    data = DATA.assign(made=values).sample(frac=1, random_state=0)
    found, expected = (
        figures(
            make_long(data, treatment=f"treated ~ marker + {term}", augment=False), estimator="ipw"
        )
        for term in (call, "made")
    )
    assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "same"),
    [
        ("cumulative(treated)", "I(treated + cumulative(lag(treated)))"),
        ("baseline(treated)", "I(ifelse(period == 0, treated, first))"),
    ],
)
def test_only_the_current_treatment_is_set_inside_a_function(make_long, call, same):
    data = DATA.assign(first=BY["treated"].transform("first"))
    found, expected = (
        figures(make_long(data, outcome=f"Event(event) ~ marker + period + {term}"), estimator="om")
        for term in (call, same)
    )
    assert_allclose(found, expected, rtol=1e-8)


def test_time_zero_is_the_first_eligible_row_and_earlier_rows_are_its_past(make_long):
    data = DATA.assign(before=BY["marker"].shift(), had=PREVIOUS, at=DATA["period"] == 1)
    formulas = {"treatment": "treated ~ lag(treated) + lag(marker)", "horizon": 3}
    study = make_long(data, eligible="at", **formulas)
    later = data.query("period > 0")
    plain = make_long(later, treatment="treated ~ lag(treated) + had + before", horizon=3)
    assert study.nobs == later["id"].nunique() < 800
    assert f"{800 - study.nobs} never eligible" in str(cf.TreatmentEffect(study).fit().summary())
    assert_allclose(figures(study, estimator="om"), figures(plain, estimator="om"), rtol=1e-9)
    assert (study.weights()[data["period"] == 0] == 0).all()


FORMS = {
    "shuffled": lambda d: d.sample(frac=1, random_state=1),
    "one index label": lambda d: d.set_axis([0] * len(d)),
    "years": lambda d: d.assign(period=d["period"] + 2001.0),
    "text ids": lambda d: d.assign(id=d["id"].map("p{}".format)),
    "yes and no": lambda d: d.assign(treated=d["treated"].map({0: "No", 1: "Yes"})),
    "booleans": lambda d: d.assign(treated=d["treated"] == 1),
    "nullable": lambda d: d.convert_dtypes(),
    "categories": lambda d: d.astype(
        {"treated": "category", "event": "category", "id": "category"}
    ),
    "polars": lambda d: pytest.importorskip("polars").from_pandas(d),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_any_form_give_the_same_numbers(make_long, form):
    formulas = {
        "outcome": "Event(event) ~ treated + cumulative(treated) + marker",
        "treatment": "treated ~ lag(treated) + marker",
    }
    asked = {"strategy": [0, 1, cf.Strategy(1, grace=1), "natural"]}
    found, expected = (
        figures(make_long(d, **formulas), **asked) for d in (FORMS[form](DATA), DATA)
    )
    assert_allclose(found, expected, rtol=1e-7)


def test_labels_in_words_serve_for_the_treatment_and_the_event(make_long):
    data = DATA.assign(
        treated=DATA["treated"].map({0: "usual", 1: "statin"}),
        event=DATA["event"].map({0: "censored", 1: "stroke", 2: "death"}),
    )
    words = [cf.Strategy("statin", grace=1), cf.Strategy("marker > 0 | lag(treated) == 'statin'")]
    numbers = [cf.Strategy(1, grace=1), cf.Strategy("marker > 0 | lag(treated) == 1")]
    found = figures(make_long(data, treated="statin", cause="stroke"), strategy=words)
    assert_allclose(found, figures(make_long(DATA), strategy=numbers), rtol=1e-7)


def changed(column, value, person=2, period=1):
    data = DATA.assign(w=1.0, site=DATA["id"] % 20, s=DATA["id"] % 2).astype({column: float})
    data.loc[(data["id"] == person) & (data["period"] == period), column] = value
    return data


@pytest.mark.parametrize(
    ("data", "changes", "words"),
    [
        (
            changed("period", 0),
            {},
            r"repeats a period for 1 person \(id 2 in period 0\).*person_periods",
        ),
        (DATA.query("not (id == 2 and period == 1)"), {}, r"skips.*id 2 in period 2.*carries"),
        (changed("period", 1.5), {}, r"not a whole number.*id 2 in period 1.5"),
        (DATA.assign(period=pd.to_datetime(DATA["period"], unit="D")), {}, "dates.*person_periods"),
        (changed("period", np.nan), {}, "time='period' is missing in 1 row"),
        (changed("id", np.nan), {}, "unit='id' is missing in 1 row"),
        (changed("event", 2), {}, r"Rows follow the event.*id 2 in period 1.*Drop"),
        (DATA.assign(event=BY["event"].transform("max")), {}, "final status"),
        (changed("event", np.nan), {}, r"Rows follow a missing.*id 2 in period 1"),
        (changed("marker", np.nan), {}, r"'marker' is missing.*id 2 in period 1.*ffill"),
        (changed("treated", np.nan), {}, r"'treated' is missing.*id 2 in period 1"),
        (changed("w", 2), {"weights": "w"}, r"'w' describes a whole person.*id 2 in period 1"),
        (changed("site", 7), {"cluster": "site"}, "'site' describes a whole person"),
        (changed("s", 1), {"trial": "s ~ age"}, "'s' describes a whole person.*different ids"),
        (DATA, {"outcome": "I(event == 1) ~ age"}, r"only in a person's last row.*Event\("),
        (DATA, {"outcome": "event ~ age"}, r"only in a person's last row.*Event\(event\)"),
        (DATA, {"outcome": "Surv(period, event) ~ age"}, r"Event\(status\).*person_periods"),
        (DATA, {"outcome": "Event(period, event) ~ age"}, "only the status"),
        (DATA, {"outcome": "Event(event) ~ cumulative(event)"}, r"uses the outcome.*lag\(\)"),
        (DATA, {"outcome": "marker ~ lag(marker)", "treatment": "treated ~ age"}, "fill=0"),
        (DATA, {"treatment": "treated ~ cumulative(treated)"}, r"uses the treatment.*lag\(\)"),
        (DATA, {"treatment": "treated ~ baseline(treated)"}, "uses the treatment"),
        (DATA, {"treatment": "treated ~ lag(marker, 0)"}, "at least 1"),
        (DATA, {"treatment": "treated ~ lag(marker, n=2)"}, r"Write lag\(x, k=1"),
        (DATA, {"treatment": "treated ~ lag(markr)"}, "Did you mean 'marker'"),
        (DATA, {"treatment": "I(treated > 0) ~ age"}, "column of its own"),
        (DATA, {"eligible": "treated == 0"}, "eligible= uses the treatment"),
        (DATA, {"eligible": "followup() == 0"}, "decides time zero"),
        (DATA, {"eligible": "age"}, "true or false"),
        (DATA, {"eligible": "age > 200"}, "No row meets"),
        (DATA, {"starts": "every", "observed": "~ baseline(marker)"}, "many time zeros"),
        (DATA, {"horizon": 5}, "beyond the data.*last that works is 4"),
        (DATA, {"horizon": 2.5}, "count of periods"),
        (DATA, {"cause": None}, r"no cause= is given.*Event\(event == <code>\)"),
        (DATA, {"max_weight": 0.5}, "above 1"),
    ],
)
def test_a_malformed_study_is_refused_by_name(make_long, data, changes, words):
    with pytest.raises(CfstatsError, match=words):
        make_long(data, **changes)


def test_a_gap_past_the_horizon_does_not_matter(make_long):
    found = figures(make_long(changed("marker", np.nan, period=3), horizon=3))
    assert_allclose(found, figures(make_long(DATA.query("period < 3"), horizon=3)), rtol=1e-9)


def test_those_who_start_too_late_are_left_out_with_a_warning(make_long):
    late = DATA.assign(period=DATA["period"] + (DATA["id"] >= 600)).query("period < 4")
    with pytest.warns(CfstatsWarning, match="200 starting too late.*own time zero"):
        study = make_long(late)
    assert_allclose(figures(study), figures(make_long(DATA.query("id < 600"))), rtol=1e-9)
    assert study.accounting().to_frame()["Total"].tolist()[:4] == ["800", "200", "200", "600"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: cf.Matching(s), "Matching cannot use a LongStudy"),
        (lambda s: cf.DoubleML(s), "DoubleML cannot use a LongStudy"),
        (lambda s: cf.CausalForest(s), "CausalForest cannot use a LongStudy"),
        (lambda s: s.replace(learners="forest"), "no argument 'learners'"),
        (lambda s: cf.TreatmentEffect(s, measure="hazard_ratio"), "MarginalStructuralModel"),
        (lambda s: cf.TreatmentEffect(s, target="treated"), "eligible="),
        (lambda s: cf.TreatmentEffect(s).fit().sensitivity(), "e_value"),
        (lambda s: cf.TreatmentEffect(s).fit().risk_curve([1.5]), "whole numbers"),
        (
            lambda s: cf.TreatmentEffect(s, strategy=cf.Strategy("treated == 1")),
            "uses the treatment",
        ),
        (lambda s: cf.TailoredModel("~ cumulative(treated)", s, strategy=0), "uses the treatment"),
        (lambda s: cf.MarginalStructuralModel("~ cumulative(treated)", s), r"treated:followup\(\)"),
        (
            lambda s: cf.MarginalStructuralModel("~ treated", s, estimator="dr"),
            'only estimator="ipw"',
        ),
        (lambda s: cf.MarginalStructuralModel("~ treated", s, stabilise=True), "'stabilize'"),
        (
            lambda s: cf.MarginalStructuralModel(
                "~ treated", s, strategy=[0, cf.Strategy(1, grace=1)]
            ),
            "grace",
        ),
        (
            lambda s: cf.Performance(np.where(DATA["id"] == 2, np.nan, 0.2), s),
            "missing at time zero.*id 2",
        ),
        (lambda s: cf.Study(DATA, "Event(event) ~ age", "treated ~ age"), "cf.LongStudy"),
        (lambda s: cf.Study(DATA, "male ~ lag(age)", "treated ~ age"), "cf.LongStudy"),
        (
            lambda s: cf.TreatmentEffect(
                cf.Study(DATA, "male ~ age", "treated ~ age"), strategy=cf.Strategy(1, grace=1)
            ),
            "LongStudy",
        ),
    ],
)
def test_what_a_long_study_cannot_do_is_refused(make_long, call, words):
    with pytest.raises(CfstatsError, match=words):
        call(make_long(DATA))
