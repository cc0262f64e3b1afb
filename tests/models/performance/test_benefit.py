import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, LogisticRegression

import cfstats as cf

PAIR = {"strategy": 1, "versus": 0}
DR = PAIR | {"estimator": "dr"}
ESTIMATORS = ["om", "ipw", "dr", "tmle", "unadjusted"]
VALUES = ["estimate", "se", "lower", "upper"]


@pytest.fixture
def data(messy):
    return messy.assign(gain=0.1 * np.tanh(messy.z - messy.x - 0.5))


def study_of(data, y="y", **options):
    return cf.Study(data, f"{y} ~ x + z", "a ~ x + z", **options)


def by_metric(fit):
    return fit.summary_frame().set_index("metric")


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("plain", {}),
        ("tied", {}),
        ("weighted", {"weights": "w"}),
        ("clustered", {"cluster": "site"}),
    ],
)
def test_autoc_and_its_curve_equal_grfs(stored, data, case, options):
    theirs, priority = stored("targeting", case), data.z - data.x
    priority = priority.round() if case == "tied" else priority
    study = study_of(data, augment=False, **options)
    fit = cf.Performance(priority, study, metric="autoc", lower_is_better=False, **DR).fit("HC0")
    ours = pd.concat([fit.summary_frame(), fit.toc_curve(theirs["share"][1:]).summary_frame()])
    np.testing.assert_allclose(ours["estimate"], theirs["estimate"], atol=1e-9)
    # grf draws half-samples, and takes the scores as known. The first eighth has 5 events among
    # the treated, so there we have a floor that it lacks.
    many = theirs["share"].to_numpy() != 0.125
    np.testing.assert_allclose(ours["se"][many], theirs["se"][many], rtol=0.12, atol=1e-12)
    assert ours["se"][~many].item() > 0.88 * theirs["se"][~many].item()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("digits", [9, 2], ids=["untied", "tied"])
def test_influence_is_the_derivative_in_a_rows_weight(data, estimator, digits):
    data = data.assign(gain=1 + data.gain.round(digits))

    def fit(weights):
        study = study_of(data.assign(w=weights), "score", trial="s ~ x", weights="w")
        asked = {"analysis": "transport", "estimator": estimator, "threshold": 0.98}
        return cf.Performance("gain", study, lower_is_better=False, **PAIR, **asked).fit("HC0")

    influence, step = fit(data.w).estimates.deviations, 1e-5
    for row in (data.gain.idxmin(), *data.groupby(["s", "a"]).head(1).index):
        up, down = (fit(data.w * (1 + s * (data.index == row))).params for s in (step, -step))
        np.testing.assert_allclose(influence[:, row], (up - down) / (2 * step), atol=1e-6)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_the_error_of_a_toc_within_a_tie_is_that_of_its_derivatives(data, estimator):
    data = data.assign(gain=np.digitize(data.x, [-1, 0.5]) / 10 + 1, site=data.site % 12)

    def point(weights):
        study = study_of(data.assign(w=weights), "score", weights="w", cluster="site")
        fit = cf.Performance("gain", study, metric="autoc", estimator=estimator, **PAIR).fit("HC0")
        return fit.toc_curve([0.42]).summary_frame().iloc[0]

    here = point(data.w)
    moved = [point(data.w * (1 + 1e-6 * (data.site == k)))["estimate"] for k in range(12)]
    slopes = (np.array(moved) - here["estimate"]) / 1e-6
    assert here["se"] == pytest.approx(np.sqrt(slopes @ slopes * 12 / 11), rel=1e-3)


def test_errors_allow_for_the_ranks():
    """Without noise, all of the error is in who is sampled, and most of that is in the ranks."""
    rng, n = np.random.default_rng(0), 4000
    d = pd.DataFrame({"x": rng.uniform(size=n), "a": rng.integers(2, size=n)})
    d["y"] = d.a * (5 + d.x) + rng.normal(0, 1e-6, n)
    study = cf.Study(d, "y ~ x", "a ~ 1")
    fit = cf.Performance(5 + d.x, study, metric="autoc", lower_is_better=False, **DR).fit()
    toc = fit.toc_curve([0.2]).summary_frame()
    draws = np.sort(rng.uniform(size=(2000, n)), axis=1)[:, ::-1]
    curves = draws.cumsum(axis=1) / np.arange(1, n + 1) - draws.mean(axis=1, keepdims=True)
    assert fit.bse.item() == pytest.approx(curves.mean(axis=1).std(), rel=0.06)
    assert toc["se"].item() == pytest.approx(curves[:, n // 5 - 1].std(), rel=0.06)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ("y", {"cluster": "site", "weights": "w"}),
        ("Surv(time, event)", {"horizon": 2}),
        ("lost", {}),
    ],
)
def test_the_bootstrap_agrees_with_the_sandwich(data, y, options):
    model = cf.Performance("gain", study_of(data, y, **options), **PAIR)
    fits = model.fit(), model.fit("bootstrap", n_boot=400, seed=1, n_jobs=1)
    np.testing.assert_allclose(fits[1].bse, fits[0].bse, rtol=0.15)
    sandwich, resampled = (fit.toc_curve([0.3]).summary_frame()["se"] for fit in fits)
    np.testing.assert_allclose(resampled, sandwich, rtol=0.15)


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
def test_the_slope_is_that_of_a_tailored_model_of_the_benefit(data, estimator):
    study, asked = study_of(data), PAIR | {"estimator": estimator}
    fit = cf.Performance(-data.x / 50, study, metric="calibration_slope", **asked).fit("HC0")
    line = cf.TailoredModel("~ x", study, **asked).fit("HC0")
    assert fit.params.item() == pytest.approx(-50 * line.params["x"])
    assert fit.bse.item() == pytest.approx(50 * line.bse["x"])


