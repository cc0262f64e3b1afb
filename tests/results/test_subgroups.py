"""Several subgroup variables in one call, against a call for each."""

import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
BY = ["sex", "age >= 62", "stage"]
COLUMNS = ["sex", "old", "stage"]


def simulated(n=500, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"age": rng.normal(60, 8, n), "sex": rng.integers(2, size=n)})
    d["stage"], d["site"] = rng.choice(["I", "II", "III"], n), rng.integers(40, size=n)
    z = (d.age - 60) / 8
    d["a"] = rng.binomial(1, 1 / (1 + np.exp(-z / 2)))
    d["score"] = z + d.sex + d.a + rng.normal(size=n)
    d["y"], d["t"] = 1 * (d.score > 1), rng.exponential(3, n)
    d["risk"], d["old"] = 1 / (1 + np.exp(-z)), d.age >= 62
    return d.assign(sex=d.sex.mask(rng.random(n) < gaps))


def agree(together, alone, names=BY):
    """Each variable's rows are those of its own call."""
    for name, own in zip(names, alone, strict=True):
        mine = together[together["variable"] == name].drop(columns="variable")
        pd.testing.assert_frame_equal(
            mine.reset_index(drop=True), own, check_dtype=False, rtol=1e-7
        )


def check(fit):
    together, alone = fit(BY), [fit(column) for column in COLUMNS]
    agree(together.summary_frame(), [each.summary_frame() for each in alone])
    tests = [each.test_interaction() for each in alone]
    agree(
        together.test_interaction().filter(["variable", "df", "pvalue"]),
        [t[["df", "pvalue"]] for t in tests],
    )
    return together, alone


@pytest.mark.parametrize(
    ("outcome", "gaps", "options", "cov_type"),
    [
        ("y ~ age", 0, {}, "corrected"),
        ("y ~ age", 0, {}, "bootstrap"),
        ("score ~ age", 0.03, {}, "corrected"),
        ("score ~ a + age", 0.2, {}, "HC3"),
        ("score ~ age", 0.2, {"cluster": "site"}, "corrected"),
        ("y ~ age", 0.2, {"missing": "drop"}, "HC0"),
    ],
)
def test_each_variable_has_the_estimates_that_it_has_alone(outcome, gaps, options, cov_type):
    study = cf.Study(simulated(gaps=gaps), outcome, "a ~ age", **options)
    asked = {"measure": ["mean", "difference"]}
    together, alone = check(
        lambda by: cf.TreatmentEffect(study, by=by, **asked).fit(cov_type, n_boot=20, n_jobs=1)
    )
    agree(together.e_value(), [each.e_value() for each in alone])


def test_censored_outcomes_hazard_ratios_and_their_curves():
    study = cf.Study(simulated(gaps=0.1), "Surv(t, y) ~ age", "a ~ age", horizon=3)
    asked = {"measure": ["difference", "hazard_ratio"], "estimator": ["ipw", "dr"]}
    together, alone = check(lambda by: cf.TreatmentEffect(study, by=by, **asked).fit())
    curve, curves = together.risk_curve([1, 2]), [each.risk_curve([1, 2]) for each in alone]
    agree(curve.summary_frame(), [each.summary_frame() for each in curves])
    agree(curve.numbers_at_risk([1]), [each.numbers_at_risk([1]) for each in curves])


def test_repeated_cross_fitting():
    from sklearn.linear_model import LinearRegression

    learned = {"learners": {"outcome": LinearRegression()}, "repeats": 2, "folds": 2}
    study = cf.Study(simulated(gaps=0.03), "score ~ age", "a ~ age", **learned)
    check(lambda by: cf.TreatmentEffect(study, by=by).fit(n_jobs=1))


def test_pooling():
    studies = [cf.Study(simulated(seed=s, gaps=0.03), "y ~ age", "a ~ age") for s in range(3)]
    asked = {"measure": "ratio", "estimator": "dr"}
    check(lambda by: cf.pool([cf.TreatmentEffect(s, by=by, **asked).fit() for s in studies]))


