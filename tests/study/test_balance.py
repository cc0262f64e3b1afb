"""Table 1 of a study, balance within subgroups and over imputations, and the Love plot."""

import itertools
import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
X = "x + z + g"


def study_of(data, terms=X, **options):
    return cf.Study(data, "y ~ 1", f"a ~ {terms}", **options)


def by_term(table, when, group):
    frame = table.summary_frame()
    frame = frame[(frame["when"] == when) & (frame["group"] == group)]
    pairs = zip(frame["variable"], frame["level"], strict=True)
    return frame.set_axis([f"{v}[{level}]" if isinstance(level, str) else v for v, level in pairs])


def between(balance):
    return balance.summary_frame().query("comparison == '1 vs 0'")


def points(ax):
    """Each row's label, and its value before and after, from the top down."""
    before, after = (line.get_xdata() for line in ax.lines[:2])
    labels = [tick.get_text().replace("\n", " ") for tick in ax.get_yticklabels()]
    plt.close(ax.figure)
    return dict(zip(labels, zip(before, after, strict=True), strict=True))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("arm", [0, 1])
def test_cells_equal_those_of_survey(messy, stored, when, arm):
    ours = by_term(study_of(messy, weights="w").table_one(median="x"), when, arm)
    ours["mean"] = ours["mean"].fillna(ours["percent"] / 100)
    for _, term, statistic, value in stored("balance", f"{when} {arm}").itertuples(index=False):
        assert ours.loc[term, statistic] == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_differences_equal_those_of_matchit(messy, stored, target):
    study = study_of(messy)
    table, balance = study.table_one(target=target), between(study.balance(target=target))
    for _, term, when, value in stored("balance", target).itertuples(index=False):
        assert by_term(table, when, 1).loc[term, "smd"] == pytest.approx(value, abs=1e-7)
        assert balance.set_index("term").loc[term, when] == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize(("by", "levels"), [("s", [0, 1]), ("s > 0", [False, True])])
def test_subgroups_equal_those_of_matchit(messy, stored, by, levels):
    frame = between(study_of(messy).balance(by=["g", by]))
    assert not frame.query("variable == 'g'")["term"].str.startswith("g[").any()
    for level in levels:
        own = frame[(frame["variable"] == by) & (frame["group"] == level)].set_index("term")
        for _, term, when, value in stored("balance", f"s = {level:d}").itertuples(index=False):
            assert own.loc[term, when] == pytest.approx(value, abs=1e-7)


def test_each_variable_is_listed_once_as_recorded(messy):
    data = messy.assign(
        k=messy["site"] % 3,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(messy["site"] * 40, "D"),
    )
    terms = "rcs(x, 3) + I(x > 0) + log(years):z + C(k, levels=[2, 0, 1]) + C(s) + day.dt.year"
    table = cf.Study(data, "y ~ a * risk", f"a ~ {terms}").table_one()
    rows = [text.strip() for text in table.to_frame()["Characteristic"]]
    assert sorted(rows) == sorted(["x", "years", "z", "k", *"201", "s", "day.dt.year", "risk"])
    assert rows[rows.index("k") :][:4] == ["k", "2", "0", "1"]


def test_counts_are_of_people_unless_sums_are_asked_for(messy):
    study, treated = study_of(messy), messy["a"] == 1
    w, n = study.weights(stabilize=True), treated.sum()
    np.testing.assert_allclose(w, study.weights() * np.where(treated, n, len(w) - n) / len(w))
    table, level = study.table_one("g"), treated & (messy["g"] == "a")
    share = w[level].sum() / w[treated].sum()
    assert table.rows[1].cells[2] == f"{level.sum()} ({level.sum() / n:.1%})"
    assert table.rows[1].cells[5] == f"{share:.1%}"
    effective = w[treated].sum() ** 2 / (w[treated] ** 2).sum()
    assert table.columns[5] == f"a = 1\nESS = {effective:.0f}"
    summed = study.table_one("g", counts=True)
    assert summed.rows[1].cells[5] == f"{w[level].sum():.0f} ({share:.1%})"
    assert summed.columns[5].endswith(f"Weighted N = {w[treated].sum():.0f}")
    surveyed = study.replace(weights="w").table_one("g")
    share = messy["w"][level].sum() / messy["w"][treated].sum()
    assert surveyed.rows[1].cells[2] == f"{level.sum()} ({share:.1%})"
    assert any("sampling weights" in note for note in surveyed.notes)


