import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cfstats as cf

X = ["age", "bmi"]


def scores(prediction, study, **options):
    return cf.Performance(prediction, study, **options).fit().params.to_numpy()


def test_every_kind_of_prediction_gives_one_answer(cohort, make_study):
    model = smf.logit("y ~ age + bmi", cohort).fit(disp=0)
    d = cohort.assign(g=model.predict(cohort)).set_axis([f"p{i % 400}" for i in range(600)])
    exact = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    study = make_study(d)
    kinds = [
        d.g,
        d[["g"]],
        d.g.to_numpy(),
        d.g.tolist(),
        d.g.astype("Float64"),
        pl.Series(d.g.to_numpy()),
        model,
        model.predict,
        smf.glm("y ~ age + bmi", cohort, family=sm.families.Binomial()).fit(),
        sm.Logit(cohort.y, sm.add_constant(cohort[X])).fit(disp=0),
        make_pipeline(StandardScaler(), exact).fit(cohort[X], cohort.y.map({0: "no", 1: "yes"})),
        lambda frame: frame.g,
        lambda frame: model.predict(frame.drop(columns=["y", "a"])),
    ]
    expected = scores("g", study)
    for kind in kinds:
        np.testing.assert_allclose(scores(kind, study), expected, rtol=1e-6)
    polars = make_study(pl.from_pandas(d))
    for kind in ("g", model, pl.Series(d.g.to_numpy())):
        np.testing.assert_allclose(scores(kind, polars), expected, rtol=1e-6)


@pytest.mark.parametrize("coding", [{0: 0, 1: 1}, {0: False, 1: True}, {0: "no", 1: "yes"}])
def test_a_model_of_the_treatment_is_set_to_each_arm(cohort, make_study, coding):
    d = cohort.assign(a=cohort.a.map(coding))
    train, test = make_study(d, y="score").split(seed=1)
    models = [
        smf.ols("score ~ age * C(a)", train.data).fit(),
        cf.MarginalStructuralModel("~ a + age", train, analysis="joint").fit(),
    ]
    if coding[1] != "yes":
        models.append(LinearRegression().fit(train.data[["a", "age"]], train.data.score))
    for model in models:
        for level in coding.values():
            under = test.data.assign(a=level)
            fixed = model.predict(under[["a", "age"]])
            np.testing.assert_allclose(
                scores(model, test, strategy=level), scores(fixed, test, strategy=level)
            )


def test_rows_without_a_prediction_are_left_out_and_counted(cohort, make_study):
    d = cohort.assign(marker=cohort.risk.mask(cohort.index < 7))
    expected = scores("risk", make_study(cohort[7:]))
    for kind in ("marker", d.marker, lambda f: np.where(f.marker > -1, f.marker, 0.5)):
        with pytest.warns(cf.CfstatsWarning, match="Left out 7 of 600"):
            np.testing.assert_allclose(scores(kind, make_study(d)), expected)
    with pytest.warns(cf.CfstatsWarning, match="Left out 7 of 600"):
        both = scores({"whole": "risk", "part": "marker"}, make_study(d))
        study = make_study(cohort.assign(age=cohort.age.mask(cohort.index < 7)))
        np.testing.assert_allclose(scores(cohort.risk.to_numpy(), study), expected)
    np.testing.assert_allclose(both, np.tile(expected, 2))


def test_predictions_that_are_refused(cohort, make_study):
    study, (train, _) = make_study(), make_study().split(seed=1)
    joint = {"strategy": 1, "analysis": "joint"}
    cases = [
        ("599 values", cohort.risk.to_numpy()[1:]),
        ("index", cohort.risk[::-1]),
        ("shape", np.ones((600, 2)) / 2),
        ("Did you mean 'risk'", "risks"),
        ("uses the outcome", "y"),
        ("uses the outcome", lambda d: 0.1 + 0.8 * (d.y == 1)),
        ("infinite", np.r_[np.inf, cohort.risk[1:]]),
        ("is None", None),
        ("not fitted", LogisticRegression()),
        ("on an array", LogisticRegression().fit(cohort[X].to_numpy(), cohort.y)),
        ("classes", LogisticRegression().fit(cohort[["risk"]], cohort.stage)),
        (r"\.fit\(\)", smf.logit("y ~ age", cohort)),
        (r"\.fit\(\)", cf.TailoredModel("~ age", train, **joint)),
        ("a model of benefit", cf.TailoredModel("~ age", train, versus=0, **joint).fit()),
        ("an effect", cf.TreatmentEffect(train).fit()),
        (
            "boolean",
            smf.glm("I(y == 1) ~ age", cohort, family=sm.families.Binomial()).fit(),
        ),
    ]
    for words, prediction in cases:
        with pytest.raises(cf.CfstatsError, match=words):
            cf.Performance(prediction, study)