def test_a_long_study():
    d = simulated(400).reset_index(names="id").merge(pd.DataFrame({"k": [0, 1]}), how="cross")
    rng = np.random.default_rng(1)
    d["a"], d["y"] = d.a ^ (rng.random(len(d)) < 0.1), rng.binomial(1, 0.3, len(d))
    d = d[d.groupby("id").y.cumsum() == d.y]
    study = cf.LongStudy(d, "Event(y) ~ age", "a ~ age + lag(a)", unit="id", time="k", horizon=2)
    check(lambda by: cf.TreatmentEffect(study, by=by, estimator=["ipw", "dr"]).fit())


def test_performance_and_its_curves():
    study = cf.Study(simulated(gaps=0.1), "y ~ age", "a ~ age")
    asked = {"metric": ["brier", "auc"], "strategy": 1, "estimator": "dr"}
    together, alone = check(lambda by: cf.Performance("risk", study, by=by, **asked).fit())
    curves = [each.decision_curve([0.3, 0.5]).summary_frame() for each in (together, *alone)]
    agree(curves[0], curves[1:])
    chosen = together.roc_curve(variable="stage", group="II").summary_frame()
    agree(chosen, [alone[2].roc_curve(group="II").summary_frame()], ["stage"])


@pytest.mark.parametrize(
    ("validate", "options"),
    [(cf.cross_validate, {"folds": 3}), (cf.bootstrap_validate, {"n_boot": 4})],
)
def test_validation(validate, options):
    study = cf.Study(simulated(300, gaps=0.03), "y ~ age", "a ~ age")
    asked = {"strategy": 1, "estimator": "dr", **options}
    frames = [
        validate("~ age", study, by=by, **asked).summary_frame() for by in (BY[:2], *COLUMNS[:2])
    ]
    agree(frames[0], frames[1:], BY[:2])


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_covariance_across_variables_is_that_of_shared_rows(cluster):
    d = simulated(gaps=0.2)
    study = cf.Study(d, "score ~ 1", "a ~ 1", missing="drop", cluster=cluster)
    model = cf.TreatmentEffect(study, by=BY[:2], measure="mean", strategy=1, estimator="unadjusted")
    masks = [(d.a == 1) & own for own in (d.sex == 0, d.sex == 1, ~d.old, d.old)]
    influence = pd.concat([m * (d.score - d.score[m].mean()) / m.sum() for m in masks], axis=1)
    influence = influence if cluster is None else influence.groupby(d.site).sum() * (40 / 39) ** 0.5
    expected = (influence.T @ influence).to_numpy()
    assert np.allclose(model.fit("HC0").cov_params(), expected)
    spread = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    resampled = model.fit("bootstrap", n_boot=2000, n_jobs=1).cov_params().to_numpy()
    assert (
        np.abs((resampled - expected) / spread).max() < 0.15 < (expected / spread)[:2, 2:].max() / 2
    )


def test_a_variable_and_its_copy_are_perfectly_correlated_under_weights_for_gaps():
    d = simulated(gaps=0.2)
    study = cf.Study(d.assign(again=d.sex), "y ~ age", "a ~ age")
    covariance = (
        cf.TreatmentEffect(study, by=["sex", "stage", "again"], estimator="dr")
        .fit()
        .cov_params()
        .to_numpy()
    )
    assert np.allclose(covariance[:2, 5:], covariance[:2, :2])


def test_labels_and_refusals():
    study = cf.Study(simulated(gaps=0.1), "y ~ age", "a ~ age")
    effect = cf.TreatmentEffect(study, by=BY, estimator="dr").fit()
    assert effect.summary_frame()["group"].tolist() == [0, 1, False, True, "I", "II", "III"]
    assert effect.positions(variable="age >= 62", group=True) == [3]
    assert effect.test_interaction()["variable"].tolist() == BY
    assert effect.nobs == 500 and "For the subgroups of sex: left out" in effect.methods()
    assert pickle.loads(pickle.dumps(effect)).params.equals(effect.params)
    assert "variable" not in cf.TreatmentEffect(study, by="age >= 62").fit().summary_frame()
    for by, cause in [
        ([], "empty list"),
        (["sex", None], "lists a NoneType"),
        (["sex", "stgae"], "Did you mean 'stage'"),
        ("sex + site", "not one variable"),
        (["sex", "y > 0"], "uses the outcome"),
        (["sex", "age"], "Cut it into groups"),
    ]:
        with pytest.raises(cf.CfstatsError, match=cause):
            cf.TreatmentEffect(study, by=by)


