"""Estimates with a covariance: summaries, comparisons and plots."""

from .base import Results
from .comparisons import GridResults, benchmark
from .report import Report

__all__ = ["GridResults", "Report", "Results", "benchmark"]
