"""What a reader is told: headings, labels, notes and references."""

import ast
import pickle
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import cfstats as cf
from cfstats.present.references import REFERENCES, with_references

LABELS = {"a": {0: "Placebo", 1: "Drug"}, "age": "Age, years"}


@pytest.fixture
def study(make_study):
    return make_study()


def test_differences_between_models_are_headed_as_differences(study):
    models = {"flat": lambda d: 0.3, "risk": "risk"}
    compared = cf.Performance(models, study, strategy=1, estimator="dr").fit().compare()
    assert "Brier score, difference between models (95% CI)" in compared.summary().columns
    ax = compared.plot()
    assert "difference between models" in ax.get_xlabel()
    plt.close(ax.figure)


def test_one_dict_of_labels_serves_the_diagnostics(study):
    for shown in (study.balance(), study.overlap(), study.test_agreement()):
        assert "Drug" in shown.summary(labels=LABELS).as_text()
    assert "Drug" in study.accounting(labels=LABELS).columns
    ax = study.balance().plot(labels=LABELS)
    assert "Age, years" in [tick.get_text() for tick in ax.get_yticklabels()]
    assert "Drug vs Placebo" in ax.get_xlabel()
    plt.close(ax.figure)


def test_double_ml_lines_up_with_other_differences():
    study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age", seed=1)
    double, robust = cf.DoubleML(study).fit(), cf.TreatmentEffect(study, estimator="dr").fit()
    assert double.params.index.tolist() == ["surgery"]
    assert len(cf.summary_col({"DML": double, "DR": robust}).rows) == 2
    many = cf.summary_col({f"Analysis {j}": (double, robust)[j % 2] for j in range(6)})
    assert many.columns == ("Analysis", "Risk difference (95% CI)", "People analysed")
    for first, second in ((double, robust), (robust, double)):
        gap = cf.benchmark(first, second)
        assert gap.params.item() == pytest.approx(first.params.item() - second.params.item())
        assert "difference between results" in gap.summary().as_text()
        assert "None" not in gap.summary().as_text() + gap.methods()


def test_a_benchmark_of_two_kinds_of_model_describes_both(cohort):
    study = cf.Study(cohort, "y ~ age", "a ~ age")
    both = cf.benchmark(cf.TreatmentEffect(study, estimator="dr").fit(), cf.DoubleML(study).fit())
    assert "Doubly robust minus double machine learning" in " ".join(both.summary().preamble)
    assert all(name in both.methods() for name in ("Bang and Robins", "Chernozhukov"))


def test_a_benchmark_of_two_kinds_gives_each_its_own_models_and_errors(cohort):
    study = cf.Study(cohort, "y ~ age", "a ~ bmi")
    robust, double = cf.TreatmentEffect(study, estimator="dr").fit(), cf.DoubleML(study).fit()
    for order in (1, -1):
        text = cf.benchmark(*[robust, double][::order]).methods()
        own, other = text.split("The second results were found")[::order]
        assert "of a on bmi." in own and "of a on bmi and age" not in own
        assert "of a on bmi and age" in other and "no term for fitting" in other
        assert "every nuisance model" not in text
        assert f"for the {'first' if order > 0 else 'second'} results, stacked" in text
        assert text.count("stacked") == 1


def test_a_benchmark_has_only_the_warnings_of_its_analyses():
    x = "age + educ + black + marr + re74 + re75"
    study = cf.Study(cf.datasets.nsw(), f"re78 ~ {x}", f"treat ~ {x}", f"trial ~ {x}")
    with pytest.warns(cf.CfstatsWarning):
        fit = cf.TreatmentEffect(study, measure="mean", strategy=0, estimator="dr").fit()
    fit = pickle.loads(pickle.dumps(fit))
    assert any("in the transport analysis" in note for note in fit.benchmark().report.ledger.texts)
    for analyses, warned in ((["joint"], False), (["joint", "transport"], True)):
        notes = fit.report.ledger.about(analyses).texts
        assert any("in the transport analysis" in note for note in notes) is warned


def test_a_learner_has_a_methods_paragraph(study):
    tree = DecisionTreeRegressor(max_depth=2)
    text = (
        cf.TailoredModel("~ age", study, strategy=1, analysis="joint", learner=tree).fit().methods()
    )
    assert "DecisionTreeRegressor(max_depth=2) was fitted to the outcome model's mean" in text
    assert "No standard errors" in text and REFERENCES["Robins 1986"] in text


def test_experiments_keep_their_warnings():
    def doubtful(study):
        warnings.warn("Doubtful.", cf.CfstatsWarning, stacklevel=1)
        return cf.TreatmentEffect(study, estimator="unadjusted").fit()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check = cf.simulation.negative_control(
            cf.datasets.coronary(),
            "died ~ age",
            trial="randomized",
            arm="surgery",
            estimators={"doubtful": doubtful},
        )
    assert np.array_equal(check.problems["arm"], [0, 1])
    assert check.summary().to_frame()["Warned"].tolist() == ["2"]


def test_every_citation_in_a_paragraph_has_a_reference():
    cited = set()
    for file in Path(cf.__file__).parent.rglob("*.py"):
        if file.parent.name == "datasets" or file.name == "references.py":
            continue
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        skipped = {id(n.value) for n in nodes if isinstance(n, ast.Expr)}  # docstrings
        skipped |= {id(part) for n in nodes if isinstance(n, ast.Raise) for part in ast.walk(n)}
        for node in nodes:
            if isinstance(node, ast.Constant) and id(node) not in skipped:
                cited |= set(re.findall(r"[-\w,.' ]+ \(?(?:19|20)\d\d\)", str(node.value)))
    assert len(cited) >= len(REFERENCES)
    assert [text for text in cited if with_references(text) == text] == []
