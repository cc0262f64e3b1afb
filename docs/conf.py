"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`.

The build runs every lesson, and the lessons' simulations read REPLICATES from the environment.
Add `-D nb_execution_mode=off` to skip that.
"""

import inspect
import pkgutil
import re
import shutil
from importlib import metadata
from pathlib import Path

import jupytext
import nbformat
from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from numpydoc.xref import DEFAULT_LINKS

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

nb_execution_mode = "force"
nb_execution_show_tb = True  # a broken cell is a warning with its traceback, which -W makes fatal
nb_execution_in_temp = True
nb_execution_timeout = 1800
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


def copy_lessons():
    """Write each lesson as a notebook among the pages, with its links pointing to them."""
    folder = DOCS / "generated" / "lessons"
    folder.mkdir(parents=True)
    for script in (DOCS.parent / "vignettes").glob("[0-9][0-9]_*.py"):
        text = re.sub(r"(\]\(\d\d_\w+)\.py\)", r"\1.ipynb)", script.read_text("utf-8"))
        notebook = jupytext.reads(text.replace("](../docs/", "](../../"), fmt="py:percent")
        notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        hidden = nbformat.v4.new_code_cell(FIRST_CELL, metadata={"tags": ["remove-cell"]})
        notebook.cells.insert(0, hidden)
        nbformat.write(notebook, folder / f"{script.stem}.ipynb")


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
    copy_lessons()
