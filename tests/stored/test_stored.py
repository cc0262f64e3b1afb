"""Every stored file says which script made it, and with which versions."""

import re
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCRIPTS = sorted(HERE.glob("make_*"))
FILES = sorted(
    file
    for file in HERE.iterdir()
    if file.is_file() and file.suffix not in {".py", ".R", ".md"} and file.name[0] != "."
)
FILES.remove(HERE / "cohort.csv")  # simulated rows with no generator, and no reference number
FILES.remove(HERE / "model_v1.json")  # as save() wrote it; model_v1.csv has its script and versions
VERSION = r"[\w.-]+ \d+\.\d[\w.+-]*"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_stored_file_has_a_script_and_versions(file):
    first = file.read_text("utf-8").splitlines()[0]
    made = re.fullmatch(rf"# Made by (make_{file.stem}\.\w+) with {VERSION}(, {VERSION})+", first)
    assert made, "The first line must give the script, and its language's and packages' versions."
    assert HERE / made[1] in SCRIPTS
    assert f"| `{file.name}` | `{made[1]}` |" in (HERE / "README.md").read_text("utf-8")


def test_the_scripts_still_find_the_rows_of_their_tests():
    common = runpy.run_path(str(HERE / "common.py"))
    for name in common["ROWS"]:
        assert len(common["rows"](name))
