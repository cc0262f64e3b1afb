"""After remove_data(), results say what they said, and a pickle of them holds no row."""

import copy
import functools
import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
X = "age + C(stage)"
DR = {"estimator": "dr", "analysis": "observational"}
REMOVED = r"remove_data\(\) took"


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"age": rng.normal(size=n), "stage": rng.choice(["I", "II"], n)})
    d["s"], d["a"] = rng.binomial(1, 0.4, n), rng.binomial(1, expit(0.5 * d.age))
    d["y"] = rng.binomial(1, expit(d.age - 0.5 * d.a))
    d["time"], d["event"] = rng.exponential(np.exp(0.3 * d.a)), rng.binomial(1, 0.8, n)
    d["z"], d["site"], d["name"] = d.age + rng.normal(size=n), np.arange(n) // 4, "Patient "
    d["name"] += d.index.astype(str)
    d.loc[::100, "stage"] = None
    return d.set_axis(d["name"].to_numpy())


def study(d, outcome="y", **more):
    return cf.Study(d, f"{outcome} ~ {X}", f"a ~ {X}", f"s ~ {X}", **more)


def cohort(d, outcome="y", **more):
    return cf.Study(d, f"{outcome} ~ {X}", f"a ~ {X}", **more)


def timed(d, horizon=1):
    return cohort(d, "Surv(time, event)", horizon=horizon)


def effect(d, **asked):
    return cf.TreatmentEffect(study(d), estimator="dr", **asked).fit()


def did(d, treated=None, **asked):
    units = np.arange(len(d)) // 4
    long = d.assign(id=units, year=np.arange(len(d)) % 4)
    long["first"] = np.choose(units % 3, [0, 2, 3]) if treated is None else 2 * (units < treated)
    return cf.DiD("z ~ 1", long, unit="id", time="year", first_treated="first", **asked).fit()


def forest(d):
    return cf.CausalForest(cohort(d), n_trees=100).fit()


def tailored(d, own=cohort, **more):
    return cf.TailoredModel("~ rcs(age, 3) + C(stage)", own(d), strategy=1, **more).fit()


def validated(function, d, **more):
    models = {"age": "~ age", "both": f"~ {X}"}
    return function(models, study(d), strategy=1, metric=["brier", "auc"], **DR, **more)


def mean_of_age(d):
    return cf.MEstimator(lambda theta: [d["age"].to_numpy() - theta[0]], {"mean": 0}).fit()


MAKERS = {
    "effect": lambda d: effect(d, measure=["mean", "difference", "ratio"], by="stage"),
    "continuous": lambda d: cf.TreatmentEffect(study(d, "z"), measure="mean").fit(),
    "clustered": lambda d: cf.TreatmentEffect(study(d, cluster="site", missing="weight")).fit(),
    "bootstrap": lambda d: cf.TreatmentEffect(study(d), **DR).fit("bootstrap", n_boot=9, n_jobs=1),
    "hazard": lambda d: cf.TreatmentEffect(timed(d), measure="hazard_ratio").fit(),
    "risk curve": lambda d: cf.TreatmentEffect(timed(d)).fit().risk_curve([0.3, 0.6, 1]),
    "benchmark": lambda d: effect(d).benchmark(margin=0.2),
    "combined": lambda d: effect(d).combine(),
    "sensitivity": lambda d: effect(d, analysis="observational").sensitivity([0, 0.5]),
    "pooled": lambda d: cf.pool([effect(d), effect(d.assign(age=d.age.round(1)))]),
    "tailored": tailored,
    "ridge": lambda d: tailored(d, penalty="ridge"),
    "updated": lambda d: tailored(d[::2]).update(cohort(d[1::2]), "slope"),
    "pooled model": lambda d: cf.pool([tailored(d), tailored(d.assign(y=1 * (d.z > 0)))]),
    "benefit": lambda d: cf.Performance(-expit(d.age) / 5, cohort(d), strategy=1, versus=0).fit(),
    "horizons": lambda d: tailored(d, lambda d: timed(d, [0.5, 1])),
    "learner": lambda d: tailored(d, learner=DecisionTreeRegressor(max_depth=2)),
    "structural": lambda d: cf.MarginalStructuralModel("y ~ a * age", cohort(d)).fit(),
    "performance": lambda d: cf.Performance(expit(d.age), study(d), metric="auc", **DR).fit(),
    "cross-validated": lambda d: validated(cf.cross_validate, d),
    "compared": lambda d: validated(cf.cross_validate, d).compare(),
    "optimism": lambda d: validated(cf.bootstrap_validate, d, n_boot=4),
    "matching": lambda d: cf.Matching(cohort(d)).fit(),
    "balance": lambda d: cf.Matching(cohort(d)).fit().balance(),
    "overlap": lambda d: study(d).overlap(analysis="joint"),
    "double ml": lambda d: cf.DoubleML(cohort(d, "z")).fit(),
    "m-estimator": mean_of_age,
    "did": did,
    "event study": lambda d: did(d).aggregate("dynamic"),
    "by cohort": lambda d: did(d).aggregate("group"),
    "twfe": lambda d: did(d, estimator="twfe"),
    "few treated": lambda d: did(d, treated=2),
    "forest": forest,
    "quantiles": lambda d: forest(d).effect_by_quantile(2),
    "calibration": lambda d: forest(d).test_calibration(),
}
PREDICTS = ["tailored", "horizons", "learner", "structural", "forest"]
PREDICTS += ["ridge", "updated", "pooled model"]


