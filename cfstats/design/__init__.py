"""Our formula engine: text and a frame to a matrix."""

from .expression import Expression
from .formula import Formula
from .matrix import Design, build_design

__all__ = ["Design", "Expression", "Formula", "build_design"]
