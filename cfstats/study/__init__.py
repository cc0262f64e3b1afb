"""The study, its one weight, strategies, and the (m, c) columns that every estimate is made of."""

from .strategy import Strategy
from .study import Study

__all__ = ["Strategy", "Study"]