@functools.cache
def fitted(kind):
    return MAKERS[kind](people(400))


def without_rows(kind):
    results = copy.copy(fitted(kind))
    results.remove_data()
    return results


def drawn(ax):
    lines = [line.get_xydata().ravel() for line in ax.lines]
    bars = [path.vertices.ravel() for each in ax.collections for path in each.get_paths()]
    boxes = [patch.get_verts().ravel() for patch in ax.patches]
    found = np.concatenate([*lines, *bars, *boxes])
    plt.close(ax.figure)
    return found


def said(results):
    words, numbers = [str(results.summary())], [drawn(results.plot())]
    if hasattr(results, "methods"):
        words += [results.methods(), str(results.accounting())]
    if isinstance(results, cf.Results):
        frame = results.summary_frame(0.1)
        words.append(frame.select_dtypes(exclude="number").to_csv())
        numbers += [frame.select_dtypes("number"), results.cov_params(), results.estimates.dof]
    return words, np.concatenate([np.ravel(each) for each in numbers])


@pytest.mark.parametrize("kind", MAKERS)
def test_results_say_the_same_and_hold_no_rows(kind):
    sizes = []
    for n in (1600, 400):
        data = people(n)
        results = copy.copy(fitted(kind)) if n == 400 else MAKERS[kind](data)
        if kind in PREDICTS and kind != "horizons":  # which caches what it predicts from
            results.predict(data)
        results.remove_data()
        results.remove_data()
        stored = pickle.dumps(results)
        sizes.append(len(stored))
        assert b"Patient" not in stored
        for column in ("age", "z", "time"):  # a knot or the end of a range may be someone's value
            assert sum(value.tobytes() in stored for value in data[column].to_numpy()) <= 4
    assert kind == "forest" or sizes[0] < sizes[1] + 600  # a byte for each row would be 1,200
    (words, numbers), (expected_words, expected) = map(said, (pickle.loads(stored), fitted(kind)))
    assert words == expected_words
    assert_allclose(numbers, expected, rtol=1e-7, atol=1e-12)


def test_the_search_finds_the_rows_of_results_that_have_them():
    data = people(400)
    stored = pickle.dumps(effect(data))
    assert b"Patient" in stored
    assert all(value.tobytes() in stored for value in data["age"].to_numpy())


def test_a_forest_keeps_no_array_as_long_as_the_rows():
    results, shapes = forest(people(4001)), set()
    results.remove_data()

    class Watcher(pickle.Pickler):
        def persistent_id(self, part):
            shapes.update(part.shape if isinstance(part, np.ndarray) else ())

    Watcher(io.BytesIO()).dump(results)
    assert 0 < max(shapes) < results.nobs / 8  # which is a bit for each row


@pytest.mark.parametrize("kind", PREDICTS)
def test_a_model_still_predicts_for_new_rows(kind):
    model, new = copy.copy(fitted(kind)), people(120, seed=1)
    when = {"horizon": 1} if kind == "horizons" else {}

    def predictions(fit):
        if kind == "learner":
            return fit.predict(new).to_frame()
        return fit.get_prediction(new, **when).summary_frame().assign(g=fit.predict(new, **when))

    expected = predictions(model)
    model.remove_data()
    pd.testing.assert_frame_equal(
        predictions(pickle.loads(pickle.dumps(model))), expected, rtol=1e-9
    )
    with pytest.raises(cf.CfstatsError, match="in data="):
        model.predict(**when)


