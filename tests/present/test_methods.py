import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import cfstats as cf
from cfstats.nuisance import propensity
from cfstats.sample.accounting import accounting

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
SAID = {
    "trial": "probability of being in the trial",
    "treatment": "probability of treatment in the observational study",
    "trial treatment": "probability of treatment in the trial",
}


@pytest.mark.parametrize(
    ("analysis", "target"),
    list(itertools.product(["observational", "transport", "joint"], [None, "trial", "treated"])),
)
def test_the_paragraph_names_just_the_models_that_ran(make_study, monkeypatch, analysis, target):
    ran, original = set(), propensity.fit_chances

    def watched(*args, name, **rest):
        ran.add(name)
        return original(*args, name=name, **rest)

    monkeypatch.setattr(propensity, "fit_chances", watched)
    fit = cf.TreatmentEffect(make_study(), analysis=analysis, target=target, estimator="ipw").fit()
    text = fit.methods()
    assert {name for name, words in SAID.items() if words in text} == ran
    assert "outcome model" not in text


def test_an_outcome_model_estimate_claims_no_weights(make_study):
    study = make_study(outcome="y ~ age", trim=(0.1, 0.9))
    text = cf.Performance("risk", study, estimator="om").fit().methods()
    assert "logistic regression of y on age, fitted separately in each arm" in text
    assert "also included the prediction 'risk'" in text
    assert not any(word in text for word in ("probability of", "bounded", "Bang", "bootstrap"))


def test_learners_known_chances_and_trimming(make_study):
    learners = {"trial": LogisticRegression(max_iter=500)}
    study = make_study(learners=learners, folds=2, trial_treatment=0.5, trim=(0.05, 0.95))
    text = cf.TreatmentEffect(study, analysis="transport").fit(n_jobs=1).methods()
    for part in ("LogisticRegression", "2 folds", "taken as known", "between 0.05 and 0.95"):
        assert part in text
    assert "Learners" not in cf.TreatmentEffect(study, analysis="observational").fit().methods()


def test_censoring_and_missing_outcomes(make_study, cohort):
    random = np.random.default_rng(0)
    cohort["t"] = random.exponential(3, len(cohort))
    cohort.loc[:19, "y"] = np.nan
    for terms, model in ("age", "Cox model for censoring on age"), ("1", "reverse Kaplan-Meier"):
        study = make_study(cohort, outcome="Surv(t, y) ~ age", observed=f"~ {terms}", horizon=2)
        fit = cf.TreatmentEffect(study, analysis="joint").fit()
        assert model in fit.methods()
        assert ("Cox model for censoring" in fit.methods()) == (terms == "age")
        assert "missing in 20 of the people" in fit.methods()
        assert "Horizon: 2." in " ".join(fit.summary().preamble)
    total = dict(fit.accounting().to_frame()[["People", "Total"]].to_numpy())
    assert total["Censored before time 2"] == f"{((cohort.y == 0) & (cohort.t < 2)).sum():,}"
    assert total["Outcome missing"] == "20"


def test_a_censoring_model_that_was_not_fitted_is_not_claimed(make_study, cohort):
    cohort["t"] = np.where(cohort["y"] == 1, 1.0, 3.0)
    cohort.loc[cohort.index[(cohort.y == 0) & (cohort.s == 0)][:2], "t"] = 1.5
    study = make_study(cohort, y="Surv(t, y)", horizon=2)
    text = cf.TreatmentEffect(study, analysis="observational").fit().methods()
    assert "reverse Kaplan-Meier" in text
    assert "Cox model for censoring" not in text


def test_a_combination_is_described(make_study):
    text = cf.TreatmentEffect(make_study(), estimator="dr").fit().combine("equal").methods()
    assert "one half" in text
    assert "The joint analysis" not in text


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.3))
def test_the_accounts_add_up(seed, share):
    data, random = cf.datasets.coronary(), np.random.default_rng(seed)
    needed = ["age", "ejection_fraction", "surgery", "randomized"]
    for column in [*needed, "died"]:
        data[column] = data[column].mask(random.random(len(data)) < share)
    study = cf.Study(data, "died ~ age", "surgery ~ ejection_fraction", "randomized ~ age")
    frame = accounting(study.prepared).to_frame().set_index("People")
    counts = frame.map(lambda text: int(text.replace(",", "")))
    complete = data.dropna(subset=needed)
    assert counts.loc[["Supplied", "Analysed"], "Total"].tolist() == [len(data), len(complete)]
    assert (counts.iloc[:, :-1].sum(axis=1) == counts["Total"]).all()
    assert (counts.loc["Supplied"] == counts.loc["Excluded"] + counts.loc["Analysed"]).all()
    assert (counts.loc["Excluded"] == counts.filter(regex="^Missing", axis=0).sum()).all()
    lacking = complete.query("randomized == 1 and surgery == 0")["died"].isna().sum()
    assert counts.loc["Outcome missing", "Trial / surgery = 0"] == lacking


def test_pooling_and_tilting_are_described(make_study):
    fit = cf.TreatmentEffect(make_study(), analysis="observational", estimator="dr").fit()
    assert "Rubin's rules" in cf.pool([fit, fit]).methods()
    assert "exp(delta)" in fit.sensitivity([0, 1]).methods()
    assert not any(word in fit.methods() for word in ("Rubin", "delta"))
