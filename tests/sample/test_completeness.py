"""Weights for incomplete rows, and the sampling error of published means."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def simulate(n, seed=0):
    """The effect is 1 + z, and z decides who lacks x."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "u": rng.random(n)})
    d["s"], d["a"] = rng.integers(2, size=n), rng.binomial(1, expit(0.4 * d.x))
    d["y"] = d.x + d.a * (1 + d.z) + rng.normal(size=n)
    d["w"], d["site"] = rng.uniform(0.5, 2, n), rng.integers(40, size=n)
    return d.assign(full=d.x, x=d.x.mask(d.u < expit(1.2 * d.z - 1.6)))


def study_of(data, **changes):
    return cf.Study(data, "y ~ x + z", "a ~ x + z", **changes)


def effect(study, *args, **options):
    return cf.TreatmentEffect(study, estimator="dr", **options).fit(*args)


def covers(fit, truth=1):
    return (np.abs(fit.params - truth) < 3 * fit.bse).all()


def test_the_weights_are_those_of_a_logistic_model():
    d = simulate(1500)
    chance = smf.logit("seen ~ a * (y + z)", d.assign(seen=1 * d.x.notna())).fit(disp=0).predict()
    by_hand = study_of(d.assign(w=1 / chance).dropna(), weights="w")
    assert_allclose(effect(study_of(d)).params, effect(by_hand).params)


def test_the_default_describes_everyone_and_dropping_does_not():
    d = simulate(8000)
    assert covers(effect(study_of(d)))
    assert not covers(effect(study_of(d, missing="drop")))
    assert effect(study_of(d, missing="drop")).params.equals(effect(study_of(d.dropna())).params)


def test_a_stray_gap_does_not_keep_a_covariate_out_of_the_model():
    d = simulate(8000)
    d["y"] += 3 * np.random.default_rng(1).normal(size=len(d))  # so that y says little of z
    assert covers(effect(study_of(d.assign(z=d.z.mask(d.index < 3)))))


def test_few_gaps_and_blank_rows_are_dropped_unless_weights_are_asked_for():
    d = simulate(1000)
    few = d.assign(x=d.x.where(d.index < 150, d.full)).reindex(range(1400))
    assert_allclose(effect(study_of(few)).params, effect(study_of(few.dropna())).params)
    assert study_of(few, missing="weight").prepared.sample.completeness is not None


def test_a_column_that_one_model_reads_is_weighted_for_too():
    d = simulate(8000)
    d = d.assign(g=np.where(d.x.isna(), None, d.s), x=d.full)
    assert covers(effect(study_of(d), by="g"))


@pytest.mark.parametrize("changes", [{}, {"cluster": "site"}, {"trial": "s ~ z"}])
def test_influence_is_the_derivative_in_each_rows_weight(changes):
    d = simulate(400)
    study = study_of(d, weights="w", **changes)
    fit, model = effect(study, "HC0"), study.prepared.sample.completeness
    for row in 3, len(model.rows) - 1:  # a complete row, and an incomplete one
        unit = model.units.cluster[row] if "cluster" in changes else row
        same = model.units.spread(np.arange(model.units.count) == unit)
        moved = d.assign(w=d.w * (1 + 1e-5 * np.isin(d.index, model.rows[same])))
        slope = (effect(study.replace(data=moved)).params - fit.params) / 1e-5
        scale = np.sqrt(40 / 39) if "cluster" in changes else 1
        assert_allclose(fit.estimates.deviations[:, unit], scale * slope, atol=1e-6)


def test_the_bootstrap_refits_the_weights():
    study = study_of(simulate(1500))
    assert_allclose(effect(study, "bootstrap").bse, effect(study).bse, rtol=0.1)