def test_a_model_is_scored_at_its_own_horizon(cohort, make_study):
    study = make_study(cohort.assign(event=1), y="Surv(score, event)", horizon=[48, 52])
    (train, test), joint = study.split(seed=1), {"strategy": 1, "analysis": "joint"}
    both = cf.TailoredModel("~ age", train, **joint).fit()
    early = cf.TailoredModel("~ age", train.replace(horizon=48), **joint).fit()
    expected = scores(
        lambda d: both.predict(d, horizon=48), test.replace(horizon=48), estimator="ipw"
    )
    np.testing.assert_allclose(scores(both, test, estimator="ipw")[::2], expected)
    with pytest.warns(cf.CfstatsWarning, match="risk by time 48, but is scored at the horizon 52"):
        scores(early, test)


def test_a_pooled_model_is_scored(cohort, make_study):
    studies = [make_study(cohort[:300].assign(bmi=cohort.bmi + k), trial=None) for k in (0, 1)]
    pooled = cf.pool([cf.TailoredModel("~ bmi", study, strategy=1).fit() for study in studies])
    test = make_study(cohort[300:])
    np.testing.assert_allclose(scores(pooled, test), scores(pooled.predict(test.data), test))


def discrete(n, seed, chance=0.5):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({c: rng.binomial(1, chance, n) for c in ("x", "a", "y")})


def is_refused(train, test, terms="x"):
    train, test = (
        d if isinstance(d, cf.Study) else cf.Study(d, f"y ~ {terms}", "a ~ 1")
        for d in (train, test)
    )
    model = cf.TailoredModel("~ 1", train, strategy=1, estimator="ipw").fit()
    try:
        cf.Performance(model, test)
    except cf.CfstatsError as error:
        assert "cf.cross_validate" in str(error)
        return True
    return False


def test_training_rows_are_recognised(cohort):
    train, shuffled = cohort[:400], cohort[:400].sample(frac=1, random_state=0)
    tests = [
        train,
        shuffled,
        shuffled.reset_index(drop=True),
        shuffled.reset_index(),
        shuffled.reset_index(drop=True).convert_dtypes(),
        shuffled.reset_index(drop=True).assign(risk=0.5),
        shuffled.set_index(["stage", "smoker"], drop=False),
        pl.from_pandas(shuffled),
        cohort,
        cohort[396:],
        cohort[380:].reset_index(drop=True),
        shuffled[:30].reset_index(drop=True),
    ]
    assert [is_refused(train, test, "age + bmi") for test in tests] == [True] * len(tests)
    assert not is_refused(train, cohort[400:].reset_index(drop=True), "age + bmi")


def test_discrete_training_rows_are_recognised():
    d = discrete(2000, 0)
    study = cf.Study(d, "y ~ x", "a ~ 1")
    assert is_refused(study, study)
    assert is_refused(d[:1000], d[900:])
    assert is_refused(d, d.sample(frac=1, random_state=0).reset_index(drop=True))
    named = d.assign(id=d.index)
    assert is_refused(named[:1000], named[900:].reset_index(drop=True))


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([80, 500, 4000]), st.sampled_from([0.5, 0.7]))
def test_other_rows_are_never_taken_for_training_rows(seed, n, chance):
    d = discrete(n, seed, chance)
    assert not is_refused(d, discrete(n, seed + 1, chance))
    assert not is_refused(d, discrete(400, seed + 1, 0.97))  # crowded into the commonest cell
    assert not is_refused(*cf.Study(d, "y ~ x", "a ~ 1").split(seed=seed))
    other = discrete(n, seed + 1, chance)
    assert not is_refused(*(f.sort_values(["x", "a", "y"], ignore_index=True) for f in (d, other)))


def test_training_rows_are_recognised_beside_odd_columns_and_in_single_precision(cohort):
    d = cohort.round(1).assign(codes=[[i] for i in range(600)], notes=[{}] * 600)
    single = d[:400].astype({"age": "float32", "bmi": "float32"}).sample(frac=1, random_state=0)
    assert is_refused(d[:400], single.reset_index(drop=True), "age + bmi")
    assert not is_refused(d[:400], d[400:], "age + bmi")
