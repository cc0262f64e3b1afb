"""What the scripts share. `python common.py NAME` prints the rows that an R script asks for."""

import platform
import runpy
import sys
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
ROWS = {  # the test file, its function that gives the rows, and the package that they come from
    "panel": ("models/did/test_did.py", "simulate", "numpy"),
    "castle": ("models/did/test_did.py", "castle_laws", "causaldata"),
    "followed": ("models/matching/test_matching_censored.py", "simulate", "numpy"),
    "patients": ("reporting/test_table_one.py", "simulated", "numpy"),
}


def rows(name):
    file, function, _ = ROWS[name]
    return runpy.run_path(str(HERE.parent / file))[function]()


def save(frame, name, packages, float_format="%.12g"):
    """Write name.csv, under a line that gives its script and the versions in use."""
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
    table = frame.to_csv(index=False, float_format=float_format, lineterminator="\n")
    first = f"# Made by make_{name}.py with {', '.join(versions)}\n"
    (HERE / f"{name}.csv").write_text(first + table, newline="\n")


if __name__ == "__main__":
    package = ROWS[sys.argv[1]][-1]
    print(package, version(package))
    rows(sys.argv[1]).to_csv(sys.stdout, index=False)
