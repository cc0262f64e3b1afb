"""Difference-in-differences with small cohorts, gaps, and dates inside a period."""

import pickle

import numpy as np
import pandas as pd
import pytest
from causaldata import castle
from numpy.testing import assert_allclose
from scipy import stats

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def simulate(cohorts, never, seed=0, periods=8, spread=1):
    """A simulated panel with no effect. `cohorts` maps a first treated period to its size."""
    rng = np.random.default_rng(seed)
    starts = np.repeat([*cohorts, 0], [*cohorts.values(), never])
    unit, t = np.divmod(np.arange(len(starts) * periods), periods)
    level, x, w = rng.normal(size=(3, len(starts)))[:, unit]
    y = level + 0.3 * t + np.where(starts[unit], spread, 1) * rng.normal(size=len(t))
    columns = {"id": unit, "t": t + 1, "first": starts[unit], "y": y, "x": x, "w": np.exp(w / 3)}
    return pd.DataFrame(columns).assign(on=lambda d: d["first"].between(1, d.t), level=level)


def did(data, formula="y ~ 1", **options):
    layout = {"unit": "id", "time": "t", "first_treated": "first"}
    return cf.DiD(formula, data, **layout | options)


def is_near_five_percent(events):
    """Whether their count is within the central 99.9% of its binomial distribution."""
    low, high = stats.binom.interval(0.999, len(events), 0.05)
    return low <= sum(events) <= high


def five(size):
    return dict.fromkeys(range(4, 9), size)


@pytest.mark.parametrize(("treated", "spread"), [(1, 1), (2, 3)])
def test_the_overall_effect_of_few_units_covers(treated, spread):
    frames = (simulate({5: treated}, 30, seed, spread=spread) for seed in range(60))
    assert is_near_five_percent([did(d).fit().aggregate().pvalues.item() < 0.05 for d in frames])


def test_the_band_and_the_pretrends_test_hold_with_cohorts_of_two():
    fits = [did(simulate(five(2), 30, seed)).fit() for seed in range(30)]
    bands = [fit.aggregate("dynamic").confidence_band() for fit in fits]
    assert is_near_five_percent([(band.lower * band.upper > 0).any() for band in bands])
    assert is_near_five_percent([fit.test_pretrends().pvalue < 0.05 for fit in fits])


def test_pretrends_of_the_castle_laws_with_shuffled_dates():
    laws, rng = castle.load_pandas().data, np.random.default_rng(0)
    dates = laws.year.where(laws.post > 0).groupby(laws.sid).min() - 1
    laws, pvalues = laws[["sid", "year", "l_homicide"]].set_axis(["id", "t", "y"], axis=1), []
    for _ in range(30):
        first = laws.id.map(pd.Series(rng.permutation(dates), dates.index))
        pvalues.append(did(laws.assign(first=first)).fit().test_pretrends().pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.001


@pytest.mark.parametrize("options", [{}, {"unit": None}, {"unit": None, "cluster": "id"}], ids=str)
def test_pretrends_sees_a_trend_and_not_an_effect(options):
    data = simulate(five(10), 50)

    def pvalue(y):
        return did(data.assign(y=y), **options).fit().test_pretrends().pvalue

    assert pvalue(data.y + 9 * data.on * data.x) == pytest.approx(pvalue(data.y))
    assert pvalue(data.y + 2 * data.t * (data["first"] > 0)) < 0.01


@pytest.mark.parametrize("estimator", ["dr", "twfe"])
def test_one_unit_in_two_periods_has_students_prediction_interval(estimator):
    data = simulate({2: 1}, 40, periods=2)
    change = data.pivot(index="id", columns="t", values="y").diff(axis=1)[2]
    with pytest.warns(cf.CfstatsWarning, match="cannot check"):
        found = did(data, estimator=estimator).fit()
    peer = stats.ttest_ind(change[:1], change[1:]).confidence_interval()
    assert_allclose(found.conf_int().iloc[0], peer, atol=0.002 * (peer.high - peer.low))


def test_four_units_in_two_periods_have_welchs_error():
    data = simulate({2: 4}, 40, periods=2, spread=3)
    change = data.pivot(index="id", columns="t", values="y").diff(axis=1)[2]
    peer, found = stats.ttest_ind(change[:4], change[4:], equal_var=False), did(data).fit()
    assert found.tvalues.item() == pytest.approx(peer.statistic, rel=1e-3)
    assert found.pvalues.item() == pytest.approx(peer.pvalue, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"estimator": "om", "weights": "w"}, {"control": "not_yet"}, {"unit": None}],
    ids=str,
)
def test_small_cohorts_keep_their_estimates_and_agree_with_their_tests(options):
    model = did(simulate({4: 1, 6: 3, 7: 15}, 30).iloc[:-3], "y ~ x", **options)
    found, plain = pickle.loads(pickle.dumps(model.fit())), model.fit("HC0")
    assert_allclose(found.params, plain.params)
    assert plain.bse.notna().all() and plain.aggregate().conf_int().isna().all(axis=None)
    assert "HC0" in plain.summary().as_text() and "borrow" in found.methods()
    for results in (found, found.aggregate("dynamic")):
        frame = results.summary_frame(0.3)
        assert ((frame.pvalue < 0.3) == (frame.lower * frame.upper > 0)).all()
        assert (frame.upper > frame.lower).all()
    assert found.t_test("ATT(6,7) = 0").pvalue == pytest.approx(found.pvalues["ATT(6,7)"])


