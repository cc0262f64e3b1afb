"""Tables for a paper."""

from .paper import report
from .summary_col import summary_col
from .table_one import TableOne, table_one

__all__ = ["TableOne", "report", "summary_col", "table_one"]
