"""Lets a file of solutions run as a script. A notebook has the lesson above them instead."""

import sys
from pathlib import Path


def run(names: dict) -> None:
    """Run the lesson whose file has the caller's name, and leave its variables in `names`."""
    solutions = Path(names["__file__"]).resolve()
    lesson = solutions.parents[1] / solutions.name
    sys.path.append(str(lesson.parent))  # for diagram.py
    exec(compile(lesson.read_text("utf-8"), lesson, "exec"), names)
