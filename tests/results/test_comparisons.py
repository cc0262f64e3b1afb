import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import cfstats as cf
from cfstats.results import differences


@pytest.fixture
def effect(make_study):
    return cf.TreatmentEffect(make_study(), estimator="dr").fit("HC0")


def test_benchmark_uses_the_covariance(make_study):
    results = cf.Performance("risk", make_study(), metric=["brier", "auc"]).fit()
    found, v = results.benchmark(), results.cov_params().to_numpy()
    i, j = (results.positions(analysis=name) for name in ("observational", "transport"))
    values = results.params.to_numpy()
    assert np.allclose(found.params, values[i] - values[j])
    assert np.allclose(found.bse**2, v[i, i] + v[j, j] - 2 * v[i, j])
    assert np.abs(v[i, j]).min() > 0
    assert pickle.loads(pickle.dumps(found)).params.equals(found.params)


def test_benchmark_error_is_near_the_bootstraps(make_study):
    model = cf.TreatmentEffect(make_study(), estimator="dr")
    resampled = model.fit("bootstrap", n_boot=400, seed=0, n_jobs=1).benchmark()
    assert np.allclose(resampled.bse, model.fit().benchmark().bse, rtol=0.15)


@pytest.mark.parametrize("errors", [-1.8, 0.5, 1.8])
def test_two_one_sided_tests(effect, errors):
    values, se = effect.params, effect.benchmark().bse.item()
    gap = values.iloc[0] - values.iloc[1]
    margin = max(abs(gap) + errors * se, 1e-4)
    found = effect.benchmark(margin)
    test = found.test_equivalence().iloc[0]
    expected = max(stats.norm.sf((gap + margin) / se), stats.norm.cdf((gap - margin) / se))
    assert test["pvalue"] == pytest.approx(expected)
    lower, upper = found.conf_int(0.1).iloc[0]
    assert (test["verdict"] == "equivalent") == (-margin < lower and upper < margin)
    assert (test["verdict"] == "different") == (lower > margin or upper < -margin)
    assert test["verdict"] in found.summary().as_text()


def test_a_biased_cohort_is_different(cohort, make_study):
    data = cohort.assign(score=cohort.score + 10 * cohort.score.std() * cohort.a * (1 - cohort.s))
    found = cf.TreatmentEffect(make_study(data, "score"), estimator="dr").fit().benchmark(0.01)
    assert found.params.item() > 0
    assert found.test_equivalence()["verdict"].item() == "different"


def test_margins_by_measure_and_their_plot(make_study):
    results = cf.TreatmentEffect(make_study(), measure=["difference", "ratio"]).fit()
    found = results.benchmark({"difference": 0.3, "ratio": 2})
    assert found.margin.tolist() == [0.3] * 3 + [2] * 3
    low, high = found.plot(measure="ratio").get_xlim()
    assert low < -2 and high > 2
    plt.close("all")
    for bad in (0, -1, "0.1", True, np.nan, {"ratio": 1}):
        with pytest.raises(cf.CfstatsError, match="margin="):
            results.benchmark(bad)


def test_separate_fits_give_the_same_benchmark(make_study):
    study = make_study()
    first, second = (
        cf.TreatmentEffect(study, analysis=a).fit() for a in ("observational", "transport")
    )
    together = cf.TreatmentEffect(study).fit().benchmark()
    apart = cf.benchmark(first, second)
    assert apart.labels == together.labels
    assert np.allclose(apart.cov_params(), together.cov_params())


def tailored(study, analysis, formula="~ age", **options):
    return cf.TailoredModel(formula, study, strategy=1, analysis=analysis, **options)


def test_bootstraps_are_put_on_the_same_resamples(make_study):
    study = make_study()
    first = tailored(study, "observational").fit("bootstrap", n_boot=20, n_jobs=1)
    model, seed = tailored(study, "transport"), first.estimates.method.seed
    fresh = cf.benchmark(first, model.fit("bootstrap", n_boot=30, n_jobs=1))
    same = cf.benchmark(first, model.fit("bootstrap", n_boot=20, seed=seed, n_jobs=1))
    assert fresh.params.index.tolist() == ["Intercept", "age"]
    assert np.allclose(fresh.cov_params(), same.cov_params(), rtol=1e-10, atol=0)


def test_refusals(make_study):
    study = make_study()
    first = tailored(study, "observational").fit()
    for message, second in {
        "one Study": tailored(make_study(), "transport").fit(),
        "cov_type": tailored(study, "transport").fit("HC0"),
        "same terms": tailored(study, "transport", "~ age + bmi").fit(),
        "link": tailored(study, "transport", link="identity").fit(),
        "fit": tailored(study, "transport"),
    }.items():
        with pytest.raises(cf.CfstatsError, match=message):
            cf.benchmark(first, second)
    brier, auc = (cf.Performance("risk", study, metric=m).fit() for m in ("brier", "auc"))
    with pytest.raises(cf.CfstatsError, match="same quantity"):
        cf.benchmark(brier, auc)
    with pytest.raises(cf.CfstatsError, match="transport analysis"):
        cf.TreatmentEffect(study, analysis="joint").fit().combine()
    with pytest.warns(cf.CfstatsWarning, match="different populations"):
        cf.benchmark(first, tailored(study, "trial").fit())


def test_combinations(effect, cohort):
    values, v = effect.params.to_numpy()[:2], effect.cov_params().to_numpy()[:2, :2]
    grid = np.linspace(0, 1, 10001)
    best = grid[np.argmin([np.r_[k, 1 - k] @ v @ np.r_[k, 1 - k] for k in grid])]
    expected = {"equal": 0.5, "sample_size": 1 - cohort.s.mean(), "inverse_variance": best}
    for weights, k in expected.items():
        found, both = effect.combine(weights), np.r_[k, 1 - k]
        assert found.k.item() == pytest.approx(k, abs=1e-4)
        assert found.params.item() == pytest.approx(both @ values, abs=1e-4)
        assert found.bse.item() ** 2 == pytest.approx(both @ v @ both)
        assert f"k = {found.k.item():.3f}" in " ".join(found.summary().as_text().split())


def test_differences_between_any_label(make_study):
    study = make_study()
    means = cf.TreatmentEffect(study, measure="mean").fit()
    found = differences(means, "strategy", [(1, 0)], "Title", "Estimand")
    direct = cf.TreatmentEffect(study).fit()
    assert np.allclose(found.params, direct.params)
    assert np.allclose(found.cov_params(), direct.cov_params())
