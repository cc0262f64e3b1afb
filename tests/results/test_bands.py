import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cfstats as cf


def fit(study, formula, **options):
    return cf.TailoredModel(formula, study, strategy=1, analysis="transport", **options).fit("HC0")


def test_independent_points_give_sidaks_value(cohort):
    study = cf.Study(cohort, "y ~ 1", "a ~ 1")
    model = cf.TailoredModel("~ C(stage)", study, strategy=1, estimator="unadjusted").fit("HC0")
    band, levels = model.confidence_band(), cohort["stage"].nunique()
    assert sorted(band["stage"]) == sorted(cohort["stage"].unique())
    expected = stats.norm.isf((1 - 0.95 ** (1 / levels)) / 2)
    assert band.attrs["critical_value"] == pytest.approx(expected, abs=0.05)


def test_a_whole_line_gives_the_working_hotelling_value(cohort, make_study):
    ages = cohort.age.mean() + cohort.age.std() * np.tan(np.linspace(-1.56, 1.56, 200))
    with pytest.warns(cf.CfstatsWarning, match="far outside"):
        band = fit(make_study(y="score"), "~ age").confidence_band(pd.DataFrame({"age": ages}))
    assert band.attrs["critical_value"] == pytest.approx(stats.chi2.ppf(0.95, 2) ** 0.5, abs=0.05)


def test_the_band_widens_the_pointwise_frame(cohort, make_study):
    model, rows = fit(make_study(), "~ age + bmi"), cohort.iloc[40:10:-1].copy()
    rows.loc[20, "bmi"] = np.nan
    band, pointwise = model.confidence_band(rows), model.get_prediction(rows).summary_frame()
    assert band[["estimate", "se"]].equals(pointwise[["estimate", "se"]])
    assert band.loc[20].isna().all()
    assert (band["lower"] < pointwise["lower"]).sum() == len(rows) - 1
    assert (band["upper"] > pointwise["upper"]).sum() == len(rows) - 1


def test_the_hypercube_spans_the_target(cohort, make_study):
    model, target = fit(make_study(), "~ age + bmi + C(stage)"), cohort.query("s == 0")
    band = model.confidence_band(seed=3)
    for column in ("age", "bmi"):
        assert (band[column].min(), band[column].max()) == (
            target[column].min(),
            target[column].max(),
        )
    assert set(band["stage"]) == set(target["stage"])
    assert np.allclose(model.predict(band), band["estimate"])
    assert band.equals(model.confidence_band(seed=3))
    assert not band.equals(model.confidence_band(seed=4))
    assert len(fit(make_study(), "~ 1").confidence_band()) == 1


def test_the_plot_has_a_curve_for_each_arm(make_study):
    model = cf.MarginalStructuralModel("~ a * age + C(stage)", make_study(), analysis="joint").fit()
    stage = model.confidence_band()["stage"].iloc[-1]
    lines = model.plot_band(at={"stage": stage}).lines
    assert len(lines) == 2
    for arm, line in enumerate(lines):
        rows = pd.DataFrame({"age": line.get_xdata(), "a": arm, "stage": stage})
        assert np.allclose(line.get_ydata(), model.predict(rows))
    assert model.plot_band(predictor="stage").get_xlabel().startswith("stage")
    with pytest.raises(cf.CfstatsError, match="Did you mean 'age'"):
        model.plot_band(predictor="agee")
    plt.close("all")
