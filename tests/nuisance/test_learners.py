import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, VotingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import cfstats as cf

X = ["age", "bmi"]
LOGISTIC = LogisticRegression(solver="newton-cholesky")


def learned(d, y="y", **options):
    return cf.Study(d, f"{y} ~ age + bmi", "a ~ age + bmi", **options)


def by_hand(d, folds):
    """The doubly robust Brier score under treatment, with e recalibrated, and its error."""
    mu, e = np.zeros((2, len(d)))
    for fold in np.unique(folds):
        train, held = d[folds != fold], folds == fold
        treated = train[train.a == 1]
        mu[held] = clone(LOGISTIC).fit(treated[X], treated.y).predict_proba(d[X][held])[:, 1]
        e[held] = clone(LOGISTIC).fit(train[X], train.a).predict_proba(d[X][held])[:, 1]
    h = mu * (1 - d.risk) ** 2 + (1 - mu) * d.risk**2
    odds = sm.add_constant(logit(e))
    recalibrated = sm.Logit(d.a, odds).fit(disp=0)
    e = recalibrated.predict()
    residual = d.a / e * ((d.y - d.risk) ** 2 - h)
    slope = -(residual * (1 - e)).to_numpy() @ odds
    influence = h + residual + (d.a - e) * (odds @ recalibrated.cov_params().to_numpy() @ slope)
    return (h + residual).mean(), influence.std(ddof=0) / np.sqrt(len(d))


def test_cross_fitting_equals_one_by_hand(cohort):
    d = cohort.assign(fold=cohort.index % 3)
    study = learned(d, learners=LOGISTIC, folds="fold", augment=False)
    fit = cf.Performance("risk", study, strategy=1).fit("HC0")
    assert fit.summary_frame()["estimator"].tolist() == ["dr"]
    assert (fit.params.iloc[0], fit.bse.iloc[0]) == pytest.approx(by_hand(d, d.fold.to_numpy()))


def test_repeats_give_the_median_with_the_spread_between_them(cohort):
    study = learned(cohort, learners=LOGISTIC, folds=2, repeats=3, augment=False)
    fit = cf.Performance("risk", study, strategy=1).fit("HC0")
    values, errors = np.array([by_hand(cohort, study.prepared.folds(r)) for r in range(3)]).T
    assert len(set(values)) == 3
    assert fit.params.iloc[0] == pytest.approx(np.median(values))
    spread = errors**2 + (values - np.median(values)) ** 2
    assert fit.bse.iloc[0] == pytest.approx(np.sqrt(spread.mean()))


def test_om_and_ipw_have_no_intervals(cohort):
    study = learned(cohort, learners=LOGISTIC, folds=2)
    model = cf.Performance("risk", study, strategy=1, estimator=["om", "ipw", "dr"])
    fit = model.fit()
    assert fit.summary_frame()["lower"].isna().tolist() == [True, True, False]
    assert "no intervals" in " ".join(fit.summary().notes)
    with pytest.raises(cf.CfstatsError, match="not valid with learners"):
        model.fit("bootstrap")


def test_one_seed_gives_one_result_and_touches_nothing(cohort):
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(4, min_samples_leaf=40))
    before, state = repr(forest.get_params()), np.random.get_state()

    def fit(seed, n_jobs):
        study = learned(cohort, learners=forest, folds=2, seed=seed)
        return cf.Performance("risk", study, strategy=1).fit(n_jobs=n_jobs).summary_frame()

    assert fit(3, 1).equals(fit(3, 2))
    assert not fit(3, 1).equals(fit(4, 1))
    assert repr(forest.get_params()) == before and not hasattr(forest[-1], "estimators_")
    assert all(np.array_equal(*pair) for pair in zip(state, np.random.get_state(), strict=True))


def test_weights_reach_a_wrapped_learner(cohort):
    d = cohort.assign(w=1 + 5 * cohort.smoker)

    def mean(learner):
        study = learned(d, "score", learners={"outcome": learner}, weights="w", folds=2)
        fit = cf.TreatmentEffect(study, measure="mean", strategy=1, estimator="om").fit()
        return fit.params.iloc[0]

    folds, mu = learned(d, "score", folds=2).prepared.folds(0), np.zeros(len(d))
    for fold in (0, 1):
        train = d[(folds != fold) & (d.a == 1)]
        model = LinearRegression().fit(train[X], train.score, train.w)
        mu[folds == fold] = model.predict(d[X][folds == fold])
    for learner in (
        make_pipeline(StandardScaler(), make_pipeline(LinearRegression())),
        VotingRegressor([("only", LinearRegression())]),
        GridSearchCV(Ridge(), {"alpha": [1e-9]}, cv=2),
    ):
        assert mean(learner) == pytest.approx(np.average(mu, weights=d.w))
    with pytest.raises(cf.CfstatsError, match="KNeighborsRegressor takes no sample_weight"):
        mean(make_pipeline(StandardScaler(), KNeighborsRegressor()))


def test_a_propensity_of_zero_is_refused_with_a_way_out(cohort):
    d = cohort.assign(a=cohort.a * (cohort.stage != "I"), early=1 * (cohort.stage == "I"))
    tree = DecisionTreeClassifier(max_depth=1)
    study = cf.Study(d, "y ~ age", "a ~ early", learners={"treatment": tree})
    with pytest.raises(cf.CfstatsError, match='target="treated"'):
        cf.Performance("risk", study, strategy=1).fit()
    assert np.isfinite(cf.Performance("risk", study, target="treated").fit().bse).all()


def test_a_classifier_is_refused_for_a_continuous_outcome(cohort):
    with pytest.raises(cf.CfstatsError, match="is a classifier"):
        cf.Performance("guess", learned(cohort, "score", learners=LOGISTIC)).fit()


@pytest.mark.parametrize(("learners", "default"), [(None, "ipw"), ({"treatment": LOGISTIC}, "dr")])
def test_a_marginal_structural_model_has_intervals_by_default(cohort, learners, default):
    study = learned(cohort, learners=learners)
    left_out, named = (
        cf.MarginalStructuralModel("~ a", study, **given).fit(n_jobs=1)
        for given in ({}, {"estimator": default})
    )
    assert left_out.params.equals(named.params)
    assert (left_out.bse > 0).all()
