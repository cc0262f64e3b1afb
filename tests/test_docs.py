"""Runs the Python examples of the README and the manual, and checks the API reference's list."""

import re
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import pytest

import cfstats as cf
from cfstats.models.performance import metrics

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block, compiled so that a traceback gives its line in the page."""
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        yield compile("\n" * text.count("\n", 0, block.start(1)) + block[1], str(page), "exec")


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    if page.name == "architecture.md":  # its example is an addition to the metrics' own module
        names = vars(metrics) | {"METRICS": {}}
    blocks = list(examples(page))
    assert len(blocks) == page.read_text("utf-8").count("```python"), "a block is indented or open"
    try:
        with joblib.parallel_config("sequential"):  # starting workers costs more than the examples
            for block in blocks:
                exec(block, names)
    finally:
        plt.close("all")


@pytest.mark.parametrize("module", [cf, cf.datasets, cf.simulation], ids=lambda m: m.__name__)
def test_reference_lists_every_public_name(module):
    listed = re.findall(r"^ +~([\w.]+)$", (ROOT / "docs" / "api.rst").read_text("utf-8"), re.M)
    public = set(module.__all__) - {"datasets", "simulation"}
    assert {f"{module.__name__}.{name}" for name in public} <= set(listed)
