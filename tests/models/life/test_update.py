"""Updating a model in a new population."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import cfstats as cf

TERMS = "~ rcs(x, 3) + g + offset(z / 4)"


def thirds(data, outcome="y", **more):
    parts = (data.iloc[start::3] for start in range(3))
    return [cf.Study(part, f"{outcome} ~ x + z", "a ~ x + z", **more) for part in parts]


@pytest.mark.parametrize("method", ["intercept", "slope"])
@pytest.mark.parametrize("formula", [TERMS, "~ 0 + x + z"])
def test_an_update_agrees_with_statsmodels(messy, method, formula):
    old, new, _ = thirds(messy)
    model = cf.TailoredModel(formula, old, strategy=1).fit()
    ours = model.update(new, method, estimator="unadjusted", cov_type="HC0")
    rows = new.data[new.data.a == 1]
    lp = logit(model.predict(rows))
    x, offset = (sm.add_constant(lp), None) if method == "slope" else (lp * 0 + 1, lp)
    theirs = sm.GLM(rows.y, x, sm.families.Binomial(), offset=offset).fit(cov_type="HC0")
    np.testing.assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-6)
    found, wanted = (
        ours.get_prediction(rows),
        theirs.get_prediction(theirs.model.exog, offset=offset),
    )
    np.testing.assert_allclose(found.predicted_mean, wanted.predicted_mean, rtol=1e-6)
    np.testing.assert_allclose(found.se_mean, wanted.se_mean, rtol=1e-6)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
@pytest.mark.parametrize(
    ("outcome", "more"),
    [("y", {}), ("score", {}), ("count", {"family": "poisson", "offset": "log(years)"})],
)
def test_an_update_is_the_calibration_line(messy, estimator, outcome, more):
    old, new, _ = thirds(messy, outcome, **more)
    model = cf.TailoredModel(TERMS, old, strategy=1, estimator=estimator).fit()
    metrics = ["calibration_intercept", "calibration_slope"]
    line = cf.Performance(model, new, metric=metrics, strategy=1, estimator=estimator).fit()
    found = [model.update(new, m).summary_frame().iloc[-1] for m in ("intercept", "slope")]
    for column in ("estimate", "se", "pvalue"):
        wanted = line.summary_frame()[column]
        np.testing.assert_allclose([row[column] for row in found], wanted, rtol=1e-5)


def test_each_horizon_is_updated_with_its_own_predictor(messy):
    old, new, _ = thirds(messy, "Surv(time, event)", horizon=[1, 2])
    model = cf.TailoredModel("~ x + z", old, strategy=1, estimator="ipw").fit()
    both = model.update(new, "slope")
    for horizon, beta, (a, b) in zip(
        (1, 2), *(r.params.to_numpy().reshape(2, -1) for r in (model, both)), strict=True
    ):
        row = new.data.iloc[:1].assign(x=0.3, z=0.2)
        wanted = expit(a + b * (beta @ [1, 0.3, 0.2]))
        assert both.predict(row, horizon=horizon).item() == pytest.approx(wanted)
    with pytest.raises(cf.CfstatsError, match="the model's horizons"):
        model.update(new.replace(horizon=1.5))
    assert model.update(new.replace(horizon=2)).predict().between(0, 1).all()


def test_an_update_lives_on(messy, tmp_path):
    old, new, third = thirds(messy)
    model = cf.TailoredModel(TERMS, old, strategy=1, penalty="ridge").fit()
    updated = pickle.loads(pickle.dumps(model.update(new, "slope")))
    assert updated.bse.gt(0).all() and "ridge" in updated.methods() and "Slope" in str(updated)
    assert updated.confidence_band().notna().all(axis=None)
    assert cf.Performance(updated, third, strategy=1).fit().params.notna().all()
    twice = updated.update(third, "slope")
    np.testing.assert_allclose(twice.predict(), model.update(third, "slope").predict())
    for seen in (old, new, third):
        with pytest.raises(cf.CfstatsError, match="rows trained"):
            cf.Performance(twice, seen, strategy=1)
    updated.save(tmp_path / "updated.json")
    loaded = cf.load(tmp_path / "updated.json")
    assert (
        loaded.get_prediction(messy)
        .summary_frame()
        .equals(updated.get_prediction(messy).summary_frame())
    )
    assert loaded.update(third, "slope").params.equals(twice.params)
    assert updated.model.on(third).fit().params.equals(model.update(third, "slope").params)
    with pytest.warns(cf.CfstatsWarning, match="Update it in new rows"):
        model.update(old)


def test_the_bootstrap_agrees_with_the_sandwich(messy):
    old, new, _ = thirds(messy, "score")
    model = cf.TailoredModel("~ x + z", old, strategy=1, versus=0, estimator="dr").fit()
    resampled = model.update(new, "slope", cov_type="bootstrap", n_boot=1000, n_jobs=1)
    np.testing.assert_allclose(resampled.bse, model.update(new, "slope").bse, rtol=0.15)


def test_a_model_from_two_sources_is_updated_in_one(cohort, make_study):
    model = cf.TailoredModel("~ age", make_study(cohort[::2]), strategy=1, analysis="joint").fit()
    assert set(model.update(make_study(cohort[1::2])).summary_frame().analysis) == {"joint"}
    alone = make_study(cohort[1::2].query("s == 0"), trial=None)
    assert set(model.update(alone).summary_frame().analysis) == {"observational"}


def test_refusals(messy, tmp_path):
    old, new, _ = thirds(messy)
    model = cf.TailoredModel(TERMS, old, strategy=1).fit()
    cf.TailoredModel("~ x", old, strategy=cf.Strategy("x > 0")).fit().save(tmp_path / "rule.json")
    for words, call in {
        "Did you mean 'slope'": lambda: model.update(new, "slop"),
        "Study": lambda: model.update(new.data),
        "is not": lambda: model.update(thirds(messy, "score")[1]),
        "'g' is not a column": lambda: model.update(thirds(messy.drop(columns="g"))[1]),
        "only for that": lambda: model.update(new, versus=0),
        "has no slope": lambda: cf.TailoredModel("~ 1", old, strategy=1).fit().update(new, "slope"),
        "needs strategy=": lambda: cf.load(tmp_path / "rule.json").update(new),
    }.items():
        with pytest.raises(cf.CfstatsError, match=words):
            call()
