"""Tables for a paper."""

from .table_one import TableOne, table_one

__all__ = ["TableOne", "table_one"]
