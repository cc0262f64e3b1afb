"""Models in another unit or of another outcome, and functions and models that bear gaps."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore")
X = ["x", "z"]


def study_of(d, y="y", **options):
    return cf.Study(d, f"{y} ~ x + z", "a ~ x + z", **options)


def scored(model, study):
    (found,) = cf.Performance(model, study, estimator="ipw").predictions.values()
    return np.squeeze(found.values)


def cure(model, study, words):
    """The function that the refusal of a model proposes."""
    with pytest.raises(cf.CfstatsError, match=words) as refusal:
        scored(model, study)
    text = re.search(r"(lambda d: .*)\.$", str(refusal.value))[1]
    return eval(text, {"model": model, "np": np, "columns": X})


def survival_model(kind, d, time):
    if kind.startswith("phreg"):
        strata = "s" if "strata" in kind else None
        return smf.phreg(f"{time} ~ x + z", d, status="event", strata=strata).fit()
    if kind == "sksurv":
        pytest.importorskip("sksurv")
        from sksurv import linear_model, util

        y = util.Surv.from_dataframe("event", time, d)
        return linear_model.CoxPHSurvivalAnalysis().fit(d[X], y)
    fitter = getattr(pytest.importorskip("lifelines"), kind)()
    if kind == "CoxPHFitter":
        return fitter.fit(d[[*X, time, "event"]], time, "event")
    return fitter.fit(d[time], d.event)


@pytest.mark.parametrize("ratio", [12, 365.25, 1 / 12])
@pytest.mark.parametrize(
    "kind",
    ["phreg", "phreg with strata", "sksurv", "CoxPHFitter", "KaplanMeierFitter", "WeibullFitter"],
)
def test_a_model_in_another_unit_is_refused_and_the_cure_converts_the_horizon(messy, kind, ratio):
    d = messy.assign(other=messy.time * ratio)
    train, test = d[:300], d[300:]
    study = study_of(test, "Surv(time, event)", horizon=2.01)
    same = survival_model(kind, train, "time")
    expected = scored(same, study)
    if kind.startswith("phreg"):  # whose own curve leaves out the last event time
        strata = test.s if "strata" in kind else None
        curve = same.predict(np.full(300, 2.01), test, strata, pred_type="surv")
        expected = 1 - curve.predicted_values
    model = survival_model(kind, train, "other")
    assert_allclose(scored(cure(model, study, "count time as 'other'"), study), expected, 1e-3)
    converted = study_of(test, f"Surv(other / {ratio!r}, event)", horizon=2.01)
    renamed = study_of(test.rename(columns={"other": "span"}), "Surv(time, event)", horizon=2.01)
    for each in (converted, renamed):
        cure(model, each, "count time as")


def test_a_model_with_longer_follow_up_is_scored_but_not_before_its_first_time(messy):
    short = messy.assign(time=messy.time.clip(upper=0.6), event=messy.event * (messy.time < 0.6))
    study = study_of(short.assign(fixed=messy.time.max()), "Surv(time, event)", horizon=0.5)
    whole = study_of(messy, "Surv(time, event)", horizon=0.5)
    model = survival_model("phreg", messy, "time")
    assert_allclose(scored(model, study), scored(model, whole))
    with pytest.raises(cf.CfstatsError, match=r"fitted to times from .* model's unit"):
        scored(survival_model("phreg", messy.assign(time=365 * messy.time), "time"), study)


def test_a_refusal_does_not_propose_the_estimator_in_use(messy):
    with pytest.raises(cf.CfstatsError, match=r"not positive\. Check that the prediction"):
        cf.Performance(np.zeros(600), study_of(messy), metric="oe_ratio", estimator="ipw").fit()


@pytest.mark.parametrize("kind", ["exposure", "offset"])
def test_an_exposure_of_one_is_carried_to_new_rows_or_refused(messy, kind):
    train = messy[messy.a == 1].assign(years=1.0)  # log(a) matches its offset too
    given = {kind: train.years if kind == "exposure" else np.log(train.years)}
    model = smf.poisson("count ~ x", train, **given).fit(disp=0)
    study = study_of(messy, "count", family="poisson", offset="log(years)")
    for each in (model, model.predict):
        assert_allclose(scored(each, study), model.predict(messy, exposure=messy.years))
    cure(model, study.replace(offset=None), "offset or an exposure")


def test_a_model_of_the_complement_is_refused_and_the_cure_turns_it(messy):
    d = messy.assign(alive=1 - messy.y)
    model = smf.logit("y ~ x", d[:300]).fit(disp=0)
    for outcome in ("I(y == 0)", "I(1 - y)", "alive"):
        study = study_of(d[300:], outcome)
        cured = cure(model, study, "low wherever")
        assert_allclose(scored(cured, study), 1 - model.predict(d[300:]))
    assert_allclose(scored(model, study_of(d, "I(y == 1)")), model.predict(d))
    assert_allclose(scored(model, study_of(d, "event")), model.predict(d))
    for other, study in [
        (smf.logit("I(1 - y) ~ x", d).fit(disp=0), study_of(d)),
        (sm.Logit(d.y, d[X]).fit(disp=0), study_of(d, "alive")),
        (study_of(d).models["outcome:1"], study_of(d, "I(y == 0)")),
        (cf.TailoredModel("~ x", study_of(d[:300]), strategy=1).fit(), study_of(d[300:], "alive")),
    ]:
        cure(other, study, "low wherever")


def test_a_model_of_the_outcome_on_another_scale_is_refused_either_way(messy):
    for fitted, outcome, convert in [("w", "log(w)", np.log), ("np.log(w)", "w", np.exp)]:
        model, study = smf.ols(f"{fitted} ~ x", messy).fit(), study_of(messy, outcome)
        cured = cure(model, study, "another scale")
        assert_allclose(scored(cured, study), convert(model.predict(messy)))
    for model in (smf.ols("np.log(w) ~ x", messy).fit(), sm.OLS(np.log(messy.w), messy[X]).fit()):
        assert_allclose(scored(model, study_of(messy, "log(w)")), model.predict())


@pytest.fixture
def gappy(messy):
    """`h` and the text `t` have gaps in different rows, and those of `h` go with the outcome."""
    return messy.assign(
        h=messy.w.mask((messy.y == 1) & (messy.index % 2 == 0)),
        t=pd.Series(np.where(messy.s, "u", "v")).mask(messy.index % 7 == 0),
    )


def filled(d):
    return d.h.fillna(0)


HANDLING = [
    lambda d: d.h.isna(),
    lambda d: d.h.isna() | (d.h > 1),
    lambda d: d.h.notna() & (d.h > 1),
    lambda d: filled(d) > 1,
    lambda d: np.where(np.isnan(d.h), 0.2, 0.7),
    lambda d: d.h.fillna(d.h.median()) / 10 * (d.t.fillna("u") == "u"),
]
HIDING = [
    ("h", lambda d: d.h > 1),
    ("h", lambda d: d.h.to_numpy() > 1),
    ("h", lambda d: np.select([d.h < 1, d.h >= 1], [0.1, 0.2])),
    ("t", lambda d: d.t == "u"),
    ("t", lambda d: d.h.isna() | (d.t == "u")),
    ("t", lambda d: d.h.isna() | (d.t.astype("category") == "u")),
    ("h", lambda d: d.x.isna() | d.h.apply(lambda value: value > 1)),
    ("t", lambda d: d.x.isna() | d.t.isin(["u"])),
    ("h", lambda d: d.t.isna() | (d.h > 1)),
]


def risk_under(rule, d):
    study = study_of(d, missing="drop")
    return cf.TreatmentEffect(study, strategy=cf.Strategy(rule), versus=0, estimator="ipw").fit()


@pytest.mark.parametrize("function", HANDLING)
def test_a_function_that_deals_with_gaps_keeps_their_rows(gappy, function):
    assert_allclose(scored(function, study_of(gappy)), 1.0 * function(gappy))
    expected = risk_under("chance", gappy.assign(chance=function(gappy)))
    found = risk_under(function, gappy)
    assert found.nobs == 600
    assert_allclose([found.params, found.bse], [expected.params, expected.bse])


@pytest.mark.parametrize(("column", "function"), HIDING)
def test_a_function_that_would_take_a_gap_for_no_leaves_its_row_out(gappy, column, function):
    lost = gappy[column].isna()
    study = study_of(gappy.assign(h=gappy.h.fillna(1)) if column == "t" else gappy, missing="drop")
    assert len(scored(function, study)) == risk_under(function, study.data).nobs == 600 - lost.sum()


def test_a_gap_among_dates_or_bytes_is_not_taken_for_no(gappy):
    dates = pd.Timestamp("2020") + pd.to_timedelta(gappy.h, "D")
    for column, rule in [
        (dates, lambda d: d.x.isna() | (d.u > pd.Timestamp("2020-01-02"))),
        (gappy.t.str.encode("ascii"), lambda d: d.x.isna() | (d.u == b"u")),
    ]:
        assert len(scored(rule, study_of(gappy.assign(u=column)))) == column.count()


def test_a_rule_on_gaps_joins_the_outcome_model(gappy):
    study = study_of(gappy.assign(unmeasured=1 * gappy.h.isna()), "score")
    found, expected = (
        cf.TreatmentEffect(study, strategy=cf.Strategy(rule), versus=0).fit().params
        for rule in (lambda d: d.h.isna(), "unmeasured == 1")
    )
    assert_allclose(found, expected)


def test_a_booster_in_a_function_is_scored_on_rows_with_gaps(gappy):
    d, columns = gappy.astype({"t": "category"}), ["x", "h", "t"]

    def booster(rows):
        options = {"objective": "binary", "verbose": -1, "num_threads": 1}
        model = lightgbm.train(options, lightgbm.Dataset(rows[columns], rows.y), 3)
        return lambda new: model.predict(new[columns])

    def by_position(train):
        return booster(train.data)(d)

    study = study_of(d)
    assert_allclose(scored(booster(d), study), booster(d)(d))
    found, expected = (
        cf.cross_validate(f, study, strategy=1, estimator="ipw").params
        for f in (lambda train: booster(train.data), by_position)
    )
    assert_allclose(found, expected)


def test_a_model_that_learnt_blank_text_is_scored_on_it(gappy):
    d, columns = gappy.assign(t=gappy.t.fillna("").astype(object)), ["t", "x"]
    imputer = SimpleImputer(missing_values="", strategy="most_frequent")

    def fit(step, rows):
        first = make_column_transformer((step, ["t"]), remainder="passthrough")
        return make_pipeline(first, LogisticRegression()).fit(rows[columns], rows.y)

    for step in (OneHotEncoder(), make_pipeline(imputer, OneHotEncoder())):
        model = fit(step, d)
        for each in (model, lambda new, m=model: m.predict_proba(new[columns])[:, 1]):
            assert_allclose(scored(each, study_of(d)), model.predict_proba(d[columns])[:, 1])
    model = smf.logit("y ~ t + x", d).fit(disp=0)
    assert_allclose(scored(model, study_of(d)), model.predict())
    known = d[d.t != ""]
    for model in (fit(OneHotEncoder(), known), smf.logit("y ~ t + x", known).fit(disp=0)):
        assert len(scored(model, study_of(d))) == len(known)
