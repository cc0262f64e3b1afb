"""CausalForest against known truths, statsmodels and the other models. The data are simulated."""

import dataclasses
import pickle
import subprocess
import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import cfstats as cf
from cfstats.models.forest.fitting import Fitting

TERMS = "x + z + g"


def simulate(n=600, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    d["g"], d["site"], d["w"] = rng.choice(list("abc"), n), np.arange(n) % 40, rng.uniform(1, 3, n)
    d["a"] = 1 * (rng.uniform(size=n) < 0.15 + 0.7 * expit(1.5 * d.x))
    d["tau"] = 1.0 * (d.x > 0) + 2.0 * (d.g == "a")
    d["y"] = d.x + d.tau * d.a + rng.normal(size=n)
    return d


def study_of(d, outcome=f"y ~ {TERMS}", treatment=f"a ~ {TERMS}", **options):
    return cf.Study(d, outcome, treatment, **options)


def fit(study, cov_type="corrected", **options):
    return cf.CausalForest(study, **{"n_trees": 100, "n_jobs": 1} | options).fit(cov_type)


def parts(results, d):
    """The propensity, the centred outcome, and the textbook doubly robust score."""
    e, y, tau = results.model.scores.propensity, d.y - results.model.scores.mean, results.effects
    return e, y, tau + (d.a - e) / (e * (1 - e)) * (y - (d.a - e) * tau)


@pytest.fixture(scope="module")
def large():
    d = simulate(4000)
    return d, fit(study_of(d), n_trees=300)


def test_it_finds_the_effect_and_what_modifies_it(large):
    d, results = large
    new = simulate(500, seed=1)
    assert np.mean((results.predict() - d.tau) ** 2) < 0.05 * d.tau.var()
    assert np.mean((results.predict(new) - new.tau) ** 2) < 0.05 * d.tau.var()
    frame = results.get_prediction(new).summary_frame()
    assert new.tau.between(frame.lower, frame.upper).mean() > 0.85 and frame.se.mean() < 0.3
    assert results.importance().index.tolist() == ["g", "x", "z"]
    assert results.importance().sum() == pytest.approx(1)
    calibration = results.test_calibration()
    assert (abs(calibration.params - 1) < 3 * calibration.bse).all()


def test_each_target_has_its_own_average(large):
    d, results = large
    e = 0.15 + 0.7 * expit(1.5 * d.x)
    masses = {"all": e * 0 + 1, "treated": d.a, "untreated": 1 - d.a, "overlap": e * (1 - e)}
    for target, mass in masses.items():
        average = results.average_effect(target)
        error = average.params.iloc[0] - np.average(d.tau, weights=mass)
        assert abs(error) < 3 * average.bse.iloc[0] < 0.16


@pytest.mark.parametrize("clustered", [False, True])
def test_summaries_are_weighted_regressions_of_the_scores(clustered):
    d = simulate()
    results = fit(study_of(d, weights="w", cluster="site" if clustered else None), "HC0")
    e, y, score = parts(results, d)
    tau = results.effects
    mean = np.average(tau, weights=d.w)
    thirds = results.effect_by_quantile(3)
    cases = [
        (results, score, np.ones(len(d))),
        (results.best_linear_projection("x + z"), score, sm.add_constant(d[["x", "z"]])),
        (thirds, score, pd.get_dummies(thirds.groups, dtype=float).drop(columns=0)),
        (results.average_effect("overlap"), y, d.a - e),
        (results.test_calibration(), y, np.c_[(d.a - e) * mean, (d.a - e) * (tau - mean)]),
    ]
    units = {"groups": d.site if clustered else d.index, "use_correction": False}
    for ours, left, right in cases:
        theirs = sm.WLS(left, right, d.w).fit(cov_type="cluster", cov_kwds=units)
        np.testing.assert_allclose(ours.params, theirs.params)
        np.testing.assert_allclose(ours.bse, theirs.bse * np.sqrt(40 / 39 if clustered else 1))
    reference = stats.t(39) if clustered else stats.norm()
    np.testing.assert_allclose(ours.summary_frame().pvalue, reference.sf(ours.tvalues), atol=1e-12)
    shares = d.w.groupby(thirds.groups).sum() / d.w.sum()
    np.testing.assert_allclose(shares, 1 / 4, atol=0.02)
    assert not clustered or d.site[thirds.groups == 0].nunique() == 10


def test_quantiles_follow_the_true_effect(large):
    d, results = large
    fifths = results.effect_by_quantile()
    truth = d.tau.groupby(fifths.groups).mean().drop(0).to_numpy()
    assert truth[0] < 0.2 and truth[-1] > 2.6 and fifths.predicted.is_monotonic_increasing
    assert (abs(fifths.params - truth) < 3 * fifths.bse).all()


def test_a_fold_is_ranked_by_earlier_folds_alone():
    results = fit(study_of(simulate()))
    fitting, scores = Fitting(results.model, results.model.options), results.model.scores
    folds, before = fitting.in_sequence(scores)
    moved = dataclasses.replace(
        scores, mean=scores.mean + (folds == 2) * scores.prepared.sample.arm
    )
    after = fitting.in_sequence(moved)[1]
    np.testing.assert_array_equal(before[folds <= 2], after[folds <= 2])
    assert (before - after)[folds == 3].min() > 0.05


def test_the_effect_on_the_treated():
    d = simulate()
    results = fit(study_of(d), target="treated")
    e, y, _ = parts(results, d)
    expected = np.sum((d.a - e) / (1 - e) * (y + e * results.effects)) / d.a.sum()
    assert results.params.iloc[0] == pytest.approx(expected)
    assert results.best_linear_projection("1").params.iloc[0] == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"trim": (0.3, 0.7)}, {"weights": "w", "cluster": "site"}])
