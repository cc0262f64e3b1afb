"""No text of any plot is clipped or overprinted, at a column's width and with long labels."""

import io
import itertools
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def long(words):
    return f"{words}, as it was written in the hospital record at admission or before"[:60].strip()


LABELS = {name: long(name.capitalize()) for name in ("age", "y", "t", "k", "first", "second")} | {
    "a": (long("Drug"), {0: long("No drug"), 1: long("New drug")}),
    "sex": (long("Sex"), {0: long("Men"), 1: long("Women")}),
    "stage": ("a_name_for_a_column_that_nobody_took_the_trouble_to_label_it", {"I": long("Early")}),
}
BY = ["sex", "age >= 62"]


@cache
def data():
    rng, n = np.random.default_rng(0), 600
    d = pd.DataFrame({"age": rng.normal(60, 8, n), "sex": rng.integers(2, size=n)})
    d["stage"], d["s"] = rng.choice(["I", "II", "III"], n), rng.integers(2, size=n)
    d["risk"], d["t"] = 1 / (1 + np.exp((60 - d.age) / 8)), rng.exponential(3, n)
    return d.assign(a=rng.binomial(1, 0.3 + d.risk / 3), y=rng.binomial(1, d.risk))


@cache
def study(outcome="y", **more):
    x = "age + sex + stage"
    return cf.Study(data(), f"{outcome} ~ {x}", f"a ~ {x}", labels=LABELS, **more)


@cache
def effect(outcome="y", measure="difference", by=None, estimator=None, **more):
    asked = {"measure": measure, "by": by, "estimator": estimator}
    return cf.TreatmentEffect(study(outcome, **more), **asked).fit()


@cache
def performance(models=("first", "second"), **asked):
    each = zip(models, ("risk", lambda d: d.risk**2), strict=False)
    return cf.Performance(dict(each), study(), strategy=1, estimator="dr", **asked).fit()


@cache
def periods():
    d = data().reset_index(names="id").merge(pd.DataFrame({"k": range(3)}), how="cross")
    d["a"] ^= np.random.default_rng(0).random(len(d)) < 0.1
    return d


@cache
def sustained():
    options = {"unit": "id", "time": "k", "horizon": 3, "labels": LABELS}
    return cf.LongStudy(periods(), "y ~ age", "a ~ age + lag(a)", **options)


@cache
def tailored():
    return cf.TailoredModel("~ age + stage", study(), strategy=1, versus=0).fit()


@cache
def forest():
    return cf.CausalForest(study(), n_trees=40).fit(n_jobs=1)


def learned():
    from sklearn.linear_model import LinearRegression

    return cf.TailoredModel(
        "~ age", study(), strategy=1, versus=0, learner=LinearRegression()
    ).fit()


@cache
def event_study():
    d = periods().assign(y=np.random.default_rng(0).normal(size=1800), g=lambda d: 2 * d.sex)
    return cf.DiD("y ~ 1", d, unit="id", time="k", first_treated="g").fit()


def simulation():
    def analyse(d):
        return cf.TreatmentEffect(cf.Study(d, "y ~ age", "a ~ age"), estimator="dr").fit()

    methods = {long("One method"): analyse, long("Another"): analyse}
    return cf.simulation.monte_carlo(
        lambda rng: data().sample(200, random_state=rng), methods, 0, replicates=3, n_jobs=1
    )


TIMED = {"outcome": "Surv(t, y)", "horizon": (2, 4)}
PLOTS = {
    "estimates": lambda: effect(measure="mean", trial="s ~ age").plot,
    "benchmark": lambda: effect(trial="s ~ age", estimator="dr").benchmark(0.1).plot,
    "coefficients": lambda: tailored().plot,
    "subgroups": lambda: effect(measure="ratio", by=tuple(BY)).plot,
    "horizons": lambda: effect(measure="mean", **TIMED).plot,
    "risk curve": lambda: effect(estimator="ipw", **TIMED).risk_curve().plot,
    "calibration": lambda: performance().calibration_curve().plot,
    "one calibration": lambda: performance(("first",)).calibration_curve().plot,
    "roc": lambda: performance().roc_curve().plot,
    "decision": lambda: performance().decision_curve([0.2, 0.4, 0.6]).plot,
    "toc": lambda: performance(versus=0, metric="autoc").toc_curve([0.2, 0.5, 1]).plot,
    "sensitivity": lambda: effect(measure="mean", estimator="dr").sensitivity([-1, 0, 1]).plot,
    "band": lambda: lambda ax: tailored().plot_band(ax=ax, predictor="age"),
    "levels": lambda: lambda ax: tailored().plot_band(ax=ax, predictor="stage"),
    "love": lambda: lambda ax: study().balance().plot(ax, labels=LABELS),
    "overlap": lambda: lambda ax: study().overlap().plot(ax, labels=LABELS),
    "followers": lambda: lambda ax: sustained().overlap().plot(ax, labels=LABELS),
    "periods": lambda: lambda ax: sustained().balance().plot(ax, labels=LABELS, term="age"),
    "event study": lambda: lambda ax: event_study().plot(ax, labels=LABELS),
    "effects": lambda: forest().plot_effects,
    "importance": lambda: forest().plot_importance,
    "quantiles": lambda: forest().effect_by_quantile(2).plot_calibration,
    "predictions": lambda: learned().plot,
    "simulation": lambda: simulation().plot,
}
FIGURES = {
    "ours": lambda: None,
    "narrowed": lambda: None,
    "column": lambda: plt.subplots(figsize=(3.3, 3), layout="constrained")[1],
    "page": lambda: plt.subplots(figsize=(7, 3), layout="constrained")[1],
    "no engine": lambda: plt.subplots(figsize=(3.3, 3))[1],
}


