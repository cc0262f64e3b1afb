"""Saving never harms an earlier file, and a very long table compiles."""

import gc
import os
import shutil
import stat
import subprocess

import numpy as np
import pytest
from lxml.etree import LIBXML_VERSION

from cfstats.tables import Row, Table

resource = pytest.importorskip("resource")
SUFFIXES = ["txt", "html", "tex", "md", "csv", "docx", "xlsx"]
SMALL = Table(["Arm", "Risk"], [Row(["Surgery", "0.21"])])


def long_table(count):
    risks = np.random.default_rng(0).random(count)
    rows = [Row([f"Code {i}", f"{risk:.9f}"]) for i, risk in enumerate(risks)]
    return Table(["Code", "Risk"], rows, title="Every code", notes=["Simulated."])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, suffix):
    path, table = tmp_path / f"table.{suffix}", long_table(40)
    SMALL.save(path)
    unnamed = suffix == "xlsx" and LIBXML_VERSION < (2, 13)  # it does not say why a write failed
    earlier, limit = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limit[1]))
    try:
        for each in (path, tmp_path / f"new.{suffix}"):
            with pytest.raises(OSError, match="temporary files" if unnamed else "too large|EFBIG"):
                table.save(each)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    if suffix == "xlsx":
        gc.collect()  # openpyxl's abandoned writer complains when it is freed
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_and_the_permissions_survive(tmp_path):
    path, link, usual = tmp_path / "table.txt", tmp_path / "link.txt", tmp_path / "usual"
    usual.touch()
    SMALL.save(path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    long_table(2).save(link)
    assert link.is_symlink()
    assert "Code 1" in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.txt")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        SMALL.save(pipe)
        assert "Surgery" in reader.read()
    assert pipe.is_fifo()


def test_a_missing_folder_is_named_by_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/table\.md"):
        SMALL.save(tmp_path / "nowhere" / "table.md")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_latex_table_of_2000_rows_compiles(tmp_path):
    (tmp_path / "t.tex").write_text(long_table(2000).as_latex(standalone=True))
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "too large" not in done.stdout