@pytest.mark.parametrize("target", ["all", "treated"])
def test_with_learners_the_average_is_that_of_treatment_effect(options, target):
    d = simulate()
    d.loc[d.index % 9 == 0, "y"] = np.nan
    learners = {"outcome": LinearRegression(), "treatment": LogisticRegression()}
    ours = fit(study_of(d, learners=learners, **options), target=target)
    theirs = cf.TreatmentEffect(study_of(d, learners=learners, **options), target=target).fit()
    np.testing.assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse])


@pytest.mark.parametrize("role", ["outcome", "treatment"])
def test_one_learner_leaves_the_other_model_to_a_forest(role):
    learner = LinearRegression() if role == "outcome" else LogisticRegression()
    results = fit(study_of(simulate(), learners={role: learner}))
    text = " ".join(results.summary().notes)
    assert f"Learners: {type(learner).__name__} ({role})" in text
    assert text.count("regression forest") == 1


@pytest.mark.parametrize("censored", [False, True])
def test_unseen_outcomes_are_weighted_for(censored):
    d, rng = simulate(5000), np.random.default_rng(1)
    if censored:
        rate = 0.5 * np.exp(1.2 * d.a * (d.x > 0))
        event, lost = rng.exponential(1 / rate), rng.exponential(np.exp(-0.5 * d.x), len(d))
        d["time"], d["died"] = np.minimum(event, lost), 1 * (event < lost)
        d["tau"] = (d.x > 0) * (np.exp(-0.5) - np.exp(-0.5 * np.exp(1.2)))
        study = study_of(d, f"Surv(time, died) ~ {TERMS}", horizon=1)
    else:  # missing by a later marker, which no forest sees
        d["marker"] = (d.y - d.x - d.tau * d.a) * d.a
        d.loc[rng.uniform(size=len(d)) > expit(1 + d.marker), "y"] = np.nan
        study = study_of(d, observed="~ marker")
    results = fit(study, min_leaf=20)
    assert results.nobs == len(results.predict().dropna()) == len(d)
    assert abs(results.params.iloc[0] - d.tau.mean()) < 3 * results.bse.iloc[0]
    assert abs(results.predict().mean() - d.tau.mean()) < 3 * results.bse.iloc[0]


@settings(derandomize=True, deadline=None, max_examples=5)
@given(seed=st.integers(0, 99), factor=st.floats(0.001, 1000), shift=st.floats(-1e4, 1e4))
def test_order_units_and_threads_change_nothing(seed, factor, shift):
    d = simulate(400, seed)
    plain = fit(study_of(d, weights="w"), seed=seed)
    moved = d.sample(frac=1, random_state=seed)
    moved = moved.assign(x=moved.x * 1e9, y=factor * (moved.y + shift), w=moved.w * 1000)
    other = fit(study_of(moved, weights="w"), seed=seed, n_jobs=2)
    assert other.predict().index.equals(moved.index)
    frames = [r.get_prediction().summary_frame().sort_index() for r in (plain, other)]
    np.testing.assert_allclose(frames[0], frames[1] / factor, atol=1e-6)
    np.testing.assert_allclose(plain.conf_int(), other.conf_int() / factor, atol=1e-6)


