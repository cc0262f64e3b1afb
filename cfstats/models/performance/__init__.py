"""How well a prediction does under a treatment strategy."""

from .curves import Curves
from .model import Performance
from .results import PerformanceResults
from .validation import cross_validate

__all__ = ["Curves", "Performance", "PerformanceResults", "cross_validate"]