LABELS = {"age": "Age, years", "sex": ("Sex", {0: "Men", 1: "Women"}), "a": {0: "None", 1: "Drug"}}


@pytest.mark.parametrize("outcome", ["y", "Surv(t, y)"])
def test_the_table_and_the_figure_have_the_counts_the_overall_effect_and_the_tests(outcome):
    d, timed = simulated(gaps=0.1), {} if outcome == "y" else {"horizon": 3}
    study = cf.Study(d, f"{outcome} ~ age", "a ~ age", labels=LABELS, **timed)
    effect = cf.TreatmentEffect(study, by=BY[:2], estimator="dr").fit()
    effect.remove_data()
    rows = [row.cells for row in effect.summary(percent=True).rows]
    assert [row[0] for row in rows] == [
        "Overall",
        "Sex",
        "Men",
        "Women",
        "Age, years",
        "< 62",
        "≥ 62",
    ]
    event = (d.y == 1) & (d.t <= timed.get("horizon", np.inf))
    masks = [d.a >= 0, d.sex == 0, d.sex == 1, ~d.old, d.old]
    for row, mask in zip((row for row in rows if row[1]), masks, strict=True):
        arms = [mask & (d.a == arm) for arm in (1, 0)]
        assert list(row[1:3]) == [f"{event[own].sum()}/{own.sum()}" for own in arms]
    overall = cf.TreatmentEffect(study, estimator="dr").fit()
    assert rows[0][3] == overall.summary(percent=True, digits=1).rows[0].cells[0]
    tested = [float(row[4]) for row in rows if row[4]]
    assert np.allclose(tested, effect.test_interaction()["pvalue"], atol=0.005)
    ax = effect.plot(percent=True)
    drawn = {text.get_text() for text in (*ax.texts, *ax.get_yticklabels())}
    assert {cell for row in rows for cell in row if cell} <= drawn
    assert np.allclose(ax.lines[0].get_xdata(), 100 * np.r_[overall.params, effect.params])
    assert not re.search("True|False|>=", effect.summary().as_text() + effect.methods())
    plt.close("all")


def test_pooled_subgroups_have_the_pooled_overall_effect():
    studies = [cf.Study(simulated(seed=s), "y ~ age", "a ~ age") for s in range(2)]
    groups, overall = (
        cf.pool(
            [cf.TreatmentEffect(s, by=by, measure="ratio", estimator="dr").fit() for s in studies]
        )
        for by in (BY[:1], None)
    )
    assert groups.summary(digits=4).rows[0].cells[3] == overall.summary(digits=4).rows[0].cells[0]


@pytest.mark.parametrize(
    ("by", "words"),
    [
        ("age < 62", ["Age, years", "≥ 62", "< 62"]),
        ("sex != 1", ["Sex", "Women", "Men"]),
        ("stage == 'II'", ["stage", "Other than II", "II"]),
        ("age > 60 & sex == 1", ["Age > 60 years and Sex: Women", "No", "Yes"]),
        ("cut(age, c(-Inf, 55, 65, Inf))", ["Age, years", "≤ 55", "> 55 to 65", "> 65"]),
    ],
)
def test_expressions_are_read_in_words(by, words):
    study = cf.Study(simulated(), "y ~ age", "a ~ age", labels=LABELS)
    table = cf.TreatmentEffect(study, by=[by], estimator="dr").fit().summary()
    assert [row.cells[0] for row in table.rows[1:]] == words
