"""The public `Study`, and what it shows about itself."""

from .long_study import LongStudy
from .study import Study

__all__ = ["LongStudy", "Study"]
