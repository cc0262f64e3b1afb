"""Intervals and tests that rest on few events, or none."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
EVERY = ["om", "ipw", "dr", "tmle", "unadjusted"]


def table(*arms, seed=0):
    """Rows from (events, size) in each arm, the exposed first, with a covariate that is noise."""
    y = np.concatenate([np.arange(size) < events for events, size in arms])
    a = np.repeat(np.arange(len(arms))[::-1] % 2, [size for _, size in arms])
    d = pd.DataFrame({"y": 1 * y, "a": a, "x": np.random.default_rng(seed).normal(size=len(a))})
    return d.assign(years=2.0, time=np.where(y, 1.0, 3.0))


def frame(study, measure, *fit, **options):
    return cf.TreatmentEffect(study, measure=measure, **options).fit(*fit).summary_frame()


@pytest.mark.parametrize("cov_type", ["corrected", "HC0", "bootstrap"])
def test_no_events_give_wilsons_limit_and_newcombes_difference(cov_type):
    study = cf.Study(table((0, 60), (44, 1940)), "y ~ 1", "a ~ 1")
    risk = frame(study, "mean", cov_type, strategy=1, estimator=EVERY)
    assert (risk[["estimate", "lower"]] == 0).all(axis=None)
    assert_allclose(risk.upper, proportion_confint(0, 60, method="wilson")[1])
    difference = frame(study, "difference", cov_type, estimator=EVERY)
    newcombe = confint_proportions_2indep(0, 60, 44, 1940, method="newcomb")
    assert_allclose(difference[["lower", "upper"]], [newcombe] * 5, atol=5e-4)
    assert (difference.pvalue > 0.2).all()


def test_a_ratio_with_no_events_in_one_arm_has_one_limit_and_the_differences_test():
    study = cf.Study(table((0, 60), (44, 1940)), "y ~ x", "a ~ x")
    measures = ["difference", "ratio", "odds_ratio"]
    found = frame(study, measures, estimator="dr")
    turned = frame(study, measures, estimator="dr", strategy=0, versus=1)
    assert_allclose([*found.pvalue, *turned.pvalue], found.pvalue[0], rtol=1e-4)
    assert found.estimate[1] == found.lower[1] == 0
    assert turned.estimate[1] == turned.upper[1] == np.inf
    assert turned.lower[1] == pytest.approx(1 / found.upper[1], rel=1e-4)
    assert 2 < found.upper[1] < 4  # the exact limit of the odds ratio is 2.9


def test_no_events_leave_rates_and_restricted_means_a_width():
    d = table((0, 60), (44, 1940))
    rates = cf.Study(d, "y ~ 1", "a ~ 1", family="poisson", offset="log(years)")
    assert_allclose(frame(rates, "rate", strategy=1).upper, stats.norm.ppf(0.975) ** 2 / 120)
    times = cf.Study(d, "Surv(time, y) ~ x", "a ~ x", horizon=2)
    free = frame(times, "rmst", strategy=1)
    assert_allclose(free.estimate, 2)
    assert free.lower.between(1.9, 1.95).all()  # 6% may have the event, and lose a year each
    assert (frame(times, "rmst_difference").pvalue > 0.2).all()


def test_a_subgroup_with_no_events_shows_no_effect_and_no_interaction():
    parts = table((0, 30), (0, 40)), table((3, 100), (9, 200)), table((0, 20), (12, 300))
    d = pd.concat([part.assign(g=g) for g, part in enumerate(parts)])
    fit = cf.TreatmentEffect(cf.Study(d, "y ~ x", "a ~ x"), by="g").fit()
    found = fit.summary_frame()
    assert (found.upper - found.lower > 0.05).all()
    assert (found.pvalue > 0.2).all()
    assert (fit.test_interaction().pvalue > 0.3).all()
    with pytest.raises(cf.CfstatsError, match="effective events"):
        fit.t_test(np.eye(9)[0])


def test_an_interaction_is_still_found_with_few_events():
    parts = table((0, 100), (9, 100)), table((9, 100), (0, 100))
    d = pd.concat([part.assign(g=g) for g, part in enumerate(parts)])
    fit = cf.TreatmentEffect(cf.Study(d, "y ~ 1", "a ~ 1"), by="g", estimator="dr").fit()
    assert fit.test_interaction().pvalue.item() < 0.001


def test_a_source_with_no_events_does_not_take_all_the_weight():
    d = pd.concat([table((7, 200), (30, 200)).assign(s=0), table((0, 226), (30, 200)).assign(s=1)])
    study = cf.Study(d, "y ~ 1", "a ~ 1", "s ~ 1")
    fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="dr").fit()
    combined = fit.combine().summary_frame().iloc[0]
    assert combined.estimate == pytest.approx(7 / 426)
    wilson = proportion_confint(7, 426, method="wilson")
    assert_allclose(combined[["lower", "upper"]].astype(float), wilson, atol=0.003)
    newcombe = confint_proportions_2indep(7, 200, 0, 226, method="newcomb")
    assert_allclose(fit.benchmark().conf_int().iloc[0], newcombe, atol=0.002)


def test_pooling_and_tilting_keep_the_limit():
    fits = [
        cf.TreatmentEffect(cf.Study(table((0, 60), (44, 1940), seed=s), "y ~ x", "a ~ x")).fit()
        for s in range(3)
    ]
    for derived in cf.pool(fits), fits[0].sensitivity([0.0]):
        assert_allclose(derived.conf_int(), fits[0].conf_int(), atol=0.004)


def test_the_outcome_model_is_firths_with_its_intercept_shifted():
    rng = np.random.default_rng(1)
    d = table((3, 80), (40, 200)).assign(z=rng.normal(size=280))
    own = d[d.a == 1]
    x, y = np.c_[np.ones(80), own[["x", "z"]]], own.y.to_numpy()

    def loss(beta):
        p = expit(x @ beta)
        penalty = np.linalg.slogdet((x.T * p * (1 - p)) @ x)[1] / 2
        return -np.sum(stats.bernoulli.logpmf(y, p)) - penalty

    beta = optimize.minimize(loss, [-3, 0.1, 0.1], method="Nelder-Mead", tol=1e-9).x
    beta[0] += optimize.brentq(lambda shift: expit(x @ beta + shift).sum() - 3, -5, 5)
    study = cf.Study(d, "y ~ x + z", "a ~ x")
    fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="om").fit()
    assert_allclose(fit.params, expit(beta[0] + d[["x", "z"]] @ beta[1:]).mean(), rtol=1e-5)
    assert_allclose(study.models["outcome:1"].params, beta, rtol=1e-4)
    assert "Firth" in str(fit.summary())


def test_a_structural_model_with_no_events_in_an_arm_is_not_certain():
    study = cf.Study(table((0, 60), (44, 1940)), "y ~ 1", "a ~ 1")
    fit = cf.MarginalStructuralModel("~ a", study).fit()
    cells = np.array([0, 60, 44, 1896]) + 0.5  # Firth's fit adds a half to each
    assert fit.params["a"] == pytest.approx(np.log(cells[0] / cells[1] * cells[3] / cells[2]), 0.01)
    assert fit.bse["a"] == pytest.approx(np.sqrt(np.sum(1 / cells)), rel=0.05)
    with pytest.warns(cf.CfstatsWarning, match="no intervals"):
        linear = cf.MarginalStructuralModel("~ a", study, link="identity").fit()
    assert linear.conf_int().isna().all(axis=None)


def test_a_contrast_is_of_the_risks_that_are_shown():
    rng = np.random.default_rng(0)
    for _ in range(200):
        d = pd.DataFrame({"x": rng.normal(size=150)})
        d["a"], d["y"] = rng.binomial(1, expit(3 * d.x)), rng.binomial(1, 0.8, 150)
        study = cf.Study(d, "y ~ 1", "a ~ x")
        fit = cf.TreatmentEffect(study, measure=["mean", "difference"], estimator="dr").fit()
        if fit.at_bound.any():
            break
    assert fit.at_bound.any()
    assert fit.params.iloc[2] == pytest.approx(fit.params.iloc[1] - fit.params.iloc[0])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**16),
    st.sampled_from([40, 150, 600]),
    st.sampled_from([-3.0, -1.5, 2.5]),
    st.sampled_from(["binary", "count", "time", "number"]),
    st.sampled_from(["corrected", "HC0"]),
)
def test_p_is_below_alpha_exactly_when_the_interval_excludes_the_null(seed, n, level, kind, errors):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "a": np.arange(n) % 4 == 0})
    d["y"] = rng.binomial(1, expit(level + d.x + d.a))
    d.loc[1:2, "y"], d["g"] = [0, 1], expit(level + d.x)
    d["time"], d["cost"] = np.where(d.y, rng.random(n), 2), rng.lognormal(0.3 * d.a)
    outcome, options, measures = {
        "binary": ("y", {}, ["ratio", "odds_ratio"]),
        "count": ("y", {"family": "poisson", "offset": "log(time)"}, ["rate", "ratio"]),
        "time": ("Surv(time, y)", {"horizon": 1.5}, ["rmst", "rmst_difference"]),
        "number": ("cost", {}, []),
    }[kind]
    study = cf.Study(d, f"{outcome} ~ x", "a ~ x", **options)
    models = [cf.TreatmentEffect(study, measure=["mean", "difference", *measures], estimator="dr")]
    if kind == "binary":
        models += [cf.Performance("g", study, metric=["auc", "brier"], strategy=0)]
        models += [cf.MarginalStructuralModel("~ a + x", study)]
    for fit in (model.fit(errors) for model in models):
        nulls, p = np.array([scale.null or 0 for scale in fit.scales]), fit.pvalues.to_numpy()
        edges = np.outer(p[(p > 1e-4) & (p < 0.9)], [0.999, 1.001]).ravel()
        for alpha in 0.05, *edges[:6]:
            lower, upper = fit.conf_int(alpha).to_numpy().T
            assert (upper > lower).all()
            assert list(p < alpha) == list((nulls < lower) | (nulls > upper))


def test_a_tailored_effect_in_a_level_with_no_treated_events_is_not_certain():
    d = pd.concat([table((0, 26), (9, 114)).assign(g=1), table((18, 220), (130, 1640)).assign(g=0)])
    fit = cf.TailoredModel("~ 0 + C(g)", cf.Study(d, "y ~ x", "a ~ x"), strategy=1, versus=0).fit()
    assert fit.pvalues.iloc[1] > 0.1  # Fisher's test gives 0.21


@pytest.mark.parametrize("more", [{}, {"cluster": "site"}])
def test_a_curve_may_start_before_the_first_event(more):
    d = table((9, 60), (44, 240)).assign(site=np.arange(300) % 30)
    study = cf.Study(d, "Surv(time, y) ~ x", "a ~ x", horizon=[0.5, 2], **more)
    found = frame(study, ["mean", "difference", "rmst"], estimator=EVERY)
    early = found[found.horizon == 0.5]
    assert_allclose(early.estimate, 0.5 * (early.measure == "rmst"), atol=1e-12)
    assert (early.upper - early.lower > 0.005).all()
    alone = frame(study.replace(horizon=2), ["mean", "difference", "rmst"], estimator=EVERY)
    assert_allclose(found.estimate[found.horizon == 2], alone.estimate)
