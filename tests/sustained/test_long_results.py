"""What a long study inherits: predictions, curves, comparisons, pooling, and its diagnostics."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.models.performance.metrics import METRICS


def risk(d):
    return expit(-1.9 + 0.6 * d["marker"])


def test_every_metric_finds_its_value_in_a_cohort_that_was_never_treated(make_long):
    forced = cf.datasets.sustained(200_000, 4, 1, lost=None, strategy="never")
    people = forced.groupby("id").agg(
        marker=("marker", "first"), event=("event", "last"), time=("period", "size")
    )
    people["a"] = np.arange(len(people)) % 2
    known = cf.Study(people, "Surv(time, event) ~ 1", "a ~ 1", cause=1, horizon=4)
    asked = {"metric": list(METRICS), "threshold": 0.15}
    truth = (
        cf.Performance(risk, known, strategy=cf.Strategy(0.5), estimator="ipw", **asked)
        .fit()
        .params
    )
    study = make_long(cf.datasets.sustained(12_000, 4, 2))
    for estimator in ("om", "ipw", "dr", "tmle"):
        found = cf.Performance(risk, study, strategy=0, estimator=estimator, **asked).fit()
        assert np.abs((found.params.to_numpy() - truth.to_numpy()) / found.bse).max() < 3.5
    naive = cf.Performance(
        risk, study, metric="oe_ratio", strategy="natural", estimator="ipw"
    ).fit()
    assert naive.conf_int().iloc[0, 1] < truth.filter(like="oe_ratio").item()


def test_a_prediction_is_read_at_time_zero_however_it_is_given(make_long):
    data = cf.datasets.sustained(800, 4, 7).sample(frac=1, random_state=0).assign(risk=risk)
    first = data.query("period == 0")
    given = [
        "risk",
        risk,
        data["risk"],
        data["risk"].to_numpy(),
        first["risk"],
        first["risk"].to_numpy(),
    ]
    found = [cf.Performance(each, make_long(data), metric="auc").fit().params for each in given]
    assert_allclose(found, [found[0]] * len(given))


def test_people_stay_whole_in_a_split_and_in_cross_validation(make_long):
    study = make_long(cf.datasets.sustained(1500, 5, 7), eligible="period == 1", horizon=3)
    train, test = study.split(0.5, seed=1)
    assert set(train.data["id"]).isdisjoint(test.data["id"])
    assert train.nobs + test.nobs == study.nobs
    model = cf.TailoredModel("~ marker + lag(marker)", train, strategy=0).fit()
    by_hand = test.data.assign(**{"lag(marker)": lambda d: d.groupby("id")["marker"].shift()})
    found, expected = (
        cf.Performance(g, test, strategy=0).fit() for g in (model, model.predict(by_hand))
    )
    assert_allclose(found.params, expected.params)
    with pytest.raises(cf.CfstatsError, match="trained"):
        cf.Performance(model, study, strategy=0)
    folded = cf.cross_validate(
        "~ marker + lag(marker)", study, metric="auc", strategy=0, estimator="dr"
    )
    # The marker drives the risk, so each fold's model ranks people nearly as it does.
    ranked = cf.Performance("marker", study, metric="auc", strategy=0, estimator="dr").fit()
    assert folded.nobs == study.nobs
    assert abs(folded.params.item() - ranked.params.item()) < ranked.bse.item()
    assert_allclose(folded.bse.item(), ranked.bse.item(), rtol=0.25)


def test_a_risk_curve_has_the_risks_at_each_horizon_and_counts_followers(make_long):
    study = make_long()
    curve = cf.TreatmentEffect(study, estimator="dr").fit().risk_curve()
    each = cf.TreatmentEffect(
        study.replace(horizon=range(1, 5)), measure="mean", estimator="dr"
    ).fit()
    later = curve.summary_frame().query("horizon > 0")
    assert_allclose(later[["estimate", "se"]], each.summary_frame()[["estimate", "se"]], rtol=1e-9)
    following = study.overlap().summary_frame()["following"]
    assert curve.numbers_at_risk([1, 2, 3, 4])["at_risk"].tolist() == following.tolist()
    assert len(curve.plot().lines) >= 2 and curve.confidence_band()["upper"].notna().all()


def test_a_number_at_several_horizons_may_fall(make_long):
    data = cf.datasets.sustained(1500, 4, 7).assign(y=lambda d: d["marker"] - d["period"])
    study = make_long(data, outcome="y ~ age", treatment="treated ~ age", horizon=[1, 3])
    first, third = (
        cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="dr").fit().params
    )
    assert first > third + 1.5
    model = cf.TailoredModel("~ age", study, strategy=1).fit()
    assert (model.predict(horizon=1) > model.predict(horizon=3)).all()


def test_benchmarks_pooling_and_tables_work(make_long, rich):
    studies = [
        make_long(rich.assign(age=rich["age"] + k * rich["male"]), trial="s ~ age")
        for k in range(3)
    ]
    fits = [cf.TreatmentEffect(study, estimator="dr").fit() for study in studies]
    gap = fits[0].benchmark()
    assert_allclose(abs(gap.params.item()), abs(fits[0].params.iloc[0] - fits[0].params.iloc[1]))
    pooled = cf.pool(fits)
    assert_allclose(pooled.params, np.mean([fit.params for fit in fits], axis=0), atol=1e-4)
    assert pooled.risk_curve().summary_frame()["horizon"].max() == 4
    assert "People analysed" in str(cf.summary_col(fits[:2]))
    assert (fits[0].e_value()["e_value"] > 1).all()
    assert_allclose(pickle.loads(pickle.dumps(fits[0])).conf_int(), fits[0].conf_int())
    for words in (
        "1,400 people",
        "left during a period",
        "left after a period",
        "covariates, treatment, loss",
    ):
        assert words in fits[0].methods()


def test_the_followers_add_up_from_period_to_period(make_long, rich):
    overlap = make_long(rich).overlap([0, cf.Strategy(1, grace=1)])
    for _, part in overlap.summary_frame().groupby("strategy", sort=False):
        left = part["at_risk"] - part[["departed", "lost", "events", "competing"]].sum(axis=1)
        assert part["at_risk"].tolist() == [1400, *left[:-1]]
    assert "1 (grace 1)" in str(overlap.summary())
    assert [len(overlap.plot(of=of).lines) for of in ("followers", "weights")] == [5, 4]


def test_weights_balance_a_confounder_in_every_period(make_long):
    data = cf.datasets.sustained(30_000, 4, 1, lost=None, confounding=1)
    study = make_long(data)
    balance = study.balance(strategy=1)
    marker = balance.summary_frame().query("term == 'marker'")
    assert marker["before"].min() > 0.08 and marker["after"].abs().max() < 0.03
    first, w = data.query("period == 0")["marker"], study.weights(1)[data["period"] == 0]
    assert_allclose(
        marker["after"].iloc[0], (np.average(first, weights=w) - first.mean()) / first.std()
    )
    assert "Marker" in str(balance.summary(labels={"marker": "Marker"}))
    assert "marker" in balance.plot(term="marker").get_ylabel()


def test_a_cohort_that_all_start_untreated_is_told_its_assumptions_and_its_options(make_long):
    data = cf.datasets.sustained(1500, 4, 1)
    study = make_long(data[data.groupby("id")["treated"].transform("first") == 0])
    found = cf.TreatmentEffect(study, strategy=cf.Strategy(1, grace=2), estimator="dr").fit()
    assert "no unmeasured confounding" in found.methods()
    with pytest.raises(cf.CfstatsError, match=r'grace=.*starts="every"'):
        cf.TreatmentEffect(study).fit()


def test_new_rows_are_asked_for_the_past_that_a_model_reads(make_long):
    model = cf.TailoredModel("~ lag(marker)", make_long(), strategy=0).fit()
    with pytest.raises(cf.CfstatsError, match="no past"):
        model.predict(make_long().data)


def test_risks_are_drawn_against_whole_periods(make_long):
    ax = cf.MarginalStructuralModel("~ treated + followup()", make_long()).fit().risks().plot()
    assert ax.get_xlabel() == "Periods from time zero" and not (ax.get_xticks() % 1).any()