def faults(figure):
    """The texts that are drawn beyond the figure's edge, or over another."""
    drawn, draw = {}, Text.draw

    def noting(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = Text.get_window_extent(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", noting)
        figure.canvas.draw()
    assert drawn
    page = figure.bbox.padded(0.5)
    found = [
        t.get_text()
        for t, box in drawn.items()
        if not all(page.contains(*c) for c in box.corners())
    ]
    return found + [
        (a.get_text(), b.get_text())
        for a, b in itertools.combinations(drawn, 2)
        if drawn[a].padded(-0.5).overlaps(drawn[b].padded(-0.5))
    ]


def draw(plot, kind):
    ax = plot(FIGURES[kind]())
    if kind == "narrowed":
        ax.figure.set_figwidth(3.3)
    return ax


@pytest.mark.parametrize("name", PLOTS)
def test_no_text_is_clipped_or_overprinted(name):
    plot = PLOTS[name]()
    kinds = FIGURES if name in ("subgroups", "risk curve", "love") else ("narrowed", "column")
    found = {kind: faults(draw(plot, kind).figure) for kind in kinds}
    assert not any(found.values()), found


def test_the_check_finds_text_that_is_clipped_or_overprinted():
    ax = plt.subplots(figsize=(3.3, 3), layout="constrained")[1]
    ax.set_xlabel(LABELS["age"])
    ax.text(0.5, 0.5, "one"), ax.text(0.5, 0.5, "two")
    assert faults(ax.figure) == [LABELS["age"], ("one", "two")]


def test_saving_and_widening_leave_the_words_as_they_were_given():
    ax = draw(PLOTS["horizons"](), "column")
    ax.set_ylabel(own := long("Our own"))
    ax.figure.canvas.draw()
    assert "\n" in ax.get_ylabel()
    place = ax.get_position().extents
    for kind in ("pdf", "png"):
        ax.figure.savefig(io.BytesIO(), format=kind, bbox_inches="tight")
    assert np.allclose(ax.get_position().extents, place, atol=0.06)
    ax.figure.set_size_inches(7, 7)
    assert not faults(ax.figure) and (ax.get_xlabel(), ax.get_ylabel()) == (LABELS["t"], own)


def test_two_results_have_a_line_each_in_every_row():
    first, second = (effect(by=tuple(BY), estimator=e) for e in ("dr", "unadjusted"))
    ax = second.plot(first.plot())
    lines, names = ax.get_legend_handles_labels()
    assert names == ["Doubly robust", "Unadjusted"] and "robust" not in ax.get_title("right")
    for line, results in zip(lines, (first, second), strict=True):
        assert np.allclose(line.get_xdata()[1:], results.params)
        assert np.array_equal(np.round(line.get_ydata()), ax.get_yticks())
    assert np.all(lines[0].get_ydata() < lines[1].get_ydata()) and not faults(ax.figure)
    with pytest.raises(cf.CfstatsError, match="another scale"):
        first.plot(ax, percent=True)
    ax = effect().plot(effect().plot(), label="Again")
    assert ax.get_legend_handles_labels()[1] == ["Result 1", "Again"]


@pytest.mark.parametrize("name", ["risk curve", "one calibration", "event study", "band"])
def test_two_results_have_curves_in_styles_of_their_own_and_one_legend(name):
    plot = PLOTS[name]()
    ax = plot(plot(None))
    handles, names = ax.get_legend_handles_labels()
    colours = {(h[0] if isinstance(h, tuple) else h).get_color() for h in handles}
    assert len(colours) == len(set(names)) == len(ax.get_legend().get_texts()) in (2, 4)
    assert not faults(ax.figure)


def test_percentages():
    curve = effect(estimator="ipw", **TIMED).risk_curve([1, 2])
    ax = curve.plot(percent=True, survival=True)
    assert ax.get_ylabel() == "Survival, % (95% CI)"
    assert np.allclose(ax.lines[0].get_ydata(), 100 - 100 * np.r_[0, curve.params.iloc[:2]])
    ax = effect().plot(percent=True)
    assert "percentage points" in " ".join(ax.get_xlabel().split())
    assert np.allclose(ax.lines[0].get_xdata(), 100 * effect().params)
