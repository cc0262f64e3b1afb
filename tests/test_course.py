"""The course's notebooks. The manual's build runs the lessons and their solutions."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat

VIGNETTES = Path(__file__).parents[1] / "vignettes"


def text(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


def test_students_get_no_solution_and_each_exercise_has_one(tmp_path):
    course = runpy.run_path(str(VIGNETTES / "notebooks.py"))
    course["write"](tmp_path)
    assert len(course["LESSONS"]) >= 16
    for script in course["LESSONS"]:
        plain, solved = (
            text(tmp_path / kind / f"{script.stem}.ipynb") for kind in ("students", "solutions")
        )
        assert "Solution" not in plain and solved.startswith(plain)
        assert not re.search(r"import lesson|from diagram", solved), "it needs a file beside it"
        asked = re.findall(r"^(\d+)\. ", plain.split("## Exercises")[1], re.M)
        assert asked and asked == re.findall(r"^## Solution (\d+)$", solved, re.M)


def test_a_notebook_that_exists_is_kept(tmp_path):
    mine = tmp_path / "solutions" / "16_life_of_a_model.ipynb"
    mine.parent.mkdir()
    mine.write_text("my work")
    command = [sys.executable, VIGNETTES / "notebooks.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "--overwrite" in done.stderr
    assert mine.read_text() == "my work" and not (tmp_path / "students").exists()