@pytest.mark.parametrize("changes", [{}, {"cluster": "site"}])
def test_the_incomplete_rows_are_shared_out_with_the_others(changes):
    d = simulate(600)
    sample = study_of(d, **changes).prepared.sample
    chosen = (sample.frame.site < 20).to_numpy()
    first, second = sample.supplied(chosen), sample.supplied(~chosen)
    assert sorted([*first.index, *second.index]) == list(d.index)
    assert first.x.isna().mean() == pytest.approx(d.x.isna().mean(), abs=0.06)
    assert set(first.site).isdisjoint(second.site) == bool(changes)


def test_a_group_with_no_complete_row_is_refused_with_a_cure_that_works():
    d = simulate(800).assign(lab=lambda d: np.where(d.site < 8, "none", "some"))
    d = d.assign(x=d.full.mask(d.lab == "none"))
    with pytest.raises(cf.CfstatsError, match=r"lab = 'none'.*missing=\"drop\""):
        cf.Study(d, "y ~ x + lab", "a ~ x")
    assert cf.Study(d, "y ~ x + lab", "a ~ x", missing="drop").nobs == d.x.count()


@pytest.mark.parametrize("cov_type", ["HC0", "bootstrap"])
def test_published_means_add_their_own_variance(cov_type):
    d = simulate(2000)
    exact = cf.Study(d, "y ~ full + z", "a ~ full", target_means={"z": 0.3, "full": 0})
    fits = [effect(study, cov_type) for study in (exact, exact.replace(target_n=100))]
    assert fits[0].params.equals(fits[1].params)
    # The effect's slope in z is 1, and z has a variance of 1.
    assert_allclose(fits[1].bse ** 2 - fits[0].bse ** 2, 1 / 100, rtol=0.15)
    with pytest.raises(cf.CfstatsError, match="target_means"):
        study_of(d, target_n=100)


def test_gaps_that_depend_on_a_covariate_differently_in_each_arm():
    d = simulate(20_000)
    assert covers(effect(study_of(d.assign(x=d.full.mask(d.u < expit(d.z * (2 * d.a - 1) - 1))))))


def test_gaps_that_depend_on_the_subgroup():
    d = simulate(20_000)
    d = d.assign(x=d.full.mask(d.u < 0.05 + 0.55 * d.s), y=d.y + 3 * d.a * d.s)
    assert covers(effect(study_of(d), by="s"), [1, 4])


def test_gaps_that_are_few_but_fall_in_a_small_arm():
    d = simulate(20_000)
    d = d.assign(a=1 * (d.site < 3), y=1 * (d.w > 1.5))
    assert covers(effect(study_of(d.assign(x=d.full.mask(d.u < d.a * (0.2 + 0.4 * d.y))))), 0)


def test_gaps_that_depend_on_an_early_event():
    d = simulate(20_000)
    d["t"] = np.random.default_rng(1).exponential(6, len(d))
    d = d.assign(x=d.full.mask(d.u < 0.1 + 0.5 * d.a * (d.t < 1)), y=1)
    assert covers(effect(cf.Study(d, "Surv(t, y) ~ x + z", "a ~ x + z", horizon=[1, 3])), 0)


def test_rows_that_lack_the_outcome_too_are_stood_for():
    d = simulate(8000)
    assert covers(effect(study_of(d.assign(y=d.y.where(d.x.notna())))))


def test_a_source_with_no_complete_row_is_named():
    d = simulate(400)
    with pytest.warns(cf.CfstatsWarning, match="No row of the trial is complete"):
        study_of(d.assign(x=d.full.mask(d.s == 1)), trial="s ~ z")


def test_gaps_that_are_few_but_hold_a_third_of_the_events():
    d = simulate(30_000)
    d["risk"] = expit(d.full - 3.6)
    d["y"] = np.random.default_rng(1).binomial(1, d.risk)
    d = d.assign(x=d.full, risk=d.risk.mask(d.u < 0.02 + 0.3 * d.y))
    options = {"metric": "oe_ratio", "strategy": 0, "estimator": "dr"}
    assert covers(cf.Performance("risk", study_of(d), **options).fit())
