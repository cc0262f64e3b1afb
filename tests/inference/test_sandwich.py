"""The sandwich against its definition, by brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
BASE = {"outcome": "y ~ x + g", "treatment": "a ~ x + z", "trial": "s ~ x"}
ALL = ["om", "ipw", "dr", "tmle", "unadjusted"]
SURVIVAL = {"outcome": "Surv(time, cause) ~ x + z", "horizon": 3, "cause": 1}


def effect(**options):
    return lambda study: cf.TreatmentEffect(study, estimator=ALL, **options)


def hazards(*others, **options):
    return lambda study: cf.TreatmentEffect(study, measure=["hazard_ratio", *others], **options)


def tailored(formula="~ z", **options):
    return lambda study: cf.TailoredModel(formula, study, strategy=1, analysis="joint", **options)


def scored(prediction, metric, **options):
    return lambda study: cf.Performance(prediction, study, metric=metric, **options)


CASES = {
    "ratios": ({}, effect(measure=["ratio", "odds_ratio"])),
    "one outcome model": ({"outcome": "y ~ a * x"}, effect(by="g")),
    "treated": ({}, effect(target="treated")),
    "untreated": ({}, effect(target="untreated", normalize=False)),
    "nested": ({"joint_propensity": "pooled"}, effect(target="all")),
    "trial": ({"trial_treatment": 0.5}, effect(target="trial")),
    "overlap": ({"trial": None}, effect(target="overlap")),
    "trimmed": ({"trim": (0.3, 0.7)}, effect()),
    "stochastic": ({}, effect(strategy=cf.Strategy("1 / (1 + exp(-z))"))),
    "three arms": ({"treatment": "arm ~ x + z"}, effect()),
    "missing outcomes": ({"outcome": "lost ~ x"}, effect()),
    "censoring": (SURVIVAL, effect(measure=["mean", "rmst_difference"])),
    "many horizons": (SURVIVAL | {"horizon": [1, 2, 3]}, effect(measure=["mean", "rmst"])),
    "one cause": (SURVIVAL | {"outcome": "Surv(time, event) ~ a + x", "horizon": [1, 3]}, effect()),
    "untied times": (
        SURVIVAL | {"outcome": "Surv(years, cause) ~ x", "horizon": [1, 1.5]},
        effect(),
    ),
    "hazard ratio": (SURVIVAL, effect(measure=["hazard_ratio", "ratio"], by="g")),
    "censored and unnormalized": (SURVIVAL, effect(normalize=False, strategy=cf.Strategy("z > 0"))),
    "censored treated": (SURVIVAL, effect(target="treated", by="g")),
    "censored published": (
        SURVIVAL | {"trial": None, "target_means": {"x": 0.3}, "horizon": [1, 3]},
        effect(),
    ),
    "hazards of three arms": (SURVIVAL | {"treatment": "arm ~ x + z"}, hazards()),
    "hazards under a rule": (SURVIVAL, hazards(strategy=cf.Strategy("z > 0"))),
    "delayed entry": (
        SURVIVAL | {"outcome": "Surv(I(time * risk * (z > 0)), time, cause) ~ x + z"},
        hazards("mean", "rmst", estimator=["om", "ipw", "unadjusted"]),
    ),
    "censored tailoring": (SURVIVAL, tailored(estimator="dr")),
    "censored auc": (SURVIVAL, scored("risk", ["auc", "brier", "calibration_slope"])),
    "counts": (
        {"outcome": "count ~ x", "family": "poisson", "offset": "log(years)"},
        effect(measure=["rate", "ratio"]),
    ),
    "extra confounders": ({"extra_confounders": "income"}, effect()),
    "published means": ({"trial": None, "target_means": {"x": 0.3, "g == 'a'": 0.5}}, effect()),
    "effect model": ({"outcome": "score ~ x"}, tailored(versus=0, estimator="ipw")),
    "pooled loss": ({"outcome": "score ~ a + x"}, scored("x", ["r2", lambda y, g: (y - g) ** 4])),
    "structural": (
        {"treatment": "arm ~ x + z"},
        lambda s: cf.MarginalStructuralModel("~ arm + z", s, analysis="joint", estimator="dr"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_influence_is_the_derivative_in_a_rows_weight(messy, case):
    changes, model = CASES[case]

    def fit(weights):
        study = cf.Study(messy.assign(w=weights), **(BASE | changes), weights="w")
        return model(study).fit("HC0").estimates

    direction, step = np.random.default_rng(0).normal(size=len(messy)), 1e-4
    up, down = (fit(messy.w * (1 + sign * step * direction)) for sign in (1, -1))
    at = fit(messy.w)
    difference = (up.values - down.values) / (2 * step) - at.deviations @ direction
    assert np.abs(difference / at.errors).max() < 1e-3


@pytest.mark.parametrize("case", ["many horizons", "hazard ratio", "delayed entry"])
def test_a_clusters_influence_is_the_derivative_in_its_weight(messy, case):
    changes, model = CASES[case]

    def fit(weights):
        settings = BASE | changes | {"weights": "w", "cluster": "site"}
        return model(cf.Study(messy.assign(w=weights), **settings)).fit("HC0").estimates

    codes, sites = messy["site"].factorize(sort=True)
    direction, step = np.random.default_rng(0).normal(size=len(sites)), 1e-4
    up, down = (fit(messy.w * (1 + sign * step * direction[codes])) for sign in (1, -1))
    at = fit(messy.w)
    expected = at.deviations @ direction * np.sqrt(1 - 1 / len(sites))
    assert np.abs(((up.values - down.values) / (2 * step) - expected) / at.errors).max() < 1e-3


@pytest.mark.parametrize(("cov_type", "leverage"), [("HC0", 0), ("corrected", 0.5), ("HC3", 1)])
@pytest.mark.parametrize("cluster", [None, "site"])
def test_three_arms_with_weights_and_clusters_against_the_whole_stack(
    messy, cov_type, leverage, cluster
):
    import statsmodels.api as sm
    from scipy.optimize import root

    x, y, w = sm.add_constant(messy[["x", "z"]]).to_numpy(), messy.y.to_numpy(), messy.w.to_numpy()
    arms = np.array([messy.arm == arm for arm in "ABC"], dtype=float)
    units = np.arange(len(messy)) if cluster is None else messy[cluster].to_numpy()
    member = np.eye(units.max() + 1)[units]

    def psi(theta):
        odds = np.exp([np.zeros(len(x)), x @ theta[:3], x @ theta[3:6]])
        e, mu = odds / odds.sum(axis=0), expit(x @ theta[6:9])
        value = mu + arms[1] / e[1] * (y - mu) - theta[9]
        rows = [x.T * (arms[1] - e[1]), x.T * (arms[2] - e[2]), x.T * arms[1] * (y - mu), value]
        return (np.vstack(rows) * w) @ member

    theta = root(lambda t: psi(t).sum(axis=1), np.zeros(10), tol=1e-12).x
    slopes = np.stack([(psi(theta - h) - psi(theta + h)) / 2e-6 for h in 1e-6 * np.eye(10)], -1)
    own = slopes.transpose(1, 0, 2)
    delta = np.linalg.solve(own.sum(axis=0) - leverage * own, psi(theta).T[:, :, None])[:, 9, 0]
    scale = 1 if cluster is None else len(delta) / (len(delta) - 1)

    study = cf.Study(messy, "y ~ x + z", "arm ~ x + z", weights="w", cluster=cluster)
    fit = cf.TreatmentEffect(study, measure="mean", strategy="B", estimator="dr").fit(cov_type)
    assert_allclose(fit.params, theta[9], rtol=1e-8)
    assert_allclose(fit.bse, np.sqrt(scale * delta @ delta), rtol=1e-6)
