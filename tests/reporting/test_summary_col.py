import pytest

import cfstats as cf


def cell(results, name):
    lower, upper = results.conf_int().loc[name]
    return f"{results.params[name]:.3f} ({lower:.3f} to {upper:.3f})"


def test_rows_are_aligned_by_their_labels(make_study):
    study = make_study()
    small = cf.TailoredModel("~ bmi", study, strategy=1, analysis="joint").fit()
    large = cf.TailoredModel("~ age + bmi", study, strategy=1, analysis="transport").fit()
    table = cf.summary_col([small, large], digits=3)
    rows = {row.cells[0]: row.cells[1:] for row in table.rows}
    assert table.columns == ("Term", "Joint", "Transport")
    assert rows["bmi"] == (cell(small, "bmi"), cell(large, "bmi"))
    assert rows["age"] == ("\N{EN DASH}", cell(large, "age"))
    confounding = [note for note in table.notes if "unmeasured confounding" in note]
    assert [note.split(":")[0] for note in confounding] == ["Joint"]
    assert "P value" not in table.as_text()


def test_different_measures_never_share_a_line(make_study):
    fits = {
        name: cf.TreatmentEffect(make_study(), measure=measure, estimator="dr").fit()
        for name, measure in (("a<b & 50%_x", "difference"), ("$x$", "ratio"))
    }
    table = cf.summary_col(fits)
    assert [row.cells[0] for row in table.rows if row.heading] == ["Risk difference", "Risk ratio"]
    assert sum(row.cells.count("\N{EN DASH}") for row in table.rows) == 6
    assert "a&lt;b &amp; 50%_x" in table.as_html()
    assert r"\$x\$" in table.as_latex()


def test_refusals(make_study):
    model = cf.TreatmentEffect(make_study(), analysis="joint", estimator="dr")
    fit = model.fit()
    assert cf.summary_col([fit, fit]).columns[1:] == ("(1)", "(2)")
    for results, message in ([], "empty"), ([model], "fit"):
        with pytest.raises(cf.CfstatsError, match=message):
            cf.summary_col(results)
    with pytest.raises(cf.CfstatsError, match="names="):
        cf.summary_col([fit, fit], names=["one"])