@pytest.mark.parametrize("target", ["all", "treated", "untreated", "overlap", "trial"])
def test_stabilized_weights_average_about_one(messy, target):
    analysis = "transport" if target in ("all", "trial") else "observational"
    w = study_of(messy, trial=f"s ~ {X}").weights(analysis, target, stabilize=True)
    assert w[w > 0].groupby(messy["a"]).mean().between(0.9, 1.1).all()


def test_terms_outside_the_model_may_have_gaps(messy):
    data = messy.assign(u=messy["risk"].mask(messy["x"] > 1), h=messy["g"].mask(messy["z"] > 1))
    study, w = study_of(data, "x"), study_of(data, "x").weights()
    frame = between(study.balance(terms=". + u + h + x:u")).set_index("term")
    assert frame.loc["x", "after"] == pytest.approx(between(study.balance())["after"].item())
    table = study.table_one(["u", "h"])
    columns = {"u": data["u"], "h[b]": (1.0 * (data["h"] == "b")).where(data["h"].notna())}
    columns |= {"u[missing value]": 1.0 * data["u"].isna(), "x:u": data["x"] * data["u"]}
    for term, x in columns.items():
        arms = [x[data["a"] == arm].dropna() for arm in (0, 1)]
        s = np.sqrt(np.mean([own.var(ddof=int(x.nunique() > 2)) for own in arms]))
        means = [np.average(own, weights=w[own.index]) for own in arms]
        assert frame.loc[term, "after"] == pytest.approx((means[1] - means[0]) / s)
    for term in ("u", "h[b]"):
        assert by_term(table, "after", 0).loc[term, "smd"] == pytest.approx(frame["after"][term])
    assert by_term(table, "before", 1).loc["u", "missing"] == data.query("a == 1")["u"].isna().sum()
    assert "x" not in set(study.balance(terms="u").summary_frame()["term"])
    lacking = data["h"].isna().sum()
    assert f"leave out {lacking} people" in " ".join(study.balance(by="h").summary().notes)


def test_three_arms_give_the_largest_difference(messy):
    study = cf.Study(messy, "y ~ 1", f"arm ~ {X}")
    frame = study.balance().summary_frame()
    pairs = frame[~frame["comparison"].str.contains("target")]
    table = study.table_one()
    assert table.columns[4] == "Largest\nSMD"
    for when in ("before", "after"):
        expected = pairs[when].abs().groupby(pairs["term"]).max()
        np.testing.assert_allclose(by_term(table, when, "B")["smd"][expected.index], expected)


def test_a_trial_is_set_beside_its_target(messy):
    study, cohort = study_of(messy, trial=f"s ~ {X}"), messy.query("s == 0")
    table, w = study.table_one(analysis="transport"), study.weights("transport")
    assert by_term(table, "target", "Target").loc["x", "mean"] == pytest.approx(cohort["x"].mean())
    arms = [messy.query(f"s == 1 and a == {arm}")["x"] for arm in (0, 1)]
    assert by_term(table, "before", 1).loc["x", "n"] == len(arms[1])
    means = [cohort["x"].mean(), *(np.average(x, weights=w[x.index]) for x in arms)]
    s = np.sqrt(np.mean([x.var() for x in arms]))
    assert by_term(table, "after", 1).loc["x", "smd"] == pytest.approx(np.ptp(means) / s)
    assert "target" not in set(study.table_one().summary_frame()["when"])


def test_a_published_target(messy):
    means = {"x": 0.3, "g == 'a'": 0.5, "z > 0": 0.6}
    study = cf.Study(messy.query("a == 1"), "y ~ risk", "a ~ 1", target_means=means, target_n=250)
    table = study.table_one()
    target, after = by_term(table, "target", "Target"), by_term(table, "after", 1)
    assert target.loc["x", "mean"] == 0.3 == pytest.approx(after.loc["x", "mean"])
    for term, percent in (("g[a]", 50), ("z > 0", 60)):
        assert target.loc[term, "percent"] == percent == pytest.approx(after.loc[term, "percent"])
    assert np.isnan(after.loc["risk", "smd"]) and "N = 250" in table.columns[1]
    assert "nan" not in str(table)
    with pytest.raises(cf.CfstatsError, match="published only for everyone"):
        study.balance(by="g")


