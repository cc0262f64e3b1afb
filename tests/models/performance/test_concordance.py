"""The concordance, against R, brute force and numerical derivatives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cfstats as cf

EVERY = ["om", "ipw", "dr", "tmle", "unadjusted"]


def simulate(n, seed, strength=0.8, loss=0.2, competing=0.0):
    """`untreated` is the time of the event without treatment, or infinite after a competing one."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1.7, 1.7, (2, n))
    a = rng.binomial(1, expit(0.5 * x * z))
    first = rng.exponential(3 * np.exp(-strength * x - 0.5 * z))
    other = rng.exponential(size=n) / max(competing, 1e-9)
    ends = np.array([rng.exponential(np.exp(-0.3 * z)) / max(loss, 1e-9), first * (1 + a), other])
    columns = {"x": x, "z": z, "a": a, "time": ends.min(axis=0), "cause": ends.argmin(axis=0)}
    return pd.DataFrame(columns).assign(
        event=lambda d: 1 * (d.cause == 1),
        untreated=np.where(first < other, first, np.inf),
        s=rng.binomial(1, expit(0.3 * x)),
        w=rng.uniform(0.5, 2, n),
    )


def study_of(data, horizon=2, **options):
    return cf.Study(data, "Surv(time, event) ~ x + z", "a ~ x * z", horizon=horizon, **options)


def fit(prediction, study, estimator, cov_type="HC0", **asked):
    asked = {"metric": "concordance", "strategy": 0, "estimator": estimator} | asked
    return cf.Performance(prediction, study, **asked).fit(cov_type)


def by_pairs(time, g, horizon, w=1.0, group=0):
    time, g, w, group = np.broadcast_arrays(time, g, w, group)
    pairs = np.outer(w * (time <= horizon), w) * (time[:, None] < time) * (group[:, None] == group)
    return np.sum(pairs * (1 + np.sign(g[:, None] - g)) / 2) / pairs.sum()


@pytest.mark.parametrize("case", ["messy", "gbsg"])
def test_it_is_r_s_with_few_times_and_near_it_with_many(stored, case):
    if case == "messy":
        data, g = stored("messy"), "risk"
    else:
        data = cf.datasets.breast_cancer().query("trial == 1")
        data, g = data.rename(columns={"hormon": "a"}), "nodes"
    study = cf.Study(data, "Surv(time, event) ~ 1", "a ~ 1", horizon=[2, 5])
    found = fit(g, study, "unadjusted", strategy=None).summary_frame()
    r = stored("survival", f"concordance in {case}")
    gaps = np.abs(found["estimate"].to_numpy() - r["estimate"]) / r["se"]
    assert gaps.max() < (1e-10 if case == "messy" else 0.1)
    np.testing.assert_allclose(found["se"], r["se"], rtol=0.05)


@pytest.mark.parametrize("decimals", [1, 2, 6])
@pytest.mark.parametrize("strength", [0.8, 8])
def test_uncensored_it_counts_every_pair_with_weights_ties_and_competing_events(decimals, strength):
    d = simulate(700, 1, strength, loss=0, competing=0.2)
    d = d.assign(time=d.time.round(decimals) + 0.25, g=10 * d.x.round(1))
    outcome = "Surv(time, factor(cause, levels=[0, 1, 2])) ~ 1"
    study = cf.Study(d, outcome, "a ~ 1", horizon=3, cause=1, weights="w")
    found = fit("g", study, ["ipw", "unadjusted"])
    d = d[d.a == 0]
    expected = by_pairs(d.time.where(d.cause == 1, np.inf), d.g, 3, d.w)
    np.testing.assert_allclose(found.params, expected, atol=1e-12)
    assert all(name in found.methods().split("References")[1] for name in ("Uno H", "Wolbers M"))


def test_a_perfect_order_gives_one_and_a_constant_a_half():
    d = simulate(600, 2)
    models = {"best": -d.untreated.to_numpy(), "constant": 0.3}
    found = fit(models, study_of(d), ["ipw", "unadjusted"]).summary_frame()
    np.testing.assert_allclose(found["estimate"], [1, 1, 0.5, 0.5], atol=1e-12)
    assert found["lower"].iloc[:2].between(0.9, 0.999).all()