@pytest.mark.parametrize("cov_type", ["bootstrap", "HC3"])
def test_resampling_a_small_cohort_is_refused(cov_type):
    with pytest.raises(cf.CfstatsError, match=r"cohort 5 \(2 units\).*Leave cov_type out"):
        did(simulate({5: 2}, 30)).fit(cov_type)


def test_one_unit_against_one_has_no_error():
    found = did(simulate({2: 1}, 1, periods=2)).fit()
    assert found.params.notna().all() and found.conf_int().isna().all(axis=None)


@pytest.mark.parametrize("treated", [2, 20])
def test_an_outcome_without_noise_has_no_interval(treated):
    data = simulate({5: treated}, 30)
    found = did(data.assign(y=data.level + data.t / 7), weights="w").fit().aggregate("dynamic")
    assert found.conf_int().isna().all(axis=None) and found.confidence_band().lower.isna().all()


def test_a_lone_units_spread_is_not_taken_for_a_trend():
    data = simulate({8: 1}, 40, spread=10)
    assert did(data).fit().test_pretrends().df == 1
    drifting = data.assign(y=data.y + 50 * data.t * (data.id == 0))
    assert (
        did(drifting).fit().test_pretrends().pvalue < 0.05 < did(data).fit().test_pretrends().pvalue
    )


def test_a_period_that_few_of_a_cohort_attend_borrows_its_error():
    data = simulate({5: 30}, 30).query("t < 8 or id == 0 or id >= 30")
    found = did(data).fit()
    assert "(1 unit in one period)" in " ".join(found.report.ledger.texts)
    assert found.bse["ATT(5,8)"] > 2 * found.bse["ATT(5,7)"]


def test_a_lone_unit_outside_its_controls_gets_the_outcome_model():
    data = simulate({5: 1}, 30).assign(x=lambda d: d.x.where(d.id > 0, 4))
    with pytest.warns(cf.CfstatsWarning, match="extrapolates"):
        found = did(data, "y ~ x").fit()
    assert_allclose(found.conf_int(), did(data, "y ~ x", estimator="om").fit().conf_int())


@pytest.mark.parametrize("estimator", ["om", "dr"])
def test_gaps_that_depend_on_level_and_gain_leave_no_bias(estimator):
    data = simulate({4: 60, 6: 60}, 100)
    gain = 1 + data.w
    data["y"] = 5 * data.level + data.t * (1 + data.x) + data.on * gain
    missed = data.t.isin([3, 7]) & (gain > 2) | (data.t == 8) & (data.level * data.on > 0)
    whole, found = (did(d, "y ~ x", estimator=estimator).fit() for d in (data, data[~missed]))
    assert found.dropped.empty and found.nobs == (~missed).sum()
    assert_allclose(found.params, whole.params, atol=1e-3)


def test_errors_with_gaps_are_the_derivative_in_each_weight():
    data = simulate({3: 12}, 14, periods=4).sample(frac=0.8, random_state=0)

    def moved(i, step):
        weights = data.w * (1 + step * (data.id == i))
        return did(data.assign(w=weights), "y ~ x", weights="w").fit("HC0")

    base = moved(0, 0)
    slopes = [(moved(i, 1e-6).params - base.params) / 1e-6 for i in data.id.unique()]
    assert_allclose(base.bse, np.linalg.norm(slopes, axis=0), rtol=1e-4)


def test_the_bootstrap_allows_for_filling_gaps():
    model = did(simulate({3: 150}, 150, periods=4).sample(frac=0.6, random_state=0), weights="w")
    # 400 replicates give an error to 3.5%, so this allows over four times that.
    assert_allclose(model.fit("bootstrap", n_boot=400, n_jobs=1).bse, model.fit().bse, rtol=0.15)


def test_a_cohort_that_missed_its_base_period_uses_the_one_before():
    data = simulate({5: 1}, 30)
    y = data.pivot(index="id", columns="t", values="y")
    change, found = y[6] - y[3], did(data.query("id > 0 or t != 4")).fit()
    assert found.params["ATT(5,6)"] == pytest.approx(change[0] - change[1:].mean())


