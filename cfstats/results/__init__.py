"""Estimates with a covariance: summaries, comparisons and plots."""

from .base import Results
from .benchmarking import benchmark
from .comparisons import GridResults, differences
from .pooling import pool

__all__ = ["GridResults", "Results", "benchmark", "differences", "pool"]