@pytest.mark.parametrize(("strength", "competing"), [(0.8, 0.2), (6, 0)])
def test_each_estimator_finds_the_concordance_of_the_untreated_times(strength, competing):
    d = simulate(4000, 3, strength, competing=competing)
    study = cf.Study(d, "Surv(time, cause) ~ x + z", "a ~ x * z", "s ~ x", horizon=2, cause=1)
    found = fit("x", study, EVERY[:4], analysis=["transport", "joint"])
    target = d[d.s == 0]
    assert (np.abs(found.params - by_pairs(target.untreated, target.x, 2)) < 3 * found.bse).all()


def test_influence_values_are_the_derivatives_in_the_weights():
    d = simulate(400, 4)
    rule = {"strategy": cf.Strategy(lambda d: 1 * (d.x > 0.5))}
    found = fit("x", study_of(d, weights="w"), EVERY, **rule)
    direction = np.random.default_rng(0).normal(size=len(d))
    up, down = (
        fit("x", study_of(d.assign(w=d.w * np.exp(h * direction)), weights="w"), EVERY, **rule)
        for h in (1e-4, -1e-4)
    )
    slopes = (up.params - down.params) / 2e-4
    np.testing.assert_allclose(found.estimates.deviations @ direction, slopes, rtol=1e-4)


def test_the_bootstrap_agrees_at_each_horizon():
    asked = {"metric": "concordance", "strategy": 0, "estimator": EVERY}
    model = cf.Performance("x", study_of(simulate(600, 5), [1, 2]), **asked)
    resampled = model.fit("bootstrap", n_boot=200, seed=1, n_jobs=1)
    assert (model.fit().bse / resampled.bse).between(0.85, 1.15).all()


def test_cross_validation_compares_rows_within_folds():
    d = simulate(400, 6, loss=0).assign(fold=np.arange(400) % 4)
    asked = {"metric": "concordance", "strategy": 0, "folds": "fold"}
    found = cf.cross_validate("x", study_of(d), estimator="unadjusted", **asked)
    own = d[d.a == 0]
    assert found.params.item() == pytest.approx(by_pairs(own.time, own.x, 2, group=own.fold))
    study, asked = study_of(simulate(600, 6)), asked | {"folds": 3}
    trained = cf.cross_validate("~ x", study, estimator=EVERY[:4], **asked)
    fixed = fit("x", study, EVERY[:4])
    assert (np.abs(trained.params - fixed.params) < fixed.bse).all()
    assert (trained.bse / fixed.bse).between(0.9, 1.3).all()


def test_it_is_benchmarked_tilted_and_pooled():
    study = cf.Study(simulate(900, 7), "Surv(time, event) ~ x + z", "a ~ x * z", "s ~ x", horizon=2)
    found = fit("x", study, "dr", analysis=["observational", "transport"])
    assert found.benchmark().params.item() == pytest.approx(-np.diff(found.params)[0])
    tilted = found.sensitivity([0, 1], "confounding").params
    assert tilted.iloc[0] == pytest.approx(found.params.iloc[0])
    assert 1e-4 < abs(tilted.iloc[1] - tilted.iloc[0]) < 0.05
    parts = [fit("x", study_of(simulate(400, seed)), "dr") for seed in (8, 9)]
    ends = sorted(part.params.item() for part in parts)
    assert ends[0] < cf.pool(parts).params.item() < ends[1]


def test_it_is_refused_without_a_time_to_event_or_without_a_case():
    d = simulate(300, 10)
    with pytest.raises(cf.CfstatsError, match="'concordance' needs a time to event, and 'event'"):
        fit("x", cf.Study(d, "event ~ x", "a ~ x"), "dr")
    with pytest.raises(cf.CfstatsError, match="no pair in which one has the event before"):
        fit("x", study_of(d.assign(event=d.event * d.a)), "ipw")


def test_an_outcome_regression_is_not_fitted_to_the_first_few_cases():
    d = simulate(800, 11)
    found, by_cox = (fit("x", study_of(d, observed=o), "dr") for o in ("~ z + w", "~ z"))
    assert abs(found.params.item() - by_cox.params.item()) < by_cox.bse.item() / 4
    assert "Firth" not in found.methods()
