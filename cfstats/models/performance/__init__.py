"""How well a prediction does under a treatment strategy."""

from .curves import Curves
from .model import Performance
from .optimism import OptimismResults, bootstrap_validate
from .results import PerformanceResults
from .validation import cross_validate

__all__ = [
    "Curves",
    "OptimismResults",
    "Performance",
    "PerformanceResults",
    "bootstrap_validate",
    "cross_validate",
]
