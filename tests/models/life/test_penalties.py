"""Ridge, lasso, Firth's penalty and offsets, against peers and brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import cfstats as cf
from cfstats.inference.links import LOGIT
from cfstats.inference.shrinkage import Shrinkage
from cfstats.models import penalties

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
TERMS = "~ x + z + g + I(x**2)"


def study_of(data, outcome="y", **more):
    return cf.Study(data, f"{outcome} ~ x + z + g", "a ~ x + z + g", **more)


def fit(study, formula=TERMS, **more):
    return cf.TailoredModel(formula, study, **{"strategy": 1} | more).fit()


def test_fixed_strengths_agree_with_glmnet(messy, stored):
    cases = stored("glmnet").groupby(["outcome", "penalty", "strength", "offset"])
    assert len(cases) == 24
    for (outcome, penalty, strength, offset), theirs in cases:
        study = study_of(messy, outcome, weights="w", family={"count": "poisson"}.get(outcome))
        formula = TERMS + " + offset(risk)" * bool(offset)
        ours = fit(study, formula, estimator="ipw", penalty=penalty, strength=strength).params
        np.testing.assert_allclose(ours, theirs["estimate"], atol=1e-6)
        assert list(ours == 0) == list(theirs["estimate"] == 0)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.floats(0, 0.999), st.floats(-4, -1))
def test_the_lasso_meets_its_conditions_with_correlated_terms(seed, correlation, power):
    rng, strength = np.random.default_rng(seed), 10**power
    x = np.sqrt(1 - correlation) * rng.normal(size=(8, 200))
    x = np.vstack([np.ones(200), x + np.sqrt(correlation) * rng.normal(size=200)])
    y = 1.0 * (rng.random(200) < expit(x[1] - x[2]))
    beta = Shrinkage("lasso", LOGIT, x, x[0], y, 0 * y, "").coefficients(strength)
    score = x @ (y - expit(beta @ x)) / 200 / np.r_[1, x[1:].std(axis=1)]
    wanted, free = strength * np.r_[0, np.sign(beta[1:])], beta != 0
    np.testing.assert_allclose(score[free], wanted[free], atol=1e-9)
    assert np.all(np.abs(score[~free]) <= strength * (1 + 1e-6))


def test_held_out_losses_agree_with_a_loop_of_scikit_learn(messy):
    x, y, w = messy[["x", "z", "risk"]].to_numpy(), messy.y.to_numpy(), messy.w.to_numpy()
    folds, strengths = np.arange(len(y)) % 4, np.array([1, 0.1, 0.01])
    design = np.vstack([w * 0 + 1, x.T])
    problem, mass = Shrinkage("ridge", LOGIT, design, w, w * y, 0 * w, ""), w * (folds != np.c_[:4])
    ours = problem.losses(strengths, folds, mass, mass * y)
    z, risks = x / np.sqrt(np.diag(np.cov(x.T, aweights=w, ddof=0))), np.empty(len(y))
    for strength, loss in zip(strengths, ours, strict=True):
        for train in (folds != fold for fold in range(4)):
            model = LogisticRegression(C=1 / strength / w[train].sum(), tol=1e-10)
            risks[~train] = model.fit(z[train], y[train], w[train]).predict_proba(z[~train])[:, 1]
        assert loss == pytest.approx(log_loss(y, risks, sample_weight=w), abs=1e-6)


def test_firth_maximizes_the_penalized_likelihood_and_then_matches_the_events(messy):
    rows = messy.iloc[:150]
    ours = fit(study_of(rows), "~ x + z", estimator="unadjusted", penalty="firth")
    treated = rows[rows.a == 1]
    x, y = sm.add_constant(treated[["x", "z"]].to_numpy()), treated.y.to_numpy()

    def loss(beta):
        p = expit(x @ beta)
        information = x.T * (p * (1 - p)) @ x
        return log_loss(y, p, normalize=False) - np.linalg.slogdet(information)[1] / 2

    theirs = minimize(loss, np.zeros(3), method="Nelder-Mead", tol=1e-10).x
    np.testing.assert_allclose(ours.params.iloc[1:], theirs[1:], atol=1e-6)
    assert ours.predict(treated).mean() == pytest.approx(y.mean())
    assert ours.conf_int().notna().all(axis=None) and "Firth" in ours.methods()


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr", "tmle"])
@pytest.mark.parametrize("versus", [None, 0])
def test_a_vanishing_penalty_gives_the_plain_fit(messy, estimator, versus):
    study, asked = study_of(messy), {"estimator": estimator, "versus": versus}
    for penalty in ("ridge", "lasso"):
        slight = fit(study, "~ x + z + offset(risk)", penalty=penalty, strength=1e-11, **asked)
        plain = fit(study, "~ x + z + offset(risk)", **asked)
        np.testing.assert_allclose(slight.params, plain.params, atol=1e-7)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_tuning_shrinks_noise_and_spares_signal(estimator):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 12))).add_prefix("v")
    data["a"], terms = rng.binomial(1, expit(data.v0 / 2)), " + ".join(data.columns)
    kept = {}
    for signal in (0.1, 2):
        y = signal * data.iloc[:, :12].mean(axis=1) * 12**0.5 + rng.normal(size=600)
        study = cf.Study(data.assign(y=y), f"y ~ {terms}", "a ~ v0")
        plain, ridge = (fit(study, terms, estimator=estimator, penalty=p) for p in (None, "ridge"))
        kept[signal] = ridge.predict().std() / plain.predict().std()
    assert kept[0.1] < 0.6 and kept[2] > 0.97


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_tuning_sees_the_noise_of_both_arms(estimator):
    """The effect is zero, and nearly all of the noise is among the untreated."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 12))).add_prefix("v")
    terms, a = " + ".join(data.columns), rng.integers(2, size=600)
    study = cf.Study(data.assign(a=a, y=rng.normal(0, 1.1 - a)), f"y ~ {terms}", "a ~ 1")
    asked = {"versus": 0, "estimator": estimator}
    plain, ridge = (fit(study, terms, penalty=p, **asked).predict() for p in (None, "ridge"))
    assert ridge.std() < 0.6 * plain.std()