def test_seeds_come_from_fit_then_the_model_then_the_study():
    study, state = study_of(simulate(), seed=3), np.random.get_state()[1].copy()
    first = fit(study).predict()
    assert first.equals(fit(study.replace(seed=None), seed=3).predict())
    assert first.equals(cf.CausalForest(study, n_trees=100, seed=4).fit(seed=3).predict())
    assert not first.equals(fit(study, seed=4).predict())
    np.testing.assert_array_equal(state, np.random.get_state()[1])


def test_modifiers_limit_the_splits_but_not_the_adjustment(large):
    d = large[0]
    results = fit(study_of(d), modifiers=["g"])
    assert results.importance().to_dict() == {"g": pytest.approx(1)}
    predicted = results.predict(pd.DataFrame({"g": pd.Categorical(["c", "a", None])}))
    np.testing.assert_allclose(predicted, [0.5, 2.5, np.nan], atol=0.2)
    assert any("not modifiers" in note for note in results.report.ledger.texts)
    with pytest.raises(cf.CfstatsError, match="'q' was not seen"):
        results.predict(pd.DataFrame({"g": ["q"]}))


def test_covariates_are_gathered_from_every_formula():
    d = simulate().assign(u=lambda d: d.w.where(d.index > 4))
    study = study_of(d, "y ~ a * x + I(x**2) + I(a * w)", "a ~ g", extra_confounders="z")
    assert sorted(fit(study).importance().index) == ["g", "w", "x", "z"]
    with pytest.warns(cf.CfstatsWarning, match="5 missing u"):
        assert fit(study, modifiers="log(u)").nobs == len(d) - 5
    as_typed = fit(study_of(d, treatment="a ~ 1", augment=False)).model.scores.propensity
    assert (
        as_typed.std()
        < 0.01
        < 0.1
        < fit(study_of(d, treatment="a ~ 1")).model.scores.propensity.std()
    )


@pytest.mark.parametrize("analysis", ["trial", "observational"])
def test_one_of_two_sources_is_named(analysis):
    d = simulate(1200).assign(s=lambda d: d.index % 2)
    both = study_of(d, trial="s ~ x")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        named = fit(both, analysis=analysis)
    assert "Warning" not in named.summary().as_text()
    alone = fit(study_of(d[d.s == (analysis == "trial")]))
    pd.testing.assert_series_equal(named.predict(), alone.predict())
    np.testing.assert_allclose(named.conf_int(), alone.conf_int())
    with pytest.raises(cf.CfstatsError, match="both sources together"):
        named.average_effect("all")


def test_a_study_of_one_source_can_be_called_a_trial():
    study = study_of(simulate())
    trial = fit(study, analysis="trial")
    np.testing.assert_allclose(trial.average_effect("trial").conf_int(), fit(study).conf_int())
    assert "randomization" in trial.summary().as_text()


def test_a_known_chance_of_treatment_is_used():
    d = simulate(1200).assign(s=lambda d: d.index % 2)
    results = fit(study_of(d, trial="s ~ x", trial_treatment=0.45), analysis="trial")
    assert set(results.model.scores.propensity) == {0.45}


@pytest.mark.parametrize("term", ["g", "rare"])
def test_a_category_that_one_arm_lacks(term):
    d = simulate()
    d.loc[d.index[d.a == 0][:5], "g"] = "z"
    study = study_of(d.assign(rare=1 * (d.g == "z")), f"y ~ x + {term}", "a ~ x")
    with pytest.raises(cf.CfstatsError, match=f"a = 1 .* 5 rows with {term} = ('z'|1)"):
        fit(study)
    assert np.isfinite(fit(study, target="treated").bse).all()
    with pytest.warns(cf.CfstatsWarning, match="extrapolates"):
        fit(study.replace(trim=(0.05, 0.95)))