@pytest.mark.parametrize("estimator", ["om", "ipw", "dr"])
@pytest.mark.parametrize("lower", [True, False])
def test_values_are_means_under_a_rule_and_each_arm(data, estimator, lower):
    data = data.assign(gain=(data.z - data.x).round(1) / 10)
    study, asked = study_of(data, augment=False), {"estimator": estimator}
    fit = cf.Performance(
        "gain", study, threshold=0.03, lower_is_better=lower, **PAIR, **asked
    ).fit()
    rule = cf.Strategy("round(z - x, 1) < -0.35" if lower else "round(z - x, 1) > 0.35")
    means = cf.TreatmentEffect(study, measure="mean", strategy=[rule, 1, 0], **asked).fit()
    frame = by_metric(fit)
    np.testing.assert_allclose(frame[VALUES][-3:], means.summary_frame()[VALUES], rtol=2e-3)
    np.testing.assert_allclose(frame["estimate"][-3:], means.params, rtol=1e-9)
    for reference, (_, row) in zip(
        (1, 0), fit.compare_policies().summary_frame().iterrows(), strict=True
    ):
        effect = cf.TreatmentEffect(study, strategy=rule, versus=reference, **asked).fit()
        assert row["estimate"] == pytest.approx(effect.params.item())
        assert row["se"] == pytest.approx(effect.bse.item(), rel=1e-3)
    if estimator != "ipw":
        expected = means.params.iloc[1] - means.params.iloc[2] - data.gain.mean()
        assert frame["estimate"]["calibration_intercept"] == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ["ipw", "unadjusted", "dr"])
def test_no_metric_depends_on_the_outcomes_origin_or_the_rows_order(data, estimator):
    data = data.assign(gain=1 + data.gain.round(2))
    moved = data.assign(score=data.score + 100).sample(frac=1, random_state=0)
    first, second = (
        cf.Performance("gain", study_of(d, "score", weights="w"), estimator=estimator, **PAIR).fit()
        for d in (data, moved)
    )
    np.testing.assert_allclose(second.params - first.params, [0, 0, 0, 100, 100, 100], atol=1e-8)
    np.testing.assert_allclose(second.bse, first.bse, rtol=1e-6)


def test_a_good_outcome_mirrors_a_bad_one(data):
    bad = cf.Performance("gain", study_of(data), **DR).fit().params.to_numpy()
    study = study_of(data.assign(y=1 - data.y))
    good = cf.Performance(-data.gain, study, lower_is_better=False, **DR).fit().params
    np.testing.assert_allclose(good, [-bad[0], *bad[1:3], *1 - bad[3:]], atol=1e-8)


def test_a_constant_ranks_nobody(data):
    fit = cf.Performance(-0.1, study_of(data), metric="autoc", **PAIR).fit()
    np.testing.assert_allclose(fit.params, 0, atol=1e-12)
    with pytest.raises(cf.CfstatsError, match="constant"):
        cf.Performance(smf.ols("score ~ a + x", data).fit(), study_of(data, "score"), **DR).fit()


def test_a_subgroup_is_ranked_by_itself(data):
    asked = PAIR | {"estimator": "unadjusted"}
    whole = cf.Performance("gain", study_of(data), by="g", **asked).fit()
    alone = cf.Performance("gain", study_of(data[data.g == "b"]), **asked).fit()
    own = whole.summary_frame().query("group == 'b'")
    np.testing.assert_allclose(own[["estimate", "se"]], alone.summary_frame()[["estimate", "se"]])
    assert len(whole.test_interaction()) == 6


