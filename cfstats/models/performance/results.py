"""Results of `Performance`."""

from __future__ import annotations

from ...results import GridResults


class PerformanceResults(GridResults):
    """Results of `Performance`."""
