"""From a frame and a formula to checked arrays. No other layer knows formulaic."""

from .coding import as_binary, as_labels, as_numbers
from .decimals import as_typed
from .expression import Expression
from .formula import Formula
from .frames import admit, check_column, freeze, missing_rows
from .gaps import distinct_columns
from .matrix import Design, build_design

__all__ = [
    "Design",
    "Expression",
    "Formula",
    "admit",
    "as_binary",
    "as_labels",
    "as_numbers",
    "as_typed",
    "build_design",
    "check_column",
    "distinct_columns",
    "freeze",
    "missing_rows",
]
