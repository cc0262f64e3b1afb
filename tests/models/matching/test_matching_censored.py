import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cfstats as cf
from cfstats.inference.influence import influence_of
from cfstats.models.matching.censored import MatchedCohort

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
PLAIN = {"replace": False, "adjust": False}
CASES = {"pairs": {}, "two partners": {"ratio": 2}, "replacement": {"replace": True}}
BOTH = ["difference", "hazard_ratio"]


def simulate(seed=0, n=600, level=-1.2, slope=0.0, steps=50):
    """Tied times to two causes. Treatment does nothing, and censoring has a `slope` in x."""
    rng = np.random.RandomState(seed)
    x, z = rng.normal(size=(2, n))
    a = 1 * (rng.uniform(size=n) < expit(level + 0.7 * x - 0.3 * z))
    rates = np.array([0.5 * np.exp(slope * x * a), 0.5 * np.exp(0.7 * x), np.full(n, 0.2)])
    times = rng.exponential(size=(3, n)) / rates
    time, cause = np.ceil(times.min(axis=0) * steps) / steps, times.argmin(axis=0)
    return pd.DataFrame({"x": x, "z": z, "a": a, "time": time, "cause": cause})


def study(d, horizon=1.5, **options):
    event = "cause" if "cause" in options else "cause > 0"
    return cf.Study(d, f"Surv(time, {event}) ~ 1", "a ~ x + z", horizon=horizon, **options)


def kaplan_meier(rows, time):
    free = 1.0
    for t in np.unique(rows.time[rows.time <= time]):
        ended = (rows.time == t) & (rows.cause > 0)
        free *= 1 - rows.weights[ended].sum() / rows.weights[rows.time >= t].sum()
    return 1 - free


@pytest.mark.parametrize("case", CASES)
def test_against_matchit_and_survival(stored, case):
    peer = dict(list(stored("matched_survival", case).groupby("what")))

    def fit(measure, horizon=1.5, **options):
        own = study(simulate(), horizon, observed="~ 1", **options)
        return cf.Matching(own, measure=measure, **PLAIN | CASES[case]).fit("HC0")

    found = {
        "risk": fit("mean", [0.5, 1.5]),
        "risk of cause 1": fit("mean", [0.5, 1.5], cause=1),
        "rmst": fit("rmst"),
        "log hazard ratio": fit("hazard_ratio"),
        "log hazard ratio of cause 1": fit("hazard_ratio", cause=1),
    }
    for what, own in found.items():
        values, errors = own.params.to_numpy(), own.bse.to_numpy()
        if what.startswith("log"):
            values, errors = np.log(values), errors / values
        np.testing.assert_allclose(values, peer[what].estimate, atol=1e-7, err_msg=what)
        if case != "replacement" and peer[what].se.notna().all():
            np.testing.assert_allclose(errors, peer[what].se, rtol=1e-6, err_msg=what)
    medians = found["risk"].risk_curve().median()["estimate"]
    np.testing.assert_allclose(medians, peer["median"].estimate)


@pytest.mark.parametrize("options", [{"target": "all"}, {"target": "untreated", "caliper": 0.01}])
def test_curves_and_counts_are_those_of_the_matched_rows(options):
    fit = cf.Matching(study(simulate(1), observed="~ 1"), adjust=False, **options).fit()
    curve, times = fit.risk_curve([0.3, 1.0]), (0.3, 1.0)
    arms = [rows for _, rows in fit.matched_data().groupby("a")]
    np.testing.assert_allclose(curve.params, [kaplan_meier(r, t) for r in arms for t in times])
    at_risk = [(r.time >= t).sum() for r in arms for t in times]
    assert curve.numbers_at_risk(times)["at_risk"].tolist() == at_risk
    for rows in arms:
        events, time = ((rows.cause > 0) & (rows.time <= 1.5)).sum(), rows.time.clip(0, 1.5).sum()
        words = f"{len(rows)} people; {events} events and {time:.3g} units"
        assert all(words in " ".join(str(each.summary()).split()) for each in (fit, curve))
    assert "by regression" not in curve.methods() and fit.model.target.words in curve.methods()


