"""Running replicates, and running R. Rscript comes from the RSCRIPT variable or the PATH."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from cfstats.parallel import run_tasks


def design_parser(description, designs, replicates=2000):
    """A command line that takes some of these designs, by default all, and --replicates."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("designs", nargs="*", default=list(designs), help=", ".join(designs))
    parser.add_argument("--replicates", type=int, default=replicates)
    return parser


def replicated(replicate, tasks, workers):
    """The answer to each task, from several processes."""
    return run_tasks(replicate, tasks, label="", n_jobs=workers, progress=False, prefer="processes")


def run_r(code, *arguments, **frames):
    """What some R code prints. It runs in a folder that has each frame as NAME.csv."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.R").write_text(code)
        for name, frame in frames.items():
            frame.to_csv(Path(folder, f"{name}.csv"), index=False)
        command = [os.environ.get("RSCRIPT", "Rscript"), "script.R", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True)


def r_seconds(data, before, call):
    """The processor time of an R call on the frame `d`."""
    read = "d <- read.csv('d.csv', stringsAsFactors=TRUE, na.strings='')"
    return float(run_r(f"{read}; {before}; cat(sum(system.time({call})[1:2]))", d=data))
