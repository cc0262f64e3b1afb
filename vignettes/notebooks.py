"""Write every lesson as two notebooks: one for students, and one with the solutions."""

import argparse
from pathlib import Path

import jupytext
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

HERE = Path(__file__).resolve().parent
LESSONS = sorted(HERE.glob("[0-9][0-9]_*.py"))
IMPORT = "from diagram import draw\n"


def for_students(script: Path) -> NotebookNode:
    """The lesson, which ends with its exercises. It needs no file beside it."""
    text = script.read_text("utf-8")
    notebook = jupytext.reads(text.replace(IMPORT, ""), fmt="py:percent")
    del notebook.metadata["jupytext"]  # or an editor may take the script for the newer copy
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
    if IMPORT in text:
        folded = {"jupyter": {"source_hidden": True}, "tags": ["remove-cell"]}
        drawing = new_code_cell((HERE / "diagram.py").read_text("utf-8"), metadata=folded)
        notebook.cells.insert(1, drawing)
    return notebook


def solutions(script: Path) -> list[NotebookNode]:
    """The cells that solve a lesson's exercises, but for the first, which runs the lesson."""
    return jupytext.read(HERE / "solutions" / script.name, fmt="py:percent").cells[1:]


def write(folder: Path, overwrite: bool = False) -> None:
    """Write `students/` and `solutions/` in the folder."""
    notebooks = {}
    for script in LESSONS:
        name, solved = f"{script.stem}.ipynb", for_students(script)
        solved.cells += solutions(script)
        notebooks[folder / "students" / name] = for_students(script)
        notebooks[folder / "solutions" / name] = solved
    there = [path for path in notebooks if path.exists()]
    if there and not overwrite:
        raise FileExistsError(
            f"{there[0]} exists, and may hold your work. Name another folder, or add --overwrite."
        )
    for path, notebook in notebooks.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        jupytext.write(notebook, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="notebooks")
    parser.add_argument("--overwrite", action="store_true", help="replace notebooks that exist")
    asked = parser.parse_args()
    try:
        write(asked.folder, asked.overwrite)
    except OSError as error:
        parser.exit(1, f"{error}\n")
    print(f"Wrote {len(LESSONS)} notebooks in {asked.folder}, for students and with solutions.")
