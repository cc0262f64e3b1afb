import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import cfstats as cf
from cfstats.simulation import ExternalControls, external_control_study, five_estimators


@pytest.mark.parametrize("effects", ["homogeneous", "heterogeneous"])
def test_the_effect_on_the_treated_is_known(effects):
    data = ExternalControls(90_000, effects=effects, effect=0.4)(1)
    effect, treated = data["y1"] - data["y0"], data["a"] == 1
    assert data.filter(like="x").shape[1] == 20 and treated.sum() == 30_000
    assert_allclose(data["y"], data["y1"].where(treated, data["y0"]))
    assert abs(effect[treated].mean() - 0.4) <= 4 * effect[treated].sem() + 1e-12
    assert (abs(effect.mean() - 0.4) > 0.05) == (effects == "heterogeneous")


def test_the_estimators_are_what_they_are_called():
    data = ExternalControls(400, effects="heterogeneous")(2)
    study, terms = ExternalControls.study(data), " + ".join(data.filter(like="x"))
    treated, controls = data.query("a == 1"), data.query("a == 0")
    odds = np.exp(smf.logit(f"a ~ {terms}", data).fit(disp=0).fittedvalues[controls.index])
    untreated = {
        "unadjusted": controls["y"].mean(),
        "weighting": np.average(controls["y"], weights=odds),
        "g-computation": smf.ols(f"y ~ {terms}", controls).fit().predict(treated).mean(),
    }
    plain, learned = five_estimators(), five_estimators(Ridge(50))
    for name, mean in untreated.items():
        assert_allclose(learned[name](study).params, treated["y"].mean() - mean)
    expected = cf.DoubleML(study.replace(learners=Ridge(50))).fit().params.item()
    assert learned["double ML"](study).params.item() == expected
    assert plain["double ML"](study).params.item() != expected


def test_adjustment_removes_the_confounding():
    run = external_control_study(n=500, effects="homogeneous", replicates=15, seed=1, n_jobs=1)
    frame = run.summary_frame().set_index(["method", "effect"])
    assert run.labels == ["effects", "effect", "n", "method"]
    assert frame["truth"].tolist() == pytest.approx([0] * 5 + [0.3] * 5)
    assert (frame.loc["unadjusted", "bias"] > 0.3).all()
    adjusted = frame.loc[["g-computation", "double ML"]]
    assert (adjusted["bias"].abs() < 4 * adjusted["bias_mcse"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "homogenous"}, "Did you mean 'homogeneous'"),
        ({"estimators": ["ipw"]}, "dict of functions"),
        ({"estimators": {"grid": lambda study: cf.TreatmentEffect(study).fit()}}, "not 3"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cf.CfstatsError, match=message):
        external_control_study(n=250, replicates=2, n_jobs=1, **options)
