import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")


def show(study, **options):
    """Every output of both diagnostics, which are then returned as frames."""
    frames = []
    for diagnostic in (study.balance(**options), study.overlap(**options)):
        assert "nan" not in repr(pickle.loads(pickle.dumps(diagnostic))).split()
        plt.close(diagnostic.plot().figure)
        frames.append(diagnostic.summary_frame())
    return frames


@pytest.mark.parametrize("analysis", ["observational", "transport", "joint"])
@pytest.mark.parametrize("target", [None, "all", "treated"])
def test_weights_give_the_ipw_estimate(make_study, cohort, analysis, target):
    data = cohort.assign(w=1 + cohort["smoker"], y=cohort["y"].where(cohort.index % 9 > 0))
    study = make_study(data, weights="w")
    w = study.weights(analysis, target, observed=True)
    means = [np.average(data["y"].fillna(9), weights=w * (data["a"] == a)) for a in (0, 1)]
    fit = cf.TreatmentEffect(study, analysis=analysis, target=target, estimator="ipw").fit()
    assert fit.params.iloc[0] == pytest.approx(means[1] - means[0])


def test_weights_keep_the_users_order(make_study, cohort):
    data = cohort.copy()
    data.loc[3, "age"] = np.nan
    expected = make_study(data).weights()
    shuffled = data.sample(frac=1, random_state=0)
    w = make_study(shuffled.set_axis(shuffled.index % 200)).weights()
    order = shuffled.index.drop(3)
    assert list(w.index) == list(order % 200)
    np.testing.assert_allclose(w, expected[order])
    assert w.attrs["analysis"] == "observational" and (expected[data["s"] == 1] == 0).all()


@pytest.mark.parametrize("target", ["all", "treated"])
def test_balance_by_hand(cohort, target):
    study = cf.Study(cohort, "y ~ a * bmi", "a ~ log(age) + C(stage) + age:smoker")
    frame = study.balance(target=target).summary_frame().set_index(["comparison", "term"])
    levels = {f"stage[{level}]": 1.0 * (cohort["stage"] == level) for level in set(cohort["stage"])}
    columns = {name: cohort[name] for name in ("age", "bmi", "smoker")} | levels
    columns |= {"log(age)": np.log(cohort["age"]), "age:smoker": cohort["age"] * cohort["smoker"]}
    assert set(frame.loc["1 vs 0"].index) == set(columns)
    w, a = study.weights(target=target), cohort["a"]
    for name, x in columns.items():
        variances = [x[a == k].var(ddof=int(x.nunique() > 2)) for k in (0, 1)]
        s = np.sqrt(variances[1] if target == "treated" else np.mean(variances))
        after = [np.average(x, weights=w * (a == k)) for k in (0, 1)]
        row = frame.loc["1 vs 0", name]
        assert row["before"] == pytest.approx((x[a == 1].mean() - x[a == 0].mean()) / s)
        assert row["after"] == pytest.approx((after[1] - after[0]) / s)
        if target == "all":
            assert frame.loc["0 vs target", name]["after"] == pytest.approx(
                (after[0] - x.mean()) / s
            )


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_overlap_weights_balance_exactly(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=150), "g": rng.choice(list("abc"), 150)})
    data = data.assign(a=data["x"] + rng.logistic(size=150) > 0, y=rng.normal(size=150))
    frame = cf.Study(data, "y ~ 1", "a ~ x + g").balance(target="overlap").summary_frame()
    assert frame.query("comparison == '1 vs 0'")["after"].abs().max() < 1e-8


def test_overlap_by_hand(make_study, cohort):
    study = make_study()
    overlap = study.overlap("transport")
    frame, w = show(study, analysis="transport")[1].set_index("group"), study.weights("transport")
    own, p = w[cohort["a"] == 1], study.models["trial"].fittedvalues
    assert frame.loc["a = 1", "effective_size"] == pytest.approx(own.sum() ** 2 / (own @ own))
    assert frame.loc["a = 1", "largest_share"] == pytest.approx(own.max() / own.sum())
    assert frame.loc["Trial", "lowest"] == pytest.approx(p[cohort["s"] == 1].min())
    assert list(overlap.largest(3).index) == list(w.nlargest(3).index)
    assert "of the observational analysis" in repr(study.overlap())


def test_failed_positivity_is_shown(cohort):
    data = cohort.assign(g=np.where((cohort["a"] == 0) & (cohort["age"] > 60), "z", "b"), x=0.0)
    study = cf.Study(data, "y ~ 1", "a ~ g + bmi")
    balance, overlap = show(study)
    assert balance.set_index(["comparison", "term"]).loc["1 vs 0", "g[z]"]["after"] < -0.1
    assert overlap["lowest"].min() < 1e-6 and "no chance" in repr(study.overlap())
    with pytest.warns(cf.CfstatsWarning, match="no chance"):
        study.weights()
    separated = cf.Study(data.assign(x=data["a"]), "y ~ 1", "a ~ x + bmi")
    assert show(separated)[1]["outside"].sum() == len(data)
    tree = study.replace(learners={"treatment": DecisionTreeClassifier()})
    assert np.isfinite(show(tree)[1]["largest_weight"]).all()
    assert "treatment" not in tree.models


def test_other_designs(make_study, cohort):
    arms = cf.Study(cohort.assign(a=cohort["a"] + cohort["s"]), "y ~ age", "a ~ age")
    assert show(arms)[0]["comparison"].nunique() == 6
    trial = cohort.query("s == 1")
    published = cf.Study(trial, "y ~ bmi", "a ~ 1", target_means={"age": trial["age"].mean() + 2})
    against = show(published)[0].query("comparison == '1 vs target'")
    assert list(against["term"]) == ["age"]
    assert abs(against["after"].iloc[0]) < abs(against["before"].iloc[0])
    external = make_study(cohort.query("s == a"))
    assert external.weights(target="treated").attrs["analysis"] == "joint"
    assert show(external, target="treated")[0]["comparison"].nunique() == 1
    covariates = make_study(cohort.assign(a=cohort["a"].where(cohort["s"] == 1)))
    assert covariates.balance().analysis == "transport"
    extra = make_study(
        cohort.assign(u=cohort["risk"].where(cohort["s"] == 0)), extra_confounders="u"
    )
    assert "u" in set(show(extra)[0]["term"])
    assert "u" not in set(extra.balance("transport").summary_frame()["term"])


def test_censoring(cohort):
    data = cohort.assign(time=np.random.default_rng(0).exponential(2, len(cohort)))
    study = cf.Study(data, "Surv(time, y) ~ age", "a ~ age", horizon=[1, 2])
    show(study)
    w = study.weights(horizon=1, observed=True)
    assert list(w == 0) == list((data["y"] == 0) & (data["time"] < 1))
    with pytest.raises(cf.CfstatsError, match="horizon=3"):
        study.weights(horizon=3)


def test_levels_cut_from_a_number_keep_their_expression(cohort):
    terms = cf.Study(cohort, "y ~ 1", "a ~ I(age > 60)").balance().summary_frame()["term"]
    assert set(terms) == {"age", "I(age > 60)[True]"}
