"""What every model inherits: one `fit`, an allow-list of features, and the same warnings."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf
from cfstats.models.base import Model, StudyModel
from cfstats.models.performance import metrics
from cfstats.sample import settings

ON_A_STUDY = {
    cf.TreatmentEffect: cf.TreatmentEffect,
    cf.Performance: lambda study: cf.Performance("risk", study),
    cf.TailoredModel: lambda study: cf.TailoredModel("~ x", study, strategy=1),
    cf.MarginalStructuralModel: lambda study: cf.MarginalStructuralModel("y ~ a", study),
    cf.Matching: cf.Matching,
    cf.DoubleML: cf.DoubleML,
    cf.CausalForest: lambda study: cf.CausalForest(study, n_trees=50, n_jobs=1),
}
OTHERS = {
    "cross_validate": lambda study: cf.cross_validate("~ x", study),
    "weights": cf.Study.weights,
    "test_agreement": lambda study: study.replace(trial="s ~ x").test_agreement(),
}
MODELS = [kind for kind in map(vars(cf).get, cf.__all__) if hasattr(kind, "fit")]


def test_fit_is_written_once():
    assert len(MODELS) == 9
    assert {kind.fit for kind in MODELS} == {Model.fit}
    assert {kind for kind in MODELS if issubclass(kind, StudyModel)} == set(ON_A_STUDY)


@pytest.mark.parametrize(
    "use",
    [*ON_A_STUDY.values(), *OTHERS.values()],
    ids=[*(k.__name__ for k in ON_A_STUDY), *OTHERS],
)
def test_a_new_argument_of_study_is_refused_until_a_model_honours_it(messy, monkeypatch, use):
    fields = [("dummy", str, None)]
    wider = dataclasses.make_dataclass("Wider", fields, bases=(settings.Settings,), frozen=True)
    monkeypatch.setattr(settings, "Settings", wider)
    study = cf.Study(messy, "y ~ x", "a ~ x")
    use(study)
    with pytest.raises(cf.CfstatsError, match=r"cannot use dummy=\. Make the study without dummy="):
        use(study.replace(dummy="on"))


def on_clusters(messy, count):
    data = messy.assign(site=messy["site"] % count)
    study = cf.Study(data, "y ~ x", "a ~ x", cluster="site")
    yield from (make(study) for make in ON_A_STUDY.values())
    yield cf.MEstimator(lambda theta: [data["score"] - theta[0]], [0.0], cluster=data["site"])
    units = data.assign(id=data.index, first=2 * data["a"])
    panel = pd.concat([units.assign(t=1, score=data["z"]), units.assign(t=2)])
    yield cf.DiD("score ~ 1", panel, unit="id", time="t", first_treated="first", cluster="site")


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize(("count", "warned"), [(9, True), (10, False)])
def test_every_model_warns_of_few_clusters_at_one_threshold(messy, count, warned):
    warning = f"Warning: With only {count} clusters, the standard errors are rough."
    found = [warning in model.fit().summary().notes for model in on_clusters(messy, count)]
    assert found == [warned] * len(MODELS)


def test_the_manuals_new_metric_is_fitted_and_shown_by_its_name(messy, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    (block,) = [b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "youden" in b]
    added = {}
    exec(block, vars(metrics) | {"METRICS": added})
    monkeypatch.setitem(metrics.METRICS, "youden", added["youden"])
    asked = {"metric": ["youden", "sensitivity", "specificity"], "threshold": 0.5, "strategy": 1}
    fit = cf.Performance("risk", cf.Study(messy, "y ~ x", "a ~ x"), estimator="dr", **asked).fit()
    youden, sensitivity, specificity = fit.params
    assert youden == pytest.approx(sensitivity + specificity - 1)
    assert fit.bse.iloc[0] == pytest.approx(np.sqrt(fit.cov_params().iloc[1:, 1:].sum().sum()))
    assert "Youden's index" in fit.summary().to_frame()["Metric"].tolist()
    assert "Youden's index" in fit.methods()


@pytest.mark.parametrize(
    ("role", "make"),
    [
        ("trial", cf.DoubleML),
        ("trial", ON_A_STUDY[cf.CausalForest]),
        ("trial", lambda study: cf.TreatmentEffect(study, estimator="dr")),
        ("outcome", lambda study: cf.TreatmentEffect(study, estimator="ipw")),
        ("treatment", lambda study: cf.Performance("risk", study, estimator="om")),
    ],
)
def test_a_learner_whose_model_is_not_fitted_warns_and_changes_nothing(cohort, role, make):
    plain = cf.Study(cohort, "y ~ age", "a ~ age")
    with pytest.warns(cf.CfstatsWarning, match=f"The learner for '{role}' was not used"):
        found = make(plain.replace(learners={role: DecisionTreeRegressor(max_depth=2)})).fit()
    expected = make(plain).fit()
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame())
    assert found.methods() == expected.methods()


def test_one_learner_for_every_model_warns_only_if_none_is_fitted(cohort):
    study = cf.Study(cohort, "y ~ age", "a ~ age", learners=DecisionTreeRegressor(max_depth=2))
    found = cf.TreatmentEffect(study).fit()
    assert "Learners were" in found.methods() and "not used" not in found.summary().as_text()
    with pytest.warns(cf.CfstatsWarning, match="was not used"):
        assert "earner" not in cf.TreatmentEffect(study, estimator="unadjusted").fit().methods()


def test_a_forest_tells_of_its_trimming(cohort):
    for trim in (None, (0.4, 0.6)):
        found = ON_A_STUDY[cf.CausalForest](cf.Study(cohort, "y ~ age", "a ~ age", trim=trim)).fit()
        assert ("bounded to between 0.4 and 0.6" in found.methods()) == bool(trim)
