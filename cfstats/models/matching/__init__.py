"""Matching on the propensity score or the Mahalanobis distance."""

from .model import Matching
from .results import MatchingResults

__all__ = ["Matching", "MatchingResults"]
