"""Strategies against known risks and brute force, and what happens when few follow one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats import CfstatsError, CfstatsWarning

ALL = ["om", "ipw", "dr", "tmle"]
RULE = cf.Strategy("(marker > 0.5) | (lag(treated) == 1)")
STRATEGIES = [0, 1, RULE, cf.Strategy(1, grace=2), "natural"]


def means(study, **asked):
    return cf.TreatmentEffect(study, **{"measure": "mean", "estimator": ALL} | asked).fit()


@pytest.mark.parametrize("lost", ["during", "after"])
@pytest.mark.parametrize(
    ("changes", "right"),
    [
        ({}, ALL),
        ({"outcome": "Event(event) ~ age", "augment": False}, ["ipw", "dr", "tmle"]),
        ({"treatment": "treated ~ age", "observed": "~ 1"}, ["om", "dr", "tmle"]),
    ],
)
def test_each_estimator_finds_the_true_risks_if_its_models_are_right(
    make_long, lost, changes, right
):
    study = make_long(cf.datasets.sustained(30_000, 5, 11, lost=lost), horizon=5, **changes)
    found = means(study, strategy=STRATEGIES).summary_frame()
    truth = cf.datasets.sustained_risks(5).loc[5].to_numpy().repeat(len(ALL))
    z = (found["estimate"] - truth) / found["se"]
    assert z[found["estimator"].isin(right)].abs().max() < 3.5
    assert right == ALL or z[~found["estimator"].isin(right)].abs().max() > 4


@pytest.mark.parametrize("seed", range(5))
def test_with_cell_means_every_estimator_is_the_g_formula(make_long, seed):
    rng, people = np.random.default_rng(seed), 4000
    x0, u = rng.integers(0, 2, people), rng.random((5, people))
    b = rng.normal(0, 0.6, 8)
    a0 = 1 * (u[0] < expit(b[0] * x0))
    x1 = 1 * (u[1] < expit(b[1] * x0 + b[2] * a0))
    a1 = 1 * (u[2] < expit(b[3] * x1 + b[4] * a0))
    wide = pd.DataFrame({"x0": x0, "a0": a0, "x1": x1, "a1": a1, "y": b[5] * x0 * a1 + x1 + u[3]})
    rows = [
        pd.DataFrame({"id": wide.index, "period": k, "x": x, "a": a, "y": y})
        for k, (x, a, y) in enumerate([(x0, a0, np.nan), (x1, a1, wide["y"])])
    ]
    cells = "period * x * lag(x) * lag(a)"
    study = make_long(pd.concat(rows), outcome=f"y ~ {cells}", treatment=f"a ~ {cells}", horizon=2)
    chance = rng.uniform(0.1, 0.9, 2)  # of treatment, at each value of x
    rule = cf.Strategy(lambda d: chance[d["x"]])
    last = wide.groupby(["x0", "a0", "x1", "a1"])["y"].mean().unstack()
    last = last[0] + (last[1] - last[0]) * chance[last.index.get_level_values("x1")]
    first = (
        wide.join(last.rename("q"), on=["x0", "a0", "x1"])
        .groupby(["x0", "a0"])["q"]
        .mean()
        .unstack()
    )
    expected = (first[0] + (first[1] - first[0]) * chance)[x0].mean()
    assert_allclose(means(study, strategy=rule).params, expected, rtol=1e-7)


def test_intention_to_treat_with_nobody_lost_is_the_study_of_the_first_treatment(make_long):
    data = cf.datasets.sustained(1500, 4, 2, lost=None)
    first = data.query("period == 0").assign(
        y=(data["event"] == 1).groupby(data["id"]).transform("max")
    )
    assigned = [cf.Strategy(arm, unless="followup() > 0") for arm in (0, 1)]
    found = means(make_long(data, augment=False), strategy=assigned, estimator="ipw")
    expected = means(cf.Study(first, "y ~ 1", "treated ~ marker + age"), estimator="ipw")
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-4)


def test_the_natural_course_with_nobody_lost_is_the_observed_risk(make_long):
    data = cf.datasets.sustained(1500, 4, 2, lost=None)
    found = means(
        make_long(data), strategy="natural", estimator=["ipw", "dr", "tmle", "unadjusted"]
    )
    assert_allclose(found.params, (data["event"] == 1).sum() / 1500, rtol=1e-8)


def test_a_restricted_mean_sums_one_minus_the_risks(make_long):
    risks = means(make_long(horizon=range(1, 5))).params.to_numpy().reshape(-1, 4)
    assert_allclose(means(make_long(), measure="rmst").params, (1 - risks).sum(axis=1), rtol=1e-9)


def test_transport_needs_only_the_targets_first_rows(make_long, rich):
    study = make_long(rich, trial="s ~ marker + age")
    bare = rich.query("s == 1 or period == 0").astype({"treated": float})
    bare.loc[bare["s"] == 0, ["treated", "event"]] = np.nan
    found, expected = means(study.replace(data=bare)), means(study, analysis="transport")
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-7)
    natural = means(study, strategy="natural").summary_frame()
    assert set(natural["analysis"]) == {"observational"}
    with pytest.raises(CfstatsError, match="differs between the sources"):
        means(study, strategy=cf.Strategy(1, grace=1), analysis="joint")


def test_a_treatment_that_never_stops_needs_no_model_of_stopping(make_long):
    data = cf.datasets.sustained(2000, 4, 5)
    data["treated"] = data.groupby("id")["treated"].cummax()
    study = make_long(data, observed="~ 1")
    always = study.weights(1)[data.groupby("id")["treated"].transform("first") == 1]
    spread = always[always > 0].groupby(data["period"]).transform(lambda w: w / w.iloc[0])
    assert_allclose(spread.groupby(data["id"]).std().dropna(), 0, atol=1e-9)
    with pytest.raises(
        CfstatsError, match=r"Nobody in the data has treated = 0 a period after.*unless="
    ):
        means(study, strategy=cf.Strategy("marker > 0"), estimator="om")
    assert np.isfinite(
        means(study, strategy=cf.Strategy("marker > 0", unless="lag(treated) == 1")).bse
    ).all()


def test_people_with_no_chance_of_following_are_refused_unless_excused(make_long):
    data = cf.datasets.sustained(2000, 4, 5).assign(unfit=lambda d: d["marker"] < -1)
    study = make_long(
        data.assign(treated=data["treated"] * ~data["unfit"]), treatment="treated ~ unfit"
    )
    with pytest.raises(CfstatsError, match=r"had no chance of treated = 1.*unless="):
        means(study, estimator="ipw")
    assert np.isfinite(
        means(study, strategy=cf.Strategy(1, unless="unfit"), estimator="ipw").bse
    ).all()


def test_few_followers_bring_a_warning_and_then_no_interval(make_long):
    study = make_long(
        cf.datasets.sustained(250, 16, 1),
        horizon=range(1, 17),
        outcome="Event(event) ~ treated + marker",
    )
    sizes = study.overlap(1).summary_frame()["effective_size"]
    rough, none = (int((sizes < least).argmax()) for least in (20, 10))
    assert 0 < rough < none
    with pytest.warns(CfstatsWarning) as caught:
        found = means(study, strategy=1).summary_frame()
    said = " ".join(str(each.message) for each in caught)
    assert f"the last horizon with 20 is {rough}" in said
    assert f"The last horizon that has one is {none}" in said
    withheld = found["estimator"].isin(["ipw", "tmle"]) & (found["horizon"] > none)
    assert found["lower"].isna().equals(withheld) and found["estimate"].notna().all()


def test_a_period_with_no_follower_has_no_weighted_estimate(make_long):
    data = cf.datasets.sustained(1500, 4, 2)
    kept = data.groupby("id")["treated"].cummin() == 1
    study = make_long(data.assign(treated=data["treated"].mask(kept & (data["period"] == 3), 0)))
    with pytest.raises(CfstatsError, match=r"through period 3.*last horizon with a follower is 3"):
        means(study, estimator="dr")
    with pytest.warns(CfstatsWarning, match="om rests on its models alone"):
        means(study, estimator="om")
    with pytest.warns(CfstatsWarning, match="at time 4 are left out"):
        found = means(study.replace(horizon=[3, 4]), estimator="ipw", strategy=1)
    assert found.summary_frame()["horizon"].tolist() == [3]
    assert found.risk_curve().summary_frame()["horizon"].tolist() == [0, 1, 2, 3]


def test_a_cap_and_bounds_hold_and_are_counted(make_long):
    free, study = make_long().weights(1), make_long(max_weight=5)
    assert_allclose(study.weights(1), free.clip(upper=5))
    assert (
        f"capped the weight in {(free > 5).sum()} of {(free > 0).sum():,}" in means(study).methods()
    )
    first = make_long(cf.datasets.sustained(800, 4, 7, lost=None), trim=(0.3, 0.7))
    assert_allclose(first.weights()[first.data["period"] == 0].max(), 1 / 0.3)


def test_stabilizing_leaves_no_calendar_time_unbalanced(make_long):
    """Treatment has no effect. Its uptake and the hazard both rise with time."""
    rng, people, periods = np.random.default_rng(0), 8000, 6
    data = pd.DataFrame(
        {"id": np.repeat(range(people), periods), "period": [*range(periods)] * people}
    )
    begins, fails = rng.random((2, len(data))) < expit(
        0.6 * data["period"].to_numpy() - [[3.5], [4.5]]
    )
    data = data.assign(treated=1 * begins, y=1 * fails)
    data["treated"] = data.groupby("id")["treated"].cummax()
    data = data[data.groupby("id")["y"].cumsum() - data["y"] == 0]
    formulas = {"outcome": "Event(y) ~ 1", "treatment": "treated ~ 1", "horizon": 2}
    study = make_long(data, **formulas, eligible="lag(treated) == 0", starts="every")
    found = cf.MarginalStructuralModel("~ treated + followup()", study).fit()
    assert abs(found.params["treated"]) < 3 * found.bse["treated"] < 0.3


@pytest.mark.parametrize("starts", ["first", "every"])
def test_time_since_entry_is_modelled_when_periods_are_of_the_calendar(starts):
    """Treatment does nothing. Half start at diagnosis and few later, and the risk then falls."""
    rng, n, frames = np.random.default_rng(1), 20_000, []
    x, a, present = rng.normal(size=n), np.zeros(n), np.ones(n, dtype=bool)
    year = 2000 + rng.integers(15, size=n)
    for k in range(-2, 6):
        a = np.maximum(a, (k >= 0) & (rng.random(n) < expit(x - 3 * (k > 0))))
        y = (k >= 0) & (rng.random(n) < expit(-2 - 0.5 * k + 0.8 * x))
        row = {"id": np.arange(n), "year": year + k, "since": k, "x": x, "a": a, "y": y}
        frames.append(pd.DataFrame(row)[present])
        present, x = present & ~y, 0.9 * x + 0.4 * rng.normal(size=n)
    study = cf.LongStudy(
        pd.concat(frames),
        "Event(y) ~ x",
        "a ~ x",
        unit="id",
        time="year",
        horizon=6 if starts == "first" else 2,
        eligible="(since >= 0) & (since < 5) & (lag(a) == 0)",
        starts=starts,
    )
    found = cf.TreatmentEffect(study).fit()
    assert (found.params.abs() < 3 * found.bse).all() and (found.bse < 0.015).all()
    assert "the periods since" in found.methods()


def test_of_three_arms_the_untreated_one_is_known_by_its_name_or_its_order(make_long, rich):
    def graced(dose, **changes):
        study = make_long(rich.assign(dose=dose), treatment="dose ~ marker", horizon=2, **changes)
        return cf.TreatmentEffect(study, strategy=cf.Strategy("low", grace=1), measure="mean").fit()

    unnamed, new = rich["dose"].replace("none", "nil"), "lag(dose) != 'high'"
    ordered = pd.Categorical(unnamed, ["nil", "low", "high"], ordered=True)
    found, expected = graced(rich["dose"], eligible=new), graced(ordered, eligible=new)
    assert found.nobs == 1400
    assert_allclose(found.params, expected.params)
    for changes in ({}, {"eligible": new}):
        with pytest.raises(CfstatsError, match="means no treatment"):
            graced(unnamed, **changes)


def test_a_grace_period_is_for_starting_and_the_refusal_spells_out_one_for_stopping(make_long):
    study = make_long()
    with pytest.raises(CfstatsError, match="time in which to stop") as refusal:
        cf.TreatmentEffect(study, strategy=cf.Strategy(0, grace=2), measure="mean")
    stopping = cf.Strategy(0, unless=str(refusal.value).split('"')[-2])
    rows = study.data.assign(w=study.weights(stopping)).query("w > 0 and treated == 1")
    assert set(rows["period"]) == {0, 1}


def test_a_status_that_reads_as_loss_is_not_taken_for_a_competing_event(make_long):
    data = cf.datasets.sustained(300, 4, 7)
    status = data["event"].map({0: "censored", 1: "dead", 2: "Lost to follow-up"})
    with pytest.raises(CfstatsError, match=r"'Lost to follow-up'.*make it missing"):
        make_long(data.assign(event=status), cause="dead")


def test_an_infinite_covariate_is_refused_by_person_and_period(make_long):
    data = cf.datasets.sustained(300, 4, 7)
    wrong = (data["id"] == 5) & (data["period"] == 0)
    with pytest.raises(CfstatsError, match="id 5 in period 0"):
        make_long(data.assign(marker=data["marker"].mask(wrong, np.inf)))


def test_the_natural_course_assumes_nothing_about_how_treatment_was_chosen(make_long):
    study = make_long()
    natural = cf.TreatmentEffect(study, measure="mean", strategy="natural").fit().methods()
    assert "confounding" not in natural and "missing or censored" in natural
    assert "confounding" in cf.TreatmentEffect(study, versus="natural").fit().methods()


def test_a_model_of_one_cause_warns_when_it_is_scored_against_another(make_long):
    train, test = make_long().split(0.5)
    model = cf.TailoredModel("~ marker", train, strategy=0).fit()
    with pytest.warns(CfstatsWarning, match="cause=1, but is scored with cause=2"):
        cf.Performance(model, test.replace(cause=2), strategy=0, estimator="ipw").fit()


def test_heavy_followers_with_no_event_do_not_narrow_the_interval(make_long):
    """Ten of 400 stay treated in the second period, and happen to have no event."""
    i = np.arange(800)
    first = pd.DataFrame({"id": i, "period": 0, "treated": i % 2, "y": 0})
    later = first.assign(period=1, treated=1 * (i % 2) * ((i < 20) | (i >= 400)), y=1 * (i > 720))
    data = pd.concat([first, later]).assign(old=lambda d: d["id"] < 400)
    study = make_long(data, outcome="Event(y) ~ 1", treatment="treated ~ old", horizon=2)
    model = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="ipw")
    w = study.weights(1)[data["period"].to_numpy() == 1]
    fit, hazard = model.fit(), 40 / 211
    greenwood = (1 - fit.params) * np.sqrt(hazard / (1 - hazard) * (w @ w) / w.sum() ** 2)
    assert_allclose(fit.bse, greenwood / np.sqrt(2), rtol=1e-6)
    assert (fit.bse > model.fit("HC0").bse).all()