@pytest.mark.parametrize("kind", ["ridge", "updated", "pooled model"])
def test_a_model_is_handed_over_as_before(kind, tmp_path):
    model = MAKERS[kind](people(400))
    model.remove_data()
    model.save(tmp_path / "after.json")
    fitted(kind).save(tmp_path / "before.json")
    assert (tmp_path / "after.json").read_text() == (tmp_path / "before.json").read_text()
    assert model.equation() == fitted(kind).equation()
    assert kind != "ridge" or model.strength.equals(fitted(kind).strength)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("effect", lambda r: r.sensitivity()),
        ("effect", lambda r: r.e_value()),
        ("effect", lambda r: r.benchmark()),
        ("effect", lambda r: r.combine()),
        ("effect", lambda r: cf.benchmark(r, r)),
        ("effect", lambda r: cf.pool([r, r])),
        ("effect", lambda r: r.accounting(title="Rows")),
        ("hazard", lambda r: r.risk_curve()),
        ("hazard", lambda r: r.test_proportional_hazards()),
        ("sensitivity", lambda r: r.tipping_point(0.1)),
        ("tailored", lambda r: r.plot_band()),
        ("tailored", lambda r: r.update(cohort(people(400, seed=1)))),
        ("risk curve", lambda r: r.numbers_at_risk([0.1])),
        ("performance", lambda r: r.roc_curve()),
        ("cross-validated", lambda r: r.compare()),
        ("cross-validated", lambda r: r.t_test([1, 0, -1, 0])),
        ("matching", lambda r: r.matched_data()),
        ("matching", lambda r: r.balance()),
        ("overlap", lambda r: r.largest()),
        ("overlap", lambda r: r.plot(bins=10)),
        ("did", lambda r: r.aggregate("group")),
        ("did", lambda r: r.test_pretrends()),
        ("did", lambda r: r.dropped),
        ("few treated", lambda r: r.confidence_band(0.1)),
        ("forest", lambda r: r.get_prediction()),
        ("forest", lambda r: r.average_effect()),
        ("quantiles", lambda r: r.groups),
    ],
)
def test_what_needs_the_rows_is_refused(kind, call):
    results = without_rows(kind)
    with pytest.raises(cf.CfstatsError, match=REMOVED):
        call(results)


def test_curves_lose_the_predictions():
    risks, curves = expit(people(400).age), fitted("performance").roc_curve()
    expected = curves.summary_frame().drop(columns="threshold")
    assert any(value.tobytes() in pickle.dumps(curves) for value in risks.to_numpy())
    curves.remove_data()
    stored = pickle.dumps(curves)
    assert b"Patient" not in stored and not any(v.tobytes() in stored for v in risks.to_numpy())
    pd.testing.assert_frame_equal(curves.summary_frame(), expected)


def test_a_risk_curve_hides_its_band_as_the_other_curves_do():
    curve = without_rows("risk curve")
    assert_allclose(drawn(curve.plot(band=False)), drawn(curve.plot(band=None)))
    assert len(drawn(curve.plot(band=False))) < len(drawn(curve.plot()))


def test_tests_of_coefficients_are_unchanged():
    model = tailored(people(400))

    def pvalues():
        return [model.t_test(np.eye(4)[1]).pvalue.item(), model.wald_test(np.eye(4)[1:]).pvalue]

    expected = pvalues()
    model.remove_data()
    assert_allclose(pvalues(), expected, rtol=1e-8)


def test_other_results_keep_their_rows():
    own = timed(people(400))
    model = cf.TreatmentEffect(own, estimator="dr")
    first, second = model.fit(), model.fit()
    curve, tilted, gap = (
        first.risk_curve([0.5, 1]),
        first.sensitivity([0]),
        cf.benchmark(first, second),
    )
    first.remove_data()
    assert curve.numbers_at_risk([0.5]).equals(second.risk_curve([1]).numbers_at_risk([0.5]))
    assert tilted.tipping_point(0.1).equals(second.sensitivity([0]).tipping_point(0.1))
    assert str(gap.accounting()) == str(own.accounting())
