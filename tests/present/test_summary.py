import pickle
import re
import zipfile

import numpy as np
import openpyxl
import pytest

import cfstats as cf
from cfstats.data.records import Records
from cfstats.inference.estimates import Estimates, Method
from cfstats.inference.intervals import DIFFERENCE, PROPORTION
from cfstats.present.report import Report
from cfstats.results.origin import Fixed

ODD = ["a<b & 50%_x", "$x$"]


def bare(values, errors, labels, scale=DIFFERENCE, **report):
    estimates = Estimates(np.array(values, float), np.diag(errors) * 1.0, Method("HC0"))
    report, origin = Report("T", "E", 9, **report), Fixed(Records(9), None)
    return cf.Results(estimates, labels, [scale] * len(values), report, origin)


def words(table):
    return " ".join([*table.preamble, *table.notes])


def test_each_cell_of_the_grid_is_its_own_estimate(make_study):
    results = cf.Performance("risk", make_study()).fit()
    table, frame = results.summary(0.1, digits=4), results.summary_frame(0.1)
    assert table.columns == ("Analysis", "Outcome model", "Weighting (IPW)", "Doubly robust")
    assert table.spanners[0].text == "Brier score (90% CI)"
    assert [row.cells[0] for row in table.rows if row.heading] == ["a = 0", "a = 1"]
    shown = [cell for row in table.rows if not row.heading for cell in row.cells[1:]]
    assert shown == [
        f"{r.estimate:.4f} ({r.lower:.4f} to {r.upper:.4f})" for r in frame.itertuples()
    ]
    assert "P value" not in table.as_text()
    assert max(map(len, results.summary().as_text().splitlines())) <= 100


def test_too_many_estimators_run_down_the_page(make_study):
    names = ["om", "ipw", "dr", "tmle", "unadjusted"]
    table = cf.TreatmentEffect(make_study(), estimator=names).fit().summary()
    assert table.columns == ("Estimator", "Risk difference (95% CI)", "P value")
    assert sum(not row.heading for row in table.rows) == 15


def test_shared_labels_move_into_the_words(make_study):
    table = cf.TreatmentEffect(make_study(), analysis="joint", estimator="dr").fit().summary()
    assert table.columns == ("Risk difference (95% CI)", "P value")
    assert "Strategy: a = 1 vs 0. Analysis: Joint. Estimator: Doubly robust." in table.preamble


@pytest.mark.parametrize(
    ("analysis", "target", "confounding", "exchangeable"),
    [
        ("observational", None, True, False),
        ("observational", "all", True, True),
        ("observational", "trial", True, True),
        ("transport", None, False, True),
        ("transport", "trial", False, False),
        ("trial", None, False, False),
        ("joint", "trial", True, True),
    ],
)
def test_assumptions(make_study, analysis, target, confounding, exchangeable):
    fit = cf.TreatmentEffect(make_study(), analysis=analysis, target=target, estimator="om").fit()
    text = words(fit.summary())
    assert ("no unmeasured confounding" in text) == confounding
    assert ("exchangeability of the sources" in text) == exchangeable


def test_errors_and_warnings_are_told(make_study, cohort):
    cohort["site"] = np.arange(len(cohort)) % 40
    cohort.loc[:2, "bmi"] = np.nan
    with pytest.warns(cf.CfstatsWarning):
        study = make_study(cohort, cluster="site")
    model = cf.TreatmentEffect(study, analysis="observational", estimator="om")
    text = words(model.fit("bootstrap", n_boot=20, seed=7, n_jobs=1).summary())
    assert "bootstrap with 20 replicates (seed 7), over 40 clusters of site" in text
    assert "Warning: Left out 3 of" in text
    assert f"Analysed: {len(cohort) - 3:,} observations" in text


def test_bounds_and_missing_errors():
    table = bare([1.2, 0.5], [0.1, np.nan], [{"term": "p"}, {"term": "q"}], PROPORTION).summary()
    held, lacking = (row.cells[1] for row in table.rows)
    assert re.fullmatch(r"1\.00 \(.+ to 1\.00\)\*", held)
    assert lacking == "0.50"
    assert table.notes[0].startswith("*")


def test_a_fine_coefficient_keeps_its_digits():
    terms = [{"term": name} for name in "abc"]
    table = bare([1, 2, 0.00004], [0.3, 0.3, 0.00001], terms).summary()
    assert table.rows[0].cells[1] == "1.000 (0.412 to 1.588)"
    assert table.rows[2].cells[1:] == ("0.00004 (0.00002 to 0.00006)", "<0.001")


@pytest.mark.parametrize(
    "labels",
    [
        [{}, {}, {}],
        [{"term": "overall"}, {"cohort": 1, "period": 2}, {"cohort": 1, "period": 3}],
        [{"estimator": "dr", "k": 1}, {"estimator": "dr", "k": 1}, {"estimator": "om", "k": 2}],
        [{"estimator": "dr", "k": 1}, {"k": 1}, {"estimator": "om", "k": 2}],
    ],
)
def test_no_estimate_is_lost_whatever_the_labels(labels):
    results = bare([11, 22, 33], [1, 1, 1], labels, assumptions=("Trends are parallel",))
    text = results.summary(digits=0).as_text()
    assert all(text.count(f"{x} ({x - 2} to {x + 2})") == 1 for x in (11, 22, 33))
    assert "assumes that trends are parallel." in text


def test_a_number_in_labels_renames_only_the_arm(make_study):
    fit = cf.TreatmentEffect(make_study(), analysis="joint", estimator="dr", by="smoker").fit()
    table = fit.summary(labels={0: "Medical", 1: "Surgery"})
    assert "Surgery vs Medical" in words(table)
    assert [row.cells[0] for row in table.rows] == ["smoker = 0", "smoker = 1"]
    table = fit.summary(labels={"smoker": {0: "No", 1: "Yes"}})
    assert [row.cells[0] for row in table.rows] == ["No", "Yes"]


def test_labels_stay_text_in_every_format(tmp_path):
    table = bare([1, 2], [1, 1], [{"term": name} for name in ODD]).summary()
    for text in (table.as_text(), table.as_csv()):
        assert all(name in text for name in ODD)
    assert "a&lt;b &amp; 50%_x" in table.as_html()
    assert all(part in table.as_latex() for part in (r"\& 50\%\_x", r"\$x\$"))
    assert r"\$x\$" in table.as_markdown()
    table.save(tmp_path / "t.docx")
    with zipfile.ZipFile(tmp_path / "t.docx") as file:
        assert "a&lt;b &amp; 50%_x" in file.read("word/document.xml").decode()
    table.save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert set(ODD) <= {cell.value for cell in sheet["A"]}


def test_results_pickle_with_their_words(make_study):
    results = cf.Performance("risk", make_study(), metric=["brier", "auc"]).fit()
    copy = pickle.loads(pickle.dumps(results))
    assert copy.summary() == results.summary()
    assert copy.methods() == results.methods()
    assert copy.accounting() == results.accounting()


@pytest.mark.parametrize("bad", [{"digits": -1}, {"labels": ["a"]}, {"alpha": 5}, {"titel": "x"}])
def test_bad_options_are_named(bad):
    with pytest.raises(cf.CfstatsError, match=next(iter(bad))):
        bare([1], [1], [{}]).summary(**bad)
