"""The question that a design answers by default, and cures that work. All data are simulated."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def words(results):
    """Everything that a reader is shown, in lower case."""
    ax = results.plot()
    plt.close(ax.figure)
    shown = [results.summary(), results.accounting(), cf.summary_col([results]), results.methods()]
    return " ".join(" ".join([*map(str, shown), ax.get_title("right")]).lower().split())


@pytest.fixture
def single_arm():
    """The effect is 1 + x, and the trial's patients have a larger x."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    s = rng.binomial(1, expit(x - 1))
    y = x + s * (1 + x) + rng.normal(0, 0.1, 2000)
    return pd.DataFrame({"x": x, "s": s, "a": s, "y": y})


def test_a_single_arm_trial_describes_its_own_patients(single_arm):
    study = cf.Study(single_arm, "y ~ x", "a ~ x", "s ~ x")
    truth = 1 + single_arm.groupby("s")["x"].mean()
    results = cf.TreatmentEffect(study, estimator="dr").fit()
    assert results.params.item() == pytest.approx(truth[1], abs=0.02)
    outside = cf.TreatmentEffect(study, estimator="dr", target="observational").fit()
    assert outside.params.item() == pytest.approx(truth[0], abs=0.04)
    moved = cf.TreatmentEffect(study, measure="mean", strategy=1, analysis="transport").fit()
    assert "observational study's population" in moved.methods()
    assert (study.weights()[single_arm["s"] == 1] == 1).all()
    assert set(study.overlap().summary_frame()["model"]) == {"trial"}
    text = words(results)
    assert "single-arm trial and its external controls" in text
    assert "randomiz" not in text and "joint analysis" not in text


def test_external_controls_are_weighted_on_the_confounders(single_arm):
    marked, full = (cf.Study(single_arm, "y ~ 1", "a ~ x", f"s ~ {x}") for x in ("1", "x"))
    results = cf.TreatmentEffect(marked, estimator="ipw").fit()
    assert_allclose(results.conf_int(), cf.TreatmentEffect(full, estimator="ipw").fit().conf_int())
    assert_allclose(marked.weights(), full.weights())
    assert "regression of s on x" in results.methods()
    assert marked.replace(augment=False).weights().nunique() == 2


def test_a_single_arm_trial_with_several_outside_arms(single_arm):
    arm = np.where(single_arm["s"], "new", np.where(single_arm.index % 2, "none", "old"))
    study = cf.Study(single_arm.assign(a=arm), "y ~ x", "a ~ x", "s ~ x")
    results = cf.TreatmentEffect(study, strategy="new", versus="old", estimator="dr").fit()
    assert results.params.item() == pytest.approx(1 + single_arm.query("s == 1").x.mean(), abs=0.03)


def test_a_trial_that_has_controls_keeps_the_cohort_as_its_target(make_study, cohort):
    results = cf.TreatmentEffect(make_study(cohort.query("s == 1 or a == 0"))).fit()
    assert "observational study's population" in words(results)


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ({}, {}),
        ({}, {"analysis": "trial"}),
        ({}, {"target": "trial"}),
        ({"trial_treatment": 0.5}, {}),
    ],
)
def test_a_lone_trial(cohort, given, asked):
    trial = cohort.query("s == 1")
    study = cf.Study(trial, "y ~ age", "a ~ 1", **given)
    results = cf.TreatmentEffect(study, **asked).fit()
    marked = cf.TreatmentEffect(cf.Study(trial, "y ~ age", "a ~ 1", "s ~ 1", **given)).fit()
    assert_allclose(results.conf_int(), marked.conf_int())
    assert not re.search("observational|confounding", words(results))
    label = "trial" if given or asked else "observational"
    assert set(results.summary_frame()["analysis"]) == {label} == {study.balance(**asked).analysis}
    assert cf.Performance("risk", study, strategy=0, **asked).fit().nobs == len(trial)


def test_a_cohort_still_states_its_confounding(cohort):
    results = cf.TreatmentEffect(cf.Study(cohort, "y ~ age", "a ~ age")).fit()
    assert "no unmeasured confounding" in words(results)


@pytest.mark.parametrize("arms", [[0], [1], [0, 1]])
@pytest.mark.parametrize(
    "formulas",
    [("y ~ x + c", "a ~ x + c"), ("y ~ x", "a ~ x + c"), ("y ~ x + c", "a ~ x + c", "s ~ x + c")],
)
def test_every_proposed_target_works(messy, formulas, arms):
    data = messy.assign(c=messy["g"])
    for arm in arms:
        data.loc[data.query("a == @arm and s == 0").index[0], "c"] = f"rare {arm}"
    study = cf.Study(data, *formulas)
    with pytest.raises(cf.CfstatsError, match="rare") as refusal:
        cf.TreatmentEffect(study).fit()
    proposed = re.findall(r'target="(\w+)"', str(refusal.value))
    analysis = re.findall(r'analysis="(\w+)"', str(refusal.value)) or None
    assert proposed
    for target in proposed:
        cf.TreatmentEffect(study, target=target, analysis=analysis).fit()


@pytest.mark.parametrize("outcome", ["lost", "Surv(time, event)"])
def test_diagnostics_keep_those_whose_outcome_is_unknown(messy, outcome):
    horizon = 3 if "Surv" in outcome else None
    study = cf.Study(messy, f"{outcome} ~ x + z", "a ~ x + z", horizon=horizon)
    complete = cf.Study(messy, "y ~ x + z", "a ~ x + z")
    e = study.models["treatment"].fittedvalues
    assert_allclose(study.weights(), np.where(messy["a"], 1 / e, 1 / (1 - e)))
    for name in ("balance", "overlap"):
        own, expected = getattr(study, name), getattr(complete, name)().summary_frame()
        pd.testing.assert_frame_equal(own().summary_frame(), expected)
        assert not own(observed=True).summary_frame().equals(expected)
        assert "observed=True" in str(own())
    assert (study.weights(observed=True) == 0).any()


def test_stabilized_weights(messy):
    study = cf.Study(messy, "y ~ x", "a ~ x")
    share = np.where(messy["a"], messy["a"].mean(), 1 - messy["a"].mean())
    assert_allclose(study.weights(stabilize=True), share * study.weights())
    moved = study.replace(trial="s ~ x").weights("transport", stabilize=True)
    assert_allclose(moved[messy["s"] == 1].groupby(messy["a"]).mean(), 1, atol=0.05)
    with pytest.raises(cf.CfstatsError, match="stabilize='yes'"):
        study.weights(stabilize="yes")
