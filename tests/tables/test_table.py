import csv
import dataclasses
import io
import pickle
import shutil
import subprocess
from xml.etree import ElementTree

import docx
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfstats.errors import CfstatsError
from cfstats.tables import Row, Spanner, Table
from cfstats.tables.latex_text import escape

NEGATIVE = "-0.21 (-0.30 to -0.12)"
LABELS = ["a<b & 50%_x", "=1+1", "-x", "@x", "+A1", "#N/A", "[a] *b* $5|$6 \\ ~^{}", "β ≥ Müller"]


@pytest.fixture
def table():
    return Table(
        ["Term", "Cohort\nN = 9", "Trial"],
        [Row(["Section"], heading=True), *(Row([s, NEGATIVE, "-0.5"], indent=1) for s in LABELS)],
        title=LABELS[0],
        spanners=[Spanner("Risk", 1, 3)],
        preamble=["For the cohort."],
        notes=["=A1 is a note."],
    )


def test_text_aligns_wide_characters_and_spanners():
    table = Table(
        ["", "A", "B\nN = 2"],
        [Row(["Part"], heading=True), Row(["年齢", "1", "22"], 1), Row(["e\u0301", "333", "4"], 1)],
        title="Title",
        spanners=[Spanner("Top", 1, 3, level=1), Spanner("Inner", 2, 3)],
        notes=["word " * 20],
    )
    assert str(table).split("\n") == [
        "Title",
        "====================",
        "             Top",
        "         -----------",
        "               Inner",
        "               -----",
        "                   B",
        "           A   N = 2",
        "--------------------",
        "Part",
        "  年齢     1      22",
        "  e\u0301      333       4",
        "====================",
        " ".join(["word"] * 14),
        " ".join(["word"] * 6),
    ]


def test_frozen_and_pickles(table):
    with pytest.raises(dataclasses.FrozenInstanceError):
        table.title = "Other"
    assert pickle.loads(pickle.dumps(table)) == table


def test_refusals(table, tmp_path):
    with pytest.raises(CfstatsError, match="needs 2 cells"):
        Table(["a", "b"], [Row(["1"])])
    with pytest.raises(CfstatsError, match="overlap"):
        Table(["a", "b"], [], spanners=[Spanner("x", 0, 2), Spanner("y", 1, 2)])
    with pytest.raises(CfstatsError, match="stubs=3"):
        Table(["a", "b"], [], stubs=3)
    with pytest.raises(CfstatsError, match=r"Table\(\) has no argument 'note'.*'notes'"):
        Table(["a"], [], note=["x"])
    with pytest.raises(CfstatsError, match=r"Did you mean '\.docx'"):
        table.save(tmp_path / "table.doc")


def test_frame(table):
    frame = table.to_frame()
    assert list(frame) == ["Term", "Risk / Cohort N = 9", "Risk / Trial"]
    assert frame["Term"].tolist() == ["Section", *LABELS]


def test_html_keeps_labels_as_text(table):
    root = ElementTree.fromstring(table._repr_html_().replace("<br>", "<br/>"))
    assert [row[0].text for row in root.find("table/tbody")] == ["Section", *LABELS]
    assert root.find("table/caption/div").text == LABELS[0]
    assert root.find("table/thead/tr/th").get("colspan") == "2"


def test_markdown_renders_to_the_labels(table):
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table")
    root = ElementTree.fromstring(f"<p>{parser.render(table.as_markdown())}</p>")
    shown = ["".join(row[0].itertext()).strip() for row in root.find("table/tbody")]
    assert shown == ["Section", *LABELS]
    notes = ["1. One", "# Two", "- Three", "> Four"]
    html = parser.render(Table(["a"], [], notes=notes).as_markdown())
    assert [p.text for p in ElementTree.fromstring(f"<p>{html}</p>").findall("p")] == notes


def test_csv_holds_no_formula(table, tmp_path):
    table.save(tmp_path / "t.csv")
    frame = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert list(frame) == list(table.to_frame())
    assert frame["Term"].str.strip().tolist()[2:6] == ["'=1+1", "'-x", "'@x", "'+A1"]
    assert frame.iloc[1, 1:].tolist() == [" " + NEGATIVE, "-0.5"]
    assert frame.iloc[-1, 0] == "'=A1 is a note."


def test_excel_holds_only_text(table, tmp_path):
    table.save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for row in sheet for cell in row if cell.value} == {"s"}
    assert [cell.value for cell in sheet["A"]][5:] == [*LABELS, "=A1 is a note."]
    assert sheet["B6"].value == NEGATIVE
    assert "B3:C3" in sheet.merged_cells


def test_word(table, tmp_path):
    table.save(str(tmp_path / "t.DOCX"))
    document = docx.Document(tmp_path / "t.DOCX")
    rows = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert rows[:3] == [["", "Risk", "Risk"], list(table.columns), ["Section"] * 3]
    assert rows[3:] == [[label, NEGATIVE, "-0.5"] for label in LABELS]
    assert [p.text for p in document.paragraphs] == [table.title, *table.preamble, *table.notes]


def test_latex_escapes():
    assert escape("a<b & 50%_x") == r"a\textless{}b \& 50\%\_x"
    assert escape("β-blocker ≥ -1 kg/m² é") == (
        r"$\beta$-blocker $\geq$ $-$1 kg/m\textsuperscript{2} \'{e}"
    )
    assert escape("年") == "{[}U+5E74{]}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_within_the_page(table, tmp_path):
    codes = [*range(0x250), *range(0x370, 0x400), *range(0x1E00, 0x1F00), *range(0x2000, 0x2270)]
    labels = ["".join(map(chr, codes[i : i + 8])) for i in range(0, len(codes), 8)]
    hard = Table(
        ["(a)", *"bcdefg"],
        [Row([label, *[NEGATIVE] * 6]) for label in labels],
        title="[Ç] 50%",
        spanners=[Spanner("*", 1, 3)],
        notes=["A long note. " * 60],
    )
    source = table.as_latex(standalone=True).replace(r"\end{document}", "")
    (tmp_path / "t.tex").write_text(source + hard.as_latex() + r"\end{document}", encoding="ascii")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
    assert "too large" not in done.stdout


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.text(st.characters() | st.sampled_from("\x00\x07\r\n\ud800\uffff=-<\\")))
def test_any_label_survives_every_format(tmp_path_factory, label):
    table = Table([label, "b"], [Row([label], heading=True), Row([label, "1"])], notes=[label])
    folder = tmp_path_factory.mktemp("any")
    for suffix in "txt", "html", "tex", "md", "csv", "docx", "xlsx":
        table.save(folder / f"t.{suffix}")
    shown = table.rows[1].cells[0]
    assert docx.Document(folder / "t.docx").tables[0].cell(2, 0).text == shown
    assert (openpyxl.load_workbook(folder / "t.xlsx").active["A3"].value or "") == shown
    assert list(csv.reader(io.StringIO(table.as_csv())))[2][0] in (shown, "'" + shown, " " + shown)
    assert table.as_latex().isascii()
