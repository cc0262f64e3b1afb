import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cfstats as cf


def test_the_forest_plot_draws_each_estimate_and_interval(make_study):
    results = cf.Performance("risk", make_study()).fit()
    ax, frame = results.plot(alpha=0.1), results.summary_frame(0.1)
    markers, names = ax.get_legend_handles_labels()
    assert names == ["Outcome model", "Weighting (IPW)", "Doubly robust"]
    assert len({line.get_marker() for line in markers}) == 3
    assert [t.get_text() for t in ax.texts] == ["a = 0", "a = 1"]
    for name, line, bars in zip(["om", "ipw", "dr"], markers, ax.collections, strict=True):
        own = frame[frame["estimator"] == name]
        assert np.allclose(line.get_xdata(), own["estimate"])
        assert np.allclose(np.array(bars.get_segments())[:, :, 0], own[["lower", "upper"]])
        nearest = np.abs(line.get_ydata()[:, None] - ax.get_yticks()).argmin(axis=1)
        ticks = [ax.get_yticklabels()[i].get_text().lower() for i in nearest]
        assert ticks == own["analysis"].tolist()


def test_one_quantity_is_drawn_and_ratios_have_a_log_axis(make_study):
    results = cf.TreatmentEffect(make_study(), measure=["difference", "ratio"]).fit()
    first, ratio = results.plot(), results.plot(measure="ratio")
    assert (first.get_xlabel(), first.get_xscale()) == ("Risk difference (95% CI)", "linear")
    assert (ratio.get_xlabel(), ratio.get_xscale()) == ("Risk ratio (95% CI)", "log")
    assert list(ratio.lines[-1].get_xdata()) == [1, 1]
    with pytest.raises(cf.CfstatsError, match="different scales"):
        results.plot(measure=["difference", "ratio"])
    with pytest.raises(cf.CfstatsError, match="Did you mean 'ratio'"):
        results.plot(measure="ration")
    with pytest.raises(cf.CfstatsError, match="Did you mean 'measure'"):
        results.plot(mesure="ratio")


def test_several_horizons_make_curves(make_study, cohort):
    cohort["t"] = np.random.default_rng(0).exponential(3, len(cohort))
    study = make_study(cohort, outcome="Surv(t, y) ~ age", horizon=[1, 2, 3])
    results = cf.TreatmentEffect(study, measure="mean").fit()
    ax = results.plot()
    assert ax.get_title("right") == "Observational analysis, doubly robust"
    for arm, line in enumerate(ax.lines):
        own = results.positions(strategy=arm, analysis="observational", estimator="dr")
        assert list(line.get_xdata()) == [1, 2, 3]
        assert np.allclose(line.get_ydata(), results.params.iloc[own])
    assert len(ax.lines) == len(ax.collections) == 2
    assert results.plot(horizon=2).get_xlabel() == "Risk (95% CI)"


def test_the_intercept_is_drawn_only_when_selected(make_study):
    results = cf.TailoredModel("~ age + bmi", make_study(), strategy=1, analysis="joint").fit()
    assert [t.get_text() for t in results.plot().get_yticklabels()] == ["age", "bmi"]
    assert len(results.plot(term=["Intercept", "age", "bmi"]).get_yticks()) == 3


def test_labels_are_literal_and_settings_are_left_alone(make_study):
    results = cf.Performance("risk", make_study()).fit()
    labels = {"om": "$x$", "ipw": "_hidden", 1: "a<b & 50%_x", "joint": "$y$", "brier": r"$\no$"}
    own = plt.subplots()[1]
    before = dict(matplotlib.rcParams)
    assert results.plot(own, labels=labels) is own
    results.plot()
    assert dict(matplotlib.rcParams) == before
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        own.figure.savefig(file := io.StringIO(), format="svg")
    for text in ("$x$", "_hidden", "a&lt;b &amp; 50%_x", "$y$", r"$\no$"):
        assert text in file.getvalue()