def test_every_kind_of_prediction_gives_the_same(data):
    train, test = study_of(data).split(0.5, seed=1)
    rows, seen = test.data, train.data
    tailored = cf.TailoredModel("~ x + z", train, **PAIR).fit()
    forest = cf.CausalForest(train, n_trees=50, min_leaf=3, n_jobs=1).fit()
    risk = smf.logit("y ~ a * x + z", seen).fit(disp=0)
    learner = LinearRegression().fit(seen[["x", "z"]], tailored.predict(seen))

    def by_hand(d):
        return risk.predict(d.assign(a=1)) - risk.predict(d.assign(a=0))

    for given, values in [
        (tailored, tailored.predict(rows)),
        (forest, forest.predict(rows)),
        (risk, by_hand(rows)),
        (by_hand, by_hand(rows)),
        (lambda d: by_hand(d) + 0 * d.a, by_hand(rows)),
        (learner, tailored.predict(rows)),
    ]:
        found, expected = (cf.Performance(g, test, **DR).fit() for g in (given, values.to_numpy()))
        np.testing.assert_allclose(found.params, expected.params, atol=1e-8)
    with pytest.raises(cf.CfstatsError, match="rows trained"):
        cf.Performance(forest, train, **DR)
    for model in (tailored, forest):
        with pytest.raises(cf.CfstatsError, match="wrong sign"):
            cf.Performance(model, test, strategy=0, versus=1)
        with pytest.raises(cf.CfstatsError, match="strategy=1, versus=0"):
            cf.Performance(model, test, strategy=1)
    with pytest.warns(cf.CfstatsWarning, match="is of 1 vs 0, but is scored as"):
        cf.Performance(tailored, test, strategy=cf.Strategy(0.5), versus=0).fit()


def test_a_strategy_may_be_a_rule(data):
    """Treating half at random halves every benefit."""
    risk, study = smf.logit("y ~ a * x + z", data).fit(disp=0), study_of(data)
    whole, half = (
        cf.Performance(risk, study, **DR | {"strategy": s}).fit().params
        for s in (1, cf.Strategy(0.5))
    )
    np.testing.assert_allclose(half[:3], whole[:3] * [0.5, 1, 0.5], atol=1e-8)


def test_each_horizon_has_its_own_benefit(data):
    train, test = study_of(data, "Surv(time, event)", horizon=[1, 2]).split(0.5, seed=1)
    model = cf.TailoredModel("~ x", train, **PAIR).fit()
    both = cf.Performance(model, test, **DR).fit().summary_frame().query("horizon == 2")
    values = model.predict(test.data, horizon=2)
    learner = LinearRegression().fit(test.data[["x"]], values - values.max())
    one = cf.Performance({"own": values, "other": learner}, test.replace(horizon=2), **DR).fit()
    ranked = one.summary_frame().query("metric == 'autoc'")["estimate"]
    np.testing.assert_allclose(
        ranked, both.query("metric == 'autoc'")["estimate"].item(), atol=1e-9
    )


def test_a_model_of_risk_is_refused(data):
    train, test = study_of(data).split(0.5, seed=1)
    for model in (
        cf.TailoredModel("~ x", train, strategy=0).fit(),
        smf.logit("y ~ x", train.data).fit(disp=0),
        LogisticRegression().fit(train.data[["x"]], train.data.y),
    ):
        with pytest.raises(cf.CfstatsError, match="predicts no benefit"):
            cf.Performance(model, test, **PAIR)


def test_numbers_that_are_no_benefit_are_warned_of(data):
    for y, given, metric, words in [
        ("y", "risk", None, "nearer to the outcome"),
        ("y", "risk", "autoc", "give minus the risk"),
        ("y", data.risk / 2, "policy_value", "nearer to the outcome"),
        ("score", data.x + data.z / 2, None, "nearer to the outcome"),
        ("score", -1 + data.gain, None, "sign reversed"),
    ]:
        with pytest.warns(cf.CfstatsWarning, match=words):
            cf.Performance(given, study_of(data, y), metric=metric, **DR).fit()
    with warnings.catch_warnings(action="error"):
        cf.Performance(1 + data.gain, study_of(data, "score"), **DR).fit()
        cf.Performance(-data.risk, study_of(data), metric="autoc", **DR).fit().toc_curve()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"strategy": 1}, "difference in risk, give versus="),
        ({"metric": "autoc"}, "is for a model of benefit"),
        ({"lower_is_better": False}, "Give versus="),
        (PAIR | {"lower_is_better": "no"}, "True or False"),
        (PAIR | {"metric": "auc"}, "nobody's benefit is seen"),
        (PAIR | {"metric": "autok"}, "Did you mean 'autoc'"),
        (PAIR | {"threshold": -0.1}, r"give threshold=0\.1"),
        ({"strategy": 0, "versus": 0}, "two strategies"),
        ({"strategy": [0, 1], "versus": 0}, "two strategies"),
    ],
)
def test_bad_arguments(data, asked, words):
    with pytest.raises(cf.CfstatsError, match=words):
        cf.Performance("gain", study_of(data), **asked)


