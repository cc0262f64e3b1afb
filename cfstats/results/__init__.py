"""Estimates with a covariance: summaries, comparisons and plots."""

from ..present.report import Report
from .base import Results
from .benchmarking import benchmark
from .comparisons import GridResults, differences
from .pooling import pool

__all__ = ["GridResults", "Report", "Results", "benchmark", "differences", "pool"]
