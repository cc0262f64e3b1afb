"""cf.report, read back from the files that it writes."""

import html
import re

import docx
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
HOSTILE = "<script>Age</script> & $x$ =1+1"
LABELS = {
    "y_code": "Death",
    "a_code": ("Operation", {0: "Medical care", 1: "Bypass"}),
    "x_code": HOSTILE,
    "g_code": ("Sex", {0: "Men", 1: "Women"}),
}


@pytest.fixture(scope="module")
def study():
    names = {"died": "y_code", "surgery": "a_code", "age": "x_code", "female": "g_code"}
    data = cf.datasets.coronary().rename(columns=names).astype({"x_code": float})
    data.loc[:9, "x_code"] = np.nan
    terms = "rcs(x_code, 3) + C(g_code)"
    return cf.Study(data, f"y_code ~ {terms}", f"a_code ~ {terms}", labels=LABELS)


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The text of a report in HTML. Its figures are small, to save time."""
    monkeypatch.setattr("cfstats.reporting.exhibits.DPI", 30)

    def write(results, **options):
        cf.report(results, tmp_path / "report.html", **options)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "<script" not in page
        return html.unescape(re.sub("<[^>]*>", " ", page))

    return write


def titles(text):
    return re.findall(r"(?:Table|Figure) S?\d+(?=\. )", text)


def test_a_word_report_has_every_part_once_and_only_the_labels(study, tmp_path):
    effect = cf.TreatmentEffect(study, estimator="dr").fit()
    model = cf.MarginalStructuralModel("~ a_code + g_code", study).fit()
    open_before = plt.get_fignums()
    cf.report({"Main": effect, "Odds": model}, tmp_path / "report.docx", title="A <b>study")
    document = docx.Document(tmp_path / "report.docx")
    cells = [cell.text for table in document.tables for row in table.rows for cell in row.cells]
    text = "\n".join([*(paragraph.text for paragraph in document.paragraphs), *cells])
    assert titles(text) == [
        *["Figure 1", "Table 1", "Figure 2", "Figure 3", "Table 2", "Table 3"],
        *["Table S1", "Table S2", "Table S3"],
    ]
    assert len(document.inline_shapes) == 3 and plt.get_fignums() == open_before
    assert not re.search(r"_code|rcs|C\(|\w=|[\ufdd0-\ufdd2]", text)
    assert {HOSTILE, "Odds ratio (95% CI)"} <= set(cells) and text.startswith("A <b>study\n")
    assert "Table 2. Main" in text and text.count("Stefanski LA") == 1
    estimate, (lower, upper) = 100 * effect.params.iloc[0], 100 * effect.conf_int().iloc[0]
    assert f"{estimate:.1f} ({lower:.1f} to {upper:.1f})" in cells


def test_the_flow_diagram_has_the_counts_of_the_account(study):
    from cfstats.reporting.flow import flow_diagram

    ax, arms = flow_diagram(study.accounting()), study.data.dropna(subset="x_code")["a_code"]
    expected = ["1,686 people in the data", "10 excluded", "1,676 people analysed"]
    expected += ["Bypass", f"{arms.sum()} people", "Medical care", f"{(1 - arms).sum()} people"]
    assert set(expected) <= {text.get_text() for text in ax.texts}
    plt.close(ax.figure)


def test_another_target_or_matching_brings_its_own_diagnostics(study, written):
    modelled = cf.TreatmentEffect(study, estimator="om", target="treated").fit()
    text = written([modelled, cf.Matching(study).fit()], percent=False)
    assert text.count("Flow of people") == 2 and "_code" not in text
    assert "before and after matching" in text and "did not use these weights" in text
    assert f"{modelled.params.iloc[0]:.3f}" in text


def test_pooled_results_curves_tables_and_axes_are_taken(study, written):
    studies = cf.impute(study, m=2, seed=1)
    pooled = cf.pool([cf.TreatmentEffect(each, estimator="dr").fit() for each in studies])
    scores = cf.Performance(lambda d: d["x_code"] / 200, study, strategy=0, estimator="dr").fit()
    ax = plt.subplots()[1]
    text = written([pooled, scores.roc_curve(), study.accounting(), ax])
    assert "first imputed data set" in text and "ROC curve for death" in text
    assert titles(text)[4:8] == ["Table 2", "Figure 4", "Table 3", "Figure 5"]
    assert ax.figure.number in plt.get_fignums()
    plt.close(ax.figure)


def test_long_data_get_their_diagnostics_by_period(written):
    formulas = "Event(event) ~ marker", "treated ~ marker"
    data = cf.datasets.sustained(500, 3, 1)
    study = cf.LongStudy(data, *formulas, unit="id", time="period", cause=1, horizon=3)
    text = written(cf.TreatmentEffect(study, estimator="dr").fit(), labels={"marker": "Ferritin"})
    assert "Ferritin" in text and "marker" not in text and "In each period" in text


def test_bad_requests_are_refused_and_leave_the_earlier_file(study, tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    model = cf.TreatmentEffect(study, estimator="dr")
    emptied = model.fit()
    emptied.remove_data()
    for given, where, message in [
        (model.fit(), tmp_path / "report.pdf", r"\.docx or \.html"),
        ([model.fit(), model], path, r"\.fit\(\) first"),
        ([], path, "at least one"),
        (emptied, path, "remove_data"),
    ]:
        with pytest.raises(cf.CfstatsError, match=message):
            cf.report(given, where)
    assert path.read_text() == "earlier"


def test_each_paragraph_names_its_table_and_inherits_only_from_the_same_estimator(study, written):
    asked = [("ipw", "difference"), ("unadjusted", "difference"), ("ipw", "ratio")]
    fits = [cf.TreatmentEffect(study, estimator=e, measure=m).fit() for e, m in asked]
    capped = cf.TreatmentEffect(study.replace(max_weight=2.2), estimator="ipw").fit()
    text = written([*fits, capped])
    _, crude, ratio, last = re.findall(r"We estimated.*", text)
    assert "among those who followed" in crude and "(Table 4)" in crude
    assert "Other methods" not in crude + last and "those of Table 3" in ratio
    assert "weighting, for the analysis in Table 6" in text


def test_a_split_and_a_matching_account_for_everyone(study, written):
    train, _ = study.split(0.5)
    matched = cf.Matching(train).fit()
    total = matched.accounting().total
    assert total.excluded == {"Not matched": train.nobs - matched.nobs}
    assert total.analysed == matched.nobs == sum(total.outcomes.values())
    assert "the training part of a random split of 1,676 people" in written(matched)


def test_a_simple_trial_has_a_plain_table_one(study, written):
    trial = study.replace(treatment="a_code ~ 1", trial_treatment=0.5)
    text = written(cf.TreatmentEffect(trial, estimator="dr").fit())
    assert "Characteristics at baseline" in text and "fter weighting" not in text
    assert titles(text) == ["Figure 1", "Table 1", "Table 2", "Table S1"]


def test_a_pooled_interaction_keeps_a_subgroup_with_few_events_and_one_with_many(study):
    data = study.data.assign(rare=np.arange(1686) % 40 == 0)
    studies = cf.impute(study.replace(data=data), m=3, auxiliary=["rare"], seed=1)
    fits = [cf.TreatmentEffect(each, estimator="dr", by="rare").fit() for each in studies]
    pooled, each = cf.pool(fits).test_interaction(), [fit.test_interaction() for fit in fits]
    assert pooled["df"].item() == 1
    assert abs(pooled["pvalue"].item() - np.mean([e["pvalue"].item() for e in each])) < 0.05
