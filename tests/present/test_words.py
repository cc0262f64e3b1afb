"""Tables and paragraphs say what their numbers are. All data are simulated."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfstats as cf
from cfstats.tables import numbers

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def effect(data, outcome, **options):
    study = cf.Study(data, f"{outcome} ~ x", "a ~ x")
    return cf.TreatmentEffect(study, estimator="dr", **options).fit()


def read(cell):
    return [float(part.replace(",", "")) for part in re.findall(r"-?[\d.,]+(?:e[-+]\d+)?", cell)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([0.0, 0.5, 1.0]),
    st.floats(1e-7, 1) | st.floats(-1, -1e-7),
    st.floats(1e-6, 1),
    st.integers(0, 4),
)
def test_a_limit_shows_its_side_of_the_null(null, gap, half, digits):
    upper = null + gap
    middle, low, high = read(numbers.interval(upper - half, upper - 2 * half, upper, digits, null))
    assert np.sign(high - null) == np.sign(gap) and low <= middle <= high


@pytest.mark.parametrize("p", [0.0496, 0.04999, 0.05001, 0.0504])
def test_a_p_value_shows_its_side(p):
    assert np.sign(float(numbers.pvalue(p)) - 0.05) == np.sign(p - 0.05)


@pytest.mark.parametrize("measure", ["difference", "ratio"])
def test_summaries_show_the_side(messy, measure):
    results, null = effect(messy, "y", measure=measure), float(measure == "ratio")
    alpha = 1.001 * results.pvalues.item()
    for table in (results.summary(alpha), cf.summary_col([results], alpha=alpha)):
        cell = next(c for c in table.to_frame().iloc[0] if " to " in c)
        assert null - 0.001 < read(cell)[2] < null


def test_each_outcome_has_its_own_decimals_and_names(messy):
    data = messy.assign(pressure=120 + 40 * messy["score"])
    fits = [effect(data, y, measure=["mean", "difference"]) for y in ("y", "pressure")]
    frame = cf.summary_col(fits).to_frame()
    assert [name.split()[-1] for name in frame.columns[1:]] == ["y", "pressure"]
    for column, fit in zip(frame.columns[1:], fits, strict=True):
        alone = fit.summary().to_frame().iloc[:, :2].to_numpy().tolist()
        shown = frame[[frame.columns[0], column]].to_numpy().tolist()
        assert all(row in shown for row in alone)
    single = str(cf.summary_col([effect(data, y) for y in ("y", "pressure")]))
    assert "Risk difference (95% CI)" in single and "Difference in means (95% CI)" in single


def test_subgroups_of_different_variables_do_not_share_a_row(messy):
    data = messy.assign(old=messy["z"] > 0, ill=messy["x"] > 0)
    frame = cf.summary_col([effect(data, "y", by=by) for by in ("old", "ill")]).to_frame()
    assert {"old = True", "ill = True"} <= {text.strip() for text in frame.iloc[:, 0]}


@pytest.mark.parametrize(
    "labels",
    [
        {"a": {"Yes": "Statin", "No": "Placebo"}},
        {"a": {1: "Statin", 0: "Placebo"}},
        {1: "Statin", 0: "Placebo"},
    ],
)
def test_labels_of_a_yes_no_treatment(messy, labels):
    study = cf.Study(messy.assign(a=messy["a"].map({0: "No", 1: "Yes"})), "y ~ x", "a ~ x", "s ~ x")
    for shown in (
        cf.TreatmentEffect(study).fit(),
        study.balance(),
        study.overlap(),
        study.test_agreement(),
    ):
        text = str(shown.summary(labels={"y": "Death", "n": "Count"} | labels))
        assert "Statin" in text and "Placebo" in text
    assert "Statin" in str(study.accounting(labels=labels))
    assert "Death" not in str(study.accounting(labels={"y": "Death"}))


def test_double_ml_names_its_population(messy):
    results = cf.DoubleML(cf.Study(messy, "y ~ x", "a ~ x")).fit()
    assert "overlap population" in results.report.estimand
    assert "overlap population" in results.methods()


@pytest.mark.parametrize(
    "call",
    [
        lambda study: study.weights(horizon=np.int64(2)),
        lambda study: study.weights(observed=np.int64(2)),
        lambda study: study.split(np.float64(1e-9)),
        lambda study: cf.TreatmentEffect(study, normalize=np.int64(2)),
        lambda study: cf.TreatmentEffect(study).fit().plot(strategy=np.int64(2)),
        lambda study: cf.TreatmentEffect(study).fit().e_value(rare=np.int64(2)),
    ],
)
def test_refusals_show_plain_numbers(messy, call):
    with pytest.raises(cf.CfstatsError) as refusal:
        call(cf.Study(messy, "y ~ x", "a ~ x"))
    assert "np." not in str(refusal.value)


def test_methods_say_what_the_models_for_dropout_were(messy):
    study = cf.Study(messy, "Surv(time, event) ~ x", "a ~ z", horizon=3)
    text = cf.TreatmentEffect(study, by="g").fit().methods()
    assert "censoring on x and z, stratified by arm and with coefficients for each arm" in text
    assert "The censoring model gained g" in text and "Zou GY" in text
    study = cf.Study(messy, "lost ~ x", "a ~ x", observed="~ x + z")
    text = cf.TreatmentEffect(study, estimator="om").fit().methods()
    assert "weighted for missing outcomes" in text and "logistic regression on x and z" in text


def test_dropped_rows_narrow_the_population(messy):
    data = messy.assign(x=messy["x"].mask(messy.index % 5 == 0))
    study = cf.Study(data, "y ~ x + z", "a ~ x", missing="drop")
    for model in (cf.TreatmentEffect, cf.DoubleML, cf.Matching):
        results = model(study).fit()
        assert "those with complete data" in " ".join(results.summary().notes)
        assert "those with complete data" in results.methods()
    weighted = study.replace(missing=None)
    assert "those with complete data" not in cf.TreatmentEffect(weighted).fit().methods()
    assert sum(len(part.data) for part in weighted.split()) == len(data)


@pytest.mark.parametrize("arm", [0, 1])
def test_a_ratio_of_no_events_is_drawn_to_the_edge(messy, arm):
    results = effect(messy.assign(y=messy["y"] * (messy["a"] == arm)), "y", measure="ratio")
    ax = results.plot()
    ends = ax.collections[0].get_segments()[0][:, 0]
    assert ax.get_xscale() == "log" and ends[1 - arm] == results.conf_int().iloc[0, 1 - arm]
    assert ax.get_xlim()[0] < ends[0] < ends[1] < ax.get_xlim()[1]
    assert "<>"[arm] in [line.get_marker() for line in ax.lines]
    plt.close(ax.figure)


def test_yes_no_arms_are_selected_as_1_and_0(messy):
    data = messy.assign(a=messy["a"].map({0: "No", 1: "Yes"}))
    ax = effect(data, "y", measure="mean").plot(strategy=1)
    assert "Yes" in ax.get_title("right")
    plt.close(ax.figure)