@pytest.mark.parametrize("adjust", [False, True])
@pytest.mark.parametrize(
    ("options", "cluster"),
    [({"replace": False, "exact": "g"}, None), ({"target": "all"}, "site"), ({}, "site")],
)
def test_with_no_censoring_it_is_matching_of_a_number(options, cluster, adjust):
    d = simulate(2).assign(cause=1, site=np.arange(600) % 40, g=np.arange(600) % 3)
    d["free"] = d.time.clip(0, 1.5)
    plain = cf.Study(d, "free ~ 1", "a ~ x + z", cluster=cluster)
    options = options | {"adjust": adjust}
    expected = cf.Matching(plain, measure=["mean", "difference"], **options).fit()
    timed = study(d, cluster=cluster)
    found = cf.Matching(timed, measure=["rmst", "rmst_difference"], **options).fit()
    np.testing.assert_allclose(found.params, expected.params)
    np.testing.assert_allclose(found.bse, expected.bse)


@pytest.mark.parametrize("adjust", [False, True])
def test_errors_with_replacement_are_near_those_of_a_number(adjust):
    d = simulate(3, 20_000, level=0).assign(cause=1)
    plain = cf.Study(d.assign(free=d.time.clip(0, 1.5)), "free ~ 1", "a ~ x + z")
    expected = cf.Matching(plain, adjust=adjust).fit()
    found = cf.Matching(study(d), measure="rmst_difference", adjust=adjust).fit()
    np.testing.assert_allclose(found.bse, expected.bse, rtol=0.05)


def test_censoring_by_a_covariate_does_not_bias_the_default():
    d = simulate(4, 100_000, slope=1.0, steps=10_000)
    default, plain = (
        cf.Matching(study(d, 1, **options), measure=BOTH).fit()
        for options in ({}, {"observed": "~ 1"})
    )
    assert (default.tvalues.abs() < 3).all() and (plain.tvalues < -4).all()


def test_the_correction_removes_the_bias_of_distant_partners():
    own = study(simulate(5, 30_000, level=-0.2))
    plain, corrected = (
        cf.Matching(own, measure=BOTH, replace=False, adjust=adjust).fit()
        for adjust in (False, True)
    )
    assert (corrected.tvalues.abs() < 3).all() and (plain.tvalues > 6).all()
    assert "pseudo-values" in str(corrected.summary())


@pytest.mark.parametrize("seed", range(4))
def test_a_corrected_curve_never_falls_and_its_band_holds_its_intervals(seed):
    fit = cf.Matching(study(simulate(seed, 150, level=-0.3)), replace=bool(seed % 2)).fit()
    curve = fit.risk_curve()
    frame, band = curve.summary_frame(), curve.confidence_band()
    assert (frame.groupby("strategy").estimate.diff().dropna() >= 0).all()
    assert frame.estimate.between(0, 1).all() and not curve.at_bound.any()
    assert (band.lower <= frame.lower).all() and (band.upper >= frame.upper).all()


def test_risks_at_two_times_have_the_correlation_of_their_events():
    d = simulate(6, 8000, level=0.5).assign(cause=1)
    own = cf.Study(d, "Surv(time, cause) ~ 1", "a ~ z", horizon=[0.1, 1.5])
    fit = cf.Matching(own, measure="mean", adjust=False).fit()
    early, late = fit.params.iloc[:2]
    found = fit.cov_params().iloc[0, 1] / fit.bse.iloc[:2].prod()
    assert found == pytest.approx(np.sqrt(early * (1 - late) / (late * (1 - early))), abs=0.05)


def test_partners_that_are_too_few_are_not_corrected():
    d = simulate(7)
    own = study(d.drop(d.index[d.a == 1][14:]), 0.3)  # three coefficients need 15
    default, plain = (cf.Matching(own, adjust=adjust).fit() for adjust in (True, False))
    np.testing.assert_allclose(default.params, plain.params)
    assert "no correction for bias" in default.methods() and "corrected for" not in plain.methods()
    assert "corrected for" not in default.methods()


