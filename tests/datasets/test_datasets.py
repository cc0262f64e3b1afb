import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score
from statsmodels.duration.survfunc import SurvfuncRight

from cfstats import datasets
from cfstats.errors import CfstatsError

THREE = "I((age - 51) / 10) + I((ejection_fraction - 60) / 10) + smoking"


@pytest.fixture(scope="module")
def large():
    return datasets.coronary(60_000, truth=True)


def test_coronary_is_reproducible_and_truth_only_adds_columns():
    data = datasets.coronary()
    assert data["randomized"].value_counts().to_dict() == {0: 955, 1: 731}
    assert data.notna().all(axis=None)
    with_truth = datasets.coronary(truth=True)
    pd.testing.assert_frame_equal(data, with_truth.drop(columns=["risk_0", "risk_1"]))
    assert not data.equals(datasets.coronary(seed=1))
    assert [len(datasets.coronary(n)) for n in (2, 3, 101)] == [2, 3, 101]


def test_coronary_refuses_bad_arguments():
    with pytest.raises(CfstatsError, match="whole number"):
        datasets.coronary(0.5)
    with pytest.raises(CfstatsError, match="Did you mean 'truth'"):
        datasets.coronary(truht=True)


def test_coronary_has_the_published_margins(large):
    """Table 1 of Voter et al. (2025), over its four columns. It labels the 159 as "Male"."""
    counts = {"female": 159, "angina": 1327, "previous_mi": 986, "proximal_disease": 1060}
    counts |= {"hypertension": 486, "diabetes": 117, "beta_blocker": 823, "surgery": 798}
    for name, count in counts.items():
        assert large[name].mean() == pytest.approx(count / 1686, abs=0.015), name
    moments = {"age": (51, 7.5), "ejection_fraction": (60, 12.5), "systolic_bp": (130, 18.5)}
    for name, expected in moments.items():
        assert (large[name].mean(), large[name].std()) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("formula", "rows", "expected"),
    [  # the intercept, former, current, age, ejection fraction, then the rest
        (f"randomized ~ {THREE} + beta_blocker", "age > 0", [-0.11, 0, 0.1, -0.1, 0.05, -0.4]),
        (
            f"surgery ~ {THREE} + angina + proximal_disease",
            "randomized == 0",
            [-0.9, -0.05, -0.4, -0.3, 0.25, 0.45, 0.8],
        ),
        (f"surgery ~ {THREE}", "randomized == 1", [0, 0, 0, 0, 0]),
        (f"died ~ {THREE} + surgery", "age > 0", [-1.65, 0.25, 0.7, 0.65, -0.45, -0.35]),
    ],
)
def test_coronary_follows_its_documented_models(large, formula, rows, expected):
    fit = smf.logit(formula, large.query(rows)).fit(disp=0)
    assert (abs(fit.params - expected) < 4 * fit.bse).all()


def test_coronary_is_confounded_and_three_covariates_mend_it(large):
    cohort = large.query("randomized == 0")
    truth = (cohort["risk_1"] - cohort["risk_0"]).mean()
    crude = smf.ols("died ~ surgery", cohort).fit()
    assert crude.params["surgery"] < truth - 0.03
    p = smf.logit(f"surgery ~ {THREE}", cohort).fit(disp=0).predict()
    weights = np.where(cohort["surgery"], 1 / p, 1 / (1 - p))
    weighted = smf.wls("died ~ surgery", cohort, weights=weights).fit(cov_type="HC0")
    assert abs(weighted.params["surgery"] - truth) < 3 * weighted.bse["surgery"]
    assert weights.max() < 20
    risk = smf.logit("died ~ age + ejection_fraction", large).fit(disp=0).predict()
    assert 0.67 < roc_auc_score(large["died"], risk) < 0.73


@pytest.mark.parametrize("trial", [1, 0])
@pytest.mark.parametrize("hormon", [0, 1])
def test_breast_cancer_risks(stored, trial, hormon):
    in_r = stored("survival", "breast cancer").set_index("group")
    n, risk = in_r.loc[f"trial={trial}, hormon={hormon}", ["n", "estimate"]]
    arm = datasets.breast_cancer().query(f"trial == {trial} and hormon == {hormon}")
    curve = SurvfuncRight(arm["time"], arm["event"])
    assert len(arm) == n
    assert 1 - curve.surv_prob[curve.surv_times <= 3][-1] == pytest.approx(risk, abs=1e-8)


def test_breast_cancer_columns():
    data = datasets.breast_cancer()
    assert " ".join(data) == "trial hormon age meno size grade nodes pgr er time event chemo year"
    assert list(data["size"].cat.categories) == ["<=20", "20-50", ">50"]
    assert data.drop(columns=["chemo", "year"]).notna().all(axis=None)
    assert data.groupby("trial")[["chemo", "year"]].count().to_numpy().tolist() == [
        [1546] * 2,
        [0] * 2,
    ]
    # R: with(subset(survival::rotterdam, nodes > 0), table(chemo, hormon)), and by year
    assert data.groupby(["chemo", "hormon"]).size().tolist() == [655, 311, 552, 28]
    assert data.query("year == 1993")["hormon"].value_counts().to_dict() == {1: 70, 0: 55}
    assert data.query("grade == 1")["trial"].value_counts().to_dict() == {1: 81}


def test_nhefs():
    data = datasets.nhefs()
    assert (len(data), data["wt82_71"].count()) == (1629, 1566)
    assert set(map(str, data.dtypes)) == {"int64", "float64"}
    assert sorted(data["education"].unique()) == [1, 2, 3, 4, 5]


def test_nsw(stored):
    data = datasets.nsw()
    assert data["trial"].value_counts().to_dict() == {0: 15992, 1: 445}
    assert set(map(str, data.dtypes)) == {"int64", "float64"}
    means = data.query("trial == 1").groupby("treat")["re78"].mean()
    peer = stored("causaldata", "nsw")["estimate"].item()
    assert means[1] - means[0] == pytest.approx(peer, abs=1e-4)
