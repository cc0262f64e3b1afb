"""A model's life in a LongStudy. With one period it is a Study, which has peers of its own."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import logit

import cfstats as cf
from cfstats.study.resampled import resampled

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
DATA = cf.datasets.sustained(1200, 3, 7).assign(clinic=lambda d: d["id"] % 40)
TRIALS = {"eligible": "cumulative(lag(treated)) == 0", "starts": "every", "horizon": 2}
X = "marker + age"


def long(data=DATA, outcome="Event(event)", **changes):
    given = {"unit": "id", "time": "period", "horizon": 3}
    given |= {"cause": 1} if outcome == "Event(event)" else {}
    return cf.LongStudy(data, f"{outcome} ~ {X}", f"treated ~ {X}", **given | changes)


def one_period():
    rows = DATA.query("period == 0").assign(y=lambda d: 1 * (d["id"] % 7 < 2 + d["marker"]))
    rows["g"] = -0.1 * np.tanh(rows["marker"])
    return long(rows, "y", horizon=1), cf.Study(rows, f"y ~ {X}", f"treated ~ {X}")


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso", "firth"])
def test_one_period_has_the_penalized_fit_of_a_study(penalty, estimator):
    asked = {"strategy": 0, "estimator": estimator, "penalty": penalty}
    ours, plain = (
        cf.TailoredModel("~ marker + offset(age / 100)", s, **asked).fit() for s in one_period()
    )
    assert_allclose(ours.params, plain.params, rtol=1e-5)


def test_one_period_has_the_benefit_and_optimism_of_a_study():
    ours, plain = (cf.Performance("g", s, strategy=1, versus=0).fit("HC0") for s in one_period())
    assert_allclose(ours.params, plain.params, rtol=1e-5)
    assert_allclose(ours.bse, plain.bse, rtol=1e-4)
    asked = {"metric": "auc", "strategy": 0, "estimator": "dr", "n_boot": 3}
    ours, plain = (cf.bootstrap_validate(f"~ {X}", s, **asked) for s in one_period())
    assert_allclose(ours.params, plain.params, rtol=1e-6)


def test_an_update_is_the_weighted_regression_on_the_score():
    old, new = long().split(0.5, seed=1)
    model = cf.TailoredModel(f"~ {X}", old, strategy=0, penalty="ridge", strength=0.02).fit()
    rows = new.data.assign(w=new.weights(strategy=0))
    rows["lp"] = logit(model.predict(rows)).groupby(rows["id"]).transform("first")
    scored = new.replace(data=rows)
    expected = cf.TailoredModel("~ lp", scored, strategy=0, estimator="ipw").fit()
    found = model.update(new, "slope", estimator="ipw")
    assert_allclose(found.params, expected.params, rtol=1e-6)
    assert_allclose(found.bse, expected.bse, rtol=1e-6)
    # Plain weights differ from ours by a factor in each period, which is near one.
    ends = rows[(rows["w"] > 0) & ((rows["event"] > 0) | (rows["period"] == 2))]
    x, family = sm.add_constant(ends["lp"]), sm.families.Binomial()
    plain = sm.GLM(1 * (ends["event"] == 1), x, family, var_weights=ends["w"]).fit()
    assert (np.abs(found.params.to_numpy() - plain.params) < 0.1 * found.bse.to_numpy()).all()


def test_a_saved_model_reads_a_history_at_time_zero(tmp_path):
    train, test = long(**TRIALS).split(0.5, seed=1)
    model = cf.TailoredModel("~ age + lag(marker)", train, strategy=0).fit()
    model.save(path := tmp_path / "model.json")
    ours, loaded = (cf.Performance(m, test, strategy=0).fit() for m in (model, cf.load(path)))
    assert_allclose(loaded.params, ours.params, rtol=1e-12)
    assert f"{train.nobs} people" in " ".join(cf.load(path).equation().split())


def test_a_value_at_each_horizon_may_fall(tmp_path):
    data = DATA.assign(z=DATA["marker"] ** 2 - 3.0 * DATA["period"])
    study, rows = long(data, "z", horizon=[1, 3]), pd.DataFrame({"age": [50, 60]})
    cf.TailoredModel("~ age", study, strategy=0).fit().save(path := tmp_path / "model.json")
    model = cf.load(path)
    assert_allclose(model.predict(rows, horizon=1) - model.predict(rows, horizon=3), 6, atol=0.7)
    assert "At time 3" in model.equation() and "At time 3" in str(model.risk_table(age=50))


def test_a_loaded_model_of_benefit_knows_its_sign(tmp_path):
    train, test = long().split(0.5, seed=1)
    cf.TailoredModel("~ age", train, strategy=1, versus=0).fit().save(path := tmp_path / "b.json")
    with pytest.raises(cf.CfstatsError, match="wrong sign"):
        cf.Performance(cf.load(path), test, strategy=0, versus=1)


@pytest.mark.parametrize("label", [int, str])
@pytest.mark.parametrize("changes", [{}, TRIALS, {"cluster": "clinic"}, {"eligible": "marker > 0"}])
def test_a_resample_has_whole_people(changes, label):
    data = DATA.assign(who=DATA["id"], id=DATA["id"].map(label), row=DATA.index)
    study = long(data.sample(frac=1, random_state=0), **changes)
    sample = study.prepared.sample
    counts = np.random.default_rng(0).poisson(1, sample.units.count)
    train, copied = resampled(study, counts)
    assert (np.bincount(copied, minlength=sample.count) == sample.units.spread(counts)).all()
    assert train.prepared.sample.frame["row"].tolist() == sample.frame["row"].iloc[copied].tolist()
    people = train.data.groupby("id").agg({"who": ["first", "nunique", "size"]})["who"]
    assert (people["nunique"] == 1).all()
    assert (people["size"] == people["first"].map(data["who"].value_counts())).all()
    first, second = (set(part.data["who"]) for part in train.split())
    assert first.isdisjoint(second)


def test_sequential_trials_are_validated_as_one_would_by_hand():
    study, asked, drawn = long(**TRIALS), {"strategy": 0, "estimator": "ipw"}, []

    def procedure(train):
        drawn.append(train.data)
        return cf.TailoredModel(f"~ {X}", train, **asked)

    def gap(rows):
        own = long(rows, **TRIALS)
        model = cf.TailoredModel(f"~ {X}", own, **asked).fit()
        scores = (cf.Performance(model.predict(s.data), s, **asked).fit() for s in (own, study))
        return np.subtract(*(each.params.item() for each in scores))

    found = cf.bootstrap_validate(procedure, study, n_boot=2, **asked)
    assert_allclose(found.optimism, np.mean([gap(rows) for rows in drawn[1:3]]), rtol=1e-6)
    assert "whole people" in found.methods()


def hazard(study):
    return cf.MarginalStructuralModel("~ treated + followup()", study).fit()


@pytest.mark.parametrize(
    "make",
    [
        hazard,
        lambda study: hazard(study).risks(),
        lambda study: cf.TreatmentEffect(study).fit().risk_curve(),
        lambda study: cf.TailoredModel(f"~ {X}", study, strategy=0).fit(),
        cf.LongStudy.overlap,
        cf.LongStudy.balance,
    ],
)
def test_results_lose_their_rows(make):
    results = make(long())
    expected = str(results.summary())
    results.remove_data()
    stored = pickle.dumps(results)
    assert len(stored) < 20_000
    assert sum(value.tobytes() in stored for value in DATA["marker"].to_numpy()) == 0
    assert str(pickle.loads(stored).summary()) == expected
    assert pickle.loads(stored).plot().has_data()


def test_a_model_of_the_hazard_is_not_handed_over():
    with pytest.raises(cf.CfstatsError, match="of the hazard, so it has no save"):
        hazard(long()).save("model.json")


def test_cross_validation_of_a_risk_leaves_out_the_estimator_that_has_seen_the_folds():
    formulas = "Event(event) ~ marker", "treated ~ marker"
    data = cf.datasets.sustained(600, 3, 1)
    study = cf.LongStudy(data, *formulas, unit="id", time="period", cause=1, horizon=3)
    found = cf.cross_validate("~ marker", study, strategy=0)
    assert found.summary_frame()["estimator"].tolist() == ["ipw", "dr"]
    with pytest.raises(cf.CfstatsError, match="seen every fold"):
        cf.cross_validate("~ marker", study, strategy=0, estimator="om")
    corrected = cf.bootstrap_validate("~ marker", study, strategy=0, n_boot=5)
    assert "could not check" not in str(corrected)