def test_what_has_no_meaning_is_refused(data):
    study = study_of(data)
    with pytest.raises(cf.CfstatsError, match="percentage points"):
        cf.Performance(100 * data.gain, study, **PAIR)
    with pytest.raises(cf.CfstatsError, match="offset"):
        cf.Performance(
            "gain", study_of(data, "count", offset="log(years)", family="poisson"), **PAIR
        )
    fit = cf.Performance(-100 * data.risk, study, metric="autoc", **DR).fit()
    risk = cf.Performance("risk", study, strategy=1).fit()
    for call, words in [
        (fit.roc_curve, "use toc_curve"),
        (fit.decision_curve, "use toc_curve"),
        (fit.calibration_curve, "percentage points"),
        (fit.compare_policies, "policy_value"),
        (lambda: fit.toc_curve([20]), "at most 1"),
        (risk.toc_curve, "model of benefit"),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            call()


def test_models_are_compared_and_ranked(data):
    models = {"gain": "gain", "reversed": -data.gain}
    fit = cf.Performance(models, study_of(data), metric=["autoc", "policy_value"], **DR).fit()
    frame = fit.summary_frame().dropna(subset="model").pivot(index="metric", columns="model")
    values = frame["estimate"]
    np.testing.assert_allclose(fit.compare().params, values["reversed"] - values["gain"])
    assert fit.best(metric="autoc") == values.loc["autoc"].idxmax()
    assert fit.best(metric="policy_value") == values.loc["policy_value"].idxmin()
    assert len(fit.ranking()) == len(fit.compare_policies().params) == 4
    assert "Yadlowsky S" in fit.methods() and "was positive from" not in fit.methods()
    assert "Value of treating none" in str(fit.summary())
    assert pickle.loads(pickle.dumps(fit)).params.equals(fit.params)


def test_sensitivity_and_learners(data):
    fit = cf.Performance("gain", study_of(data), metric="calibration_intercept", **DR).fit()
    effect = cf.TreatmentEffect(study_of(data).replace(outcome="y ~ x + z + gain"), **DR).fit()
    ours, expected = (each.sensitivity([0, 0.5]).params.diff().iloc[1] for each in (fit, effect))
    assert ours == pytest.approx(expected)
    learned = cf.Performance("gain", study_of(data, learners=LogisticRegression()), **PAIR).fit()
    plain = cf.Performance("gain", study_of(data), **DR).fit()
    assert (abs(learned.params - plain.params) < 0.5 * plain.bse).all()
    np.testing.assert_allclose(learned.bse, plain.bse, rtol=0.15)


def test_an_arm_without_events_still_adds_to_the_error(data):
    few = data.assign(y=data.y * (data.a == 0) * (data.index % 30 == 0))
    with warnings.catch_warnings(action="ignore"):
        fit = cf.Performance("gain", cf.Study(few, "y ~ 1", "a ~ 1"), estimator="ipw", **PAIR).fit()
    sizes, events = few.groupby("a").y.agg(["size", "sum"]).to_numpy().T
    risks = (events + 1) / (sizes + 2)
    least = np.sqrt(np.sum(risks * (1 - risks) / sizes))
    assert by_metric(fit)["se"]["calibration_intercept"] > 0.95 * least


def test_grouped_benefits_are_subgroup_effects(data):
    data = data.assign(fifth=pd.qcut(data.gain, 5, labels=False))
    study, asked = cf.Study(data, "y ~ 1", "a ~ 1"), PAIR | {"estimator": "unadjusted"}
    frame = cf.Performance("gain", study, **asked).fit().calibration_curve().grouped_frame()
    expected = cf.TreatmentEffect(study, by="fifth", **asked).fit()
    np.testing.assert_allclose(frame["estimate"], expected.params)
    np.testing.assert_allclose(frame["se"], expected.bse, rtol=0.1)
    np.testing.assert_allclose(frame["prediction"], data.groupby("fifth").gain.mean(), atol=2e-3)


def test_a_group_with_one_arm_is_left_out(data):
    data = data.assign(a=data.a * (data.gain > data.gain.quantile(0.1)))
    fit = cf.Performance("gain", cf.Study(data, "y ~ x", "a ~ 1"), **DR).fit()
    with pytest.warns(cf.CfstatsWarning, match="no outcome under one strategy"):
        assert fit.calibration_curve(groups=10).grouped_frame()["quantile"].min() == 2
