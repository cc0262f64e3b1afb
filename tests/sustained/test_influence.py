"""Each person's influence is the derivative of the estimate in that person's weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf
from cfstats.nuisance.long import outcomes

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
ALL = ["om", "ipw", "dr", "tmle", "unadjusted"]
RULE = cf.Strategy("(marker > 0.5) | (lag(treated) == 1)")
OTHERS = [
    RULE,
    cf.Strategy(1, grace=1),
    cf.Strategy(0.3),
    "natural",
    cf.Strategy(0, unless="marker > 1"),
]
TWO = {"trial": "s ~ marker + age"}
SEQUENTIAL = {"eligible": "cumulative(lag(treated)) == 0", "starts": "every"}
METRICS = ["brier", "auc", "oe_ratio", "calibration_slope", "concordance", "net_benefit"]


def effect(**asked):
    return lambda study: cf.TreatmentEffect(
        study, **{"measure": "mean", "estimator": ALL} | asked
    ).fit("HC0")


def score(metric, **asked):
    def risk(d):
        return expit(0.5 * d["marker"] - 1.6 - 0.4 * d["treated"])

    cut = {"threshold": 0.15} if "net_benefit" in metric else {}
    asked = {"estimator": ALL[:4], **cut, **asked}
    return lambda study: cf.Performance(risk, study, metric=metric, **asked).fit("HC0")


def hazards(study, **asked):
    formula = "~ treated * followup() + marker + age"
    return cf.MarginalStructuralModel(formula, study, **asked).fit("HC0")


CASES = {
    "levels": ({}, effect()),
    "rules": ({}, effect(strategy=OTHERS)),
    "restricted means": ({}, effect(measure="rmst_difference")),
    "subgroups": ({}, effect(by="male", strategy=[0, RULE])),
    "one model of all arms": ({"outcome": "Event(event) ~ cumulative(treated) * marker"}, effect()),
    "bounds": ({"trim": (0.1, 0.85), "max_weight": 6}, effect()),
    "three arms": ({"treatment": "dose ~ marker", "horizon": 2}, effect()),
    "two sources": (TWO, effect()),
    "both as the target": (TWO | {"trial_treatment": 0.35}, effect(target="all", strategy=RULE)),
    "a number at the end": ({"outcome": "score ~ marker", "horizon": [2, 4]}, effect()),
    "yes or no at the end": ({"outcome": "high ~ marker"} | TWO, effect(strategy=RULE)),
    "metrics": ({}, score(METRICS, strategy=[0, RULE])),
    "the loss of a number": (
        {"outcome": "score ~ marker"},
        score(["mse", "r2"], strategy=[1, RULE]),
    ),
    "a tailored model": (
        {},
        lambda s: cf.TailoredModel("~ marker", s, strategy=1, versus=0, estimator="dr").fit("HC0"),
    ),
    "a structural model of a number": (
        {"outcome": "score ~ marker"},
        lambda s: cf.MarginalStructuralModel("~ treated + age", s).fit("HC0"),
    ),
    "sequential trials": (SEQUENTIAL | {"horizon": 2}, effect()),
    "hazards": (SEQUENTIAL, hazards),
    "their risks": (SEQUENTIAL, lambda s: hazards(s).risks(["mean", "rmst"], [2, 4])),
    "hazards of both sources": (TWO, lambda s: hazards(s, analysis="joint").risks()),
    "unstabilized hazards": ({}, lambda s: hazards(s, stabilize=False).risks("ratio")),
}


@pytest.mark.parametrize("case", CASES)
def test_influence_is_the_derivative_in_a_persons_weight(make_long, rich, case, monkeypatch):
    # The sandwich takes the observations that Firth's penalty adds as fixed, so they are here.
    monkeypatch.setattr(outcomes, "firth_counts", lambda w, *_: [np.full(len(w), 0.01)])
    changes, fit = CASES[case]
    direction = np.random.default_rng(0).normal(size=1400)
    before, found, after = (
        fit(
            make_long(
                rich.assign(w=rich["w"] * (1 + step * direction[rich["id"]])),
                weights="w",
                **changes,
            )
        )
        for step in (-1e-5, 0, 1e-5)
    )
    assert np.isfinite(found.bse).all()
    derivative = (after.estimates.values - before.estimates.values) / 2e-5
    people = np.unique(found.origin.records.person)
    error = found.estimates.deviations @ direction[people] - derivative
    assert_allclose(error / found.bse, 0, atol=1e-4)


@pytest.mark.parametrize(
    "case", ["levels", "metrics", "two sources", "the loss of a number", "their risks"]
)
def test_the_bootstrap_agrees_with_the_sandwich(make_long, rich, case):
    changes, fit = CASES[case]
    found = fit(make_long(rich, **changes))
    options = cf.inference.run.Options("bootstrap", 400, 1, n_jobs=1)
    assert_allclose(found.model.results(options).bse, found.bse, rtol=0.15)


def test_a_cluster_of_people_has_the_sum_of_their_influence(make_long, rich):
    people, clusters = (effect()(make_long(rich, cluster=name)) for name in (None, "clinic"))
    summed = people.estimates.deviations @ np.eye(60)[np.arange(1400) % 60]
    assert_allclose(clusters.estimates.deviations, summed * np.sqrt(60 / 59), atol=1e-12)
