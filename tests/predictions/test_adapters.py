"""Other libraries' models, each against the prediction that its own library makes."""

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore")
X, POISSON = ["x", "z"], sm.families.Poisson()


def study_of(d, y="y", **options):
    return cf.Study(d, f"{y} ~ x + z", "a ~ x + z", **options)


def timed(d, horizon=2):
    return study_of(d, "Surv(time, event)", horizon=horizon)


def scored(model, study, horizon=None):
    """The values that Performance scores, for each arm if they differ."""
    found = cf.Performance(model, study, estimator="ipw").predictions
    return np.squeeze(next(v for (_, h), v in found.items() if horizon in (None, h)).values)


@pytest.fixture
def halves(messy):
    """Rows to fit and rows to score. The index of the second repeats, and is out of order."""
    return messy[:300], messy[300:].set_axis(np.arange(300)[::-1] // 2)


def test_a_masked_prediction_is_missing(messy):
    study, hidden = study_of(messy), np.arange(600) < 40
    masked = np.ma.array(messy.risk, mask=hidden)
    for given in (masked, masked[:, None], lambda d: np.ma.masked_where(d.index < 40, d.risk)):
        assert_allclose(scored(given, study), messy.risk[40:])


COUNTS = {
    "poisson": lambda d, **k: smf.poisson("count ~ x", d, **k).fit(disp=0),
    "glm": lambda d, **k: smf.glm("count ~ x", d, family=POISSON, **k).fit(),
    "gee": lambda d, **k: smf.gee("count ~ x", "site", d, family=POISSON, **k).fit(),
    "negative binomial": lambda d, **k: smf.negativebinomial("count ~ x", d, **k).fit(disp=0),
    "generalized": lambda d, **k: sm.GeneralizedPoisson.from_formula("count ~ x", d, **k).fit(
        disp=0
    ),
    "zero-inflated": lambda d, **k: sm.ZeroInflatedPoisson.from_formula("count ~ x", d, **k).fit(
        disp=0
    ),
    "penalized": lambda d, **k: smf.glm("count ~ x", d, family=POISSON, **k).fit_regularized(),
}


@pytest.mark.parametrize("kind", COUNTS)
def test_a_count_model_keeps_the_scale_of_its_own_exposure(halves, kind):
    train, test = halves
    studies = [study_of(test, "count", family="poisson", offset=o) for o in ("log(years)", None)]
    for name, make in [("exposure", lambda d: d.years / 1000), ("offset", lambda d: np.log(d.w))]:
        model = COUNTS[kind](train, **{name: make(train)})
        offset = np.log(make(test)) if name == "exposure" else make(test)
        expected = model.predict(test.reset_index(), offset=offset.to_numpy())
        for study in studies:
            assert_allclose(scored(model, study), expected)
        assert_allclose(scored(model.predict, studies[0]), expected)


def test_an_offset_is_found_beside_missing_rows_and_in_the_studys_own_data(messy):
    d = messy.assign(z=messy.z.mask(messy.index < 9))
    study = study_of(d, "count", family="poisson", offset="log(years)")
    kept, terms = d[9:], sm.add_constant(d[X])
    for model in (
        smf.poisson("count ~ x + z", d, exposure=d.years * 12).fit(disp=0),
        sm.Poisson(d["count"], terms, exposure=d.years * 12, missing="drop").fit(disp=0),
    ):
        assert_allclose(scored(model, study), model.predict())
        assert_allclose(scored(model, study).sum(), kept["count"].sum())


def test_an_offset_that_no_column_gives_is_refused_and_the_cure_works(halves):
    train, test = halves
    study = study_of(test, "count", family="poisson", offset="log(years)")
    for exposure in (lambda d: d.years * d.w, lambda d: np.full(len(d), 5.0)):
        model = smf.poisson("count ~ x", train, exposure=exposure(train)).fit(disp=0)
        with pytest.raises(cf.CfstatsError, match=r"offset or an exposure.*Pass a function"):
            scored(model, study)
        cured = scored(lambda d, m=model, e=exposure: m.predict(d, exposure=e(d)), study)
        assert_allclose(cured, exposure(test) * model.predict(test))


def test_statsmodels_fits_on_design_matrices_and_named_columns(halves):
    train, test = halves
    formula, study = "count ~ center(x) + C(g)", study_of(test, "count", family="poisson")
    expected = smf.negativebinomial(formula, train).fit(disp=0).predict(test)
    for matrices in (
        patsy.dmatrices(formula, train, return_type="dataframe"),
        patsy.dmatrices(formula, train),
        formulaic.model_matrix(formula, train),
    ):
        assert_allclose(scored(sm.NegativeBinomial(*matrices).fit(disp=0), study), expected, 1e-3)
    for kind in (sm.NegativeBinomial, sm.NegativeBinomialP, sm.RLM, sm.QuantReg, HurdleCountModel):
        model = kind(train["count"], train[X].assign(one=1)).fit()
        assert_allclose(scored(model, study), model.predict(test[X].assign(one=1)))
    mixed = smf.mixedlm("count ~ x", train, groups="site").fit()
    assert_allclose(scored(mixed, study), mixed.predict(test))


def test_a_studys_own_models_predict(halves):
    train, test = halves
    for y, options in [("y", {}), ("count", {"family": "poisson", "offset": "log(years)"})]:
        model = cf.Study(train, f"{y} ~ x + C(g)", "a ~ x", **options).models["outcome:1"]
        arm = train[train.a == 1]
        fit, new = ({"exposure": d.years} if options else {} for d in (arm, test))
        family = POISSON if options else sm.families.Binomial()
        peer = smf.glm(f"{y} ~ x + C(g)", arm, family=family, **fit).fit()
        assert_allclose(
            scored(model, study_of(test, y, **options)), peer.predict(test, **new), 1e-6
        )


def breslow(model, d, new, horizon, entry=None, offset=0):
    """The risk from a Cox model, by listing who is at risk at each event."""
    ratio, new_ratio = (np.exp(f[X] @ model.params + offset * f.w) for f in (d, new))
    events = d.time[(d.event == 1) & (d.time <= horizon)].to_numpy()[:, None]
    at_risk = (d.time.to_numpy() >= events) & (entry is None or d[entry].to_numpy() <= events)
    hazard = np.sum(1 / (at_risk @ ratio.to_numpy()))
    return 1 - np.exp(-hazard * new_ratio)


def test_a_statsmodels_cox_model_gives_the_risk_by_each_horizon(halves):
    train, test = halves
    train, study = train.assign(entry=train.time * (train.w - 0.5) / 5), timed(test, [1, 2.1])
    cox = smf.phreg("time ~ x + z", train, status="event").fit()
    named = sm.PHReg(train.time, train[X], train.event).fit()
    late = smf.phreg("time ~ x + z", train, status="event", entry="entry", offset="w").fit()
    strata = smf.phreg("time ~ x + z", train, status="event", strata=train.site % 3).fit()
    for h in (1, 2.1):
        for model in (cox, cox.predict, named):
            assert_allclose(scored(model, study, h), breslow(cox, train, test, h))
        assert_allclose(scored(late, study, h), breslow(late, train, test, h, "entry", 1))
    with pytest.raises(cf.CfstatsError, match="has strata"):
        scored(strata, study)
    by_s = smf.phreg("time ~ x + z", train, status="event", strata="s").fit()
    within = [breslow(by_s, train[train.s == s], test, 1) for s in (0, 1)]
    assert_allclose(scored(by_s, study, 1), np.where(test.s, within[1], within[0]))


def test_a_survival_model_needs_a_horizon_that_it_reaches_in_its_own_units(halves):
    train, test = (d.assign(days=365.25 * d.time) for d in halves)
    short = train.assign(time=train.time.clip(upper=1.5), event=train.event * (train.time <= 1.5))
    for words, time, d, study in [
        ("no Surv", "time", train, study_of(test)),
        ("times up to 1.5", "time", short, timed(test)),
        ("365.2 times the study's", "days", train, timed(test)),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            scored(smf.phreg(f"{time} ~ x", d, status="event").fit(), study)
    for model in (smf.ols("time ~ x", train).fit(), LinearRegression().fit(train[X], train.time)):
        with pytest.raises(cf.CfstatsError, match="not a risk by the horizon"):
            scored(model, timed(test))


def test_lifelines_models_give_the_risk_by_the_horizon(halves):
    lifelines = pytest.importorskip("lifelines")
    train, test = halves
    study, columns = timed(test, 2.1), ["time", "event", *X]
    spline = {"baseline_estimation_method": "spline", "n_baseline_knots": 2}
    for model, d, options in [
        (lifelines.CoxPHFitter(), train[columns], {}),
        (lifelines.CoxPHFitter(), train, {"formula": "x + C(g)"}),
        (lifelines.CoxPHFitter(), train[[*columns, "g"]], {"strata": ["g"]}),
        (lifelines.CoxPHFitter(**spline), train[columns], {}),
        (lifelines.WeibullAFTFitter(), train[columns], {"ancillary": True}),
        (lifelines.LogNormalAFTFitter(), train[columns], {}),
        (lifelines.AalenAdditiveFitter(coef_penalizer=1), train[["time", "event", "s"]], {}),
    ]:
        model.fit(d, "time", "event", **options)
        curves = [model.predict_survival_function(test[i : i + 1], times=[2.1]) for i in range(6)]
        expected = [1 - curve.loc[:2.1].iloc[-1, 0] for curve in curves]
        assert_allclose(scored(model, study)[:6], expected)
    gaps = test.assign(w=test.w.mask(np.arange(300) % 9 == 0), empty=np.nan)
    cox = lifelines.CoxPHFitter().fit(train, "time", "event", formula="x + w")
    assert_allclose(scored(cox, timed(gaps)), scored(cox, timed(gaps.dropna(subset="w"))))
    curve = lifelines.KaplanMeierFitter().fit(train.time, train.event)
    assert_allclose(scored(curve, study), 1 - curve.predict(2.1))
    periods = train[columns].assign(start=0, id=train.index)
    varying = lifelines.CoxTimeVaryingFitter().fit(periods, "event", "start", "time", id_col="id")
    for words, model in [
        ("no survival function", varying),
        ("not fitted", lifelines.CoxPHFitter()),
    ]:
        with pytest.raises(cf.CfstatsError, match=words):
            scored(model, study)


def test_scikit_survival_models_give_the_risk_by_the_horizon(halves):
    pytest.importorskip("sksurv")
    from sksurv import ensemble, linear_model, svm, util

    train, test = halves
    study, y = timed(test, [0.25, 2.1]), util.Surv.from_dataframe("event", "time", train)
    cox = linear_model.CoxPHSurvivalAnalysis
    pipeline = make_pipeline(StandardScaler(), cox())
    search = GridSearchCV(pipeline, {"coxphsurvivalanalysis__alpha": [0]}, cv=2)
    expected = breslow(sm.PHReg(train.time, train[X], train.event).fit(), train, test, 2.1)
    for model in (cox(), pipeline, search, make_pipeline(StandardScaler(), search)):
        assert_allclose(scored(model.fit(train[X], y), study, 2.1), expected, 1e-5)
    forest = ensemble.RandomSurvivalForest(3, random_state=0).fit(train[X], y)
    expected = [1 - curve(2.1) for curve in forest.predict_survival_function(test[X])]
    assert_allclose(scored(forest, study, 2.1), expected)
    for model in (
        linear_model.IPCRidge(),
        svm.FastSurvivalSVM(rank_ratio=0),
        linear_model.CoxnetSurvivalAnalysis(),
        ensemble.GradientBoostingSurvivalAnalysis(loss="squared", n_estimators=2),
    ):
        with pytest.raises(cf.CfstatsError, match=r"no risk by a horizon|`fit` must be called"):
            scored(model.fit(train[X], y), study)


def test_a_survival_model_is_cross_validated_and_tested_for_agreement(messy):
    def cox(train):
        return smf.phreg("time ~ x + z", train.data, status="event").fit()

    def by_hand(train):
        model, fitted = cox(train), train.data
        return lambda d: breslow(model, fitted, d, 2)

    study = timed(messy[["x", "z", "w", "s", "a", "time", "event"]])
    found, expected = (cf.cross_validate(f, study, folds=2).params for f in (cox, by_hand))
    assert_allclose(found, expected)
    both = study.replace(trial="s ~ x")
    found, expected = (both.test_agreement(prediction=f(study)).pvalue for f in (cox, by_hand))
    assert_allclose(found, expected)


def test_lightgbm_reads_a_name_with_a_space(halves):
    train, test = (d.rename(columns={"w": "body weight"}) for d in halves)
    columns, small = ["x", "body weight"], {"n_estimators": 5, "verbose": -1, "n_jobs": 1}
    booster = LGBMClassifier(**small)
    for model in (
        booster,
        CalibratedClassifierCV(booster, cv=2),
        make_pipeline("passthrough", booster),
    ):
        expected = model.fit(train[columns], train.y).predict_proba(test[columns])[:, 1]
        assert_allclose(scored(model, study_of(test)), expected)
    model = LGBMRegressor(**small).fit(train[columns], train.score)
    assert_allclose(scored(model, study_of(test, "score")), model.predict(test[columns]))
    with pytest.raises(cf.CfstatsError, match="could be any of"):
        scored(booster, study_of(test.assign(body_weight=1)))


def test_only_gaps_that_a_model_cannot_bear_leave_rows_out(halves):
    train, test = halves
    test = test.assign(w=test.w.mask(np.arange(300) < 60), empty=np.nan)
    given, study = train.assign(empty=0.0), study_of(test)

    def model(*steps):
        return make_pipeline(make_column_transformer(*steps), LogisticRegression())

    dropping = model((StandardScaler(), X), (OneHotEncoder(), ["g"]))
    for each, rows in [
        (dropping, test),
        (GridSearchCV(dropping, {"logisticregression__C": [1]}, cv=2), test),
        (CalibratedClassifierCV(dropping, cv=2), test),
        (StackingClassifier([("only", dropping)], cv=2), test),
        (model((SimpleImputer(), ["x", "income"])), test),
        (model((SimpleImputer(), ["income"]), ("passthrough", ["w"])), test[60:]),
    ]:
        expected = each.fit(given, given.y).predict_proba(rows)[:, 1]  # it drops y and a too
        assert_allclose(scored(each, study), expected)
    expected = dropping.predict_proba(test)[:, 1]
    assert_allclose(scored(FrozenEstimator(dropping), study_of(test.drop(columns="w"))), expected)
    booster = HistGradientBoostingClassifier(max_iter=5).fit(train[["x", "income"]], train.y)
    assert_allclose(scored(booster, study), booster.predict_proba(test[["x", "income"]])[:, 1])
    with pytest.raises(cf.CfstatsError, match="'g'"):
        scored(dropping, study_of(test.drop(columns="g")))


def test_a_transformed_target_is_predicted_on_the_outcomes_scale(halves):
    train, test = halves
    model = TransformedTargetRegressor(func=np.log, inverse_func=np.exp).fit(train[X], train.w)
    assert_allclose(scored(model, study_of(test, "w")), model.predict(test[X]))


class Homemade:
    def predict(self, d):
        return d.risk


def test_an_unknown_kind_is_refused_and_a_function_cures_it(messy):
    study, terms = study_of(messy), sm.add_constant(messy[X])
    emptied = sm.Logit(messy.y, terms).fit(disp=0)
    emptied.remove_data()
    for model in (
        emptied,
        Homemade(),
        timed(messy).models["censoring"],
        LogisticRegression,
        KMeans(2).fit(messy[X]),
        LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(messy[X], messy.y).booster_,
        sm.MNLogit(messy.cause, terms).fit(disp=0),
        OrderedModel(messy.cause, messy[X]).fit(disp=0, maxiter=2),
        sm.tsa.AutoReg(messy.score, 1).fit(),
        sm.ZeroInflatedPoisson(messy["count"], terms, exog_infl=terms).fit(disp=0, maxiter=2),
        sm.Logit(messy.y, terms.to_numpy()).fit(disp=0),
    ):
        with pytest.raises(cf.CfstatsError, match="Pass a function"):
            scored(model, study)
    assert_allclose(scored(Homemade().predict, study), messy.risk)
    assert_allclose(scored(pd.DataFrame({"fit": messy.risk}), study), messy.risk)