def test_a_penalty_that_leaves_nothing_says_so():
    x, y = np.tile([0, 1, 0, 1], 50), np.tile([0, 0, 1, 1], 50)
    study = cf.Study(pd.DataFrame({"x": x, "y": y, "a": np.arange(200) // 100}), "y ~ x", "a ~ 1")
    with pytest.warns(cf.CfstatsWarning, match="No predictor lowered"):
        assert fit(study, "x", penalty="ridge").params["x"] == pytest.approx(0)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_tuning_ignores_units_and_origins(messy, penalty):
    moved = messy.assign(x=1e6 + 1e3 * messy.x, score=1e9 + 1e4 * messy.score)
    one, two = (fit(study_of(d, "score"), "~ x + z + g", penalty=penalty) for d in (messy, moved))
    np.testing.assert_allclose((two.predict() - 1e9) / 1e4, one.predict(), atol=1e-6)


def test_folds_keep_clusters_whole_and_follow_the_seed(messy, monkeypatch):
    seen, losses = [], Shrinkage.losses
    monkeypatch.setattr(Shrinkage, "losses", lambda *a: seen.append(a[2]) or losses(*a))
    for seed in (1, 1, 2):
        fit(study_of(messy, cluster="site", seed=seed), penalty="ridge")
    assert np.array_equal(seen[0], seen[1]) and not np.array_equal(seen[0], seen[2])
    assert pd.Series(seen[0]).groupby(messy.site).nunique().eq(1).all()
    assert len(set(seen[0])) == penalties.FOLDS


def test_om_is_tuned_on_outcome_models_that_have_not_seen_the_fold(messy, monkeypatch):
    seen, losses = [], Shrinkage.losses
    monkeypatch.setattr(Shrinkage, "losses", lambda *a: seen.append(a[2:]) or losses(*a))
    fit(study_of(messy, "score"), "~ x + z", penalty="ridge")
    ((folds, mass, value),) = seen
    for fold in range(penalties.FOLDS):
        train = messy[folds != fold]
        wanted = smf.ols("score ~ x + z + g", train[train.a == 1]).fit().predict(train)
        np.testing.assert_allclose(value[fold, folds != fold], wanted, atol=1e-8)
        assert not mass[fold, folds == fold].any()


def test_on_keeps_the_penalty_and_tunes_again(messy):
    model = cf.TailoredModel(TERMS, study_of(messy), strategy=1, penalty="lasso")
    first, other = model.fit(), study_of(messy.iloc[:300])
    again = model.on(other).fit()
    assert again.strength.item() != first.strength.item()
    assert again.params.equals(fit(other, penalty="lasso").params)
    fixed = fit(other, penalty="lasso", strength=again.strength.item())
    assert fixed.model.on(other).fit().params.equals(again.params)


def test_a_shrunken_model_states_its_penalty_and_shows_no_interval(messy):
    model = fit(study_of(messy, "Surv(time, event)", horizon=[1, 2]), penalty="ridge")
    for horizon, strength in model.strength.items():
        for text in (" ".join(str(model).split()), model.methods()):
            assert f"at time {horizon:g} has a ridge" in text and f"{strength:.3g}" in text
    assert model.summary_frame()[["se", "lower", "upper", "pvalue"]].isna().all(axis=None)
    predicted = model.get_prediction(horizon=2).summary_frame()
    assert predicted.notna().any().tolist() == [True, False, False, False]
    assert "CI" not in str(model.risk_table(x=0, z=0, g="a"))
    assert "band" not in model.plot_band(horizon=2).get_ylabel()
    with pytest.raises(cf.CfstatsError, match="no band"):
        model.confidence_band(horizon=2)
    with pytest.raises(cf.CfstatsError, match="not valid for a ridge"):
        model.model.fit("bootstrap")


@pytest.mark.parametrize(
    ("words", "formula", "arguments"),
    [
        ("Did you mean 'ridge'", "~ x", {"penalty": "rigde"}),
        ("positive number", "~ x", {"strength": 1}),
        ("positive number", "~ x", {"penalty": "lasso", "strength": 0}),
        ("logit or log link", "~ x", {"penalty": "firth", "versus": 0}),
        ("formula has none", "~ 0 + g", {"penalty": "ridge"}),
        ("no term to shrink", "~ 1", {"penalty": "lasso"}),
        ("its own", "~ x", {"penalty": "ridge", "learner": LinearRegression()}),
        ("ordinary term", "~ x + offset(z)", {"learner": LinearRegression()}),
        ("term of its own", "~ x:offset(z)", {}),
        ("term of its own", "~ offset(z).abs()", {}),
        ("one number for each row", "~ offset(g)", {}),
        ("uses the outcome", "~ offset(y)", {}),
    ],
)
def test_refusals(messy, words, formula, arguments):
    with pytest.raises(cf.CfstatsError, match=words):
        fit(study_of(messy), formula, **arguments)


def test_an_offset_agrees_with_statsmodels(messy):
    formula = "~ z + offset(0.5 * center(x)) + offset(risk)"
    ours = cf.TailoredModel(formula, study_of(messy), strategy=1, estimator="unadjusted").fit("HC0")
    offset, rows = 0.5 * (messy.x - messy.x.mean()) + messy.risk, messy.a == 1
    theirs = smf.glm("y ~ z", messy[rows], offset=offset[rows], family=sm.families.Binomial())
    theirs = theirs.fit(cov_type="HC0")
    np.testing.assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-6)
    wanted = theirs.get_prediction(messy[:5], offset=offset[:5])
    found = ours.get_prediction(messy[:5])
    np.testing.assert_allclose(found.predicted_mean, wanted.predicted_mean, rtol=1e-6)
    np.testing.assert_allclose(found.se_mean, wanted.se_mean, rtol=1e-6)


def test_the_outcome_model_gains_an_offset(messy):
    ours = fit(study_of(messy, "score"), "~ offset(years)")
    means = smf.ols("score ~ x + z + g + years", messy[messy.a == 1]).fit().predict(messy)
    assert ours.params.item() == pytest.approx((means - messy.years).mean())
    assert "also included years" in ours.methods()


def test_offsets_elsewhere_are_refused(messy):
    with pytest.raises(cf.CfstatsError, match="as offset= instead"):
        cf.MarginalStructuralModel("~ a + offset(z)", study_of(messy))
    rates = study_of(messy, "count", family="poisson", offset="log(years)")
    with pytest.raises(cf.CfstatsError, match="exposure twice"):
        fit(rates, "~ x + offset(log(years))")
