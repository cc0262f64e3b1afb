"""One table of formatted cells, and a writer for each format."""

from .layout import Row, Spanner
from .table import Table

__all__ = ["Row", "Spanner", "Table"]
