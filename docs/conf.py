"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`.

The build runs every lesson with its solutions, and their simulations read REPLICATES from the
environment. Add `-D nb_execution_mode=off` to skip that.
"""

import inspect
import pkgutil
import re
import runpy
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import nbclient
import nbformat
from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from numpydoc.xref import DEFAULT_LINKS
from sphinx.util import logging

DOCS = Path(__file__).parent

project = "cfstats"
author = "The cfstats developers"
release = metadata.version("cfstats")

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "code"
smartquotes = False  # options in docstrings are typed with straight quotes
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

html_theme = "furo"
html_title = f"cfstats {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_templates/static"]
html_css_files = ["manual.css"]

# The lessons

COURSE = runpy.run_path(str(DOCS.parent / "vignettes" / "notebooks.py"))
nb_merge_streams = True
nb_output_stderr = "remove"

# A hidden first cell. It hides progress bars, and prints our warnings without the file's path.
FIRST_CELL = """\
%matplotlib inline
%config InlineBackend.figure_formats = ["retina"]
%env TQDM_DISABLE=1
import warnings

def _show(message, category, *_):
    if category.__name__ == "CfstatsWarning":
        print(f"CfstatsWarning: {message}")

warnings.showwarning = _show
"""


def run(notebook, name):
    """Fill in the outputs. A broken cell is a warning with its traceback, which -W makes fatal."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            nbclient.execute(notebook, cwd=folder, timeout=1800)
        except nbclient.exceptions.CellExecutionError as error:
            logging.getLogger(__name__).warning("%s failed:\n%s", name, error)


def write_lesson(script, is_run):
    """Run a lesson with its solutions once, and write the two as pages apart."""
    notebook, page = COURSE["for_students"](script), f"{script.stem}.ipynb"
    title, end = notebook.cells[0].source.partition("\n")[0], len(notebook.cells) + 1
    hidden = new_code_cell(FIRST_CELL, metadata={"tags": ["remove-cell"]})
    notebook.cells = [hidden, *notebook.cells, *COURSE["solutions"](script)]
    if is_run:
        run(notebook, script.name)

    lesson, solutions = notebook.cells[:end], notebook.cells[end:]
    onward = new_markdown_cell(f"[Solutions](../solutions/{page})")
    back = new_markdown_cell(
        f"{title}: solutions\n\nThe code continues from [the lesson](../lessons/{page})."
    )
    unlisted = {"orphan": True, "nosearch": True}
    for folder, cells, more in (
        ("lessons", [*lesson, onward], {}),
        ("solutions", [back, lesson[-1], *solutions], unlisted),
    ):
        path = DOCS / "generated" / folder / page
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(new_notebook(cells=cells, metadata=notebook.metadata | more), path)


def write_lessons(app, config):
    """Each lesson has a kernel of its own, so two can run at once."""
    is_run, config.nb_execution_mode = config.nb_execution_mode != "off", "off"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda script: write_lesson(script, is_run), COURSE["LESSONS"]))


# The API reference

# Members that the package's own modules use, and users do not.
INTERNAL = {
    *("accept", "announce", "as_prediction", "blocks", "cells", "columns_of", "describe"),
    *("known", "lay", "ledger", "matches", "on", "passes", "read_formula", "refit"),
    *("report", "reported", "results", "scope", "score", "set_up", "solve", "space"),
    *("statistic", "with_rows", "work_on", "CausalForest.effect", "Matching.unmatched"),
    *("check_determined", "needs", "on_design", "TailoredModel.name"),
    *("add_note", "with_traceback", "args", "frame_at", "specification"),
}
LISTED = re.findall(r"^ +~?(cfstats\.[\w.]+)$", (DOCS / "api.rst").read_text("utf-8"), re.M)


def public_members(path, names):
    """Those of a class's members that are for users and have a description."""
    owner = path.rpartition(".")[2]
    kind = pkgutil.resolve_name(path)
    return [
        name
        for name in names
        if not name.startswith("_")
        and INTERNAL.isdisjoint([name, f"{owner}.{name}"])
        and (inspect.isroutine(member := getattr(kind, name, None)) or isinstance(member, property))
        and inspect.getdoc(member)
    ]


autosummary_context = {"public_members": public_members}
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"
numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {name: name for name in DEFAULT_LINKS} | {
    path.rpartition(".")[2]: f":class:`~{path}`" for path in LISTED
}
suppress_warnings = ["config.cache"]  # a function in autosummary_context cannot be pickled

# Mathematics is written as MathML, which browsers draw without a script or a network.


def write_math(writer, node):
    is_block = isinstance(node, nodes.math_block)
    tex = re.sub(r"\\[bB]igg?[lr]?\b", "", node.astext())  # docutils has no sized brackets
    mathml = tex2mathml(tex, as_block=is_block)
    writer.body.append(f'<div class="math-wrapper">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    shutil.rmtree(DOCS / "generated", ignore_errors=True)
    app.connect("config-inited", write_lessons)