@pytest.mark.parametrize("replace", [False, True])
def test_after_matching(messy, replace):
    matched = cf.Matching(study_of(messy, "x + z"), replace=replace, exact="g", caliper=0.3).fit()
    table, rows = matched.table_one(), matched.matched_data()
    for arm, own in rows.groupby("a"):
        after = by_term(table, "after", arm)
        assert after.loc["x", "n"] == len(own)
        assert after.loc["x", "mean"] == pytest.approx(np.average(own["x"], weights=own["weights"]))
    assert ("(" in table.rows[-1].cells[4]) is not replace  # a count only of people
    assert after.loc["g[a]", "smd"] == pytest.approx(0, abs=1e-12)
    own = rows.query("s == 1").groupby("a")
    means = own.apply(lambda part: np.average(part["x"], weights=part["weights"]))
    found = matched.balance(by="s").summary_frame().query("group == 1 and term == 'x'").iloc[0]
    s = messy.query("s == 1 and a == 1")["x"].std()
    assert found["after"] == pytest.approx((means[1] - means[0]) / s)


def test_a_long_study_at_time_zero():
    data = cf.datasets.sustained(800, 3, seed=1)
    outcome = "Event(event) ~ baseline(age) + period + cumulative(marker)"
    treatment = "treated ~ marker + lag(marker) + lag(treated)"
    study = cf.LongStudy(data, outcome, treatment, unit="id", time="period", cause=1, horizon=3)
    table, first = study.table_one(), data.query("period == 0")
    assert table.to_frame()["Characteristic"].tolist() == ["marker", "age"]
    for arm, own in first.groupby("treated"):
        w = study.weights(arm)[own.index]
        assert by_term(table, "before", arm).loc["age", "mean"] == pytest.approx(own["age"].mean())
        after = by_term(table, "after", arm).loc["marker", "mean"]
        assert after == pytest.approx(np.average(own["marker"], weights=w))
    every = study.replace(starts="every", eligible="lag(treated, fill=0) == 0", horizon=2)
    starts = every.table_one().summary_frame().query("when == 'before' and variable == 'age'")
    assert starts["n"].sum() == every.prepared.sample.count > every.nobs


def imputed(messy):
    draws = np.random.default_rng(0).normal(size=(3, len(messy)))
    return [study_of(messy.assign(z=messy["z"].mask(messy["x"] > 0, z))) for z in draws]


@pytest.mark.parametrize("by", [None, "z > 0"])
def test_balance_over_imputations(messy, by):
    parts = [study.balance(by=by) for study in imputed(messy)]
    pooled = pickle.loads(pickle.dumps(cf.pool(iter(parts))))
    frame = pooled.summary_frame()
    for when in ("before", "after"):
        each = np.array([part.summary_frame()[when] for part in parts])
        found = frame[[when, f"{when}_min", f"{when}_max"]].T
        np.testing.assert_allclose(found, [each.mean(axis=0), each.min(axis=0), each.max(axis=0)])
    assert " to " in pooled.summary().rows[2].cells[2] and "3 imputed" in pooled.summary().notes[0]
    if by is None:  # the mean of the sizes, which is not the size of the mean
        sizes = [abs(between(part).set_index("term").loc["z", "after"]) for part in parts]
        assert points(pooled.plot())["z"][1] == pytest.approx(np.mean(sizes))
    with pytest.raises(cf.CfstatsError, match="pooled already"):
        cf.pool([pooled, parts[0]])


def test_table_one_over_imputations(messy):
    studies = imputed(messy)
    tables = [study.table_one() for study in studies]
    columns = ["mean", "sd", "percent", "smd"]
    expected = sum(table.summary_frame()[columns] for table in tables) / 3
    pooled = cf.pool(tables)
    np.testing.assert_allclose(pooled.summary_frame()[columns], expected)
    assert "mean over 3 imputed" in pooled.notes[-1]
    for make in (cf.Study.table_one, cf.Study.balance):
        for other in ({"target": "treated"}, {"terms": "x"}):
            with pytest.raises(cf.CfstatsError, match="2 and 1 differ"):
                cf.pool([make(studies[0]), make(studies[1], **other)])


def test_the_love_plot_has_a_row_for_each_variable(messy):
    balance = study_of(messy, "rcs(x, 4) + g + z + z:g").balance()
    frame = between(balance).set_index("term")[["before", "after"]]
    shown = points(balance.plot())
    assert set(shown) == {"x", "g", "z", "z:g"}
    assert shown["g"] == pytest.approx(frame.loc[["g[a]", "g[b]", "g[c]"]].abs().max().tolist())
    assert shown["x"] == pytest.approx(frame[frame.index.str.contains("x")].abs().max().tolist())
    assert list(shown.values()) == sorted(shown.values(), reverse=True)
    assert set(points(balance.plot(terms="all"))) == set(frame.index)
    chosen = points(balance.plot(terms=["g[b]", "z"]))
    assert list(chosen) == ["g[b]", "z"]
    assert chosen["g[b]"] == pytest.approx(frame.loc["g[b]"].tolist())