def test_rows_with_no_chance_of_an_arm():
    d = simulate(2000)
    study = study_of(d.assign(a=d.a * (d.x > 0)), "y ~ x", "a ~ x")
    with pytest.warns(cf.CfstatsWarning, match=r"Weak overlap for a = 1.*almost no chance"):
        fit(study)
    with pytest.warns(cf.CfstatsWarning, match=r"Weak overlap for a = 1.*almost no chance"):
        fit(study.replace(learners={"treatment": DecisionTreeClassifier(max_depth=1)}))
    assert np.isfinite(fit(study, target="treated").bse).all()


@pytest.mark.parametrize(
    ("in_study", "in_model", "words"),
    [
        ({"treatment": "g ~ x", "outcome": "y ~ x"}, {}, "3 arms of 'g'"),
        ({"treatment": "w ~ x"}, {}, "cannot use a dose"),
        ({"outcome": "Surv(w, s) ~ x", "horizon": [1.5, 2]}, {}, "one horizon"),
        ({"outcome": "site ~ x", "family": "poisson", "offset": "log(w)"}, {}, "offset="),
        ({"target_means": {"x": 0.1}}, {}, "target_means="),
        ({"learners": LinearRegression(), "repeats": 2}, {}, "repeats="),
        ({"trial": "s ~ x"}, {}, "Name analysis="),
        ({"trial": "s ~ x"}, {"analysis": "joint"}, "one source"),
        ({"trial": "s ~ x"}, {"analysis": "trial", "target": "observational"}, "only the rows"),
        ({"outcome": "y ~ 1", "treatment": "a ~ 1"}, {}, "needs a covariate"),
        ({"cluster": "g"}, {}, "only 3 clusters"),
        ({}, {"modifiers": ["y"]}, "uses the outcome"),
        ({}, {"modifiers": "x + a"}, "uses the treatment"),
        ({}, {"modifiers": ["sitee"]}, "'site'"),
        ({}, {"modifiers": "I(1 / s)"}, "infinite"),
        ({}, {"n_trees": 2}, "Raise n_trees"),
        ({}, {"min_leaf": 0}, "min_leaf"),
        ({}, {"ntrees": 5}, "n_trees"),
        ({}, {"cov_type": "bootstrap"}, "not valid"),
    ],
)
@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
def test_refusals(in_study, in_model, words):
    study = study_of(simulate(300).assign(s=lambda d: d.index % 2), **in_study)
    with pytest.raises(cf.CfstatsError, match=words):
        fit(study, **in_model)


def test_refusals_and_warnings_after_fitting():
    d = simulate().assign(u=lambda d: d.w.where(d.index > 4))
    results = fit(study_of(d))
    for formula, words in {"u": "missing in 5", "a": "the treatment", "w ~ x": "left side"}.items():
        with pytest.raises(cf.CfstatsError, match=words):
            results.best_linear_projection(formula)
    with pytest.raises(cf.CfstatsError, match="groups=200"):
        results.effect_by_quantile(200)
    with pytest.raises(cf.CfstatsError, match="16 clusters"):
        fit(study_of(d.assign(site=d.site % 8), cluster="site")).effect_by_quantile()
    with pytest.warns(cf.CfstatsWarning, match="Most trees have no split"):
        assert fit(study_of(d), min_leaf=10**9).importance().sum() == 0


def test_results_pickle_print_and_plot():
    d = simulate()
    results = fit(study_of(d))
    again = pickle.loads(pickle.dumps(results))
    assert again.get_prediction(d).summary_frame().equals(results.get_prediction(d).summary_frame())
    assert "Causal forest" in again.summary().as_text()
    assert "regression forest of 50 trees" in again.methods()
    text = " ".join(again.test_calibration().summary().notes)
    assert "one-sided" in text and "two-sided" not in text
    groups = again.effect_by_quantile()
    np.testing.assert_allclose(
        groups.plot_calibration().lines[0].get_ydata().astype(float), groups.params
    )
    np.testing.assert_allclose(again.plot_effects().lines[0].get_ydata(), sorted(again.predict()))
    widths = [bar.get_width() for bar in again.plot_importance().patches]
    np.testing.assert_allclose(widths, results.importance())
    plt.close("all")


def test_numba_is_imported_only_when_a_forest_is_grown():
    code = "import sys, cfstats.models.forest; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
