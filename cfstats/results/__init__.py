"""Estimates with a covariance: summaries, comparisons and plots."""

from .base import Results
from .benchmarking import benchmark
from .comparisons import GridResults, differences
from .pooling import pool
from .report import Report

__all__ = ["GridResults", "Report", "Results", "benchmark", "differences", "pool"]