@pytest.mark.parametrize("by", [None, ["g", "x > 0"]])
def test_long_labels_stay_inside_a_column(messy, by):
    long = "Acute Physiology and Chronic Health Evaluation score on the day of admission"
    arms = {0: "Usual care without a catheter", 1: "Right heart catheterization within a day"}
    labels = {"x": long, "g": ("Primary disease category", {"a": long}), "a": arms}
    ax = study_of(messy, labels=labels).balance(by=by).plot()
    figure = ax.figure
    figure.set_size_inches(3.3, figure.get_figheight())
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert min(drawn.x0, drawn.y0) >= 0 and drawn.x1 <= 3.3 and drawn.y1 <= figure.get_figheight()
    assert ax.get_position().width * 3.3 > 1.2
    boxes = [tick.get_window_extent() for tick in ax.get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    plt.close(figure)


def test_entropy_weights_are_found_in_each_subgroup_as_for_an_estimate(messy):
    study = study_of(messy, weighting="entropy")
    assert study.balance(by="s").summary_frame()["after"].abs().max() < 1e-6
    # The outcome under another name shows which weights the estimate used.
    copied = study.replace(data=messy.assign(copy=messy["y"]))
    frame = between(copied.balance(by="s", terms="copy"))
    effect = cf.TreatmentEffect(study, by="s", estimator="ipw").fit().params.to_numpy()
    risks = messy.groupby(["s", "a"])["y"].mean().unstack()
    np.testing.assert_allclose(
        frame["after"] * np.sqrt((risks * (1 - risks)).mean(axis=1)).to_numpy(), effect
    )


LABELS = {
    "drug_code": ("Statin", {0: "Non-users", 1: "Users"}),
    "age_yrs": "Age, years",
    "bmi_now": "Body-mass index",
    "grp_code": ("Region", {"a": "North", "b": "South", "c": "West"}),
    "died_any": "Death",
    "fu_time": "Follow-up, months",
    "rct_flag": "Randomized",
}


def shown_text(*diagnostics):
    texts = []
    for each in diagnostics:
        texts.append(str(each))
        if hasattr(each, "plot"):
            figure = each.plot().figure
            texts += [text.get_text() for text in figure.findobj(plt.Text)]
            plt.close(figure)
    return " ".join(" ".join(texts).split())


@pytest.mark.parametrize("outcome", ["died_any", "Surv(fu_time, died_any)"])
def test_no_code_is_shown_where_a_label_was_given(messy, outcome):
    data = messy.rename(
        columns=dict(zip(["a", "x", "z", "g", "y", "time", "s"], LABELS, strict=True))
    )
    data["bmi_now"] = data["bmi_now"].mask(data.index % 40 == 0) + 5 + 2.5 * data["drug_code"]
    terms = "rcs(age_yrs, 3) + I(age_yrs > 1) + log(bmi_now) + I(bmi_now**2) + bmi_now:grp_code"
    horizon = [1, 2] if "Surv" in outcome else None
    formulas = f"{outcome} ~ age_yrs", f"drug_code ~ {terms}", "rct_flag ~ age_yrs"
    study = cf.Study(data, *formulas, horizon=horizon, labels=LABELS)
    text = shown_text(
        study.accounting(),
        study.table_one(". + I(age_yrs > 1)"),
        study.balance(by=["grp_code", "age_yrs > 0"], observed=True),
        study.overlap(),
        study.test_agreement(),
    )
    assert "Weak overlap" in text and "Missing body-mass index" in text
    assert not re.findall(rf"{'|'.join(LABELS)}|rcs\(|log\(|I\(|\b[Rr]ows?\b", text)
    assert ("Person-months up to 2 months" in text) == bool(horizon)
    assert "Takers" in str(study.table_one(labels={"drug_code": {1: "Takers"}}))
    for diagnostic in (study.balance(), study.overlap(), study.test_agreement()):
        assert diagnostic.summary().notes and not diagnostic.summary(notes=False).notes
    assert not study.table_one(notes=False).notes
    assert "analysis=" in str(study.balance())
    assert not re.search(
        r"\w=|\(\)", f"{study.balance().summary(notes='journal')}{study.table_one()}"
    )


def test_yes_and_no_answer_to_the_labels_of_1_and_0(messy):
    data = messy.assign(s=messy["s"].map({0: "no", 1: "yes"}))
    study = study_of(data, "s", labels={"s": ("Smoking", {0: "Never", 1: "Ever"})})
    assert [row.cells[0] for row in study.table_one().rows] == ["Smoking", "Never", "Ever"]
    assert study.balance().summary().rows[1].cells[0] == "Smoking: Ever"


def test_a_long_studys_labels_and_flow():
    data = cf.datasets.sustained(600, 3, seed=1).rename(columns={"treated": "on_drug"})
    labels = {"on_drug": {0: "Non-users", 1: "Users"}, "marker": "LDL", "period": "Months"}
    study = cf.LongStudy(
        data, "Event(event) ~ cumulative(marker)", "on_drug ~ marker + lag(marker)",
        unit="id", time="period", cause=1, horizon=3, eligible="age > 55", labels=labels,
    )  # fmt: skip
    text = shown_text(study.accounting(), study.table_one(), study.balance(), study.overlap())
    assert "Months from time zero" in text and not re.findall(r"on_drug|marker|lag\(", text)
    account, first = study.accounting(), data.query("period == 0")
    assert account.total.supplied == 600 and account.nouns == ("person", "people")
    assert account.total.excluded == {"Never eligible": (first["age"] <= 55).sum()}
    analysed = first.query("age > 55")["on_drug"].value_counts()
    assert {g.arm: g.analysed for g in account.groups} == {
        "Non-users": analysed[0],
        "Users": analysed[1],
    }


def test_the_counts_of_a_flow_diagram_add_up(messy):
    data = messy.assign(
        x=messy["x"].mask(messy.index < 9), z=messy["z"].mask(messy.index % 50 == 0)
    )
    study = cf.Study(data, "lost ~ 1", "a ~ x + z", "s ~ x", labels={"z": "Weight"})
    account, kept = study.accounting(), data.dropna(subset=["x", "z"])
    assert account.total.excluded == {"Missing x": 9, "Missing weight": 11}
    assert [g.source for g in account.groups] == ["Observational"] * 2 + ["Trial"] * 2
    for flow, (_, rows) in zip(account.groups, kept.groupby(["s", "a"]), strict=True):
        assert flow.analysed == len(rows) == flow.supplied - sum(flow.excluded.values())
        assert flow.outcomes["Outcome missing"] == rows["lost"].isna().sum()


def test_a_subgroup_with_one_arm_has_no_difference(messy):
    data = messy.assign(k=np.where((messy["a"] == 1) & (messy["x"] > 1), "lone", "mixed"))
    balance = study_of(data).balance(by="k")
    frame = between(balance).set_index("group")
    assert frame.loc["lone", "after"].isna().all() and frame.loc["mixed", "after"].notna().all()
    assert "nan" not in str(balance).split()
    plt.close(balance.plot().figure)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.balance(by="y"), "uses the outcome"),
        (lambda s: s.balance(by="a"), "uses the treatment"),
        (lambda s: s.balance(by="x"), "Cut a number"),
        (lambda s: s.balance(by="sitee"), "'site'"),
        (lambda s: s.balance(by="g", terms="g"), "no term varies"),
        (lambda s: s.balance(terms="x + y"), "uses the outcome"),
        (lambda s: s.table_one("z ~ x"), "no left side"),
        (lambda s: s.table_one("rcs(x, 3)"), "several columns"),
        (lambda s: s.table_one(counts="yes"), "True or False"),
        (lambda s: s.replace(treatment="a ~ 1").table_one(), "terms="),
        (lambda s: s.balance().plot(terms=["xx"]), "'x'"),
        (lambda s: cf.pool([s.balance(), s.table_one()]), "pool"),
    ],
)
def test_refusals(messy, call, words):
    with pytest.raises(cf.CfstatsError, match=words):
        call(study_of(messy))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_saturated_weights_balance_every_subgroup(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"u": rng.choice(list("abc"), 300), "v": rng.integers(0, 2, 300)})
    data = data.assign(a=rng.random(300) < 0.3 + 0.3 * data["v"], y=rng.normal(size=300))
    study = study_of(data.assign(w=rng.uniform(1, 5, 300)), "u * v", weights="w")
    assert study.balance(by=["u", "v"]).summary_frame()["after"].abs().max() < 1e-7
    assert study.table_one().summary_frame().query("when == 'after'")["smd"].abs().max() < 1e-7