def dated(year, day):
    return pd.to_datetime((2000 + year).astype(str) + day).where(year > 0)


INSIDE = {
    "starts of years": lambda d: (dated(d.t, "-01-01"), dated(d["first"], "-02-15")),
    "ends of years": lambda d: (dated(d.t, "-12-31"), dated(d["first"], "-02-15")),
    "fiscal years": lambda d: (dated(d.t, "-04-06"), dated(d["first"], "-12-15")),
    "periods": lambda d: (dated(d.t, "-01-01").dt.to_period("Y"), dated(d["first"], "-12-31")),
    "numbers": lambda d: (d.t, d["first"] * (1 + 0.01 * (d.id % 7))),
    "float32 tenths": lambda d: ((d.t / 10).astype("float32"), 0.101 * d["first"]),
    "weeks": lambda d: (
        pd.to_datetime(7 * d.t, unit="D"),
        pd.to_datetime(7 * d["first"] + 6, unit="D").where(d["first"] > 0),
    ),
}


@pytest.mark.parametrize("name", INSIDE)
def test_a_date_inside_a_period_makes_it_the_first_treated(name):
    data = simulate({4: 12, 8: 12}, 12)
    time, first = INSIDE[name](data)
    found = did(data.assign(t=time, first=first)).fit()
    assert_allclose(found.params, did(data).fit().params)
    assert ("starts inside it" in " ".join(found.report.ledger.texts)) == (name != "ends of years")


UNSURE = {
    "first working days": (pd.date_range("2020-01-01", periods=6, freq="BMS"), "2020-04-10"),
    "fortnights": (pd.date_range("2020-01-06", periods=6, freq="14D"), "2020-02-26"),
    "five years": (pd.Index(range(1990, 2020, 5)), 2007),
}


@pytest.mark.parametrize("options", [{}, {"unit": None}, {"estimator": "twfe"}])
@pytest.mark.parametrize("name", UNSURE)
def test_a_period_that_may_hold_the_start_is_skipped(name, options):
    times, start = UNSURE[name]
    data = simulate({5: 12}, 12, periods=6)
    data["y"] += 50 * ((data["first"] > 0) & (data.t >= 4))
    first = pd.Series(start, data.index, times.dtype).where(data["first"] > 0)
    with pytest.warns(cf.CfstatsWarning, match="may fall inside"):
        found = did(data.assign(t=times[data.t - 1], first=first), **options).fit().aggregate()
    without = did(data[data.t != 4], **options).fit().aggregate()
    assert_allclose(found.params, without.params)
    assert found.bse.item() == pytest.approx(without.bse.item(), rel=0.02)
    assert "filled in" not in f"{' '.join(found.report.ledger.texts)} {found.methods()}"


def test_nothing_made_from_the_plain_errors_of_a_small_cohort_is_tested():
    with pytest.warns(cf.CfstatsWarning, match="no intervals or tests"):
        found = did(simulate({4: 3}, 30)).fit("HC0")
    averaged = found.aggregate("dynamic")
    assert (averaged.bse > 0).all() and averaged.pvalues.isna().all()
    assert np.isnan(found.wald_test(np.eye(len(found.params))[:2]).pvalue)


def test_only_outcomes_that_are_used_count_as_filled_in():
    data = simulate({5: 12}, 12, periods=6)
    data = data.assign(t=1985 + 5 * data.t, first=2007 * (data["first"] > 0))
    with pytest.warns(cf.CfstatsWarning, match="may fall inside"):
        found = did(data.drop(data.index[data.t == 1995][0])).fit()
    assert "1 unit missed 1 period in all" in " ".join(found.report.ledger.texts)
    assert "filled in" in found.methods()


def test_the_count_of_missed_periods_says_what_it_leaves_out():
    data = simulate({4: 1, 5: 12}, 12)
    gaps = ((data.id == 0) & (data.t == 7)) | ((data.id == 3) & data.t.isin([2, 6]))
    said = " ".join(did(data[~gaps]).fit().report.ledger.texts)
    assert "1 unit missed 2 periods in all, not counting any that a whole cohort lacks" in said
    said = " ".join(did(data[~gaps | (data.id == 0)]).fit().report.ledger.texts)
    assert "1 unit missed 2 periods in all. Each" in said


def test_a_start_between_two_surveys_is_refused_with_a_cure_that_works():
    data = simulate({2: 12}, 12, periods=2)
    with pytest.raises(cf.CfstatsError, match="or the next if its outcome was measured earlier"):
        did(data.assign(t=10 * data.t, first=7 * data["first"]))
    found = did(data.assign(t=10 * data.t, first=10 * data["first"])).fit()
    assert_allclose(found.params, did(data).fit().params)
