"""One table of formatted cells, and a writer for each format."""

from .layout import Row, Spanner
from .names import Names
from .table import Summarized, Table

__all__ = ["Names", "Row", "Spanner", "Summarized", "Table"]