def test_a_horizon_beyond_the_matched_rows_is_left_out_or_refused():
    d = simulate(8)
    partners = cf.Matching(study(d), **PLAIN).fit().matched_data().query("a == 0 and time > 1")
    d.loc[partners.index, ["time", "cause"]] = 1, 0
    with pytest.raises(cf.CfstatsError, match="a = 0 among the matched rows, which ends at 1"):
        cf.Matching(study(d), **PLAIN).fit()
    with pytest.warns(cf.CfstatsWarning, match="time 1.5 are left out"):
        fit = cf.Matching(study(d, [0.5, 1.5]), **PLAIN).fit()
    assert fit.summary_frame()["horizon"].tolist() == [0.5]
    assert fit.risk_curve().summary_frame().query("strategy == 0")["horizon"].max() == 1
    open_ended, by_then = (
        cf.Matching(study(d, horizon, observed="~ 1"), **PLAIN).fit() for horizon in (None, 1)
    )
    np.testing.assert_allclose(open_ended.params, by_then.params)


def test_an_arm_with_no_events_has_a_limit():
    d = simulate(9)
    fit = cf.Matching(study(d.assign(cause=d.cause * (1 - d.a))), measure=["mean", "hazard_ratio"])
    frame = fit.fit().summary_frame().iloc[1:]
    assert (frame.estimate == 0).all() and frame.upper.between(0.005, 0.2).all()


def test_crossing_hazards_are_found_and_a_hazard_ratio_has_an_e_value():
    d = simulate(10, 2000)
    steady, crossing = (
        cf.Matching(study(rows, None), measure="hazard_ratio").fit()
        for rows in (d, d.assign(time=d.time ** (1 + d.a)))
    )
    assert crossing.test_proportional_hazards().pvalue < 1e-4
    assert steady.test_proportional_hazards().pvalue > 0.01
    assert steady.e_value()["estimate"].item() == steady.params.item()


def test_row_order_and_horizon_do_not_choose_among_tied_partners():
    d = simulate(11)
    d[["x", "z"]] = d[["x", "z"]].round()
    shuffled = d.sample(frac=1, random_state=0, ignore_index=True)
    first, second, later = (
        cf.Matching(study(rows, horizon), measure=BOTH, replace=False).fit()
        for rows, horizon in ((d, 1), (shuffled, 1), (d, 2))
    )
    pd.testing.assert_frame_equal(first.summary_frame(), second.summary_frame())
    pd.testing.assert_frame_equal(first.pairs(), later.pairs())


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_bootstrap_agrees_with_the_sandwich(cluster):
    own = study(simulate(12, slope=0.5).assign(site=np.arange(600) % 100), cluster=cluster)
    model = cf.Matching(own, measure=BOTH, replace=False)
    resampled = model.fit("bootstrap", n_boot=2000, n_jobs=1)
    np.testing.assert_allclose(resampled.bse, model.fit("HC0").bse, rtol=0.06)


def test_external_controls_from_two_sources():
    d = simulate(13, 6000)
    d["s"] = d.a | (np.arange(6000) % 5 == 0)
    own = cf.Study(d, "Surv(time, cause > 0) ~ x", "a ~ x + z", "s ~ x + z", horizon=1)
    fit = cf.Matching(own, measure=BOTH).fit()
    assert (fit.tvalues.abs() < 3).all()
    assert "being in the trial times the probability of treatment" in fit.methods()
    counts = fit.matched_data().groupby("a").size().tolist()
    assert fit.risk_curve([0.5]).numbers_at_risk([0])["at_risk"].tolist() == counts


def test_errors_are_sums_by_set_and_by_unmatched_row():
    model = cf.Matching(study(simulate(14, slope=1.0)), measure="mean", **PLAIN)
    rows = influence_of(MatchedCohort(model).mean(model.rows[0].cells[0], "outcome"), 600)
    sets = model.matches.sets
    by_set, outside = np.bincount(sets[sets >= 0], rows[sets >= 0]), rows[sets < 0]
    assert outside @ outside > 1e-7  # through the model for censoring
    expected = np.sqrt(len(by_set) * by_set.var() + outside @ outside)
    assert model.fit("HC0").bse.iloc[0] == pytest.approx(expected, rel=1e-9)
